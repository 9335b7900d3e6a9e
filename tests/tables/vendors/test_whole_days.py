"""A day that an export covers only in part is missing."""

import datetime as dt
import itertools
import json
import os
import zipfile
from zoneinfo import ZoneInfo

import pytest

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import date_of
from hushcount.donor.exports import import_own, is_export
from hushcount.donor.tables.layout import Layout

DAY, HOUR = dt.timedelta(days=1), dt.timedelta(hours=1)
WITHINGS = "date,value\n2024-03-10,9000\n2024-03-11,800\n"
FITBIT = "Activities\nDate,Calories Burned,Steps\n2024-03-10,1,9000\n2024-03-11,1,800\n2024-03-31,1,0\n"
GOOGLE_FIT = "Date,Calories (kcal),Step count\n2024-03-10,1,9000\n2024-03-11,1,800\n"
SAMSUNG = "table,1,3\nday_time,count,source_type\n2024-03-10 00:00:00.000,9000,-2,\n2024-03-11 00:00:00.000,800,-2,\n"
WHOOP = "Cycle start time,Sleep onset,Wake onset,Asleep duration (min),Nap\n" + "".join(
    f"2024-03-{day} 00:30:00,2024-03-{day} 00:30:00,2024-03-{day} 07:00:00,360,false\n" for day in (10, 11)
)


def own(*paths, zone="America/Los_Angeles"):
    rows, _ = import_own(paths, Layout(time_zone=zone), None, needs_weights=False)
    return {f"{date_of(day):%m-%d}": steps for day, steps in zip(rows["date"], rows["steps"], strict=True)}


def apple(made, *totals):
    records = (
        f'<Record type="HKQuantityTypeIdentifierStepCount" startDate="2024-03-{day} 08:00:00 -0700" value="{steps}"/>'
        for day, steps in enumerate(totals, 10)
    )
    return f'<HealthData>\n <ExportDate value="2024-03-{made} 09:00:00 -0700"/>{"".join(records)}</HealthData>'


def garmin(until):
    ends = {"2024-03-10": "2024-03-11T00:00:00.0", "2024-03-11": until}
    return json.dumps([{"calendarDate": day, "totalSteps": 5, "wellnessEndTimeLocal": ends[day]} for day in ends])


def unix(day):
    return int(dt.datetime(2024, 3, day, 20, tzinfo=ZoneInfo("America/Los_Angeles")).timestamp())


# The name and files of an export that was made on that day of March. By UTC, 20:00 is on the next day.
MADE_ON = {
    "Apple": lambda day: ("export", {"export.xml": apple(day, 9000, 800)}),
    "Fitbit": lambda day: ("a", {f"fitbit_export_202403{day}.csv": FITBIT}),
    "Garmin": lambda day: ("a", {"UDSFile.json": garmin("2024-03-11T09:12:00.0" if day == 11 else "2024-03-12T00:00")}),
    "Google Fit": lambda day: (f"takeout-202403{day + 1}T030000Z-001", {"Takeout/Fit/days.csv": GOOGLE_FIT}),
    "Samsung": lambda day: ("a", {f"com.samsung.shealth.step_daily_trend.202403{day}200000.csv": SAMSUNG}),
    "Takeout": lambda day: (
        f"takeout-202403{day + 1}T030000Z-001",
        {"steps-2024-03-01.json": json.dumps([{"dateTime": f"03/{d}/24 18:00:00", "value": "5"} for d in (10, 11)])},
    ),
    "Whoop": lambda day: (f"my_whoop_data_2024_03_{day}", {"sleeps.csv": WHOOP}),
    "Withings": lambda day: (f"data_ANN_{unix(day)}", {"aggregates_steps.csv": WITHINGS}),
}


@pytest.mark.parametrize("vendor", MADE_ON)
@pytest.mark.parametrize(("day", "expected"), [(11, ["03-10"]), (12, ["03-10", "03-11"])])
def test_the_day_of_the_export_is_missing(save, vendor, day, expected):
    name, files = MADE_ON[vendor](day)
    assert list(own(save(files, name))) == expected


@pytest.mark.parametrize(("day", "expected"), [(11, ["03-10"]), (12, ["03-10", "03-11"]), (1, ["03-10", "03-11"])])
def test_a_file_does_not_have_all_of_the_day_on_which_it_was_written(tmp_path, day, expected):
    written, report = (2024, 3, day, 9, 0, 0), ",Actual,Goal\n2024-03-10,9000,1\n2024-03-11,800,1\n"
    (tmp_path / "Steps.csv").write_text(report)
    os.utime(tmp_path / "Steps.csv", (0, dt.datetime(*written).timestamp()))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("Steps.csv", written), report)
    assert list(own(tmp_path / "Steps.csv")) == list(own(tmp_path / "export.zip")) == expected


def test_old_and_new_downloads_of_one_name_and_a_second_vendor_give_one_wearers_days(save, tmp_path):
    for folder in "old", "new":
        (tmp_path / folder).mkdir()
    new = save({"export.xml": apple(13, 9500, 7000, 6000, 300)}, "new/export")
    old = save({"export.xml": apple(11, 9000, 800)}, "old/export")
    other = save({"aggregates_steps.csv": "date,value\n2024-03-09,4000\n2024-03-10,10\n"}, "other")
    for paths in itertools.permutations([old, new, other]):
        assert own(*paths) == {"03-09": 4000, "03-10": 9500, "03-11": 7000, "03-12": 6000}


def test_a_newer_download_counts_though_it_was_renamed(save):
    old = save({"data_ANN_1710990000/aggregates_steps.csv": WITHINGS}, "old")
    new = save({"aggregates_steps.csv": "date,value\n2024-03-11,7000\n2024-03-22,5\n"}, "new")
    assert own(old, new)["03-11"] == own(new, old)["03-11"] == 7000


def takeout_file(start, end, cut_in, tree):
    """Ten steps in every hour, from one midnight to another."""
    first, stop = (dt.datetime.combine(day, dt.time(), ZoneInfo(cut_in)).astimezone(dt.UTC) for day in (start, end))
    hours = [first + at * HOUR for at in range((stop - first) // HOUR)]
    if tree == "csv":
        rows = "".join(f"{hour:%FT%T}Z,10,Watch\n" for hour in hours)
        return {f"Takeout/Fitbit/steps_{start}.csv": f"timestamp,steps,data source\n{rows}"}
    entries = [{"dateTime": f"{hour:%m/%d/%y %T}", "value": "10"} for hour in hours]
    return {f"Takeout/Fitbit/steps-{start}.json": json.dumps(entries)}


@pytest.mark.parametrize("tree", ["json", "csv"])
@pytest.mark.parametrize(
    ("zone", "cut_in"), [("America/New_York", "UTC"), ("Asia/Tokyo", "UTC"), ("Asia/Tokyo", "Asia/Tokyo")]
)
def test_parts_give_only_whole_days_alone_and_every_day_together(save, tree, zone, cut_in):
    edges = [dt.date(2024, 5, 1) + at * 30 * DAY if tree == "json" else dt.date(2024, 5 + at, 1) for at in range(4)]
    parts = [
        save(takeout_file(*span, cut_in, tree), f"takeout-20240901T101500Z-00{number}")
        for number, span in enumerate(itertools.pairwise(edges), 1)
    ]
    index = save({"Takeout/archive_browser.html": "<html>"}, "takeout-20240901T101500Z-004")
    assert is_export(index)
    for some in [parts[0]], [parts[1]], [parts[2], parts[0]]:
        found = own(*some, zone=zone)
        assert set(found.values()) == {240} and len(found) >= 29 * len(some)
    inner = (edges[0] + at * DAY for at in range(1, (edges[-1] - edges[0]).days - 1))
    found = own(parts[2], index, parts[0], parts[1], zone=zone)
    assert set(found.values()) == {240} and {f"{day:%m-%d}" for day in inner} <= set(found)


def test_a_part_of_a_new_takeout_is_not_completed_by_an_old_one(save):
    start = dt.date(2024, 5, 1)
    old = save(takeout_file(start, start + 10 * DAY, "UTC", "json"), "takeout-20240511T000000Z-001")
    new = save(takeout_file(start + 30 * DAY, start + 60 * DAY, "UTC", "json"), "takeout-20240901T101500Z-002")
    assert set(own(new, old).values()) == {240}


def test_files_that_were_joined_lose_no_day_at_the_join(save):
    joined = save(takeout_file(dt.date(2024, 5, 1), dt.date(2024, 7, 1), "Etc/GMT+7", "json"))
    assert list(own(joined).values()) == [240] * 61


def test_a_part_with_no_readings_asks_for_the_others(save):
    with pytest.raises(HushcountError, match="all the parts"):
        own(save({"Takeout/archive_browser.html": "<html>"}))
