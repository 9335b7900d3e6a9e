"""The tables for the dense kernels that are written by hand, in the runtime's hc_mlp_*.S.

Cycle estimates, here and in every kernel, only choose between kernels. Their coefficients are instruction counts of the
code that the comments name, priced as in cortex/timing.py: exact for inner loops, and rounded for the rest. Shared
kernels are priced for the M0. tests/compiler/test_costs.py compares each estimate with the emulator's count.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hushcount.base.csource import Value, constant
from hushcount.compiler.fixedpoint import Integers, pack_bytes, padded, round_up, word_count, words, wrap
from hushcount.compiler.kernels.finishing import POINT, fast_rescale
from hushcount.compiler.ops.dense import Dense, forward
from hushcount.compiler.ops.step import Bounds
from hushcount.compiler.stage import Buffers, Code, KernelCode, Stage

LIVE_SHARE = 0.5  # assumed: of the values after a ReLU, those that are not zero
_CHUNK_ENTRIES = 12  # assumed: about 2^16 / (a value of 32 × a span of 170)
_SHIFT_OFFSET = 14
_CALL_BYTES = 24  # an upper bound for loading four arguments and calling
_PART_BYTES = 24  # an hc_mlp_part
_SAMPLES = 1024


class Compact(Stage):
    """Consecutive layers, run from one table in the least flash."""

    kernel = KernelCode("hc_mlp_compact.S", 452)
    _BLOCK = 10

    def __init__(self, layers: Sequence[tuple[Dense, Bounds]]) -> None:
        self.layers, self.step_count = layers, len(layers)
        inputs, outputs = layers[0][0].inputs, layers[-1][0].outputs
        self.result_words = word_count(outputs)
        self.scratch_words = inputs + self._BLOCK + sum(layer.outputs + 1 for layer, _ in layers)
        self.flash_bytes = 4 + 12  # the first word, and the call
        self.cycles = 60 + 11 * inputs + 10 * outputs  # entry and return, .Lwiden, .Lnarrow
        for layer, known in layers:
            live = LIVE_SHARE if known.rectified else 1
            self.flash_bytes += 4 + round_up(layer.weights.size, 4) + 8 * layer.outputs
            self.cycles += 50 + 28 * layer.outputs  # .Llayer, .Lneuron
            for left in range(layer.outputs, 0, -self._BLOCK):
                # .Lblock and .Lsummed; NEXT_VALUE for each input, and .Lten or .Lfour for each that is not zero
                self.cycles += 55 + layer.inputs * (8 + (41 if left > 4 else 17) * live)

    @staticmethod
    def suits(layer: Dense, known: Bounds) -> bool:
        return bool((np.abs(layer.bias_above(known.floor)) < 1 << 23).all())

    def code(self, name: str, at: Buffers) -> Code:
        (first, first_input), (last, _) = self.layers[0], self.layers[-1]
        items = words([(last.low & 0xFF) << 24 | (first_input.floor & 0xFF) << 16 | first.inputs])
        for layer, known in self.layers:
            neurons = [layer.bias_above(known.floor) << 8 | (_SHIFT_OFFSET - layer.shift), layer.multiplier]
            limits = (layer.zero_point - layer.low) << 8 | (layer.high - layer.low)
            header = layer.outputs << 17 | (layer is last) << 16 | limits
            items += words([header], f"{_shape(layer)}: header, weights")
            items += words(pack_bytes(padded(layer.weights.T.ravel() + 128, 4)))
            items += words(np.column_stack(neurons), "bias and shift, multiplier")
        table = constant("uint32_t", f"{name}_layers", items, comment=f"Laid out as {self.kernel.file} describes.")
        return Code([table], [f"hc_mlp1_compact({at.source}, {at.result}, {name}_layers, {at.scratch});"])


class Finish(Stage):
    """A layer's sums, rescaled to int8."""

    kernel = KernelCode("hc_mlp_finish.S", 180)
    takes_sums = True
    step_count = 0

    def __init__(self, layer: Dense) -> None:
        self.layer = layer
        self.result_words = word_count(layer.outputs)
        self.flash_bytes = 24 + 8 * layer.outputs + _CALL_BYTES
        self.cycles = 70 + 28 * layer.outputs  # entry and return, .Lneuron

    def code(self, name: str, at: Buffers) -> Code:
        layer, fast = self.layer, fast_rescale(self.layer, signed=True)
        zero_point, top = layer.zero_point - layer.low, layer.high - layer.low
        rounding = fast.rounding + (zero_point << POINT)
        items = words([layer.outputs, layer.low, zero_point, top, rounding, fast.max_fraction])
        items += words(np.column_stack([fast.sum_limits, layer.multiplier]))
        table = constant("uint32_t", f"{name}_neurons", items, comment=f"Laid out as {self.kernel.file} describes.")
        return Code([table], [f"hc_mlp1_finish({at.source}, {at.result}, {name}_neurons);"])


class DenseSums(Stage):
    """A layer's sums, in one call for each part of its inputs."""

    gives_sums = True
    function: str
    block: int  # the outputs are padded to a multiple of this
    part_inputs: int
    alignment = 4

    def __init__(self, layer: Dense, floor: int) -> None:
        """`floor` is what the kernel takes from each input."""
        self.layer, self.bias = layer, layer.bias_above(floor)
        self.outputs = round_up(layer.outputs, self.block)
        self.blocks = self.outputs // self.block
        firsts = range(0, layer.inputs, self.part_inputs)
        self.parts = [range(first, min(first + self.part_inputs, layer.inputs)) for first in firsts]
        self.result_words = self.outputs + 2  # the common offset in front, and a sentinel behind
        self.flash_bytes = 4 * (self.outputs + 1) + len(self.parts) * (_PART_BYTES + _CALL_BYTES + self.alignment - 4)

    @abstractmethod
    def _weights(self, part: range) -> list[str]: ...

    def _limit(self, part: range) -> int:
        return 0

    def code(self, name: str, at: Buffers) -> Code:
        bias = [0, *padded(wrap(self.bias), self.block).tolist()]
        tables = [constant("int32_t", f"{name}_bias", bias, comment=f"{_shape(self.layer)}: offset, biases")]
        align = self.alignment if self.alignment > 4 else 0
        scratch = f", {at.scratch}" if self.scratch_words else ""
        parts: list[Value] = []
        for index, part in enumerate(self.parts):
            weights = f"{name}_weights{index}"
            comment = f"Inputs {part[0]} to {part[-1]}, laid out as {self.kernel.file} describes."
            tables.append(constant("uint32_t", weights, self._weights(part), comment=comment, align=align))
            start = None if index else f"{name}_bias"
            parts.append((weights, start, part[0], len(part), self.outputs, self._limit(part)))
        comment = "weights, bias, first input, inputs, outputs, limit"
        calls = [f"{self.function}({at.source}, {at.result}, &{name}_parts[{n}]{scratch});" for n in range(len(parts))]
        return Code([*tables, constant("hc_mlp_part", f"{name}_parts", parts, comment=comment)], calls)


class SparseDense(DenseSums):
    """The ReLU of the layer `before`, and then this layer's sums."""

    takes_sums = True
    block, part_inputs = 4, 128
    heading_bytes: int
    last_heading: tuple[int, ...]  # for the sentinel that ends the inputs

    def __init__(self, before: Dense, layer: Dense) -> None:
        super().__init__(layer, before.low)
        self.before = before
        self.top = before.high - before.low
        # Adding its lift makes a column unsigned, and its span is then its largest weight.
        self.lift = -layer.weights.min(axis=0).clip(max=0)
        self.span = layer.weights.max(axis=0).clip(min=0) + self.lift
        self.flash_bytes += layer.inputs * (self.heading_bytes + round_up(self.outputs, self.alignment))
        self.flash_bytes += 4 * len(self.last_heading) * len(self.parts)
        self.passes = round_up(self.outputs, 16) // 16
        self.scratch_words = 2 * (len(self.parts[0]) + 1) + max(map(self._chunks_at_worst, self.parts))
        self.live_columns = layer.inputs * LIVE_SHARE
        self.usual_chunks = len(self.parts) + self.live_columns / _CHUNK_ENTRIES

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
        packed = lanes(columns[part])
        items = []
        for number, column in zip(part, packed, strict=True):
            items += words(np.append(headings[number], column), f"input {number}")
        return items + words(self.last_heading, "end")


def lanes(weights: Integers) -> Integers:
    """Words of unsigned weights, whose last axis is the outputs, in the order 0 2 1 3 of hc_mlp_thumb.h."""
    return pack_bytes(weights.reshape(-1, 4)[:, [0, 2, 1, 3]].reshape(weights.shape))


def _shape(layer: Dense) -> str:
    return f"{layer.inputs} -> {layer.outputs}"


class DenseM0(DenseSums):
    kernel = KernelCode("hc_mlp_dense_m0.S", 1144)
    function, block, part_inputs = "hc_mlp1_dense_m0", 8, 256
    _MAX_MEAN_TO_SKIP = 64  # Inputs with a larger mean are unlikely to hold enough zeros to repay the tests.

    def __init__(self, layer: Dense, known: Bounds) -> None:
        super().__init__(layer, -128)
        self.skips = known.rectified and known.floor == -128
        columns = layer.inputs
        self.scratch_words = len(self.parts[0]) + 4
        self.flash_bytes += columns * self.outputs
        # COLUMN_UNLESS_ZERO takes 6.75 with its loop, and 18 more unless the input is zero. COLUMN takes 21.
        column_cycles = 6.75 + 18 * LIVE_SHARE if self.skips else 21
        # WIDEN for each input; the columns; entry and return for each part, and .Lblock and .Lstore for each block
        self.cycles = 6 * columns + self.blocks * columns * column_cycles + len(self.parts) * (110 + 110 * self.blocks)

    def _weights(self, part: range) -> list[str]:
        weights = padded(self.layer.weights[:, part] + 128, self.block, 1)
        return words(lanes(weights.reshape(self.blocks, self.block, -1).transpose(0, 2, 1)))

    def _limit(self, part: range) -> int:
        return self._MAX_MEAN_TO_SKIP * len(part) if self.skips else 0


class SparseM0(SparseDense):
    kernel = KernelCode("hc_mlp_sparse_m0.S", 1856)
    function, heading_bytes = "hc_mlp1_sparse_m0", 12
    last_heading = (0, 0)

    def __init__(self, before: Dense, layer: Dense) -> None:
        super().__init__(before, layer)
        self.cycles = 180 * len(self.parts) + 6 * layer.inputs  # entry to return; .Lnext_input
        # .Lpositive; NEXT_ENTRY and its loop for each 16 outputs; FOUR_WEIGHTS and its load
        self.cycles += self.live_columns * (22 + 4.5 * self.passes + 6.75 * self.blocks)
        self.cycles += self.usual_chunks * (20 + 30 * self.passes + 28 * self.blocks)  # .Lchunk, .Lblock, STORE_FOUR

    def _headings(self) -> list[Integers]:
        return [self.before.multiplier, fast_rescale(self.before, signed=False).sum_limits]

    def _limit(self, part: range) -> int:
        return fast_rescale(self.before, signed=False).max_fraction | self.top


class DenseM3(DenseSums):
    kernel = KernelCode("hc_mlp_dense_m3.S", 1476)
    function, block, part_inputs = "hc_mlp1_dense_m3", 4, 1 << 16
    alignment = 16
    _GROUP = 8

    def __init__(self, layer: Dense, known: Bounds) -> None:
        super().__init__(layer, 0)
        self.columns = round_up(layer.inputs, self._GROUP // 2)
        groups = round_up(layer.inputs, self._GROUP) // self._GROUP
        self.flash_bytes += 16 * groups + 2 * self.columns * self.outputs
        # Entry and return; .Lgroup; for each weight, between EIGHT_TOGETHER's 17/8 and EIGHT_APART's 20/8
        self.cycles = 70 + 60 * groups + 2.25 * self.columns * self.outputs

    def _weights(self, part: range) -> list[str]:
        weights = padded(self.layer.weights, self.block, self._GROUP // 2)
        items = []
        for first in range(0, self.columns, self._GROUP):
            group = weights[:, first : first + self._GROUP]
            whole, left, right = map(_safe_squares, (group, group[:, :4], group[:, 4:]))
            items += words([-whole, left - whole, right, 0], f"from input {first}")
            items += words(group[:, 0::2] + (group[:, 1::2] << 16))
        return items


class SparseM3(SparseDense):
    kernel = KernelCode("hc_mlp_sparse_m3.S", 12596)
    function, heading_bytes = "hc_mlp1_sparse_m3", 16
    last_heading = (0, 1 << 31, 1, 0)
    alignment = 16

    def __init__(self, before: Dense, layer: Dense) -> None:
        super().__init__(before, layer)
        self.cycles = 105 * len(self.parts) + 6 * layer.inputs  # entry to return; .Lnext_input
        # .Lpositive; loading the entry, and the loop, for each 16 outputs; ADD_FOUR and its load
        self.cycles += self.live_columns * (20 + 3.4 * self.passes + 6 * self.blocks)
        self.cycles += self.usual_chunks * (40 + 20 * self.passes + 16 * self.blocks)  # .Lchunk, BLOCK, STORE_FOUR

    def _headings(self) -> list[Integers]:
        before = self.before
        return [np.zeros_like(before.shift), 2 * before.multiplier, self.top << 8 | -before.shift]


def _safe_squares(weights: Integers) -> int:
    """While the squares of the inputs total no more than this, each row's sum fits in 16 bits."""
    return 32767**2 // max(int((weights**2).sum(axis=1).max()), 1)


def reordered(layers: Sequence[Dense], known: Bounds) -> list[Dense]:
    """The same layers, with the neurons that tend to be zero together put side by side.

    That is judged on noise within `known`, the bounds of the first input. Only speed rests on it.
    """
    random = np.random.default_rng(0)
    # Readings tend to move together, and by amounts of every size.
    noise = random.normal(size=(_SAMPLES, layers[0].inputs)) + random.normal(size=(_SAMPLES, 1))
    noise *= np.geomspace(6, 48, _SAMPLES)[:, None]
    values = (layers[0].input_zero_point + noise).round().clip(known.floor, 127).astype(np.int64)
    ordered = list(layers)
    for number, following in pairwise(range(len(layers))):
        layer = ordered[number]
        values = forward([layer], values)
        live = (values > layer.low).astype(float)
        alone = live.T @ (1 - live)
        neurons = _order(alone + alone.T)
        fields = {field: getattr(layer, field)[neurons] for field in ("weights", "bias", "multiplier", "shift")}
        ordered[number] = replace(layer, **fields)
        ordered[following] = replace(ordered[following], weights=ordered[following].weights[:, neurons])
        values = values[:, neurons]
    return ordered


def _order(apart: NDArray[np.float64]) -> list[int]:
    """Pair the nearest neurons first. Then go from each pair to the nearest that is left."""
    partners: dict[int, int] = {}
    for pair in np.argsort(apart, axis=None, kind="stable").tolist():
        one, other = divmod(pair, len(apart))
        if one < other and one not in partners and other not in partners:
            partners |= {one: other, other: one}
    order: list[int] = []
    odd = [neuron for neuron in range(len(apart)) if neuron not in partners]
    while partners:
        one = min(partners, key=apart[order[-1] if order else 0].__getitem__)
        order += [one, partners.pop(one)]
        del partners[order[-1]]
    return order + odd
