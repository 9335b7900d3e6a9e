"""From any number of exports to one table: whose each one is, and what is known of that person."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.printing import ShownTable
from hushcount.core.calendar import date_of
from hushcount.core.columns import column
from hushcount.donor.exports import fitabase, reading
from hushcount.donor.exports.members import Account, ImportJob, list_members
from hushcount.donor.tables.grid import shown
from hushcount.donor.tables.layout import Layout
from hushcount.donor.tables.read import ONE_PERSON, SEXES
from hushcount.study.tables.read import read_undated
from hushcount.study.tables.series import SeriesCells

_TEXT = ("export", "time_zone", "weight_unit")


@dataclass(frozen=True, repr=False)
class Imported(ShownTable):
    table: pl.DataFrame
    accounts: list[Account]  # What was read and dropped. `str()` of each is ready to show.

    def remarks(self) -> list[str]:
        return list(map(str, self.accounts))


def import_exports(
    exports: Sequence[Path] | Path,
    layout: Layout | None = None,
    *,
    weight_unit: str | None = None,
    person: Sequence[str] | str = (),
    sex: str | None = None,
    age: int | None = None,
    people: Path | pl.DataFrame | None = None,
    per: str | None = None,
) -> Imported:
    """Read exports (files, folders or zips) into `person, date, steps, sleep_min, weight_kg`, and `resting_hr` if any.

    `layout` gives the time zone and whatever else a file cannot tell. `person` is one id for all exports or one for
    each. `sex` and `age`, or a table of `people`, add those columns. With `per` "minute" or "reading", Fitabase
    files give `person, time, heart_rate` instead, and by the minute `steps` too.
    """
    paths = [Path(exports)] if isinstance(exports, str | Path) else [Path(export) for export in exports]
    if not paths:
        raise HushcountError("there is nothing to import; name an export")
    if per not in (None, "day", "minute", "reading"):
        raise HushcountError(f"--per is {shown(per)}; choose day, minute or reading")
    given, layout = [person] if isinstance(person, str) else list(person), layout or Layout()
    known = None if people is None else PeopleTable(people, layout)
    layout = layout.model_copy(update={"columns": {}, "values": {}})  # Those describe the people table.
    fallback = ImportJob(layout, reading.checked_unit(weight_unit), Account(""), cells=SeriesCells)

    # Exports are opened again to be read, so that a cohort does not hold a thousand archives open.
    research = [path for path in paths if _is_research(path)]
    personal = [path for path in paths if path not in research]
    if given and not personal:
        raise HushcountError("Fitabase files have their own ids; leave out --person")
    if personal and per not in (None, "day"):
        raise HushcountError(f"--per {per} reads Fitabase files, and {personal[0]} is not one; leave out --per")
    owned: dict[str, list[Path]] = {}
    for name, path in zip(_name_wearers(personal, given, known), personal, strict=True):
        owned.setdefault(name, []).append(path)

    parts = [_read_wearer(name, own, fallback, known, declared=bool(given or known)) for name, own in owned.items()]
    if research:
        parts.append(reading.read_research(research, fallback, "day" if personal else per))
    table = pl.concat([_frame(rows) for rows, _ in parts], how="diagonal").sort("person", maintain_order=True)
    accounts = [account for _, account in parts]
    if table.is_empty():
        raise HushcountError("\n".join(["no readings were found; export again with more data", *map(str, accounts)]))
    return Imported(_with_traits(table, sex, age, known, accounts[-1]), accounts)


def _is_research(path: Path) -> bool:
    with ExitStack() as still_open:
        vendors = reading.sort_by_vendor(list_members(path, still_open))
    if fitabase in vendors and len(vendors) > 1:
        raise HushcountError(f"{path} holds Fitabase files and other exports; name each one ({path}/*)")
    return fitabase in vendors


def _read_wearer(
    name: str, paths: list[Path], fallback: ImportJob, people: PeopleTable | None, declared: bool
) -> tuple[reading.Rows, Account]:
    about = people.about(name) if people else {}
    layout = fallback.layout
    if zone := about.get("time_zone"):
        try:
            layout = Layout.model_validate(layout.model_dump() | {"time_zone": zone})
        except ValidationError:
            raise HushcountError(f"{name}'s {shown(zone)} is not a time zone; give one such as Europe/Berlin") from None
    with ExitStack() as still_open:
        files, account = reading.open_exports(paths, still_open)
        job = ImportJob(
            layout, reading.checked_unit(about.get("weight_unit")) or fallback.weight_unit, account, cells=SeriesCells
        )
        if not declared:
            reading.check_one_wearer(files, job)
        rows = reading.as_rows([day._replace(person=name) for day in reading.read_days(files, job)])
    span = f", {date_of(days[0])} to {date_of(days[-1])}" if (days := rows["date"]) else ""
    account.notes.append(f"kept as {shown(name)}: {len(days):,} days{span}")
    return rows, account


def _frame(rows: reading.Rows) -> pl.DataFrame:
    types = {"person": pl.String(), "date": pl.Date(), "time": pl.Datetime("us")}
    numbers = {name: pl.Int64() if column(name).combine == "sum" else pl.Float64() for name in rows}
    return pl.DataFrame(rows, numbers | {name: types[name] for name in rows if name in types})


def _with_traits(
    table: pl.DataFrame, sex: str | None, age: int | None, people: PeopleTable | None, account: Account
) -> pl.DataFrame:
    """Add `sex` and `age`. The options fill in for what the people table leaves out."""
    if sex is not None and sex.lower() not in SEXES:
        raise HushcountError(f"--sex is {shown(sex)}; give F or M")
    if age is not None and not 0 <= age <= C.HC_OLDEST_AGE:
        raise HushcountError(f"--age is {age}; give years, from 0 to {C.HC_OLDEST_AGE}")
    if people:
        strangers = table.select("person").unique().join(people.traits, on="person", how="anti")["person"]
        if len(strangers):
            account.notes.append(f"{people.name} lacks {len(strangers):,} people, such as {shown(strangers.min())}")
        traits = people.traits.select("person", pl.col("^(sex|age)$"))
        table = table.join(traits, on="person", how="left", maintain_order="left")
    for name, value in (("sex", sex and SEXES[sex.lower()]), ("age", age)):
        if value is not None:
            filled = pl.col(name).fill_null(value) if name in table.columns else pl.lit(value)
            table = table.with_columns(filled.alias(name))
    if "age" in table.columns and (table["age"] % 1 == 0).all():
        table = table.with_columns(pl.col("age").cast(pl.Int64, strict=False))
    return table


class PeopleTable:
    """A table of `person`, with any of `sex`, `age`, `export`, `time_zone` and `weight_unit`."""

    def __init__(self, source: Path | pl.DataFrame, layout: Layout) -> None:
        self.name = "the people table" if isinstance(source, pl.DataFrame) else str(source)
        self._folder = Path.cwd() if isinstance(source, pl.DataFrame) else Path(source).absolute().parent
        self.rows = read_undated(source, ["person"], layout, text=_TEXT, optional=["sex", "age", *_TEXT])
        self.traits = self.rows.drop("export", strict=False).unique(maintain_order=True)
        twice = self.traits.filter(pl.col("person").is_duplicated())["person"]
        if len(twice):
            raise HushcountError(f"{self.name} has rows for {shown(twice[0])} that disagree; keep one")
        self._by_person = {row["person"]: row for row in self.traits.iter_rows(named=True)}
        self._by_export: dict[str | Path, set[str]] = {}
        for row in self.rows.iter_rows(named=True):
            if export := row.get("export"):
                for key in (export, Path(os.path.normpath(self._folder / export))):
                    self._by_export.setdefault(key, set()).add(row["person"])

    def about(self, person: str) -> dict[str, Any]:
        return self._by_person.get(person, {})

    def owner(self, export: Path) -> str:
        """By the `export` column, or else the person whose id is the name of the export or of its folder."""
        path = Path(os.path.normpath(export.absolute()))
        for key in (path, str(export), path.name, path.stem):
            if owners := self._by_export.get(key):
                if len(owners) > 1:
                    raise HushcountError(f"{self.name} gives {export} to several people; keep one row for it")
                return min(owners)
        for name in (path.name, path.stem, path.parent.name):
            if name in self._by_person:
                return name
        raise HushcountError(f"{self.name} does not say whose {export} is; add a row with it in an `export` column")


def _name_wearers(exports: Sequence[Path], given: Sequence[str], people: PeopleTable | None) -> list[str]:
    """An id for each export. File names often hold the wearer's name, so they are never used unasked."""
    if not all(name.strip() for name in given):
        raise HushcountError("--person is empty; give an id")
    if len(given) == 1:
        return list(given) * len(exports)
    if given:
        if len(given) != len(exports):
            raise HushcountError(
                f"{len(given)} ids for {len(exports)} wearers' exports; give --person once, or once for each export"
            )
        return list(given)
    if people:
        return [people.owner(export) for export in exports]
    # Google splits a large download into takeout-…-001.zip, takeout-…-002.zip and so on.
    downloads = [re.sub(r"(takeout-\w+)(-\d+)+(\.zip)?$", r"\1", str(export.resolve())) for export in exports]
    numbers = {download: at for at, download in enumerate(dict.fromkeys(downloads), 1)}
    return [f"p{numbers[download]}" if len(numbers) > 1 else ONE_PERSON for download in downloads]
