"""Depthwise convolution: one channel at a time, with the sums of several outputs along a row in registers.

Each input is loaded once for up to three weights of a row of the kernel. The sums are plain 32-bit ones.
The table has for each channel: its weights, row by row; on the M0 the bias and a row of RescaleEstimate, and
elsewhere twice the bias, the multiplier and the shift; and with a depth multiplier, the step to the next input.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from hushcount.compiler.fixedpoint import Integers, pack_bytes, padded, round_up
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import HIGH, REGISTERS, Isa, Writer, register_list
from hushcount.compiler.kernels.im2col import Band, Im2colStage, bands
from hushcount.compiler.ops.convolution import Depthwise
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import Routine, Stage

_MAX_PRODUCTS = 512  # Each is written out.
_HELD = 3  # weights in registers


def offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, Depthwise) and step.fast_rescale_is_exact:
        groups = range(1, min(6, _MAX_PRODUCTS // step.window.taps) + 1)
        stages = [DepthwiseRow(isa, step, band) for band in bands(step.window, step.inputs, step.channels, groups)]
        yield from sorted(stages, key=lambda stage: stage.cycles)[:1]


class DepthwiseRow(Im2colStage):
    layer: Depthwise

    def __init__(self, isa: Isa, layer: Depthwise, band: Band) -> None:
        super().__init__(isa, band, layer, layer.pad_value)
        self.sums = HIGH[::-1][: band.group]  # lr is finished first, as the M0's exact path needs it.
        taps = range(band.along.kernel)
        self.pieces = [taps[first : first + _HELD] for first in taps[::_HELD]]
        loads = band.down.kernel * sum(len(self._uses(piece)) for piece in self.pieces)
        term, load, output, rest = {Isa.M0: (3, 2, 12, 40), Isa.M3: (2, 1.35, 9, 22), Isa.M4: (1, 1.35, 6, 22)}[isa]
        block = layer.window.taps * (term * band.group + 1.4) + load * loads + output * band.group + rest
        self.cycles = band.cycles(isa) + band.groups * (30 + layer.channels * block)

    def _uses(self, taps: range) -> dict[int, list[tuple[int, int]]]:
        """For each column of the band, in order, the outputs that read it and with which of the taps."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in range(self.band.group):
            for tap in taps:
                uses.setdefault(output * self.band.along.step + tap, []).append((output, tap))
        return dict(sorted(uses.items()))

    @cached_property
    def table(self) -> Integers:
        layer = self.layer
        weights = (layer.weights.swapaxes(1, 2) if self.band.turned else layer.weights).reshape(layer.channels, -1)
        if self.isa is Isa.M0:
            columns = [weights, layer.bias - self.estimate.origins, self.estimate.rows]
        else:
            columns = [pack_bytes(padded(weights, 1, 4)), 2 * layer.bias, layer.multiplier, -layer.shift]
        if layer.depth_multiplier > 1:
            columns.append(np.diff(np.arange(layer.channels + 1) // layer.depth_multiplier))
        return np.column_stack(columns).ravel()

    def row(self) -> Routine:
        a, layer = Writer(self.isa, "depthwise"), self.layer
        exactly, row_bytes = a.label("exactly"), 4 * len(self.table) // layer.channels
        with self.band.each_group(a):
            a.name(temp=3)
            a("str results, $result")
            with a.until("table", row_bytes, layer.channels, "temp"):
                if self.isa is Isa.M0:
                    self._channel_m0(a, exactly)
                else:
                    self._channel(a)
                a("ldm table!, {temp}; adds window, temp" if layer.depth_multiplier > 1 else "adds window, #1")
        if self.isa is Isa.M0:
            finishing.exact_path(a, layer, exactly)
        return a.finished()

    def _channel(self, a: Writer) -> None:
        """`window` is at the channel's first input, and `table` at its row."""
        layer, band, steps, begun = self.layer, self.band, [], set()
        for line, piece in product(range(band.down.kernel), self.pieces):
            for column, uses in self._uses(piece).items():
                value = f"<ldrsb window {column * band.column_bytes + line * band.pixel_bytes}>"
                for output, tap in uses:
                    total, factors = self.sums[output], f"<ldrsb table {line * band.along.kernel + tap}>, {value}"
                    steps.append(f"mla {total}, {factors}, {total}" if output in begun else f"mul {total}, {factors}")
                    begun.add(output)
        a.with_loads(steps, [each for each in REGISTERS[2:] if each not in self.sums])
        a.advance("window", 0)

        skips, first = finishing.skips_negatives(self.isa, layer), round_up(layer.window.taps, 4)
        a.name(bias=3, multiplier=4, shift=5, spare=6, following=7, lowest=7)
        a(f"ldr results, $result; ldr bias, [table, #{first}]; ldr multiplier, [table, #{first + 4}]")
        a(f"ldr shift, [table, #{first + 8}]; adds following, results, #1; str following, $result")
        a(f"movs lowest, #{layer.low & 0xFF}" * skips)
        for output, total in enumerate(self.sums):
            place, done = a.at("results", output * band.result_step), a.label("rescaled")
            a(f"adds {total}, bias, {total}, lsl #1", f"strb lowest, {place}; bmi {done}" * skips)
            a(finishing.rescaled(self.isa, layer, total), f"strb {total}, {place}; {done}:")
        a.advance("results", None)
        a.advance("table", first + 12)

    def _channel_m0(self, a: Writer, exactly: str) -> None:
        """LDRSB needs an index, so `pitch` holds the bytes between columns, and `window` stays that far behind."""
        band, begun, weights = self.band, set(), REGISTERS[2 : 2 + _HELD]
        a.name(value=5, copy=6, pitch=7)
        a("str window, $input")
        a.constant("pitch", place := band.column_bytes)
        for line, piece in product(range(band.down.kernel), self.pieces):
            a(f"ldm table!, {register_list(weights[: len(piece)])}")
            for column, uses in self._uses(piece).items():
                distance = column * band.column_bytes + line * band.pixel_bytes - place
                if abs(distance) == band.column_bytes:
                    a(f"{'adds' if distance > 0 else 'subs'} window, pitch")
                else:
                    a.add("window", distance, "copy")
                place += distance
                a("ldrsb value, [window, pitch]")
                for output, tap in uses:
                    term = "value" if (output, tap) == uses[-1] else "copy"
                    a("movs copy, value" * (term == "copy"), f"muls {term}, {weights[piece.index(tap)]}")
                    a(f"{'add' if output in begun else 'mov'} {self.sums[output]}, {term}")
                    begun.add(output)

        a.name(**finishing.ESTIMATE_OPERANDS, bias=0, factor=3)
        a("ldr results, $result; adds temp, results, #1; str temp, $result")
        a("ldm table!, {bias, factor, limit}; adds table, #8")
        a.constant("error_mask", self.estimate.error_mask)
        for output, total in enumerate(self.sums):
            difference = f"mov excess, {total}; adds excess, bias"
            finishing.estimated(a, self.layer, difference, "movs output, factor", -16, exactly)
            if band.result_step > 255 and output:  # So many additions would put the exact path out of a branch's reach.
                a.add("results", band.result_step, "excess")
                a("strb output, [results, #0]")
                a.place_out_of_line()
            else:
                a(f"strb output, {a.at('results', output * band.result_step)}")
        a.advance("results", None)
        a("ldr window, $input")
