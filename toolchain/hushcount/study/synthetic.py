"""Tables of invented people, for demonstrations, benchmarks and tests. They are plausible, but describe nobody."""

import datetime as dt
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number

FIRST_DAY = dt.date(2026, 1, 5)
MAX_DAYS = 100_000_000
_SATURDAY = 5
SENSORS = ("heart_rate", "temperature", "spo2", "breathing")
ANOMALIES = ("level", "shift", "amplitude")  # as in a fever; a peak 8 hours late; a swing 2.5 times as wide
_LEVEL, _BETWEEN_PEOPLE = np.array([72, 36.6, 97, 15]), np.array([7, 0.2, 0.9, 1.6])
_SWING, _NOISE = np.array([10, 0.4, 0.5, 1.5]), np.array([4, 0.1, 0.6, 1])
_FEVER = np.array([15, 1.2, -1, 3])
_MEMORY = 0.8  # of the noise, from one sample to the next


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


def synthetic_values(
    kinds: Sequence[str] | NDArray[np.str_], *, night_share: float = 0.0, samples: int = 96, seed: int = 0
) -> NDArray[np.float64]:
    """People × samples × sensors. Each person's kind is "normal" or one of `ANOMALIES`."""
    random = np.random.default_rng(seed)
    kind, people = np.asarray(kinds)[:, None, None], len(kinds)
    level = _LEVEL + _BETWEEN_PEOPLE * random.standard_normal((people, 1, 4)) + _FEVER * (kind == "level")
    swing = _SWING * np.exp(0.2 * random.standard_normal((people, 1, 4))) * np.where(kind == "amplitude", 2.5, 1)
    at_night = random.random((people, 1, 1)) < night_share
    peak = 15 + random.standard_normal((people, 1, 1)) + 8 * (kind == "shift") - 8 * at_night
    noise = random.standard_normal((people, samples, 4))
    for sample in range(1, samples):
        noise[:, sample] = _MEMORY * noise[:, sample - 1] + np.sqrt(1 - _MEMORY**2) * noise[:, sample]
    hours = np.arange(samples)[:, None] * 24 / samples
    return (level + swing * np.cos((hours - peak) * np.pi / 12) + _NOISE * noise).round(3)


def as_table(
    values: NDArray[np.float64], sensors: Sequence[str] = SENSORS, date: dt.date = dt.date(2027, 3, 1)
) -> pl.DataFrame:
    """A readings table of people × samples × sensors, spread evenly over one day. NaN is a gap."""
    people, samples, _ = values.shape
    names = pl.select(pl.format("p{}", pl.int_range(people).cast(pl.String).str.zfill(len(str(people))))).to_series()
    times = np.datetime64(date, "us") + np.arange(samples) * np.timedelta64(86_400 // samples, "s")
    columns = {name: values[:, :, position].ravel() for position, name in enumerate(sensors)}
    keys = {"person": names.gather(np.repeat(np.arange(people), samples)), "time": np.tile(times, people)}
    return pl.DataFrame(keys | columns, nan_to_null=True)


def synthetic_curves(
    people: int,
    *,
    anomalous_share: float = 0.0,
    night_share: float = 0.0,
    samples: int = 96,
    date: dt.date = dt.date(2027, 3, 1),
    seed: int = 0,
) -> tuple[pl.DataFrame, list[str]]:
    """A readings table of one day, and each person's kind. The anomalous people come last."""
    anomalous = round(people * anomalous_share)
    kinds = ["normal"] * (people - anomalous) + [ANOMALIES[each % len(ANOMALIES)] for each in range(anomalous)]
    values = synthetic_values(kinds, night_share=night_share, samples=samples, seed=seed)
    return as_table(values, date=date), kinds
