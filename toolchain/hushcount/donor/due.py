"""What sending now would mean, for the donor to see first.

It follows from the calendar, from what the study has, and from the dates and columns of the readings. It never depends
on a value, since the study sees whether the donor then sends.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from hushcount.core.lock import INDEX_SUFFIX, Lock
from hushcount.core.quoting import quoted
from hushcount.core.units import day_number
from hushcount.donor.closing import periods_ended
from hushcount.donor.dates import runs
from hushcount.donor.folder import DonorFolder
from hushcount.donor.readings import DAY
from hushcount.donor.slots import correctable, open_slots

# A first report that is final, one that can be corrected, a new version of this computer's or of another's, and
# those that cannot count.
Case = Literal["final", "first", "again", "replacing", "closed", "repeated"]
_MEANINGS: dict[Case, str] = {
    "final": "What is sent cannot be corrected.",
    "first": "You can correct it until the study closes these days, at no further cost to your privacy.",
    "again": "It replaces what you sent before, at no further cost to your privacy.",
    "replacing": "It replaces what the study already has from your link, at no further cost to your privacy.",
    "closed": "The study has closed these days, so nothing about them can count any more, and nothing is spent.",
    "repeated": "The study already has a report of these days from your link, and keeps that one.",
}


@dataclass(frozen=True)
class Due:
    measure: str
    case: Case
    periods: list[range]  # each one's days
    baseline: range
    dated: set[int] | None  # the days on which the readings have the measure's column, unless it needs none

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
        return f"{text} {_MEANINGS[self.case]}"


def due_by(folder: DonorFolder, table: pl.DataFrame, closed: int, *, again: bool) -> list[Due]:
    """If the periods that end by the day `closed` were sent. With `again`, so would those that can be corrected."""
    lock = folder.lock(folder.settings.running)
    return _grouped(lock, table, _cases(folder, lock, closed, again))


def sent_without_data(folder: DonorFolder, table: pl.DataFrame) -> list[str]:
    """The measures of which the readings have none of the days that were reported."""
    settings = folder.settings
    lock, back = folder.lock(settings.running), max((back for _, back in settings.away), default=0)
    sent = [entry.report for entry in folder.outbox() if entry.is_counted and entry.made > back]  # Leaving erases.
    periods = [
        (r.measure, r.period) for r in sent if r.measure in lock.releases and r.digest == lock.digests[r.measure]
    ]
    return [due.measure for due in _grouped(lock, table, ((*each, "final") for each in periods)) if due.is_empty]


def _grouped(lock: Lock, table: pl.DataFrame, cases: Iterable[tuple[str, int, Case]]) -> list[Due]:
    by_case: dict[tuple[str, Case], list[range]] = {}
    for name, period, case in cases:
        days = range(day_number(lock.calendar.start(name, period)), lock.calendar.end(name, period))
        by_case.setdefault((name, case), []).append(days)
    return [
        Due(name, case, sorted(periods, key=min), _baseline(lock, name), _dated(lock, name, table))
        for (name, case), periods in by_case.items()
    ]


def _cases(folder: DonorFolder, lock: Lock, closed: int, again: bool) -> Iterator[tuple[str, int, Case]]:
    settings, holdings, versions = folder.settings, folder.holdings, folder.versions
    for name, periods in periods_ended(lock, folder.settled, closed).items():
        for period in periods:
            if name in lock.turns and not lock.turns[name].taken(settings.turns_phase, range(period, period + 1)):
                continue
            ends = lock.calendar.end(name, period)
            held = holdings.of(name if name in lock.releases else name + INDEX_SUFFIX, ends)
            if (lock.digests[name], ends) in holdings.closed:
                yield name, period, "closed"
            elif correctable(lock, name):
                yield name, period, "replacing" if held else "first"
            else:
                yield name, period, "repeated" if held else "final"
    for entry in open_slots(folder, lock) if again else ():
        held = holdings.of(*entry.key)
        case: Case = "first" if held is None else "again" if held.id in versions else "replacing"
        yield entry.report.measure, entry.report.period, case if entry.correctable else "final"


def _baseline(lock: Lock, name: str) -> range:
    assert lock.start is not None
    release, start = lock.releases.get(name), day_number(lock.start)
    return range(start, start + ((release and release.baseline_days) or 0))


def _dated(lock: Lock, name: str, table: pl.DataFrame) -> set[int] | None:
    if name in lock.releases and lock.releases[name].memoised:
        return None
    column = table.get_column(lock.measures[name].columns[0], default=None)
    return set() if column is None else set(table.filter(column.is_not_null()).select(DAY.unique()).to_series())
