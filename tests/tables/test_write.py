import csv
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushcount.base.errors import HushcountError
from hushcount.cli._tables import overlay, with_options
from hushcount.donor.tables.layout import Layout
from hushcount.study.tables.read import read_undated
from hushcount.study.tables.write import write_table

TRICKY = st.text("=+-@'\" ,;\ta1é", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(TRICKY, min_size=1, max_size=5))
def test_text_never_starts_a_formula_and_reads_back_unchanged(tmp_path_factory, answers):
    path = tmp_path_factory.getbasetemp() / "answers.csv"
    frame = pl.DataFrame({"answer": answers, "=score": -1.5})
    write_table(frame, path)
    headings, *rows = csv.reader(path.read_text().splitlines())
    assert not any(cell.startswith(tuple("=+-@")) for cell in [*headings, *(row[0] for row in rows)])
    assert read_undated(path, ["=score"], text=["answer"]).select(frame.columns).equals(frame)


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz", "out.tsv"])
def test_the_name_chooses_the_format(tmp_path, name):
    frame = pl.DataFrame({"person": ["a"], "steps": [3]})
    write_table(frame, tmp_path / name)
    path = tmp_path / name
    written = (
        pl.read_parquet(path) if "parquet" in name else pl.read_csv(path, separator="\t" if "tsv" in name else ",")
    )
    assert written.equals(frame)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(pl.exceptions.PolarsError):
        write_table(pl.DataFrame({"nested": [[1]]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_options_are_laid_over_the_studys_layout():
    study = Layout(columns={"steps": "Paces", "person": "Who"}, decimal=",", date_order="dmy")
    layout = overlay(
        study, with_options(column=["steps=Walked"], date_order="mdy", decimal=None, value=["age:>=30=40"])
    )
    assert layout == Layout(
        columns={"steps": "Walked", "person": "Who"}, decimal=",", date_order="mdy", values={"age": {">=30": "40"}}
    )


@pytest.mark.parametrize("option", [{"column": ["steps"]}, {"date_order": "ydm"}, {"time_zone": "../Mars"}])
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(HushcountError, match="--" + min(option).replace("_", "-")):
        with_options(**option)


def test_a_study_file_can_be_read_without_loading_polars():
    check = "import sys, hushcount.donor.tables.layout, hushcount.cli._tables; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
