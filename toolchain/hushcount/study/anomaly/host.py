"""The device's C on this computer, for many days at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.native import C
from hushcount.core.kinds.anomaly import INDEX_BYTES, DaySummary, Detector, indexer

NO_SCORE: int = C.HC_ANOMALY_NO_SCORE


def _run(function: str, summary: DaySummary, *arguments: NDArray[Any] | int) -> None:
    """Call a function of anomaly_batch.h. Arrays must be contiguous."""
    c = native.library()
    getattr(c, function)(c.table(indexer(summary, "indexer")), *arguments)


def features(summary: DaySummary, readings: NDArray[np.int32]) -> NDArray[np.uint16]:
    """A row for each day of `readings` (days × samples × sensors), with 0 for a gap."""
    assert readings.shape[1:] == (summary.samples, len(summary.sensors))
    found = np.empty((len(readings), summary.features), np.uint16)
    _run("batch_features", summary, np.ascontiguousarray(readings, np.int32), len(found), summary.step_minutes, found)
    return found


def scores(detector: Detector, days: NDArray[np.uint16]) -> tuple[NDArray[np.int32], NDArray[np.int16]]:
    """For each row of features its score, in thousandths or `NO_SCORE`, and its point."""
    assert days.shape[1] == detector.features
    found, points = np.empty(len(days), np.int32), np.empty(days.shape, np.int16)
    _run("batch_scores", detector, np.ascontiguousarray(days, np.uint16), len(days), found, points)
    return found, points


def indexes(detector: Detector, points: NDArray[np.int16]) -> NDArray[np.uint8]:
    assert detector.index and points.shape[1] == detector.features
    found = np.empty((len(points), INDEX_BYTES), np.uint8)
    _run("batch_indexes", detector, np.ascontiguousarray(points, np.int16), len(points), found)
    return found


def index_scores(detector: Detector, days: NDArray[np.uint8]) -> NDArray[np.int32]:
    """For each index, the device's score as nearly as the index tells it."""
    assert detector.index and days.shape[1] == INDEX_BYTES
    found = np.empty(len(days), np.int32)
    _run("batch_index_scores", detector, np.ascontiguousarray(days, np.uint8), len(days), found)
    return found
