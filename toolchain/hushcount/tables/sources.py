"""Opening a file or a data frame as a grid, less the rows that are not data."""

from __future__ import annotations

import io
from pathlib import Path

import polars as pl

from hushcount.errors import HushcountError
from hushcount.tables import limits
from hushcount.tables.asides import tidy
from hushcount.tables.delimited import read_delimited
from hushcount.tables.grid import Grid
from hushcount.tables.headings import Wanted

GZIP, PARQUET, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def open_grid(source: Path | pl.DataFrame, wanted: Wanted) -> Grid:
    if isinstance(source, pl.DataFrame):
        return tidy(_frame_grid("the table", source, wanted))
    path = Path(source)
    if not path.exists():
        raise HushcountError(f"{path} does not exist; check the name")
    if path.is_dir():
        raise HushcountError(f"{path} is a folder; give a table, or read an export with `hushcount import`")
    limits.check_size(str(path), path.stat().st_size)
    with path.open("rb") as stream:
        start = stream.peek(4)
        if path.is_file() and start.startswith(PARQUET):
            return _parquet_grid(str(path), path.resolve(), wanted)
        if path.is_file() and not start.startswith((GZIP, ZIP, OLD_EXCEL)):
            return tidy(read_delimited(str(path), path, wanted))
        data = limits.gather(str(path), iter(lambda: stream.read(64 * limits.MB), b""))
    return parse_grid(str(path), data, wanted)


def parse_grid(source: str, data: bytes, wanted: Wanted) -> Grid:
    """The format is told from the first bytes, since names are often wrong."""
    if data.startswith(GZIP):
        data = limits.gather(source, limits.gunzip(source, io.BytesIO(data)))
    if data.startswith(PARQUET):
        return _parquet_grid(source, io.BytesIO(data), wanted)
    if data.startswith((ZIP, OLD_EXCEL)):
        from hushcount.tables.workbook import read_workbook

        return tidy(read_workbook(source, data, wanted))
    return tidy(read_delimited(source, data, wanted))


def _parquet_grid(source: str, content: Path | io.BytesIO, wanted: Wanted) -> Grid:
    try:
        table = pl.scan_parquet(content, glob=False, hive_partitioning=False)
        limits.check_shape(source, table.select(pl.len()).collect().item(), len(table.collect_schema()))
        frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise HushcountError(f"{source} is a damaged Parquet file ({error}); write or copy it again") from None
    return tidy(_frame_grid(source, frame, wanted))


def _frame_grid(source: str, frame: pl.DataFrame, wanted: Wanted) -> Grid:
    return Grid(source, frame.columns, frame, wanted.layout, lambda row: f"row {row + 1}")
