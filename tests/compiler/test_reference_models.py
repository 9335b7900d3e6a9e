"""Five public models against CMSIS-NN: the speed of its fastest builds, and the memory of its compact ones."""

import json

import numpy as np
import pytest

from hushcount import boards, compiler, cortex
from support.tflite_micro_oracle import tflite_micro_outputs

NAMES = ["kws", "ic", "vww", "ad", "har_st"]
CORES = ["m0", "m3", "m4"]
# How many times faster, on the M0, M3 and M4 and the first input. Cycles are deterministic, so these sit just under.
LEADS = {
    "kws": (4.27, 2.7, 2.21),
    "ic": (6, 3.35, 2.38),
    "vww": (5.24, 3.35, 3.48),
    "ad": (3.77, 3, 2.35),
    "har_st": (3.24, 2.12, 2.16),
}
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
