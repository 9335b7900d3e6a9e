"""Generated kernels for the steps that have no weights: pooling, MEAN, ADD and SUB."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.graph import quantize_multiplier
from hushcount.compiler.fixedpoint import Integers, rescale, word_count, words
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import HIGH, LR, REGISTERS, RESCALE_OPERANDS, Isa, Writer, in_blocks
from hushcount.compiler.kernels.finishing import Reduction
from hushcount.compiler.ops.convolution import SlidingWindow
from hushcount.compiler.ops.elementwise import Add
from hushcount.compiler.ops.pool import Mean, Pooling
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine, Stage

_HEADROOM = 8
_MAX_TAPS = 1 << 14  # so that the shifted sum is under 2^30
_MAX_REGIONS = 25
_MAX_WRITTEN_OUT = 9  # taps


def pool_offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, Mean) and step.shift < 0 < step.multiplier and step.count < _MAX_TAPS:
        window = SlidingWindow.whole_rows(step.rows, step.count)
        result = Reduction(-128, 127, step.zero_point, step.bias, 0, step.multiplier, step.shift)
        yield PoolByRegion([Region(isa, window, step.channels, result, 0, 0, 1)], step.outputs)
    elif isinstance(step, Pooling) and step.window.taps < _MAX_TAPS:
        window, regions = step.window, []
        down, along = _runs(window, 0), _runs(window, 1)
        if len(down) * len(along) > _MAX_REGIONS:
            return
        for (top, y, height, rows), (left, x, width, columns) in product(down, along):
            inside = replace(window, kernel=(height, width), before=(0, 0), out=(rows, columns))
            own = _average(step, inside.taps) if step.average else Reduction(step.low, step.high)
            if own is None:
                return
            starts = top * window.size[1] + left, y * window.out[1] + x
            regions.append(Region(isa, inside, step.channels, own, *starts, window.out[1]))
        yield PoolByRegion(regions, step.outputs)


def _runs(window: SlidingWindow, axis: int) -> list[tuple[int, int, int, int]]:
    """The outputs with as many taps inside the image: their first input, the first of them, the taps, and how many."""
    size, taps = window.size[axis], window.kernel[axis]
    runs: list[tuple[int, int, int, int]] = []
    for output in range(window.out[axis]):
        start = output * window.stride[axis] - window.before[axis]
        inside = min(start + taps, size) - max(start, 0)
        if runs and runs[-1][2] == inside == taps:
            runs[-1] = (*runs[-1][:3], runs[-1][3] + 1)
        else:
            runs.append((max(start, 0), output, inside, 1))
    return runs


def _average(pool: Pooling, taps: int) -> Reduction | None:
    """The sum, shifted left and then rescaled as a layer's is, if that gives the true quotient for every sum."""
    multiplier, shift = quantize_multiplier(1 / (taps << _HEADROOM))
    sums = np.arange(-128 * taps, 128 * taps)
    exact = rescale(sums << _HEADROOM, multiplier, shift) == np.sign(sums) * ((np.abs(sums) + taps // 2) // taps)
    return Reduction(pool.low, pool.high, 0, 0, _HEADROOM, multiplier, shift) if exact.all() else None


class PoolByRegion(Stage):
    """Four channels at a time. Outputs at a padded edge have a smaller window, and their own routine."""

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
    window: SlidingWindow
    channels: int
    result: Reduction
    source: int  # the first pixel that it reads
    first: int  # and the first that it writes
    result_width: int

    @property
    def size(self) -> int:
        """The M4 compares the four bytes of a word at once."""
        return 4 if self.isa is Isa.M4 and self.channels % 4 == 0 and self.result == Reduction(-128, 127) else 1

    @property
    def cycles(self) -> float:
        tap, output = {Isa.M0: (5, 42), Isa.M3: (2.7, 14), Isa.M4: (2.7, 10)}[self.isa]
        if not self.result.multiplier:
            tap, output = (7, 0) if self.isa is Isa.M0 else (4, 0)
        return 40 + self.window.pixels * (8 + self.channels * (self.window.taps * tap + output) / self.size)

    def routine(self) -> Routine:
        a, window, channels = Writer(self.isa, "pool"), self.window, self.channels
        a.name(source=0, results=1, spare=2, left=3, limit=3)
        across, line = window.stride[1] * channels, window.size[1] * channels
        with a.until("results", self.result_width * channels, window.out[0], "spare"):
            with a.until("results", channels, window.out[1], "spare"):
                for count, passes in in_blocks(channels // self.size, 4):
                    with a.until("results", count * self.size, passes, "spare"):
                        self._gather(a, totals := REGISTERS[4 : 4 + count])
                        self._finish(a, totals)
                a.add("source", across - channels, "spare")
            a.add("source", window.stride[0] * line - window.out[1] * across, "spare")
            a.add("results", (self.result_width - window.out[1]) * channels, "spare")
        a("RETURN FRAME")
        return a.finished()

    def _gather(self, a: Writer, totals: list[str]) -> None:
        (height, width), channels = self.window.kernel, self.channels
        line = self.window.size[1] * channels
        if self.window.taps <= _MAX_WRITTEN_OUT:
            for y, x in np.ndindex(height, width):
                self._tap(a, totals, y * line + x * channels, first=not (y or x))
            a.advance("source", len(totals) * self.size, "spare")
            return
        if width == self.window.size[1]:  # The lines follow one another.
            height, width, line = 1, height * width, height * line
        for total in totals:
            a.constant(total, 0 if self.result.multiplier else -128 if self.size == 1 else 0x80808080)
        with a.until("source", line, height, "spare"):
            for count in a.rounds(width, 4, "left"):
                for x in range(count):
                    self._tap(a, totals, x * channels, first=False)
                a.advance("source", count * channels, "spare")
            a.add("source", line - width * channels, "spare")
        a.add("source", len(totals) * self.size - height * line, "spare")

    def _tap(self, a: Writer, totals: list[str], offset: int, first: bool) -> None:
        values = totals if first else REGISTERS[8:12]
        if self.isa > Isa.M0:
            for n, value in enumerate(values[: len(totals)]):
                a(f"{'ldr' if self.size == 4 else 'ldrsb'} {value}, {a.at('source', offset + n * self.size)}")
        for n, (total, value) in enumerate(zip(totals, values, strict=False)):
            if self.isa is Isa.M0:
                value = total if first else "spare"
                a(f"ldrb {value}, {a.at('source', offset + n, 'spare')}; sxtb {value}, {value}")
            if first:
                continue
            if self.result.multiplier:
                a(f"add {total}, {value}")
            elif self.size == 4:
                a(f"ssub8 spare, {total}, {value}; sel {total}, {total}, {value}")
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
        result, m0 = self.result, self.isa is Isa.M0
        a.name(**RESCALE_OPERANDS if m0 else {"multiplier": 8, "shift": 9, "bias": 10})
        if result.multiplier and m0:  # RESCALE needs their registers.
            a(*(f"mov {HIGH[n]}, {total}" for n, total in enumerate(totals)))
        elif result.multiplier:
            a.constant("multiplier", result.multiplier)
            a.constant("shift", -result.shift)
            a.constant("bias", 2 * result.bias)
        for n, total in enumerate(totals):
            if result.multiplier and not m0:
                a(f"add {total}, bias, {total}, lsl #{1 + result.headroom}")
                a(finishing.rescaled(self.isa, result, total))
            else:
                if result.multiplier:
                    a.constant(total := "total", result.bias)
                    a.constant("multiplier", result.multiplier)
                    a(f"add total, {HIGH[n]}; lsls total, #{result.headroom}; movs shift, #{-result.shift}; RESCALE 0")
                    a.add(total, result.zero_point)
                can_overflow = result.multiplier and not result.headroom
                for limit, kept, end in (result.low, "ge", -128), (result.high, "le", 127):
                    if can_overflow or limit != end:
                        a.constant("limit", limit)
                        self._limit(a, total, "limit", kept)
            a(f"{'str' if self.size == 4 else 'strb'} {total}, [results, #{n * self.size}]")
        a(f"adds results, #{len(totals) * self.size}")


def add_offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, Add) and not step.broadcasts and step.low < step.high:
        true = (rescale(step.terms[0][:, None] + step.terms[1], step.multiplier, step.shift)) + step.zero_point
        true = true.clip(step.low, step.high)
        for point in (22, 20, 16):
            terms = np.round(step.terms * (step.multiplier * 2.0 ** (point + step.shift - 31))).astype(np.int64)
            sums = terms[0][:, None] + terms[1]
            # Any constant between these two puts every pair on the right side of every step.
            least = ((true << point) - sums)[true > step.low].max(initial=-1 << 30)
            most = ((true + 1 << point) - 1 - sums)[true < step.high].min(initial=1 << 30)
            terms[0] += least - (step.low << point) * (isa is Isa.M0)
            if least <= most and np.abs(terms[0][:, None] + terms[1]).max() < 1 << 31:
                yield TabledAdd(isa, step, terms, point)
                return


class TabledAdd(Stage):
    """ADD or SUB as two tables of 256 words, one sum and one shift. It is checked on all 65,536 pairs."""

    overwrites = (0, 1)
    frame_bytes = 100

    def __init__(self, isa: Isa, step: Add, terms: Integers, point: int) -> None:
        self.step, self.point = step, point
        self.terms = np.roll(terms, 128, axis=1)  # by the unsigned byte
        self.routines = (self._routine(isa),)
        self.result_words = word_count(step.outputs)
        self.flash_bytes = 4 * terms.size + C_CALL_BYTES
        self.cycles = 50 + step.outputs * (21 if isa is Isa.M0 else 8.5)

    def code(self, name: str, at: Buffers) -> Code:
        function = self.routines[0].name
        prototype = f"void {function}(const int8_t *a, const int8_t *b, int8_t *out, const uint32_t *terms);\n"
        tables = [prototype, constant("uint32_t", f"{name}_terms", words(self.terms))]
        return Code(tables, [f"{function}({', '.join(at.sources)}, {at.result}, {name}_terms);"])

    def _routine(self, isa: Isa) -> Routine:
        a, step, m0 = Writer(isa, "add"), self.step, isa is Isa.M0
        a.name(xs=0, ys=1, out=2, x_terms=3, y_terms=4 if m0 else LR, x=5, y=6, left=7 if m0 else 12)
        if m0:
            a.constant("y_terms", 1024)
        a("adds y_terms, x_terms" if m0 else "add y_terms, x_terms, #1024")
        for count in a.rounds(step.outputs, 5 if m0 else 8, "left"):
            for first in range(0, count, 1 if m0 else 4):
                if m0:
                    self._one_m0(a, first)
                    continue
                places = list(zip(range(first, count), REGISTERS[4:8], REGISTERS[8:12], strict=False))
                a(*(f"ldrb {x}, [xs, #{n}]; ldrb {y}, [ys, #{n}]" for n, x, y in places))
                a(*(f"ldr {x}, [x_terms, {x}, lsl #2]; ldr {y}, [y_terms, {y}, lsl #2]" for _, x, y in places))
                for n, x, y in places:
                    a(f"add {x}, {y}", finishing.clamped(x, step.low, step.high, self.point), f"strb {x}, [out, #{n}]")
            a(f"adds xs, #{count}; adds ys, #{count}; adds out, #{count}")
        a("RETURN FRAME")
        return a.finished()

    def _one_m0(self, a: Writer, n: int) -> None:
        """The M0's sums count from the lowest output, so that clearing a negative one clamps it."""
        inside, top = a.label("inside"), self.step.high - self.step.low
        above = a.out_of_line("above", f"movs x, #{top}; b {inside}")
        a(f"ldrb x, [xs, #{n}]; lsls x, #2; ldr x, [x_terms, x]; ldrb y, [ys, #{n}]; lsls y, #2; ldr y, [y_terms, y]")
        a(f"adds x, y; asrs y, x, #31; bics x, y; lsrs x, #{self.point}; cmp x, #{top}; bhi {above}")
        a(f"{inside}:; adds x, #{self.step.low & 0xFF}; strb x, [out, #{n}]")
