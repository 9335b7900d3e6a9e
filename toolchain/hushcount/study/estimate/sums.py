"""Decoders for the noisy sums of two servers. Each reads some of a report's bands, as if the rest had no data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hushcount.core.privacy.mechanisms import COIN_SIDES
from hushcount.core.privacy.scale import Scale
from hushcount.core.privacy.shared import Shared
from hushcount.study.estimate.linear import Decoder, ShareDecoder
from hushcount.study.estimate.ratio import Floats, Interval, Ratios, Z
from hushcount.study.estimate.shapes import shape_from_rounded

_SERVERS = 2


class _Sums(Decoder):
    mechanism: Shared

    def _read(self, mechanism: Shared, bands: Sequence[int]) -> None:
        self.mechanism, self._keep = mechanism, mechanism.keep / COIN_SIDES
        self._matrix, rows = np.array(mechanism.matrix, np.float64), len(mechanism.block)
        chosen = np.kron(np.isin(range(mechanism.bands), bands), np.eye(rows))
        self._by_symbol = chosen @ self._matrix
        at_random = (1 - self._keep) * self._by_symbol.mean(axis=1, keepdims=True)
        self.unbiased = np.hstack([-at_random, 0 * at_random, chosen]) / self._keep  # weights on the counters
        self._for_a_pool = _SERVERS * mechanism.noise_variance * len(bands) / self._keep**2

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


class HistogramDecoder(_Sums, ShareDecoder):
    def __init__(self, mechanism: Shared, bands: Sequence[int], rounded_at_random: bool) -> None:
        self._read(mechanism, bands)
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


class MomentsDecoder(_Sums):
    """The sums give the total of any quadratic in the level, and nothing else."""

    def __init__(self, mechanism: Shared, bands: Sequence[int]) -> None:
        self._read(mechanism, bands)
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

    def cumulative(self, counts: Floats, spread: float) -> tuple[Floats, list[Interval] | None]:
        return np.empty(0), None

    def shape(self, counts: Floats) -> Floats | None:
        return None

    def _variance_of_having_data(self, counts: Floats, share: float) -> float:
        noise = self._donors @ self._covariance(counts) @ self._donors
        return share / self._keep - share**2 + noise / counts[0]

    def _covariance(self, counts: Floats) -> Floats:
        return counts[0] * self._noise + self.servers_noise(counts) * np.eye(len(self._noise))


def shared_decoder(mechanism: Shared, scale: Scale | None, bands: Sequence[int]) -> Decoder:
    if mechanism.statistic == "moments":
        return MomentsDecoder(mechanism, bands)
    return HistogramDecoder(mechanism, bands, scale is not None and scale.rounding == "random")
