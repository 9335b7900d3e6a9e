import datetime as dt
import json
import re
import subprocess
import sys

import polars as pl
import pytest
from rich.cells import cell_len

from hushcount.base.errors import HushcountError
from hushcount.base.notices import held, notice
from hushcount.cli import _demo as demo
from hushcount.donor.tables.layout import Layout
from hushcount.study.estimate.ratio import Interval
from hushcount.study.synthetic import synthetic_cohort
from support.donating import MEAN, lock_for

# As on a very slow computer, every step prints all the progress that it may.
SLOWLY = (
    "from hushcount.base import notices; notices.FIRST_WAIT_SECONDS = 0; from hushcount.cli.app import main; main()"
)
LINES_FOR_MAKE = 5


def read(table, folder):
    table.write_csv(data := folder / "mine.csv")
    return (own := demo.read_own(data, Layout())), *demo.plausible_days(own)


def test_the_longest_story_fits_70_lines_of_100_columns_and_its_answer_is_the_stores(tmp_path, hushcount):
    """One network is quicker to train than ten, and takes as many lines."""
    table = synthetic_cohort(80, 7).select("person", "date", "sex", age=pl.lit("<b>" + "歳" * 60), steps="steps")
    heading, *rows = table.write_csv().splitlines()
    name = "<i>&" + "歩" * 60 + ".csv"
    (tmp_path / name).write_text("\n".join([heading, *rows[:9], heading, *rows[9:], "Total,,,,123"]), "utf-8")
    command = [sys.executable, "-c", SLOWLY, "demo", "--data", name, "-o", "out"]
    run = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    said = run.stdout
    assert run.returncode == 0, said
    assert len(said.splitlines()) <= 70 - LINES_FOR_MAKE and max(map(cell_len, said.splitlines())) <= 100, said
    assert len(re.findall(r"(?m): \d+%$", said)) == 9
    for words in ("560 days of steps from 80 people", "trial is invented", "No board was used", "modelled", "ALERT"):
        assert words in said
    assert said.count("100.0%, 20 of 20") == 2 and said.endswith("out/report.html, with notes on your table\n")

    out = tmp_path / "out"
    (found,) = json.loads(hushcount("estimate", out / "study.toml", out / "study.sqlite", "--json").stdout)[
        "differences"
    ]
    assert "private reports {value:+,.0f} {low:+,.0f} to {high:+,.0f}".format(**found) in " ".join(said.split())
    assert abs(found["value"] - 1000) < 1000 and 300 < (found["high"] - found["low"]) / 2 < 500
    page = (out / "report.html").read_text("utf-8")
    assert f"+{found['value']:,.0f}" in page and page.count("Final report: 300") == 2
    assert "&lt;i&gt;&amp;" in page and "<i>" not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert "trial is invented" in page and "No board was used" in page


@pytest.mark.parametrize(
    ("people", "days", "columns", "topic", "own", "pooled"),
    [
        (300, 7, ["sex", "age", "sleep_min", "weight_kg"], "sleep_min", True, False),
        (60, 7, ["sex", "age", "weight_kg"], "weight_kg", True, True),
        (60, 7, ["steps"], "steps", True, True),
        (49, 30, ["steps"], "steps", False, False),
        (1, 1, ["sex", "age", "weight_kg"], "weight_kg", False, False),
    ],
)
def test_a_table_trains_the_ranks_if_it_can_and_always_lends_its_days(
    tmp_path, monkeypatch, people, days, columns, topic, own, pooled
):
    monkeypatch.setattr(demo, "can_train", lambda: False)
    table, chosen, lent = read(synthetic_cohort(people, days).select("person", "date", *columns), tmp_path)
    study, _, refusal = demo.train(tmp_path, "https://helper.example", table, chosen)
    assert (chosen.column, not refusal, study.measures["activity"].pooled) == (topic, own, pooled)
    assert (lent["person"].n_unique(), len(lent)) == (people, people * days)
    assert pl.read_parquet(tmp_path / "cohort.parquet")["person"].n_unique() == (people if own else 2000)


def test_a_table_with_no_plausible_day_is_refused(tmp_path):
    with pytest.raises(HushcountError, match="no plausible day"):
        read(pl.DataFrame({"person": "a", "date": dt.date(2026, 1, 1), "steps": 0}), tmp_path)


@pytest.mark.parametrize(("column", "value", "effect"), [("steps", 300, 1000), ("weight_kg", 21, -1)])
def test_the_planted_effect_is_whole_even_at_the_edge_of_what_is_plausible(tmp_path, column, value, effect):
    _, topic, days = read(pl.DataFrame({"person": "a", "date": dt.date(2026, 1, 1), column: value}), tmp_path)
    lock = lock_for(MEAN, groups=["control", "coached"])
    plain = demo.without_privacy(demo.invent_days(topic, days, lock, 20_000, seed=0), topic)
    assert abs(plain.value - effect) < 1.5 * plain.margin < 0.06 * abs(effect)


@pytest.mark.parametrize(
    ("private", "words"),
    [
        (Interval(900, 500, 1300), ["+900 steps a day, give or take 400", "holds the truth"]),
        (Interval(500, 100, 900), ["+500 steps", "misses the truth"]),
        (Interval(500, -600, 1600), ["cannot tell coaching from chance", "holds the truth"]),
        (None, ["noise drowns"]),
    ],
)
def test_the_verdict_follows_the_interval(private, words):
    verdict = demo.verdict(private, demo.TOPICS[0])
    assert all(some in sentence for some, sentence in zip(words, verdict, strict=True))


def test_held_notices_are_shown_only_if_the_work_fails(capsys):
    with held() as kept:
        notice("a remark")
    with pytest.raises(HushcountError), held():
        notice("the cause")
        raise HushcountError("failed")
    assert (kept, capsys.readouterr().err) == (["a remark"], "the cause\n")
