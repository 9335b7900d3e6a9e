"""Differences between groups, changes over time, and the weighted total of groups."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from hushcount.analysis.estimate.linear import MIN_DONORS, Floats
from hushcount.analysis.estimate.ratio import Interval, Z, difference, weighted_sum
from hushcount.analysis.estimate.results import Estimate
from hushcount.analysis.estimate.tally import Tally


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
    settling: float = 0  # how much of a rise needs no cause. If any, nor does a fall

    @property
    def value(self) -> float | None:
        return self.interval.value if self.interval else None

    @property
    def low(self) -> float | None:
        return self.interval.low if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval.high if self.interval else None


class Comparisons:
    """Of one measure's means. `estimates` has each group's periods, and everyone's under None."""

    def __init__(self, estimates: Mapping[str | None, Sequence[Estimate]], tally: Tally) -> None:
        self._estimates, self._tally = estimates, tally
        self._question = estimates[None][0].question
        self._groups = tally.lock.groups
        self._periods = range(len(estimates[None]) if self._question.has_mean else 0)

    @cached_property
    def differences(self) -> list[Comparison]:
        """Each group less the first, in each period."""
        return self._between_groups(self._periods, self._mean, since=False)

    @cached_property
    def changes(self) -> list[Comparison]:
        """Each period less the first, for everyone and for each group."""
        cells = [(group, at) for group in (None, *self._groups) for at in self._periods[1:]]
        return self._family(cells, self._change, against=None, since=True)

    @cached_property
    def differences_of_changes(self) -> list[Comparison]:
        return self._between_groups(self._periods[1:], self._change, since=True)

    @cached_property
    def associations(self) -> list[Comparison]:
        """The mean in the highest band of a second column, less that in the lowest."""
        bands, periods = self._question.release.bands, self._estimates[None]
        if not bands or bands.by != "column":
            return []

        def across(_: str | None, at: int, z: float) -> Interval | None:
            return difference(periods[at].bands[-1].mean_within(z), periods[at].bands[0].mean_within(z))

        found = self._family([(None, at) for at in self._periods], across, against=bands.labels[0], since=False)
        return [replace(each, group=bands.labels[-1]) for each in found]

    def weighted(self, weights: Mapping[str, float]) -> list[Comparison]:
        """The mean of a population in which the groups have these shares."""
        shares = {group: weight / sum(weights.values()) for group, weight in weights.items() if weight}

        def total(_: str | None, at: int, z: float) -> Interval | None:
            return weighted_sum([(share, self._mean(group, at, z)) for group, share in shares.items()])

        return self._family([(None, at) for at in self._periods], total, against=None, since=False)

    def _mean(self, group: str | None, at: int, z: float) -> Interval | None:
        return self._estimates[group][at].mean_within(z)

    def _change(self, group: str | None, at: int, z: float) -> Interval | None:
        return difference(self._mean(group, at, z), self._mean(group, 0, z), self._correlations[group][at])

    def _between_groups(
        self, periods: range, figure: Callable[[str | None, int, float], Interval | None], since: bool
    ) -> list[Comparison]:
        def less_the_first(group: str | None, at: int, z: float) -> Interval | None:
            return difference(figure(group, at, z), figure(self._groups[0], at, z))  # Groups share no donor.

        cells = [(group, at) for at in periods for group in self._groups[1:]]
        return self._family(cells, less_the_first, against=self._groups[0], since=since) if cells else []

    def _family(
        self,
        cells: Sequence[tuple[str | None, int]],
        figure: Callable[[str | None, int, float], Interval | None],
        against: str | None,
        since: bool,
    ) -> list[Comparison]:
        """Šidák's correction holds for normal estimates however they are correlated."""
        single = [figure(group, at, Z) for group, at in cells]
        count = sum(interval is not None for interval in single)
        z = NormalDist().inv_cdf((1 + 0.95 ** (1 / count)) / 2) if count > 1 else Z

        def possible(found: Interval | None) -> Interval | None:
            if ranges := bool(against) + since:
                return self._question.possible_difference(found, ranges)
            return self._question.possible_mean(found)

        periods, first = self._estimates[None], self._estimates[None][0]
        return [
            Comparison(
                self._question.name,
                periods[at].start,
                group,
                against,
                first.start if since else None,
                possible(own),
                possible(own and figure(group, at, z)),
                periods[at].settled(first) - first.settled(first) if since else 0,
            )
            for (group, at), own in zip(cells, single, strict=True)
        ]

    @cached_property
    def _correlations(self) -> dict[str | None, Floats]:
        """Of each period's estimate with the first's. It comes from the donors who report in both."""
        name, decoder = self._question.name, self._question.decoder
        size = (len(self._groups) + 1, len(self._periods))
        if name not in self._tally.panels or decoder is None:
            return {group: np.zeros(size[1]) for group in self._estimates}
        panel = self._tally.panels[name].whole()
        panel = panel.take(panel.keys.argsort())  # so that the sums do not round by the order of the files
        _, donors = np.unique(panel.keys, return_inverse=True)
        at = panel.periods.astype(np.intp) - self._estimates[None][0].period
        scores = decoder.mechanism.scores(panel.reports, decoder.mean_weights)
        by_group = _correlations(scores, donors, panel.groups.astype(np.intp), at, size)
        (everyone,) = _correlations(scores, donors, np.zeros_like(at), at, (1, size[1]))
        return {None: everyone, **dict(zip(self._groups, by_group, strict=False))}


def _correlations(
    scores: Floats, donors: np.ndarray, groups: np.ndarray, at: np.ndarray, size: tuple[int, int]
) -> Floats:
    """By group and period. `scores` has each report's value, and that it has data."""
    cells = groups * size[1] + at

    def total(values: Floats | None) -> Floats:
        return np.bincount(cells, values, size[0] * size[1]).reshape(size).astype(np.float64)

    means = total(scores[0]) / total(scores[1]).clip(1)
    residuals = scores[0] - means[groups, at] * scores[1]
    in_first = np.zeros(donors.max(initial=0) + 1)
    in_first[donors[at == 0]] = residuals[at == 0]
    squares = total(residuals**2)
    found = total(residuals * in_first[donors]) / np.sqrt(squares * squares[:, :1]).clip(1e-300)
    return np.where(total(None) < MIN_DONORS, 0, found.clip(-1, 1))
