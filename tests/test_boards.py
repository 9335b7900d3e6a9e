"""Boards and cores are data, and the code knows none of them by name."""

import ast
import re
from pathlib import Path

import pytest

import hushcount
from hushcount import boards, cortex
from hushcount.base.errors import HushcountError
from hushcount.cortex.elf import Elf
from hushcount.device.image import check_instructions

M4_ONLY = ["smlad r0, r1, r2, r3", "sxtb16 r0, r1", "pkhbt r0, r1, r2", "qadd8 r0, r1, r2", "vmov s0, r0"]
M3_ONLY = ["udiv r0, r0, r1", "cbz r0, 1f; nop; 1:", "itt eq; moveq r0, r1; moveq r0, r1", "smlal r0, r1, r2, r3"]


@pytest.mark.parametrize("name", ["cortex-a53", ""])
def test_a_board_with_an_unknown_core_is_refused(name, monkeypatch):
    monkeypatch.setitem(boards._BOARDS["lpc11u24"]["build"], "cpu", name)
    with pytest.raises(HushcountError, match=r"no core .* choose cortex-m0 or cortex-m0plus"):
        boards.board("lpc11u24")


@pytest.mark.parametrize("instruction", M3_ONLY + M4_ONLY)
def test_each_core_has_only_its_own_instructions(instruction):
    m0, m3 = boards.board("lpc11u24"), boards.board("lpc1768")
    source = f".syntax unified; .cpu cortex-m4; .fpu fpv4-sp-d16; .global f; .thumb_func; f: {instruction}; bx lr\n"
    elf = Elf(cortex.link({"f.S": source}, m3, ["f"]))
    with pytest.raises(HushcountError, match="a Cortex-M0 lacks"):
        check_instructions(elf, m0)
    if instruction in M3_ONLY:
        check_instructions(elf, m3)
    else:
        with pytest.raises(HushcountError, match="a Cortex-M3 lacks"):
            check_instructions(elf, m3)
    if not instruction.startswith("v"):
        check_instructions(elf, boards.bare("cortex-m4"))
        check_instructions(elf, boards.bare("cortex-m33"))


def test_no_string_in_the_package_names_a_board_or_a_core():
    names = re.compile("|".join([*boards.NAMES, r"cortex-m\d"]))
    found = [
        (path.name, node.lineno)
        for path in Path(hushcount.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and names.search(node.value)
    ]
    assert found == []
