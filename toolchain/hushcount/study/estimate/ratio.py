"""Intervals for the ratio of two unbiased estimates.

"No data" is hidden by the same noise as any answer, so the number of donors with data is itself an estimate, and
every mean and share is a ratio to it. The interval is Fieller's: all r that a test of
numerator - r × denominator = 0 accepts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% interval. An unbiased one may lie outside what is possible."""

    value: float
    low: float
    high: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.low, self.high))

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def standard_error(self) -> float:
        return self.margin / Z

    @property
    def p(self) -> float:
        """Two-sided, against 0. It is under 0.05 just when a 95% interval leaves out 0."""
        reach = self.value - self.low if self.value > 0 else self.high - self.value
        return math.erfc(Z * abs(self.value) / reach / math.sqrt(2)) if reach else float(not self.value)

    def within(self, least: float, most: float) -> Interval:
        """Cut to what is possible, which leaves it as likely to hold the truth.

        One that lies wholly outside moves in first, since a single point would claim certainty.
        """
        inwards = least - self.value if self.high <= least else most - self.value if self.low >= most else 0
        return Interval(*(float(min(max(point + inwards, least), most)) for point in self))

    def times(self, factor: float) -> Interval:
        return Interval(factor * self.value, *sorted((factor * self.low, factor * self.high)))

    def stretched(self, low: float, high: float) -> Interval:
        """From a scale of 0 to 1."""
        return Interval(*(low + (high - low) * point for point in self))


def difference(one: Interval | None, other: Interval | None, correlation: float = 0) -> Interval | None:
    """By recovering each end's variance from the two intervals (Zou and Donner, 2008), which keeps their skew."""
    if one is None or other is None:
        return None
    value = one.value - other.value
    sides = (one.value - one.low, other.high - other.value), (one.high - one.value, other.value - other.low)
    down, up = (max(a * a + b * b - 2 * float(correlation) * a * b, 0) ** 0.5 for a, b in sides)
    return Interval(value, value - down, value + up)


def weighted_sum(terms: Sequence[tuple[float, Interval | None]]) -> Interval | None:
    """The same, for independent estimates."""
    total: Interval | None = Interval(0, 0, 0)
    for weight, term in terms:
        total = difference(total, term and term.times(-weight))
    return total


@dataclass(frozen=True)
class Ratios:
    """If r is the truth, a numerator - r × the denominator has variance constant - 2r cross + r² square."""

    numerators: Floats
    denominator: float
    constant: ArrayLike
    cross: ArrayLike
    square: float

    @classmethod
    def of_scores(cls, totals: Floats, scores: Floats, weights: ArrayLike) -> Ratios:
        """From the numerator and denominator (rows) that each independent donor (columns) adds to `totals`.

        Squares are taken about the r under test, which widens the interval for few donors much as Student's t does.
        """
        moments = (scores * np.asarray(weights)) @ scores.T
        return cls(totals[:1], totals[1], moments[0, 0], moments[0, 1], moments[1, 1])

    def intervals(self, z: float = Z) -> list[Interval] | None:
        """None if the denominator might be zero, so that any ratio is possible."""
        curvature = self.denominator**2 - z**2 * self.square
        if self.denominator <= 0 or curvature <= 0:
            return None
        centres = (self.numerators * self.denominator - z**2 * np.asarray(self.cross)) / curvature
        half = np.sqrt((centres**2 - (self.numerators**2 - z**2 * np.asarray(self.constant)) / curvature).clip(0))
        values = self.numerators / self.denominator
        rows = np.stack([values, np.minimum(centres - half, values), np.maximum(centres + half, values)], axis=1)
        return [Interval(*row) for row in rows.tolist()]

    def interval(self, z: float = Z) -> Interval | None:
        """Of the only numerator."""
        return found[0] if (found := self.intervals(z)) else None
