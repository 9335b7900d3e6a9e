"""Both servers of a study with a helper. Shares always add up to the plain sums, so none are made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from random import Random, SystemRandom

import polars as pl

from hushcount.core.lock import Lock
from hushcount.donor.report_file import SCHEMA


class Servers:
    def __init__(self, lock: Lock, seed: int | None) -> None:
        self._lock, self._random = lock, SystemRandom() if seed is None else Random(seed)
        self.reports = 0  # that devices sent

    def held(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """What the study ends up with. Each frame has one measure. No symbol without noise is passed on."""
        pools: defaultdict[tuple[str, int, str | None], defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
        for frame in frames:
            self.reports += len(frame)
            if frame.is_empty() or not self._lock.releases[name := frame["measure"][0]].shared:
                yield frame
                continue
            symbols = pl.col("report").bin.reinterpret(dtype=pl.UInt16)
            for period, group, symbol, count in frame.group_by("period", "group", symbols).len().iter_rows():
                pools[name, period, group][symbol] += count
        if pools:
            yield pl.DataFrame([self._row(*key, pools[key]) for key in sorted(pools)], SCHEMA, orient="row")

    def _row(self, name: str, period: int, group: str | None, counts: dict[int, int]) -> tuple[object, ...]:
        mechanism = self._lock.releases[name].shared
        assert mechanism is not None
        histogram = [counts.get(symbol, 0) for symbol in range(mechanism.symbols)]
        sums = mechanism.with_noise(mechanism.with_noise(mechanism.sums_of(histogram), self._random), self._random)
        stored = mechanism.stored(sum(histogram), sums)
        return self._random.getrandbits(63), name, self._lock.digests[name], period, group, stored
