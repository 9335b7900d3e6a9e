"""The keys of a measure of kind `anomaly`."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field

from hushcount.base.native import C
from hushcount.core.section import FileName, Label, Section

MAX_SENSORS: int = C.HC_MOST_COLUMNS
FALSE_ALARMS = 0.01
MIN_FALSE_ALARMS, MAX_FALSE_ALARMS = 0.0001, 0.5


def _each_once(columns: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(columns)) < len(columns):
        raise ValueError("a column is listed twice; remove one")
    return columns


Columns = Annotated[tuple[Label, ...], Field(min_length=1, max_length=MAX_SENSORS), AfterValidator(_each_once)]


class AnomalyOptions(Section):
    reference: FileName  # a table of normal people's curves, relative to the study file
    columns: Columns | None = None  # by default, every sensor of the reference
    false_alarms: float = Field(FALSE_ALARMS, ge=MIN_FALSE_ALARMS, le=MAX_FALSE_ALARMS)  # of normal days
    release_index: bool = Field(False, strict=True)  # The index has no privacy guarantee.
