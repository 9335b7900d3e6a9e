import datetime as dt
import json

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.study.tables.importing import import_exports
from hushcount.study.tables.read import read_table


def apple(*rates):
    records = (
        f'<Record type="HKQuantityTypeIdentifierRestingHeartRate" sourceName="Watch" unit="count/min" '
        f'startDate="2024-{start}:00 +0200" endDate="2024-{end}:00 +0200" value="{value}"/>'
        for start, end, value in rates
    )
    return {"export.xml": f"<HealthData>{''.join(records)}</HealthData>"}


def test_an_apple_rate_belongs_to_the_day_that_it_mostly_covers(days):
    files = apple(
        ("01-04 00:57", "01-04 22:00", 58),  # In Paris it starts at 23:57 on the 3rd.
        ("01-05 08:00", "01-06 01:02", 60),
        ("01-05 08:00", "01-06 01:02", 60),
        ("01-05 09:00", "01-05 10:00", 63),
        ("01-07 09:00", "01-07 10:00", 0),
    )
    assert days(files, zone="Europe/Paris") == {"01-04": (None, None, None, 58), "01-05": (None, None, None, 61.5)}


def test_takeout_rates_keep_the_day_that_fitbit_labelled(days):
    rates = [{"dateTime": f"03/0{day}/24 00:00:00", "value": {"value": bpm}} for day, bpm in ((4, 58.437), (5, 0.0))]
    files = {
        "Takeout/Fitbit/Global Export Data/resting_heart_rate-2024-03-04.json": json.dumps(rates),
        "Takeout/Fitbit/Physical Activity_GoogleData/daily_resting_heart_rate.csv": "timestamp,beats per minute\n"
        "2024-03-04T00:00:00Z,58.0\n2024-03-05T00:00:00Z,66.876\n2024-03-05T20:00:00Z,90\n2024-03-07T03:00:00Z,61\n",
        "Takeout/Fitbit/Physical Activity_GoogleData/heart_rate_2024-03-08.csv": "timestamp,beats per minute\n"
        "2024-03-08T20:00:00Z,150\n",
    }
    found = days(files, zone="America/Los_Angeles")
    assert {day: values[3] for day, values in found.items()} == {"03-04": 58.44, "03-05": 66.88}
    with pytest.raises(HushcountError, match="--time-zone"):
        days(files)


def test_fitabase_has_the_rate_beside_the_steps(days):
    files = {"a.csv": "Id,ActivityDate,TotalSteps,RestingHeartRate\n7,4/13/2016,900,62\n7,4/14/2016,800,\n"}
    assert days(files) == {"04-13": (900, None, None, 62), "04-14": (800, None, None, None)}


def test_a_cohort_has_the_column_if_anyone_has_a_rate(save):
    without = save({"aggregates_steps.csv": "date,value\n2024-01-01,5\n"}, "without")
    table = import_exports([without, save(apple(("01-05 09:00", "01-05 10:00", 63)))], age=30).table
    assert table.columns == ["person", "date", "steps", "sleep_min", "weight_kg", "resting_hr", "age"]
    assert read_table(table, ["resting_hr"])["resting_hr"].to_list() == [None, 63]
    assert "resting_hr" not in import_exports(without).table.columns


def worn(source, bpm, first, last):
    days = pl.date_range(dt.date(2024, 1, first), dt.date(2024, 1, last), eager=True)
    text = apple(*((f"{day:%m-%d} 08:00", f"{day:%m-%d} 20:00", bpm) for day in days))["export.xml"]
    return text.replace("Watch", source).removeprefix("<HealthData>").removesuffix("</HealthData>")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        # The ring is worn beside the watch, and on days when the watch is left off.
        (
            worn("Ring", 50, 3, 12) + worn("Watch", 62, 1, 5) + worn("Watch", 62, 7, 11) + worn("Watch", 62, 13, 13),
            {day: 62 for day in range(1, 14) if day not in (6, 12)},
        ),
        (worn("Watch", 62, 1, 9) + worn("Ring", 50, 8, 12), dict.fromkeys(range(1, 10), 62)),
        (
            worn("Old", 62, 1, 17) + worn("New", 60, 16, 31),
            dict.fromkeys(range(1, 18), 62) | dict.fromkeys(range(18, 32), 60),
        ),
    ],
)
def test_rates_keep_to_one_device_until_another_takes_its_place(days, records, expected):
    found = days({"export.xml": f"<HealthData>{records}</HealthData>"})
    assert {int(day[3:]): values[3] for day, values in found.items()} == expected


def test_two_vendors_rates_are_not_mixed(save):
    watch = save({"export.xml": f"<HealthData>{worn('Watch', 62, 1, 3)}</HealthData>"}, "watch")
    ring = save({"trends.csv": "date,Average Resting Heart Rate\n2024-01-03,50\n2024-01-04,50\n"}, "ring")
    assert import_exports([ring, watch], person="me").table["resting_hr"].to_list() == [62, 62, 62]


def test_takeouts_rates_from_another_app_fall_on_local_days(days):
    files = {"daily_resting_heart_rate.csv": "timestamp,beats per minute\n2024-03-07T03:00:00Z,61\n"}
    assert days(files, zone="America/Los_Angeles") == {"03-06": (None, None, None, 61)}
