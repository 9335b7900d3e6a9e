import csv
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import lxml.html
import polars as pl
import pytest

from hushcount.api import estimate
from hushcount.base.errors import HushcountError
from hushcount.cli.running import read_candidates
from hushcount.study.locking import open_lock
from hushcount.study.schema import load_study
from hushcount.study.simulate import simulate
from support.studies import PULSE, write_study

EXAMPLES = Path(__file__).parents[3] / "examples"
HOSTILE = "=1+1 <script>$x$ [b]"
WORDS = '[measure.word]\nkind = "counts"\ncolumn = "word"\ntext = true\nepsilon = 4\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    study = write_study(folder, PULSE + WORDS, days=14, total=12, extra=f'groups = ["{HOSTILE}", "south"]')
    simulate(load_study(study), None, folder / "reports.parquet", donors=4000, seed=0)
    index = pl.read_parquet(folder / "reports.parquet").head(3).with_columns(measure=pl.lit("odd.index"))
    index.write_parquet(folder / "index.parquet")
    (folder / "words.txt").write_bytes(b"\xef\xbb\xbfalpha\r\n bravo \r\n\r\ncharlie\r\ndelta\r\nalpha")
    return folder


def test_every_output_has_the_same_figures_and_warnings_and_keeps_text_as_text(folder, hushcount):
    given = ("study.toml", ".", "--candidates", "words.txt")
    text = hushcount("estimate", *given, "--csv", "out.csv", "--html", "out.html", cwd=folder).stdout
    found = json.loads(hushcount("estimate", "study.lock", *given[1:], "--json", cwd=folder).stdout)
    rows = list(csv.DictReader((folder / "out.csv").read_text().splitlines()))
    page = lxml.html.parse(folder / "out.html").getroot()

    assert [(e["measure"], e["start"], e["reports"], len(e["shares"])) for e in found["estimates"]] == [
        (measure, start, 4000, bins)
        for measure, bins in (("pulse", 220), ("word", 5))
        for start in ("2027-03-01", "2027-03-08")
    ]
    assert found["estimates"][2]["shares"] == pytest.approx([0.4, 0.3, 0.2, 0.1, 0], abs=0.05)
    mean = found["estimates"][0]["mean"]
    assert {key: float(rows[0][key]) for key in mean} == mean
    for output in (text, page.text_content()):
        assert (
            f"{mean['low']:.1f} to {mean['high']:.1f}" in output and HOSTILE in output and "smoothed" in output.lower()
        )
    for output in (text, page.text_content(), str(found["notes"]), str(rows)):
        assert "no privacy guarantee" in output and "synthetic" in output
    assert {row["group"] for row in rows} == {"", "'" + HOSTILE, "south"}
    assert not page.xpath("//script | //link")
    assert [source[:19] for source in page.xpath("//@src")] == ["data:image/svg+xml;"] * 3


def test_estimating_loads_nothing_heavy(folder):
    code = "import sys, hushcount.cli.app as c; c.app('estimate study.toml .'.split(), standalone_mode=False)"
    code += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True).stdout
    assert "polars" in loaded.split()
    assert not {"tensorflow", "platformio", "matplotlib", "scipy"} & set(loaded.split())


def test_an_output_never_replaces_the_reports(folder, hushcount):
    refusal = hushcount("estimate", "study.toml", ".", "--csv", "reports.parquet", cwd=folder, refused=True)
    assert "would be overwritten" in refusal.stderr


def test_candidates_that_cannot_be_decoded_are_refused(folder):
    lock = open_lock(folder / "study.toml")
    assert read_candidates(["word"], [f"word={folder / 'words.txt'}"])["word"][:2] == ["alpha", "bravo"]
    with pytest.raises(HushcountError, match="at most 2,000"):
        estimate(lock, [], candidates={"word": list(map(str, range(3000)))})
    with pytest.raises(HushcountError, match="cannot tell all the values apart"):
        estimate(lock, [], candidates={"word": ["plumless", "buckeroo"]})  # Their CRC-32 is the same.
    with pytest.raises(HushcountError, match="not a measure of strings"):
        estimate(lock, [], candidates={"pulse": ["a"]})


def run_example(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name / "run.py"), run_name="__main__")
    return capsys.readouterr().out


def test_the_fever_monitor_shows_an_outbreak_or_says_that_it_cannot(tmp_path, monkeypatch, capsys):
    shown = run_example("fever_monitor", [tmp_path, "--donors", 20_000, "--ill", 0.8], monkeypatch, capsys)
    assert "the study can show it" in shown
    assert set(re.findall(r"Alarm: (\w+)", shown)) == {"east"} and "week of 2027-02-22" in shown
    assert "cannot be counted on" in run_example("fever_monitor", [tmp_path, "--donors", 1000], monkeypatch, capsys)


def test_the_papers_figures_are_redrawn_with_their_cost(shared, tmp_path, monkeypatch, capsys):
    arguments = [shared / "data" / "fitabase_2016_04", tmp_path, "--donors", 200]
    shown = run_example("paper_figures", arguments, monkeypatch, capsys)
    assert "ε = 51,840 a day" in shown and "17,666 readings" in shown
    assert (tmp_path / "figures.png").read_bytes().startswith(b"\x89PNG")
