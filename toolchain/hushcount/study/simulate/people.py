"""The people of a readings table, as their devices know them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.core.lock import Lock
from hushcount.core.units import date_of, day_number
from hushcount.device.codegen.days import Days, days_of
from hushcount.device.codegen.rows import Rows, device_rows, read_readings
from hushcount.donor.tables.layout import Layout
from hushcount.study.rank.readings import wearers


@dataclass(frozen=True)
class People:
    rows: Rows
    wearers: NDArray[np.uint8]  # rows × (sex, age)
    # For each person:
    first_rows: NDArray[np.int64]
    end_rows: NDArray[np.int64]
    groups: NDArray[np.uint32]  # positions in the lock's list


@dataclass(frozen=True)
class Population:
    size: int
    take: Callable[[NDArray[np.int64]], People]  # the people with these numbers
    most_at_once: int
    names: str = ""  # all of them, in order
    rows_outside: int = 0
    days: Mapping[str, Days] = field(default_factory=dict)  # by released measure


def study_days(lock: Lock) -> range:
    assert lock.start is not None and lock.days is not None  # A lock with a release has them.
    return range(day_number(lock.start), day_number(lock.start) + lock.days)


def needs_sex_and_age(lock: Lock) -> bool:
    return any(lock.measures[name].peer for name in lock.releases)


def from_table(lock: Lock, source: Path | pl.DataFrame, layout: Layout) -> Population:
    """Everyone in the table is a donor, even if none of their rows lies in the study."""
    name = source if isinstance(source, Path) else "the table"
    about = [*(["sex", "age"] if needs_sex_and_age(lock) else []), *(["group"] if lock.groups else [])]
    reported = {column for name in lock.releases for column in lock.measures[name].columns}
    unreported = [column for column in lock.columns if column not in reported]
    table = read_readings(lock, source, layout, optional=[*about, *unreported], text=["group"] if lock.groups else [])
    for column in about:
        if column not in table.columns:
            reason = "the study has groups" if column == "group" else "its reports depend on sex and age"
            raise HushcountError(f"{name} has no `{column}` column, and {reason}; add one")

    names, table = _by_person_and_time(table)
    days = study_days(lock)
    is_inside = table["date"].cast(pl.Int32).is_between(days.start, days.stop, closed="left")
    inside = table.filter(is_inside)
    if inside.is_empty():
        raise HushcountError(
            f"the dates in {name} run from {table['date'].min()!s} to {table['date'].max()!s}, and the study from "
            f"{lock.start} to {date_of(days[-1])}, so no row lies in it; change the study's `start` or `days`"
        )
    rows = device_rows(lock, inside)
    row_counts = np.bincount(inside["person"].to_numpy(), minlength=len(names))
    end_rows = row_counts.cumsum()
    first_rows = end_rows - row_counts
    codes = np.ascontiguousarray(wearers(table).compress(is_inside.to_numpy(), axis=0))
    groups = _groups(lock, table, names, name) if lock.groups else np.zeros(len(names), np.uint32)

    def take(chosen: NDArray[np.int64]) -> People:
        return People(rows, codes, first_rows[chosen], end_rows[chosen], groups[chosen])

    counted = {measure: days_of(lock, measure, rows, inside["person"].to_numpy()) for measure in lock.releases}
    return Population(len(names), take, len(names), names.str.join("\n").item(), len(table) - len(inside), counted)


def _by_person_and_time(table: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """The sorted names, and the table with each person's position among them in place of the name."""
    runs = table["person"].rle().struct.unnest()  # A person's rows are usually together.
    names = runs["value"].unique().sort()
    numbered = runs.join(names.to_frame().with_row_index(), on="value", how="left", maintain_order="left")
    positions = numbered["index"].to_numpy()
    table = table.with_columns(person=np.repeat(positions, runs["len"].to_numpy()))
    return names, table.sort("person", "time" if "time" in table.columns else "date", maintain_order=True)


def _groups(lock: Lock, table: pl.DataFrame, names: pl.Series, source: object) -> NDArray[np.uint32]:
    pairs = table.select("person", "group").drop_nulls().unique()
    written = {}
    for group in pairs["group"].unique().sort():
        if (named := lock.group_named(group)) is None:
            raise HushcountError(
                f"{source} has the group {group!r:.80}, which the study lacks; correct it, or add it to `groups`"
            )
        written[group] = lock.groups.index(named)
    pairs = pairs.with_columns(pl.col("group").replace_strict(written, return_dtype=pl.UInt32)).unique().sort("person")
    groups_given = np.bincount(pairs["person"].to_numpy(), minlength=len(names))
    for person in np.flatnonzero(groups_given != 1)[:1]:
        problem = "several groups" if groups_given[person] else "no group"
        raise HushcountError(f"{source} gives {names[int(person)]!r:.80} {problem}; a donor chooses exactly one")
    return pairs["group"].to_numpy()
