"""Graphs with convolutions, pooling and branches, against TensorFlow Lite Micro."""

import math

import numpy as np
import pytest

from hushcount import boards, compiler, cortex
from support.graphs import Graph, random_graph, saturating_inputs
from support.models import filled, schema
from support.tflite_micro_oracle import tflite_micro_outputs

EVERY_INT8 = np.arange(-128, 128)[None]
EVERYTHING = slice(None)


@pytest.fixture(autouse=True)
def _quick_host_builds(monkeypatch):
    monkeypatch.setattr("hushcount.base.building.FLAGS", ["-std=c99", "-O1"])


def case(graph, outputs=None, rows=5):
    size = sum(math.prod(graph.graph.tensors[each].shape) for each in graph.graph.inputs)
    return graph.tflite(outputs), saturating_inputs(size, rows)


def titles(graph):
    return [step.title for step, _ in compiler.read_model(graph.tflite()).simplified()]


def test_random_graphs_in_plain_c(suite):
    models = suite([case(random_graph(seed, depth=1 + seed % 4)) for seed in range(100)])
    assert sum((outputs != outputs[0]).any() for outputs in models.expected.values()) > 70
    models.check_on_host()


@pytest.mark.parametrize(("core", "first"), [("cortex-m0", 100), ("cortex-m3", 110), ("cortex-m4", 120)])
def test_random_graphs_on_each_core(suite, core, first):
    suite([case(random_graph(seed, depth=3), rows=4) for seed in range(first, first + 5)]).check_on_board(
        boards.bare(core)
    )


def test_many_graphs_always_have_a_default_form():
    networks = {f"m{seed}": compiler.read_model(random_graph(1500 + seed, 1 + seed % 4).tflite()) for seed in range(25)}
    default = compiler.generate(networks, boards.bare("cortex-m3"))
    assert default.flash_bytes <= compiler.generate(networks, boards.bare("cortex-m3"), 1 << 24).flash_bytes


def test_the_smallest_form_shares_one_kernel_between_many_layers():
    graph = Graph([1, 9, 9, 4])
    for filters in range(5, 17):
        graph.conv(filters, (2, 2))
    network = compiler.read_model(graph.tflite())
    tables = sum(step.portable_stage().flash_bytes for step, _ in network.simplified())
    assert compiler.generate({"m": network}, boards.bare("cortex-m4")).choices.smallest_bytes() < 1.5 * tables


def test_plain_c_on_a_core_without_a_long_multiply(suite):
    graph = Graph([1, 5, 6, 3], gain=2).conv(9, (3, 3), activation="NONE")
    start = graph.last
    graph.depthwise(1, (3, 3)).join("SUB", start).join("MUL", start).reduce("MEAN", [1]).softmax()
    models = suite([case(graph)])
    files, chip = compiler.generate(models.networks, boards.bare("cortex-m0")).files, boards.bare("cortex-m0")
    machine = cortex.Machine(cortex.link(files, chip, ["m0_infer"], ["-O2", "-DHC_MLP_PORTABLE"]), chip)
    for row, expected in zip(models.inputs["m0"], models.expected["m0"], strict=True):
        assert machine.call("m0_infer", row.tobytes(), len(expected)).output == expected.tobytes()


def test_activations_on_every_input():
    random, cases = np.random.default_rng(0), []
    for name in ["TANH", "LEAKY_RELU", "HARD_SWISH"] * 40:
        graph = Graph([1, 256], random)
        graph.graph.tensors[0].quantization.scale = [float(np.float32(10 ** random.uniform(-3, 0.5)))]
        cases.append((graph.activate(name, alpha=random.choice([0.01, 0.3, 1.5, -0.2])).tflite(), EVERY_INT8))
    for model, rows in cases:
        (step,) = compiler.read_model(model).steps
        np.testing.assert_array_equal(step.table, tflite_micro_outputs(model, rows))


def test_unusual_shapes_and_ends(suite):
    several = Graph([1, 6, 4])
    several.graph.inputs.append(other := several.tensor([1, 4], 0.1, 3))
    hidden = several.units(4).last
    outputs = [several.join("ADD", other).last, several.at(hidden).softmax().last, hidden]
    unsigned = Graph([1, 7], zero_point=131, dtype="uint8").apply("QUANTIZE", 0.05, -7).units(5, "NONE")
    unsigned.apply("QUANTIZE", unsigned.scale * 0.8, 140, dtype="uint8")
    squared = Graph([1, 9]).units(6, "NONE")
    cases = [
        case(several, outputs),
        case(unsigned),
        case(squared.join("MUL", squared.last)),
        case(Graph([1, 2, 2, 5]).conv(261, (2, 2))),  # more outputs than one call takes
        case(Graph([1, 17_000]).units(3, "NONE")),  # wider than the dense kernels take
        case(Graph([1, 7, 7, 6]).depthwise(1, (7, 8))),  # more taps than are listed at once
        case(Graph([1, 5, 5, 6]).conv(9, (3, 3), groups=3)),
        case(Graph([3, 1, 9, 2]).conv(4, (1, 3)).pool("MAX", (1, 2))),  # a batch of sequences
        case(Graph([1, 9, 1, 2]).conv(4, (3, 1), activation="RELU_N1_TO_1")),
        case(Graph([1, 3, 3, 2], gain=3000).conv(4, (1, 1), activation="NONE")),  # factors above 1
        case(Graph([1, 8]).units(6, "RELU_N1_TO_1").units(4, "RELU_N1_TO_1").softmax().units(3)),
    ]
    models = suite(cases)
    models.check_on_host()
    models.check_on_board(boards.bare("cortex-m3"), rows=slice(2, 4))


def dilated(paddings, free):
    """A convolution with a dilation of 3 as the converter may leave it, on a sequence that PAD has padded."""
    graph = Graph([1, 10, 2], zero_point=-40).pad([[0, 0], paddings[0], [0, 0]])
    block, first = graph.sizes([3]), len(graph.graph.tensors)
    operands = [graph.last, block, graph.sizes([paddings[1]])]
    graph.apply("SPACE_TO_BATCH_ND", *graph.quantization, operands=operands, shape=[3, 6, 2])
    graph.reshape(3, 1, 6, 2).conv(4, (1, 3), padding="VALID").reshape(3, 4, 4)
    for tensor in graph.graph.tensors[first:] if free else []:
        if not tensor.buffer:
            tensor.shapeSignature, tensor.shape = [-1, *tensor.shape[1:]], [1, *tensor.shape[1:]]
    operands = [graph.last, block, graph.sizes([[0, 2]])]
    return graph.apply("BATCH_TO_SPACE_ND", *graph.quantization, operands=operands, shape=[1, 10, 4])


def test_space_to_batch_is_one_dilated_convolution(suite):
    # TensorFlow Lite Micro is right only with fixed shapes, and if PAD does all the padding.
    models = suite([case(dilated([[3, 5], [0, 0]], free=False))] * 2)
    as_exported = dilated([[1, 0], [2, 5]], free=True)
    models.networks["m1"] = compiler.read_model(as_exported.tflite())
    models.check_on_host()
    assert titles(as_exported) == ["Conv"]


def test_dense_over_time_with_a_free_batch_size(suite):
    graph = Graph([1, 5, 3]).reshape(5, 3).units(4).activate("TANH").reshape(1, 5, 4)
    models = suite([case(graph)])
    for operator, stored in zip(graph.graph.operators, [[1, 1], [1, 4], [1, 4]], strict=False):
        filled(graph.graph.tensors[operator.outputs[0]], shape=stored, shapeSignature=[-1, stored[1]])
    models.networks["m0"] = compiler.read_model(graph.tflite())
    models.check_on_host()


@pytest.mark.parametrize(("order", "expected"), [([0, 1, 2], 1), ([0, 2, 1], 7)])
def test_time_distributed_keeps_one_copy_of_its_layer(suite, order, expected):
    graph, parts = Graph([1, 3, 4]), []
    for time in order:
        graph.random = np.random.default_rng(1)
        parts.append(graph.at(0).slice(EVERYTHING, slice(time, time + 1), EVERYTHING).reshape(1, 4).units(5).last)
    options = filled(schema.PackOptionsT(), valuesCount=3, axis=1)
    graph.apply("PACK", *graph.quantization, operands=parts, shape=[1, 3, 5], options=options)
    assert len(titles(graph)) == expected
    suite([case(graph)]).check_on_host()


def test_padding_clamps_and_tables_are_merged():
    graph = (
        Graph([1, 6, 6, 2]).pad([[0, 0], [1, 2], [0, 1], [0, 0]]).conv(4, (3, 3), activation="NONE").activate("RELU6")
    )
    graph.join("MUL", graph.constant([4])).join("ADD", graph.constant([4])).activate("TANH")
    assert titles(graph) == ["Conv", "Elementwise"]


@pytest.mark.parametrize("name", ["MUL", "SUB"])
def test_swish_and_its_like_are_one_table(name):
    graph = Graph([1, 256]).activate("LEAKY_RELU")
    start = graph.last
    graph.join("ADD", graph.constant([1])).activate("LOGISTIC").join(name, start)
    ((step, _),) = compiler.read_model(graph.tflite()).simplified()
    np.testing.assert_array_equal(step.table, tflite_micro_outputs(graph.tflite(), EVERY_INT8))


def test_dead_channels_go_through_depthwise_pooling_and_skips(suite):
    graph = Graph([1, 6, 6, 3], seed=3).conv(32, (3, 3))
    start = graph.depthwise(1, (3, 3)).last
    graph.conv(32, (1, 1), dead=0.7).join("ADD", start).pool("MAX", (2, 2)).conv(24, (1, 1), dead=0.7)
    graph.reshape(1, -1).units(3, "NONE")
    models = suite([case(graph, rows=8)])
    channels = [step.channels for step, _ in models.networks["m0"].simplified()]
    assert len(set(channels[:5])) == 1
    assert channels[0] <= 20
    assert channels[5] <= 16
    models.check_on_host()


def test_a_reshape_that_only_feeds_a_shape(suite, shared):
    model = (shared / "cases" / "tflite-reshape-then-flatten" / "model.tflite").read_bytes()
    suite([(model, saturating_inputs(24, 8))]).check_on_host()


def test_the_callers_arena_is_all_the_memory_that_is_needed(suite):
    graph = Graph([1, 12, 12, 3]).conv(8, (3, 3))
    start = graph.last
    models = suite([case(graph.conv(8, (3, 3)).join("ADD", start).activate("TANH").reduce("MEAN", [1, 2]))])
    chip, expected = boards.bare("cortex-m4"), models.expected["m0"][-1].tobytes()
    caller = """#include "m0.h"
        struct { int32_t before, arena[M0_ARENA_SIZE / 4], after; } memory = {7, {0}, 7};
        int run(const int8_t *in, int8_t *out) {
            m0_infer_in(in, out, memory.arena);
            return memory.before + memory.after;
        }"""
    files = compiler.generate(models.networks, chip).files | {"caller.c": caller}
    for flags in (["-Os"], ["-Os", "-DHC_MLP_PORTABLE"]):
        machine = cortex.Machine(cortex.link(files, chip, ["run"], flags), chip)
        for _ in range(2):  # The second finds what the first left there.
            result = machine.call("run", models.inputs["m0"][-1].tobytes(), len(expected))
            assert (result.output, result.r0) == (expected, 14)
        assert result.stack_bytes < 400
        assert machine.ram_bytes < 1.25 * 2 * 12 * 12 * 8 + 4096


def test_new_activations_on_every_input(suite):
    graphs = [Graph([1, 256], seed).activate("LEAKY_RELU", alpha) for seed, alpha in enumerate([-0.3, -1, -2.5])]
    graphs += [Graph([1, 256], seed).activate("ELU") for seed in range(12)]
    graphs += [Graph([1, 256], seed).in_float(name) for seed in range(4) for name in ("ELU", "NEG", "LEAKY_RELU")]
    graphs += [Graph([1, 256], seed).prelu([1]) for seed in range(5)]
    suite([(graph.tflite(), EVERY_INT8) for graph in graphs]).check_on_host()


@pytest.mark.parametrize("multiples", [(1, 1, 3, 1), (2, 1, 1, 2), (1, 2, 2, 1)])
def test_tile_repeats_as_numpy_does(suite, board, multiples):
    """TensorFlow Lite Micro has no TILE."""
    graph, rows = Graph([1, 3, 1, 17]), saturating_inputs(51, 5)
    models = suite([(graph.activate("RELU6").tflite(), rows)])
    tiled = np.tile(models.expected["m0"].reshape(5, *graph.shape), (1, *multiples))
    graph.apply("TILE", *graph.quantization, operands=[graph.last, graph.sizes(multiples)], shape=tiled.shape[1:])
    models.networks["m0"], models.expected["m0"] = compiler.read_model(graph.tflite()), tiled.reshape(5, -1)
    models.check_on_board(board)


def test_public_models_are_exact(suite, shared):
    paths = [shared / "reference" / "models" / "more" / f"{name}.tflite" for name in ("arrhythmia", "gru_step", "unet")]
    models = [path.read_bytes() for path in paths]
    suite([(each, saturating_inputs(compiler.read_model(each).input_size, 5)) for each in models]).check_on_host()


def test_transposes_around_layers_with_channels_first_cancel(suite):
    graph = Graph([1, 1, 12, 3]).conv(4, (1, 3))
    start = graph.transpose([0, 3, 1, 2]).last
    graph.pad([[0, 0], [0, 0], [0, 0], [2, 0]]).transpose([0, 2, 3, 1]).conv(4, (1, 3), padding="VALID")
    graph.transpose([0, 3, 1, 2]).join("ADD", graph.constant([4, 1, 1])).join("ADD", start).reshape(1, -1).units(3)
    assert titles(graph) == ["Conv", "Conv", "Elementwise", "Add", "Dense"]
    suite([case(graph)]).check_on_host()
