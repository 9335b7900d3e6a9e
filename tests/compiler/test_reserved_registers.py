"""Where the platform reserves r9, an interrupt may read it at any instruction."""

import shutil
import subprocess

import pytest
import unicorn
from unicorn.arm_const import UC_ARM_REG_R9

from hushcount import boards, compiler, cortex
from hushcount.base.errors import HushcountError
from support.graphs import Graph
from support.models import random_inputs
from support.tflite_micro_oracle import tflite_micro_outputs

CORES = ["cortex-m0", "cortex-m3", "cortex-m4"]
REFUSAL = "reserves a register.*-DHC_MLP_PORTABLE"


@pytest.fixture(scope="module")
def model():
    graph = Graph([1, 4, 4, 3], zero_point=-128).conv(8, (3, 3)).depthwise(1, (3, 3)).pool("AVERAGE", (2, 2))
    return graph.reshape(1, -1).units(16).units(4).softmax().tflite()


def link(model, chip, flags):
    return cortex.link(compiler.generate({"m": compiler.read_model(model)}, chip).files, chip, ["m_infer"], flags)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(("flags", "changes"), [("-Os", True), ("-O2 -ffixed-r9 -DHC_MLP_PORTABLE", False)])
def test_the_plain_c_never_changes_r9(model, core, flags, changes):
    chip, row, seen = boards.bare(core), random_inputs(48, 1), set()
    machine = cortex.Machine(link(model, chip, flags.split()), chip)
    machine._core.hook_add(unicorn.UC_HOOK_CODE, lambda emulator, *_: seen.add(emulator.reg_read(UC_ARM_REG_R9)))
    assert machine.call("m_infer", row.tobytes(), 4).output == tflite_micro_outputs(model, row).tobytes()
    assert (len(seen) > 1) == changes


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("flags", ["-Os -ffixed-r9", "-O2 -flto -ffixed-r9", "-O0 -fPIC -msingle-pic-base"])
def test_gcc_cannot_build_the_assembly_into_firmware_that_reserves_r9(model, core, flags):
    with pytest.raises(HushcountError, match=REFUSAL):
        link(model, boards.bare(core), flags.split())


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
@pytest.mark.parametrize("core", CORES)
def test_nor_can_clang(model, core, tmp_path):
    for name, text in compiler.generate({"m": compiler.read_model(model)}, boards.bare(core)).files.items():
        (tmp_path / name).write_text(text)
    for flag, refused in ("-ffixed-r9", True), ("-frwpi", True), ("-fno-omit-frame-pointer", False):
        command = ["clang", "--target=arm-none-eabi", f"-mcpu={core}", "-ffreestanding", flag, "-c", "m.c"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode != 0, "-DHC_MLP_PORTABLE" in result.stderr) == (refused, refused)
