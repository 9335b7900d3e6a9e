"""Making a lock from a study file, and keeping the two in step."""

import datetime as dt
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.outputs import head
from hushcount.core.kinds.kind import Locked
from hushcount.core.kinds.sums import summed
from hushcount.core.lock import LATEST_FORMAT, Lock, Spent, fingerprint, parse_lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.privacy.release import Release
from hushcount.core.section import explain
from hushcount.study.allocation import kept_seed, made_seed
from hushcount.study.context import Context
from hushcount.study.privacy.choose import is_close_second, to_micro
from hushcount.study.schema import Study, load_study


def open_study(source: Study | Lock | Path | str) -> Study | Lock:
    """A file is a study file if its name ends in .toml, and a lock if in .lock. Otherwise its content tells."""
    if isinstance(source, Study | Lock):
        return source
    path = Path(source)
    is_lock = path.suffix == ".lock" or (path.suffix != ".toml" and path.is_file() and head(path).startswith(b"{"))
    return parse_lock(path.read_bytes(), path) if is_lock else load_study(path)


def open_lock(source: Study | Lock | Path | str) -> Lock:
    opened = open_study(source)
    return current(opened) if isinstance(opened, Study) else opened


def reporting_lock(source: Study | Lock | Path | str) -> Lock:
    """The same, for a study that must have reports. That is checked first, as a missing lock sets off training."""
    study = open_study(source)
    if not (study.releases if isinstance(study, Lock) else any(m.epsilon for m in study.measures.values())):
        raise HushcountError(f"no measure of the study {study.name!r} has an `epsilon`, so it has no reports; add one")
    return open_lock(study)


def current(study: Study) -> Lock:
    """The study's lock, made if it is missing. A lock that the study file has outgrown is refused, not replaced."""
    if not study.lock_path.exists():
        return update(study)
    lock = open_lock(study.lock_path)
    if lock.settings != _settings(study):
        raise HushcountError(
            f"{study.path} has changed since {study.lock_path.name} was made. Undo the change, or revise the study "
            f"with `hushcount lock {study.path}`; reports of a changed measure are not pooled with earlier ones"
        )
    for name, flaw in lock.flaws.items():
        notice(f"{name!r} was locked by an earlier release: {flaw}. `hushcount lock {study.path}` revises it")
    return lock


def update(study: Study, context: Context | None = None, reported_to: dt.date | None = None) -> Lock:
    """Make the lock afresh, training unless `context` has. A different lock that was there is kept aside.

    `reported_to` is the day after the latest period that the collector has a report of.
    """
    unrevised = _assemble(study, context or study.context(), draft=False)
    lock = _revised(study, unrevised, reported_to)
    _write(study, lock.to_json().encode())
    if lock.spent and lock.schedule.rate < unrevised.schedule.rate:
        share = min(turns.share for turns in lock.turns.values())
        notice(
            f"By {lock.spent.by} a donor may have spent ε = {format_epsilon(lock.spent.epsilon_millionths)}. So that "
            f"the rest pays for the last periods too, {share:.0%} of donors now report in each. If nobody has "
            f"enrolled, remove {study.lock_path} and lock again"
        )
    return lock


def draft(study: Study, reported_to: dt.date | None = None, trained: bool = False) -> Lock:
    """A lock to plan with, which is not written. Unless it is `trained`, only its releases and schedule are real."""
    return _revised(study, _assemble(study, study.context(), draft=not trained), reported_to)


def written(study: Study | Lock) -> Lock | None:
    """The study's lock, if it has one that the study file has not outgrown."""
    if isinstance(study, Lock):
        return study
    lock = _earlier(study)
    return lock if lock and lock.settings == _settings(study) else None


def _revised(study: Study, lock: Lock, reported_to: dt.date | None) -> Lock:
    earlier = _earlier(study)
    lock = _with_locked_mechanisms(study, earlier, lock) if earlier else lock
    # The oldest format that will do, so that locking an unchanged study again keeps its donors' enrolments.
    if (
        lock.enrol_days
        or lock.randomisation
        or lock.instructions
        or lock.page
        or lock.questionnaires
        or any(r.sums or r.window or r.update_days for r in lock.releases.values())
    ):
        lock = lock.changed(format=LATEST_FORMAT)
    return _after(earlier, lock, reported_to) if earlier else lock


def _earlier(study: Study) -> Lock | None:
    try:
        return open_lock(study.lock_path)
    except (FileNotFoundError, HushcountError):  # Locking again is the remedy for a damaged lock.
        return None


def _format(study: Study, draft: bool) -> Literal[2, 3]:
    """2 where that has the same periods."""
    earlier, days, is_alike = _earlier(study), study.days or 0, True
    is_running = earlier is not None and earlier.format < 3 and earlier.settings == _settings(study)
    for name, measure in study.measures.items():
        try:
            release = measure.release()
        except HushcountError as error:
            raise HushcountError(f"{study.path}: `measure.{name}`: {error}") from None
        except ValidationError as error:
            raise HushcountError(f"{study.path}: `measure.{name}`: {explain(error, Release)}") from None
        if release is None:
            is_alike &= not (getattr(measure, "release_index", False) and days % measure.every_days)
            continue
        periods = release.periods(LATEST_FORMAT, days)
        is_alike &= periods == release.periods(2, days)
        if (last := periods.length(periods.reported[-1])) < release.min_days:
            if is_running:
                return 2
            remedy = f"set days = {days - last + release.every_days} for a whole one"
            remedy += f", or days = {days - last} for none" * (len(periods.reported) > 1)
            raise HushcountError(
                f"{study.path}: the last period of {name!r} would have {last} days, fewer than its min_days of "
                f"{release.min_days}; {'make its window whole periods' if release.window else remedy}"
            )
    # A plan describes the lock that donors have.
    return 2 if is_alike or (is_running and draft) else 3


def _with_locked_mechanisms(study: Study, earlier: Lock, lock: Lock) -> Lock:
    """Reports pool only under one mechanism, so a slightly better default does not replace one that is locked."""
    kept: dict[str, Locked] = {}
    for name, options in study.measures.items():
        old, new = earlier.releases.get(name), lock.releases.get(name)
        if old and new and new.sums and not old.sums:
            with suppress(HushcountError):
                kept |= {name: earlier.measures[name]} if options.as_one_level() == earlier.measures[name] else {}
        elif old and new and old != new and options.epsilon and not options.mechanism:
            is_unchanged = new.model_copy(update={"mechanism": old.mechanism}) == old
            if is_unchanged and is_close_second(old.mechanism, new.mechanism, options.epsilon):
                kept[name] = lock.measures[name].model_copy(update={"release": old})
    return lock.changed(measures=lock.measures | kept) if kept else lock


def _assemble(study: Study, context: Context, draft: bool) -> Lock:
    lock_format = _format(study, draft)  # first, since training takes longer
    try:
        lock = Lock(
            format=lock_format,
            name=study.name,
            settings=_settings(study),
            **study.model_dump(
                include={"purpose", "contact", "retention", "start", "days", "enrol_days", "groups", "instructions"}
            ),
            randomisation=_commitment(study, draft) if study.randomise else None,
            helper=study.helper.url if study.helper else None,
            page=study.page,
            questionnaires=study.questionnaire,
            epsilon_total_millionths=to_micro(study.epsilon_total or 0.0),
            measures={name: measure.lock(name, context, draft) for name, measure in study.measures.items()},
        )
    except ValidationError as error:
        raise HushcountError(f"{study.path}: {explain(error, Lock)}") from None
    _check_asked_days(study, lock)
    return lock


def _check_asked_days(study: Study, lock: Lock) -> None:
    """A period or a baseline in which a questionnaire is not asked would spend the budget on "no data"."""
    for name, release in lock.releases.items():
        periods = lock.periods_of[name]
        needed = [range(periods.start(period), periods.end(period)) for period in periods.reported]
        needed += [range(release.baseline_days)] if release.baseline_days else []
        sums = summed(lock.measures[name])
        for column, asked in lock.questionnaires.items():
            if not asked.days or column not in lock.measures[name].columns:
                continue
            is_at_baseline = (
                release.baseline_days and sums and column not in sums.reported and column in sums.named_covariates
            )
            for days in needed[-1:] if is_at_baseline else needed:
                if sum(day in days for day in asked.days) < min(release.min_days, len(days)):
                    raise HushcountError(
                        f"{study.path}: {name!r} needs {column!r} in days {days.start} to {days.stop - 1}, where it is "
                        "asked too seldom; add to the questionnaire's `days`, or change the measure's `window`, "
                        "`every_days`, `baseline_days` or `min_days`"
                    )


def _commitment(study: Study, draft: bool) -> str:
    if draft:
        return seed.commitment if (seed := kept_seed(study.seed_file)) else "0" * 64
    with files.locked(study.build):
        return made_seed(study.seed_file).commitment


def _settings(study: Study) -> str:
    # How tables are read and groups are weighted changes nothing that ships.
    unshipped = {"table", "weights", "contrasts", "population"}
    return fingerprint(study.model_dump(mode="json", exclude=unshipped, exclude_defaults=True))


def _write(study: Study, content: bytes) -> None:
    path = study.lock_path
    old = path.read_bytes() if path.exists() else None
    if old == content:
        return
    if old is None:
        message = f"Wrote {path}"
    else:
        kept = study.build / "locks" / f"{fingerprint(old)[:16]}.lock"
        files.write(kept, old)
        message = f"Replaced {path}. The earlier lock, which reports made under it need, is now {kept}"
    files.write(path, content)
    notice(message)


def _after(earlier: Lock, revised: Lock, reported_to: dt.date | None) -> Lock:
    """`revised`, scheduled so that what donors have left pays for its remaining periods.

    `reported_to` is the day after the latest period that the collector has a report of.
    """
    if earlier.name != revised.name or not earlier.releases or not revised.releases:
        return revised
    assert earlier.start is not None and revised.end is not None
    # Any revision means a new key, and so a new charge for a fixed value.
    recharged = earlier.settings != revised.settings or earlier.format != revised.format
    if _costs(earlier) == _costs(revised) and not (recharged and any(r.memoised for r in revised.releases.values())):
        return revised.changed(spent=earlier.spent)

    today = dt.date.today()
    reached = today if earlier.start <= today < revised.end else reported_to
    spent = earlier.spent_by(reached) if reached else 0
    if not reached or not spent:
        return revised
    lock = revised.changed(spent=Spent(by=reached, epsilon_millionths=spent))
    if not lock.schedule.pays_for_a_report:
        raise HushcountError(
            f"by {reached} a donor may have spent ε = {format_epsilon(spent)} of the revised total of "
            f"{format_epsilon(lock.epsilon_total_millionths)}, and the rest cannot pay for a report in the periods "
            "that remain; raise epsilon_total or lower an epsilon. If nobody has enrolled, remove the lock"
        )
    return lock


def _costs(lock: Lock) -> tuple[object, ...]:
    releases = [(lock.periods_of[name], r.mechanism.charge, r.memoised) for name, r in lock.releases.items()]
    return lock.start, lock.days, lock.epsilon_total_millionths, releases
