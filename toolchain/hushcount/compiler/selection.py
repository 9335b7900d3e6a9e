"""The kernels of each kind of core, and choosing among them for every part of some networks, within flash and RAM."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, islice
from typing import NamedTuple

from hushcount.base.errors import HushcountError
from hushcount.boards import NO_WAITS, Board, Chip, FlashTiming
from hushcount.compiler.fixedpoint import word_count
from hushcount.compiler.kernels import (
    depthwise,
    elementwise,
    lstm,
    moves,
    pairs,
    pooling,
    smlad,
    sparse,
    straight,
    unrolled,
)
from hushcount.compiler.kernels.assembly import Isa
from hushcount.compiler.kernels.dense import Compact, DenseM0, DenseM3, Finish, SparseDense, SparseM0, SparseM3
from hushcount.compiler.network import Network, Steps, all_bounds
from hushcount.compiler.ops.dense import Dense, PlainFinish, PlainLayer
from hushcount.compiler.ops.lstm import Lstm
from hushcount.compiler.ops.step import Bounds, Step, WeightedStep
from hushcount.compiler.stage import LARGE_FRAME_BYTES, KernelCode, Need, Pipeline, Stage, plan

# Without a budget we minimise cycles × flash^_SIZE_EXPONENT, so twice the flash must save 11% of the cycles,
_SIZE_EXPONENT = 1 / 6
_RAM_EXPONENT = 1 / 32  # and twice the RAM 2%.
_EXCESS_EXPONENT = 3  # Each 1% beyond an Allowance must save 3%.
_EXCESSES = (1.05, 1.15, 1.3)  # that are tried
_STAGING_BYTES = 12_000  # Where flash waits for every weight, a network may take this much RAM above its least.
_USUAL_WAITS = 1.3  # on such a chip, for a kernel that does not count its own
_FACTOR, _SPARE_BYTES = 1.25, 4096  # of an Allowance
# Just under the least that CMSIS-NN took for the reference models on any core.
_DENSE_CODE_BYTES = 7500
_CODE_BYTES = {
    "Conv": 2000,
    "DepthwiseConv": 2200,
    "AveragePool": 1800,
    "MaxPool": 600,
    "Add": 2000,
    "Multiply": 1000,
    "LSTM": 5000,
}
_STACK_BYTES = 300
_DENSE_ALONE_BYTES = 64 << 10  # A small dense network may take this much, since its unrolled kernels can repay it.
_MAX_RUN = 12  # The search within a run grows faster than its length.
_RAM_SHARE = 5 / 8  # The rest is left to the firmware.
_MIN_GAIN = 0.15  # Where flash is scarce, a larger form must save this share of the smallest form's cycles.
_SCARCE_FLASH = 64 << 10
_MIN_GENERATED = 256  # weights; a smaller layer cannot repay code of its own
_MAX_CANDIDATES = 12
_MAX_TUNED = 160  # of a network's layers with weights, or four times as many others
_GENERATED = sparse.offers, depthwise.offers, pooling.pool_offers, moves.offers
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
    portable_slowdown: float  # of the portable C, against the M3 for which it is estimated
    function_bytes: int = 20  # the entry and return of NAME_infer
    flash: FlashTiming = NO_WAITS

    @staticmethod
    def of(chip: Chip) -> Target:
        """Only flash whose data is not cached changes which kernel is fastest."""
        target = TARGETS[chip.core.kernels]
        return replace(target, flash=chip.flash) if isinstance(chip, Board) and chip.flash.cache_bytes else target

    def offers(self, step: Step, known: list[Bounds]) -> list[Stage]:
        """The generated kernels that can run one step, given the bounds of its sources."""
        found = [stage for offer in _GENERATED for stage in offer(self.isa, step, known)]
        found += elementwise.offers(self.isa, step, known, self.flash)
        found += lstm.offers(self.isa, step, self.flash)
        if self.isa is Isa.M4:
            found += [*smlad.offers(step, known, self.flash), *depthwise.smlad_offers(step, known, self.flash)]
        return found

    def run_offers(self, steps: Steps) -> list[Pipeline]:
        """More ways to run consecutive dense layers."""
        found = list(straight.offers(self.isa, steps, self.flash))
        if self.isa is Isa.M3:
            found += unrolled.offers(steps)
        elif self.isa is Isa.M4:
            found += pairs.run_offers(steps, self.flash)
        return found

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
    "m0": Target(Isa.M0, (DenseM0,), (SparseM0,), portable_slowdown=1.9, function_bytes=8),
    "m3": Target(Isa.M3, (DenseM0, DenseM3), (SparseM0, SparseM3), portable_slowdown=1),
    "m4": Target(Isa.M4, (DenseM0,), (), portable_slowdown=0.8),  # DenseM0 where SMLAD cannot
}


class Allowance(NamedTuple):
    """The memory that a network may take by default: a quarter and 4 KB more than CMSIS-NN, by a low estimate."""

    table_bytes: int
    titles: frozenset[str]
    ram_bytes: int
    calls: float  # by which its cycles are weighed against those of the other networks

    @classmethod
    def of(cls, network: Network) -> Allowance:
        layers = [step for step in network.steps if isinstance(step, WeightedStep)]
        # A bias for each channel, and but for dense layers a multiplier and a shift
        tables = sum(each.weights.size + each.channels * (4 if isinstance(each, Dense) else 12) for each in layers)
        recurrent = [step for step in network.steps if isinstance(step, Lstm)]
        tables += sum(step.weight_count + 32 * step.channels for step in recurrent)
        needs = [Need(step.sources, (), word_count(step.outputs), 0) for step in network.steps]
        ram = 4 * max(plan(needs).in_use) + _STACK_BYTES + max((32 * each.channels for each in recurrent), default=0)
        return cls(
            tables, frozenset(step.title for step in network.steps), int(_FACTOR * ram) + _SPARE_BYTES, network.calls
        )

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
    ram_bytes: int = 0  # likewise, once they are joined


class Choices:
    """The ways to run each segment. Finding them is the slow part, and choosing among them is quick."""

    def __init__(
        self,
        networks: Sequence[Steps],
        board: Chip,
        allowances: Sequence[Allowance],
        plain_bytes: int = 0,
        state_bytes: int = 0,
    ) -> None:
        """`plain_bytes` is the RAM of the plain C. A budget covers that too, and the state."""
        self._state_bytes = state_bytes
        self._board, self._target, self._plain_bytes = board, Target.of(board), plain_bytes
        self._segments = [segments(steps) for steps in networks]
        tuned = {each for parts in self._segments for each in _worth_tuning(parts)}
        self._found = [
            [_candidates(part, self._target, board, each.calls, id(part) in tuned) for part in parts]
            for parts, each in zip(self._segments, allowances, strict=True)
        ]
        large_frames = sum(len(parts) > 1 for parts in self._segments)
        self._fixed_bytes = self._target.function_bytes * len(networks) + LARGE_FRAME_BYTES * large_frames
        self._held = list(map(_held_bytes, self._segments, self._found))
        self._least = list(map(_least_ram, self._found, self._held))  # for each network
        self._allowed_flash = Allowance.flash_bytes(allowances)
        self._allowed_ram = []
        for parts, found, held, least, allowance in zip(
            self._segments, self._found, self._held, self._least, allowances, strict=True
        ):
            usual = least + _STAGING_BYTES if self._target.flash.wait_states else allowance.ram_bytes
            self._allowed_ram.append(max(usual, _least_ram(map(_not_far_slower, parts, found), held)))

    def smallest_bytes(self) -> int:
        return self._smallest_bytes(self._in_ram([math.inf] * len(self._least)))

    def within(self, flash_budget: float | None, ram_budget: float | None) -> Choice:
        """The fastest within the budgets. A memory that has none is weighed against speed, near its allowance."""
        if ram_budget is None:
            return self._in_default_ram(flash_budget)
        limit = ram_budget
        while (choice := self._in_flash(flash_budget, [limit] * len(self._least))).ram_bytes > ram_budget:
            if limit <= min(self._least) or ram_budget < self._plain_bytes + self._state_bytes:
                raise HushcountError(
                    f"the least RAM that will do is {self.least_ram(flash_budget).ram_bytes:,} bytes, "
                    f"and the budget is {ram_budget:,}; raise the budget or shrink the model"
                )
            # The arena has gaps, or another stage has a larger frame.
            limit -= max(choice.ram_bytes - ram_budget, (ram_budget - limit) / 2)
        return choice

    def least_ram(self, flash_budget: float | None = None) -> Choice:
        return self._in_flash(flash_budget, self._least)

    def _in_default_ram(self, flash_budget: float | None) -> Choice:
        spans = list(zip(self._least, self._allowed_ram, strict=True))
        tries = [[least + share * (allowed - least) for least, allowed in spans] for share in (1, 1 / 2, 1 / 4)]
        tries += [
            [excess * allowed for _, allowed in spans] for excess in _EXCESSES if not self._target.flash.wait_states
        ]
        choices, seen = [], []
        for limits in tries:
            if (counts := list(map(len, self._in_ram(limits)))) not in seen:
                seen.append(counts)
                with suppress(OverBudget):
                    choices.append(self._in_flash(flash_budget, limits))

        def cost(choice: Choice) -> float:
            excess = max(1, (choice.ram_bytes - self._state_bytes) / max([1, self._plain_bytes, *self._allowed_ram]))
            speed = choice.cycles if flash_budget is not None else _flash_cost(choice, self._allowed_flash)
            return float(speed * choice.ram_bytes**_RAM_EXPONENT * excess**_EXCESS_EXPONENT)

        return min(choices, key=cost) if choices else self._in_flash(flash_budget, [math.inf] * len(spans))

    def _in_flash(self, flash_budget: float | None, ram_limits: Sequence[float]) -> Choice:
        """Without a budget, a step is left to plain C only if the chip has no room for its kernel."""
        if flash_budget is not None:
            return self._joined(self._best(self._in_ram(ram_limits), flash_budget, 0))
        present: float = self._board.flash_bytes
        for avoid_plain in True, False:
            candidates = self._in_ram(ram_limits, avoid_plain)
            if (smallest := self._smallest_bytes(candidates)) <= present:
                break
        else:
            present = math.inf  # It is meant for a larger chip.
        budgets = {min(present, excess * max(smallest, self._allowed_flash)) for excess in (1, *_EXCESSES)}
        choices: list[Choice] = []
        for budget in sorted(budgets, reverse=True):
            if not choices or choices[-1].flash_bytes > budget:
                choices.append(self._best(candidates, budget, _SIZE_EXPONENT))
        return self._joined(min(choices, key=lambda choice: _flash_cost(choice, self._allowed_flash)))

    def _in_ram(self, limits: Sequence[float], avoid_plain: bool = False) -> list[list[Pipeline]]:
        """The candidates for each segment of each network."""
        candidates, present = [], self._board.ram_bytes
        for parts, found, held, least, wanted in zip(
            self._segments, self._found, self._held, self._least, limits, strict=True
        ):
            # A network that cannot fit this chip is meant for a larger one.
            limit = max(least, min(wanted, _RAM_SHARE * present if least < present else math.inf))
            for part, some, others in zip(parts, found, held, strict=True):
                some = [each for each in some if others + each.stack_bytes <= limit]
                if avoid_plain and not isinstance(part.steps[0][0], Dense):
                    some = [each for each in some if each.routines] or some
                candidates.append(some)
        return candidates

    def _smallest_bytes(self, candidates: list[list[Pipeline]]) -> int:
        return min(choice.flash_bytes for choice in self._choices(candidates, 0, 0))

    def _best(self, candidates: list[list[Pipeline]], flash_budget: float, size_exponent: float) -> Choice:
        choices = self._choices(candidates, flash_budget, size_exponent)
        if all(each.flash_bytes > flash_budget for each in choices):
            choices = self._choices(candidates, 0, 0)  # The exponent can skip an upgrade that frees a kernel.
        fitting = [each for each in choices if each.flash_bytes <= flash_budget]
        if not fitting:
            raise OverBudget(min(each.flash_bytes for each in choices), int(flash_budget))
        return min(fitting, key=lambda each: (each.cycles * each.flash_bytes**size_exponent, each.flash_bytes))

    def _joined(self, choice: Choice) -> Choice:
        chosen = iter(choice.pipelines)
        pipelines = [join(parts, list(islice(chosen, len(parts)))) for parts in self._segments]
        ram_bytes = self._state_bytes + max([self._plain_bytes, *(each.stack_bytes for each in pipelines)])
        return choice._replace(pipelines=pipelines, ram_bytes=ram_bytes)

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

        takers = Counter(routine for some in candidates for routine in {one for each in some for one in each.routines})

        def own_bytes(pipeline: Pipeline) -> float:
            return pipeline.flash_bytes + sum(routine.code_bytes / takers[routine] for routine in pipeline.routines)

        def offer(index: int) -> None:
            now = chosen[index]
            for number, other in enumerate(candidates[index]):
                if other.cycles < now.cycles:
                    rate = (now.cycles - other.cycles) / max(own_bytes(other) - own_bytes(now), 1)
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


def choose(choices: Choices, flash_budget: int | None, ram_budget: int | None) -> list[Pipeline]:
    return choices.within(flash_budget, ram_budget).pipelines


def _least_ram(found: Iterable[list[Pipeline]], held: Sequence[int]) -> int:
    return max(others + min(each.stack_bytes for each in some) for some, others in zip(found, held, strict=True))


def _not_far_slower(part: Segment, pipelines: list[Pipeline]) -> list[Pipeline]:
    """The default RAM always has room for one of these. Dense layers keep to the allowance."""
    most = math.inf if isinstance(part.steps[0][0], Dense) else 2 * min(each.cycles for each in pipelines)
    return [each for each in pipelines if each.cycles <= most]


def _flash_cost(choice: Choice, allowed: int) -> float:
    excess = max(1, choice.flash_bytes / allowed)
    return float(choice.cycles * choice.flash_bytes**_SIZE_EXPONENT * excess**_EXCESS_EXPONENT)


def _worth_tuning(parts: Sequence[Segment]) -> set[int]:
    """The ids of those with the most work. Kernels take long to write, so any others are left to plain C."""
    ranked = sorted(parts, key=lambda part: -sum(step.work for step, _ in part.steps))
    counts = accumulate(
        sum(1 if isinstance(step, WeightedStep) else 1 / 4 for step, _ in part.steps) for part in ranked
    )
    return {id(part) for part, count in zip(ranked, counts, strict=True) if count <= _MAX_TUNED}


def _candidates(part: Segment, target: Target, board: Chip, calls: float, tuned: bool) -> list[Pipeline]:
    layers = [(step, known) for step, known in part.steps if isinstance(step, Dense)]
    step = part.steps[0][0]
    if not tuned:
        found = [Pipeline(tuple(each.portable_stage() for each, _ in part.steps))]
    elif layers:
        found = _dense_candidates(layers, board)
        found += target.run_offers(part.steps)
    else:
        portable = step.portable_stages()
        for stage in portable:
            stage.cycles *= target.portable_slowdown
        found = [Pipeline((stage,)) for stage in portable]
    if tuned and len(part.steps) == 1:
        found += [Pipeline((stage,)) for stage in target.offers(step, part.inputs)]
    if target.flash.wait_states or calls != 1:
        for stage in {stage for pipeline in found for stage in pipeline.stages}:
            stage.cycles *= calls * (_USUAL_WAITS if target.flash.wait_states and not stage.counts_waits else 1)
        found = [Pipeline(pipeline.stages) for pipeline in found]  # Each remembers its total.
    return found


def _held_bytes(parts: Sequence[Segment], found: Sequence[list[Pipeline]]) -> list[int]:
    """For each segment, the arena that its ends and the tensors that wait for later segments take."""
    needs = []
    for part, some in zip(parts, found, strict=True):
        reusable = [each for n, each in enumerate(part.sources) if all(n in one.stages[0].overwrites for one in some)]
        needs.append(Need(part.sources, reusable, word_count(part.steps[-1][0].outputs), 0))
    return [4 * words for words in plan(needs).in_use]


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
    target = Target.of(board)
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
