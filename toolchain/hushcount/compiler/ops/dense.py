"""FULLY_CONNECTED."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.fixedpoint import Integers, rescale, round_up, word_count
from hushcount.compiler.ops.convolution import Convolution, SlidingWindow, convolution_stage
from hushcount.compiler.ops.node import Node
from hushcount.compiler.ops.step import ConvOrDense, members, read_integers, read_weights
from hushcount.compiler.stage import Buffers, Code, KernelCode, Stage

MAX_WIDTH = 16_384  # of the dense kernels' tables
_FEW_OUTPUTS = 2  # With no more, listing the inputs that are not zero costs more than it saves.


@dataclass(frozen=True, eq=False)
class Dense(ConvOrDense):
    """A row of weights for each output."""

    input_zero_point: int = 0  # only a hint of where its inputs lie

    title = "Dense"

    def over_rows(self, sources: tuple[int, ...], rows: int) -> Convolution:
        """The same layer for each of several rows, as for each step of time."""
        rest = self.bias, self.multiplier, self.shift, self.zero_point, self.low, self.high
        shape, weights = (1, rows, self.outputs), self.weights[:, None, None]
        return Convolution(sources, shape, weights, *rest, SlidingWindow.pointwise(rows), self.input_zero_point)

    def portable_stage(self) -> Stage:
        if self.outputs <= _FEW_OUTPUTS:
            return PlainLayer(self)
        return convolution_stage(self, SlidingWindow.pointwise(1), pad_value=0)


def read(node: Node) -> Dense | Convolution:
    weights = read_weights(node, dimensions=2)
    outputs, inputs = weights.shape
    rows, spare = divmod(node.source.size, inputs)
    if spare or node.result.size != rows * outputs:
        raise damaged(f"weights of shape {weights.shape} turn {node.source.shape} into {node.result.shape}")
    if node.option("FullyConnectedOptions", "WeightsFormat"):
        raise ModelError("FULLY_CONNECTED has shuffled weights")
    integers = read_integers(node, weights, "FullyConnectedOptions")
    layer = Dense(node.sources, (1, outputs), weights, *integers, node.source.quantization[1])
    return layer if rows == 1 and max(weights.shape) <= MAX_WIDTH else layer.over_rows(node.sources, rows)


def forward(layers: Sequence[Dense], values: Integers) -> Integers:
    """The exact output of a chain of layers, for each row of inputs."""
    for layer in layers:
        scaled = rescale(values @ layer.weights.T + layer.bias, layer.multiplier, layer.shift)
        values = np.clip(scaled + layer.zero_point, layer.low, layer.high)
    return values


class PlainFinish(Stage):
    """A layer's sums, rescaled to int8 whatever its factors."""

    kernel = KernelCode("hc_mlp_plain.h", 120)
    takes_sums = True
    step_count = 0
    _INLINED_BYTES = 400

    def __init__(self, layer: Dense) -> None:
        self.layer = layer
        self.result_words = word_count(layer.outputs)
        self.flash_bytes = 12 * layer.outputs + 16 + self._INLINED_BYTES
        self.cycles = 115 * layer.outputs  # fitted to the emulator's counts for five shapes, on the M0 at -Os

    def code(self, name: str, at: Buffers) -> Code:
        tables = self._tables(name, None, np.zeros_like(self.layer.bias))
        return Code(tables, [f"hc_mlp_plain_finish({at.source}, {at.result}, &{name});"])

    def _tables(self, name: str, weights: str | None, bias: Integers) -> list[str]:
        neurons = np.column_stack([bias, self.layer.multiplier, self.layer.shift]).tolist()
        sizes = members(self.layer, "inputs", "outputs", "zero_point", "low", "high")
        return [
            constant("hc_mlp_neuron", f"{name}_neurons", neurons, comment="bias, multiplier, shift"),
            constant("hc_mlp_layer", name, {"weights": weights, "neurons": f"{name}_neurons", **sizes}),
        ]


class PlainLayer(PlainFinish):
    """The whole layer: its sums, and then their rescaling."""

    takes_sums = False
    step_count = 1

    def __init__(self, layer: Dense) -> None:
        super().__init__(layer)
        self.flash_bytes += round_up(layer.weights.size, 4)
        self.cycles += 20 * layer.outputs + 10.5 * layer.weights.size  # from the same least-squares fit

    def code(self, name: str, at: Buffers) -> Code:
        layer = self.layer
        comment = f"{layer.inputs} -> {layer.outputs}: a row for each output"
        weights = constant("int8_t", f"{name}_weights", layer.weights.ravel().tolist(), comment=comment)
        tables = [weights, *self._tables(name, f"{name}_weights", layer.bias)]
        return Code(tables, [f"hc_mlp_plain({at.source}, {at.result}, &{name});"])
