"""What a compiled folder costs on a chip, counted in the emulator."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from hushcount import cortex
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.boards import Board, Chip
from hushcount.compiler.folder import Folder, stage_code
from hushcount.compiler.network import Network
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import deepest_call

Inputs = Mapping[str, NDArray[np.int8]]  # rows for each network
Stream = tuple[NDArray[np.int8], NDArray[np.int8]]  # the steps that fill a window, and those that are counted
_MAX_SAMPLES = 32
_WORK_TO_EMULATE = 1_000_000  # for each network, so that a large one gets fewer samples and `compile` stays quick
_CYCLES_TO_TRACE = 3_000_000  # Counting waits is slow, but for a cache.
_CYCLES_TO_TALLY = 40_000_000  # where that is done in C
_MAX_BUILT, _STAGE_BYTES = 7_000_000, 14_000  # GCC takes as long for a stage as for so many bytes of tables.
_MAX_STACK = 1 << 20
_MEMORY_WORDS = 1 << 19  # for an arena and a state
_MAX_CYCLES = 400_000_000  # by the estimates; more would take too long to emulate
_MAX_STATE = _MAX_STACK - (1 << 16)  # It lies at the far end of the emulator's output.


class _TooLarge(HushcountError):
    """The network cannot be emulated."""


@dataclass(frozen=True)
class Cost:
    inputs: int  # how many were tried
    mean_cycles: int
    most_cycles: int
    mean_cycles_with_waits: int | None  # for a board, unless the network is too long to trace
    stack_bytes: int  # the most seen, with the tuned kernels


@dataclass(frozen=True)
class LayerCost:
    layer: str
    shape: tuple[int, ...]
    cycles: int | None
    flash_bytes: int  # an upper bound, without the kernels that layers share
    ram_bytes: int  # of the arena, while it runs
    apportioned: bool  # One call runs several layers, whose cycles and flash are divided by their work.


@dataclass(frozen=True)
class Form:
    """Another choice of kernels, by the estimates that choose them."""

    flash_budget: int  # The two budgets give it.
    ram_budget: int
    cycles: float  # as a share of the folder's


@dataclass(frozen=True)
class FolderCost:
    """As `compile --json` prints it."""

    flash_bytes: int
    static_ram_bytes: int
    stack_bytes: int  # enough for any of the networks, tuned or in plain C
    models: dict[str, Cost]  # empty if nothing could be emulated
    layers: dict[str, list[LayerCost]]
    other_forms: dict[str, Form]
    state_bytes: dict[str, int]  # that the caller keeps, for each network with a NAME_step


def sample_inputs(network: Network) -> NDArray[np.int8]:
    """Seeded inputs that scatter around a real zero, with three standard deviations to each half of their range."""
    rows = min(_MAX_SAMPLES, 1 + _WORK_TO_EMULATE // sum(step.work for step in network.steps))
    random, parts = np.random.default_rng(0), []
    for end in network.inputs:
        lowest = 0 if end.unsigned else -128
        spread = random.normal(end.zero_point, 256 / 6, (rows, end.size))
        parts.append(spread.round().clip(lowest, lowest + 255).astype(np.int64))
    return np.hstack(parts).astype(np.int8)


def measure(folder: Folder, chip: Chip, inputs: Inputs) -> FolderCost:
    """The cost of each named network on its rows of inputs. Without the Arm GCC it has only upper bounds.

    That of a network's NAME_step is given under that name.
    """
    streams = {f"{name}_step": _stream(each, inputs[name]) for name, each in folder.stepped.items()}
    calls = [*(f"{name}_infer" for name in inputs), *streams, *(f"{name}_reset" for name in folder.stepped)]
    flash, stack, costs, cycles = folder.flash_bytes, folder.stack_bytes, {}, {}
    state_bytes = {name: each.state_size for name, each in folder.stepped.items()}
    uncounted = (
        ""
        if chip.core.emulated_as
        else f"The {chip.core.title} runs the M4's code. Its cycles are not counted, as there is no model of them."
    )
    if (estimate := sum(folder.plans[name][1].cycles for name in inputs)) > _MAX_CYCLES and not uncounted:
        uncounted = f"Cycles are not counted, as there are too many to emulate: about {estimate / 1e6:,.0f} million."
    try:
        if sum(len(each.stages) for _, each in folder.plans.values()) * _STAGE_BYTES + flash > _MAX_BUILT:
            raise _TooLarge("the code is too large to build five times over")
        if stack > _MAX_STACK:
            raise _TooLarge(f"the emulator's stack holds {_MAX_STACK:,} bytes")
        if any(each.state_size + each.output_size > _MAX_STATE for each in folder.stepped.values()):
            raise _TooLarge(f"the emulator holds {_MAX_STATE:,} bytes of state and output")
        with ThreadPoolExecutor() as pool:  # GCC works while this thread emulates.
            linking = pool.submit(builds, folder.files, chip, calls)
            cycles = _stage_cycles(folder, chip, inputs, streams) if not uncounted else {}
            linked = linking.result()
        if not uncounted:
            machine = cortex.Machine(linked[0], chip, waits=False)
            tracer = cortex.Machine(linked[0], chip) if isinstance(chip, Board) else None
            costs = {name: _cost(f"{name}_infer", rows, machine, tracer) for name, rows in inputs.items()}
            for name, each in folder.stepped.items():
                costs[f"{name}_step"] = _step_cost(f"{name}_step", each, streams[f"{name}_step"], machine, tracer)
        else:
            notice(uncounted)
        flash = sum(len(each.content) for each in linked[0].sections.values())
        with suppress(HushcountError):  # The arena may be too large to follow.
            stack = max(deepest_call(elf, calls) for elf in linked)
    except (cortex.MissingCompiler, _TooLarge) as error:
        notice(f"Cycles were not counted, and the sizes are upper bounds: {error}")
    layers = {name: _layers(folder, name, cycles.get(name))[name in streams :] for name in folder.plans}
    return FolderCost(flash, 0, stack, costs, layers, other_forms(folder), state_bytes)


def _stream(stepped: Network, rows: NDArray[np.int8]) -> Stream:
    """The rows as one signal, cut into steps."""
    size, affordable = stepped.input_size, 1 + _WORK_TO_EMULATE // sum(step.work for step in stepped.steps)
    early = min((rows.shape[1] - 1) // size, 16 * affordable)
    steps = np.resize(rows, (early + min(rows.size // size, affordable, _MAX_SAMPLES), size))
    return steps[:early], steps[early:]


def _step_cost(
    function: str, stepped: Network, stream: Stream, machine: cortex.Machine, tracer: cortex.Machine | None
) -> Cost:
    state = cortex.Machine.OUTPUT + _MAX_STACK - stepped.state_size
    machine.write(state, b"".join(stepped.state))
    for row in stream[0]:
        machine.call(function, row.tobytes(), extra_args=[state])
    if tracer:
        tracer.write(state, machine.read(state, stepped.state_size))
    return _cost(function, stream[1], machine, tracer, state)


def _cost(
    function: str, rows: NDArray[np.int8], machine: cortex.Machine, tracer: cortex.Machine | None, *state: int
) -> Cost:
    results = [machine.call(function, row.tobytes(), extra_args=state) for row in rows]
    mean, waited = round(np.mean([result.cycles for result in results])), None
    if tracer and (count := (_CYCLES_TO_TRACE if tracer.traces else _CYCLES_TO_TALLY) // mean):
        traced = [tracer.call(function, row.tobytes(), extra_args=state) for row in rows[:count]]
        waited = round(mean * sum(each.cycles_with_waits for each in traced) / sum(each.cycles for each in traced))
    most_cycles, stack_bytes = max(each.cycles for each in results), max(each.stack_bytes for each in results)
    return Cost(len(results), mean, most_cycles, waited, stack_bytes)


def builds(sources: Mapping[str, str], chip: Chip, roots: Sequence[str]) -> list[Elf]:
    """Linked in every way that the manual offers. The first has the tuned kernels, at -Os."""
    kernels = [[], ["-DHC_MLP_PORTABLE"]] if "hc_mlp.h" in sources else [[]]
    choices = [[level, *each, "-Wl,--emit-relocs"] for level in ("-Os", "-O2") for each in kernels]
    with ThreadPoolExecutor() as pool:
        return [Elf(each) for each in pool.map(lambda flags: cortex.link(sources, chip, roots, flags), choices)]


def other_forms(folder: Folder) -> dict[str, Form]:
    """Those that save 1% or more of what they are named for."""
    choices, cycles = folder.choices, sum(pipeline.cycles for _, pipeline in folder.plans.values())
    assert choices
    smallest, leanest = choices.within(choices.smallest_bytes(), None), choices.least_ram()
    fastest = choices.within(math.inf, math.inf)
    shares = {
        "smallest": (smallest, smallest.flash_bytes / folder.flash_bytes),
        "least_ram": (leanest, leanest.ram_bytes / folder.stack_bytes),
        "fastest": (fastest, fastest.cycles / cycles),
    }
    kept = {title: each for title, (each, share) in shares.items() if share <= 0.99}
    return {title: Form(each.flash_bytes, each.ram_bytes, each.cycles / cycles) for title, each in kept.items()}


def _stage_cycles(folder: Folder, board: Chip, inputs: Inputs, streams: Mapping[str, Stream]) -> dict[str, list[float]]:
    """The mean for each stage of each plan, counted in a build that has a function for each."""
    # The arena lies at the end, as on the stack. Unicorn is ten times slower if it shares low address bits with code.
    files, functions = (
        folder.files | {"hc_mlp_memory.c": f"#include <stdint.h>\nint32_t hc_mlp_memory[{_MEMORY_WORDS}];\n"},
        {},
    )
    for model in inputs:
        plans = {name: folder.plans[name][1] for name in (model, f"{model}_step") if name in folder.plans}
        arena = _MEMORY_WORDS - max(each.arena.words for each in plans.values())
        state = arena - (folder.stepped[model].state_size // 4 if model in folder.stepped else 0)
        files[f"{model}.c"] += "extern int32_t hc_mlp_memory[];\n" + "".join(
            f"#define {part} (hc_mlp_memory + {start})\n" for part, start in [("arena", arena), ("state", state)]
        )
        for name, pipeline in plans.items():
            _, calls = stage_code(name, pipeline)
            functions[name] = [f"{name}_alone{number}" for number in range(len(calls))]
            files[f"{model}.c"] += "".join(
                f"void {function}(const int8_t *in, int8_t *out) {{ {' '.join(lines)} }}\n"
                for function, lines in zip(functions[name], calls, strict=True)
            )
    roots = [function for own in functions.values() for function in own]
    machine = cortex.Machine(cortex.link(files, board, roots), board, waits=False)
    means = {}
    for name, own in functions.items():
        early, rows = ((), inputs[name][:_MAX_SAMPLES]) if name in inputs else streams[name]
        once = [machine.call(own.pop(0)).cycles] if name not in inputs else []  # A step does not reset.
        counts = [[machine.call(each, row.tobytes()).cycles for each in own] for row in (*early, *rows)]
        means[name] = once + np.mean(counts[len(early) :], axis=0).tolist()
    return means


def _layers(folder: Folder, name: str, stage_cycles: list[float] | None) -> list[LayerCost]:
    steps, pipeline = folder.plans[name]
    costs: list[LayerCost] = []
    starts = [index for index, stage in enumerate(pipeline.stages) if stage.step_count]
    for group in starmap(range, pairwise([*starts, len(pipeline.stages)])):  # a stage, and those that finish its step
        own = [step for step, _ in steps[len(costs) :][: pipeline.stages[group[0]].step_count]]
        flash = sum(pipeline.stages[index].flash_bytes for index in group)
        ram = 4 * max(pipeline.arena.in_use[index] for index in group)
        for step in own:
            share = step.work / sum(each.work for each in own)
            cycles = round(share * sum(stage_cycles[index] for index in group)) if stage_cycles else None
            shape = (*(length for length in step.shape[:-1] if length > 1), step.channels)
            costs.append(LayerCost(step.title, shape, cycles, round(share * flash), ram, len(own) > 1))
    return costs
