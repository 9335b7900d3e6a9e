"""The kind `departure`: whether a wearer's days have moved from their own normal, as illness moves them."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Literal, Self

from pydantic import Field, model_validator

from hushcount.base import csource, resources
from hushcount.base.native import C
from hushcount.core.columns import MILLI
from hushcount.core.kinds.kind import Daily, Locked, Traits, Wiring
from hushcount.core.privacy.release import NumericRelease
from hushcount.core.section import Section

MOST_WATCHED: int = C.HC_DEPARTURE_MOST_COLUMNS
# Its tail follows the scores that well days of two real data sets passed, at rates from 0.5% to 5%.
WELL_SCORES = NormalDist(0.17, 0.86)
_ALERTS_IN_A_RUN = 1.8  # false alarms come on neighbouring days
_SETTLING_DAYS = 28  # after which a normal settles half as fast as at first


class Watched(Section):
    """An `hc_watched`."""

    column: Daily
    usual_spread: int = Field(ge=16, le=1 << 27)
    weight: Literal[-4, -3, -2, -1, 1, 2, 3, 4]
    root: bool = False


class LockedDeparture(Locked):
    kind: Literal["departure"]
    release: NumericRelease | None = None
    watched: tuple[Watched, ...] = Field(max_length=MOST_WATCHED, description="another rule for alerts")
    threshold: int = Field(ge=0, le=10 * MILLI, description="another rule for alerts")

    @property
    def traits(self) -> Traits:
        return Traits(
            subject=f"whether your {' and '.join(self.columns)} moved from your own normal, as in an illness",
            quantity="share with an alert",
            value="flag",
            daily=self.watched[0].column,
            outcome_text=_outcome_text,
            trained=("watched", "threshold"),
        )

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return tuple(each.column for each in self.watched)

    def wiring(self, symbol: str) -> Wiring:
        columns = [each.model_dump() | {"column": each.column.c_fields} for each in self.watched]
        watched = csource.Table("hc_watched", f"{symbol}_watched", columns)
        settings: csource.Value = {"columns": watched, "threshold": self.threshold, "count": len(columns)}
        return Wiring(
            files=resources.runtime_files("hc_departure"),
            add_row="hc_departure_add_row",
            end_day="hc_departure_end_day",
            settings=csource.Table("hc_departure", f"{symbol}_departure", settings),
            state_bytes=len(columns) * C.sizeof("hc_normal"),
            code_bytes=1100,
            table_bytes=160 + 20 * len(columns),
        )

    def settled_by(self, days: float) -> float:
        """Until their own spread is learnt, steady wearers have too few alerts and unsteady ones too many.

        This bounds the steepest rise among synthetic wearers of any steadiness. benchmarks/monitor.py checks it.
        """
        return (0.9 * self.well_share + 0.025) * math.log1p(days / _SETTLING_DAYS)

    @property
    def well_share(self) -> float:
        """Of periods with an alert, once normals have settled."""
        assert self.release is not None
        of_days = 1 - WELL_SCORES.cdf(self.threshold / MILLI)
        return float(round(1 - (1 - of_days) ** max(self.release.every_days / _ALERTS_IN_A_RUN, 1), 3))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.columns) != len(self.watched):
            raise ValueError("it does not have one rule for each column")
        return self


def _outcome_text(score: int, reason: int, alert: bool) -> str:
    if reason:
        return "no score: it takes a week of readings to learn your normal"
    verdict = "ALERT, unlike your normal; this is no diagnosis" if alert else "like your normal"
    return f"{verdict} (score {score / MILLI:.1f})"


def departures(measures: Mapping[str, Locked]) -> dict[str, LockedDeparture]:
    return {name: measure for name, measure in measures.items() if isinstance(measure, LockedDeparture)}
