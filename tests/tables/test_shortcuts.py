"""A study's long columns, on Polars and its shortcuts, give what the rules alone give."""

import numpy as np
import polars as pl
import pytest

from hushcount.base.errors import HushcountError
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.layout import Layout, Wanted
from hushcount.donor.tables.read import read_values, read_when
from hushcount.donor.tables.sources import frame_grid
from hushcount.study.tables.series import SeriesCells

ROWS = 1200
# Some minutes apart, across a change of the clocks and of the month.
STEPS = np.random.default_rng(0).integers(1, 6 * 86_400_000_000 // ROWS, ROWS)
MOMENTS = pl.Series(1_711_760_000_000_000 + STEPS.cumsum()).cast(pl.Datetime("us", "Europe/Berlin"))
SPELLINGS = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S%.3fZ",
    "%Y-%m-%d %H:%M:%S%.6f",
    "%Y-%m-%dT%H:%M:%S%:z",
    "%Y-%m-%d %H:%M:%S %z",
    "%-m/%-d/%Y %-I:%M:%S %p",
    "%m/%d/%y %I:%M%P",
    "%d.%m.%Y %-H:%M:%S",
    "%a, %-d %B %Y %H:%M:%S",
    "%s",
]


def assert_alike(column, read, **layout):
    def outcome(kept_in):
        wanted = Wanted([column.name], Layout(time_zone="Europe/Berlin", **layout), kept_in)
        try:
            found = read(frame_grid("table", column.to_frame().with_columns(row=pl.lit("x1")), wanted))
        except HushcountError as error:
            return str(error)
        return {name: list(cells) for name, cells in found.items()}

    assert outcome(SeriesCells) == outcome(Cells)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_stamps_whole_or_damaged(spelling):
    cells = MOMENTS.dt.to_string(spelling).alias("time")
    usual = cells[700]
    for odd in (usual, f" {usual} ", usual[:10], usual[:-1], usual.replace(":", ":7", 1), "2" + usual, "soon", None):
        assert_alike(cells.clone().scatter(700, odd), read_when)


@pytest.mark.parametrize("cells", [MOMENTS, MOMENTS.dt.convert_time_zone("America/St_Johns"), MOMENTS.dt.date()])
def test_typed_stamps(cells):
    assert_alike(cells.alias("time"), read_when)
    assert_alike(cells.to_physical().scatter(700, 2**31 - 1).cast(cells.dtype).alias("time"), read_when)


@pytest.mark.parametrize("layout", [{}, {"decimal": ","}, {"missing": ["-999"]}])
@pytest.mark.parametrize("usual", ["842", "70.5", "70,5", "9.412"])
@pytest.mark.parametrize("name", ["steps", "calories"])
def test_numbers(name, usual, layout):
    for odd in ("9.412", "9,412", "1.5", "NA", " 7", "-999", "inf", "nan", "1e3", "1_0", "(3)", "", None):
        cells = pl.Series(name, [usual] * ROWS).scatter(700, odd)
        assert_alike(cells, lambda grid: read_values([grid.need(name)], ()), **layout)
