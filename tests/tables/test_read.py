import datetime as dt
import gzip
import zipfile
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from hushcount.base.errors import HushcountError
from hushcount.donor.tables.layout import Layout
from hushcount.study.tables.read import read_table, read_undated

CLEAN = (
    "person,date,sex,steps,weight_kg\n007,2024-01-13,F,11873,70.5\n007,2024-01-02,F,842,\nZoë,2024-02-01,M,9412,81.25\n"
)
COLUMNS = ["sex", "steps", "weight_kg"]
ROWS = [
    ("007", dt.date(2024, 1, 13), "F", 11873.0, 70.5),
    ("007", dt.date(2024, 1, 2), "F", 842.0, None),
    ("Zoë", dt.date(2024, 2, 1), "M", 9412.0, 81.25),
]
HEADINGS, BODY = CLEAN.split("\n", 1)
GERMAN = (
    "Person;Date;Gender;Steps;Weight (kg)\n"
    "007;13.01.2024;weiblich;11.873;70,5\n007;02.01.2024;w;842;\nZoë;01.02.2024;m;9.412;81,25\n"
)


@pytest.fixture
def read(tmp_path):
    def read_saved(content, names=COLUMNS, text=(), optional=(), **layout):
        path = tmp_path / "days [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, names, Layout(**layout), text=text, optional=optional)

    return read_saved


def one_column(name, cells, **layout):
    frame = pl.DataFrame({"person": "a", "date": "2024-01-31"}).join(pl.DataFrame({"cell": cells}), how="cross")
    frame = frame.drop(name, strict=False).rename({"cell": name})
    return read_table(frame, [name], Layout(**layout))[name].to_list()


SAVED_AS = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "German": GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "titles": "Steps\nDate:,2024-03-01\n\n" + CLEAN,
    "empty rows": f"{HEADINGS}\n\n{BODY},,,,\n  \n",
    "units and totals": f"{HEADINGS}\n,,,-,kg\n{BODY}Total,,,22127,\n",
    "two files joined": CLEAN.replace("Zoë", f"{HEADINGS}\nZoë"),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("11873", '"11,873"'),
    "spare separators": CLEAN.replace("70.5", "70.5,,"),
    "words": CLEAN.replace(",F,", ",Female,").replace(",M,", ",MALE,").replace("842,", "842,N/A"),
    "units in cells": CLEAN.replace("70.5", "70.5 kg"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    assert read(SAVED_AS[form]).rows() == ROWS


@pytest.mark.parametrize("form", ["clean", "German", "tabs", "words", "spaces and quotes", "old Mac"])
def test_a_large_file_reads_like_a_small_one(read, form):
    headings, *rows = SAVED_AS[form].splitlines(keepends=True)
    assert read(headings + "".join(rows) * 4000).rows() == ROWS * 4000


def test_thousands_points_late_in_a_large_file_are_not_decimals(read):
    content = "person;date;steps\n" + "a;2024-01-01;842\n" * 20_000 + "a;2024-01-02;9.412\n"
    assert read(content, ["steps"])["steps"][-1] == 9412


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "days.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "Spring study")
        sheet = book.add_worksheet("Data")
        for at, row in enumerate([["Walkers"], [], HEADINGS.split(","), *ROWS]):
            sheet.write_row(at + 1, 1, row)
    assert read_table(tmp_path / "days.xlsx", COLUMNS).rows() == ROWS


def test_parquet_keeps_whole_ids_and_turns_nan_into_null(tmp_path):
    frame = pl.DataFrame({"person": [7.0, 8.0], "date": dt.date(2024, 1, 1), "steps": [float("nan"), 3]})
    frame.write_parquet(tmp_path / "days")
    assert read_table(tmp_path / "days", ["steps"])["person", "steps"].rows() == [("7", None), ("8", 3)]


@pytest.mark.parametrize(
    "spelling", ["%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%A, %B %d, %Y", "%d-%b-%y", "%m/%d/%Y", "%d.%m.%y"]
)
@given(st.lists(st.dates(dt.date(1990, 1, 1), dt.date(2060, 1, 1)), max_size=5))
def test_dates_read_back_as_strftime_wrote_them(spelling, dates):
    dates = [*dates, dt.date(2024, 1, 31)]
    assert one_column("date", [date.strftime(spelling) for date in dates]) == dates


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S -0800", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y, %X"]
)
def test_times_read_back_as_strftime_wrote_them(spelling):
    times = [dt.datetime(2024, 1, 31, hour, 5, 9) for hour in (0, 1, 11, 12, 13, 23)]
    assert one_column("time", [time.strftime(spelling) for time in times]) == times


def test_spreadsheet_day_numbers_are_dates():
    assert one_column("date", ["45322"]) == [dt.date(2024, 1, 31)]


def test_utc_becomes_local_across_a_clock_change():
    utc = [dt.datetime(2024, 3, 10, hour, tzinfo=dt.UTC) for hour in (3, 6, 7)]
    local = [time.astimezone(ZoneInfo("America/New_York")).replace(tzinfo=None) for time in utc]
    for cells in (utc, [f"{time:%FT%TZ}" for time in utc], [int(time.timestamp()) for time in utc]):
        frame = pl.DataFrame({"person": "a", "time": cells})
        assert read_table(frame, [], Layout(time_zone="America/New_York"))["time"].to_list() == local
        with pytest.raises(HushcountError, match="--time-zone"):
            read_table(frame, [])


@pytest.mark.parametrize(
    ("name", "cell", "option", "layout", "meaning"),
    [
        ("date", "01/02/2024", "--date-order", {"date_order": "dmy"}, dt.date(2024, 2, 1)),
        ("date", "24-03-05", "--date-order", {"date_order": "ymd"}, dt.date(2024, 3, 5)),
        ("calories", "1,234", "--decimal", {"decimal": "."}, 1234),
        ("sleep_min", "420,125", "--decimal", {"decimal": ","}, 420.125),
        ("sex", "2", "--value", {"values": {"sex": {"2": "F"}}}, "F"),
        ("steps", "lost", "--missing", {"missing": ["lost"]}, None),
    ],
)
def test_what_a_file_cannot_tell_is_asked_for(name, cell, option, layout, meaning):
    with pytest.raises(HushcountError, match=f"'{cell}'.*{option}"):
        one_column(name, [cell])
    assert one_column(name, [cell], **layout) == [meaning]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADINGS, "no rows"),
        (CLEAN.replace("steps", "paces"), "no `steps` column.*'paces'.*--column steps="),
        (CLEAN.replace("weight_kg", "Steps"), "both 'steps'.*'Steps'"),
        (CLEAN.replace("person", "walker"), "no `person` column"),
        (CLEAN.replace("9412", "9,412"), "line 4: 6 cells under 5 headings"),
        ("Title\n\n" + CLEAN.replace("007,2024-01-13", '\n"0\n7",2024-01-13').replace("842", "lots"), "line 7.*'lots'"),
        (CLEAN.replace("9412", "inf"), "line 4.*not a number"),
        (CLEAN.replace("2024-02-01", "2024-02-30"), "line 4.*'2024-02-30' is not a date"),
        (CLEAN.replace("2024-02-01", ""), "line 4.*gives no date"),
        (CLEAN.replace("2024-01-13", "13/01/2024").replace("2024-02-01", "01/14/2024"), "line 4.*one order"),
        (CLEAN.replace("Zoë", ""), "line 4.*whose row"),
        (CLEAN.replace("Zoë", "1.5E+09"), "spreadsheet has rounded"),
        (CLEAN.replace("Zoë", '"Zoë'), "line 4.*quotes"),
        (CLEAN.encode("cp1252"), "not UTF-8.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1 and nothing else", "damaged Parquet"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(read, content, message):
    with pytest.raises(HushcountError, match=message):
        read(content)


def test_a_named_encoding_is_used(read):
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").rows() == ROWS


def test_a_mapped_heading_wins_and_a_typo_in_it_is_refused(read):
    content = "person,date,steps,steps_censored\na,2024-01-01,10,7\n"
    assert read(content, ["steps"], columns={"steps": "Steps censored"})["steps"][0] == 7
    with pytest.raises(HushcountError, match="no 'steps_censord' column"):
        read(content, ["steps"], columns={"steps": "steps_censord"})


def test_text_stays_text_and_optional_columns_may_be_absent(read):
    table = read("person,date,region\nNA,2024-01-01,NA\n", [], text=["region"], optional=["age"])
    assert table.rows() == [("NA", dt.date(2024, 1, 1), "NA")]


def test_a_wearers_own_sheet_needs_no_person(read):
    assert read("date,steps\n2024-01-01,5\n2024-01-02,6\n", ["steps"])["person"].to_list() == ["me", "me"]
    with pytest.raises(HushcountError, match="no `person` column"):
        read("date,steps\n2024-01-01,5\n2024-01-01,6\n", ["steps"])


def test_the_time_a_form_was_sent_does_not_move_its_date(read):
    table = read("timestamp,person,date,steps\n2024-01-09 10:00,a,2024-01-02,5\n", ["steps"])
    assert table.rows() == [("a", dt.date(2024, 1, 2), 5)]


@pytest.mark.parametrize("time", ["90", "0:01:30", "12:01:30 am", "1970-01-01 00:01:30"])
def test_curves_take_every_numeric_column_and_any_kind_of_time(read, time, capsys):
    table = read(f",person,time,age,label,ax,ay\n0,a,{time},40,walk,-1.5,2\n", None)
    assert table.drop("date").rows() == [("a", dt.datetime(1970, 1, 1, 0, 1, 30), -1.5, 2)]
    assert "left out column 'label'" in capsys.readouterr().err


def test_an_undated_table_keeps_rows_that_look_like_units_or_totals(tmp_path):
    (tmp_path / "answers.csv").write_text("answer\nmin\nTotal\n\nanswer\n")
    assert read_undated(tmp_path / "answers.csv", [], text=["answer"])["answer"].to_list() == ["min", "Total", "answer"]


def test_a_gzip_bomb_is_refused(read):
    with pytest.raises(HushcountError, match="expands"):
        read(gzip.compress(b"0" * (8 << 20)) * 500)


def test_a_workbook_with_one_far_cell_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "person")
        sheet.write(1_000_000, 16_000, 1)
    with pytest.raises(HushcountError, match="over the limit"):
        read_table(tmp_path / "far.xlsx", [])


def test_an_export_given_as_a_table_is_sent_to_import(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("export.xml", "")
    with pytest.raises(HushcountError, match="hushcount import"):
        read_table(tmp_path / "export.zip", [])


def test_research_files_load_as_they_are(shared):
    fitabase = read_table(shared / "data/fitabase_2016_04/dailyActivity_merged.csv", ["steps"])
    assert (fitabase.height, fitabase["steps"].sum(), fitabase["date"].min()) == (940, 7_179_636, dt.date(2016, 4, 12))
    path = shared / "data/lifesnaps/daily_fitbit_sema_df_unprocessed.csv.gz"
    lifesnaps = read_table(path, ["sex", "age", "steps"], Layout(values={"age": {"<30": "25", ">=30": "40"}}))
    assert lifesnaps.filter(pl.col("steps") > 0)["steps"].mean() == pytest.approx(8413.10, abs=0.01)
    assert lifesnaps.filter(sex="M", age=25)["person"].n_unique() == 22


def test_a_wearers_own_file_may_have_other_columns_and_repeated_rows(read):
    row = "2025-04-08,98,rain,Ann,16008\n"
    table = read("Date,Move Minutes,Weather,Name,Step count\n2025-04-07,97,sun,Ann,16007\n" + row * 2, ["steps"])
    assert table["person", "steps"].rows() == [("me", 16007), ("me", 16008), ("me", 16008)]
    with pytest.raises(HushcountError, match="'Badge ID' may name several"):
        read("date,steps,Badge ID\n2024-01-01,5,1\n2024-01-02,6,2\n", ["steps"])


@pytest.mark.parametrize(
    ("name", "heading", "cells", "value"),
    [
        ("weight_kg", "Weight （lb）", "200", 90.718474),
        ("weight_kg", "WeightLbs", "200 lb", 90.718474),
        ("weight_kg", "mass", "(lb)\na,2024-01-01,200", 90.718474),
        ("weight_kg", "Vægt", "200", 200),
        ("sleep_min", "Sleep (h)", "7.500", 450),
        ("sleep_min", "Ann's sleep in 24 h (total)", "450", 450),
    ],
)
def test_a_stated_unit_is_converted(read, name, heading, cells, value):
    content = f"person,date,{heading}\n" + (",," if "\n" in cells else "a,2024-01-01,") + cells
    assert read(content, [name], columns={name: heading})[name].to_list() == [pytest.approx(value)]


def test_kilograms_come_before_pounds_and_an_unknown_unit_is_refused(read):
    assert read("id,day,WeightPounds,WeightKg\na,2024-01-01,200,90\n", ["weight_kg"])["weight_kg"][0] == 90
    assert read("id,day,Weight (lb)\na,2024-01-01,100\n", ["weight_kg"])["weight_kg"][0] == pytest.approx(45.359237)
    with pytest.raises(HushcountError, match="unit of column"):
        read("id,day,Weight (Pfund)\na,2024-01-01,200\n", ["weight_kg"], columns={"weight_kg": "Weight (Pfund)"})


def test_an_accent_written_in_two_ways_makes_one_id_and_one_answer():
    both = ["Zo\u00e9", "Zoe\u0301"]
    table = pl.DataFrame({"person": both, "date": ["2024-01-01", "2024-01-02"], "town": both})
    assert read_table(table, [], text=["town"])["person", "town"].rows() == [("Zo\u00e9", "Zo\u00e9")] * 2


def test_one_wearers_intervals_need_no_id_unless_two_rows_share_one():
    table = pl.DataFrame({"steps": [90, 80], "date": "2024-01-01", "interval": [800, 1305]})
    assert read_table(table, ["steps"])["person", "steps"].rows() == [("me", 90), ("me", 80)]
    for others in table.with_columns(interval=800), table.rename({"interval": "code"}):
        with pytest.raises(HushcountError, match="rows that differ share a date"):
            read_table(others, ["steps"])
