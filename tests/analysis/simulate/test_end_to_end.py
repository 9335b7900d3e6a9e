"""From a table's rows to their estimate, against answers worked out in Polars."""

import datetime as dt
import itertools

import numpy as np
import polars as pl
import pytest

from hushcount import api
from hushcount.core.lock import Lock
from hushcount.study.synthetic import as_table, synthetic_cohort, synthetic_curves, synthetic_values
from support.studies import START, make_lock, write_study

DONORS = 1500
MECHANISMS = {
    "usual": "",
    **{name: f'mechanism = "{name}"' for name in ("square_wave", "grr", "unary", "rappor")},
    "small filter": "rappor = {k = 8, cohorts = 32}",
    "large filter": "rappor = {k = 64, h = 2, cohorts = 8}",
    "two stages": "rappor = {k = 32, cohorts = 16, p = 0.125, q = 0.875}",
}
OPTIONS = ["", "bins = 4", "min_days = 3", 'combine = "sum"', "plausible = [51, 56]"]


def estimates(folder, measures, table):
    study = write_study(folder, measures, days=7, total=4000)
    api.simulate(study, table, folder / "reports.parquet", seed=0)
    return {name: periods[0] for name, periods in api.estimate(study, folder / "reports.parquet").by_measure.items()}


def assert_near(interval, truth, name):
    assert abs(interval.value - truth) <= 4.5 * interval.standard_error + 1e-3, name


def in_every_way(keys, options=("",)):
    """A measure for each mechanism, with the options in turn."""
    ways = dict(zip(MECHANISMS, itertools.cycle(options)))
    text = "".join(f'[measure."{way}"]\n{keys}\nepsilon = 8\n{MECHANISMS[way]}\n{ways[way]}\n' for way in ways)
    return text, ways


def rows(random):
    """Values heaped on both ends of 50 to 58 and beyond them, twice a day, with gaps and dropouts."""
    person, day, hour = (each.ravel() for each in np.mgrid[:DONORS, :7, :2])
    own = random.choice([45, 50, 53, 55, 58, 58, 70], DONORS)[person]
    rate = np.where(random.random(len(own)) < 0.1, 0, own + (day == 6) * (own == 53) * 2)
    time = pl.lit(START).cast(pl.Datetime) + pl.duration(days=pl.lit(day), hours=pl.lit(hour + 1))
    table = pl.DataFrame({"person": person, "heart_rate": rate}).with_columns(time=time)
    return table.filter(random.random(DONORS)[person] + 0.1 > random.random(len(own)))


@pytest.mark.parametrize("turn", range(len(OPTIONS)))
@pytest.mark.parametrize("kind", ["distribution", "counts", "resting_rate"])
def test_a_column_is_estimated_as_its_days_were(tmp_path, kind, turn):
    table = rows(np.random.default_rng(turn)).with_columns(steps=0)
    options = [option for option in OPTIONS[turn:] + OPTIONS[:turn] if kind != "resting_rate" or "sum" not in option]
    measures, ways = in_every_way(f'kind = "{kind}"\ncolumn = "heart_rate"\nrange = [50, 58]', options)
    for way, estimate in estimates(tmp_path, measures, table).items():
        option, rate = ways[way], pl.col("heart_rate")
        low, high = (51, 56) if "plausible" in option else (20, 250)
        days = table.filter(rate.is_between(0 if "sum" in option else low, high))
        days = days.group_by("person", pl.col("time").dt.date()).agg(rate.sum() if "sum" in option else rate.mean())
        days = days.filter(rate.is_between(low, high)).sort("time")
        people = days.group_by("person").agg(rate.last() if kind == "counts" else rate.mean(), pl.len())
        values = (
            people.filter(pl.col("len") >= (3 if "min_days" in option else 1))["heart_rate"].clip(50, 58).to_numpy()
        )
        if (scale := estimate.estimand.scale).rounding == "down":
            values = 51 + 2 * np.minimum((values - 50) // 2, 3)
        elif scale.rounding == "nearest":
            values = np.floor(values + 0.5)
        assert_near(estimate.mean, values.mean(), (way, option))
        assert_near(estimate.with_data, len(values) / table["person"].n_unique(), (way, option))
        assert estimate.mean.margin < 1.5


def test_ranks_are_estimated_as_rank_gives_them(tmp_path):
    synthetic_cohort(200, 8).write_parquet(tmp_path / "cohort.parquet")
    table = synthetic_cohort(DONORS, 7, 1).with_columns(pl.col("steps") * 1.5)
    table = table.with_columns(pl.col("date") + (pl.lit(START) - pl.col("date").min()))
    measures, _ = in_every_way(
        'kind = "rank"\ncolumn = "steps"\ncohort = "cohort.parquet"\nmethod = "cuts"\npooled = true'
    )
    found = estimates(tmp_path, measures, table)
    deciles = api.rank(tmp_path / "study.toml", table).table
    for way, estimate in found.items():
        assert_near(estimate.mean, deciles.filter(measure=way)["decile"].mean(), way)


def test_anomalies_are_estimated_at_their_share(tmp_path):
    synthetic_curves(300, samples=24)[0].write_parquet(tmp_path / "reference.parquet")
    values = synthetic_values(["normal"] * DONORS, samples=24, seed=1)
    values[::2, :, 1] += 5  # a high fever
    measures, _ = in_every_way('kind = "anomaly"\nreference = "reference.parquet"')
    for way, estimate in estimates(tmp_path, measures, as_table(values, date=START)).items():
        assert abs(estimate.mean.value - 0.5) <= 4.5 * estimate.mean.standard_error + 0.02, way


def test_fixed_values_are_estimated_at_both_ends(tmp_path):
    table = pl.DataFrame({"person": range(DONORS), "date": START, "smoker": np.arange(DONORS) % 2})
    keys = '[measure.{}]\nkind = "counts"\ncolumn = "smoker"\nrange = [0, 1]\nfixed = true\nepsilon = 8\n{}\n'
    measures = keys.format("plain", "") + keys.format("hashed", "rappor = {k = 16, h = 2, cohorts = 8}")
    for way, estimate in estimates(tmp_path, measures, table).items():
        assert_near(estimate.mean, 0.5, way)
        assert_near(estimate.with_data, 1, way)


STEPS = '[measure.s]\nkind = "distribution"\ncolumn = "steps"\nrange = [0, 20000]\nepsilon = 30\n'


def steps_table(*days):
    """For each day, its hours' steps."""
    midnight = dt.datetime.combine(START, dt.time())
    own = [(midnight + dt.timedelta(d, hours=h), steps) for d, day in enumerate(days) for h, steps in enumerate(day)]
    return pl.DataFrame({"person": range(200)}).join(pl.DataFrame(own, ["time", "steps"], orient="row"), how="cross")


@pytest.mark.parametrize(
    ("days", "keys", "mean", "implausible", "missing"),
    [
        ([[10_000], [0]], "", 10_000, 0, 200),
        ([[400] * 24], "", 9600, 0, 0),
        ([[400] * 24], 'combine = "mean"', 400, 0, 0),
        ([[10_000], [47_184_480], [5000, -1, 7000]], "", 11_000, 400, 200),
        ([[10_000], [30_000]], "", 20_000, 0, 0),
        ([[10_000], [500]], "[column.steps]\nplausible = [1000, 50000]", 10_000, 0, 200),
    ],
)
def test_rows_become_days_and_what_is_missing_is_counted(tmp_path, days, keys, mean, implausible, missing):
    study = write_study(tmp_path, STEPS + keys, days=7, total=30)
    simulated = api.simulate(study, steps_table(*days), tmp_path / "reports.parquet", seed=0)
    (estimate,) = api.estimate(study, tmp_path / "reports.parquet").estimates
    assert estimate.mean.value == pytest.approx(mean, abs=5)
    assert (simulated.implausible_readings, simulated.missing_days) == ({"s": implausible}, {"s": missing})


@pytest.mark.parametrize(("keys", "bins"), [("", 200), ("range = [0, 1000]", 1001), ("range = [3, 1500]", 100)])
def test_only_up_to_a_thousand_whole_numbers_get_a_bin_each(tmp_path, keys, bins):
    (estimate,) = estimates(tmp_path, STEPS.replace("range = [0, 20000]", keys), steps_table([900])).values()
    assert len(estimate.shares) == len(estimate.estimand.labels) == bins


def test_reports_that_release_0_1_spoilt_give_no_figures(tmp_path):
    sound = make_lock(tmp_path, STEPS.replace("20000", "9") + "rappor = {k = 16, cohorts = 8}", days=7, total=30)
    keys = sound.model_dump(exclude={"measures": {"s": {"daily": True, "release": {"encoding"}}}})
    old = Lock.model_validate(keys | {"format": 1})
    (tmp_path / "study.lock").write_text(old.to_json())
    api.simulate(tmp_path / "study.toml", steps_table([9]), tmp_path / "reports.parquet")
    results = api.estimate(tmp_path / "study.toml", tmp_path / "reports.parquet")
    assert old.digests != sound.digests
    assert (results.estimates[0].mean, results.estimates[0].shares) == (None, None)
    assert any("encoded the top of the range wrongly" in note for note in results.notes)
