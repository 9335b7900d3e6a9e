"""Vendors that are described by their tables, and share one reader: Garmin, Samsung, Google Fit, Oura and Whoop."""

import datetime as dt
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, count, pairwise
from operator import add, attrgetter
from typing import Any

from hushcount.base.errors import HushcountError
from hushcount.base.spellings import MISSING
from hushcount.core.calendar import date_of, day_number
from hushcount.donor.exports import daily, languages
from hushcount.donor.exports.members import (
    Account,
    ImportJob,
    Member,
    Records,
    amounts,
    clock_times,
    dates,
    days_at,
    minutes_in,
    records_of,
)
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import Grid, shown
from hushcount.donor.tables.layout import KILOGRAMS, Layout, Wanted, simplify
from hushcount.donor.tables.stamps import DAY, HOUR, MINUTE, SECOND


@dataclass(frozen=True)
class FileKind:
    """Weights may have a `time`. Sleeps of which a day can have several have a `start`, an `end` and a `sleep`."""

    rows: str  # What the account calls them.
    sign: str  # Words that the start of the file has, as `Member.words` spells them. `a|b` is either.
    fields: tuple[str, ...]
    records: Callable[[Grid, ImportJob], Records]
    measures: str  # Those that the records may have.
    is_json: bool = False
    is_spare: bool = False  # It is read only if the export has no other table.
    is_long: bool = False  # It has many rows a day, so those outside a job's window are skipped.
    has_nights: bool = False  # A row is there only once its night is over, so even the latest is whole.

    def fits(self, member: Member) -> bool:
        has_sign = all(not member.words.isdisjoint(word.split(b"|")) for word in self.sign.encode().split())
        return has_sign and self.is_json == bool(re.match(rb'[^\w"]*\{\W*"', member.head))

    def read(self, member: Member, job: ImportJob) -> Records:
        if self.is_json:
            grid = member.json_grid(self.fields, Layout(date_order=job.layout.date_order))
        else:
            grid = (member.near(job.window) if self.is_long and job.window is not None else member).grid(
                Wanted(self.fields, job.layout)
            )
        job.account.read[self.rows] += grid.height
        return self.records(grid, replace(job, member=member))


@dataclass(frozen=True)
class Vendor:
    NAME: str
    tables: tuple[FileKind, ...]  # Where two have the same reading, the earlier counts.
    own_folders: str = ""  # A pattern for the end of a folder's path, where one download has several folders.
    translate: languages.Translator | None = None

    def recognises(self, member: Member) -> bool:
        return self._table_of(member) is not None

    def read(self, members: list[Member], job: ImportJob) -> Records:
        editions = defaultdict(list)
        kinds = [(member, table) for member in members if (table := self._table_of(member))]
        needed = [(member, table) for member, table in kinds if not table.is_spare] or kinds
        job.account.dropped["files that another file of the export repeats"] += len(kinds) - len(needed)
        for member, table in needed:
            records = table.read(self._in_english(member), job)
            editions[table].append((replace(member, modified=()) if table.has_nights else member, records))
        tables = {table: daily.newest(editions[table], job) for table in self.tables if table in editions}
        found = {name: [tables[table] for table in tables if name in table.measures.split()] for name in daily.MEASURES}
        return [day for name, records in found.items() if records for day in _days(records, name, job.account)]

    def downloads(self, members: list[Member]) -> list[str]:
        """Name each file's download. A folder holds another for each further file of one table."""
        seen: dict[tuple[str, FileKind | None], dict[str, int]] = defaultdict(dict)
        names = []
        for member in members:
            folder = re.sub(f"{self.own_folders}$", "", member.place.rpartition("/")[0])
            places = seen[folder, self._table_of(member)]
            names.append(folder + "/" * places.setdefault(member.place, len(places)))
        return names

    def _table_of(self, member: Member) -> FileKind | None:
        member = self._in_english(member)
        return next((table for table in self.tables if table.fits(member)), None)

    def _in_english(self, member: Member) -> Member:
        return languages.in_english(member, self.translate) if self.translate else member


def _days(tables: list[Records], measure: str, account: Account) -> Records:
    if measure == "sleep_min":
        return _sleep(tables, account)
    rule = daily.day_totals if measure == "steps" else daily.day_means
    return reduce(partial(daily.fill_in, account=account), (rule(records, measure, account) for records in tables))


def _sleep(tables: list[Records], account: Account) -> Records:
    sleeps: Records = []
    for records in tables:
        # With no times, a day has one sleep.
        timed = [r if r.end else r._replace(sleep=r.day, start=r.day * DAY, end=r.day * DAY) for r in records]
        known = {sleep.sleep for sleep in sleeps}
        slept = daily.with_sleep(timed, account)
        sleeps += [sleep for sleep in slept if sleep.sleep not in known]
        account.dropped["sleeps that another file of the export repeats"] += sum(r.sleep in known for r in slept)
    return daily.sleep_from_summaries(sleeps, account)


def optional(grid: Grid, name: str, whole: bool = False) -> list[Any]:
    """The numbers of a column that the vendor writes only if the wearer has any."""
    if column := grid.find(name):
        return amounts(column, whole)
    # A heading that was changed must not pass for a measure that the wearer lacks.
    if near := next((heading for heading in grid.headings if _is_changed(heading, name)), None):
        raise HushcountError(
            f"{grid.source} has {shown(near)} where the export has {name!r}; give the download as it came"
        )
    return [None] * grid.height


def _is_changed(heading: str, name: str) -> bool:
    return simplify(heading.partition("(")[0]) == simplify(name.partition("(")[0])


def having(grid: Grid, name: str, job: ImportJob, otherwise: str) -> Grid:
    """The rows with something in that column."""
    blank = grid.need(name).raw.rows_like(r"\S", found=False)
    job.account.dropped[otherwise] += len(blank)
    return grid.without(blank)


# Garmin: the JSON of an account export, and the CSV reports of Garmin Connect.
_STAGES = ("deepSleepSeconds", "lightSleepSeconds", "remSleepSeconds")
_RESTING = "currentDayRestingHeartRate"  # `restingHeartRate` is a running mean, which would blunt a fever.
_UNTIL = "wellnessEndTimeLocal"  # The next midnight, once the day is whole.
_WEIGHING = ("metaData.calendarDate", "weight.weight")
_DURATION = r"(?i)(?:(\d{1,2})\s*(?:h|hrs?|:))?\s*(?:(\d{1,3})\s*(?:m|mins?|hrs?)?)?"
_DAY_AND_MONTH = r"[^\W\d]{3,9}\.? \d\d?|\d\d?\.? [^\W\d]{3,9}\.?"
_TIME_OF_DAY = r"(?i)\d\d?[:.]\d\d(:\d\d)?\s*([ap]\.?m\.?)?"


def _garmin_summaries(grid: Grid, job: ImportJob) -> Records:
    grid = having(grid, "date", job, "entries with no date")
    steps, resting = amounts(grid.need("steps")), amounts(grid.need(_RESTING))
    days = records_of(dates(grid.need("date")), steps=steps, resting_hr=resting)
    until = max(clock_times(grid.without(grid.need(_UNTIL).cells.rows([None])).need(_UNTIL)), default=None)
    cut = until // DAY if until and until % DAY < DAY - MINUTE else None
    return job.account.keep(days, lambda record: record.day != cut, "days that were not over at the watch's last sync")


def _garmin_nights(grid: Grid, job: ImportJob) -> Records:
    grid = having(grid, "date", job, "entries with no date")
    return records_of(dates(grid.need("date")), sleep_min=minutes_in(map(grid.need, _STAGES)))


def _garmin_biometrics(grid: Grid, job: ImportJob) -> Records:
    grid = having(grid, _WEIGHING[1], job, "body measurements other than weight")
    times, grams = clock_times(grid.need(_WEIGHING[0])), amounts(grid.need(_WEIGHING[1]))
    return records_of(days_at(times), time=times, weight_kg=Cells(grams).scaled(KILOGRAMS["g"]))


def _garmin_step_csv(grid: Grid, job: ImportJob) -> Records:
    days = _report_dates(grid, job)
    is_daily = min((later - day for day, later in pairwise(sorted(set(days)))), default=1) < 7
    records = records_of(days, steps=amounts(grid.need("Actual"), whole=True))
    return job.account.keep(records, lambda _: is_daily, "totals for a week or more (export 4 weeks at a time)")


def _garmin_sleep_csv(grid: Grid, job: ImportJob) -> Records:
    column = grid.need("Duration")
    minutes = {cell: _minutes(text) if _is_present(text) else 0 for cell, text in column.texts.items()}
    column.refuse([cell for cell in minutes if minutes[cell] is None], "is not a duration; write it as 7h 32min")
    return records_of(
        _report_dates(grid, job), sleep_min=column.raw.spread(minutes), resting_hr=optional(grid, "resting_hr")
    )


def _minutes(duration: str) -> int | None:
    found = re.fullmatch(_DURATION, duration)
    has_unit = re.search(r"(?i)[hm:]", duration) and not re.match(r"(?i)\d{3}\s*h", duration)
    return int(found[1] or 0) * 60 + int(found[2] or 0) if found and has_unit else None


def _garmin_weight_csv(grid: Grid, job: ImportJob) -> Records:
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


def _report_dates(grid: Grid, job: ImportJob) -> list[int]:
    """The dates have no heading, or the report's title, such as `Sleep Score 4 Weeks`."""
    headings = list(map(simplify, grid.headings))
    titled = (at for at, heading in enumerate(headings) if heading.endswith(("days", "weeks")))
    unnamed = (at for at, heading in enumerate(headings) if not heading and any(grid.columns[at]))
    column = grid.find("date") or grid.at(next(titled, next(unnamed, 0)), "date")
    if job.member and column.texts and all(re.fullmatch(_DAY_AND_MONTH, text) for text in column.texts.values()):
        saved = dt.date(*job.member.modified[:3])
        job.account.notes.append(
            f"Garmin's dates have no year, and are taken to be the latest before {saved}, the file's date"
        )
        # The file's clock may be a day behind the wearer's.
        in_a_leap_year = dates(replace(column, cells=column.raw.map(lambda text: f"{text} 2000")))
        return [_latest(date_of(day), saved + dt.timedelta(1)) for day in in_a_leap_year]
    return dates(column)


def _latest(anniversary: dt.date, until: dt.date) -> int:
    for years_ago in count():
        with suppress(ValueError):  # 29 February
            if (date := anniversary.replace(year=until.year - years_ago)) <= until:
                break
    return day_number(date)


def _is_present(text: str) -> bool:
    return text.lower() not in ("", *MISSING)


_DAY_SIGN = "calendardate totalsteps|includeswellnessdata"
_DAY_FIELDS = ("calendarDate", "totalSteps", _RESTING, _UNTIL)
_BODY_SIGN = "metadata usersetnullforweight"
_NIGHT_SIGN, _NIGHT_FIELDS = "calendardate sleepstarttimestampgmt", ("calendarDate", *_STAGES)
_REPORT_SIGN = "duration bedtime|quality waketime|restingheartrate"
GARMIN = Vendor(
    "Garmin",
    (
        FileKind("daily summaries", _DAY_SIGN, _DAY_FIELDS, _garmin_summaries, "steps resting_hr", is_json=True),
        FileKind("sleeps", _NIGHT_SIGN, _NIGHT_FIELDS, _garmin_nights, "sleep_min", is_json=True),
        FileKind("body measurements", _BODY_SIGN, _WEIGHING, _garmin_biometrics, "weight_kg", is_json=True),
        FileKind("step totals", "actual goal", ("Actual", "Goal"), _garmin_step_csv, "steps"),
        FileKind("sleeps", _REPORT_SIGN, ("Duration",), _garmin_sleep_csv, "sleep_min resting_hr", has_nights=True),
        FileKind("weights", "time weight change bmi", ("Time", "Weight", "Change"), _garmin_weight_csv, "weight_kg"),
    ),
    own_folders=r"(?i)(^|/)DI[-_]Connect[^/]*(/DI[-_]Connect[^/]*)?",
)


# Samsung Health: a CSV for each table, under a line that names it. Times are UTC, with the offset beside them.
_MERGED = r"^\s*[-−]0*2(\.0*)?\s*$"  # The `source_type` of Samsung's own total over all devices.
_AWAKE, _LAST_STAGE = 40001, 40004  # Light, deep and REM sleep follow awake.
_SLEEP = "com.samsung.health.sleep."
_OFFSET = r"(?i)^\s*UTC([+-])([01][0-9]):?([0-5][0-9])\s*$"


def _samsung_steps(grid: Grid, job: ImportJob) -> Records:
    sources = grid.need("source_type").raw.map(lambda cell: "merged" if re.match(_MERGED, cell or "") else "")
    totals = records_of(dates(grid.need("day_time")), steps=amounts(grid.need("count"), whole=True), source=sources)
    merged = {total.day for total in totals if total.source}
    otherwise = "totals of one device (the merged total counts)"
    return job.account.keep(totals, lambda total: total.source or total.day not in merged, otherwise)


def _samsung_stages(grid: Grid, job: ImportJob) -> Records:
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


def _samsung_sessions(grid: Grid, job: ImportJob) -> Records:
    job.account.notes.append("a sleep for which Samsung has no stages counts whole, with any time awake")
    stated = zip(optional(grid, "sleep_duration", whole=True), _spans(grid, _SLEEP, f"{_SLEEP}datauuid"), strict=True)
    return [span._replace(sleep_min=minutes or span.sleep_min) for minutes, span in stated]


def _samsung_weights(grid: Grid, job: ImportJob) -> Records:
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


_STEP_FIELDS, _STAGE_FIELDS = ("day_time", "count", "source_type"), ("sleep_id", "stage", "time_offset")
_SESSION_FIELDS, _WEIGHT_FIELDS = (f"{_SLEEP}start_time", f"{_SLEEP}end_time"), ("start_time", "weight", "time_offset")
SAMSUNG = Vendor(
    "Samsung Health",
    (
        FileKind("daily step totals", "daytime count sourcetype", _STEP_FIELDS, _samsung_steps, "steps"),
        FileKind("sleep stages", "sleepid stage timeoffset", _STAGE_FIELDS, _samsung_stages, "sleep_min", is_long=True),
        FileKind("sleeps", "comsamsunghealthsleepstarttime", _SESSION_FIELDS, _samsung_sessions, "sleep_min"),
        FileKind("weights", "starttime weight height timeoffset", _WEIGHT_FIELDS, _samsung_weights, "weight_kg"),
    ),
)


# Google Fit, Oura and Whoop: a row for each day or sleep.
_OURA_RESTING, _OURA_SLEEP, _OLD_OURA_SLEEP = "Average Resting Heart Rate", "Total Sleep Duration", "Total Sleep Time"
_ONSET, _WAKING, _ASLEEP = _WHOOP_FIELDS = ("Sleep onset", "Wake onset", "Asleep duration (min)")


def _google_fit(grid: Grid, job: ImportJob) -> Records:
    """Takeout's table of all days. The files of single days repeat it."""
    if any("sleep" in heading.lower() for heading in grid.headings):
        job.account.notes.append("Google Fit's sleep is left out: its table does not say when a sleep ended")
    steps, weights = optional(grid, "Step count", whole=True), optional(grid, "Average weight (kg)")
    return records_of(dates(grid.need("date")), steps=steps, weight_kg=weights)


def _google_fit_day(grid: Grid, job: ImportJob) -> Records:
    """The quarters of an hour of the day that the file is named for."""
    assert job.member
    try:
        day = day_number(dt.date.fromisoformat(job.member.name[:10]))
    except ValueError:
        raise HushcountError(
            f"{grid.source} is one day of Google Fit, and has lost the date in its name; give the download as it came"
        ) from None
    steps, weights = optional(grid, "Step count", whole=True), list(filter(None, optional(grid, "Average weight (kg)")))
    return records_of([day], steps=[sum(filter(None, steps))], weight_kg=[daily.mean(weights) if weights else None])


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


def _oura_activity(grid: Grid, job: ImportJob) -> Records:
    return records_of(dates(grid.need("day")), steps=amounts(grid.need("steps"), whole=True))


def _oura_sleeps(grid: Grid, job: ImportJob) -> Records:
    """As in the trends, the resting rate is the night's average. The one under readiness is a score."""
    rejected = grid.need("type").raw.rows_like(r"^\s*(deleted|rest)\s*$")
    job.account.dropped["sleeps that the wearer deleted or rejected"] += len(rejected)
    grid = grid.without(rejected)
    starts, ends = clock_times(grid.need("bedtime_start")), clock_times(grid.need("bedtime_end"))
    rates = zip(amounts(grid.need("average_heart_rate")), grid.need("type").raw, strict=True)
    resting = [rate if kind == "long_sleep" else None for rate, kind in rates]
    minutes = minutes_in([grid.need("total_sleep_duration")], whole=True)
    return records_of(days_at(ends), sleep=ends, start=starts, end=ends, sleep_min=minutes, resting_hr=resting)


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
_FIT_FIELDS = ("date", "Step count", "Average weight (kg)")
_FIT_DAY_SIGN = _FIT_SIGN.replace("date", "starttime endtime")
GOOGLE_FIT = Vendor(
    "Google Fit",
    (
        FileKind("daily summaries", _FIT_SIGN, _FIT_FIELDS, _google_fit, "steps weight_kg"),
        FileKind(
            "quarters of an hour", _FIT_DAY_SIGN, _FIT_FIELDS[1:], _google_fit_day, "steps weight_kg", is_spare=True
        ),
    ),
    translate=languages.google_fit,
    own_folders=r"(?i)(^|/)(Takeout ?\d?/)?((Google.)?Fit/[^/]+|Daily (activity metrics|Aggregations))",
)
_OURA_SIGN = "date totalsleepduration|averagerestingheartrate|totalbedtime|activityburn"
_OURA_FIELDS = ("date", "Steps", _OURA_SLEEP, _OURA_RESTING)
_OURA_NIGHTS = ("bedtime_start", "bedtime_end", "total_sleep_duration", "average_heart_rate", "type")
OURA = Vendor(
    "Oura",
    (
        FileKind("daily summaries", _OURA_SIGN, _OURA_FIELDS, _oura, "steps sleep_min resting_hr"),
        FileKind("daily summaries", "day steps contributors", ("day", "steps"), _oura_activity, "steps"),
        FileKind("sleeps", " ".join(_OURA_NIGHTS).replace("_", ""), _OURA_NIGHTS, _oura_sleeps, "sleep_min resting_hr"),
    ),
)
_CYCLES_SIGN = "cyclestarttime wakeonset restingheartratebpm|recoveryscore"
WHOOP = Vendor(
    "Whoop",
    (
        FileKind("sleeps", "cyclestarttime wakeonset nap", _WHOOP_FIELDS, _whoop_sleeps, "sleep_min"),
        FileKind("cycles", _CYCLES_SIGN, _WHOOP_FIELDS, _whoop_cycles, "sleep_min resting_hr"),
    ),
    translate=languages.whoop,
)
