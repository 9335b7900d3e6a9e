"""One measure's forecast. A margin is half of the interval that `estimate` would give for the expected counters."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import MICRO
from hushcount.study.estimate import alarms
from hushcount.study.estimate.ratio import Floats, Z, difference
from hushcount.study.estimate.results import Estimand, Estimate, estimands_of
from hushcount.study.estimate.sums import Fit, SumsDecoder, regression
from hushcount.study.estimate.text import TOO_FEW, decimals
from hushcount.study.locking import draft
from hushcount.study.privacy import counting
from hushcount.study.schema import Study
from hushcount.study.typical import STRINGS, Typical, typical_shares

MAX_DONORS = 10**10
# In SDs between people. With a wider margin even a large effect, in Cohen's terms, would be missed more often than not.
_USELESS_MARGIN = 0.8
_USEFUL_MARGIN = 0.35  # A medium effect, of 0.5, is then found four times in five.
_MIN_POWER = 0.5
_ROUNDS = 5
_SPARE = 2 / 3  # of the donors must be enough for a regression, since real sums have noise and expected ones do not
_FALL = 1.5  # how fast unsteady wearers' share falls, where steady ones' rises by 1


@dataclass(frozen=True)
class Design:
    """What a plan assumes, and what it is asked for. The mappings are by an outcome's label."""

    donors: int
    with_data: float  # the share of donors who have readings in a period
    allocation: Sequence[float]  # the groups' relative sizes
    expected: Mapping[str, tuple[float, float]]  # the mean and SD of donors' values
    mean_margins: Mapping[str, float]
    share_margins: Mapping[str, float]
    effects: Mapping[str, float]
    power: float

    def checked(self, lock: Lock) -> Design:
        """With each group's share of donors as its `allocation`. A measure or a column may have stood for a label."""
        if not 1 <= self.donors <= MAX_DONORS:
            raise HushcountError(f"a plan is for 1 to {MAX_DONORS:,} donors; ask for that many")
        if not 0 < self.with_data <= 1:
            raise HushcountError("the share of donors with data is above 0 and at most 1; write half as 0.5")
        if not all(0 < margin < math.inf for margin in (*self.mean_margins.values(), *self.share_margins.values())):
            raise HushcountError("a margin is a number above 0; give one")
        if not all(math.isfinite(mean) and 0 <= spread < math.inf for mean, spread in self.expected.values()):
            raise HushcountError("what is expected is a mean and a spread of 0 or more; write them like 72,10")
        outcomes = planned(lock)
        labels = {
            key: e.label
            for at in ("outcome", "name", "label")
            for e in reversed(outcomes.values())
            for key in [getattr(e, at)]
        }
        by_name = {key: getattr(self, key) for key in ("mean_margins", "share_margins", "expected", "effects")}
        for name in {name for given in by_name.values() for name in given} - set(labels):
            raise HushcountError(f"the study releases no measure {name!r}; choose from {', '.join(outcomes)}")
        by_label: dict[str, Any] = {key: {labels[name]: x for name, x in own.items()} for key, own in by_name.items()}
        if not all(effect and math.isfinite(effect) for effect in self.effects.values()) or not 0.5 <= self.power < 1:
            raise HushcountError("an effect is a number other than 0, and power from 0.5 to under 1, such as 0.8")
        sizes = self.allocation or [1] * len(lock.groups)
        if len(sizes) != len(lock.groups) or not all(0 < size < math.inf for size in sizes):
            raise HushcountError(f"the allocation needs a size above 0 for each of the {len(lock.groups)} groups")
        return replace(self, allocation=tuple(size / sum(sizes) for size in sizes), **by_label)


def planned(lock: Lock) -> dict[str, Estimand]:
    return estimands_of(lock, {name: list(STRINGS) for name, measure in lock.measures.items() if measure.reads_text})


@dataclass(frozen=True)
class Margins:
    """Half the width of one period's 95% interval. None where there is no such figure, or too few donors."""

    reports: int
    mean: float | None  # in the column's unit
    share: float | None  # of the bin with the widest interval


class Forecast:
    def __init__(self, estimand: Estimand, design: Design) -> None:
        self.estimand, name, expected = estimand, estimand.label, design.expected.get(estimand.label)
        if estimand.decoder is None:
            raise HushcountError(f"{name!r} could not be estimated: {estimand.undecodable}")
        self.design, self.compares_groups = design, len(design.allocation) > 1
        self.assumed, shares = self._typical_shares(Typical(*expected) if expected else None)
        self._decoder, self._shares = estimand.decoder, np.append(shares * design.with_data, 1 - design.with_data)
        values = counting.level_values(estimand.scale) if estimand.scale else 0 * shares
        self.low, self._values = float(values[0]), values
        self.spread = self.assumed.spread if self.assumed else float(shares @ (values - shares @ values) ** 2) ** 0.5

    def _typical_shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        return typical_shares(self.estimand.lock.measures[self.estimand.name], expected, self.estimand.outcome)

    def coefficient_margins(self, donors: float) -> dict[str, float] | None:
        """By covariate. None if the noise might well hide how they vary, so that `estimate` would refuse."""
        fewer, fit = (self._fit(count) for count in (donors * _SPARE, donors))
        if isinstance(fewer, int) or isinstance(fit, int):
            return None
        terms, (low, high) = self.estimand.covariates, self.estimand.ends
        errors = np.sqrt(fit.covariance.diagonal()[len(fit.groups) :]).tolist()
        return {
            name: Z * error * (high - low) / 2 / term.reach
            for (name, term), error in zip(terms.items(), errors, strict=True)
        }

    def _fit(self, donors: float) -> Fit | int:
        assert isinstance(self._decoder, SumsDecoder)
        return regression(
            self._decoder, [self._estimate(donors * share).counts for share in self.design.allocation or [1]]
        )

    def margins(self, donors: float, in_one_group: bool = False) -> Margins:
        """For everyone, or for the smallest group."""
        estimate = self._estimate(donors * min(self.design.allocation)) if in_one_group else self._everyone(donors)
        shares = (estimate.unbiased_shares or [])[: len(STRINGS) if self.estimand.scale is None else None]
        mean = estimate.unbiased_mean.margin if estimate.unbiased_mean else None
        return Margins(estimate.reports, mean, max((share.margin for share in shares), default=None))

    def band_margin(self, donors: float) -> float | None:
        """Of the mean in one of the bands that a report hides, if those are of one size."""
        return mean.margin if (mean := self._everyone(donors).bands[0].unbiased_mean) else None

    @property
    def alarm_period(self) -> int | None:
        """The one that `alarm_size` is for. Later ones have more to be set against and less settling, so need less."""
        periods = self.estimand.lock.periods_of[self.estimand.name]
        whole = [period for period in periods.reported if periods.length(period) == periods.every_days]
        earlier = 0 if self.estimand.is_change else (alarms.MIN_PERIODS - 1) * alarms.stride(self.estimand)
        return whole[: earlier + 1][-1] if alarms.is_watched(self.estimand) else None

    def alarm_size(self, donors: float) -> float | None:
        """The shift in the smallest group's mean that raises an alarm four times in five, if any does.

        It must outweigh the noise, the settling that an alarm allows for, and any fall that settling brings instead.
        """
        if (period := self.alarm_period) is None:
            return None
        donors *= min(self.design.allocation or [1])
        well, earlier = replace(self._estimate(donors), period=period), alarms.Usual()
        first, stride = self.estimand.lock.periods(self.estimand.name).start, alarms.stride(self.estimand)
        for each in range(first + (period - first) % stride, period, stride):
            earlier.add(replace(well, period=each))
        if not well.unbiased_mean:
            return None
        z, ill, is_flag = alarms.threshold(well, alarms.FALSE_ALARMS), well, self.estimand.value == "flag"
        moves = self.assumed if isinstance(self._decoder, SumsDecoder) else None
        for _ in range(
            _ROUNDS if is_flag or moves else 1
        ):  # The noise of a share, or of a block's mean, grows with it.
            look = alarms.look_at(ill, earlier, alarms.FALSE_ALARMS)
            if look.excess is None:
                return None
            size = look.noise * (1 + NormalDist().inv_cdf(0.8) / z) + (1 + _FALL) * look.settling
            if is_flag:
                if (moved := size * self.design.with_data) > self._shares[0]:
                    return None
                ill = replace(self._estimate(donors, shares=self._shares + np.array([-moved, moved, 0])), period=period)
            elif moves:
                shares = self._typical_shares(Typical(moves.mean + size, moves.spread))[1] * self.design.with_data
                ill = replace(self._estimate(donors, shares=np.append(shares, self._shares[-1])), period=period)
        return size

    def _everyone(self, donors: float) -> Estimate:
        return self._estimate(donors, len(self.design.allocation) or 1)

    def answer_margin(self, donors: float) -> float | None:
        """Of the smallest group's difference from the first, or with no groups to compare, of the mean."""
        if not self.compares_groups:
            return self.margins(donors).mean
        first, *others = self.design.allocation
        smallest, reference = (self._estimate(donors * share).unbiased_mean for share in (min(others), first))
        found = difference(smallest, reference)
        return found.margin if found else None

    def power(self, donors: float, effect: float) -> float:
        """The chance that the 95% interval leaves out zero, on the effect's side."""
        margin = self.answer_margin(donors)
        return 0 if margin is None else NormalDist().cdf(self.after_clipping(effect) * Z / max(margin, 1e-300) - Z)

    def after_clipping(self, effect: float) -> float:
        """How far the mean moves if everyone's value moves by `effect`, since the range holds some of them back."""
        if self.assumed is None:
            return abs(effect)
        moved = Typical(self.assumed.mean + effect, self.assumed.spread)
        return abs(float((self._typical_shares(moved)[1] - self._typical_shares(self.assumed)[1]) @ self._values))

    def _estimate(self, donors: float, pools: int = 1, shares: Floats | None = None) -> Estimate:
        reports = round(donors * self.estimand.lock.turns[self.estimand.name].share)
        counts = self._decoder.expected_counts(self._shares if shares is None else shares, reports, pools)
        return Estimate(self.estimand, 0, None, counts)


def donors_for(margin: Callable[[int], float | None], wanted: float) -> int:
    """The fewest that give that margin, or over MAX_DONORS if no number does."""
    return bisect.bisect_left(range(MAX_DONORS + 1), True, key=lambda n: (m := margin(n)) is not None and m <= wanted)


def objection(forecast: Forecast, effect: float | None) -> str | None:
    """Why the design cannot answer anything, if so, and what would."""
    estimand, typical, donors = forecast.estimand, forecast.assumed, forecast.design.donors
    if not estimand.has_mean:
        return (
            None if forecast.margins(donors).share else f"With {donors:,} donors {estimand.label!r} gives no figures."
        )
    if estimand.covariates and not forecast.coefficient_margins(donors):
        needed = donors_for(lambda count: 0 if forecast.coefficient_margins(count) else None, 0)
        return (
            f"With {donors:,} donors the regression of {estimand.label!r} would be refused. It needs {needed:,} "
            "donors, or else fewer covariates or a higher epsilon."
        )
    margin, spread = forecast.answer_margin(donors), forecast.spread
    what = "a difference between groups" if forecast.compares_groups else "its mean"
    if effect and forecast.power(donors, effect) < _MIN_POWER:
        text = f"With {donors:,} donors {estimand.label!r} would miss an effect of {effect:,g} more often than not."
        wanted = forecast.after_clipping(effect) / 2.8
    elif not effect and spread and (margin is None or margin > _USELESS_MARGIN * spread):
        known = f"is known to {margin_text(margin)}" if margin else "cannot be estimated"
        text = (
            f"With {donors:,} donors {estimand.label!r} cannot answer anything: {what} {known}, and people differ by "
            f"an SD of {spread:,.{decimals(spread)}f}."
        )
        wanted = _USEFUL_MARGIN * spread / 1.96
    else:
        return None

    remedies = []
    if typical and estimand.value == "reading" and estimand.label == estimand.name and not estimand.covariates:
        remedies += _other_designs(forecast, donors, typical, margin or math.inf)
    needed = donors_for(forecast.answer_margin, 1.96 * wanted)
    if needed <= MAX_DONORS:
        remedies.append(f"As it stands, {needed:,} donors would give {margin_text(1.96 * wanted)}.")
    return " ".join([text, *remedies])


def _other_designs(forecast: Forecast, donors: int, typical: Typical, margin: float) -> list[str]:
    """One report that spends all of this measure's budget, of the value or of its change."""
    lock = forecast.estimand.lock
    epsilon = min(max(lock.epsilon_total_millionths / len(lock.releases) // 10_000 * 10_000 / MICRO, 0.01), 100)
    options: list[tuple[str, Typical, dict[str, int]]] = [('kind = "mean"', typical, {})]
    if forecast.compares_groups and not forecast.estimand.is_change:
        change = Typical.of_change(forecast.estimand.outcome, typical)
        options.append(("its change with `baseline_days`", change, {"baseline_days": 1}))
    found = []
    for words, expected, keys in options:
        digits = 1 - math.floor(math.log10(max(3 * expected.spread, 1)))
        low, high = (round(expected.mean + side * max(3 * expected.spread, 1), min(digits, 0)) for side in (-1, 1))
        low = low if keys or forecast.estimand.is_change else max(low, min(forecast.low, 0))
        low, high = max(low, -2e6), min(high, 2e6)
        measure = {"kind": "mean", "column": "x", "range": [low, high], "every_days": 1, "epsilon": epsilon} | keys
        outline = {"format": 1, "name": "x", "start": lock.start, "days": 1 + len(keys), "epsilon_total": epsilon}
        outline["helper"] = lock.helper and {"url": lock.helper}
        other = draft(Study.model_validate(outline | {"groups": lock.groups, "measure": {"x": measure}}))
        design = replace(forecast.design, expected={"x": (expected.mean, expected.spread)})
        better = Forecast(Estimand(other, "x"), design).answer_margin(donors)
        if better and better < 0.8 * margin:
            settings = f"range = [{low:.0f}, {high:.0f}] and epsilon = {epsilon:g}"
            found.append(f"One report of {words}, with {settings}, would give {margin_text(better)}.")
            margin = better
    return found


def margin_text(margin: float | None) -> str:
    return TOO_FEW if margin is None else f"±{margin:,.{decimals(margin)}f}"
