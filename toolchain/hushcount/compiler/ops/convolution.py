"""Sliding windows, CONV_2D and DEPTHWISE_CONV_2D. A sequence is an image of one row, so Conv1D is here too."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.fixedpoint import Integers, pack_bytes, padded, round_up, words, wrap
from hushcount.compiler.ops.copies import Pad
from hushcount.compiler.ops.node import MAX_WEIGHTS, Node
from hushcount.compiler.ops.step import (
    Bounds,
    ConvOrDense,
    Reach,
    Sliding,
    Step,
    WeightedStep,
    members,
    read_integers,
    read_weights,
)
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Portable, Stage

Fields = dict[str, Value]
_MAX_OUTPUTS = 128  # for each call of hc_mlp1_convolve, which needs a word of scratch for each
_LIST = 64  # HC_MLP_LIST
_MAX_COLUMNS = 1 << 16  # so that a sum without its bias fits 32 bits
_OPTIONS = "DepthwiseConv2DOptions"
Pair = tuple[int, int]  # down, across
_SAME, _VALID = 0, 1
_MAX_REACH = 1 << 20


@dataclass(frozen=True)
class SlidingWindow:
    """Tap (i, j) of output pixel (y, x) reads the input pixel `(y, x) × stride + (i, j) × dilation - before`."""

    size: Pair  # of the input
    kernel: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    out: Pair

    @classmethod
    def pointwise(cls, pixels: int) -> SlidingWindow:
        return cls((1, pixels), (1, 1), (1, 1), (1, 1), (0, 0), (1, pixels))

    @classmethod
    def whole_rows(cls, rows: int, length: int) -> SlidingWindow:
        return cls((rows, length), (1, length), (1, 1), (1, 1), (0, 0), (rows, 1))

    @property
    def pixels(self) -> int:
        return self.out[0] * self.out[1]

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def padded(self) -> bool:
        """Whether any tap lies outside the image."""
        return tuple(map(len, self.inner)) != self.out

    @property
    def inner(self) -> list[range]:
        """The rows and the columns of the output whose taps all lie inside the image."""
        axes = zip(self.size, self.kernel, self.stride, self.dilation, self.before, self.out, strict=True)
        return [
            range(-(-before // step), min(out, (size + before - (taps - 1) * gap - 1) // step + 1))
            for size, taps, step, gap, before, out in axes
        ]

    @property
    def sliding(self) -> Sliding:
        """A window that lies wholly in the padding would leave nothing to read, so such a layer is kept whole."""
        axis = self._outer_axis
        length, reach = self.out[axis], Reach(*(pair[axis] for pair in astuple(self)[:-1]))
        starts = np.arange(length) * reach.stride - reach.before
        first = np.maximum(starts, starts % reach.dilation)
        sees = (first < reach.length) & (first <= starts + (reach.taps - 1) * reach.dilation)
        return Sliding(length, (reach,)) if length > 1 and sees.all() else Sliding(1, (Reach(1),))

    def resized(self, sliding: Sliding) -> SlidingWindow:
        axes = list(zip(*astuple(self), strict=True))
        axes[self._outer_axis] = (*sliding.reaches[0], sliding.length)
        return SlidingWindow(*zip(*axes, strict=True))

    @property
    def _outer_axis(self) -> int:
        return int(self.size[0] == self.out[0] == 1)

    def fields(self, channels: int) -> dict[str, Value]:
        """An `hc_mlp_window`."""
        return {**vars(self), "channels": channels}


def read_window(node: Node, options: str, kernel: Pair, channels: int, dilated: bool = True) -> SlidingWindow:
    """`channels` are those of the result, whose shape is checked."""
    if len(node.source.shape) != 4:
        raise damaged(f"{node.name} reads a tensor of shape {node.source.shape}")
    batch, *size, _ = node.source.shape
    padding = node.option(options, "Padding")
    stride = [node.option(options, f"Stride{axis}") for axis in "HW"]
    dilation = [node.option(options, f"Dilation{axis}Factor") if dilated else 1 for axis in "HW"]
    if padding not in (_SAME, _VALID) or min(*kernel, *stride, *dilation) < 1:
        raise damaged(f"{node.name} has the kernel {kernel}, strides {stride}, dilation {dilation} or another padding")
    if node.block:
        if stride != [1, 1] or (padding == _SAME and kernel != (1, 1)):
            raise ModelError(f"{node.name} has strides or padding after SPACE_TO_BATCH_ND, which is not supported")
        dilation = [dilation[0] * node.block[0], dilation[1] * node.block[-1]]

    axes = []
    for length, taps, step, gap in zip(size, kernel, stride, dilation, strict=True):
        reach = (taps - 1) * gap + 1
        out = -(-(length if padding == _SAME else length - reach + 1) // step)
        if out < 1 or reach > _MAX_REACH:
            raise damaged(f"{node.name} has a window of {reach} for a length of {length}")
        before = max((out - 1) * step + reach - length, 0) // 2
        axes.append((length, taps, step if out > 1 else 1, gap if taps > 1 else 1, before, out))
    if not node.block or node.result.size != axes[0][-1] * axes[1][-1] * channels:
        node.require_shape((batch, axes[0][-1], axes[1][-1], channels))

    if axes[1][:2] == (1, 1):
        axes.reverse()  # A column has the bytes of a row.
    if batch > 1:
        if axes[0][:2] != (1, 1):
            raise ModelError(f"{node.name} works on a batch of {batch}, as in TimeDistributed; only 1 is supported")
        axes[0] = (batch, 1, 1, 1, 0, batch)
    return SlidingWindow(*zip(*axes, strict=True))


@dataclass(frozen=True, eq=False)
class SlidingLayer(WeightedStep):
    """A convolution of either kind, into whose window padding and cropping can be folded."""

    window: SlidingWindow
    pad_value: int  # what a tap outside the image reads

    @property
    def sliding(self) -> Sliding:
        return self.window.sliding

    def resized(self, sliding: Sliding) -> Step:
        window = self.window.resized(sliding)
        return replace(self, shape=(1, *window.out, self.channels), window=window)

    def after(self, before: Step) -> Step | None:
        window = self.window
        if not isinstance(before, Pad) or (window.padded and before.value != self.pad_value):
            return None
        inner = rectangle(window.size, self.inputs, before.shape, before.before, before.inner)
        if not inner or not all(before.inner):
            return None
        (top, left), size = inner
        window = replace(window, size=size, before=(window.before[0] + top, window.before[1] + left))
        return replace(self, sources=before.sources, window=window, pad_value=before.value)

    def _seen(self, source: Bounds) -> Bounds:
        return source.including(self.pad_value) if self.window.padded else source


def rectangle(
    image: Pair, channels: int, shape: tuple[int, ...], start: tuple[int, ...], size: tuple[int, ...]
) -> tuple[Pair, Pair] | None:
    """A box within a tensor of `shape` as the corner and size of a part of `image`, if that has the same bytes."""
    if not shape or not shape[-1] == size[-1] == channels:
        return None
    axes = [axis for axis, length in enumerate(shape[:-1]) if length > 1]
    if [shape[axis] for axis in axes] != [length for length in image if length > 1]:
        return None
    spans = iter((start[axis], size[axis]) for axis in axes)
    (top, height), (left, width) = (next(spans) if length > 1 else (0, 1) for length in image)
    return (top, left), (height, width)


class Convolution(SlidingLayer, ConvOrDense):
    """The weights are indexed by output channel, row, column and input channel."""

    title = "Conv"

    def portable_stage(self) -> Stage:
        stages = convolution_stage(self, self.window, self.pad_value), _direct_stage(self, self.channels)
        return min(stages, key=lambda stage: stage.cycles)


def read(node: Node) -> Convolution:
    weights = read_weights(node, dimensions=4)
    outputs, height, width, inputs = weights.shape
    window = read_window(node, "Conv2DOptions", (height, width), outputs)
    groups, spare = divmod(node.source.shape[-1], inputs)
    if spare or outputs % groups:
        raise damaged(f"weights of shape {weights.shape} follow a tensor of shape {node.source.shape}")
    if weights.size * groups > MAX_WEIGHTS:
        raise ModelError(f"the model has more than {MAX_WEIGHTS:,} weights, which is the limit")
    # Each group gives no weight to the inputs of the others.
    own = np.arange(outputs)[:, None] // (outputs // groups) == np.arange(groups * inputs) // inputs
    weights = np.tile(weights.reshape(outputs, *window.kernel, inputs), groups) * own[:, None, None]
    integers = read_integers(node, weights, "Conv2DOptions")
    return Convolution(node.sources, node.result.shape, weights, *integers, window, node.source.quantization[1])


@dataclass(frozen=True, eq=False)
class Depthwise(SlidingLayer):
    """The weights are indexed by output channel, row and column."""

    depth_multiplier: int  # Output channel c reads input channel c // depth_multiplier.

    title = "DepthwiseConv"

    @property
    def inputs(self) -> int:
        return self.channels // self.depth_multiplier

    @property
    def channelwise(self) -> bool:
        return self.depth_multiplier == 1

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        seen = self._seen(inputs[0]).per_channel(self.inputs)
        return self._bounds(*(np.repeat(end, self.depth_multiplier)[:, None] for end in (seen.low, seen.high)))

    def portable_stage(self) -> Stage:
        return min(_depthwise_stage(self), _direct_stage(self, self.depth_multiplier), key=lambda stage: stage.cycles)


def read_depthwise(node: Node) -> Depthwise | Convolution:
    stored = read_weights(node, dimensions=4)
    count, height, width, channels = stored.shape
    window = read_window(node, _OPTIONS, (height, width), channels)
    inputs, multiplier = node.source.shape[-1], node.option(_OPTIONS, "DepthMultiplier")
    if count != 1 or inputs * multiplier != channels:
        raise damaged(f"weights of shape {stored.shape} follow {inputs} channels with a multiplier of {multiplier}")
    weights = stored.reshape(-1, channels).T.reshape(channels, *window.kernel)
    rest = (*read_integers(node, weights, _OPTIONS, channel_axis=3), window, node.source.quantization[1])
    if inputs == 1:
        return Convolution(node.sources, node.result.shape, weights[..., None], *rest)
    return Depthwise(node.sources, node.result.shape, weights, *rest, multiplier)


def convolution_stage(layer: ConvOrDense, window: SlidingWindow, pad_value: int) -> Stage:
    """It also runs dense layers, as a window on one pixel."""
    kernel = KernelCode("hc_mlp_convolve.h", 2000, 320)
    parts = [slice(first, first + _MAX_OUTPUTS) for first in range(0, layer.channels, _MAX_OUTPUTS)]

    def code(name: str, at: Buffers) -> Code:
        tables, calls = [], []
        for number, part in enumerate(parts):
            own, weights = f"{name}_part{number}", words(pack_bytes(padded(layer.matrix[part].T + 128, 1, 4)))
            tables += [constant("uint32_t", f"{own}_weights", weights, comment=f"Laid out as {kernel.file} describes.")]
            more, fields = _part_tables(own, layer, window, part, padded(wrap(layer.bias_above(-128))[part], 4))
            fields |= {"out_channels": layer.channels, "pad": pad_value}
            tables += [*more, constant("hc_mlp_convolution", own, fields)]
            calls.append(f"hc_mlp1_convolve({at.source}, {at.result} + {part.start}, &{own}, {at.scratch});")
        return Code(tables, calls)

    columns, channels = layer.matrix.shape[1], round_up(layer.channels, 4)
    scratch = min(channels, _MAX_OUTPUTS) + 2 * (min(columns, _LIST) + 1)
    flash = channels * (columns + 12) + len(parts) * (96 + C_CALL_BYTES)
    # For each pixel: its start, listing each run of inputs, the weights of two inputs in three, and rescaling
    runs = window.kernel[0] if window.dilation[1] == 1 else window.taps
    cycles = window.pixels * (len(parts) * (215 + 80 * runs + 15 * columns) + channels * (2.7 * columns + 40))
    return Portable(kernel, layer.outputs, code, flash, cycles, scratch)


def _depthwise_stage(layer: Depthwise) -> Stage:
    """One call for each of an input channel's filters."""
    window, inputs, filters = layer.window, layer.inputs, layer.depth_multiplier

    def code(name: str, at: Buffers) -> Code:
        pad = f"{name}_pad" if window.padded else None
        tables, calls = [constant("int8_t", pad, [layer.pad_value] * inputs)] if pad else [], []
        for number in range(filters):
            own, part = f"{name}_part{number}", slice(number, None, filters)
            weights = layer.matrix[part].T.ravel().tolist()
            tables += [constant("int8_t", f"{own}_weights", weights, comment="a row for each tap")]
            more, fields = _part_tables(own, layer, window, part, layer.bias[part])
            tables += [*more, constant("hc_mlp_depthwise", own, fields | {"pad": pad})]
            calls.append(f"hc_mlp1_depthwise({at.source}, {at.result} + {number}, &{own}, {at.scratch});")
        return Code(tables, calls)

    each_call = round_up(inputs * window.taps, 4) + 12 * inputs + 96 + C_CALL_BYTES
    flash = filters * each_call + round_up(inputs, 4) * window.padded
    # For each pixel of each call: its start; each tap, with its channels in fours and alone; rescaling
    cycles = layer.outputs // inputs * (250 + window.taps * (18 + 6.7 * inputs + 7 * (inputs % 4)) + 45 * inputs)
    return Portable(
        KernelCode("hc_mlp_depthwise.h", 1600, 400), layer.outputs, code, flash, cycles, scratch_words=inputs
    )


def _part_tables(
    name: str, layer: WeightedStep, window: SlidingWindow, part: slice, bias: Integers
) -> tuple[list[str], Fields]:
    """The biases and factors of some of a layer's channels, and the members that the two structs above share."""
    factors = np.column_stack([layer.multiplier, layer.shift])[part]
    tables = [constant("int32_t", f"{name}_bias", bias.tolist())]
    tables += [constant("int32_t", f"{name}_factors", factors.ravel().tolist(), comment="multiplier, shift")]
    scales: Fields = {"factors": f"{name}_factors", "count": len(factors), "step": part.step or 1}
    scales |= {"shrinks": bool((factors[:, 1] <= -2).all())} | members(layer, "zero_point", "low", "high")
    fields: Fields = {"weights": f"{name}_weights", "bias": f"{name}_bias"}
    return tables, fields | {"window": window.fields(layer.inputs), "rescaling": scales}


def _direct_stage(layer: SlidingLayer, sharing: int) -> Stage:
    """For a convolution of either kind with few channels. `sharing` filters in a row read the same input channels."""
    window, columns = layer.window, layer.matrix.shape[1]

    def code(name: str, at: Buffers) -> Code:
        down, across, depth = np.indices((*window.kernel, columns // window.taps))
        offsets = (down * window.dilation[0] * window.size[1] + across * window.dilation[1]) * layer.inputs + depth
        fields: Fields = {part: f"{name}_{part}" for part in ("weights", "offsets", "neurons")}
        fields |= {"window": window.fields(layer.inputs), "inner": [(each.start, each.stop) for each in window.inner]}
        fields |= {"count": columns, "depth": columns // window.taps, "filters": layer.channels, "sharing": sharing}
        fields |= {"pad": layer.pad_value} | members(layer, "zero_point", "low", "high")
        neurons = np.column_stack([layer.bias, layer.multiplier, layer.shift]).ravel().tolist()
        tables = [
            constant("int8_t", f"{name}_weights", layer.weights.ravel().tolist(), comment="a row for each filter"),
            # Without inner pixels they are never read, and might not fit.
            constant("int32_t", f"{name}_offsets", offsets.ravel().tolist() if all(window.inner) else []),
            constant("int32_t", f"{name}_neurons", neurons, comment="bias, multiplier, shift"),
            constant("hc_mlp_direct", name, fields),
        ]
        return Code(tables, [f"hc_mlp1_direct({at.source}, {at.result}, &{name});"])

    flash = round_up(layer.weights.size, 4) + 4 * columns + 12 * layer.channels + 120 + C_CALL_BYTES
    in_fours = len(window.inner[0]) * (len(window.inner[1]) // 4 * 4)
    alone = (window.pixels - in_fours) * (120 + 12 * window.kernel[0] + 20 * window.taps + 9 * columns)
    cycles = layer.channels * (in_fours * (55 + 6.3 * columns) + alone + 120 * window.out[0])
    cycles += np.inf if columns > _MAX_COLUMNS else 0
    return Portable(KernelCode("hc_mlp_direct.h", 1100, 340), layer.outputs, code, flash, cycles)
