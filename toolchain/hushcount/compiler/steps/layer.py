"""What the steps with learned weights share."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.base.tflite.graph import clamp_limits
from hushcount.compiler.fixedpoint import Integers, rescale, wrap
from hushcount.compiler.steps.step import Bounds, Mask, Step
from hushcount.compiler.tflite.node import MAX_WEIGHTS, Node

_MAX_SUM = 1 << 30


@dataclass(frozen=True, eq=False)
class Layer(Step):
    """`out = clamp(zero_point + rescale(weights · in + bias), low, high)`, with the input's zero point in `bias`."""

    weights: Integers  # The first dimension is the output channel.
    bias: Integers
    multiplier: Integers  # for each channel; the real factor is multiplier × 2^(shift - 31)
    shift: Integers
    zero_point: int
    low: int
    high: int

    @property
    def matrix(self) -> Integers:
        return self.weights.reshape(len(self.weights), -1)

    @property
    def weight_count(self) -> int:
        return self.weights.size

    @property
    def work(self) -> int:
        return self.outputs * self.weights[0].size

    @property
    def largest_sums(self) -> Integers:
        largest: Integers = np.abs(self.bias) + 128 * np.abs(self.matrix).sum(axis=1)
        return largest

    @property
    def fast_rescale_is_exact(self) -> bool:
        """The tuned kernels need every factor to be under 1/2, and every sum under 2^30 in size."""
        return bool((self.shift < 0).all() and (self.largest_sums < _MAX_SUM).all())

    def bias_above(self, floor: int) -> Integers:
        """The biases for inputs from which `floor` has been subtracted."""
        return self.bias + floor * self.matrix.sum(axis=1)

    def simplified(self, source: Bounds, result: Bounds) -> Self:
        """Give constant channels a factor of 1/8. Dead ones often have one that would rule out the tuned kernels."""
        fixed = result.low == result.high
        return replace(
            self,
            weights=np.where(fixed[:, None], 0, self.matrix).reshape(self.weights.shape),
            bias=np.where(fixed, 8 * (result.low - self.zero_point), self.bias),
            multiplier=np.where(fixed, 1 << 30, self.multiplier),
            shift=np.where(fixed, -2, self.shift),
        )

    def keeping(self, channels: Mask) -> Self:
        kept = {field: getattr(self, field)[channels] for field in ("weights", "bias", "multiplier", "shift")}
        return replace(super().keeping(channels), **kept)

    def _bounds(self, low: Integers, high: Integers) -> Bounds:
        """Given those of what each weight of `matrix` multiplies."""
        positive, negative = self.matrix.clip(min=0), self.matrix.clip(max=0)
        sums = self.bias + np.array([positive * low + negative * high, positive * high + negative * low]).sum(axis=2)
        scaled = rescale(sums, self.multiplier, self.shift) + self.zero_point
        shifted = sums << np.maximum(self.shift, 0)
        # Without overflow, the output never falls as the sum rises.
        monotonic = ((sums == wrap(sums)) & (shifted == wrap(shifted)) & (scaled == wrap(scaled))).all(axis=0)
        low, high = np.where(monotonic, scaled.clip(self.low, self.high), [[self.low], [self.high]])
        return Bounds(low, high, self.low, rectified=self.low == self.zero_point)


@dataclass(frozen=True, eq=False)
class Mixing(Layer):
    """A layer in which every output reads every input channel. Those are the last dimension of the weights."""

    @property
    def inputs(self) -> int:
        return self.weights.shape[-1]

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        seen = self._seen(inputs[0]).per_channel(self.inputs)
        taps = self.weights[0].size // self.inputs
        return self._bounds(np.tile(seen.low, taps), np.tile(seen.high, taps))

    def simplified(self, source: Bounds, result: Bounds) -> Self:
        """Move constant inputs into the biases."""
        seen = self._seen(source).per_channel(self.inputs)
        fixed = seen.low == seen.high
        bias = wrap(self.bias + (self.weights[..., fixed] @ seen.low[fixed]).reshape(self.channels, -1).sum(axis=1))
        return Layer.simplified(replace(self, weights=np.where(fixed, 0, self.weights), bias=bias), source, result)

    def reading(self, channels: Mask) -> Self:
        """For a source that has only those channels left."""
        return replace(self, weights=self.weights[..., np.resize(channels, self.inputs)])

    def _seen(self, source: Bounds) -> Bounds:
        """The bounds of what the weights multiply."""
        return source


def read_weights(node: Node, dimensions: int) -> Integers:
    tensor = node.inputs[1] if len(node.inputs) > 1 else None
    if tensor is None or node.inputs[0] is not node.source or len(node.variables) > 1:
        raise ModelError(f"{node.name} needs constant weights and biases")
    if tensor.size > MAX_WEIGHTS:
        raise ModelError(f"the model has more than {MAX_WEIGHTS:,} weights, which is the limit")
    weights = node.constant(tensor, "int8", "weights")
    if weights.ndim != dimensions:
        raise damaged(f"{node.name} has weights of shape {tensor.shape}")
    if tensor.zero_points.any():
        raise ModelError(f"{node.name} has weights whose zero point is not 0")
    return weights


def read_integers(
    node: Node, weights: Integers, options: str, channel_axis: int = 0
) -> tuple[Integers, Integers, Integers, int, int, int]:
    """The fields of a Layer that follow `weights`."""
    _, stored, offsets, *_ = [*node.inputs, None]
    assert stored
    channels = len(weights)
    bias = np.zeros(channels, np.int64) if offsets is None else node.constant(offsets, "int32", "biases").ravel()
    if len(bias) != channels:
        raise damaged(f"a layer of {channels} neurons has {len(bias)} biases")
    (input_scale, input_zero_point), (output_scale, zero_point) = node.source.quantization, node.result.quantization
    scales = stored.scales.tolist()
    if len(scales) not in (1, channels) or (len(scales) > 1 and stored.quantized_dimension != channel_axis):
        raise damaged(f"a layer of {channels} neurons has {len(scales)} weight scales")
    if not all(0 <= scale < math.inf for scale in scales):
        raise damaged("a weight scale is negative or not a number")
    factors = [node.multiplier(input_scale * scale / output_scale) for scale in scales]
    multiplier, shift = np.array(factors * (channels // len(scales))).T
    bias = wrap(bias - input_zero_point * weights.reshape(channels, -1).sum(axis=1))
    return bias, multiplier, shift, zero_point, *clamp_limits(node.activation(options), node.result)


def rescaling(name: str, layer: Layer, channels: slice) -> tuple[str, dict[str, Value]]:
    """The table of factors for some of a layer's channels, and the fields of their `hc_mlp_rescaling`."""
    factors = np.column_stack([layer.multiplier, layer.shift])[channels]
    table = constant("int32_t", f"{name}_factors", factors.ravel().tolist(), comment="multiplier, shift")
    fields: dict[str, Value] = {"factors": f"{name}_factors", "count": len(factors), "step": channels.step or 1}
    fields["shrinks"] = bool((factors[:, 1] <= -2).all())
    return table, fields | {field: getattr(layer, field) for field in ("zero_point", "low", "high")}
