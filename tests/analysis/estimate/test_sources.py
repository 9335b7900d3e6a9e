"""Which files count, and what is said of those that do not."""

import shutil
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from hushcount.api import estimate
from hushcount.donor.report_file import write_reports
from hushcount.study.estimate.notes import differences
from hushcount.study.servers.store import Row, Store
from support.donating import BLOOM, PULSE, lock_for, reports_of

LOCK = lock_for(PULSE)


def crowd(donors, level=70, seed=0):
    return reports_of(LOCK, [level] * donors, np.random.default_rng([seed, donors]))


def save(rows, path, kind):
    path.parent.mkdir(exist_ok=True)
    if kind == "store":
        with closing(Store(path)) as store:
            store.add([[Row(ends=row["period"], **row) for row in rows.iter_rows(named=True)]])
    elif kind == "stripped":
        rows.write_parquet(path)
    else:
        write_reports([rows], path, kind)
    return path


@pytest.fixture
def inbox(tmp_path):
    for number, rows in enumerate(crowd(12).iter_slices(1)):
        save(rows, tmp_path / "inbox" / f"{number}.parquet", "devices")  # as the first release marked them
    return tmp_path / "inbox"


@pytest.mark.parametrize("disguise", ["donor", "devices", "simulated", "synthetic", "stripped", "store"])
def test_a_file_of_many_pseudonyms_among_donors_files_changes_no_figure(inbox, disguise):
    honest = estimate(LOCK, inbox)
    assert (honest.estimates[0].reports, honest.notes) == (12, [])
    forged = save(crowd(500, 200), inbox / "0 forged.parquet", disguise)
    for given in (inbox, sorted(inbox.glob("*.parquet"))):
        results = estimate(LOCK, given)
        assert np.array_equal(results.estimates[0].counts, honest.estimates[0].counts)
        assert [(entry.reason, entry.reports) for entry in results.left_out] == [("several pseudonyms", 500)]
        (note,) = results.notes
        assert str(forged) in note


def test_a_file_that_says_it_is_one_donors_is_held_to_that(tmp_path):
    assert estimate(LOCK, save(crowd(500), tmp_path / "mine.parquet", "donor")).estimates[0].reports == 0


def test_exports_stores_and_simulations_count_beside_a_folder_of_donors(tmp_path, inbox):
    kinds = {"devices": 20, "store": 30, "simulated": 40, "stripped": 50}
    files = [save(crowd(donors), tmp_path / "own" / f"{kind}.parquet", kind) for kind, donors in kinds.items()]
    for given in (files, [tmp_path / "own"]):
        results = estimate(LOCK, [*given, inbox])
        assert (results.estimates[0].reports, results.left_out) == (152, [])
        for words in [*(f"{kinds[file.stem]} from {file}" for file in files), "1 from each of 12 other files"]:
            assert words in results.notes[-1]


def test_a_lone_file_that_could_be_an_export_has_its_donors_stated(tmp_path):
    path = save(crowd(500), tmp_path / "a.parquet", "stripped")
    assert f"500 from {path}" in estimate(LOCK, path).notes[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (BLOOM, BLOOM | {"rappor": {"k": 64, "h": 2, "cohorts": 4}}, "`k` 32, not 64; `cohorts` 8, not 4"),
        (PULSE, PULSE | {"epsilon": 1, "range": [30, 219]}, "`range` [0, 219], not [30, 219]; `epsilon` 2, not 1"),
        (PULSE, PULSE | {"column": "resting_hr"}, "`column` 'heart_rate', not 'resting_hr'"),
    ],
)
def test_the_keys_that_differ_are_named(old, new, words):
    assert differences(lock_for(old), lock_for(new), "x") == words


def test_the_lock_that_reads_other_reports_is_found_in_the_store(tmp_path):
    path = save(crowd(20), tmp_path / "study.sqlite", "store")
    with closing(Store(path)) as store:
        store.remember(LOCK)
    (note,) = estimate(lock_for(PULSE | {"epsilon": 1}), path).notes
    assert "`epsilon` 2, not 1" in note and f"{LOCK.id[:16]} in the store {path}" in note


def test_the_lock_that_a_note_names_reads_the_reports(tmp_path, hushcount):
    study, reports = tmp_path / "study.toml", tmp_path / "old.parquet"
    text = 'format = 1\nname = "m"\nstart = 2025-01-06\ndays = 7\nepsilon_total = 8\n[measure.mood]\nkind = "counts"\n'
    text += 'column = "mood"\nrange = [0, 4]\nepsilon = 4\nrappor = {k = 8, cohorts = 8}\n'
    study.write_text(text)
    pl.DataFrame({"person": range(40), "date": "2025-01-06", "mood": 2}).write_csv(tmp_path / "days.csv")
    hushcount("simulate", study, tmp_path / "days.csv", "-o", reports)
    study.write_text(text.replace("k = 8", "k = 16"))
    hushcount("lock", study)
    (kept,) = (tmp_path / "build" / "locks").iterdir()
    shutil.copy(study, kept.with_name("0 damaged.lock"))
    said = hushcount("estimate", study, reports).stdout
    assert "Left out 40 reports" in said and "(`k` 8, not 16)" in said and f"estimate them with {kept}." in said
    assert estimate(kept, reports).estimates[0].reports == 40


def test_small_files_that_are_read_together_are_each_named_and_counted(tmp_path):
    sound = crowd(9)
    damaged = crowd(3).with_columns(report=pl.when(pl.int_range(3) != 1).then("report"))
    tables = [sound[:4], damaged, sound[:0], pl.concat([sound[4:], sound[:1]])]
    files = [save(rows, tmp_path / f"{number}.parquet", "devices") for number, rows in enumerate(tables)]
    found = estimate(LOCK, files)
    assert found.estimates[0].reports == 11
    assert found.tally.donors == {files[0]: 4, files[1]: 2, files[3]: 5}
    assert [(entry.reason, entry.reports, entry.first) for entry in found.left_out] == [
        ("damaged", 1, f"row 2 of {files[1]}"),
        ("repeat", 1, f"row 6 of {files[3]}"),
    ]
