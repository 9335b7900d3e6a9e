"""CSV and its relatives: any common separator and line end, with or without titles above the headings."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.spellings import SEPARATORS
from hushcount.donor.tables import limits
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import Grid, without_apostrophe
from hushcount.donor.tables.layout import ROWS_SEARCHED, Wanted, how_to_set

_HEAD_BYTES = 1 << 18
csv.field_size_limit(2**31 - 1)  # A long note is no fault, and `limits` bounds the whole.


def decode(source: str, data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8-sig")
    except LookupError:
        raise HushcountError(f"{encoding!r} is not an encoding; try cp1252 or utf-16") from None
    except UnicodeError:
        raise HushcountError(
            f"{source} is not {encoding or 'UTF-8'} text; save it as CSV UTF-8, "
            f"or {how_to_set('encoding', 'cp1252, utf-16 or the like')}"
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
        raise HushcountError(f"{source} is not a table that can be read; save it as CSV UTF-8, Parquet or xlsx")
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
