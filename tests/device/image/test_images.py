import dataclasses
import struct
import subprocess

import pytest

from hushcount import boards
from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.device.codegen.program import Kernel, Program
from hushcount.device.image import Project, build_image, check_boot_words
from support.overhead import app_overhead
from support.probe import probe_image, probe_program

M0 = boards.board("lpc11u24")


def program(source):
    return Program({"k.c": f"#include <stdint.h>\n{source}\n"}, (Kernel("k", "k", 4, 4, (), ()),))


@pytest.mark.parametrize("name", ["lpc11u24", "lpc1768"])
def test_an_image_has_the_words_that_the_boot_rom_wants_and_code_before_the_crp_word(name):
    image = probe_image(name)
    binary = image.bin.read_bytes()
    vectors = struct.unpack_from("<8I", binary)
    assert sum(vectors) % 2**32 == 0
    assert vectors[0] == 0x1000_0000 + image.board.ram_bytes - 32
    assert all(vector & 1 and 32 < vector < len(binary) for vector in vectors[1:7])
    assert binary[0x2FC:0x300] == b"\xff" * 4
    assert len(binary[:0x2FC].rstrip(b"\0")) > 0x180
    assert len(binary) == image.flash_bytes


@pytest.mark.parametrize(("offset", "problem"), [(0x1C, "sum to zero"), (0x2FC, "lock the chip")])
def test_bad_boot_words_are_refused(offset, problem):
    binary = bytearray(probe_image("lpc1768").bin.read_bytes())
    struct.pack_into("<I", binary, offset, 0x43218765)
    with pytest.raises(HushcountError, match=problem):
        check_boot_words(bytes(binary), boards.board("lpc1768"))


def test_a_build_is_reproducible_in_any_folder_and_repeated_only_after_a_change(tmp_path, monkeypatch):
    folder, reference = tmp_path / "an image's $folder #1", probe_image("lpc11u24")
    image = build_image(probe_program(), M0, folder)
    assert (image.build_id, image.bin.read_bytes()) == (reference.build_id, reference.bin.read_bytes())

    def refuse(*_):
        raise AssertionError("built again")

    monkeypatch.setattr(Project, "link", refuse)
    assert build_image(probe_program(), M0, folder) == image
    with pytest.raises(AssertionError, match="built again"):
        build_image(probe_program("changed"), M0, folder)
    image.bin.write_bytes(b"damaged")
    with pytest.raises(AssertionError, match="built again"):
        build_image(probe_program(), M0, folder)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("static const uint8_t t[32000] = {1, 2}; *out = t[in[0] << 8];", r"bytes of flash .* \(largest: t\S* 32,000"),
        ("volatile uint8_t t[7100]; t[*in] = 1; *out = t[0];", r"bytes of RAM .* the stack through .* > k "),
        ('__asm__ volatile(".inst.w 0xfbb0f0f1");', "k uses udiv, which a Cortex-M0 lacks"),
        ("*out = missing;", "missing.* undeclared"),
    ],
    ids=["flash", "stack", "thumb-2", "bad C"],
)
def test_an_image_that_could_not_run_is_refused_and_not_written(tmp_path, body, problem):
    with pytest.raises(HushcountError, match=problem):
        build_image(program(f"void k(const uint8_t *in, uint8_t *out) {{ {body} }}"), M0, tmp_path)
    assert list(tmp_path.glob("lpc*")) == []


def test_aligned_constants_and_no_initialised_variables_leave_the_layout_sound(tmp_path):
    table = "static const uint8_t t[256] __attribute__((aligned(16))) = {1, 2};"
    image = build_image(program(f"{table} void k(const uint8_t *in, uint8_t *out) {{ *out = t[*in]; }}"), M0, tmp_path)
    assert image.bin.stat().st_size == image.flash_bytes < 1800
    assert image.bin.read_bytes()[0x2FC:0x300] == b"\xff" * 4


def test_a_kernel_whose_output_does_not_fit_the_ram_is_refused(tmp_path):
    empty = program("void k(const uint8_t *in, uint8_t *out) {}")
    with pytest.raises(HushcountError, match=r"bytes of RAM .*largest: .*reply"):
        build_image(dataclasses.replace(empty, kernels=(Kernel("k", "k", 4, 8000, (), ()),)), M0, tmp_path)


def test_the_serial_firmware_leaves_the_small_board_to_the_study():
    overhead = app_overhead(M0)
    assert 1000 < overhead.flash_bytes < 1500 and 1000 < overhead.ram_bytes < 1700


@pytest.mark.parametrize("name", boards.NAMES)
def test_a_board_states_the_flash_that_its_firmware_takes(name):
    board = boards.board(name)
    assert 0.8 * board.firmware_bytes < app_overhead(board).flash_bytes <= board.firmware_bytes


@pytest.mark.parametrize("name", boards.NAMES)
def test_board_code_compiles_without_warnings(name):
    board = boards.board(name)
    folders = [resources.APP, resources.BOARDS / "cortex"]
    folders += [resources.BOARDS / board.family, resources.BOARDS / board.family / board.chip]
    sources = [path for folder in folders for path in folder.glob("*.c") if path.name != "donor.c"]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-fsyntax-only", "-mthumb"]
    flags += [f"-mcpu={board.core.name}", f"-DF_CPU={board.clock_hz}L", f"-DIMAGE_LIMIT={board.flash_bytes}"]
    includes = [f"-I{folder}" for folder in (*folders, resources.RUNTIME / "core")]
    subprocess.run(["arm-none-eabi-gcc", *flags, *includes, *sources], check=True)
