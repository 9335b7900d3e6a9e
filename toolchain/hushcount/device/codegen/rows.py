"""A table of readings as the rows that a device takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.lock import Lock
from hushcount.core.units import to_milli
from hushcount.donor.tables.layout import Layout
from hushcount.study.privacy.encoding import text_reading
from hushcount.study.tables.read import read_table

MISSING: int = C.HC_MISSING


@dataclass(frozen=True)
class Rows:
    days: NDArray[np.int32]
    minutes: NDArray[np.uint16]
    values: NDArray[np.int32]  # rows × the lock's columns


def read_readings(
    lock: Lock,
    source: Path | pl.DataFrame,
    layout: Layout,
    optional: Sequence[str] = (),
    text: Sequence[str] = (),
) -> pl.DataFrame:
    """The lock's columns of a table, and the further ones in `text`, which hold strings, and `optional`.

    Any column that is named in `optional` may be absent.
    """
    strings = [measure.columns[0] for measure in lock.measures.values() if measure.reads_text]
    numbers = [column for column in lock.columns if column not in strings]
    table = read_table(source, numbers, layout, text=[*strings, *text], optional=optional)
    for name, measure in lock.measures.items():
        if measure.traits.joined and measure.columns[0] in table.columns and "time" not in table.columns:
            raise HushcountError(
                f"measure {name!r} joins {' with '.join(measure.columns)} minute by minute, and the table has only "
                'days; give a table with a `time` column, or use column = "resting_hr"'
            )
    return table


def _without_repeats(lock: Lock, table: pl.DataFrame) -> pl.DataFrame:
    """As in `rank`, a reading that repeats another exactly counts once. So do a minute's steps where a table
    repeats them beside each of that minute's heart rates."""
    if table.is_empty():
        return table
    timed = "time" in table.columns
    joined = {column for measure in lock.measures.values() for column in measure.traits.joined}
    for names, by_minute in ((set(lock.columns) - joined, False), (joined, True)):
        when = pl.col("time" if timed else "date")
        keys = [when.dt.truncate("1m") if timed and by_minute else when]
        keys += [pl.col("person")] if "person" in table.columns else []
        names &= {name for name, dtype in table.schema.items() if dtype != pl.String} - {"person", "date", "time"}
        if names and table.select(pl.all_horizontal(key == key.shift() for key in keys).any()).item():
            table = table.with_columns(pl.when(pl.struct(*keys, name).is_first_distinct()).then(name) for name in names)
    return table


def device_rows(lock: Lock, table: pl.DataFrame) -> Rows:
    """Row for row. The table is in order of person and time."""
    table = _without_repeats(lock, table)
    values = np.empty((len(table), len(lock.columns)), np.int32)
    for position, name in enumerate(lock.columns):
        column = table.get_column(name, default=None)
        if column is None or column.dtype.is_temporal():  # A study may call a column `date`.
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
