"""What the ecosystem expects of a vendored folder. Two studies, each with a network, share this one."""

import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from hushcount import boards, cortex
from hushcount.base import licence
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import CallGraph
from hushcount.device.codegen.program import study_tables
from hushcount.device.codegen.vendored import footprint, sources_of, write_folder
from support.limits import everything_program, network_program
from support.models import random_mlp
from support.studies import DAY0, make_lock

ROOT = Path(__file__).parents[3]
M0 = boards.bare("cortex-m0")
MAIN = f"""
#include <string.h>
#include "a_hc_this_study.h"
#include "b_hc_this_study.h"

static uint8_t flash[2][4096];
static bool get(void *area, uint32_t at, void *to, uint32_t size) {{ return memcpy(to, (char *)area + at, size); }}
static bool put(void *area, uint32_t at, const void *from, uint32_t n) {{ return memcpy((char *)area + at, from, n); }}
static bool erase(void *area, uint32_t block) {{ return memset((char *)area + 1024 * block, 0xFF, 1024); }}

static int reports(const hc_study *study, hc_state *state, void *area)
{{
    static hc_device device;
    static hc_report report;
    static const hc_enrolment enrolment = {{.key = {{1, 2}}}};
    static const int32_t values[A_HC_COLUMNS] = {{[B_HC_COLUMN_STEPS] = 9000000}};
    static hc_storage storage = {{0, 1024, 4, get, put, erase}};
    int count = 0;
    storage.context = memset(area, 0xFF, 4096);
    hc_open(&device, study, state, &storage);
    hc_enrol(&device, &enrolment);
    for (uint16_t day = {DAY0}; day <= {DAY0 + 7}; day++) hc_add_readings(&device, &(hc_row){{values, day, 0}});
    for (; hc_next_report(&device, &report) == HC_OK; count++) hc_acknowledge(&device, report.measure, report.period);
    return count;
}}

int both(void)
{{
    static a_hc_this_state a;
    static b_hc_this_state b;
    return 10 * reports(&a_hc_this_study, &a.common, flash[0]) + reports(&b_hc_this_study, &b.common, flash[1]);
}}

int main(void) {{ return a_hc_self_test() && b_hc_self_test(); }}
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def programs():
    return dict.fromkeys(["a_", "b_"], everything_program(M0))


@pytest.fixture(scope="module")
def project(programs, tmp_path_factory):
    """Built with a toolchain file that says nothing of assembly."""
    folder = tmp_path_factory.mktemp("project")
    write_folder(programs, folder / "studies")
    (folder / "main.c").write_text(MAIN)
    (folder / "arm.cmake").write_text(
        "set(CMAKE_SYSTEM_NAME Generic)\nset(CMAKE_C_COMPILER arm-none-eabi-gcc)\n"
        'set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m0 -mthumb -Os")\nset(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)\n'
    )
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(two C)\nadd_subdirectory(studies)\nadd_executable(two main.c)\n"
        "target_link_libraries(two -nostartfiles -Wl,-emain,--whole-archive hushcount_study -Wl,--no-whole-archive)\n"
    )
    cmake = Path(sys.executable).with_name("cmake")
    run(cmake, "-B", "build", "--toolchain", "arm.cmake", cwd=folder)
    run(cmake, "--build", "build", cwd=folder)
    return folder


def test_two_studies_link_with_cmake_run_and_stay_within_the_stated_stack(project, programs):
    machine = cortex.Machine(project / "build" / "two", M0)
    assert machine.call("main").r0 == 1
    both, stated = machine.call("both"), footprint(programs, M0)
    assert both.r0 == 22
    callers = 128  # both(), reports() and a storage function
    assert 0.6 * stated.stack_bytes < both.stack_bytes <= stated.stack_bytes + callers
    assert 0.7 * machine.flash_bytes < stated.flash_bytes < machine.flash_bytes


def test_the_stated_stack_covers_the_plain_c():
    chip = boards.bare("cortex-m4")  # whose assembly needs less
    programs = dict.fromkeys(["a_", "b_"], everything_program(chip))
    sources, callers = sources_of(programs) | {"main.c": MAIN}, 128
    plain = cortex.Machine(cortex.link(sources, chip, ["both"], ["-Os", "-DHC_MLP_PORTABLE"]), chip).call("both")
    assert plain.r0 == 22
    assert plain.stack_bytes <= footprint(programs, chip).stack_bytes + callers


def test_the_manual_lists_what_is_needed_from_libc(project):
    symbols = run("arm-none-eabi-nm", "build/studies/libhushcount_study.a", cwd=project)
    outside = set(re.findall(r" U (\w+)", symbols)) - set(re.findall(r"\w [A-Z] (\w+)", symbols))
    listed = set(re.findall(r"`(mem\w+)`", (ROOT / "docs" / "vendoring.md").read_text()))
    assert {"memcpy"} < {name for name in outside if not name.startswith(("__aeabi_", "__gnu_"))} <= listed
    assert not any(re.match("__aeabi_([fd]|u?[il]2)", name) for name in outside)


def test_the_folder_has_its_licence_and_a_zephyr_module_file(project):
    folder = project / "studies"
    assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert all(path.read_text().startswith(licence.LINE) for path in folder.glob("*.[chS]"))
    assert yaml.safe_load((folder / "zephyr" / "module.yml").read_text())["build"] == {"cmake": "."}


@pytest.mark.parametrize("name", ["lpc11u24", "nrf52840"])
def test_a_debugger_can_unwind_every_function(name):
    board = boards.board(name)
    content = cortex.link(network_program(board).files, board, ["mlp_infer"], ["-Os", "-g"])
    entries = ELFFile(io.BytesIO(content)).get_dwarf_info().CFI_entries()
    # Functions that the linker dropped keep their entries, at address 0.
    entries = sorted((each for each in entries if isinstance(each, FDE)), key=lambda each: each["address_range"])
    rules = {each["initial_location"]: each.get_decoded().table for each in entries}
    elf = Elf(content)
    kernels = [function for function in elf.functions if function.name != "mlp_infer" and "mlp" in function.name]
    assert kernels
    for function in kernels:
        deepest = max(rules[function.start], key=lambda row: row["cfa"].offset)
        assert deepest["cfa"].offset == CallGraph(elf).deepest(function).size
        assert deepest[14].arg == -4 and sorted(deepest[n].arg for n in range(4, 12)) == list(range(-36, -4, 4))


def test_a_models_folder_gets_the_licence_and_leaves_the_users_own(tmp_path, hushcount):
    (tmp_path / "m.tflite").write_bytes(random_mlp((4, 3)))
    (tmp_path / "LICENSE").write_text("mine")
    hushcount("compile", "m.tflite", "--core", "cortex-m0", "-o", ".", cwd=tmp_path)
    assert (tmp_path / "LICENSE").read_text() == "mine"
    assert (tmp_path / "LICENSE.hushcount").read_text() == (ROOT / "LICENSE").read_text()
    assert (tmp_path / "m.c").read_text().startswith(licence.LINE)


def test_the_command_takes_a_core_and_several_studies(tmp_path, hushcount):
    for name in "walk", "9 Lives":
        make_lock(tmp_path / name, name=name)
    files = ["walk/study.toml", "9 Lives/study.toml"]
    printed = hushcount("build", *files, "--core", "cortex-m33", "-o", "c", cwd=tmp_path).stdout
    assert re.search(r"Flash: [\d,]+ bytes. RAM: [\d,]+ bytes. Stack: at most [\d,]+", printed)
    assert {path.name for path in tmp_path.glob("c/*this_study.h")} == {
        "walk_hc_this_study.h",
        "s9_lives_hc_this_study.h",
    }
    assert "same name" in hushcount("build", files[0], files[0], cwd=tmp_path, refused=True).stderr


def test_firmware_that_sends_reports_as_they_are_does_not_compile_for_a_study_with_a_helper(tmp_path):
    lock = make_lock(tmp_path, extra='helper.url = "https://helper.example"')
    header = study_tables(lock)["hc_this_study.h"]
    assert "HC_DIGEST_PULSE" in (ROOT / "examples" / "vendoring" / "wearable.c").read_text()
    assert re.findall(r"#define (\w*DIGEST\w*)", header) == ["HC_SHARED_DIGEST_PULSE"]
