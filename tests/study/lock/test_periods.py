"""Periods start when the baseline ends, and cover every day after it."""

import datetime as dt

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushcount import api
from hushcount.core.calendar import Periods
from hushcount.study import locking as locks
from hushcount.study.audit import audit
from support.studies import DAY0, PULSE, START, booted, drain, enrol, make_lock, write_study

CHANGE = '[measure.c]\nkind = "mean"\ncolumn = "steps"\nbaseline_days = {}\nevery_days = {}\nepsilon = 30\n'


def spans(lock, name):
    return [
        ((lock.calendar.start(name, p) - START).days, lock.calendar.end(name, p) - DAY0) for p in lock.periods(name)
    ]


def as_release_0_2_locked_it(folder, measures, **options):
    study = api.load_study(write_study(folder, measures, **options))
    old = locks._assemble(study.model_copy(update={"days": 84}), study.context(), draft=False)
    old = old.changed(format=2, days=study.days, settings=locks._settings(study))
    study.lock_path.write_text(old.to_json())
    return study, old


@given(st.integers(1, 100), st.integers(1, 100), st.integers(0, 100))
def test_every_day_after_the_baseline_is_in_one_period(after, every, baseline):
    days = baseline + after
    periods = Periods.of(3, days, every, baseline, None)
    covered = [day for period in periods.reported for day in range(periods.start(period), periods.end(period))]
    assert covered == list(range(baseline, days))


@pytest.mark.parametrize(
    ("every", "expected", "means"),
    [(84, [(14, 98)], [500]), (40, [(14, 54), (54, 94), (94, 98)], [0, 750, 3000])],
)
def test_an_effect_in_the_last_fortnight_is_measured(tmp_path, every, expected, means):
    lock = make_lock(tmp_path, CHANGE.format(14, every), days=98, total=90)
    assert spans(lock, "c") == expected
    days = pl.DataFrame({"date": [START + dt.timedelta(day) for day in range(98)], "steps": [5000] * 84 + [8000] * 14})
    table = days.join(pl.DataFrame({"person": range(50)}), how="cross")
    api.simulate(tmp_path / "study.toml", table, tmp_path / "r.parquet", seed=0)
    found = api.estimate(lock, tmp_path / "r.parquet").estimates
    assert [(e.start, e.days) for e in found] == [(START + dt.timedelta(a), b - a) for a, b in expected]
    assert [e.mean.value for e in found] == pytest.approx(means, abs=5)
    with booted(lock) as donor:
        enrol(donor)
        for period, (_, end) in enumerate(expected):
            assert drain(donor, DAY0 + end - 1) == []
            assert [report.period for report in drain(donor, DAY0 + end)] == [period]
        assert drain(donor, DAY0 + 300) == []
    charge = lock.releases["c"].mechanism.charge
    assert lock.spent_by(lock.end - dt.timedelta(1)) + charge == lock.spent_by(lock.end) == charge * len(means)


def test_moved_and_short_periods_pass_the_audit(tmp_path):
    lock = make_lock(tmp_path, CHANGE.format(10, 7).replace("30", "2") + "min_days = 2\n" + PULSE, days=26, total=8)
    assert (spans(lock, "c")[-1], spans(lock, "pulse")[-1]) == ((24, 26), (21, 26))
    assert [finding for finding in audit(lock, None, samples=20_000, seed=0) if not finding.holds] == []


def test_an_old_lock_keeps_its_periods_and_says_what_it_leaves_out(tmp_path):
    study, old = as_release_0_2_locked_it(tmp_path, CHANGE.format(14, 84) + PULSE, days=99, total=99)
    assert (spans(old, "c"), spans(old, "pulse")[-1]) == ([(0, 84)], (91, 98))
    assert locks.current(study).id == locks.draft(study).id == old.id
    assert "its last 15 days are in no report" in old.flaws["c"]
    new = locks.update(study)
    assert (new.format, new.flaws, spans(new, "c")) == (3, {}, [(14, 98), (98, 99)])
    assert new.digests["c"] != old.digests["c"] and new.digests["pulse"] == old.digests["pulse"]


def test_a_study_whose_periods_do_not_move_keeps_its_lock(tmp_path):
    study, old = as_release_0_2_locked_it(tmp_path, CHANGE.format(14, 7), days=28, total=60)
    assert locks.update(study).to_json() == old.to_json()


def test_a_last_period_that_could_never_have_data_is_refused_unless_the_study_is_running(tmp_path):
    study, old = as_release_0_2_locked_it(tmp_path, PULSE + "min_days = 3\n", days=30)
    assert locks.update(study).id == old.id
    study.lock_path.unlink()
    with pytest.raises(api.HushcountError, match=r"would have 2 days.* days = 35 for a whole one, or days = 28"):
        locks.update(study)
