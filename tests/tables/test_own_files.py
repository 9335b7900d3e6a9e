"""A donor's files, as readings."""

import datetime as dt
import json
import subprocess
import sys

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.donor.own_files import Reading, read_own
from hushcount.donor.tables.layout import Layout
from support.donating import lock_for

ALWAYS, DAY = range(100_000), day_number(dt.date(2024, 3, 14))
HOUR = 3_600_000_000


@pytest.fixture(scope="module")
def lock():
    return lock_for({"kind": "mean", "column": "steps", "epsilon": 1})


@pytest.fixture
def read(lock, tmp_path):
    def read_saved(*contents, window=ALWAYS, **how):
        paths = [tmp_path / f"{at}.csv" for at in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return read_own(lock, paths, Reading(**how), window)

    return read_saved


@pytest.mark.parametrize("folder", ["exports", "exports-more"])
def test_any_window_of_an_export_has_the_expected_days(lock, shared, folder):
    expected = pl.read_csv(shared / folder / "expected.csv", try_parse_dates=True)
    for sample in pl.read_csv(shared / folder / "samples.csv").iter_rows(named=True):
        rows = expected.filter(sample=sample["sample"])["date", "steps"].drop_nulls().rows()
        steps, how = {day_number(date): count for date, count in rows}, Reading(Layout(time_zone=sample["time_zone"]))
        for window in (ALWAYS, range(5), *(range(day, day + 2) for day in steps)):
            wanted = {("steps", day): [(0, count)] for day, count in steps.items() if day in window}
            assert read_own(lock, [shared / folder / sample["sample"]], how, window) == (wanted, True)


def test_takeout_files_far_from_the_window_are_not_opened(lock, tmp_path):
    for first in (dt.date(2024, 1, 1) + dt.timedelta(30 * at) for at in range(8)):
        entries = [{"dateTime": f"{first + dt.timedelta(at):%m/%d/%y} 12:00:00", "value": "7"} for at in range(30)]
        (tmp_path / f"steps-{first}.json").write_text(json.dumps(entries) if first.month < 7 else "[damaged")
    readings, _ = read_own(lock, [tmp_path], Reading(Layout(time_zone="UTC")), range(DAY, DAY + 30))
    assert readings == {("steps", day): [(0, 7)] for day in range(DAY, DAY + 30)}


def test_readings_are_in_order_of_time_and_a_later_file_has_the_days_that_it_fills(read):
    first = "time,steps,sex\n2024-03-14 09:00,2,F\n2024-03-14 08:00,1,\n2024-03-15 08:00,3,\n2024-03-16 08:00,4,\n"
    readings, _ = read(first, "date,steps\n2024-03-14,\n2024-03-15,30\n", window=range(DAY, DAY + 2))
    assert readings == {
        ("steps", DAY): [(8 * HOUR, 1), (9 * HOUR, 2)],
        ("steps", DAY + 1): [(0, 30)],
        ("sex", DAY): [(9 * HOUR, "F")],
    }


def test_only_the_right_headings_make_an_empty_table(read):
    assert read("date,steps\n") == ({}, False)
    assert read("date,steps\n2024-03-14,5\n", window=range(5)) == ({}, True)
    for wrong in ("date,paces\n", "date,paces\n2024-03-14,5\n", "date,steps\nsoon,5\n", "date,steps\n2024-03-14,5,6\n"):
        with pytest.raises(HushcountError):
            read(wrong)
        assert read(wrong, regardless=True) == ({}, False)


def test_a_table_of_several_people_needs_one_named(read):
    table = "person,date,steps\nZo\u00e9,2024-03-14,5\nBo,2024-03-14,6\n"
    assert read(table, person="Zoe\u0301") == ({("steps", DAY): [(0, 5)]}, True)
    for person in (None, "Ann"):
        with pytest.raises(HushcountError, match="--person"):
            read(table, person=person)


def test_earlier_parts_are_read_with_a_new_export(lock, tmp_path):
    old, new = tmp_path / "aggregates_steps.csv", tmp_path / "aggregates_steps (1).csv"
    old.write_text("date,value\n2024-03-14,5\n")
    new.write_text("date,value\n2024-03-15,6\n")
    assert set(read_own(lock, [new], Reading(), ALWAYS, [old])[0]) == {("steps", DAY), ("steps", DAY + 1)}


WITHOUT = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["polars", "numpy", "isal", "cffi", "concurrent.futures.thread"]))
from hushcount.donor.exports import import_own
from hushcount.donor.tables.layout import Layout
from hushcount.donor.tables.read import read_leniently
shared = pathlib.Path(sys.argv[1])
for export in (path for path in shared.glob("exports*/*") if path.is_dir()):
    assert import_own([export], Layout(time_zone="UTC"), "lb", True)[0]["date"]
assert read_leniently(shared / "data/fitabase_2016_04/hourlySteps_merged.csv.gz", ["steps"], Layout())["steps"]
"""


def test_exports_and_csv_need_no_compiled_library_but_pydantic(shared):
    subprocess.run([sys.executable, "-c", WITHOUT, shared], check=True)
