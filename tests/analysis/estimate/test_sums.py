"""Figures from the noisy sums of two servers."""

import datetime as dt
import json
from random import Random

import numpy as np
import polars as pl
import pytest

from hushcount import api
from hushcount.analysis.estimate.results import Estimate, Question
from hushcount.measures.rank.kind import LockedRank
from hushcount.study.consent import asks_more
from hushcount.study.lock import open_lock
from support.donating import DECILES, FLAG, MEAN, PULSE
from support.shares import counters, shared_lock
from support.studies import EVERY_KIND, START, booted, enrol, every_kind, feed, write_study

HELPER = '[helper]\nurl = "https://helper.example"\n'


@pytest.mark.parametrize(
    ("measure", "donors", "local"),
    [
        (MEAN, 200, None),
        (MEAN | {"epsilon": 0.3}, 600, None),
        (MEAN, 600, 5),
        (PULSE, 300, 4),
        (DECILES, 300, None),
        (FLAG, 100, None),
    ],
)
def test_intervals_cover_the_truth_and_the_plan_foresees_them(measure, donors, local):
    lock, random, noise = shared_lock(measure, local=local), np.random.default_rng(0), Random(0)
    question, (_, shares) = Question(lock, "x"), lock.measures["x"].typical_shares(None)
    means = []
    for _ in range(700):
        levels = np.where(random.random(donors) < 0.9, random.choice(len(shares), donors, p=shares), -1)
        means.append(Estimate(question, 0, None, counters(lock.shared["x"], levels, noise, random)).mean)
    truth = shares @ question.scale.level_values()
    assert 0.925 <= np.mean([mean.low <= truth <= mean.high for mean in means]) <= 0.975
    planned = api.plan(lock, donors, with_data=0.9).measures[0].margins.mean
    assert planned == pytest.approx(1.96 * np.std([mean.value for mean in means]), rel=0.12)


def test_a_curve_through_few_levels_finds_the_quantiles():
    lock, random = shared_lock(PULSE | {"range": [40, 130], "epsilon": 1}), np.random.default_rng(0)
    values = 50 + random.gamma(6, 4, 3000)
    estimate = Estimate(
        Question(lock, "x"), 0, None, counters(lock.shared["x"], (values.clip(max=130) - 40) / 15, Random(0), random)
    )
    truths = np.quantile(values, list(estimate.quantiles))
    assert list(estimate.quantiles.values()) == pytest.approx(truths, abs=1.5)
    assert all(
        each.low <= truth <= each.high for each, truth in zip(estimate.quantile_intervals.values(), truths, strict=True)
    )
    assert len(estimate.shares) == 91 and estimate.shares.sum() == pytest.approx(1)


def test_bands_and_associations_match_the_table(tmp_path):
    random, size = np.random.default_rng(0), 3000
    people = pl.DataFrame(
        {"person": range(size), "sex": random.choice(["F", "M"], size), "age": random.integers(10, 80, size)}
    )
    people = people.with_columns(
        resting_hr=random.normal(66, 8, size).clip(30).round(), noise=random.normal(0, 900, size)
    )
    age, rate = pl.col("age"), pl.col("resting_hr")
    people = people.with_columns(
        steps=(16_000 - 100 * rate - 40 * age + 1500 * (pl.col("sex") == "M") + pl.col("noise")).round()
    )
    days = pl.concat(
        people.drop("noise").with_columns(date=START + dt.timedelta(day), resting_hr=rate + 30 * (day < 7))
        for day in (0, 7, 8)
    )
    steps = 'column = "steps"\nepsilon = 50\n'
    measures = f'[measure.a]\nkind = "mean"\nby_age = [18, 50]\n{steps}'
    measures += f'[measure.b]\nkind = "association"\nby = "resting_hr"\n{steps}'
    study = write_study(tmp_path, HELPER + measures, days=14, total=200)
    api.simulate(study, days, tmp_path / "r.parquet", seed=0)
    results = api.estimate(study, tmp_path / "r.parquet")
    bands = {
        f"{s} {label}": (pl.col("sex") == s) & age.is_between(*ends)
        for s in "FM"
        for label, ends in [("18-49", (18, 49)), ("50+", (50, 99))]
    }
    bands |= {"under 63": rate < 63, "63 to 69": rate.is_between(63, 68), "69 or more": rate >= 69}
    found = {each.band: each.mean for each in results.by_band if each.period == 1}
    truths = {band: people.filter(chosen)["steps"].mean() for band, chosen in bands.items()}
    assert {band: mean.value for band, mean in found.items()} == pytest.approx(truths, abs=75)
    assert results.associations[1].value == pytest.approx(truths["69 or more"] - truths["under 63"], abs=90)
    assert "69 or more less those under 63" in str(results) and "F 50+" in api.html_report(results)
    planned = api.plan(study, 600)
    assert api.plan(study, planned.measures[0].band_donors).measures[0].band_margin == pytest.approx(800, rel=0.02)
    assert "in one band" in str(planned)


def test_every_kind_works_and_no_symbol_reaches_the_file(tmp_path, hushcount):
    every_kind(tmp_path)
    study = write_study(tmp_path, HELPER + EVERY_KIND, days=14, total=30, extra='groups = ["north", "south"]')
    lock = api.lock(study)
    assert set(lock.releases) - set(lock.shared) == {"watch"}
    api.simulate(study, None, tmp_path / "r.parquet", donors=1500, seed=0)
    assert pl.read_parquet(tmp_path / "r.parquet").filter(pl.col("measure") == "pulse").height == 4
    found = json.loads(
        hushcount("estimate", study, tmp_path / "r.parquet", "--json", "--html", tmp_path / "r.html").stdout
    )
    assert {each["measure"] for each in found["differences"] if each["value"] is not None} == set(lock.shared)
    assert "Without the helper, the margin between groups" in " ".join(str(api.plan(study, 1500)).split())


def test_ranks_are_learnt_and_donors_who_report_them_are_asked_again(tmp_path):
    rank = '[measure.r]\nkind = "rank"\ncolumn = "steps"\nlearn_epsilon = 1\nmethod = "cuts"\nepsilon = 1\n'
    study, cohort = write_study(tmp_path, HELPER + rank, days=14), api.synthetic_cohort(2000, 7)
    cohort = cohort.with_columns(pl.col("date") - pl.col("date").min().over("person") + START)
    api.simulate(study, cohort, tmp_path / "r.parquet", seed=0)
    before = open_lock(study)
    with booted(before) as donor:
        enrol(donor)
        feed(donor, before.period_end("r", 0), (0, 5000))
        donor.advance(before.period_end("r", 1))
        assert donor.outcome("r").reason
    with pytest.raises(api.HushcountError, match="not been learnt"):
        api.rank(study, cohort)

    assert len(api.train(study, tmp_path / "r.parquet").to_frame()) == 10
    after = open_lock(study)
    assert after.id != before.id and api.lock(study).id == after.id
    assert asks_more(before, after, None) == ["other cut points or models for “r”"]
    for lock, learnt in (before, None), (after, "pooled"):
        with pytest.raises(ValueError, match="a rank needs scenarios"):
            LockedRank.model_validate(dict(lock.measures["r"], learnt=learnt))
    assert after.digests["r.learn"] == before.digests["r.learn"] and len(after.periods("r.learn")) == 1
    shares = api.rank(study, cohort).table["decile"].value_counts(normalize=True)["proportion"]
    assert len(shares) == 10 and shares.min() > 0.06 and shares.max() < 0.14
    narrowed = after.measures["r"].model_copy(
        update={"ranking": after.measures["r"].ranking.model_copy(update={"high": 9})}
    )
    assert asks_more(before, after.changed(measures=after.measures | {"r": narrowed}), None)
