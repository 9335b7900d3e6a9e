"""How kernels turn a sum into an int8, exactly as TensorFlow Lite Micro does.

It rounds twice: y = (sum × multiplier + 2^30) >> 31, and then y / 2^shift with ties away from zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hushcount.compiler.fixedpoint import ONE, Integers
from hushcount.compiler.kernels.assembly import RESCALE_OPERANDS, Isa, Writer
from hushcount.compiler.ops.step import WeightedStep

ESTIMATE_OPERANDS = {"table": 1, "limit": 4, "error_mask": 5, "excess": 6, "output": 7}
_POINT = 24  # bits after the point, in a RescaleEstimate
_MAX_SHIFT = 16  # Past this the estimate is useless, and finding its error could overflow.
_MOVES = 256  # how far a CommonShift may move a bias
POINT = 23  # and in a FastRescale
_SHIFT_OFFSET = 31 - POINT
_MAX_ERROR = 1 << 21  # With no more error than this, a sum 256 above its limit is certain to be clamped.


class Reduction(NamedTuple):
    """What pooling makes of a window's sum. With no multiplier, the largest value is taken instead."""

    low: int
    high: int
    zero_point: int = 0
    bias: int = 0
    headroom: int = 0
    multiplier: int = 0
    shift: int = 0


def rescaled(
    isa: Isa, layer: WeightedStep | Reduction, value: str, multiplier: str = "multiplier", shift: str = "shift"
) -> str:
    """Thumb-2 that turns twice a sum into its output. On the M3 it needs a register named `spare`.

    The rounded upper word of twice the sum times the multiplier is y. Taking 1 from a negative y sends its ties away
    from zero, which a ReLU makes needless. The last bit shifted out is left in the carry, and adding it rounds.
    """
    if isa is Isa.M4:
        lines = [f"smmulr {value}, {value}, {multiplier}"]
    else:
        lines = [f"smull spare, {value}, {value}, {multiplier}", f"add {value}, {value}, spare, lsr #31"]
    if layer.low < layer.zero_point:
        lines.append(f"add {value}, {value}, {value}, asr #31")
    centre = f"adc {value}, {value}, #{layer.zero_point}"
    if layer.zero_point < 0:
        centre = f"sbc {value}, {value}, #{~layer.zero_point}"
    return ";".join([*lines, f"asrs {value}, {shift}", centre, clamped(value, layer.low, layer.high)])


def clamped(value: str, low: int, high: int, shift: int = 0) -> str:
    if (low, high) == (0, 255):
        return f"usat {value}, #8, {value}" + f", asr #{shift}" * (shift > 0)
    lines = [f"ssat {value}, #8, {value}" + f", asr #{shift}" * (shift > 0)]
    for limit, condition in [(low, "lt")] * (low > -128) + [(high, "gt")] * (high < 127):
        lines += [f"cmp {value}, #{limit}", f"it {condition}", f"mov{condition} {value}, #{limit}"]
    return ";".join(lines)


def skips_negatives(isa: Isa, layer: WeightedStep) -> bool:
    """The M3's long multiply is slow enough to be worth a branch."""
    return isa is Isa.M3 and layer.low == layer.zero_point


def least_sums(layer: WeightedStep, multiplier: Integers, shift: Integers) -> Integers:
    """For columns of multipliers and right shifts, the least sum that gives each output above the lowest."""
    wanted = np.arange(1, max(layer.high - layer.low, 1) + 1) + layer.low - layer.zero_point
    least_y = (wanted << shift) - (1 << shift - 1) + (wanted <= 0)
    return -(((1 << 30) - (least_y << 31)) // multiplier)


class CommonShift(NamedTuple):
    """The M4 rescales `v = 256 × sum` in two instructions, as `((v × factor >> 32) + offset) >> shift`, saturated.

    The layer has one shift, so a channel's factor may lack its last bits, and its bias is moved to make up for the
    bits that its offset lacks. With no ReLU, a negative v also loses `step`, which sends ties away from zero.
    Both this and the true output rise with the sum, so agreeing on each side of every step they agree everywhere.
    """

    bias: Integers
    rows: Integers  # for each channel: factor, offset, and with no ReLU step
    shift: int

    @classmethod
    def of(cls, layer: WeightedStep) -> CommonShift | None:
        reach = 128 * np.abs(layer.matrix).sum(axis=1)
        varies, signed = (reach > 0) & (layer.multiplier > 0), layer.low < layer.zero_point
        least = int(-layer.shift[varies].max(initial=-_MAX_SHIFT + 1))
        if (layer.largest_sums >= (1 << 23) - _MOVES).any() or layer.shift.min() < -22 or layer.low == layer.high:
            return None
        shift, lost = least + 7, (-layer.shift - least).clip(0)[:, None]
        step = signed * varies[:, None] * (128 >> lost)
        outputs = np.arange(layer.low + 1, layer.high + 1) << shift
        low, high = (layer.bias - reach)[:, None], (layer.bias + reach)[:, None]
        steps = least_sums(layer, layer.multiplier.clip(1)[:, None], -layer.shift[:, None])
        above, below = steps.clip(low, high), (steps - 1).clip(low, high)
        reached, missed = steps <= high, steps > low

        # Each bound is on bias moved × factor + offset × 2^24. Of three factors, take that with the widest range.
        factors = varies[:, None] * ((layer.multiplier[:, None] >> lost) + np.arange(-1, 2)[:, None, None])
        factors = factors.clip(0, ONE)
        floor = np.where(reached, (outputs + step * (above < 0) << 24) - above * factors, -1 << 58).max(axis=2)
        ceiling = np.where(missed, (outputs + step * (below < 0) << 24) - below * factors, 1 << 58).min(axis=2) - 1
        best = (ceiling - floor).argmax(axis=0), np.arange(layer.channels)
        factor, floor, ceiling = factors[best], floor[best][:, None], ceiling[best][:, None]
        floor = np.where(reached.any(axis=1, keepdims=True), floor, ceiling - (1 << 24))
        moves = np.array(sorted(range(-_MOVES, _MOVES), key=abs))
        move = moves[((moves * factor - floor) % (1 << 24) <= ceiling - floor).argmax(axis=1)][:, None]
        offset = -((move * factor - floor) >> 24)

        def result(sums: Integers) -> Integers:
            return ((sums + move) * factor >> 24) + offset - step * (sums + move < 0)

        agrees = (~reached | (result(above) >= outputs)) & (~missed | (result(below) < outputs))
        if not agrees.all() or np.abs(offset).max() >= 1 << 30:
            return None
        return cls(layer.bias + move.ravel(), np.hstack([factor, offset, step][: 2 + signed]), shift)

    def applied(self, layer: WeightedStep, value: str, row: Sequence[str], spare: str) -> str:
        """Thumb-2 that leaves the output in `value`."""
        factor, offset, *step = row
        line = f"smmla {value}, {value}, {factor}, {offset}"
        if step:
            line = f"and {spare}, {step[0]}, {value}, asr #31; {line}; sub {value}, {spare}"
        return f"{line}; {clamped(value, layer.low, layer.high, self.shift)}"


class RescaleEstimate(NamedTuple):
    """The M0 has no long multiply. It takes `low + ((sum - origin) × factor >> 24)`, for sums up to a limit.

    Both that and the true output rise with the sum, so comparing them on each side of the 255 steps compares them
    everywhere. The origin makes the estimate never too small. It can be too large only when its fraction is under the
    error bound, which is when the fraction has no bit of `error_mask`. Those sums take the exact path.
    """

    origins: Integers
    rows: Integers  # for each channel: factor, limit with the shift in its low byte, origin, multiplier
    error_mask: int

    @classmethod
    def of(cls, layer: WeightedStep) -> RescaleEstimate:
        top, levels = layer.high - layer.low, np.arange(1, max(layer.high - layer.low, 1) + 1)
        usable = (-layer.shift <= _MAX_SHIFT) & (layer.multiplier > 0)
        shift, multiplier = np.where(usable, [-layer.shift, layer.multiplier], [[1], [1 << 30]])[..., None]
        steps = least_sums(layer, multiplier, shift)
        factor = (multiplier >> (31 - _POINT + shift - 1)) + 1 >> 1
        origins = (steps + (-levels << _POINT) // factor).min(axis=1, keepdims=True)
        errors = ((steps - 1 - origins) * factor - (levels << _POINT)).max(axis=1) + 1

        # The layer has one mask, and channels whose error exceeds it always take the exact path.
        bits = min(range(16, _POINT), key=lambda n: 2.0 ** (n - _POINT) + np.mean(errors > 1 << n))
        usable &= errors <= 1 << bits
        origins = np.where(usable, origins.ravel(), -1 << 30)
        largest = np.where(usable, (((top + 1 << _POINT) - 1) // factor).ravel(), -1)
        limits = (largest + layer.shift) & ~0xFF | -layer.shift
        rows = np.column_stack([factor, limits, origins, layer.multiplier])
        return cls(origins, rows, (1 << _POINT) - (1 << bits))


def estimated(a: Writer, layer: WeightedStep, difference: str, factor: str, row: int, exactly: str) -> None:
    """Leave the output in `output`. The channel's row is at `table` + `row`, and the caller names ESTIMATE_OPERANDS.

    The code `difference` puts the sum less the origin in `excess`, and sets the flags. The code `factor` puts that in
    `output`, after which `limit` and `error_mask` must hold theirs.
    """
    done, low = a.label("rescaled"), layer.low & 0xFF
    find_row = f"{'adds' if row >= 0 else 'subs'} output, #{abs(row)}"
    inexact = a.out_of_line("doubtful", f"movs output, table; {find_row}; bl {exactly}; b {done}")
    a(f"movs output, #{low}; {difference}; bmi {done}; {factor}; cmp excess, limit; bgt {inexact}; muls output, excess")
    a(f"tst output, error_mask; beq {inexact}; lsrs output, #{_POINT}; adds output, #{low}; {done}:")


def exact_path(a: Writer, layer: WeightedStep, label: str) -> None:
    """The subroutine that `estimated` calls."""
    inside, above = a.label("inside"), a.label("above")
    a.name(**RESCALE_OPERANDS, excess=6, row=7, output=7)
    a(f"{label}:; push {{total-excess, lr}}; .cfi_adjust_cfa_offset 24; ldr total, [row, #8]; adds total, excess")
    a("ldr shift, [row, #4]; ldr multiplier, [row, #12]; RESCALE 0; movs output, #0")
    a(f"adds total, #{layer.zero_point - layer.low}; bmi {inside}; movs output, #{layer.high - layer.low}")
    a(f"cmp total, output; bhi {above}; movs output, total; {above}:; {inside}:")
    a(f"adds output, #{layer.low & 0xFF}; pop {{total-excess, pc}}; .cfi_adjust_cfa_offset -24")


class FastRescale(NamedTuple):
    """The numbers for FAST_RESCALE in hc_mlp_thumb.h, which rescales a sum with one 32-bit multiply.

    With 23 bits after the point, the factor rounds down to `multiplier >> (8 - shift)`. So the product falls short by
    less than the sum, and the first of the two roundings adds 2^(22 + shift) to the size of the true result. The kernel
    takes the exact path whenever that error could carry the product to the next integer.
    """

    sum_limits: Integers  # each output's largest sum for this path, or negative for none; the low byte is the shift
    rounding: int  # added to the product, so that it rounds to nearest and never exceeds the true result
    max_fraction: int  # one less the error bound, at the top of a word


def fast_rescale(layer: WeightedStep, signed: bool) -> FastRescale:
    """For a layer's sums above zero, or with `signed` for all of them."""
    shift = _SHIFT_OFFSET - layer.shift
    largest = ((layer.high - layer.low) << POINT) // ((layer.multiplier >> shift) + 1)
    errors = largest + (1 << (POINT - 1) >> -layer.shift) + 2

    # The layer has one error bound. Outputs whose error exceeds it always take the exact path, and the others do when
    # their fraction is within it of an integer. Choose the bound for which the two shares add up to the least.
    bounds = np.sort(np.append(errors[errors <= _MAX_ERROR], 1))
    exact_shares = bounds * (1 + signed) / (1 << POINT) - np.arange(len(bounds)) / layer.outputs
    bound = int(bounds[exact_shares.argmin()])

    largest = np.where(errors <= bound, largest, -1)
    return FastRescale(
        sum_limits=(largest - shift) & ~0xFF | shift,
        rounding=(1 << (POINT - 1)) - bound * signed,
        max_fraction=((1 << POINT) - bound * (1 + signed)) << (32 - POINT),
    )
