"""Scores for more sensors than one detector can follow through the day: the mean over panels of a few each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import MISSING, Curves
from hushcount.study.anomaly.fitting import MIN_DAYS, fit_and_score, threshold_for

MAX_SENSORS = 9  # With more, the device's features leave each sensor too few blocks to show a shape.


def panel_scores(
    usual: Curves, curves: Curves, *, clean: bool, false_alarms: float, seed: int
) -> tuple[NDArray[np.int32], int] | None:
    """The score of each of `curves` and the threshold, or None if no sensor has enough days."""
    days_with_readings = (usual.readings != MISSING).any(axis=1).sum(axis=0)
    sensors = np.flatnonzero(days_with_readings >= MIN_DAYS)
    if not len(sensors):
        return None
    tried, found = [], []
    for panel in np.array_split(sensors, math.ceil(len(sensors) / MAX_SENSORS)):
        detector, scores = fit_and_score(_only(usual, panel), clean=clean, seed=seed)
        tried.append(scores[0])
        found.append(host.scores(detector, host.features(detector, curves.readings[:, :, panel]))[0])
    means = _mean(tried)
    return _mean(found), threshold_for(means[means != host.NO_SCORE], false_alarms, clean=clean)


def _only(curves: Curves, panel: NDArray[np.intp]) -> Curves:
    return replace(
        curves,
        sensors=tuple(curves.sensors[at] for at in panel),
        readings=curves.readings[:, :, panel],
        per_unit=tuple(curves.per_unit[at] for at in panel),
        ranges=tuple(curves.ranges[at] for at in panel),
    )


def _mean(scores: Sequence[NDArray[np.int32]]) -> NDArray[np.int32]:
    """Over the panels that could score each day."""
    return np.ma.masked_equal(scores, host.NO_SCORE).mean(axis=0).filled(host.NO_SCORE).astype(np.int32)
