"""When periods close, and what sending now would mean, for the donor to see first.

It follows from the calendar, from what the study has, and from the dates and columns of the readings. It never depends
on a value, since the study sees whether the donor then sends.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from hushcount.core.calendar import Calendar, date_of, runs
from hushcount.core.lock import INDEX_SUFFIX
from hushcount.core.member.outbox import correctable, first_updates, open_slots
from hushcount.core.member.record import Record
from hushcount.core.quoting import quoted
from hushcount.core.readings import Readings, WornDay, about_missing, valid_days

# A first report that is final, one that can be corrected, a new version of this computer's or of another's, and
# those that cannot count.
Case = Literal["final", "first", "again", "replacing", "closed", "repeated"]
MEANINGS: dict[Case, str] = {
    "final": "What is sent cannot be corrected.",
    "first": "You can correct it until the study closes these days, at no further cost to your privacy.",
    "again": "It replaces what you sent before, at no further cost to your privacy.",
    "replacing": "It replaces what the study already has from your link, at no further cost to your privacy.",
    "closed": "The study has closed these days, so nothing about them can count any more, and nothing is spent.",
    "repeated": "The study already has a report of these days from your link, and keeps that one.",
}


@dataclass(frozen=True)
class Closing:
    """Where a study stands on one day. An end is the number of the day after a period."""

    today: int
    closed: int  # the latest end of a closed period, or 0
    open: int | None  # the earliest end of the others
    grace: int  # the days that a period waits after its end

    @classmethod
    def on(cls, calendar: Calendar, today: int, grace: int) -> Closing:
        ends = [end for name in calendar.periods for end in calendar.ends(name).values()]
        closed = max((end for end in ends if end + grace <= today), default=0)
        return cls(today, closed, min((end for end in ends if end > closed), default=None), grace)

    @property
    def latest_clock(self) -> int:
        """A device reports a period as soon as its clock reaches the end, so the clock stays before that."""
        return self.today if self.open is None else min(self.today, self.open - 1)


def periods_ended(calendar: Calendar, settled: int, today: int) -> dict[str, list[int]]:
    """By measure, the periods that have ended and are yet to be closed."""
    found = {name: [p for p, end in calendar.ends(name).items() if settled < end <= today] for name in calendar.periods}
    return {name: periods for name, periods in found.items() if periods}


@dataclass(frozen=True)
class Due:
    measure: str
    case: Case
    periods: list[range]  # each one's days
    baseline: range
    dated: set[int] | None  # the days on which the readings have the measure's column, unless it needs none
    is_update: bool = False  # Its last period has not ended, and has only the days so far.

    @property
    def counts(self) -> bool:
        return self.case not in ("closed", "repeated")

    @property
    def is_empty(self) -> bool:
        """Whether the reports would all say "no data"."""
        dated = self.dated
        if dated is None or not self.counts:
            return False
        return all(map(dated.isdisjoint, self.periods)) or (bool(self.baseline) and dated.isdisjoint(self.baseline))

    @property
    def is_loss(self) -> bool:
        """Whether "no data" would be sent for good although the days may still come, or would replace a report."""
        if self.dated is None or self.case not in ("final", "replacing"):
            return False
        if self.baseline and self.dated.isdisjoint(self.baseline):
            return True
        if self.case == "replacing":
            return any(map(self.dated.isdisjoint, self.periods))
        return max(self.dated, default=0) < self.periods[0].start

    def __str__(self) -> str:
        days, count = [day for period in self.periods for day in period], len(self.periods)
        text = f"{quoted(self.measure)}: {count} report{'s' * (count > 1)}, for {runs(days)}."
        if self.dated is not None and self.counts:
            text += f" Your files cover {len(self.dated.intersection(days))} of these {len(days)} days"
            if self.baseline:
                text += f", and {len(self.dated.intersection(self.baseline))} of the baseline's {len(self.baseline)}"
            text += ", so this would say “no data”." if self.is_empty else "."
        update = " It is an update, which counts if you send no later one." * self.is_update
        return f"{text}{update} {MEANINGS[self.case]}"


def due_by(record: Record, readings: Readings, closing: Closing, *, again: bool) -> list[Due]:
    """If the closed periods and any updates were sent. With `again`, so would those that can be corrected."""
    return _grouped(record, readings, _cases(record, closing, again), closing.today)


def sent_without_data(record: Record, readings: Readings) -> list[str]:
    """The measures of which the readings have none of the days that were reported."""
    settings = record.settings
    lock, back = record.running, max((back for _, back in settings.away), default=0)
    sent = [entry.report for entry in record.outbox() if entry.is_counted and entry.made > back]  # Leaving erases.
    periods = [
        (r.measure, r.period) for r in sent if r.measure in lock.releases and r.digest == lock.digests[r.measure]
    ]
    return [due.measure for due in _grouped(record, readings, ((*each, "final") for each in periods)) if due.is_empty]


def _grouped(
    record: Record, readings: Readings, cases: Iterable[tuple[str, int, Case]], today: int = sys.maxsize
) -> list[Due]:
    by_case: dict[tuple[str, Case], list[range]] = {}
    for name, period, case in cases:
        by_case.setdefault((name, case), []).append(record.calendar.days(name, period))

    def due(name: str, case: Case, periods: list[range]) -> Due:
        measure, day_0 = record.running.measures[name], record.calendar.day_0
        baseline = range(day_0, day_0 + ((measure.release and measure.release.baseline_days) or 0))
        columns, is_fixed = measure.reported, measure.release and measure.release.memoised
        dated = None if is_fixed else {day for column, day in readings if column in columns}
        so_far = [days[: max(today - days.start, 1)] for days in periods]
        return Due(name, case, so_far, baseline, dated, so_far != periods)

    return [due(name, case, sorted(periods, key=min)) for (name, case), periods in by_case.items()]


def _cases(record: Record, closing: Closing, again: bool) -> Iterator[tuple[str, int, Case]]:
    lock, settings, holdings, versions = record.running, record.settings, record.holdings, record.versions
    ended = periods_ended(record.calendar, record.settled, closing.closed)
    new = [(name, period) for name, periods in ended.items() for period in periods]
    renewed = [e for e in open_slots(record) if again or (e.report.is_update and record.end_of(e) <= closing.today)]
    updated = {entry.key for entry in renewed if entry.early}
    for name, period in new + first_updates(record, closing.today):
        ends = lock.calendar.end(name, period)
        has_turn = name not in lock.turns or lock.turns[name].taken(settings.turns_phase, range(period, period + 1))
        if not has_turn or (name, ends) in updated:
            continue
        held = holdings.of(name if name in lock.releases else name + INDEX_SUFFIX, ends)
        if (lock.digests[name], ends) in holdings.closed:
            yield name, period, "closed"
        elif correctable(lock, name):
            yield name, period, "replacing" if held else "first"
        else:
            yield name, period, "repeated" if held else "final"
    for entry in renewed:
        held = holdings.of(*entry.key)
        case: Case = "first" if held is None else "again" if held.id in versions else "replacing"
        yield entry.report.measure, entry.report.period, case if entry.correctable else "final"


def remarks(
    record: Record, days: list[WornDay], late: set[tuple[str, int]], closing: Closing, settled: int
) -> Iterator[str]:
    """On a sync that is over. `late` are columns and days that came after closing, and `settled` is from before it."""
    lock = record.running
    reported = [(name, *each) for name in lock.every_days for each in lock.measures[name].reported.items()]
    for name, column, rule in reported:
        if (release := lock.releases.get(name)) and release.memoised:
            continue
        found = valid_days(lock, days, column, rule)
        if remark := about_missing(found.implausible_readings, found.missing):
            yield f"{name}: {remark}."
        if not correctable(lock, name) and (lost := [day for day in found.values if (column, day) in late]):
            yield f"{name}: {_span(lost)} came after closing, and will not be reported."

        periods = [record.calendar.days(name, period) for period in lock.periods(name)]
        valid = (sum(day in found.values for day in each) for each in periods if settled < each.stop <= closing.closed)
        if empty := sum(count < (release.min_days if release else 1) for count in valid):
            yield f'{name}: {empty} period{"s" * (empty > 1)} had "no data", for lack of {column}.'
        over = range(max(closing.closed, record.first_day), min(closing.today, periods[-1].stop))
        if closing.grace and closing.open and (lacking := [day for day in over if day not in found.values]):
            yield (
                f"{name}: no {column} yet for {_span(lacking)}. Sync a fresh export by "
                f"{date_of(closing.open + closing.grace)}, when the days before {date_of(closing.open)} close."
            )


def _span(days: list[int]) -> str:
    return f"{len(days):,} days from {date_of(days[0])} to {date_of(days[-1])}" if days[1:] else str(date_of(days[0]))
