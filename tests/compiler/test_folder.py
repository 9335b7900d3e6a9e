"""What an engineer gets: the command, and a folder that builds anywhere."""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from hushcount import boards, compiler, cortex
from hushcount.base.errors import HushcountError
from hushcount.compiler import cost
from hushcount.compiler.cost import other_forms
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import CallGraph, deepest_call
from support.graphs import Graph
from support.models import random_chain, random_inputs, random_mlp
from support.tflite_micro_oracle import tflite_micro_outputs

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror", "-O2"]


def every_kernel():
    """Networks that between them need every file of the runtime."""
    large = random_chain([20, 48, 48, 12]).with_constant("MUL", np.arange(12), (0.1, 0), 0.1, 0)
    large.dense(np.eye(12), 0.9, None, 0.1, 0).softmax()
    models = {"large": large.tflite(), "small": random_mlp([2, 3, 2]), "graph": every_step()}
    models["memory"] = (
        Graph([1, 4, 1])
        .remember(3, [1, 2])
        .lstm(17)
        .slice(slice(1), slice(4), slice(17))
        .extreme("MAXIMUM", 0)
        .tflite()
    )
    return {name: compiler.read_model(model) for name, model in models.items()}


def every_step():
    graph = Graph([1, 6, 5, 3]).conv(6, (3, 3)).activate("TANH")
    start = graph.last
    graph.depthwise(1, (3, 3)).join("ADD", start).reduce("MEAN", [1, 2]).join("MUL", start).concatenate([start], 3)
    return graph.pad([[0, 0], [1, 1], [0, 0], [0, 0]]).pool("AVERAGE", (2, 2)).softmax().tflite()


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return [str(folder / name) for name in files if name.endswith((".c", ".S"))]


def build(*command, cwd):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "command",
    [
        "arm-none-eabi-gcc -mthumb -mcpu=cortex-m0 -pedantic",
        "arm-none-eabi-gcc -mthumb -mcpu=cortex-m4 -pedantic",
        "clang --target=thumbv6m-none-eabi -ffreestanding",
        "clang --target=thumbv7m-none-eabi -ffreestanding",
    ],
)
def test_folder_is_warning_free_for_arm(tmp_path, board, command):
    if board.core.kernels != "m0" and ("cortex-m0" in command or "v6m" in command):
        command += " -DHC_MLP_PORTABLE"  # Otherwise it is meant to warn.
    sources = write(tmp_path, compiler.generate(every_kernel(), board).files)
    build(*command.split(), *STRICT, "-c", *sources, cwd=tmp_path)


@pytest.mark.parametrize("cc", ["cc", "clang"])
def test_host_code_is_warning_free(tmp_path, cc):
    networks = every_kernel()
    build(cc, *STRICT, "-c", *write(tmp_path, compiler.generate(networks, None).files), cwd=tmp_path)


@pytest.mark.parametrize("dense", [True, False])
def test_a_boards_folder_runs_on_the_host_from_cpp_without_undefined_behaviour(tmp_path, dense):
    model = random_chain([90, 40, 40, 4]).softmax().tflite() if dense else every_step()
    board, row = boards.board("lpc1768"), random_inputs(90, 1)
    sources = write(tmp_path, compiler.generate({"net": compiler.read_model(model)}, board).files)
    (tmp_path / "main.cpp").write_text(f"""
        #include "net.h"
        #include <stdio.h>
        int main() {{
            int8_t in[NET_INPUT_SIZE] = {{{", ".join(map(str, row[0]))}}}, out[NET_OUTPUT_SIZE];
            net_infer(in, out);
            fwrite(out, 1, sizeof out, stdout);
            return NET_OUTPUT_SCALE != 1.0f / 256 || NET_OUTPUT_ZERO_POINT != -128;
        }}""")
    build("c++", "-Wall", "-c", "main.cpp", cwd=tmp_path)
    build("cc", *STRICT, "-fsanitize=undefined", "-fno-sanitize-recover", *sources, "main.o", cwd=tmp_path)
    assert subprocess.check_output([tmp_path / "a.out"]) == tflite_micro_outputs(model, row).tobytes()


def test_folders_compiled_apart_link_together_and_share_kernels(board):
    models = {name: random_chain([7, 40, 40, 4], seed).softmax().tflite() for seed, name in enumerate(["one", "two"])}
    folders = {name: compiler.generate({name: compiler.read_model(model)}, board) for name, model in models.items()}
    copies = {f"copy_{file}": text for file, text in folders["two"].files.items() if file.endswith((".S", "max.c"))}
    elf = cortex.link(folders["one"].files | folders["two"].files | copies, board, ["one_infer", "two_infer"])
    machine, row = cortex.Machine(elf, board), random_inputs(7, 1)
    for name, model in models.items():
        assert machine.call(f"{name}_infer", row.tobytes(), 4).output == tflite_micro_outputs(model, row).tobytes()
    assert machine.flash_bytes < sum(folder.flash_bytes for folder in folders.values()) - 1500


@pytest.mark.parametrize("name", ["", "1st", "a-b", "a*/b", "../a", "é", "a\n", "stdint", "hc_mlp", "x" * 65])
def test_a_name_that_would_break_the_c_is_refused(name):
    with pytest.raises(HushcountError, match="name"):
        compiler.generate({name: compiler.read_model(random_mlp([2, 2]))}, None)


@pytest.fixture
def compile_model(hushcount, tmp_path):
    (tmp_path / "my-net.tflite").write_bytes(random_mlp([7, 24, 24, 10]))

    def run(*arguments, **options):
        return hushcount("compile", "my-net.tflite", "--board", "lpc11u24", *arguments, cwd=tmp_path, **options)

    return run


def test_command_prints_its_costs_and_writes_the_same_bytes_without_the_arm_compiler(compile_model, tmp_path):
    np.save(tmp_path / "rows.npy", random_inputs(7, 3))
    counted = json.loads(compile_model("-o", "a", "--inputs", "rows.npy", "--json").stdout)
    assert counted["models"]["my_net"]["inputs"] == 3
    assert 1000 < counted["models"]["my_net"]["mean_cycles"] < counted["models"]["my_net"]["mean_cycles_with_waits"]

    bare = compile_model("-o", "b", env=os.environ | {"PATH": "", "PYTHONHASHSEED": "7"})
    assert "gcc-arm-" in bare.stderr
    assert "Flash: " in bare.stdout
    for name in counted["files"]:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_command_prints_each_layer_and_what_another_budget_would_give(compile_model, tmp_path):
    (tmp_path / "my-net.tflite").write_bytes(
        Graph([1, 1, 30, 3]).conv(8, (1, 3)).reshape(1, -1).units(32).units(4).tflite()
    )
    printed = json.loads(compile_model("-o", "a", "--json").stdout)
    layers, smallest = printed["layers"]["my_net"], printed["other_forms"]["smallest"]
    assert [(each["layer"], each["shape"]) for each in layers] == [("Conv", [30, 8]), ("Dense", [32]), ("Dense", [4])]
    cycles = printed["models"]["my_net"]["mean_cycles"]
    assert sum(each["cycles"] for each in layers) == pytest.approx(cycles, rel=0.01)
    assert 240 * 32 < layers[1]["flash_bytes"] < printed["flash_bytes"]
    assert 240 <= max(each["ram_bytes"] for each in layers) < printed["stack_bytes"]

    small = json.loads(compile_model("-o", "a", "--json", "--flash-budget", smallest["flash_budget"]).stdout)
    assert small["flash_bytes"] < printed["flash_bytes"]
    assert small["models"]["my_net"]["mean_cycles"] / cycles == pytest.approx(smallest["cycles"], rel=0.4)


def test_each_other_form_is_what_its_budgets_give(compile_model, tmp_path):
    model = Graph([1, 12, 12, 16], zero_point=-128).conv(32, (3, 3)).depthwise(1, (3, 3)).conv(8, (1, 1))
    (tmp_path / "my-net.tflite").write_bytes(model.tflite())
    networks, chip = {"m": compiler.read_model(model.tflite())}, boards.board("nrf52840")
    default = compiler.generate(networks, chip)
    forms = other_forms(default)
    assert forms["least_ram"].ram_budget < default.stack_bytes <= forms["least_ram"].ram_budget + 12_288
    for form in forms.values():
        folder = compiler.generate(networks, chip, form.flash_budget, form.ram_budget)
        assert folder.stack_bytes <= form.ram_budget
        assert folder.plans["m"][1].cycles <= 1.01 * form.cycles * default.plans["m"][1].cycles
    assert "the least RAM that will do is" in compile_model("-o", "a", "--ram-budget", 99, refused=True).stderr
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("core", ["cortex-m7", "cortex-m55"])
def test_larger_cores_get_the_m4s_code_and_no_cycles(hushcount, tmp_path, core):
    model = Graph([1, 1, 30, 4]).conv(8, (1, 3)).reshape(1, -1).units(4).tflite()
    (tmp_path / "m.tflite").write_bytes(model)
    printed = json.loads(hushcount("compile", "m.tflite", "--core", core, "-o", "c", "--json", cwd=tmp_path).stdout)
    m4 = compiler.generate({"m": compiler.read_model(model)}, boards.bare("cortex-m4"))
    assert all((tmp_path / "c" / name).read_text().endswith(m4.files[name]) for name in ("m.c", "m_kernels.S"))
    assert not printed["models"] and {each["cycles"] for each in printed["layers"]["m"]} == {None}
    assert 240 + 200 < printed["stack_bytes"] <= m4.stack_bytes


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_every_kernel_has_an_exception_table_on_request(core):
    chip = boards.bare(core)
    files = compiler.generate({"m": compiler.read_model(random_mlp([7, 40, 40, 10]))}, chip).files
    files["unwinder.c"] = "void __aeabi_unwind_cpp_pr0(void) {} void __aeabi_unwind_cpp_pr1(void) {}"
    content = cortex.link(files, chip, ["m_infer"], ["-Os", "-DHC_MLP_UNWIND_TABLES"])
    (tables,) = ELFFile(io.BytesIO(content)).get_ehabi_infos()
    # pyelftools counts from the place in the file.
    text_shift = tables._arm_idx_section["sh_addr"] - tables.section_offset()
    entries = {
        (each.function_offset + text_shift) % 2**32: each for each in map(tables.get_entry, range(tables.num_entry()))
    }
    elf = Elf(content)
    kernels = [function for function in elf.functions if function.name.startswith("hc_mlp")]
    assert kernels
    for function in kernels:
        steps = " ".join(
            each.mnemonic for each in entries[max(n for n in entries if n <= function.start)].mnmemonic_array()
        )
        assert sum(map(int, re.findall(r"vsp \+ (\d+)", steps))) + 36 == CallGraph(elf).deepest(function).size, steps


def test_the_stated_stack_covers_the_plain_c_with_or_without_the_arm_compiler(hushcount, tmp_path):
    model, chip = random_mlp([7, 64, 64, 10]), boards.bare("cortex-m4")
    (tmp_path / "m.tflite").write_bytes(model)
    command = ["compile", "m.tflite", "--core", "cortex-m4", "-o", "m", "--json"]
    proved, bound = (
        json.loads(hushcount(*command, cwd=tmp_path, env=env).stdout)["stack_bytes"]
        for env in (os.environ, os.environ | {"PATH": ""})
    )
    files = compiler.generate({"m": compiler.read_model(model)}, chip).files
    tuned, *plain = (
        cortex.Machine(cortex.link(files, chip, ["m_infer"], flags), chip).call("m_infer", bytes(7)).stack_bytes
        for flags in (["-Os"], ["-Os", "-DHC_MLP_PORTABLE"], ["-O2", "-DHC_MLP_PORTABLE"])
    )
    assert 1.5 * tuned < max(plain) <= proved <= bound
    assert proved < 1.05 * max(plain)


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m3", "cortex-m4"])
def test_the_bound_made_without_the_compiler_holds_for_every_kernel_in_every_build(core):
    chip = boards.bare(core)
    for name, network in every_kernel().items():
        folder, calls = compiler.generate({name: network}, chip), [f"{name}_infer"]
        assert max(deepest_call(elf, calls) for elf in cost.builds(folder.files, chip, calls)) <= folder.stack_bytes


def test_a_refusal_writes_nothing(compile_model, tmp_path):
    assert "smallest form takes" in compile_model("-o", "a", "--flash-budget", 100, refused=True).stderr
    np.save(tmp_path / "rows.npy", np.zeros((3, 7), np.float32))
    assert "rows of 7 int8" in compile_model("-o", "a", "--inputs", "rows.npy", refused=True).stderr
    assert not (tmp_path / "a").exists()


def test_the_users_own_source_is_never_overwritten(compile_model, tmp_path):
    write(tmp_path / "src", {"main.c": "int main(void) { return 0; }"})
    assert "not C that hushcount wrote" in compile_model("-o", "src", "--name", "main", refused=True).stderr
    assert [path.name for path in (tmp_path / "src").iterdir()] == ["main.c"]


@pytest.mark.parametrize(
    ("core", "flags", "warns"),
    [
        ("cortex-m4", ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"], False),
        ("cortex-m33", ["-mfloat-abi=hard"], False),
        ("cortex-m0plus", [], True),
        ("cortex-m0plus", ["-DHC_MLP_PORTABLE"], False),
    ],
)
def test_a_folder_warns_only_on_a_core_that_cannot_take_its_assembly(core, flags, warns):
    files = compiler.generate({"m": compiler.read_model(random_mlp([7, 40, 10]))}, boards.bare("cortex-m4")).files
    with pytest.raises(HushcountError, match="another core") if warns else contextlib.nullcontext():
        assert cortex.link(files, boards.bare(core), ["m_infer"], ["-O2", "-Werror", *flags])


def test_a_model_too_long_to_emulate_is_compiled_without_counts(compile_model, tmp_path):
    (tmp_path / "my-net.tflite").write_bytes(Graph([1, 1, 14_000, 1]).conv(1, (1, 14_000)).tflite())
    result = compile_model("-o", "a", "--json")
    assert "too many to emulate" in result.stderr
    assert not json.loads(result.stdout)["emulated"]
    assert (tmp_path / "a" / "my_net.c").exists()


def test_cmake_builds_models_that_were_compiled_into_one_folder(compile_model, tmp_path):
    """One has a state, and the toolchain names the processor only for C."""
    bare = os.environ | {"PATH": ""}
    compile_model("-o", "models", "--name", "first", env=bare)
    (tmp_path / "my-net.tflite").write_bytes(Graph([1, 4, 3]).lstm(5).tflite())
    compile_model("-o", "models", "--name", "second", env=bare)
    main = """#include "first.h"
        #include "second.h"
        int32_t state[SECOND_STATE_SIZE / 4];
        int8_t in[12], out[20];
        int main(void) { first_infer(in, out), second_reset(state), second_step(in, out, state); }"""
    lists = """cmake_minimum_required(VERSION 3.13)
        project(watch C)
        add_subdirectory(models)
        add_executable(watch main.c)
        target_link_libraries(watch first_model second_model)"""
    write(tmp_path, {"main.c": main, "CMakeLists.txt": lists})
    settings = ["SYSTEM_NAME=Generic", "C_COMPILER=arm-none-eabi-gcc", "TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"]
    settings += ["C_FLAGS=-mcpu=cortex-m0 -mthumb -Os", "EXE_LINKER_FLAGS=-nostartfiles -Wl,-e,main,--gc-sections"]
    build("cmake", "-B", "build", *(f"-DCMAKE_{each}" for each in settings), cwd=tmp_path)
    build("cmake", "--build", "build", cwd=tmp_path)
    assert b"hc_mlp1_gates" in (tmp_path / "build" / "watch").read_bytes()

    compile_model("-o", ".", env=bare)
    assert (tmp_path / "CMakeLists.txt").read_text() == lists
