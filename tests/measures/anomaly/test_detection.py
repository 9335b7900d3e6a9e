"""What is found, beside scikit-learn's detectors."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from hushcount.study.screening.finding import find_anomalies
from hushcount.study.synthetic import ANOMALIES, synthetic_curves
from support import workloads
from support.workloads import synthetic, table_of

small = partial(synthetic, people=600, reference=300, kinds=ANOMALIES * 6)
SYNTHETIC = {
    "plain": small,
    "night workers": partial(small, night_share=0.2),
    "gaps": lambda seed: workloads.with_gaps(small(seed), seed),
    "one illness": partial(small, kinds=["level"] * 60),
    "few people": partial(small, people=50, reference=30, kinds=ANOMALIES * 2),
    "hourly": partial(small, samples=24),
    "busy days of counts": workloads.busy_days,
}


def assert_as_good_as_the_peers(cases, clean):
    aucs = []
    for reference, others, anomalous in cases:
        tables = table_of(others), table_of(reference) if clean else None
        ours = [find_anomalies(*tables, method=method, radius=0).table["score"] for method in ("score", "index")]
        peers = workloads.peer_scores(reference if clean else None, others)
        aucs.append([roc_auc_score(anomalous, scores) for scores in (*ours, *peers)])
    means = np.mean(aucs, axis=0)
    assert means[:2].min() >= means[2:].max() - 0.02


@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.parametrize("name", SYNTHETIC)
def test_score_and_index_keep_up_with_the_peers_on_synthetic_curves(name, clean):
    assert_as_good_as_the_peers([SYNTHETIC[name](seed) for seed in range(2)], clean)


@pytest.mark.parametrize("clean", [True, False])
def test_score_and_index_keep_up_with_the_peers_on_real_curves(shared, clean):
    assert_as_good_as_the_peers([workloads.nhanes_planted(shared, 0)], clean)
    assert_as_good_as_the_peers([workloads.nhanes_faults(shared, 0)], clean)
    assert_as_good_as_the_peers([workloads.basic_motions(shared, 0, a, clean) for a in workloads.ACTIVITIES], clean)


@pytest.mark.parametrize("method", ["score", "index"])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_the_false_alarm_rate_holds_on_fresh_normal_people(method, rate):
    reference, fresh, _ = synthetic(1, night_share=0.2, kinds=[], people=4000, reference=3000, samples=24)
    found = find_anomalies(table_of(fresh), table_of(reference), method=method, false_alarms=rate, radius=0)
    standard_error = np.sqrt(rate * (1 / 3000 + 1 / 4000))
    assert found.table["anomaly"].mean() == pytest.approx(rate, abs=3 * standard_error)


def test_few_normal_people_with_no_reference_are_seldom_flagged():
    tables = (synthetic_curves(15, samples=24, seed=seed)[0] for seed in range(20))
    assert np.mean([find_anomalies(table, radius=0).table["anomaly"].mean() for table in tables]) < 0.06


def test_curves_stamped_in_utc_need_no_time_zone():
    table, _ = synthetic_curves(40, samples=24)
    in_utc = table.with_columns(pl.col("time").dt.replace_time_zone("UTC"))
    assert find_anomalies(in_utc).table.equals(find_anomalies(table).table)


@pytest.mark.parametrize("lost", [slice(30, 62), slice(48, None), np.random.default_rng(0).random(96) < 0.3])
def test_gaps_that_the_reference_lacks_are_no_anomaly(lost):
    reference, fresh, _ = synthetic(2, kinds=[], people=1000)
    fresh[:, lost] = np.nan
    assert find_anomalies(table_of(fresh), table_of(reference)).table["anomaly"].mean() < 0.025


def test_a_flat_day_stands_out_among_six_kinds_of_shift():
    random = np.random.default_rng(0)
    phases = np.arange(48) / 48 + random.integers(6, size=(800, 1)) / 6
    flat = np.arange(800) < 20
    values = (8 * np.sin(2 * np.pi * phases) * ~flat[:, None])[:, :, None] + random.normal(0, 2, (800, 48, 2))
    assert roc_auc_score(flat, find_anomalies(table_of(values)).table["score"]) > 0.98


@pytest.mark.parametrize("clean", [True, False])
def test_a_change_of_shape_is_found_among_sixteen_sensors(clean):
    random = np.random.default_rng(0)
    late = np.arange(1200) < 12
    phases = np.arange(24)[:, None] / 24 + random.random(16) + late[:, None, None] / 3
    values = 5 * np.cos(2 * np.pi * phases) + random.normal(50, 3, (1200, 1, 16)) + random.normal(0, 2, phases.shape)
    values[20:25, :, :8] = np.nan  # a second device, which a few people lack
    found = find_anomalies(table_of(values[:600]), table_of(values[600:]) if clean else None)
    flags = found.table["anomaly"].to_numpy()
    assert flags[:12].all() and flags[12:].mean() < 0.03
    assert "Among 16 sensors a change of shape may go unseen" in found.remarks()[0]


def test_day_and_night_workers_get_clusters_of_their_own():
    _, values, _ = synthetic(3, night_share=0.25, kinds=[], people=600)
    at_night = values[:, 20:36, 1].mean(axis=1) > values[:, 52:68, 1].mean(axis=1)
    clusters = find_anomalies(table_of(values)).table["cluster"].to_numpy()
    assert at_night[clusters == 1].mean() < 0.02
    assert at_night[clusters == 2].mean() > 0.98
    assert np.mean(clusters[at_night] == 2) > 0.5


def test_neither_the_order_of_rows_nor_a_unit_changes_who_is_flagged():
    table, _ = synthetic_curves(300, anomalous_share=0.03)
    expected = find_anomalies(table).table
    assert (
        find_anomalies(table.sample(fraction=1, shuffle=True, seed=0))
        .table.sort("person")[:, :3]
        .equals(expected[:, :3])
    )
    rescaled = table.with_columns(pl.col("temperature") * 1e-7, pl.col("spo2") * 1e9)
    assert (find_anomalies(rescaled).table["anomaly"] != expected["anomaly"]).sum() <= 2  # rounding differs


@pytest.mark.parametrize(("people", "samples", "sensors"), [(3, 2, 1), (40, 3000, 1), (30, 5, 32), (200, 7, 11)])
def test_any_shape_of_table_is_scored(people, samples, sensors):
    values = np.random.default_rng(0).normal(size=(people, samples, sensors))
    values[0] += 20
    assert find_anomalies(table_of(values)).table["score"].arg_max() == 0


def test_a_day_that_differs_from_identical_ones_is_the_only_anomaly():
    values = np.full((50, 24, 2), 5.0)
    values[7, 10:14, 0] = 9
    assert find_anomalies(table_of(values)).table["anomaly"].cast(bool).arg_true().to_list() == [7]
