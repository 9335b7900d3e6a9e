"""Rows of a table that are not data: empty ones, units, totals, comments and repeated headings."""

from __future__ import annotations

import re
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from hushcount.base.notices import notice
from hushcount.study.tables.grid import Grid, has_text_form

_TOTALS = r"(?i)^(grand )?(totals?|sum|average|mean):?$"
_UNIT = (
    r"(?i)^([(\[].*[)\]]|-|%|units?|[km]?[gms]|lbs?|pounds|st(ones?)?|kilograms|bpm|min(utes)?|h(ours|rs?)?|sec(onds)?|y(ea)?rs?|steps|count|°?[cf]"
    r"|[ymd]{2,4}([-/.][ymd]{2,4}){2})$"
)
_DATE = r"\d[-/. ]\w+[-/., ]+\d"
_FOOT = 5


def without_non_data(grid: Grid) -> Grid:
    """Leave those rows out, with a notice unless they are empty."""
    dates = _column_like(grid, _DATE)
    suspects = _suspects(grid, dates or _column_like(grid, r"\d"))
    if suspects.is_empty() or not all(map(has_text_form, grid.cells.dtypes)):
        return grid
    text = grid.cells[suspects].with_columns(cs.temporal().to_physical())
    text = text.select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
    dropped = text.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if grid.cells.width > 1:
        for kind, test in _tests(grid, suspects, dated=dates is not None).items():
            found = text.select(test.fill_null(False)).to_series() & ~dropped
            if found.any():
                more = f" and {found.sum() - 1:,} more" if found.sum() > 1 else ""
                notice(f"{grid.source}: skipped {grid.place(suspects.filter(found)[0])}{more} ({kind})")
                dropped |= found
                if kind == "units":
                    grid = replace(grid, units=text.row(0))
    return grid.without(suspects.filter(dropped)) if dropped.any() else grid


def _tests(grid: Grid, rows: pl.Series, dated: bool) -> dict[str, pl.Expr]:
    """A test for each kind of row. With no dates to go by, a row that says "Total" or "M" may well be data."""
    cell, first = pl.all(), pl.coalesce(pl.all())
    own_heading = (
        pl.nth(at).str.strip_chars("\ufeff").str.to_lowercase().fill_null("") == heading.lower()
        for at, heading in enumerate(grid.headings)
    )
    return {
        "repeated headings": pl.all_horizontal(own_heading),
        "units": pl.all_horizontal(cell.is_null() | cell.str.contains(_UNIT)) & pl.lit(rows == 0) & dated,
        "totals": first.str.contains(_TOTALS) & dated,
        "a comment": (pl.sum_horizontal(cell.is_not_null()) == 1) & first.str.contains(r"^(```|#\s)"),
    }


def _column_like(grid: Grid, pattern: str) -> str | None:
    for column in grid.cells.head(20).select(cs.string()):
        if sum(bool(re.search(pattern, (cell or "")[:40])) for cell in column) * 2 >= len(column):
            return column.name
    return None


def _suspects(grid: Grid, usually_digits: str | None) -> pl.Series:
    """The few rows that need a closer look."""
    cells = grid.cells
    # Where a column has a number in every row, only totals at the foot can be out of place.
    is_full = any(column.dtype != pl.String and not column.has_nulls() for column in cells)
    start = max(cells.height - _FOOT, 0) if is_full else 0
    if usually_digits is None:
        return pl.int_range(start, cells.height, dtype=pl.UInt32, eager=True)
    return (~cells[usually_digits].slice(start).str.contains("[0-9]")).fill_null(True).arg_true() + start
