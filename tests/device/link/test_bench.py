import dataclasses
import json
import random

import pytest

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.device.codegen import Kernel, Program
from hushcount.device.energy import MarkedWindow
from hushcount.device.image import build_image
from hushcount.device.link import Link, bench, bench_report, connect
from hushcount.study.firmware import image_for
from support.emulated import booted
from support.limits import STUDY
from support.probe import probe_image


def test_renode_gives_a_modelled_range_and_energy_from_the_stated_power(board):
    figures = bench.measure(board.image, board.link, milliwatts=200)
    (kernel,) = figures.kernels
    assert kernel.instructions_mean < kernel.cycles_mean.low < kernel.cycles_mean.high
    seconds = kernel.cycles_mean.low / board.image.board.clock_hz
    assert kernel.latency_mean_ms.low == pytest.approx(seconds * 1e3)
    assert kernel.energy_mean_uj.low == pytest.approx(seconds * 0.2 * 1e6)
    assert "modelled" in figures.method and "the given 200 mW" in figures.method


def test_a_board_gives_its_own_timer_beside_the_model(m0, capsys):
    ticks = iter([48_000, 48_000, 96_000, 48_000, 144_000])

    class Silicon(Link):
        def run(self, *arguments, **options):
            return super().run(*arguments, **options)[0], next(ticks)

    figures = bench.measure(m0.image, Silicon(m0.link.port))
    (kernel,) = figures.kernels
    assert kernel.latency_mean_ms == pytest.approx((1.25, 1.25))
    assert kernel.latency_worst_ms == pytest.approx((2, 2))
    assert "measured by the board's timer" in figures.method and "assumed" in figures.method
    assert kernel.energy_mean_uj.low == pytest.approx(1.25 * 7 * 3.3) and "LPC11U2x data sheet" in figures.method
    bench_report.show(figures)
    low, high = kernel.cycles_modelled
    assert f"{60_000 / high:.2f} to {60_000 / low:.2f}" in capsys.readouterr().out


def test_a_kernel_may_be_as_wide_as_the_ram_allows(tmp_path):
    source = (
        "void k(const unsigned char *in, unsigned char *out) { for (int i = 0; i < 70001; i++) out[i] = in[i % 3001]; }"
    )
    data = random.Random(0).randbytes(3001)
    program = Program({"k.c": source}, (Kernel("wide", "k", 3001, 70_001, (data,), ((data * 24)[:70_001],)),))
    board = booted(build_image(program, boards.board("nrf52840"), tmp_path))
    assert bench.measure(board.image, board.link).kernels[0].outputs == program.kernels[0].expected


def test_a_trace_of_another_run_is_refused(m0):
    figures, window = bench.measure(m0.image, m0.link), MarkedWindow(0.2, 900, 600, 0, 1500, whole=True)
    for windows, problem in (
        ([window] * 2, "2 windows for 1 kernels"),
        ([dataclasses.replace(window, seconds=2)], "lasts"),
    ):
        with pytest.raises(HushcountError, match=problem):
            bench.with_trace(figures, windows)


@pytest.mark.parametrize(
    "spoil",
    [lambda _: 0, lambda _: 12_000, lambda _: 48_000, lambda _: 2**32 - 1, lambda t: t // 4, lambda t: 2**32 - t],
    ids=["at 0", "like an emulator", "like a board", "at the top", "slow", "backwards"],
)
def test_a_timer_that_is_stuck_or_wrong_fails_the_bench(m0, spoil):
    class Broken(Link):
        def run(self, *arguments, **options):
            output, ticks = super().run(*arguments, **options)
            return output, spoil(ticks)

    with pytest.raises(HushcountError, match="timer does not count"):
        bench.measure(m0.image, Broken(m0.link.port))


def test_a_wrong_output_fails_the_bench(m0):
    (kernel,) = m0.image.kernels
    wrong = dataclasses.replace(kernel, expected=(*kernel.expected[:-1], bytes(128)))
    with pytest.raises(HushcountError, match=r"fold gave .* for input 3"):
        bench.measure(dataclasses.replace(m0.image, kernels=(wrong,)), m0.link)


def test_looping_keeps_the_core_busy_with_the_kernel(m0):
    _, once = m0.link.run(0, bytes(800))
    before = int(m0.command("cpu ExecutedInstructions"), 16)
    calls = bench.loop(m0.image, m0.link, "fold", 0.3)
    assert int(m0.command("cpu ExecutedInstructions"), 16) - before > 0.99 * calls * once > 0
    with pytest.raises(HushcountError, match="choose from fold"):
        bench.loop(m0.image, m0.link, "other", 1)


def test_a_port_with_another_image_is_refused(m0):
    m0.release_port()
    with pytest.raises(HushcountError, match="hushcount flash"), connect(probe_image("lpc11u24", "revised"), m0.port):
        pass


def test_the_commands_flash_and_bench_a_port_and_know_an_emulator_from_a_board(hushcount, tmp_path):
    study = tmp_path / "my study.toml"
    study.write_text(STUDY)
    board = booted(image_for(study, boards.board("lpc1768")))
    board.release_port()
    (tmp_path / "MBED.HTM").write_text("<a href='https://mbed.org/device/?code=101000000002F7F0'>")
    flashed = hushcount("flash", study, "--board", "lpc1768", "--drive", tmp_path, "--port", board.port)
    assert board.image.build_id in flashed.stdout
    assert [path.read_bytes() for path in tmp_path.glob("*.bin")] == [board.image.bin.read_bytes()]

    (result,) = json.loads(hushcount("bench", study, "--port", board.port, "--json").stdout)["boards"]
    assert (result["board"], result["build_id"]) == ("lpc1768", board.image.build_id)
    assert result["cycles_from"] == "model"
    assert result["kernels"][0]["inputs_checked"] == len(board.image.kernels[0].inputs)

    # Batches of 0.2 s at 11, 21 and 31 mA, with 1 mA between them.
    rows = [f"{n},{1 + 10 * (n // 200 % 2) * (n // 400 + 1)},{n // 200 % 2}" for n in range(1400)]
    (tmp_path / "trace.csv").write_text("\n".join(["Time(ms),Current(mA),D0", *rows]))
    joined = hushcount("bench", study, "--port", board.port, "--trace", tmp_path / "trace.csv", "--volts", 2).stdout
    assert "µJ above idle" in joined
    for kernel, milliamps in zip(result["kernels"], (10, 20, 30), strict=True):
        (row,) = (line.split() for line in joined.splitlines() if kernel["name"] in line)
        assert row[-2:] == [f"{400 * each / kernel['batch_calls']:.2f}" for each in (milliamps + 1, milliamps)]


@pytest.mark.parametrize("options", [["--milliwatts", "nan"], ["--loop", "fold"], ["--board", "uno"]])
def test_the_command_refuses_senseless_options(hushcount, options):
    assert hushcount("bench", *options, refused=True).stderr.startswith("hushcount: ")
