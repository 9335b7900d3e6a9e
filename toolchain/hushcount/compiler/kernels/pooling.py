"""Pooling and MEAN, four channels at a time. Outputs at a padded edge have a smaller window, and their own routine.

An average is the sum, shifted left and then rescaled as a layer's is. That is checked against the true quotient for
every possible sum.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from hushcount.base.tflite.graph import quantize_multiplier
from hushcount.compiler.fixedpoint import rescale
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import REGISTERS, Isa, Writer
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine, Stage, word_count
from hushcount.compiler.steps.mean import Mean
from hushcount.compiler.steps.pool import Pool
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.steps.window import Window

_HEADROOM = 8
_MAX_TAPS = 1 << 14  # so that the shifted sum is under 2^30
_MAX_REGIONS = 25
_MAX_WRITTEN_OUT = 9  # taps


class Result(NamedTuple):
    """What becomes of the sum. With no multiplier, the largest value is taken instead."""

    low: int
    high: int
    zero_point: int = 0
    bias: int = 0
    headroom: int = 0
    multiplier: int = 0
    shift: int = 0


def offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, Mean) and step.shift < 0 < step.multiplier and step.count < _MAX_TAPS:
        window = Window(step.rows, step.count, (1, step.count), (1, 1), (1, 1), (0, 0), (step.rows, 1))
        result = Result(-128, 127, step.zero_point, step.bias, 0, step.multiplier, step.shift)
        yield Pooling([Region(isa, window, step.channels, result, 0, 0, 1)], step.outputs)
    elif isinstance(step, Pool) and step.window.taps < _MAX_TAPS:
        window, regions = step.window, []
        down, along = _runs(window, 0), _runs(window, 1)
        if len(down) * len(along) > _MAX_REGIONS:
            return
        for (top, y, height, rows), (left, x, width, columns) in product(down, along):
            inside = replace(window, kernel=(height, width), before=(0, 0), out=(rows, columns))
            own = _average(step, inside.taps) if step.average else Result(step.low, step.high)
            if own is None:
                return
            starts = top * window.width + left, y * window.out[1] + x
            regions.append(Region(isa, inside, step.channels, own, *starts, window.out[1]))
        yield Pooling(regions, step.outputs)


def _runs(window: Window, axis: int) -> list[tuple[int, int, int, int]]:
    """The outputs with as many taps inside the image: their first input, the first of them, the taps, and how many."""
    size, taps = (window.height, window.width)[axis], window.kernel[axis]
    runs: list[tuple[int, int, int, int]] = []
    for output in range(window.out[axis]):
        start = output * window.stride[axis] - window.before[axis]
        inside = min(start + taps, size) - max(start, 0)
        if runs and runs[-1][2] == inside == taps:
            runs[-1] = (*runs[-1][:3], runs[-1][3] + 1)
        else:
            runs.append((max(start, 0), output, inside, 1))
    return runs


def _average(pool: Pool, taps: int) -> Result | None:
    multiplier, shift = quantize_multiplier(1 / (taps << _HEADROOM))
    sums = np.arange(-128 * taps, 128 * taps)
    exact = rescale(sums << _HEADROOM, multiplier, shift) == np.sign(sums) * ((np.abs(sums) + taps // 2) // taps)
    return Result(pool.low, pool.high, 0, 0, _HEADROOM, multiplier, shift) if exact.all() else None


class Pooling(Stage):
    frame_bytes = 100

    def __init__(self, regions: list[Region], outputs: int) -> None:
        self.regions = regions
        self.routines = tuple(region.routine() for region in regions)
        self.result_words = word_count(outputs)
        self.flash_bytes = C_CALL_BYTES * len(regions)
        self.cycles = sum(region.cycles for region in regions)

    def code(self, name: str, at: Buffers) -> Code:
        prototypes = [f"void {each.name}(const int8_t *in, int8_t *out);\n" for each in sorted(set(self.routines))]
        calls = [
            f"{routine.name}({at.source} + {each.source * each.channels}, {at.result} + {each.first * each.channels});"
            for routine, each in zip(self.routines, self.regions, strict=True)
        ]
        return Code(prototypes, calls)


@dataclass(frozen=True)
class Region:
    """A rectangle of outputs whose windows lie wholly inside the image."""

    isa: Isa
    window: Window
    channels: int
    result: Result
    source: int  # the first pixel that it reads
    first: int  # and the first that it writes
    result_width: int

    @property
    def size(self) -> int:
        """The M4 compares the four bytes of a word at once."""
        return 4 if self.isa is Isa.M4 and self.channels % 4 == 0 and self.result == Result(-128, 127) else 1

    @property
    def cycles(self) -> float:
        tap, output = {Isa.M0: (5, 42), Isa.M3: (2.7, 14), Isa.M4: (2.7, 10)}[self.isa]
        if not self.result.multiplier:
            tap, output = (7, 0) if self.isa is Isa.M0 else (4, 0)
        return 40 + self.window.pixels * (8 + self.channels * (self.window.taps * tap + output) / self.size)

    def routine(self) -> Routine:
        """r0: the window.  r1: results"""
        a, window, channels = Writer(self.isa, "pool"), self.window, self.channels
        across, line = window.stride[1] * channels, window.width * channels
        whole, rest = divmod(channels // self.size, 4)
        with a.until("r1", self.result_width * channels, window.out[0], "r2"):
            with a.until("r1", channels, window.out[1], "r2"):
                for count, passes in [(4, whole)] * (whole > 0) + [(rest, 1)] * (rest > 0):
                    with a.until("r1", count * self.size, passes, "r2"):
                        self._gather(a, REGISTERS[4 : 4 + count])
                        self._finish(a, REGISTERS[4 : 4 + count])
                a.add("r0", across - channels, "r2")
            a.add("r0", window.stride[0] * line - window.out[1] * across, "r2")
            a.add("r1", (self.result_width - window.out[1]) * channels, "r2")
        a("RETURN FRAME")
        return a.finished()

    def _gather(self, a: Writer, totals: list[str]) -> None:
        (height, width), channels = self.window.kernel, self.channels
        line = self.window.width * channels
        if self.window.taps <= _MAX_WRITTEN_OUT:
            for y, x in np.ndindex(height, width):
                self._tap(a, totals, y * line + x * channels, first=not (y or x))
            a.advance("r0", len(totals) * self.size, "r2")
            return
        if width == self.window.width:  # The lines follow one another.
            height, width, line = 1, height * width, height * line
        for total in totals:
            a.constant(total, 0 if self.result.multiplier else -128 if self.size == 1 else 0x80808080)
        with a.until("r0", line, height, "r2"):
            for count in a.rounds(width, 4, "r3"):
                for x in range(count):
                    self._tap(a, totals, x * channels, first=False)
                a.advance("r0", count * channels, "r2")
            a.add("r0", line - width * channels, "r2")
        a.add("r0", len(totals) * self.size - height * line, "r2")

    def _tap(self, a: Writer, totals: list[str], offset: int, first: bool) -> None:
        values = totals if first else REGISTERS[8:12]
        if self.isa > Isa.M0:
            for n, value in enumerate(values[: len(totals)]):
                a(f"{'ldr' if self.size == 4 else 'ldrsb'} {value}, {a.at('r0', offset + n * self.size, 'r2')}")
        for n, (total, value) in enumerate(zip(totals, values, strict=False)):
            if self.isa is Isa.M0:
                value = total if first else "r2"
                a(f"ldrb {value}, {a.at('r0', offset + n, 'r2')}; sxtb {value}, {value}")
            if first:
                continue
            if self.result.multiplier:
                a(f"add {total}, {value}")
            elif self.size == 4:
                a(f"ssub8 r2, {total}, {value}; sel {total}, {total}, {value}")
            else:
                self._limit(a, total, value, "ge")

    def _limit(self, a: Writer, total: str, value: str, kept: str) -> None:
        if self.isa is Isa.M0:
            done = a.label("kept")
            a(f"cmp {total}, {value}; b{kept} {done}; movs {total}, {value}; {done}:")
        else:
            changed = {"ge": "lt", "le": "gt"}[kept]
            a(f"cmp {total}, {value}; it {changed}; mov{changed} {total}, {value}")

    def _finish(self, a: Writer, totals: list[str]) -> None:
        result = self.result
        if result.multiplier and self.isa is Isa.M0:  # RESCALE needs their registers.
            a(*(f"mov r{8 + n}, {total}" for n, total in enumerate(totals)))
        elif result.multiplier:
            for register, value in [("r8", result.multiplier), ("r9", -result.shift), ("r10", 2 * result.bias)]:
                a.constant(register, value)
        for n, total in enumerate(totals):
            if result.multiplier and self.isa > Isa.M0:
                a(f"add {total}, r10, {total}, lsl #{1 + result.headroom}")
                a(finishing.rescaled(self.isa, result, total, "r8", "r9", "r2"))
            else:
                if result.multiplier:
                    a.constant("r2", result.bias)
                    a.constant("r4", result.multiplier)
                    a(f"add r2, r{8 + n}; lsls r2, #{result.headroom}; movs r3, #{-result.shift}; RESCALE 0")
                    a.add(total := "r2", result.zero_point)
                can_overflow = result.multiplier and not result.headroom
                for limit, kept, end in (result.low, "ge", -128), (result.high, "le", 127):
                    if can_overflow or limit != end:
                        a.constant("r3", limit)
                        self._limit(a, total, "r3", kept)
            a(f"{'str' if self.size == 4 else 'strb'} {total}, [r1, #{n * self.size}]")
        a(f"adds r1, #{len(totals) * self.size}")
