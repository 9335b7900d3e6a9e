"""Tiny dense networks as straight-line code, in which loops and tables would cost more than the arithmetic.

Weights are immediates, a block of sums stays in registers, and an input at a ReLU's zero branches over its weights.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hushcount.boards import FlashTiming
from hushcount.compiler.fixedpoint import word_count
from hushcount.compiler.kernels import finishing
from hushcount.compiler.kernels.assembly import HIGH, REGISTERS, Isa, Writer
from hushcount.compiler.kernels.dense import LIVE_SHARE
from hushcount.compiler.kernels.finishing import Reduction
from hushcount.compiler.network import Steps
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.step import Bounds
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Pipeline, Routine, Stage

_MAX_WEIGHTS = 600
_MAX_HIDDEN = 100  # so that the M0 reaches them all in its frame
_SUMS = REGISTERS[3:]
_POINT = 24


def offers(isa: Isa, steps: Steps, flash: FlashTiming) -> Iterator[Pipeline]:
    layers = [(step, known) for step, known in steps if isinstance(step, Dense) and step.fast_rescale_is_exact]
    if len(layers) < len(steps) or sum(layer.weight_count for layer, _ in layers) > _MAX_WEIGHTS:
        return
    if sum(layer.outputs for layer, _ in layers[:-1]) <= _MAX_HIDDEN:
        products = [TwoProducts.of(layer) if isa is Isa.M0 else [] for layer, _ in layers]
        if isa > Isa.M0 or all(products):
            yield Pipeline((Straight(isa, layers, products, flash),))


class TwoProducts(NamedTuple):
    """The M0 rescales a sum, less `origin` and clamped from 0 to `largest`, with two multiplies of 32 bits.

    `x × upper + (x × lower + offset >> bits)` is the output less the lowest, with 24 bits after the point. With no ReLU
    it gains `step` above zero, which sends ties away from there. It is checked on each side of every step.
    """

    origin: int
    largest: int
    upper: int
    lower: int
    offset: int
    bits: int
    step: int

    @classmethod
    def of(cls, layer: Dense) -> list[TwoProducts]:
        """For each output, or else for none."""
        if layer.shift.min() < -20 or layer.multiplier.min() <= 0 or not layer.low <= layer.zero_point <= layer.high:
            return []
        found, zero = [], layer.zero_point - layer.low
        all_steps = finishing.least_sums(layer, layer.multiplier[:, None], -layer.shift[:, None])
        columns = layer.multiplier.tolist(), (-layer.shift).tolist(), layer.largest_sums.tolist(), all_steps
        for multiplier, shift, reach, steps in zip(*columns, strict=True):
            origin = -((((2 * zero + 1 << shift) + (-1 if zero else 1)) << 30) // multiplier)
            largest = min(int(steps[-1]), reach) - origin
            bits = min(shift + 7, 31 - (largest + (multiplier >> shift + 7) + 1).bit_length())
            if largest < 0 or bits < 1 or layer.low == layer.high:
                return []
            factor, step = multiplier >> shift + 7 - bits, (zero > 0) << _POINT - shift
            x, levels = (steps - origin)[steps - origin <= largest], np.arange(1, len(steps) + 1)
            needed = (levels[: len(x)] << _POINT) - step * (levels[: len(x)] > zero) << bits
            offset = int((needed - x * factor).max(initial=0))

            tried = np.concatenate([x, x - 1, [0, largest]])
            result = tried * factor + offset >> bits
            result += step * (result >> _POINT - 1 > 2 * zero)
            wanted = np.searchsorted(steps, tried + origin, side="right")
            if (result >> _POINT != wanted).any() or offset >> bits + _POINT or offset >= 1 << 31:
                return []
            found.append(cls(origin, largest, factor >> bits, factor % (1 << bits), offset, bits, step))
        return found


class Straight(Stage):
    """Hidden layers leave their sums in the frame, to be rescaled when they are read. In Thumb-2 they are doubled."""

    counts_waits = True

    def __init__(
        self, isa: Isa, layers: Sequence[tuple[Dense, Bounds]], products: list[list[TwoProducts]], flash: FlashTiming
    ) -> None:
        self.isa, self.layers, self.products = isa, layers, products
        self.step_count, self.result_words = len(layers), word_count(layers[-1][0].outputs)
        self.frame_bytes = 72 + 4 * sum(layer.outputs for layer, _ in layers[:-1])
        routine = self._routine()
        self.routines = (routine._replace(code_bytes=0),)  # No other network can share it.
        self.flash_bytes = routine.code_bytes + C_CALL_BYTES // 2
        self.cycles = 45 + flash.miss_cycles * routine.code_bytes / flash.line_bytes
        weight, output, signed_output = {Isa.M0: (3, 18, 28), Isa.M3: (2.6, 9, 11), Isa.M4: (2, 6, 7)}[isa]
        for number, (layer, known) in enumerate(layers):
            live = LIVE_SHARE if known.rectified else 1
            column = 4 + (live * output if known.rectified else signed_output) * bool(number)
            self.cycles += weight * np.count_nonzero(layer.weights) * live + 4 * layer.outputs
            self.cycles += layer.inputs * column * -(-layer.outputs // len(_SUMS))
        self.cycles += signed_output * layers[-1][0].outputs

    def code(self, name: str, at: Buffers) -> Code:
        function = self.routines[0].name
        return Code([f"void {function}(const int8_t *in, int8_t *out);\n"], [f"{function}({at.source}, {at.result});"])

    def _routine(self) -> Routine:
        a, m0 = Writer(self.isa, "straight"), self.isa is Isa.M0
        a.name(given_inputs=0, given_results=1, temp=0, value=1, inputs=2, results=2, spare=2)
        a("str given_inputs, $inputs; str given_results, $results")
        for number, (layer, known) in enumerate(self.layers):
            floor = known.floor if known.rectified or (number and m0) else 0  # what is taken from each input
            bias = layer.bias_above(floor).tolist()
            for first in range(0, layer.outputs, len(_SUMS)):
                sums = dict(zip(range(first, layer.outputs), _SUMS, strict=False))
                for output, total in sums.items():
                    start = bias[output] - self.products[number][output].origin if m0 else 2 * bias[output]
                    a.literal("temp" if m0 and total in HIGH else total, start)
                    a(f"mov {total}, temp" * (m0 and total in HIGH))
                a("ldr inputs, $inputs" * (number == 0))
                for column in range(layer.inputs):
                    weights = {total: int(layer.weights[output, column]) for output, total in sums.items()}
                    if any(weights.values()):
                        zero = a.label("zero")
                        self._input(a, number, column, floor, zero)
                        self._products(a, weights)
                        a(f"{zero}:")
                        a.place_literals()
                a.advance("inputs", None)
                if number == len(self.layers) - 1:
                    self._results(a, sums)
                    continue
                for output, total in sums.items():
                    stored = "temp" if m0 and total in HIGH else total
                    a(f"mov temp, {total}" * (stored != total), f"str {stored}, {a.slot(f'{number} {output}')}")
        a("RETURN FRAME")
        return a.finished()

    def _input(self, a: Writer, number: int, column: int, floor: int, zero: str) -> None:
        """Leave it in `value`, less `floor`, or branch if that is zero."""
        m0, rectified = self.isa is Isa.M0, self.layers[number][1].rectified
        if not number:
            a(f"{'ldrb' if m0 else 'ldrsb'} value, {a.at('inputs', column)}", "sxtb value, value" * m0)
            a(f"{'subs' if floor > 0 else 'adds'} value, #{abs(floor)}; beq {zero}" * rectified)
            return
        before = self.layers[number - 1][0]
        a(f"ldr value, {a.slot(f'{number - 1} {column}')}", f"cmp value, #0; ble {zero}" * (m0 or rectified))
        if m0:
            self._rescale_m0(a, before, self.products[number - 1][column], "value", "value")
        elif rectified and before.high - floor == 255:
            self._rescale(a, before, Reduction(0, 255), column, "value")
        else:
            self._rescale(a, before, before, column, "value")
            a.add("value", -floor)

    def _products(self, a: Writer, weights: dict[str, int]) -> None:
        """The M0 cannot subtract from a high register, so those weights come last, with the input negated."""
        negated = False
        for total, weight in sorted(weights.items(), key=lambda each: each[0] in HIGH and each[1] < 0):
            if self.isa is Isa.M0 and weight:
                if total in HIGH and weight < 0 and not negated:
                    a("negs value, value")
                    negated = True
                adding = "add" if total in HIGH else "adds" if weight > 0 else "subs"
                a(f"movs temp, #{abs(weight)}; muls temp, value; {adding} {total}, temp")
            elif len(powers := _powers(2 * weight)) <= (2 if self.isa is Isa.M3 else 1):
                a(*(f"{name} {total}, {total}, value, lsl #{power}" for name, power in powers))
            else:
                a(f"movs temp, #{2 * abs(weight)}; {'mla' if weight > 0 else 'mls'} {total}, temp, value, {total}")

    def _results(self, a: Writer, sums: dict[int, str]) -> None:
        layer, m0 = self.layers[-1][0], self.isa is Isa.M0
        for output, total in sums.items():
            if m0:
                done = a.label("rescaled")
                a(f"movs temp, #0; cmp {total}, temp; blt {done}")
                self._rescale_m0(a, layer, self.products[-1][output], total, "temp")
                a(f"{done}:; adds temp, #{layer.low & 0xFF}; ldr results, $results")
                a(f"strb temp, {a.at('results', output)}")
                a.advance("results", None)
                a.place_literals()
            else:
                a("ldr value, $results" * (total == _SUMS[0]))
                self._rescale(a, layer, layer, output, total)
                a(f"strb {total}, [value, #{output}]")

    def _rescale(self, a: Writer, layer: Dense, result: Dense | Reduction, output: int, total: str) -> None:
        a.constant("temp", int(layer.multiplier[output]))
        a(finishing.rescaled(self.isa, result, total, "temp", f"#{-layer.shift[output]}"))

    def _rescale_m0(self, a: Writer, layer: Dense, own: TwoProducts, total: str, result: str) -> None:
        """For a sum that is not negative."""
        clamped, negative, zero = a.label("clamped"), a.label("negative"), layer.zero_point - layer.low
        if total == "value":
            a.literal("temp", own.largest)
            a(f"cmp value, temp; ble {clamped}; movs value, temp; {clamped}:")
        else:
            a.literal("value", own.largest)
            a(f"cmp {total}, value; bge {clamped}; mov value, {total}; {clamped}:")
        a.literal("temp", own.lower)
        a.literal("spare", own.offset)
        a(f"muls temp, value; adds temp, spare; lsrs temp, #{own.bits}")
        a.literal("spare", own.upper)
        a("muls value, spare; adds temp, value")
        if own.step:
            a(f"lsrs spare, temp, #{_POINT - 1}; subs spare, #{zero}; cmp spare, #{zero}; ble {negative}")
            a.literal("spare", own.step)
            a(f"adds temp, spare; {negative}:")
        a(f"lsrs {result}, temp, #{_POINT}")


def _powers(number: int) -> list[tuple[str, int]]:
    """The fewest powers of two to add or subtract that make the number: its non-adjacent form."""
    found = []
    while number:
        power = (number & -number).bit_length() - 1
        sign = 2 - (number >> power) % 4
        found.append(("add" if sign > 0 else "sub", power))
        number -= sign << power
    return found
