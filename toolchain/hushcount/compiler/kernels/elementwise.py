"""Generated kernels that make each output from one value of each source: ADD, SUB, MUL and activations."""

from collections.abc import Iterator, Sequence

import numpy as np

from hushcount.base.csource import constant
from hushcount.boards import FlashTiming
from hushcount.compiler.fixedpoint import Integers, pack_bytes, rescale, word_count, words
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import LR, REGISTERS, RESCALE_OPERANDS, Isa, Writer, staged_table, staging
from hushcount.compiler.kernels.finishing import Reduction
from hushcount.compiler.ops.copies import LOOP_BYTES, nest, repeated, strides
from hushcount.compiler.ops.elementwise import Add, Lookup, Multiply
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Routine, Stage

_MIN_LOOKUPS = 16  # in each of a step's tables


def offers(isa: Isa, step: Step, known: list[Bounds], flash: FlashTiming) -> Iterator[Stage]:
    places = [False, True][: 1 + bool(flash.wait_states)]  # of a table
    if isinstance(step, Add) and not step.broadcasts and step.low < step.high and (found := _terms(isa, step)):
        routine, cycles = _adding(isa, step, found[1]), 21 if isa is Isa.M0 else 8.5
        table = np.roll(found[0], 128, axis=1).ravel()  # by the unsigned byte
        yield from (Tabled(step, routine, table, cycles, flash, staged) for staged in places)
    elif isinstance(step, Lookup) and isa > Isa.M0 and step.outputs >= _MIN_LOOKUPS * len(step.table):
        routine, table = _looking_up(isa, step), pack_bytes(np.roll(step.table, 128, axis=1)).ravel()
        yield from (Tabled(step, routine, table, 3.7, flash, staged) for staged in places)
    elif isinstance(step, Multiply) and -32 < step.shift < 0:
        yield Multiplied(isa, step)


class Tabled(Stage):
    """A routine that looks each of its sources up in a table, which may first be `staged` in RAM."""

    counts_waits = True
    frame_bytes = 100

    def __init__(
        self, step: Step, routine: Routine, table: Integers, cycles: float, flash: FlashTiming, staged: bool
    ) -> None:
        """`cycles` are for each output."""
        self.table, self.overwrites = table, range(len(step.sources))
        self.routines = (routine, staging()) if staged else (routine,)
        self.result_words, self.scratch_words = word_count(step.outputs), len(table) * staged
        self.flash_bytes = 4 * len(table) + C_CALL_BYTES * len(self.routines)
        self.cycles = 50 + step.outputs * cycles
        lookups = step.outputs * len(step.sources)
        self.cycles += len(table) * (2.7 + flash.wait_states) if staged else flash.wait_states * lookups

    def code(self, name: str, at: Buffers) -> Code:
        function, table = self.routines[0].name, f"{name}_table"
        prototype = f"void {function}({'const int8_t *, ' * len(at.sources)}int8_t *out, const uint32_t *table);\n"
        tables = [prototype, constant("uint32_t", table, words(self.table))]
        more, calls, table = staged_table(table, len(self.table), at.scratch) if self.scratch_words else ([], [], table)
        return Code(tables + more, [*calls, f"{function}({', '.join(at.sources)}, {at.result}, {table});"])


def _looking_up(isa: Isa, step: Lookup) -> Routine:
    """One channel at a time, if each has a table."""
    a, channels = Writer(isa, "lookup"), len(step.table)
    a.name(xs=0, out=1, table=2, left=3)
    with a.until("table", 256, channels, "left"):
        for count in a.rounds(step.outputs // channels, 16, "left"):
            for first in range(0, count, 8):
                places = list(zip(range(first * channels, count * channels, channels), REGISTERS[4:12], strict=False))
                for n, x in places:
                    a(f"ldrb {x}, {a.at('xs', n)}")
                a(*(f"ldrb {x}, [table, {x}]" for _, x in places))
                for n, x in places:
                    a(f"strb {x}, {a.at('out', n)}")
            a.advance("xs", count * channels)
            a.advance("out", count * channels)
        for pointer, distance in ("xs", 1 - step.outputs), ("out", 1 - step.outputs), ("table", 256):
            a.add(pointer, distance * (channels > 1))
    a("RETURN FRAME")
    return a.finished()


def _terms(isa: Isa, step: Add) -> tuple[Integers, int] | None:
    """ADD or SUB as two tables of 256 words, one sum and one shift. It is checked on all 65,536 pairs."""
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
            return terms, point
    return None


def _adding(isa: Isa, step: Add, point: int) -> Routine:
    a, m0 = Writer(isa, "add"), isa is Isa.M0
    a.name(xs=0, ys=1, out=2, x_terms=3, y_terms=4 if m0 else LR, x=5, y=6, left=7 if m0 else 12)
    if m0:
        a.constant("y_terms", 1024)
    a("adds y_terms, x_terms" if m0 else "add y_terms, x_terms, #1024")
    for count in a.rounds(step.outputs, 5 if m0 else 8, "left"):
        for first in range(0, count, 1 if m0 else 4):
            if m0:
                _add_one_m0(a, step, point, first)
                continue
            places = list(zip(range(first, count), REGISTERS[4:8], REGISTERS[8:12], strict=False))
            a(*(f"ldrb {x}, [xs, #{n}]; ldrb {y}, [ys, #{n}]" for n, x, y in places))
            a(*(f"ldr {x}, [x_terms, {x}, lsl #2]; ldr {y}, [y_terms, {y}, lsl #2]" for _, x, y in places))
            for n, x, y in places:
                a(f"add {x}, {y}", finishing.clamped(x, step.low, step.high, point), f"strb {x}, [out, #{n}]")
        a(f"adds xs, #{count}; adds ys, #{count}; adds out, #{count}")
    a("RETURN FRAME")
    return a.finished()


def _add_one_m0(a: Writer, step: Add, point: int, n: int) -> None:
    """The M0's sums count from the lowest output, so that clearing a negative one clamps it."""
    inside, top = a.label("inside"), step.high - step.low
    above = a.out_of_line("above", f"movs x, #{top}; b {inside}")
    a(f"ldrb x, [xs, #{n}]; lsls x, #2; ldr x, [x_terms, x]; ldrb y, [ys, #{n}]; lsls y, #2; ldr y, [y_terms, y]")
    a(f"adds x, y; asrs y, x, #31; bics x, y; lsrs x, #{point}; cmp x, #{top}; bhi {above}")
    a(f"{inside}:; adds x, #{step.low & 0xFF}; strb x, [out, #{n}]")


class Multiplied(Stage):
    """The routine runs along the longest axis. A source that is the same all along it is loaded once."""

    frame_bytes = 140

    def __init__(self, isa: Isa, step: Multiply) -> None:
        *self.outer, (count, *steps) = nest(step.shape, *map(strides, step.shapes), strides(step.shape))
        self.order = [1, 0] if steps[0] == 0 else [0, 1]  # That source comes second.
        self.overwrites = [n for n, shape in enumerate(step.shapes) if shape == step.shape]
        write = self._routine_m0 if isa is Isa.M0 else self._routine
        self.routines = (write(Writer(isa, "multiply"), step, count, [*(steps[n] for n in self.order), steps[2]]),)
        self.result_words = word_count(step.outputs)
        self.flash_bytes = C_CALL_BYTES + LOOP_BYTES * len(self.outer)
        self.cycles = step.outputs * ({Isa.M0: 54, Isa.M3: 13, Isa.M4: 9}[isa] + 3 * all(steps) + 45 / count)

    def code(self, name: str, at: Buffers) -> Code:
        function = self.routines[0].name
        heads, (*sources, result) = repeated(self.outer, [*at.sources, at.result])
        prototype = f"void {function}(const int8_t *a, const int8_t *b, int8_t *out);\n"
        return Code([prototype], [f"{heads}{function}({', '.join(sources[n] for n in self.order)}, {result});"])

    def _routine_m0(self, a: Writer, step: Multiply, length: int, steps: Sequence[int]) -> Routine:
        a.name(**RESCALE_OPERANDS, xs=0, ys=1, given_out=2, other=3, limit=3, out=8, kept_multiplier=9, out_step=10)
        a.constant("multiplier", step.multiplier)
        a.constant("other", steps[2])
        a("mov out, given_out; mov kept_multiplier, multiplier; mov out_step, other")
        with a.until("out", steps[2], length, "other"):
            for value, pointer, n, pitch in zip(["total", "other"], ["xs", "ys"], self.order, steps, strict=False):
                a(f"ldrb {value}, [{pointer}, #0]; sxtb {value}, {value}")
                a.add(value, -step.zero_points[n])
                a.add(pointer, pitch, "multiplier")
            a(f"muls total, other; mov multiplier, kept_multiplier; movs shift, #{-step.shift}; RESCALE 0")
            a.add("total", step.zero_point)
            for limit, kept in (step.low, "ge"), (step.high, "le"):
                inside = a.label("inside")
                a.constant("limit", limit)
                a(f"cmp total, limit; b{kept} {inside}; movs total, limit; {inside}:")
            a("mov other, out; strb total, [other, #0]; add out, out_step")
        a("RETURN FRAME")
        return a.finished()

    def _routine(self, a: Writer, step: Multiply, length: int, steps: Sequence[int]) -> Routine:
        """`factor` is twice the second source less its zero point, and `start` takes away the first's."""
        x_zero, y_zero = (step.zero_points[n] for n in self.order)
        a.name(xs=0, ys=1, out=2, left=3, multiplier=4, start=5, factor=6, value=7, spare=8)
        result = Reduction(step.low, step.high, step.zero_point)
        a.constant("multiplier", step.multiplier)
        a.constant("start", -2 * y_zero)
        if not steps[1]:
            a("ldrsb factor, [ys, #0]; add factor, start, factor, lsl #1")
            a.constant("start", -x_zero)
            a("muls start, factor")
        for count in a.rounds(length, max(1, min(8, 2048 // max(1, *steps))), "left"):
            lines = []
            for n in range(count):
                x, y = f"<ldrsb xs {n * steps[0]}>", f"<ldrsb ys {n * steps[1]}>"
                product = f"mla value, {x}, factor, start"
                if steps[1]:
                    product = f"add factor, start, {y}, lsl #1; sub value, {x}, #{x_zero}; muls value, factor"
                rescaled = finishing.rescaled(a.isa, result, "value", shift=f"#{-step.shift}")
                lines.append(f"{product}; {rescaled}; strb value, [out, #{n * steps[2]}]")
            a.with_loads(lines, REGISTERS[9:])
            for pointer, pitch in zip(["xs", "ys", "out"], steps, strict=True):
                a.advance(pointer, count * pitch)
        a("RETURN FRAME")
        return a.finished()
