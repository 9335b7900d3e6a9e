"""Fitbit's account export: one CSV in which each section has a title line, headings and rows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import daily
from hushcount.donor.exports.members import (
    Account,
    ImportJob,
    Member,
    Records,
    amounts,
    clock_times,
    days_at,
    records_of,
)
from hushcount.donor.tables.grid import GridColumn
from hushcount.donor.tables.layout import Layout, Wanted
from hushcount.donor.tables.sources import decode, read_delimited, without_non_data

NAME = "Fitbit account export"
_TITLES = {
    **dict.fromkeys(["body", "körper", "corps", "cuerpo", "corpo"], "body"),
    **dict.fromkeys(["activities", "aktivitäten", "activités", "actividades", "attività"], "activities"),
    **dict.fromkeys(["sleep", "schlaf", "sommeil", "sueño", "sonno"], "sleep"),
}
# Columns are found by heading in an English section, and by this position in another.
_COLUMNS = {
    "body": {"date": 0, "weight": 1},
    "activities": {"date": 0, "steps": 2},
    "sleep": {"start time": 0, "end time": 1, "sleep_min": 2},
}
_RECORDS = {"body": "weights", "activities": "daily step totals", "sleep": "sleeps"}
_REMARK = r'"?[,;\t]{2,}+[^,;\t\n]{1,80}'  # further along the line, in a column that someone added
# One cell of words, otherwise alone on its line, with headings and not data below it.
_TITLE_LINE = re.compile(
    rf'^[\ufeff",;\t ]*([^\W\d][^,;\t"\n]{{0,80}})(?:{_REMARK})?[",;\t ]*$(?![\s",;]{{0,200}}\d)', re.MULTILINE
)

Section = tuple[str, list[GridColumn]]


def recognises(member: Member) -> bool:
    if not member.name.endswith((".csv", ".txt", ".tsv")):
        return False
    titles = _TITLE_LINE.findall(member.head.decode(errors="replace").replace("\r", "\n"))
    return member.name.startswith("fitbit_export") or any(title.strip().lower() in _TITLES for title in titles)


def read(members: list[Member], job: ImportJob) -> Records:
    found: dict[str, list[tuple[Member, Records]]] = {kind: [] for kind in _COLUMNS}
    account, days = job.account, []
    for member in members:
        for kind, records in _read_sections(list(_sections(member, job)), job).items():
            account.read[_RECORDS[kind]] += len(records)
            found[kind].append((member, records))
    if found["activities"]:
        days += daily.day_totals(daily.newest(found["activities"], job), "steps", account)
    if found["sleep"]:
        days += daily.sleep_from_summaries(daily.newest(found["sleep"], job, attrgetter("start", "end")), account)
    if found["body"]:
        days += daily.day_means(_weighings(daily.newest(found["body"], job), account), "weight_kg", account)
    return days


def _weighings(body: Records, account: Account) -> Records:
    """Body has a row for every day, weighed or not, and carries the last weight forward."""
    carried = {(row.day + 1, row.weight_kg) for row in body if row.weight_kg}
    otherwise = "weights that repeat the day before's (Fitbit carries them forward)"
    return account.keep(body, lambda row: (row.day, row.weight_kg) not in carried, otherwise)


def _sections(member: Member, job: ImportJob) -> Iterator[Section]:
    text = re.sub(r"\r\n?", "\n", decode(member.label, member.read(), job.layout.encoding))
    layout = job.layout.model_copy(update={"encoding": None})
    before, *parts = _TITLE_LINE.split(text)
    lines_above, titles = before.count("\n"), []
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        titles.append(title.strip().lower())
        if body.strip('\n\t",; '):
            if section := _section(member, titles, body, layout, lines_above):
                yield section
            else:
                job.account.dropped["sections other than Body, Activities and Sleep"] += 1
            titles = []
        lines_above += body.count("\n")


def _section(member: Member, titles: list[str], body: str, layout: Layout, lines_above: int) -> Section | None:
    """`titles` has several where a subtitle follows the title, or an empty section comes before this one."""
    title = next((title for title in reversed(titles) if title in _TITLES), None)
    if title is None:
        return None
    kind = _TITLES[title]
    grid = without_non_data(read_delimited(member.label, body.encode(), Wanted(_COLUMNS[kind], layout), lines_above))
    grid = replace(grid, lenient=member.lenient)
    if title != titles[-1] and not all(map(grid.find, _COLUMNS[kind])):
        return None
    english = title == kind
    if kind == "body" and english and not grid.find("weight"):
        return kind, [grid.need("date"), replace(grid.find("weight_kg") or grid.need("weight"), name="weight")]
    return kind, [grid.need(name) if english else grid.at(at, name) for name, at in _COLUMNS[kind].items()]


def _read_sections(sections: list[Section], job: ImportJob) -> dict[str, Records]:
    """Read every section under one order of day and month, since a short one may not show it by itself."""
    if job.layout.date_order:
        return _records(sections, job.layout.date_order, job)
    possible = []
    for order in ("dmy", "mdy"):
        with suppress(HushcountError):
            possible.append(_records(sections, order, job))
    if len(possible) > 1:
        possible = [records for records in possible if _is_one_run_of_days(records)]
    return possible[0] if len(possible) == 1 else _records(sections, None, job)


def _is_one_run_of_days(records: dict[str, Records]) -> bool:
    """Activities has a row for every day of a download, and the other sections lie within those days."""
    days = {record.day for record in records.get("activities", ())}
    if len(days) < 3 or max(days) - min(days) + 1 != len(days):
        return False
    within = range(min(days) - 1, max(days) + 2)
    return all(record.day in within for section in records.values() for record in section)


def _records(sections: list[Section], order: str | None, job: ImportJob) -> dict[str, Records]:
    found: dict[str, Records] = defaultdict(list)
    for kind, (*when, value) in sections:
        ends = clock_times(when[-1], order)
        if kind == "sleep":
            fields = {"start": clock_times(when[0], order), "end": ends, "sleep_min": amounts(value)}
        else:
            fields = {"steps": amounts(value)} if kind == "activities" else {"weight_kg": job.kilograms(value)}
        found[kind] += records_of(days_at(ends), **fields)
    return found
