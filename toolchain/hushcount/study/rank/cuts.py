"""Cut points from the training people's ECDF or from a noisy histogram, and the grid on which a network sees days."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from hushcount.base.errors import HushcountError
from hushcount.core.kinds.ranking import MAX_STEP, TOP_LEVEL, Inputs, Peers, Scenario
from hushcount.core.units import MAX_MILLI, MILLI
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.rank.cohort import Cell, Cohort, chosen, peers_of
from hushcount.study.rank.histograms import Histogram
from hushcount.study.rank.options import MIN_PEOPLE, RankOptions
from hushcount.study.typical import Typical

SPAN = 240  # levels from the first cut point to the last
_MARGIN = (TOP_LEVEL - SPAN) // 2
_FINER = 100  # Without a network, the grid's only use is to keep cut points off the cohort's own values.
_SLICES = 4096
_PEOPLE_PER_KNOT = 38  # Each published quantile helps an attacker to tell who is in the cohort, so few are used.
Floats = NDArray[np.float64]
# The SDs of the priors, for the terms 1, sex, age, age², and sex times age. Middles count in the usual SD.
_MIDDLE = np.array([3, 0.2, 0.25, 0.15, 0.07])
_LOG_WIDTH = np.array([0.5, 0.07, 0.07, 0.04, 0.02])
_OWN_MIDDLE, _LOG_SIZE = 0.08, 0.4  # of each band
_USUAL_SKEW, _SKEW = 0.1, 0.2
_DEVIATES = special.ndtri((np.arange(400) + 0.5) / 400)


@dataclass(frozen=True)
class FittedCuts:
    scenario: Scenario  # with no model yet
    intervals: list[tuple[int, int]]  # 95%, for each cut point
    rounding: float  # the furthest that the grid moved a cut point, in percentile points


def input_encoding(options: RankOptions) -> Inputs:
    if options.recipe == "paper":
        return "plain"
    return "carried" if options.aggregate == "mean" else "centred"


def fit_cuts(cohort: Cohort, cell: Cell, options: RankOptions) -> FittedCuts:
    people = cell.people - cell.held_out_people
    curve = _quantile_curve(cohort.aggregates(cell.training), cohort.shares(cell.training))
    shares, parts = np.arange(1, options.bins) / options.bins, shares_to_fit(options)
    fitted = _through_knots(curve, _knots(cell.people, len(parts) + 1), people, parts, options)
    # The shares of the population that lie below a sample quantile follow a beta law.
    a, b = (people + 1) * shares, (people + 1) * (1 - shares)
    lows, highs = (_harrell_davis(curve, special.betaincinv(a, b, tail), people) for tail in (0.025, 0.975))
    return on_a_grid(cell.peers, fitted, (lows, highs), options)


def shares_to_fit(options: RankOptions) -> NDArray[np.float64]:
    """With two bins there is one cut point, so the quartiles give the scale."""
    parts = options.bins if options.bins > 2 else 4
    return np.arange(1, parts) / parts


def on_a_grid(
    peers: Peers, fitted: NDArray[np.float64], bounds: tuple[NDArray[np.float64], ...], options: RankOptions
) -> FittedCuts:
    """`fitted` has the quantiles at `shares_to_fit`, and `bounds` the low and high end of each cut point's interval."""
    shares, (lows, highs) = np.arange(1, options.bins) / options.bins, bounds
    smooth, (first, last) = fitted if options.bins > 2 else fitted[1:2], fitted[[0, -1]]
    fineness = _FINER if options.method == "cuts" else 1

    # An odd origin and an even step keep every cut point off the means of readings with up to two decimals.
    step = 2 * max(1, math.ceil((last - first) / (2 * SPAN * fineness)))
    origin = (round(first) - _MARGIN * step) | 1
    order = np.arange(len(smooth))
    levels = np.maximum.accumulate(np.rint((smooth - origin) / step).astype(np.int64) - order)
    cuts = origin + step * (np.minimum(levels, (TOP_LEVEL - _MARGIN) * fineness - order[-1]) + order)

    lows = np.minimum(cuts, origin + step * np.floor((lows - origin) / step).astype(np.int64))
    highs = np.maximum(cuts, origin + step * np.ceil((highs - origin) / step).astype(np.int64))
    rounding = 100 * float(np.max(np.abs(np.interp(cuts, smooth, shares) - shares)))

    if input_encoding(options) != "carried":
        origin, step = _day_grid(options, first, last, int(cuts[-1]))
    scenario = Scenario(**dict(peers), cuts=tuple(cuts.tolist()), origin=origin, step=step)
    return FittedCuts(scenario, list(zip(lows.tolist(), highs.tolist(), strict=True)), rounding)


def _quantile_curve(values: NDArray[np.int64], weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """The inverse of the weighted ECDF, at the middle of each of many equal slices."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return values[order[np.searchsorted(cumulative, (np.arange(_SLICES) + 0.5) / _SLICES * cumulative[-1])]]


def _knots(people: int, parts: int) -> NDArray[np.float64]:
    """Which quantiles of a cell are used. Evenly spaced, they give extreme people no more influence than others."""
    count = min(max(people // _PEOPLE_PER_KNOT, 2), parts - 1)
    # With too few people even for two knots, both move towards the median.
    return 0.5 + (np.arange(1, count + 1) / (count + 1) - 0.5) * min(people / (2 * _PEOPLE_PER_KNOT), 1) ** 2


def _through_knots(
    curve: NDArray[np.int64], knots: NDArray[np.float64], people: int, shares: NDArray[np.float64], options: RankOptions
) -> NDArray[np.float64]:
    """The quantiles at `shares`, from only those at `knots`.

    Between and beyond those, the cube root is taken to be normal, as it nearly is for any gamma distribution.
    """
    low, high = to_milli(options.ends).tolist()
    if options.aggregate == "variability":
        low, high = 0, high - low
    roots = np.cbrt(_harrell_davis(curve, knots, people) - low)
    known, wanted = special.ndtri(knots), special.ndtri(shares)
    beyond = (wanted - wanted.clip(known[0], known[-1])) * (roots[-1] - roots[0]) / (known[-1] - known[0])
    return (low + (np.interp(wanted, known, roots) + beyond) ** 3).clip(low, high)


def _harrell_davis(curve: NDArray[np.int64], shares: NDArray[np.float64], people: int) -> NDArray[np.float64]:
    """Quantiles as weighted means of all the ordered values (Harrell and Davis, 1982)."""
    return _weights(tuple(shares), people) @ curve


@lru_cache(maxsize=8)
def _weights(shares: tuple[float, ...], people: int) -> NDArray[np.float64]:
    a = (people + 1) * np.array(shares)[:, None]
    return np.diff(special.betainc(a, people + 1 - a, np.linspace(0, 1, _SLICES + 1)))


def _day_grid(options: RankOptions, first: float, last: float, last_cut: int) -> tuple[int, int]:
    """The origin and step for inputs that are not carried: 128 levels on either side of a middle."""
    middle, half_width = 0.0, (2.5 if options.bins > 2 else 5) * last_cut
    if options.recipe == "paper":
        middle, half_width = (first + last) / 2, (2 if options.bins > 2 else 4) * (last - first)
    step = min(max(1, math.ceil(half_width / 128)), MAX_STEP)
    return max(round(middle / step) * step - 128 * step + step // 2, -MAX_MILLI), step


@dataclass(frozen=True)
class LearntCuts:
    cuts: FittedCuts
    people: int  # estimated


class _Curves:
    """Its parameters are standard normal under the prior."""

    def __init__(self, bands: list[Peers], usual: Typical, donors: float) -> None:
        sex = np.array([{"F": -1, "M": 1, None: 0}[band.sex] for band in bands])
        ages = np.array([(b.age_min + min(b.age_max or b.age_min + 20, 90)) / 2 if b.sex else 48 for b in bands])
        age = (ages - 48) / 16
        self._terms = np.stack([np.ones(len(bands)), sex, age, age**2 - 1, sex * age], axis=1)
        self._usual, self._donors = usual, donors
        self._ends = np.cumsum([len(_MIDDLE), len(_LOG_WIDTH), 1, 1, len(bands)])
        self.size = self._ends[-1] + len(bands)

    def quantiles(self, parameters: Floats, deviates: Floats) -> Floats:
        middle, width, skew, _, own, _ = np.split(parameters, self._ends)
        middles = self._terms @ (_MIDDLE * middle) + _OWN_MIDDLE * own
        curve = deviates * special.exprel((_USUAL_SKEW + _SKEW * skew) * deviates)
        widths = np.exp(self._terms @ (_LOG_WIDTH * width))
        return self._usual.mean + self._usual.spread * (middles[:, None] + np.outer(widths, curve))

    def people(self, parameters: Floats) -> Floats:
        *_, overall, _, own = np.split(parameters, self._ends)
        return self._donors * np.exp(overall + _LOG_SIZE * own) / len(own)

    def counts(self, parameters: Floats, levels: Floats) -> Floats:
        places = np.interp(self.quantiles(parameters, _DEVIATES), levels, np.arange(len(levels)))
        shares = (1 - np.abs(places[:, :, None] - np.arange(len(levels)))).clip(0).mean(axis=1)
        return self.people(parameters)[:, None] * shares


def learn_cuts(histogram: Histogram, options: RankOptions) -> list[LearntCuts]:
    """Cut points from a noisy histogram of a few levels for each sex and age band.

    One skewed normal curve is fitted to all bands at once. Its middle and width change smoothly with sex and age, and
    priors hold it near the column's usual figures, so that a band that is mostly noise borrows from the others.
    """
    scale, seen, bands = histogram.release.scale, np.array(histogram.counts), peers_of(options)
    assert scale is not None
    donors = min(seen.sum(), histogram.reports)
    if donors < max(MIN_PEOPLE, 2 * (histogram.variance * seen.size) ** 0.5):
        raise HushcountError(
            f"of {histogram.reports:,} reports, too few have a week of {options.column} to show through the noise; "
            "ranks need more donors, fewer `age_bands` or `pooled = true`, or a higher `learn_epsilon`"
        )
    model, levels = (
        _Curves(bands, Typical.within(scale.low, scale.high, options.column), donors),
        counting.level_values(scale),
    )

    def misses(parameters: Floats, errors: Floats) -> Floats:
        return np.append((model.counts(parameters, levels) - seen) / errors, parameters)

    best, expected = np.zeros(model.size), np.full(seen.shape, donors / seen.size)
    for _ in range(2):  # The sampling error of a count follows from the fit.
        fit = optimize.least_squares(misses, best, args=(np.sqrt(histogram.variance + 0.7 * expected + 0.5),))
        best, expected = fit.x, model.counts(fit.x, levels)

    # Each column of this matrix is one standard deviation of what the histogram leaves unknown.
    doubts = np.linalg.cholesky(np.linalg.inv(fit.jac.T @ fit.jac))
    at_cuts = special.ndtri(np.arange(1, options.bins) / options.bins)
    centres = model.quantiles(best, at_cuts)
    margins = 1.96 * np.linalg.norm([model.quantiles(best + doubt, at_cuts) - centres for doubt in doubts.T], axis=0)
    fitted = MILLI * model.quantiles(best, special.ndtri(shares_to_fit(options))).clip(*options.ends)
    lows, highs = MILLI * np.clip([centres - margins, centres + margins], *options.ends)
    return [
        LearntCuts(on_a_grid(band, fitted[at], (lows[at], highs[at]), options), round(model.people(best)[at]))
        for at, band in enumerate(bands)
        if band in chosen(bands, options)
    ]
