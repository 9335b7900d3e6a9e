"""Excel workbooks."""

from __future__ import annotations

import io
import re
import zipfile

import fastexcel
import polars as pl

from hushcount.errors import HushcountError
from hushcount.tables import limits
from hushcount.tables.grid import Grid, shown
from hushcount.tables.headings import ROWS_SEARCHED, Wanted
from hushcount.tables.layout import how_to_set

_MOST_CELLS = 50_000_000


def read_workbook(source: str, data: bytes, wanted: Wanted) -> Grid:
    """Read the sheet that the layout names, or the only one that has the wanted columns."""
    if data.startswith(b"PK"):
        _check_size(source, data)
    try:
        book = fastexcel.read_excel(data)
        names = book.sheet_names
        if wanted.layout.sheet is not None:
            if wanted.layout.sheet not in names:
                raise HushcountError(f"{source} has no sheet {shown(wanted.layout.sheet)}; {_choose(names)}")
            names = [wanted.layout.sheet]
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars() for name in names
        }
    except fastexcel.FastExcelError as error:
        raise HushcountError(
            f"{source} cannot be read as a workbook ({str(error).splitlines()[0]}); save it again as xlsx or CSV"
        ) from None

    found = {name: wanted.heading_row(cells.head(ROWS_SEARCHED).fill_null("").rows()) for name, cells in sheets.items()}
    matches = {name: score[0] for name, (_, score) in found.items() if any(score)}
    if not matches:
        raise HushcountError(f"{source} is empty; give a table with headings and rows")
    best = [name for name, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise HushcountError(f"{source} has several sheets that could be the table; {_choose(best)}")
    cells, at = sheets[best[0]], found[best[0]][0]
    headings = [(heading or "").strip() for heading in cells.row(at)]
    # A cell that holds only a time of day is a moment on the spreadsheet's day zero.
    body = cells.slice(at + 1).select(pl.all().str.strip_prefix("1899-12-31 "))
    return Grid(source, headings, body, wanted.layout, lambda row: f"row {at + row + 2}")


def _choose(names: list[str]) -> str:
    return how_to_set("sheet", " or ".join(map(shown, names[:10])))


def _check_size(source: str, data: bytes) -> None:
    """A sheet is laid out in memory up to its farthest cell, however little lies between."""
    with limits.unpacking(source), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise HushcountError(f"{source} is an archive; unpack it, or read an export with `hushcount import`")
        limits.check_zip(source, members, len(data))
        limits.check_size(source, sum(member.file_size for member in members))
        for member in members:
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                continue
            rows, columns = 0, 26
            with archive.open(member) as sheet:
                while piece := sheet.read(16 * limits.MB):
                    rows = max([rows, *map(int, re.findall(rb'row r="(\d{1,12})"', piece))])
                    columns = max([columns, *map(_column_number, set(re.findall(rb' r="([A-Z]{2,9})', piece)))])
            limits.check_shape(source, rows, columns, _MOST_CELLS)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
