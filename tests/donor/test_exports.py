"""`collect` with an invitation link, and with exports as they came."""

import datetime as dt
import json

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.base.padding import Padding
from hushcount.core import hosted
from hushcount.core.links import parse_link
from hushcount.donor import devices, steps
from hushcount.donor.folder import DonorFolder
from hushcount.donor.overview import overview
from hushcount.donor.own_files import Reading, read_own
from hushcount.donor.source import Collector as Client
from hushcount.donor.tables.layout import Layout
from support.browsing import apple_export
from support.collector import Collector
from support.donating import lock_for
from support.donors import READINGS, answers, join, sync
from support.studies import DAY0, START, make_lock

STEPS = '[measure.walk]\nkind = "counts"\ncolumn = "steps"\nrange = [60, 79]\nepsilon = 30\n'


def reading(column):
    return lock_for({"kind": "mean", "column": column, "epsilon": 1})


@pytest.mark.parametrize("folder", ["exports", "exports-more"])
def test_a_sync_reads_what_import_does(shared, folder):
    expected = pl.read_csv(shared / folder / "expected.csv", try_parse_dates=True)
    for sample in pl.read_csv(shared / folder / "samples.csv").iter_rows(named=True):
        how = Reading(Layout(time_zone=sample["time_zone"]))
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


def test_a_link_and_an_export_are_all_that_one_sync_needs(tmp_path, hushcount):
    make_lock(tmp_path, STEPS, days=7, total=30)
    (tmp_path / "export.xml").write_text(apple_export(range(60, 67)))
    with Collector(tmp_path / "study.toml") as collector:
        link = hushcount("invite", "study.toml", "--url", collector.url + "/", cwd=tmp_path).stdout
        hushcount("collect", "join", "--yes", "--home", "home", cwd=tmp_path, input=link)
        synced = hushcount("collect", "sync", "export.xml", "--home", "home", "--today", "2027-03-11", cwd=tmp_path)
        assert "Your files cover 7 of these 7 days" in synced.stderr
        assert answers(collector.reports()) == [6]


def test_the_wait_makes_up_for_however_long_the_work_took(monkeypatch):
    def sent_after(*seconds):
        padding = Padding(20)
        for each in seconds:
            monkeypatch.setattr("time.monotonic", iter([100, 100 + each]).__next__)
            with padding.hiding():
                pass
            monkeypatch.undo()
        return sum(seconds) + padding.rest

    assert {sent_after(0), sent_after(0.25), sent_after(12, 7)} == {20}
    assert {sent_after(21), sent_after(15, 24)} == {40}


def test_a_longer_lock_gets_a_longer_wait_and_an_ordinary_one_under_30_seconds(tmp_path, monkeypatch):
    make_lock(tmp_path, STEPS + "every_days = 1", days=3000, total=3000)
    with DonorFolder.open(join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")) as folder:
        allowed = []
        for day in -5, 730, 9000:
            monkeypatch.setattr(steps, "device_day", lambda _, day=day: DAY0 + day)
            allowed.append(steps.padding(folder, None).seconds)
    assert allowed == pytest.approx([20, 25.84, 44])


def test_no_model_is_loaded_and_no_result_worked_out_between_the_last_contact_and_sending(tmp_path, monkeypatch):
    make_lock(tmp_path, STEPS + '[measure.ill]\nkind = "departure"\n', days=14, total=60)
    events = []

    def noting(owner, name):
        inner = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: events.append(name) or inner(*a, **k))

    with Collector(tmp_path / "study.toml") as collector:
        path = join(tmp_path / "home", collector.url, token=collector.invite(1)[0])
        devices._hosted.cache_clear()
        for owner, name in (hosted, "load_on_host"), (Padding, "hiding"), (steps, "preview"), (Client, "send"):
            noting(owner, name)
        with DonorFolder.open(path) as folder:
            steps.sync(folder, READINGS.select("date", steps=70, resting_hr=60), START + dt.timedelta(12))
    assert events == ["load_on_host", "hiding", "hiding", "send", "preview"]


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


@pytest.mark.parametrize("path", ["$(tail${IFS}-n1<mine.csv)", "`id`", "a;b", "a|b", "a&b"])
def test_a_link_that_a_shell_would_act_on_is_refused(path):
    with pytest.raises(HushcountError, match="do not use it"):
        parse_link(f"https://a.example/{path}/join#ab12")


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
