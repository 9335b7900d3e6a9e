"""Both emulated boards and many simulated donors report to a real collector, and someone listens on the line."""

import datetime as dt
import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest

from hushcount import boards
from hushcount.cli._demo import post_as_donors
from hushcount.core.lock import GRACE_DAYS
from hushcount.core.member import session, steps
from hushcount.core.member.overview import overview
from hushcount.study.rank.host import rank_table
from hushcount.study.schema import load_study
from hushcount.study.simulate import simulate
from hushcount.study.synthetic import as_table, synthetic_cohort, synthetic_curves, synthetic_values
from support.collector import Collector, relay
from support.donors import join, opened, sync
from support.studies import START, make_lock

DAYS, SIMULATED, SAMPLES = 14, 1500, 24
DEVICES = [*boards.NAMES, *["host"] * 10]
MEASURES = """
[measure.activity]
kind = "rank"
column = "steps"
cohort = "cohort.parquet"
method = "cuts"
age_bands = [18, 50]
every_days = 14
epsilon = 2

[measure.pulse]
kind = "distribution"
column = "heart_rate"
range = [40, 140]
epsilon = 2

[measure.unwell]
kind = "anomaly"
reference = "reference.parquet"
columns = ["temperature", "breathing"]
every_days = 14
epsilon = 2
"""


def population(count):
    """Synthetic. On the last day every fifth person has a fever, the second of them included."""
    rng, day = np.random.default_rng(0), np.tile(np.arange(DAYS), count)
    days = synthetic_cohort(count, DAYS, seed=5).select(
        "person",
        "sex",
        "age",
        "steps",
        time=pl.lit(dt.datetime.combine(START, dt.time())) + pl.duration(days=pl.Series(day)),
        heart_rate=(rng.normal(70, 8, count).repeat(DAYS) + 6 * (day >= 7)).clip(40, 140).round(3),
        group=pl.Series(["north", "south"]).gather(np.arange(count).repeat(DAYS) % 2),
    )
    values = synthetic_values(["normal"] * count, samples=SAMPLES, seed=3)
    values[1::5, :, 1] += 3
    people = days["person"].unique(maintain_order=True)
    curves = as_table(values, date=START + dt.timedelta(DAYS - 1))
    curves = curves.select("time", "temperature", "breathing", person=people.gather(np.arange(count).repeat(SAMPLES)))
    return people, pl.concat([days, curves], how="diagonal")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, hushcount):
    folder = tmp_path_factory.mktemp("study")
    synthetic_cohort(600, 8).write_parquet(folder / "cohort.parquet")
    synthetic_curves(600, samples=SAMPLES)[0].write_parquet(folder / "reference.parquet")
    lock = make_lock(folder, MEASURES, days=DAYS, extra='groups = ["north", "south"]')
    study = load_study(folder / "study.toml")
    people, readings = population(len(DEVICES) + SIMULATED)
    keys, seen, rng = [], {}, np.random.default_rng(1)

    with Collector(study.path) as collector, relay(collector) as line, pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "new_key", lambda: keys.append(rng.bytes(32)) or keys[-1])
        tokens = collector.invite(len(people))
        for board, person in zip(DEVICES, people, strict=False):
            own = readings.filter(person=person)
            join(folder / person, line.url, token=tokens.pop(), board=board, group=own["group"][0])
            sync(folder / person, DAYS, own)
            with opened(folder / person, DAYS + GRACE_DAYS + 1) as donor:
                steps.send(donor)
                seen[person] = overview(donor.record)
        others = readings.filter(~pl.col("person").is_in(list(seen)))
        simulate(study, others, folder / "simulated.parquet", seed=2)
        post_as_donors(collector.url, lock, pl.read_parquet(folder / "simulated.parquet"), tokens)
        estimates = json.loads(hushcount("estimate", study.path, collector.store, "--json").stdout)["estimates"]

    ranks = rank_table(study.context(), {"activity": lock.measures["activity"].ranking}, readings).table
    return {"estimates": estimates, "readings": readings, "ranks": ranks, "seen": seen, "keys": keys, "line": line}


def test_the_estimates_cover_the_truth(finished):
    readings, ranks = finished["readings"], finished["ranks"]
    second_week = pl.col("time") >= START + dt.timedelta(7)
    truths = [
        ranks.filter(date=START + dt.timedelta(DAYS - 1))["decile"].mean(),
        readings.filter(~second_week)["heart_rate"].mean(),
        readings.filter(second_week)["heart_rate"].mean(),
        0.2 + 0.8 * 0.01,  # fevers, and the stated share of false alarms
    ]
    assert [estimate["reports"] for estimate in finished["estimates"]] == [len(DEVICES) + SIMULATED] * 4
    for estimate, truth, widest in zip(finished["estimates"], truths, [1.2, 6, 6, 0.1], strict=True):
        value, low, high = (estimate["mean"][key] for key in ("value", "low", "high"))
        assert high - low < widest
        # One in five studies would have a miss among four 95% intervals, so they are widened to cover together.
        assert value - 1.5 * (value - low) < truth < value + 1.5 * (high - value)


def test_each_wearer_sees_what_rank_gives_and_their_own_alert(finished):
    for position, (person, seen) in enumerate(finished["seen"].items()):
        shown = [(day.date, day.value) for day in seen.days if day.measure == "activity" and day.value]
        assert shown == finished["ranks"].filter(person=person).select("date", "decile").rows()
        assert len(shown) == DAYS - 6
        assert any(day.alert for day in seen.days) or position % 5 != 1
        assert (seen.sent, seen.epsilon_left) == (4, 0)


def test_the_traffic_holds_no_reading_key_rank_sex_or_age(finished):
    """Every byte is accounted for: with the token, the group and the noisy reports blanked, all donors are alike."""
    traffic = b"".join(finished["line"].heard)
    assert len(finished["keys"]) == len(DEVICES)
    assert not any(part in traffic for key in finished["keys"] for part in (key[:4], key[:6].hex().encode()))
    blanked = re.sub(rb'Bearer [0-9a-f]{48}|hushcount-today: \S+|north|south|"report":"[0-9a-f]{4}"', b"_", traffic)
    requests = Counter(re.split(rb"(?=GET /|POST /)", blanked)[1:])
    assert sorted(requests.values()) == [len(DEVICES) * each for each in (1, 1, 2, 2, 3)]
    assert {request.split()[1].split(b"?")[0] for request in requests} == {
        b"/v1/" + each for each in (b"token", b"consent", b"reports", b"lock")
    }

    batches = re.findall(rb'"measure":"activity".*?"report":"(..)00"', traffic)
    true_ranks = [
        [day.value for day in seen.days if day.measure == "activity"][-1] for seen in finished["seen"].values()
    ]
    assert len(batches) == len(DEVICES)
    assert [int(level, 16) + 1 for level in batches] != true_ranks
