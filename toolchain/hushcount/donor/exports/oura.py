"""Oura: the table of trends, with a row for each day and whichever columns the wearer chose."""

from __future__ import annotations

import polars as pl

from hushcount.donor.exports.described import Table, Vendor, dates, optional
from hushcount.donor.exports.job import ImportJob
from hushcount.study.tables.grid import Grid

_RESTING = "Average Resting Heart Rate"
_SLEEP, _OLD_SLEEP = "Total Sleep Duration", "Total Sleep Time"


def _days(grid: Grid, job: ImportJob) -> pl.DataFrame:
    sleep = _OLD_SLEEP if grid.find(_OLD_SLEEP) else _SLEEP
    seconds = optional(grid, sleep, whole=True)
    if seconds.sum() and not (seconds > 1440).any():
        grid.need(sleep).ask(seconds > 0, "is too short to be seconds, which Oura writes; give the download as it came")
    return pl.DataFrame(
        {
            "date": dates(grid.need("date")),
            "steps": optional(grid, "Steps", whole=True),
            "sleep_min": seconds / 60,
            "resting_hr": optional(grid, _RESTING),
        }
    )


_SIGN = "date totalsleepduration|averagerestingheartrate|totalbedtime|activityburn"
OURA = Vendor("Oura", (Table("daily summaries", _SIGN, ("date", "Steps", _SLEEP, _RESTING), _days),))
