"""Unbiased linear estimators: fixed weights on a mechanism's counters, from the integers that the device uses.

A symbol is a level or a candidate string, and the last symbol is "no data". Values are scaled from 0 to 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, singledispatch

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.core.device import text_reading
from hushcount.core.privacy.mechanisms import COIN_SIDES, Bits, Mechanism, Subset, Window
from hushcount.core.privacy.release import Scale
from hushcount.core.privacy.shared import Symbols
from hushcount.study.estimate.ratio import Floats, Interval, Ratios, Z
from hushcount.study.estimate.shapes import onto_simplex, shape_from_rounded, shape_from_shares, shape_from_wave
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, bloom_bits

MIN_DONORS = 10
SERVERS = 2
MAX_CANDIDATES = 2000
_SURE_OF_DATA = 3.0  # standard errors by which the share with data must exceed zero
_LEAST_NOISE = 0.6  # of what is expected. Any nearer to 1, and intervals for few donors cover over 97%.
_MAX_PLACES = 200
_RAMP_REPORTS = 1000  # A ramp is one SD wide up to this many noiseless reports, and narrower beyond.
_MAX_DESIGN_CELLS = 30_000_000


class Decoder(ABC):
    mechanism: Mechanism
    mean_weights: Floats  # two rows: a donor's value, and that they have data. Both expect 0 for "no data".

    @abstractmethod
    def expected(self, shares: Floats) -> Floats:
        """The counters that one report adds on average, given each symbol's share."""

    def expected_counts(self, shares: Floats, reports: int, pools: int) -> Floats:
        """For that many reports, which two servers would sum in that many pools."""
        return self.expected(shares) * reports

    def servers_noise(self, counts: Floats) -> float:
        """The variance that they have added to each sum."""
        return 0

    @abstractmethod
    def mean(self, counts: Floats, z: float = Z, values: Floats | None = None) -> Interval | None:
        """Of the levels, or of the `values` that are given for them."""

    def cumulative(self, counts: Floats, spread: float) -> tuple[Floats, list[Interval] | None]:
        """Places among the levels, and the share of donors below each. `spread` is their SD, roughly, in levels."""
        return np.empty(0), None

    def shape(self, counts: Floats) -> Floats | None:
        """Smoothed shares, which are not negative and sum to 1: of the levels, or of finer steps between them."""
        return None

    @abstractmethod
    def _variance_of_having_data(self, counts: Floats, share: float) -> float:
        """For one report."""

    def with_data(self, counts: Floats) -> Interval | None:
        """The share of reports that have data, or None if too few do to say anything about them."""
        reports = counting.reports_in(self.mechanism, counts)
        donors = float(self.mean_weights[1] @ counts)
        if min(reports, round(donors)) < MIN_DONORS:
            return None
        share = donors / reports
        error = float(np.sqrt(max(self._variance_of_having_data(counts, min(share, 1)), 0) / reports))
        return Interval(share, share - Z * error, share + Z * error) if share > _SURE_OF_DATA * error else None


class WaveDecoder(Decoder):
    """Square wave. Its linear estimates of single levels are too noisy to use, so its shares have no intervals."""

    mechanism: Window

    def __init__(self, mechanism: Window, half_ends: bool = False) -> None:
        self.mechanism, self._half_ends, levels = mechanism, half_ends, mechanism.levels
        self._channel = counting.channel(mechanism)
        self.mean_weights = counting.unbiased_weights(mechanism, np.stack([np.linspace(0, 1, levels), np.ones(levels)]))
        self._ramps: dict[int, tuple[Floats, Floats]] = {}

    @cached_property
    def _level_weights(self) -> Floats:
        return counting.unbiased_weights(self.mechanism, np.eye(self.mechanism.levels))

    def expected(self, shares: Floats) -> Floats:
        return shares @ self._channel

    def mean(self, counts: Floats, z: float = Z, values: Floats | None = None) -> Interval | None:
        weights = self.mean_weights
        if values is not None:
            weights = np.stack([values @ self._level_weights, weights[1]])
        return _window_mean(self.mechanism, weights, counts).interval(z)

    def cumulative(self, counts: Floats, spread: float) -> tuple[Floats, list[Interval] | None]:
        """A sharp step would be far too noisy, so each is a ramp. More reports allow a steeper one, with less bias."""
        levels, has_data = self.mechanism.levels, self.mean_weights[1]
        signal = counts.sum() * (self.mechanism.keep / COIN_SIDES) ** 2
        size = round(2 * np.log2(np.clip(spread * min(_RAMP_REPORTS / signal, 1) ** 0.2, 1, levels)))
        if size not in self._ramps:
            places = np.linspace(0.5, levels - 1.5, min(levels - 1, _MAX_PLACES))
            # Near an end a ramp is cut short, so that it stays centred on its place.
            widths = np.minimum(2 ** (size / 2), 2 * np.minimum(places + 0.5, levels - 0.5 - places))
            ramps = ((places[:, None] - np.arange(levels)) / widths[:, None] + 0.5).clip(0, 1)
            self._ramps[size] = places, ramps @ self._level_weights
        places, numerators = self._ramps[size]
        moments = numerators**2 @ counts, numerators @ (has_data * counts), has_data**2 @ counts
        return places, Ratios(numerators @ counts, has_data @ counts, *moments).intervals()

    def shape(self, counts: Floats) -> Floats:
        with_data = min(self.mean_weights[1] @ counts, counts.sum())
        return shape_from_wave(self.mechanism, counts, with_data, self._half_ends)

    def _variance_of_having_data(self, counts: Floats, share: float) -> float:
        shares = np.append(np.full(self.mechanism.levels, share / self.mechanism.levels), 1 - share)
        return self.expected(shares) @ self.mean_weights[1] ** 2 - share**2


class ShareDecoder(Decoder):
    """A mechanism that estimates every symbol's share θ.

    For any t with θ·t = 0, one report's estimate of θ·t has variance own × θ·t² + t·noise·t.
    """

    def __init__(self, mechanism: Mechanism, weights: Floats, own: float, noise: Floats) -> None:
        self.mechanism = mechanism
        self._weights, self._own, self._all_noise, self._noise = weights[:-1], own, noise, noise[:-1, :-1]
        self.levels, self._values = len(self._weights), np.linspace(0, 1, len(self._weights))
        self._noise_of_levels = self._noise.diagonal(), self._noise.sum(axis=1)
        self.mean_weights = np.stack([self._values @ self._weights, self._weights.sum(axis=0)])

    def shares(self, counts: Floats, sets: Floats | None = None, z: float = Z) -> list[Interval] | None:
        """Of each level, or of each set of levels (rows of 0 and 1), among donors with data."""
        reports, donors = counting.reports_in(self.mechanism, counts), self._weights @ counts
        constant, cross = self._noise_of_levels
        if sets is not None:
            constant, cross = ((mixed := sets @ self._noise) * sets).sum(axis=1), mixed.sum(axis=1)
        noisy = reports * self.misfit(counts)
        # Under a share r, θ·t² is r(1 - r) of the share with data. As in Wilson's interval, 0% and 100% are no trouble.
        sampling = self._own * min(donors.sum(), reports)
        numerators = donors if sets is None else sets @ donors
        square = noisy * self._noise_of_levels[1].sum() - sampling
        collisions = self._collisions_of_levels if sets is None else self._collisions(sets)
        constant = noisy * constant + collisions @ donors.clip(0)
        added = self.servers_noise(counts)
        in_sets = added if sets is None else added * sets.sum(axis=1)
        cross = noisy * cross - sampling / 2 + in_sets
        return Ratios(numerators, donors.sum(), constant + in_sets, cross, square + added * self.levels).intervals(z)

    def mean(self, counts: Floats, z: float = Z, values: Floats | None = None) -> Interval | None:
        if self.levels <= 2 and values is None:
            shares = self.shares(counts, z=z)
            return shares[-1] if shares else None
        scores = np.stack([self._values if values is None else values, np.ones(self.levels)])
        return self._mean_ratio(counts, scores).interval(z)

    def cumulative(self, counts: Floats, spread: float) -> tuple[Floats, list[Interval] | None]:
        last = np.unique(np.linspace(0, self.levels - 2, _MAX_PLACES).round())
        return last + 0.5, self.shares(counts, (np.arange(self.levels) <= last[:, None]).astype(np.float64))

    def _mean_ratio(self, counts: Floats, scores: Floats) -> Ratios:
        reports, totals = counting.reports_in(self.mechanism, counts), scores @ (self._weights @ counts)
        donors = onto_simplex(self._weights @ counts / totals[1]) * min(totals[1], reports)
        moments = self._own * (scores * donors) @ scores.T + reports * scores @ self._noise @ scores.T
        moments += self.servers_noise(counts) * scores @ scores.T
        collisions = self._collisions(scores[:1] - totals[0] / totals[1]) @ donors
        return Ratios(totals[:1], totals[1], moments[0, 0] + collisions, moments[0, 1], moments[1, 1])

    def shape(self, counts: Floats) -> Floats:
        reports, donors = counting.reports_in(self.mechanism, counts), self._weights @ counts
        total = min(donors.sum(), reports)
        shares = (donors + (total - donors.sum()) / self.levels) / total
        floor = (self._noise_of_levels[0] * reports + self.servers_noise(counts)) / total**2
        return shape_from_shares(shares, floor, (self._own - 1) / total, total)

    def misfit(self, counts: Floats) -> float:
        """By how much the noise's variance must be raised for reports that no symbol explains."""
        return 1.0

    @cached_property
    def _collisions_of_levels(self) -> Floats:
        return self._collisions(np.eye(self.levels))

    def _collisions(self, targets: Floats) -> Floats:
        """The variance that the draw of a cohort adds to each target (rows), for a donor at each level."""
        return np.zeros_like(targets)

    def _variance_of_having_data(self, counts: Floats, share: float) -> float:
        test = np.append(np.ones(self.levels), 0) - share
        added = self.servers_noise(counts) * self.levels / counting.reports_in(self.mechanism, counts)
        return self._own * share * (1 - share) + test @ self._all_noise @ test + added


class DirectDecoder(ShareDecoder):
    """Generalised randomised response."""

    mechanism: Window

    def __init__(self, mechanism: Window) -> None:
        symbols, keep = mechanism.outputs, mechanism.keep / COIN_SIDES
        if_other = (1 - keep) / symbols
        weights = (np.eye(symbols) - if_other) / keep
        super().__init__(mechanism, weights, 1 / keep, if_other / keep**2 * (np.eye(symbols) - if_other))

    def expected(self, shares: Floats) -> Floats:
        return shares @ counting.channel(self.mechanism)

    def shares(self, counts: Floats, sets: Floats | None = None, z: float = Z) -> list[Interval] | None:
        """Among few donors, or near 0% or 100%, a count is skewed. Each end moves by Cornish and Fisher's term."""
        intervals = super().shares(counts, sets, z)
        if intervals is None:
            return None
        keep, symbols = self.mechanism.keep / COIN_SIDES, self.levels + 1
        donors, if_other = self.mean_weights[1] @ counts, (1 - keep) / symbols
        with_data, size = min(donors / counts.sum(), 1), 1 if sets is None else sets.sum(axis=1)
        values, *ends = np.array([list(interval) for interval in intervals]).T
        share = np.clip(ends, 0, 1)
        # A report is of a level in the set, of another level, or of "no data".
        chances = np.stack([keep * with_data * share + if_other * size, keep * with_data * (1 - share)])
        chances[1] += if_other * (self.levels - size)
        chances = np.concatenate([chances, 1 - chances.sum(axis=0, keepdims=True)])
        scores = (np.stack([1 - share, -share, 0 * share]) - if_other * (size - share * self.levels)) / keep
        skew = (chances * scores**3).sum(axis=0) / (chances * scores**2).sum(axis=0).clip(1e-300)
        lows, highs = ends - (z * z - 1) / 6 * skew / donors
        return [Interval(*row) for row in np.c_[values, np.minimum(lows, values), np.maximum(highs, values)].tolist()]

    def _mean_ratio(self, counts: Floats, scores: Floats) -> Ratios:
        return _window_mean(self.mechanism, scores @ self._weights, counts)


class BitsDecoder(ShareDecoder):
    """Unary encoding and RAPPOR, by least squares on `design`: the chance that a symbol sets each cohort's bit."""

    def __init__(self, mechanism: Bits, design: Floats) -> None:
        cohorts, bits, symbols = design.shape
        self._design = design
        self._if_clear, if_set = map(float, mechanism.chances)
        self._gap = if_set - self._if_clear
        flat = design.reshape(-1, symbols)
        spread = _inverse(flat.T @ flat / cohorts)
        # Holding the shares to a sum of 1 is linear too, and removes much noise from a mean.
        towards_one = spread.sum(axis=1) / spread.sum()
        spread -= np.outer(towards_one, spread.sum(axis=0))
        on_bits = (spread @ flat.T).reshape(symbols, cohorts, bits) / self._gap
        on_reports = towards_one[:, None, None] - self._if_clear * on_bits.sum(axis=2, keepdims=True)
        weights = np.concatenate([on_bits, on_reports], axis=2).reshape(symbols, -1)
        # A set bit has more noise than a clear one, or less. With hashes that is averaged over a symbol's bits.
        extra = (1 - if_set - self._if_clear) / self._gap / design[0, :, 0].sum()
        noise = spread * self._if_clear * (1 - self._if_clear) / self._gap**2
        super().__init__(mechanism, weights, 1 + extra, noise + extra * np.outer(towards_one, towards_one))

    def expected(self, shares: Floats) -> Floats:
        chances = self._if_clear + self._gap * self._design @ shares
        return np.pad(chances, [(0, 0), (0, 1)], constant_values=1).ravel() / len(chances)

    def _collisions(self, targets: Floats) -> Floats:
        cohorts, squares = len(self._design), np.zeros_like(targets)
        if cohorts > 1:
            weights = (targets @ self._weights).reshape(len(targets), cohorts, -1)
            for cohort, design in enumerate(self._design):
                own = weights[:, cohort]
                expected = own[:, :-1] @ (self._if_clear + self._gap * design[:, :-1]) + own[:, -1:]
                squares += (expected - targets) ** 2
        return squares / cohorts


class SubsetDecoder(ShareDecoder):
    """Subset selection, whose bits are not independent."""

    def __init__(self, mechanism: Subset) -> None:
        if_clear, if_set, both_clear, one_set = map(float, (*mechanism.chances, *mechanism.pair_chances))
        self._if_clear, self._gap, each = if_clear, if_set - if_clear, np.eye(mechanism.levels + 1)
        weights = np.pad(each, [(0, 0), (0, 1)], constant_values=-if_clear) / self._gap
        own = self._gap - 2 * (one_set - both_clear)
        noise = (if_clear - both_clear) * each + both_clear - if_clear**2
        super().__init__(mechanism, weights, own / self._gap**2, noise / self._gap**2)

    def expected(self, shares: Floats) -> Floats:
        return np.append(self._if_clear + self._gap * shares, 1)


class StringDecoder(BitsDecoder):
    """Candidates, and then one level for all other strings, which is taken to set every bit alike."""

    def __init__(self, mechanism: Bits, candidates: Sequence[str]) -> None:
        design = _design(mechanism, [*map(text_reading, candidates), 0])
        design[:, :, -2] = 1 - (1 - 1 / mechanism.levels) ** mechanism.c_field("hashes")
        design[:, -1, -2] = 0
        super().__init__(mechanism, design)

    def shape(self, counts: Floats) -> Floats:
        donors = self._weights @ counts
        return onto_simplex(donors / donors.sum())  # Strings have no order to smooth along.

    def misfit(self, counts: Floats) -> float:
        """A common string that is no candidate lands on the bits of some that are."""
        by_cohort = counts.reshape(len(self._design), -1)
        reports = by_cohort[:, -1:]
        shares = self._weights @ counts / reports.sum()
        chances = self._if_clear + self._gap * self._design @ np.append(shares, 1 - shares.sum())
        squares = ((by_cohort[:, :-1] - reports * chances) ** 2).sum()
        variances = reports * (chances * (1 - chances)).clip(self._if_clear * (1 - self._if_clear))
        expected = variances.sum() * max(1, chances.size - self.levels) / chances.size
        spread = np.sqrt((2 * variances**2 + variances).sum())
        return float(squares / expected) if squares > expected + 5 * spread else 1.0


class _OfSymbols(Decoder):
    """For the noisy sums of two servers. It reads some of a report's bands, as if the rest had no data."""

    mechanism: Symbols

    def __init__(self, mechanism: Symbols, bands: Sequence[int]) -> None:
        self.mechanism, self._keep = mechanism, mechanism.keep / COIN_SIDES
        self._matrix, rows = np.array(mechanism.matrix, np.float64), len(mechanism.block)
        chosen = np.kron(np.isin(range(mechanism.bands), bands), np.eye(rows))
        self._by_symbol = chosen @ self._matrix
        at_random = (1 - self._keep) * self._by_symbol.mean(axis=1, keepdims=True)
        self.unbiased = np.hstack([-at_random, 0 * at_random, chosen]) / self._keep  # weights on the counters
        self._for_a_pool = SERVERS * mechanism.noise_variance * len(bands) / self._keep**2

    def servers_noise(self, counts: Floats) -> float:
        return self._for_a_pool * counts[1]

    def expected(self, shares: Floats) -> Floats:
        """The bands are taken to be alike, and of one size."""
        symbols = np.append(np.tile(shares[:-1] / self.mechanism.bands, self.mechanism.bands), shares[-1])
        return np.append([1, 0], self._matrix @ (self._keep * symbols + (1 - self._keep) / len(symbols)))

    def expected_counts(self, shares: Floats, reports: int, pools: int) -> Floats:
        return self.expected(shares) * reports + pools * (np.arange(self.mechanism.counters) == 1)

    def _devices_noise(self, by_symbol: Floats) -> Floats:
        """The covariance that one report's randomised response adds to these rows."""
        chance = (1 - self._keep) / self.mechanism.symbols
        totals = chance * by_symbol.sum(axis=1)
        return (chance * by_symbol @ by_symbol.T - np.outer(totals, totals)) / self._keep**2


class HistogramDecoder(_OfSymbols, ShareDecoder):
    def __init__(self, mechanism: Symbols, bands: Sequence[int], rounded_at_random: bool) -> None:
        _OfSymbols.__init__(self, mechanism, bands)
        self._rounded_at_random = rounded_at_random
        noise = self._devices_noise(np.vstack([self._by_symbol, 1 - self._by_symbol.sum(axis=0)]))
        ShareDecoder.__init__(self, mechanism, np.pad(self.unbiased, [(0, 1), (0, 0)]), 1 / self._keep, noise)

    def noise_in_counts(self, counts: Floats) -> Floats:
        """The variance of each level's count, from the servers and the devices."""
        return self.servers_noise(counts) + counts[0] * self._noise.diagonal()

    def shape(self, counts: Floats) -> Floats:
        if not self._rounded_at_random:
            return super().shape(counts)
        donors = self.unbiased @ counts
        variances = self.noise_in_counts(counts) + donors.clip(1) / self._keep
        total = min(donors.sum(), counts[0])
        return shape_from_rounded(donors / total, variances / total**2)


class MomentsDecoder(_OfSymbols):
    """The sums give the total of any quadratic in the level, and nothing else."""

    def __init__(self, mechanism: Symbols, bands: Sequence[int]) -> None:
        _OfSymbols.__init__(self, mechanism, bands)
        self._solver, self._levels = np.linalg.pinv(np.array(mechanism.block, np.float64)), np.arange(mechanism.levels)
        self._noise = self._devices_noise(self._by_symbol)
        self._values = np.linspace(0, 1, mechanism.levels)
        self._donors = np.ones(mechanism.levels) @ self._solver
        self.mean_weights = np.stack([self._values @ self._solver, self._donors]) @ self.unbiased

    def mean(self, counts: Floats, z: float = Z, values: Floats | None = None) -> Interval | None:
        values, sums = self._values if values is None else values, self.unbiased @ counts
        donors, first, second = self._levels ** np.arange(3)[:, None] @ self._solver @ sums
        mean_level = first / donors
        # Rounding at random spreads even equal values. The fourth moment is not sent, and is taken to be a normal's.
        variance = np.clip(second / donors - mean_level**2, 1 / 6, (len(values) // 2) ** 2)
        quadratic, slope, _ = np.polyfit(self._levels - mean_level, values, 2)
        # The last term widens the interval for few donors, as Student's t does.
        sampling = (slope**2 * variance + 2 * (quadratic * variance) ** 2) * (min(donors, counts[0]) + 3) / self._keep
        weights = np.stack([values @ self._solver, self._donors])
        noise = weights @ self._covariance(counts) @ weights.T
        return Ratios(weights[:1] @ sums, donors, sampling + noise[0, 0], noise[0, 1], noise[1, 1]).interval(z)

    def _variance_of_having_data(self, counts: Floats, share: float) -> float:
        noise = self._donors @ self._covariance(counts) @ self._donors
        return share / self._keep - share**2 + noise / counts[0]

    def _covariance(self, counts: Floats) -> Floats:
        return counts[0] * self._noise + self.servers_noise(counts) * np.eye(len(self._noise))


@singledispatch
def decoder_for(mechanism: object, scale: Scale | None, candidates: Sequence[str]) -> Decoder:
    raise TypeError(f"there is no decoder for {mechanism!r}")


@decoder_for.register
def _(mechanism: Subset, scale: Scale | None, candidates: Sequence[str]) -> Decoder:
    return SubsetDecoder(mechanism)


@decoder_for.register
def _(mechanism: Window, scale: Scale | None, candidates: Sequence[str]) -> Decoder:
    at_random = scale is not None and scale.rounding == "random"
    return DirectDecoder(mechanism) if mechanism.window == 1 else WaveDecoder(mechanism, half_ends=at_random)


@decoder_for.register
def _(mechanism: Bits, scale: Scale | None, candidates: Sequence[str]) -> Decoder:
    if scale is None:
        return StringDecoder(mechanism, candidates)
    return BitsDecoder(mechanism, _design(mechanism, list(range(0, scale.levels * LEVEL, LEVEL))))


def shared_decoder(mechanism: Symbols, scale: Scale | None, bands: Sequence[int]) -> Decoder:
    if mechanism.statistic == "moments":
        return MomentsDecoder(mechanism, bands)
    return HistogramDecoder(mechanism, bands, scale is not None and scale.rounding == "random")


def _window_mean(mechanism: Window, mean_weights: Floats, counts: Floats) -> Ratios:
    """At a high ε few reports are random, and by luck maybe none. So their noise has a floor."""
    totals = mean_weights @ counts
    squares = (totals[1] * mean_weights[0] - totals[0] * mean_weights[1]) ** 2  # of each output about the mean
    fewest = _LEAST_NOISE * counts.sum() * (1 - mechanism.keep / COIN_SIDES)
    lacking = max(fewest - counts @ squares / squares.mean(), 0) if squares.any() else 0
    return Ratios.of_scores(totals, mean_weights, counts + lacking / len(counts))


def _design(mechanism: Bits, answers: list[int]) -> Floats:
    cohorts, bits, symbols = mechanism.cohort_count, mechanism.levels + 1, len(answers) + 1
    if symbols > MAX_CANDIDATES + 2 or cohorts * bits * symbols > _MAX_DESIGN_CELLS:
        most = min(MAX_CANDIDATES, _MAX_DESIGN_CELLS // (cohorts * bits) - 2)
        raise HushcountError(f"at most {most:,} values can be decoded from this Bloom filter; use fewer")
    design = np.zeros((cohorts, bits, symbols))
    places = bloom_bits(mechanism, [*answers, NO_DATA])
    design[np.arange(cohorts)[:, None], places, np.arange(symbols)[:, None, None]] = 1
    return design


def _inverse(gram: Floats) -> Floats:
    if not np.any(gram - np.diag(gram.diagonal())):
        return np.diag(1 / gram.diagonal())
    scales, axes = np.linalg.eigh(gram)
    if scales[0] < 1e-9 * scales[-1]:
        remedy = "use fewer, or raise `rappor.cohorts` or `rappor.k`"
        raise HushcountError(f"its Bloom filter cannot tell all the values apart; {remedy}")
    return (axes / scales) @ axes.T
