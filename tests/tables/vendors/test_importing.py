import datetime as dt
import zipfile

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.tables.layout import Layout
from hushcount.study.tables.importing import import_exports
from hushcount.study.tables.read import read_table

PULSE = "Id,Time,Value\n07,5/1/2016 12:00:05 AM,60\n07,5/1/2016 12:00:35 AM,63\n07,5/1/2016 12:01:05 PM,90\n"
MINUTES = "Id,ActivityMinute,Steps\n07,5/1/2016 12:00:00 AM,0\n07,5/1/2016 12:01:00 PM,80\n"


def withings(steps, folder=""):
    return {f"{folder}aggregates_steps.csv": f"date,value\n2024-01-01,{steps}\n2024-01-02,0\n"}


def test_the_command_writes_days_and_says_what_it_dropped(hushcount, save, tmp_path):
    export = save(withings(5000, "Ann Smith/"))
    done = hushcount("import", export, "--sex", "female", "--age", 34, "-o", tmp_path / "days.csv")
    assert (
        tmp_path / "days.csv"
    ).read_text() == "person,date,steps,sleep_min,weight_kg,sex,age\nme,2024-01-01,5000,,,F,34\n"
    assert "dropped days with no steps (device not worn): 1" in done.stderr
    assert "Ann" not in done.stderr


def test_the_command_does_not_write_over_a_file_of_the_export(hushcount, tmp_path):
    steps = tmp_path / "aggregates_steps.csv"
    steps.write_text(content := withings(5)[steps.name])
    assert "would be overwritten" in hushcount("import", tmp_path, "-o", steps, refused=True).stderr
    assert steps.read_text() == content


def test_file_names_do_not_become_ids(save):
    table = import_exports([save(withings(5), "Ann Smith"), save(withings(6), "Bo Jones")]).table
    assert table["person", "steps"].rows() == [("p1", 5), ("p2", 6)]


def test_a_people_table_gives_each_wearer_an_id_traits_and_a_zone(save, tmp_path):
    late_walk = {"steps-2024-01-01.json": '[{"dateTime": "01/01/24 23:30:00", "value": "9"}]'}
    exports = [save(late_walk, "ann"), save(late_walk, "002")]
    people = tmp_path / "people.csv"
    people.write_text("ID;Gender;Age;Export;Time zone\n001;Female;34;ann;Asia/Tokyo\n002;m;61;;\n")
    table = import_exports(exports, Layout(time_zone="UTC"), people=people).table
    assert table["person", "date", "sex", "age"].rows() == [
        ("001", dt.date(2024, 1, 2), "F", 34),
        ("002", dt.date(2024, 1, 1), "M", 61),
    ]
    with pytest.raises(HushcountError, match="does not say whose"):
        import_exports(save(late_walk, "stranger"), people=people)


def test_two_people_in_one_folder_are_not_merged(save):
    both = save(withings(5000, "10000001/") | withings(6000, "10000002/"))
    with pytest.raises(HushcountError, match="holds 2 exports"):
        import_exports(both)
    assert import_exports(both, person="me").table.height == 1
    assert import_exports(save(withings(5000, "old/") | withings(5000, "new/"), "same")).table.height == 1


def test_one_persons_two_vendors_are_never_added(save):
    fitbit = save({"a.csv": "Activities\nDate,Calories Burned,Steps\n2024-01-01,1,4000\n"}, "fitbit")
    assert import_exports([save(withings(5000)), fitbit], person="me").table["steps"].to_list() == [5000]


def test_the_parts_of_one_takeout_are_one_person(save):
    def part(number):
        steps = f'[{{"dateTime": "01/01/24 0{number}:00:00", "value": "9"}}]'
        return save({f"Takeout/Fitbit/steps-2024-01-0{number}.json": steps}, f"takeout-20240301T101500Z-00{number}")

    assert import_exports([part(1), part(2)], Layout(time_zone="UTC")).table["person", "steps"].rows() == [("me", 18)]


def test_fitabase_heart_rate_becomes_a_readings_table(save):
    alone = import_exports(save({"pulse.csv": PULSE}, "alone")).table
    assert alone.row(0) == ("07", dt.datetime(2016, 5, 1, 0, 0, 5), 60)
    joined = import_exports(save({"pulse.csv": PULSE, "minutes.csv": MINUTES})).table
    assert read_table(joined, ["heart_rate", "steps"]).drop("date").rows() == [
        ("07", dt.datetime(2016, 5, 1, 0, 0), 61.5, 0),
        ("07", dt.datetime(2016, 5, 1, 12, 1), 90, 80),
    ]


def test_a_zip_bomb_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export.xml", b"<HealthData>" + b" " * (40 << 20))
    with pytest.raises(HushcountError, match="expands"):
        import_exports(tmp_path / "export.zip")


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("weight.csv", "Date,Weight (kg)\n")
    (tmp_path / "export.zip").write_bytes((tmp_path / "export.zip").read_bytes()[:-30])
    with pytest.raises(HushcountError, match="cut short"):
        import_exports(tmp_path / "export.zip")


def test_the_samples_give_their_expected_days(shared):
    folder = shared / "exports"
    expected = pl.read_csv(folder / "expected.csv", try_parse_dates=True)
    for sample, zone, unit, *_ in pl.read_csv(folder / "samples.csv").rows():
        table = import_exports(folder / sample, Layout(time_zone=zone), weight_unit=unit, person=sample).table
        assert table.rows() == expected.filter(sample=sample).rows()


def test_fitabase_matches_its_ground_truth(shared):
    folder = shared / "data/fitabase_2016_04"
    days = import_exports(folder).table
    assert (days["steps"].sum(), days["steps"].count(), days["person"].n_unique()) == (7_179_636, 940 - 77, 33)
    assert days["sleep_min"].mean() == pytest.approx(419.17, abs=0.01)
    assert days["weight_kg"].mean() == pytest.approx(72.04, abs=0.01)
    pulse = import_exports(folder, per="reading").table
    assert (pulse.height, round(pulse["heart_rate"].mean(), 2)) == (17_666, 79.34)
    minutes = import_exports(folder, per="minute").table
    assert minutes["heart_rate"].count() == 2281
    assert minutes.select(pl.corr("heart_rate", "steps")).item() == pytest.approx(0.85, abs=0.01)
