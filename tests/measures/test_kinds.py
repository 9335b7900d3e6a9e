"""A new kind takes two classes and one C file with its header, and then works in every command."""

import datetime as dt
import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

import polars as pl
import pytest

from hushcount.core.kinds.one_column import LockedColumn
from support.studies import START, write_study

PEAK = '[measure.best]\nkind = "peak"\ncolumn = "steps"\nrange = [0, 1000]\nepsilon = 30\n'


def test_a_toy_kind_goes_from_the_plan_to_a_board_and_its_estimate(tmp_path, hushcount):
    def run(command):
        script = Path(__file__).with_name("toy") / "peak.py"
        done = subprocess.run([sys.executable, script, *command.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_study(tmp_path, PEAK, days=7, total=30)
    days = pl.DataFrame({"date": [START + dt.timedelta(day) for day in range(3)], "steps": [200, 900, 400]})
    days.write_csv(tmp_path / "mine.csv")
    days.join(pl.DataFrame({"person": range(100)}), how="cross").write_csv(tmp_path / "days.csv")

    assert "your highest day of steps" in " ".join(json.loads(run("plan study.toml --json"))["statement"])
    run("simulate study.toml days.csv -o reports.parquet")
    (estimate,) = json.loads(run("estimate study.toml reports.parquet --json"))["estimates"]
    assert estimate["mean"]["value"] == pytest.approx(900, abs=1)
    run("audit study.toml --no-boards --samples 5000")
    run("collect join study.toml --board lpc11u24 --to mine.parquet --home me --yes")
    run("collect sync mine.csv --today 2027-03-11 --home me")
    assert pl.read_parquet(tmp_path / "mine.parquet")["report"].to_list() == [(900).to_bytes(2, "little")]

    assert "unknown kind 'peak'" in hushcount("plan", "study.toml", cwd=tmp_path, refused=True).stderr
    assert "unknown kind 'peak'" in hushcount("plan", "study.lock", cwd=tmp_path, refused=True).stderr


def test_a_kind_that_lacks_a_method_fails_when_it_is_defined():
    with pytest.raises(TypeError, match="LockedHalf lacks subject, wiring"):

        class LockedHalf(LockedColumn):
            kind: Literal["half"]
