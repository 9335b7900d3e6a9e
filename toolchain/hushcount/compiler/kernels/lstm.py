"""Generated kernels for an LSTM. Each routine does one time, for a number of units that is padded to be even."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from hushcount.base.csource import constant
from hushcount.boards import FlashTiming
from hushcount.compiler.fixedpoint import Integers, pack_bytes, padded, round_up, word_count, words
from hushcount.compiler.kernels import gates
from hushcount.compiler.kernels.assembly import (
    FIFTH_ARGUMENT,
    HIGH,
    LANES,
    REGISTERS,
    Isa,
    Writer,
    four_weights,
    in_blocks,
    register_list,
    staged_table,
    staging,
)
from hushcount.compiler.kernels.smlad import coded_words, separated
from hushcount.compiler.ops.copies import LOOP_BYTES, MOVE
from hushcount.compiler.ops.lstm import GateWeights, Lstm
from hushcount.compiler.ops.step import Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine, Stage, in_state

_MAX_PAIRS, _CACHED_PAIRS = 32, 16  # written out, and so that two units' code fits 2 KB
_ROUND_PAIRS = 8
_FEW_PAIRS = 3  # With no more, separating packed sums costs more than it saves.
_ENTRIES = 6  # written out, within the reach of the M0's conditional branch
_CHANGING = 0.75  # the share of values that differ from the time before, assumed
_INT16_MAX = 32767


def offers(isa: Isa, step: Step, flash: FlashTiming) -> Iterator[Stage]:
    if not isinstance(step, Lstm) or not gates.suit(step):
        return
    yield LstmByChanges(isa, step)  # On the M4 it is slower, but takes a byte for a weight.
    unbiased = (part._replace(bias=0 * part.bias) for part in step.parts)
    if isa is Isa.M4 and all(part.weights.min() > -128 and max(part.largest_sums) < 1 << 23 for part in unbiased):
        yield from (PackedLstm(step, flash, staged) for staged in [False, True][: 1 + bool(flash.wait_states)])


class _LstmStage(Stage):
    kernel = MOVE
    frame_bytes = 200

    def __init__(self, isa: Isa, layer: Lstm, routines: Sequence[Routine], tables: dict[str, Integers]) -> None:
        self.layer, self.tables, self.curve = layer, tables, gates.curve(isa)
        self.routines = (*routines, self.curve)
        self.result_words = word_count(layer.outputs)
        self.flash_bytes = 4 * sum(each.size for each in tables.values()) + LOOP_BYTES + 5 * C_CALL_BYTES
        self.hidden = in_state(layer.state + _cell_bytes(layer))

    def _code(self, name: str, at: Buffers, prototypes: str, before: list[str], each_time: str) -> Code:
        layer = self.layer
        tables = [f"{prototypes}extern const uint32_t {self.curve.name}[];\n"]
        tables += [constant("uint32_t", f"{name}_{own}", words(table)) for own, table in self.tables.items()]
        place = f"{at.result} + {layer.result_step} * t" if layer.result_step else at.result
        copy = f"hc_mlp1_move({self.hidden}, {place}, {layer.channels});"
        body, after = (f"{each_time} {copy}", []) if layer.result_step else (each_time, [copy])
        return Code(tables, [*before, f"for (int32_t t = 0; t < {layer.times}; t++) {{ {body} }}", *after])


def _cell_bytes(layer: Lstm) -> int:
    return 4 * round_up(layer.channels, 4)


def _point_at_state(a: Writer, layer: Lstm, state: str, spare: str) -> None:
    """Leave that register at the outputs."""
    a(f"str {state}, $cells")
    a.add(state, _cell_bytes(layer), spare)
    a(f"str {state}, $hidden")


def _shift(part: GateWeights, number: int) -> str:
    """From 256 times a sum to what the gates take."""
    right = 8 - gates.doubling(part.factors[number % 4])
    return f"asr #{right}" if right else "lsl #0"


class PackedLstm(_LstmStage):
    """The M4 sums two units at a time, with three SMLADs for a unit's four gates, and finishes them in registers.

    The table has for each two units: the words of each pair of inputs, the biases, and those of the recurrent pairs.
    With few inputs, the recurrent words come first. Each gate then has its biases, and plain halfwords for each pair.
    """

    counts_waits = True

    def __init__(self, layer: Lstm, flash: FlashTiming, staged: bool) -> None:
        self.pairs, self.staged = [-(-part.width // 2) for part in layer.parts], staged
        self.few, self.most_pairs = self.pairs[0] <= _FEW_PAIRS, _CACHED_PAIRS if flash.cache_bytes else _MAX_PAIRS
        blocks = self._blocks(layer)
        routines = [self._routine(layer, *blocks.shape), *[staging()] * staged]
        super().__init__(Isa.M4, layer, routines, {"table": blocks.ravel()})
        self.scratch_words = sum(self.pairs) + blocks.size * staged
        each_block = 280 + 14.4 * sum(self.pairs) + 20 * flash.wait_states
        self.cycles = layer.times * (90 + 7 * sum(self.pairs) + len(blocks) * each_block)
        self.cycles += blocks.size * (2.7 + flash.wait_states if staged else flash.wait_states * layer.times)

    def _blocks(self, layer: Lstm) -> Integers:
        """A row of the table for each two units."""
        given, recurrent = (padded(part.weights, 2, 1, 2) for part in layer.parts)
        shifts = np.array([gates.doubling(factor) for factor in layer.parts[0].factors])
        biases, count = padded(layer.parts[0].bias, 2, 1) << shifts, len(given) // 2

        def coded(weights: Integers) -> Integers:
            return np.array([coded_words(block, True).ravel() for block in weights.reshape(count, 8, -1)])

        if not self.few:
            return np.hstack([coded(given), biases.reshape(count, 8), coded(recurrent)])
        halves = given << shifts[:, None] & 0xFFFF
        rows = np.dstack([biases, halves[..., 0::2] | halves[..., 1::2] << 16]).reshape(count, 2, 4, -1)
        return np.hstack([coded(recurrent), rows.transpose(0, 2, 3, 1).reshape(count, -1)])

    def code(self, name: str, at: Buffers) -> Code:
        function, layer, table = self.routines[0].name, self.layer, f"{name}_table"
        parameters = "const int8_t *in, void *state, const uint32_t *table, int32_t *scratch, const uint32_t *curve"
        copy = f"({at.scratch} + {sum(self.pairs)})"
        declared, before, table = (
            staged_table(table, self.tables["table"].size, copy) if self.staged else ([], [], table)
        )
        arguments = f"{at.source} + {layer.parts[0].width} * t, {in_state(layer.state)}, {table}, {at.scratch}"
        prototypes = "".join([*declared, f"void {function}({parameters});\n"])
        return self._code(name, at, prototypes, before, f"{function}({arguments}, {self.curve.name});")

    def _routine(self, layer: Lstm, blocks: int, block_words: int) -> Routine:
        a = Writer(Isa.M4, "lstm")
        frame = a.reserve(8) - 32  # the few inputs, or else the sums of many
        finish = gates.Thumb2Gates(a, layer)
        a.name(inputs=0, state=1, given_table=2, widened=3, left=4, temp=4)
        a(f"ldr temp, {FIFTH_ARGUMENT}; addw temp, temp, #1024; str temp, $curve; str widened, $widened")
        _point_at_state(a, layer, "state", "temp")
        a(f"add widened, sp, #{frame}" * self.few)
        self._widen(a, "inputs", layer.parts[0])
        a("ldr widened, $widened" * self.few)
        self._widen(a, "state", layer.parts[1])

        def stored(gate: int) -> tuple[list[str], list[str]]:
            return [f"ldr {term}, [sp, #{frame + 16 * n + 4 * gate}]" for n, term in enumerate(finish.TERMS)], []

        def summed(gate: int) -> tuple[list[str], list[str]]:
            row, terms = 8 * gate * (1 + self.pairs[0]), list(enumerate(finish.TERMS))
            return [f"ldr {term}, [table, #{row + 4 * n}]" for n, term in terms], [
                f"smlad {term}, <ldr sp {frame + 4 * pair}>, <ldr table {row + 8 + 8 * pair + 4 * n}>, {term}"
                for pair, (n, term) in product(range(self.pairs[0]), terms)
            ]

        a.name(window=0, table=1, temp=2)
        a("mov table, given_table")
        values = list(enumerate(value for own in finish.VALUES for value in own))
        with a.until("table", 4 * block_words, blocks, "temp"):
            a("ldr window, $widened")
            if not self.few:
                self._sum(a, self.pairs[0])
                biased = [f"add {each}, <ldr table {4 * n}>, {each}, {_shift(layer.parts[0], n)}" for n, each in values]
                a.with_loads(biased, REGISTERS[2:6])
                a(*(f"str {each}, [sp, #{frame + 4 * n}]" for n, each in values))
                a.advance("table", 4 * len(values))
            self._sum(a, self.pairs[1])
            a(*(f"mov {each}, {each}, {_shift(layer.parts[1], n)}" for n, each in values))
            finish.write(summed if self.few else stored)
            a.advance("table", 32 * (1 + self.pairs[0]) * self.few)
            a.name(window=0, temp=2)
        a("RETURN FRAME")
        return a.finished()

    def _widen(self, a: Writer, source: str, part: GateWeights) -> None:
        for count in a.rounds(part.width, 8, "left"):
            values = REGISTERS[5 : 5 + count]
            a(*(f"ldrsb {value}, [{source}, #{n}]" for n, value in enumerate(values)))
            for n, value in enumerate(values):
                a.add(value, -part.zero_point)
                a(f"strh {value}, [widened, #{2 * n}]")
            a(f"adds {source}, #{count}; adds widened, #{2 * count}")
        a("adds widened, #2" * (part.width % 2))  # That halfword has weights of zero.

    def _sum(self, a: Writer, pairs: int) -> None:
        """Leave 256 times each sum in its register, and both pointers past what was read."""
        rounds = (
            (pairs - 1) // _ROUND_PAIRS if pairs > self.most_pairs or sum(self.pairs) > 1.5 * self.most_pairs else 0
        )
        self._products(a, pairs - rounds * _ROUND_PAIRS, first=True)
        if rounds:
            with a.until("window", 4 * _ROUND_PAIRS, rounds, "temp"):
                self._products(a, _ROUND_PAIRS, first=False)
        for first, p, q, r in gates.Thumb2Gates.VALUES:
            a(separated(p, q, r, first))

    def _products(self, a: Writer, pairs: int, first: bool) -> None:
        sums = [total for own in gates.Thumb2Gates.VALUES for total in own[1:]]
        steps = []
        for pair in range(pairs):
            for word, total in enumerate(sums):
                operands = f"{total}, <ldr window {4 * pair}>, <ldr table {4 * (6 * pair + word)}>"
                steps.append(f"smuad {operands}" if first and not pair else f"smlad {operands}, {total}")
        a.with_loads(steps, [each for each in REGISTERS[2:] if each not in sums])
        a.advance("window", 4 * pairs)
        a.advance("table", 24 * pairs)


class LstmByChanges(_LstmStage):
    """The M0 and M3 keep every sum from one time to the next, and add only each value's change.

    Changes are small, so their products can be summed in lanes of 16 bits, and many are zero. The scratch has each
    unit's four input and four recurrent sums, the values that those stand for, and then the list of changes.
    """

    def __init__(self, isa: Isa, layer: Lstm) -> None:
        self.units = units = round_up(layer.channels, 2)
        sums = np.hstack([padded(part.bias, 2, 1) for part in layer.parts]).ravel()
        last = [pack_bytes(np.full(round_up(part.width, 4), part.zero_point)) for part in layer.parts]
        tables = {"fresh": np.concatenate([sums, *last])}
        list_start = tables["fresh"].size
        routines = []
        for number, part in enumerate(layer.parts):
            by_value = padded(part.weights, 2, 1, 1).transpose(2, 0, 1)[..., [0, 2, 1, 3]]
            tables[f"weights{number}"] = pack_bytes(by_value + 128)
            routines.append(
                self._follow(isa, part, 16 * number, 4 * (sums.size + number * last[0].size), 4 * list_start)
            )
        finish, constants = self._finish(isa, layer)
        super().__init__(isa, layer, [*routines, finish], tables | {"constants": np.array(constants or [0])})
        widths = [part.width for part in layer.parts]
        self.scratch_words = list_start + 2 * max(widths) + 2
        each_unit = (400 if isa is Isa.M0 else 250) + 8.2 * _CHANGING * sum(widths)
        self.cycles = 12 * units + layer.times * (300 + 22 * sum(widths) + units * each_unit)

    def code(self, name: str, at: Buffers) -> Code:
        layer, (given, recurrent, finish, _) = self.layer, (each.name for each in self.routines)
        prototypes = "".join(
            f"void {each}(const int8_t *values, int32_t *scratch, const uint32_t *weights);\n"
            for each in (given, recurrent)
        )
        prototypes += f"void {finish}(int32_t *sums, const uint32_t *constants, void *state, const uint32_t *curve);\n"
        start = f"hc_mlp1_move((const int8_t *){name}_fresh, (int8_t *){at.scratch}, {4 * self.tables['fresh'].size});"
        calls = [
            f"{given}({at.source} + {layer.parts[0].width} * t, {at.scratch}, {name}_weights0);",
            f"{recurrent}({self.hidden}, {at.scratch}, {name}_weights1);",
            f"{finish}({at.scratch}, {name}_constants, {in_state(layer.state)}, {self.curve.name});",
        ]
        return self._code(name, at, prototypes, [start], " ".join(calls))

    def _follow(self, isa: Isa, part: GateWeights, sums: int, last: int, listed: int) -> Routine:
        """List the changes, and add their products. The last three are offsets in the scratch.

        No lane overflows while the changes' sizes, or else their squares, have a small enough total. The second is the
        inequality of Cauchy and Schwarz. The list is cut where both would fail, which one change cannot do.
        """
        a = Writer(isa, "changes")
        a.name(values=0, scratch=1, given_weights=2, temp=4)
        a("str values, $values; str given_weights, $weights")
        for slot, distance in ("sums", sums), ("last", last - sums), ("list", listed - last):
            a.add("scratch", distance, "temp")
            a(f"str scratch, ${slot}")
        a.name(last=1, index=2, list=3, change=5, value=6, squares=7, total=8, sizes=9, stride=10)
        a.constant("index", part.width - 1)
        again, fits, same, cut, done = (a.label(each) for each in ("again", "fits", "same", "cut", "done"))
        a(f"{again}:; ldr values, $values; ldr last, $last; ldr list, $list")
        most_sizes = _INT16_MAX // max(1, int(np.abs(part.weights).max()))
        for register, number in ("total", 0), ("sizes", -most_sizes), ("stride", 4 * self.units):
            a.constant("temp", number)
            a(f"mov {register}, temp")
        a.constant("squares", _INT16_MAX**2 // max(1, int((part.weights**2).sum(axis=2).max())))
        top, positive = a.here("value"), a.label("positive")
        large = a.out_of_line("large", f"mov temp, sizes; cmp temp, #0; ble {fits}; b {cut}")
        a(f"ldrsb value, [values, index]; ldrsb change, [last, index]; subs change, value, change; beq {same}")
        a(f"movs temp, change; bpl {positive}; negs temp, temp; {positive}:; add sizes, temp")
        a(f"muls temp, temp; subs squares, temp; bmi {large}; {fits}:; strb value, [last, index]; add total, change")
        a(f"mov temp, stride; muls temp, index; stm list!, {{temp, change}}; {same}:; subs index, #1; bpl {top}")
        a.place_out_of_line()
        a(f"{cut}:; ldr temp, $list; cmp temp, list; bne {(some := a.label('some'))}; b {done}; {some}:")
        # The weights are lifted by 128, so each lane starts that many times the total change lower.
        a("str index, $index; movs temp, #1; negs temp, temp; str temp, [list]")
        a("mov temp, total; lsls temp, #7; negs temp, temp; lsls change, temp, #8; adds temp, change")
        a("lsls change, temp, #16; adds temp, change; str temp, $start")
        a.name(list=0, sums=1, weights=2, row=3, change=4)
        a("ldr sums, $sums; ldr weights, $weights")
        for units, count in in_blocks(self.units, 3 if isa is Isa.M0 else 4):
            with a.until("sums", 32 * units, count, "temp"):
                (self._m0_block if isa is Isa.M0 else self._block)(a, units)
        a.name(index=2)
        a(f"ldr index, $index; cmp index, #0; bmi {done}; b {again}; {done}:; RETURN FRAME")
        return a.finished()

    def _block(self, a: Writer, units: int) -> None:
        """The lanes are those of STORE_FOUR in hc_mlp_thumb.h, but signed."""
        lanes = list(zip(LANES[0::2], LANES[1::2], strict=True))[:units]
        a("str sums, $block")
        for _ in _entries(a, LANES[: 2 * units]):
            for start in range(0, units, 2):
                held = list(zip(range(start, units), ("r1", "r5"), strict=False))
                a(*(f"ldr {own}, [row, #{4 * word}]" for word, own in held))
                a(*(four_weights(word, own, "change", narrow=True, first=False) for word, own in held))
        a.name(low=2)
        a("ldr sums, $block; str weights, $next")
        totals = ["r0", "r3", "r4", "r5"]
        for unit, (even, odd) in enumerate(lanes):
            places = [f"{total}, [sums, #{32 * unit + 4 * n}]" for n, total in enumerate(totals)]
            a(*(f"ldr {place}" for place in places), f"sub {even}, {even}, {odd}, lsl #8")
            a(f"add {even}, {even}, {even}, lsl #16; sub {odd}, {odd}, {even}, lsl #8")
            for pair, first, second in zip((even, odd), totals[0::2], totals[1::2], strict=True):
                a(f"sxth low, {pair}; add {first}, low; sub {pair}, low; add {second}, {second}, {pair}, asr #16")
            a(*(f"str {place}" for place in places))
        a(f"ldr weights, $next; adds sums, #{32 * units}")

    def _m0_block(self, a: Writer, units: int) -> None:
        a.name(swapped=7, low=2, even=6, odd=7)
        held, lanes = ["r3", "r5", "r6"][:units], list(zip(HIGH[0::2], HIGH[1::2], strict=True))[:units]
        for _ in _entries(a, HIGH[: 2 * units]):
            a(f"ldm row, {register_list(held)}")
            for word, (plain, other) in zip(held, lanes, strict=True):
                a(f"rev16 swapped, {word}; muls {word}, change; add {plain}, {word}")
                a(f"muls swapped, change; add {other}, swapped")
        a("str weights, $next")
        totals = ["r0", "r3", "r4", "r5"]
        for plain, other in lanes:
            a(f"mov even, {plain}; mov odd, {other}; lsls low, odd, #8; subs even, low")
            a("lsls low, even, #16; adds even, low; lsls low, even, #8; subs odd, low")
            a(f"ldm sums!, {register_list(totals)}; subs sums, #16")
            for pair, first, second in zip(("even", "odd"), totals[0::2], totals[1::2], strict=True):
                a(f"sxth low, {pair}; adds {first}, low; subs {pair}, low; asrs {pair}, #16; adds {second}, {pair}")
            a(f"stm sums!, {register_list(totals)}; adds sums, #16")
        a("ldr weights, $next")

    def _finish(self, isa: Isa, layer: Lstm) -> tuple[Routine, list[int]]:
        a, constants = Writer(isa, "gates"), []
        a.name(sums=0, constants=1, state=2, curve=3, temp=4)
        _point_at_state(a, layer, "state", "temp")
        if isa is Isa.M0:
            a.add("curve", 2048, "temp")
            a("mov r8, curve; str constants, $constants")
            with a.until("sums", 32, layer.channels, "temp"):
                a("ldr constants, $constants")
                (unit := gates.M0Gates(a, layer)).write()
                a("adds sums, #32")
            constants = unit.constants
        else:
            a("add curve, #1024; str curve, $curve; mov r1, sums")
            pair, (given, recurrent) = gates.Thumb2Gates(a, layer), (part.factors for part in layer.parts)

            def stored(gate: int) -> tuple[list[str], list[str]]:
                loads = [f"ldr {term}, [r1, #{32 * n + 4 * gate}]" for n, term in enumerate(pair.TERMS)]
                loads += [f"ldr {own[gate]}, [r1, #{32 * n + 16 + 4 * gate}]" for n, own in enumerate(pair.VALUES)]
                shifts = [f"lsl {term}, #{gates.doubling(given[gate])}" for term in pair.TERMS]
                return loads, shifts + [f"lsl {own[gate]}, #{gates.doubling(recurrent[gate])}" for own in pair.VALUES]

            with a.until("r1", 64, self.units // 2, "r4"):
                pair.write(stored)
                a("adds r1, #64")
        a("RETURN FRAME")
        return a.finished(), constants


def _entries(a: Writer, lanes: Sequence[str]) -> Iterator[int]:
    """A loop over the list, whose body the caller writes several times. The list ends at an offset that carries."""
    a("ldr list, $list; ldr row, $start", *(f"mov {lane}, row" for lane in lanes))
    top, summed = a.here("entries"), a.label("summed")
    for number in range(_ENTRIES):
        a(f"ldm list!, {{row, change}}; adds row, weights; bcs {summed}")
        yield number
    a(f"b {top}; {summed}:; adds weights, #{2 * len(lanes)}")
