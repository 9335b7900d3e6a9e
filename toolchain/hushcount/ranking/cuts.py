"""Cut points from the training people's ECDF, and the grid on which a network sees days."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from hushcount.ranking.cells import Cell
from hushcount.ranking.cohort import Cohort
from hushcount.ranking.shipped import LARGEST_MILLI, MOST_STEP, TOP_LEVEL, Inputs, Scenario
from hushcount.study.rank import RankOptions

SPAN = 240  # levels from the first cut point to the last
_MARGIN = (TOP_LEVEL - SPAN) // 2
_FINER = 100  # With no network to serve, the grid only keeps a cut point off the cohort's own values.
_SLICES = 4096
_MOST_SAMPLED = 100_000


@dataclass(frozen=True)
class Estimate:
    scenario: Scenario  # with no model yet
    intervals: list[tuple[int, int]]  # 95%, for each cut point
    rounding: float  # the furthest that the grid moved a cut point, in percentile points


def input_encoding(options: RankOptions) -> Inputs:
    if options.recipe == "paper":
        return "plain"
    return "carried" if options.aggregate == "mean" else "centred"


def estimate(cohort: Cohort, cell: Cell, options: RankOptions) -> Estimate:
    people = cell.people - cell.held_out_people
    curve = _quantile_curve(cohort.aggregates(cell.training, options.aggregate), cohort.shares(cell.training))
    shares = np.arange(1, options.bins) / options.bins
    smooth = _harrell_davis(curve, shares, people)
    # With two bins there is one cut point, so the quartiles give the scale.
    first, last = smooth[[0, -1]] if options.bins > 2 else _harrell_davis(curve, np.array([0.25, 0.75]), people)
    fineness = _FINER if options.method == "cuts" else 1

    # An odd origin and an even step keep every cut point off the means of readings with up to two decimals.
    step = 2 * max(1, math.ceil((last - first) / (2 * SPAN * fineness)))
    origin = (round(first) - _MARGIN * step) | 1
    order = np.arange(len(smooth))
    levels = np.maximum.accumulate(np.rint((smooth - origin) / step).astype(np.int64) - order)
    cuts = origin + step * (np.minimum(levels, (TOP_LEVEL - _MARGIN) * fineness - order[-1]) + order)

    # The shares of the population that lie below a sample quantile follow a beta law.
    a, b = (people + 1) * shares, (people + 1) * (1 - shares)
    lows, highs = (_harrell_davis(curve, special.betaincinv(a, b, tail), people) for tail in (0.025, 0.975))
    lows = np.minimum(cuts, origin + step * np.floor((lows - origin) / step).astype(np.int64))
    highs = np.maximum(cuts, origin + step * np.ceil((highs - origin) / step).astype(np.int64))
    rounding = 100 * float(np.max(np.abs(np.interp(cuts, smooth, shares) - shares)))

    if input_encoding(options) != "carried":
        origin, step = _day_grid(cohort, cell, options, int(cuts[-1]))
    scenario = Scenario(**dict(cell.peers), cuts=tuple(cuts.tolist()), origin=origin, step=step)
    return Estimate(scenario, list(zip(lows.tolist(), highs.tolist(), strict=True)), rounding)


def _quantile_curve(values: NDArray[np.int64], weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """The inverse of the weighted ECDF, at the middle of each of many equal slices."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return values[order[np.searchsorted(reached, (np.arange(_SLICES) + 0.5) / _SLICES * reached[-1])]]


def _harrell_davis(curve: NDArray[np.int64], shares: NDArray[np.float64], people: int) -> NDArray[np.float64]:
    """Quantiles as weighted means of all the ordered values (Harrell and Davis, 1982)."""
    a, b = (people + 1) * shares[:, None], (people + 1) * (1 - shares[:, None])
    return np.diff(special.betainc(a, b, np.linspace(0, 1, _SLICES + 1))) @ curve


def _day_grid(cohort: Cohort, cell: Cell, options: RankOptions, last_cut: int) -> tuple[int, int]:
    """The origin and step for inputs that are not carried: 128 levels on either side of a middle."""
    middle, reach = 0.0, (2.5 if options.bins > 2 else 5) * last_cut
    if options.recipe == "paper":
        days = cohort.days(cell.training[:: len(cell.training) // _MOST_SAMPLED + 1])
        middle, reach = float(days.mean()), 4 * float(days.std())
    step = min(max(1, math.ceil(reach / 128)), MOST_STEP)
    return max(round(middle / step) * step - 128 * step + step // 2, -LARGEST_MILLI), step
