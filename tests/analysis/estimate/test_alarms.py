"""Alarms by group and period."""

from random import Random

import numpy as np
import pytest

from hushcount import api
from hushcount.analysis.estimate.export import as_json
from hushcount.analysis.estimate.tally import Tally
from support.donating import FLAG, MEAN, lock_for
from support.shares import counters, shared_lock

GROUPS, PERIODS, DONORS = ["a", "b"], 7, 400
CHANGE = MEAN | {"range": [-50, 50], "baseline_days": 7}
LOCKS = {
    "a local change": lambda: lock_for(CHANGE, PERIODS, groups=GROUPS),
    "a shared change": lambda: shared_lock(CHANGE | {"epsilon": 0.1}, PERIODS, groups=GROUPS),
    "a local flag": lambda: lock_for({"kind": "departure", "epsilon": 2}, PERIODS, groups=GROUPS),
    "a shared flag": lambda: shared_lock({"kind": "departure", "epsilon": 0.2}, PERIODS, groups=GROUPS),
}


def study(lock, random, noise, shift=0):
    """With the plan's own assumptions, and any shift in group b's period 4."""
    release, (usual, _) = lock.releases["x"], lock.measures["x"].typical_shares(None)

    def counts(group, period):
        _, shares = lock.measures["x"].typical_shares(
            type(usual)(usual.mean + shift * (group == "b" and period == 4), usual.spread)
        )
        if release.shared:
            return counters(release.shared, random.choice(len(shares), DONORS, p=shares), noise, random).astype(int)
        return random.multinomial(DONORS, np.append(shares, 0) @ release.mechanism.channel())

    rows = {
        ("x", period): np.pad([counts(group, period) for group in GROUPS], [(0, 1), (0, 0)])
        for period in lock.periods("x")
    }
    return api.estimate(lock, Tally(lock, rows))


@pytest.mark.parametrize("name", LOCKS)
def test_false_alarms_keep_to_their_rate_and_the_plans_outbreak_is_seen(name):
    lock, random, noise = LOCKS[name](), np.random.default_rng(0), Random(0)
    assert np.mean([bool(study(lock, random, noise).alarms) for _ in range(150)]) < 0.085
    size, start = api.plan(lock, 2 * DONORS).measures[0].alarm_size, lock.period_start("x", 4)
    seen = [
        ("b", start) in [(each.group, each.start) for each in study(lock, random, noise, size).alarms]
        for _ in range(60)
    ]
    assert 0.62 < np.mean(seen) < 0.95


def test_an_alarm_reaches_every_output():
    lock = LOCKS["a shared flag"]()
    results = study(lock, np.random.default_rng(0), Random(0), 0.7)
    assert [(each["group"], each["start"]) for each in as_json(results)["alarms"]] == [("b", "2027-03-29")]
    assert results.to_frame().filter(statistic="alarm")["group"].to_list() == ["b"]
    assert "ALARM, against what is usual: b from 2027-03-29" in str(results)
    assert "A cross is an alarm" in api.html_report(results)
    assert api.plan(lock_for(FLAG, 3)).measures[0].alarm_size is None


def test_normals_that_settle_raise_no_alarm_in_a_huge_study_and_an_outbreak_still_does():
    lock = lock_for({"kind": "departure", "epsilon": 8}, PERIODS)
    channel = lock.releases["x"].mechanism.channel()

    def alarms(shares):
        counts = (np.rint(10**6 * np.array([1 - share, share, 0]) @ channel).astype(int) for share in shares)
        rows = {("x", period): each[None] for period, each in zip(lock.periods("x"), counts, strict=True)}
        return [alarm.start for alarm in api.estimate(lock, Tally(lock, rows)).alarms]

    assert alarms([0.001, 0.005, 0.012, 0.02, 0.025, 0.03]) == []
    assert alarms([0.001, 0.005, 0.012, 0.06, 0.025, 0.03]) == [lock.period_start("x", 4)]
