"""Activations and changes of scale, each worked out for all 256 inputs; SOFTMAX; and operators on pairs.

Those take two tensors, which may broadcast, or one and a constant, as in a batch norm.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Self

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import ModelError, Tensor, damaged
from hushcount.base.tflite.graph import clamp_limits, quantize_multiplier
from hushcount.compiler import fixedpoint
from hushcount.compiler.fixedpoint import EVERY_INT8, Integers, divide, rescale, wrap
from hushcount.compiler.ops.copies import LOOP_BYTES, nest, repeated, strides
from hushcount.compiler.ops.node import MAX_WEIGHTS, Node
from hushcount.compiler.ops.step import (
    Bounds,
    Mask,
    Positionwise,
    Reach,
    Sliding,
    Step,
    WeightedStep,
    members,
    outer_length,
    with_outer_length,
)
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Portable, Stage

_INT16 = (-(1 << 15), (1 << 15) - 1)
_TABLE_REPAYS = 8  # With no budget to go by, a table takes the place of a line if it serves this many values,
_MAX_TABLES = 16  # and if the channels are this few.
_SHIFTS = (21, 14)  # of a line: for gentle slopes, then for steep ones
_UNBOUNDED = 1 << 50
_MAX_SOFTMAX = 4095  # Past this, the sum of exponentials can overflow.
_PAIRWISE = KernelCode("hc_mlp_pairwise.h", 900, 200)
_HEADROOM = 20
_TERMS_REPAY = 1024  # values, for ADD's table of 1 KB
_ELU_SHIFT = 23  # Past this, its result does not fit an int32.
_HALF = quantize_multiplier(0.5)


@dataclass(frozen=True, eq=False)
class Lookup(Positionwise):
    """`out[i] = table[i % len(table), in[i] + 128]`."""

    table: Integers
    zero_point: int  # of the output, around which rounding changes direction
    parts: tuple[Lookup, ...] = ()  # those that it was merged from, if it has a table for each channel

    title = "Elementwise"

    @classmethod
    def of(cls, node: Node, table: Integers, zero_point: int) -> Lookup:
        node.require_same_size()
        return cls(node.sources, node.result.shape, table.reshape(-1, 256), zero_point)

    @classmethod
    def of_scaled(cls, node: Node, scaled: Integers, activation: str = "NONE") -> Lookup:
        """From values to which the result's zero point is still to be added."""
        _, zero_point = node.result.quantization
        return cls.of(node, np.clip(wrap(scaled + zero_point), *clamp_limits(activation, node.result)), zero_point)

    @property
    def weight_count(self) -> int:
        return self.table.size

    @property
    def channelwise(self) -> bool:
        return len(self.table) in (1, self.channels)

    @property
    def sliding(self) -> Sliding:
        alike = self.outputs // outer_length(self.shape) % len(self.table) == 0
        return super().sliding if alike else Sliding(1, (Reach(1),))

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        # One table serves each channel of the source, if they are few enough to try.
        channels = len(inputs[0].low) if len(self.table) == 1 and len(inputs[0].low) <= 1024 else len(self.table)
        seen, floor = inputs[0].per_channel(channels), int(self.table.min())
        possible = (seen.low[:, None] <= EVERY_INT8) & (seen.high[:, None] >= EVERY_INT8)
        low, high = np.where(possible, self.table, 127).min(axis=1), np.where(possible, self.table, -128).max(axis=1)
        return Bounds(low, high, floor, rectified=floor == self.zero_point)

    def after(self, before: Step) -> Step | None:
        low, high = int(self.table.min()), int(self.table.max())
        only_clamps = (self.table == EVERY_INT8.clip(low, high)).all()
        if isinstance(before, WeightedStep) and only_clamps and low <= before.zero_point <= high:
            return replace(before, low=max(before.low, low), high=min(before.high, high))
        if not isinstance(before, Lookup) or len({1, len(before.table), len(self.table)}) > 2:
            return None
        first, second = np.broadcast_arrays(before.table, self.table)
        table = np.take_along_axis(second, first + 128, axis=1)
        parts = (*(before.parts or [before]), *(self.parts or [self])) if len(table) > 1 else ()
        return Lookup(before.sources, self.shape, table, self.zero_point, parts)

    def keeping(self, channels: Mask) -> Self:
        table = self.table[channels] if len(self.table) > 1 else self.table
        parts = tuple(part.keeping(channels) for part in self.parts)
        return replace(super().keeping(channels), table=table, parts=parts)

    def portable_stage(self) -> Stage:
        rows = len(self.table)
        return self._tables() if rows <= _MAX_TABLES and self.outputs >= _TABLE_REPAYS * rows else self._lines()

    def portable_stages(self) -> list[Stage]:
        return [self._tables(), self._lines()] if self.outputs > len(self.table) else [self.portable_stage()]

    def _tables(self) -> Stage:
        def code(name: str, at: Buffers) -> Code:
            values, sizes = self.table.ravel().tolist(), f"{self.outputs // len(self.table)}, {len(self.table)}"
            table = constant("int8_t", f"{name}_tables", values, comment="256 outputs to a channel")
            return Code([table], [f"hc_mlp1_table({at.source}, {at.result}, {sizes}, {name}_tables);"])

        flash = self.table.size + C_CALL_BYTES
        return Portable(KernelCode("hc_mlp_table.h", 200), self.outputs, code, flash, 8 * self.outputs, overwrites=[0])

    def _lines(self) -> Stage:
        """A batch norm's MUL and ADD are each a line, though together they are not. So each part has its own call."""
        parts = [_fit_lines(part.table, part.zero_point) for part in self.parts or [self]]

        def code(name: str, at: Buffers) -> Code:
            tables, calls = [], []
            for number, (fields, curves) in enumerate(parts):
                rows = [(slope, (below, above), *rest) for slope, below, above, *rest in fields.tolist()]
                lines, others = f"{name}_lines{number}", f"{name}_curves{number}" if curves.size else "0"
                tables += [constant("hc_mlp_line", lines, rows, comment="slope, intercepts, split, low, high, shift")]
                if curves.size:
                    tables.append(constant("int8_t", others, curves.ravel().tolist(), comment="256 outputs to a curve"))
                source, sizes = at.result if number else at.source, f"{self.outputs // len(rows)}, {len(rows)}"
                calls.append(f"hc_mlp1_lines({source}, {at.result}, {sizes}, {lines}, {others});")
            return Code(tables, calls)

        flash = sum(16 * len(lines) + curves.size + C_CALL_BYTES + 8 for lines, curves in parts)
        cycles = sum(20 * self.outputs + 25 * len(lines) for lines, _ in parts)
        return Portable(KernelCode("hc_mlp_lines.h", 240), self.outputs, code, flash, cycles, overwrites=[0])


def requantize(node: Node) -> Lookup:
    """A uint8 end is held as the int8 that has the same bits."""
    (input_scale, input_zero_point), (output_scale, zero_point) = node.source.quantization, node.result.quantization
    values = EVERY_INT8 % 256 if node.source.type == "uint8" else EVERY_INT8
    scaled = rescale(values - input_zero_point, *node.multiplier(input_scale / output_scale))
    if node.source.reals is not None:
        with np.errstate(all="ignore"):
            scaled = _rounded(node.source.reals / np.float32(output_scale))
    if node.result.type == "uint8":
        return Lookup.of(node, (wrap(scaled + zero_point).clip(0, 255) + 128) % 256 - 128, zero_point)
    return Lookup.of_scaled(node, scaled, "RELU" if node.name == "RELU" else "NONE")


def relu6(node: Node) -> Lookup:
    # On its own, this operator only clamps: it ignores the scale of its result.
    low, high = clamp_limits("RELU6", node.source)
    return Lookup.of(node, np.clip(EVERY_INT8, low, high), low)


def leaky_relu(node: Node) -> Lookup:
    (input_scale, input_zero_point), (output_scale, _) = node.source.quantization, node.result.quantization
    alpha, centred = node.option("LeakyReluOptions", "Alpha"), EVERY_INT8 - input_zero_point
    above = rescale(centred, *node.multiplier(input_scale / output_scale))
    below = rescale(centred, *node.multiplier(input_scale * abs(alpha) / output_scale))
    return Lookup.of_scaled(node, np.where(centred >= 0, above, below if alpha >= 0 else -below))


def prelu(node: Node) -> Lookup:
    source, slopes = _operands(node)
    if source is not node.source or len(node.variables) > 1:
        raise ModelError("PRELU needs constant slopes")
    shape, shapes = _broadcast(node)
    (input_scale, input_zero_point), (scale, zero_point) = source.quantization, slopes.quantization
    output_scale, centred = node.result.quantization[0], EVERY_INT8 - input_zero_point
    above = rescale(centred, *node.multiplier(input_scale / output_scale))
    products = centred * (_constant_column(node, slopes, shapes[1], shape) - zero_point)
    below = rescale(products, *node.multiplier(input_scale * scale / output_scale))
    return Lookup.of_scaled(node, np.where(centred >= 0, above, below))


def elu(node: Node) -> Lookup:
    """In single precision throughout. The exponential is rounded from a double, so that every computer agrees."""
    (input_scale, input_zero_point), (output_scale, _) = node.source.quantization, node.result.quantization
    node.multiplier(input_scale / output_scale, max_shift=_ELU_SHIFT)
    with np.errstate(all="ignore"):
        real = np.float32(input_scale) * (EVERY_INT8 - input_zero_point).astype(np.float32)
        real = np.where(real < 0, np.exp(real.astype(float)).astype(np.float32) - np.float32(1), real)
        return Lookup.of_scaled(node, _rounded(real * (1 / np.float32(output_scale))))


def _rounded(reals: np.typing.NDArray[np.float32]) -> Integers:
    """With ties away from zero, as far as any int8 needs."""
    limited = np.nan_to_num(reals).astype(float).clip(-512, 512)
    return np.trunc(limited + np.copysign(0.5, limited)).astype(np.int64)


def logistic(node: Node) -> Lookup:
    node.require_probabilities()
    values, beyond = _in_q4(node)
    scaled = divide(fixedpoint.logistic(values, 4), 23)
    return Lookup.of_scaled(node, np.select([beyond < 0, beyond > 0], [0, 255], scaled))


def tanh(node: Node) -> Lookup:
    # This operator too ignores the scale of its result, which the converter makes 1/128.
    values, beyond = _in_q4(node)
    return Lookup.of(node, np.where(beyond, 128 * beyond, divide(fixedpoint.tanh(values, 4), 24)).clip(-128, 127), 0)


def hard_swish(node: Node) -> Lookup:
    """`x × relu6(x + 3) / 6`, in 16-bit arithmetic."""
    (input_scale, input_zero_point), (output_scale, _) = node.source.quantization, node.result.quantization
    fine = (EVERY_INT8 - input_zero_point) << 7
    multiplier, shift = _multiplier16(node, input_scale / 128 / output_scale)
    gate_multiplier, gate_shift = _multiplier16(node, input_scale / 128 / (3 / 32768))
    if shift > 0:
        raise ModelError("the output scale of HARD_SWISH is too small for its input's")
    gate = _multiply16((fine << max(gate_shift - 1, 0)).clip(*_INT16), gate_multiplier)
    gate = (gate << 1).clip(*_INT16) if gate_shift > 0 else divide(gate, -gate_shift)
    product = ((gate + (1 << 15)) >> 1) * _multiply16(fine, multiplier)
    return Lookup.of_scaled(node, divide(np.sign(product) * (np.abs(product) >> 15), -shift))


def _in_q4(node: Node) -> tuple[Integers, Integers]:
    """Each input in Q4.27, and the sign of those that are too large for it."""
    input_scale, input_zero_point = node.source.quantization
    multiplier, shift = node.multiplier(input_scale * (1 << 27), max_shift=62)
    radius = math.floor(math.ldexp(15, 27 - shift))
    centred = EVERY_INT8 - input_zero_point
    beyond = np.select([centred <= -radius, centred >= radius], [-1, 1], 0)
    return rescale(np.where(beyond, 0, centred), multiplier, shift), beyond


def _multiplier16(node: Node, real: float) -> tuple[int, int]:
    multiplier, shift = node.multiplier(real)
    return min((multiplier + (1 << 15)) >> 16, _INT16[1]), shift


def _multiply16(values: Integers, multiplier: int) -> Integers:
    return (values * multiplier + (1 << 14)) >> 15


def _fit_lines(table: Integers, zero_point: int) -> tuple[Integers, Integers]:
    """For each channel an `hc_mlp_line` that gives its very 256 outputs, and the tables of those that no line fits."""
    rows, row_of_channel = np.unique(table, axis=0, return_inverse=True)
    lines = np.zeros((len(rows), 7), np.int64)
    unfitted = np.ones(len(rows), bool)
    for shift in _SHIFTS:
        lines[unfitted] = _best_lines(rows[unfitted], zero_point, shift)
        unfitted[unfitted] = ~_reproduces(lines[unfitted], rows[unfitted])
    lines[unfitted] = 0
    lines[unfitted, 0] = np.arange(unfitted.sum())
    return lines[row_of_channel.ravel()], rows[unfitted]


def _best_lines(rows: Integers, zero_point: int, shift: int) -> Integers:
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    floor = np.where(rows == low, -_UNBOUNDED, rows << shift)
    ceiling = np.where(rows == high, _UNBOUNDED, ((rows + 1) << shift) - 1)
    # Rounding is symmetric about zero, so each side of it gets its own intercept.
    split = EVERY_INT8[np.abs(rows - zero_point).argmin(axis=1)][:, None]
    sides = np.array([split > EVERY_INT8, split <= EVERY_INT8])

    def intercepts(slope: Integers) -> tuple[Integers, Integers]:
        least = np.where(sides, floor - slope * EVERY_INT8, -_UNBOUNDED).max(axis=2)
        most = np.where(sides, ceiling - slope * EVERY_INT8, _UNBOUNDED).min(axis=2)
        return least, most

    def slack(slope: Integers) -> Integers:
        least, most = intercepts(slope)
        return (most - least).min(axis=0)[:, None]

    # The range of intercepts that fit is concave in the slope, so bisection finds a slope that has one, if any does.
    rising = rows[:, -1:] >= rows[:, :1]
    slope, last = np.where(rising, 0, -1 << 22), np.where(rising, 1 << 22, 0)
    while (slope < last).any():
        middle = (slope + last) >> 1
        here = slack(middle)
        further = (here < 0) & (slack(middle + 1) > here)
        slope, last = np.where(further, np.minimum(middle + 1, last), slope), np.where(further, last, middle)
    least, most = intercepts(slope)
    return np.hstack([slope, np.clip(0, least, most).T, split, low, high, np.full_like(low, shift)])


def _reproduces(lines: Integers, rows: Integers) -> np.typing.NDArray[np.bool_]:
    slope, below, above, split, low, high, shift = lines.T[:, :, None]
    fits_int32 = (128 * np.abs(slope) + np.maximum(np.abs(below), np.abs(above)) < 1 << 31).ravel()
    values = (slope * EVERY_INT8 + np.where(split <= EVERY_INT8, above, below)) >> shift
    return fits_int32 & (values.clip(low, high) == rows).all(axis=1)


@dataclass(frozen=True, eq=False)
class Softmax(Positionwise):
    exponentials: Integers  # Q0.31, by distance below the largest input

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        return Bounds.any_int8()

    def portable_stage(self) -> Stage:
        width, rows = self.channels, self.outputs // self.channels
        # The total drops 12 bits of each term, so one under 2^11 adds nothing, and its own output rounds to zero.
        terms = self.exponentials[: np.flatnonzero(self.exponentials >= 1 << 11)[-1] + 1].tolist()

        def code(name: str, at: Buffers) -> Code:
            table, comment = f"{name}_exponentials", "e^x in Q0.31, by distance below the largest input"
            heads, (source, result) = repeated([(rows, width, width)], [at.source, at.result])
            call = f"{heads}hc_mlp1_softmax({source}, {result}, {width}, {table}, {len(terms)});"
            return Code([constant("int32_t", table, terms, comment=comment)], [call])

        flash = 4 * len(terms) + C_CALL_BYTES + LOOP_BYTES * (rows > 1)
        return Portable(KernelCode("hc_mlp_softmax.c", 700), self.outputs, code, flash, 200 * rows + 80 * self.outputs)


def read_softmax(node: Node) -> Softmax:
    node.require_same_size()
    node.require_probabilities()
    source, beta = node.source, node.option("SoftmaxOptions", "Beta")
    if not source.shape or source.shape[-1] > _MAX_SOFTMAX:
        raise ModelError(f"SOFTMAX takes rows of at most {_MAX_SOFTMAX} values, not {source.shape}")
    real = min(beta * source.quantization[0] * (1 << 26), fixedpoint.ONE)
    if not real > 1:
        raise ModelError(f"SOFTMAX has a beta ({beta:g}) or an input scale too small for int8")
    multiplier, shift = quantize_multiplier(real)
    distances = np.arange(min(255, (31 << 26) >> shift) + 1)
    return Softmax(node.sources, source.shape, fixedpoint.exp_of_negative(rescale(-distances, multiplier, shift), 5))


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

    @property
    def sliding(self) -> Sliding:
        if (length := outer_length(self.shape)) == 1:
            return super().sliding
        axis = self.shape.index(length)
        return Sliding(length, tuple(Reach(shape[axis], stride=int(shape[axis] > 1)) for shape in self.shapes))

    def resized(self, sliding: Sliding) -> Step:
        axis = self.shape.index(outer_length(self.shape))
        shapes = tuple(with_outer_length(each, sliding.length) if each[axis] > 1 else each for each in self.shapes)
        return replace(self, shape=with_outer_length(self.shape, sliding.length), shapes=shapes)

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

    def _stage(self, function: str, order: list[int], own: dict[str, int], terms: Integers | None) -> Stage:
        """The C function takes the sources in that `order`."""
        *outer, (count, *steps) = nest(self.shape, *(strides(self.shapes[n]) for n in order), strides(self.shape))

        def code(name: str, at: Buffers) -> Code:
            fields: dict[str, Value] = {"count": count, "steps": steps, **own}
            fields["zero_points"] = [self.zero_points[n] for n in order]
            fields |= members(self, "multiplier", "shift", "zero_point", "low", "high")
            heads, pointers = repeated(outer, [*(at.sources[n] for n in order), at.result])
            tables = [] if terms is None else [constant("int32_t", f"{name}_terms", terms.tolist())]
            tables.append(constant("hc_mlp_pairs", name, fields | ({"b_terms": f"{name}_terms"} if tables else {})))
            return Code(tables, [f"{heads}{function}({', '.join(pointers)}, &{name});"])

        flash = 64 + 1024 * (terms is not None) + C_CALL_BYTES + LOOP_BYTES * len(outer)
        cycles = (70 if isinstance(self, Add) and terms is None else 50) * self.outputs
        whole = [n for n, shape in enumerate(self.shapes) if shape == self.shape]
        return Portable(_PAIRWISE, self.outputs, code, flash, cycles, overwrites=whole)


class Multiply(Pairwise):
    def combined(self, a: Integers, b: Integers) -> Integers:
        return (a - self.zero_points[0]) * (b - self.zero_points[1])

    def portable_stage(self) -> Stage:
        return self._stage("hc_mlp1_multiply", [0, 1], {}, None)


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
        terms = self.terms[fine] if self.outputs >= _TERMS_REPAY else None
        return self._stage("hc_mlp1_add", [coarse, fine], fields, terms)


@dataclass(frozen=True, eq=False)
class Extreme(Pairwise):
    """MAXIMUM or MINIMUM, which compare the stored values and ignore their scales."""

    larger: bool

    @property
    def title(self) -> str:
        return "Maximum" if self.larger else "Minimum"

    def combined(self, a: Integers, b: Integers) -> Integers:
        return (np.maximum if self.larger else np.minimum)(a, b) - self.zero_point

    def portable_stage(self) -> Stage:
        *outer, inner = nest(self.shape, *map(strides, self.shapes), strides(self.shape))

        def code(name: str, at: Buffers) -> Code:
            heads, pointers = repeated([*outer, inner], [*at.sources, at.result])
            a, b, result = (f"*({pointer})" for pointer in pointers)
            return Code([], [f"{heads}{result} = {a} {'>' if self.larger else '<'} {b} ? {a} : {b};"])

        whole = [n for n, shape in enumerate(self.shapes) if shape == self.shape]
        flash = C_CALL_BYTES + LOOP_BYTES * (1 + len(outer))
        return Portable(KernelCode("hc_mlp.h"), self.outputs, code, flash, 14 * self.outputs, overwrites=whole)


def read_extreme(node: Node) -> Step:
    return _read_pairwise(node, partial(Extreme, larger=node.name == "MAXIMUM"), quantize_multiplier(1), "NONE")


def read_multiply(node: Node) -> Step:
    a, b = _operands(node)
    factor = node.multiplier(a.quantization[0] * b.quantization[0] / node.result.quantization[0])
    return _read_pairwise(node, Multiply, factor, node.activation("MulOptions"))


def read_add(node: Node) -> Step:
    scales = [tensor.quantization[0] for tensor in _operands(node)]
    common = 2 * max(scales)
    factor = node.multiplier(common / (node.result.quantization[0] * (1 << _HEADROOM)), max_shift=0)
    factors = tuple(quantize_multiplier(scale / common) for scale in scales)
    make = partial(Add, factors=factors, signs=(1, 1 if node.name == "ADD" else -1))
    return _read_pairwise(node, make, factor, node.activation(f"{node.name.title()}Options"))


def _operands(node: Node) -> list[Tensor]:
    operands = [tensor for tensor in node.inputs if tensor]
    if len(operands) != 2:
        raise damaged(f"{node.name} has {len(operands)} operands")
    return operands


def _broadcast(node: Node) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]:
    """The shape of the result, and those of the operands with as many dimensions."""
    operands = _operands(node)
    rank = max(1, *(len(tensor.shape) for tensor in operands))
    shapes = tuple((1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in operands)
    shape = tuple(map(max, *shapes))
    fitting = all(length in (1, whole) for each in shapes for length, whole in zip(each, shape, strict=True))
    if not fitting or math.prod(shape) != node.result.size:
        raise damaged(f"{node.name} joins the shapes {shapes[0]} and {shapes[1]} into {node.result.shape}")
    return shape, shapes


def _constant_column(node: Node, tensor: Tensor, own: tuple[int, ...], shape: tuple[int, ...]) -> Integers:
    """A constant operand's value for each value of the result, until they repeat."""
    values = node.constant(tensor, "int8", "operands").reshape(own)
    first = next((axis for axis, length in enumerate(own) if length > 1), len(own))
    if 256 * math.prod(shape[first:]) > MAX_WEIGHTS:
        raise ModelError(f"{node.name} has a constant that spans more than {MAX_WEIGHTS // 256:,} values, the limit")
    return np.broadcast_to(values.reshape(own[first:]), shape[first:]).reshape(-1, 1)


def _read_pairwise(node: Node, make: Callable[..., Pairwise], factor: tuple[int, int], activation: str) -> Step:
    operands, (shape, shapes) = _operands(node), _broadcast(node)
    zero_points, zero_point = tuple(tensor.quantization[1] for tensor in operands), node.result.quantization[1]
    step = make(node.sources, shape, shapes, zero_points, *factor, zero_point, *clamp_limits(activation, node.result))
    if len(node.variables) == 2:
        return step

    position = int(node.inputs[0] is node.source)  # of the constant, for each of whose values there is a table
    column = _constant_column(node, operands[position], shapes[position], shape)
    combined = step.combined(EVERY_INT8, column) if position else step.combined(column, EVERY_INT8)
    return Lookup.of_scaled(node, rescale(combined, step.multiplier, step.shift), activation)
