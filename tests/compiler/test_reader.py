import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushcount import boards, compiler
from hushcount.compiler import ModelError, read_model
from support.graphs import Graph
from support.models import Chain, random_mlp, schema

WEIGHTS = np.arange(12).reshape(3, 4)


def layer(activation="NONE"):
    return Chain([1, 4]).dense(WEIGHTS, [0.01] * 3, [1, 2, 3], 0.1, 0, activation)


def with_tensor(index, **fields):
    """Tensors 0 to 3 are the input, the weights, the biases and the output."""
    chain = layer()
    tensor = chain.graph.tensors[index]
    for name, value in fields.items():
        setattr(tensor.quantization if name in ("scale", "zeroPoint") else tensor, name, value)
    return chain


def with_float16_weights():
    chain = Chain([1, 4], dtype="float32")
    source = chain.last
    chain.apply("DEQUANTIZE", 0, 0, operands=[chain.tensor([3, 4], 1, 0, "float16", WEIGHTS)], dtype="float32")
    return chain.apply("FULLY_CONNECTED", 0, 0, operands=[source, chain.last, -1], dtype="float32")


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        (layer().apply("GELU", 1 / 128, 0), r"unsupported operator GELU \(from the activation gelu\)"),
        (layer().apply("WHILE", 1, 0), r"operator WHILE \(from a recurrent layer: convert"),
        (Chain([1, 4]).apply("CONV_2D", 0.1, 0), "CONV_2D needs constant weights"),
        (Graph([2, 4, 4, 1]).conv(2, (2, 2)), "a batch of 2"),
        (Graph([1, 4, 4, 3]).reduce("MEAN", [1, 3]), "neighbouring axes"),
        (Graph([1, 500, 500, 4]).conv(4, (9, 9)), "200,000,000 multiplications"),
        (Graph([1, 4]).reshape(2, 2), "no layers"),
        (Graph([2, 4, 3]).lstm(2), "LSTM works on a batch of 2"),
        (Graph([1, 4, 3]).lstm(2, cell_power=3), "the scale 8"),
        (layer("TANH"), "activation TANH"),
        (layer().apply("SOFTMAX", 0.1, 0), "scale 1/256"),
        (with_float16_weights(), "float32, so the model is not int8"),
        (with_tensor(0, type=schema.TensorType.FLOAT32), "float32, so the model is not int8"),
        (with_tensor(0, type=schema.TensorType.INT16), "16x8"),
        (with_tensor(1, type=schema.TensorType.INT4), "int4 weights"),
        (with_tensor(1, zeroPoint=[0, 5, 0]), "zero point is not 0"),
        (with_tensor(0, shape=[5, 4]), "damaged: weights of shape"),
        (with_tensor(0, shape=[1, 2_000_000]), "the limit is 1,048,576"),
        (with_tensor(3, scale=[1e-30]), "too large"),
        (with_tensor(1, shape=[4, 4]), "damaged: weights of shape"),
        (with_tensor(1, scale=[0.1, 0.1]), "damaged: .* 2 weight scales"),
        (with_tensor(1, buffer=99), "damaged: tensor 1 has no buffer"),
        (with_tensor(3, scale=[float("nan")]), "damaged: .* scale nan"),
        (with_tensor(3, zeroPoint=[200]), "damaged: .* zero point 200"),
    ],
)
def test_what_cannot_be_compiled_is_refused_by_name(chain, cause):
    with pytest.raises(ModelError, match=cause):
        read_model(chain.tflite())


@pytest.mark.parametrize("data", [b"", b"person,steps\n", b"PK\x03\x04 a Keras file"])
def test_other_files_are_refused(data):
    with pytest.raises(ModelError, match=r"not a \.tflite"):
        read_model(data)


def test_a_cut_file_is_refused():
    model = random_mlp([7, 8, 3])
    for length in range(8, len(model) - 4, 7):
        with pytest.raises(ModelError):
            read_model(model[:length])


MODEL = layer("RELU6").with_constant("ADD", [1, 2, 3], (0.1, 0), 0.2, 0).softmax().tflite()


@settings(max_examples=300)
@given(st.integers(0, len(MODEL) - 1), st.sampled_from([0, 1, 2, 4, 9, 0x40, 0x7F, 0x80, 0xFF]))
@pytest.mark.filterwarnings("error")
def test_a_changed_byte_compiles_or_is_refused_but_never_crashes(position, value):
    try:
        network = read_model(MODEL[:position] + bytes([value]) + MODEL[position + 1 :])
    except ModelError:
        return
    assert "void m_infer" in compiler.generate({"m": network}, boards.board("lpc1768")).files["m.c"]


def a_graph():
    graph = Graph([1, 3, 4, 2]).pad([[0, 0], [1, 0], [0, 1], [0, 0]]).conv(2, (2, 2), dilation=(1, 2))
    start = graph.last
    graph.depthwise(1, (1, 2)).join("ADD", start).concatenate([start], -1).pool("MAX", (2, 1)).transpose([0, 2, 1, 3])
    return graph.slice(*[slice(1)] * 2, *[slice(None)] * 2).activate("HARD_SWISH").reduce("MEAN", [2]).tflite()


def a_graph_with_state():
    graph = Graph([1, 2, 1, 2]).remember(2, [1, 2]).transposed(2, (3, 1), (2, 1)).prelu([2]).activate("ELU")
    first, second = graph.reshape(1, 8, 2).split("SPLIT_V", 1, [4, 4])
    return graph.at(first).extreme("MINIMUM", second).lstm(2).tflite()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [a_graph, a_graph_with_state])
def test_a_graph_with_a_changed_byte_compiles_or_is_refused(make):
    model, random, compiled = make(), np.random.default_rng(0), 0
    for position, value in zip(
        random.integers(len(model), size=400), random.choice([0, 1, 2, 5, 127, 255], 400), strict=True
    ):
        with suppress(ModelError):
            compiler.generate({"m": read_model(model[:position] + bytes([value]) + model[position + 1 :])}, None)
            compiled += 1
    assert 50 < compiled < 350


def test_float_ends_give_the_scales_of_the_int8_inside():
    chain = Chain([1, 4], dtype="float32").apply("QUANTIZE", 0.25, -3).dense(WEIGHTS, 0.01, None, 0.5, 7)
    network = read_model(chain.apply("DEQUANTIZE", 0, 0, dtype="float32").tflite())
    assert (network.inputs, network.outputs) == ((((1, 4), 0.25, -3, False, ""),), (((1, 3), 0.5, 7, False, ""),))


def test_a_refusal_lists_every_obstacle_with_the_wrong_type_first():
    graph = Graph([2, 4, 4, 3]).apply("GELU", 0.1, 0).conv(2, (2, 2)).reduce("MEAN", [1, 3]).apply("WHILE", 0.1, 0)
    graph.apply("DEQUANTIZE", 0, 0, dtype="float32").apply("EXP", 0, 0, dtype="float32").apply("QUANTIZE", 0.1, 0)
    with pytest.raises(ModelError) as refusal:
        read_model(graph.tflite())
    causes = ["4 obstacles", "EXP works on float32", "GELU .* WHILE .* EXP", "a batch of 2", "neighbouring axes"]
    for cause, line in zip(causes, str(refusal.value).splitlines(), strict=True):
        assert re.search(cause, line)


def test_an_operator_may_be_named_in_either_field():
    for field in "builtinCode", "deprecatedBuiltinCode":
        chain = layer()
        setattr(chain.model.operatorCodes[0], field, 0)
        assert read_model(chain.tflite()).widths == [4, 3]
