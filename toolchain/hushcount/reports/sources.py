"""Reports wherever they are kept: files, folders of them, the server's store, or frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hushcount.errors import HushcountError
from hushcount.reports import store
from hushcount.reports.format import BATCH_ROWS, conform, origin_of, read_reports

Reports = Path | str | pl.DataFrame
_IN_FOLDERS = {".parquet", ".pq", ".db", ".sqlite", ".sqlite3"}


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    batches: Callable[[], Iterator[pl.DataFrame]]  # It may be called again.


def open_sources(given: Reports | Sequence[Reports]) -> list[Source]:
    """Every file is opened here, so that a wrong name is refused before the work starts."""
    items = [given] if isinstance(given, Path | str | pl.DataFrame) else given
    sources = []
    for position, item in enumerate(items, 1):
        if isinstance(item, pl.DataFrame):
            sources.append(_frame(item, f"frame {position}"))
        else:
            sources += map(_file, _paths(Path(item)))
    return sources


def _paths(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise HushcountError(f"there are no reports at {path}; name a file or folder from `simulate` or `serve`")
    # A hidden file is one that is still being written.
    found = [file for file in path.rglob("[!.]*") if file.suffix.lower() in _IN_FOLDERS and file.is_file()]
    if not found:
        raise HushcountError(f"{path} holds no .parquet or .db file; name the reports themselves")
    return sorted(found)


def _file(path: Path) -> Source:
    if store.is_store(path):
        return Source(str(path), "devices", lambda: store.batches(path))
    return Source(str(path), origin_of(path), lambda: read_reports(path))


def _frame(frame: pl.DataFrame, name: str) -> Source:
    conformed = conform(frame.lazy(), name).collect()
    return Source(name, "devices", lambda: conformed.iter_slices(BATCH_ROWS))
