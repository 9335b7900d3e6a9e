"""From a lock, or from what a user names on the command line, to its program and image.

A study's pure functions get invented inputs, so that a board can time them and compare them with the host.
"""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hushcount.base import files, resources
from hushcount.base.native import C
from hushcount.base.notices import notice
from hushcount.base.release import VERSION
from hushcount.boards import Board, Chip
from hushcount.core.kinds.anomaly import INDEX_BYTES, MAX_READING, Detector, LockedAnomaly, state_words
from hushcount.core.kinds.departure import LockedDeparture
from hushcount.core.kinds.kind import Locked
from hushcount.core.kinds.ranking import LockedRank
from hushcount.core.kinds.sums import LockedSums
from hushcount.core.lock import Lock, fingerprint
from hushcount.core.privacy.release import Release
from hushcount.core.tables import symbols
from hushcount.device.codegen.program import Benchmark, Program, model_program, program_of, render
from hushcount.device.image import Binary, Image, build_image
from hushcount.study import locking
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, block_rows, new_keys, questions
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.training import last_training
from hushcount.study.schema import Study, load_study
from hushcount.study.typical import generated_weeks, invented, sensor_reading

_WEEKS = 32
_PEOPLE, _COHORT_DAYS, _SAMPLES_A_DAY = 2000, 14, 96  # of the built-in study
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
ENCODER_SUFFIX, BLOCK_SUFFIX = "encode", "block"
_BLOCK = """\
const int32_t *row = (const void *)in;
(void)hc_block(&((const hc_sums *)measure->settings)->shape, row[2], row + 3, row[1], (uint32_t)row[0], out);"""
_ENCODE = "measure->release->encode(&measure->release->mechanism, (const void *)in, out);"
_SAMPLES = 24


def image_for(source: Path | None, board: Board) -> Image:
    """The image of a study file, of a lone `.tflite` model, or with None of the built-in study."""
    if source and source.suffix.lower() == ".tflite":
        # A model may lie in a folder that is not ours to write in.
        name = hashlib.sha256(bytes(source.resolve())).hexdigest()[:16]
        return build_image(model_program({source.name: source}, board), board, resources.CACHE / "images" / name)
    study = load_study(source) if source else benchmark_study()
    return build_image(study_program(locking.current(study), study.models, board), board, study.images)


def binary_for(source: Path | None, board: Board) -> Binary:
    """The same, or a `.bin` that was built elsewhere."""
    if source and source.suffix.lower() == ".bin":
        return Binary.read(source, board)
    notice(f"Building for the {board.name} ...")
    return image_for(source, board)


def networks_image(source: Path | None, board: Board) -> Image | None:
    """For comparison, the first of a study's networks both before and after pruning, if any was pruned."""

    if source and source.suffix.lower() == ".tflite":
        return None
    study = load_study(source) if source else benchmark_study()
    trained = next((each for each in last_training(study.context()).values() if each.ships == "pruned"), None)
    if trained is None:
        return None
    scenario, found = trained.scenarios[0]
    digests = {"full network": found.full_model, "pruned network": scenario.model}
    models = {f"{name} ({scenario.label})": study.models / f"{digest}.tflite" for name, digest in digests.items()}
    weeks = generated_weeks(trained.ranking, scenario, _WEEKS, np.random.default_rng(0))
    inputs = HostRanker(trained.ranking, study.models).inputs(0, weeks)
    return build_image(model_program(models, board, inputs), board, study.images / "networks")


def benchmark_study() -> Study:
    """The one that `flash` and `bench` use when none is named. It has every kernel, and is trained once."""
    from hushcount.study.synthetic import synthetic_cohort, synthetic_curves
    from hushcount.study.tables.write import write_table

    rendered = render("study.toml", network=can_train())
    folder = resources.CACHE / "studies" / fingerprint(VERSION, rendered)[:16]
    with files.locked(folder):
        if not (folder / "study.lock").exists():
            if not can_train():
                notice("TensorFlow (the `train` extra) is not installed, so ranks come from cut points, not networks.")
            write_table(synthetic_cohort(_PEOPLE, _COHORT_DAYS), folder / "cohort.parquet")
            write_table(synthetic_curves(_PEOPLE, samples=_SAMPLES_A_DAY)[0], folder / "reference.parquet")
            files.write(folder / "study.toml", rendered["study.toml"])
            locking.update(load_study(folder / "study.toml"))
    return load_study(folder / "study.toml")


def can_train() -> bool:
    return find_spec("tensorflow") is not None


def study_program(lock: Lock, models: Path, board: Chip, flash_budget: int | None = None) -> Program:
    found: dict[str, tuple[int, Benchmark]] = {}
    for number, (name, symbol) in enumerate(symbols(lock).items()):
        measure, rng = lock.measures[name], np.random.default_rng(number)
        own = benchmarks(measure, lock.columns, rng)
        if (release := measure.release) and not release.sums:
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
def _blocks(measure: LockedSums, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
    mechanism = measure.mechanism
    rows = block_rows(random.standard_normal((_SAMPLES, 1 + mechanism.covariates)), mechanism.bands - 1, random)
    size = mechanism.bands * mechanism.band_size
    return [Benchmark("an outcome's block", BLOCK_SUFFIX, _BLOCK, size, tuple(map(np.ndarray.tobytes, rows)))]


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
