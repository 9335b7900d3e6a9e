"""What the vendors' readers share: the user's answers, and the account of what was read and dropped."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.exports.members import Member
from hushcount.study.tables.grid import BadCells, Column, Grid, shown
from hushcount.study.tables.headings import Wanted
from hushcount.study.tables.layout import Layout
from hushcount.study.tables.leniency import blanked
from hushcount.study.tables.numbers import read_numbers
from hushcount.study.tables.stamps import read_stamps
from hushcount.study.tables.stated_units import SIZES

KILOGRAMS = SIZES["kg"]


@dataclass
class Account:
    """What became of one person's export, or of one research export."""

    source: str
    formats: list[str] = field(default_factory=list)
    read: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def keep(self, frame: pl.DataFrame, kept: pl.Expr, otherwise: str) -> pl.DataFrame:
        rest = frame.filter(kept)
        self.dropped[otherwise] += frame.height - rest.height
        return rest

    def __str__(self) -> str:
        lines = [f"{self.source}: {' and '.join(self.formats)}"]
        lines += [f"  read {what}: {count:,}" for what, count in self.read.items() if count]
        lines += [f"  dropped {what}: {count:,}" for what, count in self.dropped.items() if count]
        return "\n".join(lines + [f"  {note}" for note in dict.fromkeys(self.notes)])


@dataclass(frozen=True)
class ImportJob:
    """One wearer's import, or one research export's."""

    layout: Layout
    weight_unit: str | None
    account: Account
    home_zone: str | None = None  # That of the wearer's own computer, for an export that would otherwise be in doubt.
    needs_weights: bool = True  # If not, a doubt about their unit stops nothing, and they are left out.

    def grid(self, member: Member, kind: str, *names: str) -> Grid:
        """A file's table, which has those columns. Its rows are counted in the account as `kind`."""
        grid = member.grid(Wanted(names, self.layout))
        self.account.read[kind] += grid.cells.height
        return grid

    def zone(self, source: str) -> str:
        if self.layout.time_zone is None and self.home_zone:
            self.account.notes.append(f"times in UTC are placed by {self.home_zone}, this computer's time zone")
            return self.home_zone
        if self.layout.time_zone is None:
            raise HushcountError(
                f"{source} is stamped in UTC, which does not tell the wearer's days; "
                "give their time zone, such as --time-zone America/New_York"
            )
        return self.layout.time_zone

    def kilograms(self, column: Column) -> pl.Series:
        """Weights in the unit that the heading states or, where it states none, the user's."""
        numbers = amounts(column)
        if not numbers.sum() or not self.needs_weights:
            return numbers * 0
        size = column.unit_size("kg") or KILOGRAMS.get(self.weight_unit or "")
        if size is None:
            raise HushcountError(
                f"{column.grid.source} does not state the unit of its weights; give --weight-unit kg, lb or st"
            )
        return numbers * size


def amounts(column: Column, whole: bool = False) -> pl.Series:
    """`whole` says that the vendor writes counts here, so that 1,200 has thousands and not decimals."""
    try:
        [numbers] = read_numbers([replace(column, counts_up_to=999_999) if whole else column])
        column.refuse((numbers < 0) | (numbers > 1e9), "cannot be a reading; correct it or leave it empty")
    except BadCells as fault:
        if not column.grid.lenient:
            raise
        column.grid.say(f": values of {shown(column.heading)} that cannot be read count as missing")
        return amounts(replace(column, cells=blanked(column.cells, fault)), whole)
    return numbers


def clock_times(column: Column, date_order: str | None = None) -> pl.Series:
    """Moments as written, for formats that write the wearer's own clock."""
    if date_order:
        layout = column.grid.layout.model_copy(update={"date_order": date_order})
        column = replace(column, grid=replace(column.grid, layout=layout))
    return read_stamps(column).written.cast(pl.Datetime("us"))
