"""Excel workbooks. This loads Polars, so import it late."""

import io
import zipfile

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.tables import limits
from hushcount.donor.tables.grid import Grid, NoTable, shown
from hushcount.donor.tables.layout import ROWS_SEARCHED, Wanted, how_to_set
from hushcount.donor.tables.parquet import as_cells
from hushcount.donor.tables.sheets import load_sheets

_MAX_CELLS = 50_000_000
# Reading a full sheet takes about 20 times the size of its file.
_MIN_MEMORY, _MEMORY_PER_BYTE = 160 * limits.MB, 200


def read_workbook(source: str, data: bytes, wanted: Wanted, packed: int) -> Grid:
    """Read the sheet that the layout names, or the only one that has the wanted columns."""
    if data.startswith(b"PK"):
        _check_archive(source, data, packed)
    try:
        book = load_sheets(data, wanted.layout.sheet, _MIN_MEMORY + _MEMORY_PER_BYTE * packed)
    except MemoryError:
        raise HushcountError(
            f"{source} is over the limit of memory for a workbook of its size; "
            "delete any stray cell far from the table, or save the sheet as CSV"
        ) from None
    if isinstance(book, str):
        raise HushcountError(f"{source} cannot be read as a workbook ({book}); save it again as xlsx or CSV")
    if wanted.layout.sheet not in (None, *book):
        raise HushcountError(f"{source} has no sheet {shown(wanted.layout.sheet)}", _choose(list(book)))
    sheets = {name: cells for name, cells in book.items() if cells is not None}
    for cells in sheets.values():
        limits.check_shape(source, *cells.shape, packed, _MAX_CELLS)

    found = {name: wanted.heading_row(cells.head(ROWS_SEARCHED).fill_null("").rows()) for name, cells in sheets.items()}
    matches = {name: score[0] for name, (_, score) in found.items() if any(score)}
    if not matches:
        raise HushcountError(f"{source} is empty; give a table with headings and rows")
    best = [name for name, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise HushcountError(f"{source} has several sheets that could be the table", _choose(best))
    cells, at = sheets[best[0]], found[best[0]][0]
    headings = [(heading or "").strip() for heading in cells.row(at)]
    # A cell that holds only a time of day is a moment on the spreadsheet's day zero.
    body = cells.slice(at + 1).select(pl.all().str.strip_prefix("1899-12-31 "))
    return Grid(source, headings, as_cells(body, wanted.cells), wanted.layout, lambda row: f"row {at + row + 2}")


def _choose(names: list[str]) -> str:
    return how_to_set("sheet", " or ".join(map(shown, names[:10])))


def _check_archive(source: str, data: bytes, packed: int) -> None:
    with limits.unpacking(source), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise NoTable(f"{source} is an archive", "unpack it, or read an export with `hushcount import`")
        limits.check_zip(source, members, packed)
        limits.check_size(source, sum(member.file_size for member in members))
