"""From an LSTM's sums to its new cells and outputs, in assembly. hc_mlp_lstm.h has the same in plain C.

Sigmoid and tanh are both read from the curve, which has an intercept and a slope for each 512 of its argument. Its
two halves are written out, so there is no branch on the sign.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hushcount.compiler.fixedpoint import words
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import REGISTERS, RESCALE_OPERANDS, Isa, Writer, register_list
from hushcount.compiler.ops.lstm import SIGMOID, Factor, GateWeights, Lstm
from hushcount.compiler.stage import Routine

INPUT, FORGET, CELL, OUTPUT = GATES = range(4)
CURVE_BITS = 18  # of an argument; beyond them the curve is flat
_TANH_OFFSET = (1 << 24) + 256  # Taking it from the curve leaves tanh, with its own rounding.
_HALF = 1 << 30
_MAX_SHIFT = 22
_INT16_MAX = 32767


def suit(layer: Lstm) -> bool:
    """Whether no sum overflows as it is rescaled, and the cell's factors are small powers of two."""
    for part in layer.parts:
        for largest, (_, shift) in zip(part.largest_sums, part.factors, strict=True):
            if largest >= 1 << 23 or largest << max(shift, 0) >= 1 << 29 or not -_MAX_SHIFT <= shift <= 7:
                return False
    *shifts, (_, last) = layer.products
    return all(factor == _HALF and -29 <= shift <= -14 for factor, shift in shifts) and -30 <= last < 0


def curve(isa: Isa) -> Routine:
    """The sigmoid is `(intercept + slope × argument) >> 10`. The M0 has them in pairs, and others in two arrays."""
    slopes = np.diff(SIGMOID, append=SIGMOID[-1])
    intercepts = 512 * (SIGMOID - np.arange(256) * slopes)
    intercepts = np.append((1 << 25) - 1 - intercepts[::-1], intercepts) + 512
    table = np.array([intercepts, np.append(slopes[::-1], slopes)])
    name = f"hc_mlp1_curve_{'pairs' if isa is Isa.M0 else 'arrays'}"
    values = words(table.T if isa is Isa.M0 else table)
    lines = [f'.section .rodata.{name}, "aG", %progbits, {name}, comdat', f".weak {name}", f".type {name}, %object"]
    lines += [".balign 4", f"{name}:", *(f".word {', '.join(values[n : n + 8])}" for n in range(0, len(values), 8))]
    return Routine(name, "\n".join([*lines, f".size {name}, . - {name}\n"]), 4 * table.size)


def doubling(factor: Factor) -> int:
    """The left shift that Thumb-2 gives a sum before it multiplies."""
    return 1 + max(factor[1], 0)


def _largest_terms(part: GateWeights) -> list[int]:
    """Bounds for what it adds to each gate, before saturation."""
    pairs = zip(part.largest_sums, part.factors, strict=True)
    return [(largest * multiplier >> 31 - shift) + 2 for largest, (multiplier, shift) in pairs]


def _saturations(layer: Lstm, gate: int) -> tuple[bool, bool, bool]:
    """Whether the input's term, the recurrent one, and their sum can need it. Tanh is flat well before that."""
    given, recurrent = (_largest_terms(part)[gate] for part in layer.parts)
    return given > _INT16_MAX, recurrent > _INT16_MAX, given + recurrent > _INT16_MAX and gate != CELL


class Thumb2Gates:
    """Two units at a time. It leaves r1 alone, and advances the pointers in `$cells` and `$hidden`."""

    VALUES = REGISTERS[6:10], REGISTERS[10:]  # each unit's recurrent sums, shifted by `doubling`
    TERMS = "r2", "r3"

    def __init__(self, a: Writer, layer: Lstm) -> None:
        """Write what comes before the loop. It uses r4."""
        self._a, self._layer = a, layer
        self._factors = a.reserve(8) - 32
        for number, (multiplier, _) in enumerate(layer.parts[0].factors + layer.parts[1].factors):
            a.constant("r4", multiplier)
            a(f"str r4, [sp, #{self._factors + 4 * number}]")

    def write(self, given: Callable[[int], tuple[list[str], list[str]]]) -> None:
        """`given` leaves a gate's input sums in TERMS, shifted too. It gives loads, and then steps for `with_loads`."""
        a = self._a
        a.name(spare=4)
        for gate in GATES:
            loads, steps = given(gate)
            a(*loads)
            a.with_loads([*steps, *self._add_terms(gate)], ["r0", "r5", "r4"][: 2 + (a.isa is Isa.M4)])
        a.name(intercepts=0, slopes=2, slope=3, intercept=4, temp=3, one=4, pointer=5, limit=4, spare=4, multiplier=0)
        a("ldr intercepts, $curve; add slopes, intercepts, #2048")
        self._look_up([(own[gate], gate == CELL) for own in self.VALUES for gate in GATES])
        self._cells()
        self._look_up([(own[CELL], True) for own in self.VALUES])
        multiplier, shift = self._layer.products[2]
        a.constant("multiplier", multiplier)
        for own in self.VALUES:
            result = finishing.Reduction(-128, 127, self._layer.parts[1].zero_point)
            a(f"mul {own[OUTPUT]}, {own[OUTPUT]}, {own[CELL]}; lsl {own[OUTPUT]}, #1")
            a(finishing.rescaled(a.isa, result, own[OUTPUT], shift=f"#{-shift}"))
        a("ldr pointer, $hidden; add temp, pointer, #2; str temp, $hidden")
        a(*(f"strb {own[OUTPUT]}, [pointer, #{unit}]" for unit, own in enumerate(self.VALUES)))

    def _add_terms(self, gate: int) -> Iterator[str]:
        """Leave the curve's argument in each of the gate's registers."""
        *saturate, saturate_sum = _saturations(self._layer, gate)
        for term in self.TERMS:
            yield self._rescaled(term, 0, gate, saturate[0], "")
        for term, value in zip(self.TERMS, (own[gate] for own in self.VALUES), strict=True):
            yield self._rescaled(value, 1, gate, saturate[1], term)
            yield f"ssat {value}, #16, {value};" * saturate_sum + f"add {value}, {value}, {value}, lsl #1"
            yield f"ssat {value}, #{CURVE_BITS}, {value}, lsl #1" * (gate == CELL)

    def _rescaled(self, value: str, part: int, gate: int, saturate: bool, addend: str) -> str:
        """As in finishing.rescaled."""
        factor, right = f"<ldr sp {self._factors + 16 * part + 4 * gate}>", -self._layer.parts[part].factors[gate][1]
        lines = [f"smull spare, {value}, {value}, {factor}; add {value}, {value}, spare, lsr #31"]
        if self._a.isa is Isa.M4:
            lines = [f"smmulr {value}, {value}, {factor}"]
        if right > 0:
            lines += [f"add {value}, {value}, {value}, asr #31"]
        if right > 0 and not saturate:
            return ";".join([*lines, f"asrs {value}, #{right}; adc {value}, {value}, {addend or '#0'}"])
        if right > 0:
            lines += [f"add {value}, #{1 << right - 1}; ssat {value}, #16, {value}, asr #{right}"]
        elif saturate:
            lines += [f"ssat {value}, #16, {value}"]
        return ";".join([*lines, f"add {value}, {addend}" * bool(addend)])

    def _look_up(self, values: Sequence[tuple[str, bool]]) -> None:
        """Each is finished after the next one's index is made, which a load would otherwise wait for."""
        finish = ""
        for value, is_tanh in values:
            self._a(f"asr slope, {value}, #9", finish, "ldr intercept, [intercepts, slope, lsl #2]")
            self._a(f"ldr slope, [slopes, slope, lsl #2]; mla {value}, slope, {value}, intercept")
            finish = f"sub {value}, #{_TANH_OFFSET}; asr {value}, #9" if is_tanh else f"asr {value}, #10"
        self._a(finish)

    def _cells(self) -> None:
        """Update them, and leave the argument of their tanh in place of the cell gate.

        A factor of 2^-n rounds twice too, which is to round half up after moving the product 1 away from zero.
        """
        a, layer = self._a, self._layer
        a("movs one, #1")
        for own in self.VALUES:
            a(f"orr temp, one, {own[CELL]}, asr #31; mla {own[INPUT]}, {own[INPUT]}, {own[CELL]}, temp")
            a(f"asrs {own[INPUT]}, #{1 - layer.products[1][1]}; adc {own[INPUT]}, {own[INPUT]}, #0")
        a("ldr pointer, $cells; add temp, pointer, #8; str temp, $cells")
        a(*(f"ldr {own[CELL]}, [pointer, #{4 * unit}]" for unit, own in enumerate(self.VALUES)))
        for own in self.VALUES:
            a(f"orr temp, one, {own[CELL]}, asr #31; mla {own[CELL]}, {own[CELL]}, {own[FORGET]}, temp")
            a(f"asrs {own[CELL]}, #{1 - layer.products[0][1]}; adc {own[CELL]}, {own[CELL]}, {own[INPUT]}")
        if clips := layer.low == -layer.high:
            a.constant("limit", layer.high)
        for unit, cell in enumerate(own[CELL] for own in self.VALUES):
            if clips:
                inside = a.label("inside")
                beyond = a.out_of_line(
                    "beyond", f"asr temp, {cell}, #31; eor {cell}, limit, temp; sub {cell}, temp; b {inside}"
                )
                a(f"add temp, {cell}, limit; cmp temp, limit, lsl #1; bhi {beyond}; {inside}:")
            else:
                a(f"ssat {cell}, #16, {cell}")
            a(f"str {cell}, [pointer, #{4 * unit}]; add {cell}, {cell}, {cell}, lsl #1")
            if layer.cell_shift < 0:
                a(f"asrs {cell}, #{-layer.cell_shift}; adc {cell}, {cell}, #0")
            a(f"ssat {cell}, #{CURVE_BITS}, {cell}, lsl #{1 + max(layer.cell_shift, 0)}")


class M0Gates:
    """One unit, whose input and recurrent sums lie at r0. It reads its `constants` in order, through r1.

    r8 points at the middle of the curve. It advances the pointers in `$cells` and `$hidden`.
    """

    def __init__(self, a: Writer, layer: Lstm) -> None:
        self._a, self._layer = a, layer
        self.constants: list[int] = []

    def write(self) -> None:
        a, layer = self._a, self._layer
        a.name(sums=0, constants=1, sum=2, value=3, temp=4, middle=8, term=12)
        activated = dict(zip(GATES, REGISTERS[9:13], strict=True))
        for gate in GATES:
            *saturate, saturate_sum = _saturations(layer, gate)
            for number, part in enumerate(layer.parts):
                a(f"ldr sum, [sums, #{16 * number + 4 * gate}]")
                self._rescale(part.largest_sums[gate], *part.factors[gate])
                self._saturate(16 * saturate[number])
                a("add value, term" if number else "mov term, value")
            self._saturate(16 * saturate_sum)
            a("lsls temp, value, #1; adds value, temp")
            self._look_up(1 if gate == CELL else None)
            a(f"mov {activated[gate]}, value")
            if gate in (FORGET, OUTPUT):  # A conditional branch reaches only 256 bytes.
                a.place_out_of_line()

        a.name(pointer=2, first=5, second=6, limit=7)
        self._load(5, *(1 + (1 << -shift) for _, shift in layer.products[:2]), layer.high)
        a(f"ldr pointer, $cells; ldr value, [pointer]; mov temp, {activated[FORGET]}")
        self._product("first", layer.products[0][1])
        a(f"movs first, value; mov value, {activated[INPUT]}; mov temp, {activated[CELL]}")
        self._product("second", layer.products[1][1])
        a("adds value, first")
        if layer.low == -layer.high:
            inside = a.label("inside")
            beyond = a.out_of_line(
                "beyond", f"asrs value, #31; eors limit, value; subs value, limit, value; b {inside}"
            )
            a(f"adds temp, value, limit; lsls first, limit, #1; cmp temp, first; bhi {beyond}; {inside}:")
        else:
            self._saturate(16)
        a("stm pointer!, {value}; str pointer, $cells; lsls temp, value, #1; adds value, temp")
        if layer.cell_shift < 0:
            a(f"movs temp, #0; asrs value, #{-layer.cell_shift}; adcs value, temp")
        self._look_up(1 + max(layer.cell_shift, 0))

        a.name(**RESCALE_OPERANDS)
        a(f"mov total, {activated[OUTPUT]}; muls total, value")
        self._load(3, -layer.products[2][1], layer.products[2][0])
        a("RESCALE 0; movs value, total")
        a.add("value", layer.parts[1].zero_point)
        self._saturate(8)
        a("ldr pointer, $hidden; strb value, [pointer]; adds pointer, #1; str pointer, $hidden")

    def _load(self, first: int, *values: int) -> list[str]:
        self.constants += values
        self._a(f"ldm constants!, {register_list(registers := REGISTERS[first : first + len(values)])}")
        return registers

    def _rescale(self, largest: int, multiplier: int, shift: int) -> None:
        """From `sum` to `value`. The multiplier goes in pieces, lowest first, whose products fit a word."""
        a, right, last = self._a, max(-shift, 0), 30 - max(shift, 0)
        width, points = 31 - (largest + 1).bit_length(), [0]

        def rounding(point: int) -> int:
            return (1 << last) + (1 << 30 + right) * (right > 0) >> point

        while (largest + 1) * ((multiplier >> points[-1]) + 1) + rounding(points[-1]) >= 1 << 31:
            points.append(min(points[-1] + width, last))
        widths = np.diff([*points, 31]).tolist()
        pieces = [multiplier >> point & (1 << bits) - 1 for point, bits in zip(points, widths, strict=True)]
        _, *higher, half = self._load(3, *pieces, rounding(points[-1]))
        a("muls value, sum")
        a(
            *(
                f"asrs value, #{n}; muls {piece}, sum; adds value, {piece}"
                for piece, n in zip(higher, widths, strict=False)
            )
        )
        a(f"asrs sum, #31; lsls sum, #{31 - points[-1]}; adds value, sum" * (right > 0))  # Ties go away from zero.
        a(f"adds value, {half}; asrs value, #{last + 1 + right - points[-1]}")

    def _product(self, rounding: str, shift: int) -> None:
        """Of `value` and `temp`, times a power of two."""
        self._a("muls value, temp; asrs temp, value, #31; adds value, temp; adds value, temp")
        self._a(f"adds value, {rounding}; asrs value, #{1 - shift}")

    def _saturate(self, bits: int) -> None:
        if not bits:
            return
        a, inside = self._a, self._a.label("inside")
        largest = f"movs temp, #1; lsls temp, #{bits - 1}; subs temp, #1"
        beyond = a.out_of_line("beyond", f"asrs value, #31; {largest}; eors value, temp; b {inside}")
        by_shifts = f"lsls temp, value, #{32 - bits}; asrs temp, #{32 - bits}"
        a({8: "sxtb temp, value", 16: "sxth temp, value"}.get(bits, by_shifts))
        a(f"cmp temp, value; bne {beyond}; {inside}:")

    def _look_up(self, tanh_shift: int | None) -> None:
        a = self._a
        if tanh_shift:
            a(f"lsls value, #{tanh_shift}")
            self._saturate(CURVE_BITS)
        a("asrs temp, value, #9; lsls temp, #3; add temp, middle; ldm temp, {temp, r5}")
        a("muls value, r5; adds value, temp")
        if tanh_shift:
            self._load(4, _TANH_OFFSET)
        a("subs value, temp; asrs value, #9" if tanh_shift else "asrs value, #10")
