"""Real training, pruning and conversion, judged by TensorFlow Lite Micro and by exact arithmetic."""

import json

import numpy as np
import polars as pl
import pytest

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.resources import RUNTIME, sources
from hushcount.core.calendar import date_of, day_number
from hushcount.cortex import Machine, link
from hushcount.device.codegen.program import emit
from hushcount.device.image import build_image
from hushcount.study import locking as lock
from hushcount.study.firmware import study_program
from hushcount.study.rank.host import HostRanker, rank_table
from hushcount.study.rank.training import train_study
from hushcount.study.schema import load_study
from hushcount.study.synthetic import synthetic_cohort
from support.ranks import FIRST, days_table, rank_study, true_decile
from support.studies import blank_memory, booted, feed
from support.tflite_micro_oracle import tflite_micro_outputs

M0 = boards.board("lpc11u24")
ON_CHIP = """
#include "hc_rankers.h"
void rank_week(const int32_t *in, uint8_t *out)
{
    hc_week week = {0};
    for (int day = 0; day < 7; day++) hc_week_add(&steps_ranker, &week, day, in[day]);
    hc_rank(&steps_ranker, &week, 6, (uint8_t)in[7], (uint8_t)in[8], out);
}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, hushcount):
    cohort = synthetic_cohort(2000, 10)
    study = rank_study(tmp_path_factory.mktemp("thirty"), cohort, steps={}, sleep_min={}, weight_kg={})
    return study, hushcount("train", study.path, "--json")


@pytest.fixture(scope="module")
def thirty(run):
    training = train_study(run[0].context())
    assert training.retrained == ()
    return training


def hard_weeks(cuts, low, high, random, count=300):
    """Around every cut point, steady at the ends of the range, and with one huge day."""
    near = random.choice(cuts, (count, 1)) * random.normal(1, 0.004, (count, 1))
    swings = random.normal(0, 0.1, (count, 7))
    around = near * (1 + swings - swings.mean(axis=1, keepdims=True))
    spikes = random.uniform(low, cuts[0], (count, 1)) + np.eye(7)[random.integers(7, size=count)] * 3 * near
    steady = np.repeat(np.geomspace(low, high, 30)[:, None], 7, axis=1)
    return np.concatenate([around, spikes, steady]).clip(low, high).round(1)


def assert_ranks_truly(training, rankings, columns):
    random = np.random.default_rng(1)
    for column in columns:
        people, expected = [], []
        for row in training.measures[column].describe(column):
            weeks = hard_weeks(row["cuts"], *training.context.measure[column].ends, random).tolist()
            people += [(row["sex"], row["age_min"], week) for week in weeks]
            expected += [true_decile(week, row["cuts"]) for week in weeks]
        assert rank_table(training.context, rankings, days_table(people, column)).table["decile"].to_list() == expected


def test_train_prints_thirty_accurate_scenarios_and_no_chatter(run):
    scenarios = json.loads(run[1].stdout)["scenarios"]
    assert len({(row["measure"], row["sex"], row["age_min"], row["age_max"]) for row in scenarios}) == 30
    for row in scenarios:
        assert row["accuracy"] >= 0.99 and len(row["cuts"]) == 9
        assert row["methods"]["full"]["widths"] == [7, 64, 128, 64, 10]
        assert all(method["exact"] and method["generated"]["weeks"] == 5000 for method in row["methods"].values())
    ours = ("steps: ", "sleep_min: ", "weight_kg: ", "Training ", "Pruning ", "Wrote ", "The training report")
    assert all(line.lstrip().startswith(ours) for line in run[1].stderr.splitlines()), run[1].stderr


def test_pruned_and_full_networks_give_the_true_decile_of_hard_weeks(thirty):
    assert_ranks_truly(thirty, thirty.rankings, thirty.rankings)
    assert_ranks_truly(thirty, {name: each.full_ranking for name, each in thirty.measures.items()}, ["steps"])


def test_tflite_micro_gives_the_deciles_that_rank_gives(thirty):
    for ranking in (thirty.rankings["steps"], thirty.measures["steps"].full_ranking):
        ranker, scenario = HostRanker(ranking, thirty.context.models), ranking.scenarios[3]
        weeks = hard_weeks(scenario.cuts, ranking.low, ranking.high, np.random.default_rng(2)).astype(np.int32)
        scores = tflite_micro_outputs(
            (thirty.context.models / f"{scenario.model}.tflite").read_bytes(), ranker.inputs(3, weeks)
        )
        assert (scores.argmax(axis=1) + 1).tolist() == ranker.deciles(3, weeks).tolist()


def test_all_thirty_fit_one_lpc11u24_image_at_under_3000_cycles(thirty, tmp_path):
    image = build_image(
        study_program(lock.current(load_study(thirty.context.path)), thirty.context.models, M0), M0, tmp_path
    )
    chip = Machine(image.elf, M0)
    levels = [bytes([level] * 7) for level in range(0, 256, 15)]
    assert max(chip.call(f"hc_peers{index}_infer", days, 10).cycles for index in range(30) for days in levels) <= 3000


def test_a_device_that_is_reset_every_night_agrees_with_rank(thirty):
    steps = np.random.default_rng(3).integers(2000, 15_000, 30).tolist()
    steps[9], steps[18] = 47_184_480, None
    locked, memory, shown = lock.current(load_study(thirty.context.path)), blank_memory(), {}
    with booted(locked, memory, thirty.context.models) as donor:
        donor.enrol(bytes(range(32)), None, (2, 44))
    for day, value in enumerate(steps, day_number(FIRST)):
        with booted(locked, memory, thirty.context.models) as donor:
            feed(donor, day, (600, *(value if column == "steps" else None for column in locked.columns)))
            donor.advance(day + 1)
            if not (outcome := donor.outcome("steps")).reason:
                shown[date_of(outcome.day)] = outcome.value
    ranks = rank_table(thirty.context, thirty.rankings, days_table([("M", 44, steps)])).table
    assert shown == dict(ranks["date", "decile"].rows()) and len(shown) == 10


@pytest.mark.parametrize("full", [False, True])
def test_the_m0_ranks_held_out_people_truly_with_as_many_networks_as_fit(thirty, full, capsys):
    ranking = thirty.measures["steps"].full_ranking if full else thirty.rankings["steps"]
    emitted = emit({"steps": ranking}, thirty.context.models, M0, 25_000)
    assert len(emitted.networks) == (1 if full else 10)
    assert ("Only 1 of 10 networks fit" in capsys.readouterr().err) == full
    chip = Machine(
        link(emitted.files | sources(RUNTIME, "hc_rank.c", "hc_column.c") | {"main.c": ON_CHIP}, M0, ["rank_week"]), M0
    )
    people = thirty.held_out("steps", 5)
    assert len(people) == 50
    for sex, age, days, decile in people["sex", "age", "days", "decile"].rows():
        payload = np.array([*np.rint(np.array(days) * 1000), 1 + (sex == "M"), age], "<i4").tobytes()
        assert chip.call("rank_week", payload, 1).output[0] == decile


def test_the_report_is_one_file_that_shows_cut_points_beside_the_network(thirty):
    page = thirty.report.read_text()
    assert page.count('src="data:image/svg') == page.count("src=") == 3
    assert "Cut points alone" in page and "no differential privacy" in page


def test_other_recipes_and_awkward_cohorts_train_too(tmp_path):
    random = np.random.default_rng(0)
    cohort = synthetic_cohort(600, 10).with_columns(
        swing=pl.Series(np.repeat(random.normal(0, 500_000, 600), 10).clip(-2e6, 2e6)),
        skewed=pl.Series(np.repeat(random.lognormal(0, 2, 600), 10)),
        tied=pl.lit(3.0),
    )
    awkward = {name: {"pooled": True, "range": [-2_000_000, 2_000_000]} for name in ("swing", "skewed", "tied")}
    others = {"steps": {"pooled": True, "recipe": "paper"}, "sleep_min": {"pooled": True, "aggregate": "variability"}}
    training = train_study(rank_study(tmp_path, cohort, **awkward, **others).context())
    rows = {row["measure"]: row for row in training.to_json()["scenarios"]}
    assert all(rows[name]["methods"]["pruned"]["exact"] for name in awkward)
    assert "so skewed or tied" in training.measures["tied"].notes[0]
    assert rows["steps"]["ships"] == "full" and 0.8 < rows["steps"]["accuracy"] < 0.99
    assert rows["sleep_min"]["accuracy"] > 0.9 and rows["sleep_min"]["methods"]["pruned"]["real"]["most_off"] == 1

    # An inexact network never gives way to cut points, since `rank` would then differ from the device.
    rankings = {"paper": training.rankings["steps"], "uneven": training.measures["sleep_min"].full_ranking}
    with pytest.raises(HushcountError, match="do not hold 2"):
        emit(rankings, training.context.models, M0, 25_000)


def test_a_scenario_trained_again_from_its_seed_gives_the_same_model(tmp_path):
    study = rank_study(tmp_path, synthetic_cohort(200, 7), steps={"pooled": True, "compress": False})
    first = train_study(study.context())
    (digest,) = first.rankings["steps"].model_hashes
    (study.models / f"{digest}.tflite").write_bytes(b"damaged")
    second = train_study(study.context())
    assert second.retrained == ("steps",) and second.rankings == first.rankings == {
        name: each.full_ranking for name, each in first.measures.items()
    }


def test_every_real_week_gets_its_true_decile(tmp_path, shared):
    files = {"steps": "nhanes_steps.csv", "sleep_min": "nhanes_sleep.csv"}
    cohorts = {column: shared / "data" / "tidy" / file for column, file in files.items()}
    training = train_study(
        rank_study(tmp_path, None, **{name: {"cohort": str(cohorts[name])} for name in files}).context()
    )
    for (column, path), people in zip(cohorts.items(), (1000, 2719), strict=True):
        weeks = pl.read_csv(path, try_parse_dates=True, schema_overrides={"person": pl.String})
        weeks = weeks.filter(pl.col(column) > 0)
        weeks = weeks.rolling("date", period="7d", group_by="person").agg(column, pl.last("sex", "age"))
        weeks = weeks.filter(pl.col(column).list.len() == 7)
        ranks = rank_table(training.context, training.rankings, path).table
        assert len(ranks) == len(weeks) and ranks["person"].n_unique() == people
        scenarios = training.measures[column].describe(column)
        assert len(scenarios) == 10
        for days, sex, age, decile in weeks.join(ranks, on=["person", "date"])[column, "sex", "age", "decile"].rows():
            (cuts,) = [s["cuts"] for s in scenarios if s["sex"] == sex and s["age_min"] <= age <= (s["age_max"] or 99)]
            assert decile == true_decile(days, cuts)
