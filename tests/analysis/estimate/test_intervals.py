import json

import numpy as np
import pytest

from hushcount.api import estimate
from hushcount.study.estimate.estimates import as_json
from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.privacy import counting
from support.donating import BLOOM, COUNTS, DECILES, FLAG, PULSE, WORDS, encoded, lock_for, reports_of

RUNS = 1500  # At 95%, 93% and 97% are 3.5 standard errors away.


def repeated(lock, values, random, candidates=()):
    """An estimate for each row of values."""
    estimand, runs = Estimand(lock, "x", candidates), len(values)
    run = np.arange(runs, dtype=np.uint32).repeat(values.shape[1])
    counts = counting.count(estimand.release.mechanism, encoded(lock, values.ravel(), random), run, runs)
    return [Estimate(estimand, 0, None, row.astype(float)) for row in counts]


def coverage(intervals, truth):
    answered = [interval for interval in intervals if interval]
    assert len(answered) > 0.8 * len(intervals)
    return np.mean([interval.low <= truth <= interval.high for interval in answered])


@pytest.mark.parametrize(("donors", "with_data"), [(33, 1), (200, 0.5), (800, 0.2)])
@pytest.mark.parametrize(
    ("measure", "levels", "first"),
    [(PULSE, range(55, 95), 0), (COUNTS, range(60, 64), 0), (DECILES, range(4), 1), (FLAG, (0, 0, 1), 0)],
)
def test_intervals_cover_the_truth_however_few_have_data(measure, levels, first, donors, with_data):
    random = np.random.default_rng(donors)
    values = np.where(random.random((RUNS, donors)) < with_data, random.choice(levels, (RUNS, donors)), -1)
    estimates = repeated(lock_for(measure), values, random)
    assert 0.93 <= coverage([e.mean for e in estimates], np.mean(levels) + first) <= 0.97
    if measure["kind"] != "distribution":
        shares = [e.unbiased_shares and e.unbiased_shares[levels[-1]] for e in estimates]
        assert 0.93 <= coverage(shares, 1 / len(levels)) <= 0.97


@pytest.mark.parametrize(("donors", "with_data", "epsilon"), [(60, 1, 2), (600, 0.7, 1)])
def test_a_subsets_intervals_cover_the_truth(donors, with_data, epsilon):
    lock, random = lock_for(COUNTS | {"range": [0, 13], "epsilon": epsilon}), np.random.default_rng(donors)
    assert lock.releases["x"].mechanism.name == "subset"
    values = np.where(random.random((RUNS, donors)) < with_data, random.choice([1, 1, 1, 9], (RUNS, donors)), -1)
    estimates = repeated(lock, values, random)
    assert 0.93 <= coverage([e.mean for e in estimates], 3) <= 0.97
    found = [e.with_data for e in estimates]
    assert found[0].standard_error == pytest.approx(np.std([share.value for share in found]), rel=0.12)
    for level, truth in (0, 0), (1, 0.75):
        assert 0.93 <= coverage([e.unbiased_shares and e.unbiased_shares[level] for e in estimates], truth) <= 0.97


@pytest.mark.parametrize("measure", [PULSE, COUNTS, BLOOM, COUNTS | {"mechanism": "rappor"}])
def test_a_mean_near_the_end_of_the_range_is_not_pulled_to_the_middle(measure):
    random = np.random.default_rng(1)
    estimates = repeated(lock_for(measure), random.choice([-1, 2, 4], (400, 1000)), random)
    means = [e.unbiased_mean.value for e in estimates]
    assert abs(np.mean(means) - 3) < 3.5 * np.std(means) / 20
    assert np.mean([e.unbiased_mean.standard_error for e in estimates]) == pytest.approx(np.std(means), rel=0.12)


@pytest.mark.parametrize("measure", [PULSE, COUNTS])
@pytest.mark.parametrize("epsilon", [10, 14])
def test_an_interval_does_not_collapse_when_noise_is_rare_and_everyone_agrees(measure, epsilon):
    estimates = repeated(lock_for(measure | {"epsilon": epsilon}), np.full((200, 300), 70), np.random.default_rng(0))
    assert coverage([e.mean for e in estimates], 70) >= 0.93


@pytest.mark.parametrize("measure", [PULSE, COUNTS, DECILES, BLOOM])
def test_the_share_with_data_has_the_standard_error_that_repeated_runs_show(measure):
    random = np.random.default_rng(7)
    found = [e.with_data for e in repeated(lock_for(measure), random.choice([-1, -1, 3], (600, 800)), random)]
    assert np.mean([share.value for share in found]) == pytest.approx(1 / 3, abs=0.01)
    assert found[0].standard_error == pytest.approx(np.std([share.value for share in found]), rel=0.12)


@pytest.mark.parametrize("epsilon", [4, 12])  # With little noise, collisions in the Bloom filter count for more.
def test_strings_have_the_standard_errors_that_repeated_runs_show(epsilon):
    random, chances = np.random.default_rng(2), {"flu": 0.6, "cold": 0.3, "none": 0.1, "absent": 0}
    values = random.choice(list(chances), (600, 1000), p=list(chances.values()))
    estimates = repeated(lock_for(WORDS | {"epsilon": epsilon}), values, random, list(chances))
    for position, truth in enumerate([*chances.values(), 0]):
        shares = [e.unbiased_shares[position] for e in estimates]
        spread = np.std([share.value for share in shares])
        assert np.mean([share.value for share in shares]) == pytest.approx(truth, abs=spread / 6)
        assert np.mean([share.standard_error for share in shares]) == pytest.approx(spread, rel=0.1)


def test_a_common_string_that_is_no_candidate_is_noticed():
    lock, random = lock_for(WORDS), np.random.default_rng(3)
    reports = reports_of(lock, random.choice(["flu", "cold"], 20_000), random)
    assert estimate(lock, reports, candidates={"x": ["flu", "cold"]}).notes == []
    partial = estimate(lock, reports, candidates={"x": ["flu"]})
    assert "missing from the candidates" in partial.notes[0]
    assert partial.estimates[0].shares == pytest.approx([0.5, 0.5], abs=0.04)
    assert "--candidates" in estimate(lock, reports).notes[0]


def test_the_mean_of_all_periods_allows_for_donors_who_report_many_times():
    lock, random, donors, periods = lock_for(DECILES | {"epsilon": 4}, 8), np.random.default_rng(4), 30, 8
    who, when = np.indices((donors, periods)).reshape(2, -1)
    means = []
    for _ in range(500):
        reports = reports_of(lock, random.integers(10, size=donors)[who], random, donor=who, period=when)
        means.append(estimate(lock, reports).overall["x"].mean)
    assert 0.92 <= coverage(means, 5.5) <= 0.98


@pytest.mark.parametrize("epsilon", [0.01, 2, 100])
@pytest.mark.parametrize("measure", [PULSE, COUNTS, DECILES, FLAG, FLAG | {"bins": 1}, {"kind": "resting_rate"}])
def test_nobody_one_person_and_unanimous_crowds_get_an_answer_or_too_few(measure, epsilon):
    lock, random = lock_for(measure | {"epsilon": epsilon}, 6), np.random.default_rng(5)
    top = lock.releases["x"].answer_levels - 1
    crowds = [[0], [0] * 33, [top] * 33, [-1] * 500, [top] * 500]
    results = estimate(lock, [reports_of(lock, crowd, random, period=at) for at, crowd in enumerate(crowds, 1)])
    found = json.loads(json.dumps(as_json(results), allow_nan=False))["estimates"]
    assert [entry["reports"] for entry in found] == [0, 1, 33, 33, 500, 500]
    for entry in found:
        assert entry["too_few"] == (entry["mean"] is None)
        assert (entry["shares"] is None) == (entry["too_few"] or measure["kind"] == "resting_rate")
        if entry["shares"]:
            assert min(entry["shares"]) >= 0 and sum(entry["shares"]) == pytest.approx(1)
        if entry["mean"]:
            assert entry["mean"]["low"] <= entry["mean"]["value"] <= entry["mean"]["high"]
    assert found[0]["too_few"] and found[1]["too_few"] and found[4]["too_few"]
    assert found[5]["too_few"] == (epsilon == 0.01)


@pytest.mark.parametrize(("tilt", "retrain"), [(0, False), (0.02, False), (0.2, True)])
def test_retraining_is_advised_only_when_deciles_have_drifted(tilt, retrain):
    lock, random = lock_for(DECILES), np.random.default_rng(6)
    chances = np.exp(tilt * np.arange(10))
    results = estimate(lock, reports_of(lock, random.choice(10, 20_000, p=chances / chances.sum()), random))
    assert results.estimates[0].drift.retrain == retrain == any("Retrain" in note for note in results.notes)
