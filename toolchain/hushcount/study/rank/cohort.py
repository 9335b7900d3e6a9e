"""From a cohort's table to whole, plausible weeks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.core.kinds.ranking import WEEK, Ranking, Scenario
from hushcount.core.units import MILLI, to_milli
from hushcount.study.context import Context
from hushcount.study.rank.host import HostRanker, Weeks
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.readings import DeviceRows, combined_rows, compact
from hushcount.study.tables.read import read_table

Indices = NDArray[np.intp]
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Cohort:
    """Every run of `horizon` plausible days of one person. Its first seven are a week."""

    names: pl.Series
    ranker: HostRanker
    values: NDArray[np.int32]  # of all days that were kept
    horizon: int
    counts: dict[str, int]  # what was read, and what was dropped
    notes: list[str]
    # For each week:
    start: NDArray[np.int32]  # in `values`
    last_day: NDArray[np.int32]
    person: NDArray[np.uint32]
    sex: NDArray[np.uint8]
    age: NDArray[np.uint8]

    def days(self, weeks: Indices) -> Weeks:
        return np.lib.stride_tricks.sliding_window_view(self.values, WEEK)[self.start[weeks]]

    def aggregates(self, weeks: Indices) -> NDArray[np.int64]:
        """The figure that each week is to be ranked by."""
        return self.ranker.aggregates(self.values, self.start[weeks], self.horizon)

    def shares(self, weeks: Indices) -> NDArray[np.float64]:
        """Weights that give each person one vote, however many of `weeks` are theirs."""
        people = self.person[weeks]
        return 1 / np.bincount(people)[people]


def blank_ranking(options: RankOptions) -> Ranking:
    """How the measure's readings become days and figures, before anything is known of the cohort."""
    low, high = to_milli(options.ends).tolist()
    anyone = (Scenario(cuts=(0,)),)
    return Ranking(low=low, high=high, adds_up=options.adds_up, aggregate=options.aggregate, bins=2, scenarios=anyone)


def read_cohort(context: Context, options: RankOptions) -> Cohort:
    assert options.cohort is not None
    columns = [options.column] if options.pooled else ["sex", "age", options.column]
    readings = DeviceRows.of(
        *compact(read_table(context.folder / options.cohort, columns, context.table), options.column)
    )
    ranker = HostRanker(blank_ranking(options))
    days = ranker.rank_rows(readings)
    rows = np.flatnonzero(days.row).astype(np.int32)[days.plausible]
    values = days.value[days.plausible]
    jumps = _jumps(readings.person[rows], readings.day[rows], values, options.largest_jump)
    rows, values = rows[~jumps], values[~jumps]

    person, day, later = readings.person[rows], readings.day[rows], options.horizon_days - 1
    whole = (person[later:] == person[:-later]) & (day[later:] - day[:-later] == later)
    start = np.flatnonzero(whole).astype(np.int32)
    last = rows[start + WEEK - 1]
    counts = {
        "people": len(readings.names),
        "days": len(days.value),
        "repeated_rows": readings.repeated,
        "implausible_days": int((~days.plausible).sum()),
        "jumps": int(jumps.sum()),
        "weeks": len(start),
    }
    shared = 0 if readings.timed else len(readings.day) - len(days.value)
    notes = [combined_rows(shared, options.adds_up)] if shared else []
    about = readings.day[last], readings.person[last], readings.sex[last], readings.age[last]
    return Cohort(readings.names, ranker, values, options.horizon_days, counts, notes, start, *about)


def _jumps(
    person: NDArray[np.uint32], day: NDArray[np.int32], values: NDArray[np.int32], largest: float | None
) -> NDArray[np.bool_]:
    """Days that changed by more than `largest` a day since the person's previous one."""
    jumps = np.zeros(len(values), bool)
    if largest is not None:
        for start in range(0, len(values) - 1, _CHUNK):
            part = slice(start, start + _CHUNK + 1)
            change = np.abs(np.diff(values[part].astype(np.int64)))
            jumps[part][1:] = (np.diff(person[part]) == 0) & (change > np.diff(day[part]) * (largest * MILLI))
    return jumps
