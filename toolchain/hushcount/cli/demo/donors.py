"""The trial's invented donors, and what their readings would show with no privacy."""

from __future__ import annotations

import datetime as dt

import numpy as np
import polars as pl

from hushcount.cli.demo.study import ALERT, CHANGE, SAMPLES_A_DAY, Setting
from hushcount.core.columns import column
from hushcount.core.lock import Lock
from hushcount.study.estimate.ratio import Interval, Z
from hushcount.study.synthetic import as_table, synthetic_values


def own_change_sd(setting: Setting) -> float:
    """People change from month to month whatever their arm, which a draw from the same days would not show."""
    change = column(setting.topic.column).change
    assert change is not None
    return change[1]


def _baseline_days(lock: Lock) -> int:
    return lock.releases[CHANGE].baseline_days or 0


def invent_days(setting: Setting, lock: Lock, donors: int, seed: int | None = None) -> pl.DataFrame:
    """Each donor's days are drawn at random from one person's. Every second donor is coached.

    Each run has new donors, since one fixed sample could be unlucky in every run on someone's table.
    """
    assert lock.start is not None and lock.days is not None
    random, topic = np.random.default_rng(seed), setting.topic
    _, firsts, counts = np.unique(setting.days["person"].to_numpy(), return_index=True, return_counts=True)
    people = random.integers(len(firsts), size=(donors, 1))
    drawn = firsts[people] + random.integers(counts[people], size=(donors, lock.days))
    later, coached = np.arange(lock.days) >= _baseline_days(lock), np.arange(donors)[:, None] % 2
    values = setting.days["value"].to_numpy()[drawn] + later * random.normal(0, own_change_sd(setting), (donors, 1))
    plausible, room = column(topic.column).plausible, abs(topic.effect)  # so that the effect is planted whole
    assert plausible is not None
    values[:, later] = values[:, later].clip(plausible[0] + room, plausible[1] - room)
    values += topic.effect * later * coached
    donor, day = np.indices(values.shape).reshape(2, -1)
    return pl.DataFrame(
        {
            "person": donor,
            "date": np.datetime64(lock.start) + day,
            "group": pl.Series(lock.groups).gather(donor % 2),
            topic.column: values.ravel().round(1),
        }
    )


def with_vital_signs(days: pl.DataFrame, lock: Lock, feverish: bool) -> pl.DataFrame:
    """One donor's days, and synthetic temperature and breathing for the last of them."""
    values = synthetic_values(["level" if feverish else "normal"], samples=SAMPLES_A_DAY, seed=1)
    last: dt.date = days["date"][-1]
    curves = as_table(values, date=last).select("time", *lock.measures[ALERT].columns)
    timed = days.select(pl.exclude("person", "date", "group"), time=pl.col("date").cast(pl.Datetime("us")))
    return pl.concat([timed, curves], how="diagonal").with_columns(person=pl.lit("me"))


def without_privacy(days: pl.DataFrame, lock: Lock) -> Interval:
    """The coached arm's mean change less the control arm's."""
    value, day = pl.col(lock.measures[CHANGE].columns[0]), (pl.col("date") - lock.start).dt.total_days()
    later = day >= _baseline_days(lock)
    changes = days.group_by("group", "person").agg(change=value.filter(later).mean() - value.filter(~later).mean())
    control, coached = (changes.filter(group=group)["change"].to_numpy() for group in lock.groups)
    difference = float(coached.mean() - control.mean())
    margin = Z * float(sum(arm.var(ddof=1) / len(arm) for arm in (control, coached))) ** 0.5
    return Interval(difference, difference - margin, difference + margin)
