"""The serial harness: checks each kernel's outputs on a board or in Renode, and says what a call costs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from hushcount.base.errors import HushcountError
from hushcount.cortex import Machine
from hushcount.device.codegen.program import Kernel
from hushcount.device.energy.windows import IDLE_SECONDS, MarkedWindow
from hushcount.device.image import Image
from hushcount.device.link.session import Link, line_seconds

_LOOP_SECONDS = 2.0  # A 32-bit timer wraps after 43 s at 100 MHz.
_BATCH_SECONDS = 0.2  # thousands of a meter's samples
_MOST_TRACED = 3_000_000  # instructions of one kernel, after which its flash waits are taken in proportion
Runs = Sequence[Sequence[tuple[bytes, int]]]  # for each kernel and input, the output and the timer's ticks


class Span(NamedTuple):
    """Without and with flash waits where modelled. A board gives one figure, so both ends are the same."""

    low: float
    high: float

    def times(self, factor: float) -> Span:
        return Span(self.low * factor, self.high * factor)


class Modelled(NamedTuple):
    instructions: int
    cycles: int
    cycles_with_waits: float


@dataclass(frozen=True)
class KernelFigures:
    name: str
    outputs: tuple[bytes, ...]  # as the board gave them, one for each of the kernel's inputs
    instructions_mean: float | None  # counted by the emulator's timer; None on a board
    cycles_mean: Span
    cycles_worst: Span  # the worst of these inputs, which is not a bound for all inputs
    latency_mean_ms: Span
    latency_worst_ms: Span
    energy_mean_uj: Span
    cycles_modelled: Span  # the mean, to set beside a board's
    batch_input: int  # the input nearest that mean, and how often a marked batch repeats it
    batch_calls: int
    energy_above_idle_uj: float | None = None  # from a meter's trace


@dataclass(frozen=True)
class Figures:
    image: Image
    emulated: bool
    milliwatts: float
    power_assumed: bool
    stack_used_bytes: int
    kernels: tuple[KernelFigures, ...]
    metered: bool = False

    @property
    def method(self) -> str:
        time_source = "measured by the board's timer"
        if self.emulated:
            time_source = (
                "modelled: the lower figure at zero wait states, the higher with this chip's flash; "
                "outputs were checked in Renode, not on a board"
            )
        energy = f"latency × the given {self.milliwatts:g} mW"
        if self.power_assumed:
            stated = self.image.board.power
            energy = (
                f"latency × an assumed {stated.milliamps:g} mA at {stated.volts:g} V ({stated.source}), "
                "which is not a measurement"
            )
        if self.metered:
            energy = "from the meter's trace: each batch's, divided by its calls"
        return f"Cycles and latency are {time_source}. Energy is {energy}."


def measure(image: Image, link: Link, milliwatts: float | None = None) -> Figures:
    """Run every kernel of `image` on each of its inputs. A wrong output, or a timer that does not count, raises."""
    models = _modelled(image)
    runs = [_run_checked(image, link, index, model) for index, model in enumerate(models)]
    _check_timer(image, link, runs, models)
    emulated = link.emulated or _counts_instructions(runs, models)
    power = round(image.board.power.milliamps * image.board.power.volts, 6) if milliwatts is None else milliwatts
    ms_per_cycle = 1000 / image.board.clock_hz

    kernels = []
    for kernel, run, model in zip(image.kernels, runs, models, strict=True):
        outputs, ticks = zip(*run, strict=True)
        lows = [call.cycles for call in model] if emulated else ticks
        highs = [call.cycles_with_waits for call in model] if emulated else ticks
        mean, worst = Span(fmean(lows), fmean(highs)), Span(max(lows), max(highs))
        modelled = Span(fmean(call.cycles for call in model), fmean(call.cycles_with_waits for call in model))
        _, typical = min((abs(call.cycles - modelled.low), number) for number, call in enumerate(model))
        kernels.append(
            KernelFigures(
                name=kernel.name,
                outputs=outputs,
                instructions_mean=fmean(ticks) if emulated else None,
                cycles_mean=mean,
                cycles_worst=worst,
                latency_mean_ms=mean.times(ms_per_cycle),
                latency_worst_ms=worst.times(ms_per_cycle),
                energy_mean_uj=mean.times(ms_per_cycle * power),
                cycles_modelled=modelled,
                batch_input=typical,
                batch_calls=1 + int(_BATCH_SECONDS * image.board.clock_hz / modelled.high),
            )
        )
    stack = link.stack_mark()
    if stack > image.stack_bytes:
        raise HushcountError(f"the board used {stack} bytes of stack, more than the proven {image.stack_bytes}")
    return Figures(image, emulated, power, milliwatts is None, stack, tuple(kernels))


def run_batches(figures: Figures, link: Link) -> None:
    """One for each kernel, with the marker pin high, and with the board idle before and after."""
    for index, (kernel, each) in enumerate(zip(figures.image.kernels, figures.kernels, strict=True)):
        time.sleep(1.5 * IDLE_SECONDS)
        busy = _busy_seconds(figures.image, kernel, each.batch_calls * each.cycles_modelled.high)
        link.run(index, kernel.inputs[each.batch_input], each.batch_calls, busy_seconds=busy, marked=True)
    time.sleep(1.5 * IDLE_SECONDS)


def with_trace(figures: Figures, windows: Sequence[MarkedWindow]) -> Figures:
    """With the energy that a meter saw during `run_batches`."""
    windows = [window for window in windows if window.whole]  # A pin floats until the firmware starts.
    remedy = "record one whole `hushcount bench --port` of this image, with the meter on pin "
    remedy += figures.image.board.power.marker_pin
    if len(windows) != len(figures.kernels):
        raise HushcountError(f"the trace has {len(windows):,} windows for {len(figures.kernels)} kernels; {remedy}")
    kernels = []
    for each, window in zip(figures.kernels, windows, strict=True):
        expected = each.cycles_modelled.times(each.batch_calls / figures.image.board.clock_hz)
        if not 0.5 * expected.low < window.seconds < 2 * expected.high:
            raise HushcountError(
                f"the window for {each.name} lasts {window.seconds:.3g} s, and its batch about {expected.high:.3g} s; "
                f"{remedy}"
            )
        whole, above = (energy / each.batch_calls for energy in (window.microjoules, window.above_idle_microjoules))
        kernels.append(replace(each, energy_mean_uj=Span(whole, whole), energy_above_idle_uj=above))
    milliwatts = sum(window.microjoules for window in windows) / sum(window.seconds for window in windows) / 1000
    return replace(figures, kernels=tuple(kernels), milliwatts=milliwatts, power_assumed=False, metered=True)


def loop(image: Image, link: Link, name: str, seconds: float) -> int:
    """Keep the board busy with one kernel, so that a meter can be read. Returns the number of calls."""
    names = [kernel.name for kernel in image.kernels]
    if name not in names:
        raise HushcountError(f"this image has no kernel {name!r}; choose from {', '.join(names)}")
    index = names.index(name)
    data = image.kernels[index].inputs[0]
    calls, repeats = 0, 1
    end = time.monotonic() + seconds
    while (started := time.monotonic()) < end:
        link.run(index, data, repeats, busy_seconds=2 * _LOOP_SECONDS, marked=True)
        calls += repeats
        now = time.monotonic()
        fitting = repeats * min(_LOOP_SECONDS, end - now) / (now - started)
        repeats = max(1, min(10 * repeats, round(fitting)))
    return calls


def _modelled(image: Image) -> list[list[Modelled]]:
    """For each kernel and input."""
    tracing, quick = Machine(image.elf, image.board), Machine(image.elf, image.board, waits=False)
    models: list[list[Modelled]] = []
    for kernel in image.kernels:
        calls: list[Modelled] = []
        models.append(calls)
        for data in kernel.inputs:
            traced = sum(call.instructions for call in calls) < _MOST_TRACED
            call = (tracing if traced else quick).call(kernel.symbol, data, kernel.out_size)
            waited = call.cycles_with_waits if traced else call.cycles * calls[0].cycles_with_waits / calls[0].cycles
            calls.append(Modelled(call.instructions, call.cycles, waited))
    return models


def _busy_seconds(image: Image, kernel: Kernel, cycles: float) -> float:
    return 2 * cycles / image.board.clock_hz + line_seconds(kernel.out_size)


def _run_checked(image: Image, link: Link, index: int, model: Sequence[Modelled]) -> list[tuple[bytes, int]]:
    kernel = image.kernels[index]
    busy = _busy_seconds(image, kernel, max(call.cycles_with_waits for call in model))
    runs = [link.run(index, data, busy_seconds=busy) for data in kernel.inputs]
    for number, ((output, _), expected) in enumerate(zip(runs, kernel.expected, strict=True)):
        if output != expected:
            raise HushcountError(
                f"{kernel.name} gave {output[:64].hex()} on the board for input {number}, but "
                f"{expected[:64].hex()} on this computer; do not rely on this image"
            )
    return runs


def _check_timer(image: Image, link: Link, runs: Runs, models: Sequence[Sequence[Modelled]]) -> None:
    for index, (kernel, run, model) in enumerate(zip(image.kernels, runs, models, strict=True)):
        busy = _busy_seconds(image, kernel, 3 * model[0].cycles_with_waits)
        once, thrice = run[0][1], link.run(index, kernel.inputs[0], 3, busy_seconds=busy)[1]
        # Loosely, since each time includes the call, and the M3 can fold an IT into its neighbour.
        grows = 1.5 * once < thrice < 4 * once
        if not grows or any(ticks < 0.8 * call.instructions for (_, ticks), call in zip(run, model, strict=True)):
            raise HushcountError(
                f"the board's timer does not count the core's clock: it gave {once:,} ticks for one call of "
                f"{kernel.name}, which has {model[0].instructions:,} instructions, and {thrice:,} for three; "
                "reset the board, or load the image again with `hushcount flash`"
            )


def _counts_instructions(runs: Runs, models: Sequence[Sequence[Modelled]]) -> bool:
    """An emulator may be behind a port too. No chip comes near one cycle an instruction on our kernels."""
    ticks = sum(ticks for run in runs for _, ticks in run)
    return ticks < sum((call.instructions + call.cycles) / 2 for model in models for call in model)
