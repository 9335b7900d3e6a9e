"""The Keras layers that unsupported operators usually come from."""

from __future__ import annotations

from collections.abc import Iterable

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
