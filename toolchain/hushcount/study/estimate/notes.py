"""What a reader must know besides the figures. Every output carries these sentences."""

from __future__ import annotations

from collections.abc import Sequence

from hushcount.core.lock import Lock
from hushcount.study.estimate.earlier import differences, other_locks
from hushcount.study.estimate.linear import ShareDecoder
from hushcount.study.estimate.results import Estimate
from hushcount.study.estimate.sources import POSING
from hushcount.study.estimate.tally import LeftOut, Tally
from hushcount.study.privacy import counting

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
    "several pseudonyms": POSING,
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
    others = list(other_locks(tally.folder, sorted(tally.stores))) if mixed else []
    notes += (_describe(entry, tally.lock, others) for entry in tally.left_out.values())
    notes += (
        f"{count:,} report{'s' * (count > 1)} of {name!r} did not count, {_UNCOUNTED[why]}."
        for (name, why), count in sorted(tally.uncounted.items())
    )
    lock = tally.lock
    if lock.shared and any(not any(name == slot[0] for slot in tally.counts) for name in lock.shared):
        notes.append("With a helper, a period has figures only once `hushcount close` has summed it.")
    ungrouped = sum(
        counting.reports_in(lock.releases[name].mechanism, rows[-1]) for (name, _), rows in tally.counts.items()
    )
    if lock.groups and ungrouped:
        notes.append(f"{ungrouped:,} reports name none of the study's groups, and count only towards the whole.")
    return notes


def about_measure(periods: Sequence[Estimate]) -> list[str]:
    question = periods[0].question
    name, decoder = question.name, question.decoder
    if question.obstacle:
        return [f"{name!r} has no figures: {question.obstacle}."]
    flaw = question.lock.flaws.get(name)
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


def _about_files(tally: Tally) -> list[str]:
    """Nothing in a file proves that its pseudonyms are different people. The collector's own store checked tokens."""
    counts = [f"{donors:,} from {path}" for path, donors in tally.donors.most_common() if donors > 1]
    if not counts or (len(tally.donors) == 1 and tally.stores):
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
    for place, other in others:
        if entry.measure and entry.digest and other.digests.get(entry.measure) == entry.digest:
            reason = (
                f"made under other parameters ({differences(other, lock, entry.measure)}), with digest "
                f"{entry.digest!r}; estimate them with {place}"
            )
            break
    return f"Left out {entry.reports:,} reports{name}, starting at {entry.first}: {reason}."
