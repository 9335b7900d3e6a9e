"""Samsung Health: a CSV for each table, under a line that names it. Times are UTC, with the offset beside them."""

from __future__ import annotations

import polars as pl

from hushcount.donor.exports import daily
from hushcount.donor.exports.described import Table, Vendor, dates, optional
from hushcount.donor.exports.job import ImportJob, amounts, clock_times
from hushcount.study.tables.grid import Grid

_MERGED = -2  # The `source_type` of Samsung's own total over all devices.
_AWAKE, _LAST_STAGE = 40001, 40004  # Light, deep and REM sleep follow awake.
_SLEEP = "com.samsung.health.sleep."


def _steps(grid: Grid, job: ImportJob) -> pl.DataFrame:
    merged = grid.need("source_type").cells.cast(pl.String).str.strip_chars().str.replace("−", "-")
    totals = pl.DataFrame(
        {
            "date": dates(grid.need("day_time")),
            "steps": amounts(grid.need("count"), whole=True),
            "merged": merged.cast(pl.Float64, strict=False).eq_missing(_MERGED),
        }
    )
    counts = pl.col("merged") | ~pl.col("merged").any().over("date")
    return job.account.keep(totals, counts, "totals of one device (the merged total counts)")


def _stages(grid: Grid, job: ImportJob) -> pl.DataFrame:
    stage = amounts(grid.need("stage"), whole=True)
    grid.need("stage").refuse(
        ~stage.is_between(_AWAKE, _LAST_STAGE).fill_null(False), "is not a stage of sleep; export again"
    )
    stages = _spans(grid, "", "sleep_id").with_columns(asleep=stage != _AWAKE)
    stages = job.account.keep(stages, pl.struct("sleep", "start").is_first_distinct(), daily.REPEATS)
    return stages.group_by("sleep").agg(
        pl.max("date", "end"), pl.min("start"), pl.col("sleep_min").filter("asleep").sum()
    )


def _sessions(grid: Grid, job: ImportJob) -> pl.DataFrame:
    job.account.notes.append("a sleep for which Samsung has no stages counts whole, with any time awake")
    stated = optional(grid, "sleep_duration", whole=True).replace(0, None)
    return _spans(grid, _SLEEP, f"{_SLEEP}datauuid").with_columns(sleep_min=pl.coalesce(stated, "sleep_min"))


def _weights(grid: Grid, job: ImportJob) -> pl.DataFrame:
    time = clock_times(grid.need("start_time"))
    date = (time + _offsets(grid, "")).dt.date()
    return pl.DataFrame({"date": date, "time": time, "weight_kg": amounts(grid.need("weight"))})


def _spans(grid: Grid, prefix: str, name: str) -> pl.DataFrame:
    start, end = (clock_times(grid.need(f"{prefix}{side}_time")) for side in ("start", "end"))
    return pl.DataFrame(
        {
            "date": (end + _offsets(grid, prefix)).dt.date(),
            "sleep": grid.need(name).cells.cast(pl.String).str.strip_chars(),
            "start": start,
            "end": end,
            "sleep_min": (end - start).dt.total_seconds() / 60,
        }
    )


def _offsets(grid: Grid, prefix: str) -> pl.Series:
    column = grid.need(f"{prefix}time_offset")
    found = column.cells.cast(pl.String).str.extract_groups(r"(?i)^\s*UTC([+-])([01][0-9]):?([0-5][0-9])\s*$")
    sign, hours, minutes = found.struct.unnest()
    column.refuse(sign.is_null(), "is not an offset such as UTC+0100; export again")
    ahead = (sign + hours).cast(pl.Int64) * 60 + (sign + minutes).cast(pl.Int64)
    return (ahead * 60_000_000).cast(pl.Duration("us"))


SAMSUNG = Vendor(
    "Samsung Health",
    (
        Table("daily step totals", "daytime count sourcetype", ("day_time", "count", "source_type"), _steps),
        Table("sleep stages", "sleepid stage timeoffset", ("sleep_id", "stage", "time_offset"), _stages),
        Table("sleeps", "comsamsunghealthsleepstarttime", (f"{_SLEEP}start_time", f"{_SLEEP}end_time"), _sessions),
        Table("weights", "starttime weight height timeoffset", ("start_time", "weight", "time_offset"), _weights),
    ),
)
