"""The mechanisms as the integers that `hc_encode.c` is given, and the exact privacy loss of each.

A mechanism has `levels` possible answers and one more, "no data", which is protected like any other.
"""

import decimal
import math
from abc import abstractmethod
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hushcount.base.native import C
from hushcount.core.section import Section

COIN_SIDES: int = 1 << C.HC_COIN_BITS
CHANCE_SIDES: int = 1 << C.HC_CHANCE_BITS
MAX_LEVELS: int = C.HC_MOST_LEVELS
MAX_SUBSET_LEVELS: int = C.HC_SUBSET_LEVELS
MICRO = 1_000_000  # Budgets count millionths of ε.
DRAWS = 1 << 32  # the values of one random word
Levels = Annotated[int, Field(ge=1, le=MAX_LEVELS)]
Keep = Annotated[int, Field(ge=1, lt=COIN_SIDES)]


@lru_cache(maxsize=256)
def charge_for(odds: Fraction) -> int:
    """ln(odds) in millionths, rounded up."""
    with decimal.localcontext(prec=60):
        loss = (decimal.Decimal(odds.numerator) / odds.denominator).ln()
        return int(loss * MICRO + decimal.Decimal("1e-40")) + 1  # The tiny term covers the rounding of `ln`.


def format_epsilon(micro: int) -> str:
    """Three decimals, rounded up so that no stated ε is below the true one."""
    return f"{-(-micro // 1000) / 1000:.3f}".rstrip("0").rstrip(".")


class Mechanism(Section):
    """Reports add up into counters, which are all that the estimators need."""

    encoder: ClassVar[str]  # in hc_encode.h
    code_bytes: ClassVar[int]  # of that function, on the M0

    name: str
    levels: Levels

    @property
    @abstractmethod
    def report_size(self) -> int: ...

    @property
    def stored_size(self) -> int:
        """Of the bytes in a row that the study keeps."""
        return self.report_size

    @property
    @abstractmethod
    def c_fields(self) -> dict[str, int]:
        """The members of its `hc_mechanism`."""

    @property
    @abstractmethod
    def counters(self) -> int: ...

    def c_field(self, name: str) -> int:
        """As in C, a member that is not given is 0."""
        return self.c_fields.get(name, 0)

    @property
    @abstractmethod
    def odds(self) -> Fraction:
        """The most by which changing the true answer can multiply the chance of a report: e^ε."""

    @property
    def charge(self) -> int:
        return charge_for(self.odds)


class Window(Mechanism):
    """Square wave (Li et al., 2020), or generalised randomised response when `window` is 1.

    With chance `keep` the output is drawn from the `window` outputs that start at the true level, and otherwise
    from all outputs. "No data" has the last window to itself.
    """

    encoder = "hc_encode_window"
    code_bytes = 160

    name: Literal["square_wave", "grr"]
    window: Levels
    keep: Keep

    @property
    def c_fields(self) -> dict[str, int]:
        return {"keep": self.keep, "levels": self.levels, "window": self.window}

    @property
    def counters(self) -> int:
        return self.outputs

    @property
    def outputs(self) -> int:
        return self.levels + 2 * self.window - 1

    @property
    def report_size(self) -> int:
        return 2

    @property
    def odds(self) -> Fraction:
        # A 32-bit draw does not divide evenly, so take the likeliest place in a window and the rarest outside it.
        inside, anywhere = -(-DRAWS // self.window), DRAWS // self.outputs
        return 1 + Fraction(self.keep * inside, (COIN_SIDES - self.keep) * anywhere)


class Bits(Mechanism):
    """A report of `levels` + 1 randomised bits. The last stands for "no data"."""

    @property
    @abstractmethod
    def chances(self) -> tuple[Fraction, Fraction]:
        """The chance that a bit is sent as 1 if it is truly clear, and if it is truly set."""

    @property
    def pair_chances(self) -> tuple[Fraction, Fraction]:
        """The chance that two bits are both sent as 1 if both are truly clear, and if one is truly set."""
        if_clear, if_set = self.chances
        return if_clear**2, if_clear * if_set

    @property
    def bit_bytes(self) -> int:
        return self.levels // 8 + 1

    @property
    def cohort_count(self) -> int:
        return self.c_field("cohorts") or 1

    @property
    def report_size(self) -> int:
        return self.bit_bytes + (self.cohort_count > 1)

    @property
    def counters(self) -> int:
        return self.cohort_count * (self.levels + 2)

    @property
    def odds(self) -> Fraction:
        """Of moving one bit."""
        if_clear, if_set = self.chances
        return if_set * (1 - if_clear) / (if_clear * (1 - if_set))


class Unary(Bits):
    """One-time RAPPOR: every bit is set with chance `noise`, and the true bit is then forced with chance `keep`."""

    encoder = "hc_encode_unary"
    code_bytes = 340

    name: Literal["unary"]
    noise: int = Field(ge=1, lt=CHANCE_SIDES)
    keep: Keep

    @property
    def c_fields(self) -> dict[str, int]:
        return {"keep": self.keep, "levels": self.levels, "if_clear": self.noise}

    @property
    def chances(self) -> tuple[Fraction, Fraction]:
        noise, keep = Fraction(self.noise, CHANCE_SIDES), Fraction(self.keep, COIN_SIDES)
        return noise, keep + (1 - keep) * noise


class Subset(Bits):
    """Subset selection (Ye and Barg, 2018): `members` bits are set at random, with the true one forced among them
    with chance `keep`."""

    encoder = "hc_encode_subset"
    code_bytes = 300

    name: Literal["subset"]
    levels: int = Field(ge=1, le=MAX_SUBSET_LEVELS)
    members: int = Field(ge=1, lt=C.HC_NOISE_WORDS)
    keep: Keep

    @property
    def c_fields(self) -> dict[str, int]:
        return {"keep": self.keep, "levels": self.levels, "members": self.members}

    @property
    def chances(self) -> tuple[Fraction, Fraction]:
        return self._chances_of_all(1)

    @property
    def pair_chances(self) -> tuple[Fraction, Fraction]:
        return self._chances_of_all(2)

    def _chances_of_all(self, bits: int) -> tuple[Fraction, Fraction]:
        def among(count: int, members: int, symbols: int) -> Fraction:
            return Fraction(math.perm(members, count), math.perm(symbols, count) or 1)

        keep = Fraction(self.keep, COIN_SIDES)
        by_chance = (1 - keep) * among(bits, self.members, self.levels + 1)
        if_clear, if_set = (keep * among(others, self.members - 1, self.levels) for others in (bits, bits - 1))
        return by_chance + if_clear, by_chance + if_set

    @property
    def odds(self) -> Fraction:
        # A 32-bit draw does not divide evenly, so set the likeliest other members against the rarest.
        draws = range(self.levels + 2 - self.members, self.levels + 1)
        uneven = math.prod(Fraction(-(-DRAWS // count), DRAWS // count) for count in draws)
        as_first = Fraction(self.members * (DRAWS // (self.levels + 1)), DRAWS)
        return 1 + Fraction(self.keep, COIN_SIDES - self.keep) * uneven / as_first

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.members > self.levels:
            raise ValueError("a subset cannot have more members than there are levels")
        return self


class Rappor(Bits):
    """RAPPOR (Erlingsson et al., 2014). `flip` is f/2; it, p and q count in 256ths."""

    encoder = "hc_encode_rappor"
    code_bytes = 620

    name: Literal["rappor"]
    hashes: int = Field(ge=0, le=C.HC_MOST_HASHES)  # 0: each level has its own bit
    cohorts: int = Field(ge=1, le=256)
    flip: int = Field(ge=0, lt=CHANCE_SIDES // 2)
    p: int = Field(ge=0, lt=CHANCE_SIDES)
    q: int = Field(gt=0, le=CHANCE_SIDES)
    memoised: bool

    @property
    def c_fields(self) -> dict[str, int]:
        own = {name: int(getattr(self, name)) for name in ("levels", "flip", "cohorts", "hashes", "memoised")}
        return own | {"if_clear": self.p, "if_set": self.q}

    @property
    def chances(self) -> tuple[Fraction, Fraction]:
        flip, p, q = (Fraction(count, CHANCE_SIDES) for count in (self.flip, self.p, self.q))
        return p + flip * (q - p), q - flip * (q - p)

    @property
    def odds(self) -> Fraction:
        # Enough reports of a memoised value give away its permanent response, so only that stage counts.
        permanent = Fraction(CHANCE_SIDES - self.flip, max(self.flip, 1)) ** 2
        return (permanent if self.memoised else super().odds) ** max(self.hashes, 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.p >= self.q:
            raise ValueError("q must be above p")
        if self.flip == 0 and (self.memoised or self.p == 0 or self.q == CHANCE_SIDES):
            raise ValueError("with f = 0 these parameters give no privacy; raise f")
        return self
