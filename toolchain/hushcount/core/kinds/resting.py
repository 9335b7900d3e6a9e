"""The kind `resting_rate`: a `mean` of the heart rate in the minutes of one class of activity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from hushcount.base import csource, resources
from hushcount.base.native import C
from hushcount.core.columns import BUILT_IN
from hushcount.core.kinds.kind import Kind, Traits, Wiring
from hushcount.core.kinds.one_column import AveragedMeasure, LockedColumn
from hushcount.core.privacy.options import Days
from hushcount.core.privacy.release import Release
from hushcount.core.section import Label, Section
from hushcount.core.units import MAX_MILLI, MILLI
from hushcount.study.typical import NOON, Typical

if TYPE_CHECKING:
    import numpy as np

    from hushcount.core.kinds.kind import Readings
    from hushcount.study.context import Context

Activity = Literal["none", "low", "medium", "high"]


class _Class(NamedTuple):
    words: str
    steps: tuple[int, int]  # a minute, in thousandths: the classes of Appenzeller et al. (2022)
    typical_steps: int
    typical_rate: tuple[float, float]


_CLASSES = {
    "none": _Class("at rest", (0, 0), 0, (66, 8)),
    "low": _Class("in light activity", (1, 70 * MILLI), 35, (86, 12)),
    "medium": _Class("in brisk activity", (70 * MILLI + 1, 140 * MILLI), 105, (108, 15)),
    "high": _Class("in hard activity", (140 * MILLI + 1, MAX_MILLI), 160, (140, 18)),
}
_RESTING_RANGE, _ACTIVE_RANGE, _CHANGE_RANGE = (40.0, 110.0), (50.0, 190.0), (-15.0, 15.0)


class RestingRateMeasure(AveragedMeasure):
    kind: Literal["resting_rate"]
    column: Label = "heart_rate"
    steps_column: Label | None = None
    activity: Activity = "none"

    @property
    def columns_named(self) -> Sequence[str]:
        """With the column of steps a minute. A `resting_hr` column is at rest already, and needs none."""
        steps = self.steps_column or (None if self.column == "resting_hr" else "steps")
        return (self.column, steps) if steps else (self.column,)

    @property
    def plausible_day(self) -> tuple[float, float] | None:
        return super().plausible_day or BUILT_IN["heart_rate"].plausible

    @property
    def ends(self) -> tuple[float, float]:
        if self.range or self.baseline_days:
            return self.range or _CHANGE_RANGE
        return _RESTING_RANGE if self.activity == "none" else _ACTIVE_RANGE

    def release(self) -> Release | None:
        return self.release_of_mean()

    def lock(self, name: str, context: Context, draft: bool) -> LockedRestingRate:
        return LockedRestingRate(**self.locked_fields(), resting=Resting(activity=self.activity))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.combined_by != "mean":
            raise ValueError("a day's heart rates are averaged; remove `combine`")
        if len(self.columns_named) == 1 and self.activity != "none":
            raise ValueError("`activity` needs steps to tell it; add `steps_column`")
        return self


class Resting(Section):
    activity: Activity
    baseline_days: Days | None = None  # only in format 1; since then the release has it


class LockedRestingRate(LockedColumn):
    kind: Literal["resting_rate"]
    columns: tuple[Label, ...] = Field(min_length=1, max_length=2)
    resting: Resting = Field(description="another baseline")

    @property
    def baseline_days(self) -> int | None:
        return super().baseline_days if self.daily else self.resting.baseline_days

    @property
    def subject(self) -> str:
        return f"your mean {self.columns[0]}" + f" {_CLASSES[self.resting.activity].words}" * bool(self.joined)

    @property
    def traits(self) -> Traits:
        minute = NOON + 1 + list(_CLASSES).index(self.resting.activity)  # of its own, for the steps of its class
        return replace(super().traits, minutes=[minute])

    @property
    def typical_day(self) -> Typical:
        rate = _CLASSES[self.resting.activity].typical_rate
        return Typical(*rate) if self.baseline_days else Typical.within(self.scale.low, self.scale.high, "", rate)

    def wiring(self, symbol: str) -> Wiring:
        fewest, most = _CLASSES[self.resting.activity].steps
        settings: csource.Value = {
            "rates": self.traits.daily.c_fields,
            "fewest_steps": fewest,
            "most_steps": most,
            "baseline_days": self.resting.baseline_days or 0,
            "joined": len(self.columns) - 1,
            "by_minute": int(self.daily is None),
        }
        return Wiring(
            files=resources.runtime_files("hc_resting"),
            add_row="hc_resting_add_row",
            end_day="hc_resting_end_day",
            settings=csource.Table("hc_resting_settings", f"{symbol}_settings", settings),
            state_bytes=C.sizeof("hc_resting_state") if self.daily else C.type("hc_resting_state").today.offset,
            shown_bytes=0,
            code_bytes=520,
            table_bytes=0,
        )

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        (rates,) = super().readings(days, random)
        return [rates, 0 * rates + _CLASSES[self.resting.activity].typical_steps * MILLI][: len(self.columns)]


RESTING_RATE = Kind(RestingRateMeasure, LockedRestingRate)
