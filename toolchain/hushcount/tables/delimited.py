"""CSV and its relatives: any common separator and line end, with or without titles above the headings."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from itertools import islice

import polars as pl

from hushcount.errors import HushcountError
from hushcount.tables import formulas, limits
from hushcount.tables.grid import Grid
from hushcount.tables.headings import ROWS_SEARCHED, Wanted, locate
from hushcount.tables.layout import how_to_set

SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 18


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


def read_delimited(source: str, data: bytes, wanted: Wanted, lines_above: int = 0) -> Grid:
    """`lines_above` counts the lines of the file that come before `data`."""
    if wanted.layout.encoding:
        data = decode(source, data, wanted.layout.encoding).encode()
    data = data.removeprefix(b"\xef\xbb\xbf")
    if b"\r" in data[:_HEAD_BYTES].replace(b"\r\n", b"")[:-1]:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    head = decode(
        source, data[: data.rfind(b"\n", 0, _HEAD_BYTES) + 1 or None] if len(data) > _HEAD_BYTES else data, None
    )
    if "\0" in head:
        raise HushcountError(f"{source} is not a table that can be read; save it as CSV UTF-8, Parquet or xlsx")
    separator, headings, skipped = _find_headings(source, head, wanted)
    limits.check_shape(
        source, data.count(b"\n") if len(data) * len(headings) > 10 * limits.MOST_CELLS else 0, len(headings)
    )

    point_is_decimal = separator == "," and wanted.layout.decimal != ","
    schemas: list[list[type[pl.DataType]]] = [[pl.String] * len(headings)]
    if point_is_decimal:
        schemas.insert(0, _types(source, headings, wanted))
    if f'{separator} "' in head:
        schemas = []  # Polars would keep a quote that follows a space.
    for types in schemas:
        if (cells := _parse_quickly(data, separator, skipped, types)) is not None:
            break
    else:
        cells = _parse_slowly(source, data, separator, skipped, len(headings), lines_above)

    def place(row: int) -> str:
        breaks = cells.head(row).select(pl.col(pl.String).str.count_matches("\n").sum())
        return f"line {lines_above + skipped + row + 1 + sum(column.sum() for column in breaks)}"

    return Grid(source, headings, cells, wanted.layout, place, point_is_decimal, is_csv=True)


def _find_headings(source: str, head: str, wanted: Wanted) -> tuple[str, list[str], int]:
    """The separator, the headings, and how many lines come before the first row of data."""
    readings = []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(row, reader.line_num) for row in islice(reader, ROWS_SEARCHED)]
        except csv.Error:
            continue
        at, score = wanted.heading_row([row for row, _ in rows])
        if any(score):
            readings.append((score, separator, *rows[at]))
    if not readings:
        problem = "has no row of headings" if head.strip(SEPARATORS + ' \r\n"') else "is empty"
        raise HushcountError(f"{source} {problem}; give a table with headings and rows")
    _, separator, headings, skipped = max(readings, key=lambda reading: reading[0])
    return separator, formulas.restore(pl.Series(headings)).str.strip_chars().to_list(), skipped


def _types(source: str, headings: list[str], wanted: Wanted) -> list[type[pl.DataType]]:
    types: list[type[pl.DataType]] = [pl.Float64 if wanted.others_are_numbers else pl.String] * len(headings)
    layout = wanted.layout
    for name in wanted.names:
        if (position := locate(source, headings, name, layout)) is not None:
            types[position] = pl.Float64 if name in wanted.numbers else pl.String
    return [pl.String] * len(headings) if layout.missing or layout.values else types


def _parse_quickly(data: bytes, separator: str, skipped: int, types: list[type[pl.DataType]]) -> pl.DataFrame | None:
    schema = {f"column_{at}": dtype for at, dtype in enumerate(types)}
    try:
        # Unused columns are parsed too. Otherwise a row with too many cells, and so shifted values, would pass.
        return pl.read_csv(data, has_header=False, separator=separator, skip_lines=skipped, schema=schema)
    except pl.exceptions.PolarsError:
        return None


def _parse_slowly(source: str, data: bytes, separator: str, skipped: int, width: int, lines_above: int) -> pl.DataFrame:
    """Read what Polars will not (stray quotes, spare separators), or name the line that is wrong."""
    lines = io.StringIO(decode(source, data, None))
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)

    def rows() -> Iterator[list[str]]:
        line = lines_above + skipped + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row[width:]):
                    raise HushcountError(
                        f"{source}, line {line}: {len(row)} cells under {width} headings; "
                        f"put quotes around a value that holds {separator!r}"
                    )
                yield row[:width] + [""] * (width - len(row))
                line = lines_above + skipped + reader.line_num + 1
        except csv.Error as error:
            raise HushcountError(f"{source}, line {line}: {error}; check the quotes on that line") from None

    schema = {f"column_{at}": pl.String for at in range(width)}
    parts, remaining = [pl.DataFrame(schema=schema)], rows()
    while batch := list(islice(remaining, 50_000)):
        parts.append(pl.DataFrame(batch, schema=schema, orient="row"))
    return pl.concat(parts)
