"""The keys of each kind of measure in a study file, and how they are locked. docs/study-file.md explains them.

Reading a study file imports this, so it loads NumPy and anything heavier only to train.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from hushcount.base.native import C
from hushcount.core.columns import BUILT_IN, MAX_VALUE, MILLI, Combine, column
from hushcount.core.kinds import one_column
from hushcount.core.kinds.anomaly import MAX_SENSORS, Detector, LockedAnomaly
from hushcount.core.kinds.departure import MOST_WATCHED, WELL_SCORES, LockedDeparture, Watched
from hushcount.core.kinds.kind import Daily, Locked
from hushcount.core.kinds.ranking import WEEK, Learnt, LockedRank, Scenario
from hushcount.core.privacy.release import MAX_BINS, Bands, Release, Scale
from hushcount.core.section import Days, Ends, FileName, Label
from hushcount.study.context import ColumnOptions, Context, Options
from hushcount.study.privacy.choose import Epsilon, release_for, release_of_mean
from hushcount.study.rank import histograms
from hushcount.study.rank.options import RankOptions

_RESTING_RANGE, _ACTIVE_RANGE, _CHANGE_RANGE = (40.0, 110.0), (50.0, 190.0), (-15.0, 15.0)
_THIRD = 0.43  # standard deviations from the mean to a tertile
FALSE_ALARMS = 0.01
MIN_FALSE_ALARMS, MAX_FALSE_ALARMS = 0.0001, 0.5
_DAYS_TO_LEARN_FROM, _STEPS_TO_LEARN_FROM = 4, 5


class ColumnMeasure(ColumnOptions, Options):
    locked_as: ClassVar[type[Locked]]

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

    def lock(self, name: str, context: Context, draft: bool) -> Locked:
        daily = Daily.of(self.plausible_day, self.combined_by)
        keys = {"kind": self.kind, "columns": self.columns_named, "release": self.release(), "daily": daily}
        return self.locked_as.model_validate(keys | self.own_fields)

    @property
    def own_fields(self) -> dict[str, Any]:
        """Of `locked_as`, beyond those of any `LockedColumn`."""
        return {}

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
        scale = Scale.for_shape(self.ends, self.bins, mechanism, shared=bool(self.helper))
        return release_for(self, mechanism, scale, baseline_days=self.baseline_days)

    def release(self) -> Release | None:
        """Naming bins or a mechanism asks for the shape too."""
        if self.bins or self.mechanism_or(None):
            return self.release_of_shape()
        return release_of_mean(self, self.ends, self.baseline_days)


class MeanMeasure(AveragedMeasure):
    locked_as = one_column.LockedMean
    kind: Literal["mean"]


class DistributionMeasure(AveragedMeasure):
    locked_as = one_column.LockedDistribution
    kind: Literal["distribution"]

    def release(self) -> Release | None:
        return self.release_of_shape()


class CountsMeasure(ColumnMeasure):
    locked_as = one_column.LockedCounts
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

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.text and (self.plausible or self.combine not in (None, "last")):
            raise ValueError("a day's string is its last, whatever it is; remove `plausible` and `combine`")
        if self.fixed and self.min_days > 1:
            raise ValueError("a fixed value has no days; remove `min_days`")
        if (self.text or self.fixed) and self.mechanism not in (None, "rappor"):
            raise ValueError('`text` and `fixed` need mechanism = "rappor"; remove the mechanism')
        return self


class RestingRateMeasure(AveragedMeasure):
    locked_as = one_column.LockedRestingRate
    kind: Literal["resting_rate"]
    column: Label = "heart_rate"
    steps_column: Label | None = None
    activity: one_column.Activity = "none"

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

    @property
    def own_fields(self) -> dict[str, Any]:
        return {"resting": one_column.Resting(activity=self.activity)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.combined_by != "mean":
            raise ValueError("a day's heart rates are averaged; remove `combine`")
        if len(self.columns_named) == 1 and self.activity != "none":
            raise ValueError("`activity` needs steps to tell it; add `steps_column`")
        return self


class AssociationMeasure(AveragedMeasure):
    locked_as = one_column.LockedAssociation
    kind: Literal["association"]
    by: Label  # the second column
    cuts: tuple[float, ...] | None = Field(None, min_length=1, max_length=10)
    by_column: ColumnOptions = Field(default_factory=ColumnOptions)

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return super().inherited(keys, columns) | {"by_column": columns.get(keys["by"], {})}

    @property
    def columns_named(self) -> Sequence[str]:
        return self.column, self.by

    @property
    def bands(self) -> Bands:
        mean, spread = column(self.by).typical or (0, 0)
        cuts = self.cuts or [float(f"{mean + side * _THIRD * spread:.2g}") for side in (-1, 1)]
        return Bands(by="column", edges=tuple(round(cut * MILLI) for cut in cuts))

    @property
    def own_fields(self) -> dict[str, Any]:
        return {"second": self.by_column.daily(self.by)}

    @model_validator(mode="after")
    def _check_second(self) -> Self:
        if self.by == self.column or self.by_age:
            raise ValueError("an association has the bands of another column; name one in `by`, and no `by_age`")
        if not self.cuts and not column(self.by).typical:
            raise ValueError(f"add `cuts`, the values that divide {self.by!r} into bands, such as [60, 70]")
        if self.cuts and (sorted(set(self.cuts)) != list(self.cuts) or max(map(abs, self.cuts)) > MAX_VALUE):
            raise ValueError(f"`cuts` must rise, within ±{MAX_VALUE:,}")
        return self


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
