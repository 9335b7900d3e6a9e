"""The usual kinds of day, such as those of day and night workers, and how days vary around them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MOST_GROUPS = 4
_DIRECTIONS = 8
_RIDGE = 0.5
_TRIM = 0.05
_ROUNDS = 8
_STARTS = 3
FEWEST_PEOPLE = 10  # to a group, so that no centre is one person's curve
_LEAST_SHARE = 0.03
_APART = 0.0


@dataclass(frozen=True)
class Groups:
    centres: Floats  # before whitening
    shares: Floats
    directions: Floats  # rows v, each of which takes v (v · x) from a point x


def whitened(points: Floats, directions: Floats) -> Floats:
    return points - points @ directions.T @ directions


def squared_distances(points: Floats, centres: Floats) -> Floats:
    """Points × centres."""
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)


def find_groups(points: Floats, people: NDArray[np.int64], clean: bool, random: np.random.Generator) -> Groups:
    """Trimmed k-means on standardised features, with as many groups as are each large enough."""
    trim = _TRIM if not clean else 0.01
    for count in range(min(MOST_GROUPS, len(points) // (2 * FEWEST_PEOPLE)), 1, -1):
        tries = [_k_means(points, count, trim, random) for _ in range(_STARTS)]
        labels, _ = min(tries, key=lambda found: found[1])
        sizes = [len(np.unique(people[labels == group])) for group in range(count)]
        if min(sizes) >= FEWEST_PEOPLE and np.bincount(labels + 1)[1:].min() >= _LEAST_SHARE * len(points):
            return _describe(points, labels)
    return _describe(points, _k_means(points, 1, trim if len(points) > 40 or clean else 0.2, random)[0])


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


def _describe(points: Floats, labels: NDArray[np.int64]) -> Groups:
    points, labels = points[labels >= 0], labels[labels >= 0]
    centres = np.stack([points[labels == group].mean(axis=0) for group in range(labels.max() + 1)])
    apart = points - centres[labels]
    variances, axes = np.linalg.eigh(apart.T @ apart / len(apart))
    variances, axes = variances[::-1].clip(0), axes.T[::-1]
    count = min(_DIRECTIONS, len(variances) - 1, len(points) // 4)
    ridge = variances.mean() * (_RIDGE + len(variances) / len(points)) + 1e-3
    kept = np.sqrt((variances[count:].mean() + ridge) / (variances[:count] + ridge))
    return Groups(centres, np.bincount(labels) / len(labels), axes[:count] * np.sqrt(1 - kept.clip(0.1, 1))[:, None])
