"""Dropping positions that nothing reads, and keeping those that a sliding window already knows."""

import json
import math
from contextlib import suppress

import numpy as np
import pytest

from hushcount import boards, compiler
from hushcount.base.errors import HushcountError
from hushcount.compiler.hopping import hopping
from support.graphs import Graph, random_stream, saturating_inputs
from support.streams import check_streams

EVERYTHING = slice(None)
# On the M4, with a hop of 8: the most cycles for a whole window, and for a step
CYCLES = {"cnn_valid_stride": (182_743, 18_274), "cnn_same_pool": (408_693, 136_231), "tcn_causal": (598_785, 179_635)}


@pytest.fixture(autouse=True)
def _quick_host_builds(monkeypatch):
    monkeypatch.setattr("hushcount.base.building.FLAGS", ["-std=c99", "-O1"])


def case(graph, rows=5):
    return graph.tflite(), saturating_inputs(math.prod(graph.graph.tensors[0].shape), rows)[2:]


def fitting(seeds, hop):
    cases = []
    for model, rows in (case(random_stream(seed, 1 + seed % 4)) for seed in seeds):
        with suppress(HushcountError):
            hopping(compiler.read_model(model), hop)
            cases.append((model, rows))
    assert len(cases) >= len(seeds) // 3
    return cases


def strided():
    graph = Graph([1, 1, 48, 3]).conv(8, (1, 5), (1, 2), padding="VALID").pool("MAX", (1, 2))
    return graph.conv(8, (1, 3)).reduce("MEAN", [1, 2])


def causal():
    graph = Graph([1, 1, 64, 4])
    for gap in 1, 2, 4:
        start = graph.last
        graph.pad([[0, 0], [0, 0], [2 * gap, 0], [0, 0]]).conv(4, (1, 3), (1, 1), (1, gap), "VALID").join("ADD", start)
    return graph.slice(EVERYTHING, EVERYTHING, slice(-1, None), EVERYTHING)


def positions(network):
    return [step.outputs // step.channels for step, _ in network.simplified() if step.title in ("Conv", "Dense")]


@pytest.mark.parametrize("hop", [1, 2, 3, 4, 12])
def test_a_step_gives_what_the_whole_window_would(hop):
    check_streams(fitting(range(100 * hop, 100 * hop + 14), hop), hop=hop)


@pytest.mark.parametrize(("core", "first"), [("cortex-m0", 2000), ("cortex-m3", 2010), ("cortex-m4", 2020)])
def test_steps_on_each_core(core, first):
    check_streams(fitting(range(first, first + 5), 4), boards.bare(core), hop=4)


def test_an_lstm_starts_afresh_for_each_window_and_a_flat_input_slides_by_rows():
    recurrent = Graph([1, 12, 2]).reshape(1, 1, 12, 2).conv(4, (1, 3)).reshape(1, 12, 4).lstm(5)
    flat = Graph([1, 48]).reshape(1, 12, 4, 1).conv(4, (3, 2), padding="VALID")
    check_streams([case(recurrent), case(flat), case(Graph([1, 4, 2]).units(3))], hop=4)


def test_only_the_positions_that_reach_the_output_are_computed():
    network = compiler.read_model(causal().tflite())
    assert positions(network) == [7, 3, 1]
    assert positions(hopping(network, 1)) == [1, 1, 1]
    assert positions(hopping(network, 4)) == [2, 1, 1]


def test_more_state_buys_less_work():
    graph = Graph([1, 1, 200, 16]).conv(16, (1, 9)).conv(16, (1, 9)).conv(16, (1, 9)).reduce("MEAN", [1, 2])
    least, most = (hopping(compiler.read_model(graph.tflite()), 4, room) for room in (0, 1 << 20))
    assert least.state_size < 0.7 * most.state_size
    assert sum(positions(most)) < sum(positions(least)) < 200
    check_streams([case(graph, rows=4)], boards.bare("cortex-m4"), hop=40, ram_budget=1 << 16)


@pytest.mark.parametrize(
    ("graph", "hop", "cause"),
    [
        (strided(), 6, r"hop of 6 does not fit this model's strides; the hops that fit are 4, 8, 12, \.\.\., 48"),
        (strided(), 52, "window of 48"),
        (strided(), 0, "hops that fit"),
        (Graph([1, 2, 3]).remember(2).units(2), 1, "already streams"),
    ],
)
def test_a_hop_that_cannot_work_is_refused(graph, hop, cause):
    with pytest.raises(HushcountError, match=cause):
        compiler.generate({"m": compiler.read_model(graph.tflite())}, None, hop=hop)


def test_the_command_counts_a_step_and_says_when_it_saves_little(hushcount, tmp_path):
    (tmp_path / "walk.tflite").write_bytes(strided().tflite())
    (tmp_path / "flat.tflite").write_bytes(Graph([1, 48, 3]).reshape(1, -1).units(9).tflite())
    command = ["compile", "walk.tflite", "flat.tflite", "--core", "cortex-m4", "-o", "c", "--json", "--hop"]
    assert "4, 8, 12" in hushcount(*command, 6, cwd=tmp_path, refused=True).stderr
    assert not (tmp_path / "c").exists()
    result = hushcount(*command, 4, cwd=tmp_path)
    printed, header = json.loads(result.stdout), (tmp_path / "c" / "walk.h").read_text()
    step, whole = (printed["models"][name]["mean_cycles"] for name in ("walk_step", "walk"))
    assert sum(each["cycles"] for each in printed["layers"]["walk_step"]) == pytest.approx(step, rel=0.05)
    assert step < 0.7 * whole
    assert "#define WALK_STEP_INPUT_SIZE 12\n" in header
    assert "From call number 12 on" in header
    assert "saves flat little" in result.stderr
    assert "saves walk" not in result.stderr


@pytest.mark.parametrize("name", CYCLES)
def test_reference_models_step_quickly_in_little_state(shared, name):
    model = (shared / "reference" / "models" / "more" / f"{name}.tflite").read_bytes()
    rows = np.random.default_rng(0).normal(0, 40, (2, 384)).clip(-128, 127).astype(np.int8)
    folder, [cycles] = check_streams([(model, rows)], boards.bare("cortex-m4"), hop=8)
    assert folder.stepped["m0"].state_size < 4000
    assert np.less_equal(cycles, CYCLES[name]).all()
