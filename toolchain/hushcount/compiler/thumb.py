"""The stages whose kernels are Thumb assembly. The top of each kernel's file describes its tables."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from hushcount.compiler.analysis import Input, bias_above
from hushcount.compiler.estimates import POINT, estimates
from hushcount.compiler.fixedpoint import wrap
from hushcount.compiler.network import Dense, Integers
from hushcount.compiler.stage import Code, Stage, decimals, pack_bytes, padded, round_up, table, words

_LIVE_SHARE = 0.5  # of the values after a ReLU, those that are not zero
_SHIFT_OFFSET = 14
_CALL_BYTES = 24
_PART_BYTES = 24


class Compact(Stage):
    """Layers in a row, in one table."""

    file = "hc_mlp_compact.S"
    _BLOCK = 10

    def __init__(self, layers: Sequence[tuple[Dense, Input]]) -> None:
        self.layers = layers
        inputs, outputs = layers[0][0].inputs, layers[-1][0].outputs
        self.result_words = round_up(outputs, 4) // 4
        self.scratch_words = inputs + self._BLOCK + sum(layer.outputs + 1 for layer, _ in layers)
        self.flash_bytes = 4 + 12
        self.cycles = 60 + 11 * inputs + 10 * outputs
        for layer, known in layers:
            self.flash_bytes += 4 + round_up(layer.weights.size, 4) + 8 * layer.outputs
            self.cycles += 50 + 28 * layer.outputs
            for left in range(layer.outputs, 0, -self._BLOCK):
                self.cycles += 55 + layer.inputs * (8 + (41 if left > 4 else 17) * _live_share(known))

    @staticmethod
    def suits(layer: Dense, known: Input) -> bool:
        return bool((np.abs(bias_above(layer, known.lowest)) < 1 << 23).all())

    def code(self, name: str, source: str, result: str) -> Code:
        (first, first_input), (last, _) = self.layers[0], self.layers[-1]
        lines = words([(last.low & 0xFF) << 24 | (first_input.lowest & 0xFF) << 16 | first.inputs])
        for layer, known in self.layers:
            neurons = [bias_above(layer, known.lowest) << 8 | (_SHIFT_OFFSET - layer.shift), layer.multiplier]
            lines += [f"/* {_shape(layer)}: header, weights */", *words([_header(layer, last=layer is last)])]
            lines += words(pack_bytes(padded(layer.weights.T.ravel() + 128, 4)))
            lines += ["/* bias and shift, multiplier */", *words(np.column_stack(neurons))]
        return Code(
            [table(f"uint32_t {name}_layers[]", f"Laid out as {self.file} describes.", lines)],
            [f"hc_mlp1_compact({source}, {result}, {name}_layers, scratch);"],
        )


class Finish(Stage):
    """A layer's sums, rescaled to int8."""

    file = "hc_mlp_finish.S"
    takes_sums = True

    def __init__(self, layer: Dense) -> None:
        self.layer = layer
        self.result_words = round_up(layer.outputs, 4) // 4
        self.flash_bytes = 24 + 8 * layer.outputs + _CALL_BYTES
        self.cycles = 70 + 28 * layer.outputs

    def code(self, name: str, source: str, result: str) -> Code:
        layer, quick = self.layer, estimates(self.layer, signed=True)
        zero_point, top = layer.zero_point - layer.low, layer.high - layer.low
        lines = words([layer.outputs, layer.low, zero_point, top, quick.start + (zero_point << POINT), quick.surest])
        lines += words(np.column_stack([quick.reach, layer.multiplier]))
        return Code(
            [table(f"uint32_t {name}_neurons[]", f"Laid out as {self.file} describes.", lines)],
            [f"hc_mlp1_finish({source}, {result}, {name}_neurons);"],
        )


class _Sums(Stage):
    """A layer's sums, in one call for each part of its inputs."""

    gives_sums = True
    function: str
    block: int  # the outputs are padded to a multiple of this
    part_inputs: int
    alignment = 4

    def __init__(self, layer: Dense) -> None:
        self.layer = layer
        self.outputs = round_up(layer.outputs, self.block)
        self.blocks = self.outputs // self.block
        firsts = range(0, layer.inputs, self.part_inputs)
        self.parts = [range(first, min(first + self.part_inputs, layer.inputs)) for first in firsts]
        self.result_words = self.outputs + 2  # the excess in front, and room for an end mark
        self.flash_bytes = 4 * (self.outputs + 1) + len(self.parts) * (_PART_BYTES + _CALL_BYTES + self.alignment - 4)

    @abstractmethod
    def _weights(self, part: range) -> list[str]: ...

    @abstractmethod
    def _bias(self) -> Integers: ...

    def _limit(self, part: range) -> int:
        return 0

    def code(self, name: str, source: str, result: str) -> Code:
        bias = ["0,", *decimals(padded(wrap(self._bias()), self.block))]
        tables = [table(f"int32_t {name}_bias[]", f"{_shape(self.layer)}: no excess, then the biases", bias)]
        aligned = f" __attribute__((aligned({self.alignment})))" if self.alignment > 4 else ""
        scratch = ", scratch" if self.scratch_words else ""
        parts, calls = [], []
        for index, part in enumerate(self.parts):
            weights = f"{name}_weights{index}"
            comment = f"Inputs {part[0]} to {part[-1]}, laid out as {self.file} describes."
            tables.append(table(f"uint32_t {weights}[]{aligned}", comment, self._weights(part)))
            start = "0" if index else f"{name}_bias"
            parts.append(f"{{{weights}, {start}, {part[0]}, {len(part)}, {self.outputs}, {self._limit(part)}}},")
            calls.append(f"{self.function}({source}, {result}, &{name}_parts[{index}]{scratch});")
        tables.append(table(f"hc_mlp_part {name}_parts[]", "weights, bias, first input, inputs, outputs, limit", parts))
        return Code(tables, calls)


class DenseM0(_Sums):
    file, function, block, part_inputs = "hc_mlp_dense_m0.S", "hc_mlp1_dense_m0", 8, 256
    _MEAN_WORTH_SKIPPING = 64

    def __init__(self, layer: Dense, known: Input) -> None:
        super().__init__(layer)
        self.skips = known.rectified and known.lowest == -128
        columns = layer.inputs
        self.scratch_words = len(self.parts[0]) + 4
        self.flash_bytes += columns * self.outputs
        column_cycles = 6.75 + 18 * _LIVE_SHARE if self.skips else 21
        self.cycles = 6 * columns + self.blocks * columns * column_cycles + len(self.parts) * (110 + 110 * self.blocks)

    def _weights(self, part: range) -> list[str]:
        weights = padded(self.layer.weights[:, part] + 128, self.block, 1)
        return words(_lanes(weights.reshape(self.blocks, self.block, -1).transpose(0, 2, 1)))

    def _bias(self) -> Integers:
        return bias_above(self.layer, -128)

    def _limit(self, part: range) -> int:
        return self._MEAN_WORTH_SKIPPING * len(part) if self.skips else 0


class DenseM3(_Sums):
    file, function, block, part_inputs = "hc_mlp_dense_m3.S", "hc_mlp1_dense_m3", 4, 1 << 16
    alignment = 16
    _GROUP = 8

    def __init__(self, layer: Dense) -> None:
        super().__init__(layer)
        self.columns = round_up(layer.inputs, self._GROUP // 2)
        groups = round_up(layer.inputs, self._GROUP) // self._GROUP
        self.flash_bytes += 16 * groups + 2 * self.columns * self.outputs
        self.cycles = 70 + 60 * groups + 2.25 * self.columns * self.outputs

    def _weights(self, part: range) -> list[str]:
        weights = padded(self.layer.weights, self.block, self._GROUP // 2)
        lines = []
        for first in range(0, self.columns, self._GROUP):
            group = weights[:, first : first + self._GROUP]
            whole, left, right = map(_safe_squares, (group, group[:, :4], group[:, 4:]))
            lines += [f"/* from input {first} */ {words([-whole, left - whole, right, 0])[0]}"]
            lines += words(group[:, 0::2] + (group[:, 1::2] << 16))
        return lines

    def _bias(self) -> Integers:
        return self.layer.bias


class _Sparse(_Sums):
    """The ReLU of the layer `before`, and then this layer's sums."""

    takes_sums = True
    block, part_inputs = 4, 128
    heading_bytes: int
    last_heading: tuple[int, ...]  # for the huge sum that ends the inputs

    def __init__(self, before: Dense, layer: Dense) -> None:
        super().__init__(layer)
        self.before = before
        self.top = before.high - before.low
        self.lift = -layer.weights.min(axis=0).clip(max=0)
        self.span = layer.weights.max(axis=0).clip(min=0) + self.lift
        self.flash_bytes += layer.inputs * (self.heading_bytes + round_up(self.outputs, self.alignment))
        self.flash_bytes += 4 * len(self.last_heading) * len(self.parts)
        self.passes = round_up(self.outputs, 16) // 16
        self.scratch_words = 2 * (len(self.parts[0]) + 1) + max(map(self._chunks_at_worst, self.parts))
        self.live_columns = layer.inputs * _LIVE_SHARE
        self.usual_chunks = len(self.parts) + self.live_columns / 12

    @abstractmethod
    def _headings(self) -> list[Integers]: ...

    def _chunks_at_worst(self, part: range) -> int:
        chunks, total = 1, 0
        for load in (self.top * self.span[part]).tolist():
            total += load
            if total >= 1 << 16:
                chunks, total = chunks + 1, load
        return chunks

    def _weights(self, part: range) -> list[str]:
        columns = padded(self.layer.weights + self.lift, self.alignment, 1).T
        headings = np.column_stack([*self._headings(), self.span << 16 | self.lift])
        packed = _lanes(columns[part])
        lines = []
        for number, column in zip(part, packed, strict=True):
            lines += [f"/* input {number} */ {words(headings[number])[0]}", *words(column)]
        return [*lines, f"/* end */ {words(self.last_heading)[0]}"]

    def _bias(self) -> Integers:
        return bias_above(self.layer, self.before.low)


class SparseM0(_Sparse):
    file, function, heading_bytes = "hc_mlp_sparse_m0.S", "hc_mlp1_sparse_m0", 12
    last_heading = (0, 0)

    def __init__(self, before: Dense, layer: Dense) -> None:
        super().__init__(before, layer)
        self.cycles = 180 * len(self.parts) + 6 * layer.inputs
        self.cycles += self.live_columns * (22 + 4.5 * self.passes + 6.75 * self.blocks)
        self.cycles += self.usual_chunks * (20 + 30 * self.passes + 28 * self.blocks)

    def _headings(self) -> list[Integers]:
        return [self.before.multiplier, estimates(self.before, signed=False).reach]

    def _limit(self, part: range) -> int:
        return estimates(self.before, signed=False).surest | self.top


class SparseM3(_Sparse):
    file, function, heading_bytes = "hc_mlp_sparse_m3.S", "hc_mlp1_sparse_m3", 16
    last_heading = (0, 1 << 31, 1, 0)
    alignment = 16

    def __init__(self, before: Dense, layer: Dense) -> None:
        super().__init__(before, layer)
        self.cycles = 105 * len(self.parts) + 6 * layer.inputs
        self.cycles += self.live_columns * (20 + 3.4 * self.passes + 6 * self.blocks)
        self.cycles += self.usual_chunks * (40 + 20 * self.passes + 16 * self.blocks)

    def _headings(self) -> list[Integers]:
        before = self.before
        return [np.zeros_like(before.shift), 2 * before.multiplier, self.top << 8 | -before.shift]


def _lanes(weights: Integers) -> Integers:
    """Words of unsigned weights, whose last axis is the outputs, in the order that the lanes give them back."""
    return pack_bytes(weights.reshape(-1, 4)[:, [0, 2, 1, 3]].reshape(weights.shape))


def _safe_squares(weights: Integers) -> int:
    """While the squares of the inputs total no more than this, each row's sum fits in 16 bits."""
    return 32767**2 // max(int((weights**2).sum(axis=1).max()), 1)


def _live_share(known: Input) -> float:
    return _LIVE_SHARE if known.rectified else 1


def _header(layer: Dense, last: bool) -> int:
    return layer.outputs << 17 | last << 16 | (layer.zero_point - layer.low) << 8 | (layer.high - layer.low)


def _shape(layer: Dense) -> str:
    return f"{layer.inputs} -> {layer.outputs}"
