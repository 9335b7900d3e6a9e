"""The folder of `.tflite` models, each named by its SHA-256."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hushcount.base import files
from hushcount.base.errors import MODEL_REMEDY, HushcountError

_MAX_BYTES = 1 << 20


def store_model(folder: Path, content: bytes) -> str:
    digest = hashlib.sha256(content).hexdigest()
    files.write(folder / f"{digest}.tflite", content)
    return digest


def stored_in(folder: Path) -> Callable[[str], bytes]:
    return partial(read_stored, folder)


def read_stored(folder: Path, digest: str) -> bytes:
    path = folder / f"{digest}.tflite"
    if not path.is_file():
        raise HushcountError(f"the model {path} is missing; {MODEL_REMEDY}")
    with path.open("rb") as stream:
        content = stream.read(_MAX_BYTES)
    if hashlib.sha256(content).hexdigest() != digest:
        raise HushcountError(f"{path} is not the model that the lock names; {MODEL_REMEDY}")
    return content
