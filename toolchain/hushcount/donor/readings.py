"""The donor's own readings: taken from their table, and kept here until the device can have them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.lock import Lock
from hushcount.core.units import date_of, day_number
from hushcount.donor.closing import Closing
from hushcount.donor.folder import Wearer
from hushcount.study.rank.host import wearers
from hushcount.study.rows import days_of, device_rows

DAY = pl.col("date").cast(pl.Int32)
_FORMAT_KEY, _FORMAT = "hushcount-readings", "1"
NOTHING = pl.DataFrame(schema={"date": pl.Date, "time": pl.Datetime("us")})


@dataclass(frozen=True)
class WornDay:
    day: int
    wearer: list[int]  # sex and age, as the device takes them
    minutes: NDArray[np.uint16]
    values: NDArray[np.int32]


def fixed_columns(lock: Lock) -> set[str]:
    return {lock.measures[name].columns[0] for name, release in lock.releases.items() if release.memoised}


def load(path: Path, lock: Lock) -> pl.DataFrame:
    """Without the columns that a revision has dropped, or now reads in another way."""
    if not path.exists():
        return NOTHING
    try:
        content = path.read_bytes()
        if (version := pl.read_parquet_metadata(content).get(_FORMAT_KEY, _FORMAT)) != _FORMAT:
            raise HushcountError(f"{path} has format {version}, and this release reads {_FORMAT}; upgrade hushcount")
        kept = pl.read_parquet(content)
    except pl.exceptions.PolarsError as error:
        notice(f"{path} is damaged ({error}), so give your whole table again.")
        return NOTHING
    as_text = {"age": False} | {c: m.reads_text for m in lock.measures.values() for c in m.columns} | {"sex": True}
    alike = [name for name, dtype in kept.schema.items() if as_text.get(name) == (dtype == pl.String)]
    return kept.select(dict.fromkeys([*NOTHING.columns, *alike]).keys())


def save(table: pl.DataFrame, path: Path) -> None:
    content = io.BytesIO()  # Polars would turn a full disk into an error of its own.
    table.write_parquet(content, metadata={_FORMAT_KEY: _FORMAT})
    files.write(path, content.getvalue(), 0o600)


def merged(kept: pl.DataFrame, fresh: pl.DataFrame | None) -> pl.DataFrame:
    """In order of time. Where both have a column on one day, the fresh table has the last word."""
    if fresh is None:
        return kept
    names = [name for name in kept.columns if name not in NOTHING.columns]
    renewed = {name: fresh["date"].filter(fresh[name].is_not_null()).unique() for name in names if name in fresh}
    kept = kept.with_columns(
        pl.when(~pl.col("date").is_in(days.implode())).then(name) for name, days in renewed.items()
    )
    if names:
        kept = kept.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in names))
    return pl.concat([kept, fresh], how="diagonal").sort("time", maintain_order=True)


def by_day(lock: Lock, table: pl.DataFrame, given: Wearer) -> Iterator[WornDay]:
    rows, codes = device_rows(lock, table), wearer_codes(table, given)
    days, firsts = np.unique(rows.days, return_index=True)
    for day, first, stop in zip(days.tolist(), firsts, [*firsts[1:], len(table)], strict=False):
        yield WornDay(day, codes[stop - 1].tolist(), rows.minutes[first:stop], rows.values[first:stop])


def wearer_codes(table: pl.DataFrame, given: Wearer) -> NDArray[np.uint8]:
    """For each row. What the donor gave on joining counts before what the table says."""
    stated = given.model_dump(include={"sex", "age"}, exclude_none=True) | {"person": ""}
    if table.schema.get("age") == pl.String:  # A study may read it as text.
        table = table.with_columns(pl.col("age").cast(pl.Float64, strict=False))
    return wearers(table.with_columns(pl.lit(value).alias(name) for name, value in stated.items()))


class Coverage:
    """Which days have a valid reading, for each measure that is reported."""

    def __init__(self, lock: Lock, table: pl.DataFrame) -> None:
        self._lock, rows = lock, device_rows(lock, table)
        memoised = {name for name, release in lock.releases.items() if release.memoised}
        self._days = {name: days_of(lock, name, rows) for name in lock.every_days if name not in memoised}
        self._valid = {name: set(days.valid.tolist()) for name, days in self._days.items()}

    def remarks(self, earlier: Coverage | None, closing: Closing, first_day: int, settled: int) -> Iterator[str]:
        """`settled` is what the mirror said before this sync."""
        lock = self._lock
        was_closed = Closing.on(lock, settled, grace=0).closed
        for name, valid in self._valid.items():
            column = lock.measures[name].columns[0]
            if remark := self._days[name].remark:
                yield f"{name}: {remark}."
            is_final = name not in lock.shared or lock.shared[name].on_device
            if is_final and earlier and (late := sorted(d for d in valid - earlier._valid[name] if d < was_closed)):
                yield f"{name}: {_span(late)} came after closing, and will not be reported."

            periods = [
                range(day_number(lock.calendar.start(name, period)), lock.calendar.end(name, period))
                for period in lock.periods(name)
            ]
            needed = lock.releases[name].min_days if name in lock.releases else 1
            just_closed = [days for days in periods if settled < days.stop <= closing.closed]
            if empty := sum(len(valid.intersection(days)) < needed for days in just_closed):
                yield f'{name}: {empty} period{"s" * (empty > 1)} had "no data", for lack of {column}.'
            over = range(max(closing.closed, first_day), min(closing.today, periods[-1].stop))
            if closing.grace and closing.open and (lacking := [day for day in over if day not in valid]):
                yield (
                    f"{name}: no {column} yet for {_span(lacking)}. Sync a fresh export by "
                    f"{date_of(closing.open + closing.grace)}, when the days before {date_of(closing.open)} close."
                )


def _span(days: list[int]) -> str:
    return f"{len(days):,} days from {date_of(days[0])} to {date_of(days[-1])}" if days[1:] else str(date_of(days[0]))
