"""Vendors whose export is a table with a row for each day or sleep: Google Fit, Oura and Whoop."""

from __future__ import annotations

from hushcount.donor.exports.described import FileKind, Vendor, having, optional
from hushcount.donor.exports.job import ImportJob, Records, amounts, clock_times, dates, days_at, records_of
from hushcount.donor.tables.grid import Grid

_OURA_RESTING, _OURA_SLEEP, _OLD_OURA_SLEEP = "Average Resting Heart Rate", "Total Sleep Duration", "Total Sleep Time"
_ONSET, _WAKING, _ASLEEP = _WHOOP_FIELDS = ("Sleep onset", "Wake onset", "Asleep duration (min)")


def _google_fit(grid: Grid, job: ImportJob) -> Records:
    """Takeout's table of all days. The files of single days repeat it."""
    if any("sleep" in heading.lower() for heading in grid.headings):
        job.account.notes.append("Google Fit's sleep is left out: its table does not say when a sleep ended")
    steps, weights = optional(grid, "Step count", whole=True), optional(grid, "Average weight (kg)")
    return records_of(dates(grid.need("date")), steps=steps, weight_kg=weights)


def _oura(grid: Grid, job: ImportJob) -> Records:
    """The table of trends, with whichever columns the wearer chose."""
    sleep = _OLD_OURA_SLEEP if grid.find(_OLD_OURA_SLEEP) else _OURA_SLEEP
    seconds = optional(grid, sleep, whole=True)
    if 0 < max(filter(None, seconds), default=0) <= 1440:
        slept = [row for row, value in enumerate(seconds) if value]
        grid.need(sleep).ask_rows(slept, "is too short to be seconds, which Oura writes; give the download as it came")
    days, steps = dates(grid.need("date")), optional(grid, "Steps", whole=True)
    minutes = [value and value / 60 for value in seconds]
    return records_of(days, steps=steps, sleep_min=minutes, resting_hr=optional(grid, _OURA_RESTING))


def _whoop_sleeps(grid: Grid, job: ImportJob) -> Records:
    """Times are the wearer's own."""
    starts, ends = clock_times(grid.need(_ONSET)), clock_times(grid.need(_WAKING))
    minutes = amounts(grid.need(_ASLEEP), whole=True)
    return records_of(days_at(ends), sleep=ends, start=starts, end=ends, sleep_min=minutes)


def _whoop_cycles(grid: Grid, job: ImportJob) -> Records:
    """A cycle starts at bedtime, on either side of midnight, so its resting rate goes to the day of waking."""
    grid = having(grid, _WAKING, job, "cycles with no sleep")
    cycles = zip(_whoop_sleeps(grid, job), amounts(grid.need("Resting heart rate (bpm)")), strict=True)
    return [sleep._replace(resting_hr=rate) for sleep, rate in cycles]


_FIT_SIGN = "date stepcount|averageweightkg calorieskcal|moveminutescount|heartpoints|maxweightkg"
GOOGLE_FIT = Vendor(
    "Google Fit",
    (
        FileKind(
            "daily summaries", _FIT_SIGN, ("date", "Step count", "Average weight (kg)"), _google_fit, "steps weight_kg"
        ),
    ),
    own_folders=r"(?i)(^|/)(Takeout ?\d?/)?(Fit/)?Daily (activity metrics|Aggregations)",
)
_OURA_SIGN = "date totalsleepduration|averagerestingheartrate|totalbedtime|activityburn"
_OURA_FIELDS = ("date", "Steps", _OURA_SLEEP, _OURA_RESTING)
OURA = Vendor("Oura", (FileKind("daily summaries", _OURA_SIGN, _OURA_FIELDS, _oura, "steps sleep_min resting_hr"),))
_CYCLES_SIGN = "cyclestarttime wakeonset restingheartratebpm|recoveryscore"
WHOOP = Vendor(
    "Whoop",
    (
        FileKind("sleeps", "cyclestarttime wakeonset nap", _WHOOP_FIELDS, _whoop_sleeps, "sleep_min"),
        FileKind("cycles", _CYCLES_SIGN, _WHOOP_FIELDS, _whoop_cycles, "sleep_min resting_hr"),
    ),
)
