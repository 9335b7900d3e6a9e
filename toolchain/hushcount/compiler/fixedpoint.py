"""The fixed-point arithmetic of TensorFlow Lite Micro and gemmlowp, on arrays of int32 values held as int64."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
EVERY_INT8 = np.arange(-128, 128)
ONE = (1 << 31) - 1  # as near as Q0.31 comes


def wrap(value: Integers) -> Integers:
    """What is left after an int32 overflows."""
    return value.astype(np.int32).astype(np.int64)


def multiply(a: Integers, b: Integers | int) -> Integers:
    """a × b / 2^31, with ties rounded up."""
    return (a * b + (1 << 30)) >> 31


def divide(value: Integers, exponent: Integers | int) -> Integers:
    """value / 2^exponent, with ties rounded away from zero."""
    return np.sign(value) * ((np.abs(value) + ((1 << exponent) >> 1)) >> exponent)


def rescale(value: Integers, multiplier: Integers | int, shift: Integers | int) -> Integers:
    """Scale by a quantized multiplier, rounding twice."""
    return divide(multiply(wrap(value << np.maximum(shift, 0)), multiplier), np.maximum(-shift, 0))


def exp_of_negative(value: Integers, integer_bits: int) -> Integers:
    """e^value in Q0.31, for a value of at most 0: a polynomial on the last quarter, then a factor for each bit."""
    quarter = 1 << (29 - integer_bits)
    last_quarter = (value & (quarter - 1)) - quarter
    x = (last_quarter << integer_bits) + (1 << 28)  # the distance from -1/8
    x2 = multiply(x, x)
    higher_terms = divide(multiply(divide(multiply(x2, x2), 2) + multiply(x2, x), _q31(1 / 3)) + x2, 1)
    result = _q31(math.exp(-1 / 8)) + multiply(x + higher_terms, _q31(math.exp(-1 / 8)))
    for bit in range(integer_bits + 2):
        factor = _q31(math.exp(-(2**bit) / 4))
        result = np.where((last_quarter - value) & (quarter << bit), multiply(result, factor), result)
    return np.where(value == 0, ONE, result)


def logistic(value: Integers, integer_bits: int) -> Integers:
    """1 / (1 + e^-value) in Q0.31."""
    positive = np.minimum(_two_over_one_plus(exp_of_negative(-np.abs(value), integer_bits)) << 1, ONE)
    return np.select([value > 0, value < 0], [positive, ONE - positive], 1 << 30)


def tanh(value: Integers, integer_bits: int) -> Integers:
    """In Q0.31."""
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(value), integer_bits + 1)) - (1 << 29)
    return np.sign(value) * np.minimum(ratio << 2, ONE)


def _two_over_one_plus(value: Integers) -> Integers:
    """From Q0.31 to Q2.29, by three steps of Newton's division."""
    half_denominator = (value + ONE + 1) >> 1
    x = _q31(48 / 17 / 4) + multiply(half_denominator, -_q31(32 / 17 / 4))
    for _ in range(3):
        x = x + (multiply(x, (1 << 29) - multiply(half_denominator, x)) << 2)
    return x


def _q31(real: float) -> int:
    return round(real * (1 << 31))
