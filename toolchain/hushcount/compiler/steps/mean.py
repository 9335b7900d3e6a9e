"""MEAN, which global average pooling becomes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.fixedpoint import rescale
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Kernel, Stage, word_count
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.tflite.node import Node


@dataclass(frozen=True, eq=False)
class Mean(Step):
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
        return MeanStage(self)


def read(node: Node) -> Mean:
    rows, count, channels = read_axes(node)
    (input_scale, input_zero_point), (output_scale, zero_point) = node.source.quantization, node.result.quantization
    multiplier, shift = node.multiplier(input_scale / output_scale)
    # The division goes into the multiplier, rounded down.
    headroom = min(count.bit_length() - 1, 31 + shift)
    factor = (multiplier << headroom) // count, shift - headroom
    return Mean(node.sources, (rows, channels), count, -input_zero_point * count, *factor, zero_point)


def read_axes(node: Node) -> tuple[int, int, int]:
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


class MeanStage(Stage):
    kernel = Kernel("hc_mlp_mean.h", 480)

    def __init__(self, mean: Mean) -> None:
        self.mean = mean
        self.result_words = word_count(mean.outputs)
        self.flash_bytes = 28 + C_CALL_BYTES
        self.cycles = 7 * mean.work + 50 * mean.outputs

    def code(self, name: str, at: Buffers) -> Code:
        names = ("rows", "count", "channels", "bias", "multiplier", "shift", "zero_point")
        table = constant("hc_mlp_mean", name, {field: getattr(self.mean, field) for field in names})
        return Code([table], [f"hc_mlp1_mean({at.source}, {at.result}, &{name});"])
