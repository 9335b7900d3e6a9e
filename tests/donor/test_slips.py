"""The wrong file, the wrong day, the wrong link, and a study that tries its luck."""

import datetime as dt
import re
import resource
from functools import partial

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.core.member import steps
from hushcount.donor import sitting
from hushcount.donor.folder import joined_folder, records
from hushcount.donor.https import HttpsServer
from hushcount.donor.own_files import Reading
from hushcount.study.servers.store import uncounted
from support.browsing import apple_export
from support.collector import Collector
from support.donors import READINGS, answers, as_files, donate, join, leave, opened, seen, sync
from support.studies import PULSE, make_lock

TRUTHFUL = PULSE.replace("epsilon = 2", "epsilon = 30")
COUNT = '[measure.{0}]\nkind = "counts"\ncolumn = "{0}"\nrange = [60, 79]\nepsilon = 30\n'


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    make_lock(folder := tmp_path_factory.mktemp("study"), TRUTHFUL, total=120)
    with Collector(folder / "study.toml") as running:
        yield running


def remarks(home, url, token, day):
    said = []
    join(home, url, day, lambda offer: not said.extend(offer.remarks), token=token)
    return " ".join(said)


def test_in_a_script_a_wrong_file_spends_nothing_and_the_right_one_then_counts(tmp_path, hushcount):
    make_lock(tmp_path, TRUTHFUL, total=120)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    READINGS.with_columns(pl.col("date").dt.offset_by("-1y")).write_csv(tmp_path / "last_year.csv")
    (tmp_path / "steps.xml").write_text(apple_export([70] * 14))
    (tmp_path / "notes.txt").write_text("Buy milk.\n")
    READINGS.write_csv(tmp_path / "right.csv")
    syncing = "collect", "sync", "--home", "home", "--today", "2027-03-18"
    wrong = {"last_year.csv": "cover 0 of these 14", "steps.xml": "cover 0 of these 14", "notes.txt": "notes.txt"}
    for name, cause in wrong.items():
        assert cause in hushcount(*syncing, name, cwd=tmp_path, refused=True).stderr
    assert "does not exist" in hushcount(*syncing, "right.csv", "rihgt.csv", "--yes", cwd=tmp_path, refused=True).stderr
    assert seen(tmp_path / "home").epsilon_spent == 0
    hushcount(*syncing, "right.csv", cwd=tmp_path)
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [63, 70]


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, hushcount):
    make_lock(tmp_path, TRUTHFUL, total=120)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    minutes = pl.datetime_range(dt.datetime(2027, 3, 1), dt.datetime(2027, 3, 29), "1m", eager=True)
    pl.DataFrame({"time": minutes, "heart_rate": 70}).write_csv(tmp_path / "days.csv")
    syncing = "collect", "sync", "days.csv", "--home", "home", "--today", "2027-03-18"
    for room in 1000, 40_000:
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        assert re.search("too large|disk", hushcount(*syncing, cwd=tmp_path, refused=True, preexec_fn=limit).stderr)
    hushcount(*syncing, cwd=tmp_path)
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [70, 70]


def test_a_missing_baseline_is_a_loss_and_a_gap_before_later_days_is_not(tmp_path):
    change = '[measure.change]\nkind = "mean"\ncolumn = "heart_rate"\nbaseline_days = 7\nepsilon = 1\n'
    make_lock(tmp_path, change + PULSE, total=20)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    with opened(tmp_path / "home", 21) as own:

        def losses(table):
            with as_files(table) as paths:
                return [due.measure for due in steps.due(own, sitting.read(own, paths, Reading())[0]) if due.is_loss]

        assert losses(READINGS[7:]) == losses(READINGS[15:]) == ["change"]
        assert losses(READINGS) == losses(READINGS.with_columns(heart_rate=0)) == []


def test_several_files_make_one_set_of_readings(tmp_path):
    make_lock(tmp_path, "".join(map(COUNT.format, ["steps", "phq", "mood"])), days=7, total=90)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    (tmp_path / "export.xml").write_text(apple_export([61] * 7))
    (tmp_path / "phq.csv").write_text("date,phq\n2027-03-05,62\n")
    (tmp_path / "mood.csv").write_text("Date;Mood\n2027-03-05;63\n")
    sync(tmp_path / "home", 7, [tmp_path / name for name in ("phq.csv", "export.xml", "mood.csv")])
    reports = pl.read_parquet(tmp_path / "out.parquet")
    assert [answers(reports.filter(measure=name)) for name in ("steps", "phq", "mood")] == [[1], [2], [3]]


def test_a_wrong_file_within_a_period_is_corrected_by_the_right_one(tmp_path):
    make_lock(tmp_path, TRUTHFUL, total=120)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    sync(tmp_path / "home", 6, READINGS.with_columns(heart_rate=200), wait=0)
    sync(tmp_path / "home", 7)
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [63]


@pytest.mark.parametrize("text", ["true", "false"])
@pytest.mark.parametrize("column", ["age", "sex", "person", "date", "time", "group", "literal", "len", "steps"])
def test_no_column_stops_only_the_donors_who_have_readings(tmp_path, column, text):
    rule = "text = true" if text == "true" else "range = [0, 99]"
    make_lock(tmp_path, f'[measure.x]\nkind = "counts"\ncolumn = "{column}"\n{rule}\nepsilon = 1\n{PULSE}', total=12)
    table = READINGS.with_columns(age=40, sex=pl.lit("F"), group=pl.lit("a"), literal=1, len=2, steps=3)
    table.write_csv(tmp_path / "days.csv")
    for home, readings in ("with", tmp_path / "days.csv"), ("without", None):
        join(tmp_path / home, tmp_path / "study.lock", to_file=tmp_path / f"{home}.parquet")
        assert [len(sync(tmp_path / home, day, readings)[1]) for day in (7, 14)] == [2, 4]


def test_a_column_that_is_a_pattern_is_refused_before_any_reading_is_opened(tmp_path):
    make_lock(tmp_path, COUNT.format("x").replace('"x"', '"^steps$"'), total=120)
    with pytest.raises(HushcountError, match="no column's name"):
        join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")


def test_a_used_link_is_named_and_its_second_report_neither_leaves_nor_is_called_sent(collector, tmp_path):
    (token,) = collector.invite(1)
    join(tmp_path / "first", collector.url, token=token)
    donate(tmp_path / "first", 7)
    assert "has been used before" in remarks(tmp_path / "second", collector.url, token, 7)
    assert donate(tmp_path / "second", 14, READINGS.with_columns(heart_rate=200)) == ["repeated", "sent"]
    assert [entry.posted for entry in leave(tmp_path / "second", 14)] == [False, True]
    assert uncounted(collector.store) == [("pulse", "repeated", 1)]


def test_the_next_person_on_a_login_starts_afresh(collector, tmp_path):
    first, second = collector.invite(2)
    join(tmp_path, collector.url, token=first)
    donate(tmp_path, 28)
    leave(tmp_path, 28)
    assert "If that was you, use your first link" in remarks(tmp_path, collector.url, second, 28)
    assert (seen(tmp_path).sent, seen(tmp_path).epsilon_spent) == (0, 0)
    assert donate(tmp_path, 28) == ["sent"] * 4


def test_an_agreement_names_the_past_days_that_it_covers(collector, tmp_path):
    assert remarks(tmp_path / "early", collector.url, collector.invite(1)[0], 0) == ""
    assert "your readings from 1 March 2027 on" in remarks(tmp_path / "late", collector.url, collector.invite(1)[0], 27)


@pytest.mark.parametrize("name", ["spring ", "spring\u200c", "autumn"])
def test_one_link_is_one_budget_whatever_the_study_calls_itself(tmp_path, name):
    make_lock(tmp_path)
    with Collector(tmp_path / "study.toml") as collector:
        (token,) = collector.invite(1)
        join(tmp_path / "home", collector.url, token=token)
        leave(tmp_path / "home", 0)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(HushcountError, match="cannot change its name"):
            patch.setattr(HttpsServer, "lock", lambda _: make_lock(tmp_path / "b", name=name))
            join(tmp_path / "home", collector.url, token=token)


def test_two_studies_of_one_name_share_nothing(collector, tmp_path):
    join(home := tmp_path / "home", collector.url, token=collector.invite(1)[0])
    sync(home, 6, wait=0)
    make_lock(tmp_path, TRUTHFUL, total=120)
    with Collector(tmp_path / "study.toml") as other:
        join(home, other.url, token=other.invite(1)[0])
        with pytest.raises(HushcountError, match="holds 2 studies"):
            joined_folder(home, "spring")
        with opened(home, 10, other.url) as own:
            sitting.sync(own, [], Reading())
        assert (len(records(home)), answers(other.reports())) == (2, [220])


def test_a_clock_that_is_a_year_ahead_closes_only_what_the_studys_clock_does(tmp_path, monkeypatch):
    today = dt.date.today()
    make_lock(tmp_path, TRUTHFUL, total=120, start=today - dt.timedelta(11))
    with Collector(tmp_path / "study.toml") as collector:
        (token,) = collector.invite(1)
        join(tmp_path / "home", collector.url, None, token=token)
        monkeypatch.setattr("hushcount.donor.computer.OwnComputer.today", day_number(today) + 365)
        with pytest.raises(HushcountError, match="correct this computer's date"):
            join(tmp_path / "other", collector.url, None, token=token)
        assert len(donate(tmp_path / "home", None, None, send=False)) == 1
        collector.kill()
        assert len(donate(tmp_path / "home", None, None, send=False)) == 1
