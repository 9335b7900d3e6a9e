"""Opening a file or a data frame as a grid, less the rows that are not data."""

from __future__ import annotations

import io
import re
from pathlib import Path

import polars as pl

from hushcount.errors import HushcountError
from hushcount.notices import notice
from hushcount.tables import limits
from hushcount.tables.delimited import read_delimited
from hushcount.tables.grid import Grid
from hushcount.tables.headings import Wanted

GZIP, PARQUET, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SUMMARY = r"(?i)^(grand )?(totals?|sum|average|mean):?$"
_UNIT = r"(?i)^([(\[].*[)\]]|units?|kg|lbs?|bpm|min(utes)?|years?|steps|count|%|[ymd]{2,4}([-/.][ymd]{2,4}){2})$"


def open_grid(source: Path | pl.DataFrame, wanted: Wanted) -> Grid:
    if isinstance(source, pl.DataFrame):
        return tidy(_frame_grid("the table", source, wanted))
    path = Path(source)
    if not path.exists():
        raise HushcountError(f"{path} does not exist; check the name")
    if path.is_dir():
        raise HushcountError(f"{path} is a folder; give a table, or read an export with `hushcount import`")
    limits.check_size(str(path), path.stat().st_size)
    if path.is_file():
        return parse_grid(str(path), path.read_bytes(), wanted)
    with path.open("rb") as pipe:
        return parse_grid(str(path), limits.gather(str(path), iter(lambda: pipe.read(limits.MB), b"")), wanted)


def parse_grid(source: str, data: bytes, wanted: Wanted) -> Grid:
    """The format is told from the first bytes, since names are often wrong."""
    if data.startswith(GZIP):
        data = limits.gather(source, limits.gunzip(source, io.BytesIO(data)))
    if data.startswith(PARQUET):
        return tidy(_frame_grid(source, _read_parquet(source, data), wanted))
    if data.startswith((ZIP, OLD_EXCEL)):
        from hushcount.tables.workbook import read_workbook

        return tidy(read_workbook(source, data, wanted))
    return tidy(read_delimited(source, data, wanted))


def _read_parquet(source: str, data: bytes) -> pl.DataFrame:
    try:
        table = pl.scan_parquet(io.BytesIO(data))
        limits.check_shape(source, table.select(pl.len()).collect().item(), len(table.collect_schema()))
        return table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise HushcountError(f"{source} is a damaged Parquet file ({error}); write or copy it again") from None


def _frame_grid(source: str, frame: pl.DataFrame, wanted: Wanted) -> Grid:
    return Grid(source, frame.columns, frame, wanted.layout, lambda row: f"row {row + 1}")


def tidy(grid: Grid) -> Grid:
    """Leave out empty rows and, with a notice, units, totals, comments and repeated headings."""
    if any(not column.has_nulls() and column.dtype != pl.String for column in grid.cells):
        return grid
    suspects = _rows_to_look_at(grid)
    if suspects.is_empty():
        return grid
    plain = [name for name, dtype in grid.cells.schema.items() if not dtype.is_nested() and dtype != pl.Binary]
    text = grid.cells[suspects].select(pl.col(name).cast(pl.String).str.strip_chars() for name in plain)
    text = text.select(pl.all().replace("", None))
    filled = pl.sum_horizontal(pl.all().is_not_null())
    first = pl.coalesce(pl.all())
    headings = [heading.lower() for heading in grid.headings]
    kinds = {
        "repeated headings": (filled > 0)
        & pl.all_horizontal(pl.all().is_null() | pl.all().str.strip_chars("\ufeff").str.to_lowercase().is_in(headings)),
        "units": (filled > 0) & pl.all_horizontal(pl.all().is_null() | pl.all().str.contains(_UNIT)),
        "totals": first.str.contains(_SUMMARY) & pl.any_horizontal(pl.all().is_null()),
        "a comment": (filled == 1) & first.str.contains(r"^(```|#\s)"),
    }
    dropped = text.select(filled == 0).to_series()
    for kind, test in kinds.items():
        found = text.select(test.fill_null(False)).to_series() & ~dropped
        if kind == "units":
            found &= suspects == 0
        if found.any():
            more = f" and {found.sum() - 1:,} more" if found.sum() > 1 else ""
            notice(f"{grid.source}: skipped {grid.place(suspects.filter(found)[0])}{more} ({kind})")
            dropped |= found
    return grid.without(suspects.filter(dropped)) if dropped.any() else grid


def _rows_to_look_at(grid: Grid) -> pl.Series:
    """Rows with no digit in a column that mostly has dates, or failing that numbers. Few rows are like that."""
    sample = grid.cells.head(20).select(pl.col(pl.String))
    for pattern in (r"\d[-/. ]\w+[-/., ]+\d", r"\d"):
        for column in sample:
            if sum(bool(re.search(pattern, cell or "")) for cell in column) * 2 > len(column):
                return (~grid.cells[column.name].str.contains(r"[0-9]")).fill_null(True).arg_true()
    return pl.int_range(grid.cells.height, dtype=pl.UInt32, eager=True)
