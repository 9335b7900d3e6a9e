"""What leaves the device for one measure: how often, on what scale and under which mechanism."""

from __future__ import annotations

import math
from itertools import pairwise, zip_longest
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import Periods
from hushcount.core.privacy.mechanisms import MAX_LEVELS, Levels, Rappor, Shared, Subset, Unary, Window
from hushcount.core.section import Days, Section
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


class Bands(Section):
    """An `hc_bands`: bands of donors that are hidden inside a report, so that the study gets a figure for each.

    The edges are first ages, or values of a measure's second column in thousandths.
    """

    by: Literal["age", "column"]
    edges: tuple[Reading, ...] = Field(min_length=1, max_length=20)

    @property
    def labels(self) -> list[str]:
        if self.by == "age":
            ends = list(zip_longest(self.edges, self.edges[1:]))
            return [f"{sex} {first}" + (f"-{end - 1}" if end else "+") for sex in "FM" for first, end in ends]
        edges = [f"{edge / MILLI:,.10g}" for edge in self.edges]
        return [f"under {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"{edges[-1]} or more"]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(lower >= higher for lower, higher in pairwise(self.edges)):
            raise ValueError("the edges of bands must rise")
        return self


class Release(Section):
    every_days: Days = Field(description="periods of another length")
    scale: Scale | None = Field(description="another range or other bins")  # None for strings
    mechanism: Window | Unary | Subset | Rappor | Shared = Field(discriminator="name")
    min_days: Days = 1
    baseline_days: Days | None = Field(None, description="another baseline")
    most_periods: Days | None = Field(None, description="another number of periods")
    bands: Bands | None = Field(None, description="other bands")
    encoding: Literal[1, 2] = 1  # 2 on a Bloom filter of numbers, to set it apart from those that are `spoilt`

    def periods(self, lock_format: int, days: int) -> Periods:
        return Periods.of(lock_format, days, self.every_days, self.baseline_days, self.most_periods)

    @property
    def shared(self) -> Shared | None:
        """The mechanism, if two servers add its noise."""
        return self.mechanism if isinstance(self.mechanism, Shared) else None

    @property
    def hashed(self) -> bool:
        return bool(self.mechanism.c_field("hashes"))

    @property
    def memoised(self) -> bool:
        return bool(self.mechanism.c_field("memoised"))

    @property
    def spoilt(self) -> bool:
        """Release 0.1 hashed the top of the range as level k - 1, so such reports cannot be decoded."""
        return self.hashed and self.encoding == 1 and self.answer_levels not in (0, self.mechanism.levels)

    @property
    def answer_levels(self) -> int:
        return self.scale.levels if self.scale else 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        # The stated ε holds only for answers that the mechanism has a level for.
        if not self.hashed and self.answer_levels != self.mechanism.levels:
            raise ValueError("the scale and the mechanism have different numbers of levels")
        if (self.shared.bands if self.shared else 1) != (len(self.bands.labels) if self.bands else 1):
            raise ValueError("the mechanism has another number of bands")
        if self.baseline_days and self.memoised:
            raise ValueError("a fixed value has no baseline")
        if self.scale and self.scale.rounding == "random" and not self.mechanism.c_field("window"):
            raise ValueError("only square wave and grr can round at random")
        return self


def _check_numeric(release: Release) -> Release:
    if release.memoised or release.scale is None:
        raise ValueError("this kind of measure cannot be memoised or hold strings")
    return release


NumericRelease = Annotated[Release, AfterValidator(_check_numeric)]
