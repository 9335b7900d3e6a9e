"""Rank studies and tables for tests, and the true deciles, worked out in exact arithmetic."""

import datetime as dt
import json
from fractions import Fraction

import polars as pl

from hushcount.study.schema import load_study

FIRST = dt.date(2027, 3, 1)


def rank_study(folder, cohort, name="study", top="", **measures):
    """Write a study whose measures are given as dictionaries of keys. A data frame is saved as their cohort."""
    folder.mkdir(parents=True, exist_ok=True)
    if cohort is not None:
        cohort.write_parquet(folder / "cohort.parquet")
    text = f"format = 1\nname = {json.dumps(name)}\n{top}\n"
    for measure, keys in measures.items():
        keys = {"kind": "rank", "column": measure, "cohort": "cohort.parquet"} | keys
        text += f"[measure.{json.dumps(measure)}]\n" + "".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys)
    (folder / "study.toml").write_text(text)
    return load_study(folder / "study.toml")


def days_table(people, column="steps"):
    """`people` holds a sex, an age and a list of daily values for each. None is a day with no row."""
    rows = [
        (f"p{index}", FIRST + dt.timedelta(day), sex, age, float(value))
        for index, (sex, age, values) in enumerate(people)
        for day, value in enumerate(values)
        if value is not None
    ]
    schema = {"person": pl.String, "date": pl.Date, "sex": pl.String, "age": pl.Float64, column: pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def true_decile(days, cuts):
    """One more than the number of cuts strictly below the mean."""
    mean = sum(Fraction(str(day)) for day in days) / len(days)
    return 1 + sum(Fraction(str(cut)) < mean for cut in cuts)
