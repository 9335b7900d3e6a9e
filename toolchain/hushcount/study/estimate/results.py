"""What the counters say about each measure, period and group. A figure is worked out when it is first asked for."""

from __future__ import annotations

import copy
import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import date_of
from hushcount.core.columns import MILLI, column
from hushcount.core.kinds.sums import summed
from hushcount.core.lock import Lock
from hushcount.core.privacy.shared import Symbols
from hushcount.study.estimate import sums
from hushcount.study.estimate.linear import MIN_DONORS, Decoder, ShareDecoder, decoder_for, shared_decoder
from hushcount.study.estimate.ratio import Floats, Interval, Ratios, Z
from hushcount.study.estimate.tallying import Tally
from hushcount.study.flow import primary_measure
from hushcount.study.privacy import counting

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
OTHER_STRINGS = "(other)"
TOLERATED_DRIFT = 0.05  # the share of donors on the wrong side of any one cut point


class Estimand:
    """What a released measure estimates of one outcome, by default its first, and how to decode its counters."""

    def __init__(self, lock: Lock, name: str, candidates: Sequence[str] = (), outcome: str | None = None) -> None:
        measure = lock.measures[name]
        self.lock, self.name, self.candidates, self.outcome = (
            lock,
            name,
            tuple(candidates),
            outcome or measure.columns[0],
        )
        self.label = f"{name}.{self.outcome}" if len(measure.reported) > 1 else name
        self.kind, self.release = measure.kind, lock.releases[name]
        self.value, self.quantity = measure.traits.value, measure.traits.quantity
        self.unit = column(self.outcome).unit * (self.value == "reading")
        self.summed = summed(measure)
        self.scale, self.is_share = self.release.scale, self.value == "flag"  # The mean of a flag is a share.
        if self.summed:
            self.scale, self.kind = (
                self.summed.named_outcomes[self.outcome].scale,
                "association" if self.summed.by else "mean",
            )
            self.quantity = self.summed.quantity(self.outcome)
        self.covariates = self.summed.named_covariates if self.summed else {}
        self.band: str | None = None
        self.decoder: Decoder | None = None
        self.undecodable: str | None = None  # why, if there is no decoder
        if self.scale is None and not candidates:
            self.undecodable = "strings are decoded against a list; give one with --candidates"
        elif self.release.undecodable:
            self.undecodable = f"{lock.flaws[name]}; revise the study with `hushcount lock`"
        elif shared := self.release.shared:
            self.decoder = self._of_bands(range(shared.bands))
        else:
            try:
                self.decoder = decoder_for(self.release.mechanism, self.scale, candidates)
            except HushcountError as error:
                if self.scale is None:
                    raise HushcountError(f"the candidates for {name!r}: {error}") from None
                self.undecodable = str(error)
        at_random = self.scale is not None and self.scale.rounding == "random"
        # Where the mechanism's levels are the bins, each bin has an unbiased share.
        self.counts_bins = isinstance(self.decoder, ShareDecoder) and not at_random
        self.mean_alone = self.scale is not None and self.scale.bins == 1 and at_random
        self.has_shape = self.scale is not None and self.scale.levels > 2 and not self.mean_alone
        self.has_mean = self.scale is not None and not self.undecodable
        self.is_change = bool(self.release.baseline_days) and self.value == "reading"

    @cached_property
    def bands(self) -> list[Estimand]:
        """The same for each band that the reports hide. These read the same counters."""
        if not (self.release.bands and self.release.shared) or self.band:
            return []
        found = [copy.copy(self) for _ in self.release.bands.labels]
        for at, (estimand, label) in enumerate(zip(found, self.release.bands.labels, strict=True)):
            estimand.band, estimand.decoder = label, self._of_bands([at])
        return found

    def _of_bands(self, bands: Sequence[int]) -> Decoder:
        if self.summed:
            return sums.SumsDecoder(self.summed.mechanism, self.summed.columns.index(self.outcome), bands)
        assert isinstance(self.release.shared, Symbols)
        return shared_decoder(self.release.shared, self.scale, bands)

    def when(self, first: int, last: int | None = None) -> str:
        """A period's name, or with `last` that of several."""
        periods, calendar = self.lock.periods_of[self.name], self.lock.calendar
        if self.lock.enrol_days:
            return f"days {periods.start(first)} to {periods.end(last or first) - 1}"
        return f"{calendar.start(self.name, first)}" + (
            f" to {date_of(calendar.end(self.name, last) - 1)}" if last else ""
        )

    @cached_property
    def labels(self) -> list[str]:
        """One for each bin."""
        if self.mean_alone:
            return []
        if self.scale is None:
            return [*self.candidates, OTHER_STRINGS]
        edges = counting.bin_edges(self.scale)
        if self.scale.bin_count is None:
            return [str(round(edge + 0.5)) for edge in edges[:-1].tolist()]
        return [f"{low:.10g} to {high:.10g}" for low, high in zip(edges[:-1].round(4), edges[1:].round(4), strict=True)]

    @property
    def ends(self) -> tuple[float, float]:
        """Of the range."""
        assert self.scale is not None
        return self.scale.low / MILLI, self.scale.high / MILLI

    def possible(self, found: Interval | None, ranges: int = 0) -> Interval | None:
        """A mean, cut to the range. A difference can span one of `ranges` either way, and a difference of those two."""
        if found is None:
            return None
        low, high = self.ends
        return found.within(ranges * (low - high), ranges * (high - low)) if ranges else found.within(low, high)

    def in_units(self, mean: Interval | None) -> Interval | None:
        if mean is None or self.scale is None:
            return None
        values = counting.level_values(self.scale)
        return mean.stretched(float(values[0]), float(values[-1]))


def estimands_of(lock: Lock, candidates: Mapping[str, Sequence[str]]) -> dict[str, Estimand]:
    """By label, the primary outcome first."""
    names = dict.fromkeys(filter(None, [primary_measure(lock), *lock.releases]))
    found = [
        Estimand(lock, name, candidates.get(name, ()), each) for name in names for each in lock.measures[name].reported
    ]
    if len(labelled := {estimand.label: estimand for estimand in found}) < len(found):
        raise HushcountError("a measure has the name that another's outcome is shown under; rename it")
    return labelled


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

    estimand: Estimand
    period: int
    group: str | None
    counts: Floats

    @property
    def measure(self) -> str:
        return self.estimand.name

    @property
    def outcome(self) -> str:
        return self.estimand.outcome

    @property
    def when(self) -> str:
        return self.estimand.when(self.period)

    @property
    def start(self) -> dt.date:
        return self.estimand.lock.calendar.start(self.measure, self.period)

    @property
    def days(self) -> int:
        """The last period may have fewer than the others."""
        return self.estimand.lock.periods_of[self.measure].length(self.period)

    def settled(self, first: Estimate) -> float:
        """The most that the mean can have risen with no cause, from the start of `first` to the middle of this."""
        return self.estimand.lock.measures[self.measure].settled_by((self.start - first.start).days + self.days / 2)

    @property
    def band(self) -> str | None:
        return self.estimand.band

    @cached_property
    def bands(self) -> list[Estimate]:
        return [replace(self, estimand=estimand) for estimand in self.estimand.bands]

    @property
    def bin_edges(self) -> Floats | None:
        """In the column's unit. None for strings."""
        return None if self.estimand.scale is None else counting.bin_edges(self.estimand.scale)

    @cached_property
    def reports(self) -> int:
        """With "no data" included."""
        return counting.reports_in(self.estimand.release.mechanism, self.counts)

    @cached_property
    def with_data(self) -> Interval | None:
        """The share of the reports. Donors who sent none are in neither number."""
        share = self.estimand.decoder.with_data(self.counts) if self.estimand.decoder else None
        return share and share.within(0, 1)

    @cached_property
    def mean(self) -> Interval | None:
        return self.estimand.possible(self.unbiased_mean)

    @cached_property
    def unbiased_mean(self) -> Interval | None:
        """Noise can take it outside the range. Whatever combines means starts from this, so that it gains no bias."""
        return self.estimand.in_units(self._decoder.mean(self.counts)) if self._decoder else None

    def mean_within(self, z: float) -> Interval | None:
        """Unbiased, with an interval of that many standard errors."""
        if z == Z or self._decoder is None:
            return self.unbiased_mean
        return self.estimand.in_units(self._decoder.mean(self.counts, z))

    @cached_property
    def sd(self) -> Interval | None:
        """Between donors. Its interval is that of the variance, which is most when half of them are at each end."""
        scale, mean, decoder = self.estimand.scale, self.unbiased_mean, self._decoder
        if not (scale and mean and decoder) or self.estimand.value != "reading" or scale.levels < 3:
            return None
        values = counting.level_values(scale)
        variance = decoder.mean(self.counts, Z, (values - mean.value) ** 2)
        # Rounding at random adds a sixth of a step squared, and the mean's own error takes its square away.
        shift = mean.standard_error**2 - (values[1] - values[0]) ** 2 / 6 * (scale.rounding == "random")
        if variance is None:
            return None
        low, high = self.estimand.ends
        possible = variance.stretched(float(shift), float(shift) + 1).within(0, (high - low) ** 2 / 4)
        return Interval(*(point**0.5 for point in possible))

    @cached_property
    def quantile_intervals(self) -> dict[float, Interval] | None:
        """Around the smoothed quantiles: all values whose share of donors below might be right (Woodruff, 1952)."""
        scale, quantiles = self.estimand.scale, self.quantiles
        if quantiles is None or self._decoder is None or scale is None:
            return None
        values = counting.level_values(scale)
        step = values[1] - values[0]
        spread = (quantiles[0.75] - quantiles[0.25]) / 1.35 / step
        places, below = self._decoder.cumulative(self.counts, spread)
        if below is None:
            return None
        lows, highs = np.array([(share.low, share.high) for share in below]).T
        # An edge lies between two levels. If those are the only possible values, it stands for the one beyond.
        edges, inwards = values[0] + places * step, step / 2 * (scale.rounding == "nearest")
        ends = (values[0], values[-1]) if scale.rounding != "down" else (values[0] - step / 2, values[-1] + step / 2)
        found = {}
        for level, value in quantiles.items():
            too_low, too_high = edges[(highs < level) & (edges <= value)], edges[(lows > level) & (edges >= value)]
            low, high = too_low.max(initial=ends[0] - inwards), too_high.min(initial=ends[1] + inwards)
            found[level] = Interval(value, min(float(low + inwards), value), max(float(high - inwards), value))
        return found

    @cached_property
    def unbiased_shares(self) -> list[Interval] | None:
        """One for each bin, where the mechanism counts bins."""
        decoder = self._decoder
        return decoder.shares(self.counts) if isinstance(decoder, ShareDecoder) and self.estimand.counts_bins else None

    @cached_property
    def shares(self) -> Floats | None:
        """One for each bin, smoothed. They are not negative, and sum to 1 over the donors with data."""
        scale, shape = self.estimand.scale, self._shape
        if shape is None or scale is None or scale.rounding != "random":
            return shape
        below = np.interp(counting.bin_edges(scale), *self._cumulative())
        below[0], below[-1] = 0, 1
        return np.diff(below).clip(0)

    @cached_property
    def quantiles(self) -> dict[float, float] | None:
        """Of the smoothed shape."""
        scale, shape = self.estimand.scale, self._shape
        if shape is None or scale is None or not self.estimand.has_shape:
            return None
        if scale.rounding == "nearest":
            values = counting.level_values(scale)[shape.cumsum().searchsorted(QUANTILES)]
        else:
            edges, below = self._cumulative()
            values = np.interp(QUANTILES, below, edges)
        return dict(zip(QUANTILES, values.tolist(), strict=True))

    @cached_property
    def drift(self) -> Drift | None:
        decoder = self._decoder
        if self.estimand.value != "rank" or not isinstance(decoder, ShareDecoder):
            return None
        at_or_below = np.tri(decoder.levels - 1, decoder.levels)
        expected = at_or_below.mean(axis=1).tolist()
        shown = decoder.shares(self.counts, at_or_below)
        if shown is None:
            return None
        # Every cut of every period is a chance of a false alarm.
        looks = len(expected) * len(self.estimand.lock.periods(self.measure))
        sure = decoder.shares(self.counts, at_or_below, NormalDist().inv_cdf(1 - 0.025 / looks)) or []
        gaps = (max(share.low - even, even - share.high) for share, even in zip(sure, expected, strict=False))
        widest = max(range(len(expected)), key=lambda cut: abs(shown[cut].value - expected[cut]))
        return Drift(widest + 1, shown[widest].within(0, 1), expected[widest], max(gaps, default=0) > TOLERATED_DRIFT)

    @property
    def _decoder(self) -> Decoder | None:
        return self.estimand.decoder if self.with_data else None

    @cached_property
    def _shape(self) -> Floats | None:
        """By level."""
        return self._decoder.shape(self.counts) if self._decoder and not self.estimand.mean_alone else None

    def _cumulative(self) -> tuple[Floats, Floats]:
        """The edges between levels, and the share below each."""
        assert self.estimand.scale is not None and self._shape is not None
        scale = self.estimand.scale
        values = np.linspace(counting.level_values(scale)[0], counting.level_values(scale)[-1], len(self._shape))
        inner = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
        return counting.bin_edges(scale) if scale.rounding == "down" else inner, np.append(0, self._shape.cumsum())


@dataclass(frozen=True)
class Overall:
    """A measure's mean over all periods. Its interval allows for one donor's reports being alike."""

    measure: str
    reports: int
    mean: Interval | None
    outcome: str


def by_period(estimand: Estimand, tally: Tally, group: str | None = None) -> list[Estimate]:
    lock = estimand.lock
    empty = np.zeros((len(lock.groups) + 1, estimand.release.mechanism.counters), np.int64)
    rows = slice(None) if group is None else [lock.groups.index(group)]
    return [
        Estimate(estimand, period, group, tally.counts.get((estimand.name, period), empty)[rows].sum(0, np.float64))
        for period in lock.periods(estimand.name)
    ]


@dataclass(frozen=True, eq=False)
class _OfPanel(Estimate):
    """Several periods together. Its interval comes from each sampled donor's total over them."""

    totals: Floats  # a column for each donor
    sampled: int  # their reports

    def mean_within(self, z: float) -> Interval | None:
        if self._decoder is None or self.totals.shape[1] < MIN_DONORS:
            return None
        ratio = Ratios.of_scores(self._decoder.mean_weights @ self.counts, self.totals, self.reports / self.sampled)
        return self.estimand.in_units(ratio.interval(z))


def pooled(periods: list[Estimate], tally: Tally) -> Estimate:
    """All of one group's periods as one. Take its mean from `mean_within`."""
    first, decoder = periods[0], periods[0].estimand.decoder
    whole = replace(first, counts=np.sum([estimate.counts for estimate in periods], axis=0))
    if len(periods) == 1 or decoder is None or not whole.reports:
        return whole
    if first.estimand.release.shared:  # Nothing links a donor's reports, so they are taken to be as alike as can be.
        count = sum(bool(estimate.reports) for estimate in periods)
        averaged = whole.counts / count
        averaged[1] /= count
        return replace(whole, counts=averaged)
    sample = tally.panels[first.measure].whole()
    if first.group is not None:
        sample = sample.take(np.flatnonzero(sample.groups == tally.lock.groups.index(first.group)))
    _, donors = np.unique(sample.keys, return_inverse=True)
    by_report = counting.scores(decoder.mechanism, sample.reports, decoder.mean_weights)
    totals = np.array([np.bincount(donors, row) for row in by_report], np.float64)
    return _OfPanel(first.estimand, first.period, first.group, whole.counts, totals, len(sample.reports))


def overall(periods: list[Estimate], tally: Tally) -> Overall:
    estimand, reports = periods[0].estimand, sum(estimate.reports for estimate in periods)
    mean = pooled(periods, tally).mean_within(Z) if estimand.has_mean else None
    return Overall(estimand.name, reports, estimand.possible(mean), estimand.outcome)
