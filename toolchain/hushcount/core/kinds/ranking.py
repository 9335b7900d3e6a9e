"""The integers that ship for one rank measure. A donor gets them from an untrusted study, so each is bounded."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hushcount.base.native import C
from hushcount.core.section import Section
from hushcount.core.units import MAX_MILLI, MAX_VALUE, MILLI
from hushcount.study.rank.options import MAX_AGE_BANDS, MAX_RANK_BINS, Age, Aggregate

WEEK: int = C.HC_WEEK_DAYS
TOP_LEVEL: int = C.HC_RANK_TOP_LEVEL
MAX_STEP: int = C.HC_RANK_MOST_STEP
AGE_UNKNOWN: int = C.HC_AGE_UNKNOWN
SEX_CODES: dict[str | None, int] = {None: C.HC_SEX_UNKNOWN, "F": C.HC_SEX_FEMALE, "M": C.HC_SEX_MALE}

Reading = Annotated[int, Field(ge=-MAX_VALUE * MILLI, le=MAX_VALUE * MILLI, strict=True)]
Milli = Annotated[int, Field(ge=-MAX_MILLI, le=MAX_MILLI, strict=True)]
Inputs = Literal["plain", "carried", "centred"]


class Peers(Section):
    """Who a scenario covers. With no sex it covers everyone, even those who give neither sex nor age."""

    sex: Literal["F", "M"] | None = None
    age_min: Age = 0
    age_max: Age | None = None

    @property
    def label(self) -> str:
        if self.sex is None:
            return "everyone"
        return f"{self.sex} {self.age_min}" + ("+" if self.age_max is None else f"-{self.age_max}")

    @property
    def ages(self) -> range:
        return range(self.age_min, (C.HC_OLDEST_AGE if self.age_max is None else self.age_max) + 1)

    @model_validator(mode="after")
    def _check_ages(self) -> Self:
        if not self.ages or (self.sex is None and (self.age_min or self.age_max is not None)):
            raise ValueError("a scenario is either everyone, or one sex and a rising range of ages")
        return self


class Scenario(Peers):
    """Cut points and the input grid are in thousandths of the column's unit, as a daily figure."""

    cuts: tuple[Milli, ...] = Field(min_length=1, max_length=MAX_RANK_BINS - 1)
    origin: Milli = 0
    step: int = Field(1, ge=1, le=MAX_STEP, strict=True)
    model: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")  # a SHA-256; without one, the cuts decide

    @model_validator(mode="after")
    def _check_cuts(self) -> Self:
        if any(lower >= higher for lower, higher in pairwise(self.cuts)):
            raise ValueError("cut points must rise")
        return self


class Ranking(Section):
    low: Reading
    high: Reading
    bins: int = Field(ge=2, le=MAX_RANK_BINS, strict=True)
    adds_up: bool = Field(strict=True)
    aggregate: Aggregate = "mean"
    inputs: Inputs = "carried"
    scenarios: tuple[Scenario, ...] = Field(max_length=2 * MAX_AGE_BANDS)  # none until they have been learnt

    @property
    def model_hashes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(scenario.model for scenario in self.scenarios if scenario.model))

    def with_models(self, models: Sequence[str | None]) -> Ranking:
        """The same scenarios, decided by other models, or by their cut points for None."""
        pairs = zip(self.scenarios, models, strict=True)
        scenarios = tuple(scenario.model_copy(update={"model": model}) for scenario, model in pairs)
        return self.model_copy(update={"scenarios": scenarios})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if any(len(scenario.cuts) != self.bins - 1 for scenario in self.scenarios):
            raise ValueError(f"{self.bins} bins need {self.bins - 1} cut points in every scenario")
        for one, other in combinations(self.scenarios, 2):
            if (one.sex == other.sex or not one.sex or not other.sex) and set(one.ages) & set(other.ages):
                raise ValueError(f"scenarios {one.label} and {other.label} overlap")
        return self
