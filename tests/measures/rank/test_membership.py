"""What a lock's cut points and networks tell about the people of their cohort."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hushcount.study.rank import preparing
from hushcount.study.synthetic import synthetic_cohort
from support.membership import cohort_game
from support.ranks import days_table, rank_study

ORDINARY = stats.lognorm.ppf((np.arange(49) + 0.5) / 49, 0.35, scale=7500).round()


def assert_hidden_and_near_the_deciles(game, below):
    assert np.max(list(game.aucs().values())) <= 0.55, game.aucs()
    # The deciles of 38 people are off by 7 points from sampling alone.
    assert np.sqrt(np.mean((below - np.arange(1, 10) / 10) ** 2)) < 0.08


@pytest.mark.parametrize("size", [50, 114])
def test_no_attack_tells_the_members_of_a_synthetic_cohort(tmp_path, size):
    assert_hidden_and_near_the_deciles(*cohort_game(tmp_path, synthetic_cohort(1500, 7), "steps", size, 1500))


@pytest.mark.parametrize(("file", "column"), [("nhanes_steps.csv", "steps"), ("nhanes_sleep.csv", "sleep_min")])
def test_no_attack_tells_the_members_of_a_real_cohort(tmp_path, shared, file, column):
    assert_hidden_and_near_the_deciles(
        *cohort_game(tmp_path, pl.read_csv(shared / "data" / "tidy" / file), column, 50, 1500)
    )


def plan_with(folder, last, seed=0, **keys):
    people = [("F", 20, [usual] * 28) for usual in ORDINARY] + [("F", 20, last)]
    study = rank_study(folder, days_table(people), top=f"seed = {seed}", steps=keys)
    return preparing.prepare(study.context(), study.measure["steps"])


@pytest.mark.parametrize("days", [28, 1000])
def test_one_extreme_member_hardly_moves_a_cut_point(tmp_path, days):
    for seed in range(4):
        usual, moved = (
            plan_with(tmp_path, last, seed, method="cuts").ranking.scenarios[0]
            for last in ([7500] * 28, [95_000] * days)
        )
        assert moved.cuts == pytest.approx(usual.cuts, rel=0.1)


@pytest.mark.parametrize("keys", [{}, {"recipe": "paper"}, {"horizon_days": 28}], ids=str)
def test_networks_and_their_grids_learn_nothing_but_the_cut_points(tmp_path, keys):
    steady, uneven = (plan_with(tmp_path, week * 4, **keys) for week in ([9000] * 7, [500] * 6 + [60_000]))
    assert steady.ranking == uneven.ranking
    for part in ("inputs", "aggregates"):
        assert np.array_equal(*(getattr(plan.scenarios[0].training_set, part) for plan in (steady, uneven)))
