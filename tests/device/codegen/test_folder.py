"""The C folder, as a firmware engineer would use it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hushcount import boards, cortex
from hushcount.base.errors import HushcountError
from hushcount.device.codegen.vendored import write_folder
from hushcount.device.image.project import Project
from hushcount.study.benchmarks import study_program
from support import ffi
from support.studies import DAY0, PULSE, make_lock

EXAMPLE = Path(__file__).parents[3] / "examples" / "vendoring"
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Werror"]
M0 = boards.board("lpc11u24")


def run(*command, **options):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        list(map(str, command)), env=os.environ | {"PATH": path}, capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def contents(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_example_builds_with_cmake_and_keeps_its_budget_across_boots(tmp_path, hushcount):
    example = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("build", "*.lock"))
    hushcount("build", "study.toml", "-o", "build/study", cwd=example)
    run("cmake", "-B", "build/cmake", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}", cwd=example)
    run("cmake", "--build", "build/cmake", cwd=example)
    (tmp_path / "flash").touch()
    radio = [run(example / "build/cmake/wearable", tmp_path / "flash", DAY0 + day, 70) for day in range(0, 60, 2)]
    assert [line.partition(":")[0] for line in "".join(radio).splitlines()] == [f"period {n}" for n in range(4)]


def test_the_self_test_notices_a_changed_kernel(tmp_path):
    write_folder(study_program(make_lock(tmp_path), None, M0), tmp_path / "c")
    sound = contents(tmp_path / "c")
    changed = sound | {"hc_noise.c": sound["hc_noise.c"].replace("0x61707865", "0x61707866")}
    for files, verdict in (sound, 1), (changed, 0):
        assert ffi.load(files, "hc_this_study.h").lib.hc_self_test() == verdict
        assert cortex.Machine(cortex.link(files, M0, ["hc_self_test"]), M0).call("hc_self_test").r0 == verdict


def test_users_names_stay_out_of_the_c(tmp_path):
    names = ['a */ #error \\"x', "A_error-x", "9 ♥", "♥", "int"]
    measures = "".join(PULSE.replace("pulse", f'"{name}"').replace("heart_rate", name) for name in names)
    program = study_program(make_lock(tmp_path, measures, name="*/ #error"), None, M0)
    assert not any("#error" in text for text in program.files.values())
    assert len({kernel.symbol for kernel in program.kernels}) == len(names)


def test_building_again_gives_the_same_bytes_and_removes_only_its_own_files(tmp_path):
    folder, resting = tmp_path / "c", '[measure.r]\nkind = "resting_rate"\nepsilon = 2'
    write_folder(study_program(make_lock(tmp_path / "a"), None, M0), tmp_path / "fresh")
    write_folder(study_program(make_lock(tmp_path / "b", resting), None, M0), folder)
    (folder / "mine.c").write_text("mine")
    write_folder(study_program(make_lock(tmp_path / "d"), None, M0), folder)
    assert contents(folder) == contents(tmp_path / "fresh") | {"mine.c": "mine"}


def test_a_project_folder_is_not_written_over(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(HushcountError, match="not a file of an earlier build"):
        write_folder(study_program(make_lock(tmp_path / "study"), None, M0), tmp_path)
    assert (tmp_path / "CMakeLists.txt").read_text() == "mine"


def test_platformio_takes_the_folder_as_a_library(tmp_path):
    """The serial firmware stands for someone else's, and gets the runtime from `lib`."""
    program = study_program(make_lock(tmp_path / "study"), None, M0)
    project = Project.of(program, M0)
    vendored = program.files.keys() - {"hc_storage.h"}  # which the board's drivers need too
    own = {name: text for name, text in project.files.items() if Path(name).name not in vendored}
    write_folder(program, tmp_path / "project" / "lib" / "hushcount_study")
    elf, _ = replace(project, files=own).link(tmp_path / "project")
    kernel = program.kernels[0]
    assert cortex.Machine(elf, M0).call(kernel.symbol, kernel.inputs[0], kernel.out_size).output == kernel.expected[0]
