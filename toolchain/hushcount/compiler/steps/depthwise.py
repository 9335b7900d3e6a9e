"""DEPTHWISE_CONV_2D, which is also the first half of a separable convolution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import damaged
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Kernel, Stage, round_up, word_count
from hushcount.compiler.steps.convolution import Convolution
from hushcount.compiler.steps.direct import DirectStage
from hushcount.compiler.steps.layer import read_integers, read_weights, rescaling
from hushcount.compiler.steps.sliding import Sliding
from hushcount.compiler.steps.step import Bounds
from hushcount.compiler.steps.window import read_window
from hushcount.compiler.tflite.node import Node

_OPTIONS = "DepthwiseConv2DOptions"


@dataclass(frozen=True, eq=False)
class Depthwise(Sliding):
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
        return min(DepthwiseStage(self), DirectStage(self, self.depth_multiplier), key=lambda stage: stage.cycles)


def read(node: Node) -> Depthwise | Convolution:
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


class DepthwiseStage(Stage):
    """One call for each of an input channel's filters."""

    kernel = Kernel("hc_mlp_depthwise.h", 1600)
    frame_bytes = 400

    def __init__(self, layer: Depthwise) -> None:
        self.layer = layer
        self.result_words, self.scratch_words = word_count(layer.outputs), layer.inputs
        each_call = round_up(layer.inputs * layer.window.taps, 4) + 12 * layer.inputs + 96 + C_CALL_BYTES
        self.flash_bytes = layer.depth_multiplier * each_call + round_up(layer.inputs, 4) * layer.window.padded
        # For each pixel of each call: its start; each tap, with its channels in fours and alone; rescaling
        each_tap = 18 + 6.7 * layer.inputs + 7 * (layer.inputs % 4)
        self.cycles = layer.outputs // layer.inputs * (250 + layer.window.taps * each_tap + 45 * layer.inputs)

    def code(self, name: str, at: Buffers) -> Code:
        layer, calls = self.layer, []
        pad = f"{name}_pad" if layer.window.padded else None
        tables = [constant("int8_t", pad, [layer.pad_value] * layer.inputs)] if pad else []
        for number in range(layer.depth_multiplier):
            own, part = f"{name}_part{number}", slice(number, None, layer.depth_multiplier)
            factors, scales = rescaling(own, layer, part)
            fields: dict[str, Value] = {
                "weights": f"{own}_weights",
                "bias": f"{own}_bias",
                "window": layer.window.fields(layer.inputs),
            }
            tables += [
                constant(
                    "int8_t", f"{own}_weights", layer.matrix[part].T.ravel().tolist(), comment="a row for each tap"
                ),
                constant("int32_t", f"{own}_bias", layer.bias[part].tolist()),
                factors,
                constant("hc_mlp_depthwise", own, {**fields, "rescaling": scales, "pad": pad}),
            ]
            calls.append(f"hc_mlp1_depthwise({at.source}, {at.result} + {number}, &{own}, {at.scratch});")
        return Code(tables, calls)
