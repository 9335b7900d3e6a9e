from contextlib import closing

import numpy as np
import polars as pl
import pytest

from hushcount.api import estimate
from hushcount.donor.report_file import write_reports
from hushcount.study.estimate import tally, tallying
from hushcount.study.estimate.estimates import as_json
from hushcount.study.privacy import counting
from hushcount.study.servers.store import Row, Store
from support.donating import BLOOM, COUNTS, PULSE, encoded, lock_for, reports_of


def study_reports(lock, donors, random):
    who, when = np.indices((donors, 3)).reshape(2, -1)
    groups = np.array(lock.groups)[who % 2].tolist() if lock.groups else None
    pseudonyms = random.integers(1 << 63, size=donors)[who]
    return reports_of(lock, 5 + who % 2 * 10, random, donor=pseudonyms, period=when, group=groups)


@pytest.mark.parametrize("reports", [0, 1, 1919, 1920, 30_001])
@pytest.mark.parametrize("top", [1, 219, 1022])
def test_packed_bits_are_counted_as_unpacked_ones(top, reports):
    mechanism = lock_for(COUNTS | {"range": [0, top], "mechanism": "unary"}).releases["x"].mechanism
    packed = np.random.default_rng(0).integers(256, size=(reports, mechanism.report_size), dtype=np.uint8)
    packed[:, 0] |= 1  # One bit is always set, as a counter that overflowed would show.
    expected = np.unpackbits(packed, axis=1, count=top + 2, bitorder="little").sum(axis=0)
    assert counting.count(mechanism, packed)[0].tolist() == [*expected, reports]


@pytest.mark.parametrize("measure", [PULSE, COUNTS, BLOOM])
def test_tallies_of_separate_donors_merge_exactly(measure, monkeypatch):
    monkeypatch.setattr(tallying, "MAX_PANEL_REPORTS", 500)
    lock, random = lock_for(measure, 3, groups=["a", "b"]), np.random.default_rng(1)
    one, other = study_reports(lock, 700, random), study_reports(lock, 90, random)
    whole = pl.concat([one, other]).sample(fraction=1, shuffle=True, seed=0)
    assert as_json(estimate(lock, tally(lock, one) + tally(lock, other))) == as_json(estimate(lock, whole))


def test_a_sample_of_donors_gives_the_interval_that_all_would(monkeypatch):
    lock = lock_for(COUNTS | {"range": [0, 19], "epsilon": 6}, 3)
    reports = study_reports(lock, 20_000, np.random.default_rng(2))
    everyone = estimate(lock, reports).overall["x"].mean
    monkeypatch.setattr(tallying, "MAX_PANEL_REPORTS", 5000)
    sampled = estimate(lock, reports).overall["x"].mean
    assert sampled.value == everyone.value
    assert sampled.margin == pytest.approx(everyone.margin, rel=0.05) and sampled.margin != everyone.margin


def test_each_group_is_estimated_from_its_own_donors():
    lock, random = lock_for(BLOOM, 3, groups=["a", "b"]), np.random.default_rng(3)
    strays = reports_of(lock, [5] * 7, random, group="dropped")
    results = estimate(lock, [study_reports(lock, 8000, random), strays])
    assert [(e.group, e.reports, round(e.mean.value / 5) * 5) for e in results.by_group[::3]] == [
        ("a", 4000, 5),
        ("b", 4000, 15),
    ]
    assert results.estimates[0].reports == 8007
    assert results.notes == ["7 reports name none of the study's groups, and count only towards the whole."]


def test_strangers_repeats_and_damage_are_named_and_change_no_figure(monkeypatch):
    monkeypatch.setattr(tallying, "BATCH_ROWS", 256)
    lock, random = lock_for(PULSE, 3), np.random.default_rng(4)
    sound = study_reports(lock, 300, random)
    changed_minds = sound.head(6).with_columns(report=pl.lit(b"\0\0"))
    extra = [
        sound.head(1).with_columns(digest=pl.lit("0123456789abcdef")),
        sound.head(2).with_columns(measure=pl.lit("y")),
        sound.head(3).with_columns(period=pl.lit(3, pl.UInt16)),
        sound.head(4).with_columns(report=pl.Series([b"", b"abc", b"\xff\xff", None])),
        sound.head(1).with_columns(donor=pl.lit(None, pl.UInt64)),
        changed_minds,
        changed_minds,
        sound.head(7).with_columns(measure=pl.lit("odd.index")),
    ]
    results, clean = estimate(lock, [sound, pl.concat(extra)]), as_json(estimate(lock, sound))
    assert {(entry.reason, entry.reports, entry.first) for entry in results.left_out} == {
        ("other digest", 1, "row 1 of frame 2"),
        ("unknown measure", 2, "row 2 of frame 2"),
        ("outside the study", 3, "row 4 of frame 2"),
        ("damaged", 5, "row 7 of frame 2"),
        ("repeat", 12, "row 12 of frame 2"),
    }
    assert [(entry.measure, entry.reports) for entry in results.unprotected] == [("odd.index", 7)]
    assert "0123456789abcdef" in " ".join(results.notes)
    assert all(as_json(results)[key] == clean[key] for key in ("estimates", "overall"))


def test_a_folder_is_read_whole_and_a_copy_in_it_counts_once(tmp_path):
    lock, random = lock_for(PULSE), np.random.default_rng(5)
    first, second = (reports_of(lock, [70] * donors, random) for donors in (40, 60))
    for name, frame in {"a.parquet": first, "later/b.parquet": second, "copy of a.parquet": first}.items():
        write_reports([frame], tmp_path / name)
    (tmp_path / "notes.txt").write_text("not reports")
    results = estimate(lock, tmp_path)
    assert results.estimates[0].reports == 100
    assert [(entry.reason, entry.reports) for entry in results.left_out] == [("repeat", 40)]


@pytest.mark.parametrize("report", [b"", b"\xff\xff", b"\0\0"])
def test_a_file_of_one_row_over_and_over_counts_at_most_once(report, monkeypatch):
    monkeypatch.setattr(tallying, "MAX_PANEL_REPORTS", 10)
    lock = lock_for(PULSE, 2, groups=["a"])
    rows = reports_of(lock, [70] * 50, np.random.default_rng(0), donor=0, group="a").with_columns(report=pl.lit(report))
    results = estimate(lock, rows)
    assert results.overall["x"].reports == (report == b"\0\0") == 50 - results.left_out[0].reports


def test_the_servers_store_is_read_like_a_file(tmp_path):
    lock = lock_for(PULSE, 3)
    reports = study_reports(lock, 50, np.random.default_rng(8))
    with closing(Store(tmp_path / "reports.db")) as store:
        store.add([[Row(ends=row["period"], **row) for row in reports.iter_rows(named=True)]])
    assert as_json(estimate(lock, tmp_path)) == as_json(estimate(lock, reports))


def test_a_flood_of_names_is_counted_without_being_listed():
    lock = lock_for(PULSE)
    flood = reports_of(lock, [70] * 500, np.random.default_rng(6)).with_columns(measure=pl.col("donor").cast(pl.String))
    left_out = estimate(lock, flood).left_out
    assert len(left_out) < 60 and sum(entry.reports for entry in left_out) == 500


def test_each_cohort_has_its_own_counters():
    lock, random = lock_for(BLOOM), np.random.default_rng(7)
    reports, mechanism = encoded(lock, [3] * 5000, random), lock.releases["x"].mechanism
    by_cohort = counting.count(mechanism, reports).reshape(8, -1)
    for cohort in range(8):
        own = reports[reports[:, -1] == cohort]
        assert by_cohort[cohort].tolist() == [*np.unpackbits(own, axis=1, count=33, bitorder="little").sum(0), len(own)]
