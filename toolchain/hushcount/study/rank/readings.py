"""One column of a readings table, in the order and the integers in which devices would get it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.native import C
from hushcount.core.kinds.ranking import AGE_UNKNOWN, SEX_CODES
from hushcount.core.units import to_milli

_CHUNK = 1 << 20


@dataclass(frozen=True)
class DeviceRows:
    names: pl.Series  # of the people; `person` indexes it
    person: NDArray[np.uint32]
    day: NDArray[np.int32]
    value: NDArray[np.int32]
    sex: NDArray[np.uint8]
    age: NDArray[np.uint8]
    repeated: int  # rows left out because they copy another
    timed: bool

    @classmethod
    def of(cls, names: pl.Series, rows: pl.DataFrame) -> DeviceRows:
        """Put in order what `compact` gives."""
        when = "time" if "time" in rows.columns else "day"
        if not (is_sorted := _is_sorted(rows, when)):
            rows = rows[rows["person"].arg_sort()]  # enough for a table in order of date, and much the cheaper sort
            if not (is_sorted := _is_sorted(rows, when)):
                rows = rows.sort("person", when, "value")
        rows = _filled(rows).drop_nulls("value")
        count = len(rows)
        if not is_sorted:
            differs = (pl.col(key).ne_missing(pl.col(key).shift()) for key in ("person", when, "value"))
            rows = rows.filter(pl.any_horizontal(differs))
        person, day, value, sex, age = (rows[key].to_numpy() for key in ("person", "day", "value", "sex", "age"))
        return cls(names, person, day, value, sex, age, count - len(rows), when == "time")


def compact(table: pl.DataFrame, column: str) -> tuple[pl.Series, pl.DataFrame]:
    """People's names, and the rows as small integers. The caller can free a large table before sorting these."""
    names = table["person"].unique(maintain_order=True)
    columns = {
        "person": table["person"].cast(pl.Enum(names)).to_physical().cast(pl.UInt32),
        "day": table["date"].to_physical(),
        "value": _milli(table[column]),
        "sex": _sex(table),
        "age": _age(table),
    }
    return names, pl.DataFrame(columns | ({"time": table["time"]} if "time" in table.columns else {}))


def combined_rows(count: int, added: bool) -> str:
    """A note for tables without times, where two values for one day may come from overlapping exports."""
    return (
        f"{count:,} rows give another value for the same person and date, and were {'added' if added else 'averaged'}"
    )


def wearers(table: pl.DataFrame) -> NDArray[np.uint8]:
    """For each row of a table in order of time, the sex code and the age that the device is given."""
    return _filled(table.select("person", sex=_sex(table), age=_age(table))).select("sex", "age").to_numpy()


def _is_sorted(rows: pl.DataFrame, when: str) -> bool:
    person, moment = pl.col("person"), pl.col(when)
    later = (person > person.shift()) | (person == person.shift()) & (moment > moment.shift())
    return bool(rows.select(later.all()).item())


def _milli(values: pl.Series) -> pl.Series:
    milli = np.empty(len(values), np.int32)
    for start in range(0, len(values), _CHUNK):  # in pieces, since each step copies its floats
        milli[start : start + _CHUNK] = to_milli(values.slice(start, _CHUNK).fill_null(0).to_numpy())
    return pl.select(pl.when(values.is_not_null()).then(pl.Series(milli))).to_series()


def _sex(table: pl.DataFrame) -> pl.Series:
    if "sex" not in table.columns:
        return pl.repeat(SEX_CODES[None], len(table), dtype=pl.UInt8, eager=True)
    return pl.Series([SEX_CODES["F"], SEX_CODES["M"]], dtype=pl.UInt8).gather((table["sex"] == "M").cast(pl.UInt32))


def _age(table: pl.DataFrame) -> pl.Series:
    if "age" not in table.columns:
        return pl.repeat(AGE_UNKNOWN, len(table), dtype=pl.UInt8, eager=True)
    years = pl.col("age").cast(pl.UInt8, strict=False)
    return table.select(pl.when(pl.col("age") >= 0, years <= C.HC_OLDEST_AGE).then(years)).to_series()


def _filled(rows: pl.DataFrame) -> pl.DataFrame:
    """Sheets often give sex and age on a person's first row only."""
    for key, unknown in (("sex", SEX_CODES[None]), ("age", AGE_UNKNOWN)):
        if rows[key].has_nulls():
            rows = rows.with_columns(pl.col(key).forward_fill().backward_fill().over("person").fill_null(unknown))
    return rows
