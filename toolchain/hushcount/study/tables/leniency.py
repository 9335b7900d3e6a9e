"""Lenient reading: drop or blank the cells that a reader refuses, and try it again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import polars as pl

from hushcount.base.notices import notice
from hushcount.study.tables.grid import BadCells, Grid, NoRows

Read = TypeVar("Read")


def without_bad_rows(grid: Grid, read: Callable[[Grid], Read]) -> tuple[Grid, Read]:
    """What `read` makes of the rows that it accepts, and those rows."""
    return _retry(grid, read, _leave_out, "rows that cannot be read are left out")


def without_bad_cells(grid: Grid, read: Callable[[Grid], Read]) -> Read:
    """What `read` makes of the table once the cells that it refuses are empty."""
    return _retry(grid, read, _blank, "cells that cannot be read count as missing")[1]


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
        count, first = sum(len(fault.rows) for fault in faults), min(faults, key=_line)
        notice(f"{grid.source}: {outcome}: {count:,}. The first is at {first.place}, {first.detail}")
    return grid, result


def _line(fault: BadCells) -> int:
    return int(fault.place.split()[-1])


def _leave_out(grid: Grid, fault: BadCells) -> Grid:
    if len(fault.rows) == grid.cells.height:
        raise NoRows(str(fault))
    return grid.without(fault.rows)


def _blank(grid: Grid, fault: BadCells) -> Grid:
    return replace(grid, cells=grid.cells.with_columns(blanked(grid.cells.to_series(fault.position), fault)))


def blanked(cells: pl.Series, fault: BadCells) -> pl.Series:
    return cells.clear(len(cells)).zip_with(fault.marked, cells)
