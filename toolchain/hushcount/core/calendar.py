"""Which days each period covers, counted from a donor's day 0, and those days as dates and in words."""

from __future__ import annotations

import bisect
import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

EPOCH = dt.date(1970, 1, 1)  # Day 0, as in Polars and NumPy.


def day_number(date: dt.date) -> int:
    return (date - EPOCH).days


def date_of(day: int) -> dt.date:
    return EPOCH + dt.timedelta(days=day)


@dataclass(frozen=True)
class Periods:
    reported: range  # Any before them lie within the baseline
    every_days: int
    offset: int  # the day on which period 0 starts
    end_day: int  # the day after the last period
    update_days: int | None = None  # between reports of a period so far

    @classmethod
    def of(
        cls,
        lock_format: int,
        days: int,
        every_days: int,
        baseline_days: int | None = None,
        window: tuple[int, int] | None = None,
    ) -> Periods:
        """Periods start when the baseline ends, and the last stops with the study, or else they fill the window.

        Before format 3 they started with the study, and only whole ones were reported.
        """
        first, offset = divmod(baseline_days or 0, every_days)
        if window:
            first, offset, days = 0, window[0], min(window[1] + 1, days)
        elif lock_format < 3:
            return cls(range(first, days // every_days), every_days, 0, days)
        return cls(range(first, -((offset - days) // every_days)), every_days, offset, days)

    def start(self, period: int) -> int:
        return self.offset + period * self.every_days

    def end(self, period: int) -> int:
        """The day after it."""
        return min(self.start(period + 1), self.end_day)

    def length(self, period: int) -> int:
        return self.end(period) - self.start(period)

    def report_days(self, period: int) -> list[int]:
        """Those on which a report of it falls due: any updates, and then the final one."""
        step = self.update_days or self.every_days
        return [*range(self.start(period) + step, self.end(period), step), self.end(period)]

    def ending_within(self, first_day: int, end_day: int) -> range:
        """The periods whose last day is one of these."""
        first, end = (bisect.bisect_right(self.reported, day, key=self.end) for day in (first_day, end_day))
        return self.reported[first:end]


@dataclass(frozen=True)
class Calendar:
    """The one place where a period becomes dates. As on the device, a day is numbered from 1970."""

    day_0: int
    periods: Mapping[str, Periods]  # by measure

    def days(self, measure: str, period: int) -> range:
        periods = self.periods[measure]
        return range(self.day_0 + periods.start(period), self.day_0 + periods.end(period))

    def start(self, measure: str, period: int) -> dt.date:
        return date_of(self.days(measure, period).start)

    def end(self, measure: str, period: int) -> int:
        """The day after it."""
        return self.days(measure, period).stop

    def report_days(self, measure: str, period: int) -> list[int]:
        return [self.day_0 + day for day in self.periods[measure].report_days(period)]

    def ends(self, measure: str) -> dict[int, int]:
        """Of each period that may be reported."""
        return {period: self.end(measure, period) for period in self.periods[measure].reported}


_MOST_RUNS = 8


def in_words(day: int | dt.date) -> str:
    date = date_of(day) if isinstance(day, int) else day
    return f"{date.day} {date:%B %Y}"


def span(first: int, last: int) -> str:
    return in_words(first) if first == last else f"{in_words(first)} to {in_words(last)}"


def runs(days: Sequence[int]) -> str:
    """Of days in order."""
    found = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: pair[1] - pair[0])]
    more = len(found) - _MOST_RUNS
    return "; ".join([span(run[0], run[-1]) for run in found[:_MOST_RUNS]] + [f"and {more} more"] * (more > 0))
