"""The files of an export, the records read from them, and the account of what was read and dropped.

An export is one file, a folder or a zip. Nothing is unpacked to disk.
"""

import datetime as dt
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import date_of
from hushcount.donor.tables import limits
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import BadCells, Grid, GridColumn, shown
from hushcount.donor.tables.layout import KILOGRAMS, Layout, Wanted
from hushcount.donor.tables.numbers import read_numbers
from hushcount.donor.tables.read import ONE_PERSON
from hushcount.donor.tables.sources import GZIP, ZIP, parse_grid
from hushcount.donor.tables.stamps import DAY, DAYS, read_stamps

MAX_FILES = 200_000
MAX_STREAM = 32_768 * limits.MB
_MAX_JSON = 256 * limits.MB  # A month of minutes is 3 MB.
_MONTH_FIRST = Layout(date_order="mdy")
# A calendar date, or the Unix time with which Withings ends a download's name.
_DATE_IN_NAME = r"(?<!\d)20\d\d-?(?:0[1-9]|1[0-2])-?[0-3]\d(?!\d)|(?<=data_[A-Z]{3}_)\d{10}"
# How vendors write the time of an export into its name. Takeout's and Withings' are in UTC.
_MADE = re.compile(
    r"(?i)takeout-(\d{8}T\d{6}Z)|data_[a-z]{3}_(\d{10})(?!\d)|my_whoop_data_(\d{4}_\d\d_\d\d)"
    r"|fitbit_export_(\d{8})(?!_?\d)|com\.samsung\.[a-z_.]+(\d{8})"
)
_WORD_ENDS = bytes.maketrans(b",;\t|:\r", b"\n" * 6)
_NOT_IN_WORDS = bytes(byte for byte in range(256) if not bytes([byte]).isalnum() and byte != ord("\n"))


@dataclass(frozen=True)
class Member:
    label: str  # For messages. It leaves out the folders inside an export, which may bear the wearer's name.
    export: Path  # As it was given: the file itself, or its folder or zip.
    path: PurePosixPath
    size: int
    packed: int  # What it takes on disk.
    modified: tuple[int, ...]
    open: Callable[[], IO[bytes]]
    lenient: bool = False  # As for a `Grid`.

    @property
    def name(self) -> str:
        return self.path.name.lower().removesuffix(".gz")

    @property
    def place(self) -> str:
        """The path, made the same for two downloads that differ only in a date or a copy number."""
        return re.sub(rf"{_DATE_IN_NAME}| ?\(\d+\)", "", str(self.path))

    @property
    def date_in_name(self) -> str:
        return "".join(re.findall(_DATE_IN_NAME, str(self.path))).replace("-", "")

    @cached_property
    def made(self) -> dt.datetime | None:
        """When the export was made, if a name tells. With no zone, it is by the wearer's clock."""
        if names := list(_MADE.finditer(f"{self.export.absolute()}/{self.path}")):
            if unix_time := names[-1][2]:
                return dt.datetime.fromtimestamp(int(unix_time), dt.UTC)
            with suppress(ValueError):
                return dt.datetime.fromisoformat("".join(names[-1].groups("")).replace("_", "").upper())
        return None

    @property
    def copy_number(self) -> int:
        """Browsers save a second download as `weight (1).csv`."""
        return max(map(int, re.findall(r"\((\d{1,4})\)", str(self.path))), default=0)

    @cached_property
    def head(self) -> bytes:
        """Enough of the start to recognise a format by."""
        return next(self.pieces(8192), b"")[:8192]

    @cached_property
    def words(self) -> frozenset[bytes]:
        """The headings or keys at the start of a text file, as lower-case letters and digits."""
        if PurePosixPath(self.name).suffix not in (".csv", ".tsv", ".txt", ".json", ""):
            return frozenset()
        if self.name.endswith(".json") and "Takeout" in self.path.parts:  # Its thousands of these are known by name.
            return frozenset()
        cells = self.head.lower().translate(_WORD_ENDS).translate(None, _NOT_IN_WORDS).split()
        return frozenset(filter(bytes.islower, cells))

    def pieces(self, size: int = limits.MB) -> Iterator[bytes]:
        with limits.unpacking(self.label), self.open() as stream:
            is_packed = stream.read(2) == GZIP
            stream.seek(0)
            total = 0
            for piece in (
                limits.gunzip(self.label, stream, self.packed) if is_packed else iter(lambda: stream.read(size), b"")
            ):
                total += len(piece)
                limits.check_size(self.label, max(total, self.size), MAX_STREAM)
                yield piece

    def read(self, limit: int = limits.MAX_TABLE) -> bytes:
        limits.check_size(self.label, self.size, limit)
        return limits.gather(self.label, self.pieces(), limit)

    def grid(self, wanted: Wanted) -> Grid:
        return replace(parse_grid(self.label, self.read(), wanted, self.packed), lenient=self.lenient)

    def near(self, window: range) -> "Member":
        """A CSV file without the lines whose ISO dates are all days away from the window."""
        first, last = (
            str(date_of(min(max(day, DAYS[0]), DAYS[-1]))).encode() for day in (window.start - 4, window.stop + 4)
        )

        def is_kept(line: bytes) -> bool:
            found = re.findall(rb"\d{4}-\d\d-\d\d", line)
            return not found or line.count(b'"') % 2 == 1 or any(first <= date <= last for date in found)

        kept, rest = io.BytesIO(), b""
        for piece in self.pieces():
            *lines, rest = (rest + piece).split(b"\n")
            limits.check_size(self.label, len(rest), _MAX_JSON)
            kept.writelines(line + b"\n" for line in lines if is_kept(line))
        return replace(self, open=partial(io.BytesIO, kept.getvalue() + rest))

    def json_grid(self, fields: Sequence[str], layout: Layout = _MONTH_FIRST, cells: type[Cells] = Cells) -> Grid:
        """Of a list of entries. A field such as `weight.grams` lies inside another."""
        content = self.read(_MAX_JSON)
        # As a Python object, a value takes the memory of several cells.
        limits.check_density(self.label, 4 * content.count(b","), limits.MAX_CELLS_PER_BYTE * self.packed)
        try:
            entries = json.loads(content, parse_int=str, parse_float=str, parse_constant=str)
        except (ValueError, RecursionError) as error:
            raise HushcountError(f"{self.label} is not valid JSON ({error}); download the export again") from None
        with suppress(TypeError, UnicodeError):
            columns = [cells.of_texts(_values(entries, name)) for name in fields]
            return Grid(self.label, list(fields), columns, layout, lambda row: f"entry {row + 1}", lenient=self.lenient)
        raise HushcountError(
            f"{self.label} is not a list of entries with {', '.join(fields)}; download the export again"
        )


def _values(entries: list[Any], field: str) -> list[Any]:
    outer, _, name = field.rpartition(".")
    if outer:
        entries = [inner or {} for inner in _values(entries, outer)]
    return list(map(dict.get, entries, repeat(name)))


def list_members(export: Path, still_open: ExitStack) -> list[Member]:
    if not export.exists():
        raise HushcountError(f"{export} does not exist; check the name")
    if export.is_dir():
        members = _in_folder(export)
    elif not export.is_file():
        raise HushcountError(f"{export} is not a file or a folder; save the export and give its name")
    elif is_archive(export):
        members = _in_zip(export, still_open)
    else:
        return [_on_disk(export, export, PurePosixPath(export.name), str(export))]
    kept = []
    for count, member in enumerate(members):
        if count == MAX_FILES:
            raise HushcountError(f"{export} holds over {MAX_FILES:,} files; give only the folder of health data")
        if not any(part.startswith((".", "__MACOSX")) and part != ".." for part in member.path.parts):
            kept.append(member)
    return sorted(kept, key=lambda member: member.path)


def is_archive(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == ZIP and path.suffix.lower() != ".xlsx"


def _on_disk(export: Path, path: Path, inner: PurePosixPath, label: str) -> Member:
    status = path.stat()
    modified = dt.datetime.fromtimestamp(status.st_mtime).timetuple()[:6]
    return Member(label, export, inner, status.st_size, status.st_size, modified, lambda: path.open("rb"))


def _in_folder(folder: Path) -> Iterator[Member]:
    for path in folder.rglob("*"):
        if path.is_file():
            yield _on_disk(folder, path, PurePosixPath(path.relative_to(folder).as_posix()), f"{path.name} in {folder}")


def _in_zip(path: Path, still_open: ExitStack) -> Iterator[Member]:
    with limits.unpacking(str(path)):
        archive = still_open.enter_context(zipfile.ZipFile(path))
    limits.check_zip(str(path), archive.infolist(), path.stat().st_size)
    for entry in archive.infolist():
        inner = PurePosixPath(entry.filename.replace("\\", "/"))
        if not entry.is_dir():
            yield Member(
                f"{inner.name} in {path}",
                path,
                inner,
                entry.file_size,
                entry.compress_size,
                entry.date_time,
                partial(archive.open, entry),
            )


OUTSIDE_WINDOW = "records and files of other days than those asked for"


class Measurement(NamedTuple):
    """A vendor's record, or what a day's records come to. It has only the fields that apply."""

    day: int  # local, and since 1970
    person: str = ONE_PERSON
    steps: Any = None
    sleep_min: Any = None
    weight_kg: Any = None
    resting_hr: Any = None
    heart_rate: Any = None
    time: Any = None  # of a reading, which tells it from others of its day
    start: int = 0
    end: int = 0
    source: str = ""
    sleep: Any = None  # what names this sleep in every table of the vendor


Records = list[Measurement]


@dataclass
class Account:
    """What became of one person's export, or of one research export."""

    source: str
    formats: list[str] = field(default_factory=list)
    read: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def keep(self, records: Records, is_kept: Callable[[Measurement], object], otherwise: str) -> Records:
        rest = list(filter(is_kept, records))
        self.dropped[otherwise] += len(records) - len(rest)
        return rest

    def __str__(self) -> str:
        lines = [f"{self.source}: {' and '.join(self.formats)}"]
        lines += [f"  read {what}: {count:,}" for what, count in self.read.items() if count]
        lines += [f"  dropped {what}: {count:,}" for what, count in self.dropped.items() if count]
        return "\n".join(lines + [f"  {note}" for note in dict.fromkeys(self.notes)])


@dataclass(frozen=True)
class ImportJob:
    """One wearer's import, or one research export's."""

    layout: Layout
    weight_unit: str | None
    account: Account
    home_zone: str | None = None  # That of the wearer's own computer, for an export that would otherwise be in doubt.
    needs_weights: bool = True  # If not, a doubt about their unit stops nothing, and they are left out.
    window: range | None = None  # Steps, which are most of the work, are read only for these days and some around them.
    cells: type[Cells] = Cells  # How to keep those of tables by the minute, which may be large.
    member: Member | None = None  # The file that is being read, for tables whose dates are in its name or its time.

    def grid(self, member: Member, kind: str, *names: str) -> Grid:
        """A file's table, which has those columns. Its rows are counted in the account as `kind`."""
        grid = member.grid(Wanted(names, self.layout))
        self.account.read[kind] += grid.height
        return grid

    def zone(self, source: str) -> str:
        if self.layout.time_zone is None and self.home_zone:
            self.account.notes.append(f"times in UTC are placed by {self.home_zone}, this computer's time zone")
            return self.home_zone
        if self.layout.time_zone is None:
            raise HushcountError(
                f"{source} is stamped in UTC, which does not tell the wearer's days",
                "give their time zone, such as --time-zone America/New_York",
                "time_zone",
            )
        return self.layout.time_zone

    def kilograms(self, column: GridColumn) -> list[Any]:
        """Weights in the unit that the heading states or, where it states none, the user's."""
        numbers = amounts(column)
        if not any(numbers) or not self.needs_weights:
            return [None] * len(numbers)
        size = column.unit_size("kg") or KILOGRAMS.get(self.weight_unit or "")
        if size is None:
            raise HushcountError(
                f"{column.grid.source} does not state the unit of its weights",
                "give --weight-unit kg, lb or st",
                "weight_unit",
            )
        return [number and number * size for number in numbers]


def records_of(days: Iterable[int], **fields: Iterable[Any]) -> Records:
    columns = (fields.get(name, repeat(default)) for name, default in Measurement._field_defaults.items())
    return list(map(Measurement._make, zip(days, *columns, strict=False)))


def amounts(column: GridColumn, whole: bool = False) -> list[Any]:
    """`whole` says that the vendor writes counts here, so that 1,200 has thousands and not decimals."""
    try:
        [numbers] = read_numbers([replace(column, counts_up_to=999_999) if whole else column])
        wild = numbers.rows([number for number in numbers.distinct() if number and not 0 <= number <= 1e9])
        column.refuse_rows(wild, "cannot be a reading; correct it or leave it empty")
    except BadCells as fault:
        if not column.grid.lenient:
            raise
        column.grid.say(f": values of {shown(column.heading)} that cannot be read count as missing")
        return amounts(replace(column, cells=column.blanked(fault.rows)), whole)
    return list(numbers)


def minutes_in(stages: Iterable[GridColumn], whole: bool = False) -> list[float]:
    """From the seconds of each stage of sleep."""
    return [sum(filter(None, row)) / 60 for row in zip(*(amounts(stage, whole) for stage in stages), strict=True)]


def clock_times(column: GridColumn, date_order: str | None = None) -> list[int]:
    """Moments as written, for formats that write the wearer's own clock."""
    if date_order:
        layout = column.grid.layout.model_copy(update={"date_order": date_order})
        column = replace(column, grid=replace(column.grid, layout=layout))
    return list(read_stamps(column).written)


def days_at(moments: Iterable[int]) -> list[int]:
    return [moment // DAY for moment in moments]


def dates(column: GridColumn) -> list[int]:
    """For a column that labels days, which no time zone may shift."""
    return days_at(clock_times(column))
