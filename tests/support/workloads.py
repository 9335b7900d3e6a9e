"""Curves with known anomalies, and the peers, for the tests and for benchmarks/anomalies.py.

A workload gives a clean reference and other people (each people × samples × sensors), and which of those are anomalous.
"""

import gzip
from functools import cache

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from hushcount.cortex import Machine, link
from hushcount.study.benchmarks import study_program
from hushcount.study.synthetic import ANOMALIES, as_table, synthetic_values
from support.studies import make_lock

ACTIVITIES = ("Standing", "Walking", "Running", "Badminton")
PEERS = ("IsolationForest", "kNN", "LOF")


def synthetic(seed, night_share=0.0, kinds=ANOMALIES * 20, people=2000, reference=500, samples=96):
    kinds = ["normal"] * (reference + people - len(kinds)) + list(kinds)
    values = synthetic_values(kinds, night_share=night_share, samples=samples, seed=seed)
    return values[:reference], values[reference:], np.array(kinds[reference:]) != "normal"


def many_days(people, days):
    """Each person's days in turn, which are much alike."""
    usual, daily = (synthetic_values(["normal"] * count, samples=24, seed=count) for count in (people, people * days))
    return (usual.repeat(days, axis=0) + 0.5 * (daily - daily.mean(axis=0))).round(3)


def busy_days(seed):
    """Hourly counts that are skewed within days and between people. 30 days have three times the usual counts."""
    random = np.random.default_rng(seed)
    awake = 0.05 + np.sin((np.arange(24)[:, None] - 6) * np.pi / 16).clip(0)
    rates = 200 * awake * random.lognormal(0, 0.4, (1000, 1, 1)) * random.gamma(2, 0.5, (1000, 24, 2))
    rates[:30] *= 3
    values = random.poisson(rates).astype(float)
    return values[700:], values[:700], np.arange(700) < 30


def with_gaps(workload, seed):
    """A tenth of the readings are lost singly, and half the people take the device off for up to six hours."""
    random = np.random.default_rng(seed)
    for values in workload[:2]:
        people, samples, _ = values.shape
        values[random.random(values.shape) < 0.1] = np.nan
        start, length = (
            random.integers(samples, size=(people, 1)),
            random.integers(-samples // 4, samples // 4, (people, 1)),
        )
        values[(np.arange(samples) - start) % samples < length] = np.nan
    return workload


@cache
def _nhanes(shared):
    """Adults' days of hourly steps and counts: the valid ones, and those with a sensor fault."""
    folder = shared / "data" / "nhanes_2005_2006"
    days = pl.read_csv(folder / "days.csv.gz").join(
        pl.read_csv(folder / "hours.csv.gz"), ["seqn", "day"], maintain_order="left"
    )
    days = days.join(pl.read_csv(folder / "people.csv"), "seqn", maintain_order="left").filter(pl.col("age") >= 18)
    fault = pl.col("max_steps_per_min") > 250
    faulty = days.filter(fault)
    valid = days.filter(pl.col("reliable") == 1, pl.col("calibrated") == 1, pl.col("wear_min") >= 600, ~fault)
    return valid.join(faulty, "seqn", how="anti", maintain_order="left"), faulty


def _a_day_each(days, seed):
    days = days.sample(fraction=1, shuffle=True, seed=seed).unique("seqn", keep="first", maintain_order=True)
    return np.stack([days.select(f"^{name}_\\d\\d$").to_numpy() for name in ("steps", "counts")], axis=2).astype(float)


def nhanes_planted(shared, seed):
    """1% each are shifted by 10 hours, tripled, and cut to 15%."""
    values = _a_day_each(_nhanes(shared)[0], seed)
    reference, others = values[:500], values[500:2500]
    others[:20] = np.roll(others[:20], 10, axis=1)
    others[20:40] *= 3
    others[40:60] = (others[40:60] * 0.15).round()
    return reference, others, np.arange(len(others)) < 60


def nhanes_faults(shared, seed):
    valid, faulty = (_a_day_each(days, seed) for days in _nhanes(shared))
    others = np.concatenate([faulty, valid[500:2500]])
    return valid[:500], others, np.arange(len(others)) < len(faulty)


@cache
def _motions(shared):
    text = gzip.decompress((shared / "data" / "basic_motions" / "BasicMotions_TRAIN.ts.gz").read_bytes()).decode()
    rows = [line.split(":") for line in text.partition("@data")[2].split()]
    values = np.array([[channel.split(",") for channel in row[:-1]] for row in rows], float).transpose(0, 2, 1)
    return values, np.array([row[-1] for row in rows])


def basic_motions(shared, seed, normal, with_reference):
    """One activity is normal, and one recording of each other is mixed in. A reference takes half the normal ones."""
    values, labels = _motions(shared)
    random = np.random.default_rng(seed)
    usual = random.permutation(values[labels == normal])
    strange = [random.choice(values[labels == activity]) for activity in ACTIVITIES if activity != normal]
    others = np.concatenate([strange, usual[5:] if with_reference else usual])
    return usual[:5], others, np.arange(len(others)) < len(strange)


def table_of(values):
    return as_table(values, [f"sensor_{number}" for number in range(values.shape[2])])


def peer_scores(reference, others):
    """The scores of `PEERS`, for rows of any shape. With None for a reference they are fitted to the others."""
    usual = (others if reference is None else reference).reshape(-1, others[0].size)
    middle, spread = np.nanmean(usual, axis=0), np.nanstd(usual, axis=0) + 1e-9
    usual, others = (np.nan_to_num((rows - middle) / spread) for rows in (usual, others.reshape(len(others), -1)))
    asked = None if reference is None else others
    forest = -IsolationForest(random_state=0).fit(usual).score_samples(others)
    nearest = NearestNeighbors(n_neighbors=min(5, len(usual) - 1)).fit(usual).kneighbors(asked)[0][:, -1]
    local = LocalOutlierFactor(min(50, len(usual) // 2), novelty=reference is not None).fit(usual)
    return forest, nearest, -(local.negative_outlier_factor_ if reference is None else local.score_samples(others))


def locked(folder, keys="", counts=False):
    """A study of one anomaly measure, `day`, whose synthetic reference has as many kinds of day as a detector can."""
    values = synthetic_values(["normal"] * 240)
    values += 6 * values.std(axis=(0, 1)) * np.tile(np.eye(4), (60, 1))[:, None]  # each kind has one sensor high
    if counts:
        values = np.exp(1.5 * (values - values.mean(axis=(0, 1))) / values.std(axis=(0, 1))).round(3)
    table_of(values).write_parquet(folder / "reference.parquet")
    return make_lock(folder, f'[measure.day]\nkind = "anomaly"\nreference = "reference.parquet"\n{keys}\n')


def cost_of_a_day(lock, board):
    """Flash, RAM and the most cycles, without and with waits, of the study's last kernel. It must equal the host's."""
    program = study_program(lock, None, board)
    kernel = program.kernels[-1]
    machine = Machine(link(program.files, board, [kernel.symbol], ["-Os", "-flto"]), board)
    results = [machine.call(kernel.symbol, day, kernel.out_size) for day in kernel.inputs]
    assert tuple(result.output for result in results) == kernel.expected
    ram = machine.ram_bytes + max(result.stack_bytes for result in results)
    return machine.flash_bytes, ram, max(r.cycles for r in results), max(r.cycles_with_waits for r in results)
