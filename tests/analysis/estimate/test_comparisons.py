"""Differences, changes, weights, SDs and quantiles, against truths that are known."""

import numpy as np
import polars as pl
import pytest

from hushcount.api import estimate
from hushcount.base.errors import HushcountError
from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.privacy import counting
from support.donating import FLAG, MEAN, encoded, lock_for, reports_of
from support.trials import comparison_coverage


@pytest.mark.parametrize("scenario", ["repeated donors", "thinned", "small groups"])
def test_comparisons_cover_the_truth(scenario):
    coverage = comparison_coverage(scenario, runs=300)
    assert all(0.92 < share < 0.98 for share in coverage.values()), coverage


def test_a_change_is_narrower_when_the_same_donors_report_twice():
    lock, random = lock_for(MEAN | {"epsilon": 8}, periods=2), np.random.default_rng(0)
    levels, donors = random.integers(10, 80, 2000), np.arange(2000)
    first = reports_of(lock, levels, random, donor=donors)
    margins = [
        estimate(lock, [first, reports_of(lock, levels + 5, random, period=1, donor=later)]).changes[0].interval.margin
        for later in (donors, donors + 2000)
    ]
    assert margins[0] < 0.5 * margins[1]


def test_a_difference_is_the_groups_mean_less_the_firsts_and_weights_mix_them():
    lock, random = lock_for(MEAN | {"epsilon": 8}, groups=["b", "a", "empty"]), np.random.default_rng(0)
    reports = [reports_of(lock, [level] * 500, random, group=group) for group, level in [("a", 70), ("b", 20)]]
    results = estimate(lock, reports, weights={"a": 1, "b": 3, "empty": 0})
    found, lacking = results.differences
    assert (found.group, found.against, found.value) == ("a", "b", pytest.approx(50, abs=1))
    assert found.simultaneous == found.interval
    assert (lacking.group, lacking.value) == ("empty", None)
    assert results.weighted[0].value == pytest.approx(32.5, abs=1)
    row = results.to_frame().filter(statistic="difference", group="a").row(0, named=True)
    assert (row["label"], row["low"]) == ("b", found.low)
    with pytest.raises(HushcountError, match="one number for each"):
        estimate(lock, reports, weights={"a": 1})


@pytest.mark.parametrize("epsilon", [1.5, 2, 2.5, 3, 5, 6])
def test_33_donors_who_all_say_yes_are_covered(epsilon):
    estimand, random = Estimand(lock_for(FLAG | {"epsilon": epsilon}), "x"), np.random.default_rng(0)
    runs = encoded(estimand.lock, np.ones(33 * 1500, int), random).reshape(1500, 33, -1)
    means = [Estimate(estimand, 0, None, counting.count(estimand.release.mechanism, run)[0] * 1.0).mean for run in runs]
    assert np.mean([mean.low <= 1 <= mean.high for mean in means if mean]) > 0.93


@pytest.mark.parametrize("keys", [{}, {"mechanism": "unary", "bins": 25}, {"epsilon": 5}], ids=str)
def test_quantiles_and_the_sd_are_covered(keys):
    measure = {"kind": "distribution", "column": "x", "range": [0, 100], "epsilon": 2} | keys
    estimand, random = Estimand(lock_for(measure), "x"), np.random.default_rng(0)
    scale, population = estimand.scale, 15 + np.random.default_rng(1).gamma(6, 5, 400_000).clip(max=85)
    hits, widths = [], []
    for _ in range(60):
        places = random.choice(population, 5000) / 100 * scale.steps
        levels = (places + random.random(5000) * (scale.rounding == "random")).astype(int).clip(max=scale.levels - 1)
        found = Estimate(
            estimand,
            0,
            None,
            counting.count(estimand.release.mechanism, encoded(estimand.lock, levels, random))[0] * 1.0,
        )
        truths = [(found.quantile_intervals[q], np.quantile(population, q)) for q in (0.1, 0.5, 0.9)]
        hits.append(
            [interval.low <= truth <= interval.high for interval, truth in [*truths, (found.sd, population.std())]]
        )
        widths.append(found.quantile_intervals[0.5].margin)
    assert np.mean(hits, axis=0).min() >= 0.88
    assert np.mean(widths) < 0.4 * population.std()


def test_sixteen_regions_print_a_screenful_and_the_answer_first():
    regions = [f"region {number}" for number in range(16)]
    lock, random = lock_for(MEAN | {"epsilon": 4}, periods=12, groups=regions), np.random.default_rng(0)
    groups = pl.Series(regions).gather(np.arange(3200) % 16)
    levels = np.where(groups == "region 7", 70, 40)
    text = str(estimate(lock, [reports_of(lock, levels, random, period=period, group=groups) for period in range(12)]))
    assert len(text.splitlines()) < 45
    assert "1 of 15 groups differ from region 0 beyond chance: region 7." in " ".join(text.split()[:30])
