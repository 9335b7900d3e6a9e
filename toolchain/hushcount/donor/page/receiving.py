"""The files that a donor hands to `donate`, as one request: a line of JSON that lists them, then their contents."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.notices import progress
from hushcount.donor.exports.members import MAX_FILES, MAX_STREAM
from hushcount.donor.tables.limits import MB

_MAX_LIST_BYTES = 64 * MB
# What Windows refuses in a name or takes for a device, and a name of dots alone, which would leave the folder.
_UNSAFE = re.compile(r'(?i)[\x00-\x1f<>:"\\|?*]|[. ]+$|^$|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))')


class _File(BaseModel):
    path: str = Field(max_length=1000)
    size: int = Field(ge=0)
    modified: float = Field(ge=0, lt=2**32)  # seconds since 1970


def receive(body: Iterator[bytes], folder: Path) -> list[Path]:
    """Write the files into `folder`. Returns what was dropped: files and whole folders."""
    listed, body = _split_list(body)
    total = sum(file.size for file in listed)
    if not listed:
        raise HushcountError("there is no file in it")
    if len(listed) > MAX_FILES or total > MAX_STREAM:
        raise HushcountError(f"it is over {MAX_FILES:,} files or {MAX_STREAM // MB // 1024} GB")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if total > shutil.disk_usage(folder).free:
        raise HushcountError(f"this computer needs {total / 1e9:.1f} GB free for a moment; make some room")

    rest = memoryview(b"")
    with progress("Receiving your export", total) as advance:
        for file in listed:
            path, lacking = folder.joinpath(*(_UNSAFE.sub("_", part) for part in file.path.split("/"))), file.size
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as stream:
                while lacking:
                    rest = rest or memoryview(next(body, b""))
                    if not rest:
                        raise HushcountError("it did not arrive whole; add it again")
                    written = stream.write(rest[:lacking])
                    rest, lacking = rest[written:], lacking - written
                    advance(written)
            os.utime(path, (file.modified, file.modified))  # Of two downloads, the newer one counts.
    return sorted(folder.iterdir())


def _split_list(body: Iterator[bytes]) -> tuple[list[_File], Iterator[bytes]]:
    head = bytearray()
    for chunk in body:
        head += chunk
        if b"\n" in chunk or len(head) > _MAX_LIST_BYTES:
            break
    line, _, rest = head.partition(b"\n")
    try:
        return TypeAdapter(list[_File]).validate_json(line), filter(None, itertools.chain([bytes(rest)], body))
    except ValidationError:
        raise HushcountError("it did not arrive whole; add it again") from None
