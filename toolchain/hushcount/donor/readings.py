"""The donor's own readings: taken from their table, and kept here until the device can have them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.units import date_of
from hushcount.device.codegen.days import days_of
from hushcount.device.codegen.rows import device_rows, read_readings
from hushcount.donor.closing import Closing
from hushcount.donor.folder import Wearer
from hushcount.measures.rank.readings import wearers
from hushcount.study.lock import Lock
from hushcount.tables.grid import NoRows
from hushcount.tables.layout import Layout
from hushcount.tables.vendors import import_own, is_export

DAY = pl.col("date").cast(pl.Int32)
_FORMAT_KEY, _FORMAT = "hushcount-readings", "1"
NOTHING = pl.DataFrame(schema={"date": pl.Date, "time": pl.Datetime("us")})


Source = Path | Sequence[Path] | pl.DataFrame  # a table, or a vendor's export in one or more parts


@dataclass(frozen=True)
class Reading:
    """How to read a donor's table or export."""

    layout: Layout = field(default_factory=Layout)
    person: str | None = None
    weight_unit: str | None = None
    # Somebody is there to give another file, so one that cannot be opened is refused, and closes no period.
    attended: bool = False


@dataclass(frozen=True)
class WornDay:
    day: int
    wearer: list[int]  # sex and age, as the device takes them
    minutes: NDArray[np.uint16]
    values: NDArray[np.int32]


def fixed_columns(lock: Lock) -> set[str]:
    return {lock.measures[name].columns[0] for name, release in lock.releases.items() if release.memoised}


def read_own(lock: Lock, source: Source, how: Reading) -> pl.DataFrame:
    """No fault in the readings is raised: were the sync to stop, the study would see that from the missing reports."""
    try:
        table = _read(lock, source, how)
    except Exception as error:
        if how.attended and not isinstance(error, NoRows):
            raise
        notice(f"Going on without the table: {error}")
        return NOTHING
    if unread := set(lock.columns) - set(table.columns) - fixed_columns(lock):
        notice(f"The table has no {' and no '.join(sorted(unread))}, so the device gets none; check its headings.")
    time = pl.col("time" if "time" in table.columns else "date").cast(NOTHING.schema["time"])
    return table.drop("person").with_columns(time=time)


def _read(lock: Lock, source: Source, how: Reading) -> pl.DataFrame:
    paths = [] if isinstance(source, pl.DataFrame) else [source] if isinstance(source, Path) else list(source)
    layout, table = how.layout, paths[0] if paths else source
    if len(paths) > 1 or (paths and not layout.columns and is_export(paths[0])):
        imported = import_own(paths, layout, how.weight_unit, needs_weights="weight_kg" in lock.columns)
        for remark in imported.remarks():
            notice(remark)
        layout, table = Layout(), imported.table
    assert isinstance(table, Path | pl.DataFrame)
    rows = read_readings(lock, table, layout, optional=["sex", "age", *lock.columns], lenient=True)
    if how.attended and isinstance(table, Path) and set(lock.columns).isdisjoint(rows.columns):
        raise HushcountError(f"{table} has no {' and no '.join(lock.columns)}; check its headings")
    if how.person is not None:
        rows = rows.filter(pl.col("person") == how.person)
        if rows.is_empty():
            raise HushcountError(f"the table has no rows of {how.person!r}; check --person")
    elif (people := rows["person"].n_unique()) > 1:
        raise HushcountError(f"the table holds {people:,} people; say who wears this device with --person")
    return rows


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
    as_text = {"sex": True, "age": False} | {c: m.reads_text for m in lock.measures.values() for c in m.columns}
    alike = [name for name, dtype in kept.schema.items() if as_text.get(name) == (dtype == pl.String)]
    return kept.select(dict.fromkeys([*NOTHING.columns, *alike]).keys())


def save(table: pl.DataFrame, path: Path) -> None:
    with files.replacing(path, 0o600) as draft:
        table.write_parquet(draft, metadata={_FORMAT_KEY: _FORMAT})


def merged(kept: pl.DataFrame, fresh: pl.DataFrame) -> pl.DataFrame:
    """In order of time. Where both have a column on one day, the fresh table has the last word."""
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
    return wearers(table.with_columns(pl.lit(value).alias(name) for name, value in stated.items()))


class Coverage:
    """Which days have a valid reading, for each measure that is reported."""

    def __init__(self, lock: Lock, table: pl.DataFrame) -> None:
        self._lock, rows = lock, device_rows(lock, table)
        memoised = {name for name, release in lock.releases.items() if release.memoised}
        self._days = {name: days_of(lock, name, rows) for name in lock.every_days if name not in memoised}
        self._valid = {name: set(days.valid.tolist()) for name, days in self._days.items()}
        self._newest = int(rows.days.max(initial=0))

    def complete_until(self, closing: Closing, first_day: int) -> int:
        """The device takes days in order and for good. So while a fresh export may still come, it gets none from the
        first gap on, nor the newest, which an export may have cut short."""
        if closing.open is None:
            return closing.today
        gaps = [days[0] for name in self._valid if (days := self._lacking(name, closing, first_day))]
        return max(closing.closed, min([closing.latest_clock, self._newest, *gaps]))

    def remarks(
        self, earlier: Coverage | None, closing: Closing, first_day: int, settled: int, grace: int
    ) -> Iterator[str]:
        """`settled` is what the mirror said before this sync."""
        lock = self._lock
        for name, valid in self._valid.items():
            column, every = lock.measures[name].columns[0], lock.every_days[name]
            if remark := self._days[name].remark:
                yield f"{name}: {remark}."
            was_closed = Closing.on(lock, settled, grace=0).closed
            if earlier and (late := sorted(day for day in valid - earlier._valid[name] if day < was_closed)):
                yield f"{name}: {_span(late)} came after closing, and will not be reported."

            ends = [lock.period_end(name, period) for period in lock.periods(name)]
            needed = lock.releases[name].min_days if name in lock.releases else 1
            just_closed = [end for end in ends if settled < end <= closing.closed]
            if empty := sum(len(valid.intersection(range(end - every, end))) < needed for end in just_closed):
                yield f'{name}: {empty} period{"s" * (empty > 1)} closed as "no data", for lack of {column}.'
            if grace and closing.open and (lacking := self._lacking(name, closing, first_day)):
                yield (
                    f"{name}: no {column} yet for {_span(lacking)}. Sync a fresh export by "
                    f"{date_of(closing.open + grace)}, when the days before {date_of(closing.open)} close."
                )

    def _lacking(self, name: str, closing: Closing, first_day: int) -> list[int]:
        end = self._lock.period_end(name, self._lock.periods(name)[-1])
        over = range(max(closing.closed, first_day), min(closing.today, end))
        return [day for day in over if day not in self._valid[name]]


def _span(days: list[int]) -> str:
    return f"{len(days):,} days from {date_of(days[0])} to {date_of(days[-1])}" if days[1:] else str(date_of(days[0]))
