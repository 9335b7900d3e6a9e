"""The file in which an emulated board keeps its non-volatile memory: a line of text, then the bytes."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount.base import files
from hushcount.base.errors import HushcountError

if TYPE_CHECKING:
    from hushcount.device.image import Binary

HEADER_SIZE = 64
_NAME, _FORMAT = "hushcount-memory", 1


def prepare(path: Path, image: Binary) -> None:
    """Make `path` hold what the board's memory would once `image` is on it."""
    storage = image.board.storage
    kind = f"{_NAME} {_FORMAT} {image.board.name} "
    owner = hashlib.sha256(image.bin.read_bytes()).hexdigest()[:16] if storage.erased_by_new_image else ""
    header = f"{kind}{owner}".ljust(HEADER_SIZE - 1).encode() + b"\n"
    if path.exists():
        with path.open("rb") as file:
            found = file.read(HEADER_SIZE)
        if (stated := re.match(rf"{_NAME} ([0-9]+) ".encode(), found)) and (version := int(stated[1])) > _FORMAT:
            raise HushcountError(f"{path} has format {version}, and this release reads {_FORMAT}; upgrade hushcount")
        if not found.startswith(kind.encode()) or path.stat().st_size != HEADER_SIZE + storage.emulated_bytes:
            raise HushcountError(f"{path} is not the memory of an emulated {image.board.name}; name another file")
        if found == header:
            return
    files.write(path, header + bytes([storage.blank]) * storage.emulated_bytes, mode=0o600)
