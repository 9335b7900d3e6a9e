"""The one reader behind every command that takes a table. docs/tables.md says what it accepts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.study.tables import labels, stamps
from hushcount.study.tables.grid import Column, Grid, NoRows, has_text_form, shown
from hushcount.study.tables.headings import Wanted, how_to_map, simplify
from hushcount.study.tables.layout import Layout
from hushcount.study.tables.leniency import without_bad_cells, without_bad_rows
from hushcount.study.tables.numbers import holds_numbers, read_numbers
from hushcount.study.tables.sources import open_grid

ONE_PERSON = "me"
_AS_WRITTEN = Layout()
KEYS = ("person", "date", "time")
_NAMES_PEOPLE = re.compile(
    r"(?i)(?<![a-z])(p?id|name|who|person|participant|subject|patient|user|wearer|donor)(?![a-z])"
)
_PART_OF_A_DAY = re.compile(r"(interval|epoch|(time)?slot|hour|minute)(ofday|number|start)?$|(start|end)(time)?$")
_ABOUT_A_DAY = ("", "day", "note", "notes", "comment", "comments", "weekday", "dayofweek")


def read_table(
    source: Path | pl.DataFrame,
    columns: Sequence[str] | None,
    layout: Layout = _AS_WRITTEN,
    *,
    text: Sequence[str] = (),
    optional: Sequence[str] = (),
    lenient: bool = False,
) -> pl.DataFrame:
    """Read a table of readings, in the file's order. Whether they are plausible is for the caller to judge.

    The result has `person` (String), `date` (Date) and, if the file has times, `time` (naive local Datetime), none
    of them null. Then come `columns`, `text` and those of `optional` that the file has. `sex` is "F", "M" or null,
    `text` columns are String, and the rest Float64 with null for missing. A name may be in several of the lists.

    `columns=None` reads curves: every other numeric column but `age`, under its own heading. Their `time` may also
    be a bare time of day, or a sample number, which counts as seconds. With no date, both fall on 1970-01-01.

    `lenient` is for a donor's own table. A cell that cannot be read is then missing, and a row whose person, date or
    time cannot be read is left out, each with a notice. What is in doubt for the whole file is still refused.
    """
    grid, found = _open(source, KEYS, columns, layout, text, optional, lenient)
    read_when = partial(_read_when, curves=columns is None)
    if lenient:
        grid, (people, when) = without_bad_rows(grid, lambda rows: (_read_people(rows), read_when(rows)))
        values = without_bad_cells(grid, lambda rows: _read_values([rows.at(c.position, c.name) for c in found], text))
    else:
        # Polars works on one column with one core, and lets go of Python while it does.
        with ThreadPoolExecutor(1) as other_core:
            reading_when = other_core.submit(read_when, grid)
            try:
                people, values = _read_people(grid), _read_values(found, text)
            finally:
                when = reading_when.result()  # A fault in the dates is reported first.
    if people is None:
        people = _only_person(grid, when[-1], found, lenient)
    return pl.DataFrame([people, *when, *values])


def read_undated(
    source: Path | pl.DataFrame,
    columns: Sequence[str] | None,
    layout: Layout = _AS_WRITTEN,
    *,
    text: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a table with no dates, such as a list of people. Only the columns asked for come back, typed as above."""
    _, found = _open(source, (), columns, layout, text, optional)
    return pl.DataFrame(_read_values(found, text))


def _open(
    source: Path | pl.DataFrame,
    keys: Sequence[str],
    columns: Sequence[str] | None,
    layout: Layout,
    text: Sequence[str],
    optional: Sequence[str],
    lenient: bool = False,
) -> tuple[Grid, list[Column]]:
    names = [name for name in dict.fromkeys([*(columns or ()), *text, *optional]) if name not in keys]
    numbers = [name for name in names if _is_number(name, text)]
    grid = open_grid(source, Wanted([*keys, *names], layout, numbers, columns is None, lenient))
    asked = (grid.find(name) if name in optional else grid.need(name) for name in names)
    found = [column for column in asked if column]
    if grid.cells.is_empty():
        raise NoRows(f"{grid.source} has no rows under its headings; give a table with data")
    return grid, found if columns is not None else found + _other_numbers(grid, found)


def _is_number(name: str, text: Sequence[str]) -> bool:
    return name not in (*text, "person", "sex")


def _other_numbers(grid: Grid, found: list[Column]) -> list[Column]:
    """Columns with no heading are left alone: they are the row numbers that pandas and R write."""
    about_the_row = filter(None, map(grid.find, (*KEYS, "sex", "age")))
    used = {column.position for column in (*found, *about_the_row)}
    renamed = {simplify(heading): name for name, heading in grid.layout.columns.items()}
    others: dict[str, Column] = {}
    for position, heading in enumerate(grid.headings):
        if position in used or not heading or heading.startswith("Unnamed: "):
            continue
        column = grid.at(position, renamed.get(simplify(heading), heading))
        if not holds_numbers(column):
            notice(f"{grid.source}: left out column {shown(heading)}, which does not hold numbers")
        elif others.setdefault(column.name, column) is not column:
            raise HushcountError(f"{grid.source} has two columns headed {shown(heading)}; rename one")
    if not others:
        raise HushcountError(f"{grid.source} has no column of readings; add one for each sensor")
    return list(others.values())


def _read_people(grid: Grid) -> pl.Series | None:
    person = grid.find("person")
    return labels.read_person(person) if person else None


def _read_values(found: list[Column], text: Sequence[str]) -> list[pl.Series]:
    numeric = [column for column in found if _is_number(column.name, text)]
    numbers = {series.name: series for series in read_numbers(numeric)}
    readers = {"person": labels.read_person, "sex": labels.read_sex}
    return [
        numbers[column.name] if column.name in numbers else readers.get(column.name, labels.read_text)(column)
        for column in found
    ]


def _read_when(grid: Grid, curves: bool) -> list[pl.Series]:
    """`date`, and `time` if there is one."""
    date, time = grid.find("date"), grid.find("time")
    moments = _read_time(time, date, curves) if time else None
    if moments is not None:
        return [moments.dt.date().alias("date"), moments.alias("time")]
    if time and date:
        grid.say(f": left out column {shown(time.heading)}, which does not give a time on every row's date")
    moments = stamps.read_stamps(date or grid.refuse_missing("time" if curves else "date")).local()
    days = moments.cast(pl.Date).alias("date")
    if moments.dtype == pl.Date or (moments == days.cast(moments.dtype)).all():
        return [days]
    return [days, moments.alias("time")]


def _read_time(time: Column, date: Column | None, curves: bool) -> pl.Series | None:
    """None if the column is about something else, such as a walk's length or when a form was sent."""
    may_be_other = date is not None and not curves
    if may_be_other and time.cells.has_nulls() and not _times_tell_rows_apart(time):
        return None
    if stamps.is_clock(time):
        return stamps.read_clock(time, date if curves else time.grid.need("date"))
    if stamps.is_counter(time) and (curves or date):
        return stamps.count_seconds(time, date) if curves else None
    read = stamps.read_stamps(time)
    moments = read.local().cast(pl.Datetime("us"))
    # Beside full stamps, `day` tends to be a weekday or a count of days.
    if may_be_other and date and simplify(date.heading) != "day":
        days = stamps.read_stamps(date).written.cast(pl.Date)
        if not any((days == shown_as.cast(pl.Date)).all() for shown_as in (moments, read.written)):
            return None
    return moments


def _times_tell_rows_apart(time: Column) -> bool:
    """With many rows a day, an empty time is a fault in its row, and no sign that the column is something else."""
    days = pl.DataFrame([column.cells for column in map(time.grid.find, ("person", "date")) if column])
    return time.cells.count() > max(2 * days.n_unique(), time.cells.null_count())


def _only_person(grid: Grid, when: pl.Series, found: list[Column], is_own: bool) -> pl.Series:
    """A wearer's own sheet needs no `person`, unless it looks like several people's."""
    if "person" in grid.layout.columns:
        grid.refuse_missing("person")
    parts = (grid.cells.to_series(at) for at, name in enumerate(grid.headings) if _PART_OF_A_DAY.match(simplify(name)))
    moments = pl.DataFrame([cells.alias(str(at)) for at, cells in enumerate([when, *parts])])
    repeats = moments.is_duplicated().any() and moments.n_unique() < grid.cells.n_unique()
    names = _column_of_names(grid, found)
    if (repeats and names) if is_own else (repeats or names):
        sign = f"column {shown(names.heading)} may name several" if names else "rows that differ share a date"
        raise HushcountError(
            f"{grid.source} has no `person` column, and is not read as one person's because {sign}. "
            f"Add that column, with one id throughout for one wearer, or {how_to_map('person')}"
        )
    notice(f"{grid.source} has no `person` column, so it is read as one person, {ONE_PERSON!r}")
    return pl.repeat(ONE_PERSON, len(when), eager=True).alias("person")


def _column_of_names(grid: Grid, found: list[Column]) -> Column | None:
    """A column that varies, and is headed like an id or is the first and holds words."""
    used = {column.position for column in (*found, *filter(None, map(grid.find, KEYS)))}
    for position, heading in enumerate(grid.headings):
        column = grid.at(position, "person")
        if position in used or simplify(heading) in _ABOUT_A_DAY or not has_text_form(column.cells.dtype):
            continue
        if position == 0 or _NAMES_PEOPLE.search(heading):
            cells = column.distinct().text.drop_nulls()
            if cells.n_unique() > 1 and (_NAMES_PEOPLE.search(heading) or cells.str.contains(r"^\p{L}").any()):
                return column
    return None
