"""Cut points from a noisy histogram of a few levels for each sex and age band.

One skewed normal curve is fitted to all bands at once. Its middle and width change smoothly with sex and age, and
priors hold it near the column's usual figures, so that a band that is mostly noise borrows from the others.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from hushcount.base.errors import HushcountError
from hushcount.core.kinds.ranking import Peers
from hushcount.core.units import MILLI
from hushcount.study.privacy import counting
from hushcount.study.rank.cells import chosen, peers_of
from hushcount.study.rank.cuts import FittedCuts, on_a_grid, shares_to_fit
from hushcount.study.rank.histograms import Histogram
from hushcount.study.rank.options import MIN_PEOPLE, RankOptions
from hushcount.study.typical import Typical

Floats = NDArray[np.float64]
# The SDs of the priors, for the terms 1, sex, age, age², and sex times age. Middles count in the usual SD.
_MIDDLE = np.array([3, 0.2, 0.25, 0.15, 0.07])
_LOG_WIDTH = np.array([0.5, 0.07, 0.07, 0.04, 0.02])
_OWN_MIDDLE, _LOG_SIZE = 0.08, 0.4  # of each band
_USUAL_SKEW, _SKEW = 0.1, 0.2
_DEVIATES = special.ndtri((np.arange(400) + 0.5) / 400)


@dataclass(frozen=True)
class Learnt:
    cuts: FittedCuts
    people: int  # estimated


class _Model:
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


def learn_cuts(histogram: Histogram, options: RankOptions) -> list[Learnt]:
    scale, seen, bands = histogram.release.scale, np.array(histogram.counts), peers_of(options)
    assert scale is not None
    donors = min(seen.sum(), histogram.reports)
    if donors < max(MIN_PEOPLE, 2 * (histogram.variance * seen.size) ** 0.5):
        raise HushcountError(
            f"of {histogram.reports:,} reports, too few have a week of {options.column} to show through the noise; "
            "ranks need more donors, fewer `age_bands` or `pooled = true`, or a higher `learn_epsilon`"
        )
    model, levels = (
        _Model(bands, Typical.within(scale.low, scale.high, options.column), donors),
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
        Learnt(on_a_grid(band, fitted[at], (lows[at], highs[at]), options), round(model.people(best)[at]))
        for at, band in enumerate(bands)
        if band in chosen(bands, options)
    ]
