import datetime as dt
import json
import random

import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.exports.apple import SLEEP, STEPS, WEIGHT

JSON_TREE = "Takeout/Fitbit/Global Export Data/"
CSV_TREE = "Takeout/Fitbit/Physical Activity_GoogleData/"


def test_withings_is_read_by_position_in_any_language(days):
    files = {
        "aggregates_steps.csv": "Datum,Wert\n2023-10-29,5000\n2023-10-28,0\n",
        "raw_tracker_steps.csv": "start,duration,value\n2023-10-29T10:00:00+01:00,[60],[5000]\n",
        "weight.csv": 'Datum,"Gewicht (lb)",Kommentar\n"2023-10-29 07:00:00",200,"a,\nb"\n"2023-10-29 21:00:00",202,\n',
        "sleep.csv": "von,bis,leicht (s),tief (s),rem (s),wach (s)\n"
        "2023-10-28T23:00:00+02:00,2023-10-29T06:00:00+01:00,18000,3600,3600,3600\n"
        "2023-10-28T23:30:00+02:00,2023-10-29T05:00:00+01:00,18000,0,0,0\n"
        "2023-10-29T14:00:00+01:00,2023-10-29T14:30:00+01:00,1800,0,,0\n",
    }
    assert days(files, weight_unit="kg") == {"10-29": (5000, 450, 91.17)}


def test_a_london_winter_needs_no_zone(days):
    sleep = "from,to,light (s),deep (s),rem (s)\n2024-01-01T23:00:00+00:00,2024-01-02T06:00:00+00:00,600,0,0\n"
    assert days({"sleep.csv": sleep}) == {"01-02": (None, 10, None)}


@pytest.mark.parametrize(
    "names",
    [
        ("aggregates_steps.csv", "aggregates_steps (1).csv"),
        ("data_ANN_1700000000/aggregates_steps.csv", "data_ANN_1710000000/aggregates_steps.csv"),
    ],
)
def test_the_newer_of_two_downloads_wins(days, names):
    old, new = "date,value\n2024-01-01,100\n2024-01-02,900\n", "date,value\n2024-01-02,800\n"
    assert days(dict(zip(names, [old, new], strict=True))) == {"01-01": (100, None, None), "01-02": (800, None, None)}


def fitbit(activity_days, night):
    rows = "".join(f'"{day}","2,000","11,873"\n' for day in activity_days)
    sleep = f'"{night} 12:10 am","{night} 12:05 pm","400"\n'
    return {
        "download.csv": f"Activities\nDate,Calories Burned,Steps\n{rows}\nFoods\nDate,Calories In\nx,y\n\n"
        f"Sleep\nStart Time,End Time,Minutes Asleep\n{sleep}{sleep}"
    }


@pytest.mark.parametrize("activity_days", [["13-03-2024"], ["06-03-2024", "07-03-2024", "08-03-2024"]])
def test_fitbit_sections_share_one_date_order(days, activity_days):
    found = days(fitbit(activity_days, "07-03-2024"))
    assert (found["03-07"][1], found[f"03-{activity_days[0][:2]}"][0]) == (400, 11873)


def test_fitbit_asks_for_what_it_cannot_tell(days):
    with pytest.raises(HushcountError, match="--date-order"):
        days(fitbit(["07-03-2024"], "07-03-2024"))
    assert days(fitbit(["07-03-2024"], "07-03-2024"), order="mdy") == {"07-03": (11873, 400, None)}
    body = {"download.csv": 'Body\nDate,Weight,BMI\n"2024-03-04","150","24"\n"2024-03-05","0","0"\n'}
    with pytest.raises(HushcountError, match="--weight-unit"):
        days(body)
    assert days(body, weight_unit="lb") == {"03-04": (None, None, 68.04)}


def test_a_remark_beside_a_fitbit_title_is_passed_over(days):
    text = fitbit(["13-03-2024"], "07-03-2024")
    remarked = {name: content.replace("Sleep\n", "Sleep,,,,checked\n", 1) for name, content in text.items()}
    assert remarked != text and days(remarked) == days(text)


def test_a_note_among_fitbit_rows_does_not_hide_those_below(days):
    with pytest.raises(HushcountError, match=r"line 4.*'forgot it'"):
        days({"download.csv": "Activities\nDate,Calories,Steps\n2024-03-04,1,5\nforgot it\n2024-03-06,1,7\n"})


def minutes(*entries):
    return json.dumps([{"dateTime": stamp, "value": str(count)} for stamp, count in entries])


def test_takeout_steps_fall_on_local_days_across_a_clock_change(days):
    files = {
        JSON_TREE + "steps-2024-10-04.json": minutes(("11/03/24 03:59:00", 1), ("11/03/24 05:30:00", 10)),
        JSON_TREE + "steps-2024-11-03.json": minutes(
            ("11/03/24 05:30:00", 10), ("11/03/24 06:30:00", 10), ("11/04/24 04:59:00", 100)
        ),
        JSON_TREE + "steps-2024-12-03.json": "[]",
        JSON_TREE + "heart_rate-2024-11-03.json": "never opened",
    }
    assert days(files, zone="America/New_York") == {"11-02": (1, None, None), "11-03": (120, None, None)}
    with pytest.raises(HushcountError, match="--time-zone"):
        days(files)


def test_takeouts_second_tree_only_fills_gaps(days):
    files = {
        JSON_TREE + "steps-2024-04-20.json": minutes(("05/01/24 10:00:00", 70)),
        JSON_TREE + "weight-2024-05-01.json": '[{"weight": 176.4, "date": "05/01/24", "time": "23:59:59"}]',
        CSV_TREE + "weight.csv": "timestamp,weight grams,data source\n2024-05-01T23:59:59Z,80000,App\n",
        CSV_TREE + "steps_2024-05-01.csv": "timestamp,steps,data source\n2024-05-01T10:00:00Z,90,Watch\n"
        "2024-05-02T10:00:00Z,30,Watch\n2024-05-02T10:01:00Z,30,Watch\n2024-05-02T10:00:00Z,50,Phone\n",
    }
    assert days(files, zone="Europe/Berlin") == {"05-01": (70, None, 80), "05-02": (60, None, None)}


def test_a_night_scored_twice_counts_once(days):
    def log(number, start, asleep):
        times = {"startTime": f"2024-05-01T{start}:00.000", "endTime": "2024-05-02T07:00:00.000"}
        return {"logId": number, "minutesAsleep": asleep, **times}

    logs = json.dumps([log(1, "23:00", 400), log(1, "23:00", 400), log(2, "22:30", 430)])
    assert days({"sleep-2024-05-01.json": logs}) == {"05-02": (None, 430, None)}


def record(kind, start, end, value, source="Ann's Watch", unit="count"):
    return (
        f'<Record type="{kind}" sourceName="{source}" device="&lt;&lt;HKDevice: {id(start)}&gt;" unit="{unit}" '
        f'startDate="2024-02-{start}:00 -0800" endDate="2024-02-{end}:00 -0800" value="{value}"/>\n'
    )


def asleep(start, end, stage="AsleepCore"):
    return record(SLEEP, start, end, f"HKCategoryValueSleepAnalysis{stage}")


def apple(*records, dtd=""):
    text = f'<?xml version="1.0"?>\n<!DOCTYPE HealthData [{dtd}]>\n<HealthData>\n{"".join(records)}</HealthData>\n'
    return {"apple_health_export/Export.xml": text, "apple_health_export/export_cda.xml": "<ClinicalDocument/>"}


WALK = record(STEPS, "05 23:50", "06 00:10", 500)


@pytest.mark.parametrize("piece", [97, 1 << 20])
def test_apple_counts_each_walk_and_night_once(days, monkeypatch, piece):
    monkeypatch.setattr("hushcount.donor.exports.apple._PIECE", piece)
    files = apple(
        WALK,
        f"<Correlation>{WALK}</Correlation>",
        f"<!-- {WALK.replace('500', '9000')} -->",
        WALK.replace("Watch", "Phone\v").replace("500", "480"),
        WALK.replace("23:50", "08:00").replace(f'type="{STEPS}"', "").replace("/>", f" type='{STEPS}'/>"),
        '<Workout><WorkoutStatistics startDate="1" startDate="2"/></Workout>',
        record("HKQuantityTypeIdentifierBodyMassIndex", "05 07:00", "05 07:00", 24),
        record(WEIGHT, "05 07:00", "05 07:00", 11, unit="st").replace("/>", "><MetadataEntry/></Record>"),
        asleep("05 22:00", "05 23:30"),
        asleep("05 23:30", "05 23:50", "Awake"),
        asleep("05 23:50", "06 06:00", "Asleep"),
        asleep("06 01:00", "06 02:00", "AsleepDeep"),
        asleep("05 21:00", "06 08:00", "InBed"),
        asleep("05 14:00", "05 14:20"),
        dtd="<!ATTLIST VisionPrescription type CDATA #REQUIRED <!ELEMENT RightEye EMPTY>",
    )
    assert days(files) == {"02-05": (1000, 20, 69.85), "02-06": (None, 460, None)}


def test_apple_entities_are_never_expanded(days):
    laughs = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    with pytest.raises(HushcountError, match="undefined entity"):
        days(apple(WALK.replace("Watch", "&e12;"), dtd=laughs))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</HealthData>", "", "cut short"),
        ('value="500"', 'value="many"', "value='many'"),
        ('value="500"', 'value="500', "not valid XML"),
        ("2024-02-05", "2024-13-05", "startDate="),
    ],
)
def test_a_broken_apple_export_is_refused(days, old, new, message):
    with pytest.raises(HushcountError, match=message):
        days({name: text.replace(old, new) for name, text in apple(WALK).items()})


@pytest.mark.parametrize("seed", range(3))
def test_steps_of_several_devices_equal_a_plain_count(days, seed):
    draw, walks = random.Random(seed), []
    for source in "ABC":
        edges = sorted(draw.sample(range(0, 9 * 1440, 20), 120))
        moments = [dt.datetime(2024, 2, 1) + dt.timedelta(minutes=edge) for edge in edges]
        walks += [(source, *span, draw.randrange(1, 9999)) for span in zip(moments[::2], moments[1::2], strict=True)]
    draw.shuffle(walks)

    def turn(walk):
        totals = {s: sum(w[3] for w in walks if (w[0], w[1].day) == (s, walk[1].day)) for s in "ABC"}
        return sorted(totals, key=lambda source: -totals[source]).index(walk[0])

    counted = []
    for now in range(3):
        counted += [
            w for w in walks if turn(w) == now and not any(w[1] < other[2] and other[1] < w[2] for other in counted)
        ]
    expected = {f"02-{day:02}": (sum(w[3] for w in counted if w[1].day == day), None, None) for day in range(1, 10)}
    records = (record(STEPS, f"{a:%d %H:%M}", f"{b:%d %H:%M}", count, name) for name, a, b, count in walks)
    assert days(apple(*records)) == expected


def in_summer(text, zone=None):
    """A February record, as an export made in July stamps it."""
    entries = f'<MetadataEntry key="a" value="b"/>\n<MetadataEntry value="{zone}" key="HKTimeZone"/>'
    return text.replace("-0800", "-0700").replace('"/>', f'">\n{entries}\n</Record>' if zone else '"/>')


@pytest.mark.parametrize("piece", [61, 1 << 20])
@pytest.mark.parametrize(
    ("given", "named", "walk_day", "weigh_day"),
    [
        ("America/Los_Angeles", None, "02-05", "02-05"),
        (None, "America/Los_Angeles", "02-05", "02-05"),
        ("America/Los_Angeles", "Asia/Tokyo", "02-05", "02-06"),
        (None, "Pacific/Honolulu", "02-06", "02-05"),
        (None, "No/Such", "02-06", "02-06"),
    ],
)
def test_a_zone_and_not_the_exports_offset_places_apples_days(
    days, monkeypatch, piece, given, named, walk_day, weigh_day
):
    monkeypatch.setattr("hushcount.donor.exports.apple._PIECE", piece)
    files = apple(
        in_summer(record(STEPS, "06 00:20", "06 00:30", 700)),
        in_summer(asleep("05 23:50", "06 00:30")),
        in_summer(record(WEIGHT, "06 00:20", "06 00:20", 70, unit="kg"), named),
    )
    found = days(files, zone=given)
    assert (found[walk_day][:2], found[weigh_day][2]) == ((700, 40), 70)


def test_the_earliest_apple_exports_are_read(days):
    old = f'<Record type="{STEPS}" source="{{}}" startDate="20150308231500-0700" endDate="20150308232000-0700" '
    assert days(apple(old.format("A") + 'value="30"/>', old.format("B") + 'value="20"/>')) == {
        "03-08": (30, None, None)
    }


def test_takeouts_devices_may_take_turns_and_its_measures_have_folders(days):
    tree = "Takeout/Google Health/Physical Activity_GoogleData/"
    rows = "10:00:00Z,90,Watch", "10:00:30Z,9,Phone", "10:01:00Z,0,Watch", "10:01:30Z,20,Phone"
    files = {
        tree + "Schritte/steps_2026-05-01.csv": "timestamp,steps,data source" + "\n2026-05-01T".join(["", *rows]),
        tree + "Weight/weight.csv": "timestamp,weight grams,data source\n2026-05-01T08:00:00Z,80000,App\n",
    }
    assert days(files, zone="UTC") == {"05-01": (110, None, 80)}


def takeout_weight(weight, bmi=None):
    return {JSON_TREE + "weight-2024-05-01.json": json.dumps([{"weight": weight, "bmi": bmi, "date": "05/01/24"}])}


@pytest.mark.parametrize("unit", [None, "kg", "lb"])
@pytest.mark.parametrize("bmi", [None, 0, 24.7])
def test_takeouts_json_is_in_pounds_whatever_the_wearer_uses(days, unit, bmi):
    assert days(takeout_weight(176.4, bmi), weight_unit=unit) == {"05-01": (None, None, 80.01)}


@pytest.mark.parametrize(
    "files",
    [
        takeout_weight(80, 24.7),
        takeout_weight(80) | {CSV_TREE + "weight.csv": "timestamp,weight grams\n2024-05-09T08:00:00Z,81000\n"},
    ],
)
def test_pounds_that_the_export_contradicts_are_refused(days, files):
    for unit in (None, "lb", "st"):
        with pytest.raises(HushcountError, match="contradicts"):
            days(files, zone="UTC", weight_unit=unit)
    assert days(files, zone="UTC", weight_unit="kg")["05-01"] == (None, None, 80)


def test_a_weight_that_fitbit_carries_forward_is_no_reading(days):
    rows = "".join(f"2024-03-0{day},{kg}\n" for day, kg in [(3, 71), (1, 70), (2, 70), (4, 71), (5, 70), (7, 70)])
    found = days({"download.csv": "Body\nDate,Weight\n" + rows}, weight_unit="kg")
    assert {day: values[2] for day, values in found.items()} == {"03-01": 70, "03-03": 71, "03-05": 70, "03-07": 70}


@pytest.mark.parametrize(("name", "title"), [("weight.csv", ""), ("download.csv", "Körper\n")])
def test_a_headings_unit_is_read_or_refused_and_never_taken_for_kg(days, name, title):
    def weigh(heading):
        return days({name: f"{title}Date,{heading}\n2024-03-01,200\n"}, weight_unit="kg")["03-01"][2]

    for heading in ("Weight （lb）", "Weight [LBS]", "Weight in pounds", "Gewicht ( lb )", "体重（磅）"):
        assert weigh(heading) == 90.72
    for heading in ("Gewicht (Pfund)", "Weight (st:lb)", "Weight ï¼ˆlbï¼‰", "Weight (??)"):
        with pytest.raises(HushcountError, match="unit of column"):
            weigh(heading)


@pytest.mark.parametrize(
    "files",
    [
        {"Sleep.csv": "Sleep Score 7 Days,Score,Pulse,Quality,Duration\n2025-02-04,77,55,Fair,6h 51min\n"},
        {"sleep.csv": "start,end,hr,hrv,score\n2025-02-03 23:00,2025-02-04 07:00,55,40,80\n"},
        {"Weight.csv": 'Time,Weight,Trend\n" Mar 9, 2024",\n7:02 AM,82.1 kg,0.2 kg\n'},
    ],
)
def test_another_vendors_file_is_not_taken_for_withings_by_its_name(days, files):
    with pytest.raises(HushcountError, match="not an export that hushcount reads"):
        days(files)


def ring(start, end, stage="AsleepCore"):
    return asleep(start, end, stage).replace("Ann's Watch", "Ring")


@pytest.mark.parametrize(
    ("others", "minutes"),
    [
        ([ring("05 23:00", "06 04:00"), ring("06 04:00", "06 04:40", "Awake"), ring("06 04:40", "06 06:00")], 380),
        ([ring("06 00:00", "06 05:00"), ring("06 14:00", "06 14:30")], 340 + 30),
    ],
)
def test_one_device_has_the_night_and_another_adds_only_other_sleeps(days, others, minutes):
    watch = asleep("05 23:00", "06 02:00"), asleep("06 02:00", "06 03:20", "Awake"), asleep("06 03:20", "06 06:00")
    assert days(apple(*watch, *others)) == {"02-06": (None, minutes, None)}


def test_a_device_that_stopped_early_does_not_hide_the_night(days):
    watch = asleep("04 23:00", "05 08:00"), asleep("05 22:00", "05 23:30")
    assert days(apple(*watch, ring("05 22:10", "06 05:10"))) == {"02-05": (None, 540, None), "02-06": (None, 420, None)}
