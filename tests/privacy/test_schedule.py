import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hushcount.core.privacy.mechanisms import COIN_SIDES, MICRO
from hushcount.core.privacy.release import Release, Scale, schedule
from hushcount.study.privacy import choose


def release(every_days, epsilon):
    return Release(every_days=every_days, scale=Scale.of_bins((0, 1), None), mechanism=choose.grr(2, epsilon))


def scheduled(releases, days, total):
    return schedule(releases, [each.periods(3, days) for each in releases], total)


measures = st.lists(st.tuples(st.integers(1, 84), st.sampled_from([0.5, 1, 2, 2.2, 3])), min_size=1, max_size=5)


@given(measures, st.integers(3, 40))
def test_no_phase_overspends_and_every_period_has_donors(measures, total):
    releases = [release(*measure) for measure in measures]
    planned = scheduled(releases, 84, total * MICRO)
    phases = np.random.default_rng(0).integers(0, COIN_SIDES, (4000, 1))
    spent = 0
    for its, turns in zip(releases, planned.turns, strict=True):
        taken = (phases + (turns.first_slot + np.arange(len(turns.periods))) * turns.rate) % COIN_SIDES < turns.rate
        assert taken.any(0).all()
        assert taken.sum(1).max() <= turns.most_reports
        spent += taken.sum(1) * its.mechanism.charge
    assert spent.max() <= planned.most_spent <= total * MICRO
    assert len({turns.rate for turns in planned.turns}) == 1


def test_a_budget_that_just_covers_every_period_thins_nothing():
    assert [turns.share for turns in scheduled([release(28, 2), release(84, 2)], 84, 8 * MICRO).turns] == [1, 1]


def test_equal_costs_use_the_whole_budget():
    planned = scheduled([release(7, 2), release(28, 2)], 84, 8 * MICRO)
    assert abs(planned.turns[0].share - 4 / 15) < 1e-9
