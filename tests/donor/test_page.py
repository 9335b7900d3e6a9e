"""The screens of `donate` in a real browser, against real servers. test_site.py has them with nothing installed."""

import datetime as dt
import json
import re
import time
import zipfile

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect

from hushcount import api
from hushcount.core.wire import link_to
from hushcount.study.servers.helper import Accepted
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.synthetic import synthetic_cohort
from support.browsing import accessible, apple_export, chromium, donating, on, press, tab_to, visiting
from support.collector import Collector, relay
from support.donors import answers, join, opened, sync
from support.serving import eventually
from support.studies import START, make_lock

MARKUP = "<img src=x onerror=alert(1)>"
STEPS = '[measure.walk]\nkind = "counts"\ncolumn = "steps"\nrange = [60, 79]\nepsilon = 30\n'
RANK = (
    '[measure.peers]\nkind = "rank"\ncolumn = "steps"\ncohort = "cohort.parquet"\nmethod = "cuts"\nage_bands = [18]\n'
)
FORTNIGHT = [*range(60, 67), 70, 71, None, None, 72, 73, 74]  # each week's last day is at level 6 and 14


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def export(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("apple_health_export/export.xml", apple_export(FORTNIGHT))
    return tmp_path / "export.zip"


@pytest.fixture
def study(tmp_path):
    make_lock(tmp_path, STEPS, days=21, total=90)
    with Collector(tmp_path / "study.toml") as collector:
        collector.link = link_to(collector.url, collector.invite(1)[0])
        yield collector


def kept(home):
    with opened(home) as own:
        return own.record.readings


def test_one_visit_by_keyboard_from_the_link_to_the_sums_of_two_servers(browser, export, tmp_path, hushcount):
    synthetic_cohort(200, 8).write_parquet(tmp_path / "cohort.parquet")
    with BackgroundCollector(tmp_path / "helper", "--name", MARKUP, command="helper") as helper:
        measures = f'[helper]\nurl = "{helper.url}"\n{STEPS.replace("30", "100")}{RANK}'
        extra = f'purpose = "{MARKUP}"\ngroups = ["a", "{MARKUP}"]'
        lock = make_lock(tmp_path, measures, days=14, total=200, name=MARKUP, extra=extra)
        Accepted(helper.study).add(lock)
        with Collector(tmp_path / "study.toml") as collector:
            inviting = ["invite", "study.toml", "--url", collector.url, "--group", MARKUP, "--cards", "cards.html"]
            link = hushcount(*inviting, cwd=tmp_path).stdout.strip()
            with browser.new_page() as card:
                card.goto((tmp_path / "cards.html").as_uri())
                assert card.locator("code").inner_text() == link
                card.goto(link)
                assert MARKUP in card.locator("h1").inner_text()

            with visiting(browser, tmp_path / "home", link, 14) as page:
                accessible(page, "offer", f"The study gives its purpose as: “{MARKUP}”", f"calls itself “{MARKUP}”")
                assert page.locator("#statement .theirs").first.inner_text() == f"“{MARKUP}”"
                press(page, "agree")
                accessible(page, "about")
                press(page, "join")  # with neither sex nor age
                accessible(page, "add", "The study has no report from you yet")
                tab_to(page, "files")
                with page.expect_file_chooser() as chooser:
                    page.keyboard.press("Space")
                chooser.value.set_files(export)
                accessible(page, "check", "We read export.zip", "you have 12 of these 14 days.", "you get no rank")
                press(page, "to-peers")
                accessible(page, "peers")
                for key in "Tab", "Space", "Tab", "4", "0", "Enter":
                    page.keyboard.press(key)
                on(page, "check")
                press(page, "send")
                on(page, "sending")
                accessible(page, "done", "The study has 2 reports from you", "The study needs nothing more")
                on(page, "done", "ranked 1 of 10, where 1 is the lowest", "women aged 18 or over")

                press(page, "to-days")
                accessible(page, "days", "You have 12 of the 14 days so far. Missing: 10 March 2027 to 11 March 2027")
                assert page.locator(".mark").last.get_attribute("d").count("M") == 12
                assert page.locator(".up span").first.inner_text() == "10"
                press(page, "home")
                press(page, "to-reports")
                accessible(page, "reports", "have used 200 of 200")
                assert page.locator("img").count() == 0
                shown = [json.loads(text) for text in page.locator(".reports code").all_text_contents()]
                assert [(report["period"], report["group"]) for report in shown] == [(0, MARKUP), (1, MARKUP)]
                press(page, "home")
                press(page, "finish")
                accessible(page, "finished", "You can close this page")

            token = (tmp_path / "helper" / "study-token.txt").read_text().strip()
            hushcount("close", "study.toml", "--token", token, "--today", START + dt.timedelta(21), cwd=tmp_path)
    counts = api.tally(lock, collector.store).counts
    assert [counts["walk", period][1][2:].argmax() for period in (0, 1)] == [6, 14]


def test_a_wrong_file_costs_nothing_and_what_is_shown_is_what_the_study_gets(browser, study, export, tmp_path):
    (tmp_path / "holiday.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    (tmp_path / "download").write_bytes(b"\xff\xd8\xff\xe0")
    (tmp_path / "cut.xml").write_text(apple_export(FORTNIGHT)[:-30])
    (tmp_path / "half.zip").write_bytes(export.read_bytes()[:200])
    (tmp_path / "shopping.csv").write_text("item,price\nmilk,2\n")
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "Buy milk")
    (tmp_path / "empty.xml").write_text(apple_export(FORTNIGHT).replace("2027", "2026"))
    (tmp_path / "other.xml").write_text(apple_export([79] * 14))
    (tmp_path / "export_cda.xml").write_text("<ClinicalDocument/>")
    refusals = {
        "export_cda.xml": "export_cda.xml is not the file that holds your readings",
        "holiday.jpg": "holiday.jpg is a picture. Add the download from your watch's app",
        "download": "it is neither an export nor a table",
        "cut.xml": "cut.xml is cut short, so days are missing; export it again.",
        "half.zip": "half.zip is damaged or cut short",
        "shopping.csv": "shopping.csv has no `date` column",
        "notes.zip": "notes.zip is not an export",
    }
    with visiting(browser, tmp_path / "home", study.link, 15) as page:
        press(page, "agree")
        for name, refusal in refusals.items():
            on(page, "add")
            page.set_input_files("#files", tmp_path / name)
            on(page, "add", f"We could not use that file: {refusal}")
            assert not re.search(r"--|`hushcount|/", page.locator("#trouble").inner_text())
        page.set_input_files("#files", tmp_path / "empty.xml")
        accessible(page, "check", "you have 0 of these 14 days. So that would count as no data.")
        expect(page.locator("#send")).to_have_text("Send")
        page.set_input_files("#files", tmp_path / "other.xml")
        on(page, "check", "you have 14 of these 14 days")
        press(page, "remove")
        press(page, "to-days")
        on(page, "days", "You have 0 of the 15 days")
    assert study.reports().is_empty()

    with visiting(browser, tmp_path / "home", None, 15) as page:
        (tmp_path / "unzipped" / "health").mkdir(parents=True)
        (tmp_path / "unzipped" / "health" / "export.xml").write_text(apple_export(FORTNIGHT))
        page.set_input_files("#folder", tmp_path / "unzipped")
        press(page, "send")
        on(page, "done", "Come back on 22 March 2027")
        press(page, "to-reports")
        shown = [json.loads(text)["report"] for text in on(page, "reports").locator("code").all_text_contents()]
    assert answers(study.reports()) == [6, 14]
    assert [report.hex() for report in study.reports().sort("period")["report"]] == shown
    assert not list((tmp_path / "home").rglob("*.xml"))


def test_a_revision_waits_for_what_is_due_and_leaving_erases(browser, study, export, tmp_path):
    home = tmp_path / "home"
    with visiting(browser, home, study.link, 0) as page:
        press(page, "decline")
        accessible(page, "declined", "You have not joined")
        press(page, "home")
        press(page, "agree")
        on(page, "done", "Come back on 8 March 2027")
    study.kill()
    with visiting(browser, home, study.link, 1) as page:
        accessible(page, "closed", "The study cannot be reached just now")
        press(page, "to-terms")
        accessible(page, "terms", "Who sees what")
    make_lock(tmp_path, STEPS, days=28, total=120)
    study.start()

    with visiting(browser, home, study.link, 7) as page:
        on(page, "add", "The study has changed its terms")
        page.evaluate(
            """text => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([text], "export.xml"));
                document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            apple_export(FORTNIGHT),
        )
        press(page, "send")
        accessible(page, "offer", "The study has 1 report from you", "more days, from 21 to 28")
        on(page, "offer", "Before: You send 3 reports", "Now: You send 4 reports")
        press(page, "decline")
        on(page, "done", "you stay with what you agreed to before")
    with visiting(browser, home, study.link, 7) as page:
        on(page, "done")
        press(page, "to-offer")
        press(page, "agree")
        press(page, "to-reports")
        on(page, "reports", "of 120")
        assert answers(study.reports()) == [6]
        assert kept(home)
        press(page, "home")
        press(page, "to-leave")
        accessible(page, "leave").locator("#leave").dblclick()
        accessible(page, "left", "You have left the study", "keeps the 1 report")
        assert page.locator("#trouble").count() == 0
    assert not kept(home)


def test_a_question_is_asked_in_the_donors_words_and_another_link_adds_no_days(browser, tmp_path):
    mood = '[questionnaire.mood]\nitems = ["Low", "Tired"]\nchoices = ["Seldom", "Often"]\nscore = "mean"\n'
    mood += '[measure.feels]\nkind = "counts"\ncolumn = "mood"\nbins = 4\nfixed = true\nepsilon = 1\n'
    smoker = '[measure.smokes]\nkind = "counts"\ncolumn = "smoker"\nrange = [0, 1]\nfixed = true\nepsilon = 1\n'
    make_lock(tmp_path, STEPS.replace("steps", "weight_kg") + smoker + mood, days=21, total=92)
    (tmp_path / "fitbit_export.csv").write_text('Body\nDate,Weight,BMI,Fat\n"2027-03-02","154.3","0","0"\n')
    with Collector(tmp_path / "study.toml") as collector:
        mine, theirs = (link_to(collector.url, token) for token in collector.invite(2))
        with visiting(browser, tmp_path / "home", mine, 3) as page:
            press(page, "agree")
            page.get_by_label("No", exact=True).check()
            accessible(page, "about").get_by_label("Often").first.check()
            page.get_by_label("Seldom").last.check()
            press(page, "join")
            press(page, "to-add")
            page.set_input_files("#files", tmp_path / "fitbit_export.csv")
            accessible(page, "question", "In which unit does your app show your weight?")
            page.get_by_label("Pounds").check()
            press(page, "reread")
            on(page, "check", "No report is due yet")
            press(page, "send")
            press(page, "to-days")
            on(page, "days", re.compile("2 March 2027.?70"))
        with opened(tmp_path / "home") as own:
            assert own.record.settings.wearer.fixed == {"smoker": "0", "mood": "0.500"}
        with visiting(browser, tmp_path / "home", theirs, 3) as page:
            on(page, "offer", "already joined the study with another link")
            assert page.locator("nav").count() == 0
        with visiting(browser, tmp_path / "home", theirs[:-1], 3) as page:
            on(page, "closed", "The study does not know this link")
            assert page.locator("nav").count() == 0


def test_an_alert_is_at_the_top_and_names_the_reading_that_moved(browser, tmp_path):
    make_lock(tmp_path, '[measure.ill]\nkind = "departure"\ncolumns = ["resting_hr"]', days=35)
    rates = [f"{START + dt.timedelta(day)},{rate}" for day, rate in enumerate([*[58, 59, 60] * 8, 59, 59, 78, 80])]
    (tmp_path / "pulse.csv").write_text("\n".join(["date,resting_hr", *rates]))
    with (
        Collector(tmp_path / "study.toml") as collector,
        visiting(browser, tmp_path / "home", link_to(collector.url, "any"), 28) as page,
    ):
        press(page, "agree")
        press(page, "to-add")
        page.set_input_files("#files", tmp_path / "pulse.csv")
        press(page, "send")
        alert = accessible(page, "done", "is an alert").locator("header + .alarm").inner_text()
    assert alert.startswith(
        "28 March 2027 was an unusual day for you. Your resting heart rate: 80, against your usual 59."
    )


def test_coming_back_to_leave_sends_nothing(browser, study, tmp_path):
    join(tmp_path / "home", study.url, token=study.link.partition("#")[2])
    assert [entry.state for entry in sync(tmp_path / "home", 7, None)[1]] == ["waiting"]
    with visiting(browser, tmp_path / "home", None, 12) as page:
        accessible(page, "resend", "1 report is still to be sent")
        press(page, "to-leave")
        press(page, "leave")
        on(page, "left")
    assert study.reports().is_empty()


def test_only_the_page_itself_gets_an_answer(study, tmp_path):
    with donating(tmp_path / "home", study.link, 7) as address, httpx.Client(trust_env=False) as http:
        origin, secret = address.rstrip("/").rsplit("/", 1)
        assert origin.startswith("http://127.0.0.1:")
        port = origin.rpartition(":")[2]
        refused = [
            http.get(origin + "/"),
            http.get(f"{origin}/{secret[:-1]}/"),
            http.get(f"{origin}/é/"),
            http.get(address, headers={"host": f"rebound.example:{port}"}),
            http.get(address + "status", headers={"origin": "https://study.example"}),
            http.post(address + "agree"),
            *(http.post(address + "agree", headers={"origin": other}) for other in ("null", study.url)),
        ]
        assert [response.status_code for response in refused] == [403] * len(refused)
        assert not list((tmp_path / "home").rglob("*.sqlite"))
        assert "default-src 'none'" in http.get(address).headers["content-security-policy"]
        assert http.post(address + "agree", headers={"origin": origin}).json()["screen"] == "add"

        listed = [{"path": "../../../escaped.csv", "size": 1, "modified": 0}]
        drawn = http.post(address + "add", content=json.dumps(listed) + "\nx", headers={"origin": origin}).json()
        assert "We could not use that file" in drawn["html"]
        assert not list(tmp_path.rglob("escaped.csv"))


def test_each_start_has_its_own_secret_and_the_browsers_command_line_works_once(study, tmp_path, monkeypatch):
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\nprintf %s "$1" > {opened}.part && mv {opened}.part {opened}')
    opener.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(opener))
    with donating(tmp_path / "home", study.link, 7) as earlier:
        pass
    with donating(tmp_path / "home", study.link, 7, browser=True) as address, httpx.Client(trust_env=False) as http:
        eventually(opened.exists)
        secret = httpx.URL(address).path
        assert secret != httpx.URL(earlier).path
        assert secret.strip("/") not in opened.read_text()
        assert [http.get(opened.read_text()).headers.get("location") for _ in range(2)] == [secret, None]


def test_the_study_hears_nothing_between_the_agreement_and_the_reports(study, tmp_path):
    """Nor does a value that cannot be read, or an export without the study's days, change what it hears."""
    heard = []
    for name, text in {"whole": FORTNIGHT, "faulty": ["many", -5, *FORTNIGHT[2:]], "empty": []}.items():
        with relay(study) as wire, donating(tmp_path / name, link_to(wire.url, study.invite(1)[0]), 14) as address:
            with httpx.Client(base_url=address, headers={"origin": address.rsplit("/", 2)[0]}, trust_env=False) as http:
                http.post("agree", timeout=60)
                wire.heard.clear()
                content = apple_export(text)
                listed = [{"path": "export.xml", "size": len(content), "modified": 0}]
                http.post("add", content=f"{json.dumps(listed)}\n{content}", timeout=60)
                assert not wire.heard
                wait = http.post("send", timeout=60).json()["wait"]
                assert http.post("post").json()["screen"] == "sending"  # It is too early.
                assert not wire.heard
                time.sleep(wait)
                assert http.post("post", timeout=60).json()["screen"] == "done"
            said = b"".join(wire.heard)
            heard.append((re.findall(rb"(?:GET|POST) \S+", said), len(said)))
    assert heard == [([b"POST /v1/reports", b"GET /v1/reports"], heard[0][1])] * 3
    assert sorted(answers(study.reports().filter(pl.col("period") == 0))) == [6, 6, 20]
