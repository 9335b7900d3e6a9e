"""ADD, SUB and MUL: of two tensors, which may broadcast, or of one and a constant, as in a batch norm."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import ModelError, Tensor, damaged
from hushcount.base.tflite.graph import clamp_limits, quantize_multiplier
from hushcount.compiler.fixedpoint import EVERY_INT8, Integers, rescale, wrap
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Kernel, Stage, word_count
from hushcount.compiler.steps.lookup import Lookup
from hushcount.compiler.steps.loops import LOOP_BYTES, nest, repeated, strides
from hushcount.compiler.steps.step import Bounds, Mask, Step
from hushcount.compiler.tflite.node import MAX_WEIGHTS, Node

_HEADROOM = 20
_TABLE_REPAYS = 1024  # values, for a table of 1 KB
_HALF = quantize_multiplier(0.5)


@dataclass(frozen=True, eq=False)
class Pairwise(Step):
    """`out = clamp(zero_point + rescale(a combined with b), low, high)`."""

    shapes: tuple[tuple[int, ...], ...]  # of the sources, with as many dimensions as the result
    zero_points: tuple[int, ...]  # of the sources
    multiplier: int
    shift: int
    zero_point: int
    low: int
    high: int

    @property
    def broadcasts(self) -> bool:
        return self.shapes[0] != self.shapes[1]

    @property
    def channelwise(self) -> bool:
        return self.shapes[0][-1] == self.shapes[1][-1]

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        ends = np.array([[self.low], [self.high]])
        if self.shift <= 0:  # Nothing overflows, so the extremes lie at the corners.
            a, b = (each.per_channel(shape[-1]) for each, shape in zip(inputs, self.shapes, strict=True))
            corners = np.array([self.combined(x, y) for x in (a.low, a.high) for y in (b.low, b.high)])
            scaled = rescale(np.array([corners.min(axis=0), corners.max(axis=0)]), self.multiplier, self.shift)
            ends = (scaled + self.zero_point).clip(self.low, self.high)
        return Bounds(ends[0], ends[1], self.low, rectified=self.low == self.zero_point)

    def replacing(self, steps: Sequence[Step]) -> Step:
        """Two functions of the same value, as in swish, make one table."""
        operands = []
        for source in self.sources:
            before = steps[source - 1] if source else None
            operands.append([(source, EVERY_INT8)])
            if isinstance(before, Lookup) and len(before.table) == 1:
                operands[-1].append((before.sources[0], before.table[0]))
        for (source, a), (other, b) in product(*operands):
            if source == other and not self.broadcasts:
                scaled = wrap(rescale(self.combined(a, b), self.multiplier, self.shift) + self.zero_point)
                return Lookup((source,), self.shape, scaled.clip(self.low, self.high)[None], self.zero_point)
        return self

    def keeping(self, channels: Mask) -> Self:
        kept = super().keeping(channels)
        return replace(kept, shapes=tuple((*shape[:-1], kept.channels) for shape in self.shapes))

    @abstractmethod
    def combined(self, a: Integers, b: Integers) -> Integers: ...


@dataclass(frozen=True, eq=False)
class Multiply(Pairwise):
    def combined(self, a: Integers, b: Integers) -> Integers:
        return (a - self.zero_points[0]) * (b - self.zero_points[1])

    def portable_stage(self) -> Stage:
        return PairwiseStage(self, "hc_mlp1_multiply", (0, 1), {}, None)


@dataclass(frozen=True, eq=False)
class Add(Pairwise):
    factors: tuple[tuple[int, int], ...]  # the multiplier and shift that bring each source to a common scale
    signs: tuple[int, int]

    @property
    def terms(self) -> Integers:
        """What each source adds to the sum, by its value + 128."""
        parts = zip(self.signs, self.zero_points, self.factors, strict=True)
        return np.array([sign * rescale((EVERY_INT8 - zero) << _HEADROOM, *factor) for sign, zero, factor in parts])

    def combined(self, a: Integers, b: Integers) -> Integers:
        first, second = self.terms
        return first[a + 128] + second[b + 128]

    def portable_stage(self) -> Stage:
        # The source with the larger scale has a factor of exactly 1/2, which needs no rounding.
        coarse, fine = (0, 1) if self.factors[0] == _HALF else (1, 0)
        fields = {"a_weight": self.signs[coarse] << (_HEADROOM - 1), "b_sign": self.signs[fine]}
        fields |= {"b_multiplier": self.factors[fine][0], "b_shift": self.factors[fine][1]}
        return PairwiseStage(
            self, "hc_mlp1_add", (coarse, fine), fields, self.terms[fine] if self.outputs >= _TABLE_REPAYS else None
        )


def read_multiply(node: Node) -> Step:
    a, b = _operands(node)
    factor = node.multiplier(a.quantization[0] * b.quantization[0] / node.result.quantization[0])
    return _with_constant(node, Multiply(*_fields(node, factor)))


def read_add(node: Node) -> Step:
    scales = [tensor.quantization[0] for tensor in _operands(node)]
    common = 2 * max(scales)
    factor = node.multiplier(common / (node.result.quantization[0] * (1 << _HEADROOM)), max_shift=0)
    factors = tuple(quantize_multiplier(scale / common) for scale in scales)
    return _with_constant(node, Add(*_fields(node, factor), factors, (1, 1 if node.name == "ADD" else -1)))


def _operands(node: Node) -> list[Tensor]:
    operands = [tensor for tensor in node.inputs if tensor]
    if len(operands) != 2:
        raise damaged(f"{node.name} has {len(operands)} operands")
    return operands


_Shape = tuple[int, ...]


def _fields(
    node: Node, factor: tuple[int, int]
) -> tuple[_Shape, _Shape, tuple[_Shape, ...], tuple[int, ...], int, int, int, int, int]:
    """Those of Pairwise."""
    operands = _operands(node)
    rank = max(1, *(len(tensor.shape) for tensor in operands))
    shapes = tuple((1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in operands)
    shape = tuple(map(max, *shapes))
    fitting = all(length in (1, whole) for each in shapes for length, whole in zip(each, shape, strict=True))
    if not fitting or math.prod(shape) != node.result.size:
        raise damaged(f"{node.name} joins the shapes {shapes[0]} and {shapes[1]} into {node.result.shape}")
    zero_points = tuple(tensor.quantization[1] for tensor in operands)
    limits = clamp_limits(node.activation(f"{node.name.title()}Options"), node.result)
    return node.sources, shape, shapes, zero_points, *factor, node.result.quantization[1], *limits


def _with_constant(node: Node, step: Pairwise) -> Step:
    """If an operand is constant, a table for each of its values until they repeat."""
    if len(node.variables) == 2:
        return step
    position = int(node.inputs[0] is node.source)
    values = node.constant(_operands(node)[position], "int8", "operands").reshape(step.shapes[position])
    first = next((axis for axis, length in enumerate(values.shape) if length > 1), values.ndim)
    if 256 * math.prod(step.shape[first:]) > MAX_WEIGHTS:
        raise ModelError(f"{node.name} has a constant that spans more than {MAX_WEIGHTS // 256:,} values, the limit")
    column = np.broadcast_to(values.reshape(values.shape[first:]), step.shape[first:]).reshape(-1, 1)
    combined = step.combined(EVERY_INT8, column) if position else step.combined(column, EVERY_INT8)
    activation = node.activation(f"{node.name.title()}Options")
    return Lookup.of_scaled(node, rescale(combined, step.multiplier, step.shift), activation)


class PairwiseStage(Stage):
    kernel = Kernel("hc_mlp_pairwise.h", 900)
    frame_bytes = 200

    def __init__(
        self, step: Pairwise, function: str, order: tuple[int, int], fields: dict[str, int], terms: Integers | None
    ) -> None:
        self.step, self.function, self.order, self.fields = step, function, order, fields
        self.terms = terms
        self.axes = nest(step.shape, *(strides(step.shapes[each]) for each in order), strides(step.shape))
        self.result_words = word_count(step.outputs)
        self.flash_bytes = 64 + 1024 * (terms is not None) + C_CALL_BYTES + LOOP_BYTES * (len(self.axes) - 1)
        self.cycles = (70 if isinstance(step, Add) and terms is None else 50) * step.outputs

    def may_overwrite(self, position: int) -> bool:
        return self.step.shapes[position] == self.step.shape

    def code(self, name: str, at: Buffers) -> Code:
        step, (count, *steps) = self.step, self.axes[-1]
        fields: dict[str, Value] = {"count": count, "steps": steps, **self.fields}
        fields["zero_points"] = [step.zero_points[each] for each in self.order]
        fields |= {field: getattr(step, field) for field in ("multiplier", "shift", "zero_point", "low", "high")}
        heads, pointers = repeated(self.axes[:-1], [*(at.sources[each] for each in self.order), at.result])
        tables = []
        if self.terms is not None:
            fields["b_terms"] = f"{name}_terms"
            tables.append(constant("int32_t", f"{name}_terms", self.terms.tolist()))
        tables.append(constant("hc_mlp_pairs", name, fields))
        return Code(tables, [f"{heads}{self.function}({', '.join(pointers)}, &{name});"])
