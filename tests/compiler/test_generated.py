"""Every generated kernel, whether or not the compiler would choose it, against TensorFlow Lite Micro."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from hushcount import boards, compiler, cortex
from hushcount.compiler.kernels import pairs, straight
from hushcount.compiler.kernels.dense import Finish
from hushcount.compiler.network import all_bounds
from hushcount.compiler.selection import Target
from hushcount.compiler.stage import Pipeline
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import CallGraph
from hushcount.device.image import check_instructions
from support.graphs import ACTIVATIONS, Graph, saturating_inputs
from support.models import Chain, random_inputs, random_mlp
from support.tflite_micro_oracle import tflite_micro_outputs
from support.wearables import NETWORKS

SEED = int(os.environ.get("HUSHCOUNT_TEST_SEED", "0"))
CORES = ["cortex-m0", "cortex-m3", "cortex-m4"]


def pick(random, *options):
    return options[random.integers(len(options))]


def image(random):
    height, channels = pick(random, 1, random.integers(2, 12)), pick(random, 1, 2, 3, 4, 7, 8, 16, 20, 40, 132)
    shape = [1, height, random.integers(1, 40 if height == 1 else 12), channels]
    zero_point = pick(random, -128, -128, None)
    return Graph(shape, random, zero_point, gain=pick(random, 0.1, 1, 1, 4))


def geometry(graph, random):
    sizes = [1, 1, 2, 3, 3, 3, 5, 8], [1, 1, 1, 2, 3], [1, 1, 1, 2, 3]
    kernel, stride, dilation = (random.choice(each, 2).tolist() for each in sizes)
    fits = all((taps - 1) * gap < size for taps, gap, size in zip(kernel, dilation, graph.shape[1:3], strict=True))
    return kernel, stride, dilation, pick(random, "SAME", "VALID") if fits else "SAME"


def convolution(random):
    graph = image(random)
    filters = pick(random, 1, 3, 4, 8, 10, 16, 22, 32, 44)
    return graph.conv(filters, *geometry(graph, random), pick(random, *ACTIVATIONS))


def depthwise(random):
    graph = image(random)
    return graph.depthwise(pick(random, 1, 1, 2, 3), *geometry(graph, random), pick(random, *ACTIVATIONS))


def dense(random):
    graph = Graph([1, pick(random, 1, 7, 64, 67, 300)], random, pick(random, -128, None), gain=pick(random, 0.1, 1, 4))
    return graph.units(pick(random, 1, 5, 8, 12, 37), pick(random, *ACTIVATIONS))


def small_weights(random):
    """They let signed inputs use narrow lanes."""
    graph = Graph([1, 1, pick(random, 1, 9), pick(random, 5, 24, 150)], random, pick(random, 0, -20, 40), gain=4)
    graph.conv(pick(random, 32, 36), (1, pick(random, 1, 3)), activation=pick(random, *ACTIVATIONS))
    weights = graph.model.buffers[graph.graph.tensors[graph.graph.operators[0].inputs[1]].buffer].data.view(np.int8)
    weights //= 4
    return graph


def extreme_scales(random):
    """Factors from 2^-30 to nearly 1/2, some of them powers of two so that sums tie, and biases to match."""
    graph = Graph([1, 2, 9, 4], random, pick(random, -128, None))
    make, size = pick(random, (graph.conv, 16), (graph.depthwise, 4))
    make(size, (1, 2), activation=pick(random, *ACTIVATIONS))
    _, weights, bias = (graph.graph.tensors[each] for each in graph.graph.operators[0].inputs)
    exponents = np.where(random.random(16) < 0.5, random.uniform(2, 8, 16), random.uniform(8, 30, 16))
    factors = 2.0 ** -np.where(random.random(16) < 0.5, exponents.round(), exponents)
    graph.graph.tensors[0].quantization.scale = graph.graph.tensors[graph.last].quantization.scale = [1 / 16]
    weights.quantization.scale, bias.quantization.scale = factors.tolist(), (factors / 16).tolist()
    # Each bias lies at a step of the output, so that even the smallest factor's channel is not constant.
    halves = np.clip(random.integers(-60, 60, 16) + 0.5, -0.5 - 2**28 * factors // 1, 0.5 + 2**28 * factors // 1)
    graph.model.buffers[bias.buffer].data = (halves / factors).astype(np.int32).view(np.uint8)
    graph.model.buffers[weights.buffer].data.view(np.int8)[:] //= pick(random, 1, 40)
    return graph


def addition(random):
    graph = Graph([1, random.integers(1, 99)], random, gain=pick(random, 1, 3))
    start = graph.last
    return graph.units(graph.shape[1], "NONE").join(pick(random, "ADD", "SUB"), start, pick(random, *ACTIVATIONS))


def multiplication(random):
    """Of equal shapes, or with either source broadcast."""
    graph = image(random)
    start, axes = graph.last, pick(random, None, [1, 2], [2], [3])
    pair = [start, (graph.reduce("MEAN", axes) if axes else graph.conv(graph.shape[3], (1, 1))).last]
    first, second = pair[:: pick(random, 1, -1)]
    return graph.at(first).join("MUL", second, pick(random, *ACTIVATIONS))


def activation(random):
    graph = Graph([1, random.integers(16, 50), pick(random, 3, 300)], random)
    return graph.join("MUL", graph.constant(pick(random, [1], graph.shape[-1:])))


def long_sums(random):
    """They outgrow the 24 bits that SMLAD's packed sums have."""
    graph = Graph([1, 1, pick(random, 1, 1, 4), pick(random, 1801, 2100)], random, pick(random, -128, None))
    return graph.conv(pick(random, 3, 6, 14), (1, pick(random, 1, 2)), activation=pick(random, *ACTIVATIONS))


def pooling(random):
    graph = image(random)
    if random.random() < 0.25:
        return graph.reduce(pick(random, "MEAN", "MEAN", "REDUCE_MAX"), pick(random, [1, 2], [2]))
    kernel = [min(size, pick(random, 2, 3, 5, 99)) for size in graph.shape[1:3]]
    stride = pick(random, kernel, (1, 2))
    return graph.pool(
        pick(random, "MAX", "AVERAGE"),
        kernel,
        stride,
        pick(random, "SAME", "VALID"),
        pick(random, "NONE", "NONE", "RELU6"),
    )


def large(random):
    """The band is cut into strips both ways, and offsets are out of an instruction's reach."""
    shape, kernel = pick(random, ([1, 40, 30, 40], (3, 3)), ([1, 1, 500, 12], (1, 5)), ([1, 4, 7, 600], (3, 3)))
    graph, dilation = Graph(shape, random, -128), pick(random, (1, 1), (1, 2))
    return pick(random, graph.conv, graph.depthwise)(1 if shape[3] > 20 else 6, kernel, dilation=dilation)


def many_outputs(random):
    """The second pixel's results are out of a store's reach."""
    return Graph([1, 1, 3, 2], random).conv(pick(random, 4100, 4102), (1, 1))


def inputs(graph, size, random):
    """Beside the extremes, small values with many zeros, which keep to narrow lanes."""
    zero_point = graph.graph.tensors[graph.graph.inputs[0]].quantization.zeroPoint[0]
    small = [zero_point + random.normal(0, spread, size).round() for spread in (8, 30, 60)]
    return np.vstack([saturating_inputs(size, 4, random), np.clip(small, -128, 127)]).astype(np.int8)


def offers_for_last_step(steps, target):
    *before, (step, _) = steps
    bounds = all_bounds([each for each, _ in steps], steps[0][1])
    for stage in target.offers(step, [bounds[source] for source in step.sources]):
        stages = (*(each.portable_stage() for each, _ in before), stage)
        yield Pipeline(stages, tuple(each.sources for each, _ in steps))


def offers_for_run(steps, target):
    return target.run_offers(steps)


def check_every_offer(graphs, core, monkeypatch, random, offers=offers_for_last_step):
    """Return the estimate and the counts of each."""
    chip = boards.bare(core) if core in boards.CORES else boards.board(core)
    networks, pipelines, cases = {}, [], {}
    for graph in graphs:
        network = compiler.read_model(graph.tflite())
        rows = inputs(graph, network.input_size, random)
        expected = tflite_micro_outputs(graph.tflite(), rows)
        for pipeline in offers(network.simplified(), Target.of(chip)):
            pipelines.append(pipeline)
            name = f"m{len(networks)}"
            networks[name], cases[name] = network, (rows, expected)
    monkeypatch.setattr("hushcount.compiler.folder.choose", lambda *_: pipelines)
    folder = compiler.generate(networks, chip)
    # The caller's buffers need no alignment.
    calls = [f"void {name}_odd(const int8_t *in, int8_t *out) {{ {name}_infer(in + 1, out + 1); }}" for name in cases]
    # One file of C builds much sooner than many.
    files = {name + ".h" * (name.removesuffix(".c") in cases): text for name, text in folder.files.items()}
    files["all.c"] = "\n".join([*(f'#include "{name}.c.h"' for name in cases), *calls])
    roots = [f"{name}_{entry}" for name in cases for entry in ("infer", "odd")]
    machine = cortex.Machine(cortex.link(files, chip, roots, ["-Os", "-fno-inline"]), chip)
    assert machine.flash_bytes - 12 * len(cases) <= folder.flash_bytes

    found = []
    for (name, (rows, expected)), pipeline in zip(cases.items(), pipelines, strict=True):
        results = [machine.call(f"{name}_infer", row.tobytes(), expected.shape[1] + 4) for row in rows]
        assert [each.output for each in results] == [row.tobytes() + b"\xa5" * 4 for row in expected], name
        odd = machine.call(f"{name}_odd", b"\0" + rows[-1].tobytes(), expected.shape[1] + 1)
        assert odd.output == b"\xa5" + expected[-1].tobytes()
        assert max(each.stack_bytes for each in results) <= pipeline.stack_bytes
        found.append((pipeline.cycles, [each.cycles for each in results]))
    return found


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (convolution, 24),
        (depthwise, 16),
        (dense, 8),
        (small_weights, 5),
        (extreme_scales, 10),
        (addition, 6),
        (multiplication, 8),
        (long_sums, 4),
        (pooling, 20),
        (large, 4),
        (many_outputs, 1),
    ],
)
def test_random_layers_are_exact(make, count, core, monkeypatch):
    random = np.random.default_rng([SEED, CORES.index(core)])
    found = check_every_offer([make(random) for _ in range(count)], core, monkeypatch, random)
    assert len(found) >= (count // 4 if make is dense else count * 0.7)


def test_a_flattened_image_is_listed_by_neighbouring_pixels(monkeypatch):
    def offers(steps, target):
        for run in pairs.run_offers(steps[1:], target.flash):
            assert run.stages[0].layers[0].pixel_pairs
            yield Pipeline((steps[0][0].portable_stage(), *run.stages))

    random, shapes = np.random.default_rng(SEED), [(2, 3), (7, 5), (9, 20), (32, 16)]
    graphs = [Graph([1, 1, n, 2], random, gain=4).conv(each, (1, 1)).reshape(1, -1).units(13) for n, each in shapes]
    assert len(check_every_offer(graphs, "cortex-m4", monkeypatch, random, offers)) == 8


def test_kernels_that_stage_their_tables_are_exact(monkeypatch):
    random = np.random.default_rng(SEED)
    graphs = [make(random) for make in [depthwise] * 6 + [addition] + [activation] * 4]
    assert len(check_every_offer(graphs, "nrf52840", monkeypatch, random)) >= 22


@pytest.mark.parametrize("core", CORES)
def test_straight_line_networks_are_exact(core, monkeypatch):
    random, graphs = np.random.default_rng(SEED), []
    for _ in range(12):
        graphs.append(Graph([1, pick(random, 1, 7, 40)], random, pick(random, -128, None), pick(random, 0.1, 1, 4)))
        for _ in range(random.integers(1, 4)):
            graphs[-1].units(pick(random, 1, 4, 7, 13), pick(random, "RELU", *ACTIVATIONS), dead=pick(random, 0, 0.2))
    graphs.append(Graph([1, 3], random).units(50, "NONE"))

    def offers(steps, target):
        return straight.offers(target.isa, steps, target.flash)

    assert len(check_every_offer(graphs, core, monkeypatch, random, offers)) >= 9


def test_few_inputs_are_exact_on_each_side_of_their_limit(suite):
    random, cases = np.random.default_rng(SEED), []
    for size, zero_point, outputs in [(1, 127, 624), (7, -96, 96), (8, 0, 77)]:
        weights = random.choice([-127, 127], (outputs, size))
        weights[:2] = [[127], [-127]]
        model = Chain([1, size], 1, zero_point).dense(weights, 1 / 300, random.integers(-99, 99, outputs), 1, 0)
        distances = [random.multinomial(total, [1 / size] * size) for total in (0, 99, 255, 257, 258, 259, 260, 500)]
        rows = zero_point + np.vstack([distances, np.negative(distances)])
        cases.append((model.tflite(), rows.clip(-128, 127)))
    machine, _ = suite(cases).check_on_board(boards.bare("cortex-m0"), budget=1 << 20)
    assert sum("few_inputs" in name for name in machine.symbols) == len(cases)


@pytest.mark.parametrize("core", CORES[:2])
def test_a_first_layer_of_small_weights_hands_on_exact_sums(core, monkeypatch):
    def offers(steps, target):
        (layer, known), (following, _) = steps
        for stage in target.sum_offers(layer, known):
            yield Pipeline((stage, target.sparse[0](layer, following), Finish(following)))

    random = np.random.default_rng(SEED)
    chain = Chain([1, 203], 1, 30).dense(random.integers(-20, 21, (62, 203)), 0.01, None, 1, -128, "RELU")
    chain.dense(random.integers(-127, 128, (9, 62)), 0.002, None, 1, 0)
    assert check_every_offer([chain], core, monkeypatch, random, offers)


def test_unrolled_runs_are_exact_on_the_m3(monkeypatch):
    random, graphs = np.random.default_rng(SEED), []
    for widths, gain in ([7, 33, 128, 5], 0.3), ([20, 64, 44], 1), ([3, 50, 40, 12], 4), ([9, 128, 17], 0.02):
        graphs.append(Graph([1, widths[0]], random, gain=gain))
        for width in widths[1:-1]:
            graphs[-1].units(width).graph.tensors[-1].quantization.zeroPoint = [-128]
        graphs[-1].units(widths[-1], pick(random, *ACTIVATIONS))
    assert len(check_every_offer(graphs, "cortex-m3", monkeypatch, random, offers_for_run)) >= 3


def test_runs_of_dense_layers_are_exact_on_the_m4(monkeypatch):
    random, graphs = np.random.default_rng(SEED), []
    for _ in range(14):
        zero_point, gain = pick(random, -128, None), pick(random, 0.3, 1, 4)
        graphs.append(Graph([1, pick(random, 1, 7, 21, 64, 300)], random, zero_point, gain))
        for _ in range(random.integers(1, 4)):
            graphs[-1].units(pick(random, 1, 3, 8, 10, 13, 40), pick(random, "RELU", *ACTIVATIONS))
    graphs.append(Graph([1, 4], random).units(9).units(700).units(4))  # Its weights are out of an offset's reach.
    assert len(check_every_offer(graphs, "cortex-m4", monkeypatch, random, offers_for_run)) > 25


@pytest.mark.parametrize("core", CORES)
def test_networks_of_other_shapes_use_these_kernels_and_keep_their_speed(suite, core):
    models = [make().tflite() for make in NETWORKS.values()]
    sizes = [compiler.read_model(model).input_size for model in models]
    limits = {  # thousands of cycles, just above today's
        "cortex-m0": [1080, 620, 3830, 630, 367, 3430],
        "cortex-m3": [920, 530, 3050, 460, 300, 2600],
        "cortex-m4": [297, 206, 1360, 222, 86, 1130],
    }
    for model, size, limit in zip(models, sizes, limits[core], strict=True):
        one = suite([(model, random_inputs(size, 1))])
        _, (result,) = one.check_on_board(boards.bare(core))
        _, pipeline = compiler.generate(one.networks, boards.bare(core)).plans["m0"]
        assert result.cycles <= 1000 * limit
        assert pipeline.cycles == pytest.approx(result.cycles, rel=0.3)


@pytest.mark.parametrize("core", [*CORES, "cortex-m0plus", "cortex-m33"])
def test_the_stack_is_proved_and_clang_assembles_them(core, tmp_path):
    chip, graph = boards.bare(core), Graph([1, 6, 9, 4], zero_point=-128)
    start = graph.conv(8, (3, 3)).last
    graph.depthwise(1, (3, 3), activation="NONE").join("ADD", start, "RELU").pool("AVERAGE", (2, 2)).pool("MAX", (2, 2))
    models = {"a": graph.reshape(1, -1).units(20).units(3).tflite(), "b": random_mlp([7, 64, 64, 10])}
    networks = {name: compiler.read_model(model) for name, model in models.items()}
    folder = compiler.generate(networks, chip, 1 << 20)
    elf = cortex.link(folder.files, chip, ["a_infer", "b_infer"], ["-Os", "-Wl,--emit-relocs"])
    image, machine = Elf(elf), cortex.Machine(elf, chip)
    check_instructions(image, chip)
    calls = CallGraph(image, boards.Rom())
    for name, network in networks.items():
        used = machine.call(f"{name}_infer", random_inputs(network.input_size, 1).tobytes()).stack_bytes
        assert used <= calls.deepest(image.function_at(image.addresses[f"{name}_infer"])).size

    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    for name, text in folder.files.items():
        (tmp_path / name).write_text(text)
    command = ["clang", "--target=arm-none-eabi", f"-mcpu={core}", "-Werror", "-c", "a_kernels.S", "b_kernels.S"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr[:2000]) == (0, "")
