"""Invented days that suit a detector, for simulated donors and for a board to time.

A day's readings would not fit in one request, so a benchmark goes round the rows that do until the day is full.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushcount.base.native import C
from hushcount.core.kinds import detector_tables as emitting
from hushcount.core.kinds.detector import INDEX_BYTES, MAX_READING, Detector, Sensor

_USUAL_SPREAD, _UNUSUAL_RISE = 0.5, 12  # in standard deviations of the reference
_DAYS = 8
_MAX_READINGS = 192
_DAY = """\
struct {{
    hc_progress progress;
    uint32_t words[{words}];
}} state = {{0}};
const int32_t *first = (const void *)in;
hc_row row = {{first, 1, {first_minute}}};
for (; row.minute <= {last_minute}; row.minute = (uint16_t)(row.minute + {step})) {{
    measure->add_row(measure, &state.progress, &row);
    row.values = row.values == first + {last_row} ? first : row.values + {width};
}}
{end_day}(measure, &state.progress, row.day, (hc_wearer){{0, 0}});
const uint8_t *shown = (const uint8_t *)&state + sizeof(hc_progress) - sizeof(hc_outcome);
for (uint32_t i = 0; i < {size}; i++) out[i] = shown[i];"""


def bodies(detector: Detector, width: int) -> dict[str, tuple[str, int]]:
    """By name, each kernel's C statements and output size. `width` is the number of columns in a study's row."""
    outcome = C.sizeof("hc_outcome")
    kernels = {"score": ("hc_anomaly_end_day", outcome)}
    if detector.index:
        kernels["index"] = ("hc_index_end_day", outcome + INDEX_BYTES)
    fields = {
        "words": emitting.state_words(detector),
        "first_minute": detector.first_minute,
        "last_minute": detector.first_minute + (detector.samples - 1) * detector.step_minutes,
        "step": detector.step_minutes,
        "last_row": (_MAX_READINGS // width - 1) * width,
        "width": width,
    }
    return {name: (_DAY.format(**fields, end_day=end, size=size), size) for name, (end, size) in kernels.items()}


def days(detector: Detector, columns: Sequence[int], width: int, random: np.random.Generator) -> tuple[bytes, ...]:
    """Synthetic inputs around each sensor's usual level. The first has no gaps, and the last has nothing else."""
    rows = np.zeros((_DAYS, _MAX_READINGS // width, width), "<i4")
    middles = np.reshape(detector.middles, (len(columns), -1))[:, :-1].mean(axis=1)
    for column, sensor, middle in zip(columns, detector.sensors, middles, strict=True):
        levels = middle + sensor.roughness * random.normal(0, 1, rows.shape[:2])
        rows[:, :, column] = _reading(sensor, levels).clip(-MAX_READING, MAX_READING)
    rows[random.random(rows.shape) < np.linspace(0, 1, _DAYS)[:, None, None] ** 2] = C.HC_MISSING
    return tuple(day.tobytes() for day in rows)


def invented_curves(
    detector: Detector, unusual: NDArray[np.bool_], random: np.random.Generator
) -> list[NDArray[np.int32]]:
    """For each sensor, people × days × samples, worked back from the detector. Unusual days lie far above it."""
    samples = np.arange(detector.samples)
    rise = np.where(unusual[:, :, None], _UNUSUAL_RISE, random.normal(0, _USUAL_SPREAD, (len(unusual), 1, 1)))
    blocks = samples * detector.blocks // detector.samples
    middles, gains = (np.reshape(row, (len(detector.sensors), -1)) for row in (detector.middles, detector.gains))
    curves = []
    for sensor, middle, gain in zip(detector.sensors, middles, gains, strict=True):
        deviations = C.HC_ANOMALY_DEVIATION * 256 / gain.clip(1)
        levels = middle[blocks] + sensor.roughness * (samples % 2 - 0.5) + rise * deviations[blocks]
        curves.append(_reading(sensor, levels).clip(sensor.least, sensor.most).astype(np.int32))
    return curves


def _reading(sensor: Sensor, levels: NDArray[np.float64]) -> NDArray[np.float64]:
    levels = levels.clip(0)
    rooted = sensor.shift == C.HC_ANOMALY_ROOT
    return sensor.origin + ((levels / 128) ** 4 if rooted else levels * 2.0**sensor.shift)
