"""Computing only some positions of each step: those that are read and, as a window slides, those that are new.

Positions lie along a tensor's outermost axis, which in a sequence is time. A reader may cut the same bytes otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hushcount.compiler.fixedpoint import Integers
from hushcount.compiler.ops.convolution import Convolution
from hushcount.compiler.ops.copies import STATE, Copy, Splice, nest
from hushcount.compiler.ops.dense import MAX_WIDTH, Dense
from hushcount.compiler.ops.node import State
from hushcount.compiler.ops.rearrange import StridedView
from hushcount.compiler.ops.step import Bounds, Mask, Reach, Sliding, Step

_WORTH_DROPPING = 0.99  # of the work


class PositionPlan(NamedTuple):
    """Where a tensor's positions come from."""

    computed: tuple[range, ...]
    held: range = range(0)  # in the state: all that are recalled, and those of `computed` that lie among them
    recalled: range = range(0)  # from the call before, in which they lay `shift` further on
    shift: int = 0


class Piece(NamedTuple):
    """Some positions of a tensor, side by side in the result of a new step."""

    positions: range
    number: int
    kept_at: int | None = None


class Positions:
    """Some steps, cut into positions. Tensor 0 is the input, and n the result of the nth step."""

    def __init__(self, steps: Sequence[Step], bounds: Sequence[Bounds], input_size: int, input_length: int) -> None:
        self.steps, self.bounds = steps, bounds
        self.slidings = [Sliding(input_length, ()), *(step.sliding for step in steps)]
        self.sizes = [input_size, *(step.outputs for step in steps)]
        self.widths = [size // each.length for size, each in zip(self.sizes, self.slidings, strict=True)]

    def reaches(self, number: int) -> list[tuple[int, Reach]]:
        """Each source of a tensor, and how it is read."""
        return list(zip(self.steps[number - 1].sources if number else (), self.slidings[number].reaches, strict=True))

    def plans(self) -> list[PositionPlan]:
        """Work back from the output."""
        wanted = [np.zeros(each.length, bool) for each in self.slidings]
        for number, step in enumerate(self.steps, 1):
            wanted[number][:] = step.writes_state or number == len(self.steps)
        plans = []
        for number in reversed(range(len(wanted))):
            plans.append(self.plan(number, np.flatnonzero(wanted[number])))
            for source, reach in self.reaches(number):
                read = np.zeros(reach.length, bool)
                for run in plans[-1].computed:
                    read[_as_slice(_read(reach, run))] = True
                wanted[source] |= recut(read, len(wanted[source])).any(axis=1)
        return plans[::-1]

    def plan(self, number: int, wanted: Integers) -> PositionPlan:
        if not number:
            return PositionPlan((range(self.slidings[0].length),))
        return PositionPlan((hull(wanted),) if len(wanted) else ())

    def work(self, plans: Sequence[PositionPlan]) -> float:
        counted = zip(self.steps, self.slidings[1:], plans[1:], strict=True)
        return sum(step.work * sum(map(len, plan.computed)) / sliding.length for step, sliding, plan in counted)

    def rewritten(self, plans: Sequence[PositionPlan], state: State) -> list[Step]:
        """Steps that follow the plans. Their input is what the first plan computes."""
        writer = _Rewriter(self, state)
        for number, plan in enumerate(plans):
            writer.add(number, plan)
        return writer.finished()


def without_unread(steps: Sequence[Step], bounds: Sequence[Bounds], input_size: int) -> Sequence[Step]:
    """Drop the positions that nothing reads, as most are in a causal network that gives only its last step."""
    length = max(step.sliding.reaches[0].length for step in steps if not step.sources[0])
    positions = Positions(steps, bounds, input_size, length)
    plans = positions.plans()
    if positions.work(plans) > _WORTH_DROPPING * sum(step.work for step in steps):
        return steps
    return positions.rewritten(plans, State())


def hull(positions: Integers, step: int = 0) -> range:
    """The sparsest even run that has them all, and whose step divides the one given."""
    return range(positions[0], positions[-1] + 1, int(np.gcd.reduce(np.diff(positions), initial=step)) or 1)


def recut(flags: Mask, length: int) -> Mask:
    """For the same bytes cut into that many positions, a row of the flags that each overlaps."""
    return np.repeat(flags, math.lcm(len(flags), length) // len(flags)).reshape(length, -1)


def _as_slice(run: range) -> slice:
    return slice(run.start, run.stop, run.step) if run else slice(0)


def _read(reach: Reach, run: range) -> range:
    """The even run of a source's positions that covers what those of the result read."""
    first, last = (position * reach.stride - reach.before for position in (run[0], run[-1]))
    step = math.gcd(reach.stride * run.step * (len(run) > 1), reach.dilation * (reach.taps > 1)) or 1
    return range(max(first, first % step), min(last + (reach.taps - 1) * reach.dilation + 1, reach.length), step)


def _within(reach: Reach, run: range, given: range) -> Reach:
    """How the positions in `run` read a source of which only those `given` are left."""
    stride = reach.stride * run.step // given.step if len(run) > 1 else 1
    before = (given.start - run.start * reach.stride + reach.before) // given.step
    return Reach(len(given), reach.taps, stride, reach.dilation // given.step if reach.taps > 1 else 1, before)


class _Rewriter:
    """The new steps, and the pieces of each old tensor that they give."""

    def __init__(self, old: Positions, state: State) -> None:
        self._old, self._state = old, state
        self._steps: list[Step] = []
        self._pieces: list[list[Piece]] = []

    def add(self, number: int, plan: PositionPlan) -> None:
        pieces = [Piece(run, self._compute(number, run) if number else 0) for run in plan.computed]
        if plan.held:
            inside = [each for each in pieces if each.positions.start >= plan.held.start]
            pieces = [self._hold(number, plan, inside), *(each for each in pieces if each not in inside)]
        self._pieces.append(pieces)

    def finished(self) -> list[Step]:
        last = len(self._pieces) - 1
        number, final = self._gather(last, 1, range(1)), self._steps[-1] if self._steps else None
        if not final or number != len(self._steps) or (isinstance(final, Splice) and final.kept_at is not None):
            self._append(Splice.whole(number, self._old.sizes[last], self._old.bounds[last]))
        return self._steps

    def _append(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps)

    def _compute(self, number: int, run: range) -> int:
        old, step = self._old, self._old.steps[number - 1]
        whole = len(run) == old.slidings[number].length
        if whole and all(reach.length == 1 or self._is_whole(source) for source, reach in old.reaches(number)):
            return self._append(replace(step, sources=tuple(self._gather(each, 1, range(1)) for each in step.sources)))
        sources, reaches = [], []
        for source, reach in old.reaches(number):
            given = _read(reach, run)
            if reach.taps > 1 and len(run) > 1 and reach.length == old.slidings[source].length:
                # A window can take more than it reads, which saves a copy.
                longer = (each.positions for each in self._pieces[source] if each.positions[: len(given)] == given)
                given = next(longer, given) if len(given) > 1 else given
            sources.append(self._gather(source, reach.length, given) if given else 0)
            reaches.append(_within(reach, run, given))
        step = replace(step.resized(Sliding(len(run), tuple(reaches))), sources=tuple(sources))
        if isinstance(step, StridedView) and step.moves_nothing:
            return sources[0]
        return self._append(_as_dense(step))

    def _is_whole(self, number: int) -> bool:
        return any(len(each.positions) == self._old.slidings[number].length for each in self._pieces[number])

    def _hold(self, number: int, plan: PositionPlan, pieces: list[Piece]) -> Piece:
        """Move what is recalled towards the start, and put the new positions around it."""
        held, width, known = plan.held, self._old.widths[number], self._known(number, self._old.widths[number])
        # Kernels rely on the bounds, even while the window fills.
        offset = self._state.add(number, np.resize(known.low, len(held) * width).astype(np.int8).tobytes())
        start, size = held.index(plan.recalled.start) * width, len(plan.recalled) * width
        copies = [Copy(STATE, offset + start + plan.shift // held.step * width, start, [(size, 1, 1)])]
        for position, (run, *_) in enumerate(pieces):
            copies.append(Copy(position, 0, held.index(run.start) * width, [(len(run) * width, 1, 1)]))
        shape = self._shape(number, len(held) * width)
        splice = Splice(tuple(each.number for each in pieces), shape, tuple(copies), known, offset)
        return Piece(held, self._append(splice), offset)

    def _gather(self, number: int, length: int, run: range) -> int:
        """A step whose result is those positions of a tensor, when that is cut into `length`."""
        pieces, own, width = self._pieces[number], self._old.widths[number], self._old.sizes[number] // length
        unit = math.gcd(own, width)
        positions, offsets = np.divmod((np.array(run)[:, None] * width + np.arange(0, width, unit)).ravel(), own)
        owners, places = np.zeros((2, self._old.slidings[number].length), np.int64)
        for index, (each, *_) in enumerate(pieces):
            owners[_as_slice(each)], places[_as_slice(each)] = index, np.arange(len(each)) * own
        copies = _copies(owners[positions], places[positions] + offsets, unit)
        size, first = len(run) * width, pieces[owners[positions[0]]]
        shape, known = self._shape(number, size), self._known(number, unit)
        if len(copies) == 1 and copies[0].axes == [(size, 1, 1)]:
            if size == len(first.positions) * own:
                return first.number
            if first.kept_at is not None:
                return self._append(Splice((first.number,), shape, (), known, first.kept_at + copies[0].source_offset))
        return self._append(Splice(tuple(each.number for each in pieces), shape, tuple(copies), known))

    def _known(self, number: int, width: int) -> Bounds:
        """Bounds that hold however runs of that many values are picked from a tensor."""
        known = self._old.bounds[number]
        return known.per_channel(math.gcd(len(known.low), width))

    def _shape(self, number: int, size: int) -> tuple[int, int]:
        channels = math.gcd(size, self._old.steps[number - 1].channels if number else self._old.widths[0])
        return size // channels, channels


def _copies(owners: Integers, offsets: Integers, unit: int) -> list[Copy]:
    """Few that bring together runs of `unit` bytes, given the source and the offset of each."""
    starts = [0, *(np.flatnonzero((np.diff(owners) != 0) | (np.diff(offsets) != unit)) + 1).tolist()]
    groups: list[
        tuple[int, int, int, list[int]]
    ] = []  # the source, size, place in the result, and evenly spaced offsets
    for start, end in zip(starts, [*starts[1:], len(owners)], strict=True):
        kind, offset = (int(owners[start]), (end - start) * unit), int(offsets[start])
        seen = groups[-1][3] if groups and groups[-1][:2] == kind else []
        if len(seen) == 1 or (seen and offset - seen[-1] == seen[1] - seen[0]):
            seen.append(offset)
        else:
            groups.append((*kind, start * unit, [offset]))
    return [
        Copy(owner, seen[0], place, nest((len(seen), size), (seen[:2][-1] - seen[0], 1), (size, 1)))
        for owner, size, place, seen in groups
    ]


def _as_dense(step: Step) -> Step:
    """A convolution with one window, which is its whole source, has more kernels as a dense layer."""
    if not isinstance(step, Convolution) or step.window.kernel != step.window.size or step.window.padded:
        return step
    integers = step.matrix, step.bias, step.multiplier, step.shift, step.zero_point, step.low, step.high
    fits = max(step.matrix.shape) <= MAX_WIDTH
    return Dense(step.sources, (1, step.channels), *integers, step.pad_value) if fits else step
