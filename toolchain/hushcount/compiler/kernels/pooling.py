"""Generated kernels for pooling and MEAN."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from hushcount.base.tflite.graph import quantize_multiplier
from hushcount.compiler.fixedpoint import rescale, word_count
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import HIGH, LR, REGISTERS, RESCALE_OPERANDS, Isa, Writer, in_blocks
from hushcount.compiler.kernels.finishing import Reduction
from hushcount.compiler.ops.convolution import SlidingWindow
from hushcount.compiler.ops.pool import Mean, Pooling
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine, Stage

_HEADROOM = 8
_MAX_TAPS = 1 << 14  # so that the shifted sum is under 2^30
_MAX_REGIONS = 25
_MAX_WRITTEN_OUT = 9  # taps
_MAX_HALFWORD_TAPS = 256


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
    """A few channels at a time. Outputs at a padded edge have a smaller window, and their own routine."""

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
        """Of a load. The M4 compares the four bytes of a word at once, or adds them to two pairs of halfwords."""
        suits = (
            self.window.taps <= _MAX_HALFWORD_TAPS if self.result.multiplier else self.result == Reduction(-128, 127)
        )
        return 4 if self.isa is Isa.M4 and self.channels >= 4 and suits else 1

    @property
    def halves(self) -> bool:
        return self.size == 4 and bool(self.result.multiplier)

    @property
    def cycles(self) -> float:
        tap, output = {Isa.M0: (5, 42), Isa.M3: (2.5, 13), Isa.M4: (2.5 + 1.3 * self.halves, 8.5)}[self.isa]
        if not self.result.multiplier:
            tap, output = (7, 0) if self.isa is Isa.M0 else (3.7, 0)
        return 40 + self.window.pixels * (8 + self.channels * (self.window.taps * tap / self.size + output))

    def routine(self) -> Routine:
        a, window, channels, size = Writer(self.isa, "pool"), self.window, self.channels, self.size
        a.name(source=0, results=1, spare=2, left=3, limit=3)
        if self.result.multiplier and self.isa > Isa.M0:
            a.name(multiplier=12, bias=LR)
            a.constant("multiplier", self.result.multiplier)
            a.constant("bias", 2 * self.result.bias)
        across, line = window.stride[1] * channels, window.size[1] * channels
        with a.until("results", self.result_width * channels, window.out[0], "spare"):
            with a.until("results", channels, window.out[1], "spare"):
                for count, passes in in_blocks(channels // size, 2 if self.halves else 4):
                    with a.until("results", count * size, passes, "spare"):
                        self._block(a, count)
                if channels % size:  # The last word overlaps the one before.
                    a(f"subs source, #{-channels % size}; subs results, #{-channels % size}")
                    self._block(a, 1)
                a.add("source", across - channels, "spare")
            a.add("source", window.stride[0] * line - window.out[1] * across, "spare")
            a.add("results", (self.result_width - window.out[1]) * channels, "spare")
        a("RETURN FRAME")
        return a.finished()

    def _block(self, a: Writer, loads: int) -> None:
        """The outputs for that many loads at each tap. It leaves both pointers past them."""
        totals = REGISTERS[4 : 4 + loads * (1 + self.halves)]
        self._gather(a, totals, loads * self.size)
        if self.result.multiplier and self.isa > Isa.M0:
            self._averages(a, totals)
        else:
            self._finish(a, totals)
        a(f"adds results, #{loads * self.size}")

    def _gather(self, a: Writer, totals: list[str], advance: int) -> None:
        (height, width), channels = self.window.kernel, self.channels
        line = self.window.size[1] * channels
        if self.window.taps <= _MAX_WRITTEN_OUT:
            self._taps(a, totals, [y * line + x * channels for y, x in np.ndindex(height, width)], begins=True)
            a.advance("source", advance, "spare")
            return
        if width == self.window.size[1]:  # The lines follow one another.
            height, width, line = 1, height * width, height * line
        for total in totals:
            a.constant(total, 0 if self.result.multiplier else -128 if self.size == 1 else 0x80808080)
        with a.until("source", line, height, "spare"):
            for count in a.rounds(width, 8 if self.halves else 4, "left"):
                self._taps(a, totals, range(0, count * channels, channels), begins=False)
                a.advance("source", count * channels, "spare")
            a.add("source", line - width * channels, "spare")
        a.add("source", advance - height * line, "spare")

    def _taps(self, a: Writer, totals: list[str], offsets: Sequence[int], begins: bool) -> None:
        if self.isa is Isa.M0:
            for offset, (n, total) in product(offsets, enumerate(totals)):
                value = total if begins and offset == 0 else "spare"
                a(f"ldrb {value}, {a.at('source', offset + n, 'spare')}; sxtb {value}, {value}")
                if value != total and self.result.multiplier:
                    a(f"add {total}, {value}")
                elif value != total:
                    self._limit(a, total, value, "ge")
            return
        load, steps = "ldr" if self.size == 4 else "ldrsb", []
        for offset, (n, total) in product(offsets, enumerate(totals)):
            first, place = begins and offset == 0, offset + n // (1 + self.halves) * self.size
            value = f"<{load} source {place}>"
            if self.halves:
                steps.append(f"{'sxtb16' if first else f'sxtab16 {total},'} {total}, {value}, ror #{8 * (n % 2)}")
            elif first:
                a(f"{load} {total}, {a.at('source', place)}")
            elif self.result.multiplier:
                steps.append(f"add {total}, {value}")
            elif self.size == 4:
                steps.append(f"ssub8 spare, {total}, {value}; sel {total}, {total}, {value}")
            else:
                steps.append(f"cmp {total}, {value}; it lt; movlt {total}, {value}")
        a.with_loads(steps, [each for each in REGISTERS[4:12] if each not in totals])

    def _limit(self, a: Writer, total: str, value: str, kept: str) -> None:
        if self.isa is Isa.M0:
            done = a.label("kept")
            a(f"cmp {total}, {value}; b{kept} {done}; movs {total}, {value}; {done}:")
        else:
            changed = {"ge": "lt", "le": "gt"}[kept]
            a(f"cmp {total}, {value}; it {changed}; mov{changed} {total}, {value}")

    def _averages(self, a: Writer, totals: list[str]) -> None:
        """In Thumb-2. A pair of halves has channels two apart."""
        result = self.result
        a.name(value=8, scale=9)
        a(f"mov scale, #{2 << result.headroom}" * self.halves)
        for n in range(len(totals) * (1 + self.halves)):
            if self.halves:
                a(f"{('smlabb', 'smlatb')[n // 2 % 2]} value, {totals[n // 4 * 2 + n % 2]}, scale, bias")
            else:
                a(f"add value, bias, {totals[n]}, lsl #{1 + result.headroom}")
            a(finishing.rescaled(self.isa, result, "value", shift=f"#{-result.shift}"), f"strb value, [results, #{n}]")

    def _finish(self, a: Writer, totals: list[str]) -> None:
        result = self.result
        if result.multiplier:  # RESCALE needs their registers.
            a.name(**RESCALE_OPERANDS)
            a(*(f"mov {HIGH[n]}, {total}" for n, total in enumerate(totals)))
        for n, total in enumerate(totals):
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
