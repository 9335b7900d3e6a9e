"""Garmin: the JSON of an account export, and the CSV reports of Garmin Connect."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from hushcount.tables.grid import Column, Grid
from hushcount.tables.headings import simplify
from hushcount.tables.numbers import MISSING
from hushcount.tables.vendors.described import Table, Vendor, dates, having, optional
from hushcount.tables.vendors.job import KILOGRAMS, ImportJob, amounts, clock_times

_STAGES = ("deepSleepSeconds", "lightSleepSeconds", "remSleepSeconds")
_RESTING = "currentDayRestingHeartRate"  # `restingHeartRate` is a running mean, which would blunt a fever.
_UNTIL = "wellnessEndTimeLocal"  # The next midnight, once the day is whole.
_WEIGHING = ("metaData.calendarDate", "weight.weight")
_DURATION = r"(?i)^(?:(\d{1,2})\s*(?:h|hrs?|:))?\s*(?:(\d{1,3})\s*(?:m|mins?|hrs?)?)?$"


def _summaries(grid: Grid, job: ImportJob) -> pl.DataFrame:
    grid = having(grid, "date", job, "entries with no date")
    steps, resting = amounts(grid.need("steps")), amounts(grid.need(_RESTING))
    days = pl.DataFrame({"date": dates(grid.need("date")), "steps": steps, "resting_hr": resting})
    stated = grid.without(grid.need(_UNTIL).cells.is_null().arg_true())
    until = pl.lit(clock_times(stated.need(_UNTIL)).max(), pl.Datetime("us"))
    is_cut = pl.col("date").eq_missing(until.dt.date()) & (until.dt.strftime("%R") < "23:59")
    return job.account.keep(days, ~is_cut, "days that were not over at the watch's last sync")


def _nights(grid: Grid, job: ImportJob) -> pl.DataFrame:
    grid = having(grid, "date", job, "entries with no date")
    seconds = pl.DataFrame([amounts(grid.need(stage)) for stage in _STAGES]).sum_horizontal()
    return pl.DataFrame({"date": dates(grid.need("date")), "sleep_min": seconds / 60})


def _biometrics(grid: Grid, job: ImportJob) -> pl.DataFrame:
    grid = having(grid, _WEIGHING[1], job, "body measurements other than weight")
    time, grams = clock_times(grid.need(_WEIGHING[0])), amounts(grid.need(_WEIGHING[1]))
    return pl.DataFrame({"date": time.dt.date(), "time": time, "weight_kg": grams * KILOGRAMS["g"]})


def _step_report(grid: Grid, job: ImportJob) -> pl.DataFrame:
    days = pl.DataFrame({"date": _report_dates(grid), "steps": amounts(grid.need("Actual"), whole=True)})
    gaps = days["date"].unique().sort().to_physical().diff().drop_nulls()
    is_daily = gaps.is_empty() or (gaps < 7).any()
    return job.account.keep(days, pl.repeat(is_daily, pl.len()), "totals for a week or more (export 4 weeks at a time)")


def _sleep_report(grid: Grid, job: ImportJob) -> pl.DataFrame:
    values = grid.need("Duration").distinct()
    text = _present(values.text)
    hours, minutes = (text.str.extract(_DURATION, group).cast(pl.Float64, strict=False) for group in (1, 2))
    has_unit = text.str.contains(r"(?i)[hm:]") & ~text.str.contains(r"(?i)^\d{3}\s*h")
    unread = text.is_not_null() & ((hours.is_null() & minutes.is_null()) | ~has_unit)
    values.refuse(unread, "is not a duration; write it as 7h 32min")
    asleep = values.spread(hours.fill_null(0) * 60 + minutes.fill_null(0))
    return pl.DataFrame({"date": _report_dates(grid), "sleep_min": asleep, "resting_hr": optional(grid, "resting_hr")})


def _weight_report(grid: Grid, job: ImportJob) -> pl.DataFrame:
    """A row that holds only a date heads that day's readings."""
    when, weight = grid.need("Time"), grid.need("Weight")
    times, text = _text(when), _present(_text(weight))
    is_reading = times.str.contains(r"(?i)^\d\d?[:.]\d\d(:\d\d)?\s*([ap]\.?m\.?)?$").fill_null(True)
    days = times.set(is_reading, None).forward_fill()
    when.refuse(days.is_null(), "has no date above it; give the report as it came")
    job.account.read["weights"] -= int((~is_reading & text.is_null()).sum())
    unit = text.str.extract(r"(\p{L}+)$").str.to_lowercase()
    size = unit.replace_strict(KILOGRAMS, default=None, return_dtype=pl.Float64)
    weight.refuse(text.is_not_null() & size.is_null(), "does not end in kg or lbs; give the report as it came")
    numbers = amounts(replace(weight, cells=text.str.replace(r"\s*\p{L}+$", "")))
    weights = pl.DataFrame({"date": dates(replace(when, cells=days)), "time": times, "weight_kg": numbers * size})
    return weights.filter(is_reading | text.is_not_null())


def _report_dates(grid: Grid) -> pl.Series:
    """The dates have no heading, or the report's title, such as `Sleep Score 4 Weeks`."""
    headings = list(map(simplify, grid.headings))
    titled = (at for at, heading in enumerate(headings) if heading.endswith(("days", "weeks")))
    unnamed = (at for at, heading in enumerate(headings) if not heading and grid.cells.to_series(at).count())
    position = next(titled, next(unnamed, 0))
    return dates(grid.find("date") or grid.at(position, "date"))


def _text(column: Column) -> pl.Series:
    values = column.distinct()
    return values.spread(values.text)


def _present(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(MISSING).fill_null(False), None)


GARMIN = Vendor(
    "Garmin",
    (
        Table(
            "daily summaries",
            "calendardate totalsteps|includeswellnessdata",
            ("calendarDate", "totalSteps", _RESTING, _UNTIL),
            _summaries,
            is_json=True,
        ),
        Table("sleeps", "calendardate sleepstarttimestampgmt", ("calendarDate", *_STAGES), _nights, is_json=True),
        Table("body measurements", "metadata usersetnullforweight", _WEIGHING, _biometrics, is_json=True),
        Table("step totals", "actual goal", ("Actual", "Goal"), _step_report),
        Table("sleeps", "duration bedtime|quality waketime|restingheartrate", ("Duration",), _sleep_report),
        Table("weights", "time weight change bmi", ("Time", "Weight", "Change"), _weight_report),
    ),
    own_folders=r"(?i)(^|/)DI[-_]Connect[^/]*(/DI[-_]Connect[^/]*)?",
)
