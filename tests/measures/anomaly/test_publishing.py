"""What a lock's detector tells about the people of its reference, and what hiding them costs."""

import datetime as dt
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from hushcount.base.errors import HushcountError
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import CurveTable
from hushcount.study.anomaly.fitting import fit
from hushcount.study.anomaly.publishing import CROWD, published
from hushcount.study.synthetic import as_table, synthetic_values
from hushcount.study.tables.layout import Layout
from support import workloads
from support.membership import device_curves, reference_game
from support.studies import make_lock


def normal(people, **keys):
    return synthetic_values(["normal"] * people, **{"samples": 24} | keys)


def locked(folder, table, name="study"):
    table.write_parquet(folder / "reference.parquet")
    measure = '[measure.day]\nkind = "anomaly"\nreference = "../reference.parquet"\n'
    return make_lock(folder / name, measure).measures["day"].detector


def scores(detector, values):
    return host.scores(detector, host.features(detector, device_curves(values).readings))[0]


def assert_hidden(game, alarms):
    assert np.max(list(game.aucs().values())) <= 0.55, game.aucs()
    assert alarms.mean() < 0.015


def test_no_attack_tells_the_members_of_a_synthetic_reference():
    assert_hidden(*reference_game(normal(600), CROWD, 500))


def test_no_attack_tells_the_members_of_a_real_reference(shared):
    assert_hidden(*reference_game(workloads.nhanes_planted(shared, 0)[1][60:660], CROWD, 500))


def test_many_days_of_few_people_are_hidden_as_few_people_are():
    assert_hidden(*reference_game(workloads.many_days(300, 5), CROWD, 400, days_each=5))


def test_the_attacks_do_tell_the_members_of_a_detector_that_is_not_for_publishing():
    aucs = reference_game(normal(300), CROWD, 60, publish=partial(fit, clean=True))[0].aucs()
    assert min(*aucs["score"], *aucs["nearest"], *aucs["shadows"]) > 0.58


def test_a_reference_of_500_loses_little_by_being_published():
    found = []
    for seed in range(4):
        reference, others, anomalous = workloads.synthetic(seed, 0.2, samples=24)
        curves = device_curves(reference)
        pair = published(curves, false_alarms=0.01, seed=0), fit(curves, clean=True, false_alarms=0.01)
        alarms = np.mean(scores(pair[0], others[~anomalous]) > pair[0].threshold)
        found.append([*(roc_auc_score(anomalous, scores(detector, others)) for detector in pair), alarms])
    ours, unpublished, alarms = np.mean(found, axis=0)
    assert ours > unpublished - 0.01 and 0.005 < alarms < 0.016


def test_one_wild_member_hardly_moves_the_detector():
    values, fresh, changes = normal(100), normal(500, seed=1), []
    before = published(device_curves(values), false_alarms=0.01, seed=0)
    for person in range(10):
        wild = values.copy()
        wild[person] *= np.linspace(-50, 50, 24)[:, None]
        after = published(device_curves(wild), false_alarms=0.01, seed=0)
        ratios = scores(after, fresh) / after.threshold / (scores(before, fresh) / before.threshold)
        changes.append(np.median(np.abs(np.log(ratios))))
    assert np.median(changes) < 0.1  # Now and then the change draws new noise.


def test_a_member_with_very_many_rows_at_odd_times_has_one_vote(tmp_path):
    daytime = as_table(normal(60)).filter(pl.col("time").dt.hour().is_between(8, 19))
    days = [dt.date(2027, 3, 1) + dt.timedelta(day) for day in range(20)]
    dense = pl.concat([as_table(normal(1, samples=1440, seed=day.day) + 30, date=day) for day in days])
    detector = locked(tmp_path, pl.concat([daytime, dense.with_columns(person=pl.lit("dense"))]))
    assert (detector.first_minute, detector.step_minutes, detector.samples) == (480, 60, 12)
    pulse = detector.sensors[0]
    assert (pulse.origin + np.mean(detector.middles[:7]) * 2**pulse.shift) / 1000 == pytest.approx(78, abs=10)


def crowd_and_one(own, crowd):
    """The one's rows come first, and outnumber the crowd's."""
    days = [as_table(own, date=dt.date(2027, 3, 1) + dt.timedelta(day)) for day in range(250_000 // own.shape[1])]
    return pl.concat([pl.concat(days).with_columns(person=pl.lit("one")), as_table(crowd)])


@pytest.mark.parametrize("name", ["heart_rate", "steps"])
@pytest.mark.parametrize("crowd_is_odd", [False, True])
def test_one_member_with_very_many_rows_does_not_choose_the_plausible_range(name, crowd_is_odd):
    sign = -1 if crowd_is_odd else 1
    table = crowd_and_one(-sign * normal(1, samples=1440), sign * normal(40)).select(
        "person", "time", **{name: "heart_rate"}
    )
    usual = (20, 250) if name == "heart_rate" else (0, np.inf)
    curves = CurveTable(table, Layout(), None, calendar=True).device_curves()
    assert curves.ranges[0] == ((-np.inf, np.inf) if crowd_is_odd else usual)


@pytest.mark.parametrize("samples", [1440, 160])
def test_one_member_with_very_many_rows_does_not_choose_the_step(tmp_path, samples):
    assert locked(tmp_path, crowd_and_one(normal(1, samples=samples), normal(40, samples=288))).step_minutes == 5


def test_scores_from_indexes_are_near_the_devices_own():
    detector = fit(device_curves(normal(400, night_share=0.1)), clean=False, false_alarms=0.01)
    assert len(detector.centres) > 1 and any(detector.handicaps)
    exact, points = host.scores(detector, host.features(detector, device_curves(normal(500, night_share=0.5)).readings))
    assert np.median(host.index_scores(detector, host.indexes(detector, points)) / exact) == pytest.approx(1, abs=0.15)


def test_days_do_not_make_up_for_people(tmp_path):
    days = [as_table(normal(CROWD - 1, seed=day), date=dt.date(2027, 3, day)) for day in range(1, 20)]
    with pytest.raises(HushcountError, match=r"too few people \(29\)"):
        locked(tmp_path, pl.concat(days))


def test_the_same_reference_in_any_order_gives_the_same_detector(tmp_path):
    table = as_table(normal(60))
    assert locked(tmp_path, table) == locked(tmp_path, table.sample(fraction=1, shuffle=True, seed=0), "other")


@pytest.mark.parametrize("rate", [0.002, 0.1, 0.5])
def test_other_rates_of_false_alarms_hold_too(rate):
    detectors = [published(device_curves(normal(1000, seed=seed)), false_alarms=rate, seed=0) for seed in range(1, 5)]
    fresh = normal(5000)
    assert np.mean([scores(each, fresh) > each.threshold for each in detectors]) == pytest.approx(
        rate, rel=0.15, abs=0.001
    )


@pytest.mark.parametrize("sensors", [1, 32])
def test_a_reference_of_identical_days_gives_a_detector_that_flags_any_other(sensors):
    values = np.full((40, 24, sensors), 5.0)
    detector = published(device_curves(values), false_alarms=0.01, seed=0)
    values[0, 10:14] = 9
    assert np.flatnonzero(scores(detector, values) > detector.threshold).tolist() == [0]
