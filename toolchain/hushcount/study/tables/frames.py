"""Taking a pandas frame, without needing pandas or PyArrow."""

from __future__ import annotations

import sys
from typing import Any

import polars as pl

from hushcount.base.errors import HushcountError


def as_polars(frame: Any) -> pl.DataFrame:
    """Of a pandas frame, an index that has a name, or holds dates, is a column like any other."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not ("pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)):
        raise HushcountError(f"a table is a path, or a Polars or pandas frame, and not a {type(frame).__name__}")
    if not frame.columns.is_unique:
        raise HushcountError(
            f"the frame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}; rename one"
        )
    if any(frame.index.names) or frame.index.dtype.kind == "M":
        names = [name or "date" for name in frame.index.names]
        frame = frame.reset_index(names=names, drop=set(names) <= set(frame.columns))
    return pl.DataFrame([_series(str(name), column) for name, column in frame.items()])


def _series(name: str, column: Any) -> pl.Series:
    if zone := getattr(column.dtype, "tz", None):
        moments = _series(name, column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        return moments.dt.convert_time_zone(zone.key) if hasattr(zone, "key") else moments
    if column.dtype.kind == "M":
        return pl.Series(name, column.to_numpy("datetime64[us]"))
    if column.dtype.kind in "iufb" and not column.hasnans:
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(name, column.to_numpy("float64", na_value=float("nan")), nan_to_null=True)
    cells = column.astype(object).where(column.notna(), None).tolist()
    mixed = len(set(map(type, cells)) - {type(None)}) > 1
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells] if mixed else cells)
