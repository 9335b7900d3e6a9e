"""The files that a donor gives, as one set of readings."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.lock import Lock
from hushcount.donor.exports import import_own, is_export
from hushcount.donor.readings import NOTHING, fixed_columns, merged
from hushcount.study.rows import read_readings
from hushcount.study.tables.grid import NoRows
from hushcount.study.tables.layout import Layout

Source = Path | Sequence[Path] | pl.DataFrame  # tables and vendors' exports, in any mix


@dataclass(frozen=True)
class Reading:
    """How to read a donor's table or export."""

    layout: Layout = field(default_factory=Layout)
    person: str | None = None
    weight_unit: str | None = None
    # The donor has said to send whatever the files hold, so that the study sees no gap when one cannot be read.
    regardless: bool = False


def read_own(lock: Lock, source: Source, how: Reading, parts: Sequence[Path] = ()) -> pl.DataFrame:
    """One set of readings. A value or a row that cannot be read is only missing.

    `parts` are exports that were added earlier, which are read again with any that are in `source`.
    """
    given: list[Path | pl.DataFrame] = [source] if isinstance(source, Path | pl.DataFrame) else list(source)
    paths = [each for each in given if isinstance(each, Path)]
    is_mapped = bool(how.layout.columns) and len(paths) == 1
    exports = [] if is_mapped else [path for path in paths if is_export(path)]
    readers = [partial(_read_table, lock, each, how, how.layout) for each in given if not _is_among(each, exports)]
    table = NOTHING
    for position, read in enumerate([partial(_read_exports, lock, [*parts, *paths], how)] * bool(exports) + readers):
        try:
            table = merged(table, read())
        except Exception as error:
            # Beside an export there may be any file that came with it.
            if not (how.regardless or isinstance(error, NoRows) or (exports and position)):
                raise
            notice(f"Going on without a file: {error}")
    if not table.is_empty() and (unread := set(lock.columns) - set(table.columns) - fixed_columns(lock)):
        notice(f"Your files have no {' and no '.join(sorted(unread))}; check their headings.")
    return table


def _is_among(source: Path | pl.DataFrame, paths: list[Path]) -> bool:
    return isinstance(source, Path) and source in paths


def _read_exports(lock: Lock, paths: list[Path], how: Reading) -> pl.DataFrame:
    imported = import_own(paths, how.layout, how.weight_unit, needs_weights="weight_kg" in lock.columns)
    for remark in imported.remarks():
        notice(remark)
    return _read_table(lock, imported.table, how, Layout())


def _read_table(lock: Lock, table: Path | pl.DataFrame, how: Reading, layout: Layout) -> pl.DataFrame:
    try:
        rows = read_readings(lock, table, layout, optional=["sex", "age", *lock.columns], lenient=True)
    except NoRows:  # Only the right heading and nothing else is a table of no readings. A strict read tells.
        rows = read_readings(lock, table, layout, optional=lock.columns[1:])
    if isinstance(table, Path) and set(lock.columns).isdisjoint(rows.columns):
        raise HushcountError(f"{table} has no {' and no '.join(lock.columns)}; check its headings")
    if how.person is not None and (isinstance(table, Path) or rows["person"].n_unique() > 1):
        rows = rows.filter(pl.col("person") == unicodedata.normalize("NFC", how.person))
        if rows.is_empty():
            raise HushcountError(f"the table has no rows of {how.person!r}; check --person")
    elif (people := rows["person"].n_unique()) > 1:
        raise HushcountError(f"the table holds {people:,} people; say who wears this device with --person")
    time = pl.col("time" if "time" in rows.columns else "date").cast(NOTHING.schema["time"])
    return rows.drop("person").with_columns(time=time)
