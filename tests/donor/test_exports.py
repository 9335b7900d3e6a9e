"""`collect` with an invitation link, and with exports as they came."""

import datetime as dt
import json

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor import sending_time, steps
from hushcount.donor.folder import DonorFolder
from hushcount.donor.overview import overview
from hushcount.donor.readings import Reading, read_own
from hushcount.donor.sending_time import SendingTime
from hushcount.reports.links import parse_link
from hushcount.tables.layout import Layout
from support.browsing import apple_export
from support.collector import Collector
from support.donating import lock_for
from support.donors import answers, join, sync
from support.studies import DAY0, START, make_lock

STEPS = '[measure.walk]\nkind = "counts"\ncolumn = "steps"\nrange = [60, 79]\nepsilon = 30\n'


def reading(column):
    return lock_for({"kind": "mean", "column": column, "epsilon": 1})


@pytest.mark.parametrize("folder", ["exports", "exports-more"])
def test_a_sync_reads_what_import_does(shared, folder):
    expected = pl.read_csv(shared / folder / "expected.csv", try_parse_dates=True)
    for sample in pl.read_csv(shared / folder / "samples.csv").iter_rows(named=True):
        how = Reading(Layout(time_zone=sample["time_zone"]), attended=True)
        own = read_own(reading("steps"), shared / folder / sample["sample"], how)
        wanted = expected.filter(sample=sample["sample"])
        assert own["date", "steps"].drop_nulls().rows() == wanted["date", "steps"].drop_nulls().rows(), sample


def test_an_export_in_utc_is_placed_by_this_computers_zone(tmp_path, monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "America/Los_Angeles")
    (tmp_path / "steps-2027-03-01.json").write_text(json.dumps([{"dateTime": "03/02/27 03:00:00", "value": "70"}]))
    assert read_own(reading("steps"), tmp_path, Reading())["date"].to_list() == [START]


def test_a_bad_value_costs_only_its_day_and_a_table_named_like_an_export_stays_a_table(tmp_path):
    (tmp_path / "aggregates_steps.csv").write_text("date,value\n2027-03-01,-4\n2027-03-02,70\n")
    assert read_own(reading("steps"), tmp_path / "aggregates_steps.csv", Reading())["steps"].to_list() == [70]
    (tmp_path / "weight.csv").write_text("date,weight_kg,heart_rate\n2027-03-01,70,61\n")
    assert read_own(reading("heart_rate"), tmp_path / "weight.csv", Reading())["heart_rate"].to_list() == [61]
    pl.DataFrame({"date": [START], "steps": [70]}).write_excel(tmp_path / "days.xlsx")
    workbook = (tmp_path / "days.xlsx").rename(tmp_path / "days.dat")
    assert read_own(reading("steps"), workbook, Reading())["steps"].to_list() == [70]


def test_at_a_terminal_a_mistyped_name_closes_no_period(tmp_path):
    make_lock(tmp_path, STEPS, total=120)
    with DonorFolder.open(join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")) as folder:
        with pytest.raises(HushcountError, match="does not exist"):
            steps.sync(folder, tmp_path / "exprot.zip", START + dt.timedelta(31), Reading(attended=True))
        assert folder.outbox() == []


def test_a_link_and_an_export_are_all_that_one_sync_needs(tmp_path, hushcount, monkeypatch):
    make_lock(tmp_path, STEPS, days=7, total=30)
    (tmp_path / "export.xml").write_text(apple_export(range(60, 67)))
    with Collector(tmp_path / "study.toml") as collector:
        link = hushcount("invite", "study.toml", "--url", collector.url + "/", cwd=tmp_path).stdout
        hushcount("collect", "join", link, "--yes", "--home", tmp_path / "home")
        slept, today = [], START + dt.timedelta(10)
        monkeypatch.setattr("time.sleep", slept.append)
        with DonorFolder.open(next((tmp_path / "home").iterdir())) as folder:
            sending = steps.sync(folder, [tmp_path / "export.xml"], today)
            assert collector.reports().is_empty()
            assert steps.can_send_today(folder)
            monkeypatch.setattr("time.monotonic", lambda: sending.started + 30)
            steps.send_on_time(folder, today, sending)
        monkeypatch.undo()
        assert slept == [pytest.approx(110.8 - 30)]
        assert answers(collector.reports()) == [6]


def test_the_sending_time_is_the_same_however_long_the_reading_took(monkeypatch):
    sending = SendingTime(started=1000, reading=100, making=20)

    def after(seconds, made):
        monkeypatch.setattr(sending_time.time, "monotonic", lambda: 1000 + seconds)
        return sending.next(made=made)

    assert {after(seconds, False) for seconds in (0, 0.3, 99)} | {after(119, True)} == {1120}
    assert {after(101, False), after(219, False), after(121, True)} == {1240}


def test_a_longer_lock_gets_a_longer_allowance(tmp_path):
    make_lock(tmp_path, STEPS + "every_days = 1", days=3000, total=3000)
    with DonorFolder.open(join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")) as folder:
        allowed = [SendingTime.from_now(folder, DAY0 + day).making for day in (-5, 10, 9000)]
    assert allowed == pytest.approx([10, 12, 610])


def test_the_newest_days_are_scored_against_the_wearers_whole_past(tmp_path):
    """They wait on the computer while their period is open, and must not look like a new wearer's."""
    make_lock(tmp_path, '[measure.ill]\nkind = "departure"\nevery_days = 28\nepsilon = 1\n', days=56)
    ill = {"resting_hr": [60 + day % 3 for day in range(40)] + [75] * 3, "steps": [8000] * 40 + [900] * 3}
    days = pl.DataFrame({"date": [START + dt.timedelta(day) for day in range(43)]} | ill)
    path, scores = join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet"), []
    for day in 43, 56:
        sync(tmp_path / "home", day, days.filter(pl.col("date") != START + dt.timedelta(35)), wait=3 * (day == 56))
        with DonorFolder.open(path) as folder:
            scores.append([(seen.date, seen.value, seen.alert) for seen in overview(folder).days][-5:])
    assert scores[0] == scores[1]
    assert any(alert for *_, alert in scores[0])


@pytest.mark.parametrize("pasted", ["<https://a.example/x/join#ab12>", " https://a.example/x/join#ab\n12.", "'{}'"])
def test_a_link_survives_being_copied_from_a_message(pasted):
    assert parse_link(pasted.format("https://a.example/x/join#ab12")) == ("https://a.example/x", "ab12")


def test_invite_refuses_before_it_makes_a_token_and_never_replaces_cards(tmp_path, hushcount):
    make_lock(tmp_path, STEPS, total=120)
    (tmp_path / "cards.html").write_text("earlier links")
    for options, cause in {
        ("--url", "http://study.example"): "neither HTTPS",
        ("--url", "study.example"): "public address",
        ("--cards", "new.html"): "--url",
        ("--url", "https://study.example", "--cards", "cards.html"): "would be overwritten",
    }.items():
        assert cause in hushcount("invite", "study.toml", *options, cwd=tmp_path, refused=True).stderr
    assert not (tmp_path / "study.sqlite").exists()
