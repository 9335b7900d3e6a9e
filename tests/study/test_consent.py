"""What a revision may change unasked, and what the donor is told."""

import datetime as dt

import polars as pl
import pytest

from hushcount.core.consent import asks_more
from hushcount.core.lock import Lock
from hushcount.core.statement import statement
from hushcount.study.synthetic import synthetic_cohort
from support.donors import answers, join, opened, sync
from support.studies import PULSE, START, make_lock

RANK = '[measure.r]\nkind = "rank"\ncolumn = "steps"\ncohort = "cohort.parquet"\nmethod = "cuts"\nage_bands = [18]\n'
SLEEP = PULSE.replace("pulse", "sleep").replace("heart_rate", "sleep_min")


def revised(lock, **changes):
    return Lock.model_validate(lock.model_dump() | changes)


@pytest.mark.parametrize(
    ("measures", "options"),
    [
        (PULSE + "most_periods = 2", {}),
        (PULSE, {"extra": 'contact = "Ward 3"'}),
        (PULSE, {"days": 21}),
        (PULSE, {"total": 6}),
    ],
)
def test_less_of_anything_goes_unasked(tmp_path, measures, options):
    assert asks_more(make_lock(tmp_path / "a"), make_lock(tmp_path / "b", measures, **options), None) == []


@pytest.mark.parametrize(
    ("measures", "options", "asked"),
    [
        (PULSE.replace("219", "200"), {}, "another range or other bins for “pulse”"),
        (PULSE.replace("epsilon = 2", "epsilon = 7.99"), {}, "less noise on “pulse”, from ε = 2 a report to 7.99"),
        (PULSE.replace("epsilon = 2", "epsilon = 1"), {}, "other noise on “pulse”, from ε = 2 a report to 1"),
        (PULSE, {"days": 22}, "reports of “pulse” for other days"),
        (PULSE.replace("= 7", "= 1"), {}, "periods of another length for “pulse”"),
        (PULSE + "min_days = 7", {}, "another number of days that a report needs for “pulse”"),
        (PULSE + "plausible = [100, 101]", {}, "another rule for valid days for “pulse”"),
        (PULSE, {"days": 35}, "more days, from 28 to 35"),
        (PULSE + PULSE.replace("pulse", "more"), {}, "a new measure, “more”"),
        (PULSE.replace("heart_rate", "weight_kg"), {}, "a new measure, “pulse”"),
        (PULSE, {"extra": 'groups = ["ward 3"]'}, "a new group, “ward 3”"),
    ],
)
def test_anything_else_needs_agreement(tmp_path, measures, options, asked):
    assert asks_more(make_lock(tmp_path / "a"), make_lock(tmp_path / "b", measures, **options), None) == [asked]


def test_a_measure_cannot_leave_the_two_servers_unasked(tmp_path):
    helper = '[helper]\nurl = "https://helper.example"\n[measure.w]\nkind = "counts"\ncolumn = "weight_kg"\n'
    agreed = make_lock(tmp_path / "a", helper + "range = [40, 140]\nepsilon = 8")
    local = make_lock(tmp_path / "b", helper + 'range = [40, 140]\nepsilon = 7.99\nmechanism = "grr"')
    assert "the study sees one by one" in asks_more(agreed, local, None)[0]


def test_dropping_a_measure_gives_the_others_no_more_reports_unasked(tmp_path):
    both = make_lock(tmp_path / "a", PULSE + SLEEP)
    assert asks_more(both, make_lock(tmp_path / "b", total=4), None) == []
    assert asks_more(both, make_lock(tmp_path / "c"), None) == ["more reports of “pulse”, from ε = 4 in all to 8"]


@pytest.mark.parametrize(("keys", "asked"), [("", []), ("epsilon = 0.5", ["other cut points or models for “r”"])])
def test_new_cut_points_need_agreement_only_if_the_rank_is_sent(tmp_path, keys, asked):
    locks = []
    for seed in 0, 1:
        synthetic_cohort(200, 8, seed).write_parquet(tmp_path / "cohort.parquet")
        locks.append(make_lock(tmp_path, RANK + keys))
    assert locks[0].id != locks[1].id
    assert asks_more(*locks, None) == asked


def test_a_key_that_is_added_later_needs_agreement(tmp_path):
    class Later(Lock):
        sponsor: str | None = None

    keys = make_lock(tmp_path).model_dump()
    assert asks_more(Later(**keys), Later(**keys, sponsor="x"), None) == ["another sponsor, “x” in place of none"]


def test_an_earlier_start_reads_nothing_even_if_release_0_1_followed_it(tmp_path):
    agreed = make_lock(tmp_path, PULSE.replace("epsilon = 2", "epsilon = 30"), total=120)
    backdated = revised(agreed, start=dt.date(2019, 1, 1))
    assert asks_more(agreed, backdated, None) == ["another start, 2019-01-01 in place of 2027-03-01"]
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    with opened(tmp_path / "home") as own:
        own.record.save(own.record.settings.model_copy(update={"running": backdated.id}), backdated)
    (tmp_path / "study.lock").write_text(backdated.to_json())
    sync(tmp_path / "home", 7, pl.DataFrame({"date": [dt.date(2019, 1, 2), START], "heart_rate": [150, 70]}))
    reports = pl.read_parquet(tmp_path / "out.parquet")
    assert (answers(reports), reports["digest"].to_list()) == ([70], [agreed.digests["pulse"]])


def test_agreeing_to_a_revision_loses_no_period_that_was_waiting_to_close(tmp_path):
    truthful = PULSE.replace("epsilon = 2", "epsilon = 30")
    make_lock(tmp_path, truthful, total=120)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    sync(tmp_path / "home", 8, wait=0)
    make_lock(tmp_path, truthful, total=130)
    join(tmp_path / "home", tmp_path / "study.lock", 8)
    sync(tmp_path / "home", 14)
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [63, 70]


@pytest.mark.parametrize(
    ("measures", "extra", "said"),
    [
        (PULSE + RANK, "", "your heart rate, and not from your sex or age."),
        (RANK + "epsilon = 1", "", "your steps, and from your sex and age."),
        (PULSE, 'groups = ["F 18-39", "M 18-39"]', "(“F 18-39” or “M 18-39”) is sent as it is, with no noise"),
        (PULSE.replace("heart_rate", "years"), "", "worked out from your “years”. "),
    ],
)
def test_the_statement_says_what_is_true_of_sex_and_age(tmp_path, measures, extra, said):
    synthetic_cohort(200, 8).write_parquet(tmp_path / "cohort.parquet")
    text = " ".join(statement(make_lock(tmp_path, measures, extra=extra)))
    assert said in text
    assert "age are never sent" not in text
    assert ("not from your sex" in text) == ("not from your sex" in said)
