"""UNIDIRECTIONAL_SEQUENCE_LSTM, with int8 weights and an int16 cell."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import ModelError, Tensor, damaged
from hushcount.compiler.fixedpoint import Integers, pack_bytes, round_up, word_count, words, wrap
from hushcount.compiler.ops.node import MAX_WEIGHTS, Node
from hushcount.compiler.ops.step import Bounds, Step, members
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Portable, Stage, in_state

NAME = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_OPTIONS = "UnidirectionalSequenceLSTMOptions"
_GATE_SCALE, _ACTIVATED_SCALE = 2.0**-12, 2.0**-15
_CELL_POWERS = range(-20, -1)
# TensorFlow Lite's sigmoid_table_uint16 is the sigmoid at steps of 1/24, but for these entries, which are 1 higher.
_HIGHER = [
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44, 45, 46, 49,
    50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
]  # fmt: skip
SIGMOID = np.round(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64) + np.isin(np.arange(256), _HIGHER)
Factor = tuple[int, int]  # a multiplier and a shift


class GateWeights(NamedTuple):
    """What the input, or the last output, adds to the gates: input, forget, cell and output."""

    weights: Integers  # by unit, gate and value
    bias: Integers  # by unit and gate, for values from which the zero point has been taken
    zero_point: int
    factors: tuple[Factor, ...]  # for each gate

    @property
    def width(self) -> int:
        return self.weights.shape[-1]

    @property
    def largest_sums(self) -> list[int]:
        """For each gate."""
        ends = self.weights[..., None] * (np.array([-128, 127]) - self.zero_point)
        sums = self.bias + np.array([ends.min(axis=3), ends.max(axis=3)]).sum(axis=3)
        return np.abs(sums).max(axis=(0, 1)).tolist()


@dataclass(frozen=True, eq=False)
class Lstm(Step):
    """It gives the output of every time, or of the last alone. hc_mlp_lstm.h has the arithmetic."""

    times: int
    parts: tuple[GateWeights, GateWeights]
    products: tuple[Factor, ...]  # of forget × cell, input × cell gate, and output × tanh(cell)
    cell_shift: int  # to the left, which gives the cell the scale of a gate
    low: int  # of the cell
    high: int
    state: int  # the offset of a word for each unit's cell, and then a byte for its output

    title = "LSTM"

    @property
    def weight_count(self) -> int:
        return sum(part.weights.size for part in self.parts)

    @property
    def work(self) -> int:
        return self.times * self.weight_count

    @property
    def result_step(self) -> int:
        """From one time's outputs to the next's. With 0, each replaces those before."""
        return self.channels * (self.outputs > self.channels)

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        return Bounds.any_int8()

    def portable_stage(self) -> Stage:
        flash = self.weight_count + 32 * self.channels + 2 * len(SIGMOID) + 160 + C_CALL_BYTES
        cycles = 7 * self.work + 600 * self.times * self.channels
        kernel = KernelCode("hc_mlp_lstm.h", 2400, 260)
        return Portable(kernel, self.outputs, self._code, flash, cycles, word_count(self.channels))

    def _code(self, name: str, at: Buffers) -> Code:
        tables, parts = [constant("uint16_t", f"{name}_sigmoid", SIGMOID.tolist())], []
        for own, part in zip((f"{name}_input", f"{name}_recurrent"), self.parts, strict=True):
            bias = wrap(part.bias - part.zero_point * part.weights.sum(axis=2))
            tables += [constant("uint32_t", f"{own}_weights", words(pack_bytes(part.weights.swapaxes(1, 2))))]
            tables += [constant("int32_t", f"{own}_bias", bias.ravel().tolist())]
            parts.append((f"{own}_weights", f"{own}_bias", part.width, part.factors))
        fields: dict[str, Value] = {
            "parts": parts,
            "sigmoid": f"{name}_sigmoid",
            "zero_point": self.parts[1].zero_point,
        }
        fields |= members(self, "times", "result_step", "products", "cell_shift", "low", "high")
        call = f"hc_mlp1_lstm({at.source}, {at.result}, &{name}, {in_state(self.state)}, {at.scratch});"
        return Code([*tables, constant("hc_mlp_lstm", name, fields)], [call])


def read(node: Node) -> Lstm:
    given = node.inputs + [None] * 24
    source, stored, biases, (hidden, cell) = given[0], given[1:9], given[12:16], given[18:20]
    if not all([*stored, *biases]) or any([*given[9:12], *given[16:18], *given[20:]]):
        raise ModelError(f"{NAME} is supported only with four gates, and no peepholes, projection or layer norm")
    if node.activation(_OPTIONS) != "TANH":
        raise ModelError(f"{NAME} has the activation {node.activation(_OPTIONS)}; only tanh is supported")
    if source is not node.source or not hidden or not cell or len(source.shape) != 3:
        raise damaged(f"{NAME} lacks a sequence or its state")
    if (hidden.type, cell.type) != ("int8", "int16") or hidden.data or cell.data or hidden in node.state.offsets:
        raise ModelError(f"{NAME} is supported only with a state of its own, which has int8 outputs and int16 cells")
    *outer, width = source.shape
    batch, times = outer[:: -1 if node.option(_OPTIONS, "TimeMajor") else 1]
    if batch > 1:
        raise ModelError(f"{NAME} works on a batch of {batch}; only 1 is supported")
    node.require_shape((*outer, units := hidden.size))
    if 4 * units * (units + width) > MAX_WEIGHTS:
        raise ModelError(f"the model has more than {MAX_WEIGHTS:,} weights, which is the limit")
    bias = [node.constant(each, "int32", "biases") for each in biases if each]
    if any(each.shape != (units,) for each in bias) or cell.size != units:
        raise damaged(f"{NAME} has {units} units, and another number of biases or cells")
    parts = (
        _part(node, source, [each for each in stored[:4] if each], np.column_stack(bias)),
        _part(node, hidden, [each for each in stored[4:] if each], np.zeros((units, 4), np.int64)),
    )

    (hidden_scale, zero_point), (cell_scale, _) = hidden.quantization, cell.quantization
    if (power := round(math.log2(cell_scale))) not in _CELL_POWERS:
        raise ModelError(f"the cells of {NAME} have the scale {cell_scale:g}, which int16 arithmetic cannot take")
    reals = _ACTIVATED_SCALE, _ACTIVATED_SCALE**2 / cell_scale, _ACTIVATED_SCALE**2 / hidden_scale
    clip = node.option(_OPTIONS, "CellClip")
    high = int(min(clip / cell_scale, 32767)) if clip > 0 else 32767
    room = round_up(units, 4)
    state = node.state.add(hidden, bytes(4 * room))
    node.state.add(cell, bytes([zero_point % 256]) * room)
    products, low = tuple(map(node.multiplier, reals)), -high if clip > 0 else -32768
    return Lstm(node.sources, (times, units), times, parts, products, 12 + power, low, high, state)


def _part(node: Node, values: Tensor, stored: list[Tensor], bias: Integers) -> GateWeights:
    weights = [node.constant(each, "int8", "weights") for each in stored]
    if any(each.shape != (len(bias), *values.shape[-1:]) for each in weights):
        raise damaged(f"{NAME} has weights that do not fit {len(bias)} units and the shape {values.shape}")
    if any(len(each.scales) > 1 or each.zero_points.any() for each in stored):
        raise ModelError(f"{NAME} needs one scale, and the zero point 0, for each gate's weights")
    scale, zero_point = values.quantization
    factors = tuple(node.multiplier(scale * each.quantization[0] / _GATE_SCALE) for each in stored)
    return GateWeights(np.stack(weights, axis=1), bias, zero_point, factors)
