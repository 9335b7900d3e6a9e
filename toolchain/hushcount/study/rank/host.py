"""The device's ranking code, run on this computer over whole tables."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.native import C
from hushcount.core.kinds.ranking import Ranking
from hushcount.device.codegen.rankers import host_ranker
from hushcount.study.rank.readings import DeviceRows

Weeks = NDArray[np.int32]  # a row of plausible days, in thousandths, for each week
_MIN_ROWS_PER_THREAD = 20_000


@dataclass(frozen=True)
class Days:
    """What the devices hold at the end of each day that has a reading."""

    row: NDArray[np.bool_]  # which of the readings end a day
    value: NDArray[np.int32]
    plausible: NDArray[np.bool_]
    reason: NDArray[np.uint8]  # an hc_rank_reason
    decile: NDArray[np.uint8]


class HostRanker:
    def __init__(self, ranking: Ranking, models: Path = Path()) -> None:
        self._c = native.library()
        self._ranker = self._c.table(host_ranker(ranking, models))

    def rank_rows(self, readings: DeviceRows) -> Days:
        """Give each person's readings to a device of their own."""
        person, count = readings.person, len(readings.day)
        value, reason, decile = np.empty(count, np.int32), np.empty(count, np.uint8), np.empty(count, np.uint8)
        columns = (person, readings.day, readings.value, readings.sex, readings.age, value, reason, decile)

        def run(start: int, stop: int) -> None:
            # A part begins with a person's first row.
            start, stop = (int(np.searchsorted(person, person[at])) if at < count else at for at in (start, stop))
            views = [column[start:stop] for column in columns]
            self._c.hc_host_rank_rows(self._ranker, C.new("hc_host_rows", views), stop - start)

        _in_parts(run, count)
        row = reason != C.HC_HOST_NOT_LAST
        if not row.all():
            value, reason, decile = value[row], reason[row], decile[row]
        return Days(row, value, value != C.HC_HOST_IMPOSSIBLE, reason, decile)

    def aggregates(self, days: NDArray[np.int32], starts: NDArray[np.int32], length: int) -> NDArray[np.int64]:
        """The figure that is ranked, for the `length` plausible days from each of `starts`."""
        figures = np.empty(len(starts), np.int64)
        self._c.hc_host_aggregates(self._ranker, days, starts, len(starts), length, figures)
        return figures

    def deciles(self, scenario: int, weeks: Weeks) -> NDArray[np.uint8]:
        weeks, deciles = np.ascontiguousarray(weeks, np.int32), np.empty(len(weeks), np.uint8)

        def run(start: int, stop: int) -> None:
            self._c.hc_host_rank(self._ranker, scenario, weeks[start:], stop - start, deciles[start:])

        _in_parts(run, len(weeks))
        return deciles

    def inputs(self, scenario: int, weeks: Weeks) -> NDArray[np.int8]:
        """What the scenario's network is given."""
        weeks, inputs = np.ascontiguousarray(weeks, np.int32), np.empty(weeks.shape, np.int8)
        self._c.hc_host_inputs(self._ranker, scenario, weeks, len(weeks), inputs)
        return inputs

    def infer(self, scenario: int, inputs: NDArray[np.int8]) -> NDArray[np.uint8]:
        """The deciles that the scenario's network gives for contiguous rows of `inputs`."""
        deciles = np.empty(len(inputs), np.uint8)
        self._c.hc_host_infer(self._ranker, scenario, inputs, len(inputs), deciles)
        return deciles


def _in_parts(run: Callable[[int, int], None], count: int) -> None:
    parts = max(1, min(pl.thread_pool_size(), count // _MIN_ROWS_PER_THREAD))
    with ThreadPoolExecutor(parts) as pool:
        for job in [pool.submit(run, *ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]:
            job.result()
