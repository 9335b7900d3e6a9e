"""Five public models against CMSIS-NN: the speed of its fastest builds, and the memory of its compact ones."""

import json

import numpy as np
import pytest

from hushcount import boards, compiler, cortex
from hushcount.compiler.cost import sample_inputs
from support.tflite_micro_oracle import tflite_micro_outputs

NAMES = ["kws", "ic", "vww", "ad", "har_st"]
CORES = ["m0", "m3", "m4"]
# How many times faster, on the M0, M3 and M4 and the first input. Cycles are deterministic, so these sit just under.
LEADS = {
    "kws": (4.27, 2.7, 2.53),
    "ic": (6, 3.35, 2.66),
    "vww": (5.24, 3.35, 4.22),
    "ad": (3.77, 3, 2.55),
    "har_st": (3.24, 2.12, 2.31),
}
FLASH_LEADS = {"kws": 2.78, "ic": 3.45, "vww": 5.3, "ad": 2.07, "har_st": 2.72}  # on the nRF52840
PLAIN_LEADS = {"kws": 1.2, "ic": 1.2, "vww": 1.12, "ad": 1.13, "har_st": 1.08}  # on the M3


def plain_cycles(model, rows):
    chip = boards.bare("cortex-m3")
    folder = compiler.generate({"m": compiler.read_model(model)}, chip)
    machine = cortex.Machine(cortex.link(folder.files, chip, ["m_infer"], ["-Os", "-DHC_MLP_PORTABLE"]), chip)
    expected = tflite_micro_outputs(model, rows)
    results = [machine.call("m_infer", row.tobytes(), expected.shape[1]) for row in rows]
    assert [result.output for result in results] == [row.tobytes() for row in expected]
    return np.mean([result.cycles for result in results])


@pytest.fixture(params=NAMES)
def reference(request, shared):
    folder = shared / "reference" / "models"
    builds = (
        json.loads((folder / file).read_text())["models"][request.param]["cmsis_nn"]
        for file in ("fastest_cmsis_nn.json", "baselines.json")
    )
    fastest, compact = ({core: each[core]["tuned"] for core in CORES} for each in builds)
    rows = np.load(folder / f"{request.param}_inputs.npy")[:1]
    return request.param, (folder / f"{request.param}.tflite").read_bytes(), rows, fastest, compact


def test_plain_c_is_exact_and_ahead_on_the_m3(reference):
    name, model, rows, fastest, _ = reference
    assert plain_cycles(model, rows) <= fastest["m3"]["cycles"] / PLAIN_LEADS[name]


def test_the_lead_holds_with_the_nrf52840s_flash_in_12_kb_more_ram(reference, shared):
    name, model, rows, _, compact = reference
    builds = json.loads((shared / "reference" / "models" / "fastest_cmsis_nn.json").read_text())["models"][name]
    networks, chip = {"m": compiler.read_model(model)}, boards.board("nrf52840")
    folder, expected = compiler.generate(networks, chip), tflite_micro_outputs(model, rows)
    machine = cortex.Machine(cortex.link(folder.files, chip, ["m_infer"]), chip)
    result = machine.call("m_infer", rows.tobytes(), expected.size)
    assert result.output == expected.tobytes()
    assert result.cycles_with_waits <= builds["cmsis_nn"]["m4_nrf52840"]["tuned"]["cycles"] / FLASH_LEADS[name]
    assert result.stack_bytes <= compact["m4"]["static_ram_bytes"] + 12_288


@pytest.mark.parametrize(
    ("name", "core", "cycles"),
    [
        ("7-4-4-6-10", "m0", 1030),
        ("7-4-4-6-10", "m3", 630),
        ("7-4-4-6-10", "m4", 500),
        ("micro_speech", "m4", 315_000),
        ("kws_mobilenet", "m4", 3_200_000),
        ("squeeze_excite", "m4", 212_000),
    ],
)
def test_models_with_awkward_layers_keep_their_speed(suite, shared, name, core, cycles):
    model = (shared / "reference" / "models" / "more" / f"{name}.tflite").read_bytes()
    rows = sample_inputs(compiler.read_model(model))[:4]
    _, results = suite([(model, rows)]).check_on_board(boards.bare(f"cortex-{core}"))
    assert np.mean([result.cycles for result in results]) <= cycles


def test_plain_c_for_the_papers_network(paper):
    model, rows = paper
    assert plain_cycles(model, rows[::8]) <= 51_500


def test_the_default_is_exact_and_well_ahead_in_a_quarter_and_4_kb_more(reference):
    name, model, rows, fastest, compact = reference
    expected = tflite_micro_outputs(model, rows)
    networks = {"m": compiler.read_model(model)}
    for core, lead in zip(CORES, LEADS[name], strict=True):
        chip = boards.bare(f"cortex-{core}")
        folder = compiler.generate(networks, chip)
        result = cortex.Machine(cortex.link(folder.files, chip, ["m_infer"]), chip).call(
            "m_infer", rows.tobytes(), expected.size
        )
        assert result.output == expected.tobytes()
        assert result.cycles <= fastest[core]["cycles"] / lead
        baseline = compact[core]
        assert folder.flash_bytes <= 1.25 * baseline["flash_bytes"] + 4096
        assert folder.stack_bytes <= 1.25 * (baseline["static_ram_bytes"] + baseline["stack_bytes"]) + 4096
