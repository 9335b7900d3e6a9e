"""However few report, no figure lies outside what the range allows."""

import numpy as np
import polars as pl
import pytest

from hushcount import api
from hushcount.study.estimate import Interval
from support.studies import write_study

STEPS = '[measure.s]\nkind = "{}"\ncolumn = "steps"\nrange = [0, 20000]\nepsilon = {}\n'
HELPER = '[helper]\nurl = "https://helper.example"\n'
LIMITS = {"sd": (0, 10_000), "with_data": (0, 1)}
LIMITS |= dict.fromkeys(["mean", "overall_mean", "weighted_mean", "smoothed_quantile"], (0, 20_000))
LIMITS |= dict.fromkeys(["difference", "change"], (-20_000, 20_000)) | {"difference_of_changes": (-40_000, 40_000)}


@pytest.mark.parametrize(
    "measure",
    [STEPS.format("mean", 1.5), STEPS.format("distribution", 2), STEPS.format("mean", 0.7) + HELPER],
    ids=["mean", "shape", "helper"],
)
def test_small_studies_give_only_possible_figures(tmp_path, measure):
    study = write_study(tmp_path, measure, total=8, extra='groups = ["a", "b"]\nweights = {a = 1, b = 1}')
    frames, beyond = [], 0
    for seed in range(8):
        api.simulate(study, None, tmp_path / "r.parquet", donors=36, seed=seed)
        results = api.estimate(study, tmp_path / "r.parquet")
        frames.append(results.to_frame())
        beyond += sum(each.unbiased_mean != each.mean for each in results.estimates + results.by_group)
    assert beyond
    figures = pl.concat(frames).with_columns(pl.col("statistic").str.strip_prefix("simultaneous_"))
    for statistic, (least, most) in LIMITS.items():
        points = figures.filter(statistic=statistic).select("value", "low", "high").to_numpy()
        assert not np.any((points < least) | (points > most)), statistic
    assert "Of those, with data" in str(results) and "donors who sent no report" in api.html_report(results)


def test_an_interval_wholly_outside_the_range_does_not_become_a_certainty():
    assert Interval(-1, -3, 2).within(0, 10) == Interval(0, 0, 2)
    assert Interval(-5, -8, -2).within(0, 10) == Interval(0, 0, 3)
    assert Interval(15, 11, 19).within(0, 10) == Interval(10, 6, 10)
