"""The keys of a measure of kind `rank`. docs/ranking.md explains them."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from hushcount.core.columns import MILLI, column
from hushcount.core.kinds.ranking import MAX_AGE_BANDS, MAX_RANK_BINS, Age, Aggregate, Inputs, Ranking, Scenario
from hushcount.core.section import FileName, Label, Range, Section
from hushcount.study.privacy.choose import Epsilon

MIN_PEOPLE = 50


class RankOptions(Section):
    column: Label
    cohort: FileName | None = None  # relative to the study file
    learn_epsilon: Epsilon | None = None  # in place of a cohort, for one report of the study's first week
    range: Range | None = None
    combine: Literal["sum", "mean"] | None = None  # several readings on one day
    max_jump: float | None = Field(None, gt=0, strict=True)  # from one day of the cohort to the next
    bins: int = Field(10, ge=2, le=MAX_RANK_BINS, strict=True)
    aggregate: Aggregate = "mean"
    horizon_days: Literal[7, 28] = 7
    age_bands: tuple[Age, ...] = Field((18, 31, 41, 51, 61), min_length=1, max_length=MAX_AGE_BANDS)  # first ages
    pooled: bool = False  # one scenario for everyone
    scenarios: tuple[Label, ...] | None = Field(None, min_length=1, max_length=2 * MAX_AGE_BANDS)
    min_people: int = Field(MIN_PEOPLE, ge=MIN_PEOPLE, strict=True)
    method: Literal["network", "cuts"] = "network"
    recipe: Literal["tuned", "paper"] = "tuned"
    compress: bool | None = None  # the tuned recipe prunes unless told not to

    @property
    def ends(self) -> tuple[float, float]:
        """A plausible day."""
        ends = self.range or column(self.column).plausible
        assert ends is not None
        return ends

    @property
    def adds_up(self) -> bool:
        return (self.combine or column(self.column).combine) == "sum"

    @property
    def largest_jump(self) -> float | None:
        return self.max_jump or column(self.column).largest_jump

    @property
    def prunes(self) -> bool:
        return self.method == "network" and self.recipe == "tuned" and self.compress is not False

    @property
    def chosen(self) -> list[tuple[str, int]]:
        """A sex and an age inside each scenario that `scenarios` names."""
        found = [re.fullmatch(r"([FM]) ?([0-9]{1,3})(?:[-–][0-9]+|\+)?", name) for name in self.scenarios or ()]
        if not all(found):
            raise ValueError('`scenarios` takes a sex and an age or band, such as ["F 31-40", "M 61+"]')
        return [(match[1], int(match[2])) for match in found if match]

    def ranking(self, scenarios: Sequence[Scenario], inputs: Inputs = "carried") -> Ranking:
        low, high = (round(end * MILLI) for end in self.ends)
        keys = {"low": low, "high": high, "bins": self.bins, "adds_up": self.adds_up, "aggregate": self.aggregate}
        return Ranking.model_validate(keys | {"inputs": inputs, "scenarios": scenarios})

    @model_validator(mode="after")
    def _check_rank(self) -> Self:
        if (self.cohort is None) == (self.learn_epsilon is None):
            raise ValueError("a rank needs either a `cohort` table, or `learn_epsilon` to learn from donors' reports")
        if self.learn_epsilon and (self.aggregate != "mean" or self.horizon_days != 7):
            raise ValueError("only ranks of a week's mean can be learnt; remove `aggregate` and `horizon_days`")
        if self.column in ("person", "date", "time", "sex", "age"):
            raise ValueError(f"`{self.column}` is not a reading; name a column such as steps")
        if self.range is None and column(self.column).plausible is None:
            raise ValueError(f"column {self.column!r} has no built-in range; add `range = [low, high]`")
        if any(younger >= older for younger, older in pairwise(self.age_bands)):
            raise ValueError("`age_bands` lists the first age of each band, rising, such as [18, 40, 60]")
        if self.chosen and self.pooled:
            raise ValueError("`pooled` leaves one scenario for everyone; remove it or `scenarios`")
        if self.recipe == "paper" and self.method == "cuts":
            raise ValueError('method = "cuts" trains no network; remove it or `recipe`')
        if self.recipe == "paper" and self.compress:
            raise ValueError("the paper's recipe is for comparison and is not pruned; remove `compress`")
        return self
