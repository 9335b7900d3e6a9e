"""What a column means, as a study file says it and as a lock holds it."""

from __future__ import annotations

from pydantic import Field

from hushcount.core.columns import Combine
from hushcount.core.section import Range, Section
from hushcount.core.units import MAX_MILLI, MILLI


class ColumnOptions(Section):
    plausible: Range | None = None  # a day; a reading or a day outside it is missing
    combine: Combine | None = None  # what a day's rows come to


class Daily(Section):
    """An `hc_column`. The ends are in thousandths."""

    low: int = Field(-MAX_MILLI, ge=-MAX_MILLI, le=MAX_MILLI)
    high: int = Field(MAX_MILLI, ge=-MAX_MILLI, le=MAX_MILLI)
    combine: Combine

    @classmethod
    def of(cls, plausible: tuple[float, float] | None, combine: Combine) -> Daily:
        ends = zip(("low", "high"), plausible or (), strict=False)
        return cls(combine=combine, **{end: round(value * MILLI) for end, value in ends})

    @property
    def c_fields(self) -> dict[str, int | str]:
        return {"low": self.low, "high": self.high, "combine": f"HC_COMBINE_{self.combine.upper()}"}

    def nearest(self, reading: float) -> int:
        """The plausible reading that is nearest to this one."""
        return min(max(round(reading), self.low), self.high)
