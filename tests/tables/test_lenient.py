import datetime as dt

import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.tables.layout import Layout
from hushcount.donor.tables.read import read_leniently


def as_frame(path, names):
    columns = {name: list(cells) for name, cells in read_leniently(path, names, Layout()).items()}
    return pl.DataFrame(columns).with_columns(pl.col("^time$").cast(pl.Datetime("us")))


@pytest.fixture
def read(tmp_path):
    def read_saved(content, names=("steps",)):
        (tmp_path / "mine.csv").write_text(content)
        return as_frame(tmp_path / "mine.csv", names)

    return read_saved


@pytest.mark.parametrize("copies", [1, 5000])
def test_unreadable_cells_are_missing_under_one_notice(read, capsys, copies):
    rows = "a,2024-01-01,F,old,5\na,2024-01-02,7,<30,High\na,2024-01-03,M,40,inf\n"
    table = read("person,date,sex,age,steps\n" + rows * copies, ["steps", "sex", "age"])
    assert table["steps", "sex", "age"].rows() == [(5, "F", None), (None, None, None), (None, "M", 40)] * copies
    bands, faults = capsys.readouterr().err.splitlines()
    assert "bands" in bands
    assert f"missing: {4 * copies:,}. The first is at line 2, column 'age': 'old'" in faults


def test_typed_cells_are_missing_too(tmp_path):
    frame = pl.DataFrame({"person": "a", "date": dt.date(2024, 1, 1), "steps": [float("inf"), 3], "sex": ["?!", "F"]})
    frame.cast({"sex": pl.Categorical}).write_parquet(tmp_path / "mine")
    table = as_frame(tmp_path / "mine", ["steps", "sex"])
    assert table["steps", "sex"].rows() == [(None, None), (3, "F")]


@pytest.mark.parametrize("bad", ["soon", "", "5", "2024-02-30", "12:00", "2024-01-13 25:00", "99999-01-01", "1e30"])
@pytest.mark.parametrize("spelling", ["2024-01-{}", "{}.01.2024", "2024-01-{}T10:00:00+01:00", "453{}", "202401{}"])
@pytest.mark.parametrize("at", [0, 2])
def test_a_row_with_no_readable_date_is_left_out(read, capsys, bad, spelling, at):
    rows = [f"a,{spelling.format(day)},{day}\n" for day in (13, 14, 15)]
    clean = read("person,date,steps\n" + "".join(rows))
    rows.insert(at, f"a,{bad},99\n")
    assert read("person,date,steps\n" + "".join(rows)).equals(clean)
    [said] = capsys.readouterr().err.splitlines()
    assert f"left out: 1. The first is at line {at + 2}" in said


@pytest.mark.parametrize(
    "row", ["a,2024-01-01,noon,9", "a,2024-01-01,,9", ",2024-01-01,9:00,9", "a,2024-01-01,9:00,9,412"]
)
def test_a_row_with_no_readable_time_or_person_is_left_out(read, row):
    rows = "".join(f"a,2024-01-01,1{hour}:00,{hour}\n" for hour in range(5))
    table = read(f"person,date,time,steps\n{row}\n{rows}")
    assert table.select(pl.col("time").dt.hour(), "steps").rows() == [(10 + hour, hour) for hour in range(5)]


@pytest.mark.parametrize(
    ("rows", "remedy"),
    [
        ("01/02/2024,1\nsoon,2\n", "--date-order"),
        ("13/01/2024,1\n01/14/2024,2\n", "one order"),
        ('2024-01-01,"1,234"\n2024-01-02,High\n', "--decimal"),
        ("2024-01-01T23:00:00Z,1\n", "--time-zone"),
    ],
)
def test_what_is_in_doubt_for_the_whole_file_is_still_asked(read, rows, remedy):
    with pytest.raises(HushcountError, match=remedy):
        read("date,calories\n" + rows, ["calories"])


def test_a_table_with_no_readable_row_is_refused(read):
    with pytest.raises(HushcountError, match="'soon' is not a date"):
        read("date,steps\nsoon,1\n")


def test_a_donor_may_have_two_rows_on_a_day_but_not_two_people(read):
    assert read("date,steps\n2024-01-01,1\n2024-01-01,2\n")["steps"].to_list() == [1, 2]
    with pytest.raises(HushcountError, match="'walker' may name several"):
        read("walker,date,steps\nAnn,2024-01-01,1\nBo,2024-01-01,2\n")
