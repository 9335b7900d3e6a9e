"""Days against a wearer's own normal."""

import datetime as dt
import io

import numpy as np
import polars as pl
import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.study.audit import audit
from support.illness import WELL, caught, cost_on_the_m0, lifesnaps, mayer
from support.studies import DAY0, START, booted, drain, enrol, feed, make_lock

DAYS = np.arange(140)


def people(count=40, rate=0.0, steps=1.0, seed=0):
    """Synthetic. `rate` is added to each day's, and `steps` multiplies."""
    random, shape = np.random.default_rng(seed), (count, len(DAYS))
    return pl.DataFrame(
        {
            "person": np.arange(count).repeat(len(DAYS)).astype(str),
            "date": np.tile(np.datetime64(START) + DAYS, count),
            "resting_hr": (random.uniform(50, 80, (count, 1)) + random.normal(0, 2, shape) + rate).round(1).ravel(),
            "steps": (random.uniform(4000, 14000, (count, 1)) * random.gamma(12, 1 / 12, shape) * steps)
            .round()
            .ravel(),
        }
    )


def alerts(table):
    """The share of people, by day."""
    return api.departures(table).table.group_by("date").agg(pl.col("anomaly").mean()).sort("date")["anomaly"].to_numpy()


def test_an_illness_does_not_become_the_new_normal_or_hide_the_next():
    ill = ((DAYS >= 60) & (DAYS < 74)) | ((DAYS >= 110) & (DAYS < 117))
    found = alerts(people(rate=8 * ill, steps=1 - 0.65 * ill))
    assert np.isnan(found[:7]).all() and found[7:60].mean() < 0.02
    assert found[62:74].min() > 0.8 and found[112:117].min() > 0.8 and found[78:110].mean() < 0.01


@pytest.mark.parametrize(
    "change",
    [{"steps": np.where(DAYS % 7 >= 5, 0.4, 1)}, {"rate": DAYS / 25, "steps": 1 - DAYS / 600}],
    ids=["weekends", "drift"],
)
def test_weekends_and_slow_drift_raise_few_alerts(change):
    assert alerts(people(**change))[28:].mean() < 0.02


def test_gaps_unworn_days_and_order_change_nothing_but_their_own_days():
    table = people(3)
    absent = (pl.col("date") - START).dt.total_days() % 5 == 0
    unworn = table.with_columns(
        steps=pl.when(absent).then(0).otherwise("steps"), resting_hr=pl.when(~absent).then("resting_hr")
    )
    expected = api.departures(table.filter(~absent)).table
    untidy = pl.concat([unworn, unworn.head(50)]).sample(fraction=1, shuffle=True, seed=0)
    assert api.departures(untidy).table.filter(~absent).sort("person", "date").equals(expected)
    early = pl.col("date") < START + dt.timedelta(50)
    assert api.departures(table.filter(~absent, early)).table.equals(expected.filter(early))


def test_the_device_gives_the_commands_scores_and_releases_the_flag(tmp_path, hushcount):
    lock = make_lock(tmp_path, '[measure.d]\nkind = "departure"\nepsilon = 30\n', days=35, total=120)
    table = people(1, rate=9 * (DAYS == 24), steps=1 - 0.9 * np.isin(DAYS, [23, 24])).head(35)
    table.with_columns(person=pl.lit("<b>$x$")).write_csv(tmp_path / "days.csv")
    printed = hushcount("anomalies", "days.csv", "--own", "--html", "own.html", cwd=tmp_path).stdout
    assert printed == hushcount("anomalies", "days.csv", "--own", "--study", "study.toml", cwd=tmp_path).stdout
    assert printed.startswith("person,date,score,anomaly\n")
    page = (tmp_path / "own.html").read_text()
    assert "steps down" in page and "<b>$x$" not in page and "not a diagnosis" in page

    scores = []
    with booted(lock) as donor:
        enrol(donor)
        for day, row in enumerate(table.select("resting_hr", "steps").rows()):
            feed(donor, DAY0 + day, (0, *row))
            donor.advance(DAY0 + day + 1)
            scores.append(None if (outcome := donor.outcome("d")).reason else outcome.value / 1000)
        assert [(each.period, each.payload[0]) for each in drain(donor, DAY0 + 35)] == [(1, 0), (2, 0), (3, 1), (4, 0)]
    assert scores == pl.read_csv(io.StringIO(printed))["score"].to_list()
    assert all(finding.holds for finding in audit(lock, tmp_path, samples=10_000))


def test_a_column_of_ones_own_needs_its_sign_and_survives_any_reading(tmp_path):
    measure = '[measure.d]\nkind = "departure"\ncolumns = ["skin"]\n'
    with pytest.raises(HushcountError, match="say how illness moves 'skin'"):
        make_lock(tmp_path, measure)
    with booted(make_lock(tmp_path, measure + "signs = {skin = 0.3}")) as donor:
        enrol(donor)
        alerted = []
        for day, value in enumerate([33] * 60 + [35, 35, -2e6, 2e6, 2e6, 2e6] + [33] * 10):
            feed(donor, DAY0 + day, (0, value))
            donor.advance(DAY0 + day + 1)
            alerted.append(donor.outcome("d").alert)
    assert not any(alerted[:60]) and alerted[61] and not alerted[62] and alerted[65] and not alerted[-1]


def test_real_cases_are_caught_at_the_stated_rate_of_false_alarms(shared):
    found, cases = caught(api.departures(mayer(shared)).table)
    assert cases == 39 and found / cases >= 0.45
    for rate in 0.01, 0.02, 0.05:
        for table, well in (mayer(shared), WELL), (lifesnaps(shared), True):
            assert rate / 2 < api.departures(table, false_alarms=rate).table.filter(well)["anomaly"].mean() < 2 * rate


def test_it_fits_its_room_on_the_m0():
    flash, state, cycles = cost_on_the_m0()
    assert flash <= 1500 and state <= 400 and cycles <= 10_000
