"""Every figure of a study: the estimates, the comparisons between groups and periods, and the alarms.

An alarm is a group and period whose mean has left what is usual for it. Every look that the study will ever take shares
one false-alarm rate, so results can be checked after each period. A change from wearers' baselines is usually 0. Any
other mean is set against the group's earlier periods with no alarm. One that drifts by itself while devices learn their
wearers must move further than that can take it.
"""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from statistics import NormalDist

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.core.kinds.ranking import WEEK
from hushcount.study.estimate import notes
from hushcount.study.estimate.linear import MIN_DONORS
from hushcount.study.estimate.ratio import Floats, Interval, Z, difference, weighted_sum
from hushcount.study.estimate.results import Estimand, Estimate, Overall, by_period, overall
from hushcount.study.estimate.tallying import Tally
from hushcount.study.privacy import counting
from hushcount.study.schema import check_weights

FALSE_ALARMS = 0.05  # the chance of any at all in a study
MIN_PERIODS = 4
Figure = Callable[[Estimate, float], Interval | None]  # with an interval of so many standard errors


@dataclass(frozen=True)
class Comparison:
    """Its figures are None where there are too few donors."""

    measure: str
    start: dt.date
    group: str | None  # None is everyone
    against: str | None  # the group that is subtracted
    since: dt.date | None  # the start of the period that is subtracted
    interval: Interval | None
    simultaneous: Interval | None  # 95% for all of this measure's comparisons of this sort together
    settling: float = 0  # the rise that devices' learning of normals can explain. If any, it explains every fall too

    @property
    def value(self) -> float | None:
        return self.interval.value if self.interval else None

    @property
    def low(self) -> float | None:
        return self.interval.low if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval.high if self.interval else None


class Analysis:
    """Every released measure has an estimate for every period, even with no reports."""

    def __init__(
        self,
        tally: Tally,
        candidates: Mapping[str, Sequence[str]] | None = None,
        weights: Mapping[str, float] | None = None,
        false_alarms: float = FALSE_ALARMS,
    ) -> None:
        """`candidates` has the strings to look for, by measure, and `weights` each group's size in the population."""
        if not 1e-6 <= false_alarms <= 0.5:
            raise HushcountError("the false-alarm rate is a share from 0.000001 to 0.5; for 5%, write 0.05")
        self.weights, self.false_alarms = weights or {}, false_alarms
        try:
            check_weights(self.weights, tally.lock.groups)
        except ValueError as error:
            raise HushcountError(str(error)) from None
        self.lock, self.tally, candidates = tally.lock, tally, candidates or {}
        for name in candidates:
            if name not in self.lock.releases or not self.lock.measures[name].reads_text:
                raise HushcountError(f"{name!r} is not a measure of strings in this study; give it no candidates")
        strings = {name: list(dict.fromkeys(candidates.get(name, ()))) for name in self.lock.releases}
        self.estimands = {name: Estimand(self.lock, name, own) for name, own in strings.items()}
        self.by_measure = {name: by_period(estimand, tally) for name, estimand in self.estimands.items()}
        self.estimates = [estimate for periods in self.by_measure.values() for estimate in periods]
        self.left_out = [entry for entry in tally.left_out.values() if entry.reason != "unprotected index"]
        self.unprotected = [entry for entry in tally.left_out.values() if entry.reason == "unprotected index"]

    def of_group(self, measure: str, group: str | None) -> list[Estimate]:
        """By period. The group None is everyone."""
        return self.by_measure[measure] if group is None else self._of_groups[measure, group]

    @cached_property
    def _of_groups(self) -> dict[tuple[str, str], list[Estimate]]:
        return {(e.name, g): by_period(e, self.tally, g) for e in self.estimands.values() for g in self.lock.groups}

    @cached_property
    def _correlations(self) -> dict[str, dict[str | None, Floats]]:
        return {name: _correlations(periods, self.tally) for name, periods in self.by_measure.items()}

    @cached_property
    def by_group(self) -> list[Estimate]:
        return [estimate for periods in self._of_groups.values() for estimate in periods]

    @property
    def by_band(self) -> list[Estimate]:
        return [band for estimate in self.estimates for band in estimate.bands]

    @cached_property
    def overall(self) -> dict[str, Overall]:
        return {name: overall(periods, self.tally) for name, periods in self.by_measure.items()}

    @cached_property
    def notes(self) -> list[str]:
        about_measures = (note for periods in self.by_measure.values() for note in notes.about_measure(periods))
        return [*notes.about_reports(self.tally), *about_measures]

    @cached_property
    def looks(self) -> dict[str, list[list[Look]]]:
        """By measure, group and period, for the measures with periods enough to watch."""
        groups: Sequence[str | None] = self.lock.groups or [None]
        watched = [name for name, estimand in self.estimands.items() if is_watched(estimand)]
        return {name: [_looks(self.of_group(name, group), self.false_alarms) for group in groups] for name in watched}

    @property
    def alarms(self) -> list[Look]:
        return [look for groups in self.looks.values() for periods in groups for look in periods if look.alarm]

    @cached_property
    def differences(self) -> list[Comparison]:
        """Each group less the first, in each period."""
        return self._between_groups(self.estimates, Estimate.mean_within, since=False)

    @cached_property
    def changes(self) -> list[Comparison]:
        """Each period less the first, for everyone and for each group."""
        later = [e for name in self.estimands for g in (None, *self.lock.groups) for e in self.of_group(name, g)[1:]]
        return self._families(later, self._change, since=True)

    @cached_property
    def differences_of_changes(self) -> list[Comparison]:
        return self._between_groups([e for own in self.by_measure.values() for e in own[1:]], self._change, since=True)

    @cached_property
    def associations(self) -> list[Comparison]:
        """The mean in the highest band of a second column, less that in the lowest."""

        def across(estimate: Estimate, z: float) -> Interval | None:
            return difference(estimate.bands[-1].mean_within(z), estimate.bands[0].mean_within(z))

        return [
            replace(each, group=bands.labels[-1])
            for name, periods in self.by_measure.items()
            if (bands := self.lock.releases[name].bands) and bands.by == "column"
            for each in self._families(periods, across, against=bands.labels[0])
        ]

    @cached_property
    def weighted(self) -> list[Comparison]:
        """The mean of a population in which the groups have the sizes of `weights`."""
        shares = {group: weight / sum(self.weights.values()) for group, weight in self.weights.items() if weight}

        def total(estimate: Estimate, z: float) -> Interval | None:
            return weighted_sum([(share, self._in(group, estimate).mean_within(z)) for group, share in shares.items()])

        return self._families(self.estimates, total) if shares else []

    def _in(self, group: str, estimate: Estimate) -> Estimate:
        """The same measure and period in that group."""
        periods = self.of_group(estimate.measure, group)
        return periods[estimate.period - periods[0].period]

    def _change(self, estimate: Estimate, z: float) -> Interval | None:
        first = self.of_group(estimate.measure, estimate.group)[0]
        correlation = self._correlations[estimate.measure][estimate.group][estimate.period - first.period]
        return difference(estimate.mean_within(z), first.mean_within(z), correlation)

    def _between_groups(self, periods: Sequence[Estimate], figure: Figure, since: bool) -> list[Comparison]:
        def less_the_first(estimate: Estimate, z: float) -> Interval | None:
            return difference(figure(estimate, z), figure(self._in(groups[0], estimate), z))  # Groups share no donor.

        groups = self.lock.groups
        cells = [self._in(group, estimate) for estimate in periods for group in groups[1:]]
        return self._families(cells, less_the_first, groups[0], since) if cells else []

    def _families(
        self, cells: Sequence[Estimate], figure: Figure, against: str | None = None, since: bool = False
    ) -> list[Comparison]:
        """Each measure's cells are a family. Šidák's correction holds for normal estimates however they correlate."""
        found, ranges = [], bool(against) + since
        for name, family in groupby((cell for cell in cells if cell.estimand.has_mean), lambda cell: cell.measure):
            singly, first = {cell: figure(cell, Z) for cell in family}, self.by_measure[name][0]
            count = sum(interval is not None for interval in singly.values())
            z = NormalDist().inv_cdf((1 + 0.95 ** (1 / count)) / 2) if count > 1 else Z
            for cell, own in singly.items():
                alone, jointly = (cell.estimand.possible(each, ranges) for each in (own, own and figure(cell, z)))
                start, settling = (first.start, cell.settled(first) - first.settled(first)) if since else (None, 0)
                found.append(Comparison(name, cell.start, cell.group, against, start, alone, jointly, settling))
        return found


def _correlations(periods: Sequence[Estimate], tally: Tally) -> dict[str | None, Floats]:
    """By group, of each period's estimate with the first's. It comes from the donors who report in both."""
    name, decoder, names = periods[0].measure, periods[0].estimand.decoder, tally.lock.groups
    if name not in tally.panels or decoder is None or not periods[0].estimand.has_mean:
        return dict.fromkeys((None, *names), np.zeros(len(periods)))
    panel = tally.panels[name].whole()
    panel = panel.take(panel.keys.argsort())  # so that the sums do not round by the order of the files
    _, donors = np.unique(panel.keys, return_inverse=True)
    at = panel.periods.astype(np.intp) - periods[0].period
    value, has_data = counting.scores(decoder.mechanism, panel.reports, decoder.mean_weights)

    def within(groups: np.ndarray) -> Floats:
        cells, size = groups * len(periods) + at, (len(names) + 1) * len(periods)

        def total(values: Floats | None) -> Floats:
            return np.bincount(cells, values, size).reshape(-1, len(periods)).astype(np.float64)

        residuals = value - (total(value) / total(has_data).clip(1))[groups, at] * has_data
        in_first = np.zeros(donors.max(initial=0) + 1)
        in_first[donors[at == 0]] = residuals[at == 0]
        squares = total(residuals**2)
        found = total(residuals * in_first[donors]) / np.sqrt(squares * squares[:, :1]).clip(1e-300)
        return np.where(total(None) < MIN_DONORS, 0, found.clip(-1, 1))

    return {None: within(0 * at)[0], **dict(zip(names, within(panel.groups.astype(np.intp)), strict=False))}


@dataclass(frozen=True)
class Look:
    measure: str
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
    return estimand.has_mean and len(estimand.lock.periods(estimand.name)) >= MIN_PERIODS


def stride(estimand: Estimand) -> int:
    """How far apart like periods are. Weekends differ, so periods under a week are set against the same weekdays."""
    return WEEK if estimand.release.every_days < WEEK else 1


def threshold(estimate: Estimate, false_alarms: float) -> float:
    """In standard errors. Only a rise counts for a flag, and otherwise a fall too."""
    estimand = estimate.estimand
    periods = (len(estimand.lock.periods(name)) for name, release in estimand.lock.releases.items() if release.scale)
    looks = sum(count for count in periods if count >= MIN_PERIODS) * (len(estimand.lock.groups) or 1)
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
    blank, mean = Look(estimand.name, estimate.group, estimate.start), estimate.mean_within(z)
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
    return Look(estimand.name, estimate.group, estimate.start, value, level, shown, settling, margin, height, alarm)


def _looks(periods: Sequence[Estimate], false_alarms: float) -> list[Look]:
    """Of one group."""
    found: list[Look] = []
    alike: defaultdict[int, Usual] = defaultdict(Usual)
    for estimate in periods:
        earlier = alike[estimate.period % stride(estimate.estimand)]
        found.append(look_at(estimate, earlier, false_alarms))
        if estimate.unbiased_mean and not found[-1].alarm:
            earlier.add(estimate)
    return found
