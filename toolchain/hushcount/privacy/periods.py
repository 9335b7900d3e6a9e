"""Which days each period of a measure covers. Days are counted from the study's start."""

from __future__ import annotations

import bisect
from dataclasses import dataclass


@dataclass(frozen=True)
class Calendar:
    periods: range  # those that may be reported. Any before them lie within the baseline
    every_days: int
    offset: int  # the day on which period 0 starts
    study_days: int

    @classmethod
    def of(
        cls, lock_format: int, days: int, every_days: int, baseline_days: int | None, most_periods: int | None
    ) -> Calendar:
        """Periods start when the baseline ends, and the last stops with the study.

        Before format 3 they started with the study, and only whole ones were reported.
        """
        first, offset = divmod(baseline_days or 0, every_days)
        if lock_format < 3:
            return cls(range(first, days // every_days)[:most_periods], every_days, 0, days)
        return cls(range(first, -((offset - days) // every_days))[:most_periods], every_days, offset, days)

    def start(self, period: int) -> int:
        return self.offset + period * self.every_days

    def end(self, period: int) -> int:
        """The day after it."""
        return min(self.start(period + 1), self.study_days)

    def length(self, period: int) -> int:
        return self.end(period) - self.start(period)

    def ending_within(self, first_day: int, end_day: int) -> range:
        """The periods whose last day is one of these."""
        first, end = (bisect.bisect_right(self.periods, day, key=self.end) for day in (first_day, end_day))
        return self.periods[first:end]
