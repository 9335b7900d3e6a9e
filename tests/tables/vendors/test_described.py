"""Garmin, Samsung Health, Google Fit, Oura and Whoop. The files are made up, and their names say nothing."""

import json

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.tables.layout import Layout
from hushcount.study.tables.importing import import_exports

GARMIN_DAYS = [
    {"calendarDate": "2024-03-04", "totalSteps": 5571, "restingHeartRate": 56, "currentDayRestingHeartRate": 71},
    {"calendarDate": "2024-03-05", "totalSteps": 0, "restingHeartRate": 56},
]
GARMIN_NIGHTS = [
    {"retro": False},
    {"sleepStartTimestampGMT": "2024-03-03T04:07:00.0", "calendarDate": "2024-03-03"},
    {
        "sleepStartTimestampGMT": "2024-03-04T04:07:00.0",
        "calendarDate": "2024-03-04",
        "deepSleepSeconds": 1200,
        "lightSleepSeconds": 18000,
        "remSleepSeconds": 6000,
        "awakeSleepSeconds": 600,
    },
]
GARMIN_BODY = [
    {"metaData": {"calendarDate": "2024-03-02T10:00:00.0"}, "height": 170.0, "userSetNullForWeight": False},
    {
        "metaData": {"calendarDate": "2024-03-04T20:02:06.38"},
        "weight": {"weight": 70120.0, "timestampGMT": "2024-03-05T04:02:06.38"},
    },
]
GARMIN_STEPS = "\ufeff,Actual,Goal\n03/12/2024,8342,9000\n03/13/2024,10977,9000\n03/14/2024,0,9000\n"
GARMIN_SLEEP = (
    "Sleep Score 4 Weeks,Score,Resting Heart Rate,Quality,Duration,Sleep Need\n"
    "2024-03-12,81,54,Good,7h 32min,8h 0min\n2024-03-13,--,--,--,--,8h 0min\n2024-03-14,20,57,Poor,45min,8h 0min\n"
)
GARMIN_WEIGHT = (
    'Time,Weight,Change,BMI,\n" Mar 13, 2024",\n6:40 PM,202.0 lbs,2.0 lbs,25.5,\n7:05 AM,200.0 lbs,--,25.3,\n'
    '" Mar 12, 2024",\n07:12,90.1 kg,--,25.3,\n'
)
SAMSUNG_STEPS = (
    "\ufeffcom.samsung.shealth.step_daily_trend,6307003,6\nsource_type,count,day_time\n"
    "0,9000,1709510400000,\n-2,7420,1709510400000,\n0,100,1709596800000,\n10,300,1709596800000,\n"
)
SAMSUNG_SLEEP = (
    "com.samsung.shealth.sleep,6307003,11\nsleep_duration,@start_time,@time_offset,@end_time,@datauuid\n"
    "240,2024-03-03 19:00:00.000,UTC+0530,2024-03-03 23:00:00.000,night,\n"
    ",2024-03-04 09:00:00.000,UTC+0530,2024-03-04 09:30:00.000,nap,\n"
).replace("@", "com.samsung.health.sleep.")
SAMSUNG_STAGES = (
    "com.samsung.health.sleep_stage,6307003,7\nstart_time,sleep_id,stage,time_offset,end_time\n"
    "2024-03-03 19:00:00.000,night,40002,UTC+0530,2024-03-03 20:00:00.000,\n"
    "2024-03-03 20:00:00.000,night,40001,UTC+0530,2024-03-03 21:30:00.000,\n"
    "2024-03-03 21:30:00.000,night,40004,UTC+0530,2024-03-03 23:00:00.000,\n"
)
SAMSUNG_WEIGHT = (
    "com.samsung.health.weight,6307003,12\nstart_time,height,weight,time_offset\n"
    "2024-03-06 03:20:00.000,168.0,66.4,UTC-0330,\n"
)
FIT = (
    "Date,Move Minutes count,Calories (kcal),Step count,Average weight (kg),Max weight (kg)\n"
    "2024-03-04,50,1800.25,6100,72.5,73.0\n2024-03-05,,1400.5,,,\n2024-03-16,20,1500.5,2500,,\n"
)
OURA = (
    "date,Total Bedtime ,Total Sleep Duration,Lowest Resting Heart Rate,Average Resting Heart Rate,Steps\n"
    "2024-03-04,30000,27000,50,56.63,5703\n2024-03-15,None,None,None,None,1200\n"
)
WHOOP_CYCLES = (
    "Cycle start time,Cycle timezone,Resting heart rate (bpm),Sleep onset,Wake onset,Asleep duration (min)\n"
    "2024-03-14 23:00:00,UTC-04:00,61,2024-03-14 23:00:00,2024-03-15 06:00:00,400\n"
    "2024-03-14 00:30:00,UTC-04:00,58,2024-03-14 00:30:00,2024-03-14 07:00:00,350\n"
    "2024-03-13 00:00:00,UTC-04:00,,,,\n"
)
WHOOP_SLEEPS = (
    "Cycle start time,Sleep onset,Wake onset,Asleep duration (min),Nap\n"
    "2024-03-14 00:30:00,2024-03-14 14:00:00,2024-03-14 14:40:00,30,true\n"
    "2024-03-14 00:30:00,2024-03-14 00:30:00,2024-03-14 07:00:00,350,false\n"
)


def unnamed(*contents):
    return {f"{at}.csv": content for at, content in enumerate(contents)}


def test_a_garmin_account_gives_each_days_own_resting_rate(days):
    files = {
        "DI_CONNECT/DI-Connect-Aggregator/a.json": json.dumps(GARMIN_DAYS),
        "DI_CONNECT/DI-Connect-Aggregator/water.json": '[{"calendarDate": "2024-03-04", "valueInML": 1}]',
        "DI_CONNECT/DI-Connect-Wellness/b.json": json.dumps(GARMIN_NIGHTS, indent=2),
        "DI_CONNECT/DI-Connect-Wellness/c.json": json.dumps(GARMIN_BODY),
    }
    assert days(files) == {"03-04": (5571, 420, 70.12, 71)}


def test_garmin_reports_have_their_units_in_the_cells(days):
    assert days(unnamed(GARMIN_STEPS, GARMIN_SLEEP, GARMIN_WEIGHT)) == {
        "03-12": (8342, 452, 90.1, 54),
        "03-13": (10977, None, 91.17, None),
        "03-14": (None, 45, None, 57),
    }


def test_garmins_unnamed_dates_are_found_in_any_column(days):
    assert days(unnamed("Goal,Actual,\n9000,8342,03/13/2024\n")) == {"03-13": (8342, None, None)}


def test_samsung_is_in_utc_and_its_stages_leave_out_time_awake(days):
    files = unnamed(SAMSUNG_STEPS, SAMSUNG_SLEEP, SAMSUNG_STAGES, SAMSUNG_WEIGHT)
    assert days(files, zone="America/Los_Angeles") == {"03-04": (7420, 150 + 30, None), "03-05": (300, None, 66.4)}


def test_google_fit_is_read_once(days):
    one_day = "Start time,End time,Calories (kcal),Step count\n00:00:00.000+01:00,00:15:00.000+01:00,20,6100\n"
    assert days(unnamed(FIT, one_day)) == {"03-04": (6100, None, 72.5), "03-16": (2500, None, None)}


def test_a_takeout_with_google_fit_and_fitbit_is_one_wearers(days):
    files = {
        "Takeout/Fit/Daily activity metrics/Daily activity metrics.csv": FIT,
        "Takeout/Fitbit/Global Export Data/steps-2024-03-04.json": '[{"dateTime": "03/04/24 12:00:00", "value": "9"}]',
    }
    assert days(files, zone="UTC")["03-04"] == (6100, None, 72.5)


@pytest.mark.parametrize("heading", ["Total Sleep Duration", "Total Sleep Time"])
def test_oura_sleep_is_in_seconds(days, heading):
    found = days(unnamed(OURA.replace("Total Sleep Duration", heading)))
    assert found == {"03-04": (5703, 450, None, 56.63), "03-15": (1200, None, None, None)}


def test_whoop_goes_by_the_day_of_waking_and_adds_naps(days):
    assert days(unnamed(WHOOP_CYCLES, WHOOP_SLEEPS)) == {"03-14": (None, 380, None, 58), "03-15": (None, 400, None, 61)}


def test_two_peoples_files_in_one_folder_are_not_merged(days):
    with pytest.raises(HushcountError, match="holds 2 exports"):
        days({"ann.csv": OURA, "bo.csv": OURA.replace("5703", "1").replace("1200", "2")})


def test_the_newer_of_two_downloads_has_the_day(days):
    assert days({"a.csv": OURA, "a (1).csv": OURA.replace("5703", "5000")})["03-04"][0] == 5000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (",Actual,Goal\n03/06/2024,50000,60000\n03/13/2024,51000,60000\n", "totals for a week"),
        (GARMIN_SLEEP.replace("7h 32min", "7"), "line 2.*is not a duration"),
        (GARMIN_WEIGHT.replace("90.1 kg", "90.1"), "does not end in kg or lbs"),
        (GARMIN_WEIGHT.replace('" Mar 13, 2024",\n', ""), "has no date above it"),
        (SAMSUNG_WEIGHT.replace("UTC-0330", ""), "is not an offset"),
        (SAMSUNG_STAGES.replace("40001", "7"), "is not a stage"),
        (OURA.replace("27000", "450"), "too short to be seconds"),
        (FIT.replace("Average weight (kg)", "Average weight (lb)"), "where the export has"),
        (json.dumps(GARMIN_DAYS).replace("2024-03-0", "04/0").replace('", "tot', '/2024", "tot'), "--date-order"),
        (json.dumps(GARMIN_DAYS)[:-5], "not valid JSON"),
        ("date,steps,resting heart rate\n2024-03-04,1,60\n", "not an export"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "download").write_text(content, encoding="utf-8")
    with pytest.raises(HushcountError, match=cause):
        import_exports(tmp_path / "download")


def test_a_stated_encoding_serves_for_recognising_a_file_too(tmp_path):
    (tmp_path / "a.csv").write_text(SAMSUNG_WEIGHT, encoding="utf-16")
    assert import_exports(tmp_path, Layout(encoding="utf-16")).table["weight_kg"].to_list() == [66.4]


def test_the_samples_give_their_expected_days(shared):
    folder = shared / "exports-more"
    expected = pl.read_csv(folder / "expected.csv", try_parse_dates=True)
    for sample in expected["sample"].unique():
        table = import_exports(folder / sample, person=sample).table.drop("resting_hr", strict=False)
        assert table.rows() == expected.filter(sample=sample).rows()
