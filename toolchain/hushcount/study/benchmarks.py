"""A study's pure functions, with invented inputs, so that a board can time them and compare them with the host."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hushcount.base.native import C
from hushcount.boards import Chip
from hushcount.core.kinds.anomaly import INDEX_BYTES, MAX_READING, Detector, LockedAnomaly, state_words
from hushcount.core.kinds.departure import LockedDeparture
from hushcount.core.kinds.kind import Locked
from hushcount.core.kinds.ranking import LockedRank
from hushcount.core.lock import Lock
from hushcount.core.privacy.release import Release
from hushcount.core.tables import symbols
from hushcount.device.codegen.program import Benchmark, Program, program_of
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, new_keys, questions
from hushcount.study.typical import generated_weeks, invented, sensor_reading

_TIMED_WEEKS = 24
_RANK_A_WEEK = """\
const hc_scenario *scenario = hc_rank_scenario(measure->settings, in[0], in[1]);
*out = scenario ? hc_rank_days(measure->settings, scenario, (const void *)(in + 4)) : 0;"""
_TIMED_DAYS = 16
_A_LAST_DAY = f"""\
hc_normal normals[HC_DEPARTURE_MOST_COLUMNS] = {{0}};
hc_departed seen[HC_DEPARTURE_MOST_COLUMNS];
const int32_t *readings = (const void *)in;
const hc_departure *settings = measure->settings;
for (uint16_t day = 1; day <= {_TIMED_DAYS}; day++) {{
    for (uint32_t i = 0; i < settings->count; i++) hc_mean_add(&normals[i].today, *readings++);
    *out = (uint8_t)((uint32_t)hc_departure_score(settings, normals, day, seen) >> 5);
}}"""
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
ENCODER_SUFFIX = "encode"
_ENCODE = "measure->release->encode(&measure->release->mechanism, (const void *)in, out);"
_SAMPLES = 24


def study_program(lock: Lock, models: Path, board: Chip, flash_budget: int | None = None) -> Program:
    found: dict[str, tuple[int, Benchmark]] = {}
    for number, (name, symbol) in enumerate(symbols(lock).items()):
        measure, rng = lock.measures[name], np.random.default_rng(number)
        own = benchmarks(measure, lock.columns, rng)
        if release := measure.release:
            title, size = f"{release.mechanism.name} encoder", release.mechanism.report_size
            own.append(Benchmark(title, ENCODER_SUFFIX, _ENCODE, size, _questions(release, rng)))
        found |= {f"{symbol}_{each.suffix}": (number, replace(each, title=f"{name}: {each.title}")) for each in own}
    return program_of(lock, models, board, flash_budget, found)


def _questions(release: Release, rng: np.random.Generator) -> tuple[bytes, ...]:
    """Both ends, "no data" and values between, under made-up keys."""
    top = (release.answer_levels - 1) * LEVEL if release.scale else 2**31 - 1
    answers = [top, 0, NO_DATA, *rng.integers(0, top + 1, _SAMPLES - 3)]
    return tuple(asked.tobytes() for asked in questions(answers, new_keys(_SAMPLES, rng), np.arange(_SAMPLES)))


@singledispatch
def benchmarks(measure: Locked, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
    """A kind's own, beside its encoder. `row` has all the study's columns."""
    return []


@benchmarks.register
def _ranks(measure: LockedRank, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
    """Synthetic weeks, for each scenario in turn."""
    ranking = measure.ranking
    scenarios = islice(cycle(ranking.scenarios), max(_TIMED_WEEKS, len(ranking.scenarios)))
    weeks = tuple(week_input(*each.wearer, generated_weeks(ranking, each, 1, random)) for each in scenarios)
    return [Benchmark("rank", "rank", _RANK_A_WEEK, 1, weeks)] if weeks else []


def week_input(sex: int, age: int, days: ArrayLike) -> bytes:
    """What a rank's benchmark takes. The days are plausible, and in thousandths."""
    return struct.pack("<BBxx", sex, age) + np.asarray(days).astype("<i4").tobytes()


@benchmarks.register
def _departures(measure: LockedDeparture, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
    ill = np.zeros((4, _TIMED_DAYS), np.int32)
    ill[::2, -2:] = 1
    days = np.concatenate(invented(measure).readings(ill, random), axis=2).astype("<i4")
    return [Benchmark(f"{_TIMED_DAYS} days' scores", "score", _A_LAST_DAY, 1, tuple(map(np.ndarray.tobytes, days)))]


@benchmarks.register
def _anomalies(measure: LockedAnomaly, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
    """A day's readings would not fit in one request, so it goes round the rows that do until the day is full."""
    detector, width = measure.detector, len(row)
    days = _days(detector, [row.index(column) for column in measure.columns], width, random)
    outcome = C.sizeof("hc_outcome")
    kernels = {"score": ("hc_anomaly_end_day", outcome)}
    if detector.index:
        kernels["index"] = ("hc_index_end_day", outcome + INDEX_BYTES)
    fields = {
        "words": state_words(detector),
        "first_minute": detector.first_minute,
        "last_minute": detector.first_minute + (detector.samples - 1) * detector.step_minutes,
        "step": detector.step_minutes,
        "last_row": (_MAX_READINGS // width - 1) * width,
        "width": width,
    }
    return [
        Benchmark(f"a day's {part}", part, _DAY.format(**fields, end_day=end_day, size=size), size, days)
        for part, (end_day, size) in kernels.items()
    ]


def _days(detector: Detector, columns: Sequence[int], width: int, random: np.random.Generator) -> tuple[bytes, ...]:
    """Synthetic inputs around each sensor's usual level. The first has no gaps, and the last has nothing else."""
    rows = np.zeros((_DAYS, _MAX_READINGS // width, width), "<i4")
    middles = np.reshape(detector.middles, (len(columns), -1))[:, :-1].mean(axis=1)
    for column, sensor, middle in zip(columns, detector.sensors, middles, strict=True):
        levels = middle + sensor.roughness * random.normal(0, 1, rows.shape[:2])
        rows[:, :, column] = sensor_reading(sensor, levels).clip(-MAX_READING, MAX_READING)
    rows[random.random(rows.shape) < np.linspace(0, 1, _DAYS)[:, None, None] ** 2] = C.HC_MISSING
    return tuple(day.tobytes() for day in rows)
