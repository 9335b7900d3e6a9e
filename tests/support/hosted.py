"""Locks that use every kind, mechanism and form of network, and a donor's weeks on a device."""

import numpy as np

from hushcount.base.models import store_model
from hushcount.core.calendar import day_number
from hushcount.core.device import MISSING, Donor
from hushcount.core.kinds.ranking import Ranking, Scenario
from hushcount.study.typical import invented
from support.models import Chain, random_mlp
from support.studies import drain, make_lock

TWO_SERVERS = """
[helper]
url = "https://helper.example"
local_epsilon = 6

[measure.walk]
kind = "mean"
column = "steps"
by_age = [18, 50]
epsilon = 1

[measure.fit]
kind = "association"
column = "steps"
by = "resting_hr"
epsilon = 1

[measure.ill]
kind = "departure"
mechanism = "grr"
epsilon = 1
"""


def two_servers(folder):
    return make_lock(folder, TWO_SERVERS, days=56, total=200)


def with_networks(lock, models):
    """Its rank `activity` gets a network of another shape for each ten years of age, and cut points for the oldest."""
    # Factors over 1/2, which the vector kernels cannot take.
    coarse = Chain([1, 7], 1, 0).dense(np.eye(10, 7, dtype=int), 0.75, None, 1, 0).tflite()
    shapes = [64, 128, 64], [4, 4, 6], [1], [17, 49], [1025]
    stored = [store_model(models, model) for model in (*(random_mlp([7, *s, 10], 1) for s in shapes), coarse)]
    scenarios = [
        Scenario(sex="F", age_min=10 * n, age_max=10 * n + 9, cuts=range(10**6, 10**7, 10**6), step=80_000, model=model)
        for n, model in enumerate([*stored, None])
    ]
    ranking = Ranking(low=0, high=10**8, bins=10, adds_up=True, inputs="plain", scenarios=scenarios)
    activity = lock.measures["activity"].model_copy(update={"ranking": ranking})
    return lock.changed(measures=lock.measures | {"activity": activity})


def wear(link, lock, days, age=35):
    """Synthetic readings with gaps and wild values. Yields each day's outcomes and reports."""
    random, donor, rows = np.random.default_rng(age), Donor(link, lock), []
    for kind in map(invented, lock.measures.values()):
        (values,) = kind.days(1, days, random)
        rows.append((kind, kind.readings(values[None], random)))
    fixed = random.integers(0, 9000, len(lock.columns)).tolist()
    assert donor.enrol(random.bytes(32), None, (1, age), fixed).ok
    start = day_number(lock.start)
    for day in range(days):
        donor.advance(start + day)
        minutes = np.concatenate([kind.minutes for kind, _ in rows]).astype(np.uint16)
        values, first = np.full((len(minutes), len(lock.columns)), MISSING, np.int32), 0
        for kind, readings in rows:
            own = slice(first, first := first + len(kind.minutes))
            for column, each in zip(kind.measure.columns, readings, strict=True):
                values[own, lock.columns.index(column)] = each[0, day]
        spoiled = random.random(values.shape) < 0.02
        values[spoiled] = random.choice([MISSING, 2**31 - 1, -1], np.count_nonzero(spoiled))
        order = np.argsort(minutes, kind="stable")
        donor.add_readings(np.column_stack([minutes, values])[order])
        reports = drain(donor, start + day + 1)
        yield [donor.outcome(name) for name in lock.measures], reports
