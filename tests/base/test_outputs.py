import datetime as dt
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from hushcount import api
from hushcount.base import outputs
from hushcount.base.errors import HushcountError
from hushcount.donor.report_file import SCHEMA, write_reports
from hushcount.study.tables.write import write_table
from support.studies import make_lock

STORED = sorted(path for path in (Path(__file__).parents[1] / "formats" / "1").iterdir() if path.is_file())
KINDS = [kind for kind in vars(outputs).values() if isinstance(kind, outputs.OutputKind)]


@pytest.mark.parametrize("reach", [os.symlink, os.link, shutil.copy])
def test_no_stored_file_is_replaced_under_another_name(tmp_path, reach):
    cohort = api.synthetic_cohort(3, 3)
    for name in ("cohort.parquet", "cohort.csv", "cohort.csv.gz"):
        write_table(cohort, tmp_path / name)
    for name, content in {"cut.parquet": b"PAR1..", "cut.gz": b"\x1f\x8b..", "a.html": b"<!doctype html>"}.items():
        (tmp_path / name).write_bytes(content)
    for path in STORED:
        if path.suffix != ".parquet":
            shutil.copy(path, tmp_path)
    for number, precious in enumerate(list(tmp_path.iterdir())):
        reach(precious, tmp_path / f"out{number}")
        for kind in KINDS:
            for path in (tmp_path / f"out{number}", tmp_path / "new" / ".." / f"out{number}"):
                with pytest.raises(HushcountError, match="name another file"):
                    outputs.check((path, kind))


@pytest.mark.parametrize("name", ["study.sqlite", "Study.SQLite", "store.db-wal", "study.lock", "a.toml", "a.tflite"])
def test_a_name_that_another_command_will_need_is_refused(tmp_path, name):
    (tmp_path / "link.parquet").symlink_to(name)
    for path in (tmp_path / name, tmp_path / "link.parquet"):
        with pytest.raises(HushcountError, match="is a name for"):
            outputs.check((path, outputs.REPORTS))


def test_an_input_of_the_same_kind_is_kept(tmp_path):
    (tmp_path / "in.csv").write_text("person,date,measure,decile\n")
    os.link(tmp_path / "in.csv", tmp_path / "out.csv")
    outputs.check((tmp_path / "out.csv", outputs.RANKS))
    with pytest.raises(HushcountError, match="one of the inputs"):
        outputs.check((tmp_path / "out.csv", outputs.RANKS), inputs=[tmp_path / "in.csv"])
    with pytest.raises(HushcountError, match="two outputs"):
        outputs.check((tmp_path / "a", outputs.ESTIMATES), (tmp_path / "A", outputs.ESTIMATES_PAGE))


@pytest.mark.parametrize(
    ("name", "problem"),
    [(".", "ordinary file"), ("loop", "ordinary file"), ("file/a.csv", "is a file"), ("a.xlsx", "end the name in")],
)
def test_a_place_that_cannot_be_written_is_refused_beforehand(tmp_path, name, problem):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(HushcountError, match=problem):
        outputs.check((tmp_path / name, outputs.RANKS))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet"])
def test_a_table_replaces_only_its_own_kind(tmp_path, name):
    ranks = pl.DataFrame({"person": "a", "date": dt.date(2024, 1, 1), "measure": "m", "decile": 3})
    (tmp_path / name).touch()
    outputs.check((tmp_path / name, outputs.RANKS))
    write_table(ranks, tmp_path / name)
    outputs.check((tmp_path / name, outputs.RANKS))
    for kind in set(KINDS) - {outputs.RANKS}:
        with pytest.raises(HushcountError, match="would be overwritten"):
            outputs.check((tmp_path / name, kind))


def test_simulated_reports_never_replace_real_ones(tmp_path):
    make_lock(tmp_path)
    write_reports([pl.DataFrame(schema=SCHEMA)], tmp_path / "real.parquet")
    with pytest.raises(HushcountError, match="not a file of simulated reports"):
        api.simulate(tmp_path / "study.toml", None, tmp_path / "real.parquet", donors=10)
    outputs.check((tmp_path / "real.parquet", outputs.REPORTS))


def test_the_demo_does_not_clear_the_folder_that_holds_its_data(tmp_path):
    (tmp_path / "cohort.parquet").touch()
    with pytest.raises(HushcountError, match="not empty"):
        outputs.check_folder(tmp_path, ".ours")
    (tmp_path / ".ours").touch()
    outputs.check_folder(tmp_path, ".ours")
    with pytest.raises(HushcountError, match="one of the inputs"):
        outputs.check_folder(tmp_path, ".ours", inputs=[tmp_path / "cohort.parquet"])


@pytest.mark.parametrize(
    "command",
    [
        "simulate study.toml --donors 200 -o",
        "export study.toml -o",
        "estimate study.toml reports.parquet --csv",
        "estimate study.toml reports.parquet --html",
        "anomalies curves.parquet -o",
        "anomalies curves.parquet --html",
        "import aggregates_steps.csv --sex F -o",
    ],
)
def test_each_command_writes_over_its_own_output_and_not_over_the_store(tmp_path, hushcount, command):
    make_lock(tmp_path)
    api.simulate(tmp_path / "study.toml", None, tmp_path / "reports.parquet", donors=200)
    api.synthetic_curves(60).write_parquet(tmp_path / "curves.parquet")
    (tmp_path / "aggregates_steps.csv").write_text("date,value\n2024-01-01,5\n")
    store = Path(shutil.copy(STORED[0].with_name("study.sqlite"), tmp_path))
    os.link(store, tmp_path / "twin")
    assert "name another file" in hushcount(*command.split(), "twin", cwd=tmp_path, refused=True).stderr
    assert store.samefile(tmp_path / "twin")
    for _ in range(2):
        hushcount(*command.split(), "out", cwd=tmp_path)
    assert (tmp_path / "out").stat().st_size
