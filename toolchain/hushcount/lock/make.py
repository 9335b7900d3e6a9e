"""Making a lock from a study file, and keeping the two in step."""

from __future__ import annotations

from collections.abc import Mapping

from pydantic import ValidationError

from hushcount import files, ranking
from hushcount.anomaly import Detector
from hushcount.errors import HushcountError
from hushcount.lock.format import Lock, LockedMeasure, Resting, fingerprint, parse_lock
from hushcount.notices import notice
from hushcount.privacy.choose import to_micro
from hushcount.privacy.release import Release, release_for
from hushcount.study.measures import AnomalyMeasure, RankMeasure, RestingRateMeasure
from hushcount.study.mistakes import explain
from hushcount.study.schema import Study


def current(study: Study) -> Lock:
    """The study's lock, made if it is missing. A lock that the study file has outgrown is refused, not replaced."""
    if not study.lock_path.exists():
        return update(study)
    lock = parse_lock(study.lock_path.read_bytes(), study.lock_path)
    if lock.settings != _settings(study):
        raise HushcountError(
            f"{study.path} has changed since {study.lock_path.name} was made. Undo the change, or revise the study "
            f"with `hushcount lock {study.path}`; reports of a changed measure are not pooled with earlier ones"
        )
    return lock


def update(study: Study, rankings: Mapping[str, ranking.Ranking] | None = None) -> Lock:
    """Make the lock afresh, training unless `rankings` are given. A different lock that was there is kept aside."""
    releases = {name: _release(study, name) for name in study.measure}  # first, since training takes longer
    anomalies = _anomalies(study, releases, drafting=False)
    if rankings is None:
        ranks = any(isinstance(measure, RankMeasure) for measure in study.measure.values())
        rankings = ranking.train_study(study).rankings if ranks else {}
    lock = _assemble(study, releases, rankings, anomalies)
    _write(study, lock.to_json().encode())
    return lock


def draft(study: Study) -> Lock:
    """A lock to plan with. Nothing is trained or written, so only its releases, schedule and statement are real."""
    untrained = {
        name: ranking.Ranking(
            low=0, high=1, bins=m.bins, adds_up=False, scenarios=(ranking.Scenario(cuts=tuple(range(1, m.bins))),)
        )
        for name, m in study.measure.items()
        if isinstance(m, RankMeasure)
    }
    releases = {name: _release(study, name) for name in study.measure}
    return _assemble(study, releases, untrained, _anomalies(study, releases, drafting=True))


def _assemble(
    study: Study,
    releases: Mapping[str, Release | None],
    rankings: Mapping[str, ranking.Ranking],
    anomalies: Mapping[str, LockedMeasure],
) -> Lock:
    try:
        return Lock(
            format=1,
            name=study.name,
            settings=_settings(study),
            start=study.start,
            days=study.days,
            epsilon_total_millionths=to_micro(study.epsilon_total or 0.0),
            groups=study.groups,
            measures={
                name: anomalies.get(name) or _measure(study, name, releases[name], rankings.get(name))
                for name in study.measure
            },
        )
    except ValidationError as error:
        raise HushcountError(f"{study.path}: {explain(error, Lock)}") from None


def _settings(study: Study) -> str:
    # How tables are read changes nothing that ships.
    return fingerprint(study.model_dump(mode="json", exclude={"table"}, exclude_defaults=True))


def _release(study: Study, name: str) -> Release | None:
    try:
        return release_for(study.measure[name])
    except HushcountError as error:
        raise HushcountError(f"{study.path}: `measure.{name}`: {error}") from None


def _anomalies(study: Study, releases: Mapping[str, Release | None], drafting: bool) -> dict[str, LockedMeasure]:
    """A draft can do without a reference that is not there yet."""
    found = {}
    for name, measure in study.measure.items():
        if not isinstance(measure, AnomalyMeasure):
            continue
        if drafting and not (study.folder / measure.reference).exists():
            columns = measure.columns or ("readings",)
            detector = Detector.blank(len(columns), measure.release_index)
        else:
            from hushcount.anomaly.studies import detector_for  # It loads Polars, which reading a lock must not.

            columns, detector = detector_for(study, measure)
        every_days = measure.every_days if measure.release_index else None
        try:
            found[name] = LockedMeasure(
                kind="anomaly", columns=columns, release=releases[name], detector=detector, index_every_days=every_days
            )
        except ValidationError as error:
            raise HushcountError(f"{study.path}: `measure.{name}`: {explain(error, LockedMeasure)}") from None
    return found


def _measure(study: Study, name: str, release: Release | None, trained: ranking.Ranking | None) -> LockedMeasure:
    measure = study.measure[name]
    assert not isinstance(measure, AnomalyMeasure)
    if isinstance(measure, RestingRateMeasure):
        columns = (measure.column, measure.joined_with) if measure.joined_with else (measure.column,)
        resting = Resting(activity=measure.activity, baseline_days=measure.baseline_days)
        return LockedMeasure(kind=measure.kind, columns=columns, release=release, resting=resting)
    return LockedMeasure(kind=measure.kind, columns=(measure.column,), release=release, ranking=trained)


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
