"""Which revisions of a study need the donor's agreement again.

Only the changes listed here as harmless go unasked, so a key that is added to the lock later needs agreement.
"""

from __future__ import annotations

from collections.abc import Iterator

from hushcount.base.section import Section
from hushcount.measures.kind import Locked
from hushcount.privacy.mechanisms import format_epsilon
from hushcount.study.lock import Lock

# These hold nothing about the donor, or are compared one by one below.
_HARMLESS_IN_A_LOCK = {
    "format",
    "settings",
    "contact",
    "spent",
    "days",
    "epsilon_total_millionths",
    "groups",
    "measures",
}


def asks_more(agreed: Lock, revised: Lock, group: str | None) -> list[str]:
    """What `revised` asks that `agreed` did not. Less of anything, more noise and local changes ask nothing."""
    asks = [
        f"another {key}, {getattr(revised, key)} in place of {getattr(agreed, key)}"
        for key in _changed(agreed, revised, _HARMLESS_IN_A_LOCK)
    ]
    if revised.sends_anything and (revised.days or 0) > (agreed.days or 0):
        asks.append(f"more days, from {agreed.days or 0} to {revised.days}")
    if revised.epsilon_total_millionths > agreed.epsilon_total_millionths:
        totals = (format_epsilon(lock.epsilon_total_millionths) for lock in (agreed, revised))
        asks.append("a higher total ε, from {} to {}".format(*totals))
    for name in revised.measures:
        asks += _of_measure(agreed, revised, name)
    asks += [f"a new group, {name!r}" for name in revised.groups if name not in agreed.groups]
    if revised.groups and group and group not in revised.groups:
        asks.append(f"another group than yours, {group!r}")
    return list(dict.fromkeys(asks))


def charged_again(lock: Lock, name: str) -> str:
    return f"another ε = {format_epsilon(lock.releases[name].mechanism.charge)} for the fixed value {name!r}"


def _of_measure(agreed: Lock, revised: Lock, name: str) -> Iterator[str]:
    before, after = agreed.measures.get(name), revised.measures[name]
    if name in revised.indexes and name not in agreed.indexes:
        yield f"an index of {name!r}, which has no privacy guarantee"
    if before is None or _subject(before) != _subject(after):
        yield f"a new measure, {name!r}"
        return
    harmless = {"release"}
    if name not in agreed.indexes or name not in revised.indexes:
        harmless |= {"index_every_days", *(() if after.release else after.traits.trained)}
    changed = _changed(before, after, harmless)
    if after.release and not before.release:
        yield f"reports of {name!r}, which stayed on the device"
    elif after.release and before.release:
        changed |= _changed(before.release, after.release, {"mechanism", "encoding"})
        yield from _of_noise(agreed, revised, name)
    yield from (f"{words} for {name!r}" for words in changed.values())


def _of_noise(agreed: Lock, revised: Lock, name: str) -> Iterator[str]:
    """On one scale, any mechanism will do that costs no more, for one report or in all."""
    charges = [lock.releases[name].mechanism.charge for lock in (agreed, revised)]
    totals = [charge * lock.turns[name].most_reports for charge, lock in zip(charges, (agreed, revised), strict=True)]
    if (after := revised.shared.get(name)) and after.keep > getattr(agreed.shared.get(name), "keep", 0):
        yield f"less noise on your own device for {name!r}, and more trust in the servers"
    if revised.releases[name].memoised:  # A new lock means a new key, and so a new permanent response.
        yield charged_again(revised, name)
    elif charges[1] > charges[0]:
        yield "less noise on {!r}, from ε = {} a report to {}".format(name, *map(format_epsilon, charges))
    elif totals[1] > totals[0]:
        yield "more reports of {!r}, from ε = {} in all to {}".format(name, *map(format_epsilon, totals))


def _changed(before: Section, after: Section, harmless: set[str]) -> dict[str, str]:
    """The keys that differ, each with words for that."""
    fields = {key: field for key, field in type(after).model_fields.items() if key not in harmless}
    return {
        key: field.description or f"another {key}"
        for key, field in fields.items()
        if getattr(before, key) != getattr(after, key)
    }


def _subject(measure: Locked) -> tuple[object, ...]:
    return measure.kind, measure.columns, measure.traits.subject
