"""The one reader behind every command that takes a table. docs/tables.md says what it accepts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.donor.tables import read as rules
from hushcount.donor.tables import stamps
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import Grid, GridColumn, shown
from hushcount.donor.tables.layout import Layout, Wanted, simplify
from hushcount.donor.tables.numbers import holds_numbers, read_numbers
from hushcount.donor.tables.read import KEYS
from hushcount.donor.tables.sources import frame_grid, open_grid
from hushcount.study.tables.series import SeriesCells

_AS_WRITTEN = Layout()
_NOT_A_COUNT = "is not a time or a sample number; correct it"


def read_table(
    source: Path | pl.DataFrame,
    columns: Sequence[str] | None,
    layout: Layout = _AS_WRITTEN,
    *,
    text: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a table of readings, in the file's order. Whether they are plausible is for the caller to judge.

    The result has `person` (String), `date` (Date) and, if the file has times, `time` (naive local Datetime), none
    of them null. Then come `columns`, `text` and those of `optional` that the file has. `sex` is "F", "M" or null,
    `text` columns are String, and the rest Float64 with null for missing. A name may be in several of the lists.

    `columns=None` reads curves: every other numeric column but `age`, under its own heading. Their `time` may also
    be a bare time of day, or a sample number, which counts as seconds. With no date, both fall on 1970-01-01.
    """
    grid, found = _open(source, KEYS, columns, layout, text, optional)
    # Polars works on one column with one core, and lets go of Python while it does.
    with ThreadPoolExecutor(1) as other_core:
        reading_when = other_core.submit(rules.read_when, grid, _count_seconds if columns is None else None)
        try:
            people, values = rules.read_people(grid), rules.read_values(found, text)
        finally:
            when = reading_when.result()  # A fault in the dates is reported first.
    if not people:
        rules.check_one_person(grid, when, found)
        people = {"person": SeriesCells(pl.repeat(rules.ONE_PERSON, grid.height, eager=True))}
    types = {"date": pl.Date(), "time": pl.Datetime("us")}
    moments = [cells.values.cast(types[name]).alias(name) for name, cells in when.items()]
    return pl.DataFrame([*_typed(people, text), *moments, *_typed(values, text)])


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
    return pl.DataFrame(_typed(rules.read_values(found, text), text))


def as_dates(texts: pl.Series, source: object, layout: Layout) -> pl.Series:
    """A column of a table that was read as text, by the rules for its dates."""
    if texts.is_empty():
        return texts.cast(pl.Date)
    frame = pl.DataFrame({"date": texts})
    grid = frame_grid(
        f"`{texts.name}` in {source}", frame, Wanted(KEYS, layout.model_copy(update={"columns": {}}), SeriesCells)
    )
    return rules.read_when(grid)["date"].values.cast(pl.Date).alias(texts.name)


def _open(
    source: Path | pl.DataFrame,
    keys: Sequence[str],
    columns: Sequence[str] | None,
    layout: Layout,
    text: Sequence[str],
    optional: Sequence[str],
) -> tuple[Grid, list[GridColumn]]:
    names = [name for name in dict.fromkeys([*(columns or ()), *text, *optional]) if name not in keys]
    wanted = Wanted([*keys, *names], layout, SeriesCells)
    grid = (
        frame_grid("the table", source, wanted) if isinstance(source, pl.DataFrame) else open_grid(Path(source), wanted)
    )
    found = rules.find_columns(grid, names, optional)
    return grid, found if columns is not None else found + _other_numbers(grid, found)


def _typed(read: dict[str, Cells], text: Sequence[str]) -> list[pl.Series]:
    texts = (*text, "person", "sex")
    return [cells.values.cast(pl.String if name in texts else pl.Float64).alias(name) for name, cells in read.items()]


def _other_numbers(grid: Grid, found: list[GridColumn]) -> list[GridColumn]:
    """Columns with no heading are left alone: they are the row numbers that pandas and R write."""
    about_the_row = filter(None, map(grid.find, (*KEYS, "sex", "age")))
    used = {column.position for column in (*found, *about_the_row)}
    renamed = {simplify(heading): name for name, heading in grid.layout.columns.items()}
    others: dict[str, GridColumn] = {}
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


def _count_seconds(column: GridColumn, date: GridColumn | None) -> Cells:
    """Moments from sample numbers, each counted as a second after the day's start, unless they are stamps."""
    stamps.refuse_blanks(column)
    [read] = read_numbers([replace(column, grid=replace(column.grid, point_is_decimal=True))])
    counts = read.values.cast(pl.Float64)
    column.refuse_rows(counts.is_null().arg_true().to_list(), _NOT_A_COUNT)
    near_now = counts.is_between(40_000, 55_000) & ((counts - counts[0]).abs() < 31)
    is_spreadsheet_time = date is None and near_now.all() and (counts % 1 != 0).any()
    if is_spreadsheet_time or (counts >= stamps.FIRST_UNIX_TIME).all():
        return stamps.read_stamps(column).written
    column.refuse_rows((counts.abs() >= stamps.FIRST_UNIX_TIME).arg_true().to_list(), _NOT_A_COUNT)
    times, dates = read.scaled(stamps.SECOND).rounded(), stamps.midnights(date)
    return SeriesCells(times.values + dates.values) if dates else times
