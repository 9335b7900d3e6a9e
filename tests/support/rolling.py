"""Trials that people join over months and drop out of, with a planted effect."""

import re

import numpy as np
import polars as pl

from support.studies import START

BASELINE, DAYS, ENROL = 14, 98, 182
ARMS = ["control", "coach", "incentive"]
STUDY = f"""
format = 1
name = "walk"
start = {START}
enrol_days = {ENROL}
days = {DAYS}
epsilon_total = {{total}}
groups = {ARMS}
randomise = true
instructions.coach = "A coach will ring you."
helper.url = "{{helper}}"

[measure.primary]
kind = "mean"
column = "steps"
baseline_days = {BASELINE}
every_days = {DAYS - BASELINE}
slope = 0.75
usual = 8500
range = [-2700, 3700]
epsilon = {{half}}
{{updates}}

[measure.secondary]
kind = "mean"
baseline_days = {BASELINE}
every_days = {DAYS - BASELINE}
outcomes.sleep_min = {{{{slope = 0.75, usual = 400, range = [-66, 66]}}}}
outcomes.resting_hr = {{{{slope = 0.9, usual = 65, range = [-6, 6]}}}}
outcomes.mood = {{{{slope = 0.8, usual = 6, range = [-5, 5]}}}}
epsilon = {{half}}
{{updates}}
"""


def write_trial(folder, total=1, updates=True, helper="https://helper.example"):
    folder.mkdir(parents=True, exist_ok=True)
    keys = {"total": total, "half": total / 2, "updates": "update_days = 7" * updates}
    (folder / "study.toml").write_text(STUDY.format(helper=helper, **keys))
    return folder / "study.toml"


def take_proposal(path, proposal):
    """As a lead does, who pastes its lines over the study file's."""
    text = re.sub(r"^(slope|usual|range|epsilon|outcomes\S+) = .*\n", "", path.read_text(), flags=re.M)
    for section in re.split(r"\n(?=\[)", proposal.toml):
        text = text.replace(section.partition("\n")[0], section)
    path.write_text(text)
    return path


def synthetic_records(people, random):
    """By column: people × days, with NaN for a day that is missing."""

    def column(usual, between, drift, daily):
        level = usual + between * random.standard_normal((people, 1))
        later = 0.25 * (usual - level) + drift * random.standard_normal((people, 1))
        days = level + later * (np.arange(DAYS) >= BASELINE) + daily * random.standard_normal((people, DAYS))
        return np.where(random.random(days.shape) < 0.1, np.nan, days.clip(30).round())

    return {
        "steps": column(8500, 2500, 1300, 1500),
        "sleep_min": column(400, 45, 25, 40),
        "resting_hr": column(65, 7, 2, 2),
    }


def trial_days(records, random, effect, leaving=0.2, poor_walkers_leave=False):
    """The table for `simulate`, with an invented weekly score. Then the records, arms and days of leaving.

    With `poor_walkers_leave`, those who leave the control arm are the ones whose steps fall most.
    """
    people = len(records["steps"])
    mood = (
        6
        + 3 * random.standard_normal((people, 1))
        + 2 * random.standard_normal((people, 1)) * (np.arange(DAYS) >= BASELINE)
    )
    mood = np.where(np.arange(DAYS) % 7, np.nan, (mood + 2 * random.standard_normal(mood.shape)).round())
    arms, joined = random.permutation(people) % len(ARMS), random.integers(ENROL, size=people)
    chance = random.random(people)
    if poor_walkers_leave:
        change = np.nan_to_num(means(records["steps"][:, BASELINE:]) - means(records["steps"][:, :BASELINE]))
        chance = np.where(
            arms, chance, (change + change.std() * random.standard_normal(people)).argsort().argsort() / people
        )
    stays = np.where(chance < leaving, random.integers(BASELINE, DAYS, people), DAYS + 1)
    planted = records["steps"] + effect * (arms == 1)[:, None] * (np.arange(DAYS) >= BASELINE)
    records = records | {"steps": planted, "mood": mood}
    person, day = np.indices((people, DAYS)).reshape(2, -1)
    day_0 = pl.Series(np.datetime64(START) + joined)
    left = pl.select(
        pl.when(pl.Series(stays <= DAYS)).then(pl.Series(np.datetime64(START) + joined + stays))
    ).to_series()
    about = {"joined": day_0.gather(person), "left": left.gather(person), "group": pl.Series(ARMS).gather(arms[person])}
    keys = {"person": person, "date": np.datetime64(START) + joined[person] + day}
    table = pl.DataFrame(keys | about | {name: own.ravel() for name, own in records.items()}, nan_to_null=True)
    return table, records, arms, stays


def means(days):
    return np.ma.masked_invalid(days).mean(axis=1).filled(np.nan)
