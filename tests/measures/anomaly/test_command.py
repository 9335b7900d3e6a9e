"""`hushcount anomalies`, on curves and on collected indexes."""

import datetime as dt
import io

import numpy as np
import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.report_file import write_reports
from hushcount.study.reports import as_binary
from hushcount.study.screening.finding import find_anomalies
from hushcount.study.screening.search import Paper
from hushcount.study.synthetic import synthetic_curves
from support.studies import make_lock

REFERENCE = synthetic_curves(300, samples=24)[0]
CURVES = synthetic_curves(100, anomalous_share=0.06, samples=24, seed=1)[0]


def test_the_command_gives_a_row_for_each_person_and_a_report(hushcount, tmp_path):
    CURVES.with_columns(pl.col("person").replace("p099", "<b>$x$")).write_csv(tmp_path / "day.csv")
    REFERENCE.write_csv(tmp_path / "usual.csv")
    result = hushcount("anomalies", "day.csv", "--reference", "usual.csv", "--html", "page.html", cwd=tmp_path)
    found = pl.read_csv(io.StringIO(result.stdout))
    assert found.columns == ["person", "score", "anomaly", "cluster"]
    assert found["anomaly"][-6:].sum() >= 5
    assert found["anomaly"][:-6].sum() <= 3
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/svg") == 2
    assert "&lt;b&gt;$x$" in page
    assert "would be replaced" in hushcount("anomalies", "day.csv", "-o", "day.csv", cwd=tmp_path, refused=True).stderr


def test_times_may_be_sample_numbers_or_cross_midnight_or_jitter():
    expected = find_anomalies(CURVES, REFERENCE).table
    hour = pl.col("time").dt.hour()
    jitter = pl.Series(np.random.default_rng(0).integers(0, 90_000, len(CURVES))).cast(pl.Duration("ms"))
    for time in (pl.when(hour < 12).then(pl.col("time") + dt.timedelta(1)).otherwise("time"), pl.col("time") + jitter):
        assert find_anomalies(CURVES.with_columns(time=time), REFERENCE).table.equals(expected)
    numbered = [table.with_columns(time=hour) for table in (CURVES, REFERENCE)]
    assert find_anomalies(*numbered).table.equals(expected)


def test_several_days_get_a_row_each_and_a_day_of_gaps_no_score():
    tomorrow = CURVES.head(28).with_columns(pl.col("time") + dt.timedelta(1))
    found = find_anomalies(pl.concat([CURVES, tomorrow]), REFERENCE).table
    assert found["date"].value_counts(sort=True)["count"].to_list() == [100, 2]
    assert found["score"][100] == found["score"][0]
    assert found.row(101)[:4] == ("p001", None, None, None)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (CURVES.head(48), {}, "too few"),
        (CURVES.gather_every(25).head(20), {}, "one row for each person"),
        (CURVES.select("person", "time", other=1.0), {"reference": REFERENCE}, "no readings of 'heart_rate'"),
        (CURVES.gather_every(2), {"reference": REFERENCE}, "every 7200 s"),
        (CURVES, {"false_alarms": 5}, "write 0.01"),
        (CURVES, {"paper": Paper()}, "no use for"),
        (CURVES, {"method": "paper", "reference": REFERENCE}, "no use for a reference"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_its_cause(table, options, cause):
    with pytest.raises(HushcountError, match=cause):
        find_anomalies(table, **options)


def test_collected_indexes_are_scored_unless_their_parameters_differ(hushcount, tmp_path):
    REFERENCE.write_parquet(tmp_path / "usual.parquet")
    lock = make_lock(tmp_path, '[measure.day]\nkind = "anomaly"\nreference = "usual.parquet"\nrelease_index = true')
    expected = find_anomalies(CURVES, lock=lock, method="index")
    no_day, impossible = np.zeros(32, np.uint8), np.full(32, 2, np.uint8)
    reports = as_binary(np.vstack([expected.indexes, no_day, impossible]))
    rows = pl.DataFrame({"donor": range(102), "measure": "day.index", "period": 0, "group": None, "report": reports})
    rows = rows.with_columns(digest=pl.lit(lock.digests["day"]))
    write_reports([rows, rows.head(3)], tmp_path / "reports.parquet")

    result = hushcount("anomalies", "reports.parquet", "--study", "study.toml", "--html", "page.html", cwd=tmp_path)
    found = pl.read_csv(io.StringIO(result.stdout))
    assert found["person"].to_list() == list(range(101))
    assert found.drop("person").rows() == [*expected.table.drop("person").rows(), (None, None, None)]
    assert "no privacy guarantee" in result.stderr
    assert "no privacy guarantee" in (tmp_path / "page.html").read_text()

    with pytest.raises(HushcountError, match="add --study"):
        find_anomalies(tmp_path / "reports.parquet")
    with pytest.raises(HushcountError, match="other parameters"):
        find_anomalies(pl.concat([rows, rows.head(1).with_columns(digest=pl.lit("0" * 16))]), lock=lock)
