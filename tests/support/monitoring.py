"""Whole monitor studies, many at a time. Wearers are scored once by the device's C, and each study draws from them."""

from random import Random

import numpy as np
import polars as pl

from hushcount import api
from hushcount.core.privacy.mechanisms import COIN_SIDES
from hushcount.study.estimate.answers import answers
from hushcount.study.estimate.tallying import Tally
from hushcount.study.privacy import counting
from support.donating import lock_for
from support.shares import HELPER, counters

WEEKS, REGIONS = 14, ["north", "east", "south", "west"]
_MEASURE = {"kind": "departure", "false_alarms": 0.05, "min_days": 3}
_NO_DATA = 2


def monitor(two_servers):
    """As `init --template monitor` writes it. With two servers everyone reports each week."""
    keys = {"groups": REGIONS, "epsilon_total": 8, "helper": HELPER if two_servers else None}
    return lock_for(_MEASURE | {"epsilon": 0.615 if two_servers else 2}, WEEKS, **keys)


def steady(people, unsteadiness, random):
    """Synthetic resting rates and steps, people × days × 2. At 1 they vary as much as a device first assumes."""
    noise = unsteadiness * random.standard_normal((2, people, 7 * WEEKS))
    return np.stack([66 + 5 * noise[0], (100 + 20 * noise[1]) ** 2], axis=2)


def resampled(table, people, run, random):
    """The same from real people. Each wearer is one of them, in runs of so many days that start at random."""
    own = table.sort("person", "date").filter(pl.col("steps").count().over("person") >= 28).partition_by("person")
    records = [each.select("resting_hr", "steps").to_numpy().astype(float) for each in own]
    days = (random.integers(10**6, size=(people, 7 * WEEKS // run, 1)) + np.arange(run)).reshape(people, -1)
    chosen = random.integers(len(records), size=people)
    return np.array([records[at].take(its, axis=0, mode="wrap") for at, its in zip(chosen, days, strict=True)])


def weekly_flags(readings, ill_week=None):
    """People × weeks. An illness adds 8 beats a minute and takes away 60% of the steps."""
    if ill_week:
        readings = readings.copy()
        ill = readings[:, 7 * ill_week : 7 * ill_week + 7]
        ill[:] = ill * [1, 0.4] + [8, 0]
    person, day = np.indices(readings.shape[:2]).reshape(2, -1)
    table = pl.DataFrame({"person": person, "date": np.datetime64("2027-03-01") + day})
    table = table.hstack(pl.DataFrame(readings.reshape(-1, 2), ["resting_hr", "steps"]).fill_nan(None))
    alerts = api.departures(table, false_alarms=_MEASURE["false_alarms"]).table["anomaly"].fill_null(-1)
    alerts = alerts.to_numpy().reshape(-1, WEEKS, 7)
    return np.where((alerts >= 0).sum(axis=2) < _MEASURE["min_days"], _NO_DATA, alerts.max(axis=2)).astype(np.int8)


def share(flags):
    return np.mean(flags[flags != _NO_DATA])


def study(lock, donors, well, random, ill=None, share_ill=0):
    """In the east, `share_ill` of the donors have the weeks in `ill`."""
    mechanism, turns, noise = lock.releases["x"].mechanism, lock.turns["x"], Random(int(random.integers(1 << 62)))
    counts = {("x", week): np.zeros((len(REGIONS) + 1, mechanism.counters), np.int64) for week in turns.periods}
    for row, region in enumerate(REGIONS):
        people = random.integers(len(well), size=donors // len(REGIONS))
        flags, phases = well[people], random.integers(COIN_SIDES, size=len(people))
        if region == "east" and share_ill:
            sick = random.random(len(people)) < share_ill
            flags[sick] = ill[people[sick]]
        for week in turns.periods:
            sent = flags[turns.taken(phases, range(week, week + 1)) > 0, week]
            if lock.shared:
                counts["x", week][row] = counters(mechanism, np.where(sent == _NO_DATA, -1, sent), noise, random)
            else:
                counts["x", week][row] = random.multinomial(
                    np.bincount(sent, minlength=3), counting.channel(mechanism)
                ).sum(0)
    return api.estimate(lock, Tally(lock, counts))


def claims_a_change(results):
    return any("Since" in each and "beyond chance" in each for each in answers(results))


def promised(lock, donors, well):
    return api.plan(lock, donors, with_data=np.mean(well[:, 1:] != _NO_DATA)).measures[0].alarm_size


def rise_found(lock, donors, well, ill, week, size, random):
    """What the alarm says of an outbreak that raises the east's share by `size`, or None if there is no alarm."""
    results = study(lock, donors, well, random, ill, size / (share(ill[:, week]) - share(well[:, week])))
    alarms = {(each.group, each.start): each.excess.value for each in results.alarms}
    return alarms.get(("east", lock.calendar.start("x", week)))
