"""Google Fit through Takeout: the table with a row for each day. The files of single days repeat it."""

from __future__ import annotations

import polars as pl

from hushcount.donor.exports.described import Table, Vendor, dates, optional
from hushcount.donor.exports.job import ImportJob
from hushcount.study.tables.grid import Grid


def _days(grid: Grid, job: ImportJob) -> pl.DataFrame:
    if any("sleep" in heading.lower() for heading in grid.headings):
        job.account.notes.append("Google Fit's sleep is left out: its table does not say when a sleep ended")
    steps, weight = optional(grid, "Step count", whole=True), optional(grid, "Average weight (kg)")
    return pl.DataFrame({"date": dates(grid.need("date")), "steps": steps, "weight_kg": weight})


_SIGN = "date stepcount|averageweightkg calorieskcal|moveminutescount|heartpoints|maxweightkg"
GOOGLE_FIT = Vendor(
    "Google Fit",
    (Table("daily summaries", _SIGN, ("date", "Step count", "Average weight (kg)"), _days),),
    own_folders=r"(?i)(^|/)(Takeout ?\d?/)?(Fit/)?Daily (activity metrics|Aggregations)",
)
