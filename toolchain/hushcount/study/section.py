"""What every part of a study file or a lock has in common."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from hushcount.units import LARGEST_VALUE, MILLI


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _check_range(ends: tuple[float, float]) -> tuple[float, float]:
    low, high = ends
    if low > high:
        raise ValueError(f"the range is reversed; write [{high:g}, {low:g}]")
    if (high - low) * MILLI < 10:
        raise ValueError("the range is under 0.01 wide; widen it, or give the column in a smaller unit")
    if max(-low, high) > LARGEST_VALUE:
        raise ValueError(f"the range goes past ±{LARGEST_VALUE:,}; give the column in a larger unit")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_check_range)]
