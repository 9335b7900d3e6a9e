"""A table of readings as the rows that a device takes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.csource import Table
from hushcount.base.errors import HushcountError
from hushcount.core.device import MISSING, text_reading
from hushcount.core.lock import Lock
from hushcount.donor.tables.layout import Layout
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.tables.read import read_table

_CHUNK = 1 << 20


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
            values[:, position] = in_milli(column).fill_null(MISSING).to_numpy()
    minutes = np.zeros(len(table), np.uint16)
    if "time" in table.columns:
        minutes = (table["time"].dt.epoch("s") // 60 % 1440).cast(pl.UInt16).to_numpy()
    return Rows(table["date"].cast(pl.Int32).to_numpy(), minutes, values)


def count_missing(lock: Lock, name: str, rows: Rows, people: NDArray[np.integer]) -> tuple[int, int]:
    """By the device's rules, a measure's implausible readings, and its days with readings and no plausible value."""
    c, implausible, missing = native.library(), 0, 0
    for column, rule in lock.measures[name].reported.items():
        readings, days, whose = np.ascontiguousarray(rows.values[:, lock.columns.index(column)]), rows.days, people
        if not (given := readings != MISSING).all():
            readings, days, whose = readings[given], days[given], people[given]
        ends_day = np.ones(len(days), bool)
        ends_day[:-1] = (days[1:] != days[:-1]) | (whose[1:] != whose[:-1])
        values = np.empty(np.count_nonzero(ends_day), np.int32)
        implausible += c.combine_days(
            c.table(Table("hc_column", "rule", rule.c_fields)), readings, ends_day, len(days), values
        )
        missing += int(np.count_nonzero(values == MISSING))
    return implausible, missing


def in_milli(values: pl.Series) -> pl.Series:
    milli = np.empty(len(values), np.int32)
    for start in range(0, len(values), _CHUNK):  # in pieces, since each step copies its floats
        milli[start : start + _CHUNK] = to_milli(values.slice(start, _CHUNK).fill_null(0).to_numpy())
    return pl.select(pl.when(values.is_not_null()).then(pl.Series(milli))).to_series()


def positions(people: pl.Series, names: pl.Series) -> pl.Series:
    return people.cast(pl.Enum(names)).to_physical().cast(pl.UInt32)


def in_parts(run: Callable[[int, int], Any], count: int, fewest: int = 1) -> list[Any]:
    """The results of `run(first, end)` for a part of `count` items on each core, none of under `fewest`."""
    parts = max(1, min(pl.thread_pool_size(), count // fewest))
    edges = [count * part // parts for part in range(parts + 1)]
    with ThreadPoolExecutor(parts) as pool:
        return list(pool.map(run, edges, edges[1:]))
