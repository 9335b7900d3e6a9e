"""Garmin: the JSON of an account export, and the CSV reports of Garmin Connect."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import accumulate, pairwise

from hushcount.base.spellings import MISSING
from hushcount.donor.exports.described import FileKind, Vendor, having, optional
from hushcount.donor.exports.job import (
    ImportJob,
    Records,
    amounts,
    clock_times,
    dates,
    days_at,
    minutes_in,
    records_of,
)
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import Grid
from hushcount.donor.tables.layout import simplify
from hushcount.donor.tables.stamps import DAY, MINUTE
from hushcount.donor.tables.units import KILOGRAMS

_STAGES = ("deepSleepSeconds", "lightSleepSeconds", "remSleepSeconds")
_RESTING = "currentDayRestingHeartRate"  # `restingHeartRate` is a running mean, which would blunt a fever.
_UNTIL = "wellnessEndTimeLocal"  # The next midnight, once the day is whole.
_WEIGHING = ("metaData.calendarDate", "weight.weight")
_DURATION = r"(?i)(?:(\d{1,2})\s*(?:h|hrs?|:))?\s*(?:(\d{1,3})\s*(?:m|mins?|hrs?)?)?"
_TIME_OF_DAY = r"(?i)\d\d?[:.]\d\d(:\d\d)?\s*([ap]\.?m\.?)?"


def _summaries(grid: Grid, job: ImportJob) -> Records:
    grid = having(grid, "date", job, "entries with no date")
    steps, resting = amounts(grid.need("steps")), amounts(grid.need(_RESTING))
    days = records_of(dates(grid.need("date")), steps=steps, resting_hr=resting)
    until = max(clock_times(grid.without(grid.need(_UNTIL).cells.rows([None])).need(_UNTIL)), default=None)
    cut = until // DAY if until and until % DAY < DAY - MINUTE else None
    return job.account.keep(days, lambda record: record.day != cut, "days that were not over at the watch's last sync")


def _nights(grid: Grid, job: ImportJob) -> Records:
    grid = having(grid, "date", job, "entries with no date")
    return records_of(dates(grid.need("date")), sleep_min=minutes_in(map(grid.need, _STAGES)))


def _biometrics(grid: Grid, job: ImportJob) -> Records:
    grid = having(grid, _WEIGHING[1], job, "body measurements other than weight")
    times, grams = clock_times(grid.need(_WEIGHING[0])), amounts(grid.need(_WEIGHING[1]))
    return records_of(days_at(times), time=times, weight_kg=Cells(grams).scaled(KILOGRAMS["g"]))


def _step_report(grid: Grid, job: ImportJob) -> Records:
    days = _report_dates(grid)
    is_daily = min((later - day for day, later in pairwise(sorted(set(days)))), default=1) < 7
    records = records_of(days, steps=amounts(grid.need("Actual"), whole=True))
    return job.account.keep(records, lambda _: is_daily, "totals for a week or more (export 4 weeks at a time)")


def _sleep_report(grid: Grid, job: ImportJob) -> Records:
    column = grid.need("Duration")
    minutes = {cell: _minutes(text) if _is_present(text) else 0 for cell, text in column.texts.items()}
    column.refuse([cell for cell in minutes if minutes[cell] is None], "is not a duration; write it as 7h 32min")
    return records_of(
        _report_dates(grid), sleep_min=column.raw.spread(minutes), resting_hr=optional(grid, "resting_hr")
    )


def _minutes(duration: str) -> int | None:
    found = re.fullmatch(_DURATION, duration)
    has_unit = re.search(r"(?i)[hm:]", duration) and not re.match(r"(?i)\d{3}\s*h", duration)
    return int(found[1] or 0) * 60 + int(found[2] or 0) if found and has_unit else None


def _weight_report(grid: Grid, job: ImportJob) -> Records:
    """A row that holds only a date heads that day's readings."""
    when, weight = grid.need("Time"), grid.need("Weight")
    times = list(when.raw.spread(when.texts))
    texts = [text if _is_present(text) else "" for text in weight.raw.spread(weight.texts)]
    is_date = [bool(time) and not re.fullmatch(_TIME_OF_DAY, time) for time in times]
    days = Cells(
        list(accumulate((t if is_date[row] else None for row, t in enumerate(times)), lambda above, t: t or above))
    )
    when.refuse_rows(days.rows([None]), "has no date above it; give the report as it came")
    numbers, units = Cells(texts).split_off(r"\s*[^\W\d_]+$")
    sizes = [KILOGRAMS.get(unit.strip().lower(), 0) for unit in units]
    unknown = [row for row, text in enumerate(texts) if text and not sizes[row]]
    weight.refuse_rows(unknown, "does not end in kg or lbs; give the report as it came")
    kilograms = [number and number * sizes[row] for row, number in enumerate(amounts(replace(weight, cells=numbers)))]
    records = records_of(dates(replace(when, cells=days)), time=times, weight_kg=kilograms)
    readings = [record for row, record in enumerate(records) if texts[row] or not is_date[row]]
    job.account.read["weights"] -= len(records) - len(readings)
    return readings


def _report_dates(grid: Grid) -> list[int]:
    """The dates have no heading, or the report's title, such as `Sleep Score 4 Weeks`."""
    headings = list(map(simplify, grid.headings))
    titled = (at for at, heading in enumerate(headings) if heading.endswith(("days", "weeks")))
    unnamed = (at for at, heading in enumerate(headings) if not heading and any(grid.columns[at]))
    return dates(grid.find("date") or grid.at(next(titled, next(unnamed, 0)), "date"))


def _is_present(text: str) -> bool:
    return text.lower() not in ("", *MISSING)


_DAY_SIGN, _DAY_FIELDS = (
    "calendardate totalsteps|includeswellnessdata",
    ("calendarDate", "totalSteps", _RESTING, _UNTIL),
)
_NIGHT_SIGN, _NIGHT_FIELDS = "calendardate sleepstarttimestampgmt", ("calendarDate", *_STAGES)
_REPORT_SIGN = "duration bedtime|quality waketime|restingheartrate"
GARMIN = Vendor(
    "Garmin",
    (
        FileKind("daily summaries", _DAY_SIGN, _DAY_FIELDS, _summaries, "steps resting_hr", is_json=True),
        FileKind("sleeps", _NIGHT_SIGN, _NIGHT_FIELDS, _nights, "sleep_min", is_json=True),
        FileKind(
            "body measurements", "metadata usersetnullforweight", _WEIGHING, _biometrics, "weight_kg", is_json=True
        ),
        FileKind("step totals", "actual goal", ("Actual", "Goal"), _step_report, "steps"),
        FileKind("sleeps", _REPORT_SIGN, ("Duration",), _sleep_report, "sleep_min resting_hr"),
        FileKind("weights", "time weight change bmi", ("Time", "Weight", "Change"), _weight_report, "weight_kg"),
    ),
    own_folders=r"(?i)(^|/)DI[-_]Connect[^/]*(/DI[-_]Connect[^/]*)?",
)
