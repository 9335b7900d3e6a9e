"""The mechanisms of two servers: a report is split between them, and each adds the whole noise to its sums.

The study keeps one row for a pool of reports: their number, and then their sums, with noise. Its counters are the
reports, the pools, and those sums.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import Literal, Self

from pydantic import Field, model_validator

from hushcount.base.native import C
from hushcount.core.privacy.mechanisms import COIN_SIDES, MICRO, Mechanism, Window
from hushcount.core.privacy.prio3 import Prio3

MAX_SYMBOLS = 256
MOMENT_LEVELS = 17
LARGEST_SUM = 1 << 56  # of a stored sum; only a server that lies gives more
NORM: int = C.HC_BLOCK_NORM
MAX_NUMBERS: int = C.HC_REPORT_MAX - 1
MAX_OUTCOMES = 12
MAX_COVARIATES: int = C.HC_MOST_COVARIATES
_MOST_JOINT = 500  # ε times the numbers. Drawing joint noise then takes about e² tries.


class Shared(Mechanism):
    epsilon_millionths: int = Field(ge=MICRO // 100, le=100 * MICRO)
    bands: int = Field(1, ge=1, lt=MAX_SYMBOLS)
    keep: int = Field(COIN_SIDES, ge=1, le=COIN_SIDES)  # the chance that the device sends the truth

    @property
    def on_device(self) -> Window | None:
        """Any noise that the device adds, in case the servers collude."""
        return None

    @property
    @abstractmethod
    def limits(self) -> list[tuple[int, int]]:
        """For each sum, the least and the most that one report can add."""

    @property
    @abstractmethod
    def sensitivity(self) -> int:
        """The most that one donor can move the sums, in all, by sending one report in place of another."""

    @property
    def joint_blocks(self) -> int:
        """If above 1, the chance of a server's noise falls with the size of the largest of that many blocks of it."""
        return 1

    @abstractmethod
    def vdaf(self, context: bytes) -> Prio3: ...

    @abstractmethod
    def measurement(self, report: bytes) -> int | list[int] | None:
        """What the VDAF splits. None if the stated ε would not hold for these bytes of the device's."""

    def sums_of(self, aggregate: Sequence[int]) -> list[int]:
        """A share of the VDAF's aggregate gives a share of the sums."""
        return list(aggregate)

    @property
    def noise_scale(self) -> Fraction:
        """Of independent noise on each sum."""
        return Fraction(self.sensitivity * MICRO, self.epsilon_millionths)

    @property
    def noise_variance(self) -> float:
        """That one server adds to a sum."""
        blocks, numbers = self.joint_blocks, len(self.limits)
        ratio, size = math.exp(-blocks / self.noise_scale), numbers // blocks
        return 2 * ratio / (1 - ratio) ** 2 * (numbers + 1) * (numbers + 2) / ((size + 1) * (size + 2))

    def stored(self, reports: int, sums: Sequence[int]) -> bytes:
        numbers = (max(-LARGEST_SUM, min(number, LARGEST_SUM)) for number in (reports, *sums))
        return b"".join(number.to_bytes(8, "little", signed=True) for number in numbers)

    @property
    def stored_size(self) -> int:
        return 8 * (self.counters - 1)

    @property
    def counters(self) -> int:
        return 2 + len(self.limits)

    @property
    def odds(self) -> Fraction:
        return Fraction(math.exp(self.epsilon_millionths / MICRO))

    @property
    def charge(self) -> int:
        return self.epsilon_millionths


class Symbols(Shared):
    """A report is one symbol: the levels of each band in turn, and then "no data". The device can add noise to that."""

    encoder = Window.encoder
    code_bytes = Window.code_bytes

    name: Literal["two_servers"]
    statistic: Literal["histogram", "moments"]

    @property
    def symbols(self) -> int:
        return self.levels * self.bands + 1

    @property
    def on_device(self) -> Window | None:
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
        if self.statistic == "histogram":
            return 2
        columns = combinations(zip(*self.matrix, strict=True), 2)
        return max(sum(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in columns)

    @cached_property
    def limits(self) -> list[tuple[int, int]]:
        return [(min(row), max(row)) for row in self.matrix]

    def vdaf(self, context: bytes) -> Prio3:
        return Prio3(self.symbols, context)

    def measurement(self, report: bytes) -> int:
        return int.from_bytes(report, "little")  # The proof of any other than a symbol fails.

    def sums_of(self, aggregate: Sequence[int]) -> list[int]:
        return [sum(weight * count for weight, count in zip(row, aggregate, strict=True)) for row in self.matrix]

    @property
    def report_size(self) -> int:
        return 2

    @property
    def c_fields(self) -> dict[str, int]:
        return {"keep": self.keep, "levels": self.symbols - 1, "window": 1}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.symbols > MAX_SYMBOLS or (self.statistic == "moments" and self.levels != MOMENT_LEVELS):
            raise ValueError(f"two servers take at most {MAX_SYMBOLS} symbols, and a mean has {MOMENT_LEVELS} levels")
        return self


class Sums(Shared):
    """A report is an `hc_block` for each outcome. Every number is sent with `NORM` added."""

    encoder = "hc_sums_encode"
    code_bytes = 0  # It is counted with the kind.

    name: Literal["sums"]
    levels: int = Field(0, ge=0, le=0)
    keep: int = Field(COIN_SIDES, ge=COIN_SIDES, le=COIN_SIDES)
    outcomes: int = Field(1, ge=1, le=MAX_OUTCOMES)
    covariates: int = Field(0, ge=0, le=MAX_COVARIATES)

    @property
    def band_size(self) -> int:
        """The numbers of one outcome in one band."""
        return 3 + 2 * self.covariates + math.comb(self.covariates + 1, 2)

    @property
    def report_size(self) -> int:
        return self.outcomes * self.bands * self.band_size

    @property
    def shape(self) -> dict[str, int]:
        """Its `hc_block_shape`. Donors whose covariates are all within about an SD keep their whole weight.

        Lower weights bias a regression whose relations are curved. Few covariates have little noise to hide that in,
        so they are allowed more.
        """
        at_one_sd = (4 * self.covariates + math.comb(self.covariates + 1, 2)) * C.HC_BLOCK_ONE
        load = min(max(21 * C.HC_BLOCK_ONE, at_one_sd * 4 // 5), at_one_sd * 6 // 5)
        bound = C.HC_BLOCK_ONE + (load + C.HC_BLOCK_ONE * (self.bands > 1) + 2) // 3
        return {"bound": bound, "most_load": load, "covariates": self.covariates, "bands": self.bands}

    @property
    def limits(self) -> list[tuple[int, int]]:
        return [(0, 2 * NORM)] * self.report_size

    @property
    def sensitivity(self) -> int:
        return 2 * NORM * self.outcomes

    @property
    def joint_blocks(self) -> int:
        """Joint noise is smaller. At a high ε it takes too long to draw, and any noise is small."""
        return self.outcomes if self.report_size * self.epsilon_millionths <= _MOST_JOINT * MICRO else 1

    def vdaf(self, context: bytes) -> Prio3:
        return Prio3(self.report_size, context, 2 * NORM)

    def measurement(self, report: bytes) -> list[int] | None:
        """The proof bounds each number, and not a block's size."""
        size = self.report_size // self.outcomes
        norms = (sum(abs(number - NORM) for number in report[at : at + size]) for at in range(0, len(report), size))
        return list(report) if len(report) == self.report_size and max(norms) <= NORM else None

    @property
    def c_fields(self) -> dict[str, int]:
        return {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.bands > 1 and self.covariates:
            raise ValueError("a report has bands or covariates, and not both; remove one, or give each a measure")
        if self.report_size > MAX_NUMBERS:
            raise ValueError(
                f"a report would have {self.report_size} numbers, and the most is {MAX_NUMBERS}; "
                "use fewer outcomes, covariates or bands"
            )
        return self
