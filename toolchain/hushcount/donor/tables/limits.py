"""How large an input may be. Each limit is far above real use, and is checked before the work is done."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from hushcount.base.errors import HushcountError

try:  # Several times as fast, where it is installed.
    from isal.igzip import open as open_gzip
    from isal.isal_zlib import error as inflate_error
except ImportError:
    open_gzip, inflate_error = gzip.open, zlib.error  # type: ignore[assignment]

MB = 1 << 20
MAX_TABLE = 4096 * MB  # Tables are held in memory.
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
# Real exports shrink up to about 50 times. Deflate's own ceiling, which bombs reach, is about 1,030.
MAX_EXPANSION = 400
_ALWAYS_ALLOWED = 32 * MB
# Real tables take a byte or more a cell, even compressed. Empty or repeated cells can take none.
MAX_CELLS_PER_BYTE = 25
_CELLS_ALWAYS_ALLOWED = 8_000_000
_DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, inflate_error, EOFError, NotImplementedError, ValueError)


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED, MAX_EXPANSION * packed):
        raise HushcountError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which real data does not; "
            "if you trust it, unpack it, or save it as plain CSV"
        )


def check_size(name: str, size: int, limit: int = MAX_TABLE) -> None:
    if size > limit:
        raise HushcountError(f"{name} is over the limit of {limit // MB:,} MB; split it into smaller files")


def check_shape(name: str, rows: int, columns: int, packed: int, most_cells: int = MAX_CELLS) -> None:
    """`packed` is the size of the file as it was given."""
    if columns > MAX_COLUMNS:
        raise HushcountError(f"{name} has {columns:,} columns, over the limit of {MAX_COLUMNS:,}; keep those you need")
    if rows * columns > most_cells:
        raise HushcountError(
            f"{name} spans {rows:,} rows and {columns:,} columns, over the limit of {most_cells:,} cells; "
            "delete the empty or unused ones"
        )
    check_density(name, rows * columns, MAX_CELLS_PER_BYTE * packed)


def check_density(name: str, cells: int, likely: int) -> None:
    if cells > max(_CELLS_ALWAYS_ALLOWED, likely):
        raise HushcountError(
            f"{name} spans {cells:,} cells, over the limit for a file of its size, so nearly all are empty or alike; "
            "delete the unused rows and columns, or save it as plain CSV"
        )


@contextmanager
def unpacking(name: str) -> Iterator[None]:
    """Turn the many ways in which an archive can be broken into one refusal."""
    try:
        yield
    except _DAMAGE as error:  # type: ignore[misc]
        raise HushcountError(f"{name} is damaged or cut short ({error}); download or copy it again") from None


def gunzip(name: str, content: IO[bytes], packed: int) -> Iterator[bytes]:
    """The content of a gzip file in pieces, stopping as soon as it expands too fast."""
    size = 0
    with unpacking(name), open_gzip(content) as stream:
        while piece := stream.read(MB):
            size += len(piece)
            check_expansion(name, min(content.tell(), packed), size)
            yield piece


def gather(name: str, pieces: Iterator[bytes], limit: int = MAX_TABLE) -> bytes:
    kept, size = [], 0
    for piece in pieces:
        size += len(piece)
        check_size(name, size, limit)
        kept.append(piece)
    return b"".join(kept)


def check_zip(name: str, members: list[zipfile.ZipInfo], archive_size: int) -> None:
    """Check members by their stated sizes, past which `zipfile` does not read."""
    for member in members:
        if member.flag_bits & 1:
            raise HushcountError(f"{name} is protected by a password; unpack it and give the folder")
        # The other methods unpack a whole block at once, however large it turns out to be.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise HushcountError(f"{name} is packed by an unusual method; unpack it and give the folder")
        check_expansion(name, member.compress_size, member.file_size)
    check_expansion(name, archive_size, sum(member.file_size for member in members))
