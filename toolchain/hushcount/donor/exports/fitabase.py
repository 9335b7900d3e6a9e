"""Fitabase research exports of Fitbit data: one CSV for each measure, with every participant in it."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import daily
from hushcount.donor.exports.members import ImportJob, Member, Records, amounts, clock_times, days_at, records_of
from hushcount.donor.tables.grid import GridColumn
from hushcount.donor.tables.layout import Wanted, simplify
from hushcount.donor.tables.read import read_person
from hushcount.donor.tables.stamps import MINUTE

NAME = "Fitabase"
# Each kind of file, by the headings of its stamp and its value.
_KINDS = {
    "daily activity": ("ActivityDate", "TotalSteps"),
    "daily steps": ("ActivityDay", "StepTotal"),
    "hourly steps": ("ActivityHour", "StepTotal"),
    "minute steps": ("ActivityMinute", "Steps"),
    "wide minute steps": ("ActivityHour", "Steps00"),
    "daily sleep": ("SleepDay", "TotalMinutesAsleep"),
    "weights": ("Date", "WeightKg"),
    "heart rates": ("Time", "Value"),
    "resting heart rates": ("ActivityDate", "RestingHeartRate"),  # A column of newer files of daily activity.
}
_STEPS_BY_MINUTE = ("minute steps", "wide minute steps")


def kind_of(member: Member) -> str | None:
    return next(iter(_kinds_in(member)), None)


def _kinds_in(member: Member) -> list[str]:
    if not member.name.endswith((".csv", ".txt", ".tsv")):
        return []
    for line in member.head.decode(errors="replace").splitlines()[:30]:
        headings = set(map(simplify, re.split(r"[,;\t|]", line)))
        if kinds := [kind for kind, own in _KINDS.items() if headings >= {"id", *map(simplify, own)}]:
            return kinds
    return []


def recognises(member: Member) -> bool:
    return kind_of(member) is not None


def read(members: list[Member], job: ImportJob, per: str) -> tuple[Records, Sequence[str]]:
    """A record for each day, minute or reading, and the measures that the files give at that pace."""
    kinds, account = set(map(kind_of, members)), job.account
    if per == "day":
        return _days(members, job)
    records, measures = [], []
    if "heart rates" in kinds:
        rates = _records(members, "heart rates", "heart_rate", job)
        # Stamps are local, so two different readings may share one on the night that clocks go back.
        records = daily.once(account.keep(rates, attrgetter("heart_rate"), "heart rates that are 0 or blank"), account)
        measures.append("heart_rate")
    if per == "reading":
        return records, measures
    records = _by_minute(records, "heart_rate", daily.mean)
    if kind := next((kind for kind in _STEPS_BY_MINUTE if kind in kinds), None):
        records += _by_minute(daily.once(_records(members, kind, "steps", job), account), "steps", max)
        measures.append("steps")
    return daily.side_by_side(records, "time"), measures


def _days(members: list[Member], job: ImportJob) -> tuple[Records, Sequence[str]]:
    account, days = job.account, []
    kinds = set(map(kind_of, members))
    step_kinds = [kind for kind in _KINDS if kind in kinds and kind.endswith(("activity", "steps"))]
    if step_kinds:
        # Daily files hold Fitbit's own totals. Finer files repeat those steps, and miss some.
        records = _records(members, step_kinds[0], "steps", job)
        if not step_kinds[0].startswith("daily"):
            records = daily.combined(daily.once(records, account), "steps", sum)
        days.append(daily.day_totals(records, "steps", account))
        account.dropped["files that repeat the daily steps"] += sum(kind_of(m) in step_kinds[1:] for m in members)
    if "daily sleep" in kinds:
        days.append(daily.day_totals(_records(members, "daily sleep", "sleep_min", job), "sleep_min", account))
    for kind, measure in ("weights", "weight_kg"), ("resting heart rates", "resting_hr"):
        if any(kind in _kinds_in(member) for member in members):
            days.append(daily.day_means(_records(members, kind, measure, job), measure, account))
    if "heart rates" in kinds:
        account.notes.append("heart rate is not in a table of days; for that, add --per minute or --per reading")
    return daily.side_by_side([day for records in days for day in records]), daily.MEASURES if days else ()


def natural_rows(members: list[Member]) -> str:
    """Days, unless that would leave out the heart rate which is all that was asked for."""
    kinds = set(map(kind_of, members))
    if kinds == {"heart rates"}:
        return "reading"
    return "minute" if "heart rates" in kinds and kinds <= {"heart rates", *_STEPS_BY_MINUTE} else "day"


def _by_minute(records: Records, measure: str, combine: Callable[[list[float]], float]) -> Records:
    minutes: dict[Any, list[Any]] = defaultdict(list)
    for record in records:
        minutes[record.day, record.person, record.time // MINUTE * MINUTE].append(getattr(record, measure))
    values = ([value for value in own if value is not None] for own in minutes.values())
    days, people, times = ([key[at] for key in minutes] for at in range(3))
    return records_of(days, person=people, time=times, **{measure: (combine(own) if own else None for own in values)})


def _records(members: list[Member], kind: str, measure: str, job: ImportJob) -> Records:
    stamp, value = _KINDS[kind]
    headings = [f"Steps{minute:02}" for minute in range(60)] if kind == "wide minute steps" else [value]
    editions = []
    for member in (member for member in members if kind in _kinds_in(member)):
        grid = member.grid(Wanted(("Id", stamp, value), job.layout, job.cells))
        people, times = list(read_person(grid.need("Id"))), _times(grid.need(stamp))
        records: Records = []
        for minute, heading in enumerate(headings):
            values = amounts(grid.need(heading), whole=measure not in ("weight_kg", "resting_hr"))
            moments = [time + minute * MINUTE for time in times]
            records += records_of(days_at(moments), person=people, time=moments, **{measure: values})
        job.account.read[kind.removeprefix("wide ")] += len(records)
        editions.append((member, records))
    return daily.newest(editions, job)


def _times(column: GridColumn) -> list[int]:
    """Fitabase writes the month first. A file that a spreadsheet saved again may show another order."""
    try:
        return clock_times(column)
    except HushcountError:
        if column.grid.layout.date_order:
            raise
    return clock_times(column, "mdy")
