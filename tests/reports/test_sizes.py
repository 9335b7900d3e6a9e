"""Small files of reports that stand for huge ones."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.report_file import read_reports, write_reports
from hushcount.study.reports import as_binary
from support.forged_parquet import (
    DICTIONARY,
    FIXED,
    LENGTHS,
    doubling_arrow_schema,
    forged,
    levels,
    page,
    varint,
    zero_deltas,
)

MANY = 100_000_000
READ = """
import pathlib, re, sys
from hushcount.base.errors import HushcountError
from hushcount.base.errors import HushcountError
from hushcount.donor.report_file import read_reports
from hushcount.donor.report_file import read_reports
from hushcount.study.tables.read import read_table
for path in map(pathlib.Path, sys.argv[1:]):
    for read in (lambda: list(read_reports(path))), (lambda: read_table(path, ["steps"])):
        try:
            read()
        except HushcountError as error:
            print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def text(size):
    return size.to_bytes(4, "little") + bytes(size)


def repeating(rows, size, values=1):
    indexes = page(levels(rows, 1) + b"\1" + varint(2 * rows) + b"\0", rows, DICTIONARY)
    return forged(rows, page(text(size), values, is_dictionary=True) + indexes)


def test_a_small_file_is_refused_in_little_memory_whichever_size_in_it_is_huge(tmp_path):
    files = {
        "rows": (forged(MANY), "cells"),
        "rows of the pages alone": (forged(MANY, stated_rows=5), "cells"),
        "words of a dictionary": (repeating(1, 1, values=MANY), "cells"),
        "page": (forged(1, page(levels(1, 1) + text(40 << 20), 1)), "expands"),
        "width": (forged(20_000, report_type={1: FIXED, 2: 50_000}), "expands"),
        "count in a page": (forged(1, page(levels(1, 1) + zero_deltas(MANY), 1, LENGTHS)), "delta encoding"),
        "depth": (forged(1, footer={2: [{3: 1, 4: b"r", 5: 1}] * 15_000}), "lists and structs"),
        "Arrow's schema": (forged(1, footer={5: [{1: b"ARROW:schema", 2: doubling_arrow_schema(22)}]}), "too large"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run([sys.executable, "-c", READ, *files], cwd=tmp_path, capture_output=True, text=True)
    *refusals, kilobytes = done.stdout.splitlines()
    causes = [cause for _, cause in files.values() for _ in ("reports", "table")]
    assert [cause for cause, refusal in zip(causes, refusals, strict=True) if cause not in refusal] == []
    assert int(kilobytes) < 300_000


def test_one_long_report_in_every_row_is_refused(tmp_path):
    (tmp_path / "r").write_bytes(repeating(100_000, 20_000))
    with pytest.raises(HushcountError, match=r"expands.*leave it out"):
        next(read_reports(tmp_path / "r"))


def test_reports_of_one_bit_each_are_not_too_dense(tmp_path):
    rows = np.arange(1_500_000)
    bits = as_binary(np.random.default_rng(0).integers(0, 2, (len(rows), 1), np.uint8))
    frame = pl.DataFrame({"donor": rows // 500, "period": rows % 500, "report": bits})
    write_reports([frame.with_columns(measure=pl.lit("m"), digest=pl.lit("d"), group=None)], tmp_path / "r")
    assert sum(map(len, read_reports(tmp_path / "r"))) == len(rows)
