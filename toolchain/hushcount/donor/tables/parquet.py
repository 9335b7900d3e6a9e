"""Parquet files, in which a few bytes can stand for any number of rows. This loads Polars, so import it late."""

import base64
import io
import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO

import polars as pl
from flatbuffers.table import Table

from hushcount.base import parquet_footer
from hushcount.base.errors import HushcountError
from hushcount.base.parquet_footer import Footer, Struct, read_footer, read_struct
from hushcount.donor.tables import limits
from hushcount.donor.tables.cells import NUMBERS, TEXT, TYPED, Cells
from hushcount.donor.tables.stamps import DAYS

DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, struct.error, *parquet_footer.DAMAGE)
# Fields of these structs in parquet.thrift: SchemaElement, RowGroup, ColumnChunk, ColumnMetaData and PageHeader.
_WIDTH, _NAME, _CHILDREN = 2, 4, 5
_CHUNKS, _ROWS = 1, 3
_ABOUT_CHUNK = 3
_CHUNK_BYTES, _FIRST_DATA_PAGE, _DICTIONARY_PAGE = 7, 9, 11
_UNPACKED, _PACKED = 2, 3
_VALUES, _ENCODING_IN = 1, {5: 2, 7: 2, 8: 4}  # By the field for each kind of page.
_DELTA_ENCODINGS = (5, 6, 7)
_MAX_NESTED = 500
_MAX_SCHEMA_BYTES = 32 * limits.MB
_FIELD_BYTES = 1000  # More than Polars keeps for a field, and still room for the most columns.


def has_text_form(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Binary, pl.Object, pl.Duration)


def kind_of(dtype: pl.DataType) -> str:
    if not has_text_form(dtype):
        return str(dtype)
    return TEXT if dtype == pl.String else NUMBERS if dtype.is_numeric() else TYPED


def as_text(cells: pl.Series) -> pl.Series:
    """Typed cells, as a CSV would have them."""
    if not has_text_form(cells.dtype):
        return pl.Series(dtype=pl.String).clear(len(cells))
    if cells.dtype.is_float():
        return cells.cast(pl.String).str.strip_suffix(".0").replace("NaN", "")
    if cells.dtype in (pl.Date, pl.Datetime):  # One that is far from our times has no spelling but its number.
        is_usual = cells.cast(pl.Date).to_physical().is_between(DAYS[0], DAYS[-1])
        usual = pl.select(pl.when(is_usual).then(cells)).to_series()
        return usual.cast(pl.String).fill_null(cells.to_physical().cast(pl.String))
    return cells.cast(pl.String)


def as_cells(frame: pl.DataFrame, kept_in: type[Cells]) -> list[Cells]:
    """Its columns. The subclass for large tables takes them as they are."""
    return [Cells(as_text(x).to_list(), kind_of(x.dtype)) if kept_in is Cells else kept_in(x) for x in frame]


def read_parquet(source: str, content: Path | bytes, packed: int) -> pl.DataFrame:
    """Columns that no command could use, such as lists, are not read and come back empty."""
    try:
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
            rows, _ = check_sizes(source, stream, read_footer(stream), packed, limits.MAX_CELLS_PER_BYTE)
        table = pl.scan_parquet(content, glob=False, hive_partitioning=False)
        schema = table.collect_schema()
        limits.check_shape(source, rows, len(schema), packed)
        unusable = {name: dtype for name, dtype in schema.items() if not has_text_form(dtype)}
        frame = table.drop(pl.selectors.by_name(unusable)).collect()
    except DAMAGE as error:
        raise HushcountError(f"{source} is a damaged Parquet file ({error}); write or copy it again") from None
    limits.check_expansion(source, packed, long_value_bytes(frame))
    empty = (
        pl.Series(name, dtype=pl.List(pl.Null) if dtype.is_nested() else dtype).clear(frame.height)
        for name, dtype in unusable.items()
    )
    return frame.hstack(list(empty))[schema.names()]


def long_value_bytes(frame: pl.DataFrame) -> int:
    """Rows share one copy of a text as they are read, but not once they are worked on."""
    total = 0
    for column in frame:
        if column.dtype in (pl.Categorical, pl.Enum):
            lengths = column.cat.len_bytes()
        elif column.dtype in (pl.String, pl.Binary):
            lengths = column.str.len_bytes() if column.dtype == pl.String else column.bin.size()
        else:
            continue
        total += int(lengths.filter(lengths > 100).cast(pl.Int64).sum())
    return total


def check_sizes(source: str, stream: IO[bytes], footer: Footer, packed: int, cells_per_byte: int) -> tuple[int, int]:
    """Refuse a file that would take far more memory than its size, before Polars sees it.

    The footer's totals may be false, so each page's own header is read too. Returns the rows, and the bytes of all
    pages. Damage raises one of `DAMAGE`.
    """
    _check_schema(source, footer, packed)
    chunks = [[chunk[_ABOUT_CHUNK] for chunk in group[_CHUNKS]] for group in footer.row_groups]
    if sum(abs(chunk[_CHUNK_BYTES]) for group in chunks for chunk in group) > stream.seek(0, io.SEEK_END):
        raise OSError("its columns overlap")
    rows = sum(abs(group[_ROWS]) for group in footer.row_groups)
    values = unpacked = 0
    for page in (page for group in chunks for chunk in group for page in _pages(stream, chunk)):
        unpacked += abs(page[_UNPACKED])
        for kind in page.keys() & _ENCODING_IN.keys():
            values += abs(page[kind][_VALUES])
            # These keep a further count inside the compressed page, where it cannot be checked.
            if page[kind][_ENCODING_IN[kind]] in _DELTA_ENCODINGS:
                raise HushcountError(
                    f"{source} has Parquet's delta encoding, whose size cannot be told before it is read; "
                    "if you trust it, write it again with Polars or pandas"
                )
    limits.check_density(source, max(values, rows * max(map(len, chunks), default=0)), cells_per_byte * packed)
    # A value of fixed width takes all of it, even if it is null.
    widths = sum(abs(element.get(_WIDTH, 0)) for element in footer.schema)
    limits.check_expansion(source, packed, unpacked + rows * widths)
    return rows, unpacked


def _pages(stream: IO[bytes], chunk: Struct) -> Iterator[Struct]:
    start = chunk.get(_DICTIONARY_PAGE) or chunk[_FIRST_DATA_PAGE]
    stream.seek(start)
    while stream.tell() < start + chunk[_CHUNK_BYTES]:
        yield (page := read_struct(stream))
        stream.seek(abs(page[_PACKED]), io.SEEK_CUR)


def _check_schema(source: str, footer: Footer, packed: int) -> None:
    """Polars copies the names above a nested column into it, and builds a copy of the schema that Arrow adds."""
    nested = [element[_NAME] for element in footer.schema if element.get(_CHILDREN)]
    if len(nested) > _MAX_NESTED:
        raise HushcountError(f"{source} has over the limit of {_MAX_NESTED} lists and structs; keep those you need")
    limits.check_expansion(source, packed, sum(map(len, nested)) * len(footer.schema))
    _check_arrow_schema(footer.metadata.get("ARROW:schema", ""))


@lru_cache(1)  # Thousands of donors' files have the same one.
def _check_arrow_schema(encoded: str) -> None:
    """Any number of a flatbuffer's fields may point to one child or one text. Slots are those of Arrow's Schema.fbs."""

    def one(table: Table, slot: int) -> Table:
        return Table(table.Bytes, table.Indirect(table.Pos + table.Offset(4 + 2 * slot)))

    def length(table: Table, slot: int) -> int:
        return table.VectorLen(at) if (at := table.Offset(4 + 2 * slot)) else 0

    def many(table: Table, slot: int) -> Iterator[Table]:
        for item in range(length(table, slot)):
            yield Table(table.Bytes, table.Indirect(table.Vector(table.Offset(4 + 2 * slot)) + 4 * item))

    def sizes(table: Table, children: int, metadata: int) -> Iterator[int]:
        yield from (_FIELD_BYTES + length(pair, 0) + length(pair, 1) for pair in many(table, metadata))
        for field in many(table, children):
            is_timestamp = field.Bytes[field.Pos + field.Offset(8)] == 10
            yield _FIELD_BYTES + length(field, 0) + (length(one(field, 3), 1) if is_timestamp else 0)
            yield from sizes(field, children=5, metadata=6)

    if not (content := base64.b64decode(encoded)):
        return
    message, total = Table(content, 0), 0
    message.Pos = message.Indirect(8 if content.startswith(b"\xff" * 4) else 0)
    for size in sizes(one(message, 2), children=1, metadata=2):
        if (total := total + size) > _MAX_SCHEMA_BYTES:
            raise OSError("its schema is far too large")
