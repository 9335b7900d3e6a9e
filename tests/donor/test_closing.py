"""The calendar closes a period, and no table changes what is sent or when."""

import datetime as dt

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.study.synthetic import synthetic_cohort
from support.collector import Collector
from support.donors import READINGS, answers, join, seen, sync
from support.studies import PULSE, START, make_lock

TRUTHFUL = PULSE.replace("epsilon = 2", "epsilon = 30")
STEPS = TRUTHFUL.replace("heart_rate", "steps").replace("219", "1000")
NO_DATA = 220
GOOD = "date,heart_rate\n" + "".join(f"2027-03-{day:02},70\n" for day in range(1, 29))
TABLES = {
    "a word": (GOOD.replace("02,70", "02,High"), 70),
    "a bad date": (GOOD.replace("2027-03-02", "soon"), 70),
    "dropouts": (GOOD.replace("02,70", "02,0").replace("03,70", "03,1e30"), 70),
    "far dates": (GOOD + "1901-01-01,90\n2199-01-01,90\n", 70),
    "no column": (GOOD.replace("heart_rate", "mood"), NO_DATA),
    "only words": (GOOD.replace(",70", ",statin"), NO_DATA),
    "two people": ("person,date,heart_rate\na,2027-03-01,70\nb,2027-03-01,70\n", NO_DATA),
    "empty": ("", NO_DATA),
    "not a table": ("\0\1\2", NO_DATA),
}


@pytest.fixture
def home(tmp_path):
    make_lock(tmp_path, TRUTHFUL, total=120)
    return join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet").parent


def sent(tmp_path):
    return answers(pl.read_parquet(tmp_path / "out.parquet"))


@pytest.mark.parametrize(("content", "answer"), TABLES.values(), ids=TABLES)
def test_once_the_donor_says_so_no_table_changes_which_reports_exist_or_when(home, tmp_path, content, answer):
    (tmp_path / "days.csv").write_text(content)
    seen = [sync(home, day, tmp_path / "days.csv", wait=0, regardless=True) for day in (6, 9, 10, 16, 17)]
    assert [len(outbox) for _, outbox in seen] == [0, 0, 1, 1, 2]
    assert [mirror.settled - seen[0][0].settled for mirror, _ in seen] == [0, 0, 4, 7, 11]
    assert sent(tmp_path) == [answer] * 2


def test_a_stale_table_is_remarked_on_and_a_fresh_one_is_still_in_time(home, tmp_path, capsys):
    sync(home, 8, READINGS.head(2), wait=0)
    said = capsys.readouterr().err
    assert "no heart_rate yet for 6 days from 2027-03-03 to 2027-03-08. Sync a fresh export by 2027-03-11" in said
    sync(home, 7)
    assert sent(tmp_path) == [63]


def test_days_that_come_too_late_are_named(home, tmp_path, capsys):
    sync(home, 14, READINGS.head(2))
    assert '1 period had "no data"' in capsys.readouterr().err
    sync(home, 21)
    assert "12 days from 2027-03-03 to 2027-03-14 came after closing" in capsys.readouterr().err
    assert sent(tmp_path)[1:] == [NO_DATA, 77]


def test_a_table_of_only_the_newest_day_each_time_loses_none(home, tmp_path):
    for day in range(1, 15):
        sync(home, day, READINGS[day - 1], wait=0)
    sync(home, 14, None)
    assert sent(tmp_path) == [63, 70]


def test_a_fresh_export_completes_a_day_that_was_cut_short_and_fills_a_gap(tmp_path):
    make_lock(tmp_path, STEPS, total=120)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    week = READINGS.head(7).select("date", steps=700)
    sync(tmp_path / "home", 3, week.head(2).with_columns(steps=pl.Series([700, 7])), wait=0)
    sync(tmp_path / "home", 6, week[[0, 1, 3, 4]], wait=0)
    sync(tmp_path / "home", 7, week.with_columns(steps=pl.Series([700, 700, 7, 700, 700, 700, 700])))
    assert sent(tmp_path) == [601]


def test_the_wearer_sees_yesterdays_rank_while_a_period_waits_to_close(tmp_path):
    synthetic_cohort(100, 8).write_parquet(tmp_path / "cohort.parquet")
    rank = '[measure.r]\nkind = "rank"\ncolumn = "steps"\ncohort = "cohort.parquet"\nmethod = "cuts"\npooled = true\n'
    make_lock(tmp_path, rank + "epsilon = 2")
    path = join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    assert sync(tmp_path / "home", 9, READINGS.select("date", steps=90_000), wait=0)[1] == []
    days = seen(path.parent).days
    assert [(day.date, day.value) for day in days[-4:]] == [
        (START + dt.timedelta(day), None if day < 6 else 10) for day in range(5, 9)
    ]


def test_a_computer_whose_date_is_a_year_ahead_spends_nothing(home, tmp_path):
    with pytest.raises(HushcountError, match="check this computer's date"):
        sync(home, 365)
    sync(home, 7)
    assert sent(tmp_path) == [63]


def test_a_mistyped_token_does_not_enrol(tmp_path):
    make_lock(tmp_path)
    with Collector(tmp_path / "study.toml") as collector:
        (token,) = collector.invite(1)
        with pytest.raises(HushcountError, match="token is not one of the study's"):
            join(tmp_path / "home", collector.url, token=token[::-1])
    assert not list((tmp_path / "home").rglob("*.sqlite"))
