"""Runs of dense layers on the M4 that skip the pairs of inputs that are both zero. smlad.py explains the sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hushcount.base.csource import constant
from hushcount.boards import FlashTiming
from hushcount.compiler.fixedpoint import Integers, padded, word_count, words
from hushcount.compiler.kernels import finishing, smlad
from hushcount.compiler.kernels.assembly import REGISTERS, Isa, Writer
from hushcount.compiler.kernels.dense import reordered
from hushcount.compiler.kernels.smlad import ODD_BYTES, coded, coded_words, middle, separated
from hushcount.compiler.network import Steps
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.step import Bounds
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Pipeline, Routine, Stage

_MAX_INPUTS = 256  # or twice as many of a flattened image, whose pairs still total under 2^16
_MAX_UNSKIPPED = 2048  # weights; a larger layer with no zeros to skip is faster without a list
_MAX_WIDENED = 1024  # inputs of such a layer that are worth RAM of their own
_LIVE_PAIRS = 0.6  # assumed
_REACH = 4080  # of an offset from the table


def run_offers(steps: Steps, flash: FlashTiming) -> Iterator[Pipeline]:
    """With more and more of the layers at a byte and a half a weight, the smallest first."""
    layers = [(step, known) for step, known in steps if isinstance(step, Dense) and smlad.suits(step)]
    if len(layers) < len(steps):
        return
    unlisted = {layer: _unlisted(layer, known, flash) for layer, known in layers if not _worth_listing(layer, known)}
    by_size = sorted((layer for layer, _ in layers), key=lambda layer: layer.weight_count)
    for count in range(len(layers) + 1):
        stages: list[Stage] = []
        for layer, known in layers:
            own = BlockLayout(layer, known, tripled=layer in by_size[:count])
            if layer in unlisted:
                stages.append(unlisted[layer][own.tripled])
            elif stages and isinstance(run := stages[-1], SparsePairs) and _can_list(run.layers[-1].layer):
                stages[-1] = SparsePairs([*run.layers, own], flash)
            else:
                stages.append(SparsePairs([own], flash))
        yield Pipeline(tuple(stages))


def _unlisted(layer: Dense, known: Bounds, flash: FlashTiming) -> dict[bool, Stage]:
    """By whether it is tripled."""
    stages = [each for each in smlad.offers(layer, [known], flash) if 2 * each.scratch_words <= _MAX_WIDENED + 2]
    return {each.loop.tripled: each for each in sorted(stages, key=lambda each: -each.cycles)}


def _worth_listing(layer: Dense, known: Bounds) -> bool:
    worth_it = known.rectified or layer.weight_count <= _MAX_UNSKIPPED
    return (
        worth_it
        and layer.inputs <= _MAX_INPUTS * (1 + (_channels(layer, known) > 1))
        and layer.largest_sums.max() < 1 << 23
    )


def _channels(layer: Dense, known: Bounds) -> int:
    """Of a flattened image, or else 1. Neighbouring pixels tend to be zero together, so they make the best pairs."""
    channels = len(known.low)
    return channels if known.rectified and layer.inputs % channels == 0 and layer.inputs > channels else 1


def _can_list(layer: Dense) -> bool:
    """Whether USAT16 can clamp its outputs two at a time."""
    fit_halfwords = (layer.largest_sums >> -layer.shift).max() < 32767
    return (layer.zero_point, layer.low, layer.high) == (-128, -128, 127) and bool(fit_halfwords)


@dataclass
class BlockLayout:
    """How one layer's outputs are cut into blocks."""

    layer: Dense
    known: Bounds
    tripled: bool
    last: bool = True

    def __post_init__(self) -> None:
        layer, tripled = self.layer, self.tripled
        self.floor = self.known.floor if self.known.rectified or not tripled else 0  # what is taken from each input
        self.pairs, self.apart = -(-layer.inputs // 2), _channels(layer, self.known)
        self.pixel_pairs = layer.inputs // (2 * self.apart) * (self.apart > 1)  # The rest pair with their neighbours.
        self.fours = 1 if layer.outputs <= 4 else 3 if tripled and self.last and 8 < layer.outputs <= 12 else 2
        self.blocks = -(-layer.outputs // (4 * self.fours))
        self.words = self.fours * (2 + tripled)  # of a pair's weights, for each block
        self.sums = REGISTERS[-3 * self.fours :]
        self.column_bytes = 4 * self.words * self.blocks
        # The entries that are written out. Tripled weights leave no register for a loop.
        self.round = self.pairs if tripled else min(self.pairs, 16 if self.pairs * self.blocks > 256 else 8)
        self.loops = self.round < self.pairs

    def cycles(self, flash: FlashTiming) -> float:
        instructions = 2 + (self.blocks > 1) + self.fours * (6 if self.tripled else 7)
        entry = instructions + 1 + 2 * (self.fours == 3) + 6 / self.round * self.loops + flash.wait_states * self.words
        live = self.pairs * (_LIVE_PAIRS if self.known.rectified else 1)
        block = 22 + 7 * (not self.tripled) + live * entry + self.fours * (42 if self.last else 32)
        code_bytes = 150 * (1 + self.fours) + 3.5 * instructions * min(live, self.round)
        missed_again = min(code_bytes, 2 * max(0, code_bytes - flash.cache_bytes))
        fetched = flash.miss_cycles * (code_bytes + (self.blocks - 1) * missed_again) / flash.line_bytes
        return 20 + self.blocks * (block + 9 * self.fours * flash.wait_states) + fetched


class SparsePairs(Stage):
    """Consecutive dense layers, which skip the pairs of inputs that are both zero.

    Each layer reads a list, on the stack, of (a pair's weights, the pair). The code for a round of entries is
    written out, and each block of outputs jumps in so far from its end that the last round is whole. A ReLU's results
    go straight from the sums' registers onto the next list.

    The table has the first layer's weights, by pair. Then each block of each layer has its coded biases, and either
    - for each pair of outputs two multipliers, their shifts, and the next layer's weights for that pair; or
    - in the last layer, each output's multiplier and shift, and how many of the outputs are real.
    """

    counts_waits = True

    def __init__(self, layers: Sequence[BlockLayout], flash: FlashTiming) -> None:
        self.layers = [replace(each, last=each is layers[-1]) for each in layers]
        self.step_count = len(layers)
        self.result_words = word_count(layers[-1].layer.outputs)
        # Layers use the two lists in turn.
        self.list_words = [2 * max((each.pairs for each in layers[turn::2]), default=0) for turn in (0, 1)]
        self.frame_bytes = 112 + 4 * sum(self.list_words)
        self.cycles = 30 + 11 * layers[0].pairs + sum(each.cycles(flash) for each in self.layers)

    @cached_property
    def flash_bytes(self) -> int:  # type: ignore[override]
        rows = sum(each.blocks * self._row_bytes(number) for number, each in enumerate(self.layers))
        return C_CALL_BYTES + self.layers[0].pairs * self.layers[0].column_bytes + rows + self._routine.code_bytes

    @property
    def routines(self) -> tuple[Routine, ...]:  # type: ignore[override]
        return (self._routine._replace(code_bytes=0),)  # It is large and seldom shared, so `flash_bytes` counts it.

    def _row_bytes(self, number: int) -> int:
        """Of a block's part of the table."""
        own = self.layers[number]
        rest = 32 * own.fours + 4 if own.last else 2 * own.fours * (12 + self.layers[number + 1].column_bytes)
        return 4 * len(own.sums) + rest

    def code(self, name: str, at: Buffers) -> Code:
        function = self.routines[0].name
        prototype = f"void {function}(const int8_t *in, int8_t *out, const uint32_t *table);\n"
        tables = [prototype, constant("uint32_t", f"{name}_table", words(self._table()))]
        return Code(tables, [f"{function}({at.source}, {at.result}, {name}_table);"])

    def _table(self) -> Integers:
        layers = reordered([each.layer for each in self.layers], self.layers[0].known)
        columns: list[Integers] = []
        rows: list[list[Integers]] = []
        for own, layer in zip(self.layers, layers, strict=True):
            # The last layer's block that is not whole comes first, and the next writes over its spare results.
            width, spare = 4 * own.fours, -layer.outputs % (4 * own.fours)
            real = width - spare if own.last else layer.outputs
            places = [real] * spare
            order = np.arange(2 * own.pairs)
            paired = order[: 2 * own.pixel_pairs * own.apart]
            paired[:] = paired.reshape(-1, 2, own.apart).swapaxes(1, 2).ravel()
            weights = np.insert(padded(layer.weights, 1, 2)[:, order], places, 0, axis=0)
            multiplier, shift = (np.insert(each, places, 0) for each in (layer.multiplier, -layer.shift))
            bias = np.insert(layer.bias_above(own.floor), places, -1)  # which keeps spare neurons off the next list
            columns.append(coded_words(weights, own.tripled))
            sums = coded(bias).reshape(own.blocks, -1)
            if own.last:
                counts = np.array([real] + [width] * (own.blocks - 1))
                rows.append([sums, np.column_stack([multiplier, shift]).reshape(own.blocks, -1), counts])
            else:
                shifts = shift[0::2] + 7 | shift[1::2] + 7 << 8
                rows.append([sums, np.column_stack([multiplier.reshape(-1, 2), shifts])])
        for own, row, following in zip(self.layers, rows, columns[1:], strict=False):
            row[1] = np.column_stack([row[1], padded(following, len(row[1]), 1)]).reshape(own.blocks, -1)
        return np.concatenate([columns[0].ravel(), *(np.column_stack(row).ravel() for row in rows)])

    @cached_property
    def _routine(self) -> Routine:
        """Between layers, `list` is the start of the list, which grows downwards. `$total` is the sum of its pairs."""
        a = Writer(Isa.M4, "paired")
        a.name(given_inputs=0, results=1, given_table=2, table=0, list=1, jump=1, end=1, temp=2, size=3, table_end=7)
        a.name(lift=3, entries=6, mask=7)
        a("str results, $results")
        ends = [a.reserve(size) for size in self.list_words]
        self._first_list(a, ends[0])
        for number, own in enumerate(self.layers):
            end, row_bytes = ends[number % 2], self._row_bytes(number)
            first, after, block, done = (a.label(each) for each in ("round", "summed", "block", "done"))
            entry_bytes = f"#:lower16:({after} - {first}) / {own.round}"
            if own.loops:
                a(f"addw temp, sp, #{end}; subs temp, list; and temp, temp, #{8 * own.round - 1}; add list, temp")
                a(f"subs list, #{8 * own.round}; str list, $entries; rsb list, temp, #{8 * own.round}")
            else:
                a(f"addw temp, sp, #{end - 8 * own.pairs}; subs list, temp")
            a(f"lsrs list, #3; adr.w temp, {first}; movw size, {entry_bytes}")
            a("mla jump, list, size, temp; str jump, $jump")
            if not own.tripled:
                a("ldr temp, $total; uxth size, temp; add size, size, temp, lsr #16; lsls size, #7; str size, $lift")
            totals = not own.last and not self.layers[number + 1].tripled
            a("movs temp, #0; str temp, $total" * totals)
            a.constant("end", own.blocks * row_bytes)
            a("add end, table; str end, $table_end")
            a(f"addw list, sp, #{ends[1 - number % 2]}; str list, {a.slot('list')}" * (not own.last))
            a(f"b {block}; {first}:")
            for entry in range(0, 8 * own.round, 8):
                self._entry(a, own, f"entries, #{entry}" if own.loops else f"sp, #{end - 8 * own.pairs + entry}")
            a(f"{after}:")
            if own.loops:
                a(f"adds entries, #{8 * own.round}; addw temp, sp, #{end}; cmp entries, temp; bne {first}")
            written, early = "results" if own.last else "list", REGISTERS[7] not in own.sums and not totals
            a(f"ldr table, $table; ldr {written}, ${written}", "ldr table_end, $table_end" * early)
            a("ldr total, $total" * totals)
            if own.last:
                self._results(a, own)
            else:
                self._next_list(a, own, self.layers[number + 1].column_bytes, totals)
            a("str total, $total" * totals, "ldr table_end, $table_end" * (not early), f"str {written}, ${written}")
            a.add("table", row_bytes)
            a(f"cmp table, table_end; beq {done}; {block}:; ldr temp, $jump")
            a(*(f"ldr {total}, [table, #{4 * n}]" for n, total in enumerate(own.sums)))
            if not own.tripled:
                a("ldr entries, $entries" * own.loops, "ldr lift, $lift")
                a(*(f"sub {total}, lift" for total in own.sums[::3]), f"mov mask, #{ODD_BYTES}")
            a(f"str table, $table; mov pc, temp; {done}:")
        a("RETURN FRAME")
        return a.finished()

    def _first_list(self, a: Writer, end: int) -> None:
        own = self.layers[0]
        a.name(even=2, odd=3, total=4, left=6, inputs=7)
        a(f"mov inputs, given_inputs; mov table, given_table; addw list, sp, #{end}")
        a("movs total, #0" * (not own.tripled))
        if own.pixel_pairs:
            with a.until("inputs", 2 * own.apart, own.pixel_pairs, "even"):
                for count in a.rounds(own.apart, 8, "left"):
                    for first in range(count):
                        self._list_pair(a, [first, first + own.apart])
                    a(f"adds inputs, #{count}")
                a.add("inputs", own.apart)
        for count in a.rounds(own.layer.inputs - 2 * own.pixel_pairs * own.apart, 8, "left"):
            for first in range(0, count, 2):
                self._list_pair(a, range(first, count)[:2])
            a(f"adds inputs, #{count}")
        a("str total, $total" * (not own.tripled))
        a.name(total=7)

    def _list_pair(self, a: Writer, offsets: Sequence[int]) -> None:
        """A second input that is missing has weights of zero."""
        own, zero, values = self.layers[0], a.label("zero"), ["even", "odd"][: len(offsets)]
        a(*(f"ldrsb {value}, [inputs, #{offset}]" for value, offset in zip(values, offsets, strict=True)))
        for value in values:
            a.add(value, -own.floor)
        if own.known.rectified:
            a("orrs even, even, odd, lsl #16" if len(values) == 2 else "cmp even, #0", f"beq {zero}")
        elif len(values) == 2:
            a("pkhbt even, even, odd, lsl #16")
        a("add total, even" * (not own.tripled), f"str even, [list, #-4]; str table, [list, #-8]!; {zero}:")
        a.add("table", own.column_bytes)

    def _entry(self, a: Writer, own: BlockLayout, place: str) -> None:
        """It moves the entry's pointer on to the next block's weights. Every entry must take as many bytes."""
        free, wide = REGISTERS[2 : -len(own.sums)], ".w" * (not own.loops)
        a.name(weights=0, pair=1)
        a(f"ldr{wide} weights, [{place}]; ldr{wide} pair, [{place} + 4]")
        for first in range(0, own.words, len(free)):
            held = list(zip(range(first, own.words), free, strict=False))
            loads = [f"ldr {register}, [weights, #{4 * word}]" for word, register in reversed(held)]
            if own.blocks > 1:  # Its words then fit the free registers.
                loads[-1] = f"ldr {free[0]}, [weights], #{4 * own.words}; str{wide} weights, [{place}]"
            a(*loads)
            if own.tripled:
                a(*(f"smlad {own.sums[word]}, pair, {register}, {own.sums[word]}" for word, register in held))
        for four in range(own.fours * (not own.tripled)):
            (p, q, r), (low, high) = own.sums[3 * four :][:3], free[2 * four :][:2]
            a(f"smlad {p}, pair, {low}, {p}; smlad {r}, pair, {high}, {r}")
            a(f"{middle(high, low, high)}; smlad {q}, pair, {high}, {q}")

    def _separated(self, a: Writer, own: BlockLayout) -> Iterator[tuple[str, str]]:
        """The registers that hold 256 times the sums of each pair of outputs."""
        for first in range(0, len(own.sums), 3):
            p, q, r = own.sums[first : first + 3]
            a(separated(p, q, r, "temp"))
            yield from [("temp", p), (q, r)]

    def _next_list(self, a: Writer, own: BlockLayout, column_bytes: int, totals: bool) -> None:
        """The upper word of 256 × sum × multiplier, plus 64, is the first rounding's result with seven more bits."""
        a.name(half=6, first_factor=3, second_factor=4, shifts=5, column=3, packed=4)
        a("movs half, #64")
        moved, fields = 0, ["first_factor", "second_factor", "shifts"]
        for number, pair in enumerate(self._separated(a, own)):
            zero, row = a.label("zero"), 4 * len(own.sums) + number * (12 + column_bytes)
            if row - moved > _REACH:
                a.add("table", row - moved)
                moved = row
            a(f"tst {', '.join(pair)}; bmi {zero}")
            a(*(f"ldr {field}, [table, #{row - moved + 4 * n}]" for n, field in enumerate(fields)))
            for value, factor in zip(pair, fields, strict=False):
                a(f"smmla {value}, {value}, {factor}, half; asrs {value}, shifts; adc {value}, {value}, #0")
                a("lsrs shifts, #8" * (factor == "first_factor"))
            a(f"addw column, table, #{row - moved + 12}; pkhbt packed, {pair[0]}, {pair[1]}, lsl #16")
            a("usat16 packed, #8, packed", "add total, packed" * totals)
            a(f"str packed, [list, #-4]; str column, [list, #-8]!; {zero}:")
        a.add("table", -moved)

    def _results(self, a: Writer, own: BlockLayout) -> None:
        row, number = 4 * len(own.sums), 0
        a.name(multiplier=3, shift=4)
        for pair in self._separated(a, own):
            for value in pair[: max(0, own.layer.outputs - number)]:
                place = row + 8 * number
                a(f"ldr multiplier, [table, #{place}]; ldr shift, [table, #{place + 4}]; asr {value}, #7")
                a(finishing.rescaled(Isa.M4, own.layer, value), f"strb {value}, [results, #{number}]")
                number += 1
        a(f"ldr temp, [table, #{row + 32 * own.fours}]; add results, temp")
