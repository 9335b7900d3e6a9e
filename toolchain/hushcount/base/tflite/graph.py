"""The part of a `.tflite` graph that its outputs depend on, and the integers that its scales stand for."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from hushcount.base.tflite.flatbuffer import Graph, ModelError, Operator, Tensor, damaged

MAX_VALUES = 1 << 20
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_DATA = dict.fromkeys(RESHAPES, slice(1)) | {"TRANSPOSE_CONV": slice(1, None)}
_MAX_SHOWN = 20
_HOW_TO_CONVERT = "convert it with a representative dataset and the target TFLITE_BUILTINS_INT8"


def int8_graph(graph: Graph, supported: Collection[str]) -> Graph:
    """Each operator of the result is supported, and has an input and one output."""
    graph = without_float_ends(graph)
    refuse(obstacles(graph, supported))
    for operator in graph.operators:
        if len(operator.outputs) != 1 or not operator.inputs or operator.inputs[0] is None:
            raise ModelError(f"{operator.name} has {len(operator.inputs)} inputs and {len(operator.outputs)} outputs")
    for tensor in graph.inputs + [operator.outputs[0] for operator in graph.operators]:
        check_tensor("the model", tensor, unsigned=True)
    return graph


def without_float_ends(graph: Graph) -> Graph:
    """The operators that the outputs or the state depend on, between the int8 inside each float end."""
    if not graph.inputs or not graph.outputs:
        raise damaged(f"it has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs")
    inner: dict[Tensor, Tensor] = {}  # of each float end
    body = []
    for operator in _needed(graph):
        if operator.name not in _CONVERSIONS:
            body.append(operator)
            continue
        if len(operator.outputs) != 1 or not operator.inputs or operator.inputs[0] is None:
            raise damaged(f"{operator.name} has {len(operator.inputs)} inputs and {len(operator.outputs)} outputs")
        source, result = operator.inputs[0], operator.outputs[0]
        if operator.name == "QUANTIZE" and source.type == "float32" and source in graph.inputs and source not in inner:
            inner[source] = result
        elif operator.name == "DEQUANTIZE" and result in graph.outputs:
            inner[result] = source
        elif operator.name == "DEQUANTIZE" and result.type == "int8":
            raise damaged("DEQUANTIZE gives int8")
        else:
            body.append(operator)
    inputs, outputs = ([inner.get(end, end) for end in ends] for ends in (graph.inputs, graph.outputs))
    return replace(graph, inputs=inputs, outputs=outputs, operators=body)


def obstacles(graph: Graph, supported: Collection[str]) -> list[str]:
    """Types that are not int8, and then unsupported operators. Converting again often removes both."""
    known = {*supported, *_CONVERSIONS}
    owners: dict[str, list[str]] = {}  # of each wrong type
    for operator in graph.operators:
        for tensor in operator.outputs:
            at_an_end = operator.name == "QUANTIZE" and tensor in graph.outputs
            if tensor.type not in ("int8", "resource") and not (at_an_end and tensor.type == "uint8"):
                owners.setdefault(tensor.type, []).append(operator.name)
    for end in graph.inputs + graph.outputs:
        if end.type not in ("int8", "uint8") and end.type not in owners:
            owners[end.type] = ["an end of the model"]
    unsupported = [each.name for each in graph.operators if each.name not in known]
    found = []
    for kind, names in owners.items():
        # Sizes and flags come with an unsupported operator, which is then the cause.
        if kind.startswith("float") or kind == "int16" or not unsupported:
            layers = [name for name in dict.fromkeys(names) if name not in _CONVERSIONS]  # which the user knows
            found.append(_not_int8(", ".join(layers or names[:1]), kind))
    if unsupported:
        found.append(f"unsupported operator {describe(unsupported)}; docs/compiler.md lists the layers that compile")
    return found


def refuse(found: Iterable[str]) -> None:
    """If there are any obstacles."""
    if len(lines := list(dict.fromkeys(found))) > 1:
        shown = "".join(f"\n- {line}" for line in lines[:_MAX_SHOWN])
        raise ModelError(f"the model has {len(lines)} obstacles:{shown}" + "\n- and so on" * (len(lines) > _MAX_SHOWN))
    if lines:
        raise ModelError(lines[0])


def data_inputs(operator: Operator) -> list[Tensor]:
    """Those that are not constants. With a free batch size a new shape is not one either, but the result shows it."""
    operands = operator.inputs[_DATA.get(operator.name, slice(None))]
    return [tensor for tensor in operands if tensor and not tensor.data]


def check_tensor(owner: str, tensor: Tensor, unsigned: bool) -> None:
    if tensor.type != "int8" and not (unsigned and tensor.type == "uint8"):
        raise ModelError(_not_int8(owner, tensor.type))
    if min(tensor.shape, default=1) < 1:
        raise damaged(f"{owner} has a tensor of shape {tensor.shape}")
    if tensor.size > MAX_VALUES:
        raise ModelError(f"{owner} has a tensor of {tensor.size:,} values; the limit is {MAX_VALUES:,}")


def _not_int8(owner: str, kind: str) -> str:
    cause = ": 16x8 quantization is not supported" if kind == "int16" else ", so the model is not int8"
    return f"{owner} works on {kind}{cause}; {_HOW_TO_CONVERT}"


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
_RECURRENT = "a recurrent layer: convert an LSTM with tf-keras and batch_size=1, or give any of them unroll=True"
_LAYERS = {
    _RECURRENT: "WHILE LSTM RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN",
    "MultiHeadAttention, Attention or Dot": "BATCH_MATMUL",
    "LayerNormalization or GroupNormalization": "RSQRT SQUARED_DIFFERENCE",
    "UnitNormalization": "L2_NORMALIZATION",
    "Conv3D": "CONV_3D CONV_3D_TRANSPOSE",
    "UpSampling2D or Resizing": "RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR",
    "Embedding": "GATHER EMBEDDING_LOOKUP",
    "the activation gelu": "GELU",
    "an activation such as softplus, selu or mish": "EXP LOG",
    "the activation log_softmax": "LOG_SOFTMAX",
    "argmax, which the firmware can take itself": "ARG_MAX",
    "padding by reflection": "MIRROR_PAD",
    "a size that is not fixed; give Input a whole shape and batch_size=1": "SHAPE",
}
_BY_OPERATOR = {operator: layer for layer, operators in _LAYERS.items() for operator in operators.split()}


def describe(operators: Iterable[str]) -> str:
    """Each operator once, with its layer."""
    layers: dict[str, list[str]] = {}
    for name in dict.fromkeys(operators):
        layer = _RECURRENT if "TensorList" in name else _BY_OPERATOR.get(name, "")
        layers.setdefault(layer, []).append(name)
    return ", ".join(", ".join(names) + (f" (from {layer})" if layer else "") for layer, names in layers.items())
