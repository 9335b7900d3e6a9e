"""Which revisions of a study need the donor's agreement again."""

from __future__ import annotations

from hushcount.lock import Lock, LockedMeasure
from hushcount.privacy.mechanisms import format_epsilon


def asks_more(agreed: Lock, revised: Lock, group: str | None) -> list[str]:
    """What `revised` asks that `agreed` did not. Retrained models, other noise and less of anything ask nothing."""
    asks = []
    if revised.epsilon_total_millionths > agreed.epsilon_total_millionths:
        totals = (format_epsilon(lock.epsilon_total_millionths) for lock in (agreed, revised))
        asks.append("a higher total ε, from {} to {}".format(*totals))
    for name, measure in revised.measures.items():
        before = agreed.measures.get(name)
        if before is None or _subject(before) != _subject(measure):
            asks.append(f"a new measure, {name!r}")
        elif measure.release and not before.release:
            asks.append(f"reports of {name!r}, which stayed on the device")
    # A new lock means a new key, and so a new permanent response.
    asks += [
        charged_again(revised, name)
        for name, release in revised.releases.items()
        if release.memoised and name in agreed.releases
    ]
    # No budget limits an index, so sending it more often or for longer asks for more too.
    asks += [
        f"an index of {name!r}, which has no privacy guarantee"
        for name in revised.indexes
        if name not in agreed.indexes or _index_terms(revised, name) != _index_terms(agreed, name)
    ]
    asks += [f"a new group, {name!r}" for name in revised.groups if name not in agreed.groups]
    if revised.groups and group and group not in revised.groups:
        asks.append(f"another group than yours, {group!r}")
    return asks


def charged_again(lock: Lock, name: str) -> str:
    return f"another ε = {format_epsilon(lock.releases[name].mechanism.charge)} for the fixed value {name!r}"


def _index_terms(lock: Lock, name: str) -> tuple[object, ...]:
    return lock.start, lock.days, lock.indexes[name], lock.measures[name].detector


def _subject(measure: LockedMeasure) -> tuple[object, ...]:
    memoised = measure.release is not None and measure.release.memoised
    return measure.kind, measure.columns, measure.resting, memoised
