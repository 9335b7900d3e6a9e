"""A margin is half of the interval that `estimate` would give for the counters that the donors add on average."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from hushcount.analysis.estimate import alarms
from hushcount.analysis.estimate.linear import Floats
from hushcount.analysis.estimate.ratio import Z, difference
from hushcount.analysis.estimate.results import Estimate, Question
from hushcount.base.errors import HushcountError
from hushcount.measures.typical import STRINGS, Typical
from hushcount.study.lock import Lock

MAX_DONORS = 10**10
_ROUNDS = 5
_FALL = 1.5  # how fast unsteady wearers' share falls, where steady ones' rises by 1


@dataclass(frozen=True)
class Design:
    with_data: float  # the share of donors who have readings in a period
    allocation: tuple[float, ...]  # the share of donors in each group


@dataclass(frozen=True)
class Margins:
    """Half the width of one period's 95% interval. None where there is no such figure, or too few donors."""

    reports: int
    mean: float | None  # in the column's unit
    share: float | None  # of the bin with the widest interval


class Forecast:
    def __init__(self, lock: Lock, name: str, design: Design, expected: Typical | None) -> None:
        measure = lock.measures[name]
        self.question = question = Question(lock, name, list(STRINGS) if measure.reads_text else ())
        if question.decoder is None:
            raise HushcountError(f"{name!r} could not be estimated: {question.obstacle}")
        self.design, self.compares_groups = design, len(design.allocation) > 1
        self.assumed, shares = measure.typical_shares(expected)
        self._decoder, self._shares = question.decoder, np.append(shares * design.with_data, 1 - design.with_data)
        values = question.scale.level_values() if question.scale else 0 * shares
        self.low, self._values = float(values[0]), values
        self.spread = self.assumed.spread if self.assumed else float(shares @ (values - shares @ values) ** 2) ** 0.5

    def margins(self, donors: float) -> Margins:
        return self._margins_of(self._everyone(donors))

    def group_margins(self, donors: float) -> Margins:
        """Of the smallest group."""
        return self._margins_of(self._estimate(donors * min(self.design.allocation)))

    def band_margin(self, donors: float) -> float | None:
        """Of the mean in one of the bands that a report hides, if those are of one size."""
        return self._margins_of(self._everyone(donors).bands[0]).mean

    @property
    def alarm_period(self) -> int | None:
        """The one that `alarm_size` is for. Later ones have more to be set against and less settling, so need less."""
        calendar = self.question.lock.calendars[self.question.name]
        whole = [period for period in calendar.periods if calendar.length(period) == calendar.every_days]
        earlier = 0 if self.question.is_change else (alarms.MIN_PERIODS - 1) * alarms.stride(self.question)
        return whole[: earlier + 1][-1] if alarms.is_watched(self.question) else None

    def alarm_size(self, donors: float) -> float | None:
        """The shift in the smallest group's mean that raises an alarm four times in five, if any does.

        It must outweigh the noise, the settling that an alarm allows for, and any fall that settling brings instead.
        """
        if (period := self.alarm_period) is None:
            return None
        donors *= min(self.design.allocation or [1])
        well, earlier = replace(self._estimate(donors), period=period), alarms.Usual()
        first, stride = self.question.lock.periods(self.question.name).start, alarms.stride(self.question)
        for each in range(first + (period - first) % stride, period, stride):
            earlier.add(replace(well, period=each))
        if not well.unbiased_mean:
            return None
        z, ill, is_flag = alarms.threshold(well, alarms.FALSE_ALARMS), well, self.question.value == "flag"
        for _ in range(_ROUNDS if is_flag else 1):  # A share's noise changes with it.
            look = alarms.look_at(ill, earlier, alarms.FALSE_ALARMS)
            if look.excess is None:
                return None
            size = look.noise * (1 + NormalDist().inv_cdf(0.8) / z) + (1 + _FALL) * look.settling
            if is_flag:
                if (moved := size * self.design.with_data) > self._shares[0]:
                    return None
                ill = replace(self._estimate(donors, shares=self._shares + np.array([-moved, moved, 0])), period=period)
        return size

    def _everyone(self, donors: float) -> Estimate:
        return self._estimate(donors, len(self.design.allocation) or 1)

    def _margins_of(self, estimate: Estimate) -> Margins:
        shares = (estimate.unbiased_shares or [])[: len(STRINGS) if self.question.scale is None else None]
        mean = estimate.unbiased_mean.margin if estimate.unbiased_mean else None
        return Margins(estimate.reports, mean, max((share.margin for share in shares), default=None))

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
        measure = self.question.lock.measures[self.question.name]
        moved = Typical(self.assumed.mean + effect, self.assumed.spread)
        return abs(float((measure.typical_shares(moved)[1] - measure.typical_shares(self.assumed)[1]) @ self._values))

    @staticmethod
    def donors_for(margin: Callable[[int], float | None], wanted: float) -> int:
        """Over MAX_DONORS if there is no such number."""

        def enough(donors: int) -> bool:
            found = margin(donors)
            return found is not None and found <= wanted

        return bisect.bisect_left(range(MAX_DONORS + 1), True, key=enough)

    def _estimate(self, donors: float, pools: int = 1, shares: Floats | None = None) -> Estimate:
        reports = round(donors * self.question.lock.turns[self.question.name].share)
        counts = self._decoder.expected_counts(self._shares if shares is None else shares, reports, pools)
        return Estimate(self.question, 0, None, counts)
