"""What a study will be able to say, before anyone enrols."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.printing import Shown, Summary
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import MICRO, format_epsilon
from hushcount.core.statement import statement
from hushcount.study.estimate.ratio import Z
from hushcount.study.locking import draft, written
from hushcount.study.plan.advice import objection
from hushcount.study.plan.margins import MAX_DONORS, Design, Forecast, Margins
from hushcount.study.privacy.choose import HelperOptions
from hushcount.study.schema import Study
from hushcount.study.servers.store import reported_to
from hushcount.study.typical import Typical

if TYPE_CHECKING:
    import polars as pl

USUAL_DONORS = 10_000
SHUFFLE_DELTA = 1e-6
_ANY_HELPER = HelperOptions(url="https://helper.example")


@dataclass(frozen=True)
class MeasurePlan:
    measure: str
    quantity: str
    mechanism: str
    epsilon: float  # of one report
    shuffled_epsilon: float | None  # of one report, were there a shuffler
    periods: int
    most_reports: int  # by one donor
    has_mean: bool
    has_shares: bool
    assumed: Typical | None
    margins: Margins
    group_margins: Margins | None  # of the smallest group
    difference_margin: float | None  # between the smallest of the others and the first
    effect: float | None  # that was asked for: a difference between groups, or with none of the mean from a known value
    power: float | None
    donors_needed: int | None  # for the margin, or the effect and power, asked for
    out_of_reach: bool  # no number of donors on earth would give that margin
    objection: str | None  # why it cannot answer, and what would
    band_margin: float | None  # of the mean in one hidden band
    band_donors: int | None  # for that to be the margin asked for, or else a quarter of the SD between people
    alarm_size: float | None  # the shift in one group and period that would most likely raise an alarm
    alarm_from: str | None  # the date from which that holds, if the measure is watched at all
    is_share: bool  # Its mean is the share of donors with a flag.
    other_way: float | None  # the margin of the answer with a helper if it has none, and without if it has


@dataclass(frozen=True, repr=False)
class Plan(Shown):
    donors: int
    with_data: float
    epsilon_spent: float  # the most, by one donor over the whole study
    epsilon_total: float
    measures: list[MeasurePlan]
    statement: list[str]
    epsilon_spent_before: float  # the most, under earlier locks of a study that is under way
    allocation: tuple[float, ...]
    wanted_power: float

    @property
    def objections(self) -> list[str]:
        return [measure.objection for measure in self.measures if measure.objection]

    def to_frame(self) -> pl.DataFrame:
        """A row for each measure."""
        import polars as pl

        nested = ("assumed", "margins", "group_margins")
        rows = [
            {k: v for k, v in vars(m).items() if k not in nested}
            | {"reports": m.margins.reports, "mean_margin": m.margins.mean, "share_margin": m.margins.share}
            for m in self.measures
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def summary(self) -> Summary:
        from hushcount.study.plan.text import forecast_paragraphs, margins_table

        return Summary(forecast_paragraphs(self), [margins_table(self)])


def plan(
    study: Study | Lock,
    donors: int = USUAL_DONORS,
    *,
    mean_margins: Mapping[str, float] | None = None,
    share_margins: Mapping[str, float] | None = None,
    with_data: float = 1.0,
    expected: Mapping[str, Typical] | None = None,
    effects: Mapping[str, float] | None = None,
    power: float = 0.8,
    allocation: Sequence[float] | None = None,
    real: Lock | None = None,
) -> Plan:
    """The margins for so many donors, and the donors needed for the margins given by measure. No table is read.

    `with_data` is the share of donors who have readings in a period, and `expected` what their values look like.
    `allocation` has the groups' relative sizes. `real` is the lock that will ship, if that is made but not written.
    """
    real = real or written(study)
    lock = real or draft_of(study)
    mean_margins, share_margins, expected, effects = (
        mean_margins or {},
        share_margins or {},
        expected or {},
        effects or {},
    )
    if not 1 <= donors <= MAX_DONORS:
        raise HushcountError(f"a plan is for 1 to {MAX_DONORS:,} donors; ask for that many")
    if not 0 < with_data <= 1:
        raise HushcountError("the share of donors with data is above 0 and at most 1; write half as 0.5")
    if not all(0 < margin < math.inf for margin in (*mean_margins.values(), *share_margins.values())):
        raise HushcountError("a margin is a number above 0; give one")
    if not all(math.isfinite(guess.mean) and 0 <= guess.spread < math.inf for guess in expected.values()):
        raise HushcountError("what is expected is a mean and a spread of 0 or more; write them like 72,10")
    for name in (*mean_margins, *share_margins, *expected, *effects):
        if name not in lock.releases:
            raise HushcountError(f"the study releases no measure {name!r}; choose from {', '.join(lock.releases)}")
    if not all(effect and math.isfinite(effect) for effect in effects.values()) or not 0.5 <= power < 1:
        raise HushcountError("an effect is a number other than 0, and power a share from 0.5 to under 1, such as 0.8")
    sizes = allocation or [1] * len(lock.groups)
    if len(sizes) != len(lock.groups) or not all(0 < size < math.inf for size in sizes):
        raise HushcountError(f"the allocation needs a size above 0 for each of the study's {len(lock.groups)} groups")
    design = Design(with_data, tuple(size / sum(sizes) for size in sizes))
    measures = [
        _plan_measure(
            Forecast(lock, name, design, expected.get(name)),
            _other_way(study, lock, name, design, expected.get(name)),
            donors,
            mean_margins.get(name),
            share_margins.get(name),
            effects.get(name),
            power,
        )
        for name in lock.releases
    ]
    before = lock.spent.epsilon_millionths if lock.spent else 0
    in_all = lock.spent_by(lock.end) if lock.end else 0
    spent, total = _stated(in_all), _stated(lock.epsilon_total_millionths)
    told = statement(lock, is_draft=not real and any(measure.traits.trained for measure in lock.measures.values()))
    return Plan(donors, with_data, spent, total, measures, told, _stated(before), design.allocation, power)


def _other_way(study: Study | Lock, lock: Lock, name: str, design: Design, expected: Typical | None) -> Forecast | None:
    """The measure with a helper if it has none, and without if it has, where that can be."""
    if not isinstance(study, Study):
        return None
    options = study.measures[name].with_helper(None if study.helper else _ANY_HELPER)
    try:
        measures = lock.measures | {name: options.lock(name, study.context(), draft=True)}
        other = lock.changed(helper=_ANY_HELPER.url, measures=measures)
        return Forecast(other, name, design, expected) if (name in other.shared) != (name in lock.shared) else None
    except (HushcountError, ValidationError):
        return None


def draft_of(study: Study | Lock, trained: bool = False) -> Lock:
    return draft(study, reported_to(study.store), trained) if isinstance(study, Study) else study


def shuffled_epsilon(epsilon: float, reports: int) -> float | None:
    """A conservative form of the bound of Feldman, McMillan and Talwar (2021), where it holds and gains anything."""
    odds, log_term = math.exp(epsilon), math.log(4 / SHUFFLE_DELTA)
    if odds > reports / (16 * log_term):
        return None
    bound = math.log1p((1 - 1 / odds) * 8 * (math.sqrt(odds * log_term / reports) + odds / reports))
    return _stated(math.ceil(bound * MICRO)) if bound < epsilon else None


def _stated(micro: int) -> float:
    return float(format_epsilon(micro))


def _plan_measure(
    forecast: Forecast,
    other: Forecast | None,
    donors: int,
    mean_margin: float | None,
    share_margin: float | None,
    effect: float | None,
    power: float,
) -> MeasurePlan:
    question, allocation = forecast.question, forecast.design.allocation
    mechanism, turns = question.release.mechanism, question.lock.turns[question.name]
    effect = effect if question.has_mean else None
    needed = []
    if mean_margin and question.has_mean:
        needed.append(forecast.donors_for(lambda count: forecast.margins(count).mean, mean_margin))
    if share_margin and question.counts_bins:
        needed.append(forecast.donors_for(lambda count: forecast.margins(count).share, share_margin))
    if effect:
        wanted = forecast.after_clipping(effect) * Z / (Z + NormalDist().inv_cdf(power))
        needed.append(forecast.donors_for(forecast.answer_margin, wanted))
    out_of_reach = any(count > MAX_DONORS for count in needed)
    margins, epsilon = forecast.margins(donors), _stated(mechanism.charge)
    # A group is sent in the clear and a memoised response is reused, so the crowd would not hide those.
    in_one_crowd = not (allocation or question.release.memoised or question.release.shared)
    watched = forecast.alarm_period
    return MeasurePlan(
        measure=question.name,
        quantity=question.quantity,
        mechanism=mechanism.name,
        epsilon=epsilon,
        shuffled_epsilon=shuffled_epsilon(epsilon, margins.reports) if in_one_crowd else None,
        periods=len(turns.periods),
        most_reports=turns.most_reports,
        has_mean=question.has_mean,
        has_shares=question.counts_bins,
        assumed=forecast.assumed,
        margins=margins,
        group_margins=forecast.group_margins(donors) if allocation else None,
        difference_margin=forecast.answer_margin(donors) if forecast.compares_groups else None,
        effect=effect,
        power=forecast.power(donors, effect) if effect else None,
        donors_needed=None if out_of_reach else max(needed, default=None),
        out_of_reach=out_of_reach,
        objection=objection(forecast, donors, effect),
        band_margin=forecast.band_margin(donors) if question.bands else None,
        band_donors=forecast.donors_for(forecast.band_margin, mean_margin or forecast.spread / 4)
        if question.bands
        else None,
        alarm_size=forecast.alarm_size(donors),
        alarm_from=None if watched is None else question.lock.calendar.start(question.name, watched).isoformat(),
        is_share=question.value == "flag",
        other_way=other.answer_margin(donors) if other and question.has_mean else None,
    )
