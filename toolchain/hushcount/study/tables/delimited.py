"""CSV and its relatives: any common separator and line end, with or without titles above the headings."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.study.tables import formulas, limits
from hushcount.study.tables.grid import COUNTS, Grid
from hushcount.study.tables.headings import ROWS_SEARCHED, Wanted, locate
from hushcount.study.tables.layout import how_to_set

SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 18

Types = Sequence[type[pl.DataType]]
Parser = Callable[[Types], pl.DataFrame | None]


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
    lines = _count_lines(content) if is_large else head.count("\n")
    limits.check_shape(source, lines, len(headings), packed or size)
    limits.check_density(source, lines * len(headings), size)

    cells = None
    if f'{separator} "' not in head:  # Polars would keep a quote that follows a space.
        parse = partial(_parse_with_polars, content, separator, skipped, f"{separator}NA" in head)
        if is_large:
            cells = _parse_typed(parse, _names_of_numbers(source, headings, wanted), head, separator, wanted)
        if cells is None:
            cells = parse([pl.String] * len(headings))
    if cells is None:
        cells = _parse_with_csv(source, _bytes(content), separator, skipped, len(headings), lines_above, wanted.lenient)

    def place(row: int) -> str:
        breaks = cells.head(row).select(pl.col(pl.String).str.count_matches("\n").sum())
        return f"line {lines_above + skipped + row + 1 + sum(column.sum() for column in breaks)}"

    return Grid(source, headings, cells, wanted.layout, place, point_is_decimal=separator == ",", is_csv=True)


def _open(content: bytes | Path) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _bytes(content: bytes | Path, most: int = -1) -> bytes:
    with _open(content) as stream:
        return stream.read(most)


def _count_lines(content: bytes | Path) -> int:
    """NumPy is several times as fast as `bytes.count`."""
    with _open(content) as stream:
        pieces = iter(lambda: stream.read(_HEAD_BYTES), b"")
        return sum(int(np.count_nonzero(np.frombuffer(piece, np.uint8) == 10)) for piece in pieces)


def _find_headings(source: str, head: str, wanted: Wanted) -> tuple[str, list[str], int]:
    """The separator, the headings, and how many lines come before the first row of data."""
    dialects = []
    for separator in [separator for separator in SEPARATORS if separator in head] or ",":
        reader = csv.reader(_lines(head), delimiter=separator, skipinitialspace=True)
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
    return separator, formulas.restore(pl.Series(headings)).str.strip_chars().to_list(), skipped


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _names_of_numbers(source: str, headings: list[str], wanted: Wanted) -> list[str | None]:
    """For each column that may go straight to numbers, its name. Those with codes need their text."""
    layout = wanted.layout
    names = [heading if wanted.others_are_numbers and not layout.values else None for heading in headings]
    for name in wanted.names:
        if (position := locate(source, headings, name, layout)) is not None:
            names[position] = name if name in wanted.numbers and name not in layout.values else None
    return [None] * len(headings) if layout.missing else names


def _plain_mark(head: str, separator: str, wanted: Wanted) -> str | None:
    """The decimal mark, if the user or the file's start leaves no doubt."""
    if wanted.layout.decimal:
        return wanted.layout.decimal
    start, end = f'[\\n{separator}"]-?', f'(?=[\\r\\n{separator}"])'
    marks = "." if separator == "," else ".,"
    proven = set(re.findall(rf"{start}\d+([{marks}])(?:\d\d?|\d{{4,}}){end}", head[:20_000]))
    return proven.pop() if len(proven) == 1 else None


def _parse_typed(
    parse: Parser, names: list[str | None], head: str, separator: str, wanted: Wanted
) -> pl.DataFrame | None:
    """Parse numbers as the file is read, which halves the time. Any unusual cell gives None, to be read as text."""
    mark = _plain_mark(head, separator, wanted)

    def dtype(name: str | None) -> type[pl.DataType]:
        if name is None:
            return pl.String
        if mark == ".":
            return pl.Float64
        if name in (*COUNTS, "age"):
            return pl.Int64
        if mark == ",":
            return pl.String
        return pl.Float64 if separator == "," else pl.Int64

    cells = parse(list(map(dtype, names))) if any(names) else None
    if cells is None or mark != ",":
        return cells
    # Polars' own `decimal_comma` would take the point in 9.412 for a decimal mark too.
    for column in compress(cells.get_columns(), names):
        if column.dtype == pl.String and not column.str.contains(".", literal=True).any():
            with suppress(pl.exceptions.InvalidOperationError):
                cells = cells.with_columns(column.str.replace(",", ".", literal=True).cast(pl.Float64))
    return cells


def _parse_with_polars(
    content: bytes | Path, separator: str, skipped: int, has_na: bool, types: Types
) -> pl.DataFrame | None:
    schema = {f"column_{at}": dtype for at, dtype in enumerate(types)}
    try:
        # Unused columns are parsed too. Otherwise a row with too many cells, and so shifted values, would pass.
        return pl.read_csv(
            content if isinstance(content, bytes) else content.resolve(),
            has_header=False,
            separator=separator,
            skip_lines=skipped,
            schema=schema,
            null_values={name: "NA" for name, dtype in schema.items() if has_na and dtype != pl.String} or None,
            glob=False,
        )
    except pl.exceptions.PolarsError:
        return None


def _parse_with_csv(
    source: str, data: bytes, separator: str, skipped: int, width: int, lines_above: int, lenient: bool
) -> pl.DataFrame:
    """Read what Polars will not (stray quotes, spare separators), or name the line that is wrong."""
    lines = _lines(decode(source, data, None))
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)

    too_long: list[str] = []

    def rows() -> Iterator[list[str]]:
        line = lines_above + skipped + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row[width:]):
                    too_long.append(
                        f"line {line}: {len(row)} cells under {width} headings; "
                        f"put quotes around a value that holds {separator!r}"
                    )
                    if not lenient:
                        raise HushcountError(f"{source}, {too_long[0]}")
                    row = []
                yield row[:width] + [""] * (width - len(row))
                line = lines_above + skipped + reader.line_num + 1
        except csv.Error as error:
            raise HushcountError(f"{source}, line {line}: {error}; check the quotes on that line") from None

    schema = {f"column_{at}": pl.String for at in range(width)}
    parts, remaining = [pl.DataFrame(schema=schema)], rows()
    while batch := list(islice(remaining, 50_000)):
        parts.append(pl.DataFrame(batch, schema=schema, orient="row"))
    if too_long:
        notice(f"{source}: rows with too many cells are left out: {len(too_long):,}. The first is at {too_long[0]}")
    return pl.concat(parts)
