"""Models as the real TensorFlow converter writes them."""

import warnings

import numpy as np
import pytest

from hushcount import compiler
from hushcount.compiler.ops.elementwise import Lookup
from support import ffi
from support.models import random_inputs
from support.tflite_micro_oracle import tflite_micro_outputs


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def convert(tf, shape, layers, int8_ends=True, per_channel=True, batch=None):
    tf.keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model = tf.keras.Sequential([tf.keras.Input(shape, batch), *layers])
    for layer in layers:
        if isinstance(layer, tf.keras.layers.BatchNormalization):
            layer.set_weights([random.uniform(0.3, 1.5, weights.shape) for weights in layer.get_weights()])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row] for row in random.normal(size=(30, 1, *shape)).astype("f4"))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter._experimental_disable_per_channel_quantization_for_dense_layers = not per_channel
    if int8_ends:
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def test_flatten_batch_norm_and_softmax_equal_tflite_micro(tf, suite, board):
    layers = tf.keras.layers
    stack = [layers.Flatten(), layers.BatchNormalization(), layers.Dense(20), layers.BatchNormalization()]
    stack += [layers.ReLU(6), layers.Dense(9, "relu", use_bias=False), layers.BatchNormalization(), layers.ReLU()]
    model = convert(tf, (3, 4), [*stack, layers.Dense(5, "softmax")], per_channel=board.name == "lpc1768")
    models = suite([(model, random_inputs(12, 30))])
    assert any(isinstance(step, Lookup) for step in models.networks["m0"].steps)
    models.check_on_board(board)


def test_float_ends_and_a_sigmoid_give_the_network_of_int8_ends(tf, suite):
    def model(int8_ends):
        seeded = tf.keras.initializers.GlorotUniform(seed=1)
        widths = [(8, "relu"), (1, "sigmoid")]
        return convert(
            tf, (6,), [tf.keras.layers.Dense(*each, kernel_initializer=seeded) for each in widths], int8_ends
        )

    rows, int8_model = random_inputs(6, 100), model(int8_ends=True)
    models = suite([(int8_model, rows)])
    models.networks["m0"] = compiler.read_model(model(int8_ends=False))
    models.check_on_host()
    assert len(np.unique(tflite_micro_outputs(int8_model, rows))) > 20


def over_time(tf, batch):
    layers = tf.keras.layers
    stack = [layers.Conv1D(8, 3, dilation_rate=2, padding="causal", activation="relu"), layers.BatchNormalization()]
    stack += [layers.MaxPooling1D(2), layers.SeparableConv1D(8, 3, dilation_rate=3, padding="same", depth_multiplier=2)]
    stack += [
        layers.LeakyReLU(),
        layers.Dense(6, "tanh"),
        layers.Cropping1D(1),
        layers.TimeDistributed(layers.Dense(4)),
    ]
    return convert(tf, (20, 3), [*stack, layers.GlobalAveragePooling1D()], batch=batch)


def test_layers_over_time_equal_tflite_micro(tf, suite):
    models = suite([(over_time(tf, batch=1), random_inputs(60, 20))])
    assert models.networks["m0"].runs_on_micro
    models.check_on_host()


def test_with_a_free_batch_size_they_agree_with_litert(tf):
    """TensorFlow Lite Micro cannot run this file. LiteRT rounds differently."""
    model, rows = over_time(tf, batch=None), random_inputs(60, 20)
    network, outputs = compiler.read_model(model), np.zeros((20, 4), np.int8)
    assert not network.runs_on_micro
    loaded = ffi.load(compiler.generate({"m": network}, None).files, "m.h")
    for row, output in zip(rows, outputs, strict=True):
        loaded.lib.m_infer(loaded.pointer("int8_t", row), loaded.pointer("int8_t", output))
    reference = tf.lite.experimental.OpResolverType.BUILTIN_REF
    with warnings.catch_warnings(action="ignore"):  # that it has moved to its own package
        interpreter = tf.lite.Interpreter(model_content=model, experimental_op_resolver_type=reference)
    runner = interpreter.get_signature_runner()
    (name,) = runner.get_input_details()
    expected = np.vstack([next(iter(runner(**{name: row.reshape(1, 20, 3)}).values())) for row in rows]).astype(int)
    assert np.ptp(expected, axis=0).min() > 12
    assert np.abs(outputs - expected).max() <= 3


def test_an_unrolled_gru_between_layers_that_stay_float_equals_tflite_micro(tf, suite):
    layers, slopes = tf.keras.layers, tf.keras.initializers.RandomNormal(0, 0.4, seed=1)
    stack = [layers.Conv1D(4, 3, activation="elu"), layers.Conv1DTranspose(4, 3, 2, "same")]
    stack += [layers.PReLU(slopes, shared_axes=[1]), layers.ReLU(1.0), layers.GRU(5, unroll=True)]
    suite([(convert(tf, (4, 3), stack, batch=1), random_inputs(12, 30))]).check_on_host()
