"""What a reader must know besides the figures. Every output carries these sentences."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.columns import MILLI
from hushcount.core.kinds.sums import summed
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.study.estimate.linear import ShareDecoder
from hushcount.study.estimate.results import Estimate
from hushcount.study.estimate.tallying import SEVERAL_PSEUDONYMS, LeftOut, Tally
from hushcount.study.locking import open_lock
from hushcount.study.privacy.counting import reports_in
from hushcount.study.servers import store

_ORIGINS = {
    "synthetic": "come from synthetic people, and describe nobody",
    "simulated": "were simulated from a table of readings",
}
_REASONS = {
    "other digest": "made under other parameters, with digest {digest!r}; estimate them with the lock of that time",
    "unknown measure": "the study releases no such measure",
    "outside the study": "their period is not one of the study's",
    "damaged": "damaged, so that no device could have sent them",
    "repeat": "repeats of a donor's report for the same period; the first counts",
    "several pseudonyms": SEVERAL_PSEUDONYMS,
}
_UNCOUNTED = {
    "late": "being late for a period that was closed",
    "repeated": "being repeated under a link that had reported that period",
    "dropped": "being dropped by `close` as impossible to verify or sum",
}


def about_reports(tally: Tally) -> list[str]:
    notes = [f"{tally.origins[origin]:,} reports {text}." for origin, text in _ORIGINS.items() if tally.origins[origin]]
    notes += _about_files(tally)
    mixed = any(entry.reason == "other digest" for entry in tally.left_out.values())
    others = list(_other_locks(tally.folder, sorted(tally.stores))) if mixed else []
    notes += (_describe(entry, tally.lock, others) for entry in tally.left_out.values())
    notes += (
        f"{count:,} report{'s' * (count > 1)} of {name!r} did not count, {_UNCOUNTED[why]}."
        for (name, why), count in sorted(tally.uncounted.items())
    )
    lock = tally.lock
    if lock.shared and any(not any(name == slot[0] for slot in tally.counts) for name in lock.shared):
        notes.append("With a helper, a period has figures only once `hushcount close` has summed it.")
    ungrouped = sum(reports_in(lock.releases[name].mechanism, rows[-1]) for (name, _), rows in tally.counts.items())
    if lock.groups and ungrouped:
        notes.append(f"{ungrouped:,} reports name none of the study's groups, and count only towards the whole.")
    return notes


def about_measure(periods: Sequence[Estimate]) -> list[str]:
    estimand = periods[0].estimand
    name, decoder = estimand.name, estimand.decoder
    if estimand.undecodable:
        return [f"{name!r} has no figures: {estimand.undecodable}."]
    flaw = estimand.lock.flaws.get(name)
    notes = [f"{name!r} was locked by an earlier release: {flaw}."] if flaw else []
    if isinstance(decoder, ShareDecoder) and any(e.with_data and decoder.misfit(e.counts) > 1 for e in periods):
        notes.append(f"A common string of {name!r} is missing from the candidates, so the intervals are wider.")
    drifted = [(estimate.start, estimate.drift) for estimate in periods if estimate.drift and estimate.drift.retrain]
    if drifted:
        start, drift = drifted[-1]
        notes.append(
            f"The ranks of {name!r} have drifted in {len(drifted)} of {len(periods)} periods. In the one from {start}, "
            f"{drift.share_below.value:.0%} of donors rank {drift.cut} or lower, where training gave "
            f"{drift.expected:.0%}. Retrain on a cohort more like the donors."
        )
    return notes


def about_refusal(estimate: Estimate, needed: int) -> str:
    kept = " The groups are compared without it." * bool(estimate.estimand.lock.randomisation)
    return (
        f"The regression of {estimate.estimand.label!r} is refused: among {estimate.reports:,} donors, the noise hides "
        f"how its covariates vary. It needs about {needed:,} donors, and more if covariates are much alike.{kept}"
    )


def _about_files(tally: Tally) -> list[str]:
    """Nothing in a file proves that its pseudonyms are different people. The collector's own store checked tokens."""
    counts = [f"{donors:,} from {path}" for path, donors in tally.donors.most_common() if donors > 1]
    if not counts or (len(tally.donors) == 1 and tally.stores) or set(+tally.origins) <= set(_ORIGINS):
        return []
    if singles := sum(donors == 1 for donors in tally.donors.values()):
        counts.append("1 from the other file" if singles == 1 else f"1 from each of {singles:,} other files")
    return [f"Donors counted, in each file's fullest period: {'; '.join(counts)}. A donor's own file should give 1."]


def _describe(entry: LeftOut, lock: Lock, others: Sequence[tuple[str, Lock]]) -> str:
    name = f" of {entry.measure!r}" if entry.measure else ""
    if entry.reason == "unprotected index":
        return (
            f"{entry.reports:,} rows{name} hold an anomaly index, which has no privacy guarantee: treat them as "
            "health data. No figure here uses them."
        )
    reason = _REASONS[entry.reason].format(digest=entry.digest)
    same = ((place, other) for place, other in others if other.digests.get(entry.measure or "") == entry.digest)
    if entry.measure and entry.digest and (found := next(same, None)):
        how = differences(found[1], lock, entry.measure)
        reason = f"made under other parameters ({how}), with digest {entry.digest!r}; estimate them with {found[0]}"
    return f"Left out {entry.reports:,} reports{name}, starting at {entry.first}: {reason}."


def _other_locks(folder: Path | None, stores: Iterable[Path]) -> Iterator[tuple[str, Lock]]:
    """Those kept in a study's folder and in stores, each with words for where it is. Damaged ones are passed over."""
    for path in sorted([*folder.glob("build/locks/*.lock"), *folder.glob("*.lock")]) if folder else ():
        with suppress(HushcountError, OSError):
            yield str(path), open_lock(path)
    for path in stores:
        with suppress(HushcountError):
            for lock in store.locks(path):
                yield f"the lock {lock.id[:16]} in the store {path}", lock


def differences(theirs: Lock, ours: Lock, measure: str) -> str:
    """How two locks differ, in the study file's words where a lock has them, such as "`k` 8, not 16"."""
    then, now = _keys(theirs, measure), _keys(ours, measure)
    found = [f"`{key}` {then[key]}, not {now[key]}" for key in then if now.get(key, then[key]) != then[key]]
    old, new = theirs.measures[measure], ours.measures[measure]
    retrained = (key for key in new.traits.trained if getattr(old, key, None) != getattr(new, key))
    found += [str(type(new).model_fields[key].description) for key in retrained]
    if not found:  # Only integers that no key names, as after an upgrade.
        then, now = dict(_leaves(old.model_dump())), dict(_leaves(new.model_dump()))
        found = [f"`{key}` {then.get(key)}, not {now.get(key)}" for key in then | now if then.get(key) != now.get(key)]
    return "; ".join(found)


def _keys(lock: Lock, name: str) -> dict[str, object]:
    measure = lock.measures[name]
    keys: dict[str, object] = {"name": repr(lock.name), "start": lock.start, "kind": measure.kind}
    keys["column"] = ", ".join(map(repr, measure.columns))
    own = measure.model_dump(
        exclude={"kind", "columns", "release", "daily", "outcomes", "covariates", *measure.traits.trained}
    )
    keys |= {key.rpartition(".")[2]: value for key, value in _leaves(own)}
    if release := measure.release:
        mechanism, scale = release.mechanism, release.scale
        keys |= {"every_days": release.every_days, "mechanism": mechanism.name}
        keys["first period"] = f"from {lock.calendar.start(name, lock.periods(name)[0])}"
        if scale:
            keys |= {"range": f"[{scale.low / MILLI:.10g}, {scale.high / MILLI:.10g}]", "bins": scale.bins or "unset"}
        if sums := summed(measure):
            for column, term in (sums.named_outcomes | sums.named_covariates).items():
                keys[f"range of {column}"] = f"[{term.low / MILLI:.10g}, {term.high / MILLI:.10g}]"
                keys |= {f"slope of {column}": term.slope / MILLI, f"usual of {column}": term.usual / MILLI}
        if cohorts := mechanism.c_field("cohorts"):
            keys |= {"k": mechanism.levels, "h": mechanism.c_field("hashes")} if release.hashed else {"k": "unset"}
            keys |= {"cohorts": cohorts, "fixed": str(release.memoised).lower()}
        keys["epsilon"] = format_epsilon(mechanism.charge)
    return keys


def _leaves(fields: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
