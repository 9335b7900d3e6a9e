import datetime as dt
import zlib

import numpy as np
import polars as pl
import pytest

from hushcount.api import estimate
from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.kinds.ranking import Ranking, Scenario
from hushcount.study import locking as locks
from hushcount.study.schema import load_study
from hushcount.study.simulate import simulate
from support.studies import DAY0, PULSE, START, booted, drain, enrol, feed, lock_with, write_study

# At ε = 30 a report is the truth.
PLAIN = """
[measure.mean]
kind = "distribution"
column = "x"
range = [0, 200]
epsilon = 30

[measure.last]
kind = "counts"
column = "x"
range = [0, 200]
epsilon = 30

[measure.first]
kind = "counts"
column = "x"
range = [0, 200]
fixed = true
epsilon = 30
rappor = {p = 0, q = 1}
"""


def crowd(readings, people=20, **columns):
    """People who all have these readings, by day of the study."""
    rows = [(f"p{person}", START + dt.timedelta(day), value) for person in range(people) for day, value in readings]
    return pl.DataFrame(rows, ["person", "date", "x"], orient="row").with_columns(**columns)


def run(folder, table, measures=PLAIN, seed=0, **options):
    study = load_study(write_study(folder, measures, **{"total": 1000, "days": 24} | options))
    result = simulate(study, table, folder / "reports.parquet", seed=seed)
    return result, pl.read_parquet(folder / "reports.parquet"), study


def test_a_periods_value_follows_the_rules(tmp_path):
    readings = [(6, 90.0), (0, 50.0), (3, None), (14, 300.0), (15, 180.0), (22, 1.0), (-1, 7.0), (24, 7.0)]
    absent = crowd([(40, 1.0)], 5).with_columns(pl.col("person") + "late")
    result, reports, study = run(tmp_path, pl.concat([crowd(readings), absent]))
    assert (result.donors, result.reports, result.rows_outside) == (25, 25 * 12, 45)
    by_measure = estimate(study, reports).by_measure
    modes = {name: [e.mean and e.shares.argmax() for e in periods] for name, periods in by_measure.items()}
    assert modes == {"mean": [70, None, 200, 1], "last": [90, None, 180, 1], "first": [50] * 4}
    assert by_measure["mean"][0].mean.value == pytest.approx(70)
    assert by_measure["mean"][0].with_data.value == pytest.approx(0.8)


def test_reports_are_those_of_the_serial_firmware_with_the_same_key(tmp_path, monkeypatch):
    key = np.arange(1, 9, dtype="<u4")
    monkeypatch.setattr("hushcount.study.simulate.new_keys", lambda count, random: np.tile(key, (count, 1)))
    daily = PULSE.replace("heart_rate", "x").replace("every_days = 7", "every_days = 1")
    readings = [(day, 60.0 + day) for day in (0, 1, 5, 39)]  # The gap overfills the device's queue.
    _, reports, study = run(tmp_path, crowd(readings, 1), daily, days=60, total=70)
    with booted(locks.current(study)) as donor:
        enrol(donor, key.tobytes())
        sent = []
        for day, value in readings:
            sent += drain(donor, DAY0 + day)
            feed(donor, DAY0 + day, (0, value))
        sent += drain(donor, DAY0 + 60)
    assert len(sent) == 35
    assert reports.select("period", "report").rows() == [(report.period, report.payload) for report in sent]


def test_the_quick_checksum_is_crc32():
    c, content = native.library(), np.random.default_rng(0).bytes(300)
    tables = C.new("crc_tables")
    c.quick_crc_start(tables)
    found = [c.hc_crc32(7, content, size) for size in range(300)]
    c.quick_crc_stop()
    assert found == [zlib.crc32(content[:size], 7) for size in range(300)]


def test_a_small_budget_thins_every_period_alike_and_is_never_passed(tmp_path):
    study = load_study(write_study(tmp_path, days=84, total=8))
    simulate(study, None, tmp_path / "reports.parquet", donors=6000, seed=1)
    reports = pl.read_parquet(tmp_path / "reports.parquet")
    assert reports["donor"].value_counts()["count"].max() == 4
    assert reports["period"].value_counts()["count"].to_list() == pytest.approx([2000] * 12, abs=150)


def test_neither_pseudonyms_nor_order_tell_who_is_who(tmp_path):
    table = crowd([(0, 0.0)], 200).with_columns(x=pl.int_range(200).cast(pl.Float64))
    _, reports, _ = run(tmp_path, table, seed=None)
    _, again, _ = run(tmp_path, table, seed=None)
    first = reports.filter(measure="last", period=0)
    positions = first["report"].bin.reinterpret(dtype=pl.UInt16).to_numpy()
    by_name = np.argsort(np.argsort(table["person"].to_list()))[positions]
    assert sorted(positions) == list(range(200)) and first["donor"].is_sorted()
    assert all(abs(np.corrcoef(known, range(200))[0, 1]) < 0.4 for known in (positions, by_name))
    assert not set(reports["donor"]) & set(again["donor"])


def test_a_seed_repeats_a_run_whatever_the_rows_order_and_readings_change_only_the_bytes(tmp_path):
    measure, table = PULSE.replace("heart_rate", "x"), crowd([(0, 60.0), (8, 70.0)])
    reports = run(tmp_path, table, measure, total=4)[1]
    assert reports.equals(run(tmp_path, table.reverse(), measure, total=4)[1])
    fewer_rows = run(tmp_path, crowd([(20, 150.0)]), measure, total=4)[1]
    assert reports.drop("report").equals(fewer_rows.drop("report"))
    others = run(tmp_path, table.with_columns(pl.col("person") + "b"), measure, total=4)[1]
    assert not set(reports["donor"]) & set(others["donor"])


def test_a_rank_uses_the_tables_sex_and_age_and_groups_are_as_declared(tmp_path):
    measure = '[measure.r]\nkind = "rank"\ncolumn = "x"\nrange = [0, 100]\nbins = 3\ncohort = "none"\nepsilon = 30'
    study = load_study(write_study(tmp_path, measure, days=7, total=30, extra='groups = ["A", "B", "C"]'))
    scenarios = (Scenario(sex="F", age_min=18, cuts=(1000, 2000)), Scenario(sex="M", age_min=18, cuts=(8000, 9000)))
    lock_with(study, {"r": Ranking(low=0, high=100_000, bins=3, adds_up=False, scenarios=scenarios)})
    week = crowd([(day, 5.0) for day in range(7)])
    table = pl.concat(
        week.with_columns(pl.col("person") + group, sex=pl.lit(sex), age=age, group=pl.lit(group))
        for group, sex, age in (("a", "F", 30), ("B", "M", 30), ("C", "M", 12))
    )
    simulate(study, table, tmp_path / "reports.parquet")
    by_group = estimate(study, tmp_path / "reports.parquet").by_group
    assert [(e.group, e.mean and round(e.mean.value)) for e in by_group] == [("A", 3), ("B", 1), ("C", None)]
    with pytest.raises(HushcountError, match="no `age` column"):
        simulate(study, table.drop("age"), tmp_path / "reports.parquet")


def test_a_birthday_moves_a_donor_to_their_new_age_band(tmp_path):
    measure = '[measure.r]\nkind = "rank"\ncolumn = "x"\nrange = [0, 100]\nbins = 3\ncohort = "none"\nepsilon = 30'
    study = load_study(write_study(tmp_path, measure, days=14, total=60))
    young = Scenario(sex="F", age_min=18, age_max=30, cuts=(1000, 2000))
    scenarios = (young, Scenario(sex="F", age_min=31, cuts=(8000, 9000)))
    lock_with(study, {"r": Ranking(low=0, high=100_000, bins=3, adds_up=False, scenarios=scenarios)})
    age = 30 + (pl.col("date") >= START + dt.timedelta(7)).cast(pl.Int64)
    simulate(study, crowd([(day, 5.0) for day in range(14)], sex=pl.lit("F"), age=age), tmp_path / "reports.parquet")
    periods = estimate(study, tmp_path / "reports.parquet").by_measure["r"]
    assert [round(period.mean.value) for period in periods] == [3, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (crowd([(-400, 1.0)], group=pl.lit("a")), "run from 2026-01-25 to 2026-01-25, and the study from 2027-03-01"),
        (crowd([(0, 1.0)]), "no `group` column"),
        (crowd([(0, 1.0)], group=pl.lit("z")), "the group 'z', which the study lacks"),
        (crowd([(0, 1.0), (1, 1.0)], 1, group=pl.Series(["a", "b"])), "'p0' several groups"),
        (crowd([(0, 1.0)], 2, group=pl.Series(["a", None])), "'p1' no group"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_and_nothing_is_written(tmp_path, table, message):
    with pytest.raises(HushcountError, match=message):
        run(tmp_path, table, extra='groups = ["a", "b"]')
    assert not list(tmp_path.glob("*.parquet"))


def test_the_command_counts_dropped_rows_and_spares_its_input(tmp_path, hushcount):
    study, table = write_study(tmp_path), tmp_path / "days.csv"
    table.write_text("person;date;heart_rate\nann;2027-03-02;70\nann;2027-02-02;70\nbo;2027-03-09;80\n")
    result = hushcount("simulate", study, table, "-o", tmp_path / "reports.parquet")
    assert "Dropped 1 row" in result.stderr and "8 reports of 2 donors" in result.stderr and not result.stdout
    assert "one of the inputs" in hushcount("simulate", study, table, "-o", table, refused=True).stderr


def curves(people, unusual, random):
    person, hour = np.indices((people, 24)).reshape(2, -1)
    level = random.normal(0, 5, people)[person] + 60 * (person < unusual * people)
    return pl.DataFrame(
        {
            "person": person,
            "time": np.datetime64(START, "ms") + hour.astype("timedelta64[h]"),
            "heart_rate": 72 + level + 10 * np.cos(hour / 4) + random.normal(0, 3, len(hour)),
            "steps": random.gamma(1, 400 + 300 * np.sin(hour / 4)).round(),
        }
    )


@pytest.mark.parametrize(("from_a_table", "share"), [(True, 0.2), (False, 0.05)])
def test_the_share_with_an_anomaly_is_recovered(tmp_path, from_a_table, share):
    random = np.random.default_rng(0)
    curves(400, 0, random).write_csv(tmp_path / "normal.csv")
    measures = PULSE + '[measure.odd]\nkind = "anomaly"\nreference = "normal.csv"\nepsilon = 6'
    _, reports, study = run(tmp_path, curves(2000, share, random) if from_a_table else None, measures, days=7)
    (odd,) = estimate(study, reports).by_measure["odd"]
    assert odd.mean.value == pytest.approx(share, abs=0.02) and odd.with_data.value > 0.97
