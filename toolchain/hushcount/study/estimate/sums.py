"""Means and weighted regressions from the noisy sums of `hc_block`s.

A donor's outcome p lies from -1 to 1, their covariates z are in SDs, and their weight w is 0 if they have no data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hushcount.base.native import C
from hushcount.core.privacy.shared import NORM, Sums
from hushcount.study.estimate.linear import MIN_DONORS, SERVERS, Decoder
from hushcount.study.estimate.ratio import Floats, Interval, Z
from hushcount.study.privacy.encoding import blocks

_EVEN_VARIANCE, _DOUBT = 1 / 3, 0.3  # of p before the reports are seen, and the SD of that guess
_FIRM = 2  # The covariates' least spread must be this many times their noise.
_USUAL_WEIGHT = 0.7
_PLANNED_PEOPLE = 8192


class SumsDecoder(Decoder):
    """For one outcome. It reads some of a report's bands, as if the rest had no data."""

    mechanism: Sums

    def __init__(self, mechanism: Sums, outcome: int, bands: Sequence[int]) -> None:
        self.mechanism, size, count = mechanism, mechanism.band_size, mechanism.covariates
        self._bands = len(bands)
        # From a block's numbers to the totals of w, wp, wp², wpz, wz and wzz.
        totals = np.diag([0.0, 0, -2, *[1] * count, *[3] * (size - 3 - count)])
        totals[1, 0], totals[[0, 2], 1] = 1, 3 if mechanism.bands > 1 else 1
        totals *= mechanism.shape["bound"] / C.HC_BLOCK_ONE / NORM
        chosen = np.isin(range(mechanism.outcomes * mechanism.bands), outcome * mechanism.bands + np.array(bands))
        on_sums = np.kron(chosen, totals)
        on_reports = -NORM * on_sums.sum(axis=1) + np.isin(range(size), (0, 2)) * (mechanism.bands == 1)
        self.totals = np.column_stack([on_reports, np.zeros(size), on_sums])  # weights on the counters
        self.mean_weights = np.stack([(self.totals[1] + self.totals[0]) / 2, self.totals[0]])
        self._spread = totals @ totals.T

    def noise(self, counts: Floats) -> Floats:
        """The covariance of the totals, from the servers and from rounding."""
        return (SERVERS * self.mechanism.noise_variance * self._bands * counts[1] + counts[0] / 6) * self._spread

    def expected(self, shares: Floats) -> Floats:
        """Covariates are taken to be normal and unrelated, and bands to be alike and of one size."""
        block = _expected_block(self.mechanism, shares.tobytes())
        return np.append([1, 0], np.tile(block, self.mechanism.outcomes))

    def expected_counts(self, shares: Floats, reports: int, pools: int) -> Floats:
        return self.expected(shares) * reports + pools * (np.arange(self.mechanism.counters) == 1)

    def mean(self, counts: Floats, z: float = Z, values: Floats | None = None) -> Interval | None:
        """Any `values` must be quadratic in the level."""
        (donors, first, second), noise = self.totals[:3] @ counts, self.noise(counts)[:3, :3]
        if donors <= 0:
            return None
        mean = first / donors
        variance = _shrunk(
            second / donors - mean**2, np.array([2 * mean**2 - second / donors, -2 * mean, 1]) / donors, noise
        )
        square, slope, level = (
            (0, 0.5, 0.5) if values is None else np.polyfit(np.linspace(-1, 1, len(values)), values, 2)
        )
        value = (square * second + slope * first) / donors
        # The fourth moment is not sent, and is taken to be a normal's. Adding 3 widens it as Student's t does.
        sampling = ((slope + 2 * square * mean) ** 2 * variance + 2 * (square * variance) ** 2) * (
            min(donors, counts[0]) + 3
        )
        gradient = np.array([-value, slope, square])
        margin = z * math.sqrt(sampling + gradient @ noise @ gradient) / donors
        return Interval(*(float(level + value + side * margin) for side in (0, -1, 1)))

    def _variance_of_having_data(self, counts: Floats, share: float) -> float:
        return share - share**2 + self.noise(counts)[0, 0] / counts[0]


def _shrunk(variance: float, gradient: Floats, noise: Floats) -> float:
    """A variance that is mostly noise could come out as none, so it is drawn towards that of an even spread."""
    doubt = gradient @ noise @ gradient
    return float(np.clip(variance + (_EVEN_VARIANCE - variance) * doubt / (doubt + _DOUBT**2), 0, 1))


@lru_cache(maxsize=16)
def _expected_block(mechanism: Sums, shares: bytes) -> Floats:
    """By the device's own code."""
    random, of_levels = np.random.default_rng(0), np.frombuffer(shares)
    with_data, people = of_levels[:-1].sum(), np.arange(_PLANNED_PEOPLE)
    outcomes = np.interp(
        (people + 0.5) / len(people), of_levels[:-1].cumsum() / with_data, np.linspace(-1, 1, len(of_levels) - 1)
    )
    terms = np.column_stack([outcomes, random.standard_normal((len(people), mechanism.covariates))])
    one_band = blocks(mechanism, terms, 0, random).mean(axis=0)[: mechanism.band_size] - NORM
    none = blocks(mechanism, terms[:1] * np.nan, 0, random)[0] - float(NORM)
    if mechanism.bands == 1:  # Rounding would leave it a step out.
        none[1] = -NORM * C.HC_BLOCK_ONE / mechanism.shape["bound"]
    return NORM + with_data * np.tile(one_band, mechanism.bands) / mechanism.bands + (1 - with_data) * none


@dataclass(frozen=True)
class Fit:
    """Of p on a level for each group that has reports, and then on the covariates."""

    groups: list[int]
    coefficients: Floats
    covariance: Floats

    def combined(self, weights: Floats, z: float = Z) -> Interval:
        value, margin = (
            float(weights @ self.coefficients),
            z * math.sqrt(max(float(weights @ self.covariance @ weights), 0)),
        )
        return Interval(value, value - margin, value + margin)


def regression(decoder: SumsDecoder, by_group: Sequence[Floats]) -> Fit | int:
    """Weighted least squares from each group's counters. If they cannot support it, about how many reports would."""
    count = decoder.mechanism.covariates
    groups = [at for at, counts in enumerate(by_group) if counts[0]]
    # Where each entry of one group's normal equations is among its totals.
    products = np.zeros((count, count), int)
    products[np.triu_indices(count)] = 3 + 2 * count + np.arange(math.comb(count + 1, 2))
    firsts = np.array([0, *range(3 + count, 3 + 2 * count)])
    on_left = np.block([[firsts], [firsts[1:, None], np.maximum(products, products.T)]])
    on_right = np.array([1, *range(3, 3 + count)])

    size, all_counts = len(groups) + count, np.sum(by_group, axis=0)
    places = [np.array([at, *range(len(groups), size)]) for at in range(len(groups))]
    left, right = np.zeros((size, size)), np.zeros(size)
    for own, group in zip(places, groups, strict=True):
        totals = decoder.totals @ by_group[group]
        left[np.ix_(own, own)] += totals[on_left]
        right[own] += totals[on_right]
    totals, noise = decoder.totals @ all_counts, decoder.noise(np.append(all_counts[0], max(all_counts[1], 1)))
    blur, least = math.sqrt(noise[-1, -1]), np.linalg.eigvalsh(left)[0]
    if least < max(_FIRM * blur, MIN_DONORS):
        each = min(max(least, blur) / max(all_counts[0], 1), _USUAL_WEIGHT / max(len(groups), 1))
        return round(float(f"{max((_FIRM + 1) * blur, 2 * MIN_DONORS) / each:.2g}"))

    inverse = np.linalg.inv(left)
    fitted = inverse @ right
    added, gradient, unit = np.zeros((size, size)), np.zeros(len(totals)), np.eye(len(totals))
    for own, group in zip(places, groups, strict=True):
        # How the equations' residual moves with each total.
        residual = unit[on_right] - np.einsum("ijk,j->ik", unit[on_left], fitted[own])
        added[np.ix_(own, own)] += residual @ decoder.noise(by_group[group]) @ residual.T
        gradient += (unit[2] - fitted[own] @ (unit[on_right] + residual)) / len(groups)
    donors = max(totals[0] - size, 1)
    variance = _shrunk((totals[2] - fitted @ right) / donors, gradient / donors, noise)
    return Fit(groups, fitted, inverse @ (variance * left + added) @ inverse)
