"""Convolution and dense layers on the M4, whose SMLAD adds two products of halfwords in one cycle.

A halfword of weights holds `w₀ + 256·w₁`, for two outputs, so its sum is `s₀ + 256·s₁`. Four outputs take the three
halfwords `w₀ + 256·w₁`, `w₁ + 256·w₂` and `w₂ + 256·w₃`. With their sums P, Q and R, `P - 2^8·Q + 2^16·R` is `s₀` in
its low 24 bits, and each sum then gives the next. So every sum must be under 2^23 in size, and no weight may be -128.

Weights are `tripled` if all three are stored, at a byte and a half each. Otherwise they are packed: two instructions
make the second halfword from the others. For that, 128 is added to w₀ so that it borrows nothing from w₁, and 128 times
the sum of the inputs is taken from P.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from hushcount.boards import FlashTiming
from hushcount.compiler.fixedpoint import Integers, padded, round_up
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import LR, REGISTERS, Isa, Writer, register_list
from hushcount.compiler.kernels.finishing import CommonShift
from hushcount.compiler.kernels.im2col import Band, BandLayout, Im2colStage, bands, fastest_and_leanest, window_of
from hushcount.compiler.ops.step import Bounds, ConvOrDense, Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine

ODD_BYTES = 0xFF00FF00
_LOOP_BYTES = 1600  # of products, so that a loop and its rescaling fit a cache of 2 KB
_BYTE_WORTH = 1.2  # the cycles that a byte of unrolled code must save
_STAGED_BYTES = [1 << 16, 10_000, 5000, 2500, 1000]  # the sizes of RAM to offer for weights
_MAX_PASSES = 16
_REACH = 3600  # of an offset, less a loop's own


def suits(layer: ConvOrDense) -> bool:
    return bool(layer.fast_rescale_is_exact and layer.weights.min() > -128)


def coded(weights: Integers) -> Integers:
    """Three halfwords for each four rows of weights, or of biases."""
    fours = weights.reshape(-1, 4, *weights.shape[1:])
    return (fours[:, :3] + 256 * fours[:, 1:]).reshape(-1, *weights.shape[1:])


def coded_words(weights: Integers, tripled: bool) -> Integers:
    """A row of words for each pair of inputs."""
    halves = coded(weights).reshape(-1, 3, weights.shape[1])
    halves[:, 0] += 128 * (not tripled)
    halves = halves[:, :: 2 - tripled].reshape(-1, weights.shape[1]) & 0xFFFF
    return (halves[:, 0::2] | halves[:, 1::2] << 16).T


def middle(result: str, first: str, last: str) -> str:
    """The second word of packed weights. It needs ODD_BYTES in a register named `mask`."""
    return f"and {result}, mask, {last}, lsl #8; sxtab16 {result}, {result}, {first}, ror #8"


def separated(p: str, q: str, r: str, first: str) -> str:
    """Leave 256 times the four sums in `first` and the other three."""
    rest = ";".join(f"sub {this}, {this}, {before}, asr #8" for this, before in [(p, first), (q, p), (r, q)])
    return f"sub {first}, {q}, {r}, lsl #8; sub {first}, {p}, {first}, lsl #8; lsl {first}, #8; {rest}"


def offers(step: Step, known: list[Bounds], flash: FlashTiming) -> Iterator[Smlad]:
    """The fastest way with each coding, with and without a band, and with each amount of RAM for weights."""
    if not isinstance(step, ConvOrDense) or not suits(step):
        return
    (window, pad_value), shift = window_of(step, known[0]), CommonShift.of(step)

    @cache
    def loops(tripled: bool, layout: BandLayout, lean: bool) -> list[Loop]:
        groups = (1, 2) if layout is BandLayout.WIDENED else [1]
        return [
            Loop(step, band, tripled, shift)
            for band in bands(window, step.inputs, step.channels, groups, layout, lean=lean)
        ]

    def stages(tripled: bool, layout: BandLayout, lean: bool) -> Iterator[Smlad]:
        return (Smlad(loop, pad_value, flash) for loop in loops(tripled, layout, lean))

    layouts = [BandLayout.WIDENED] + [BandLayout.BYTES] * (window.pixels == 1 and step.matrix.shape[1] >= 4)
    for tripled, layout in product((False, True), layouts):
        yield from fastest_and_leanest(partial(stages, tripled, layout))
    if window.pixels > 2 and (tripling := loops(True, BandLayout.WIDENED, False)):
        loop = min(tripling, key=lambda each: Smlad(each, pad_value, flash, each.blocks).cycles)
        for passes in sorted({-(-loop.blocks // max(1, size // loop.block_bytes(True))) for size in _STAGED_BYTES}):
            if passes <= _MAX_PASSES:
                yield Smlad(loop, pad_value, flash, round_up(-(-loop.blocks // passes), loop.together))


class Pair(NamedTuple):
    """Two inputs that one SMLAD takes."""

    offset: int  # of the word that holds them, in the window
    rotation: int | None = None  # for bytes, of the SXTB16 that takes them from it


class Loop:
    """An hc_mlp_row that makes two pixels by four outputs at a time, or one by eight.

    The table has its own length in bytes, and then for each block of outputs:
    - the words of each pair of inputs;
    - with a CommonShift its coded biases and rows, or else each output's doubled bias, multiplier and shift;
    - if the outputs are not whole blocks, so that the last overlaps the one before, the step to the next block's.
    """

    def __init__(self, layer: ConvOrDense, band: Band, tripled: bool, shift: CommonShift | None) -> None:
        self.layer, self.band, self.tripled, self.shift = layer, band, tripled, shift
        self.inputs, channels = layer.matrix.shape[1], layer.channels
        self.fours = 2 if band.group == 1 and channels > 4 and channels not in range(9, 13) else 1
        self.outputs = min(channels, 4 * self.fours)  # of a block
        self.blocks = -(-channels // self.outputs)
        self.steps_vary = channels % self.outputs > 0
        self.firsts = [min(self.outputs * block, channels - self.outputs) for block in range(self.blocks)]
        # Sums that could outgrow 24 bits are separated after each round, and totalled in the frame.
        self.wide = bool(128 * np.abs(layer.matrix).sum(axis=1).max() >= 1 << 23)
        rescaling = 3 * self.fours + shift.rows[: self.outputs].size if shift else 3 * self.outputs
        self.other_words = rescaling + self.steps_vary

        # A unit is a word of each column of the window. Taking the columns in turn lets two pixels share their loads.
        along, pair_bytes = band.along, self.fours * (12 * band.group + (12 if tripled else 16)) + 4 * band.group
        shares = band.group == 2 and band.column_bytes % 4 == 0 and along.step < along.kernel <= 16
        self.columns = along.kernel if shares and (along.kernel + along.step) * band.column_bytes < _REACH else 1
        self.unit_pairs = self.columns if band.widened else 2
        self.units = -(-self.inputs // 2) // self.columns if band.widened else self.inputs // 4
        self.pairs = self.units * self.unit_pairs + 2 * (not band.widened and self.inputs % 4 > 0)

        def cost(unroll: int) -> float:
            rounds, rest = divmod(self.units, unroll)
            size = (unroll + rest) * self.unit_pairs * pair_bytes
            looping = (rounds > 1) * (4 + rounds * (9 + 50 * self.wide)) * band.groups * self.blocks
            return looping + _BYTE_WORTH * size if size <= _LOOP_BYTES or unroll == 1 else np.inf

        self.unroll = min(range(1, min(self.units, _LOOP_BYTES // pair_bytes) + 1), key=cost)
        self.rounds = self.units // self.unroll if self.units >= 2 * self.unroll else 0
        # Where blocks are short, a round of their loop takes several.
        each = 200 + (self.unroll + self.units % self.unroll) * self.unit_pairs * pair_bytes
        counts = [n for n in range(1, (_LOOP_BYTES + 200) // each + 1) if self.blocks % n == 0 and not self.steps_vary]
        counts += [self.blocks] * (self.blocks * each <= _LOOP_BYTES + 200)
        self.together = min(counts, key=lambda n: self._turns(n) * band.groups + _BYTE_WORTH * n * each, default=1)
        self.code_bytes = 200 + self.together * each

    def _turns(self, together: int) -> int:
        """Cycles for the loop over blocks."""
        return 8 * self.blocks // together * (together < self.blocks)

    def block_bytes(self, tripled: bool) -> int:
        return 4 * (self.pairs * self.fours * (2 + tripled) + self.other_words)

    def cycles(self) -> float:
        """With its table in RAM."""
        group, sums = self.band.group, self.band.group * self.fours
        loads = (
            self.fours * (2 + self.tripled)
            + (group + (self.columns - 1) * min(group, self.band.along.step)) / self.columns
        )
        pair = 3 * sums + 2 * self.fours * (not self.tripled) + loads * (1.18 if self.tripled else 1.22)
        pair += 1.0 * (not self.band.widened)
        signed = self.layer.low < self.layer.zero_point
        output = (4.3 + 2.6 * signed if self.shift else 8 + signed) + 1.5 / group
        block = pair * self.pairs + self.rounds * (9 + 50 * self.wide) + 3 + sums * (6 + 4 * output - 2 * self.tripled)
        lifts = (not self.tripled) * group * (6 + self.pairs * 2.5)
        return self.band.groups * (16 + self._turns(self.together) + lifts + block * self.blocks)

    def table(self, tripled: bool) -> Integers:
        layer, shift, weights = self.layer, self.shift, self.band.ordered(self.layer.weights)
        if self.band.widened:
            weights = padded(weights, 1, 2).reshape(layer.channels, self.columns, -1, 2).swapaxes(1, 2)
        else:  # A last word that is not whole overlaps the one before.
            weights = np.insert(weights, [4 * self.units] * (-self.inputs % 4), 0, axis=1)
            weights = weights.reshape(layer.channels, -1, 2, 2).swapaxes(2, 3)
        weights = weights.reshape(layer.channels, -1)
        rows = shift.rows if shift else np.column_stack([2 * layer.bias, layer.multiplier, -layer.shift])
        parts = [np.array([self.blocks * self.block_bytes(tripled)])]
        for first, step in zip(self.firsts, np.diff(self.firsts, append=0), strict=True):
            own = slice(first, first + self.outputs)
            parts.append(coded_words(padded(weights[own], 4 * self.fours, 1), tripled))
            parts += [coded(padded(shift.bias[own], 4 * self.fours))] if shift else []
            parts += [rows[own], np.array([step] * self.steps_vary, np.int64)]
        return np.concatenate([part.ravel() for part in parts])

    @cached_property
    def routine(self) -> Routine:
        a = Writer(Isa.M4, "smlad")
        a.name(given_table=2, length=4)
        a("ldr length, [given_table], #4; add length, given_table; str length, $table_end")
        with self.band.each_group(a):
            a.name(temp=2, mask=7)
            a("str results, $result")
            if not self.tripled:
                self._lifts(a)
            if self.rounds:
                a.constant("temp", 4 * self.rounds * self.unroll)
                a("add temp, window; str temp, $window_end")
            top = a.here("block")
            for number in range(self.together):
                self._block(a, number)
            a(f"cmp table, table_end; bne {top}" * (self.together < self.blocks))
            a.advance("table", None)
        return a.finished()

    def _pairs(self, units: int, last: bool) -> list[Pair]:
        if self.band.widened:
            return [Pair(4 * unit + n * self.band.column_bytes) for unit, n in np.ndindex(units, self.columns)]
        overlapping = [4 * units - 4 + self.inputs % 4] * (last and self.inputs % 4 > 0)
        return [Pair(offset, turn) for offset in [*range(0, 4 * units, 4), *overlapping] for turn in (0, 8)]

    def _inputs(self, pair: Pair, pixel: int) -> tuple[str, str]:
        """Code that prepares a pair, and the operand that then holds it."""
        word = f"<ldr window {pair.offset + pixel * self.band.source_step}>"
        return ("", word) if pair.rotation is None else (f"sxtb16 widened, {word}, ror #{pair.rotation}", "widened")

    def _lifts(self, a: Writer) -> None:
        """128 times the sum of each pixel's inputs."""
        a.name(left=5, widened=6, ones=7)
        totals = REGISTERS[3 : 3 + self.band.group]
        a("mov ones, #0x10001", *(f"movs {total}, #0" for total in totals))

        def add(units: int, last: bool) -> None:
            steps = []
            for pair, (pixel, total) in product(self._pairs(units, last), enumerate(totals)):
                prepare, value = self._inputs(pair, pixel)
                steps.append(f"{prepare}; smlad {total}, {value}, ones, {total}")
            a.with_loads(steps, REGISTERS[8:])
            a.advance("window", 4 * units)

        for units in a.rounds(self.units, max(1, 6 // (self.unit_pairs * self.band.group)), "left"):
            add(units, last=False)
        if not self.band.widened and self.inputs % 4:
            a(f"subs window, #{4 - self.inputs % 4}")
            add(1, last=False)
        a(*(f"lsls {total}, #7; str {total}, $lift{pixel}" for pixel, total in enumerate(totals)))
        a("ldr window, $window")

    def _block(self, a: Writer, place: int) -> None:
        """`place` is among the blocks that are written together."""
        sums = [REGISTERS[8:][3 * n :][:3] for n in range(self.band.group * self.fours)]  # by pixel, then by four
        a.name(widened=6 + self.tripled, mask=7)
        free = REGISTERS[2 : 6 + self.tripled + self.band.widened] + REGISTERS[8 + 3 * len(sums) :]
        lifts = [f"$lift{n // self.fours}" for n in range(len(sums))]
        totals = [[a.slot(f"total {n} {each}") for each in range(4)] for n in range(len(sums) * self.wide)]
        pair_bytes = 4 * self.fours * (2 + self.tripled)
        weight_bytes, looped = pair_bytes * self.pairs, self.rounds * self.unroll
        a(f"mov mask, #{ODD_BYTES}" * (not self.tripled))
        for own, lift in zip(totals, lifts, strict=False):
            a("movs temp, #0", *(f"str temp, {total}" for total in own[not self.tripled :]))
            a(f"ldr temp, {lift}; negs temp, temp; str temp, {own[0]}" * (not self.tripled))

        # The biases follow the weights.
        biases = [weight_bytes + 4 * (n % (3 * self.fours)) for n in range(3 * len(sums))]
        start = [f"<ldr table {offset}>" if self.shift else "" for offset in biases]
        if self.rounds:
            for total, offset in zip(REGISTERS[8:], [] if self.wide else biases, strict=False):
                a(f"ldr {total}, {a.at('table', offset)}" if self.shift else f"mov {total}, #0")
            a.advance("table", 0)
            top = a.here("round")
            self._products(a, self._pairs(self.unroll, False), sums, start if self.wide else None, free)
            a.advance("window", 4 * self.unroll)
            a.advance("table", pair_bytes * self.unroll * self.unit_pairs)
            self._add_to_totals(a, sums, totals)
            a(f"ldr temp, $window_end; cmp window, temp; bne {top}")
        if rest := self._pairs(self.units - looped, True):
            if rest[0].offset < 0:  # Only the word that overlaps is left.
                a.add("window", rest[0].offset)
                rest = [pair._replace(offset=0) for pair in rest]
            self._products(a, rest, sums, start if self.wide or not self.rounds else None, free)
            self._add_to_totals(a, sums, totals)
        a.advance("window", None)

        spare, values = [each for each in REGISTERS[2:] if not any(each in own for own in sums)], []
        if not self.tripled and not self.wide:
            a(*(f"ldr {each}, {lift}" for each, lift in zip(spare, lifts, strict=False)))
            a(*(f"sub {own[0]}, {each}" for own, each in zip(sums, spare, strict=False)))
        for number, own in enumerate(sums):
            four = [spare.pop(), *own]
            if self.wide:
                a(*(f"ldr {value}, {total}" for value, total in zip(four, totals[number], strict=True)))
            else:
                a(separated(own[0], own[1], own[2], four[0]))
            values += four
        by_pixel = [values[4 * self.fours * pixel :][: self.outputs] for pixel in range(self.band.group)]
        self._finish(a, by_pixel, pair_bytes * len(rest), [REGISTERS[0], *spare])
        self._store(a, by_pixel, place)

    def _products(
        self, a: Writer, pairs: list[Pair], sums: list[list[str]], start: list[str] | None, free: list[str]
    ) -> None:
        """The sums go on, or else begin from the operands in `start`, or from zero where one is empty."""
        steps, words = [], 2 + self.tripled
        for (number, pair), four in product(enumerate(pairs), range(self.fours)):
            stored = [f"<ldr table {4 * ((number * self.fours + four) * words + word)}>" for word in range(words)]
            steps += [self._inputs(pair, 0)[0]] * (four == 0)
            lines = []
            for word, weights in [(0, stored[0]), (2, stored[-1]), (1, stored[1])]:
                # The last word is spent by now, and gives way to the second.
                lines += [middle(weights, stored[0], weights)] * (word == 1 and not self.tripled)
                for pixel in range(self.band.group):
                    place = pixel * self.fours + four
                    total = sums[place][word]
                    before = total if number or start is None else start[3 * place + word]
                    operands = f"{total}, {self._inputs(pair, pixel)[1]}, {weights}"
                    lines.append(f"smlad {operands}, {before}" if before else f"smuad {operands}")
            steps += lines
        a.with_loads(steps, free)

    def _add_to_totals(self, a: Writer, sums: list[list[str]], totals: list[list[str]]) -> None:
        held = REGISTERS[3:7]
        for (p, q, r), own in zip(sums, totals, strict=False):
            a(separated(p, q, r, "temp"), *(f"ldr {each}, {total}" for each, total in zip(held, own, strict=True)))
            for each, value, total in zip(held, ["temp", p, q, r], own, strict=True):
                a(f"add {each}, {each}, {value}, asr #8; str {each}, {total}")

    def _finish(self, a: Writer, values: list[list[str]], table: int, free: Sequence[str]) -> None:
        """`values` are the registers of each pixel's outputs, and `table` is the offset at which the weights end."""
        shift, steps = self.shift, []
        width, place = (shift.rows.shape[1], table + 12 * self.fours) if shift else (3, table)
        *free, spare = free if shift and width > 2 else [*free, ""]
        for output, pixel in product(range(self.outputs), range(self.band.group)):
            value, row = (
                values[pixel][output],
                [f"<ldr table {place + 4 * (width * output + n)}>" for n in range(width)],
            )
            if shift:
                steps.append(shift.applied(self.layer, value, row, spare))
            else:
                doubled = f"add {value}, {row[0]}, {value}, {'lsl #1' if self.wide else 'asr #7'}"
                steps.append(f"{doubled}; {finishing.rescaled(Isa.M4, self.layer, value, row[1], row[2])}")
        a.with_loads(steps, free)
        a.advance("table", table + 4 * self.other_words)

    def _store(self, a: Writer, values: list[list[str]], place: int) -> None:
        a.name(results=2, table_end=3, following=4)
        turns = place == self.together - 1 and self.together < self.blocks
        a(
            "ldr window, $window" * (place < self.blocks - 1),
            "ldr results, $result",
            "ldr table_end, $table_end" * turns,
        )
        if turns and self.steps_vary:
            a("ldr following, [table, #-4]; add following, results; str following, $result")
        elif turns:
            a(f"add following, results, #{self.together * self.outputs}; str following, $result")
        for pixel, own in enumerate(values):
            for output, value in enumerate(own):
                a(f"strb {value}, {a.at('results', pixel * self.band.result_step + self.firsts[place] + output)}")
        a.advance("results", None)

    @cached_property
    def tripling(self) -> Routine:
        """A function that copies some blocks of packed weights, as a table of tripled ones."""
        a = Writer(Isa.M4, "triple")
        a.name(packed=0, tripled=1, blocks=2, left=2, length=3, mask=12, lift=LR)
        a.constant("length", self.block_bytes(True))
        a(f"muls length, blocks; str length, [tripled], #4; mov mask, #{ODD_BYTES}; mov lift, #0x800080")
        top = a.here("block")
        a("str blocks, $blocks")
        for count in a.rounds(self.pairs * self.fours, 6, "left"):
            for first in range(0, count, 3):
                threes = [REGISTERS[3 + 3 * n :][:3] for n in range(min(3, count - first))]
                a(f"ldm packed!, {register_list([each for own in threes for each in own[::2]])}")
                a(*(f"{middle(q, p, r)}; ssub16 {p}, {p}, lift" for p, q, r in threes))
                a(f"stm tripled!, {register_list([each for own in threes for each in own])}")
        for first in range(0, self.other_words, 9):
            held = register_list(REGISTERS[3:12][: self.other_words - first])
            a(f"ldm packed!, {held}; stm tripled!, {held}")
        a(f"ldr blocks, $blocks; subs blocks, #1; bne {top}; RETURN FRAME")
        return a.finished()


class Smlad(Im2colStage):
    """The loop reads its table from flash, unless blocks of it are `staged`.

    Flash then holds packed weights. That many blocks at a time are tripled into RAM, and run over the whole image.
    """

    counts_waits = True
    frame_bytes = 320

    def __init__(self, loop: Loop, pad_value: int, flash: FlashTiming, staged: int = 0) -> None:
        self.loop, self.staged = loop, staged
        self.kernel_words = (1 + staged * loop.block_bytes(True) // 4) * bool(staged)
        super().__init__(Isa.M4, loop.band, loop.layer, pad_value)
        self.passes = -(-loop.blocks // (staged or loop.blocks))
        self.cycles = loop.cycles() + self.passes * loop.band.cycles(Isa.M4, flash)
        self.cycles += (self.passes - 1) * 16 * loop.band.groups + flash.miss_cycles * (loop.code_bytes + 600) / 16
        words = self.table_bytes / 4
        if staged:
            self.cycles += 60 * self.passes + 30 * loop.blocks + words * (4.8 + flash.wait_states)
        else:
            self.cycles += flash.wait_states * words * loop.band.groups

    @property
    def table_bytes(self) -> int:
        return 4 + self.loop.blocks * self.loop.block_bytes(self.loop.tripled and not self.staged)

    @cached_property
    def table(self) -> Integers:
        return self.loop.table(self.loop.tripled and not self.staged)

    def row(self) -> Routine:
        return self.loop.routine

    @cached_property
    def routines(self) -> tuple[Routine, ...]:  # type: ignore[override]
        return (*super().routines, *([self.loop.tripling] if self.staged else []))

    @cached_property
    def flash_bytes(self) -> int:  # type: ignore[override]
        return super().flash_bytes + (2 * self.passes - 1) * C_CALL_BYTES * bool(self.staged)

    def code(self, name: str, at: Buffers) -> Code:
        if not self.staged:
            return super().code(name, at)
        loop, function, table, calls = self.loop, self.routines[-1].name, f"(uint32_t *){at.scratch}", []
        for first in range(0, loop.blocks, self.staged):
            packed = f"{name}_table + {1 + first * loop.block_bytes(False) // 4}"
            calls.append(f"{function}({packed}, {table}, {min(self.staged, loop.blocks - first)});")
            calls += self._calls(name, at._replace(result=f"{at.result} + {loop.firsts[first]}"), table)
        prototype = f"void {function}(const uint32_t *packed, uint32_t *tripled, uint32_t blocks);\n"
        return Code([*self._tables(name), prototype], calls)
