"""Reading models and sample inputs from files, and writing a compiled folder."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushcount.base import licence, outputs
from hushcount.base.errors import HushcountError
from hushcount.compiler.folder import Folder
from hushcount.compiler.network import Network
from hushcount.compiler.operators import read_model
from hushcount.compiler.source import BANNER
from hushcount.compiler.tflite.flatbuffer import MAX_BYTES, ModelError

MAX_SAMPLES = 10_000


def load_model(path: Path) -> Network:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        return read_model(data)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def load_inputs(path: Path, network: Network) -> NDArray[np.int8]:
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise HushcountError(f"{path} is not a whole .npy array of numbers; save it with numpy.save") from error
    size = network.input_size
    dtype = "uint8" if network.inputs[0].unsigned else "int8"
    if rows.dtype != dtype or not rows.size or size not in (rows.size, np.prod(rows.shape[1:])):
        raise HushcountError(f"{path} holds {rows.dtype} of shape {rows.shape}; the model takes rows of {size} {dtype}")
    if rows.size > MAX_SAMPLES * size:
        raise HushcountError(f"{path} has more than {MAX_SAMPLES:,} rows; give a sample of them")
    return np.array(rows).view(np.int8).reshape(-1, size)


def save(folder: Folder, destination: Path) -> None:
    """A file of the same name is replaced only if the compiler wrote it."""
    generated = outputs.OutputKind("C that hushcount wrote", lambda path: BANNER.encode() in outputs.head(path)[:200])
    kernels = outputs.OutputKind("one of hushcount's kernels", lambda path: b"hc_mlp" in path.read_bytes().lower())
    kinds = {name: generated if text.startswith(BANNER) else kernels for name, text in folder.files.items()}
    outputs.write_folder(destination, licence.added_to(folder.files, destination), lambda n: kinds.get(n, licence.KIND))
