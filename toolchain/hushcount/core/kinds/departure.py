"""The kind `departure`: whether a wearer's days have moved from their own normal, as illness moves them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from hushcount.base import csource, resources
from hushcount.base.native import C
from hushcount.core.columns import column
from hushcount.core.kinds.column import ColumnOptions, Daily
from hushcount.core.kinds.kind import Benchmark, Kind, Locked, Options, Traits, Wiring
from hushcount.core.privacy.release import NumericRelease, Release, release_for
from hushcount.core.privacy.scale import Scale
from hushcount.core.section import Label, Section
from hushcount.core.units import MILLI, to_milli
from hushcount.study.anomaly.options import FALSE_ALARMS, MAX_FALSE_ALARMS, MIN_FALSE_ALARMS
from hushcount.study.typical import NOON, Typical, in_units

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from hushcount.boards import Chip
    from hushcount.core.kinds.kind import Readings
    from hushcount.study.context import Context

_MOST_COLUMNS: int = C.HC_DEPARTURE_MOST_COLUMNS
# Its tail follows the scores that well days of two real data sets passed, at rates from 0.5% to 5%.
_WELL_SCORES = NormalDist(0.17, 0.86)
_ILL_SPREADS = 8  # how far an invented illness moves each column
_ALERTS_IN_A_RUN = 1.8  # false alarms come on neighbouring days
_SETTLING_DAYS = 28  # after which a normal settles half as fast as at first
_TIMED_DAYS = 16
_A_LAST_DAY = f"""\
hc_normal normals[HC_DEPARTURE_MOST_COLUMNS] = {{0}};
hc_departed seen[HC_DEPARTURE_MOST_COLUMNS];
const int32_t *readings = (const void *)in;
const hc_departure *settings = measure->settings;
for (uint16_t day = 1; day <= {_TIMED_DAYS}; day++) {{
    for (uint32_t i = 0; i < settings->count; i++) hc_mean_add(&normals[i].today, *readings++);
    *out = (uint8_t)((uint32_t)hc_departure_score(settings, normals, day, seen) >> 5);
}}"""


class _Sign(NamedTuple):
    spread: float  # the usual SD of the last few days' mean, in the column's unit or its square root
    weight: int  # negative if illness lowers it
    root: bool = False


SIGNS = {
    "resting_hr": _Sign(2.5, 2),
    "steps": _Sign(10, -3, root=True),
    "sleep_min": _Sign(35, 1),
    "heart_rate": _Sign(3, 2),
}


class Watched(Section):
    """An `hc_watched`."""

    column: Daily
    usual_spread: int = Field(ge=16, le=1 << 27)
    weight: Literal[-4, -3, -2, -1, 1, 2, 3, 4]
    root: bool = False

    def level_of(self, value: float) -> float:
        if self.root:
            return float(max(value * MILLI, 0) ** 0.5 * C.HC_DEPARTURE_FINE_ROOT)
        return float(value * MILLI * C.HC_DEPARTURE_FINE)


def _check_shift(shift: float) -> float:
    if not 0.002 <= abs(shift) <= 8000:
        raise ValueError("give the column's SD from day to day, from 0.002 to 8,000, and negative if illness lowers it")
    return shift


class DepartureMeasure(Options):
    kind: Literal["departure"]
    columns: tuple[Label, ...] = Field(("resting_hr", "steps"), min_length=1, max_length=_MOST_COLUMNS)
    false_alarms: float = Field(FALSE_ALARMS, ge=MIN_FALSE_ALARMS, le=MAX_FALSE_ALARMS)  # of well days
    signs: dict[Label, Annotated[float, AfterValidator(_check_shift)]] = Field(default_factory=dict)
    rules: dict[Label, ColumnOptions] = Field(default_factory=dict)  # the study's `[column]` tables

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return {"rules": columns}

    @property
    def columns_named(self) -> Sequence[str]:
        return self.columns

    def release(self) -> Release | None:
        release = release_for(self, self.mechanism_or(None), Scale.of_bins((0, 1), None))
        return release and release.model_copy(update={"baseline_days": self.baseline_days})

    @property
    def baseline_days(self) -> int:
        return int(C.HC_DEPARTURE_FIRST_DAYS)

    def lock(self, name: str, context: Context, draft: bool) -> LockedDeparture:
        return self.locked()

    def locked(self) -> LockedDeparture:
        threshold = round(MILLI * _WELL_SCORES.inv_cdf(1 - self.false_alarms))
        watched = tuple(map(self._watched, self.columns))
        return LockedDeparture(
            kind=self.kind, columns=self.columns, release=self.release(), watched=watched, threshold=threshold
        )

    def _watched(self, name: str) -> Watched:
        own, known, shift = self.rules.get(name, ColumnOptions()), column(name), self.signs.get(name)
        sign = _Sign(abs(shift) / 2, 2 if shift > 0 else -2) if shift else SIGNS[name]
        daily = Daily.of(own.plausible or known.plausible, own.combine or known.combine)
        fine = C.HC_DEPARTURE_FINE_ROOT * MILLI**0.5 if sign.root else C.HC_DEPARTURE_FINE * MILLI
        keys = {"column": daily, "usual_spread": round(sign.spread * fine), "weight": sign.weight, "root": sign.root}
        return Watched.model_validate(keys)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.columns)) < len(self.columns) or not set(self.signs) <= set(self.columns):
            raise ValueError("list each column once, and give `signs` only for those")
        if unknown := [name for name in self.columns if name not in SIGNS and name not in self.signs]:
            raise ValueError(
                f"say how illness moves {unknown[0]!r}: in `signs`, give its SD from day to day, negative for a fall"
            )
        return self


class LockedDeparture(Locked):
    kind: Literal["departure"]
    release: NumericRelease | None = None
    watched: tuple[Watched, ...] = Field(max_length=_MOST_COLUMNS, description="another rule for alerts")
    threshold: int = Field(ge=0, le=10 * MILLI, description="another rule for alerts")

    @property
    def traits(self) -> Traits:
        return Traits(
            subject=f"whether your {' and '.join(self.columns)} moved from your own normal, as in an illness",
            quantity="share with an alert",
            value="flag",
            daily=self.watched[0].column,
            joined=(),
            peer=None,
            outcome_text=_outcome_text,
            trained=("watched", "threshold"),
            models=(),
            index=None,
            flaw=None,
            minutes=[NOON],
            needs_every_day=True,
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
            shown_bytes=0,
            code_bytes=1100,
            table_bytes=160 + 20 * len(columns),
        )

    @classmethod
    def compile_models(
        cls, measures: Mapping[str, Self], models: Path, board: Chip | None, flash_bytes: int | None
    ) -> dict[str, str]:
        return {}

    def benchmarks(self, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
        import numpy as np

        ill = np.zeros((4, _TIMED_DAYS), np.int32)
        ill[::2, -2:] = 1
        inputs = np.concatenate(self.readings(ill, random), axis=2).astype("<i4")
        return [
            Benchmark(f"{_TIMED_DAYS} days' scores", "score", _A_LAST_DAY, 1, tuple(map(np.ndarray.tobytes, inputs)))
        ]

    def settled_by(self, days: float) -> float:
        """Until their own spread is learnt, steady wearers have too few alerts and unsteady ones too many.

        This bounds the steepest rise among synthetic wearers of any steadiness. benchmarks/monitor.py checks it.
        """
        return (0.9 * self._well_share + 0.025) * math.log1p(days / _SETTLING_DAYS)

    @property
    def _well_share(self) -> float:
        """Of periods with an alert, once normals have settled."""
        assert self.release is not None
        of_days = 1 - _WELL_SCORES.cdf(self.threshold / MILLI)
        return float(round(1 - (1 - of_days) ** max(self.release.every_days / _ALERTS_IN_A_RUN, 1), 3))

    def typical_shares(self, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
        import numpy as np

        share = min(max(expected.mean, 0), 1) if expected else self._well_share
        return Typical(share, (share * (1 - share)) ** 0.5), np.array([1 - share, share])

    def typical_days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        import numpy as np

        return np.zeros((people, days), np.int32)  # Nobody is ill, so their alerts are false alarms.

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        return round(place) * (day % 7 >= 5), None

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """A day's value is 1 if its wearer is ill."""
        found = []
        for name, each in zip(self.columns, self.watched, strict=True):
            usual = Typical.within(max(each.column.low, -(10**6)), min(each.column.high, 10**6), name).mean
            spreads = 2 * random.standard_normal(days.shape) + _ILL_SPREADS * days * (1 if each.weight > 0 else -1)
            values = to_milli(in_units(each, each.level_of(usual) + each.usual_spread * spreads))
            found.append(values.clip(each.column.low, each.column.high)[:, :, None])
        return found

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


DEPARTURE = Kind(DepartureMeasure, LockedDeparture)


def departures(measures: Mapping[str, Locked]) -> dict[str, LockedDeparture]:
    return {name: measure for name, measure in measures.items() if isinstance(measure, LockedDeparture)}
