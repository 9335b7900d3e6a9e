"""The demo's study, fitted to the table that it is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.units import MILLI
from hushcount.donor.tables.layout import Layout
from hushcount.study.anomaly.synthetic import synthetic_curves
from hushcount.study.builtin import can_train
from hushcount.study.rank.cells import divide
from hushcount.study.rank.cohort import blank_ranking, read_cohort
from hushcount.study.rank.deciles import rank_measures
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.readings import DeviceRows, compact
from hushcount.study.rank.synthetic import synthetic_cohort
from hushcount.study.schema import Study, load_study
from hushcount.study.tables.read import read_table
from hushcount.study.tables.write import write_table

RANK, ALERT, CHANGE = "activity", "unwell", "change"  # the measures
SAMPLES_A_DAY = 24  # of the vital signs
_PEOPLE, _DAYS = 2000, 14
_COHORT = "cohort.parquet"
_STUDY = """\
format = 1
name = "demo"
start = 2027-03-01
days = 56
epsilon_total = 1
groups = ["control", "coached"]

[helper]
url = "{helper}"  # It runs only while the demo does.

# These two have no `epsilon`, so only the wearer sees them.
[measure.activity]
kind = "rank"
column = "{column}"
cohort = "cohort.parquet"
pooled = {pooled}
method = "{method}"

[measure.unwell]
kind = "anomaly"
reference = "reference.parquet"
columns = ["temperature", "breathing"]

[measure.change]
kind = "mean"
column = "{column}"
baseline_days = 28
every_days = 28
epsilon = 1
"""


@dataclass(frozen=True)
class Topic:
    column: str
    noun: str
    unit: str
    question: str
    effect: float  # that is planted


TOPICS = (
    Topic("steps", "steps", "steps a day", "Does coaching raise daily steps?", 1000),
    Topic("sleep_min", "sleep", "minutes a night", "Does coaching lengthen sleep?", 20),
    Topic("weight_kg", "weight", "kg", "Does coaching lower weight?", -1),
)


@dataclass(frozen=True)
class Setting:
    study: Study
    topic: Topic
    days: pl.DataFrame  # the plausible ones, by `person` number, as `value`
    data: Path | None  # the user's table, which `days` then come from
    ranks_own: bool  # whether that table has enough whole weeks to train on

    @property
    def people(self) -> int:
        return self.days["person"].n_unique()


def read_own(data: Path, layout: Layout) -> pl.DataFrame:
    columns = [topic.column for topic in TOPICS]
    try:
        table = read_table(data, [], layout, optional=["sex", "age", *columns])
    except HushcountError as error:
        table = read_table(data, [], layout, optional=columns)  # Any other fault is raised again here.
        notice(f"Sex and age are not used: {error}")
    table = table.select(column for column in table.columns if table[column].is_not_null().any())
    if not set(columns) & set(table.columns):
        raise HushcountError(f"{data} has no {', '.join(columns)}; name one with --column steps=HEADING")
    return table


def plausible_days(table: pl.DataFrame, data: Path | None) -> dict[Topic, pl.DataFrame]:
    """For each topic that has any, as a device would see them."""
    found = {}
    for topic in (topic for topic in TOPICS if topic.column in table.columns):
        rows = DeviceRows.of(*compact(table, topic.column))
        days = HostRanker(blank_ranking(RankOptions(column=topic.column, cohort=Path(_COHORT)))).rank_rows(rows)
        if days.plausible.any():
            people = rows.person[days.row][days.plausible]
            found[topic] = pl.DataFrame({"person": people, "value": days.value[days.plausible] / MILLI})
    if not found:
        raise HushcountError(f"{data} has no plausible day of steps, minutes of sleep or kilograms; check the units")
    return found


def set_up(
    folder: Path, helper: str, table: pl.DataFrame, days: dict[Topic, pl.DataFrame], data: Path | None
) -> Setting:
    """On the first topic that has enough people to rank. If none has, the ranks come from synthetic people."""
    write_table(synthetic_curves(_PEOPLE, samples=SAMPLES_A_DAY)[0], folder / "reference.parquet")
    write_table(table, folder / _COHORT)
    for topic in days:
        for pooled in (False, True) if {"sex", "age"} <= set(table.columns) else (True,):
            if _can_rank(study := _write(folder, helper, topic, pooled)):
                return Setting(study, topic, days[topic], data, ranks_own=data is not None)
    topic = next(iter(days))
    write_table(synthetic_table(), folder / _COHORT)
    return Setting(_write(folder, helper, topic, pooled=False), topic, days[topic], data, ranks_own=False)


def synthetic_table() -> pl.DataFrame:
    return synthetic_cohort(_PEOPLE, _DAYS, seed=1)  # With 0, one network needs a second try, which takes seconds.


def _write(folder: Path, helper: str, topic: Topic, pooled: bool) -> Study:
    method = "network" if can_train() else "cuts"
    text = _STUDY.format(helper=helper, column=topic.column, pooled=str(pooled).lower(), method=method)
    files.write(folder / "study.toml", text)
    return load_study(folder / "study.toml")


def _can_rank(study: Study) -> bool:
    context = study.context()
    options = rank_measures(context)[RANK]
    cohort = read_cohort(context, options)
    try:
        divide(cohort, options, context.seed)
    except HushcountError:
        return False
    return True
