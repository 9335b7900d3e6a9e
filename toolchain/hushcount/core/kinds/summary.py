"""The kinds `mean`, `distribution` and `counts`: the mean of a period's days, or the last of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from hushcount.base import csource
from hushcount.base.native import C
from hushcount.core.columns import Combine
from hushcount.core.kinds.column import Daily
from hushcount.core.kinds.kind import Kind, Wiring
from hushcount.core.kinds.one_column import AveragedMeasure, ColumnMeasure, LockedColumn
from hushcount.core.privacy.release import Release, release_for
from hushcount.core.privacy.scale import Scale
from hushcount.study.typical import STRINGS, Typical

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from hushcount.core.kinds.kind import Readings
    from hushcount.study.context import Context


class MeanMeasure(AveragedMeasure):
    kind: Literal["mean"]

    def release(self) -> Release | None:
        return self.release_of_mean()

    def lock(self, name: str, context: Context, draft: bool) -> LockedMean:
        return LockedMean(**self.locked_fields())


class DistributionMeasure(AveragedMeasure):
    kind: Literal["distribution"]

    def release(self) -> Release | None:
        return self.release_of_shape()

    def lock(self, name: str, context: Context, draft: bool) -> LockedDistribution:
        return LockedDistribution(**self.locked_fields())


class _LockedAverage(LockedColumn):
    @property
    def subject(self) -> str:
        return f"your mean {self.columns[0]}"

    def wiring(self, symbol: str) -> Wiring:
        return _wiring(self, symbol, "hc_mean_end_day", "hc_add_to_mean")


class LockedMean(_LockedAverage):
    kind: Literal["mean"]
    daily: Daily = Field(description="another rule for valid days")


class LockedDistribution(_LockedAverage):
    kind: Literal["distribution"]


class CountsMeasure(ColumnMeasure):
    kind: Literal["counts"]
    text: bool = False  # the column holds strings
    fixed: bool = False  # the value is given once, at enrolment

    @property
    def plausible_day(self) -> tuple[float, float] | None:
        return None if self.text else super().plausible_day

    @property
    def combined_by(self) -> Combine:
        return "last" if self.text else super().combined_by

    @property
    def ends(self) -> tuple[float, float]:
        if self.text and (self.range or self.bins):
            raise ValueError("strings have no range or bins; remove them, and size the filter with `rappor.k`")
        return (0, 0) if self.text else super().ends

    def release(self) -> Release | None:
        mechanism = self.mechanism_or("rappor" if self.text or self.fixed else None)
        return release_for(self, mechanism, None if self.text else Scale.of_bins(self.ends, self.bins), self.fixed)

    def lock(self, name: str, context: Context, draft: bool) -> LockedCounts:
        return LockedCounts(**self.locked_fields())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.text and (self.plausible or self.combine not in (None, "last")):
            raise ValueError("a day's string is its last, whatever it is; remove `plausible` and `combine`")
        if self.fixed and self.min_days > 1:
            raise ValueError("a fixed value has no days; remove `min_days`")
        if (self.text or self.fixed) and self.mechanism not in (None, "rappor"):
            raise ValueError('`text` and `fixed` need mechanism = "rappor"; remove the mechanism')
        return self


class LockedCounts(LockedColumn):
    kind: Literal["counts"]
    release: Release | None = None

    @property
    def baseline_days(self) -> None:
        return None  # The device reports the last day itself, whatever a lock says.

    @property
    def subject(self) -> str:
        fixed = self.release and self.release.memoised
        return f"your {self.columns[0]} as given at enrolment" if fixed else f"your last {self.columns[0]}"

    def wiring(self, symbol: str) -> Wiring:
        return _wiring(self, symbol, "hc_last_end_day", "hc_keep_last")

    def typical_shares(self, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
        import numpy as np

        return (None, np.array([*STRINGS.values(), 0])) if self.reads_text else super().typical_shares(expected)

    def typical_days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        if not self.reads_text:
            return super().typical_days(people, days, random)
        return random.choice(_string_readings(), (people, 1), p=list(STRINGS.values())).repeat(days, axis=1)

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        if not self.reads_text:
            return super().probe(place, day)
        reading = _string_readings()[round(place * (len(STRINGS) - 1))]
        return reading, reading


def _string_readings() -> list[int]:
    from hushcount.study.privacy.encoding import text_reading

    return [text_reading(text) for text in STRINGS]


def _wiring(measure: LockedColumn, symbol: str, end_day: str, add_row_of_format_1: str) -> Wiring:
    daily = measure.daily
    return Wiring(
        files=[],
        add_row="hc_summary_add_row" if daily else add_row_of_format_1,
        end_day=end_day if daily else None,
        settings=csource.Table("hc_column", f"{symbol}_column", daily.c_fields) if daily else None,
        state_bytes=C.sizeof("hc_summary_state") if daily else 0,
        shown_bytes=0,
        code_bytes=260,
        table_bytes=0,
    )


MEAN = Kind(MeanMeasure, LockedMean)
DISTRIBUTION = Kind(DistributionMeasure, LockedDistribution)
COUNTS = Kind(CountsMeasure, LockedCounts)
