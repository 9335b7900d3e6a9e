"""Millions of short step records from several devices, added up by day in little memory."""

from __future__ import annotations

import math
from array import array
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, groupby
from operator import itemgetter
from typing import Any

from hushcount.donor.exports import daily
from hushcount.donor.exports.job import Account, Measurement
from hushcount.donor.tables.stamps import DAY

Walk = tuple[float, ...]  # start and end in UTC, and steps
Placing = Callable[[Any, float], int]  # From a record's zone and its start to its local day.


class StepTally:
    """The source with most steps on a day counts, and so does any other record that overlaps none already counted."""

    def __init__(self, account: Account, *, corrects: bool) -> None:
        """`corrects` says that a later record for the same source and start replaces an earlier one."""
        self._account, self._corrects = account, corrects
        # By the day in UTC, the source and the zone: starts, ends and steps.
        self._packed: dict[float, dict[tuple[str, Any], list[array[float]]]] = defaultdict(dict)

    def add(self, source: str, zone: Any, starts: list[float], ends: list[float], steps: list[float]) -> None:
        self._account.read["step records"] += len(starts)
        first = 0
        for day, run in groupby([start // DAY for start in starts]):
            stop = first + len(list(run))
            packed = self._packed[day].setdefault((source, zone), [array("d") for _ in range(3)])
            for kept, column in zip(packed, (starts, ends, steps), strict=True):
                kept.fromlist(column[first:stop])
            first = stop

    def days(self, place: Placing) -> list[Measurement]:
        ranked = {day: self._by_most_steps(sources) for day, sources in self._local_days(place)}
        counted = {day: sources[0] for day, sources in ranked.items()}
        for turn in range(1, max(map(len, ranked.values()), default=0)):
            # A record may reach past midnight.
            around = {day: [counted[at] for at in (day - 1, day, day + 1) if at in counted] for day in ranked}
            for day, sources in ranked.items():
                if turn < len(sources):
                    counted[day] = counted[day] + self._not_overlapping(sources[turn], around[day])
        totals = [Measurement(day, steps=sum(walks[2::3])) for day, walks in counted.items()]
        return daily.worn(totals, "steps", self._account)

    def _local_days(self, place: Placing) -> Iterator[tuple[int, dict[str, list[Walk]]]]:
        """Each as soon as it is whole, since records take far more memory unpacked."""
        pending: dict[int, dict[str, list[Walk]]] = defaultdict(lambda: defaultdict(list))
        for utc_day in [*sorted(self._packed), math.inf]:
            for (source, zone), columns in self._packed.pop(utc_day, {}).items():
                walks = sorted(zip(*columns, strict=True), key=itemgetter(0))
                while walks:
                    day = place(zone, walks[0][0])
                    stop = bisect(walks, day, 1, key=lambda walk: place(zone, walk[0]))
                    pending[day][source] += walks[:stop]
                    walks = walks[stop:]
            yield from [(day, pending.pop(day)) for day in sorted(pending) if day < utc_day]

    def _by_most_steps(self, sources: dict[str, list[Walk]]) -> list[array[float]]:
        """Each source's records once, end to end."""
        packed = []
        for _, walks in sorted(sources.items()):
            once = list(dict(zip(map(itemgetter(0), walks) if self._corrects else walks, walks, strict=True)).values())
            self._account.dropped[daily.REPEATS] += len(walks) - len(once)
            packed.append(array("d", list(chain.from_iterable(once))))
        return sorted(packed, key=lambda walks: -sum(walks[2::3]))

    def _not_overlapping(self, own: array[float], counted: list[array[float]]) -> array[float]:
        """A record of no steps hides nothing: its device may have been lying on a table."""
        earliest, latest = min(own[::3]), max(own[1::3])
        taken = [
            walk for walks in counted for walk in _walks(walks) if walk[2] and earliest < walk[1] and walk[0] < latest
        ]
        taken.sort()
        starts, covered_until = [walk[0] for walk in taken], [-math.inf, *accumulate(map(itemgetter(1), taken), max)]
        free = [walk for walk in _walks(own) if covered_until[bisect_left(starts, walk[1])] <= walk[0]]
        self._account.dropped["step records that overlap another device's"] += len(own) // 3 - len(free)
        return array("d", chain.from_iterable(free))


def _walks(packed: array[float]) -> Iterator[Walk]:
    return zip(packed[::3], packed[1::3], packed[2::3], strict=True)
