"""Means for two servers: several outcomes under one ε, adjusted for a baseline, with covariates or in bands."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hushcount.base import csource, resources
from hushcount.base.native import C
from hushcount.core.columns import MILLI
from hushcount.core.kinds.kind import Daily, Locked, Traits, Wiring
from hushcount.core.privacy.release import Reading, Release, Scale
from hushcount.core.privacy.shared import MAX_COVARIATES, MAX_OUTCOMES, NORM, Sums
from hushcount.core.quoting import listed
from hushcount.core.section import Section

MAX_SLOPE = 2
_ANY_AGE = 40


class Term(Section):
    """An `hc_term`, in thousandths. An outcome is clipped to `low` and `high`, which for a covariate are an SD out."""

    daily: Daily = Daily(combine="mean")
    low: Reading
    high: Reading
    usual: Reading = 0
    slope: int = Field(0, ge=0, le=MAX_SLOPE * MILLI)

    @property
    def middle(self) -> float:
        """In the column's unit, like `reach`."""
        return (self.low + self.high) / 2 / MILLI

    @property
    def reach(self) -> float:
        return (self.high - self.low) / 2 / MILLI

    @property
    def scale(self) -> Scale:
        """An outcome's, with levels as fine as a block's."""
        return Scale(low=self.low, high=self.high, levels=2 * NORM + 1, rounding="random", bins=1)

    def c_fields(self, source: str) -> csource.Value:
        fields = self.model_dump(include={"low", "high", "usual"}) | {"slope": self.slope * C.HC_BLOCK_ONE // MILLI}
        return fields | {"column": self.daily.c_fields, "source": f"HC_FROM_{source.upper()}"}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError("a range is empty or reversed, or an SD is 0")
        return self


class LockedSums(Locked):
    """Its columns are the outcomes', then the covariates', and then any that its bands are of."""

    kind: Literal["sums"]
    release: Release
    outcomes: tuple[Term, ...] = Field(min_length=1, max_length=MAX_OUTCOMES, description="another range or adjustment")
    covariates: tuple[Term, ...] = Field((), max_length=MAX_COVARIATES, description="other covariates")
    age: Term | None = Field(None, description="other covariates")
    sex: bool = Field(False, description="other covariates")
    by: Daily | None = Field(None, description="another rule for valid days")

    @property
    def mechanism(self) -> Sums:
        assert self.release.sums is not None
        return self.release.sums

    @property
    def of_wearer(self) -> dict[str, Term]:
        return ({"age": self.age} if self.age else {}) | ({"sex": Term(low=0, high=MILLI)} if self.sex else {})

    @property
    def named_outcomes(self) -> dict[str, Term]:
        return dict(zip(self.columns, self.outcomes, strict=False))

    @property
    def named_covariates(self) -> dict[str, Term]:
        """In the order of a block."""
        return dict(zip(self.columns[len(self.outcomes) :], self.covariates, strict=False)) | self.of_wearer

    @property
    def traits(self) -> Traits:
        days, means = self.release.baseline_days, f"your mean {listed(self.named_outcomes)}"
        return Traits(
            subject=f"the change in {means} from your own first {days} days" if days else means,
            quantity=self.quantity(self.columns[0]),
            value="reading",
            daily=self.outcomes[0].daily,
            peer=(C.HC_SEX_FEMALE, _ANY_AGE) if self.of_wearer else None,
            of_wearer=tuple(self.of_wearer) or Traits.of_wearer,
        )

    def quantity(self, outcome: str) -> str:
        term = self.named_outcomes[outcome]
        if self.release.baseline_days:
            return "adjusted " * (term.slope != MILLI) + f"change in {outcome}"
        return outcome + f" less {term.usual / MILLI:,.10g}" * bool(term.usual)

    @property
    def reported(self) -> dict[str, Daily]:
        return {name: term.daily for name, term in self.named_outcomes.items()}

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return *(term.daily for term in (*self.outcomes, *self.covariates)), *filter(None, [self.by])

    @property
    def bands_by(self) -> tuple[str | None, ...]:
        return ("column",) if self.by else super().bands_by

    def wiring(self, symbol: str) -> Wiring:
        terms = [term.c_fields("column") for term in (*self.outcomes, *self.covariates)]
        terms += [term.c_fields(source) for source, term in self.of_wearer.items()]
        settings: csource.Value = {
            "terms": csource.Table("hc_term", f"{symbol}_terms", terms),
            "by": csource.Table("hc_column", f"{symbol}_by", self.by.c_fields) if self.by else None,
            "shape": self.mechanism.shape,
            "outcomes": len(self.outcomes),
            "columns": len(self.columns),
        }
        return Wiring(
            files=resources.runtime_files("hc_sums", "hc_block", "hc_bands", "hc_rank"),
            add_row="hc_sums_add_row",
            end_day="hc_sums_end_day",
            settings=csource.Table("hc_sums", f"{symbol}_sums", settings),
            state_bytes=len(self.columns) * C.sizeof("hc_sums_column") + 4 + 4 * C.HC_QUEUE_LENGTH * (len(terms) + 1),
            code_bytes=1900,
            table_bytes=48 + len(terms) * C.sizeof("hc_term"),
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        # The C finds columns and writes numbers by these counts.
        mechanism, covariates = self.release.sums, len(self.covariates) + len(self.of_wearer)
        counts = mechanism and (mechanism.outcomes, mechanism.covariates, len(self.columns))
        named = len(self.named_outcomes), len(self.named_covariates)
        if counts != (len(self.outcomes), covariates, len(self.day_rules)) or named != (len(self.outcomes), covariates):
            raise ValueError("its columns, terms and mechanism do not match")
        if not self.release.baseline_days and any(term.slope for term in self.outcomes):
            raise ValueError("a slope needs a baseline")
        return self


def summed(measure: Locked) -> LockedSums | None:
    return measure if isinstance(measure, LockedSums) else None
