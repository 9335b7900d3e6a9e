"""Sparse convolution over im2col, for the M0 and M3: it lists the inputs that are not zero, and sums their weights.

For each pixel it lists up to 256 inputs at a time, as words of (step, value): the step is how far to move the pointer
into the weights. Each block of outputs then walks the list with its sums packed into registers as lanes (see
hc_mlp_thumb.h), and adds them to 32-bit sums in the scratch. A step of -1 sets the carry, and marks the end or a cut.

An input's weights are made unsigned by adding its `lift`, after which the largest is its `span`. Narrow lanes have 16
bits, so the list is cut into chunks before Σ value × span reaches 2^16, or for signed values before either side reaches
2^15. With too many cuts, wide lanes run instead, whose 24 bits hold a whole list. If zeros are unlikely too, no list.

At stride 1 it can slide. It then lists only the inputs under one column of the kernel, and has outputs for every
column of weights. The sums move down by one column's worth as they are added to, and the biases fill in behind them.

The table: the biases; each channel's rescaling; then for each part of the inputs their heading, `span << 16 | lift`,
if lanes can be narrow, and for each block of outputs every input's lifted weights.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from hushcount.compiler.fixedpoint import Integers, padded, round_up
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import (
    FIFTH_ARGUMENT,
    HIGH,
    LANES,
    LR,
    REGISTERS,
    Isa,
    Writer,
    four_weights,
    in_blocks,
    register_list,
)
from hushcount.compiler.kernels.dense import LIVE_SHARE, lanes
from hushcount.compiler.kernels.im2col import Band, Im2colStage, bands, fastest_and_leanest, window_of
from hushcount.compiler.ops.convolution import Convolution, SlidingWindow
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.step import Bounds, ConvOrDense, Step
from hushcount.compiler.stage import Buffers, Code, Routine, Stage

_IMAGE_CHANNELS = 3  # An input of no more is taken for an image, whose values are too large for narrow lanes.
_WIDE_CAPACITY = 256  # inputs, if each is a byte; half as many if each is a signed difference of bytes
_MAX_SLIDING_TAPS = 32
_INPUTS_FOR_A_CUT = 8  # With more cuts than this allows, wide lanes are faster.
_DENSE_LIVE_SHARE = 0.8  # assumed, with no ReLU
_SMALL_SPAN, _MANY_OUTPUTS = 100, 32  # Signed values repay narrow lanes only within these.


def offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, ConvOrDense) and step.fast_rescale_is_exact:
        window, _ = window_of(step, known[0])

        def stages(lean: bool) -> list[SparseConv]:
            ways = [(band, False) for band in bands(window, step.inputs, step.channels, groups=[1], lean=lean)]
            ways += [(band, True) for band, _ in ways if band.along.step == 1 < band.along.kernel <= _MAX_SLIDING_TAPS]
            found = [SparseConv(isa, step, known[0], *way, lists) for way in ways for lists in (True, False)]
            # Dense layers have better kernels for wide lanes.
            return [stage for stage in found if stage.narrow or isinstance(step, Convolution)]

        yield from fastest_and_leanest(stages)


def sum_offers(isa: Isa, layer: Dense, known: Bounds) -> Iterator[Stage]:
    if (stage := SparseConvSums(isa, layer, known)).narrow:
        yield stage


def _suits_narrow_lanes(layer: ConvOrDense, known: Bounds, zero_point: int) -> bool:
    if known.floor >= zero_point:
        return known.rectified and layer.inputs > _IMAGE_CHANNELS
    any_one_fits = np.ptp(np.append(layer.weights, 0)) * (128 + abs(zero_point)) < 1 << 15
    return bool(any_one_fits and np.ptp(layer.matrix, axis=0).mean() < _SMALL_SPAN and layer.channels >= _MANY_OUTPUTS)


class SparseConv(Im2colStage):
    def __init__(
        self, isa: Isa, layer: ConvOrDense, known: Bounds, band: Band, sliding: bool, lists: bool = True
    ) -> None:
        window, zero_point = window_of(layer, known)
        self.taps = band.along.kernel if sliding else 1
        self.inputs = layer.matrix.shape[1] // self.taps
        self.narrow = _suits_narrow_lanes(layer, known, zero_point)
        self.lists = lists or self.narrow or self.inputs > _WIDE_CAPACITY
        self.zero = zero_point if self.lists else 0  # what is taken from each input
        self.signed = known.floor < self.zero or not self.lists

        self.channels = round_up(layer.channels, 4)
        self.sums = self.taps * self.channels
        self.block = min(self.sums, 16 if self.narrow else 8)  # its outputs, and so the bytes of each input's weights
        longest = 6 if self.signed and self.narrow else 9  # for the reach of the M0's branches
        self.unroll = max(size for size in range(1, longest + 1) if self.inputs % size == 0)
        capacity = _WIDE_CAPACITY // 2 if self.signed else _WIDE_CAPACITY
        self.parts = -(-self.inputs // (capacity - capacity % self.unroll)) if self.lists else 1
        self.part = round_up(-(-self.inputs // self.parts), self.unroll)
        self.most_cuts = self.narrow * (self.part // _INPUTS_FOR_A_CUT + 1)

        self.kernel_words = self.sums + self.channels + 2 * (self.part + self.most_cuts + 2) * self.lists
        super().__init__(isa, band, layer, zero_point)
        self.frame_bytes += 4 * self.taps
        column = self._column_cycles()
        self.cycles = band.cycles(isa) + band.calls * (3 * self.channels + (self.taps - 1) * column)
        self.cycles += window.pixels * (column + 30 + 13 * layer.channels)

    def _column_cycles(self) -> float:
        """Of listing and summing once."""
        m0, blocks = self.isa is Isa.M0, -(-self.sums // self.block)
        weight, emptying = ((1.6, 7) if m0 else (1.55, 4.5)) if self.narrow else (2.25, 9 if m0 else 6.3)
        if not self.lists:
            each_input = 4 + 4 * blocks if m0 else 2.5 + 1.8 * blocks
            return 40 + 25 * blocks + self.inputs * (each_input + weight * self.sums) + emptying * self.sums
        rectified = self.narrow and not self.signed
        live = self.inputs * (LIVE_SHARE if rectified else _DENSE_LIVE_SHARE * self.band.inside_share)
        chunks = self.parts + self.narrow * live / 12
        walking = blocks * (20 * self.parts + 6 * live + 22 * chunks) + self.sums * (weight * live + emptying * chunks)
        return 100 * self.parts + 7 * (self.inputs + live) + walking

    @cached_property
    def table(self) -> Integers:
        layer = self.layer
        bias, rows = layer.bias_above(self.zero), np.column_stack([layer.multiplier, -layer.shift])
        if self.gives_sums:
            rows = rows[:0]
        elif self.isa is Isa.M0:
            bias, rows = bias - self.estimate.origins, self.estimate.rows
        # The last column of the kernel completes a sum, so its outputs come first.
        by_tap = padded(self.band.ordered(layer.weights), 4, 1).reshape(self.channels, self.taps, -1)[:, ::-1]
        weights = padded(by_tap.swapaxes(0, 1).reshape(self.sums, -1), self.block, self.parts * self.part)
        lift = -weights.min(axis=0).clip(max=0) if self.narrow else np.full(weights.shape[1], 128)
        weights = weights + lift
        headings = weights.max(axis=0).clip(min=lift) << 16 | lift
        items = [padded(bias, 4), rows.ravel()]
        for first in range(0, weights.shape[1], self.part):
            part = slice(first, first + self.part)
            items += [headings[part]] * self.narrow
            items.append(lanes(weights[:, part].reshape(-1, self.block, self.part).swapaxes(1, 2)).ravel())
        return np.concatenate(items)

    def row(self) -> Routine:
        """The scratch has the sums, a copy of the biases, and the list. `$offset` is what the lifts add to each sum."""
        a, m0, biases = Writer(self.isa, "listed"), self.isa is Isa.M0, register_list(REGISTERS[4:8])
        exactly, summed, wide = a.label("exactly"), a.label("summed"), a.label("wide")
        a.name(window=0, results=1, table=2, columns=3, scratch=1, left=3, spare=4)
        a(f"str window, $window; str results, $results; adds columns, #{self.taps - 1}; str columns, $columns")
        a("adds scratch, #4" if self.gives_sums else f"ldr scratch, {FIFTH_ARGUMENT}", "str scratch, $scratch")
        a.add("scratch", 4 * self.sums, "spare")
        for _ in a.rounds(self.channels, 4, "left"):
            a(f"ldm table!, {biases}; stm scratch!, {biases}")
        a(f"ldr scratch, {FIFTH_ARGUMENT}" * self.gives_sums, "str scratch, $list; str table, $rescaling")
        a.add("table", self.layer.channels * (0 if self.gives_sums else 16 if m0 else 8), "spare")
        a("str table, $first_part", f"movs left, #{self.taps - 1}; str left, $unready" * (self.taps > 1))

        column = a.here("column")
        a.name(inputs=0, part=1, temp=2)
        a.constant("temp", 4 * self.channels)
        a("str temp, $slide; movs temp, #0; str temp, $offset; ldr part, $first_part")
        part = a.here("part")
        a("str inputs, $inputs; str part, $part")
        if self.narrow:
            cut = a.label("cut")
            self._list(a, cut)
            self._blocks(a, narrow=True)
            a(f"{'bl' if m0 else 'b'} {summed}")  # The M0's B may not reach.
            self._cut(a, cut, wide)
            a(f"{wide}:; ldr inputs, $inputs; ldr part, $part")
        if self.lists:
            self._list(a, None)
        else:
            self._total(a)
        self._blocks(a, narrow=False)
        a(f"{summed}:")
        if self.parts > 1:
            a("movs temp, #0; str temp, $slide; ldr inputs, $inputs; ldr part, $part; ldr temp, $window")
            a.add("part", self.part * (4 * self.narrow + round_up(self.sums, self.block)), "spare")
            a.add("inputs", self.part, "spare")
            a.add("temp", self.inputs, "spare")
            a("subs temp, inputs")
            a.loop_back("gt", part)

        a.name(offset=3, waiting=0)
        a("ldr offset, $offset")
        if self.gives_sums:
            a("ldr results, $results; str offset, [results, #0]; RETURN FRAME")
            return a.finished()
        ready, unready = a.label("ready"), a.label("unready")
        if self.taps > 1:
            self._slide_offsets(a)
            a(f"ldr waiting, $unready; subs waiting, #1; bmi {ready}; str waiting, $unready; b {unready}; {ready}:")
        self._finish(a, exactly)
        a(f"{unready}:; ldr window, $window; ldr columns, $columns")
        a.add("window", self.band.source_step, "temp")
        a("str window, $window; subs columns, #1; str columns, $columns")
        a.loop_back("ne", column)
        a("RETURN FRAME")
        if m0:
            finishing.exact_path(a, self.layer, exactly)
        return a.finished()

    def _list(self, a: Writer, cut: str | None) -> None:
        """For narrow lanes if there is a way to `cut`.

        `total` is the chunk's Σ value × heading, and `lifts` is Σ value × lift over earlier chunks. For signed values,
        the halves of `total` have the positive and the negative Σ value × span, and `lifts` covers every chunk.
        """
        a.name(inputs=0, headings=1, step=2, entry=3, value=4, spare=4, load=5, other=5, mask=6, total=7)
        a.name(end=8, first_step=9, lifts=10, cuts_left=11)
        a.constant("spare", self.part)
        a("adds spare, inputs")
        if self.parts * self.part > self.inputs:
            inside = a.label("inside")
            a("ldr other, $window")
            a.add("other", self.inputs, "mask")
            a(f"cmp spare, other; bls {inside}; movs spare, other; {inside}:")
        a("mov end, spare; ldr entry, $list; movs step, #0; movs total, #0")
        a.constant("mask", 128 if self.zero == -128 else 0x80008000 * (cut is not None))
        if self.isa is Isa.M0:  # Its loads move the pointer.
            a.constant("spare", -min(self.block, 16 if cut else 8))
            a("mov first_step, spare")
        if cut:
            a(f"mov lifts, step; movs spare, #{self.most_cuts}; mov cuts_left, spare")
        top = a.here("list")
        for n in range(self.unroll):
            zero, append = a.label("zero"), a.label("append")
            centre = f"sxtb value, value; {'subs' if self.zero > 0 else 'adds'} value, #{abs(self.zero)}"
            a(f"ldrb value, [inputs, #{n}]", "eors value, mask" if self.zero == -128 else centre, f"beq {zero}")
            lift, span = (f"ldrh load, [headings, #{4 * n + half}]; muls load, value" for half in (0, 2))
            if cut:
                full = a.out_of_line("full", f"bl {cut}; b {append}")
                if self.signed:
                    negative = a.label("negative")
                    a(f"{lift}; add lifts, load; {span}; bmi {negative}; lsls load, #16; negs load, load")
                    a(f"{negative}:; subs total, load; tst total, mask; bne {full}")
                else:
                    a(f"ldr load, [headings, #{4 * n}]; muls load, value; adds total, load; bcs {full}")
            else:
                a(f"{lift}; adds total, load" if self.narrow else "adds total, value")
            restart = "mov step, first_step" if self.isa is Isa.M0 else "movs step, #0"
            a(f"{append}:; stm entry!, {{step, value}}; {restart}; {zero}:; adds step, #{self.block}")
        a(f"adds inputs, #{self.unroll}", f"adds headings, #{4 * self.unroll}" * self.narrow)
        if self.part > self.unroll:
            a("cmp inputs, end")
            a.loop_back("ne", top)
        a.place_out_of_line()

        some = a.label("some")
        if cut and self.signed:  # Each chunk's lanes are raised by 2^15.
            a(f"mov spare, cuts_left; movs other, #{self.most_cuts + 1}; subs other, spare")
            a("lsls total, other, #15; add total, lifts")
        elif cut:
            a("uxth total, total; add total, lifts")
        elif not self.narrow:
            a("lsls total, #7")
        a("ldr spare, $offset; ldr other, $list; ldr part, $part; adds spare, total; str spare, $offset")
        # An empty list gets an entry that adds nothing.
        a(f"movs step, #0; movs value, #0; cmp entry, other; bne {some}; stm entry!, {{step, value}}")
        a(f"{some}:; subs step, #1; stm entry!, {{step, value}}; str entry, $list_end")
        a.add("part", 4 * self.part * self.narrow, "spare")
        a("str part, $block")

    def _total(self, a: Writer) -> None:
        """With no list, every weight is lifted by 128."""
        a.name(left=3, value=4, total=7)
        a("str part, $block; movs total, #0")
        for count in a.rounds(self.inputs, 9, "left"):
            if self.isa is Isa.M0:
                a(*(f"ldrb value, [inputs, #{n}]; sxtb value, value; adds total, value" for n in range(count)))
            else:
                a.with_loads([f"add total, <ldrsb inputs {n}>" for n in range(count)], REGISTERS[4:7] + HIGH)
            a(f"adds inputs, #{count}")
        a("lsls total, #7; str total, $offset")

    def _cut(self, a: Writer, label: str, wide: str) -> None:
        """The subroutine by which `_list` ends a chunk before an entry. The next step undoes the mark's."""
        a.name(mark=7)
        a(f"{label}:", "negs load, load" if self.signed else "subs total, load; uxth total, total; add lifts, total")
        a("movs mark, #0; subs mark, #1; str mark, [entry, #0]; adds entry, #8")
        a(f"add mark, cuts_left; mov cuts_left, mark; cmp mark, #0; bmi {wide}; adds step, #1; movs total, load; bx lr")

    def _blocks(self, a: Writer, narrow: bool) -> None:
        """The macros that store lanes add them to the sums at `start`, and write at `sums`."""
        m0, size = self.isa is Isa.M0, min(self.block, 16 if narrow else 8)
        start, sums, entries, weights = (0, 1, 0, 3) if m0 else (4, 5, 5, 4)
        a.name(start=start, sums=sums, entries=entries, weights=weights, following=0, distance=1, temp=2)
        halves = size < self.block  # Wide lanes take a narrow block in two halves.
        a("movs temp, #8; str temp, $to_next_block" * halves, "ldr sums, $scratch")
        for outputs, count in in_blocks(self.sums, size):
            with a.until("sums", 4 * outputs, count, "temp"):
                a("ldr weights, $block; ldr temp, $slide; str sums, $sums; adds temp, sums; str temp, $start")
                if self.sums > size:
                    a.constant("temp", self.part * self.block)
                    if halves:
                        a("ldr distance, $to_next_block; subs temp, distance; str temp, $to_next_block")
                    a("movs temp, distance" * halves, "adds temp, weights; str temp, $block")
                a(f"ldr entries, ${'list' if self.lists else 'inputs'}")
                chunk = a.here("chunk")
                if self.lists:
                    unroll = 4 if outputs == size and narrow == self.narrow else 2
                    self._sum_list(a, narrow, outputs // 4, size - outputs, unroll)
                else:
                    self._sum_all(a, outputs // 4)
                if narrow:
                    a("" if m0 else "adds entries, #4; str weights, $weights", "str entries, $entries")
                a("ldr start, $start; ldr sums, $sums")
                self._store_lanes(a, narrow, outputs // 4)
                if narrow:
                    done = a.label("done")
                    a(f"ldr following, $entries; ldr temp, $list_end; cmp following, temp; beq {done}")
                    a(f"subs sums, #{4 * outputs}; str sums, $start")
                    a("" if m0 else "mov entries, following; ldr weights, $weights", f"b {chunk}; {done}:")

    def _sum_list(self, a: Writer, narrow: bool, count: int, unread: int, unroll: int) -> None:
        """One chunk. Of each input's weights, `count` words are read and `unread` bytes are passed over."""
        m0, marked = self.isa is Isa.M0, a.label("marked")
        a.name(jump=1, factor=2 if m0 else 3, even=1, odd=4, swapped=5, first_jump=0, early_jump=LR)
        fetch = "ldm entries!, {jump, factor}; adds weights, jump"

        def entry_m0(first: bool) -> None:
            combine = "mov" if first else "add"
            for word in range(count):
                four = ("even", "odd")[word % 2]
                if word % 2 == 0:
                    a("ldm weights!, {even, odd}" if word + 1 < count else "ldm weights!, {even}")
                if narrow:
                    a(f"rev16 swapped, {four}; muls {four}, factor; muls swapped, factor")
                    a(f"{combine} {LANES[2 * word]}, {four}; {combine} {LANES[2 * word + 1]}, swapped")
                else:
                    a(f"WIDE_FOUR {four}, factor, {combine}, {_three(HIGH, word)}")
            a.add("weights", unread)
            a(fetch)

        def entry_m3(first: bool) -> None:
            """`entries` is at a value, and the next step is loaded with the weights."""
            fours = REGISTERS[:3]
            a("ldr factor, [entries], #8", *(f"ldr {fours[n]}, [weights, #{4 * n}]" for n in range(min(count, 3))))
            a("ldr early_jump, [entries, #-4]; adds weights, early_jump" * (count < 4))
            for word in range(count):
                if count == 4 and word == 2:  # Only now are there registers for the rest.
                    a(f"ldr {fours[0]}, [weights, #12]; ldr jump, [entries, #-4]; adds weights, jump")
                a(four_weights(word, fours[word % 3], "factor", narrow, first))

        entry = entry_m0 if m0 else entry_m3
        a(fetch if m0 else "ldr first_jump, [entries], #4; add weights, first_jump")
        entry(first=True)
        a(f"bcs {marked}")
        top = a.here("entries")
        for left in reversed(range(unroll)):
            entry(first=False)
            a(f"bcs {marked}" if left else f"bcc {top}")
        a(f"{marked}:")

    def _sum_all(self, a: Writer, count: int) -> None:
        """Wide lanes with no list: `entries` walks the band itself."""
        a.name(even=1, factor=2, odd=4, left=5 if self.isa is Isa.M0 else LR)

        def columns(size: int, first: bool) -> None:
            steps = []
            for n, word in product(range(size), range(count)):
                if self.isa > Isa.M0:
                    four = f"<ldr weights {self.block * n + 4 * word}>"
                    steps.append(four_weights(word, four, f"<ldrsb entries {n}>", False, first))
                    continue
                if word == 0:
                    a(f"ldrb factor, [entries, #{n}]; sxtb factor, factor")
                    a("ldm weights!, {even, odd}" if self.block > 4 else "ldm weights!, {even}")
                a(f"WIDE_FOUR {('even', 'odd')[word]}, factor, {'mov' if first else 'add'}, {_three(HIGH, word)}")
            a.with_loads(steps, [*REGISTERS[:4], REGISTERS[12]])
            a(f"adds entries, #{size}", f"adds weights, #{self.block * size}" * bool(steps))

        columns(1, first=True)
        for size in a.rounds(self.inputs - 1, 9 if self.inputs <= 10 else 6, "left"):
            columns(size, first=False)

    def _store_lanes(self, a: Writer, narrow: bool, count: int) -> None:
        """Add the lanes to the sums, and leave `sums` at their end."""
        m0 = self.isa is Isa.M0
        if narrow and self.signed:
            a.constant("temp", 0x01010101 << 15 & 0xFFFFFFFF)
            a(*(f"add {total}, temp" for total in LANES[: 2 * count]))
        for word in range(count):
            plain, swapped = LANES[2 * word : 2 * word + 2]
            if narrow and m0:  # STORE_FOUR takes the first two lanes.
                a(f"mov {LANES[0]}, {plain}; mov {LANES[1]}, {swapped}" * (word > 0), "STORE_FOUR")
            elif narrow:
                a(f"STORE_FOUR_AT -, {plain}, {swapped}, {16 * word}")
            elif m0:
                a(f"WIDE_STORE {_three(HIGH, word)}" + ", asrs" * self.signed)
            else:
                a(f"STORE_FOUR_WIDE {_three(LANES, word)}" + ", asr, sbfx" * self.signed)
        a(f"adds sums, #{16 * count}" * (narrow and not m0))

    def _slide_offsets(self, a: Writer) -> None:
        """The lifts add the same to all the sums of a column. This leaves in `offset` that of the completed sums."""
        slots = [a.slot(f"offset {tap}") for tap in range(self.taps - 1)]
        a.name(earlier=0, latest=2)
        a(f"movs latest, offset; ldr earlier, {slots[0]}; adds offset, earlier")
        a(*(f"ldr earlier, {later}; adds earlier, latest; str earlier, {slot}" for slot, later in pairwise(slots)))
        a(f"str latest, {slots[-1]}")

    def _finish(self, a: Writer, exactly: str) -> None:
        layer, m0, totals = self.layer, self.isa is Isa.M0, REGISTERS[4:8]
        a.name(**finishing.ESTIMATE_OPERANDS, sums=0, results=2, temp=4, multiplier=8, shift=9, spare=10, lowest=11)
        difference = "ldm sums!, {excess}; subs excess, offset"
        a("ldr sums, $scratch; ldr table, $rescaling; ldr results, $results")
        if m0:
            a.constant("error_mask", self.estimate.error_mask)
        else:
            a(f"lsls offset, #1; negs offset, offset; mov lowest, #{layer.low & 0xFF}")
        for count, passes in in_blocks(layer.channels, 4):
            with a.until("results", count, passes, "temp"):
                a("" if m0 else f"ldm sums!, {register_list(totals[:count])}")
                for n, total in enumerate(totals[:count]):
                    if m0:
                        factor = f"ldr output, [table, #{16 * n}]; ldr limit, [table, #{16 * n + 4}]"
                        finishing.estimated(a, layer, difference, factor, 16 * n, exactly)
                        a(f"strb output, [results, #{n}]")
                        continue
                    done = a.label("rescaled")
                    a(f"adds {total}, offset, {total}, lsl #1")
                    a(f"strb lowest, [results, #{n}]; bmi {done}" * finishing.skips_negatives(self.isa, layer))
                    a(f"ldr multiplier, [table, #{8 * n}]; ldr shift, [table, #{8 * n + 4}]")
                    a(finishing.rescaled(self.isa, layer, total), f"strb {total}, [results, #{n}]; {done}:")
                a(f"adds table, #{count * (16 if m0 else 8)}; adds results, #{count}")
        a.add("results", self.band.result_step - layer.channels, "temp")
        a("str results, $results")


def _three(lanes: list[str], word: int) -> str:
    """The wide lanes of a word of weights, as a macro's arguments."""
    return ", ".join(lanes[3 * word : 3 * word + 3])


class SparseConvSums(SparseConv):
    """A dense layer that leaves its sums, after their offset, for a sparse kernel to rescale."""

    gives_sums = True

    def __init__(self, isa: Isa, layer: Dense, known: Bounds) -> None:
        band = Band(SlidingWindow.pointwise(1), layer.inputs, layer.outputs, turned=False, group=1)
        super().__init__(isa, layer, known, band, sliding=False)
        self.result_words = 1 + 2 * self.channels
        self.scratch_words -= 2 * self.channels
        self.cycles -= 13 * layer.outputs

    def code(self, name: str, at: Buffers) -> Code:
        return super().code(name, at._replace(result=f"(int8_t *){at.result}"))
