"""Which periods a donor reports in, when the budget cannot pay for all of them.

The periods of all measures are laid end to end as slots. A donor takes slot j if (phase + j × rate) mod 2^31 is
below `rate`, as `hc_device.c` does. The phase is random, so every slot has the same share of
donors, and each donor's turns are evenly spread.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hushcount.core.calendar import Periods
from hushcount.core.privacy.mechanisms import COIN_SIDES
from hushcount.core.privacy.release import Release
from hushcount.core.section import MAX_DAYS


@dataclass(frozen=True)
class Turns:
    """One measure's part of the schedule."""

    periods: range  # those that may be reported
    first_slot: int
    rate: int

    @property
    def share(self) -> float:
        """Of donors in a period, and of periods for a donor."""
        return self.rate / COIN_SIDES

    @property
    def most_reports(self) -> int:
        return -(-len(self.periods) * self.rate // COIN_SIDES)

    def slot(self, period: int) -> int:
        return self.first_slot + period - self.periods.start

    def taken(self, phase: int, periods: range) -> int:
        before = phase + (self.slot(periods.start) - 1) * self.rate
        return (before + len(periods) * self.rate) // COIN_SIDES - before // COIN_SIDES


@dataclass(frozen=True)
class Schedule:
    """Days are counted from the study's start, and ε in millionths."""

    releases: tuple[Release, ...]
    periods: tuple[Periods, ...]  # one for each release
    rate: int

    @cached_property
    def turns(self) -> tuple[Turns, ...]:
        """One for each release. A memoised value is paid for once, so thinning it would save nothing."""
        turns, slot = [], 0
        for release, periods in zip(self.releases, self.periods, strict=True):
            turns.append(Turns(periods.reported, slot, COIN_SIDES if release.memoised else self.rate))
            slot += 0 if release.memoised else len(turns[-1].periods)
        return tuple(turns)

    @property
    def pays_for_a_report(self) -> bool:
        return self.rate > 0

    @property
    def most_spent(self) -> int:
        """By any donor over the whole study."""
        return self.most_spent_between(0, MAX_DAYS)

    def most_spent_between(self, first_day: int, end_day: int) -> int:
        """By any donor, on the periods whose last day is one of these."""
        parts = [
            (release, turns, periods.ending_within(first_day, end_day))
            for release, turns, periods in zip(self.releases, self.turns, self.periods, strict=True)
        ]

        def spent(phase: int) -> int:
            taken = ((release, turns.taken(phase, periods)) for release, turns, periods in parts)
            return sum(r.mechanism.charge * (min(count, 1) if r.memoised else count) for r, count in taken)

        # The spend changes only at phases where a turn moves across the edge of a measure's periods.
        edges = {turns.slot(edge) for _, turns, periods in parts for edge in (periods.start, periods.stop)}
        return max((spent((1 - edge) * self.rate % COIN_SIDES) for edge in edges), default=0)


def schedule(
    releases: Sequence[Release], periods: Sequence[Periods], total: int, spent: int = 0, elapsed: int = 0
) -> Schedule:
    """The densest schedule in which no donor passes `total`, even one who had `spent` that after `elapsed` days."""

    def at(rate: int) -> Schedule:
        return Schedule(tuple(releases), tuple(periods), rate)

    def cost(rate: int) -> int:
        rest = at(rate).most_spent_between(elapsed, MAX_DAYS) if spent else 0
        return max(at(rate).most_spent, rest and spent + rest)

    return at(COIN_SIDES if cost(COIN_SIDES) <= total else bisect.bisect_right(range(1, COIN_SIDES), total, key=cost))
