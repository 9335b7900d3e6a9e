"""Fitabase research exports of Fitbit data: one CSV for each measure, with every participant in it."""

from __future__ import annotations

import re

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import daily
from hushcount.donor.exports.job import ImportJob, amounts, clock_times
from hushcount.donor.exports.members import Member
from hushcount.study.tables.grid import Column, Grid
from hushcount.study.tables.headings import Wanted, simplify
from hushcount.study.tables.labels import read_person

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


def read_days(members: list[Member], job: ImportJob) -> pl.DataFrame | None:
    account, days = job.account, []
    kinds = set(map(kind_of, members))
    step_kinds = [kind for kind in _KINDS if kind in kinds and kind.endswith(("activity", "steps"))]
    if step_kinds:
        # Daily files hold Fitbit's own totals. Finer files repeat those steps, and miss some.
        records = _records(members, step_kinds[0], "steps", job)
        if not step_kinds[0].startswith("daily"):
            records = _once(records, job).group_by("person", "date").agg(pl.col("steps").sum())
        days.append(daily.day_totals(records, "steps", account))
        account.dropped["files that repeat the daily steps"] += sum(kind_of(m) in step_kinds[1:] for m in members)
    if "daily sleep" in kinds:
        days.append(daily.day_totals(_records(members, "daily sleep", "sleep_min", job), "sleep_min", account))
    if "weights" in kinds:
        days.append(daily.mean_weights(_records(members, "weights", "weight_kg", job), account))
    if any("resting heart rates" in _kinds_in(member) for member in members):
        days.append(daily.mean_resting_rates(_records(members, "resting heart rates", "resting_hr", job), account))
    if "heart rates" in kinds:
        account.notes.append("heart rate is not in a table of days; for that, add --per minute or --per reading")
    return daily.side_by_side(days) if days else None


def natural_rows(members: list[Member]) -> str:
    """Days, unless that would leave out the heart rate which is all that was asked for."""
    kinds = set(map(kind_of, members))
    if kinds == {"heart rates"}:
        return "reading"
    return "minute" if "heart rates" in kinds and kinds <= {"heart rates", *_STEPS_BY_MINUTE} else "day"


def read_heart_rates(members: list[Member], job: ImportJob) -> pl.DataFrame | None:
    """`person`, `time` and `heart_rate` for each reading."""
    if not any(kind_of(member) == "heart rates" for member in members):
        return None
    records = _records(members, "heart rates", "heart_rate", job)
    records = job.account.keep(records, pl.col("heart_rate") > 0, "heart rates that are 0 or blank")
    return _once(records, job).drop("date")


def read_minutes(members: list[Member], job: ImportJob) -> pl.DataFrame | None:
    """`person`, `time`, and each minute's mean `heart_rate` and `steps`, as far as the files have them."""
    minute = pl.col("time").dt.truncate("1m")
    minutes = read_heart_rates(members, job)
    if minutes is not None:
        minutes = minutes.group_by("person", minute).agg(pl.col("heart_rate").mean().round(2))
    kinds = set(map(kind_of, members))
    kind = next((kind for kind in _STEPS_BY_MINUTE if kind in kinds), None)
    if kind is None:
        return minutes
    steps = _once(_records(members, kind, "steps", job), job).group_by("person", minute).agg(pl.max("steps"))
    return steps if minutes is None else minutes.join(steps, on=["person", "time"], how="full", coalesce=True)


def _once(records: pl.DataFrame, job: ImportJob) -> pl.DataFrame:
    # Stamps are local, so two different readings may share one on the night that clocks go back.
    return job.account.keep(records, pl.struct(pl.exclude("date")).is_first_distinct(), daily.REPEATS)


def _records(members: list[Member], kind: str, measure: str, job: ImportJob) -> pl.DataFrame:
    stamp, value = _KINDS[kind]
    editions = []
    for member in (member for member in members if kind in _kinds_in(member)):
        grid = member.grid(Wanted(("Id", stamp, value), job.layout, numbers=[value]))
        records = pl.DataFrame({"person": read_person(grid.need("Id")), "time": _times(grid.need(stamp))})
        if kind == "wide minute steps":
            records = _lengthen(records, grid)
        else:
            whole = measure not in ("weight_kg", "resting_hr")
            records = records.with_columns(amounts(grid.need(value), whole).alias(measure))
        job.account.read[kind.removeprefix("wide ")] += records.height
        editions.append((member, records.with_columns(date=pl.col("time").dt.date())))
    return daily.newest(editions, job)


def _times(column: Column) -> pl.Series:
    """Fitabase writes the month first. A file that a spreadsheet saved again may show another order."""
    try:
        return clock_times(column)
    except HushcountError:
        if column.grid.layout.date_order:
            raise
    return clock_times(column, "mdy")


def _lengthen(hours: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    return pl.concat(
        hours.with_columns(
            pl.col("time") + pl.duration(minutes=minute), steps=amounts(grid.need(f"Steps{minute:02}"), whole=True)
        )
        for minute in range(60)
    )
