"""What a compiled folder costs on a chip, counted in the emulator."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushcount import cortex
from hushcount.base.errors import HushcountError
from hushcount.boards import Board, Chip
from hushcount.compiler.folder import Folder
from hushcount.compiler.network import Network
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import deepest_call

_MAX_SAMPLES = 32
_WORK_TO_EMULATE = 1_000_000  # for each network, so that a large one gets fewer samples and `compile` stays quick
_CYCLES_TO_TRACE = 3_000_000  # Counting waits is slow.
_MAX_STACK = 1 << 20


class TooLarge(HushcountError):
    """The network cannot be emulated."""


@dataclass(frozen=True)
class Cost:
    inputs: int  # how many were tried
    mean_cycles: int
    most_cycles: int
    mean_cycles_with_waits: int | None  # for a board, unless the network is too long to trace
    stack_bytes: int  # the most seen, with the tuned kernels


@dataclass(frozen=True)
class Form:
    """Another choice of kernels, by the estimates that choose them."""

    flash_budget: int  # which gives it
    cycles: float  # as a share of the folder's


def sample_inputs(network: Network) -> NDArray[np.int8]:
    """Seeded inputs that scatter around a real zero, with three standard deviations to each half of their range."""
    rows = min(_MAX_SAMPLES, 1 + _WORK_TO_EMULATE // sum(step.work for step in network.steps))
    random, parts = np.random.default_rng(0), []
    for end in network.inputs:
        lowest = 0 if end.unsigned else -128
        spread = random.normal(end.zero_point, 256 / 6, (rows, end.size))
        parts.append(spread.round().clip(lowest, lowest + 255).astype(np.int64))
    return np.hstack(parts).astype(np.int8)


def measure(folder: Folder, board: Chip, inputs: Mapping[str, NDArray[np.int8]]) -> tuple[int, dict[str, Cost]]:
    """The folder's bytes of flash, and the cost of each named network on its rows of inputs. Needs the Arm GCC."""
    if folder.stack_bytes > _MAX_STACK:
        raise TooLarge(f"the emulator's stack holds {_MAX_STACK:,} bytes")
    elf = cortex.link(folder.files, board, [f"{name}_infer" for name in inputs])
    machine = cortex.Machine(elf, board, waits=False)
    tracer = cortex.Machine(elf, board) if isinstance(board, Board) else None
    costs = {}
    for name, rows in inputs.items():
        results = [machine.call(f"{name}_infer", row.tobytes()) for row in rows]
        mean = round(np.mean([result.cycles for result in results]))
        waited = None
        if tracer and mean <= _CYCLES_TO_TRACE:
            traced = [tracer.call(f"{name}_infer", row.tobytes()) for row in rows[: _CYCLES_TO_TRACE // mean]]
            waited = round(mean * sum(each.cycles_with_waits for each in traced) / sum(each.cycles for each in traced))
        most_cycles, stack_bytes = max(each.cycles for each in results), max(each.stack_bytes for each in results)
        costs[name] = Cost(len(results), mean, most_cycles, waited, stack_bytes)
    return machine.flash_bytes, costs


def builds(sources: Mapping[str, str], chip: Chip, roots: Sequence[str]) -> list[Elf]:
    """Linked in every way that the manual offers. The first has the tuned kernels, at -Os."""
    kernels = [[], ["-DHC_MLP_PORTABLE"]] if "hc_mlp.h" in sources else [[]]
    choices = [[level, *each, "-Wl,--emit-relocs"] for level in ("-Os", "-O2") for each in kernels]
    with ThreadPoolExecutor() as pool:
        return [Elf(each) for each in pool.map(lambda flags: cortex.link(sources, chip, roots, flags), choices)]


def stack_bytes(folder: Folder, chip: Chip) -> int:
    """Enough for any of the folder's networks, tuned or in plain C."""
    calls = [f"{name}_infer" for name in folder.plans]
    try:
        return max(deepest_call(elf, calls) for elf in builds(folder.files, chip, calls))
    except HushcountError:  # There is no Arm GCC, or the arena is too large to follow.
        return folder.stack_bytes


def other_forms(folder: Folder) -> dict[str, Form]:
    """The smallest and the fastest, where they differ from the folder's by 1% or more."""
    assert folder.choices
    cycles, forms = sum(pipeline.cycles for _, pipeline in folder.plans.values()), {}
    smallest, fastest = folder.choices.fastest(folder.choices.smallest_bytes()), folder.choices.fastest(math.inf)
    if smallest.flash_bytes <= 0.99 * folder.flash_bytes:
        forms["smallest"] = Form(smallest.flash_bytes, smallest.cycles / cycles)
    if fastest.cycles <= 0.99 * cycles:
        forms["fastest"] = Form(fastest.flash_bytes, fastest.cycles / cycles)
    return forms
