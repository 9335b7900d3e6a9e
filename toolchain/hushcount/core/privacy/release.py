"""What leaves the device for one measure: on what scale, under which mechanism, and in which periods."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import Periods
from hushcount.core.columns import MAX_VALUE, MILLI
from hushcount.core.privacy.mechanisms import COIN_SIDES, MAX_LEVELS, Levels, Rappor, Subset, Unary, Window
from hushcount.core.privacy.shared import Shared, Sums, Symbols
from hushcount.core.section import MAX_DAYS, Days, Section

Reading = Annotated[int, Field(ge=-MAX_VALUE * MILLI, le=MAX_VALUE * MILLI)]
Rounding = Literal["down", "nearest", "random"]
DayNumber = Annotated[int, Field(ge=0, lt=MAX_DAYS, strict=True)]  # counted from day 0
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


def _whole_steps(ends: tuple[float, float]) -> int:
    return (round(ends[1] * MILLI) - round(ends[0] * MILLI)) // MILLI


class Scale(Section):
    """How a period's value becomes a level. Values are clipped to `low` and `high`, in thousandths.

    With `rounding` "nearest" or "random" the levels are evenly spaced points that include both ends, and with
    "down" they are equal intervals. Random rounding keeps means unbiased.
    """

    low: Reading
    high: Reading
    levels: Levels
    rounding: Rounding
    bins: int | None = Field(None, ge=1, le=MAX_BINS)  # equal intervals; None is one for each whole number

    @classmethod
    def between(cls, ends: tuple[float, float], levels: int, rounding: Rounding, bins: int | None) -> Scale:
        return cls(low=round(ends[0] * MILLI), high=round(ends[1] * MILLI), levels=levels, rounding=rounding, bins=bins)

    @classmethod
    def of_bins(cls, ends: tuple[float, float], bins: int | None) -> Scale:
        """One level for each bin."""
        levels = bins or _whole_steps(ends) + 1
        if levels > MAX_LEVELS:
            raise HushcountError(f"at most {MAX_LEVELS:,} bins can be counted; narrow the range or set `bins`")
        return cls.between(ends, levels, "down" if bins else "nearest", bins)

    @classmethod
    def for_shape(
        cls, ends: tuple[float, float], bins: int | None, mechanism: str | None, shared: bool = False
    ) -> Scale:
        """Square wave gets enough levels to follow a shape, however many bins it is shown in."""
        if shared:  # Two servers add noise to every level, so there are few, and a curve is fitted through them.
            return cls.between(ends, min(bins or _SHARED_STEPS, _MAX_SHARED_STEPS) + 1, "random", bins)
        if mechanism != "square_wave":
            return cls.of_bins(ends, bins or usual_bins(ends))
        steps = bins or _whole_steps(ends)
        # An odd number of parts to a whole number puts no level on the edge between two bins.
        steps *= math.ceil(_FINE_LEVELS / max(steps, 1)) | 1
        return cls.between(ends, min(steps + 1, MAX_LEVELS), "random", bins)

    @property
    def steps(self) -> int:
        return self.levels if self.rounding == "down" else self.levels - 1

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
    scale: Scale | None = Field(description="another range or other bins")  # None for strings and sums
    mechanism: Window | Unary | Subset | Rappor | Symbols | Sums = Field(discriminator="name")
    min_days: Days = Field(1, description="another number of days that a report needs")
    baseline_days: Days | None = Field(None, description="another baseline")
    most_periods: Days | None = Field(None, description="another number of periods")
    bands: Bands | None = Field(None, description="other bands")
    window: tuple[DayNumber, DayNumber] | None = Field(None, description="other days")  # its first and last
    update_days: Days | None = Field(None, description="updates on other days")
    encoding: Literal[1, 2] = 1  # 2 on a Bloom filter of numbers, unlike those that are `undecodable`

    def periods(self, lock_format: int, days: int) -> Periods:
        every = Periods.of(lock_format, days, self.every_days, self.baseline_days, self.window)
        return replace(every, reported=every.reported[: self.most_periods], update_days=self.update_days)

    @property
    def shared(self) -> Shared | None:
        """The mechanism, if two servers add its noise."""
        return self.mechanism if isinstance(self.mechanism, Shared) else None

    @property
    def sums(self) -> Sums | None:
        return self.mechanism if isinstance(self.mechanism, Sums) else None

    @property
    def is_correctable(self) -> bool:
        """Not with noise on the device too: servers that work together would see a fresh draw of it in each version."""
        return self.shared is not None and not self.shared.on_device

    @property
    def hashed(self) -> bool:
        return bool(self.mechanism.c_field("hashes"))

    @property
    def memoised(self) -> bool:
        return bool(self.mechanism.c_field("memoised"))

    @property
    def undecodable(self) -> bool:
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
        if self.update_days and not self.is_correctable:
            raise ValueError("updates replace each other, which needs a `[helper]`, and no noise on the device")
        if self.window and not (self.baseline_days or 0) <= self.window[0] <= self.window[1]:
            raise ValueError("the window is reversed, or starts within the baseline")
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


@dataclass(frozen=True)
class Turns:
    """One measure's part of the schedule."""

    periods: range  # those that may be reported
    first_slot: int
    rate: int

    @property
    def share(self) -> float:
        """Of donors in a period, and of periods for a donor."""
        return self.rate / COIN_SIDES

    @property
    def most_reports(self) -> int:
        return -(-len(self.periods) * self.rate // COIN_SIDES)

    def slot(self, period: int) -> int:
        return self.first_slot + period - self.periods.start

    def taken(self, phase: int, periods: range) -> int:
        before = phase + (self.slot(periods.start) - 1) * self.rate
        return (before + len(periods) * self.rate) // COIN_SIDES - before // COIN_SIDES


@dataclass(frozen=True)
class Schedule:
    """Which periods a donor reports in, when the budget cannot pay for all of them.

    The periods of all measures are laid end to end as slots. A donor takes slot j if (phase + j × rate) mod 2^31 is
    below `rate`, as `hc_device.c` does. The phase is random, so every slot has the same share of
    donors, and each donor's turns are evenly spread.
    Days are counted from the study's start, and ε in millionths.
    """

    releases: tuple[Release, ...]
    periods: tuple[Periods, ...]  # one for each release
    rate: int

    @cached_property
    def turns(self) -> tuple[Turns, ...]:
        """One for each release. A memoised value is paid for once, so thinning it would save nothing."""
        turns, slot = [], 0
        for release, periods in zip(self.releases, self.periods, strict=True):
            turns.append(Turns(periods.reported, slot, COIN_SIDES if release.memoised else self.rate))
            slot += 0 if release.memoised else len(turns[-1].periods)
        return tuple(turns)

    @property
    def pays_for_a_report(self) -> bool:
        return self.rate > 0

    @property
    def most_spent(self) -> int:
        """By any donor over the whole study."""
        return self.most_spent_between(0, MAX_DAYS)

    def most_spent_between(self, first_day: int, end_day: int) -> int:
        """By any donor, on the periods whose last day is one of these."""
        parts = [
            (release, turns, periods.ending_within(first_day, end_day))
            for release, turns, periods in zip(self.releases, self.turns, self.periods, strict=True)
        ]

        def spent(phase: int) -> int:
            taken = ((release, turns.taken(phase, periods)) for release, turns, periods in parts)
            return sum(r.mechanism.charge * (min(count, 1) if r.memoised else count) for r, count in taken)

        # The spend changes only at phases where a turn moves across the edge of a measure's periods.
        edges = {turns.slot(edge) for _, turns, periods in parts for edge in (periods.start, periods.stop)}
        return max((spent((1 - edge) * self.rate % COIN_SIDES) for edge in edges), default=0)


def schedule(
    releases: Sequence[Release], periods: Sequence[Periods], total: int, spent: int = 0, elapsed: int = 0
) -> Schedule:
    """The densest schedule in which no donor passes `total`, even one who had `spent` that after `elapsed` days."""

    def at(rate: int) -> Schedule:
        return Schedule(tuple(releases), tuple(periods), rate)

    def cost(rate: int) -> int:
        rest = at(rate).most_spent_between(elapsed, MAX_DAYS) if spent else 0
        return max(at(rate).most_spent, rest and spent + rest)

    return at(COIN_SIDES if cost(COIN_SIDES) <= total else bisect.bisect_right(range(1, COIN_SIDES), total, key=cost))
