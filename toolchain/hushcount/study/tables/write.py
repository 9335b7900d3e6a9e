"""Writing a table as CSV or Parquet."""

import io
import sys
from pathlib import Path

import polars as pl
import polars.selectors as cs

from hushcount.base import files
from hushcount.donor.tables.grid import FORMULA

_MOMENT = "%Y-%m-%dT%H:%M:%S%.f"


def write_table(frame: pl.DataFrame, path: Path | None) -> None:
    """Write Parquet or (gzipped) CSV, as the name says, or CSV to standard output for None."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.write(_for_csv(frame).write_csv(datetime_format=_MOMENT))
        return
    suffix = path.suffix.lower()
    with files.replacing(path) as draft, draft.open("wb") as stream:
        if suffix in (".parquet", ".pq"):
            frame.write_parquet(stream)
        else:
            _for_csv(frame).write_csv(
                stream,
                separator="\t" if suffix == ".tsv" else ",",
                compression="gzip" if suffix == ".gz" else "uncompressed",
                datetime_format=_MOMENT,
            )


def _defuse(text: pl.Series) -> pl.Series:
    """Keep text from becoming a formula when a spreadsheet opens the file."""
    return text.str.replace(f"^{FORMULA}", "'${1}")


def _for_csv(frame: pl.DataFrame) -> pl.DataFrame:
    zoned = cs.datetime(time_zone="*").dt.to_string(_MOMENT + "%:z")
    frame = frame.with_columns(zoned)
    text = frame.select((cs.string() | cs.categorical() | cs.enum()).cast(pl.String))
    safe = frame.with_columns(_defuse(column) for column in text)
    safe.columns = _defuse(pl.Series(frame.columns, dtype=pl.String)).to_list()
    return safe
