"""Dense kernels for the M0 and M3 that are written out for one layer's inputs."""

from collections.abc import Callable, Iterator
from itertools import pairwise, starmap

import numpy as np

from hushcount.base.csource import constant
from hushcount.compiler.fixedpoint import Integers, padded, round_up, word_count, words
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import LANES, LR, REGISTERS, Isa, Writer, four_weights, register_list
from hushcount.compiler.kernels.dense import DenseM3, SparseDense, lanes, reordered
from hushcount.compiler.network import Steps
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.step import Bounds
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Pipeline, Routine, Stage

_MAX_WIDTH, _MIN_INPUTS = 128, 32
_ROUND, _WIDE_ROUND = 24, 16  # entries in a loop
_ENTRIES_FOR_A_CUT = 4  # Wide lanes are faster if chunks average fewer.
_BLOCK = 16
_NEAR_SHARE = 0.8  # assumed


def offers(steps: Steps) -> Iterator[Pipeline]:
    layers, known = [step for step, _ in steps if isinstance(step, Dense)], steps[0][1]
    if len(layers) > 1 and layers[-1].fast_rescale_is_exact and all(starmap(_suits, pairwise(layers))):
        layers = reordered(layers, known)
        rest = [Unrolled(before, layer, layer is layers[-1]) for before, layer in pairwise(layers)]
        for first in DenseM3(layers[0], known), *few_inputs_offers(DenseM3, layers[0], known):
            yield Pipeline((first, *rest))


def _suits(before: Dense, layer: Dense) -> bool:
    whole_range = (before.zero_point, before.low, before.high) == (-128, -128, 127)
    rescales = whole_range and before.fast_rescale_is_exact and before.shift.min() > -31
    sized = _MIN_INPUTS <= layer.inputs <= _MAX_WIDTH and layer.outputs <= _MAX_WIDTH
    return bool(sized and rescales and before.largest_sums.max() < 1 << 28)


class Unrolled(SparseDense):
    """The method of hc_mlp_sparse_m3.S, a tenth faster in nearly twice the flash.

    Each block of outputs has a loop of its own, and each input has code of its own, with its shift in the instructions.
    Inputs are tested on two tracks, one after a zero and one after a value, so that a branch is taken only where the
    two alternate. With four times a positive sum, `(upper word of its product with the multiplier + 1 + 2^shift) >>
    (shift + 1)` makes both of TensorFlow Lite Micro's roundings. The `last` of a run rescales its own sums.

    The table: each input's multiplier and `span << 16 | lift`; each input's weights, in whole lines of flash; biases.
    """

    heading_bytes, last_heading = 8, ()

    def __init__(self, before: Dense, layer: Dense, last: bool) -> None:
        super().__init__(before, layer)
        self.list_words = self.scratch_words
        if last:
            self.gives_sums = False
            self.scratch_words, self.result_words = self.list_words + self.result_words, word_count(layer.outputs)
        self.pitch, self.first_column = round_up(self.outputs, 16), round_up(8 * layer.inputs, 16)
        self.first_bias = self.first_column + self.pitch * layer.inputs
        routine = self._routine()
        self.routines = (routine._replace(code_bytes=0),)  # No other layer can share it.
        self.flash_bytes = routine.code_bytes + self.first_bias + 4 * self.outputs + 12 + C_CALL_BYTES
        self.cycles = 70 + 14 * last * layer.outputs + 4 * layer.inputs
        self.cycles += self.live_columns * (14 + 3 * self.passes + 6 * self.blocks)
        self.cycles += self.usual_chunks * (30 + 10 * self.passes + 16 * self.blocks)

    def _headings(self) -> list[Integers]:
        return [self.before.multiplier, self.span << 16 | self.lift]

    def code(self, name: str, at: Buffers) -> Code:
        function, columns = self.routines[0].name, lanes(padded(self.layer.weights + self.lift, 16, 1).T)
        parts = padded(np.column_stack(self._headings()).ravel(), 4), columns.ravel(), padded(self.bias, 4)
        prototype = f"void {function}(const int32_t *before, void *out, const uint32_t *table, int32_t *scratch);\n"
        table = constant("uint32_t", f"{name}_table", words(np.concatenate(parts)), align=16)
        return Code([prototype, table], [f"{function}({at.source}, {at.result}, {name}_table, {at.scratch});"])

    def _routine(self) -> Routine:
        a = Writer(Isa.M3, "unrolled")
        cut, wide = a.label("cut"), a.label("wide")
        self._list(a, cut)
        a.name(cost=0, length=1, temp=2, cuts=7)
        a("ldr cuts, $cuts; str entry, [last_cut]; str last_cut, $last_cut; sub cost, last_cut, cuts")
        a(f"subs length, entry, chunk; movs temp, #{2 * _ENTRIES_FOR_A_CUT}; muls cost, temp")
        a(f"adds length, #{4 * _ENTRIES_FOR_A_CUT}; cmp cost, length; bhi {wide}")
        self._narrow(a)
        summed = a.here("summed")
        if not self.gives_sums:
            self._finish(a)
        a(f"RETURN FRAME; {wide}:")
        self._wide(a, summed)
        a(f"{cut}:; sub total, load; ldr lifts, $offset; uxth total, total; add lifts, total; str lifts, $offset")
        a("str entry, [last_cut], #4; mov total, load; bx lr")
        return a.finished()

    def _list(self, a: Writer, cut: str) -> None:
        """List (a column of weights, a value). `total` is the chunk's Σ value × heading, as in sparse.py."""
        inputs, some, values = self.layer.inputs, a.label("some"), REGISTERS[4:8]
        a.name(before=0, out=1, given_table=2, entry=3, table=1, total=2, multiplier=8, column=8, lifts=8, load=9)
        a.name(columns=10, minus_offset=11, last_cut=12)
        a("adds out, #4" if self.gives_sums else f"str out, $results; addw out, entry, #{4 * self.list_words + 4}")
        a("ldr minus_offset, [before, #0]; str out, $sums; str entry, $chunk; mov table, given_table")
        a(f"addw last_cut, entry, #{8 * inputs + 8}; str last_cut, $cuts; movs total, #0; str total, $offset")
        a("sub minus_offset, total, minus_offset, lsl #2; mov columns, table")  # Every sum is taken four times.
        bases = [number // 28 * 28 * self.pitch for number in range(inputs + 1)]  # of `columns`, within ADDW's reach
        live, zero = ([a.label(track) for _ in range(inputs)] for track in ("live", "zero"))

        def test(number: int) -> None:
            if number % 4 == 0:
                a(*(f"ldr {values[n % 4]}, [before, #{4 + 4 * n}]" for n in range(number, min(number + 4, inputs))))
            a.add("columns", bases[number] - bases[number - 1] if number else self.first_column)
            a(f"adds {values[number % 4]}, minus_offset, {values[number % 4]}, lsl #2")

        listed = a.label("listed")
        for number in range(inputs):
            test(number)
            a(f"bgt {live[number]}; {zero[number]}:")
        a(f"b {listed}")
        for number, shift in enumerate((-self.before.shift).tolist()):
            value, passed, append = values[number % 4], a.label("passed"), a.label("append")
            if number:
                test(number)
                a(f"ble {zero[number]}")
            a(f"{live[number]}:; ldr multiplier, [table, #{8 * number}]; ldr load, [table, #{8 * number + 4}]")
            a(f"umull multiplier, {value}, {value}, multiplier")
            a(*(f"add {value}, #{part}" for part in ([1 + (1 << shift)] if shift < 12 else [1, 1 << shift])))
            a(f"usat {value}, #8, {value}, asr #{shift + 1}; cbz {value}, {passed}; mul load, {value}")
            a(f"adds total, load; bcs {a.out_of_line('full', f'bl {cut}; b {append}')}; {append}:")
            a(f"addw column, columns, #{number * self.pitch - bases[number]}")
            a(f"str {value}, [entry, #4]; str column, [entry], #8; {passed}:")
        a.place_out_of_line()
        a.name(offset=4, chunk=5, sums=6)
        a(f"{listed}:; ldr chunk, $chunk; ldr offset, $offset; ldr sums, $sums; cmp entry, chunk; bne {some}")
        a(f"str total, [entry, #4]; str table, [entry], #8; {some}:")  # An empty list gets an entry that adds nothing.
        a.add("table", self.first_bias)
        a("uxth total, total; add offset, total; str offset, [sums, #-4]; str table, $start")

    def _narrow(self, a: Writer) -> None:
        """The last entry of a chunk begins the sums. The first round skips so many that the others end with a round."""
        blocks = [(first, min(16, self.outputs - first) // 4) for first in range(0, self.outputs, 16)]
        top, whole, fours = a.here("chunk"), a.label("whole"), REGISTERS[:4]
        a.name(end=0, jump=0, skipped=1, temp=2, weights=3, value=4, start=4, entries=5, sums=5)
        a(f"ldr end, [cuts], #4; str end, $chunk; str cuts, $cuts; subs end, #8; str end, $last_entry; {whole}:")
        a(f"subs end, #{8 * _ROUND}; cmp end, chunk; bhi {whole}; str end, $entries; subs skipped, chunk, end")
        rounds = [(a.label("round"), a.label("rounded")) for _ in blocks]
        for count, (start, end) in {count: labels for (_, count), labels in zip(blocks, rounds, strict=True)}.items():
            a(f"movw temp, #:lower16:({end} - {start}) / {_ROUND}; muls temp, skipped")
            a(f"lsrs temp, #3; str temp, $jump{count}")
        a("ldr entries, $last_entry")
        for (first, count), (again, end) in zip(blocks, rounds, strict=True):
            for entry in [None, *range(_ROUND)]:
                a(f"ldr.w weights, [entries, #{8 * (entry or 0)}]; ldr.w value, [entries, #{8 * (entry or 0) + 4}]")
                a(*(f"ldr {fours[word]}, [weights, #{first + 4 * word}]" for word in range(count)))
                a(*(four_weights(word, fours[word], "value", True, entry is None) for word in range(count)))
                a(f"ldr jump, $jump{count}; ldr entries, $entries; add pc, jump; nop; {again}:" * (entry is None))
            a(f"{end}:; ldr end, $last_entry; ldr start, $start; adds entries, #{8 * _ROUND}")
            a(f"cmp entries, end; bne {again}; ldr sums, $sums")
            for word in range(count):
                a(f"STORE_FOUR_AT -, {', '.join(LANES[2 * word : 2 * word + 2])}, {4 * first + 16 * word}")
            a("ldr entries, $last_entry" * (first < blocks[-1][0]))
        a(f"str sums, $start; ldr cuts, $cuts; ldr end, $last_cut; ldr chunk, $chunk; cmp cuts, end; bls {top}")

    def _finish(self, a: Writer) -> None:
        layer, values = self.layer, REGISTERS[4:8]
        a.name(sums=0, results=1, offset=2, multiplier=3, spare=3)
        a("ldr sums, $sums; ldr results, $results; ldr offset, [sums, #-4]; negs offset, offset; lsls offset, #1")
        for number, (multiplier, shift) in enumerate(zip(layer.multiplier.tolist(), layer.shift.tolist(), strict=True)):
            value = values[number % 4]
            if number % 4 == 0:
                a(*(f"ldr {values[n]}, [sums, #{4 * (number + n)}]" for n in range(min(4, layer.outputs - number))))
            a.constant("multiplier", multiplier)
            a(f"add {value}, offset, {value}, lsl #1", finishing.rescaled(Isa.M3, layer, value, shift=f"#{-shift}"))
            a(f"strb {value}, [results, #{number}]")

    def _wide(self, a: Writer, done: str) -> None:
        """Eight outputs at a time, whose weights are at `low` and `high` within each column."""
        first, last = a.label("round"), a.label("summed")
        a.name(temp=0, even=0, odd=1, begin=1, weights=1, low=2, jump=3, value=4, sums=5, last_entry=12, high=LR)
        # The last entry begins the sums. The first round skips from 1 to all of its entries.
        a("subs temp, chunk, entry; sub last_entry, entry, #8; ubfx temp, temp, #3, #4; adds temp, #1")
        a(f"sub begin, chunk, temp, lsl #3; movw jump, #:lower16:({last} - {first}) / {_WIDE_ROUND}; muls jump, temp")
        a("str begin, $entries; movs low, #0; ldr temp, $sums; str temp, $next_sums")
        top = a.here("block")
        a("add high, low, #4")
        for entry in [None, *range(_WIDE_ROUND)]:
            place = "last_entry, #0" if entry is None else f"entries, #{8 * entry}"
            a(f"ldr weights, [{place}]; ldr value, [{place} + 4]; ldr even, [weights, low]; ldr odd, [weights, high]")
            a(*(four_weights(word, four, "value", False, entry is None) for word, four in enumerate(["even", "odd"])))
            a(f"ldr entries, $entries; add pc, jump; nop; {first}:" * (entry is None))
        a(f"{last}:; adds entries, #{8 * _WIDE_ROUND}; cmp entries, last_entry; bne {first}")
        a(f"ldr start, $start; ldr sums, $next_sums; str jump, $jump; adds low, #8; cmp low, #{self.outputs}")
        lower, upper = (f"STORE_FOUR_WIDE {', '.join(each)}" for each in (LANES[:3], LANES[3:6]))  # Flags survive.
        a(f"{lower}; bhi {done}; {upper}; str start, $start; str sums, $next_sums")
        a(f"ldr jump, $jump; blo {top}; b {done}")


def few_inputs_offers(otherwise: Callable[[Dense, Bounds], Stage], layer: Dense, known: Bounds) -> Iterator[Stage]:
    if layer.inputs <= 8 and layer.outputs >= 2 * _BLOCK and not known.rectified:
        yield FewInputs(layer, otherwise(layer, known))


class FewInputs(Stage):
    """A first layer with few inputs, when they lie near their zero point, as standardised readings mostly do.

    While Σ|x - zero point| × the largest weight is under 2^15, every sum fits a signed halfword. So a word
    `w₀ + 2^16·w₁` serves two outputs with one multiply. For larger inputs the routine returns 0, and `otherwise` runs.
    The table has for each block of 16 outputs: eight words for each input, then the biases.
    """

    gives_sums = True

    def __init__(self, layer: Dense, otherwise: Stage) -> None:
        self.layer, self.otherwise = layer, otherwise
        self.kernel, self.scratch_words = otherwise.kernel, otherwise.scratch_words
        outputs = round_up(layer.outputs, _BLOCK)
        self.result_words = outputs + 2
        self.routines = (self._routine(outputs // _BLOCK),)
        self.flash_bytes = otherwise.flash_bytes + outputs * (2 * layer.inputs + 4) + 24
        near = 30 + 9 * layer.inputs + outputs // _BLOCK * (28 * layer.inputs + 80)
        self.cycles = _NEAR_SHARE * near + (1 - _NEAR_SHARE) * (70 + otherwise.cycles)

    def code(self, name: str, at: Buffers) -> Code:
        layer, function = self.layer, self.routines[0].name
        weights = padded(layer.weights, _BLOCK, 1)
        pairs = (weights[0::2] + (weights[1::2] << 16)).reshape(-1, _BLOCK // 2, layer.inputs).swapaxes(1, 2)
        bias = padded(layer.bias_above(layer.input_zero_point), _BLOCK).reshape(-1, _BLOCK)
        table = constant("uint32_t", f"{name}_pairs", words(np.hstack([pairs.reshape(len(bias), -1), bias])))
        prototype = f"int {function}(const int8_t *in, int32_t *sums, const uint32_t *pairs);\n"
        tables, (otherwise,) = self.otherwise.code(name, at)
        call = f"if (!{function}({at.source}, {at.result}, {name}_pairs)) {otherwise}"
        return Code([*tables, prototype, table], [call])

    def _routine(self, blocks: int) -> Routine:
        a, layer, held = Writer(Isa.M0, "few_inputs"), self.layer, REGISTERS[2:6]  # four words of the table
        near, far = a.label("near"), a.label("far")
        a.name(inputs=0, sums=1, given_table=2, room=3, value=4, sign=5, answer=0, table=1)
        a.constant("room", 32767 // max(int(np.abs(layer.weights).max()), 1))
        for n in range(layer.inputs):
            a(f"ldrb value, [inputs, #{n}]; sxtb value, value")
            a.add("value", -layer.input_zero_point)
            a(f"str value, $input{n}; asrs sign, value, #31; eors value, sign; subs value, sign")
            a(f"subs room, value; bmi {far}")
        a(f"movs answer, #0; stm sums!, {{answer}}; str sums, $sums; movs table, given_table; b {near}")
        a(f"{far}:; movs answer, #0; RETURN FRAME; {near}:")
        a.name(value=0, sums=0, temp=2)
        with a.until("table", 32 * layer.inputs + 4 * _BLOCK, blocks, "temp"):
            for n in range(layer.inputs):
                a(f"ldr value, $input{n}")
                for half in LANES[:4], LANES[4:]:
                    a(f"ldm table!, {register_list(held)}")
                    for total, pair in zip(half, held, strict=True):
                        a(f"muls {pair}, value; {'add' if n else 'mov'} {total}, {pair}")
            for first in range(0, len(LANES), 2):
                a(f"ldm table!, {register_list(held)}")
                for total, low, high in (LANES[first], *held[:2]), (LANES[first + 1], *held[2:]):
                    # A negative lower half has borrowed 1 from the upper, and the shift leaves its sign in the carry.
                    lanes, spare = LANES[:2] if first else (total, "value")
                    a(f"mov {lanes}, {total}" * (first > 0), f"sxth {spare}, {lanes}; adds {low}, {spare}")
                    a(f"asrs {lanes}, #16; adcs {high}, {lanes}")
                a("ldr sums, $sums" * (first == 0), f"stm sums!, {register_list(held)}")
            a("str sums, $sums")
        a("movs answer, #1; RETURN FRAME")
        return a.finished()
