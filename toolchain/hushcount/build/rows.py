"""A table of readings as the rows that a device takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount import native
from hushcount.errors import HushcountError
from hushcount.lock import Lock
from hushcount.privacy.encoding import text_reading
from hushcount.tables.layout import Layout
from hushcount.tables.read import read_table
from hushcount.units import to_milli

MISSING: int = native.declared("hc_study.h").lib.HC_MISSING


@dataclass(frozen=True)
class Rows:
    days: NDArray[np.int32]
    minutes: NDArray[np.uint16]
    values: NDArray[np.int32]  # rows × the lock's columns


def read_readings(
    lock: Lock, source: Path | pl.DataFrame, layout: Layout, optional: Sequence[str] = (), text: Sequence[str] = ()
) -> pl.DataFrame:
    """The lock's columns of a table, and the further ones in `text`, which hold strings, and `optional`.

    Any column that is named in `optional` may be absent.
    """
    strings = [measure.columns[0] for measure in lock.measures.values() if measure.reads_text]
    numbers = [column for column in lock.columns if column not in strings]
    table = read_table(source, numbers, layout, text=[*strings, *text], optional=optional)
    for name, measure in lock.measures.items():
        joins = measure.resting and len(measure.columns) > 1 and measure.columns[0] in table.columns
        if joins and "time" not in table.columns:
            raise HushcountError(
                f"measure {name!r} joins {' with '.join(measure.columns)} minute by minute, and the table has only "
                'days; give a table with a `time` column, or use column = "resting_hr"'
            )
    # As in `rank`, a reading that repeats another exactly is not added to it.
    ranked = {m.columns[0] for m in lock.measures.values() if m.ranking} & set(table.columns)
    when = "time" if "time" in table.columns else "date"
    return table.with_columns(
        pl.when(pl.struct("person", when, name).is_first_distinct()).then(pl.col(name)) for name in ranked
    )


def device_rows(lock: Lock, table: pl.DataFrame) -> Rows:
    """Row for row. A device needs them in order of time."""
    values = np.empty((len(table), len(lock.columns)), np.int32)
    for position, name in enumerate(lock.columns):
        column = table.get_column(name, default=None)
        if column is None:
            values[:, position] = MISSING
        elif column.dtype == pl.String:
            readings = {text: text_reading(text) for text in column.drop_nulls().unique()}
            values[:, position] = column.replace_strict(readings, default=MISSING, return_dtype=pl.Int32).to_numpy()
        else:
            values[:, position] = np.where(
                column.is_null().to_numpy(), MISSING, to_milli(column.fill_null(0).to_numpy())
            )
    minutes = np.zeros(len(table), np.uint16)
    if "time" in table.columns:
        minutes = (table["time"].dt.epoch("s") // 60 % 1440).cast(pl.UInt16).to_numpy()
    return Rows(table["date"].cast(pl.Int32).to_numpy(), minutes, values)
