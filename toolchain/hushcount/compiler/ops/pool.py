"""MAX_POOL_2D and AVERAGE_POOL_2D, and REDUCE_MAX and MEAN, which global pooling becomes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.base.tflite.graph import clamp_limits
from hushcount.compiler.fixedpoint import rescale
from hushcount.compiler.ops.convolution import SlidingWindow, read_window
from hushcount.compiler.ops.node import Node
from hushcount.compiler.ops.step import Bounds, Positionwise, Sliding, Step, members
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Portable, Stage


@dataclass(frozen=True, eq=False)
class Pooling(Step):
    """Of the taps inside the image: the largest, or the mean with ties rounded away from 0. Scales play no part."""

    window: SlidingWindow
    average: bool
    low: int
    high: int

    channelwise = True

    @property
    def title(self) -> str:
        return "AveragePool" if self.average else "MaxPool"

    @property
    def work(self) -> int:
        return self.outputs * self.window.taps

    @property
    def sliding(self) -> Sliding:
        return self.window.sliding

    def resized(self, sliding: Sliding) -> Step:
        window = self.window.resized(sliding)
        return replace(self, shape=(1, *window.out, self.channels), window=window)

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        seen = inputs[0].per_channel(self.channels)
        low, high = seen.low.clip(self.low, self.high), seen.high.clip(self.low, self.high)
        return Bounds(low, high, min(max(seen.floor, self.low), self.high), seen.rectified)

    def portable_stage(self) -> Stage:
        cycles = 6 * self.work + (15 + 15 * self.average + 3 * self.window.kernel[0]) * self.outputs
        return Portable(KernelCode("hc_mlp_pool.h", 1600, 200), self.outputs, self._code, 64 + C_CALL_BYTES, cycles)

    def _code(self, name: str, at: Buffers) -> Code:
        fields = {"window": self.window.fields(self.channels)} | members(self, "average", "low", "high")
        return Code([constant("hc_mlp_pooling", name, fields)], [f"hc_mlp1_pool({at.source}, {at.result}, &{name});"])


def read(node: Node) -> Pooling:
    kernel = node.option("Pool2DOptions", "FilterHeight"), node.option("Pool2DOptions", "FilterWidth")
    channels = node.source.shape[-1] if node.source.shape else 1
    window = read_window(node, "Pool2DOptions", kernel, channels, dilated=False)
    limits = clamp_limits(node.activation("Pool2DOptions"), node.result)
    return Pooling(node.sources, node.result.shape, window, node.name == "AVERAGE_POOL_2D", *limits)


def read_reduction(node: Node) -> Pooling:
    node.require_same_scale()
    rows, count, channels = _read_axes(node)
    return Pooling(node.sources, (rows, channels), SlidingWindow.whole_rows(rows, count), False, -128, 127)


@dataclass(frozen=True, eq=False)
class Mean(Positionwise):
    """`out[r, c] = clamp(zero_point + rescale(bias + Σ in[r, i, c]))`, over `count` values of i."""

    count: int
    bias: int
    multiplier: int
    shift: int
    zero_point: int

    channelwise = True

    @property
    def rows(self) -> int:
        return self.outputs // self.channels

    @property
    def work(self) -> int:
        return self.outputs * self.count

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        if self.shift > 0:  # The sum might overflow.
            return Bounds.any_int8()
        seen = inputs[0].per_channel(self.channels)
        sums = self.bias + self.count * np.array([seen.low, seen.high])
        low, high = (rescale(sums, self.multiplier, self.shift) + self.zero_point).clip(-128, 127)
        return Bounds(low, high, -128, rectified=False)

    def portable_stage(self) -> Stage:
        cycles = 7 * self.work + 50 * self.outputs
        return Portable(KernelCode("hc_mlp_mean.h", 480), self.outputs, self._code, 28 + C_CALL_BYTES, cycles)

    def _code(self, name: str, at: Buffers) -> Code:
        fields = members(self, "rows", "count", "channels", "bias", "multiplier", "shift", "zero_point")
        return Code([constant("hc_mlp_mean", name, fields)], [f"hc_mlp1_mean({at.source}, {at.result}, &{name});"])


def read_mean(node: Node) -> Mean:
    rows, count, channels = _read_axes(node)
    (input_scale, input_zero_point), (output_scale, zero_point) = node.source.quantization, node.result.quantization
    multiplier, shift = node.multiplier(input_scale / output_scale)
    # The division goes into the multiplier, rounded down.
    headroom = min(count.bit_length() - 1, 31 + shift)
    factor = (multiplier << headroom) // count, shift - headroom
    return Mean(node.sources, (rows, channels), count, -input_zero_point * count, *factor, zero_point)


def _read_axes(node: Node) -> tuple[int, int, int]:
    """How many values lie in the dimensions before those that are reduced, in them, and after them."""
    shape, listed = node.source.shape, node.integers(1, "axes").ravel().tolist()
    if not all(-len(shape) <= axis < len(shape) for axis in listed):
        raise damaged(f"{node.name} takes the axes {listed} of the shape {shape}")
    axes = {axis % len(shape) for axis in listed if shape[axis] > 1}
    first, end = min(axes, default=0), max(axes, default=-1) + 1
    rows, count, channels = (math.prod(part) for part in (shape[:first], shape[first:end], shape[end:]))
    if count != math.prod(shape[axis] for axis in axes):
        raise ModelError(f"{node.name} is supported only over neighbouring axes, not {listed} of {shape}")
    if node.result.size != rows * channels:
        raise damaged(f"{node.name} over the axes {listed} turns {shape} into {node.result.shape}")
    return rows, count, channels
