"""What the kinds have in common that release one column's days, in the column's own unit."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from hushcount.core.columns import Combine, column
from hushcount.core.kinds.column import ColumnOptions, Daily
from hushcount.core.kinds.kind import Benchmark, Locked, Options, Traits
from hushcount.core.privacy.options import Days, Epsilon
from hushcount.core.privacy.release import NumericRelease, Release, release_for, release_of_mean
from hushcount.core.privacy.scale import MAX_BINS, Scale
from hushcount.core.section import Ends, Label
from hushcount.core.units import MILLI
from hushcount.study.typical import NOON, Typical

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from hushcount.boards import Chip
    from hushcount.core.kinds.kind import Readings


class ColumnMeasure(ColumnOptions, Options):
    column: Label
    epsilon: Epsilon
    range: Ends | None = None
    bins: int | None = Field(None, ge=1, le=MAX_BINS, strict=True)

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return dict(columns.get(keys.get("column", cls.model_fields["column"].default), {}))

    @property
    def columns_named(self) -> Sequence[str]:
        return (self.column,)

    @property
    def plausible_day(self) -> tuple[float, float] | None:
        return self.plausible or column(self.column).plausible

    @property
    def combined_by(self) -> Combine:
        return self.combine or column(self.column).combine

    @property
    def ends(self) -> tuple[float, float]:
        """What values are clipped to."""
        if self.range:
            return self.range
        if self.plausible_day is None:
            raise ValueError(f"column {self.column!r} has no built-in range; add `range = [low, high]`")
        low, high = self.plausible_day
        return (0, high) if low == 1 and self.combined_by == "sum" else (low, high)  # so that bins have round edges

    def locked_fields(self) -> dict[str, Any]:
        daily = Daily.of(self.plausible_day, self.combined_by)
        return {"kind": self.kind, "columns": self.columns_named, "release": self.release(), "daily": daily}

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        low, high = self.ends
        if self.bins is None and (low % 1 or high % 1):
            raise ValueError("the range does not end on whole numbers; add `bins`")
        if self.bins is not None and high - low < self.bins / 1000:
            raise ValueError("bins would be under 0.001 wide; use fewer, or give the column in a smaller unit")
        return self


class AveragedMeasure(ColumnMeasure):
    """Its value is the mean of a period's days, or the change in that from the wearer's own first days."""

    baseline_days: Days | None = None

    @property
    def ends(self) -> tuple[float, float]:
        known = column(self.column)
        if self.baseline_days and not self.range:
            if known.change is None:
                raise ValueError("add a `range` for the change from the baseline, such as [-5, 5]")
            return -known.change[0], known.change[0]
        as_built_in = not self.plausible and self.combined_by == known.combine
        return self.range or (as_built_in and known.usual) or super().ends

    def release_of_shape(self) -> Release | None:
        mechanism = self.mechanism_or("square_wave")
        scale = (
            Scale.for_shared_shape(self.ends, self.bins)
            if self.helper
            else Scale.for_shape(self.ends, self.bins, mechanism)
        )
        release = release_for(self, mechanism, scale)
        return release and release.model_copy(update={"baseline_days": self.baseline_days})

    def release_of_mean(self) -> Release | None:
        """Naming bins or a mechanism asks for the shape too."""
        if self.bins or self.mechanism_or(None):
            return self.release_of_shape()
        return release_of_mean(self, self.ends, self.baseline_days)


class LockedColumn(Locked):
    columns: tuple[Label, ...] = Field(min_length=1, max_length=1)
    release: NumericRelease | None = None
    daily: Daily | None = Field(None, description="another rule for valid days")  # Format 1 takes rows as they are.

    @property
    @abstractmethod
    def subject(self) -> str: ...

    @property
    def traits(self) -> Traits:
        days = self.baseline_days
        by_rows = "it takes rows and not days, with unworn days and implausible readings among them"
        return Traits(
            subject=f"the change in {self.subject} from your own first {days} days" if days else self.subject,
            quantity="change in " * bool(days) + self.columns[0],
            value="reading",
            daily=self.daily or Daily(combine="mean"),
            joined=self.joined,
            peer=None,
            outcome_text=None,
            trained=(),
            models=(),
            index=None,
            flaw=None if self.daily or self.reads_text else by_rows,
            minutes=[NOON],
            needs_every_day=bool(days),
        )

    @property
    def joined(self) -> tuple[str, ...]:
        return self.columns[1:]

    @property
    def baseline_days(self) -> int | None:
        """As the device applies it, whatever a lock says: rows that are taken as they are have none."""
        return self.release.baseline_days if self.release and self.daily else None

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return (self.daily,) if self.daily else ()

    @property
    def scale(self) -> Scale:
        assert self.release and self.release.scale
        return self.release.scale

    @property
    def typical_day(self) -> Typical:
        if not self.baseline_days:
            return Typical.within(self.scale.low, self.scale.high, self.columns[0])
        daily = self.traits.daily
        return Typical.within(max(daily.low, -(10**9)), min(daily.high, 10**9), self.columns[0])

    @property
    def typical_value(self) -> Typical:
        """Of a period."""
        if not self.baseline_days:
            return self.typical_day
        known = column(self.columns[0]).change
        return Typical.within(self.scale.low, self.scale.high, "", known and (0, known[1]))

    @classmethod
    def compile_models(
        cls, measures: Mapping[str, Self], models: Path, board: Chip | None, flash_bytes: int | None
    ) -> dict[str, str]:
        return {}

    def benchmarks(self, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
        return []

    def typical_shares(self, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
        typical = expected or self.typical_value
        return typical, typical.shares(self.scale)

    def typical_days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        daily = self.traits.daily
        if not self.baseline_days:
            return self.typical_day.days(people, days, daily, random)
        values = self.typical_day.days(people, 1, daily, random).repeat(days, axis=1)
        change = random.normal(self.typical_value.mean, self.typical_value.spread, (people, 1)) * MILLI
        values[:, self.baseline_days :] = (values[:, :1] + change).clip(daily.low, daily.high)
        return values

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        daily = self.traits.daily
        baseline = daily.nearest((daily.low + daily.high) / 2) if self.baseline_days else 0
        value = daily.nearest(baseline + self.scale.at(place))
        return (baseline, None) if day < (self.baseline_days or 0) else (value, value - baseline)

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        return [days[:, :, None]]
