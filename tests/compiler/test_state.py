"""Models that remember, over whole runs of calls."""

import json
import math

import numpy as np
import pytest

from hushcount import boards, compiler
from support.graphs import Graph, random_lstm, saturating_inputs
from support.streams import check_streams
from support.tflite_micro_oracle import tflite_micro_outputs

EVERYTHING = slice(None)
# Times faster than CMSIS-NN's fastest build, on the M0, M3 and M4 and the first two inputs
LEADS = {"lstm32": (2.7, 2.0, 2.3), "lstm64": (2.7, 2.0, 2.3), "conv_lstm": (2.7, 2.0, 2.3)}


@pytest.fixture(autouse=True)
def _quick_host_builds(monkeypatch):
    monkeypatch.setattr("hushcount.base.building.FLAGS", ["-std=c99", "-O1"])


def case(graph, rows=6):
    return graph.tflite(), saturating_inputs(math.prod(graph.graph.tensors[0].shape), rows)


def wake_word(start=None):
    graph = Graph([1, 3, 1, 5], 4).remember(2, start).conv(8, (5, 1), padding="VALID")
    return graph.remember(3).depthwise(1, (4, 1), padding="VALID").reshape(1, -1).units(3, "NONE")


def test_random_lstms_in_plain_c():
    check_streams([case(random_lstm(seed)) for seed in range(25)])


@pytest.mark.parametrize(("core", "first"), [("cortex-m0", 100), ("cortex-m3", 200), ("cortex-m4", 300)])
def test_random_lstms_on_each_core(core, first):
    cases = [case(random_lstm(seed)) for seed in range(first, first + 10)]
    folder, _ = check_streams(cases, boards.bare(core), flash_budget=1 << 22, ram_budget=1 << 16)
    tuned = [any(stage.routines for stage in pipeline.stages) for _, pipeline in folder.plans.values()]
    assert sum(tuned) >= 5


def test_an_lstm_whose_weights_are_staged_and_whose_loop_fits_the_cache():
    folder, _ = check_streams([case(Graph([1, 20, 3]).lstm(38), rows=4)], boards.board("nrf52840"))
    assert "_stage_" in folder.files["m0_kernels.S"]


def test_changes_that_fill_the_lanes_cut_the_list():
    """Every weight is the largest, and every input swings from end to end."""
    graph = Graph([1, 6, 9], zero_point=-128).lstm(4)
    for tensor in graph.graph.operators[0].inputs[1:5]:
        graph.model.buffers[graph.graph.tensors[tensor].buffer].data[:] = 127
        graph.graph.tensors[tensor].quantization.scale = [2e-4]
    rows = np.array([np.repeat([127, -128, -99, -70, -128, size], 9) for size in (-100, -99, -98, 0)], np.int8)
    check_streams([(graph.tflite(), rows)], boards.bare("cortex-m0"))


@pytest.mark.parametrize("core", [None, "cortex-m0", "cortex-m4"])
def test_variables_start_as_real_zeros_or_as_their_constants(core):
    mixed = Graph([1, 2, 4], 1).remember(3, [5, -7]).lstm(6).remember(1)
    cases = [case(graph, rows=9) for graph in (wake_word(), wake_word(np.arange(-90, 90, 18)), mixed)]
    for model, rows in cases:
        assert (tflite_micro_outputs(model, rows, remember=True) != tflite_micro_outputs(model, rows)).any()
    check_streams(cases, core and boards.bare(core))


def test_only_the_last_output_of_an_lstm_takes_memory():
    graph = Graph([1, 500, 2]).lstm(16).slice(EVERYTHING, slice(-1, None), EVERYTHING).units(2)
    assert compiler.generate({"m": compiler.read_model(graph.tflite())}, boards.bare("cortex-m4")).stack_bytes < 1000


def test_a_ram_budget_covers_the_state():
    networks, chip = (
        {"m": compiler.read_model(Graph([1, 1, 40]).remember(50).units(2).tflite())},
        boards.bare("cortex-m4"),
    )
    needed = compiler.generate(networks, chip).stack_bytes
    assert needed > 6000
    with pytest.raises(Exception, match="least RAM"):
        compiler.generate(networks, chip, ram_budget=needed - 1000)


def test_the_command_counts_a_step_and_states_its_memory(hushcount, tmp_path):
    (tmp_path / "word.tflite").write_bytes(wake_word().tflite())
    printed = json.loads(
        hushcount("compile", "word.tflite", "--board", "nrf52840", "-o", "c", "--json", cwd=tmp_path).stdout
    )
    assert printed["state_bytes"] == {"word": 12 + 24}
    assert "#define WORD_STATE_SIZE 36\n" in (tmp_path / "c" / "word.h").read_text()
    assert 0 < printed["models"]["word_step"]["mean_cycles"] < printed["models"]["word"]["mean_cycles"]


@pytest.mark.parametrize("name", LEADS)
def test_reference_lstms_are_exact_and_well_ahead(shared, name):
    folder = shared / "reference" / "models"
    fastest = json.loads((folder / "fastest_cmsis_nn.json").read_text())["models"][name]["cmsis_nn"]
    model, rows = (folder / "more" / f"{name}.tflite").read_bytes(), np.load(folder / "more" / f"{name}_inputs.npy")[:2]
    for core, lead in zip(("m0", "m3", "m4"), LEADS[name], strict=True):
        _, [(cycles, _)] = check_streams([(model, rows)], boards.bare(f"cortex-{core}"))
        assert cycles <= fastest[core]["tuned"]["cycles"] / lead


def test_public_models_with_state_are_exact(shared):
    paths = [
        shared / "reference" / "models" / "more" / f"{name}.tflite"
        for name in ("wake_word_nabu", "wake_word_vad", "mnist_lstm")
    ]
    models = [path.read_bytes() for path in paths]
    check_streams([(model, saturating_inputs(compiler.read_model(model).input_size, 30)) for model in models])
