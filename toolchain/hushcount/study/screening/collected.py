"""The indexes that a study has collected."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.parquet_footer import footer_of
from hushcount.core.kinds.detector import INDEX_BYTES
from hushcount.core.lock import INDEX_SUFFIX
from hushcount.study.estimate.sources import POSING, open_sources
from hushcount.study.privacy import counting
from hushcount.study.servers import store

if TYPE_CHECKING:
    from hushcount.core.lock import Lock

_TELLING_COLUMNS = {"donor", "digest", "report"}


def holds_reports(source: Path | pl.DataFrame) -> bool:
    if isinstance(source, pl.DataFrame):
        return set(source.columns) >= _TELLING_COLUMNS
    if not source.is_file():
        return source.is_dir()
    footer = footer_of(source)
    return set(footer.names) >= _TELLING_COLUMNS if footer else store.is_store(source)


def read_indexes(source: Path | pl.DataFrame, lock: Lock, measure: str) -> tuple[pl.DataFrame, NDArray[np.uint8], str]:
    """`person` and `period` for each index, the indexes, and where the reports came from."""
    name = "the table" if isinstance(source, pl.DataFrame) else source
    sources = open_sources(source)
    for each in sources:
        if each.posing:
            notice(f"Left out {each.name}: {POSING}")
    sources = [each for each in sources if not each.posing]
    wanted = pl.col("measure") == measure + INDEX_SUFFIX
    batches = [batch.filter(wanted) for each in sources for batch in each.batches()]
    if not sum(map(len, batches)):
        remedy = "check the file" if measure in lock.indexes else "a study collects them only if `release_index = true`"
        raise HushcountError(f"{name} holds no index of the measure {measure!r}; {remedy}")
    rows = pl.concat(batches)
    if foreign := rows.filter(pl.col("digest").ne_missing(lock.digests[measure]))["digest"].to_list():
        raise HushcountError(
            f"{len(foreign):,} of the {len(rows):,} indexes in {name} were made under other parameters (digest "
            f"{foreign[0]!r:.20}, where the lock has {lock.digests[measure]!r}), and cannot be compared. Keep the rows "
            "of one digest, and give the lock that made them; earlier locks are in build/locks"
        )
    if measure not in lock.indexes:
        raise HushcountError(f"under this lock no device sends an index of {measure!r}, so {name} is not genuine")

    rows = rows.unique(["donor", "period", "report"]).sort("period", "donor")
    periods = lock.periods(measure).stop
    sound = pl.col("donor").is_not_null() & (pl.col("period") < periods) & (pl.col("report").bin.size() == INDEX_BYTES)
    kept = rows.filter(sound).filter(~pl.struct("donor", "period").is_duplicated())
    as_bytes = kept["report"].bin.reinterpret(dtype=pl.Array(pl.UInt8, INDEX_BYTES))
    indexes = as_bytes.to_numpy().reshape(-1, INDEX_BYTES)
    possible = counting.is_valid(lock.indexes[measure], indexes)
    if damaged := len(rows) - np.count_nonzero(possible):
        notice(f"{name}: left out {damaged:,} indexes that no device could have sent, or that contradict each other")
    keys = kept.select(pl.col("donor").cast(pl.String).alias("person"), "period").filter(possible)
    origin = next((each.origin for each in sources if each.origin in ("simulated", "synthetic")), "devices")
    return keys, indexes[possible], origin
