"""Every figure of a study: the estimates, the comparisons between groups and periods, and the alarms."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, groupby
from statistics import NormalDist

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.study.estimate import notes
from hushcount.study.estimate.alarms import FALSE_ALARMS, Look, is_watched, looks_at
from hushcount.study.estimate.linear import MIN_DONORS
from hushcount.study.estimate.ratio import Floats, Interval, Z, difference, weighted_sum
from hushcount.study.estimate.results import Estimand, Estimate, Overall, by_period, estimands_of, overall, pooled
from hushcount.study.estimate.sums import Fit, SumsDecoder, regression
from hushcount.study.estimate.tallying import Tally
from hushcount.study.privacy import counting
from hushcount.study.schema import check_contrasts, check_population, check_weights

_MAX_PAIRED_GROUPS = 6
Figure = Callable[[float], Interval | None]  # with an interval of so many standard errors


@dataclass(frozen=True)
class Comparison:
    """Its figures are None where there are too few donors."""

    estimate: Estimate  # It gives the outcome, the period and any band.
    group: str | None  # None is everyone
    against: str | None = None  # the group that is subtracted
    since: dt.date | None = None  # the start of the period that is subtracted
    settling: float = 0  # the rise that devices' learning of normals can explain. If any, it explains every fall too
    term: str | None = None  # a covariate, or the name of a contrast
    interval: Interval | None = None
    simultaneous: Interval | None = None  # 95% for all of this outcome's comparisons of this sort together
    se: float | None = None  # like `p`, from before the interval is cut to what the range allows
    p: float | None = None

    @property
    def label(self) -> str:
        return self.estimate.estimand.label

    @property
    def measure(self) -> str:
        return self.estimate.measure

    @property
    def outcome(self) -> str:
        return self.estimate.outcome

    @property
    def start(self) -> dt.date:
        return self.estimate.start

    @property
    def band(self) -> str | None:
        return self.estimate.band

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
    """Every released outcome has an estimate for every period, even with no reports. Mappings are by its label."""

    def __init__(
        self,
        tally: Tally,
        candidates: Mapping[str, Sequence[str]] | None = None,
        weights: Mapping[str, float] | None = None,
        false_alarms: float = FALSE_ALARMS,
        contrasts: Mapping[str, Mapping[str, float]] | None = None,
        population: Mapping[str, float] | None = None,
    ) -> None:
        """`candidates` has the strings to look for, by measure. The other mappings are as in a study file."""
        if not 1e-6 <= false_alarms <= 0.5:
            raise HushcountError("the false-alarm rate is a share from 0.000001 to 0.5; for 5%, write 0.05")
        self.weights, self.false_alarms = weights or {}, false_alarms
        self.named_contrasts, self.population = contrasts or {}, population or {}
        self.lock, self.tally, candidates = tally.lock, tally, candidates or {}
        try:
            check_weights(self.weights, self.lock.groups)
            check_contrasts(self.named_contrasts, self.lock.groups)
            check_population(self.population, [release.bands for release in self.lock.releases.values()])
        except ValueError as error:
            raise HushcountError(str(error)) from None
        for name in candidates:
            if name not in self.lock.releases or not self.lock.measures[name].reads_text:
                raise HushcountError(f"{name!r} is not a measure of strings in this study; give it no candidates")
        self.estimands = estimands_of(self.lock, {name: list(dict.fromkeys(own)) for name, own in candidates.items()})
        self.by_measure = {label: by_period(estimand, tally) for label, estimand in self.estimands.items()}
        self.estimates = [estimate for periods in self.by_measure.values() for estimate in periods]
        self.left_out = [entry for entry in tally.left_out.values() if entry.reason != "unprotected index"]
        self.unprotected = [entry for entry in tally.left_out.values() if entry.reason == "unprotected index"]
        self.flow = tally.flow
        self._fits: dict[tuple[Estimate, ...], Fit | int] = {}

    def of_group(self, label: str, group: str | None) -> list[Estimate]:
        """By period. The group None is everyone."""
        return self.by_measure[label] if group is None else self._of_groups[label, group]

    @cached_property
    def _of_groups(self) -> dict[tuple[str, str], list[Estimate]]:
        return {(e.label, g): by_period(e, self.tally, g) for e in self.estimands.values() for g in self.lock.groups}

    @cached_property
    def _correlations(self) -> dict[str, dict[str | None, Floats]]:
        return {label: _correlations(periods, self.tally) for label, periods in self.by_measure.items()}

    @cached_property
    def by_group(self) -> list[Estimate]:
        return [estimate for periods in self._of_groups.values() for estimate in periods]

    @property
    def by_band(self) -> list[Estimate]:
        return [band for estimate in self.estimates for band in estimate.bands]

    @property
    def by_group_and_band(self) -> list[Estimate]:
        return [band for estimate in self.by_group for band in estimate.bands]

    @cached_property
    def overall(self) -> dict[str, Overall]:
        return {label: overall(periods, self.tally) for label, periods in self.by_measure.items()}

    @cached_property
    def whole(self) -> dict[str, list[Estimate]]:
        """Each group over all periods."""
        with_means = (label for label, estimand in self.estimands.items() if estimand.has_mean and self.lock.groups)
        return {label: [pooled(self.of_group(label, g), self.tally) for g in self.lock.groups] for label in with_means}

    @cached_property
    def notes(self) -> list[str]:
        about_measures = (note for periods in self.by_measure.values() for note in notes.about_measure(periods))
        fitted = (each for each in self.estimates if each.estimand.covariates and each.reports)
        refused = {e.estimand.label: (e, needed) for e in fitted if isinstance(needed := self._fit(self._arms(e)), int)}
        return [
            *notes.about_reports(self.tally),
            *about_measures,
            *(notes.about_refusal(*each) for each in refused.values()),
        ]

    @cached_property
    def looks(self) -> dict[str, list[list[Look]]]:
        """By outcome, group and period, for those with periods enough to watch."""
        groups: Sequence[str | None] = self.lock.groups or [None]
        watched = [label for label, estimand in self.estimands.items() if is_watched(estimand)]
        return {each: [looks_at(self.of_group(each, group), self.false_alarms) for group in groups] for each in watched}

    @property
    def alarms(self) -> list[Look]:
        return [look for groups in self.looks.values() for periods in groups for look in periods if look.alarm]

    @cached_property
    def differences(self) -> list[Comparison]:
        """Each group less the first, in each period."""
        return _families(self._pairs(map(self._arms, self.estimates)))

    @cached_property
    def differences_by_band(self) -> list[Comparison]:
        arms = (self._arms(estimate) for estimate in self.estimates)
        return _families(self._pairs(bands for own in arms for bands in zip(*(arm.bands for arm in own), strict=True)))

    @cached_property
    def contrasts(self) -> list[Comparison]:
        """Over the whole study: each group less the first, then any other pairs, and then those that were named."""
        found = []
        for arms in self.whole.values():
            named: list[tuple[Comparison, Figure]] = [
                (Comparison(arms[0], None, term=name), partial(self._contrast, arms, weights))
                for name, weights in self.named_contrasts.items()
            ]
            every = [*self._pairs([arms], all_pairs=len(arms) <= _MAX_PAIRED_GROUPS), *named]
            found += _families(every[: len(arms) - 1]) + _families(every)[len(arms) - 1 :]
        return found

    @cached_property
    def changes(self) -> list[Comparison]:
        """Each period less the first, for everyone and for each group."""
        later = [e for label in self.estimands for g in (None, *self.lock.groups) for e in self.of_group(label, g)[1:]]
        return _families((self._since(each), partial(self._change, each)) for each in later)

    @cached_property
    def differences_of_changes(self) -> list[Comparison]:
        def less_the_first(arm: Estimate, first: Estimate, z: float) -> Interval | None:
            return difference(self._change(arm, z), self._change(first, z))  # Groups share no donor.

        periods = [self._arms(each) for own in self.by_measure.values() for each in own[1:]]
        pairs = [(arm, first) for first, *others in periods for arm in others]
        return _families((replace(self._since(a), against=b.group), partial(less_the_first, a, b)) for a, b in pairs)

    @cached_property
    def associations(self) -> list[Comparison]:
        """The mean in the highest band of a second column, less that in the lowest."""
        banded = [e for e in self.estimates if (bands := e.estimand.release.bands) and bands.by == "column"]
        return _families(
            (Comparison(e, e.bands[-1].band, e.bands[0].band), partial(_weighted, [(1, e.bands[-1]), (-1, e.bands[0])]))
            for e in banded
        )

    @cached_property
    def weighted(self) -> list[Comparison]:
        """The mean of a population in which the groups have the sizes of `weights`."""
        return _families(
            (Comparison(e, None), partial(_weighted, _shares(self.weights, {a.group: a for a in self._arms(e)})))
            for e in (self.estimates if self.weights else ())
        )

    @cached_property
    def standardised(self) -> list[Comparison]:
        """The mean of a population with the sexes and ages of `population`: for everyone, for each group, and for each
        group less the first."""
        cells: list[tuple[Comparison, Figure]] = []
        for whole in (
            e for e in self.estimates if self.population and {b.band for b in e.bands} == set(self.population)
        ):
            terms = {
                e.group: _shares(self.population, {b.band: b for b in e.bands}) for e in (whole, *self._arms(whole))
            }
            cells += [(Comparison(whole, group), partial(_weighted, own)) for group, own in terms.items()]
            for first, group in ((self.lock.groups[0], group) for group in self.lock.groups[1:]):
                both = terms[group] + [(-share, band) for share, band in terms[first]]
                cells.append((Comparison(whole, group, first), partial(_weighted, both)))
        return _families(cells)

    @cached_property
    def coefficients(self) -> list[Comparison]:
        """The change in an outcome for one more unit of a covariate, with the group and the others held."""

        def slope(estimate: Estimate, term: str, z: float) -> Interval | None:
            if isinstance(fit := self._fit(self._arms(estimate)), int):
                return None
            terms = estimate.estimand.covariates
            weights = np.append(np.zeros(len(fit.groups)), [(name == term) / own.reach for name, own in terms.items()])
            return fit.combined(_reach(estimate.estimand) * weights, z)

        pairs = ((estimate, term) for estimate in self.estimates for term in estimate.estimand.covariates)
        return _families(((Comparison(e, None, term=term), partial(slope, e, term)) for e, term in pairs))

    def _arms(self, estimate: Estimate) -> list[Estimate]:
        """The same outcome and period in each group, or with no groups itself."""
        label, at = estimate.estimand.label, estimate.period - self.lock.periods(estimate.measure).start
        return [self.of_group(label, group)[at] for group in self.lock.groups] or [estimate]

    def _fit(self, arms: Sequence[Estimate]) -> Fit | int:
        if (key := tuple(arms)) not in self._fits:
            decoder = arms[0].estimand.decoder
            assert isinstance(decoder, SumsDecoder)
            self._fits[key] = regression(decoder, [arm.counts for arm in arms])
        return self._fits[key]

    def _pairs(
        self, periods: Iterable[Sequence[Estimate]], all_pairs: bool = False
    ) -> Iterator[tuple[Comparison, Figure]]:
        for arms in periods:
            for first, arm in combinations(arms, 2) if all_pairs else ((arms[0], arm) for arm in arms[1:]):
                weights = {str(arm.group): 1, str(first.group): -1}
                yield Comparison(arm, arm.group, first.group), partial(self._contrast, arms, weights)

    def _contrast(self, arms: Sequence[Estimate], weights: Mapping[str, float], z: float) -> Interval | None:
        """Adjusted for any covariates. Only groups that were drawn by lot can be compared without."""
        terms = [(weight, arms[self.lock.groups.index(group)]) for group, weight in weights.items() if weight]
        estimand = arms[0].estimand
        if not estimand.covariates or (isinstance(fit := self._fit(arms), int) and self.lock.randomisation):
            return _weighted(terms, z)
        if isinstance(fit, int) or not all(arm.with_data for _, arm in terms):
            return None
        on_levels = [weights.get(self.lock.groups[at], 0) for at in fit.groups]
        return fit.combined(_reach(estimand) * np.pad(on_levels, (0, len(estimand.covariates))), z)

    def _since(self, estimate: Estimate) -> Comparison:
        first = self.by_measure[estimate.estimand.label][0]
        return Comparison(
            estimate, estimate.group, since=first.start, settling=estimate.settled(first) - first.settled(first)
        )

    def _change(self, estimate: Estimate, z: float) -> Interval | None:
        label = estimate.estimand.label
        first = self.of_group(label, estimate.group)[0]
        correlation = self._correlations[label][estimate.group][estimate.period - first.period]
        return difference(estimate.mean_within(z), first.mean_within(z), correlation)


def _reach(estimand: Estimand) -> float:
    low, high = estimand.ends
    return (high - low) / 2


def _shares(sizes: Mapping[str, float], parts: Mapping[str | None, Estimate]) -> list[tuple[float, Estimate]]:
    return [(size / sum(sizes.values()), parts[name]) for name, size in sizes.items() if size]


def _weighted(terms: Sequence[tuple[float, Estimate]], z: float) -> Interval | None:
    return weighted_sum([(weight, estimate.mean_within(z)) for weight, estimate in terms])


def _families(cells: Iterable[tuple[Comparison, Figure]]) -> list[Comparison]:
    """Each outcome's cells are a family. Šidák's correction holds for normal estimates however they correlate."""
    found = []
    for _, family in groupby(
        (cell for cell in cells if cell[0].estimate.estimand.has_mean), lambda cell: cell[0].label
    ):
        singly = [(blank, figure, figure(Z)) for blank, figure in family]
        count = sum(own is not None for *_, own in singly)
        z = NormalDist().inv_cdf((1 + 0.95 ** (1 / count)) / 2) if count > 1 else Z
        for blank, figure, own in singly:
            both, ranges = [own, own and figure(z)], bool(blank.against) + bool(blank.since)
            if not blank.term:
                both = [blank.estimate.estimand.possible(each, ranges) for each in both]
            se, p = own.standard_error if own else None, own.p if own and (ranges or blank.term) else None
            found.append(replace(blank, interval=both[0], simultaneous=both[1], se=se, p=p))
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
