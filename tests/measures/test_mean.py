"""The kind `mean`, and changes from a baseline."""

import datetime as dt

import polars as pl
import pytest

from hushcount import api
from hushcount.study.audit import audit
from hushcount.study.locking import draft
from support.donating import lock_for
from support.studies import DAY0, START, booted, drain, enrol, feed, make_lock, write_study

CHANGE = '[measure.c]\nkind = "{}"\ncolumn = "resting_hr"\nbaseline_days = {}\nrange = [-20, 20]\nepsilon = {}\n{}\n'


@pytest.mark.parametrize("epsilon", [0.3, 1, 2, 2.67, 4, 8, 12])
@pytest.mark.parametrize("kind", ["mean", "resting_rate"])
def test_no_named_mechanism_gives_a_narrower_margin(kind, epsilon):
    def margin(**keys):
        measure = {"column": "resting_hr", "range": [40, 110], "epsilon": epsilon} | keys
        return api.plan(lock_for(measure), 20_000, with_data=0.9).measures[0].margins.mean

    rivals = [margin(kind="distribution", mechanism=name) for name in ("square_wave", "grr", "unary")]
    assert margin(kind=kind) <= 1.005 * min(rivals)


@pytest.mark.parametrize("kind", ["mean", "distribution", "resting_rate"])
def test_a_change_is_from_the_wearers_own_first_days_and_those_are_not_sent(tmp_path, kind):
    study = write_study(tmp_path, CHANGE.format(kind, 10, 30, "min_days = 2"), total=90)
    days = {0: 50, 9: 54, 10: 56, 16: 58, 17: 49, 18: 49, 24: 70}
    own = pl.DataFrame({"date": [START + dt.timedelta(day) for day in days], "rate": list(days.values())})
    table = own.join(pl.DataFrame({"person": range(300)}), how="cross")
    table = table.with_columns(resting_hr=pl.col("rate") + pl.col("person") % 30)
    table = table.filter((pl.col("person") % 3 > 0) | (pl.col("date") > START))  # A third have too short a baseline.
    api.simulate(study, table, tmp_path / "reports.parquet", seed=0)
    found = api.estimate(study, tmp_path / "reports.parquet").estimates
    assert [(e.period, e.reports) for e in found] == [(1, 300), (2, 300), (3, 300)]
    assert [e.mean and e.mean.value for e in found] == [pytest.approx(5, abs=0.05), pytest.approx(-3, abs=0.05), None]
    assert found[0].with_data.value == pytest.approx(2 / 3, abs=0.01)
    assert (found[0].shares is None) == (kind != "distribution")


def test_the_baseline_is_not_charged_and_the_whole_budget_goes_to_the_rest(tmp_path):
    lock = make_lock(tmp_path, CHANGE.format("mean", 14, 2, ""), total=4)
    assert lock.turns["c"].share == 1
    with booted(lock) as donor:
        enrol(donor)
        feed(donor, DAY0, (0, 60))
        assert (drain(donor, DAY0 + 14), donor.resume().budget.spent) == ([], 0)
        assert [report.period for report in drain(donor, DAY0 + 28)] == [2, 3]


def test_a_thinned_baseline_study_passes_the_audit_and_spends_what_it_says(tmp_path):
    measures = CHANGE.format("mean", 21, 2, "") + CHANGE.format("distribution", 7, 1, "").replace(".c]", ".d]")
    lock = make_lock(tmp_path, measures, days=70, total=5)
    assert [finding for finding in audit(lock, None, samples=20_000, seed=0) if not finding.holds] == []
    spends = set()
    for _ in range(200):
        with booted(lock) as donor:
            enrol(donor)
            drain(donor, DAY0 + 70)
            spends.add(donor.resume().budget.spent)
    assert max(spends) == lock.schedule.most_spent <= 5_000_000


def test_a_baseline_that_leaves_no_period_is_refused(tmp_path):
    with pytest.raises(api.HushcountError, match="no period of 'c' ends after its baseline"):
        draft(api.load_study(write_study(tmp_path, CHANGE.format("mean", 28, 2, ""))))
