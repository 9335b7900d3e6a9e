"""The quick way through long columns of stamps gives what parsing every stamp gives."""

import random

import numpy as np
import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.study.tables import stamp_runs, stamps
from hushcount.study.tables.layout import Layout
from hushcount.study.tables.read import read_table

SPELLINGS = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S%.3fZ",
    "%Y-%m-%d %H:%M:%S%.6f",
    "%Y-%m-%dT%H:%M:%S%:z",
    "%Y-%m-%d %H:%M:%S %z",
    "%-m/%-d/%Y %-I:%M:%S %p",
    "%m/%d/%y %I:%M%P",
    "%d.%m.%Y %-H:%M",
    "%a, %-d %B %Y %H:%M:%S",
]
BERLIN = Layout(time_zone="Europe/Berlin")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(stamp_runs, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(stamp_runs, "_BLOCK_ROWS", 200)


def moments(count):
    """Some minutes apart, across a change of the clocks and of the month."""
    steps = np.random.default_rng(0).integers(1, 2 * 3 * 86_400_000_000 // count, count)
    return pl.Series(1_711_760_000_000_000 + steps.cumsum()).cast(pl.Datetime("us", "Europe/Berlin"))


def outcome(cells):
    try:
        return read_table(pl.DataFrame({"person": "a", "time": cells}), [], BERLIN)["time"].to_list()
    except HushcountError as error:
        return str(error)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_usual_spelling_is_read_by_its_runs(spelling):
    truth = moments(1000)
    cells = (truth.dt.convert_time_zone("UTC") if "Z" in spelling else truth).dt.strftime(spelling)
    assert len(stamp_runs.find_runs(cells, cells[0]).firsts) < 30
    unit = "1us" if "6f" in spelling else "1ms" if "3f" in spelling else "1s" if "%S" in spelling else "1m"
    assert outcome(cells) == truth.dt.replace_time_zone(None).dt.truncate(unit).to_list()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_damaged_stamp_gives_the_same_result_or_error_as_without_runs(spelling, monkeypatch):
    chance, sound, columns = random.Random(spelling), moments(300).dt.strftime(spelling).to_list(), []
    for _ in range(40):
        row = chance.randrange(len(sound))
        at = chance.randrange(len(sound[row]))
        cell = sound[row][:at] + chance.choice([*"0123469 :+-T.ap?\0é", ""]) + sound[row][at + chance.randrange(2) :]
        columns.append([*sound[:row], cell, *sound[row + 1 :]])
    quick = list(map(outcome, columns))
    monkeypatch.setattr(stamps, "find_runs", lambda *_: None)
    assert quick == list(map(outcome, columns))
    assert {type(each) for each in quick} == {list, str}
