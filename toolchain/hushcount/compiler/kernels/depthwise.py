"""Depthwise convolution: one channel at a time, with the sums of several outputs along a row in registers.

The sums are plain 32-bit ones.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product

import numpy as np

from hushcount.boards import FlashTiming
from hushcount.compiler.fixedpoint import Integers, pack_bytes, padded, round_up
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import HIGH, REGISTERS, Isa, Writer, register_list, staged_table, staging
from hushcount.compiler.kernels.finishing import CommonShift
from hushcount.compiler.kernels.im2col import Band, BandLayout, Im2colStage, bands, fastest_and_leanest
from hushcount.compiler.ops.convolution import Depthwise
from hushcount.compiler.ops.copies import LOOP_BYTES, repeated
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine, Stage

_MAX_PRODUCTS = 512  # Each is written out.
_MAX_PLANES = 32
_HELD = 3  # weights in registers


def offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, Depthwise) and step.fast_rescale_is_exact:
        groups = range(1, min(6, _MAX_PRODUCTS // step.window.taps) + 1)
        ways = partial(bands, step.window, step.inputs, step.channels, groups)
        yield from fastest_and_leanest(lambda lean: (DepthwiseRow(isa, step, band) for band in ways(lean=lean)))


def smlad_offers(step: Step, known: list[Bounds], flash: FlashTiming) -> Iterator[Stage]:
    """The fastest with its table in flash and, where that waits, in RAM."""
    if not isinstance(step, Depthwise) or not step.fast_rescale_is_exact or step.window.taps > _MAX_PRODUCTS:
        return
    inputs, shift = step.inputs, CommonShift.of(step)
    groups = range(1, min(6, _MAX_PRODUCTS // step.window.taps) + 1)[-3:]
    groups = groups if max(step.window.out) >= groups[0] else range(1, groups[0])

    def stages(staged: bool, lean: bool) -> Iterator[DepthwiseSmlad]:
        most = _MAX_PLANES // (4 if lean else 1)
        for taken in [count for count in range(1, most + 1) if inputs % count == 0][-3:]:
            for band in bands(step.window, inputs, step.channels, groups, BandLayout.PLANES, taken, lean):
                yield DepthwiseSmlad(step, band, shift, flash, staged)

    for staged in [False, True][: 1 + bool(flash.wait_states)]:
        yield from fastest_and_leanest(partial(stages, staged))


class DepthwiseSmlad(Im2colStage):
    """On the M4. Each channel has a plane of the band, so a word holds two taps. It takes a few channels at a time.

    The table has for each channel: a word for each two weights that meet a word of inputs; the bias; and a row of
    CommonShift, or else the multiplier and the shift. Weights and bias are scaled as the rescaling takes its sums.
    With a depth multiplier, the step to the next input follows.
    """

    layer: Depthwise
    counts_waits = True

    def __init__(
        self, layer: Depthwise, band: Band, shift: CommonShift | None, flash: FlashTiming, staged: bool
    ) -> None:
        self.shift, self.staged, taps = shift, staged, layer.window.taps
        self.pitch = band.source_step // 2  # inputs from one output's window to the next
        self.firsts = range(0, taps, 1 if self.pitch % 2 and band.group > 1 else 2)  # the tap that begins each word
        self.row_words = len(self.firsts) + 1 + (shift.rows.shape[1] if shift else 2) + (layer.depth_multiplier > 1)
        self.passes, self.outputs = layer.inputs // band.channels, band.channels * layer.depth_multiplier
        self.kernel_words = self.outputs * self.row_words * staged
        super().__init__(Isa.M4, band, layer, layer.pad_value)
        signed, group = layer.low < layer.zero_point, band.group
        loads = self.row_words + min(group * (taps + 1), (group - 1) * self.pitch + taps + 1) / 2
        channel = 1.25 * loads + group * ((taps + 1) // 2 + (3 + 2 * signed if shift else 5 + signed)) + 12
        self.cycles = self.passes * (band.cycles(Isa.M4, flash) + band.groups * (20 + self.outputs * channel))
        words = layer.channels * self.row_words
        self.cycles += words * (2.7 + flash.wait_states if staged else flash.wait_states * band.groups)

    @property
    def table_bytes(self) -> int:
        return 4 * self.layer.channels * self.row_words

    @cached_property
    def table(self) -> Integers:
        """A word that begins with the last tap ends with the first, so one word serves both ends of a window."""
        layer, shift, firsts = self.layer, self.shift, np.array(self.firsts)
        weights = self.band.ordered(layer.weights) * (256 if shift else 2) & 0xFFFF
        columns = [weights[:, firsts] | weights[:, (firsts + 1) % layer.window.taps] << 16]
        columns += [256 * shift.bias, shift.rows] if shift else [2 * layer.bias, layer.multiplier, -layer.shift]
        if layer.depth_multiplier > 1:
            columns.append(self.band.plane_bytes * np.diff(np.arange(layer.channels + 1) // layer.depth_multiplier))
        return np.column_stack(columns).ravel()

    def row(self) -> Routine:
        a, layer, band, taps = Writer(Isa.M4, "depthwise"), self.layer, self.band, self.layer.window.taps
        sums, fields = REGISTERS[-band.group :], [f"<ldr table {4 * n}>" for n in range(self.row_words)]
        bias, *row = fields[len(self.firsts) : self.row_words - (layer.depth_multiplier > 1)]
        # Taps a pitch apart meet the same words of inputs.
        uses = [(tap, output) for output in range(band.group) for tap in range(-(output * self.pitch % 2), taps, 2)]
        steps, begun = [], set()
        for tap, output in sorted(uses, key=lambda use: (use[0] % self.pitch, use)):
            name = "smlatt" if tap < 0 else "smlabb" if tap == taps - 1 else "smlad"
            value, weights = f"<ldr window {2 * (output * self.pitch + tap)}>", fields[self.firsts.index(tap % taps)]
            steps.append(f"{name} {sums[output]}, {value}, {weights}, {sums[output] if output in begun else bias}")
            begun.add(output)
        with band.each_group(a):
            a.name(table_end=3, following=4, spare=5)
            a.constant("table_end", 4 * self.outputs * self.row_words)
            a("add table_end, table; str table_end, $table_end; str results, $result")
            top = a.here("channel")
            a.with_loads(steps, REGISTERS[2 : -band.group])
            held = REGISTERS[5 : 5 + len(row)]
            a(*(f"ldr {each}, {a.at('table', 4 * (len(self.firsts) + 1 + n))}" for n, each in enumerate(held)))
            a("ldr results, $result; ldr table_end, $table_end; adds following, results, #1; str following, $result")
            for output, total in enumerate(sums):
                if self.shift:
                    a(self.shift.applied(layer, total, held, "following"))
                else:
                    a(finishing.rescaled(Isa.M4, layer, total, *held))
                a(f"strb {total}, {a.at('results', output * band.result_step)}")
            a.advance("results", None)
            a.advance("table", 4 * self.row_words)
            a.advance("window", band.plane_bytes * (layer.depth_multiplier == 1))
            a("ldr spare, [table, #-4]; add window, spare" * (layer.depth_multiplier > 1))
            a(f"cmp table, table_end; bne {top}")
        return a.finished()

    @cached_property
    def routines(self) -> tuple[Routine, ...]:  # type: ignore[override]
        return (*super().routines, *([staging()] if self.staged else []))

    @cached_property
    def flash_bytes(self) -> int:  # type: ignore[override]
        return super().flash_bytes + LOOP_BYTES * (self.passes > 1) + C_CALL_BYTES * self.staged

    def code(self, name: str, at: Buffers) -> Code:
        words = self.outputs * self.row_words
        axis = self.passes, self.band.channels, self.outputs, words
        head, (source, result, table) = repeated([axis], [at.source, at.result, f"{name}_table"])
        declared, calls, table = staged_table(table, words, at.scratch) if self.staged else ([], [], table)
        calls += self._calls(name, Buffers((source,), result, at.scratch), table)
        return Code([*self._tables(name), *declared], [f"{head}{', '.join(call[:-1] for call in calls)};"])


class DepthwiseRow(Im2colStage):
    """Each input is loaded once for up to three weights of a row of the kernel.

    The table has for each channel: its weights, row by row; on the M0 the bias and a row of RescaleEstimate, and
    elsewhere twice the bias, the multiplier and the shift; and with a depth multiplier, the step to the next input.
    """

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
