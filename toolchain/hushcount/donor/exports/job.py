"""What the vendors' readers share: their records, the user's answers, and the account of what was read and dropped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

from hushcount.base.errors import HushcountError
from hushcount.donor.exports.members import Member
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import BadCells, Grid, GridColumn, shown
from hushcount.donor.tables.layout import KILOGRAMS, Layout, Wanted
from hushcount.donor.tables.numbers import read_numbers
from hushcount.donor.tables.read import ONE_PERSON
from hushcount.donor.tables.stamps import DAY, read_stamps

OUTSIDE_WINDOW = "step records and files of other days than those asked for"


class Measurement(NamedTuple):
    """A vendor's record, or what a day's records come to. It has only the fields that apply."""

    day: int  # local, and since 1970
    person: str = ONE_PERSON
    steps: Any = None
    sleep_min: Any = None
    weight_kg: Any = None
    resting_hr: Any = None
    heart_rate: Any = None
    time: Any = None  # of a reading, which tells it from others of its day
    start: int = 0
    end: int = 0
    source: str = ""
    sleep: Any = None  # what names this sleep in every table of the vendor


Records = list[Measurement]


@dataclass
class Account:
    """What became of one person's export, or of one research export."""

    source: str
    formats: list[str] = field(default_factory=list)
    read: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def keep(self, records: Records, is_kept: Callable[[Measurement], object], otherwise: str) -> Records:
        rest = list(filter(is_kept, records))
        self.dropped[otherwise] += len(records) - len(rest)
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
    window: range | None = None  # Steps, which are most of the work, are read only for these days and some around them.
    cells: type[Cells] = Cells  # How to keep those of tables by the minute, which may be large.

    def grid(self, member: Member, kind: str, *names: str) -> Grid:
        """A file's table, which has those columns. Its rows are counted in the account as `kind`."""
        grid = member.grid(Wanted(names, self.layout))
        self.account.read[kind] += grid.height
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

    def kilograms(self, column: GridColumn) -> list[Any]:
        """Weights in the unit that the heading states or, where it states none, the user's."""
        numbers = amounts(column)
        if not any(numbers) or not self.needs_weights:
            return [None] * len(numbers)
        size = column.unit_size("kg") or KILOGRAMS.get(self.weight_unit or "")
        if size is None:
            raise HushcountError(
                f"{column.grid.source} does not state the unit of its weights; give --weight-unit kg, lb or st"
            )
        return [number and number * size for number in numbers]


def records_of(days: Iterable[int], **fields: Iterable[Any]) -> Records:
    columns = (fields.get(name, repeat(default)) for name, default in Measurement._field_defaults.items())
    return list(map(Measurement._make, zip(days, *columns, strict=False)))


def amounts(column: GridColumn, whole: bool = False) -> list[Any]:
    """`whole` says that the vendor writes counts here, so that 1,200 has thousands and not decimals."""
    try:
        [numbers] = read_numbers([replace(column, counts_up_to=999_999) if whole else column])
        wild = numbers.rows([number for number in numbers.distinct() if number and not 0 <= number <= 1e9])
        column.refuse_rows(wild, "cannot be a reading; correct it or leave it empty")
    except BadCells as fault:
        if not column.grid.lenient:
            raise
        column.grid.say(f": values of {shown(column.heading)} that cannot be read count as missing")
        return amounts(replace(column, cells=column.blanked(fault.rows)), whole)
    return list(numbers)


def minutes_in(stages: Iterable[GridColumn], whole: bool = False) -> list[float]:
    """From the seconds of each stage of sleep."""
    return [sum(filter(None, row)) / 60 for row in zip(*(amounts(stage, whole) for stage in stages), strict=True)]


def clock_times(column: GridColumn, date_order: str | None = None) -> list[int]:
    """Moments as written, for formats that write the wearer's own clock."""
    if date_order:
        layout = column.grid.layout.model_copy(update={"date_order": date_order})
        column = replace(column, grid=replace(column.grid, layout=layout))
    return list(read_stamps(column).written)


def days_at(moments: Iterable[int]) -> list[int]:
    return [moment // DAY for moment in moments]


def dates(column: GridColumn) -> list[int]:
    """For a column that labels days, which no time zone may shift."""
    return days_at(clock_times(column))
