"""The table of reports: its columns, what makes a report well formed, and its Parquet file."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from hushcount.base import files, outputs
from hushcount.base.errors import HushcountError
from hushcount.study.lock.format import INDEX_SUFFIX

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hushcount.study.lock import Lock

FORMAT = 1
SCHEMA = pl.Schema(
    {
        "donor": pl.UInt64(),  # a random pseudonym
        "measure": pl.String(),
        "digest": pl.String(),
        "period": pl.UInt16(),
        "group": pl.String(),  # null in a study without groups
        "report": pl.Binary(),
    }
)
BATCH_ROWS = 1 << 19
_FORMAT_KEY, _ORIGIN_KEY = "hushcount.reports", outputs.ORIGIN_KEY

# From devices, from one donor's device, simulated from a table of readings, or simulated from invented people.
Origin = Literal["devices", "donor", "simulated", "synthetic"]


def period_end(lock: Lock, measure: str, period: int, report: bytes) -> int | None:
    """The day after the period, or None unless a device could have sent these bytes for it."""
    name = measure if measure in lock.releases else measure.removesuffix(INDEX_SUFFIX)
    form = (
        lock.releases[name].mechanism
        if measure in lock.releases
        else lock.indexes.get(name)
        if name != measure
        else None
    )
    if form is None or measure in lock.shared or period not in lock.periods(name) or len(report) != form.report_size:
        return None
    return lock.period_end(name, period) if form.is_valid(np.frombuffer(report, np.uint8)) else None


def as_binary(reports: NDArray[np.uint8]) -> pl.Series:
    """The `report` column for an array with one report a row."""
    return pl.Series("report", reports).cast(pl.List(pl.UInt8)).cast(pl.Binary)


def write_reports(frames: Iterable[pl.DataFrame], path: Path, origin: Origin = "devices") -> int:
    """Write the frames as they come, and return the number of rows. On any failure `path` is left as it was."""
    rows = 0
    failures: list[Exception] = []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        nonlocal rows
        try:
            for frame in frames:
                rows += len(frame)
                yield frame.select(SCHEMA.names()).cast(SCHEMA)
        except Exception as error:  # Polars would turn it into an error of its own.
            failures.append(error)

    with files.replacing(path) as draft, draft.open("wb") as stream:
        register_io_source(source, schema=SCHEMA).sink_parquet(
            stream,
            row_group_size=BATCH_ROWS // 4,
            statistics=False,
            metadata={_FORMAT_KEY: str(FORMAT), _ORIGIN_KEY: origin},
        )
        if failures:
            raise failures[0]
    return rows


def origin_of(path: Path) -> str:
    """Check a file's format version, and say where its reports came from. Other tools drop both when they copy it."""
    try:
        with path.open("rb") as stream:
            metadata = pl.read_parquet_metadata(stream)
    except pl.exceptions.PolarsError:
        raise HushcountError(
            f"{path} is not a Parquet file of reports, or is cut short; `hushcount simulate` writes one from readings"
        ) from None
    version = metadata.get(_FORMAT_KEY, str(FORMAT))
    if version != str(FORMAT):
        raise HushcountError(f"{path} has format {version!r:.20}, and this release reads {FORMAT}; upgrade hushcount")
    return metadata.get(_ORIGIN_KEY, "devices")


def read_reports(path: Path) -> Iterator[pl.DataFrame]:
    """A Parquet file's rows, a batch at a time."""
    origin_of(path)
    try:
        table = conform(pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False), path)
        for first in itertools.count(0, BATCH_ROWS):
            if rows := len(batch := table.slice(first, BATCH_ROWS).collect()):
                yield batch
            if rows < BATCH_ROWS:
                return
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise HushcountError(f"{path} is damaged ({reason}); copy or export it again") from None


def conform(table: pl.LazyFrame, name: object) -> pl.LazyFrame:
    """Give a table the types of `SCHEMA`. A number that does not fit becomes null, which marks its row as damaged."""
    found = table.collect_schema()
    for column, wanted in SCHEMA.items():
        if column not in found:
            raise HushcountError(
                f"{name} has no `{column}` column, so it is not a table of reports; "
                "`hushcount simulate` writes one from readings"
            )
        kind = found[column]
        alike = kind.is_integer() if wanted.is_integer() else kind.base_type() in (pl.Categorical, pl.Enum)
        if kind not in (wanted, pl.Null) and not alike:
            raise HushcountError(f"{name} has {kind} in its `{column}` column; write it as {wanted}")
    return table.select(SCHEMA.names()).cast(SCHEMA, strict=False)
