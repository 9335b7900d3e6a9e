"""Which revisions of a study need the donor's agreement again.

Only the changes listed here as harmless go unasked, so a key that is added to the lock later needs agreement.
"""

from collections.abc import Iterator

from hushcount.base.errors import HushcountError
from hushcount.core.kinds.kind import Locked
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.quoting import quoted
from hushcount.core.section import Section

# These hold nothing about the donor, or are compared one by one below.
_HARMLESS_IN_A_LOCK = {
    "format",
    "settings",
    "contact",
    "spent",
    "days",
    "enrol_days",
    "randomisation",
    "instructions",
    "questionnaires",
    "epsilon_total_millionths",
    "groups",
    "measures",
}


def asks_more(agreed: Lock, revised: Lock, group: str | None) -> list[str]:
    """What `revised` asks that `agreed` did not. Only taking things away asks nothing, or changing what stays local."""
    asks = [
        f"another {key}, {_shown(getattr(revised, key))} in place of {_shown(getattr(agreed, key))}"
        for key in _changed(agreed, revised, _HARMLESS_IN_A_LOCK)
    ]
    if revised.sends_anything and _is_longer(agreed, revised):
        asks.append(f"more days, from {agreed.days or 0} to {revised.days}")
    if bool(revised.enrol_days) != bool(agreed.enrol_days):
        asks.append("other days, counted from " + ("your own day 0" if revised.enrol_days else "the study's start"))
    elif revised.most_delay > agreed.most_delay:
        asks.append(f"more days in which others can join, from {agreed.enrol_days} to {revised.enrol_days}")
    if revised.randomisation not in (None, agreed.randomisation):
        asks.append("another lot for the groups")
    changed = (name for name, asked in revised.questionnaires.items() if asked != agreed.questionnaires.get(name))
    asks += [f"other questions for {quoted(name)}, or on other days" for name in changed]
    if revised.instructions.items() - agreed.instructions.items():
        asks.append("other instructions for the groups")
    if revised.epsilon_total_millionths > agreed.epsilon_total_millionths:
        totals = (format_epsilon(lock.epsilon_total_millionths) for lock in (agreed, revised))
        asks.append("a higher total ε, from {} to {}".format(*totals))
    for name in revised.measures:
        asks += _of_measure(agreed, revised, name)
    asks += [f"a new group, {quoted(name)}" for name in revised.groups if name not in agreed.groups]
    if revised.groups and group and group not in revised.groups:
        asks.append(f"another group than yours, {quoted(group)}")
    return list(dict.fromkeys(asks))


def check_columns(lock: Lock) -> None:
    """The table library takes these names for patterns, and would fail only for a donor who has such readings."""
    for column in lock.columns:
        if column == "*" or (column.startswith("^") and column.endswith("$")):
            raise HushcountError(
                f"the study reads a column named {column!r}, which is no column's name; tell the study"
            )


def charged_again(lock: Lock, name: str) -> str:
    return f"another ε = {format_epsilon(lock.releases[name].mechanism.charge)} for the fixed value {quoted(name)}"


def _of_measure(agreed: Lock, revised: Lock, name: str) -> Iterator[str]:
    before, after = agreed.measures.get(name), revised.measures[name]
    if name in revised.indexes and name not in agreed.indexes:
        yield f"an index of {quoted(name)}, which has no privacy guarantee"
    if before is None or _subject(before) != _subject(after):
        yield f"a new measure, {quoted(name)}"
        return
    harmless = {"release"}
    if name not in agreed.indexes or name not in revised.indexes:
        harmless |= {"index_every_days", *(() if after.release else after.traits.trained)}
    changed = _changed(before, after, harmless)
    if after.release and not before.release:
        yield f"reports of {quoted(name)}, which stayed on the device"
    elif after.release and before.release:
        changed |= _changed(before.release, after.release, {"mechanism", "encoding", "most_periods"})
        yield from _of_noise(agreed, revised, name)
    is_sent = name in agreed.periods_of and name in revised.periods_of
    if is_sent and not changed and _periods(revised, name) - _periods(agreed, name) and not _is_longer(agreed, revised):
        yield f"reports of {quoted(name)} for other days"
    yield from (f"{words} for {quoted(name)}" for words in changed.values())


def _of_noise(agreed: Lock, revised: Lock, name: str) -> Iterator[str]:
    charges = [lock.releases[name].mechanism.charge for lock in (agreed, revised)]
    totals = [charge * lock.turns[name].most_reports for charge, lock in zip(charges, (agreed, revised), strict=True)]
    old, new = agreed.releases[name], revised.releases[name]
    before, after = old.shared, new.shared
    if before and not after:
        yield f"reports of {quoted(name)} that the study sees one by one, with only your device's noise"
    elif after and after.keep > (before.keep if before else 0):
        yield f"less noise on your own device for {quoted(name)}, and more trust in the servers"
    if new.memoised:  # A new lock means a new key, and so a new permanent response.
        yield charged_again(revised, name)
    elif charges[1] > charges[0]:
        yield "less noise on {}, from ε = {} a report to {}".format(quoted(name), *map(format_epsilon, charges))
    elif old.mechanism != new.mechanism and (old.scale, old.bands) == (new.scale, new.bands):
        yield "other noise on {}, from ε = {} a report to {}".format(quoted(name), *map(format_epsilon, charges))
    elif totals[1] > totals[0]:
        yield "more reports of {}, from ε = {} in all to {}".format(quoted(name), *map(format_epsilon, totals))


def _shown(value: object) -> str:
    return "none" if value is None else quoted(value) if isinstance(value, str) else str(value)


def _is_longer(agreed: Lock, revised: Lock) -> bool:
    return (revised.days or 0) > (agreed.days or 0)


def _periods(lock: Lock, name: str) -> set[tuple[int, int]]:
    periods = lock.periods_of[name]
    return {(periods.start(period), periods.end(period)) for period in periods.reported}


def _changed(before: Section, after: Section, harmless: set[str]) -> dict[str, str]:
    """The keys that differ, each with words for that."""
    fields = {key: field for key, field in type(after).model_fields.items() if key not in harmless}
    return {
        key: field.description or f"another {key.replace('_', ' ')}"
        for key, field in fields.items()
        if getattr(before, key) != getattr(after, key)
    }


def _subject(measure: Locked) -> tuple[object, ...]:
    return measure.kind, measure.columns, measure.traits.subject
