"""The donor's journey in a real browser, against real servers."""

import datetime as dt
import json
import re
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
from support.browsing import apple_export, chromium, donating, press, tab_to, visiting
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
                expect(page.locator("#offer")).to_contain_text(f"The study gives its purpose as: “{MARKUP}”")
                expect(page.locator("#offer")).to_contain_text(f"calls itself “{MARKUP}”")
                for key in "Tab", "F", "Tab", "4", "0":
                    page.keyboard.press(key)
                press(page, "agree")
                expect(page.locator("#now")).to_contain_text("Reports are due")
                tab_to(page, "files")
                with page.expect_file_chooser() as chooser:
                    page.keyboard.press("Space")
                chooser.value.set_files(export)
                expect(page.locator("#now")).to_contain_text("Your files cover 12 of these 14 days.")
                press(page, "send")
                expect(page.locator("#now")).to_contain_text("The study needs nothing more")

                seen = page.locator("#seen")
                expect(seen).to_contain_text("Received 12 of the 14 days so far.")
                expect(seen).to_contain_text("10 March 2027 to 11 March 2027")
                expect(seen).to_contain_text(re.compile("7 March 2027.?decile 1 of 10"))
                expect(seen).to_contain_text("ε = 200 is spent, of 200")
                assert page.locator("#days1 .mark").get_attribute("d").count("M") == 12
                assert page.locator("img").count() == 0
                shown = [json.loads(text) for text in page.locator(".reports code").all_text_contents()]
                assert [(report["period"], report["group"]) for report in shown] == [(0, MARKUP), (1, MARKUP)]
                press(page, "finish")
                expect(page.locator("main")).to_contain_text("you can close this page")

            token = (tmp_path / "helper" / "study-token.txt").read_text().strip()
            hushcount("close", "study.toml", "--token", token, "--today", START + dt.timedelta(21), cwd=tmp_path)
    counts = api.tally(lock, collector.store).counts
    assert [counts["walk", period][1][2:].argmax() for period in (0, 1)] == [6, 14]


def test_a_wrong_file_costs_nothing_and_what_is_shown_is_what_the_study_gets(browser, study, export, tmp_path):
    (tmp_path / "holiday.pdf").write_bytes(b"%PDF-1.7\n\0\1")
    (tmp_path / "cut.xml").write_text(apple_export(FORTNIGHT)[:-30])
    (tmp_path / "empty.xml").write_text(apple_export(FORTNIGHT).replace("2027", "2026"))
    (tmp_path / "other.xml").write_text(apple_export([79] * 14))
    with visiting(browser, tmp_path / "home", study.link, 15) as page:
        press(page, "agree")
        for name in "holiday.pdf", "cut.xml":
            page.set_input_files("#files", tmp_path / name)
            expect(page.locator("#trouble")).to_contain_text(f"We could not use that file: {name}")
            assert not re.search(r"--|`|/", page.locator("#trouble").inner_text())
        expect(page.locator("#now")).to_contain_text("Reports are due")
        page.set_input_files("#files", tmp_path / "empty.xml")
        expect(page.locator("#now .trouble")).to_contain_text("cover 0 of these 14 days, so this would say “no data”")
        expect(page.locator("#send")).to_have_text("Send")
        page.set_input_files("#files", tmp_path / "other.xml")
        expect(page.locator("#seen")).to_contain_text("Received 14 of the 15 days")
        press(page, "stop")
        expect(page.locator("#seen")).to_contain_text("Received 0 of the 15 days")
    assert study.reports().is_empty()

    with visiting(browser, tmp_path / "home", None, 15) as page:
        (tmp_path / "unzipped" / "health").mkdir(parents=True)
        (tmp_path / "unzipped" / "health" / "export.xml").write_text(apple_export(FORTNIGHT))
        page.set_input_files("#folder", tmp_path / "unzipped")
        expect(page.locator("#send")).to_have_text("Send")
        press(page, "send")
        expect(page.locator("#now")).to_contain_text("on 22 March 2027 or later")
        shown = [json.loads(text)["report"] for text in page.locator(".reports code").all_text_contents()]
    assert answers(study.reports()) == [6, 14]
    assert [report.hex() for report in study.reports().sort("period")["report"]] == shown
    assert not list((tmp_path / "home").rglob("*.xml"))


def test_a_revision_waits_for_what_is_due_and_leaving_erases(browser, study, export, tmp_path):
    home = tmp_path / "home"
    with visiting(browser, home, study.link, 0) as page:
        press(page, "agree")
        expect(page.locator("#now")).to_contain_text("on 8 March 2027 or later")
    study.kill()
    with visiting(browser, home, study.link, 1) as page:
        expect(page.locator("#trouble")).to_contain_text("The study cannot be reached just now")
        expect(page.locator("#seen")).to_contain_text("ε = 0 is spent")
    make_lock(tmp_path, STEPS, days=28, total=120)
    study.start()

    with visiting(browser, home, study.link, 7) as page:
        expect(page.locator("#offer")).to_contain_text("more days, from 21 to 28")
        assert page.locator("#agree").count() == 0
        page.evaluate(
            """text => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([text], "export.xml"));
                document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            apple_export(FORTNIGHT),
        )
        expect(page.locator("#send")).to_have_text("Send")
        press(page, "send")
        expect(page.locator("#now")).to_contain_text("You are done for today")
        press(page, "agree")
        expect(page.locator("#seen")).to_contain_text("of 120")
        assert answers(study.reports()) == [6]
        assert kept(home)
        press(page, "leaving")
        press(page, "leave")
        expect(page.locator("main")).to_contain_text("You have left the study")
    assert not kept(home)


def test_a_question_is_asked_in_the_donors_words_and_another_link_adds_no_days(browser, tmp_path):
    make_lock(tmp_path, STEPS.replace("steps", "weight_kg"), days=21, total=90)
    (tmp_path / "fitbit_export.csv").write_text('Body\nDate,Weight,BMI,Fat\n"2027-03-02","154.3","0","0"\n')
    with Collector(tmp_path / "study.toml") as collector:
        mine, theirs = (link_to(collector.url, token) for token in collector.invite(2))
        with visiting(browser, tmp_path / "home", mine, 3) as page:
            press(page, "agree")
            page.set_input_files("#files", tmp_path / "fitbit_export.csv")
            expect(page.locator("#trouble")).to_contain_text("Choose the unit of weight under “Units and dates”")
            page.get_by_label("Unit of weight").select_option("Pounds")
            page.set_input_files("#files", tmp_path / "fitbit_export.csv")
            expect(page.locator("#days1 table")).to_contain_text(re.compile("2 March 2027.?70"))
        with visiting(browser, tmp_path / "home", theirs, 3) as page:
            expect(page.locator("#offer")).to_contain_text("already joined the study with another link")
            assert page.locator("#files, figure").count() == 0
        with visiting(browser, tmp_path / "home", theirs[:-1], 3) as page:
            expect(page.locator("#trouble")).to_contain_text("The study does not know this link")
            assert page.locator("#files, figure").count() == 0


def test_coming_back_to_leave_sends_nothing(browser, study, tmp_path):
    join(tmp_path / "home", study.url, token=study.link.partition("#")[2])
    assert [entry.state for entry in sync(tmp_path / "home", 7, None)[1]] == ["waiting"]
    with visiting(browser, tmp_path / "home", None, 12) as page:
        expect(page.locator("#send")).to_have_text("Send them again")
        press(page, "leaving")
        press(page, "leave")
        expect(page.locator("main")).to_contain_text("You have left the study")
    assert study.reports().is_empty()


def test_the_parts_of_an_export_can_be_added_one_at_a_time(browser, study, tmp_path):
    for part, (hour, steps) in enumerate([(9, 30), (15, 40)]):
        days = [{"dateTime": f"03/0{day}/27 {hour:02}:00:00", "value": str(steps)} for day in range(1, 7)]
        with zipfile.ZipFile(tmp_path / f"takeout-00{part}.zip", "w") as archive:
            archive.writestr(f"Takeout/Fitbit/Global Export Data/steps-2027-03-0{1 + part}.json", json.dumps(days))
    with visiting(browser, tmp_path / "home", study.link, 7) as page:
        press(page, "agree")
        for part, total in enumerate([30, 70]):
            page.set_input_files("#files", tmp_path / f"takeout-00{part}.zip")
            expect(page.locator("#days1 table")).to_contain_text(re.compile(f"3 March 2027.?{total}"))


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
        assert http.post(address + "agree", headers={"origin": origin}).status_code == 303

        listed = [{"path": "../../../escaped.csv", "size": 1, "modified": 0}]
        http.post(address + "export", content=json.dumps(listed) + "\nx", headers={"origin": origin})
        assert "We could not use that file" in http.get(address).text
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
                http.post("export", content=f"{json.dumps(listed)}\n{content}", timeout=60)
                assert not wire.heard
                http.post("send", timeout=60)
                while "Close hushcount" not in (page := http.get("").text):
                    assert 'class="trouble"><p>' not in page
            said = b"".join(wire.heard)
            heard.append((re.findall(rb"(?:GET|POST) \S+", said), len(said)))
    assert heard == [([b"POST /v1/reports", b"GET /v1/reports"], heard[0][1])] * 3
    assert sorted(answers(study.reports().filter(pl.col("period") == 0))) == [6, 6, 20]
