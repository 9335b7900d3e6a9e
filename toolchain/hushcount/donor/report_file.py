"""The table of reports and its Parquet file. This loads Polars, so a donor imports it late."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import polars as pl
from polars.io.plugins import register_io_source
from pydantic import BaseModel, PositiveInt

from hushcount.base import files, outputs
from hushcount.base.errors import HushcountError
from hushcount.base.parquet_footer import Footer, footer_of
from hushcount.core.section import Label
from hushcount.donor.tables import limits, parquet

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
_CELLS_PER_BYTE = 100  # Half a bit a report. They pack tighter than readings, and are not all held at once.
_FORMAT_KEY, UNCOUNTED_KEY, FLOW_KEY = "hushcount.reports", "hushcount.uncounted", "hushcount.flow"
# From devices, from one donor's device, simulated from a table of readings, or simulated from invented people.
Origin = Literal["devices", "donor", "simulated", "synthetic"]
Uncounted = tuple[Label, Literal["late", "repeated", "dropped"], PositiveInt]  # a measure, why, and how many reports


def write_reports(
    frames: Iterable[pl.DataFrame],
    path: Path,
    origin: Origin = "devices",
    uncounted: Sequence[Uncounted] = (),
    flow: Sequence[BaseModel] = (),
) -> int:
    """Write the frames as they come, and return the number of rows. On any failure `path` is left as it was.

    `flow` is read after the last frame.
    """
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

    def metadata(_: object) -> dict[str, str]:
        about = {UNCOUNTED_KEY: json.dumps(uncounted), FLOW_KEY: json.dumps([each.model_dump() for each in flow])}
        return {_FORMAT_KEY: str(FORMAT), outputs.ORIGIN_KEY: origin} | about

    with files.replacing(path) as draft, draft.open("wb") as stream:
        register_io_source(source, schema=SCHEMA).sink_parquet(
            stream,
            row_group_size=BATCH_ROWS // 4,
            statistics=False,
            metadata=metadata,
        )
        if failures:
            raise failures[0]
    return rows


def checked_footer(path: Path) -> Footer:
    if not (footer := footer_of(path)):
        raise HushcountError(
            f"{path} is not a Parquet file of reports, or is cut short; `hushcount simulate` writes one from readings"
        )
    version = footer.metadata.get(_FORMAT_KEY, str(FORMAT))
    if version != str(FORMAT):
        raise HushcountError(f"{path} has format {version!r:.20}, and this release reads {FORMAT}; upgrade hushcount")
    return footer


def read_reports(path: Path) -> Iterator[pl.DataFrame]:
    """A Parquet file's rows, a batch at a time."""
    footer, size, long_bytes = checked_footer(path), path.stat().st_size, 0
    try:
        with _in_proportion(path), path.open("rb") as stream:
            _, unpacked = parquet.check_sizes(str(path), stream, footer, size, _CELLS_PER_BYTE)
        table = conform(pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False), path)
        for first in itertools.count(0, BATCH_ROWS):
            if rows := len(batch := table.slice(first, BATCH_ROWS).collect()):
                if rows * unpacked > limits.MB:  # Which spares each donor's few reports the count.
                    long_bytes += parquet.long_value_bytes(batch)
                with _in_proportion(path):
                    limits.check_expansion(str(path), size, long_bytes)
                yield batch
            if rows < BATCH_ROWS:
                return
    except parquet.DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise HushcountError(f"{path} is damaged ({reason}); copy or export it again") from None


@contextmanager
def _in_proportion(path: Path) -> Iterator[None]:
    """A donor may have written the file, so the remedies for a table of one's own do not apply."""
    try:
        yield
    except HushcountError as error:
        cause = str(error).rpartition("; ")[0]
        raise HushcountError(f"{cause}; hushcount writes no such file of reports, so leave it out") from None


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
