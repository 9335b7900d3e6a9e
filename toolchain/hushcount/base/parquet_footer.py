"""A Parquet file's footer. Polars does not tell the sizes in it, and reserves whatever memory they ask for.

Fields have the numbers that parquet.thrift gives them.
"""

import io
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

Struct = dict[int, Any]
DAMAGE = (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Footer:
    schema: list[Struct]
    row_groups: list[Struct]
    names: list[str]  # of the columns, and of any fields inside them
    metadata: dict[str, str]


def read_footer(stream: IO[bytes]) -> Footer:
    """Raises one of `DAMAGE` if it cannot be read."""
    end = stream.seek(0, io.SEEK_END) - 8
    stream.seek(max(end, 0))
    length = int.from_bytes(stream.read(4), "little")
    if stream.read(4) != b"PAR1" or length > end:
        raise OSError("its end is missing")
    stream.seek(end - length)
    return _parse(stream.read(length))


@lru_cache(1)  # A file is asked what it is, and then read.
def _parse(content: bytes) -> Footer:
    fields = read_struct(io.BytesIO(content))
    names = [element[4].decode() for element in fields[2][1:]]
    texts = ((pair[1], pair[2]) for pair in fields.get(5, ()) if 2 in pair)
    return Footer(fields[2], fields[4], names, {key.decode(): text.decode(errors="replace") for key, text in texts})


def footer_of(path: Path) -> Footer | None:
    """None unless it is a whole Parquet file."""
    with path.open("rb") as stream:
        try:
            return read_footer(stream)
        except DAMAGE:
            return None


def read_struct(stream: IO[bytes]) -> Struct:
    """Fields by number, in Thrift's compact protocol."""
    fields, number = {}, 0
    while header := stream.read(1)[0]:
        number = number + (header >> 4) if header >> 4 else _value(stream, 4)
        fields[number] = _value(stream, header & 15) if header & 15 > 2 else None  # 1 and 2 are true and false.
    return fields


def _value(stream: IO[bytes], kind: int) -> Any:
    match kind:
        case 1 | 2 | 3:
            return stream.read(1)[0]
        case 4 | 5 | 6:
            zigzag = _varint(stream)
            return (zigzag >> 1) ^ -(zigzag & 1)
        case 7:
            return stream.read(7), stream.read(1)[0]
        case 8:
            return stream.read(_varint(stream) & 0x7FFF_FFFF)
        case 9 | 10:
            header = stream.read(1)[0]
            return [_value(stream, header & 15) for _ in range(header >> 4 if header < 0xF0 else _varint(stream))]
        case 12:
            return read_struct(stream)
    raise OSError("a header cannot be read")


def _varint(stream: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number
