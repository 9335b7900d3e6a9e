"""The part of a `.tflite` graph that its outputs depend on, and the integers that its scales stand for."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from hushcount.base.tflite.flatbuffer import Graph, ModelError, Operator, Tensor, damaged

MAX_VALUES = 1 << 20
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_HOW_TO_CONVERT = "convert it with a representative dataset and the target TFLITE_BUILTINS_INT8"


def int8_graph(graph: Graph, supported: Collection[str]) -> Graph:
    """Each operator of the result is supported and has one output."""
    if not graph.inputs or not graph.outputs:
        raise damaged(f"it has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs")
    operators = _needed(graph)
    if unsupported := [each.name for each in operators if each.name not in {*supported, "DEQUANTIZE"}]:
        raise ModelError(
            f"unsupported operator {describe(unsupported)}; docs/compiler.md lists the layers that compile"
        )
    inner: dict[Tensor, Tensor] = {}  # of each float end
    body = []
    for operator in operators:
        if len(operator.outputs) != 1 or not operator.inputs or operator.inputs[0] is None:
            raise damaged(f"{operator.name} has {len(operator.inputs)} inputs and {len(operator.outputs)} outputs")
        source, result = operator.inputs[0], operator.outputs[0]
        if operator.name == "QUANTIZE" and source.type == "float32" and source in graph.inputs and source not in inner:
            inner[source] = result
        elif operator.name == "DEQUANTIZE" and result in graph.outputs:
            inner[result] = source
        else:
            body.append(operator)
    inputs, outputs = ([inner.get(end, end) for end in ends] for ends in (graph.inputs, graph.outputs))
    # Layers come first, since they are what the user knows.
    for operator in sorted(body, key=lambda operator: operator.name in ("QUANTIZE", "DEQUANTIZE")):
        at_an_end = operator.name == "QUANTIZE" and operator.outputs[0] in outputs
        check_tensor(operator.name, operator.outputs[0], unsigned=at_an_end)
    for end in inputs + outputs:
        check_tensor("an end of the model", end, unsigned=True)
    if any(operator.name == "DEQUANTIZE" for operator in body):
        raise damaged("DEQUANTIZE gives int8")
    return replace(graph, inputs=inputs, outputs=outputs, operators=body)


def data_inputs(operator: Operator) -> list[Tensor]:
    """Those that are not constants. With a free batch size a new shape is not one either, but the result shows it."""
    operands = operator.inputs[:1] if operator.name in RESHAPES else operator.inputs
    return [tensor for tensor in operands if tensor and not tensor.data]


def check_tensor(owner: str, tensor: Tensor, unsigned: bool) -> None:
    if tensor.type == "int16":
        raise ModelError(f"{owner} works on int16: 16x8 quantization is not supported; {_HOW_TO_CONVERT}")
    if tensor.type != "int8" and not (unsigned and tensor.type == "uint8"):
        raise ModelError(f"{owner} works on {tensor.type}, so the model is not int8; {_HOW_TO_CONVERT}")
    if min(tensor.shape, default=1) < 1:
        raise damaged(f"{owner} has a tensor of shape {tensor.shape}")
    if tensor.size > MAX_VALUES:
        raise ModelError(f"{owner} has a tensor of {tensor.size:,} values; the limit is {MAX_VALUES:,}")


def _needed(graph: Graph) -> list[Operator]:
    wanted, operators = set(graph.outputs), []
    for operator in reversed(graph.operators):
        # An operator with no outputs keeps state.
        if not operator.outputs or wanted.intersection(operator.outputs):
            operators.append(operator)
            wanted.update(data_inputs(operator))
    return operators[::-1]


def quantize_multiplier(real: float) -> tuple[int, int]:
    """The 31-bit multiplier and the shift that stand for a real factor."""
    fraction, shift = math.frexp(real)
    multiplier = math.floor(fraction * (1 << 31) + 0.5)
    if multiplier == 1 << 31:
        multiplier, shift = multiplier // 2, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def clamp_limits(activation: str, tensor: Tensor) -> tuple[int, int]:
    scale, zero_point = tensor.quantization
    if activation == "NONE":
        return -128, 127
    if activation == "RELU":
        return zero_point, 127

    def quantized(real: float) -> int:
        with np.errstate(over="ignore"):
            steps = math.floor(min(255, float(np.float32(abs(real) / scale)) + 0.5))
        return max(-128, min(127, zero_point + (steps if real > 0 else -steps)))

    if activation == "RELU6":
        return zero_point, quantized(6)
    if activation == "RELU_N1_TO_1":
        return quantized(-1), quantized(1)
    raise ModelError(f"the activation {activation} is not supported; use ReLU, ReLU6 or none")


# The Keras layers that unsupported operators usually come from.
_RECURRENT = "a recurrent layer: LSTM, GRU or SimpleRNN"
_LAYERS = {
    _RECURRENT: "WHILE LSTM RNN UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM "
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "a stateful layer, such as a streaming convolution or LSTM": "VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE",
    "an unrolled LSTM, GRU or SimpleRNN, or a split": "UNPACK SPLIT SPLIT_V",
    "MultiHeadAttention, Attention or Dot": "BATCH_MATMUL",
    "LayerNormalization or GroupNormalization": "RSQRT SQUARED_DIFFERENCE",
    "UnitNormalization": "L2_NORMALIZATION",
    "Conv1DTranspose or Conv2DTranspose": "TRANSPOSE_CONV",
    "Conv3D": "CONV_3D CONV_3D_TRANSPOSE",
    "UpSampling or Resizing": "RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR",
    "UpSampling or RepeatVector": "TILE BROADCAST_TO",
    "Embedding": "GATHER EMBEDDING_LOOKUP",
    "PReLU": "PRELU",
    "the activation elu or selu": "ELU",
    "the activation gelu": "GELU",
    "an activation such as softplus, selu or mish": "EXP LOG",
    "the activation log_softmax": "LOG_SOFTMAX",
    "Maximum, Minimum, or a ReLU whose max_value is not 6": "MAXIMUM MINIMUM",
    "argmax, which the firmware can take itself": "ARG_MAX",
    "padding by reflection": "MIRROR_PAD",
    "a size that is not fixed; give Input a whole shape and batch_size=1": "SHAPE",
}
_BY_OPERATOR = {operator: layer for layer, operators in _LAYERS.items() for operator in operators.split()}


def describe(operators: Iterable[str]) -> str:
    """Each operator once, with its layer. A recurrent layer is named alone, as it brings many others with it."""
    layers: dict[str, list[str]] = {}
    for name in dict.fromkeys(operators):
        layer = _RECURRENT if "TensorList" in name else _BY_OPERATOR.get(name, "")
        layers.setdefault(layer, []).append(name)
    if _RECURRENT in layers:
        layers = {_RECURRENT: layers[_RECURRENT]}
    return ", ".join(", ".join(names) + (f" (from {layer})" if layer else "") for layer, names in layers.items())
