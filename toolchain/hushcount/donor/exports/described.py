"""The one reader behind vendors that are described by their tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import daily
from hushcount.donor.exports.job import (
    Account,
    ImportJob,
    Records,
    amounts,
)
from hushcount.donor.exports.members import Member
from hushcount.donor.tables.grid import Grid, shown
from hushcount.donor.tables.layout import Layout, Wanted, simplify
from hushcount.donor.tables.stamps import DAY


@dataclass(frozen=True)
class FileKind:
    """Weights may have a `time`. Sleeps of which a day can have several have a `start`, an `end` and a `sleep`."""

    rows: str  # What the account calls them.
    sign: str  # Words that the start of the file has, as `Member.words` spells them. `a|b` is either.
    fields: tuple[str, ...]
    records: Callable[[Grid, ImportJob], Records]
    measures: str  # Those that the records may have.
    is_json: bool = False

    def fits(self, member: Member) -> bool:
        has_sign = all(not member.words.isdisjoint(word.split(b"|")) for word in self.sign.encode().split())
        return has_sign and self.is_json == bool(re.match(rb'[^\w"]*\{\W*"', member.head))

    def read(self, member: Member, job: ImportJob) -> Records:
        if self.is_json:
            grid = member.json_grid(self.fields, Layout(date_order=job.layout.date_order))
        else:
            grid = member.grid(Wanted(self.fields, job.layout))
        job.account.read[self.rows] += grid.height
        return self.records(grid, job)


@dataclass(frozen=True)
class Vendor:
    NAME: str
    tables: tuple[FileKind, ...]  # Where two have the same reading, the earlier counts.
    own_folders: str = ""  # A pattern for the end of a folder's path, where one download has several folders.

    def recognises(self, member: Member) -> bool:
        return self._table_of(member) is not None

    def read(self, members: list[Member], job: ImportJob) -> Records:
        editions = defaultdict(list)
        for member in members:
            if table := self._table_of(member):
                editions[table].append((member, table.read(member, job)))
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
        return next((table for table in self.tables if table.fits(member)), None)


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
