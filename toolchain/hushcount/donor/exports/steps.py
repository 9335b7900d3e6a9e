"""Millions of short step records from several devices, added up by day in little memory."""

from __future__ import annotations

import math
from array import array
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, compress
from operator import add, itemgetter
from typing import Any

from hushcount.donor.exports import daily
from hushcount.donor.exports.job import Account, Measurement
from hushcount.donor.tables.stamps import DAY

Walks = list[Any]  # Three columns: the records' starts in UTC, their lengths and their steps.
Placing = Callable[[Any, float], int]  # From a record's zone and its start to its local day.


class StepTally:
    """The source with most steps on a day counts, and so does any other record that overlaps none already counted."""

    def __init__(self, account: Account, *, corrects: bool) -> None:
        """`corrects` says that a later record for the same source and start replaces an earlier one."""
        self._account, self._corrects = account, corrects
        self._by_utc_day: dict[float, dict[tuple[str, Any], Walks]] = defaultdict(lambda: defaultdict(_no_walks))

    def add(self, source: str, zone: Any, walks: Walks) -> None:
        self._account.read["step records"] += len(walks[0])
        for day, own in _by_day(walks, lambda start: int(start // DAY)):
            _extend(self._by_utc_day[day][source, zone], own)

    def days(self, place: Placing) -> list[Measurement]:
        local: dict[int, dict[str, Walks]] = defaultdict(lambda: defaultdict(_no_walks))
        for utc_day in sorted(self._by_utc_day):
            for (source, zone), walks in self._by_utc_day.pop(utc_day).items():
                for day, own in _by_day(walks, partial(place, zone)):
                    _extend(local[day][source], own)
        ranked = {
            day: sorted((self._once(sources[name]) for name in sorted(sources)), key=lambda walks: -sum(walks[2]))
            for day, sources in local.items()
        }
        for turn in range(1, max(map(len, ranked.values()), default=0)):
            for day in (day for day in ranked if turn < len(ranked[day])):
                # A record may reach past midnight.
                counted = [walks for at in (day - 1, day, day + 1) for walks in ranked.get(at, [])[:turn]]
                ranked[day][turn] = self._not_overlapping(ranked[day][turn], counted)
        totals = [Measurement(day, steps=sum(sum(walks[2]) for walks in sources)) for day, sources in ranked.items()]
        return daily.worn(totals, "steps", self._account)

    def _once(self, walks: Walks) -> Walks:
        kept = walks
        if len(set(walks[0])) < len(walks[0]):
            identities = walks[0] if self._corrects else zip(*walks, strict=True)
            kept = rows_of(walks, list({identity: row for row, identity in enumerate(identities)}.values()))
        self._account.dropped[daily.REPEATS] += len(walks[0]) - len(kept[0])
        return kept

    def _not_overlapping(self, own: Walks, counted: list[Walks]) -> Walks:
        """A record of no steps hides nothing: its device may have been lying on a table."""
        spans = (compress(zip(starts, map(add, starts, lengths), strict=True), steps) for starts, lengths, steps in counted)
        taken = sorted(chain.from_iterable(spans))
        starts, until = list(map(itemgetter(0), taken)), [-math.inf, *accumulate(map(itemgetter(1), taken), max)]
        free = [row for row, start in enumerate(own[0]) if until[bisect_left(starts, start + own[1][row])] <= start]
        self._account.dropped["step records that overlap another device's"] += len(own[0]) - len(free)
        return rows_of(own, free)


def _no_walks() -> Walks:
    return [array("d") for _ in range(3)]


def _extend(walks: Walks, more: Walks) -> None:
    for column, further in zip(walks, more, strict=True):
        column += array("d", further)


def rows_of(walks: Walks, rows: Sequence[int]) -> Walks:
    return [array("d", [column[row] for row in rows]) for column in walks]


def _by_day(walks: Walks, day_of: Callable[[float], int]) -> Iterator[tuple[int, Walks]]:
    if (starts := list(walks[0])) != sorted(starts):
        walks = rows_of(walks, sorted(range(len(starts)), key=starts.__getitem__))
    first = 0
    while first < len(starts):
        day = day_of(walks[0][first])
        stop = bisect(walks[0], day, first + 1, key=day_of)
        yield day, [column[first:stop] for column in walks]
        first = stop
