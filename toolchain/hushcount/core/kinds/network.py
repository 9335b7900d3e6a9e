"""A `.tflite` chain of dense layers as the tables of network.h, which the library on this computer runs.

The reader needs NumPy, so it is loaded only when a lock names a network.
"""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from hushcount.base.csource import Table, Value
from hushcount.base.errors import HushcountError
from hushcount.base.models import REMEDY

if TYPE_CHECKING:
    from hushcount.base.tflite.flatbuffer import Operator

_LANES = 16  # outputs that the vector kernels work on at once
_MAX_SHIFT = 30  # Past this, TensorFlow Lite Micro's result is undefined.


class Neuron(NamedTuple):
    weights: list[int]
    bias: int  # with the input's zero point
    multiplier: int  # The real factor is multiplier × 2^(shift - 31).
    shift: int


@dataclass(frozen=True)
class DenseLayer:
    """`out = clamp(zero_point + rescale(weights · in + bias), low, high)`"""

    neurons: list[Neuron]
    zero_point: int
    low: int
    high: int

    @property
    def inputs(self) -> int:
        return len(self.neurons[0].weights)

    @property
    def outputs(self) -> int:
        return len(self.neurons)


def dense_layers(content: bytes, most_weights: float = math.inf) -> list[DenseLayer]:
    """There are none if the model is anything but a chain of them. The C trusts their sizes."""
    from hushcount.base.tflite.flatbuffer import unpack
    from hushcount.base.tflite.graph import RESHAPES, int8_graph

    graph = unpack(content)
    graph = int8_graph(graph, {operator.name for operator in graph.operators})
    layers, tensor, total = [], graph.inputs[0], 0
    for operator in graph.operators:
        source, weights, *_ = *operator.inputs, None
        result = operator.outputs[0]
        if source is not tensor or tensor.type != "int8":
            return []
        if operator.name == "FULLY_CONNECTED" and weights and weights.shape == (result.size, tensor.size):
            if (total := total + weights.size) > most_weights:
                raise HushcountError(f"a model has over {most_weights:,} weights, which no rank needs; {REMEDY}")
            layers.append(_read_layer(operator))
        elif operator.name not in RESHAPES or result.size != tensor.size:
            return []
        tensor = result
    return layers if len(graph.inputs) == 1 and graph.outputs == [tensor] else []


def _read_layer(operator: Operator) -> DenseLayer:
    from hushcount.base.tflite.flatbuffer import ACTIVATIONS, damaged
    from hushcount.base.tflite.graph import clamp_limits, quantize_multiplier

    source, weights, biases, *_ = *operator.inputs, None
    assert source and weights
    result, outputs, options = operator.outputs[0], weights.shape[0], "FullyConnectedOptions"
    if (weights.type, weights.sparse, len(weights.data)) != ("int8", False, weights.size) or any(weights.zero_points):
        raise damaged("a layer's weights are not plain int8 constants")
    if biases and (biases.type, biases.sparse, len(biases.data)) != ("int32", False, 4 * outputs):
        raise damaged(f"a layer of {outputs} neurons lacks an int32 bias for each")
    (input_scale, input_zero_point), (output_scale, zero_point) = source.quantization, result.quantization
    factors = [input_scale * scale / output_scale for scale in weights.scales.tolist()]
    if len(factors) != 1 and (len(factors), weights.quantized_dimension) != (outputs, 0):
        raise damaged(f"a layer of {outputs} neurons has {len(factors)} weight scales")
    if not all(0 <= each < 2**_MAX_SHIFT - 1 for each in factors) or operator.option(options, "WeightsFormat"):
        raise damaged("a layer's weights are shuffled, or have a scale that int8 arithmetic cannot take")
    rows = map(list, struct.iter_unpack(f"{weights.shape[1]}b", weights.data))
    offsets = struct.unpack(f"<{outputs}i", biases.data) if biases else [0] * outputs
    neurons = [
        Neuron(row, _wrap(bias - input_zero_point * sum(row)), *quantize_multiplier(factor))
        for row, bias, factor in zip(rows, offsets, factors * (outputs // len(factors)), strict=True)
    ]
    # A dead neuron's factor may round to 0. Then any bias and shift will do, and these suit the vector kernels.
    neurons = [each if each.multiplier else each._replace(bias=0, shift=-1) for each in neurons]
    activation = ACTIVATIONS.get(operator.option(options, "FusedActivationFunction"), "unknown")
    return DenseLayer(neurons, zero_point, *clamp_limits(activation, result))


def network_table(layers: list[DenseLayer]) -> Table:
    widest = max(max(layer.inputs, layer.outputs) for layer in layers)
    rows = Table("network_layer", "layers", [_layer_table(layer) for layer in layers])
    return Table("network", "network", {"layers": rows, "count": len(layers), "widest": widest})


def _wrap(value: int) -> int:
    """What is left after an int32 overflows."""
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)


def _layer_table(layer: DenseLayer) -> Value:
    rows, biases, multipliers, shifts = zip(*layer.neurons, strict=True)
    plain: dict[str, Value] = {key: getattr(layer, key) for key in ("inputs", "outputs", "zero_point", "low", "high")}
    plain["weights"] = Table("int8_t", "weights", list(chain(*rows)))
    plain["neurons"] = Table("hc_mlp_neuron", "neurons", [neuron[1:] for neuron in layer.neurons])
    if max(shifts) >= 0 or any(abs(n.bias) + 128 * sum(map(abs, n.weights)) >= 1 << 30 for n in layer.neurons):
        return {"plain": plain}
    spare, count = [0] * (-layer.outputs % _LANES), -(-layer.inputs // 4)
    packed = (struct.unpack(f"<{count}I", struct.pack(f"{len(row)}b{-len(row) % 4}x", *row)) for row in rows)
    words = [word for column in zip(*packed, strict=True) for word in (*column, *spare)]
    unsigned = [bias - 128 * sum(row) for row, bias in zip(rows, biases, strict=True)]
    factors = [*unsigned, *spare, *multipliers, *spare, *(-shift for shift in shifts), *spare]
    return {"plain": plain, "words": Table("uint32_t", "words", words), "factors": Table("int32_t", "factors", factors)}
