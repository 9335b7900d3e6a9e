"""The mechanism of two servers: a symbol is split between them, and each adds the whole noise to its sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import Literal, Self

from pydantic import Field, model_validator

from hushcount.core.privacy.mechanisms import COIN_SIDES, MICRO, Mechanism, Window

MAX_SYMBOLS = 256
MOMENT_LEVELS = 17
LARGEST_SUM = 1 << 56  # of a stored sum; only a server that lies gives more


class Shared(Mechanism):
    """The symbols are the levels of each band in turn, and then "no data".

    The study keeps one row for a pool of reports: their number, and then `matrix` times their histogram, with noise.
    Its counters are the reports, the pools, and those sums.
    """

    encoder = Window.encoder
    code_bytes = Window.code_bytes

    name: Literal["two_servers"]
    statistic: Literal["histogram", "moments"]
    epsilon_millionths: int = Field(ge=MICRO // 100, le=100 * MICRO)
    bands: int = Field(1, ge=1, lt=MAX_SYMBOLS)
    keep: int = Field(COIN_SIDES, ge=1, le=COIN_SIDES)  # the chance that the device sends the true symbol

    @property
    def symbols(self) -> int:
        return self.levels * self.bands + 1

    @property
    def on_device(self) -> Window | None:
        """Any noise that the device adds, in case the servers collude."""
        return Window(name="grr", levels=self.symbols - 1, window=1, keep=self.keep) if self.keep < COIN_SIDES else None

    @cached_property
    def block(self) -> list[list[int]]:
        """What each level (columns) adds to its band's sums.

        The moments are sized so that no two symbols lie further apart than the two ends do. So the count and the
        spread cost nothing beyond the sum.
        """
        if self.statistic == "histogram":
            return [[int(row == level) for level in range(self.levels)] for row in range(self.levels)]
        half = self.levels // 2
        places = range(-half, half + 1)
        return [[2 * half * j for j in places], [2 * half**2 for _ in places], [j * j - half**2 for j in places]]

    @cached_property
    def matrix(self) -> list[list[int]]:
        """What each symbol (columns) adds to the sums."""
        rows = ([0] * band * self.levels + row for band in range(self.bands) for row in self.block)
        return [row + [0] * (self.symbols - len(row)) for row in rows]

    @cached_property
    def sensitivity(self) -> int:
        """The most that one donor can move the sums, in all, by sending one symbol in place of another."""
        if self.statistic == "histogram":
            return 2
        columns = combinations(zip(*self.matrix, strict=True), 2)
        return max(sum(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in columns)

    @property
    def noise_scale(self) -> Fraction:
        return Fraction(self.sensitivity * MICRO, self.epsilon_millionths)

    @property
    def noise_variance(self) -> float:
        """That one server adds to a sum."""
        ratio = math.exp(-1 / self.noise_scale)
        return 2 * ratio / (1 - ratio) ** 2

    def sums_of(self, histogram: Sequence[int]) -> list[int]:
        """A share of the histogram gives a share of the sums."""
        return [sum(weight * count for weight, count in zip(row, histogram, strict=True)) for row in self.matrix]

    def stored(self, reports: int, sums: Sequence[int]) -> bytes:
        numbers = (max(-LARGEST_SUM, min(number, LARGEST_SUM)) for number in (reports, *sums))
        return b"".join(number.to_bytes(8, "little", signed=True) for number in numbers)

    @property
    def report_size(self) -> int:
        return 2

    @property
    def stored_size(self) -> int:
        return 8 * (self.counters - 1)

    @property
    def c_fields(self) -> dict[str, int]:
        return {"keep": self.keep, "levels": self.symbols - 1, "window": 1}

    @property
    def counters(self) -> int:
        return 2 + len(self.matrix)

    @property
    def odds(self) -> Fraction:
        return Fraction(math.exp(self.epsilon_millionths / MICRO))

    @property
    def charge(self) -> int:
        return self.epsilon_millionths

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.symbols > MAX_SYMBOLS or (self.statistic == "moments" and self.levels != MOMENT_LEVELS):
            raise ValueError(f"two servers take at most {MAX_SYMBOLS} symbols, and a mean has {MOMENT_LEVELS} levels")
        return self
