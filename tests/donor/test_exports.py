"""`collect` with an invitation link, and with exports as they came."""

import datetime as dt
import json

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.base.padding import Padding
from hushcount.core.calendar import date_of
from hushcount.core.member import steps
from hushcount.core.wire import parse_link
from hushcount.donor import computer as own_computer
from hushcount.donor import sitting
from hushcount.donor.https import HttpsServer
from hushcount.donor.own_files import Reading, read_own
from hushcount.donor.tables.layout import Layout
from support.browsing import apple_export
from support.collector import Collector
from support.donating import lock_for
from support.donors import READINGS, answers, as_files, join, opened, seen, sync
from support.studies import START, make_lock

STEPS = '[measure.walk]\nkind = "counts"\ncolumn = "steps"\nrange = [60, 79]\nepsilon = 30\n'


def reading(column):
    return lock_for({"kind": "mean", "column": column, "epsilon": 1})


def read(column, path, **layout):
    """By date."""
    found, _ = read_own(reading(column), [path], Reading(Layout(**layout)), range(2**16))
    return {date_of(day): value for (name, day), [(_, value)] in sorted(found.items()) if name == column}


@pytest.mark.parametrize("folder", ["exports", "exports-more"])
def test_a_sync_reads_what_import_does(shared, folder):
    expected = pl.read_csv(shared / folder / "expected.csv", try_parse_dates=True)
    for sample in pl.read_csv(shared / folder / "samples.csv").iter_rows(named=True):
        wanted = expected.filter(sample=sample["sample"])["date", "steps"].drop_nulls()
        assert read("steps", shared / folder / sample["sample"], time_zone=sample["time_zone"]) == dict(wanted.rows())


def test_an_export_in_utc_is_placed_by_this_computers_zone(tmp_path, monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "America/Los_Angeles")
    (tmp_path / "steps-2027-03-01.json").write_text(json.dumps([{"dateTime": "03/02/27 03:00:00", "value": "70"}]))
    assert read("steps", tmp_path) == {START: 70}


def test_a_bad_value_costs_only_its_day_and_a_table_named_like_an_export_stays_a_table(tmp_path):
    (tmp_path / "aggregates_steps.csv").write_text("date,value\n2027-03-01,-4\n2027-03-02,70\n")
    assert list(read("steps", tmp_path / "aggregates_steps.csv").values()) == [70]
    (tmp_path / "weight.csv").write_text("date,weight_kg,heart_rate\n2027-03-01,70,61\n")
    assert read("heart_rate", tmp_path / "weight.csv") == {START: 61}
    pl.DataFrame({"date": [START], "steps": [70]}).write_excel(tmp_path / "days.xlsx")
    assert read("steps", (tmp_path / "days.xlsx").rename(tmp_path / "days.dat")) == {START: 70}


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


def test_a_longer_lock_gets_a_longer_wait_and_an_ordinary_one_under_30_seconds(tmp_path):
    make_lock(tmp_path, STEPS + "every_days = 1", days=3000, total=3000)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    allowed = []
    for day in -5, 730, 9000:
        with opened(tmp_path / "home", day) as own:
            own.is_rehearsal = False
            allowed.append(sitting.padding(own).seconds)
    assert allowed == pytest.approx([20, 25.84, 44])


def test_no_model_is_loaded_and_no_result_worked_out_between_the_last_contact_and_sending(tmp_path, monkeypatch):
    make_lock(tmp_path, STEPS + '[measure.ill]\nkind = "departure"\n', days=14, total=60)
    events = []

    def noting(owner, name):
        inner = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: events.append(name) or inner(*a, **k))

    with Collector(tmp_path / "study.toml") as collector:
        join(tmp_path / "home", collector.url, token=collector.invite(1)[0])
        own_computer._firmware.cache_clear()
        for each in (own_computer, "HostedFirmware"), (Padding, "hiding"), (steps, "preview"), (HttpsServer, "send"):
            noting(*each)
        with opened(tmp_path / "home", 12) as own, as_files(READINGS.select("date", steps=70, resting_hr=60)) as paths:
            sitting.sync(own, paths, Reading())
    assert events == ["HostedFirmware", "hiding", "hiding", "send", "preview"]


def test_the_newest_days_are_scored_against_the_wearers_whole_past(tmp_path):
    """They wait on the computer while their period is open, and must not look like a new wearer's."""
    make_lock(tmp_path, '[measure.ill]\nkind = "departure"\nevery_days = 28\nepsilon = 1\n', days=56)
    ill = {"resting_hr": [60 + day % 3 for day in range(40)] + [75] * 3, "steps": [8000] * 40 + [900] * 3}
    days = pl.DataFrame({"date": [START + dt.timedelta(day) for day in range(43)]} | ill)
    path, scores = join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet"), []
    for day in 43, 56:
        sync(tmp_path / "home", day, days.filter(pl.col("date") != START + dt.timedelta(35)), wait=3 * (day == 56))
        scores.append([(each.date, each.value, each.alert) for each in seen(path.parent).days][-5:])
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
