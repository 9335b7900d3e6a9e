"""The one reader behind vendors that are described by their tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import daily
from hushcount.donor.exports.job import Account, ImportJob, amounts, clock_times
from hushcount.donor.exports.json_lists import json_grid
from hushcount.donor.exports.members import Member
from hushcount.study.tables.grid import Column, Grid, shown
from hushcount.study.tables.headings import Wanted, simplify
from hushcount.study.tables.layout import Layout


@dataclass(frozen=True)
class Table:
    """One kind of file.

    `records` gives a `date` and any of the measures. Weights may have a `time`. Sleeps of which a day can have
    several have a `start`, an `end`, and a `sleep` that names them in every table of the vendor.
    """

    rows: str  # What the account calls them.
    sign: str  # Words that the start of the file has, as `Member.words` spells them. `a|b` is either.
    fields: tuple[str, ...]
    records: Callable[[Grid, ImportJob], pl.DataFrame]
    is_json: bool = False

    def fits(self, member: Member) -> bool:
        has_sign = all(not member.words.isdisjoint(word.split(b"|")) for word in self.sign.encode().split())
        return has_sign and self.is_json == bool(re.match(rb'[^\w"]*\{\W*"', member.head))

    def read(self, member: Member, job: ImportJob) -> pl.DataFrame:
        if self.is_json:
            grid = json_grid(member, self.fields, Layout(date_order=job.layout.date_order))
        else:
            grid = member.grid(Wanted(self.fields, job.layout))
        job.account.read[self.rows] += grid.cells.height
        return self.records(grid, job)


@dataclass(frozen=True)
class Vendor:
    NAME: str
    tables: tuple[Table, ...]  # Where two have the same reading, the earlier counts.
    own_folders: str = ""  # A pattern for the end of a folder's path, where one download has several folders.

    def recognises(self, member: Member) -> bool:
        return self._table_of(member) is not None

    def read(self, members: list[Member], job: ImportJob) -> list[pl.DataFrame]:
        editions = defaultdict(list)
        for member in members:
            if table := self._table_of(member):
                editions[table].append((member, table.read(member, job)))
        tables = [daily.newest(editions[table], job) for table in self.tables if table in editions]
        found = {name: [records for records in tables if name in records.columns] for name in daily.MEASURES}
        return [_days(records, name, job.account) for name, records in found.items() if records]

    def downloads(self, members: list[Member]) -> list[str]:
        """Name each file's download. A folder holds another for each further file of one table."""
        seen: dict[tuple[str, Table | None], dict[str, int]] = defaultdict(dict)
        names = []
        for member in members:
            folder = re.sub(f"{self.own_folders}$", "", member.place.rpartition("/")[0])
            places = seen[folder, self._table_of(member)]
            names.append(folder + "/" * places.setdefault(member.place, len(places)))
        return names

    def _table_of(self, member: Member) -> Table | None:
        return next((table for table in self.tables if table.fits(member)), None)


def _days(tables: list[pl.DataFrame], measure: str, account: Account) -> pl.DataFrame:
    if measure == "sleep_min":
        return _sleep(tables, account)
    rules: dict[str, Callable[..., pl.DataFrame]] = {
        "steps": partial(daily.day_totals, measure="steps"),
        "weight_kg": daily.mean_weights,
        "resting_hr": daily.mean_resting_rates,
    }
    days = (rules[measure](records.select("date", pl.col("^time$"), measure), account=account) for records in tables)
    return reduce(partial(daily.fill_in, account=account), days)


def _sleep(tables: list[pl.DataFrame], account: Account) -> pl.DataFrame:
    midnight = pl.col("date").cast(pl.Datetime("us"))
    one_a_day = {"sleep": pl.col("date").cast(pl.String), "start": midnight, "end": midnight}
    sleeps = pl.concat(
        (records if "sleep" in records.columns else records.with_columns(**one_a_day)).select(
            "date", "sleep", "start", "end", "sleep_min", table=at
        )
        for at, records in enumerate(tables)
    )
    sleeps = account.keep(sleeps, pl.col("sleep_min") > 0, "sleeps with no minutes asleep")
    is_first = pl.col("table") == pl.col("table").min().over("sleep")
    sleeps = account.keep(sleeps, is_first, "sleeps that another file of the export repeats")
    return daily.sleep_from_summaries(sleeps, account)


def dates(column: Column) -> pl.Series:
    """For a column that labels days, which no time zone may shift."""
    return clock_times(column).dt.date()


def optional(grid: Grid, name: str, whole: bool = False) -> pl.Series:
    """The numbers of a column that the vendor writes only if the wearer has any."""
    if column := grid.find(name):
        return amounts(column, whole)
    # A heading that was changed must not pass for a measure that the wearer lacks.
    if near := next((heading for heading in grid.headings if _is_changed(heading, name)), None):
        raise HushcountError(
            f"{grid.source} has {shown(near)} where the export has {name!r}; give the download as it came"
        )
    return pl.repeat(None, grid.cells.height, dtype=pl.Float64, eager=True)


def _is_changed(heading: str, name: str) -> bool:
    return simplify(heading.partition("(")[0]) == simplify(name.partition("(")[0])


def having(grid: Grid, name: str, job: ImportJob, otherwise: str) -> Grid:
    """The rows with something in that column."""
    column = grid.need(name)
    blank = (column.cells.cast(pl.String).str.strip_chars() == "").fill_null(True).arg_true()
    job.account.dropped[otherwise] += len(blank)
    return grid.without(blank)
