"""Whoop: a table of cycles, each with its main sleep, and one of all sleeps. Times are the wearer's own."""

from __future__ import annotations

import polars as pl

from hushcount.donor.exports.described import Table, Vendor, having
from hushcount.donor.exports.job import ImportJob, amounts, clock_times
from hushcount.study.tables.grid import Grid

_START, _END, _ASLEEP = _FIELDS = ("Sleep onset", "Wake onset", "Asleep duration (min)")


def _sleeps(grid: Grid, job: ImportJob) -> pl.DataFrame:
    start, end = clock_times(grid.need(_START)), clock_times(grid.need(_END))
    when = {"date": end.dt.date(), "sleep": end.cast(pl.String), "start": start, "end": end}
    return pl.DataFrame({**when, "sleep_min": amounts(grid.need(_ASLEEP), whole=True)})


def _cycles(grid: Grid, job: ImportJob) -> pl.DataFrame:
    """A cycle starts at bedtime, on either side of midnight, so its resting rate goes to the day of waking."""
    grid = having(grid, _END, job, "cycles with no sleep")
    return _sleeps(grid, job).with_columns(resting_hr=amounts(grid.need("Resting heart rate (bpm)")))


WHOOP = Vendor(
    "Whoop",
    (
        Table("sleeps", "cyclestarttime wakeonset nap", _FIELDS, _sleeps),
        Table("cycles", "cyclestarttime wakeonset restingheartratebpm|recoveryscore", _FIELDS, _cycles),
    ),
)
