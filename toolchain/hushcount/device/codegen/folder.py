"""The C folder of a study or of one model, with the host's answers for its kernels."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushcount import compiler
from hushcount.base import native
from hushcount.boards import Board, Chip
from hushcount.core.lock import Lock
from hushcount.device.codegen import fit
from hushcount.device.codegen.kernels import benchmarks
from hushcount.device.codegen.program import Kernel, Program
from hushcount.device.codegen.sources import study_sources
from hushcount.device.codegen.tables import name_hash

_MODEL_SAMPLES = 32


def study_program(lock: Lock, models: Path, board: Chip, flash_budget: int | None = None) -> Program:
    sources = study_sources(lock, models, board, flash_budget)
    host = native.load(study_sources(lock, models, None))
    kernels = tuple(_kernel(host, b.title, symbol, b.inputs, b.out_size) for symbol, (_, b) in benchmarks(lock).items())
    return Program(sources, kernels, has_study=True, study_name=name_hash(lock))


def model_program(models: Mapping[str, Path], board: Board, inputs: NDArray[np.int8] | None = None) -> Program:
    """`.tflite` files by the name to show, with the same `inputs` for all, or else seeded random ones."""
    networks = {f"model{number}": compiler.read_model(path.read_bytes()) for number, path in enumerate(models.values())}
    try:
        sources = compiler.generate(networks, board, fit.beside_the_firmware(board)).files
    except compiler.OverBudget as error:
        raise fit.TooBig(f"the model does not fit the {board.name}: {error}") from None
    host = native.load(compiler.generate(networks, None).files)
    kernels = []
    for name, (symbol, network) in zip(models, networks.items(), strict=True):
        random = np.random.default_rng(0).integers(-128, 128, (_MODEL_SAMPLES, network.input_size), np.int8)
        rows = tuple(row.tobytes() for row in (random if inputs is None else inputs))
        kernels.append(_kernel(host, name, f"{symbol}_infer", rows, network.output_size))
    return Program(sources, tuple(kernels))


def _kernel(host: native.Library, name: str, symbol: str, inputs: tuple[bytes, ...], out_size: int) -> Kernel:
    def run(data: bytes) -> bytes:
        getattr(host, symbol)(bytearray(data), out := bytearray(out_size))
        return bytes(out)

    return Kernel(name, symbol, len(inputs[0]), out_size, inputs, tuple(map(run, inputs)))
