"""Opening a file or a data frame as a grid, less the rows that are not data.

A CSV may have any common separator and line end, and titles above its headings.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.spellings import SEPARATORS
from hushcount.donor.tables import limits
from hushcount.donor.tables.cells import TEXT, Cells
from hushcount.donor.tables.grid import Grid, NoTable, without_apostrophe
from hushcount.donor.tables.layout import ROWS_SEARCHED, Wanted, how_to_set

if TYPE_CHECKING:
    import polars as pl

GZIP, PARQUET, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def open_grid(path: Path, wanted: Wanted) -> Grid:
    if not path.exists():
        raise HushcountError(f"{path} does not exist; check the name")
    if path.is_dir():
        raise HushcountError(f"{path} is a folder", "give a table, or read an export with `hushcount import`")
    size = path.stat().st_size
    limits.check_size(str(path), size)
    with path.open("rb") as stream:
        start = stream.peek(4)
        if path.is_file() and start.startswith(PARQUET):
            return _parquet_grid(str(path), path.resolve(), wanted, size)
        if path.is_file() and not start.startswith((GZIP, ZIP, OLD_EXCEL)):
            return without_non_data(read_delimited(str(path), path, wanted))
        data = limits.gather(str(path), iter(lambda: stream.read(64 * limits.MB), b""))
    return parse_grid(str(path), data, wanted, len(data))


def parse_grid(source: str, data: bytes, wanted: Wanted, packed: int) -> Grid:
    """The format is told from the first bytes, since names are often wrong. `packed` is its size as given."""
    if data.startswith(GZIP):
        data = limits.gather(source, limits.gunzip(source, io.BytesIO(data), packed))
    if data.startswith(PARQUET):
        return _parquet_grid(source, data, wanted, packed)
    if data.startswith((ZIP, OLD_EXCEL)):
        from hushcount.donor.tables.workbook import read_workbook

        return without_non_data(read_workbook(source, data, wanted, packed))
    return without_non_data(read_delimited(source, data, wanted, packed=packed))


def _parquet_grid(source: str, content: Path | bytes, wanted: Wanted, packed: int) -> Grid:
    from hushcount.donor.tables.parquet import read_parquet

    return frame_grid(source, read_parquet(source, content, packed), wanted)


def frame_grid(source: str, frame: pl.DataFrame, wanted: Wanted) -> Grid:
    from hushcount.donor.tables.parquet import as_cells

    columns = as_cells(frame, wanted.cells)
    return without_non_data(Grid(source, frame.columns, columns, wanted.layout, lambda row: f"row {row + 1}"))


_TOTALS = r"(?i)^(grand )?(totals?|sum|average|mean):?$"
_UNIT = (
    r"(?i)^([(\[].*[)\]]|-|%|units?|[km]?[gms]|lbs?|pounds|st(ones?)?|kilograms|bpm|min(utes)?|h(ours|rs?)?|sec(onds)?|y(ea)?rs?|steps|count|°?[cf]"
    r"|[ymd]{2,4}([-/.][ymd]{2,4}){2})$"
)
_DATE = r"\d[-/. ]\w+[-/., ]+\d"
_FOOT = 5


def without_non_data(grid: Grid) -> Grid:
    """Leave out units, totals, comments and repeated headings, with a notice, and empty rows."""
    if not grid.height or not all(cells.has_text_form for cells in grid.columns):
        return grid
    dates = _column_like(grid, _DATE)
    suspects = _suspects(grid, dates or _column_like(grid, r"\d"))
    found: dict[str, list[int]] = {kind: [] for kind in ("empty", "repeated headings", "units", "totals", "a comment")}
    for row, *cells in zip(suspects, *(cells.texts(suspects) for cells in grid.columns), strict=True):
        texts = tuple((cell or "").strip() for cell in cells)
        if kind := _non_data(grid, row, texts, dated=dates is not None):
            found[kind].append(row)
            if kind == "units":
                grid = replace(grid, units=tuple(text or None for text in texts))
    for kind, rows in found.items():
        if rows and kind != "empty":
            more = f" and {len(rows) - 1:,} more" if rows[1:] else ""
            notice(f"{grid.source}: skipped {grid.place(rows[0])}{more} ({kind})")
    return grid.without(sorted(row for rows in found.values() for row in rows))


def _non_data(grid: Grid, row: int, texts: tuple[str, ...], dated: bool) -> str | None:
    """With no dates to go by, a row that says "Total" or "M" may well be data."""
    filled = list(filter(None, texts))
    if not filled or len(texts) == 1:
        return None if filled else "empty"
    if all(text.strip("\ufeff").lower() == heading.lower() for text, heading in zip(texts, grid.headings, strict=True)):
        return "repeated headings"
    if dated and row == 0 and all(re.match(_UNIT, text) for text in filled):
        return "units"
    if dated and re.match(_TOTALS, filled[0]):
        return "totals"
    return "a comment" if len(filled) == 1 and re.match(r"```|#\s", filled[0]) else None


def _column_like(grid: Grid, pattern: str) -> Cells | None:
    for cells in grid.columns:
        head = cells.head(20) if cells.kind == TEXT else []
        if head and sum(bool(re.search(pattern, (cell or "")[:40])) for cell in head) * 2 >= len(head):
            return cells
    return None


def _suspects(grid: Grid, usually_digits: Cells | None) -> list[int]:
    """The few rows that need a closer look."""
    # Where a typed column has a value in every row, only totals at the foot can be out of place.
    if any(cells.kind != TEXT and not cells.blanks() for cells in grid.columns):
        foot = range(grid.height)[-_FOOT:]
        texts = usually_digits.texts(foot) if usually_digits else [None] * len(foot)
        return [row for row, text in zip(foot, texts, strict=True) if not re.search("[0-9]", text or "")]
    if usually_digits:
        return usually_digits.rows_without_digits()
    typed = next((cells for cells in grid.columns if cells.kind != TEXT), None)
    return typed.as_text().rows_like(r"\S", found=False) if typed else list(range(grid.height))


_HEAD_BYTES = 1 << 18
csv.field_size_limit(2**31 - 1)  # A long note is no fault, and `limits` bounds the whole.


def decode(source: str, data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8-sig")
    except LookupError:
        raise HushcountError(f"{encoding!r} is not an encoding; try cp1252 or utf-16") from None
    except UnicodeError:
        raise NoTable(
            f"{source} is not {encoding or 'UTF-8'} text",
            f"save it as CSV UTF-8, or {how_to_set('encoding', 'cp1252, utf-16 or the like')}",
        ) from None


def read_delimited(
    source: str, content: bytes | Path, wanted: Wanted, lines_above: int = 0, packed: int | None = None
) -> Grid:
    """`lines_above` counts the lines of the file that come before `content`. `packed` is its compressed size."""
    if wanted.layout.encoding:
        content = decode(source, _bytes(content), wanted.layout.encoding).encode()
    if b"\r" in _bytes(content, _HEAD_BYTES).replace(b"\r\n", b"")[:-1]:
        content = _bytes(content).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start = _bytes(content, _HEAD_BYTES)
    is_large = len(start) == _HEAD_BYTES
    head = decode(source, start[: start.rfind(b"\n") + 1 or None] if is_large else start, None)
    if "\0" in head:
        raise NoTable(f"{source} is not a table that can be read", "save it as CSV UTF-8, Parquet or xlsx")
    separator, headings, skipped = _find_headings(source, head, wanted)
    # A short line is filled out with empty cells, so a small file could make a huge table.
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    with _open(content) as stream:
        lines = sum(map(wanted.cells.count_lines, iter(lambda: stream.read(_HEAD_BYTES), b"")))
    limits.check_shape(source, lines, len(headings), packed or size)
    limits.check_density(source, lines * len(headings), size)

    is_plain = f'{separator} "' not in head  # Only the csv module takes a quote that follows a space for one.
    columns = wanted.cells.parse_csv(content, separator, skipped, len(headings)) if is_plain else None
    columns = columns or _parse(source, _bytes(content), separator, skipped, len(headings), lines_above, wanted)

    def place(row: int) -> str:
        broken = (text for cells in columns for text in cells.texts([at for at in cells.rows_like("\n") if at < row]))
        breaks = sum(text.count("\n") for text in broken)
        return f"line {lines_above + skipped + row + 1 + breaks}"

    return Grid(source, headings, columns, wanted.layout, place, point_is_decimal=separator == ",", is_csv=True)


def _open(content: bytes | Path) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _bytes(content: bytes | Path, most: int = -1) -> bytes:
    with _open(content) as stream:
        return stream.read(most)


def _find_headings(source: str, head: str, wanted: Wanted) -> tuple[str, list[str], int]:
    """The separator, the headings, and how many lines come before the first row of data."""
    dialects = []
    for separator in [separator for separator in SEPARATORS if separator in head] or ",":
        reader = csv.reader(io.StringIO(head, newline="\n"), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(row, reader.line_num) for row in islice(reader, ROWS_SEARCHED)]
        except csv.Error:
            continue
        at, score = wanted.heading_row([row for row, _ in rows])
        if any(score):
            dialects.append((score, separator, *rows[at]))
    if not dialects:
        problem = "has no row of headings" if head.strip(SEPARATORS + ' \r\n"') else "is empty"
        raise HushcountError(f"{source} {problem}; give a table with headings and rows")
    _, separator, headings, skipped = max(dialects, key=lambda dialect: dialect[0])
    return separator, [without_apostrophe(heading).strip() for heading in headings], skipped


def _parse(
    source: str, data: bytes, separator: str, skipped: int, width: int, lines_above: int, wanted: Wanted
) -> list[Cells]:
    """Allows spare separators, and names a line that is wrong."""
    decode(source, data, None)
    lines = map(bytes.decode, islice(io.BytesIO(data), skipped, None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    too_long: list[str] = []

    def rows() -> Iterator[list[str]]:
        line = lines_above + skipped + 1
        try:
            for row in reader:
                if len(row) > width and any(cell.strip() for cell in row[width:]):
                    too_long.append(
                        f"line {line}: {len(row)} cells under {width} headings; "
                        f"put quotes around a value that holds {separator!r}"
                    )
                    if not wanted.lenient:
                        raise HushcountError(f"{source}, {too_long[0]}")
                    row = []
                yield row if len(row) == width else row[:width] + [""] * (width - len(row))
                line = lines_above + skipped + reader.line_num + 1
        except csv.Error as error:
            raise HushcountError(f"{source}, line {line}: {error}; check the quotes on that line") from None

    columns: list[list[str | None]] = [[] for _ in range(width)]
    remaining = rows()
    while batch := list(islice(remaining, 500)):
        for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
            column += [cell or None for cell in cells]
    if too_long:
        notice(f"{source}: rows with too many cells are left out: {len(too_long):,}. The first is at {too_long[0]}")
    return list(map(wanted.cells.of_texts, columns))
