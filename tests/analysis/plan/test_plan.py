import json
import re

import numpy as np
import polars as pl
import pytest

from hushcount.api import estimate, plan
from hushcount.base.errors import HushcountError
from hushcount.study.plan.planning import shuffled_epsilon
from hushcount.study.schema import load_study, write_starter
from hushcount.study.simulate import simulate
from hushcount.study.typical import STRINGS
from support.donating import COUNTS, FLAG, PULSE, lock_for, reports_of
from support.studies import write_study

EVERY_KIND = """
[measure.pulse]
kind = "distribution"
column = "heart_rate"
epsilon = 2

[measure.walk]
kind = "distribution"
column = "steps"
bins = 20
epsilon = 1

[measure.change]
kind = "resting_rate"
column = "resting_hr"
baseline_days = 3
epsilon = 3

[measure.mood]
kind = "counts"
column = "mood"
range = [1, 5]
epsilon = 1

[measure.word]
kind = "counts"
column = "word"
text = true
epsilon = 3
"""


def test_a_fresh_study_is_planned_simulated_and_estimated(tmp_path, hushcount):
    hushcount("init", 'my "first" study', cwd=tmp_path)
    folder = tmp_path / 'my "first" study'
    shown = hushcount("plan", "--margin", "0.5", cwd=folder).stdout
    assert "Donors needed" in shown and "spends at most ε = 6 of 8" in shown and "never sent" in shown
    assert [file.name for file in folder.iterdir()] == ["study.toml"]
    hushcount("simulate", "study.toml", "--seed", 0, cwd=folder)
    found = json.loads(hushcount("estimate", "study.toml", "build", "--json", cwd=folder).stdout)
    assert [entry["mean"]["value"] for entry in found["estimates"]] == pytest.approx([76] * 3, abs=2.5)
    assert "is there already" in hushcount("init", cwd=folder, refused=True).stderr


def test_the_starters_other_measures_work_and_need_no_cohort_to_plan(tmp_path):
    path = write_starter(tmp_path)
    path.write_text(re.sub(r"^# (?=\[|\w+ = )", "", path.read_text(), flags=re.M) + "epsilon = 1\n")
    result = plan(load_study(path))
    assert [measure.measure for measure in result.measures] == ["pulse", "resting", "mood", "activity"]
    assert result.epsilon_spent <= 8 and all(measure.group_margins.mean for measure in result.measures)


def test_simulation_bears_out_the_margins_of_a_thinned_study(tmp_path):
    study = load_study(write_study(tmp_path, EVERY_KIND, days=14, total=10, extra='groups = ["a", "b"]'))
    simulate(study, None, tmp_path / "reports.parquet", donors=40_000, seed=0)
    results = estimate(study, tmp_path / "reports.parquet", candidates={"word": list(STRINGS)})
    for planned in plan(study, 40_000).measures:
        last, of_group = results.by_measure[planned.measure][-1], results.of_group(planned.measure, "a")[-1]
        for margins, seen in ((planned.margins, last), (planned.group_margins, of_group)):
            assert seen.reports == pytest.approx(margins.reports, rel=0.03)
            if planned.has_mean:
                assert seen.mean.margin == pytest.approx(margins.mean, rel=0.1)
            if planned.has_shares:
                assert max(share.margin for share in seen.unbiased_shares[:4]) == pytest.approx(margins.share, rel=0.1)


@pytest.mark.parametrize("measure", [PULSE, COUNTS])
def test_the_margin_is_the_spread_of_repeated_runs(measure):
    runs, donors, random = 500, 1000, np.random.default_rng(0)
    lock = lock_for(measure, runs)
    rates = np.where(random.random(runs * donors) < 0.5, random.normal(140, 20, runs * donors).round().clip(0, 219), -1)
    reports = reports_of(lock, rates.astype(int), random, period=pl.Series(np.arange(runs).repeat(donors)))
    spread = np.std([period.mean.value for period in estimate(lock, reports).estimates])
    planned = plan(lock, donors, with_data=0.5, expected={"x": (140, 20)}).measures[0]
    assert planned.margins.mean == pytest.approx(1.96 * spread, rel=0.1)


def test_with_no_noise_the_donors_needed_are_those_of_a_poll():
    # ±3 points on an even split takes 1,067 people.
    poll = plan(lock_for(FLAG | {"epsilon": 30}), share_margins={"x": 0.03})
    assert poll.measures[0].donors_needed == pytest.approx(1067, abs=3)


def test_the_donors_needed_are_the_fewest_that_reach_the_margin():
    lock = lock_for(PULSE)
    needed = plan(lock, mean_margins={"x": 1.0}).measures[0].donors_needed
    assert plan(lock, needed).measures[0].margins.mean <= 1 < plan(lock, needed - 1).measures[0].margins.mean
    hopeless = plan(lock, mean_margins={"x": 1e-6}).measures[0]
    assert hopeless.out_of_reach and hopeless.donors_needed is None


def test_shuffling_is_shown_only_where_its_bound_holds():
    assert [shuffled_epsilon(3, donors) for donors in (10**4, 10**6)] == pytest.approx([0.85, 0.13], abs=0.01)
    assert shuffled_epsilon(3, 1000) is None
    assert plan(lock_for(PULSE, groups=["a", "b"]), 10**6).measures[0].shuffled_epsilon is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"donors": 0}, "1 to 10,000,000,000 donors"),
        ({"with_data": 50}, "write half as 0.5"),
        ({"mean_margins": {"x": float("nan")}}, "above 0"),
        ({"mean_margins": {"y": 1}}, "no measure 'y'"),
    ],
)
def test_a_question_with_no_answer_is_refused(options, message):
    with pytest.raises(HushcountError, match=message):
        plan(lock_for(PULSE), **options)
