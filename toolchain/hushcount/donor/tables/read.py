"""From a grid to who each row is about, when, and its readings."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import eq
from pathlib import Path
from typing import Any, TypeVar

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.spellings import MISSING
from hushcount.donor.tables import stamps
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import BadCells, Grid, GridColumn, NoRows, shown
from hushcount.donor.tables.layout import Layout, Wanted, how_to_map, how_to_set, simplify
from hushcount.donor.tables.numbers import read_numbers
from hushcount.donor.tables.sources import open_grid

ONE_PERSON = "me"
KEYS = ("person", "date", "time")
SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman", "women", "weiblich", "femme", "mujer"], "F"),
    **dict.fromkeys(["m", "male", "man", "men", "männlich", "homme", "hombre"], "M"),
}
_NEITHER = r"x|d|o|u|nb|others?|diverse?|intersex|non.?binary|unknown|unspecified|not .*|prefer not .*|declined"
_EXPONENT = re.compile(r"(\d)(?:[.,](\d+))?[Ee]\+(\d\d?)")
_NAMES_PEOPLE = re.compile(
    r"(?i)(?<![a-z])(p?id|name|who|person|participant|subject|patient|user|wearer|donor)(?![a-z])"
)
_PART_OF_A_DAY = re.compile(r"(interval|epoch|(time)?slot|hour|minute)(ofday|number|start)?$|(start|end)(time)?$")
_ABOUT_A_DAY = ("", "day", "note", "notes", "comment", "comments", "weekday", "dayofweek")

Read = TypeVar("Read")
Counting = Callable[[GridColumn, GridColumn | None], Cells]  # Moments from sample numbers and any dates.


def read_leniently(path: Path, names: Sequence[str], layout: Layout, text: Sequence[str] = ()) -> dict[str, Cells]:
    """A donor's own table: `date`, any `time` and `person`, and those of `names` that it has.

    A cell that cannot be read is missing, and a row whose person, date or time cannot be read is left out, each with
    a notice. What is in doubt for the whole file is still refused.
    """
    wanted, names = Wanted([*KEYS, *names], layout), [name for name in dict.fromkeys(names) if name not in KEYS]
    try:
        grid = open_grid(path, replace(wanted, lenient=True))
        found = find_columns(grid, names, optional=names)
        grid, (people, when) = _retry(
            grid, lambda rows: (read_people(rows), read_when(rows)), _leave_out, "rows that cannot be read are left out"
        )
    except NoRows:  # Only the first name's heading and nothing else is a table of no readings. A strict read tells.
        find_columns(grid := open_grid(path, wanted), names, optional=names[1:])
        read_when(grid)
        read_people(grid)
        raise
    _, values = _retry(
        grid,
        lambda rows: read_values([rows.at(column.position, column.name) for column in found], text),
        _blank,
        "cells that cannot be read count as missing",
    )
    if not people:
        check_one_person(grid, when, found, is_own=True)
    return people | when | values


def _retry(
    grid: Grid, read: Callable[[Grid], Read], repair: Callable[[Grid, BadCells], Grid], outcome: str
) -> tuple[Grid, Read]:
    """A refusal marks all the cells with its fault, so there is one round for each kind of fault in a column."""
    faults: list[BadCells] = []
    while True:
        try:
            result = read(grid)
            break
        except BadCells as fault:
            faults.append(fault)
            grid = repair(grid, fault)
    if faults:
        count = sum(len(fault.rows) for fault in faults)
        first = min(faults, key=lambda fault: int(fault.place.split()[-1]))
        notice(f"{grid.source}: {outcome}: {count:,}. The first is at {first.place}, {first.detail}", first.remedy)
    return grid, result


def _leave_out(grid: Grid, fault: BadCells) -> Grid:
    if len(fault.rows) == grid.height:
        raise NoRows(fault.cause, fault.remedy)
    return grid.without(fault.rows)


def _blank(grid: Grid, fault: BadCells) -> Grid:
    columns = list(grid.columns)
    columns[fault.position] = grid.at(fault.position, "").blanked(fault.rows)
    return replace(grid, columns=columns)


def find_columns(grid: Grid, names: Sequence[str], optional: Sequence[str]) -> list[GridColumn]:
    found = [column for name in names if (column := grid.find(name) if name in optional else grid.need(name))]
    if not grid.height:
        raise NoRows(f"{grid.source} has no rows under its headings; give a table with data")
    return found


def read_values(found: list[GridColumn], text: Sequence[str]) -> dict[str, Cells]:
    readers = dict.fromkeys(text, _read_text) | {"person": read_person, "sex": _read_sex}
    numbers = iter(read_numbers([column for column in found if column.name not in readers]))
    return {c.name: readers[c.name](c) if c.name in readers else next(numbers) for c in found}


def _labels(column: GridColumn) -> dict[Any, str]:
    """An accent may be part of its letter or follow it, and the two look the same."""
    return {cell: unicodedata.normalize("NFC", text) for cell, text in column.texts.items()}


def _read_text(column: GridColumn) -> Cells:
    """Only an empty cell is missing: "NA" may be a region and "None" an answer."""
    return column.raw.spread({cell: text or None for cell, text in _labels(column).items()})


def read_people(grid: Grid) -> dict[str, Cells]:
    return {"person": read_person(person)} if (person := grid.find("person")) else {}


def read_person(column: GridColumn) -> Cells:
    ids = _labels(column)
    # Spreadsheets show a long id as 1.50396E+09 and save it so, which can make two people one.
    short = {
        cell: found.groups("") for cell, text in ids.items() if "+" in text and (found := _EXPONENT.fullmatch(text))
    }
    if not any(len(fraction) >= int(exponent) for _, fraction, exponent in short.values()):
        column.ask(short, "is an id that a spreadsheet has rounded; save that column as text")
    for cell, (lead, fraction, exponent) in short.items():
        ids[cell] = (lead + fraction).ljust(100, "0")[: int(exponent) + 1]
    blank = [cell for cell, text in ids.items() if not text]
    column.refuse(blank, "does not say whose row this is; fill it in or delete the row")
    return column.raw.spread(ids)


def _read_sex(column: GridColumn) -> Cells:
    words = {cell: text.lower() for cell, text in _labels(column).items()}
    neither = [cell for cell, word in words.items() if re.fullmatch(_NEITHER, word)]
    column.refuse(
        {cell for cell, word in words.items() if word not in ("", *SEXES, *MISSING)}.difference(neither),
        "is not F or M",
        f"correct it, or to say what it stands for, {how_to_set('values', 'sex:CODE=F')}",
    )
    if neither:
        column.grid.say(f": sex is neither F nor M in {len(column.raw.rows(neither)):,} rows, so it is missing")
    return column.raw.spread({cell: SEXES.get(word) for cell, word in words.items()})


def read_when(grid: Grid, curves: Counting | None = None) -> dict[str, Cells]:
    """`date` in days since 1970, and `time` if there is one. Curves may have sample numbers for times, and no dates."""
    date, time = grid.find("date"), grid.find("time")
    moments = _read_time(time, date, curves) if time else None
    if moments is None:
        if time and date:
            grid.say(f": left out column {shown(time.heading)}, which does not give a time on every row's date")
        moments = stamps.read_stamps(date or grid.refuse_missing("time" if curves else "date")).local()
        if stamps.are_midnights(moments):
            return {"date": stamps.days_of(moments)}
    return {"date": stamps.days_of(moments), "time": moments}


def _read_time(time: GridColumn, date: GridColumn | None, curves: Counting | None) -> Cells | None:
    """None if the column is about something else, such as a walk's length or when a form was sent."""
    may_be_other = date is not None and not curves
    if may_be_other and time.cells.blanks() and not _times_tell_rows_apart(time):
        return None
    if stamps.is_clock(time):
        return stamps.read_clock(time, date if curves else time.grid.need("date"))
    if stamps.is_counter(time) and (curves or date):
        return curves(time, date) if curves else None
    read = stamps.read_stamps(time)
    moments = read.local()
    # Beside full stamps, `day` tends to be a weekday or a count of days.
    if may_be_other and date and simplify(date.heading) != "day":
        days = stamps.days_of(stamps.read_stamps(date).written)
        if all(False in days.compute(eq, stamps.days_of(each)).distinct() for each in (moments, read.written)):
            return None
    return moments


def _times_tell_rows_apart(time: GridColumn) -> bool:
    """With many rows a day, an empty time is a fault in its row, and no sign that the column is something else."""
    first, *others = (column.cells for column in map(time.grid.find, ("person", "date")) if column)
    blanks = time.cells.blanks()
    return len(time.cells) - blanks > max(2 * first.distinct_rows(*others), blanks)


def check_one_person(grid: Grid, when: dict[str, Cells], found: list[GridColumn], is_own: bool = False) -> None:
    """A wearer's own sheet needs no `person`, unless it looks like several people's."""
    if "person" in grid.layout.columns:
        grid.refuse_missing("person")
    parts = (grid.columns[at] for at, heading in enumerate(grid.headings) if _PART_OF_A_DAY.match(simplify(heading)))
    moments = when.get("time", when["date"]).distinct_rows(*parts)
    repeats = moments < grid.height and moments < grid.columns[0].distinct_rows(*grid.columns[1:])
    names = _column_of_names(grid, found)
    if (repeats and names) if is_own else (repeats or names):
        sign = f"column {shown(names.heading)} may name several" if names else "rows that differ share a date"
        raise HushcountError(
            f"{grid.source} has no `person` column, and is not read as one person's because {sign}",
            f"add that column, with one id throughout for one wearer, or {how_to_map('person')}",
        )
    if not is_own:
        notice(f"{grid.source} has no `person` column, so it is read as one person, {ONE_PERSON!r}")


def _column_of_names(grid: Grid, found: list[GridColumn]) -> GridColumn | None:
    """A column that varies, and is headed like an id or is the first and holds words."""
    used = {column.position for column in (*found, *filter(None, map(grid.find, KEYS)))}
    for position, heading in enumerate(grid.headings):
        column = grid.at(position, "person")
        if position in used or simplify(heading) in _ABOUT_A_DAY or not column.cells.has_text_form:
            continue
        if position == 0 or _NAMES_PEOPLE.search(heading):
            texts = set(column.texts.values()) - {""}
            if len(texts) > 1 and (_NAMES_PEOPLE.search(heading) or any(text[0].isalpha() for text in texts)):
                return column
    return None
