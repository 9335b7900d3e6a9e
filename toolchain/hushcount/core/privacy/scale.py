"""How a period's value becomes one of a mechanism's levels, and the bins in which results are given."""

from __future__ import annotations

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hushcount.base.errors import HushcountError
from hushcount.core.privacy.mechanisms import MAX_LEVELS, Levels
from hushcount.core.section import Section
from hushcount.core.units import MAX_VALUE, MILLI

Reading = Annotated[int, Field(ge=-MAX_VALUE * MILLI, le=MAX_VALUE * MILLI)]
MAX_BINS = 1_000_000
_FINE_LEVELS = 100
_SHARED_STEPS, _MAX_SHARED_STEPS = 6, 20
_MAX_WHOLE_BINS, _MAX_USUAL_BINS = 1000, 200


def usual_bins(ends: tuple[float, float]) -> int | None:
    """None, for one bin to each whole number, unless those are too many. Then bins of a round width, if one fits."""
    span = round(ends[1] - ends[0])
    if span <= _MAX_WHOLE_BINS:
        return None
    widths = (first * 10**power for power in range(7) for first in (1, 2, 5))
    return next((span // w for w in widths if not span % w and 40 <= span // w <= _MAX_USUAL_BINS), 100)


class Scale(Section):
    """Values are clipped to `low` and `high`, in thousandths.

    With `rounding` "nearest" or "random" the levels are evenly spaced points that include both ends, and with
    "down" they are equal intervals. Random rounding keeps means unbiased.
    """

    low: Reading
    high: Reading
    levels: Levels
    rounding: Literal["down", "nearest", "random"]
    bins: int | None = Field(None, ge=1, le=MAX_BINS)  # equal intervals; None is one for each whole number

    @classmethod
    def of_bins(cls, ends: tuple[float, float], bins: int | None) -> Scale:
        """One level for each bin."""
        low, high = (round(end * MILLI) for end in ends)
        levels = bins or (high - low) // MILLI + 1
        if levels > MAX_LEVELS:
            raise HushcountError(f"at most {MAX_LEVELS:,} bins can be counted; narrow the range or set `bins`")
        return cls(low=low, high=high, levels=levels, rounding="down" if bins else "nearest", bins=bins)

    @classmethod
    def for_shape(cls, ends: tuple[float, float], bins: int | None, mechanism: str | None) -> Scale:
        """Square wave gets enough levels to follow a shape, however many bins it is shown in."""
        if mechanism != "square_wave":
            return cls.of_bins(ends, bins or usual_bins(ends))
        low, high = (round(end * MILLI) for end in ends)
        steps = bins or (high - low) // MILLI
        # An odd number of parts to a whole number puts no level on the edge between two bins.
        steps *= math.ceil(_FINE_LEVELS / max(steps, 1)) | 1
        return cls(low=low, high=high, levels=min(steps + 1, MAX_LEVELS), rounding="random", bins=bins)

    @classmethod
    def for_shared_shape(cls, ends: tuple[float, float], bins: int | None) -> Scale:
        """Two servers add noise to every level, so there are few, and a curve is fitted through them."""
        low, high = (round(end * MILLI) for end in ends)
        return cls(
            low=low, high=high, levels=min(bins or _SHARED_STEPS, _MAX_SHARED_STEPS) + 1, rounding="random", bins=bins
        )

    @classmethod
    def for_mean(cls, ends: tuple[float, float], levels: int) -> Scale:
        low, high = (round(end * MILLI) for end in ends)
        return cls(low=low, high=high, levels=levels, rounding="random", bins=1)

    @property
    def steps(self) -> int:
        return self.levels if self.rounding == "down" else self.levels - 1

    def at(self, place: float) -> float:
        """From 0 at the low end to 1 at the high."""
        return self.low + place * (self.high - self.low)

    @property
    def bin_count(self) -> int | None:
        """None is one for each whole number."""
        return self.bins or (usual_bins((self.low / MILLI, self.high / MILLI)) if self.rounding == "random" else None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high or (self.bin_count is None and self.high - self.low >= MAX_BINS * MILLI):
            raise ValueError("the scale is reversed or has too many bins")
        return self
