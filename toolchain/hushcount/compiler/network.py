"""A model as a graph of steps, and the passes that make it give the same outputs, for every input, with less work."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hushcount.compiler.ops.lstm import Lstm
from hushcount.compiler.ops.reset import Reset
from hushcount.compiler.ops.step import Bounds, ConvOrDense, Mask, Step, WeightedStep
from hushcount.compiler.positions import without_unread
from hushcount.compiler.transposes import without_transposes

Steps = list[tuple[Step, Bounds]]  # each with the bounds of its first source


class End(NamedTuple):
    """An input or output of a model: `real = scale × (value - zero_point)`."""

    shape: tuple[int, ...]
    scale: float
    zero_point: int
    unsigned: bool = False  # Its bytes are uint8.
    name: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Network:
    """Steps from one buffer of bytes to another, each after its sources. Several ends lie one after another in it."""

    steps: tuple[Step, ...]
    inputs: tuple[End, ...]
    outputs: tuple[End, ...]
    runs_on_micro: bool = True  # TensorFlow Lite Micro fails on some of what a free batch size leaves.
    state: tuple[bytes, ...] = ()  # the parts of what it keeps between calls, as they are when fresh
    unkept: int = 0  # So many of those parts are made fresh for every call.
    calls: float = 1  # for each whole window

    @property
    def input_size(self) -> int:
        return sum(end.size for end in self.inputs)

    @property
    def output_size(self) -> int:
        return self.steps[-1].outputs

    @property
    def widths(self) -> list[int]:
        """The size of the input, and the neurons or filters of each layer."""
        return [self.input_size, *(step.channels for step in self.steps if isinstance(step, WeightedStep | Lstm))]

    @property
    def state_size(self) -> int:
        return sum(map(len, self.state))

    @property
    def given(self) -> Bounds:
        return Bounds.any_int8(rectified=all(end.zero_point == -128 for end in self.inputs))

    def pruned(self) -> list[Step]:
        """Steps that give the same outputs for every input, with fewer steps and channels."""
        steps = _fused(_reachable(without_transposes(self.steps)))
        steps = _fused(_reachable([step.replacing(steps) for step in steps]))
        # Where intervals prove that a channel is constant, take away the weights into it and out of it.
        bounds = all_bounds(steps, self.given)
        steps = [step.simplified(bounds[step.sources[0]], own) for step, own in zip(steps, bounds[1:], strict=True)]
        return _without_dead_channels(steps)

    def simplified(self) -> Steps:
        """The same, with fewer positions too. If there is a state, the first step makes it fresh."""
        pruned = self.pruned()
        steps = without_unread(pruned, bounds := all_bounds(pruned, self.given), self.input_size)
        if resets := [Reset.of(parts) for parts in (self.state, self.state[: self.unkept]) if parts]:
            moved = (replace(each, sources=tuple(n and n + len(resets) for n in each.sources)) for each in steps)
            steps = [*resets, *moved]
        bounds = bounds if steps is pruned else all_bounds(steps, self.given)
        return [(step, bounds[step.sources[0]]) for step in steps]


def all_bounds(steps: Sequence[Step], given: Bounds) -> list[Bounds]:
    """Of the input and of each result."""
    bounds = [given]
    for step in steps:
        bounds.append(step.bounds([bounds[source] for source in step.sources]))
    return bounds


def _fused(given: Sequence[Step]) -> list[Step]:
    """Merge each step with its source, if that has no other reader."""
    steps = list(given)
    readers = Counter(source for step in steps for source in step.sources)
    for index, step in enumerate(steps):
        while (source := step.sources[0]) and readers[source] == 1 and (both := step.after(steps[source - 1])):
            steps[index] = step = both
    return _reachable(steps)


def _reachable(steps: Sequence[Step]) -> list[Step]:
    """Dead code elimination: the steps that the last, or the state, depends on."""
    wanted = {0, len(steps), *(number for number, step in enumerate(steps, 1) if step.writes_state)}
    for number in range(len(steps), 0, -1):
        wanted.update(steps[number - 1].sources if number in wanted else ())
    numbers = {old: new for new, old in enumerate(sorted(wanted))}
    kept = (step for number, step in enumerate(steps, 1) if number in wanted)
    return [replace(step, sources=tuple(numbers[source] for source in step.sources)) for step in kept]


def _without_dead_channels(steps: Sequence[Step]) -> list[Step]:
    """Remove the channels that reach the output only through weights of zero."""
    groups = _groups(steps)
    needed = _needed_channels(steps, groups)
    images = {groups[number] for number, step in enumerate(steps, 1) if step.outputs > step.channels}
    for group, keep in needed.items():
        # Kernels for images are fastest on whole words, so keep channels a multiple of 4.
        multiple = 4 if group in images and len(keep) % 4 == 0 else 1
        spare = -int(keep.sum()) % multiple if keep.any() else multiple
        keep[np.flatnonzero(~keep)[:spare]] = True

    pruned = []
    for number, step in enumerate(steps, 1):
        if isinstance(step, ConvOrDense) and (source := groups[step.sources[0]]) in needed:
            step = step.reading(needed[source])
        pruned.append(step.keeping(needed[groups[number]]) if groups[number] in needed else step)
    return pruned


def _groups(steps: Sequence[Step]) -> list[int]:
    """Union-find: for each tensor, one that stands for all those that must keep the same channels."""
    parents = list(range(len(steps) + 1))

    def root(tensor: int) -> int:
        while parents[tensor] != tensor:
            parents[tensor] = parents[parents[tensor]]
            tensor = parents[tensor]
        return tensor

    for number, step in enumerate(steps, 1):
        for source in step.sources if step.channelwise else ():
            parents[root(number)] = root(source)
    return [root(tensor) for tensor in range(len(parents))]


def _needed_channels(steps: Sequence[Step], groups: list[int]) -> dict[int, Mask]:
    """For each group that can lose channels."""
    channels = {groups[number]: step.channels for number, step in enumerate(steps, 1)}
    whole = {groups[0], groups[-1]}
    for number, step in enumerate(steps, 1):
        if step.channels != channels[groups[number]] or not (step.channelwise or isinstance(step, ConvOrDense)):
            whole.add(groups[number])
        for source in (groups[each] for each in step.sources if not step.channelwise):
            if not isinstance(step, ConvOrDense) or step.inputs % channels.get(source, 1):
                whole.add(source)

    needed = {group: np.zeros(count, bool) for group, count in channels.items() if group not in whole}
    growing = True
    while growing:  # Once more for each skip connection that brings channels back to life
        growing = False
        for number, step in reversed(list(enumerate(steps, 1))):
            if isinstance(step, ConvOrDense) and (keep := needed.get(groups[step.sources[0]])) is not None:
                weights = step.weights[needed.get(groups[number], slice(None))]
                used = weights.reshape(-1, len(keep)).any(axis=0)
                growing |= bool((used & ~keep).any())
                keep |= used
    return needed
