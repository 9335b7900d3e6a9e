"""The one guard on what a command may write over: an earlier output of the same kind, and nothing else.

A file's kind is told from its content, so no other name for it gets past.
"""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.parquet_footer import footer_of

# Refused even where no such file exists yet: a later command would take the output for one.
_RESERVED = {
    ".toml": "a study file",
    ".lock": "a lock",
    ".tflite": "a model",
    **dict.fromkeys([".sqlite", "-wal", "-shm", "-journal"], "a store"),
}
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".zip", ".json")
_HEAD_BYTES = 4096
ORIGIN_KEY = "hushcount.origin"  # In the metadata of a file of reports.


@dataclass(frozen=True)
class OutputKind:
    description: str
    recognises: Callable[[Path], bool]
    is_table: bool = False


def check(*outputs: tuple[Path | None, OutputKind], inputs: Iterable[object] = ()) -> None:
    """Refuse unless all these may be written. Call it before the work."""
    read = [source for source in inputs if isinstance(source, Path)]  # Others are frames, or were not given.
    written: list[Path] = []
    for path, kind in outputs:
        if path is None:
            continue
        if any(_same(path, source) for source in read):
            raise HushcountError(f"{path} is one of the inputs, and would be replaced; name another file")
        if any(_same(path, other) or _real(path).casefold() == _real(other).casefold() for other in written):
            raise HushcountError(f"{path} is named for two outputs; name another file for one")
        _check_name(path, kind)
        _check_content(path, kind)
        written.append(path)


def check_folder(folder: Path, marker: str, inputs: Iterable[Path | None] = ()) -> None:
    """For a command that clears a whole folder, and leaves a file named `marker` in it."""
    real = Path(_real(folder))
    _check_place(real)
    if real.exists() and any(real.iterdir()) and not (real / marker).exists():
        raise HushcountError(f"{folder} is not empty, and would be written over; name a new folder with -o")
    for source in filter(None, inputs):
        if any(_same(folder, parent) for parent in Path(_real(source)).parents):
            raise HushcountError(f"{source} is one of the inputs, and {folder} would be written over; move it out")


def write_folder(folder: Path, contents: Mapping[str, str], kind_of: Callable[[str], OutputKind]) -> None:
    """Write every file or none. `kind_of` says what a file of each name may replace.

    All are drafted first, and then take their places in the order given.
    """
    check(*((folder / name, kind_of(name)) for name in contents))
    with ExitStack() as drafts:
        for name, text in reversed(list(contents.items())):
            drafts.enter_context(files.replacing(folder / name)).write_bytes(text.encode())


def _real(path: Path) -> str:
    return os.path.realpath(path)


def _same(one: Path, other: Path) -> bool:
    one, other = Path(_real(one)), Path(_real(other))
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def _check_name(path: Path, kind: OutputKind) -> None:
    for ending, what in _RESERVED.items():
        if any(name.casefold().endswith(ending) for name in (path.name, _real(path))):
            raise HushcountError(f"{path} is a name for {what}, not for {kind.description}; name another file")
    if kind.is_table and path.suffix.lower() in _NOT_WRITTEN:
        raise HushcountError(f"cannot write {path}; end the name in .csv, .csv.gz or .parquet")


def _check_place(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir():
        raise HushcountError(f"{nearest} is a file; name a folder to write in")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise HushcountError(f"you may not write in {nearest}; name another place")


def _check_content(path: Path, kind: OutputKind) -> None:
    real = Path(_real(path))  # With `..` after a folder that is yet to be made, `path` itself seems not to exist.
    if real.is_symlink() or any(place.exists() and not place.is_file() for place in (path, real)):
        raise HushcountError(f"{path} is not an ordinary file; name a file to write")
    _check_place(real.parent)
    if not real.exists():
        return
    status = real.stat()
    is_placeholder = status.st_size == 0 and status.st_nlink == 1  # as mktemp makes
    if not is_placeholder and not kind.recognises(real):
        raise HushcountError(f"{path} would be overwritten, and is not {kind.description}; name another file")


def head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


def _headings(path: Path) -> str:
    """Those of a table in any format that we write, joined by commas."""
    start = head(path)
    if start.startswith(b"PAR1"):
        return ",".join(footer.names) if (footer := footer_of(path)) else ""
    if start.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as packed:
                start = packed.readline(_HEAD_BYTES)
        except (OSError, EOFError, zlib.error):
            return ""
    return start.partition(b"\n")[0].decode(errors="replace").replace("\t", ",")


def _table(description: str, headings: str) -> OutputKind:
    return OutputKind(description, lambda path: bool(re.fullmatch(headings, _headings(path))), is_table=True)


def _page(description: str, title: str) -> OutputKind:
    start = re.compile(rb"(?s)<!doctype html>.*default-src 'none'.*<title>" + title.encode())
    return OutputKind(description, lambda path: bool(start.match(head(path))))


def _holds_reports(path: Path) -> bool:
    return head(path).startswith(b"PAR1") and _headings(path) == "donor,measure,digest,period,group,report"


def _holds_simulated_reports(path: Path) -> bool:
    footer = footer_of(path) if _holds_reports(path) else None
    return footer is not None and footer.metadata.get(ORIGIN_KEY) in ("simulated", "synthetic")


REPORTS = OutputKind("a file of reports", _holds_reports)
# Real reports cannot be made again, so simulated ones never take their place.
SIMULATED_REPORTS = OutputKind("a file of simulated reports", _holds_simulated_reports)
IMPORTED = _table(
    "a table that `import` wrote",
    r"person,(date,steps,sleep_min,weight_kg(,resting_hr)?|time(,heart_rate)?(,steps)?)(,sex|,age)*",
)
RANKS = _table("a table of ranks", r"person,date,measure,decile")
ANOMALIES = _table("a table of anomaly scores", r"person,(score,anomaly,cluster(,\w+)?|date,score,anomaly)")
ESTIMATES = _table("a table of estimates", r"measure,group,start,reports,.*")
LINKS = _table("a table that `status` wrote", r"link,state,group,.*")
ANOMALIES_PAGE = _page("a page that `anomalies` wrote", "Unusual days")
PLAN_PAGE = _page("a page that `plan` wrote", "Privacy and precision")
ESTIMATES_PAGE = _page("a page that `estimate` wrote", "Results of the study")
