"""Questionnaires and the page's address, from the study file to the statement and the estimates."""

import datetime as dt
import json
import re
from pathlib import Path

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.consent import asks_more
from hushcount.core.lock import parse_lock
from hushcount.core.statement import statement
from hushcount.core.wire import link_to, parse_link
from support.studies import PULSE, START, make_lock

MANUAL = (Path(__file__).parents[2] / "docs" / "questionnaires.md").read_text()
EXAMPLE = '[helper]\nurl = "https://helper.example"\n' + re.findall(r"```toml\n(.*?)```", MANUAL, re.S)[0]


def lock_of(folder, text=EXAMPLE, **options):
    return make_lock(folder, text, **{"days": 84} | options)


def test_the_manuals_example_is_scored_and_stated(tmp_path):
    lock = lock_of(tmp_path)
    mood = parse_lock(lock.to_json().encode(), "the lock").questionnaires["mood"]
    assert [[choice.score for choice in mood.choices_of(item)] for item in mood.items] == [[0, 1, 2], [0, 2]]
    assert [mood.open_on(day) for day in (-1, 0, 6, 7, 83, 89, 90)] == [None, 0, 0, None, 83, 83, None]
    assert lock.format == 4
    text = " ".join(statement(lock))
    assert "“mood” is your score, from 0 to 4, on 2 questions that you are asked on 2027-03-01 and 2027-05-23" in text
    assert "Only days with “mood” from 0 to 4 count" in text


def test_a_score_is_a_column_in_simulate_and_plan(tmp_path, hushcount):
    """Scores fall by 1, but for those that the questionnaire cannot give."""
    lock_of(tmp_path, EXAMPLE.replace("epsilon = 0.5", "epsilon = 8"))
    days = [(f"p{n}", START + dt.timedelta(day), 1 + n % 4 - (day > 0)) for n in range(400) for day in (0, 83)]
    days += [(f"x{n}", START + dt.timedelta(day), 4 + day) for n in range(100) for day in (0, 83)]
    pl.DataFrame(days, ["person", "date", "mood"], orient="row").write_csv(tmp_path / "days.csv")
    hushcount("simulate", "study.toml", "days.csv", "-o", "real.parquet", cwd=tmp_path)
    [found] = json.loads(hushcount("estimate", "study.toml", "real.parquet", "--json", cwd=tmp_path).stdout)[
        "estimates"
    ]
    assert found["mean"]["value"] == pytest.approx(-1, abs=0.15)
    hushcount("simulate", "study.toml", "--donors", 100, "-o", "invented.parquet", cwd=tmp_path)
    assert "mood_change" in hushcount("plan", "study.toml", "--donors", 400, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[0, 83]", "[0, 84]", "asked outside the study's"),
        ("[0, 83]", "[83, 0]", "must rise"),
        ("[0, 83]", "[0, 70]", "needs 'mood' in days 77 to 83"),
        ("[0, 83]", "[20, 83]", "needs 'mood' in days 0 to 13"),
        ("days = [0, 83]", "", "needs `days`"),
        ('column = "mood"', 'column = "moods"', "no measure reads the score"),
        ('choices = ["Not', '# ["Not', "needs two `choices`"),
        ("message =", "mesage =", "did you mean `message`"),
        ("mood", "steps", "name of a built-in column"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, cause):
    with pytest.raises(HushcountError, match=cause):
        lock_of(tmp_path, EXAMPLE.replace(old, new))


def test_other_questions_or_another_page_need_agreement(tmp_path):
    lock = lock_of(tmp_path / "a", extra='page = "https://page.example"')
    assert "opens a page from “https://page.example”" in " ".join(statement(lock))
    revised = lock_of(tmp_path / "b", EXAMPLE.replace("hopeless", "guilty"), extra='page = "https://other.example"')
    assert asks_more(lock, revised, None) == [
        "another page, “https://other.example” in place of “https://page.example”",
        "other questions for “mood”, or on other days",
    ]


def test_the_page_is_on_neither_servers_host(tmp_path, hushcount):
    with pytest.raises(HushcountError, match="cannot be on the helper's host"):
        lock_of(tmp_path, extra='page = "https://page.HELPER.example:8443/x"')
    make_lock(tmp_path, PULSE, extra='page = "https://study.example/page"')
    inviting = "invite", "study.toml", "--url"
    assert "study's own host" in hushcount(*inviting, "https://study.example", cwd=tmp_path, refused=True).stderr
    link = hushcount(*inviting, "https://mystudy.example", cwd=tmp_path).stdout
    assert re.fullmatch(r"https://study.example/page/#https://mystudy.example/join/\w+\n", link)


@pytest.mark.parametrize(
    "link",
    [
        link_to("https://a.example/x", "ab12", "https://page.example"),
        "https://page.example/?utm_source=mail#https%3A%2F%2Fa.example%2Fx%2Fjoin%2Fab12",
        "https://page.example/#https://page.example/#https://a.example/x/join/ab12?utm_source=mail",
        "https://page.example/#https://a.example/x/join#ab12",
        "https://a.example/x/join/#ab12",
        "https://a.example/x/join?utm_source=mail#ab12",
    ],
)
def test_a_link_survives_what_mail_programs_do(link):
    assert parse_link(link) == ("https://a.example/x", "ab12")
