"""Convolution and dense layers on the M4, whose SMLAD adds two products of halfwords in one cycle.

The band widens the inputs. A halfword of weights holds `w₀ + 256·w₁`, for two outputs, so its sum is `s₀ + 256·s₁`.
Every sum must be under 2^23 in size, which `suits` proves, and then either coding separates them exactly:

- At a byte a weight, SXTB16 turns that halfword into `w₀`. A second SMLAD gives `s₀`, and the difference is `256·s₁`.
- At a byte and a half, four outputs have the three halfwords `w₀ + 256·w₁`, `w₁ + 256·w₂` and `w₂ + 256·w₃`. With
  their sums P, Q and R, `P - 2^8·Q + 2^16·R` is `s₀` in its low 24 bits, and each sum then gives the next.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np

from hushcount.base.csource import constant
from hushcount.compiler.fixedpoint import Integers, padded, word_count, words
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import REGISTERS, Isa, Writer, in_blocks
from hushcount.compiler.kernels.dense import reordered
from hushcount.compiler.kernels.im2col import Band, Im2colStage, bands, window_of
from hushcount.compiler.network import Steps
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.step import Bounds, ConvOrDense, Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Pipeline, Routine, Stage

_MAX_UNROLL = 24  # pairs of inputs in a loop
_MAX_WRITTEN_OUT = 32  # and with no loop
_MAX_INPUTS = 256
_MAX_UNSKIPPED = 2048  # weights; a larger layer with no zeros to skip is faster without a list
_LIVE_PAIRS = 0.6  # assumed
_REACH = 4080  # of an offset from the table


def suits(layer: ConvOrDense) -> bool:
    largest = 128 * np.abs(layer.matrix).sum(axis=1).max()
    return layer.fast_rescale_is_exact and layer.weights.min() > -128 and largest < 1 << 23


def coded(weights: Integers, tripled: bool) -> Integers:
    """Halfwords for each four rows of weights, or of biases: three of them, or else two."""
    fours = weights.reshape(-1, 4, *weights.shape[1:])
    pairs = fours[:, :3] + 256 * fours[:, 1:]
    return (pairs if tripled else pairs[:, ::2]).reshape(-1, *weights.shape[1:])


def coded_words(weights: Integers, tripled: bool) -> Integers:
    """A row of words for each pair of inputs."""
    halves = coded(weights, tripled) & 0xFFFF
    return (halves[:, 0::2] | halves[:, 1::2] << 16).T


def separated(p: str, q: str, r: str, first: str) -> str:
    """Leave 256 times the four sums in `first` and the other three."""
    rest = ";".join(f"sub {this}, {this}, {before}, asr #8" for this, before in [(p, first), (q, p), (r, q)])
    return f"sub {first}, {q}, {r}, lsl #8; sub {first}, {p}, {first}, lsl #8; lsl {first}, #8; {rest}"


def offers(step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isinstance(step, ConvOrDense) and suits(step):
        window, pad_value = window_of(step, known[0])
        ways = list(bands(window, step.inputs, step.channels, groups=(1, 2), widened=True))
        for tripled in (False, True):
            stages = [Smlad(step, pad_value, band, tripled) for band in ways]
            yield from sorted(stages, key=lambda stage: stage.cycles)[:1]


class Smlad(Im2colStage):
    """Two pixels by four outputs at a time, or one by eight.

    The table has for each block: the words of each pair of inputs, then each output's doubled bias, multiplier, shift.
    """

    def __init__(self, layer: ConvOrDense, pad_value: int, band: Band, tripled: bool) -> None:
        super().__init__(Isa.M4, band, layer, pad_value)
        self.tripled = tripled
        self.block, self.pairs = 8 // band.group, -(-layer.matrix.shape[1] // 2)
        self.rounds = 0 if self.pairs <= _MAX_WRITTEN_OUT else -(-(self.pairs - 1) // _MAX_UNROLL)
        self.unroll = (self.pairs - 1) // max(self.rounds, 1)
        pair = {(1, False): 18.5, (1, True): 14.4, (2, False): 15, (2, True): 12}[band.group, tripled]
        block = pair * self.pairs + 8 * self.rounds + (100 if band.group == 1 else 82) + 8 * tripled
        self.cycles = band.cycles(Isa.M4) + band.groups * (25 + block * -(-layer.channels // 4) * 4 / self.block)

    @cached_property
    def table(self) -> Integers:
        layer = self.layer
        weights = padded(self.band.ordered(layer.weights), 4, 2)
        rescaling = np.column_stack([2 * layer.bias, layer.multiplier, -layer.shift])
        blocks = [slice(first, first + self.block) for first in range(0, layer.channels, self.block)]
        parts = [part for block in blocks for part in (coded_words(weights[block], self.tripled), rescaling[block])]
        return np.concatenate([part.ravel() for part in parts])

    def row(self) -> Routine:
        a = Writer(Isa.M4, "smlad")
        with self.band.each_group(a):
            a.name(temp=2, following=3)
            a("str results, $result")
            if self.rounds:
                a.constant("temp", 4 * self.pairs)
                a("add temp, window; str temp, $window_end")
            for outputs, count in in_blocks(self.layer.channels, self.block):
                words = -(-outputs // 4) * (2 + self.tripled)
                with a.until("table", 4 * words * self.pairs + 12 * outputs, count, "temp"):
                    self._block(a, outputs, words)
        return a.finished()

    def _block(self, a: Writer, outputs: int, words: int) -> None:
        each = words * (2 - self.tripled)  # sums for one pixel
        sums = [REGISTERS[::-1][pixel * each :][:each] for pixel in range(self.band.group)]
        free = REGISTERS[2 : -each * self.band.group]
        before = self.pairs - self.rounds * self.unroll
        a.with_loads(self._products(sums, words, before, first=True), free)
        if self.rounds:
            a.advance("window", 4 * before)
            a.advance("table", 4 * words * before)
            top = a.here("pairs")
            a.with_loads(self._products(sums, words, self.unroll, first=False), free)
            a.advance("window", 4 * self.unroll)
            a.advance("table", 4 * words * self.unroll)
            a(f"ldr temp, $window_end; cmp window, temp; bne {top}")
        a.advance("window", None)

        scaled: list[list[str]] = []  # for each pixel and output, an operand that is twice its sum
        for own in sums:
            scaled.append([])
            for first in range(0, each, 3 if self.tripled else 2):
                if self.tripled:
                    *free, spare = free
                    a(separated(own[first], own[first + 1], own[first + 2], spare))
                    scaled[-1] += [f"{register}, asr #7" for register in [spare, *own[first : first + 3]]]
                else:
                    both, low = own[first : first + 2]
                    a(f"sub {both}, {low}")
                    scaled[-1] += [f"{low}, lsl #1", f"{both}, asr #7"]
        self._finish(a, [own[:outputs] for own in scaled], 0 if self.rounds else 4 * words * before, free)

    def _products(self, sums: Sequence[Sequence[str]], words: int, pairs: int, first: bool) -> list[str]:
        steps, step = [], self.band.source_step
        for pair, word in product(range(pairs), range(words)):
            weights = f"<ldr table {4 * (pair * words + word)}>"
            for number in [word] if self.tripled else [2 * word, 2 * word + 1]:
                steps += [f"sxtb16 {weights}, {weights}"] * (not self.tripled and number % 2)
                for pixel, own in enumerate(sums):
                    operands = f"{own[number]}, <ldr window {4 * pair + pixel * step}>, {weights}"
                    steps.append(f"smuad {operands}" if first and not pair else f"smlad {operands}, {own[number]}")
        return steps

    def _finish(self, a: Writer, scaled: list[list[str]], table: int, free: Sequence[str]) -> None:
        outputs, steps = len(scaled[0]), []
        for output in range(outputs):
            bias, multiplier, shift = (f"<ldr table {table + 12 * output + 4 * n}>" for n in range(3))
            values = [own[output].partition(",")[0] for own in scaled]
            steps += [f"add {value}, {bias}, {own[output]}" for value, own in zip(values, scaled, strict=True)]
            steps += [finishing.rescaled(Isa.M4, self.layer, value, multiplier, shift) for value in values]
        a.with_loads(steps, free)
        a.advance("table", table + 12 * outputs)
        a(f"ldr window, $window; ldr results, $result; add following, results, #{outputs}; str following, $result")
        for pixel, own in enumerate(scaled):
            for output, operand in enumerate(own):
                a(f"strb {operand.partition(',')[0]}, {a.at('results', pixel * self.band.result_step + output)}")
        a.advance("results", None)


def run_offers(steps: Steps) -> Iterator[Pipeline]:
    """With more and more of the layers at a byte and a half a weight, the smallest first."""
    layers = [(step, known) for step, known in steps if isinstance(step, Dense) and suits(step)]
    if len(layers) < len(steps):
        return
    by_size = sorted((layer for layer, _ in layers), key=lambda layer: layer.weight_count)
    for count in range(len(layers) + 1):
        stages: list[Stage] = []
        for layer, known in layers:
            tripled = layer in by_size[:count]
            if not _worth_listing(layer, known):
                stages.append(list(offers(layer, [known]))[tripled])
            elif stages and isinstance(run := stages[-1], SparsePairs) and _can_list(run.layers[-1].layer):
                stages[-1] = SparsePairs([*run.layers, BlockLayout(layer, known, tripled)])
            else:
                stages.append(SparsePairs([BlockLayout(layer, known, tripled)]))
        yield Pipeline(tuple(stages))


def _worth_listing(layer: Dense, known: Bounds) -> bool:
    worth_it = known.rectified or layer.weight_count <= _MAX_UNSKIPPED
    return worth_it and layer.inputs <= _MAX_INPUTS and layer.largest_sums.max() < 1 << 23


def _can_list(layer: Dense) -> bool:
    """Whether USAT16 can clamp its outputs two at a time."""
    fit_halfwords = (layer.largest_sums >> -layer.shift).max() < 32767
    return (layer.zero_point, layer.low, layer.high) == (-128, -128, 127) and bool(fit_halfwords)


class BlockLayout:
    """How one layer's outputs are cut into blocks."""

    def __init__(self, layer: Dense, known: Bounds, tripled: bool, last: bool = True) -> None:
        self.layer, self.known, self.tripled, self.last = layer, known, tripled, last
        self.floor = known.floor if known.rectified else 0  # what is taken from each input
        self.pairs = -(-layer.inputs // 2)
        self.fours = 1 if layer.outputs <= 4 else 3 if tripled and last and 8 < layer.outputs <= 12 else 2
        self.blocks = -(-layer.outputs // (4 * self.fours))
        self.words = self.fours * (2 + tripled)  # of a pair's weights, for each block
        self.sums = REGISTERS[-self.fours * (4 - tripled) :]
        self.column_bytes = 4 * self.words * self.blocks

    @property
    def cycles(self) -> float:
        entry = 3 + (self.blocks > 1) + self.words * (2 if self.tripled else 4) + 2 * (self.fours == 3)
        live = self.pairs * (_LIVE_PAIRS if self.known.rectified else 1)
        return 20 + self.blocks * (22 + live * entry + self.fours * (42 if self.last else 32))


class SparsePairs(Stage):
    """Consecutive dense layers, which skip the pairs of inputs that are both zero.

    Each layer reads a list, on the stack, of (a pair's weights, the pair). The code for the longest possible list is
    written out, and each block of outputs jumps in as far from its end as the list is long. A ReLU's results go
    straight from the sums' registers onto the next list.

    The table has the first layer's weights, by pair. Then each block of each layer has its coded biases, and either
    - for each pair of outputs two multipliers, their shifts, and the next layer's weights for that pair; or
    - in the last layer, each output's multiplier and shift, and how many of the outputs are real.
    """

    def __init__(self, layers: Sequence[BlockLayout]) -> None:
        self.layers = [BlockLayout(each.layer, each.known, each.tripled, each is layers[-1]) for each in layers]
        self.step_count = len(layers)
        self.result_words = word_count(layers[-1].layer.outputs)
        # Layers use the two lists in turn.
        self.list_words = [2 * max((each.pairs for each in layers[turn::2]), default=0) for turn in (0, 1)]
        self.frame_bytes = 100 + 4 * sum(self.list_words)
        self.cycles = 30 + 11 * layers[0].pairs + sum(each.cycles for each in self.layers)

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
            weights = np.insert(padded(layer.weights, 1, 2), places, 0, axis=0)
            multiplier, shift = (np.insert(each, places, 0) for each in (layer.multiplier, -layer.shift))
            bias = np.insert(layer.bias_above(own.floor), places, -1)  # which keeps spare neurons off the next list
            columns.append(coded_words(weights, own.tripled))
            sums = coded(bias, own.tripled)
            sums = (sums if own.tripled else np.column_stack([sums, bias[0::2]])).reshape(own.blocks, -1)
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
        """Between layers, `list` is the start of the list, which grows downwards."""
        a = Writer(Isa.M4, "paired")
        a.name(given_inputs=0, results=1, given_table=2, table=0, list=1, jump=1, end=1, temp=2, size=3, table_end=7)
        a("str results, $results")
        ends = [a.reserve(size) for size in self.list_words]
        self._first_list(a, ends[0])
        for number, own in enumerate(self.layers):
            end, row_bytes = ends[number % 2], self._row_bytes(number)
            first, summed, block, done = (a.label(each) for each in ("entries", "summed", "block", "done"))
            a(f"addw temp, sp, #{end - 8 * own.pairs}; subs list, temp; lsrs list, #3; adr.w temp, {first}")
            a(f"movw size, #:lower16:({summed} - {first}) / {own.pairs}; mla jump, list, size, temp; str jump, $jump")
            a.constant("end", own.blocks * row_bytes)
            a("add end, table; str end, $table_end")
            a(f"addw list, sp, #{ends[1 - number % 2]}; str list, {a.slot('list')}" * (not own.last))
            a(f"b {block}; {first}:")
            for entry in range(end - 8 * own.pairs, end, 8):
                self._entry(a, own, entry)
            written, early = "results" if own.last else "list", REGISTERS[7] not in own.sums
            a(f"{summed}:; ldr table, $table; ldr {written}, ${written}", "ldr table_end, $table_end" * early)
            if own.last:
                self._results(a, own)
            else:
                self._next_list(a, own, self.layers[number + 1].column_bytes)
            a("ldr table_end, $table_end" * (not early), f"str {written}, ${written}")
            a.add("table", row_bytes)
            a(f"cmp table, table_end; beq {done}; {block}:; ldr temp, $jump")
            a(*(f"ldr {total}, [table, #{4 * n}]" for n, total in enumerate(own.sums)))
            a(f"str table, $table; mov pc, temp; {done}:")
        a("RETURN FRAME")
        return a.finished()

    def _first_list(self, a: Writer, end: int) -> None:
        own = self.layers[0]
        a.name(even=2, odd=3, left=6, inputs=7)
        a(f"mov inputs, given_inputs; mov table, given_table; addw list, sp, #{end}")
        for count in a.rounds(own.layer.inputs, 8, "left"):
            for first in range(0, count, 2):
                zero, values = a.label("zero"), ["even", "odd"][: count - first]
                a(*(f"ldrsb {value}, [inputs, #{first + n}]" for n, value in enumerate(values)))
                for value in values:
                    a.add(value, -own.floor)
                if own.known.rectified:
                    a("orrs even, even, odd, lsl #16" if len(values) == 2 else "cmp even, #0", f"beq {zero}")
                else:
                    a("pkhbt even, even, odd, lsl #16")  # A missing input has weights of zero.
                a(f"str even, [list, #-4]; str table, [list, #-8]!; {zero}:")
                a.add("table", own.column_bytes)
            a(f"adds inputs, #{count}")

    def _entry(self, a: Writer, own: BlockLayout, place: int) -> None:
        """It moves the entry's pointer on to the next block's weights."""
        free = REGISTERS[2 : -len(own.sums)]
        a.name(weights=0, pair=1)
        a(f"ldr.w weights, [sp, #{place}]; ldr.w pair, [sp, #{place + 4}]")
        for first in range(0, own.words, len(free)):
            held = list(zip(range(first, own.words), free, strict=False))
            loads = [f"ldr {register}, [weights, #{4 * word}]" for word, register in reversed(held)]
            if own.blocks > 1:  # Its words then fit the free registers.
                loads[-1] = f"ldr {free[0]}, [weights], #{4 * own.words}; str.w weights, [sp, #{place}]"
            a(*loads)
            for word, register in held:
                total, *low = own.sums[word : word + 1] if own.tripled else own.sums[2 * word : 2 * word + 2]
                a(f"smlad {total}, pair, {register}, {total}")
                a(*(f"sxtb16 {register}, {register}; smlad {each}, pair, {register}, {each}" for each in low))

    def _separated(self, a: Writer, own: BlockLayout) -> Iterator[tuple[str, str]]:
        """The registers that hold 256 times the sums of each pair of outputs."""
        for first in range(0, len(own.sums), 3 if own.tripled else 2):
            if own.tripled:
                p, q, r = own.sums[first : first + 3]
                a(separated(p, q, r, "temp"))
                yield from [("temp", p), (q, r)]
            else:
                both, low = own.sums[first : first + 2]
                a(f"sub {both}, {low}; lsl {low}, #8")
                yield low, both

    def _next_list(self, a: Writer, own: BlockLayout, column_bytes: int) -> None:
        """The upper word of 256 × sum × multiplier, plus 64, is the first rounding's result with seven more bits."""
        a.name(half=6 if own.tripled else 2, first_factor=3, second_factor=4, shifts=5, column=3, packed=4)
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
            a(f"usat16 packed, #8, packed; str packed, [list, #-4]; str column, [list, #-8]!; {zero}:")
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
