"""Opening a file or a data frame as a grid, less the rows that are not data."""

from __future__ import annotations

import io
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.study.tables import limits
from hushcount.study.tables.delimited import read_delimited
from hushcount.study.tables.grid import Grid
from hushcount.study.tables.headings import Wanted
from hushcount.study.tables.non_data import without_non_data
from hushcount.study.tables.parquet import read_parquet

GZIP, PARQUET, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def open_grid(source: Path | pl.DataFrame, wanted: Wanted) -> Grid:
    if isinstance(source, pl.DataFrame):
        return without_non_data(_frame_grid("the table", source, wanted))
    path = Path(source)
    if not path.exists():
        raise HushcountError(f"{path} does not exist; check the name")
    if path.is_dir():
        raise HushcountError(f"{path} is a folder; give a table, or read an export with `hushcount import`")
    size = path.stat().st_size
    limits.check_size(str(path), size)
    with path.open("rb") as stream:
        start = stream.peek(4)
        if path.is_file() and start.startswith(PARQUET):
            return without_non_data(_frame_grid(str(path), read_parquet(str(path), path.resolve(), size), wanted))
        if path.is_file() and not start.startswith((GZIP, ZIP, OLD_EXCEL)):
            return without_non_data(read_delimited(str(path), path, wanted))
        data = limits.gather(str(path), iter(lambda: stream.read(64 * limits.MB), b""))
    return parse_grid(str(path), data, wanted, len(data))


def parse_grid(source: str, data: bytes, wanted: Wanted, packed: int) -> Grid:
    """The format is told from the first bytes, since names are often wrong. `packed` is its size as given."""
    if data.startswith(GZIP):
        data = limits.gather(source, limits.gunzip(source, io.BytesIO(data), packed))
    if data.startswith(PARQUET):
        return without_non_data(_frame_grid(source, read_parquet(source, data, packed), wanted))
    if data.startswith((ZIP, OLD_EXCEL)):
        from hushcount.study.tables.workbook import read_workbook

        return without_non_data(read_workbook(source, data, wanted, packed))
    return without_non_data(read_delimited(source, data, wanted, packed=packed))


def _frame_grid(source: str, frame: pl.DataFrame, wanted: Wanted) -> Grid:
    return Grid(source, frame.columns, frame, wanted.layout, lambda row: f"row {row + 1}")
