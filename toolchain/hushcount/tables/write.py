"""Writing a table as CSV or Parquet."""

from __future__ import annotations

import sys
from pathlib import Path

import polars as pl
import polars.selectors as cs

from hushcount import files
from hushcount.errors import HushcountError
from hushcount.tables import formulas

_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".zip", ".json"}


def write_table(frame: pl.DataFrame, path: Path | None) -> None:
    """Write Parquet or (gzipped) CSV, as the name says, or CSV to standard output for None."""
    if path is None:
        sys.stdout.write(_for_csv(frame).write_csv(datetime_format="%Y-%m-%dT%H:%M:%S%.f"))
        return
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise HushcountError(f"cannot write {path}; end the name in .csv, .csv.gz or .parquet")
    with files.replacing(path) as draft, draft.open("wb") as stream:
        if suffix in (".parquet", ".pq"):
            frame.write_parquet(stream)
        else:
            _for_csv(frame).write_csv(
                stream,
                separator="\t" if suffix == ".tsv" else ",",
                compression="gzip" if suffix == ".gz" else "uncompressed",
                datetime_format="%Y-%m-%dT%H:%M:%S%.f",
            )


def _for_csv(frame: pl.DataFrame) -> pl.DataFrame:
    text = frame.select((cs.string() | cs.categorical() | cs.enum()).cast(pl.String))
    safe = frame.with_columns(formulas.defuse(column) for column in text)
    safe.columns = formulas.defuse(pl.Series(frame.columns, dtype=pl.String)).to_list()
    return safe
