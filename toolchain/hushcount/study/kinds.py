"""The keys of each kind of measure in a study file, and how they are locked. docs/study-file.md explains them.

Reading a study file imports this, so it loads NumPy and anything heavier only to train.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from hushcount.base.native import C
from hushcount.core.columns import MILLI
from hushcount.core.kinds.anomaly import MAX_SENSORS, Detector, LockedAnomaly
from hushcount.core.kinds.departure import MOST_WATCHED, WELL_SCORES, LockedDeparture, Watched
from hushcount.core.kinds.ranking import WEEK, Learnt, LockedRank, Scenario
from hushcount.core.privacy.release import Release, Scale
from hushcount.core.section import FileName, Label
from hushcount.study.column_kinds import (
    AssociationMeasure,
    CountsMeasure,
    DistributionMeasure,
    MeanMeasure,
    RestingRateMeasure,
)
from hushcount.study.context import ColumnOptions, Context, Options
from hushcount.study.privacy.choose import release_for
from hushcount.study.rank import histograms
from hushcount.study.rank.options import RankOptions

FALSE_ALARMS = 0.01
MIN_FALSE_ALARMS, MAX_FALSE_ALARMS = 0.0001, 0.5
_DAYS_TO_LEARN_FROM, _STEPS_TO_LEARN_FROM = 4, 5


def _each_once(columns: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(columns)) < len(columns):
        raise ValueError("a column is listed twice; remove one")
    return columns


Columns = Annotated[tuple[Label, ...], Field(min_length=1, max_length=MAX_SENSORS), AfterValidator(_each_once)]


class AnomalyMeasure(Options):
    kind: Literal["anomaly"]
    reference: FileName  # a table of normal people's curves, relative to the study file
    columns: Columns | None = None  # by default, every sensor of the reference
    false_alarms: float = Field(FALSE_ALARMS, ge=MIN_FALSE_ALARMS, le=MAX_FALSE_ALARMS)  # of normal days
    release_index: bool = Field(False, strict=True)  # The index has no privacy guarantee.

    @property
    def columns_named(self) -> Sequence[str] | None:
        return self.columns

    def release(self) -> Release | None:
        return release_for(self, self.mechanism_or(None), Scale.of_bins((0, 1), None))

    def lock(self, name: str, context: Context, draft: bool) -> LockedAnomaly:
        if draft:
            columns = self.columns or ("readings",)
            detector = Detector.blank(len(columns), self.release_index)
        else:
            from hushcount.study.anomaly.publishing import detector_for

            columns, detector = detector_for(context, self.reference, self.columns, self.false_alarms)
            if not self.release_index:
                detector = detector.model_copy(update={"index": None})
        every_days = self.every_days if self.release_index else None
        return LockedAnomaly(
            kind=self.kind, columns=columns, release=self.release(), detector=detector, index_every_days=every_days
        )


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


def _check_shift(shift: float) -> float:
    if not 0.002 <= abs(shift) <= 8000:
        raise ValueError("give the column's SD from day to day, from 0.002 to 8,000, and negative if illness lowers it")
    return shift


class DepartureMeasure(Options):
    kind: Literal["departure"]
    columns: tuple[Label, ...] = Field(("resting_hr", "steps"), min_length=1, max_length=MOST_WATCHED)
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
        return release_for(self, self.mechanism_or(None), Scale.of_bins((0, 1), None), baseline_days=self.baseline_days)

    @property
    def baseline_days(self) -> int:
        return int(C.HC_DEPARTURE_FIRST_DAYS)

    def lock(self, name: str, context: Context, draft: bool) -> LockedDeparture:
        return self.locked()

    def locked(self) -> LockedDeparture:
        threshold = round(MILLI * WELL_SCORES.inv_cdf(1 - self.false_alarms))
        watched = tuple(map(self._watched, self.columns))
        return LockedDeparture(
            kind=self.kind, columns=self.columns, release=self.release(), watched=watched, threshold=threshold
        )

    def _watched(self, name: str) -> Watched:
        shift = self.signs.get(name)
        sign = _Sign(abs(shift) / 2, 2 if shift > 0 else -2) if shift else SIGNS[name]
        daily = self.rules.get(name, ColumnOptions()).daily(name)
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


class RankMeasure(RankOptions, Options):
    kind: Literal["rank"]

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return {"range" if key == "plausible" else key: x for key, x in columns.get(keys["column"], {}).items()}

    @property
    def columns_named(self) -> Sequence[str]:
        return (self.column,)

    def release(self) -> Release | None:
        return release_for(self, self.mechanism_or(None), Scale.of_bins((1, self.bins), None))

    @property
    def companions(self) -> dict[str, Options]:
        if self.learn_epsilon is None:
            return {}
        keys = {"plausible": self.range, "combine": self.combine, "by_age": () if self.pooled else self.age_bands}
        once = {"every_days": WEEK, "most_periods": 1, "min_days": _DAYS_TO_LEARN_FROM, "bins": _STEPS_TO_LEARN_FROM}
        given = {"kind": "distribution", "column": self.column, "epsilon": self.learn_epsilon}
        return {histograms.SUFFIX: DistributionMeasure.model_validate(given | keys | once)}

    def lock(self, name: str, context: Context, draft: bool) -> LockedRank:
        if draft or (self.learn_epsilon and not histograms.kept(context, name)):
            scenario = Scenario(sex=None if self.pooled else "F", cuts=tuple(range(1, self.bins)))
            ranking = self.ranking(() if self.learn_epsilon else (scenario,))
        else:
            from hushcount.study.rank.training import train_study

            ranking = context.once(train_study).rankings[name]
        learnt: Learnt | None = None if not self.learn_epsilon else "pooled" if self.pooled else "by sex and age"
        return LockedRank(
            kind=self.kind, columns=(self.column,), release=self.release(), ranking=ranking, learnt=learnt
        )


KINDS: list[type[Options]] = [
    RankMeasure,
    MeanMeasure,
    DistributionMeasure,
    CountsMeasure,
    RestingRateMeasure,
    AnomalyMeasure,
    DepartureMeasure,
    AssociationMeasure,
]
