"""What `build` hands to the firmware: C files, and the kernels that can be timed and checked on a board."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushcount import compiler
from hushcount.base import native
from hushcount.boards import Board, Chip
from hushcount.core.device import TooBig
from hushcount.core.lock import Lock
from hushcount.core.tables import name_hash
from hushcount.device.codegen.sources import render, study_sources

_MODEL_SAMPLES = 32


@dataclass(frozen=True)
class Kernel:
    """A pure C function `void symbol(const uint8_t *in, uint8_t *out)`, with the host's answers to some inputs."""

    name: str
    symbol: str
    in_size: int
    out_size: int
    inputs: tuple[bytes, ...]
    expected: tuple[bytes, ...]


@dataclass(frozen=True)
class Program:
    files: Mapping[str, str]  # a flat folder: name to text
    kernels: tuple[Kernel, ...] = ()
    has_study: bool = False
    study_name: int = 0  # what a device files the study's budget under


@dataclass(frozen=True)
class Benchmark:
    """A pure function that a board can time and compare with the host."""

    title: str
    suffix: str  # of its C name
    body: str  # C statements, with `measure`, `in` and `out` in scope
    out_size: int
    inputs: tuple[bytes, ...]


def program_of(
    lock: Lock, models: Path, board: Chip, flash_budget: int | None, benchmarks: Mapping[str, tuple[int, Benchmark]]
) -> Program:
    """`benchmarks` go by their C names, each with its measure's number."""
    wrappers = render("hc_kernels.h", kernels=benchmarks) | render("hc_kernels.c", kernels=benchmarks)
    sources = study_sources(lock, models, board, flash_budget) | wrappers
    host = native.load(study_sources(lock, models, None) | wrappers)
    kernels = tuple(_kernel(host, b.title, symbol, b.inputs, b.out_size) for symbol, (_, b) in benchmarks.items())
    return Program(sources, kernels, has_study=True, study_name=name_hash(lock))


def model_program(models: Mapping[str, Path], board: Board, inputs: NDArray[np.int8] | None = None) -> Program:
    """`.tflite` files by the name to show, with the same `inputs` for all, or else seeded random ones."""
    networks = {f"model{number}": compiler.read_model(path.read_bytes()) for number, path in enumerate(models.values())}
    try:
        sources = compiler.generate(networks, board, board.flash_bytes - board.firmware_bytes).files
    except compiler.OverBudget as error:
        raise TooBig(f"the model does not fit the {board.name}: {error}") from None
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
