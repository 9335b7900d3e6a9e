"""Withings: a zip of CSV files. Headings follow the account's language; file names and column order do not."""

import re
import unicodedata

from hushcount.donor.exports import daily
from hushcount.donor.exports.members import (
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
from hushcount.donor.tables.grid import Grid, GridColumn
from hushcount.donor.tables.stamps import read_stamps

NAME = "Withings"
_FILE = re.compile(r"(aggregates_steps|weight|sleep)([ _-]*(\(\d+\)|[\d-]+|copy))*\.(csv|xlsx)")
_SLEEP_HEADINGS = ("from", "to", "light (s)", "deep (s)", "rem (s)")
# Other vendors have a sleep.csv and a weight.csv too. These are signs of Withings' in any language.
_SIGNS = {
    "aggregates_steps": "",
    "sleep": r"(\(s\).*){3}|\bfrom\W+to\W+light|^(\W*[\d-]{10}T[\d:]{8}[+-]\d\d:\d\d){2}(\W+\d+){3}",
    "weight": r"^[^,;\t]*[,;\t][^,;\t]*[(\[]|\bweight ?[^\w,;\s\"]|\bdate\b.*weight|weight.*\bdate\b",
}


def recognises(member: Member) -> bool:
    named = _FILE.fullmatch(member.name)
    if not named or re.search(r"(?i)takeout/|googledata/", member.place):
        return False
    if b"\0" in member.head or not member.head.strip():  # A workbook or UTF-16, say: the reader will judge it.
        return True
    head = unicodedata.normalize("NFKC", member.head.decode(errors="replace"))
    lines = [line[:300] for line in head.splitlines()[:30]]
    return any(re.search(_SIGNS[named[1]], line, re.IGNORECASE) for line in lines)


def read(members: list[Member], job: ImportJob) -> Records:
    def files(kind: str) -> list[Member]:
        return [member for member in members if member.name.startswith(kind)]

    account, days = job.account, []
    if steps := [(member, _steps(member, job)) for member in files("aggregates_steps")]:
        days += daily.day_totals(daily.newest(steps, job), "steps", account)
    if sleeps := [(member, _sleeps(member, job)) for member in files("sleep")]:
        days += daily.sleep_from_summaries(daily.newest(sleeps, job), account)
    if weights := [(member, _weights(member, job)) for member in files("weight")]:
        days += daily.day_means(daily.newest(weights, job), "weight_kg", account)
    return days


def _columns(grid: Grid, english: tuple[str, ...]) -> list[GridColumn]:
    named = [grid.find(name) for name in english]
    if sum(column is not None for column in named) > len(english) // 2:
        return [grid.need(name) for name in english]
    return [grid.at(position, name) for position, name in enumerate(english)]


def _steps(member: Member, job: ImportJob) -> Records:
    date, value = _columns(job.grid(member, "daily step totals", "date", "value"), ("date", "value"))
    return records_of(dates(date), steps=amounts(value, whole=True))


def _sleeps(member: Member, job: ImportJob) -> Records:
    start, end, *stages = _columns(job.grid(member, "sleeps", *_SLEEP_HEADINGS), _SLEEP_HEADINGS)
    minutes, woke = minutes_in(stages, whole=True), read_stamps(end)
    return records_of(
        days_at(woke.written), start=read_stamps(start).instants(), end=woke.instants(), sleep_min=minutes
    )


def _weights(member: Member, job: ImportJob) -> Records:
    grid = job.grid(member, "weights", "date", "weight", "weight (kg)", "weight (lb)")
    headings = [heading.lower() for heading in grid.headings]
    position = next((at for at, heading in enumerate(headings) if heading.startswith("weight")), 1)
    weight = grid.at(position, "weight")
    if headings[position].startswith("fat"):
        grid.refuse_missing("weight")
    times = clock_times(grid.find("date") or grid.at(0, "date"))
    return records_of(days_at(times), time=times, weight_kg=job.kilograms(weight))
