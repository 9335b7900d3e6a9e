"""The keys of the kinds of measure that report a column's own values, and how they are locked."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hushcount.base.errors import HushcountError
from hushcount.core.columns import BUILT_IN, MAX_VALUE, MILLI, Combine, column
from hushcount.core.kinds import one_column
from hushcount.core.kinds.kind import Daily, Locked
from hushcount.core.kinds.sums import MAX_SLOPE, LockedSums, Term
from hushcount.core.privacy.release import MAX_BINS, Bands, Release, Scale
from hushcount.core.privacy.shared import MAX_COVARIATES, MAX_OUTCOMES
from hushcount.core.section import Days, Ends, Label, Section
from hushcount.study.context import ColumnOptions, Context, Options
from hushcount.study.privacy.choose import Epsilon, release_for, release_of_mean, release_of_sums

_RESTING_RANGE, _ACTIVE_RANGE, _CHANGE_RANGE = (40.0, 110.0), (50.0, 190.0), (-15.0, 15.0)
_THIRD = 0.43  # standard deviations from the mean to a tertile
_ADULTS_AGE = (48, 18)  # a mean and an SD
Value = Annotated[float, Field(ge=-MAX_VALUE / 2, le=MAX_VALUE / 2)]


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

    @property
    def daily_rule(self) -> Daily:
        return Daily.of(self.plausible_day, self.combined_by)

    @property
    def has_bins(self) -> bool:
        return True

    def lock(self, name: str, context: Context, draft: bool) -> Locked:
        return self.with_release(self.release())

    def with_release(self, release: Release | None) -> Locked:
        keys = {"kind": self.kind, "columns": self.columns_named, "release": release, "daily": self.daily_rule}
        return self.locked_as.model_validate(keys | self.own_fields)

    @property
    def own_fields(self) -> dict[str, Any]:
        """Of `locked_as`, beyond those of any `LockedColumn`."""
        return {}

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        low, high = self.ends
        if not self.has_bins:
            if high - low < 0.01:
                raise ValueError("the range is under 0.01 wide; widen it, or give the column in a smaller unit")
        elif self.bins is None and (low % 1 or high % 1):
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
                raise ValueError(f"add a `range` for the change in {self.column!r} from the baseline, such as [-5, 5]")
            return -known.change[0], known.change[0]
        as_built_in = not self.plausible and self.combined_by == known.combine
        return self.range or (as_built_in and known.usual) or super().ends

    def release_of_shape(self) -> Release | None:
        mechanism = self.mechanism_or("square_wave")
        scale = Scale.for_shape(self.ends, self.bins, mechanism, shared=bool(self.helper))
        return release_for(self, mechanism, scale, baseline_days=self.baseline_days)

    @property
    def has_bins(self) -> bool:
        """Naming bins or a mechanism asks for the shape too."""
        return bool(self.bins or self.mechanism_or(None))

    def release(self) -> Release | None:
        return self.release_of_shape() if self.has_bins else release_of_mean(self, self.ends, self.baseline_days)


class SummedMeasure(AveragedMeasure):
    """Two servers get its mean as sums. Noise on the device does not fit those, so with any it is one level."""

    @property
    def is_summed(self) -> bool:
        return bool(self.helper and not self.helper.local_epsilon and not self.has_bins)

    @property
    def term(self) -> Term:
        low, high = (round(end * MILLI) for end in self.ends)
        return Term(daily=self.daily_rule, low=low, high=high, slope=MILLI * bool(self.baseline_days))

    @property
    def summed_fields(self) -> dict[str, Any]:
        """Of its `LockedSums`."""
        return {"columns": self.columns_named, "outcomes": [self.term]}

    def release(self) -> Release | None:
        return release_of_sums(self, 1, 0, self.baseline_days) if self.is_summed else super().release()

    def lock(self, name: str, context: Context, draft: bool) -> Locked:
        if not self.is_summed:
            return super().lock(name, context, draft)
        return LockedSums(kind="sums", release=self.release(), **self.summed_fields)

    def as_one_level(self) -> Locked | None:
        return self.with_release(release_of_mean(self, self.ends, self.baseline_days))


class OutcomeOptions(ColumnOptions):
    range: Ends | None = None
    slope: float | None = Field(None, ge=0, le=MAX_SLOPE)  # on the baseline. 1 gives the plain change
    usual: Value | None = None


class CovariateOptions(Section):
    usual: Value | None = None
    sd: Annotated[Value, Field(ge=0.005)] | None = None

    def term(self, name: str, rule: ColumnOptions) -> Term:
        usual, sd = (_ADULTS_AGE if name == "age" else column(name).typical) or (None, None)
        usual, sd = usual if self.usual is None else self.usual, self.sd or sd
        if usual is None or sd is None:
            raise ValueError(f"give the covariate {name!r} its rough mean and SD, such as {{usual = 27, sd = 5}}")
        return Term(daily=rule.daily(name), low=round((usual - sd) * MILLI), high=round((usual + sd) * MILLI))


class MeanMeasure(SummedMeasure, OutcomeOptions):
    locked_as = one_column.LockedMean
    kind: Literal["mean"]
    column: Label = ""  # unless there are `outcomes`
    outcomes: dict[Label, OutcomeOptions] = Field({}, max_length=MAX_OUTCOMES)
    covariates: dict[Label, CovariateOptions] = Field({}, max_length=MAX_COVARIATES)
    rules: dict[Label, ColumnOptions] = Field({})  # the study's `[column]` tables

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return super().inherited(keys, columns) | ({"rules": columns} if {"outcomes", "covariates"} & set(keys) else {})

    @property
    def each_outcome(self) -> list[Self]:
        """As measures of one column."""
        return [
            self.model_copy(
                update={"column": name, "outcomes": {}}
                | dict(self._rule(name))
                | {k: v for k, v in own if v is not None}
            )
            for name, own in self.outcomes.items()
        ] or [self]

    def _rule(self, name: str) -> ColumnOptions:
        return self.rules.get(name, ColumnOptions())

    @property
    def columns_named(self) -> Sequence[str]:
        return *(self.outcomes or [self.column]), *(name for name in self.covariates if name not in ("age", "sex"))

    @property
    def ends(self) -> tuple[float, float]:
        if bool(self.column) == bool(self.outcomes):
            raise ValueError("a mean needs a `column`, or else `outcomes`; give one of the two")
        return self.each_outcome[0].ends if self.outcomes else super().ends

    @property
    def needs_sums(self) -> bool:
        return bool(self.outcomes or self.covariates or self.slope is not None or self.usual is not None)

    @property
    def term(self) -> Term:
        if self.baseline_days and self.slope is None:
            return super().term
        known, usual = column(self.column).adjusted, self.usual
        if usual is None and self.slope is not None and known:
            usual = known.usual
        if usual is None and self.slope is not None:
            raise ValueError(f"a `slope` needs `usual`, the rough mean of {self.column!r} at baseline; add it")
        low, high = self.ends
        if self.usual and not self.baseline_days and not self.range:
            raise ValueError(f"add a `range` for {self.column!r} less `usual`, such as [-5, 5]")
        if self.usual and low <= self.usual <= high and not low <= 0 <= high:
            raise ValueError(f"the range of {self.column!r} is measured from `usual`, so it should lie around 0")
        return super().term.model_copy(
            update={"usual": round((usual or 0) * MILLI), "slope": round((self.slope or 0) * MILLI)}
        )

    @property
    def summed_fields(self) -> dict[str, Any]:
        terms = {name: own.term(name, self._rule(name)) for name, own in self.covariates.items() if name != "sex"}
        of_wearer = {"age": terms.pop("age", None), "sex": "sex" in self.covariates}
        outcomes = [each.term for each in self.each_outcome]
        return {"columns": self.columns_named, "outcomes": outcomes, "covariates": list(terms.values())} | of_wearer

    def release(self) -> Release | None:
        if self.is_summed:
            return release_of_sums(self, len(self.each_outcome), len(self.covariates), self.baseline_days)
        if self.needs_sums:
            raise HushcountError(
                "`slope`, `usual`, `outcomes` and `covariates` need a `[helper]`, and no `local_epsilon`, `bins` or "
                "`mechanism`"
            )
        return super().release()

    def as_one_level(self) -> Locked | None:
        return None if self.needs_sums else super().as_one_level()

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        if self.outcomes and (own := [key for key in OutcomeOptions.model_fields if getattr(self, key) is not None]):
            raise ValueError(f"each of `outcomes` has its own `{own[0]}`; move it there")
        if not self.baseline_days and any(each.slope is not None for each in self.each_outcome):
            raise ValueError("a `slope` adjusts for a baseline; add `baseline_days`")
        if not self.baseline_days and (both := set(self.covariates) & {each.column for each in self.each_outcome}):
            raise ValueError(f"{min(both)!r} is an outcome, so it can be a covariate only at a baseline; remove one")
        for each in self.each_outcome if self.outcomes else ():
            if each.ends[0] >= each.ends[1]:
                raise ValueError(f"the range of {each.column!r} is empty; widen it")
        if self.needs_sums:
            _ = self.summed_fields  # It names what a term lacks.
        return self


class DistributionMeasure(AveragedMeasure):
    locked_as = one_column.LockedDistribution
    kind: Literal["distribution"]

    @property
    def has_bins(self) -> bool:
        return True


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


class AssociationMeasure(SummedMeasure):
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

    @property
    def summed_fields(self) -> dict[str, Any]:
        return super().summed_fields | {"by": self.by_column.daily(self.by)}

    @model_validator(mode="after")
    def _check_second(self) -> Self:
        if self.by == self.column or self.by_age:
            raise ValueError("an association has the bands of another column; name one in `by`, and no `by_age`")
        if not self.cuts and not column(self.by).typical:
            raise ValueError(f"add `cuts`, the values that divide {self.by!r} into bands, such as [60, 70]")
        if self.cuts and (sorted(set(self.cuts)) != list(self.cuts) or max(map(abs, self.cuts)) > MAX_VALUE):
            raise ValueError(f"`cuts` must rise, within ±{MAX_VALUE:,}")
        return self


def summed_means(measures: Mapping[str, Options]) -> dict[str, MeanMeasure]:
    return {name: each for name, each in measures.items() if isinstance(each, MeanMeasure) and each.is_summed}
