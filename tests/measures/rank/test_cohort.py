"""Preparing a cohort and finding its cut points. No network is trained here."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.study.rank.cuts import divide, fit_cuts, read_cohort
from hushcount.study.rank.training import train_study
from hushcount.study.synthetic import synthetic_cohort
from support.ranks import days_table, rank_study

CUTS = {"method": "cuts"}


def prepare(folder, table, column="steps", **keys):
    study = rank_study(folder, table, **{column: CUTS | keys})
    cohort = read_cohort(study.context(), study.measure[column])
    return cohort, *divide(cohort, study.measure[column], study.seed), study.measure[column]


def group(count, sex, age, days=7, usual=8000):
    return [(sex, age, [usual + 37 * person] * days) for person in range(count)]


def test_the_synthetic_cohort_follows_from_its_seed():
    assert synthetic_cohort(50, 9, 1).equals(synthetic_cohort(50, 9, 1))
    assert not synthetic_cohort(50, 9, 1).equals(synthetic_cohort(50, 9, 2))
    assert synthetic_cohort(50, 9).group_by("person").agg(pl.n_unique("date"))["date"].to_list() == [9] * 50


def test_implausible_days_and_gaps_end_a_run_of_days(tmp_path):
    odd = [[9000] * 7 + [bad] + [9000] * 8 for bad in (47_184_480, 0, None)]
    cohort, *_ = prepare(tmp_path, days_table(group(50, "F", 20) + [("F", 20, days) for days in odd]))
    assert (cohort.counts["implausible_days"], cohort.counts["weeks"]) == (2, 50 + 3 * 3)


def test_weight_is_averaged_by_day_and_jumps_are_dropped(tmp_path):
    table = days_table([("M", 45, [80] * 7)] * 50 + [("M", 45, [70, 70, 70, 90, 70, 70, 70, 70])], "weight_kg")
    evening = table.with_columns(pl.col("weight_kg") + 1)
    cohort, *_ = prepare(tmp_path, pl.concat([table, evening]), "weight_kg")
    assert (cohort.counts["jumps"], cohort.counts["weeks"]) == (2, 50)
    assert "358 rows give another value" in cohort.notes[0]
    assert set(cohort.days(np.arange(50)).ravel()) == {80_500}


def test_a_quarter_of_people_are_held_out_whatever_the_order_of_rows(tmp_path):
    table, held = days_table(group(200, "F", 20, days=9)), []
    for rows in (table, table.sample(fraction=1, shuffle=True, seed=0)):
        cohort, (cell,), *_ = prepare(tmp_path, rows)
        held.append(set(cohort.names.gather(cohort.person[cell.held_out])))
        assert not held[-1] & set(cohort.names.gather(cohort.person[cell.training]))
    assert held[0] == held[1] and len(held[0]) == 50


def test_a_large_cell_s_cuts_are_harrell_davis_quantiles_and_no_member_s_own_value(tmp_path):
    cohort, cells, _, options = prepare(tmp_path, synthetic_cohort(800, 7), pooled=True)
    for cell in cells:
        means = cohort.days(cell.training).mean(axis=1)
        cuts = fit_cuts(cohort, cell, options).scenario.cuts
        assert cuts == pytest.approx(stats.mstats.hdquantiles(means, np.arange(1, 10) / 10).tolist(), rel=0.001)
        assert not set(cuts) & set(means)


def test_many_weeks_give_a_person_no_more_weight_than_one(tmp_path):
    found = []
    for days in (7, 400):
        cohort, (cell,), _, options = prepare(
            tmp_path, days_table(group(60, "F", 20) + group(8, "F", 20, days, 30_000))
        )
        found.append(fit_cuts(cohort, cell, options).scenario.cuts)
    assert found[1] == pytest.approx(found[0], rel=0.001)


def test_intervals_hold_the_population_s_quantiles(tmp_path):
    random = np.random.default_rng(0)
    people = [(sex, age, [random.lognormal(9, 0.4)] * 7) for sex in "FM" for age in range(18, 38) for _ in range(80)]
    cohort, cells, _, options = prepare(tmp_path, days_table(people), age_bands=list(range(18, 38)))
    truth = 1000 * stats.lognorm.ppf(np.arange(1, 10) / 10, 0.4, scale=np.exp(9))
    ends = np.array([fit_cuts(cohort, cell, options).intervals for cell in cells])
    assert 0.92 <= np.mean((ends[..., 0] <= truth) & (truth <= ends[..., 1])) < 1


def test_small_cells_are_merged_or_left_out_and_the_notes_say_which(tmp_path):
    women = group(60, "F", 20) + group(20, "F", 35) + group(70, "F", 45) + group(10, "F", 70)
    _, cells, notes, _ = prepare(tmp_path, days_table(women + group(49, "M", 20) + group(3, "F", 12)))
    assert [(cell.peers.label, cell.people) for cell in cells] == [("F 18-40", 80), ("F 41-50", 70)]
    for words in ("merged F 31-40 (20 people", "left out F 61+ (10 people", "left out M 18-30 (49", "of 3 people"):
        assert any(words in note for note in notes), notes


def test_the_28_day_horizon_labels_a_week_by_the_month_that_it_starts(tmp_path):
    table = days_table([("F", 20, [1000] * 7 + [5000] * 21)] * 50 + [("F", 20, [1000] * 27)])
    cohort, *_ = prepare(tmp_path, table, horizon_days=28)
    assert cohort.counts["weeks"] == 50
    assert cohort.aggregates(np.arange(1)) == [4_000_000]


@pytest.mark.parametrize("horizon", [7, 28])
@pytest.mark.parametrize("aggregate", ["mean", "variability"])
def test_labels_are_the_exact_figures_rounded_up_over_the_widest_range(tmp_path, horizon, aggregate):
    days = np.random.default_rng(0).integers(-2_000_000_000, 2_000_000_000, (60, horizon))
    days[0], days[1, ::2], days[1, 1::2] = 2_000_000_000, -2_000_000_000, 2_000_000_000
    table = days_table([("F", 20, own / 1000) for own in days], "x")
    cohort, *_ = prepare(tmp_path, table, "x", range=[-2e6, 2e6], horizon_days=horizon, aggregate=aggregate)
    mean = -(-days.sum(axis=1) // horizon)
    expected = mean if aggregate == "mean" else -(-np.abs(days - mean[:, None]).sum(axis=1) // horizon)
    assert cohort.aggregates(np.arange(60)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("people", "keys", "words"),
    [
        (group(49, "F", 20), {}, "only 49 people"),
        (group(60, "F", 20, days=3), {}, "only 0 people"),
        (group(30, "F", 20) + group(30, "M", 20), {}, "pooled = true"),
        (group(60, "F", 20, usual=500_000), {}, "check the unit"),
        (group(60, "F", 20), {"scenarios": ["M 20"]}, "can choose from F 18-30"),
        (group(60, "F", 20), {"scenarios": ["women"]}, "a sex and an age"),
        (group(60, "F", 20), {"age_bands": [40, 18]}, "rising"),
        (group(60, "F", 20), {"cohort": "absent.csv"}, "no cohort table"),
    ],
)
def test_a_cohort_that_cannot_serve_is_refused_with_the_cause(tmp_path, people, keys, words):
    with pytest.raises(HushcountError, match=words):
        train_study(rank_study(tmp_path, days_table(people), steps=CUTS | keys).context())
    assert not (tmp_path / "build").exists()


def test_training_is_skipped_until_the_cohort_or_its_keys_change(tmp_path):
    def retrained(table, **keys):
        return train_study(rank_study(tmp_path, table, steps=CUTS | keys, sleep_min=CUTS).context()).retrained

    table = synthetic_cohort(120, 7)
    assert retrained(table) == ("steps", "sleep_min")
    assert retrained(table, every_days=14) == ()
    assert retrained(table, bins=4) == ("steps",)
    assert retrained(synthetic_cohort(120, 7, seed=1), bins=4) == ("steps", "sleep_min")


@pytest.mark.parametrize("name", ["cuts.py", "hc_rank.c", "hc_column.c", "hc_rank_host.c"])
def test_training_is_done_again_when_its_code_changes(tmp_path, monkeypatch, name):
    context = rank_study(tmp_path, synthetic_cohort(120, 7), steps=CUTS | {"pooled": True}).context()
    train_study(context)
    sources = resources.sources
    monkeypatch.setattr(resources, "sources", lambda *a: {k: v + "\n" * (k == name) for k, v in sources(*a).items()})
    assert train_study(context).retrained == ("steps",)


def test_cut_points_need_no_tensorflow_and_a_network_names_the_extra(tmp_path, hushcount, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    study = rank_study(tmp_path, synthetic_cohort(120, 7), name="<b>x", steps=CUTS | {"pooled": True})
    (scenario,) = json.loads(hushcount("train", study.path, "--json").stdout)["scenarios"]
    assert (scenario["sex"], len(scenario["cuts"]), scenario["accuracy"]) == (None, 9, 1)
    assert "&lt;b&gt;x" in (study.build / "study-training.html").read_text()

    study = rank_study(tmp_path, None, steps={"pooled": True})
    assert "`train` extra" in hushcount("train", study.path, refused=True).stderr
