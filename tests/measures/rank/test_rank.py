"""`rank` on tables, and what a donor's side accepts from a study."""

import datetime as dt

import polars as pl
import pytest
from pydantic import ValidationError

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.models import store_model
from hushcount.core.kinds.ranking import Ranking
from hushcount.device.codegen.rankers import emit
from hushcount.study.rank.host import rank_table
from hushcount.study.rank.training import train_study
from hushcount.study.synthetic import synthetic_cohort
from support.models import random_mlp
from support.ranks import FIRST, days_table, rank_study, true_decile

SCENARIO = {"sex": "F", "age_min": 18, "age_max": 30, "cuts": [1, 2]}
RANKING = {"low": 0, "high": 10, "bins": 3, "adds_up": True, "scenarios": [SCENARIO]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    keys = {"method": "cuts", "age_bands": [18]}
    return train_study(
        rank_study(tmp_path_factory.mktemp("cuts"), synthetic_cohort(300, 7), steps=keys, weight_kg=keys).context()
    )


def ranks(trained, table):
    return rank_table(trained.context, trained.rankings, table)


def test_every_week_of_a_large_table_gets_its_true_decile(trained):
    table = synthetic_cohort(2500, 20, seed=5)
    cuts = {(row["measure"], row["sex"]): row["cuts"] for row in trained.to_json()["scenarios"]}
    found = ranks(trained, table).table
    for column in ("steps", "weight_kg"):
        weeks = table.with_columns(mean=pl.col(column).rolling_mean(7).over("person")).drop_nulls("mean")
        expected = [1 + sum(cut < mean for cut in cuts[column, sex]) for sex, mean in weeks["sex", "mean"].rows()]
        assert found.filter(measure=column).drop("measure").rows() == list(
            zip(*weeks["person", "date"], expected, strict=True)
        )


def test_the_command_counts_weeks_with_no_rank_by_reason(trained, hushcount, tmp_path):
    week = [7000, 9000, 500, 40_000, 3000, 8000, 6000]
    people = [("F", 30, week), ("F", 30, [*week[:6], 47_184_480]), ("M", 9, week), (None, 30, week[:2])]
    days_table(people).write_csv(tmp_path / "days.csv")
    result = hushcount("rank", trained.context.path, tmp_path / "days.csv")
    decile = true_decile(week, trained.to_json()["scenarios"][0]["cuts"])
    assert result.stdout == f"person,date,measure,decile\np0,2027-03-07,steps,{decile}\n"
    for words in ("12 weeks: incomplete", "1 week: impossible", "9 weeks: no scenario", "no column 'weight_kg'"):
        assert words in result.stderr
    refusal = hushcount("rank", trained.context.path, tmp_path / "days.csv", "-o", tmp_path / "days.csv", refused=True)
    assert "name another file" in refusal.stderr


def test_order_repeats_and_blank_sex_cells_change_no_rank(trained):
    table = synthetic_cohort(30, 9, seed=6).drop("weight_kg")
    first_only = pl.when(pl.col("person").is_first_distinct()).then(pl.col("sex", "age"))
    messy = pl.concat([table.with_columns(first_only), table[:40]]).sample(fraction=1, shuffle=True, seed=0)
    found = ranks(trained, messy)
    assert found.table.sort("person", "date").equals(ranks(trained, table).table.sort("person", "date"))
    assert any("40 rows that repeat" in note for note in found.notes)


def test_two_values_for_one_date_add_up_with_a_notice(trained):
    found = ranks(trained, pl.concat([days_table([("F", 30, [steps] * 7)]) for steps in (4000, 5600)]))
    assert found.table.equals(ranks(trained, days_table([("F", 30, [9600] * 7)])).table)
    assert "7 rows give another value for the same person and date, and were added" in found.notes[0]


def test_equal_hours_of_steps_add_up_to_their_day(trained):
    start = dt.datetime.combine(FIRST, dt.time())
    times = [start + dt.timedelta(hours=hour) for hour in range(7 * 24)]
    hourly = pl.DataFrame({"person": "p0", "time": times, "sex": "F", "age": 30, "steps": 400})
    assert ranks(trained, hourly).table.equals(ranks(trained, days_table([("F", 30, [9600] * 7)])).table)


@pytest.mark.parametrize("age", [-1, 131, 286, 1e12, None])
def test_an_impossible_age_gets_no_rank(trained, age):
    found = ranks(trained, days_table([("F", age, [9000] * 7)]))
    assert found.table.is_empty() and found.unranked == {"steps": {"no scenario for this sex and age": 7}}


@pytest.mark.parametrize(
    "change",
    [
        {"bins": 21},
        {"low": 10},
        {"high": 2**31},
        {"inputs": "carried; evil()"},
        {"scenarios": [SCENARIO, SCENARIO | {"age_min": 30, "age_max": None}]},
        *(
            {"scenarios": [SCENARIO | change]}
            for change in (
                {"cuts": [1]},
                {"cuts": [2, 1]},
                {"step": 0},
                {"step": 2**24},
                {"origin": "0}; evil()"},
                {"age_max": 300},
                {"sex": None},
                {"model": "../../secret"},
                {"model": "a" * 64 + "\n"},
            )
        ),
    ],
)
def test_a_ranking_that_could_mislead_the_c_is_refused(change):
    Ranking.model_validate(RANKING)
    with pytest.raises(ValidationError):
        Ranking.model_validate(RANKING | change)


def test_only_the_named_model_of_the_right_shape_is_compiled(tmp_path):
    def emitted(digest, budget=None):
        ranking = Ranking.model_validate(RANKING).with_models([digest])
        return emit({"key": ranking}, tmp_path, boards.board("lpc11u24"), budget)

    digest = store_model(tmp_path, random_mlp((7, 16, 3)))
    assert list(emitted(digest).networks) == [digest]
    with pytest.raises(HushcountError, match="choose fewer `scenarios`"):
        emitted(digest, 100)
    with pytest.raises(HushcountError, match="not 7 days to 3 bins"):
        emitted(store_model(tmp_path, random_mlp((7, 16, 40))))
    with pytest.raises(HushcountError, match="is missing"):
        emitted("0" * 64)
    (tmp_path / f"{digest}.tflite").write_bytes(random_mlp((7, 16, 3), seed=1))
    with pytest.raises(HushcountError, match="not the model that the lock names"):
        emitted(digest)
