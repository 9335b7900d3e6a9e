"""The kernels of each kind of core, and choosing among them for every part of some networks, within flash and RAM."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

from hushcount.base.errors import HushcountError
from hushcount.boards import Chip
from hushcount.compiler.fixedpoint import word_count
from hushcount.compiler.kernels import depthwise, pooling, smlad, sparse, unrolled
from hushcount.compiler.kernels.assembly import Isa
from hushcount.compiler.kernels.dense import Compact, DenseM0, DenseM3, Finish, SparseDense, SparseM0, SparseM3
from hushcount.compiler.network import Network, Steps, all_bounds
from hushcount.compiler.ops.dense import Dense, PlainFinish, PlainLayer
from hushcount.compiler.ops.step import Bounds, Step, WeightedStep
from hushcount.compiler.stage import LARGE_FRAME_BYTES, KernelCode, Need, Pipeline, Stage, plan

# Without a budget we minimise cycles × flash^_SIZE_EXPONENT, so twice the flash must save 11% of the cycles.
_SIZE_EXPONENT = 1 / 6
_FACTOR, _SPARE_BYTES = 1.25, 4096  # of an Allowance
# Just under the least that CMSIS-NN took for the reference models on any core.
_DENSE_CODE_BYTES = 7500
_CODE_BYTES = {"Conv": 2000, "DepthwiseConv": 2200, "AveragePool": 1800, "MaxPool": 600, "Add": 2000, "Multiply": 1000}
_STACK_BYTES = 300
_DENSE_ALONE_BYTES = 64 << 10  # A small dense network may take this much, since its unrolled kernels can repay it.
_MAX_RUN = 12  # The search within a run grows faster than its length.
_RAM_SHARE = 5 / 8  # The rest is left to the firmware.
_MIN_GAIN = 0.15  # Where flash is scarce, a larger form must save this share of the smallest form's cycles.
_SCARCE_FLASH = 64 << 10
_MIN_GENERATED = 256  # weights; a smaller layer cannot repay code of its own
_MAX_CANDIDATES = 12
_GENERATED = sparse.offers, depthwise.offers, pooling.add_offers, pooling.pool_offers
# Where Thumb-2 makes a kernel smaller than on the M0
_THUMB2_BYTES = {
    "hc_mlp_compact.S": 352,
    "hc_mlp_finish.S": 84,
    "hc_mlp_dense_m0.S": 1128,
    "hc_mlp_sparse_m0.S": 1812,
    "hc_mlp_plain.h": 0,
    "hc_mlp_softmax.c": 500,
}


class OverBudget(HushcountError):
    """Even the smallest kernels take more flash than was allowed."""

    def __init__(self, smallest_bytes: int, flash_budget: int) -> None:
        super().__init__(
            f"the smallest form takes {smallest_bytes:,} bytes of flash, and the budget is {flash_budget:,}; "
            "raise the budget or shrink the model"
        )
        self.smallest_bytes = smallest_bytes


@dataclass(frozen=True)
class Target:
    """The kernels for one kind of core. Where two are estimated to be equal, the earlier is chosen."""

    isa: Isa
    dense: tuple[Callable[[Dense, Bounds], Stage], ...]
    sparse: tuple[type[SparseDense], ...]
    run_offers: tuple[Callable[[Steps], Iterable[Pipeline]], ...]  # more ways to run consecutive dense layers
    portable_slowdown: float  # of the portable C, against the M3 for which it is estimated
    function_bytes: int = 20  # the entry and return of NAME_infer

    def offers(self, step: Step, known: list[Bounds]) -> list[Stage]:
        """The generated kernels that can run one step, given the bounds of its sources."""
        found = [stage for offer in _GENERATED for stage in offer(self.isa, step, known)]
        return [*found, *smlad.offers(step, known)] if self.isa is Isa.M4 else found

    def sum_offers(self, layer: Dense, known: Bounds) -> list[Stage]:
        """Those that leave a layer's sums for a sparse kernel."""
        if not self.sparse:
            return []
        return [*unrolled.few_inputs_offers(self.dense[-1], layer, known), *sparse.sum_offers(self.isa, layer, known)]

    def flash_bytes(self, pipelines: Sequence[Pipeline]) -> int:
        kernels = {kernel for pipeline in pipelines for kernel in pipeline.kernels}
        return self.kernel_bytes(kernels) + sum(pipeline.flash_bytes + self.function_bytes for pipeline in pipelines)

    def kernel_bytes(self, kernels: Iterable[KernelCode]) -> int:
        return sum(size if self.isa is Isa.M0 else _THUMB2_BYTES.get(file, size) for file, size, _ in kernels)


TARGETS = {  # by the `kernels` of a core
    "m0": Target(Isa.M0, (DenseM0,), (SparseM0,), (), portable_slowdown=1.9, function_bytes=8),
    "m3": Target(Isa.M3, (DenseM0, DenseM3), (SparseM0, SparseM3), (unrolled.offers,), portable_slowdown=1),
    "m4": Target(Isa.M4, (DenseM0,), (), (smlad.run_offers,), portable_slowdown=0.8),  # DenseM0 where SMLAD cannot
}


class Allowance(NamedTuple):
    """The memory that a network may take by default: a quarter and 4 KB more than CMSIS-NN, by a low estimate."""

    table_bytes: int
    titles: frozenset[str]
    ram_bytes: int

    @classmethod
    def of(cls, network: Network) -> Allowance:
        layers = [step for step in network.steps if isinstance(step, WeightedStep)]
        # A bias for each channel, and but for dense layers a multiplier and a shift
        tables = sum(each.weights.size + each.channels * (4 if isinstance(each, Dense) else 12) for each in layers)
        needs = [Need(step.sources, (), word_count(step.outputs), 0) for step in network.steps]
        ram = 4 * max(plan(needs).in_use) + _STACK_BYTES
        return cls(tables, frozenset(step.title for step in network.steps), int(_FACTOR * ram) + _SPARE_BYTES)

    @staticmethod
    def flash_bytes(allowances: Sequence[Allowance]) -> int:
        """For networks that share their kernels."""
        titles = {title for each in allowances for title in each.titles}
        code = _DENSE_CODE_BYTES + sum(_CODE_BYTES.get(title, 0) for title in titles)
        allowed = int(_FACTOR * (code + sum(each.table_bytes for each in allowances))) + _SPARE_BYTES
        return max(allowed, _DENSE_ALONE_BYTES) if titles.isdisjoint(_CODE_BYTES) else allowed


class Segment(NamedTuple):
    """A part for which kernels are chosen: a run of dense layers, or a single step."""

    steps: Steps
    sources: tuple[int, ...]  # 0 is the network's input, and n the result of the nth segment
    inputs: list[Bounds]  # of each source


class Choice(NamedTuple):
    pipelines: list[Pipeline]  # for each network, or until they are joined for each segment
    flash_bytes: int  # the least budget that allows them
    cycles: float


class Choices:
    """The ways to run each segment. Finding them is the slow part, and choosing among them is quick."""

    def __init__(self, networks: Sequence[Steps], board: Chip, allowances: Sequence[Allowance]) -> None:
        self._board, self._target, self._allowances = board, TARGETS[board.core.kernels], allowances
        self._segments = [segments(steps) for steps in networks]
        self._found = [[_candidates(part, self._target, board) for part in parts] for parts in self._segments]
        large_frames = sum(len(parts) > 1 for parts in self._segments)
        self._fixed_bytes = self._target.function_bytes * len(networks) + LARGE_FRAME_BYTES * large_frames

    def smallest_bytes(self) -> int:
        return min(choice.flash_bytes for choice in self._choices(self._in_ram(default=False), 0, 0))

    def fastest(self, flash_budget: float) -> Choice:
        return self._best(self._in_ram(default=False), flash_budget, 0)

    def balanced(self) -> Choice:
        """The default. A step is left to plain C only if the chip has no room for its kernel."""
        allowed = Allowance.flash_bytes(self._allowances)
        for avoid_plain in True, False:
            candidates = self._in_ram(default=True, avoid_plain=avoid_plain)
            smallest = min(choice.flash_bytes for choice in self._choices(candidates, 0, 0))
            if smallest <= self._board.flash_bytes:
                allowed = min(allowed, self._board.flash_bytes)
                break
        return self._best(candidates, max(smallest, allowed), _SIZE_EXPONENT)

    def _in_ram(self, default: bool, avoid_plain: bool = False) -> list[list[Pipeline]]:
        """The candidates for each segment of each network."""
        candidates, ram_bytes = [], self._board.ram_bytes
        for parts, found, allowance in zip(self._segments, self._found, self._allowances, strict=True):
            held = _held_bytes(parts)
            # A network that cannot fit this chip is meant for a larger one.
            room = max(_RAM_SHARE * ram_bytes, *held) if max(held) < ram_bytes else math.inf
            limit = min(room, allowance.ram_bytes) if default else room
            for part, some, others in zip(parts, found, held, strict=True):
                if avoid_plain and not isinstance(part.steps[0][0], Dense):
                    some = [each for each in some if each.routines and each.stack_bytes <= room - others] or some
                candidates.append(_within_ram(some, others, limit))
        return candidates

    def _best(self, candidates: list[list[Pipeline]], flash_budget: float, size_exponent: float) -> Choice:
        choices = self._choices(candidates, flash_budget, size_exponent)
        if all(each.flash_bytes > flash_budget for each in choices):
            choices = self._choices(candidates, 0, 0)  # The exponent can skip an upgrade that frees a kernel.
        fitting = [each for each in choices if each.flash_bytes <= flash_budget]
        if not fitting:
            raise OverBudget(min(each.flash_bytes for each in choices), int(flash_budget))
        best = min(fitting, key=lambda each: (each.cycles * each.flash_bytes**size_exponent, each.flash_bytes))
        chosen = iter(best.pipelines)
        return best._replace(pipelines=[join(parts, list(islice(chosen, len(parts)))) for parts in self._segments])

    def _choices(self, candidates: list[list[Pipeline]], flash_budget: float, size_exponent: float) -> list[Choice]:
        # A kernel's code is paid for once, so settle which may be used before weighing one segment against another.
        used = {kernel for pipelines in candidates for pipeline in pipelines for kernel in pipeline.kernels}
        optional = sorted(kernel for kernel in used if kernel.file.endswith(".S"))
        choices = []
        for count in range(len(optional) + 1):
            for barred in combinations(optional, count):
                allowed = [[each for each in some if each.kernels.isdisjoint(barred)] for some in candidates]
                if all(allowed):
                    choices.append(self._upgraded(allowed, flash_budget, size_exponent))
        return choices

    def _smallest(self, candidates: list[list[Pipeline]]) -> list[Pipeline]:
        """Try charging each segment for its kernels in full, and then only its share of those that others could use."""
        kernel_bytes = self._target.kernel_bytes
        takers = Counter(kernel for some in candidates for kernel in {one for each in some for one in each.kernels})
        whole = {kernel: float(kernel_bytes([kernel])) for kernel in takers}
        tries = [
            [
                min(some, key=lambda each: each.flash_bytes + math.fsum(price[one] for one in each.kernels))
                for some in candidates
            ]
            for price in (whole, {kernel: whole[kernel] / count for kernel, count in takers.items()})
        ]
        return min(tries, key=self._target.flash_bytes)

    def _upgraded(self, candidates: list[list[Pipeline]], flash_budget: float, size_exponent: float) -> Choice:
        """Start from the smallest pipelines, and upgrade them in order of cycles saved per byte, within the budget."""
        kernel_bytes = self._target.kernel_bytes
        chosen = self._smallest(candidates)
        users = Counter(kernel for pipeline in chosen for kernel in pipeline.kernels)
        flash = self._fixed_bytes + kernel_bytes(users) + sum(pipeline.flash_bytes for pipeline in chosen)
        cycles = sum(pipeline.cycles for pipeline in chosen)
        offers: list[tuple[float, int, int, float]] = []

        def offer(index: int) -> None:
            now = chosen[index]
            for number, other in enumerate(candidates[index]):
                if other.cycles < now.cycles:
                    rate = (now.cycles - other.cycles) / max(other.flash_bytes - now.flash_bytes, 1)
                    heapq.heappush(offers, (-rate, index, number, now.cycles))

        for index in range(len(chosen)):
            offer(index)
        while offers:
            negative_rate, index, number, cycles_then = heapq.heappop(offers)
            now, better = chosen[index], candidates[index][number]
            if now.cycles != cycles_then or -negative_rate < size_exponent * cycles / flash:
                continue
            extra = better.flash_bytes - now.flash_bytes
            extra += kernel_bytes(kernel for kernel in better.kernels if not users[kernel])
            extra -= kernel_bytes(kernel for kernel in now.kernels - better.kernels if users[kernel] == 1)
            if flash + extra <= flash_budget or extra <= 0:
                users.subtract(now.kernels)
                users.update(better.kernels)
                chosen[index], flash, cycles = better, flash + extra, cycles + better.cycles - now.cycles
                offer(index)
        return Choice(chosen, flash, cycles)


def choose(choices: Choices, flash_budget: int | None) -> list[Pipeline]:
    return (choices.balanced() if flash_budget is None else choices.fastest(flash_budget)).pipelines


def _candidates(part: Segment, target: Target, board: Chip) -> list[Pipeline]:
    layers = [(step, known) for step, known in part.steps if isinstance(step, Dense)]
    step = part.steps[0][0]
    if layers:
        found = _dense_candidates(layers, board)
        found += [pipeline for offer in target.run_offers for pipeline in offer(part.steps)]
    else:
        portable = step.portable_stages()
        for stage in portable:
            stage.cycles *= target.portable_slowdown
        found = [Pipeline((stage,)) for stage in portable]
    if len(part.steps) == 1:
        found += [Pipeline((stage,)) for stage in target.offers(step, part.inputs)]
    return found


def _held_bytes(parts: Sequence[Segment]) -> list[int]:
    """For each segment, the arena that its ends and the tensors that wait for later segments take."""
    needs = [Need(part.sources, (), word_count(part.steps[-1][0].outputs), 0) for part in parts]
    return [4 * words for words in plan(needs).in_use]


def _within_ram(pipelines: list[Pipeline], held_bytes: int, limit: float) -> list[Pipeline]:
    """Those that fit, or else those that come nearest."""
    limit = max(limit - held_bytes, min(pipeline.stack_bytes for pipeline in pipelines))
    return [pipeline for pipeline in pipelines if pipeline.stack_bytes <= limit]


def segments(steps: Steps) -> list[Segment]:
    readers = Counter(source for step, _ in steps for source in step.sources)
    bounds = all_bounds([step for step, _ in steps], steps[0][1])
    found: list[Segment] = []
    numbers = [0]  # of the segment that gives each tensor
    for index, (step, known) in enumerate(steps):
        follows = index and step.sources == (index,) and readers[index] == 1 and len(found[-1].steps) < _MAX_RUN
        if follows and isinstance(step, Dense) and isinstance(steps[index - 1][0], Dense):
            found[-1].steps.append((step, known))
        else:
            sources = tuple(numbers[source] for source in step.sources)
            found.append(Segment([(step, known)], sources, [bounds[source] for source in step.sources]))
        numbers.append(len(found))
    return found


def join(parts: Sequence[Segment], pipelines: Sequence[Pipeline]) -> Pipeline:
    """The whole network, from a chain of stages for each segment."""
    stages: list[Stage] = []
    sources: list[tuple[int, ...]] = []
    ends = [0]
    for part, pipeline in zip(parts, pipelines, strict=True):
        sources.append(tuple(ends[source] for source in part.sources))
        sources += [(len(stages) + number,) for number in range(1, len(pipeline.stages))]
        stages += pipeline.stages
        ends.append(len(stages))
    return Pipeline(tuple(stages), tuple(sources))


def _dense_candidates(layers: Sequence[tuple[Dense, Bounds]], board: Chip) -> list[Pipeline]:
    """The ways to run consecutive dense layers, whose kernels can hand each other sums."""
    pipelines = [Pipeline()]
    for index, (layer, known) in enumerate(layers):
        before = layers[index - 1][0] if index else None
        pipelines = _undominated(_extend(pipelines, before, layer, known, board))
    finished = [pipeline for pipeline in pipelines if not pipeline.gives_sums]
    smallest = min(finished, key=lambda pipeline: TARGETS[board.core.kernels].flash_bytes([pipeline]))
    worth_having = smallest.cycles * (1 - _MIN_GAIN if board.flash_bytes <= _SCARCE_FLASH else 1)
    return [smallest, *(each for each in finished if each.cycles < worth_having)]


def _extend(pipelines: list[Pipeline], before: Dense | None, step: Dense, known: Bounds, board: Chip) -> list[Pipeline]:
    """Each pipeline with each stage that can run `step` next. One that gives sums comes with and without rescaling."""
    with_bytes = [pipeline for pipeline in pipelines if not pipeline.gives_sums]
    target = TARGETS[board.core.kernels]
    stages: list[Stage] = [kernel(step, known) for kernel in target.dense]
    offered: list[Stage] = []
    if before and known.rectified and target.sparse:
        stages += [kernel(before, step) for kernel in target.sparse]
    elif step.weight_count >= _MIN_GENERATED:
        stages += target.sum_offers(step, known)
        offered += target.offers(step, [known])
    exact = step.fast_rescale_is_exact
    finish = Finish(step) if exact else PlainFinish(step)
    sums = [each.then(stage) for stage in stages for each in pipelines if each.gives_sums == stage.takes_sums]
    sparse = {stage.kernel for stage in target.sparse}  # A second of these gains little, and slows the search.
    longer: list[Pipeline] = []
    for pipeline in sums:
        if len(pipeline.kernels & sparse) < 2 and _fits_ram(pipeline.then(finish), board):
            longer += [pipeline, pipeline.then(finish)] if exact else [pipeline.then(finish)]
    longer += [more for stage in offered for each in with_bytes if _fits_ram(more := each.then(stage), board)]
    if exact and Compact.suits(step, known):
        for pipeline in with_bytes:
            longer += _with_compact(pipeline, step, known, board)
    return longer if exact and longer else longer + [each.then(PlainLayer(step)) for each in with_bytes]


def _with_compact(pipeline: Pipeline, layer: Dense, known: Bounds, board: Chip) -> list[Pipeline]:
    """The layer joins the run of compact layers before it if RAM allows, or else starts another."""
    options = [pipeline.then(Compact([(layer, known)]))]
    if pipeline.stages and isinstance(run := pipeline.stages[-1], Compact):
        options.insert(0, Pipeline((*pipeline.stages[:-1], Compact([*run.layers, (layer, known)]))))
    return [option for option in options if _fits_ram(option, board)][:1]


def _fits_ram(pipeline: Pipeline, board: Chip) -> bool:
    return pipeline.stack_bytes <= _RAM_SHARE * board.ram_bytes


def _undominated(pipelines: Iterable[Pipeline]) -> list[Pipeline]:
    """Among pipelines that use and end in the same kernels, those that are faster than every smaller one."""
    fronts: dict[object, list[Pipeline]] = {}
    for pipeline in sorted(pipelines, key=lambda pipeline: (pipeline.flash_bytes, pipeline.cycles)):
        shared = frozenset(each.kernel for each in pipeline.stages if each.kernel.file.endswith(".S"))
        front = fronts.setdefault((shared, pipeline.stages[-1].kernel), [])
        if not front or pipeline.cycles < front[-1].cycles:
            front.append(pipeline)
    kept = []
    for front in fronts.values():
        kept += [*front[: -1 : 1 + len(front) // _MAX_CANDIDATES], front[-1]]
    return kept
