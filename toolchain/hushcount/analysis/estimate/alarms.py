"""Alarms: the groups and periods whose mean has left what is usual for them.

Every look that the study will ever take shares one false-alarm rate, so results can be checked after each period. A
change from wearers' baselines is usually 0. Any other mean is set against the group's earlier periods with no alarm.
One that rises by itself while devices learn their wearers must also pass the level at which it settles.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from hushcount.analysis.estimate.ratio import Interval, difference, weighted_sum
from hushcount.analysis.estimate.results import Estimate, Question
from hushcount.study.lock import Lock

FALSE_ALARMS = 0.05  # the chance of any at all in a study
MIN_PERIODS = 4


@dataclass(frozen=True)
class Look:
    measure: str
    group: str | None
    start: dt.date
    excess: Interval | None  # over what is usual; the interval holds for all the study's looks together
    height: float | None  # the excess, where 1 or -1 is the alarm's threshold
    alarm: bool


def is_watched(question: Question) -> bool:
    return question.has_mean and len(question.lock.periods(question.name)) >= MIN_PERIODS


def count_looks(lock: Lock) -> int:
    periods = (len(lock.periods(name)) for name, release in lock.releases.items() if release.scale)
    return sum(count for count in periods if count >= MIN_PERIODS) * (len(lock.groups) or 1)


def threshold(estimate: Estimate, false_alarms: float) -> float:
    """In standard errors. Only a rise counts for a flag, and otherwise a fall too."""
    question = estimate.question
    tail = false_alarms / count_looks(question.lock) / (1 if question.value == "flag" else 2)
    z = NormalDist().inv_cdf(1 - tail)
    if not question.release.shared or not estimate.mean:
        return z
    # Two servers' Laplace noise passes s standard deviations with chance (1 + s) / 2 × exp(-2s).
    heavy = z
    for _ in range(8):
        heavy = float(np.log((1 + heavy) / (2 * tail)) / 2)
    quiet = replace(estimate, counts=estimate.counts * (np.arange(len(estimate.counts)) != 1)).mean
    of_servers = 1 - (quiet.margin / estimate.mean.margin) ** 2 if quiet else 1
    return z + max(heavy - z, 0) * max(of_servers, 0)


def looks(periods: Sequence[Estimate], false_alarms: float) -> list[Look]:
    """Of one group."""
    found, quiet = [], 0
    total: Interval | None = None  # of the quiet periods
    for estimate in periods:
        question, mean = estimate.question, estimate.mean_within(threshold(estimate, false_alarms))
        usual = Interval(0, 0, 0) if question.is_change else weighted_sum([(1 / quiet, total)]) if quiet else None
        excess = difference(mean, usual)
        if excess and (level := question.lock.measures[question.name].settles_below):
            over_level = difference(mean, Interval(level, level, level))
            excess = over_level if over_level and over_level.low < excess.low else excess
        height = None
        if excess:
            reach = excess.value - excess.low if excess.value > 0 else excess.high - excess.value
            height = excess.value / reach if reach else 0.0
        alarm = height is not None and (height > 1 or (height < -1 and question.value != "flag"))
        if mean and not alarm:
            quiet += 1
            total = weighted_sum([(1, total), (1, mean)]) if total else mean
        found.append(Look(question.name, estimate.group, estimate.start, excess, height, alarm))
    return found
