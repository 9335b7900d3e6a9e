"""What every step of a network gives, so that no pass has to know which it is, and what those with weights share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.base.tflite.graph import clamp_limits
from hushcount.compiler.fixedpoint import Integers, rescale, wrap
from hushcount.compiler.ops.node import MAX_WEIGHTS, Node
from hushcount.compiler.stage import Stage

Mask = NDArray[np.bool_]
_LayerFields = tuple[Integers, Integers, Integers, int, int, int]
_MAX_SUM = 1 << 30


@dataclass(frozen=True, eq=False)
class Bounds:
    """What holds of a tensor for every input of the network."""

    low: Integers  # for each of its first values; they repeat along the tensor
    high: Integers
    floor: int  # the clamp, below which no value lies
    rectified: bool  # The floor stands for a real zero, as after a ReLU, so many values are likely to be at it.

    @classmethod
    def any_int8(cls, rectified: bool = False) -> Bounds:
        return cls(np.array([-128]), np.array([127]), -128, rectified)

    def per_channel(self, channels: int) -> Bounds:
        """For the tensor seen as rows of that many values."""
        shared = math.gcd(channels, len(self.low))
        low, high = self.low.reshape(-1, shared).min(axis=0), self.high.reshape(-1, shared).max(axis=0)
        return replace(self, low=np.tile(low, channels // shared), high=np.tile(high, channels // shared))

    def including(self, value: int) -> Bounds:
        low, high = self.low.clip(max=value), self.high.clip(min=value)
        return Bounds(low, high, min(self.floor, value), self.rectified and value >= self.floor)


class Reach(NamedTuple):
    """Position p of a result reads the positions `p × stride + tap × dilation - before` that its source has."""

    length: int  # the positions of the source
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0


class Sliding(NamedTuple):
    """How a step works along the outermost axis, which in a sequence is time."""

    length: int  # the positions of the result
    reaches: tuple[Reach, ...]  # for each source


def outer_length(shape: Sequence[int]) -> int:
    """The first dimension longer than 1, unless that is the channels."""
    return next((length for length in shape[:-1] if length > 1), 1)


def with_outer_length(shape: tuple[int, ...], length: int) -> tuple[int, ...]:
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    return (*shape[:axis], length, *shape[axis + 1 :])


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A node of the model's graph, as the integers that TensorFlow Lite Micro computes with."""

    sources: tuple[int, ...]  # its inputs: 0 is that of the network, and n the result of its nth step
    shape: tuple[int, ...]  # of its result; a reader may see the same bytes in another

    @property
    def title(self) -> str:
        """What the user is shown."""
        return type(self).__name__

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def weight_count(self) -> int:
        """The weights or table entries that count towards a model's limit."""
        return 0

    @property
    def work(self) -> int:
        """Its multiplications, or the values that it reads."""
        return self.outputs

    @property
    def channelwise(self) -> bool:
        """Whether each channel of the result depends only on the same channel of each source."""
        return False

    @property
    def writes_state(self) -> bool:
        """Whether it must run even if nothing reads its result."""
        return False

    @property
    def sliding(self) -> Sliding:
        """By default there is one position, which reads all of each source."""
        return Sliding(1, (Reach(1),) * len(self.sources))

    def resized(self, sliding: Sliding) -> Step:
        """The same step for other positions. One whose `sliding` has several must give this."""
        raise NotImplementedError

    @abstractmethod
    def bounds(self, inputs: list[Bounds]) -> Bounds:
        """Those of its result, given those of its sources."""

    @abstractmethod
    def portable_stage(self) -> Stage:
        """Plain C, for any target that has no kernel for it."""

    def portable_stages(self) -> list[Stage]:
        """All its forms in plain C, for a target to choose from by its budget."""
        return [self.portable_stage()]

    def simplified(self, source: Bounds, result: Bounds) -> Self:
        """A step that gives the same result more cheaply."""
        return self

    def after(self, before: Step) -> Step | None:
        """One step that does the work of its source `before` and then its own, if there is a cheaper one."""
        return None

    def replacing(self, steps: Sequence[Step]) -> Step:
        """A cheaper step with the same result that may skip some of the graph's `steps`, or else itself."""
        return self

    def keeping(self, channels: Mask) -> Self:
        """With only those channels in its result and, if it is channelwise, in its sources."""
        return replace(self, shape=(*self.shape[:-1], int(channels.sum())))


class Positionwise(Step):
    """Each position of the result depends only on the same position of each source."""

    @property
    def sliding(self) -> Sliding:
        length = outer_length(self.shape)
        return Sliding(length, (Reach(length),) * len(self.sources))

    def resized(self, sliding: Sliding) -> Step:
        return replace(self, shape=with_outer_length(self.shape, sliding.length))


@dataclass(frozen=True, eq=False)
class WeightedStep(Step):
    """`out = clamp(zero_point + rescale(weights · in + bias), low, high)`, with the input's zero point in `bias`."""

    weights: Integers  # The first dimension is the output channel.
    bias: Integers
    multiplier: Integers  # for each channel; the real factor is multiplier × 2^(shift - 31)
    shift: Integers
    zero_point: int
    low: int
    high: int

    @property
    def inputs(self) -> int:
        """The channels of its source."""
        return self.weights.shape[-1]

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
        return np.abs(self.bias) + 128 * np.abs(self.matrix).sum(axis=1)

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

    def _seen(self, source: Bounds) -> Bounds:
        """The bounds of what the weights multiply."""
        return source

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


class ConvOrDense(WeightedStep):
    """Every output reads every input channel, which is the last dimension of the weights."""

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        seen = self._seen(inputs[0]).per_channel(self.inputs)
        taps = self.weights[0].size // self.inputs
        return self._bounds(np.tile(seen.low, taps), np.tile(seen.high, taps))

    def simplified(self, source: Bounds, result: Bounds) -> Self:
        """Move constant inputs into the biases."""
        seen = self._seen(source).per_channel(self.inputs)
        fixed = seen.low == seen.high
        bias = wrap(self.bias + (self.weights[..., fixed] @ seen.low[fixed]).reshape(self.channels, -1).sum(axis=1))
        return WeightedStep.simplified(
            replace(self, weights=np.where(fixed, 0, self.weights), bias=bias), source, result
        )

    def reading(self, channels: Mask) -> Self:
        """For a source that has only those channels left."""
        return replace(self, weights=self.weights[..., np.resize(channels, self.inputs)])


def members(step: Step, *names: str) -> dict[str, Any]:
    """For a C struct whose members are named as the step's."""
    return {name: getattr(step, name) for name in names}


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


def read_integers(node: Node, weights: Integers, options: str, channel_axis: int = 0) -> _LayerFields:
    """The fields of a WeightedStep that follow `weights`."""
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
