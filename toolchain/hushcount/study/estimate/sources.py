"""Reports wherever they are kept: files, folders of them, the server's store, or frames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.report_file import BATCH_ROWS, Uncounted, conform, read_reports
from hushcount.study.reports import origin_of, uncounted_in
from hushcount.study.servers import store

Reports = Path | str | pl.DataFrame
_IN_FOLDERS = {".parquet", ".pq", ".db", ".sqlite", ".sqlite3"}
_MIN_DONORS_FILES = 2
_SMALL_BYTES, _SMALL_ROWS = 1 << 16, 4096
POSING = (
    "a donor's file holds one pseudonym, and this holds several. If it is an export or a simulation, keep it out of "
    "the folder of donors' files and name it separately"
)


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    batches: Callable[[], Iterator[pl.DataFrame]]  # It may be called again.
    path: Path | None = None
    is_store: bool = False
    posing: bool = False  # It is taken for one donor's file, yet has several pseudonyms, so it must not count.
    whole: pl.DataFrame | None = None  # of a small file, such as a donor's, which is read only once

    def uncounted(self) -> list[Uncounted]:
        """Only a collector knows of any, so a donor's file has no say."""
        if self.path is None or self.origin != "devices" or self.posing:
            return []
        return store.uncounted(self.path) if self.is_store else uncounted_in(self.path)


def open_sources(given: Reports | Sequence[Reports]) -> list[Source]:
    """Every file is opened here, so that a wrong name is refused before the work starts."""
    items = [given] if isinstance(given, Path | str | pl.DataFrame) else given
    sources: list[Source] = []
    together: defaultdict[object, list[int]] = defaultdict(list)  # a folder's files, or those that `*.parquet` names
    for position, item in enumerate(items, 1):
        if isinstance(item, pl.DataFrame):
            sources.append(_frame(item, f"frame {position}"))
            continue
        named = Path(item)
        for path in _paths(named):
            together[(path.absolute().parent, path.suffix) if path == named else named].append(len(sources))
            sources.append(_file(path))
    for places in together.values():
        for place, posing in zip(places, _posing([sources[place] for place in places]), strict=True):
            sources[place] = replace(sources[place], posing=posing)
    return sources


def _posing(files: list[Source]) -> list[bool]:
    """A donor can write anything in their own file, but not in the files beside it. So those say what it is."""
    if len(files) <= _MIN_DONORS_FILES:
        return [file.origin == "donor" and _pseudonyms(file) > 1 for file in files]
    counts = [_pseudonyms(file) for file in files]
    several = [count > 1 for count in counts]
    from_donors = counts.count(1) >= max(_MIN_DONORS_FILES, sum(several))
    return [many and (from_donors or file.origin == "donor") for file, many in zip(files, several, strict=True)]


def _pseudonyms(source: Source) -> int:
    """0, 1, or 2 for several."""
    seen = set()
    for batch in source.batches():
        seen |= {batch["donor"].min(), batch["donor"].max()} - {None}
        if len(seen) > 1:
            return 2
    return len(seen)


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
        return Source(str(path), "devices", lambda: store.batches(path), path, is_store=True)
    source = Source(str(path), origin_of(path), lambda: read_reports(path), path)
    if path.stat().st_size <= _SMALL_BYTES:
        first = next(source.batches(), None)
        if first is not None and len(first) <= _SMALL_ROWS and first.estimated_size() <= _SMALL_BYTES:
            return replace(source, batches=lambda: iter([first]), whole=first)
    return source


def _frame(frame: pl.DataFrame, name: str) -> Source:
    conformed = conform(frame.lazy(), name).collect()
    return Source(name, "devices", lambda: conformed.iter_slices(BATCH_ROWS))
