import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from hushcount import boards, compiler, cortex
from hushcount.base.errors import HushcountError
from hushcount.cortex.timing import LineBuffer
from support.models import random_inputs, random_mlp

M0, M3, M4 = map(boards.board, ["lpc11u24", "lpc1768", "nrf52840"])


def run(instructions, board, built_for=None):
    source = f".syntax unified\n.thumb\n.balign 16\n.global f\n.type f, %function\nf: {instructions}\n"
    return cortex.Machine(cortex.link({"f.S": source}, built_for or board, ["f"]), board).call("f", b"\1\2\3\4\5\6", 1)


@pytest.mark.parametrize(
    ("instructions", "m0_cycles", "m3_cycles"),
    [
        ("bx lr", 3, 3),
        ("muls r2, r3; bx lr", 4, 4),
        ("ldr r2, [r0]; ldr r3, [r0, #4]; str r3, [r1]; bx lr", 9, 7),
        ("push {r4, r5, lr}; pop {r4, r5, pc}", 10, 10),
        ("movs r2, #3; 1: subs r2, #1; bne 1b; bx lr", 14, 14),
    ],
)
def test_cycles_follow_arms_tables(instructions, m0_cycles, m3_cycles):
    assert (run(instructions, M0).cycles, run(instructions, M3).cycles) == (m0_cycles, m3_cycles)


@pytest.mark.parametrize(
    ("core", "instructions", "cycles"),
    [
        ("cortex-m0plus", "movs r2, #3; 1: subs r2, #1; bne 1b; bx lr", 11),
        ("cortex-m0plus", "push {r4, lr}; bl 1f; pop {r4, pc}; 1: bx lr", 12),
        ("cortex-m3", "mla r0, r0, r1, r2; smull r0, r1, r2, r3; bx lr", 9),
        ("cortex-m4", "mla r0, r0, r1, r2; smull r0, r1, r2, r3; bx lr", 5),
        ("cortex-m33", "smlad r0, r0, r1, r2; sxtb16 r0, r1; bx lr", 5),
    ],
)
def test_the_other_cores_follow_their_tables(core, instructions, cycles):
    assert run(instructions, boards.bare(core)).cycles == cycles


def test_the_cache_is_counted_alike_without_a_compiler_for_this_computer(monkeypatch):
    elf = cortex.link(
        compiler.generate({"m": compiler.read_model(random_mlp([7, 90, 40, 10]))}, M4).files, M4, ["m_infer"]
    )
    quick = cortex.Machine(elf, M4).call("m_infer", bytes(7))
    monkeypatch.setattr("hushcount.cortex.machine._BlockCounter", Mock(side_effect=HushcountError("no compiler")))
    assert cortex.Machine(elf, M4).call("m_infer", bytes(7)).cycles_with_waits == quick.cycles_with_waits > quick.cycles


def test_the_quick_count_equals_the_traced_one():
    files = compiler.generate({"m": compiler.read_model(random_mlp([7, 40, 40, 10]))}, M3).files
    machines = [cortex.Machine(cortex.link(files, M3, ["m_infer"]), M3, waits=each) for each in (True, False)]
    for row in random_inputs(7, 3):
        traced, quick = (machine.call("m_infer", row.tobytes(), 10) for machine in machines)
        assert (quick, quick.by_function) == (traced, traced.by_function)


@pytest.mark.parametrize("board", ["lpc1768", "nrf52840"])
@pytest.mark.parametrize(
    "block", ["ite eq; ldreq r3, 2f; movne r2, #9", "itte eq; ldreq r3, 2f; ldreq r3, 2f; movne r2, #9"]
)
def test_a_load_from_flash_inside_an_it_block_skips_nothing(board, block):
    code = f"movs r2, #0; {block}; b 1f; 1: adds r2, #3; adds r2, #4; strb r2, [r1]; bx lr; .balign 4; 2: .word 1"
    assert run(code, boards.board(board)).output == b"\7"


def waits(instructions, board):
    result = run(instructions, board)
    return result.cycles_with_waits - result.cycles


def waits_a_turn(body, board, before=""):
    """In a loop of `body` and two more instructions, which starts on a line unless `before` moves it."""
    loop = "movs r2, #{}; adr r3, 2f; .balign 16; {} 1: {} subs r2, #1; bne 1b; bx lr; .balign 16; 2: .space 256"
    return (waits(loop.format(30, before, body), board) - waits(loop.format(20, before, body), board)) / 10


def test_the_m0_pays_for_each_line_of_16_bytes():
    assert waits("bx lr", M0) == 2
    assert waits("nop; " * 80 + "bx lr", M0) == 2 * 11


def test_an_m0_loop_loses_four_cycles_if_it_or_the_fetch_past_it_leaves_its_line():
    assert [waits_a_turn("", M0, "nop; " * shift) for shift in range(9)] == [0, 0, 0, 0, 0, 4, 4, 4, 0]


def test_data_displaces_the_m0s_line_of_code_unless_it_has_its_own():
    assert waits_a_turn("ldr r0, [r3];", M0) == 4
    result = run("adr r2, 1f; ldm r2, {r2, r3}; nop; bx lr; .balign 16; 1: .word 0, 0", M0)
    assert (result.cycles_with_waits, result.cycles_with(LineBuffer(M0, shared=False))) == (14, 12)


def test_the_m3_prefetches_straight_code_of_short_instructions():
    assert waits("bx lr", M3) == waits("nop; " * 400 + "bx lr", M3) == 4
    assert waits("nop.w; " * 800 + "bx lr", M3) - waits("nop.w; " * 400 + "bx lr", M3) == 100  # 5 clocks for 4


def test_the_m3_keeps_eight_lines_of_code_and_data():
    def rows(count):
        return "".join(f"ldr r0, [r3, #{16 * row}];" for row in range(count))

    assert waits_a_turn(rows(3), M3) == waits_a_turn(rows(6), M3) == 0
    assert waits_a_turn(rows(7), M3) > 4 * 4
    assert waits_a_turn(rows(6) + "ldr r0, [r3, #94];", M3) > 4 * 4  # The last spans two lines.


def test_the_nrf52840_caches_2_kb_of_code_and_no_data():
    assert waits_a_turn("nop.w; " * 500, M4) == 0
    assert waits_a_turn("nop.w; " * 767, M4) == 3 * 130  # 65 lines past 2 KB, and those they displace
    assert waits_a_turn("ldr r0, [r3]; ldrb r0, [r3]; ldr r0, [r3, #2];", M4) == 2 * 4  # The last spans two words.


def test_the_reference_network_waits_as_long_as_an_independent_model_found(shared):
    network = compiler.read_model((shared / "reference" / "paper_mlp.tflite").read_bytes())
    for board, ratio in (M0, 36_600 / 24_532), (M3, 23_800 / 20_028):
        machine = cortex.Machine(cortex.link(compiler.generate({"m": network}, board).files, board, ["m_infer"]), board)
        rows = np.load(shared / "reference" / "paper_mlp_inputs.npy")[:16]
        results = [machine.call("m_infer", row.tobytes()) for row in rows]
        found = sum(each.cycles_with_waits for each in results) / sum(each.cycles for each in results)
        assert found == pytest.approx(ratio, rel=0.03)


def test_output_result_and_stack_are_reported():
    result = run("sub sp, #40; ldrb r0, [r0, #2]; strb r0, [r1]; str r0, [sp]; add sp, #40; bx lr", M0)
    assert (result.output, result.r0, result.stack_bytes, result.instructions) == (b"\3", 3, 40, 6)


@pytest.mark.parametrize(
    ("instructions", "cause"),
    [
        ("udiv r0, r0, r1; bx lr", "faulted|not a Cortex-M0"),
        ("cbz r0, 1f; nop; 1: bx lr", "faulted|not a Cortex-M0"),
        ("adds r0, #1; ldr r0, [r0]; bx lr", "faulted"),
        ("movs r0, #1; lsls r0, #30; ldr r0, [r0]; bx lr", "UNMAPPED"),
        ("movs r0, #0; str r0, [r0]; bx lr", "WRITE_PROT"),
        ("movs r4, #0; bx lr", "did not preserve"),
    ],
)
def test_what_a_real_m0_would_not_survive_is_refused(instructions, cause):
    with pytest.raises(cortex.EmulationError, match=cause):
        run(instructions, M0, built_for=M3)


def test_data_and_bss_are_counted_and_persist():
    elf = cortex.link({"f.c": "int a = 5, b[10]; int f(void) { return a++ + b[3]; }"}, M3, ["f"])
    machine = cortex.Machine(elf, M3)
    assert [machine.call("f").r0, machine.call("f").r0, machine.ram_bytes] == [5, 6, 44]


def test_a_missing_compiler_or_a_bad_source_is_explained(monkeypatch):
    with pytest.raises(HushcountError, match=r"f\.c:1"):
        cortex.link({"f.c": "not C"}, M0, ["f"])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(cortex.MissingCompiler, match="install"):
        cortex.find_gcc()


@pytest.mark.parametrize("core", ["m0", "m0plus", "m3", "m4", "nrf52840"])
def test_counts_equal_those_of_the_reference_counter(shared, tmp_path, core):
    board = M4 if core == M4.name else boards.bare(f"cortex-{core}")
    options = ["--core", "m4", "--flash", core] if board is M4 else ["--core", core]
    folder = compiler.generate({"m": compiler.read_model(random_mlp([7, 40, 40, 10]))}, board)
    elf, rows = tmp_path / "m.elf", random_inputs(7, 3)
    elf.write_bytes(cortex.link(folder.files, board, ["m_infer"]))
    np.save(tmp_path / "rows.npy", rows)
    command = [shared / "tools" / "cycles.py", elf, "m_infer", *options, "--input-file", tmp_path / "rows.npy"]
    reference = json.loads(subprocess.check_output([sys.executable, *command]))
    machine = cortex.Machine(elf, board)
    results = [machine.call("m_infer", row.tobytes()) for row in rows]
    assert (
        np.mean([each.cycles_with_waits if board is M4 else each.cycles for each in results])
        == reference["cycles"]["mean"]
    )
    assert machine.flash_bytes == reference["flash_bytes"]
