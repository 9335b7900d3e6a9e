"""Alarms by group and period."""

from random import Random

import numpy as np
import pytest

from hushcount import api
from hushcount.study.estimate.answers import answers
from hushcount.study.estimate.estimates import as_json
from hushcount.study.estimate.tallying import Tally
from hushcount.study.privacy import counting
from hushcount.study.typical import typical_shares
from support import monitoring
from support.donating import FLAG, MEAN, lock_for
from support.illness import lifesnaps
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
    release, (usual, _) = lock.releases["x"], typical_shares(lock.measures["x"], None)

    def counts(group, period):
        _, shares = typical_shares(
            lock.measures["x"], type(usual)(usual.mean + shift * (group == "b" and period == 4), usual.spread)
        )
        if release.shared:
            return counters(release.shared, random.choice(len(shares), DONORS, p=shares), noise, random).astype(int)
        return random.multinomial(DONORS, np.append(shares, 0) @ counting.channel(release.mechanism))

    rows = {
        ("x", period): np.pad([counts(group, period) for group in GROUPS], [(0, 1), (0, 0)])
        for period in lock.periods("x")
    }
    return api.estimate(lock, Tally(lock, rows))


@pytest.mark.parametrize("name", LOCKS)
def test_false_alarms_keep_to_their_rate_and_the_plans_outbreak_is_seen(name):
    lock, random, noise = LOCKS[name](), np.random.default_rng(0), Random(0)
    assert np.mean([bool(study(lock, random, noise).alarms) for _ in range(150)]) < 0.085
    size, start = api.plan(lock, 2 * DONORS).measures[0].alarm_size, lock.calendar.start("x", 4)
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


def flag_study(lock, shares, donors=10**6):
    channel = counting.channel(lock.releases["x"].mechanism)
    counts = (np.rint(donors * np.array([1 - share, share, 0]) @ channel).astype(int) for share in shares)
    rows = {("x", period): each[None] for period, each in zip(lock.periods("x"), counts, strict=True)}
    return api.estimate(lock, Tally(lock, rows))


def test_normals_that_settle_raise_no_alarm_in_a_huge_study_and_an_outbreak_still_does():
    lock = lock_for({"kind": "departure", "epsilon": 8}, PERIODS)

    def alarms(shares):
        return [alarm.start for alarm in flag_study(lock, shares).alarms]

    assert alarms([0.001, 0.005, 0.012, 0.02, 0.025, 0.03]) == []
    assert alarms([0.001, 0.005, 0.012, 0.06, 0.025, 0.03]) == [lock.calendar.start("x", 4)]


@pytest.mark.parametrize(("usual", "ill"), [(0.025, 0.117), (0.14, 0.216)])
def test_an_alarm_states_the_real_rise_whatever_the_usual_share(usual, ill):
    lock = lock_for({"kind": "departure", "epsilon": 8, "false_alarms": 0.05}, PERIODS)
    results = flag_study(lock, [usual] * 5 + [ill], 5000)
    [alarm] = results.alarms
    assert (alarm.usual, alarm.excess.value) == pytest.approx((usual, ill - usual), abs=0.001)
    assert f"+{ill - usual:.1%} ({ill:.1%} against {usual:.1%})" in answers(results)[0]


def test_only_a_change_that_settling_cannot_explain_is_a_finding():
    lock = lock_for({"kind": "departure", "epsilon": 8, "false_alarms": 0.05}, PERIODS)
    assert not monitoring.claims_a_change(flag_study(lock, [0.02, 0.04, 0.06, 0.07, 0.08, 0.09]))
    assert not monitoring.claims_a_change(flag_study(lock, [0.5, 0.4, 0.33, 0.29, 0.26, 0.24]))
    assert monitoring.claims_a_change(flag_study(lock, [0.02, 0.04, 0.06, 0.07, 0.08, 0.4]))


def test_a_weekend_is_set_against_weekends():
    lock = lock_for(FLAG | {"every_days": 1, "epsilon": 8}, 3)
    shares = [0.1] * 5 + [0.2] * 2
    assert [alarm.start.day for alarm in flag_study(lock, shares * 2 + [0.2] * 7).alarms] == [15, 16, 17, 18, 19]


@pytest.mark.parametrize("real", [False, True], ids=["steady", "real"])
def test_the_monitor_catches_what_the_plan_promises_on_wearers_scored_by_the_device(real, request):
    random = np.random.default_rng(0)
    if real:
        readings = monitoring.resampled(lifesnaps(request.getfixturevalue("shared")), 4000, 7, random)
    else:
        readings = monitoring.steady(4000, 0.5, random)
    well, ill = monitoring.weekly_flags(readings), monitoring.weekly_flags(readings, 4)
    for two_servers in False, True:
        lock = monitoring.monitor(two_servers)
        assert sum(bool(monitoring.study(lock, 8000, well, random).alarms) for _ in range(20)) <= 1
        size = monitoring.promised(lock, 8000, well)
        rises = np.array([monitoring.rise_found(lock, 8000, well, ill, 4, size, random) for _ in range(20)], float)
        assert np.isfinite(rises).mean() >= 0.8 and np.nanmean(rises) == pytest.approx(size, rel=0.25)


def test_a_plan_says_when_no_outbreak_would_be_seen():
    assert "no outbreak can be counted on" in " ".join(str(api.plan(monitoring.monitor(False), 200)).split())
