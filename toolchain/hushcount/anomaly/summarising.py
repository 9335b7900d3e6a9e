"""Choosing how each sensor's readings become levels and features."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from hushcount.anomaly import host
from hushcount.anomaly.curves import MINUTE, MISSING, Curves
from hushcount.anomaly.detector import LARGEST_READING, Sensor, Summary, blocks_for, constants

_ENOUGH_READINGS = 200_000
_SKEWED = 1.8  # how much further the high readings lie from the median than the low ones
_CALM = 0.5  # of the usual roughness


def summary_for(curves: Curves, on_device: bool) -> Summary:
    """Off the device the samples stand for minutes, whatever their real times."""
    grid = curves.grid
    some = curves.readings[:: len(curves.readings) * grid.samples // _ENOUGH_READINGS + 1]
    sensors = [
        _sensor(some[:, :, position], [end * per_unit for end in ends])
        for position, (ends, per_unit) in enumerate(zip(curves.ranges, curves.per_unit, strict=True))
    ]
    summary = Summary(
        first_minute=grid.first // MINUTE if on_device else 0,
        step_minutes=grid.step // MINUTE if on_device else 1,
        samples=grid.samples,
        blocks=blocks_for(len(sensors), grid.samples),
        sensors=tuple(sensors),
    )
    # Without some calm added, the logarithm would make a still day the strangest thing there is.
    logarithms = host.features(summary, some)[:, summary.blocks :: summary.blocks + 1].T
    usual = [2 ** (np.median(each[each > 0]) / 256) if each.any() else 1 for each in logarithms]
    calmed = [s.model_copy(update={"calm": math.ceil(_CALM * u)}) for s, u in zip(sensors, usual, strict=True)]
    return summary.model_copy(update={"sensors": tuple(calmed)})


def _sensor(readings: NDArray[np.int32], ends: list[float]) -> Sensor:
    present = readings != MISSING
    values = readings[present].astype(np.float64) if present.any() else np.zeros(1)
    lowest, low, middle, high, highest = np.quantile(values, [0.01, 0.05, 0.5, 0.95, 0.99])
    counts = lowest >= 0 and low <= 0.25 * high
    if counts and high - middle >= _SKEWED * (middle - low) and values.max() > 0:
        origin, shift = 0.0, constants().HC_ANOMALY_ROOT
    else:
        # Room for 8 times the usual span at least, around the median.
        span = high - low or highest - lowest or np.ptp(values) or abs(middle) or 1
        levels = constants().HC_ANOMALY_TOP_LEVEL
        shift = max(math.ceil(math.log2(8 * span / levels)), 0)
        origin = middle - levels / 2 * 2**shift
    least, most, start = (int(np.clip(each, -LARGEST_READING, LARGEST_READING)) for each in (*ends, origin))
    return Sensor(least=least, most=most, origin=start, calm=1, shift=shift, reach=_usual_stride(present))


def _usual_stride(present: NDArray[np.bool_]) -> int:
    """Some sensors are read less often than others."""
    days, samples = np.nonzero(present)
    strides = np.diff(samples)[np.diff(days) == 0]
    return min(int(np.median(strides)), 255) if len(strides) else 1
