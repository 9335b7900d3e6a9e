"""Every kernel against the tflite-micro wheel. Models are compiled in batches, since building costs most."""

import os

import numpy as np
import pytest

from hushcount import boards
from hushcount.compiler.kernels import dense as kernels
from hushcount.compiler.stage import Pipeline
from support.models import Chain, random_chain, random_inputs, random_mlp

EVERY_INT8 = np.arange(-128, 128)
ACTIVATIONS = ["RELU", "RELU", "RELU6", "NONE"]
SEED = int(os.environ.get("HUSHCOUNT_TEST_SEED", "0"))  # for a longer search by hand


def trying_inputs(size, random, rows=72):
    """Both ends of the range, mixtures of them, mostly zeros, and ordinary rows."""
    kinds = [
        random.choice([-128, 127], (rows, size)),
        random.integers(-128, 128, (rows, size)),
        np.where(random.random((rows, size)) < 0.8, -128, random.integers(-128, 128, (rows, size))),
        random_inputs(size, rows, random),
    ]
    mixed = np.stack(kinds, axis=1).reshape(-1, size)
    return np.vstack([np.full((1, size), -128), np.full((1, size), 127), np.zeros((1, size)), mixed])[:rows]


def calibrated(random):
    widths = [[7, 64, 128, 64, 10], [300, 20, 3], [3, 140, 150, 2], [5, 9, 272, 1], [1, 1, 1], [6, 128, 256, 4]]
    widths += [random.integers(1, 45, random.integers(2, 6)).tolist() for _ in range(14)]
    for each in widths:
        options = {
            "activation": "RELU" if max(each) > 100 else random.choice(ACTIVATIONS),
            "last_activation": random.choice(ACTIVATIONS),
            "per_channel": random.random() < 0.7,
            "input_zero_point": random.choice([-128, 0, random.integers(-128, 128)]),
        }
        yield random_mlp(each, random, **options), trying_inputs(each[0], random)


def wild_weights(random, outputs, inputs):
    choices = [EVERY_INT8, [-128, 127], [-128], [127], [0, 0, 0, 1, -1], EVERY_INT8[130:], EVERY_INT8[:120]]
    return random.choice(choices[random.choice([0, 0, 0, 1, 1, 2, 3, 4, 5, 6])], (outputs, inputs))


def wild(random, exponents, largest_bias):
    """Any zero points, saturating weights, and factors of 2^exponent, exactly so in half the models to force ties."""
    for _ in range(14):
        widths = random.integers(1, 24, random.integers(2, 5))
        chain = Chain([1, widths[0]], 2.0**-4, random.integers(-128, 128))
        ties = random.random() < 0.5
        for outputs in widths[1:]:
            count = outputs if random.random() < 0.7 else 1
            powers = random.uniform(*exponents, count)
            scales = 2 ** (np.floor(powers) if ties else powers)
            bias = (random.choice([-1, 1], outputs) * largest_bias ** random.random(outputs)).astype(int)
            weights = wild_weights(random, outputs, chain.shape[1])
            zero_point = random.choice([-128, random.integers(-128, 128)])
            bias = bias if random.random() < 0.8 else None
            chain.dense(weights, scales, bias, chain.scale, zero_point, random.choice(ACTIVATIONS))
        yield chain.tflite(), trying_inputs(widths[0], random)


def ordinary_factors(random):
    return wild(random, (-12, -6), 30_000)


def large_factors(random):
    return wild(random, (-4, -1.01), 300)


def tiny_factors_and_huge_biases(random):
    return wild(random, (-26, -12), 2**29)


def overflowing(random):
    return wild(random, (-36, 20), 2**31 - 1)


def rounding(random):
    """Two inputs that step each sum by one through ties of both roundings, on both sides of zero and of 2^16."""
    rows = np.column_stack([np.arange(-36, 36), np.zeros(72)])
    for activation in ["NONE", "RELU"]:
        factors = np.array([3 / 8, 1 / 4, 1 / 8, 3 / 16, 1 / 16, 5 / 64, 2**-10, 2**-10, 2**-10, 2**-11, 0.3, 0.499])
        bias = [0, 0, 0, 0, 0, 0, 65_536, 65_024, -65_024, 33 << 10, 0, 0]
        chain = Chain([1, 2], 1, 0).dense([[1, 1]] * 12, factors, bias, 1, -5, activation)
        yield chain.tflite(), rows
        yield chain.dense(8 * np.eye(12), 1 / 8, None, 1, -5).tflite(), rows
    yield Chain([1, 2], 1, 0).dense([[1, 1]] * 3, [0.5, 0.75, 1.5], None, 1, 0).tflite(), rows


def thresholds(random):
    """Any factors, with each sum stepped through a change of output, where an estimate is the first to go wrong."""
    rows = np.column_stack([np.arange(-12, 12), np.zeros(24)])
    for exponents in [(-6, -1.1), (-9, -7), (-13, -9), (-17, -2)]:
        for activation, zero_point, lowest in [("NONE", 9, -270), ("RELU", -128, -2), ("RELU", 40, -2)]:
            factors = np.float32(2 ** random.uniform(*exponents, 64))
            levels = np.append(random.integers(lowest, 270, 56), np.arange(123, 131) - zero_point)
            chain = Chain([1, 2], 1, 0)
            chain.dense([[1, 127]] * 64, factors, np.round((levels + 0.5) / factors), 1, zero_point, activation)
            if activation == "RELU":
                # The last eight are lowered, so that a value past the top would show.
                chain.dense(8 * np.eye(64), 1 / 8, [0] * 56 + [-80] * 8, 1, zero_point)
            yield chain.tflite(), rows


def every_length(random):
    """Each number of inputs, and of live inputs, that a loop can be joined for."""
    for inputs in range(1, 19):
        yield random_mlp([inputs, 9], random), random_inputs(inputs, 2, random)
    for weights in [np.arange(-3, 4), EVERY_INT8]:
        for outputs in [4, 8, 28]:
            ramps = Chain([1, 1], 1, 0).dense([[4]] * 34, 1 / 4, -4 * np.arange(34), 1, -128, "RELU")
            ramps.dense(random.choice(weights, (outputs, 34)), 1 / (16 * weights.max()), None, 1, 0)
            yield ramps.tflite(), np.append(np.arange(35), 127)[:, None]


def lane_limits(random):
    """Equal inputs on extreme weights, which take every packed sum up to its bound and past it."""
    levels = [*range(-36, -28), *range(29, 37), *range(-128, -94), -64, -63, -43, -42, 0, 1, 63, 64, 65, 126, 127]
    extremes = np.array([[127], [-128], [0], [127], [-128]])
    for inputs in [8, 300]:
        rows = np.repeat(levels, inputs).reshape(-1, inputs)
        if inputs == 8:
            rows = np.vstack([rows, rows * (np.arange(8) < 4), rows * (np.arange(8) >= 4)])
        chain = Chain([1, inputs], 1, -128).dense(extremes.repeat(inputs, 1), 1 / (300 * inputs), None, 1, 0)
        yield chain.tflite(), rows
    for hidden in [1, 8, 129]:
        copies = Chain([1, 1], 1, -128).dense([[4]] * hidden, 1 / 4, None, 1, -128, "RELU")
        weights = np.tile(extremes, (4, hidden))
        yield copies.dense(weights, 1 / (300 * hidden), None, 1, 0).tflite(), np.array(levels)[:, None]


def other_operators(random):
    def start(outputs):
        return random_chain([5, outputs], random, last_activation=random.choice(ACTIVATIONS))

    def quantization(scale):
        return scale * 2 ** random.choice([0, 1, random.uniform(-3, 3)]), random.integers(-128, 128)

    for outputs in [1, 2, 10, 33]:
        yield start(outputs).softmax(random.choice([1.0, 0.02, 30.0])).tflite(), trying_inputs(5, random)
        yield start(outputs).apply("LOGISTIC", 1 / 256, -128).tflite(), trying_inputs(5, random)
    for name in ["RELU", "RELU6", "QUANTIZE"]:
        chain = start(6)
        yield chain.apply(name, *quantization(chain.scale)).tflite(), trying_inputs(5, random)
    for name, constant_first in [("ADD", False), ("ADD", True), ("SUB", False), ("SUB", True)]:
        chain = start(12)
        factors, terms = random.integers(-128, 128, (2, 12))
        chain.with_constant("MUL", factors, quantization(1 / 64), *quantization(chain.scale))
        activation = random.choice(ACTIVATIONS)
        chain.with_constant(
            name, terms, quantization(chain.scale), *quantization(chain.scale), activation, constant_first
        )
        yield chain.dense(wild_weights(random, 7, 12), 1e-3, None, chain.scale, 3).tflite(), trying_inputs(5, random)
    flatten = Chain([1, 2, 3], 0.1, 4).apply("RESHAPE", 0.1, 4, shape=[1, 6])
    yield flatten.dense(wild_weights(random, 4, 6), 1e-3, None, 0.1, 0).tflite(), trying_inputs(6, random)


FAMILIES = [calibrated, ordinary_factors, large_factors, tiny_factors_and_huge_biases, overflowing]
STEPPED = [rounding, thresholds, every_length, lane_limits]  # Every row of these counts.
FAMILIES += [*STEPPED, other_operators]


@pytest.fixture(scope="module", params=FAMILIES, ids=lambda family: family.__name__)
def family(request, suite):
    models = suite(list(request.param(np.random.default_rng(SEED))))
    models.rows_to_emulate = slice(None if request.param in STEPPED else 11)
    return models


def test_fastest_form_equals_tflite_micro(family, board):
    family.check_on_board(board, 1 << 24, flags=["-O2"], rows=family.rows_to_emulate)


def test_the_m4_equals_tflite_micro(family):
    family.check_on_board(boards.bare("cortex-m4"), 1 << 24, rows=family.rows_to_emulate)


def test_smallest_form_equals_tflite_micro(family, board, smallest_budget):
    family.check_on_board(board, smallest_budget(family.networks, board), rows=family.rows_to_emulate)


def test_m0_kernels_equal_tflite_micro_on_layers_that_would_not_get_them(family, monkeypatch):
    monkeypatch.setattr("hushcount.compiler.kernels.dense.Compact.suits", lambda *_: False)
    family.check_on_board(boards.board("lpc11u24"), rows=family.rows_to_emulate)


def test_m0_and_m3_kernels_take_each_others_sums(suite, monkeypatch):
    rows = trying_inputs(12, np.random.default_rng(SEED), 11)
    models = suite([(random_mlp([12, 30, 21, 18, 5], SEED), rows)])

    def turn_about(*_):
        dense, *rest = (step for step, _ in models.networks["m0"].simplified())
        order = zip([kernels.SparseM0, kernels.SparseM3, kernels.SparseM0], [dense, *rest], rest, strict=False)
        stages = [kernel(before, layer) for kernel, before, layer in order]
        return [Pipeline((kernels.DenseM3(dense, None), *stages, kernels.Finish(rest[-1])))]

    monkeypatch.setattr("hushcount.compiler.folder.choose", turn_about)
    models.check_on_board(boards.board("lpc1768"))


def test_host_equals_tflite_micro(family):
    family.check_on_host()


def test_single_value_operators_equal_tflite_micro_on_every_input(suite):
    random = np.random.default_rng(SEED)
    cases = []
    for scale in [0.003, 0.05, 0.0625, 0.7, 9]:
        constants = random.integers(-128, 128, 16)
        for extend in [
            lambda chain: chain.apply("LOGISTIC", 1 / 256, -128),
            lambda chain, c=constants: chain.with_constant("MUL", c, (2**-5, 3), 0.1, -20),
            lambda chain, c=constants: chain.with_constant("ADD", c, (0.0625, -7), 0.125, 11),
        ]:
            copies = Chain([1, 1], scale, 9).dense([[4]] * 16, 1 / 4, None, scale, 9)
            cases.append((extend(copies).tflite(), EVERY_INT8[:, None]))
    suite(cases).check_on_host()
