"""CONV_2D, which Conv1D also becomes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.fixedpoint import wrap
from hushcount.compiler.stage import (
    C_CALL_BYTES,
    Buffers,
    Code,
    Kernel,
    Stage,
    pack_bytes,
    padded,
    round_up,
    word_count,
    words,
)
from hushcount.compiler.steps.direct import DirectStage
from hushcount.compiler.steps.layer import Mixing, read_integers, read_weights, rescaling
from hushcount.compiler.steps.sliding import Sliding
from hushcount.compiler.steps.window import Window, read_window
from hushcount.compiler.tflite.node import MAX_WEIGHTS, Node


@dataclass(frozen=True, eq=False)
class Convolution(Sliding, Mixing):
    """The weights are indexed by output channel, row, column and input channel."""

    title = "Conv"

    @property
    def inputs(self) -> int:
        return self.weights.shape[-1]

    def portable_stage(self) -> Stage:
        stages = ConvolutionStage(self, self.window, self.pad_value), DirectStage(self, self.channels)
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


class ConvolutionStage(Stage):
    """It also runs dense layers, as a window on one pixel."""

    kernel = Kernel("hc_mlp_convolve.h", 2000)
    frame_bytes = 320
    _MAX_OUTPUTS = 128  # for each call, which needs a word of scratch for each
    _LIST = 64  # HC_MLP_LIST

    def __init__(self, layer: Mixing, window: Window, pad_value: int) -> None:
        self.layer, self.window, self.pad_value = layer, window, pad_value
        self.parts = [slice(first, first + self._MAX_OUTPUTS) for first in range(0, layer.channels, self._MAX_OUTPUTS)]
        columns, channels = layer.matrix.shape[1], round_up(layer.channels, 4)
        self.result_words = word_count(layer.outputs)
        self.scratch_words = min(channels, self._MAX_OUTPUTS) + 2 * (min(columns, self._LIST) + 1)
        self.flash_bytes = channels * (columns + 12) + len(self.parts) * (96 + C_CALL_BYTES)
        # For each pixel: its start, listing each run of inputs, the weights of two inputs in three, and rescaling
        runs = window.kernel[0] if window.dilation[1] == 1 else window.taps
        listing = len(self.parts) * (215 + 80 * runs + 15 * columns)
        self.cycles = window.pixels * (listing + channels * (2.7 * columns + 40))

    def code(self, name: str, at: Buffers) -> Code:
        layer, tables, calls = self.layer, [], []
        for number, part in enumerate(self.parts):
            own = f"{name}_part{number}"
            weights = words(pack_bytes(padded(layer.matrix[part].T + 128, 1, 4)))
            bias = padded(wrap(layer.bias_above(-128))[part], 4).tolist()
            factors, scales = rescaling(own, layer, part)
            fields: dict[str, Value] = {
                "weights": f"{own}_weights",
                "bias": f"{own}_bias",
                "window": self.window.fields(layer.inputs),
            }
            tables += [
                constant("uint32_t", f"{own}_weights", weights, comment=f"Laid out as {self.kernel.file} describes."),
                constant("int32_t", f"{own}_bias", bias),
                factors,
                constant(
                    "hc_mlp_convolution",
                    own,
                    {**fields, "rescaling": scales, "out_channels": layer.channels, "pad": self.pad_value},
                ),
            ]
            calls.append(f"hc_mlp1_convolve({at.source}, {at.result} + {part.start}, &{own}, {at.scratch});")
        return Code(tables, calls)
