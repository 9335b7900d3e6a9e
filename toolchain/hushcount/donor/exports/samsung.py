"""Samsung Health: a CSV for each table, under a line that names it. Times are UTC, with the offset beside them."""

from __future__ import annotations

import math
import re
from operator import add, attrgetter

from hushcount.donor.exports import daily
from hushcount.donor.exports.described import FileKind, Vendor, optional
from hushcount.donor.exports.job import (
    ImportJob,
    Records,
    amounts,
    clock_times,
    dates,
    days_at,
    records_of,
)
from hushcount.donor.tables.grid import Grid
from hushcount.donor.tables.stamps import HOUR, MINUTE, SECOND

_MERGED = r"^\s*[-−]0*2(\.0*)?\s*$"  # The `source_type` of Samsung's own total over all devices.
_AWAKE, _LAST_STAGE = 40001, 40004  # Light, deep and REM sleep follow awake.
_SLEEP = "com.samsung.health.sleep."
_OFFSET = r"(?i)^\s*UTC([+-])([01][0-9]):?([0-5][0-9])\s*$"


def _steps(grid: Grid, job: ImportJob) -> Records:
    sources = grid.need("source_type").raw.map(lambda cell: "merged" if re.match(_MERGED, cell or "") else "")
    totals = records_of(dates(grid.need("day_time")), steps=amounts(grid.need("count"), whole=True), source=sources)
    merged = {total.day for total in totals if total.source}
    otherwise = "totals of one device (the merged total counts)"
    return job.account.keep(totals, lambda total: total.source or total.day not in merged, otherwise)


def _stages(grid: Grid, job: ImportJob) -> Records:
    codes = amounts(grid.need("stage"), whole=True)
    unknown = [row for row, code in enumerate(codes) if not _AWAKE <= (code or 0) <= _LAST_STAGE]
    grid.need("stage").refuse_rows(unknown, "is not a stage of sleep; export again")
    spans = zip(_spans(grid, "", "sleep_id"), codes, strict=True)
    stages = [span._replace(sleep_min=0) if code == _AWAKE else span for span, code in spans]
    return [
        max(own, key=attrgetter("day", "end"))._replace(
            start=min(stage.start for stage in own), sleep_min=math.fsum(stage.sleep_min for stage in own)
        )
        for own in daily.grouped(daily.once(stages, job.account, "sleep", "start"), "sleep").values()
    ]


def _sessions(grid: Grid, job: ImportJob) -> Records:
    job.account.notes.append("a sleep for which Samsung has no stages counts whole, with any time awake")
    stated = zip(optional(grid, "sleep_duration", whole=True), _spans(grid, _SLEEP, f"{_SLEEP}datauuid"), strict=True)
    return [span._replace(sleep_min=minutes or span.sleep_min) for minutes, span in stated]


def _weights(grid: Grid, job: ImportJob) -> Records:
    times = clock_times(grid.need("start_time"))
    return records_of(_local_days(grid, "", times), time=times, weight_kg=amounts(grid.need("weight")))


def _spans(grid: Grid, prefix: str, name: str) -> Records:
    starts, ends = (clock_times(grid.need(f"{prefix}{side}_time")) for side in ("start", "end"))
    days, names = _local_days(grid, prefix, ends), (cell and cell.strip() for cell in grid.need(name).raw)
    minutes = ((end - start) // SECOND / 60 for start, end in zip(starts, ends, strict=True))
    return records_of(days, sleep=names, start=starts, end=ends, sleep_min=minutes)


def _local_days(grid: Grid, prefix: str, utc: list[int]) -> list[int]:
    column = grid.need(f"{prefix}time_offset")
    column.refuse_rows(column.raw.rows_like(_OFFSET, found=False), "is not an offset such as UTC+0100; export again")
    offsets = (re.findall(_OFFSET, cell)[0] for cell in column.raw)
    ahead = (int(sign + hours) * HOUR + int(sign + minutes) * MINUTE for sign, hours, minutes in offsets)
    return days_at(map(add, utc, ahead))


_SESSION_FIELDS = (f"{_SLEEP}start_time", f"{_SLEEP}end_time")
SAMSUNG = Vendor(
    "Samsung Health",
    (
        FileKind(
            "daily step totals", "daytime count sourcetype", ("day_time", "count", "source_type"), _steps, "steps"
        ),
        FileKind(
            "sleep stages", "sleepid stage timeoffset", ("sleep_id", "stage", "time_offset"), _stages, "sleep_min"
        ),
        FileKind("sleeps", "comsamsunghealthsleepstarttime", _SESSION_FIELDS, _sessions, "sleep_min"),
        FileKind(
            "weights",
            "starttime weight height timeoffset",
            ("start_time", "weight", "time_offset"),
            _weights,
            "weight_kg",
        ),
    ),
)
