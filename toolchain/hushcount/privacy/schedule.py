"""Which periods a donor reports in, when the budget cannot pay for all of them.

The periods of all measures are laid end to end as slots. A donor takes slot j if (phase + j × rate) mod 2^31 is
below `rate`, as `hc_device.c` does. The phase comes from the donor's key, so every slot has the same share of
donors, and each donor's turns are evenly spread.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from hushcount.privacy.mechanisms import COIN_SIDES
from hushcount.privacy.release import Release


@dataclass(frozen=True)
class Turns:
    """One measure's part of the schedule."""

    periods: int
    first_slot: int
    rate: int

    @property
    def share(self) -> float:
        """Of donors in a period, and of periods for a donor."""
        return self.rate / COIN_SIDES

    @property
    def most_reports(self) -> int:
        return -(-self.periods * self.rate // COIN_SIDES)

    def taken(self, phase: int) -> int:
        before = phase + (self.first_slot - 1) * self.rate
        return (before + self.periods * self.rate) // COIN_SIDES - before // COIN_SIDES


@dataclass(frozen=True)
class Schedule:
    turns: tuple[Turns, ...]  # one for each release
    most_spent: int  # by any donor over the whole study, in millionths of ε


def schedule(releases: Sequence[Release], days: int, total: int) -> Schedule:
    """The densest schedule in which no donor spends more than `total`."""
    every_period = _at_rate(releases, days, COIN_SIDES)
    if every_period.most_spent <= total:
        return every_period
    rate = bisect.bisect_right(range(1, COIN_SIDES), total, key=lambda rate: _at_rate(releases, days, rate).most_spent)
    return _at_rate(releases, days, rate)


def _at_rate(releases: Sequence[Release], days: int, rate: int) -> Schedule:
    periods = [days // release.every_days for release in releases]
    # A memoised value is paid for once, so thinning it would save nothing.
    slots = [0 if release.memoised else count for release, count in zip(releases, periods, strict=True)]
    edges = list(accumulate(slots, initial=0))
    turns = tuple(
        Turns(count, first, COIN_SIDES if release.memoised else rate)
        for release, count, first in zip(releases, periods, edges[:-1], strict=True)
    )

    def spent(phase: int) -> int:
        return sum(
            release.mechanism.charge * (1 if release.memoised else its_turns.taken(phase))
            for release, its_turns in zip(releases, turns, strict=True)
        )

    # The spend changes only at phases where a turn moves across the edge between two measures.
    return Schedule(turns, max(spent((1 - edge) * rate % COIN_SIDES) for edge in edges))
