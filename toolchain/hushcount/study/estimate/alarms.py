"""An alarm is a group and period whose mean has left what is usual for it.

Every look that the study will ever take shares one false-alarm rate, so results can be checked after each period. A
change from wearers' baselines is usually 0. Any other mean is set against the group's earlier periods with no alarm.
One that drifts by itself while devices learn their wearers must move further than that can take it.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from hushcount.core.kinds.ranking import WEEK
from hushcount.study.estimate.ratio import Floats, Interval, difference
from hushcount.study.estimate.results import Estimand, Estimate

FALSE_ALARMS = 0.05  # the chance of any at all in a study
MIN_PERIODS = 4


@dataclass(frozen=True)
class Look:
    measure: str  # with its outcome, if it has several
    group: str | None
    start: dt.date
    value: float | None = None
    usual: float | None = None
    excess: Interval | None = None  # over what is usual; the interval holds for all the study's looks together
    settling: float = 0  # the rise that devices' learning of normals can explain. If any, it explains every fall too
    noise: float = 0  # how much more of it could be chance
    height: float | None = None  # the rest of the excess, where 1 or -1 is the alarm's threshold
    alarm: bool = False


def is_watched(estimand: Estimand) -> bool:
    """In a randomised trial, a mean that moves is the treatment at work."""
    return (
        estimand.has_mean
        and not estimand.lock.randomisation
        and len(estimand.lock.periods(estimand.name)) >= MIN_PERIODS
    )


def stride(estimand: Estimand) -> int:
    """How far apart like periods are. Weekends differ, so periods under a week are set against the same weekdays."""
    return WEEK if estimand.release.every_days < WEEK else 1


def threshold(estimate: Estimate, false_alarms: float) -> float:
    """In standard errors. Only a rise counts for a flag, and otherwise a fall too."""
    estimand = estimate.estimand
    lock = estimand.lock
    measures = ((len(lock.periods(name)), lock.measures[name]) for name in lock.releases)
    watched = (count * len(each.reported) for count, each in measures if count >= MIN_PERIODS and not each.reads_text)
    looks = sum(watched) * (len(lock.groups) or 1)
    tail = false_alarms / looks / (1 if estimand.is_share else 2)
    z = NormalDist().inv_cdf(1 - tail)
    if not estimand.release.shared or not estimate.unbiased_mean:
        return z
    # Two servers' Laplace noise passes s standard deviations with chance (1 + s) / 2 × exp(-2s).
    laplace_z = z
    for _ in range(8):
        laplace_z = float(np.log((1 + laplace_z) / (2 * tail)) / 2)
    noiseless = replace(estimate, counts=estimate.counts * (np.arange(len(estimate.counts)) != 1)).unbiased_mean
    of_servers = 1 - (noiseless.margin / estimate.unbiased_mean.margin) ** 2 if noiseless else 1
    return z + max(laplace_z - z, 0) * max(of_servers, 0)


class Usual:
    """A group's periods with no alarm. They are kept as running totals, so that any number of the latest can be had."""

    def __init__(self) -> None:
        self._first: Estimate | None = None  # Wearers' normals are taken to be new then.
        self._totals: list[Floats] = []  # by period, the counters of those before it; a last entry has all
        self._reports, self._settled = np.zeros(1), np.zeros(1)  # likewise; the second is weighted by the first

    def add(self, estimate: Estimate) -> None:
        if self._first is None:
            self._first, self._totals = estimate, [0 * estimate.counts]
        self._totals.append(self._totals[-1] + estimate.counts)
        self._reports = np.append(self._reports, self._reports[-1] + estimate.reports)
        self._settled = np.append(self._settled, self._settled[-1] + estimate.reports * estimate.settled(self._first))

    def before(self, estimate: Estimate, z: float, noise: float) -> tuple[Interval | None, float]:
        """The mean to set a period against, and how far settling can have moved it since.

        More periods have less noise, and the latest less settling. So it takes those that show the smallest outbreak.
        """
        if estimate.estimand.is_change:
            return Interval(0, 0, 0), 0
        if self._first is None:
            return None, 0
        reports = self._reports[-1] - self._reports[:-1]
        settling = estimate.settled(self._first) - (self._settled[-1] - self._settled[:-1]) / reports
        since = np.argmin(noise * np.sqrt(1 + estimate.reports / reports) + 2 * settling)
        return replace(estimate, counts=self._totals[-1] - self._totals[since]).mean_within(z), float(settling[since])


def look_at(estimate: Estimate, earlier: Usual, false_alarms: float) -> Look:
    estimand, z = estimate.estimand, threshold(estimate, false_alarms)
    blank, mean = Look(estimand.label, estimate.group, estimate.start), estimate.mean_within(z)
    # A short last period has other weekdays than the rest. A flag only gets rarer in it.
    is_unlike = estimate.days < estimand.release.every_days and estimate.days % WEEK and not estimand.is_share
    if mean is None or is_unlike:
        return blank
    usual, settling = earlier.before(estimate, z, mean.margin)
    if usual is None or (excess := difference(mean, usual)) is None:
        return blank
    margin = excess.value - excess.low if excess.value >= 0 else excess.high - excess.value
    unexplained = max(excess.value - settling, 0) if settling else excess.value
    height = unexplained / margin if margin else 0.0
    alarm = height > 1 or (height < -1 and not estimand.is_share)
    value, level = (each.within(*estimand.ends).value for each in (mean, usual))
    shown = estimand.possible(excess, ranges=1)
    return Look(estimand.label, estimate.group, estimate.start, value, level, shown, settling, margin, height, alarm)


def looks_at(periods: Sequence[Estimate], false_alarms: float) -> list[Look]:
    """Of one group."""
    found: list[Look] = []
    alike: defaultdict[int, Usual] = defaultdict(Usual)
    for estimate in periods:
        earlier = alike[estimate.period % stride(estimate.estimand)]
        found.append(look_at(estimate, earlier, false_alarms))
        if estimate.unbiased_mean and not found[-1].alarm:
            earlier.add(estimate)
    return found
