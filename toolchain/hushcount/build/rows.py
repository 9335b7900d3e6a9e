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
from hushcount.ranking.readings import AGE_UNKNOWN, _age, _fill, _sex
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
    strings = _text_columns(lock)
    numbers = [column for column in lock.columns if column not in strings]
    table = read_table(source, numbers, layout, text=[*strings, *text], optional=optional)
    for name, measure in lock.measures.items():
        joins = measure.resting and len(measure.columns) > 1 and measure.columns[0] in table.columns
        if joins and "time" not in table.columns:
            raise HushcountError(
                f"measure {name!r} joins {' with '.join(measure.columns)} minute by minute, and the table has only "
                'days; give a table with a `time` column, or use column = "resting_hr"'
            )
    return table


def device_rows(lock: Lock, table: pl.DataFrame) -> Rows:
    """Row for row. A device needs them in order of time."""
    values = np.empty((len(table), len(lock.columns)), np.int32)
    for position, name in enumerate(lock.columns):
        column = table[name]
        if column.dtype == pl.String:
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


def wearers(table: pl.DataFrame) -> NDArray[np.uint8]:
    """For each row of a table in order of time, the sex code and the age that the device is given."""
    people = table.select("person").with_columns(sex=_sex(table), age=_age(table))
    return _fill(_fill(people, "sex", 0), "age", AGE_UNKNOWN).select("sex", "age").to_numpy()


def _text_columns(lock: Lock) -> list[str]:
    return [measure.columns[0] for measure in lock.measures.values() if measure.reads_text]
