"""Small files that stand for huge tables."""

import datetime as dt
import gzip
import io
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import import_exports
from hushcount.study.tables.read import read_table

ROW = pl.DataFrame({"person": "a", "date": dt.date(2024, 1, 1), "steps": 5})
READ = """
import pathlib, re, sys
from hushcount.base.errors import HushcountError
from hushcount.study.tables.read import read_table
try:
    read_table(pathlib.Path(sys.argv[1]), ["steps"])
except HushcountError as error:
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1], error)
"""


def workbook(rows, shared="x"):
    plain, changed = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(plain) as book:
        book.add_worksheet().write_row(0, 0, [shared, *ROW.columns])
    with zipfile.ZipFile(plain) as parts, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in parts.namelist():
            archive.writestr(name, parts.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    return changed.getvalue()


def parquet(frame, copies=1):
    saved = io.BytesIO()
    pl.concat([frame.lazy()] * copies).sink_parquet(saved, statistics=False)
    return saved.getvalue()


def repeated(rows, **columns):
    return ROW.with_columns(**columns)[[0] * rows]


HUGE = {
    "far row": lambda: workbook(b'<row spans="1:200" r="1048576">' + b"<c><v>1</v></c>" * 200 + b"</row>"),
    "far cell in small letters": lambda: workbook(b"<row><c r='xfd900000'><v>1</v></c></row>"),
    "shared string": lambda: workbook(b'<row><c t="s"><v>0</v></c></row>' * 100_000, "a" * 30_000),
    "tall Parquet": lambda: parquet(repeated(200_000), 100),
    "wide Parquet": lambda: parquet(repeated(50_000, **{f"c{n}": pl.lit(None, pl.Int8) for n in range(600)})),
    "long texts": lambda: parquet(pl.concat(ROW.with_columns(person=pl.lit(c * 10**7)) for c in "abcde")),
    "one text in every row": lambda: parquet(repeated(9000, person=pl.lit("a" * 10**5, pl.Categorical))),
    "empty lines": lambda: b"person,date,steps" + b",x" * 27 + b"\n" * 3_000_000,
    "packed empty cells": lambda: gzip.compress(b"person,date,steps\n" + b",,\n" * 9_000_000),
}


@pytest.mark.parametrize("form", HUGE)
def test_a_small_file_of_a_huge_table_is_refused_in_little_memory(tmp_path, form):
    (tmp_path / "table").write_bytes(HUGE[form]())
    done = subprocess.run([sys.executable, "-c", READ, tmp_path / "table"], capture_output=True, text=True, check=True)
    assert "over the limit" in done.stdout or "expands" in done.stdout
    assert int(done.stdout.split()[0]) < 300_000


def test_lists_in_parquet_are_not_read(tmp_path):
    ROW.with_columns(trace=pl.lit([1, 2])).write_parquet(tmp_path / "table")
    assert read_table(tmp_path / "table", ["steps"]).rows() == ROW.rows()
    with pytest.raises(HushcountError, match="'trace' holds List"):
        read_table(tmp_path / "table", ["trace"])


def test_a_damaged_footer_is_a_refusal_or_harmless(tmp_path):
    whole = parquet(ROW)
    refused = 0
    for at in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole), 3):
        (tmp_path / "table").write_bytes(whole[:at] + b"\xf9" + whole[at + 1 :])
        try:
            assert read_table(tmp_path / "table", ["steps"]).rows() == ROW.rows()
        except HushcountError:
            refused += 1
    assert refused


def test_packing_twice_does_not_multiply_the_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("aggregates_steps.csv.gz", gzip.compress(b"2024-01-01,5\n" * 1000) * 20_000)
    with pytest.raises(HushcountError, match="expands"):
        import_exports(tmp_path / "export.zip")
