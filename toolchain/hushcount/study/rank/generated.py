"""Invented weeks for one scenario. They follow from its cut points alone, and so do their labels."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hushcount.core.kinds.ranking import WEEK, Ranking, Scenario

Weeks = NDArray[np.int32]  # a row of plausible days, in thousandths, for each week


def generated_weeks(ranking: Ranking, scenario: Scenario, count: int, random: np.random.Generator) -> Weeks:
    """About as many in each bin, from steady to wildly uneven."""
    swings = random.standard_t(4, (count, WEEK))
    return _weeks(ranking, scenario, swings - swings.mean(axis=1, keepdims=True), (0.01, 1), random)


def edge_weeks(ranking: Ranking, scenario: Scenario, count: int, random: np.random.Generator) -> Weeks:
    """Half with one huge day in a quiet week, and half steady at any level from the lowest to the highest."""
    spikes = np.eye(WEEK)[random.integers(WEEK, size=count // 2)] * WEEK - 1
    steady = ranking.low + np.geomspace(1, ranking.high - ranking.low + 1, count - len(spikes)) - 1
    weeks = [_weeks(ranking, scenario, spikes, (0.3, 3), random), np.repeat(np.rint(steady)[:, None], WEEK, axis=1)]
    return np.concatenate(weeks).astype(np.int32)


def _weeks(
    ranking: Ranking,
    scenario: Scenario,
    swings: NDArray[np.float64],
    sizes: tuple[float, float],
    random: np.random.Generator,
) -> Weeks:
    """Weeks shaped like the rows of `swings`, each of which sums to zero."""
    cuts = scenario.cuts
    span = max(cuts[-1] - cuts[0], 64 * scenario.step)
    # The top bin has a long tail.
    places = [*range(ranking.bins), ranking.bins - 0.4, ranking.bins - 0.15, ranking.bins]
    figures = [cuts[0] - span / 4, *cuts, *(cuts[-1] + spans * span for spans in (0.25, 2, 10))]
    target = np.interp(random.uniform(0, ranking.bins, (len(swings), 1)), places, figures)
    if ranking.aggregate == "mean":
        mean = target.clip(ranking.low, ranking.high)
        size = span * sizes[0] * (sizes[1] / sizes[0]) ** random.random(target.shape)
    else:
        size = np.abs(target) / np.abs(swings).mean(axis=1, keepdims=True)
        depth = -(size * swings).min(axis=1, keepdims=True)
        mean = np.minimum(ranking.low + depth + random.uniform(0, 4 * span, target.shape), ranking.high - depth)
    room = np.where(swings > 0, ranking.high - mean, mean - ranking.low) / (np.abs(swings) + 1e-9)
    days = mean + swings * np.minimum(size, room.min(axis=1, keepdims=True))
    return np.rint(days).clip(ranking.low, ranking.high).astype(np.int32)
