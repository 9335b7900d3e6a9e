"""Each person's days against their own earlier days, by the device's C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.printing import ShownTable
from hushcount.core.kinds.departure import SIGNS, DepartureMeasure, LockedDeparture
from hushcount.core.lock import Lock
from hushcount.core.units import MILLI
from hushcount.device.codegen.rows import MISSING, device_rows, read_readings
from hushcount.donor.tables.layout import Layout
from hushcount.study.anomaly.options import FALSE_ALARMS

_DEPARTED = np.dtype([(name, np.int32) for name in ("level", "normal", "recent", "spread", "part")])


@dataclass(frozen=True, repr=False)
class Departures(ShownTable):
    """`table` has `person`, `date`, `score` and `anomaly` (0 or 1). The last two are null until there is a normal."""

    table: pl.DataFrame
    measure: LockedDeparture
    parts: NDArray[np.void]  # an `hc_departed` for each row and column

    @property
    def threshold(self) -> float:
        return self.measure.threshold / MILLI

    def remarks(self) -> list[str]:
        flagged, scored = self.table["anomaly"].sum(), self.table["score"].count()
        if not scored:
            return ["No day has a score: that takes 7 earlier days of the same person."]
        return [
            f"Flagged {flagged:,} of {scored:,} days, which score above {self.threshold:g} by "
            f"{', '.join(self.measure.columns)}. An alert is not a diagnosis."
        ]


def find_departures(
    source: Path | pl.DataFrame,
    layout: Layout,
    *,
    false_alarms: float | None = None,
    columns: Sequence[str] | None = None,
    measure: LockedDeparture | None = None,
) -> Departures:
    """By a study's `measure`, or else by those of the built-in `columns` that the table has."""
    if unknown := [name for name in columns or () if name not in SIGNS]:
        raise HushcountError(f"--own knows {', '.join(SIGNS)}; for {unknown[0]!r}, give a study with a `departure`")
    wanted = measure or _built_in(list(dict.fromkeys(columns or SIGNS)), false_alarms)
    table = read_readings(_alone(wanted), source, layout, optional=() if measure or columns else wanted.columns)
    if measure is None:
        present = [name for name in wanted.columns if name in table.columns and table[name].count()]
        if not present:
            raise HushcountError(f"the table has no readings of {', '.join(wanted.columns)}; add one of those columns")
        # The mean of a day's heart rate mostly follows activity.
        spare = "heart_rate" if "resting_hr" in present and not columns else None
        measure = _built_in([name for name in present if name != spare], false_alarms)

    number = pl.col("row").min().over("person").alias("number")  # People keep their order of first appearance.
    table = table.with_row_index("row").with_columns(number)
    table = table.sort("number", "time" if "time" in table.columns else "date", maintain_order=True)
    days = table.filter(pl.struct("number", "date").is_first_distinct()).select("person", "date")
    scores, parts = _scores(measure, table, len(days))
    score = pl.Series("score", scores).replace(MISSING, None)
    anomaly = (score > measure.threshold).cast(pl.Int64).alias("anomaly")
    return Departures(days.with_columns((score / MILLI).round(3), anomaly), measure, parts)


def _built_in(columns: list[str], false_alarms: float | None) -> LockedDeparture:
    return DepartureMeasure(
        kind="departure", columns=tuple(columns), false_alarms=false_alarms or FALSE_ALARMS
    ).locked()


def _alone(measure: LockedDeparture) -> Lock:
    """Tables become a device's rows by way of a lock."""
    return Lock(format=2, name="own", settings="0" * 64, measures={"own": measure.model_copy(update={"release": None})})


def _scores(measure: LockedDeparture, table: pl.DataFrame, days: int) -> tuple[NDArray[np.int32], NDArray[np.void]]:
    c, rows = native.library(), device_rows(_alone(measure), table)
    described = measure.wiring("own").settings
    assert described is not None
    settings = c.table(described)
    scores, parts = np.empty(days, np.int32), np.zeros((days, len(measure.watched)), _DEPARTED)
    people, dates = table["number"].to_numpy().astype(np.uint32), rows.days.astype(np.uint16)
    c.score_days(settings, len(table), people, dates, rows.values, scores, parts)
    return scores, parts
