"""What the counters say about each measure, period and group. A figure is worked out when it is first asked for."""

from __future__ import annotations

import copy
import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from hushcount.analysis.estimate.linear import MIN_DONORS, Decoder, Floats, ShareDecoder, decoder_for, only
from hushcount.analysis.estimate.quantiles import quantile_intervals
from hushcount.analysis.estimate.ratio import Interval, Ratios, Z
from hushcount.analysis.estimate.sums import decoder_of_bands
from hushcount.analysis.estimate.tally import Tally
from hushcount.base.errors import HushcountError
from hushcount.base.units import MILLI
from hushcount.study.lock import Lock

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
OTHER_STRINGS = "(other)"
TOLERATED_DRIFT = 0.05  # the share of donors on the wrong side of any one cut point


class Question:
    """A released measure, and how to read its counters."""

    def __init__(self, lock: Lock, name: str, candidates: Sequence[str] = ()) -> None:
        self.lock, self.name, self.candidates = lock, name, tuple(candidates)
        self.kind, self.release = lock.measures[name].kind, lock.releases[name]
        self.value, self.quantity = lock.measures[name].traits.value, lock.measures[name].traits.quantity
        self.scale = self.release.scale
        self.band: str | None = None
        self.decoder: Decoder | None = None
        self.obstacle: str | None = None  # why there is no decoder
        if self.scale is None and not candidates:
            self.obstacle = "strings are decoded against a list; give one with --candidates"
            return
        if self.release.spoilt:
            self.obstacle = f"{lock.flaws[name]}; revise the study with `hushcount lock`"
            return
        try:
            self.decoder = decoder_for(self.release.mechanism, self.scale, candidates)
        except HushcountError as error:
            if self.scale is None:
                raise HushcountError(f"the candidates for {name!r}: {error}") from None
            self.obstacle = str(error)

    @cached_property
    def bands(self) -> list[Question]:
        """The same for each band that the reports hide. These read the same counters."""
        if not (self.release.bands and self.release.shared) or self.band:
            return []
        found = [copy.copy(self) for _ in self.release.bands.labels]
        for at, (question, label) in enumerate(zip(found, self.release.bands.labels, strict=True)):
            question.band, question.decoder = label, decoder_of_bands(self.release.shared, self.scale, [at])
        return found

    @property
    def counts_bins(self) -> bool:
        """Whether the mechanism's levels are the bins, so that each bin has an unbiased share."""
        return isinstance(self.decoder, ShareDecoder) and (self.scale is None or self.scale.rounding != "random")

    @property
    def has_shape(self) -> bool:
        return self.scale is not None and self.scale.levels > 2 and not self.mean_alone

    @property
    def mean_alone(self) -> bool:
        return self.scale is not None and self.scale.bins == 1 and self.scale.rounding == "random"

    @property
    def has_mean(self) -> bool:
        return self.scale is not None and not self.obstacle

    @property
    def is_change(self) -> bool:
        return bool(self.release.baseline_days) and self.value == "reading"

    @cached_property
    def labels(self) -> list[str]:
        """One for each bin."""
        if self.mean_alone:
            return []
        if self.scale is None:
            return [*self.candidates, OTHER_STRINGS]
        edges = self.scale.bin_edges()
        if self.scale.bin_count is None:
            return [str(round(edge + 0.5)) for edge in edges[:-1].tolist()]
        return [f"{low:.10g} to {high:.10g}" for low, high in zip(edges[:-1].round(4), edges[1:].round(4), strict=True)]

    @property
    def ends(self) -> tuple[float, float]:
        """Of the range."""
        assert self.scale is not None
        return self.scale.low / MILLI, self.scale.high / MILLI

    def possible_mean(self, mean: Interval | None) -> Interval | None:
        return mean and mean.within(*self.ends)

    def possible_difference(self, found: Interval | None, ranges: int = 1) -> Interval | None:
        """Of two means, which is at most one range. A difference of differences can be two."""
        if found is None:
            return None
        low, high = self.ends
        return found.within(ranges * (low - high), ranges * (high - low))

    def in_units(self, mean: Interval | None) -> Interval | None:
        if mean is None or self.scale is None:
            return None
        values = self.scale.level_values()
        return mean.stretched(float(values[0]), float(values[-1]))


@dataclass(frozen=True)
class Drift:
    """Ranks are even among the people that they were trained on. This is how far the reported ones are from that."""

    cut: int  # the rank after which the gap is widest
    share_below: Interval  # of donors at or below it
    expected: float
    retrain: bool


@dataclass(frozen=True, eq=False)
class Estimate:
    """One measure in one period, for everyone or for a group. Figures are None where there are too few donors."""

    question: Question
    period: int
    group: str | None
    counts: Floats

    @property
    def measure(self) -> str:
        return self.question.name

    @property
    def start(self) -> dt.date:
        return self.question.lock.period_start(self.measure, self.period)

    @property
    def days(self) -> int:
        """The last period may have fewer than the others."""
        return self.question.lock.calendars[self.measure].length(self.period)

    def settled(self, first: Estimate) -> float:
        """The most that the mean can have risen with no cause, from the start of `first` to the middle of this."""
        return self.question.lock.measures[self.measure].settled_by((self.start - first.start).days + self.days / 2)

    @property
    def band(self) -> str | None:
        return self.question.band

    @cached_property
    def bands(self) -> list[Estimate]:
        return [Estimate(question, self.period, self.group, self.counts) for question in self.question.bands]

    @property
    def bin_edges(self) -> Floats | None:
        """In the column's unit. None for strings."""
        return None if self.question.scale is None else self.question.scale.bin_edges()

    @cached_property
    def reports(self) -> int:
        """With "no data" included."""
        return self.question.release.mechanism.reports_in(self.counts)

    @cached_property
    def with_data(self) -> Interval | None:
        """The share of the reports. Donors who sent none are in neither number."""
        share = self.question.decoder.with_data(self.counts) if self.question.decoder else None
        return share and share.within(0, 1)

    @cached_property
    def mean(self) -> Interval | None:
        return self.question.possible_mean(self.unbiased_mean)

    @cached_property
    def unbiased_mean(self) -> Interval | None:
        """Noise can take it outside the range. Whatever combines means starts from this, so that it gains no bias."""
        return self.question.in_units(self._decoder.mean(self.counts)) if self._decoder else None

    def mean_within(self, z: float) -> Interval | None:
        """Unbiased, with an interval of that many standard errors."""
        if z == Z or self._decoder is None:
            return self.unbiased_mean
        return self.question.in_units(self._decoder.mean(self.counts, z))

    @cached_property
    def sd(self) -> Interval | None:
        """Between donors. Its interval is that of the variance, which is most when half of them are at each end."""
        scale, mean = self.question.scale, self.unbiased_mean
        if (
            scale is None
            or mean is None
            or self._decoder is None
            or self.question.value != "reading"
            or scale.levels < 3
        ):
            return None
        values = scale.level_values()
        variance = self._decoder.mean(self.counts, Z, (values - mean.value) ** 2)
        # Rounding at random adds a sixth of a step squared, and the mean's own error takes its square away.
        shift = mean.standard_error**2 - (values[1] - values[0]) ** 2 / 6 * (scale.rounding == "random")
        if variance is None:
            return None
        low, high = self.question.ends
        possible = variance.stretched(float(shift), float(shift) + 1).within(0, (high - low) ** 2 / 4)
        return Interval(*(point**0.5 for point in vars(possible).values()))

    @cached_property
    def quantile_intervals(self) -> dict[float, Interval] | None:
        if self.quantiles is None or self._decoder is None or self.question.scale is None:
            return None
        return quantile_intervals(self._decoder, self.question.scale, self.counts, self.quantiles)

    @cached_property
    def unbiased_shares(self) -> list[Interval] | None:
        """One for each bin, where the mechanism counts bins."""
        decoder = self._decoder
        return decoder.shares(self.counts) if isinstance(decoder, ShareDecoder) and self.question.counts_bins else None

    @cached_property
    def shares(self) -> Floats | None:
        """One for each bin, smoothed. They are not negative, and sum to 1 over the donors with data."""
        scale, shape = self.question.scale, self._shape
        if shape is None or scale is None or scale.rounding != "random":
            return shape
        below = np.interp(scale.bin_edges(), *self._cumulative())
        below[0], below[-1] = 0, 1
        return np.diff(below).clip(0)

    @cached_property
    def quantiles(self) -> dict[float, float] | None:
        """Of the smoothed shape."""
        scale, shape = self.question.scale, self._shape
        if shape is None or scale is None or not self.question.has_shape:
            return None
        if scale.rounding == "nearest":
            values = scale.level_values()[shape.cumsum().searchsorted(QUANTILES)]
        else:
            edges, below = self._cumulative()
            values = np.interp(QUANTILES, below, edges)
        return dict(zip(QUANTILES, values.tolist(), strict=True))

    @cached_property
    def drift(self) -> Drift | None:
        decoder = self._decoder
        if self.question.value != "rank" or not isinstance(decoder, ShareDecoder):
            return None
        at_or_below = np.tri(decoder.levels - 1, decoder.levels)
        expected = at_or_below.mean(axis=1).tolist()
        shown = decoder.shares(self.counts, at_or_below)
        if shown is None:
            return None
        # Every cut of every period is a chance of a false alarm.
        looks = len(expected) * len(self.question.lock.periods(self.measure))
        sure = decoder.shares(self.counts, at_or_below, NormalDist().inv_cdf(1 - 0.025 / looks)) or []
        retrain = any(
            max(s.low - even, even - s.high) > TOLERATED_DRIFT for s, even in zip(sure, expected, strict=False)
        )
        widest = max(range(len(expected)), key=lambda cut: abs(shown[cut].value - expected[cut]))
        return Drift(widest + 1, shown[widest].within(0, 1), expected[widest], retrain)

    @property
    def _decoder(self) -> Decoder | None:
        return self.question.decoder if self.with_data else None

    @cached_property
    def _shape(self) -> Floats | None:
        """By level."""
        return self._decoder.shape(self.counts) if self._decoder and not self.question.mean_alone else None

    def _cumulative(self) -> tuple[Floats, Floats]:
        """The edges between levels, and the share below each."""
        assert self.question.scale is not None and self._shape is not None
        scale = self.question.scale
        values = np.linspace(scale.level_values()[0], scale.level_values()[-1], len(self._shape))
        inner = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
        return scale.bin_edges() if scale.rounding == "down" else inner, np.append(0, self._shape.cumsum())


@dataclass(frozen=True)
class Overall:
    """A measure's mean over all periods. Its interval allows for one donor's reports being alike."""

    measure: str
    reports: int
    mean: Interval | None


def by_period(question: Question, tally: Tally, group: str | None = None) -> list[Estimate]:
    lock = question.lock
    empty = np.zeros((len(lock.groups) + 1, question.release.mechanism.counters), np.int64)
    rows = slice(None) if group is None else [lock.groups.index(group)]
    return [
        Estimate(question, period, group, tally.counts.get((question.name, period), empty)[rows].sum(0, np.float64))
        for period in lock.periods(question.name)
    ]


def overall(periods: list[Estimate], tally: Tally) -> Overall:
    question, decoder = periods[0].question, periods[0].question.decoder
    pooled = Estimate(question, 0, None, np.sum([estimate.counts for estimate in periods], axis=0))
    if len(periods) == 1 or decoder is None or pooled.mean is None:
        return Overall(question.name, pooled.reports, pooled.mean)
    if question.release.shared:  # Nothing links a donor's reports, so they are taken to be as alike as can be.
        averaged = pooled.counts / len(periods)
        averaged[1] /= len(periods)
        return Overall(question.name, pooled.reports, Estimate(question, 0, None, averaged).mean)
    keys, _, _, reports = tally.panels[question.name].whole()
    _, donors = np.unique(keys, return_inverse=True)
    by_report = decoder.mechanism.scores(reports, decoder.mean_weights)
    sums = np.array([np.bincount(donors, row) for row in by_report], np.float64)
    if sums.shape[1] < MIN_DONORS:
        return Overall(question.name, pooled.reports, None)
    mean = only(Ratios.of_scores(decoder.mean_weights @ pooled.counts, sums, pooled.reports / len(reports)))
    return Overall(question.name, pooled.reports, question.possible_mean(question.in_units(mean)))
