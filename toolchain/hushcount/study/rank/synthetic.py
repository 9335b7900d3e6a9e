"""Invented people, for demonstrations and tests. The figures are plausible, but describe nobody."""

from __future__ import annotations

import datetime as dt

import numpy as np
import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.core.units import day_number

FIRST_DAY = dt.date(2026, 1, 5)
MAX_DAYS = 100_000_000
_SATURDAY = 5


def synthetic_cohort(people: int, days: int, seed: int = 0) -> pl.DataFrame:
    """A synthetic readings table of adults with `steps`, `sleep_min` and `weight_kg` on consecutive days."""
    if min(people, days) < 1 or people * days > MAX_DAYS:
        raise HushcountError(f"a synthetic cohort needs at least one person and day, and at most {MAX_DAYS:,} rows")
    random = np.random.default_rng(seed)
    male = random.random((people, 1)) < 0.5
    age = random.integers(18, 76, (people, 1))
    weekend = (np.arange(days) + FIRST_DAY.weekday()) % 7 >= _SATURDAY

    def by_person(spread: float) -> np.ndarray:
        return random.normal(0, spread, (people, 1))

    def by_day(spread: float | np.ndarray) -> np.ndarray:
        return spread * random.standard_normal((people, days), np.float32)

    usual_steps = (8200 + 700 * male - 65 * np.maximum(age - 40, 0)) * np.exp(by_person(0.38))
    steps = usual_steps * np.exp(by_day(0.3 * np.exp(by_person(0.25))) - 0.12 * weekend)
    sleep = 440 - 15 * male - 0.3 * (age - 40) + by_person(42) + by_day(48 * np.exp(by_person(0.3))) + 28 * weekend
    usual_weight = (69 + 15 * male + 0.12 * (np.minimum(age, 60) - 40)) * np.exp(by_person(0.17))
    weight = usual_weight + by_day(0.08).cumsum(axis=1) + by_day(0.3)

    person = np.repeat(np.arange(people, dtype=np.uint32), days)
    about = pl.select(
        person=pl.format("p{}", pl.int_range(1, people + 1)),
        sex=pl.Series(["F", "M"]).gather(male.ravel().astype(np.uint32)),
        age=pl.Series(age.ravel(), dtype=pl.Int16),
    )[person]
    return about.select(
        "person",
        pl.Series("date", np.tile(np.arange(days, dtype=np.int32), people) + day_number(FIRST_DAY)).cast(pl.Date),
        "sex",
        "age",
        pl.Series("steps", np.rint(steps.clip(50, 70_000)).ravel(), pl.Int32),
        pl.Series("sleep_min", np.rint(sleep.clip(60, 960)).ravel(), pl.Int32),
        pl.Series("weight_kg", weight.clip(35, 250).round(1).ravel()),
    )
