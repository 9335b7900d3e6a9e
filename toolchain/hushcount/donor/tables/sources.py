"""Opening a file or a data frame as a grid, less the rows that are not data."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.donor.tables import limits
from hushcount.donor.tables.cells import TEXT, Cells
from hushcount.donor.tables.delimited import read_delimited
from hushcount.donor.tables.grid import Grid
from hushcount.donor.tables.layout import Wanted

if TYPE_CHECKING:
    import polars as pl

GZIP, PARQUET, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def open_grid(path: Path, wanted: Wanted) -> Grid:
    if not path.exists():
        raise HushcountError(f"{path} does not exist; check the name")
    if path.is_dir():
        raise HushcountError(f"{path} is a folder; give a table, or read an export with `hushcount import`")
    size = path.stat().st_size
    limits.check_size(str(path), size)
    with path.open("rb") as stream:
        start = stream.peek(4)
        if path.is_file() and start.startswith(PARQUET):
            return _parquet_grid(str(path), path.resolve(), wanted, size)
        if path.is_file() and not start.startswith((GZIP, ZIP, OLD_EXCEL)):
            return without_non_data(read_delimited(str(path), path, wanted))
        data = limits.gather(str(path), iter(lambda: stream.read(64 * limits.MB), b""))
    return parse_grid(str(path), data, wanted, len(data))


def parse_grid(source: str, data: bytes, wanted: Wanted, packed: int) -> Grid:
    """The format is told from the first bytes, since names are often wrong. `packed` is its size as given."""
    if data.startswith(GZIP):
        data = limits.gather(source, limits.gunzip(source, io.BytesIO(data), packed))
    if data.startswith(PARQUET):
        return _parquet_grid(source, data, wanted, packed)
    if data.startswith((ZIP, OLD_EXCEL)):
        from hushcount.donor.tables.workbook import read_workbook

        return without_non_data(read_workbook(source, data, wanted, packed))
    return without_non_data(read_delimited(source, data, wanted, packed=packed))


def _parquet_grid(source: str, content: Path | bytes, wanted: Wanted, packed: int) -> Grid:
    from hushcount.donor.tables.parquet import read_parquet

    return frame_grid(source, read_parquet(source, content, packed), wanted)


def frame_grid(source: str, frame: pl.DataFrame, wanted: Wanted) -> Grid:
    columns = list(map(wanted.cells.of_series, frame))
    return without_non_data(Grid(source, frame.columns, columns, wanted.layout, lambda row: f"row {row + 1}"))


_TOTALS = r"(?i)^(grand )?(totals?|sum|average|mean):?$"
_UNIT = (
    r"(?i)^([(\[].*[)\]]|-|%|units?|[km]?[gms]|lbs?|pounds|st(ones?)?|kilograms|bpm|min(utes)?|h(ours|rs?)?|sec(onds)?|y(ea)?rs?|steps|count|°?[cf]"
    r"|[ymd]{2,4}([-/.][ymd]{2,4}){2})$"
)
_DATE = r"\d[-/. ]\w+[-/., ]+\d"
_FOOT = 5


def without_non_data(grid: Grid) -> Grid:
    """Leave out units, totals, comments and repeated headings, with a notice, and empty rows."""
    if not grid.height or not all(cells.has_text_form for cells in grid.columns):
        return grid
    dates = _column_like(grid, _DATE)
    suspects = _suspects(grid, dates or _column_like(grid, r"\d"))
    found: dict[str, list[int]] = {kind: [] for kind in ("empty", "repeated headings", "units", "totals", "a comment")}
    for row, *cells in zip(suspects, *(cells.texts(suspects) for cells in grid.columns), strict=True):
        texts = tuple((cell or "").strip() for cell in cells)
        if kind := _non_data(grid, row, texts, dated=dates is not None):
            found[kind].append(row)
            if kind == "units":
                grid = replace(grid, units=tuple(text or None for text in texts))
    for kind, rows in found.items():
        if rows and kind != "empty":
            more = f" and {len(rows) - 1:,} more" if rows[1:] else ""
            notice(f"{grid.source}: skipped {grid.place(rows[0])}{more} ({kind})")
    return grid.without(sorted(row for rows in found.values() for row in rows))


def _non_data(grid: Grid, row: int, texts: tuple[str, ...], dated: bool) -> str | None:
    """With no dates to go by, a row that says "Total" or "M" may well be data."""
    filled = list(filter(None, texts))
    if not filled or len(texts) == 1:
        return None if filled else "empty"
    if all(text.strip("\ufeff").lower() == heading.lower() for text, heading in zip(texts, grid.headings, strict=True)):
        return "repeated headings"
    if dated and row == 0 and all(re.match(_UNIT, text) for text in filled):
        return "units"
    if dated and re.match(_TOTALS, filled[0]):
        return "totals"
    return "a comment" if len(filled) == 1 and re.match(r"```|#\s", filled[0]) else None


def _column_like(grid: Grid, pattern: str) -> Cells | None:
    for cells in grid.columns:
        head = cells.head(20) if cells.kind == TEXT else []
        if head and sum(bool(re.search(pattern, (cell or "")[:40])) for cell in head) * 2 >= len(head):
            return cells
    return None


def _suspects(grid: Grid, usually_digits: Cells | None) -> list[int]:
    """The few rows that need a closer look."""
    # Where a typed column has a value in every row, only totals at the foot can be out of place.
    if any(cells.kind != TEXT and not cells.blanks() for cells in grid.columns):
        foot = range(grid.height)[-_FOOT:]
        texts = usually_digits.texts(foot) if usually_digits else [None] * len(foot)
        return [row for row, text in zip(foot, texts, strict=True) if not re.search("[0-9]", text or "")]
    if usually_digits:
        return usually_digits.rows_like("[0-9]", found=False)
    typed = next((cells for cells in grid.columns if cells.kind != TEXT), None)
    return typed.as_text().rows_like(r"\S", found=False) if typed else list(range(grid.height))
