"""Power, objections, the ethics page and the templates."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest

from hushcount import api
from hushcount.core.statement import statement
from support.donating import MEAN, lock_for, reports_of
from support.studies import every_kind, write_study

ARMS = 'groups = ["control", "coached"]'


@pytest.mark.parametrize("allocation", [(1, 1), (1, 3)])
def test_simulation_bears_out_the_power_and_the_donors_needed(allocation):
    lock, random = lock_for(MEAN, groups=["a", "b"]), np.random.default_rng(0)
    asked = {"effects": {"x": 10}, "allocation": allocation, "expected": {"x": (50, 12)}, "with_data": 0.9}
    donors = api.plan(lock, **asked).measures[0].donors_needed
    assert api.plan(lock, donors, **asked).measures[0].power == pytest.approx(0.8, abs=0.01)
    in_b = np.arange(donors) < donors * allocation[1] / sum(allocation)
    found = 0
    for _ in range(500):
        levels = np.where(random.random(donors) < 0.9, random.normal(45 + 10 * in_b, 12).clip(0, 100).round(), -1)
        reports = reports_of(lock, levels.astype(int), random, group=pl.Series(["a", "b"]).gather(in_b.astype(int)))
        found += api.estimate(lock, reports).differences[0].low > 0
    assert found / 500 == pytest.approx(0.8, abs=0.05)


def test_a_design_that_cannot_answer_is_told_so_and_what_would(tmp_path):
    keys = '[measure.s]\nkind = "{}"\ncolumn = "steps"\nevery_days = 28\n{}\n'
    wide = write_study(tmp_path, keys.format("distribution", "range = [1, 100000]\nepsilon = 2"), days=56, extra=ARMS)
    objection = api.plan(wide, 600).measures[0].objection
    assert "cannot answer anything" in objection
    advised = "baseline_days = 28\nrange = [-6000, 6000]\nepsilon = 8"
    better = api.plan(write_study(tmp_path, keys.format("mean", advised), days=56, extra=ARMS), 600).measures[0]
    assert better.objection is None
    assert f"range = [-6000, 6000] and epsilon = 8, would give ±{better.difference_margin:.0f}." in objection


@pytest.mark.parametrize("template", ["trial", "survey", "monitor"])
def test_each_template_works_as_written(tmp_path, hushcount, template):
    donors = {"trial": 600, "survey": 10_000, "monitor": 10_000}[template]
    hushcount("init", "--template", template, cwd=tmp_path)
    planned = api.plan(tmp_path / "study.toml", donors).measures[0]
    assert planned.objection is None
    api.simulate(tmp_path / "study.toml", None, tmp_path / "reports.parquet", donors=donors, seed=0)
    found = json.loads(hushcount("estimate", "study.toml", "reports.parquet", "--json", cwd=tmp_path).stdout)
    mean = [each["mean"] for each in found["estimates"] if each["measure"] == planned.measure][-1]
    assert (mean["high"] - mean["low"]) / 2 == pytest.approx(planned.margins.mean, rel=0.15)
    assert bool(found["differences"]) == (template != "survey")


def test_the_ethics_page_has_the_studys_words_as_text_and_a_real_audit(tmp_path, hushcount):
    about = f'{ARMS}\npurpose = "To see <script>x</script>"\ncontact = """Dr A,\n room 1"""'
    write_study(tmp_path, extra=about)
    hushcount("plan", "--donors", 5000, "--effect", 4, "--html", "ethics.html", cwd=tmp_path)
    page = " ".join((tmp_path / "ethics.html").read_text().split())
    assert "<script>" not in page and "<code>" not in page and "--" not in page and "Holds" not in page
    for words in (
        "&lt;script&gt;",
        "Dr A, room 1",
        "does not tell participants how long it keeps",
        "8 of 8 checks hold",
        "between groups",
        "Power",
    ):
        assert words in page
    assert not (tmp_path / "study.lock").exists()


def test_the_statement_names_no_mechanism_and_no_bytes(tmp_path):
    text = " ".join(statement(every_kind(tmp_path))).lower()
    assert not [word for word in ("byte", "rappor", "square wave", "randomised", "unary") if word in text]
    assert len(" ".join(statement(lock_for(MEAN))).split()) <= 215


def test_the_example_finds_its_planted_effect_in_real_days(tmp_path, shared):
    script = Path(__file__).parents[3] / "examples" / "trial" / "run.py"
    days = shared / "data" / "lifesnaps" / "daily_fitbit_sema_df_unprocessed.csv.gz"
    printed = subprocess.run(
        [sys.executable, script, days, tmp_path], capture_output=True, text=True, check=True
    ).stdout
    (found,) = api.estimate(tmp_path / "trial.toml", tmp_path / "reports.parquet").differences
    assert "is planted" in printed
    assert found.low < 1000 < found.high
    assert found.interval.margin < 620


def test_the_power_allows_for_an_effect_that_the_range_clips_away():
    lock = lock_for(MEAN, groups=["a", "b"])

    def planned(mean, effect):
        return api.plan(lock, 600, effects={"x": effect}, expected={"x": (mean, 10)}).measures[0]

    people = np.random.default_rng(0).normal(90, 10, 10**6)
    seen = (people + 20).clip(0, 100).mean() - people.clip(0, 100).mean()
    near_the_top = planned(90, 20)
    assert near_the_top.power == pytest.approx(
        NormalDist().cdf(1.96 * (seen / near_the_top.difference_margin - 1)), 0.01
    )
    assert near_the_top.donors_needed > 3 * planned(90, -20).donors_needed
