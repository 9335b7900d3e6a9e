"""Choosing how each sensor's readings become levels and features."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from hushcount.base.native import C
from hushcount.core.kinds.detector import MAX_READING, Sensor, Summary, blocks_for
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import MINUTE, MISSING, Curves

_ENOUGH_READINGS = 200_000
_SKEWED = 1.8  # how much further the high readings lie from the median than the low ones
_ENOUGH_OF_A_BLOCK = 0.3


def summary_for(curves: Curves, secret: np.random.Generator | None = None) -> Summary:
    """For a lock, give `secret`, a source of noise. Without it, sample i is taken as minute i, whatever its time."""
    grid = curves.grid
    some = curves.readings[:: len(curves.readings) * grid.samples // _ENOUGH_READINGS + 1]
    sensors = [
        _sensor(some[:, :, position], [end * per_unit for end in ends], secret)
        for position, (ends, per_unit) in enumerate(zip(curves.ranges, curves.per_unit, strict=True))
    ]
    blocks = blocks_for(len(sensors), grid.samples)
    summary = Summary(
        first_minute=grid.first // MINUTE if secret else 0,
        step_minutes=grid.step // MINUTE if secret else 1,
        samples=grid.samples,
        blocks=blocks,
        fewest_samples=_fewest_samples(some, sensors, blocks),
        sensors=tuple(sensors),
    )
    logarithms = host.features(summary, some)[:, summary.blocks :: summary.blocks + 1].T
    measured = [_with_roughness(sensor, logarithms[at], some[:, :, at], secret) for at, sensor in enumerate(sensors)]
    return summary.model_copy(update={"sensors": tuple(measured)})


def _with_roughness(
    sensor: Sensor, logarithms: NDArray[np.uint16], readings: NDArray[np.int32], secret: np.random.Generator | None
) -> Sensor:
    if not logarithms.any():
        return sensor
    roughness = 2 ** (np.median(logarithms[logarithms > 0]) / 256)
    days, apart = strides(readings != MISSING)
    by_day = np.bincount(days[apart <= sensor.reach])
    changes = float(np.median(by_day[by_day > 0]))
    if secret:
        roughness *= 2 ** secret.uniform(-0.5, 0.5)
        eighth = max((readings.shape[1] - 1) // sensor.reach, 1) / 8
        changes = round(changes / eighth) * eighth
    top = C.HC_ANOMALY_TOP_LEVEL
    return sensor.model_copy(update={"roughness": min(int(roughness), top), "changes": int(changes)})


def _sensor(readings: NDArray[np.int32], ends: list[float], secret: np.random.Generator | None) -> Sensor:
    present = readings != MISSING
    values = readings[present].astype(np.float64) if present.any() else np.zeros(1)
    if secret:  # Any one person may have the most extreme readings.
        values = values.clip(*np.quantile(values, [0.04, 0.96]))
    lowest, low, middle, high, highest = np.quantile(values, [0.01, 0.05, 0.5, 0.95, 0.99])
    counts = lowest >= 0 and low <= 0.25 * high
    if counts and high - middle >= _SKEWED * (middle - low) and (secret or values.max() > 0):
        origin, shift = 0.0, C.HC_ANOMALY_ROOT
    else:
        # Room for 8 times the usual span at least, around the median.
        span = high - low or highest - lowest or np.ptp(values) or abs(middle) or 1
        if secret:
            middle, span = middle + span * secret.uniform(-1, 1), span * 2 ** secret.uniform(0.5, 1.5)
        levels = C.HC_ANOMALY_TOP_LEVEL
        shift = max(math.ceil(math.log2(8 * span / levels)), 0)
        origin = middle - levels / 2 * 2**shift
    least, most, start = (int(np.clip(each, -MAX_READING, MAX_READING)) for each in (*ends, origin))
    apart = strides(present)[1]  # Some sensors are read less often than others.
    reach = min(int(np.median(apart)), 255) if len(apart) else 1
    return Sensor(least=least, most=most, origin=start, roughness=0, changes=0, shift=shift, reach=reach)


def _fewest_samples(readings: NDArray[np.int32], sensors: list[Sensor], blocks: int) -> int:
    """The mean of a block's last few minutes is too noisy to stand for the block."""
    samples = readings.shape[1]
    starts = -(-np.arange(blocks) * samples // blocks)
    counts = np.add.reduceat(readings != MISSING, starts, axis=1, dtype=np.int32).reshape(-1, len(sensors)).T
    usual = [np.median(own[own > 0]) * s.reach for own, s in zip(counts, sensors, strict=True) if own.any()]
    return max(int(_ENOUGH_OF_A_BLOCK * min([*usual, samples / blocks])), 1)


def strides(present: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each two successive readings of one day, that day and how many samples apart they are."""
    days, samples = np.nonzero(present)
    same_day = np.diff(days) == 0
    return days[1:][same_day], np.diff(samples)[same_day]
