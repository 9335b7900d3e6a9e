"""The usual kinds of day, such as those of day and night workers, and how days vary around them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MIN_PEOPLE = 10  # to a group
_MIN_SHARE = 0.03
_APART = 3.8  # in standard deviations; the two halves of one bell curve are 2.7 apart
DIRECTIONS = 5
_RIDGE = 1.3  # in mean variances, added to each, so that directions of little variance do not count for too much
# Counts vary most in their daily total, and unusual days mostly differ in it too, so whitening shrinks it less. A low
# total is more often normal than a high one (the device was off, say), so centres are shifted towards low totals.
_RIDGE_OF_COUNTS = 5
_LEAN = 0.3  # in standard deviations of the level
_PIECES, _ROUNDS, _STARTS = 8, 8, 3  # of k-means


@dataclass(frozen=True)
class Groups:
    centres: Floats  # before whitening
    shares: Floats
    directions: Floats  # rows v, each of which takes v (v · x) from a point x


def squared_distances(points: Floats, centres: Floats) -> Floats:
    """Points × centres."""
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)


def members_of(
    points: Floats,
    people: NDArray[np.int64],
    most: int,
    clean: bool,
    random: np.random.Generator,
    fewest: int = _MIN_PEOPLE,
) -> list[Mask]:
    """Trimmed k-means on standardised features. Groups that overlap are joined, and those of few people dropped."""
    trim = 0.01 if clean else 0.05 if len(points) > 40 else 0.2
    count = min(_PIECES, len(points) // _MIN_PEOPLE, math.isqrt(len(points)) // 2 + 1)
    if count > 1:
        tries = [_k_means(points, count, trim, random) for _ in range(_STARTS)]
        labels = _joined(points, min(tries, key=lambda found: found[1])[0], most)
        members = [labels == group for group in np.unique(labels[labels >= 0])]
        large = [m for m in members if m.mean() >= _MIN_SHARE and len(np.unique(people[m])) >= fewest]
        if large and len(members) > 1:
            return large
    return [_k_means(points, 1, trim, random)[0] == 0]


def _joined(points: Floats, labels: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    while pairs := list(combinations(np.unique(labels[labels >= 0]), 2)):
        apart, (kept, gone) = min((_apart(points[labels == a], points[labels == b]), (a, b)) for a, b in pairs)
        if apart >= _APART and len(pairs) <= math.comb(most, 2):
            break
        labels = np.where(labels == gone, kept, labels)
    return labels


def _apart(first: Floats, second: Floats) -> float:
    """The distance between two groups' means, in their standard deviations along that line."""
    line = first.mean(axis=0) - second.mean(axis=0)
    variance = np.average([(first @ line).var(), (second @ line).var()], weights=[len(first), len(second)])
    return float(line @ line / np.sqrt(variance + 1e-12))


def _k_means(points: Floats, count: int, trim: float, random: np.random.Generator) -> tuple[NDArray[np.int64], float]:
    """Labels, with -1 for the farthest points, and the sum of the others' squared distances."""
    centres = np.median(points, axis=0)[None]
    while len(centres) < count:
        distances = squared_distances(points, centres).min(axis=1).clip(1e-9)
        weights = np.minimum(distances, np.quantile(distances, 0.9)) ** 2
        centres = np.vstack([centres, points[random.choice(len(points), p=weights / weights.sum())]])
    kept = len(points) - int(trim * len(points))
    for _ in range(_ROUNDS):
        distances = squared_distances(points, centres)
        labels, nearest = distances.argmin(axis=1), distances.min(axis=1)
        labels[np.argpartition(nearest, kept - 1)[kept:]] = -1
        members = labels == np.arange(count)[:, None]
        centres = members @ points / members.sum(axis=1, keepdims=True).clip(1)
    return labels, float(nearest[labels >= 0].sum())


def describe(groups: list[Floats], counts: Mask) -> Groups:
    """`counts` marks the features of skewed counts."""
    centres = np.stack([group.mean(axis=0) for group in groups])
    apart = np.concatenate([group - centre for group, centre in zip(groups, centres, strict=True)])
    variances, axes = np.linalg.eigh(apart.T @ apart / len(apart))
    variances, axes = variances[::-1].clip(0), axes.T[::-1]
    count = min(DIRECTIONS, len(variances) - 1, len(apart) // 4)
    ridge = variances.mean() * (_usual_ridge(counts) + len(variances) / len(apart)) + 1e-3
    levels = apart @ counts
    per_deviation = levels @ apart / (len(apart) * levels.std() + 1e-9)
    return Groups(
        centres - _LEAN * per_deviation,
        np.array([len(group) for group in groups]) / len(apart),
        _shrinking(axes[:count], variances[:count], variances[count:].mean(), ridge),
    )


def level_groups(centres: Floats, levels: Floats, variances: Floats, counts: Mask) -> Groups:
    """As `describe`, from fewer numbers: the only directions are the sensors' `levels`, which have `variances`."""
    widest = np.argsort(-variances)[:DIRECTIONS]
    rest = max(1 - variances[widest].sum() / len(counts), 0.1)
    directions = _shrinking(levels[widest], variances[widest], rest, _usual_ridge(counts))
    lean = _LEAN * np.sqrt(variances) @ levels * counts
    return Groups(centres - lean, np.full(len(centres), 1 / len(centres)), directions)


def _usual_ridge(counts: Mask) -> float:
    return float(np.where(counts, _RIDGE_OF_COUNTS, _RIDGE).mean())


def _shrinking(axes: Floats, variances: Floats, rest: float, ridge: float) -> Floats:
    kept = np.sqrt((rest + ridge) / (variances + ridge))
    return axes * np.sqrt(1 - kept.clip(0.1, 1))[:, None]
