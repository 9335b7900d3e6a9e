"""C loops over strided tensors, the stage that only moves values, and PAD, which causal convolutions also become."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.flatbuffer import damaged
from hushcount.compiler.fixedpoint import Integers, word_count
from hushcount.compiler.ops.node import Node
from hushcount.compiler.ops.step import Bounds, Reach, Sliding, Step, outer_length, with_outer_length
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Routine, Stage, in_state

MOVE = KernelCode("hc_mlp_move.h", 520)  # with hc_mlp_copy.h
STATE = -1  # as the source of a Copy
_SHORTEST_RUN = 16  # that repays copying by words


class Copy(NamedTuple):
    source: int | None  # its position among the step's sources, STATE, or None for the value that fills
    source_offset: int
    result_offset: int
    axes: list[Axis]  # with the strides of the source and of the result

    @property
    def run(self) -> Axis | None:
        """The axis along which it moves bytes that lie side by side, if there are enough."""
        return next((axis for axis in self.axes if axis[1:] == (1, 1) and axis[0] >= _SHORTEST_RUN), None)


class Copying(Stage):
    """Copies that are made in order. A target may have its own routine for each size of run."""

    def __init__(
        self,
        outputs: int,
        copies: Sequence[Copy],
        fill: int | None = None,
        kept_at: int | None = None,
        moves: Mapping[int, Routine] | None = None,
    ) -> None:
        self.copies, self.fill, self.kept_at, self._moves = copies, fill, kept_at, moves or {}
        self.routines = tuple(self._moves.values())
        if not moves and any(copy.run for copy in copies):
            self.kernel = MOVE
        elif not all(copy.run for copy in copies):
            self.kernel = KernelCode("hc_mlp_copy.h", 300)
        self.result_words = word_count(outputs) * (kept_at is None)
        self.flash_bytes = 4 + sum(C_CALL_BYTES + 16 + LOOP_BYTES * (len(copy.axes) - 1) for copy in copies)
        call, byte = (35, 0.6) if moves else (60, 1.3)
        for copy in copies:
            self.cycles += math.prod(axis[0] for axis in copy.axes) * (byte + call / copy.run[0] if copy.run else 6)

    def code(self, name: str, at: Buffers) -> Code:
        tables = [f"void {each.name}(const int8_t *in, int8_t *out);\n" for each in sorted(self.routines)]
        tables += [] if self.fill is None else [constant("int8_t", f"{name}_fill", self.fill)]
        calls = []
        for copy in self.copies:
            start = f"&{name}_fill" if copy.source is None else (*at.sources, in_state(0))[copy.source]
            outer = list(copy.axes)
            outer.remove(inner := copy.run or outer[-1])
            heads, pointers = repeated(
                outer, [f"{start} + {copy.source_offset}", f"{at.result} + {copy.result_offset}"]
            )
            function, sizes = ("hc_mlp1_move", inner[:1]) if copy.run else ("hc_mlp1_copy", inner)
            if copy.run and self._moves:
                function, sizes = self._moves[inner[0]].name, ()
            calls.append(f"{heads}{function}({', '.join([*pointers, *map(str, sizes)])});")
        return Code(tables, calls)


@dataclass(frozen=True, eq=False)
class Splice(Step):
    """Parts of its sources and of the state, put together in order in the arena or in the state."""

    copies: tuple[Copy, ...]
    known: Bounds
    kept_at: int | None = None  # as in Stage. With no copies, the result is just those bytes of the state.

    @classmethod
    def whole(cls, source: int, size: int, known: Bounds, kept_at: int | None = None) -> Splice:
        return cls((source,), (size,), (Copy(0, 0, 0, [(size, 1, 1)]),), known, kept_at)

    @property
    def title(self) -> str:
        return "Copy" if self.kept_at is None else "State"

    @property
    def writes_state(self) -> bool:
        return self.kept_at is not None and bool(self.copies)

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        return self.known

    def portable_stage(self) -> Stage:
        return Copying(self.outputs, self.copies, kept_at=self.kept_at)


LOOP_BYTES = 72  # an upper bound for the code of one loop
Axis = tuple[int, ...]  # its length, and then the stride of each tensor along it


def strides(shape: Sequence[int]) -> list[int]:
    """Of a tensor whose values lie side by side. Along a dimension of 1 it is 0, which broadcasts."""
    return [math.prod(shape[axis + 1 :]) * (length > 1) for axis, length in enumerate(shape)]


def nest(shape: Sequence[int], *tensors: Sequence[int]) -> list[Axis]:
    """The fewest axes that visit `shape` in tensors with those strides. The longest is last, for the kernel."""
    axes: list[Axis] = []
    for length, *steps in zip(shape, *tensors, strict=True):
        if axes and [step * length for step in steps] == list(axes[-1][1:]):
            length *= axes.pop()[0]
        if length > 1:
            axes.append((length, *steps))
    return sorted(axes, key=lambda axis: axis[0]) or [(1, *[1] * len(tensors))]


def repeated(axes: Sequence[Axis], pointers: Sequence[str]) -> tuple[str, list[str]]:
    """The heads of the loops over those axes, and the pointers within them."""
    heads, moved = "", list(pointers)
    for number, (length, *steps) in enumerate(axis for axis in axes if axis[0] > 1):
        heads += f"for (int32_t i{number} = 0; i{number} < {length}; i{number}++) "
        moved = [f"{base} + {step} * i{number}" if step else base for base, step in zip(moved, steps, strict=True)]
    return heads, moved


@dataclass(frozen=True, eq=False)
class Pad(Step):
    inner: tuple[int, ...]  # the shape of its source
    before: tuple[int, ...]
    value: int

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        same_channels = self.inner[-1:] == self.shape[-1:]
        return inputs[0].per_channel(self.channels if same_channels else 1).including(self.value)

    @property
    def sliding(self) -> Sliding:
        if (length := outer_length(self.shape)) == 1 or not all(self.inner):
            return super().sliding
        axis = self.shape.index(length)
        return Sliding(length, (Reach(self.inner[axis], before=self.before[axis]),))

    def resized(self, sliding: Sliding) -> Step:
        axis, (reach,) = self.shape.index(outer_length(self.shape)), sliding.reaches
        inner, before = list(self.inner), list(self.before)
        inner[axis], before[axis] = reach.length, reach.before
        return replace(self, shape=with_outer_length(self.shape, sliding.length), inner=(*inner,), before=(*before,))

    def portable_stage(self) -> Stage:
        steps = strides(self.shape)
        start = sum(before * step for before, step in zip(self.before, steps, strict=True))
        inside = [Copy(0, 0, start, nest(self.inner, strides(self.inner), steps))] * all(self.inner)
        return Copying(self.outputs, [Copy(None, 0, 0, [(self.outputs, 0, 1)]), *inside], self.value)


def read_pad(node: Node) -> Pad | None:
    _, _, given, *_ = [*node.inputs, None, None]
    value = node.result.quantization[1] if given is None else int(node.constant(given, "int8", "values").flat[0])
    return _pad(node, node.integers(1, "paddings"), value)


def read_space_to_batch(node: Node) -> Pad | None:
    return _pad(node, np.pad(node.integers(2, "paddings").reshape(-1), 2), node.result.quantization[1])


def _pad(node: Node, paddings: Integers, value: int) -> Pad | None:
    inner = node.source.shape
    if paddings.size != 2 * len(inner) or (paddings < 0).any():
        raise damaged(f"{node.name} pads the shape {inner} by {paddings.tolist()}")
    pairs = paddings.reshape(-1, 2).tolist()
    node.require_shape([length + sum(pair) for length, pair in zip(inner, pairs, strict=True)])
    before = tuple(pair[0] for pair in pairs)
    return Pad(node.sources, node.result.shape, inner, before, value) if paddings.any() else None
