"""Activations and changes of scale, each worked out for all 256 inputs."""

from __future__ import annotations

import math

import numpy as np

from hushcount.base.tflite.flatbuffer import ModelError
from hushcount.base.tflite.graph import clamp_limits
from hushcount.compiler import fixedpoint
from hushcount.compiler.fixedpoint import EVERY_INT8, Integers, divide, rescale, wrap
from hushcount.compiler.steps.lookup import Lookup
from hushcount.compiler.tflite.node import Node

_INT16 = (-(1 << 15), (1 << 15) - 1)


def requantize(node: Node) -> Lookup:
    """A uint8 end is held as the int8 that has the same bits."""
    (input_scale, input_zero_point), (output_scale, zero_point) = node.source.quantization, node.result.quantization
    values = EVERY_INT8 % 256 if node.source.type == "uint8" else EVERY_INT8
    scaled = rescale(values - input_zero_point, *node.multiplier(input_scale / output_scale))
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


def logistic(node: Node) -> Lookup:
    node.require_probabilities()
    values, beyond = _in_q4(node)
    return Lookup.of_scaled(
        node, np.select([beyond < 0, beyond > 0], [0, 255], divide(fixedpoint.logistic(values, 4), 23))
    )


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
