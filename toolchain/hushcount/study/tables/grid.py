"""A table's cells before they are given a meaning, and where in the file each came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NoReturn

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.columns import BUILT_IN
from hushcount.study.tables import formulas
from hushcount.study.tables.headings import how_to_map, locate, simplify
from hushcount.study.tables.layout import Layout
from hushcount.study.tables.stated_units import UnreadableUnit, spellings_of, stated_size

# Columns of whole numbers, and the most that they reach. Below that, 9.412 has thousands and not decimals.
COUNTS = {name: 2 * int(c.plausible[1]) for name, c in BUILT_IN.items() if c.plausible and c.combine == "sum"}


class NoRows(HushcountError):
    """The table has its headings and nothing else that can be read."""


class BadCells(HushcountError):
    """Cells of one column that cannot be read, all for one reason."""

    def __init__(self, column: Column, marked: pl.Series, problem: str) -> None:
        self.position, self.marked, self.rows = column.position, marked.fill_null(False), marked.arg_true()
        value = column.cells[self.rows[0]]
        cell = "an empty cell" if value is None or not str(value).strip() else shown(value)
        self.place = column.grid.place(self.rows[0])
        self.detail = f"column {shown(column.heading)}: {cell} {problem}"
        others = f" ({len(self.rows):,} rows are like this)" if len(self.rows) > 1 else ""
        super().__init__(f"{column.grid.source}, {self.place}, {self.detail}{others}")

    def __reduce__(self) -> tuple[type[HushcountError], tuple[str]]:
        return HushcountError, (str(self),)  # Only the message crosses to another process.


def has_text_form(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Binary, pl.Object, pl.Duration)


def shown(value: object) -> str:
    """A cell as a message quotes it: short, and with no control characters."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "…")


@dataclass(frozen=True)
class Grid:
    source: str
    headings: list[str]
    cells: pl.DataFrame
    layout: Layout
    place: Callable[[int], str]  # From a row of `cells` to "line 12".
    point_is_decimal: bool = True  # Whether 1.234 can be trusted not to mean 1234.
    is_csv: bool = False
    units: tuple[str | None, ...] = ()  # The row of units under the headings, if there was one.
    lenient: bool = False  # In a donor's own export, an amount that cannot be read is missing.
    said: set[str] = field(default_factory=set)

    def say(self, remark: str) -> None:
        """Give a notice once, however often the table is read."""
        if remark not in self.said:
            self.said.add(remark)
            notice(f"{self.source}{remark}")

    def find(self, name: str) -> Column | None:
        position = locate(self.source, self.headings, name, self.layout)
        if position is None:
            return None
        mapped, heading = self.layout.columns.get(name), self.headings[position]
        if mapped and simplify(mapped) != simplify(heading):
            # One layout serves a cohort's own headings and the plain ones of `import`, but must not hide a typo.
            if get_close_matches(mapped, set(self.headings) - {heading}, cutoff=0.8):
                self.refuse_missing(name)
            self.say(f" has no {shown(mapped)} column, so {shown(heading)} is read as `{name}`")
        return self.at(position, name)

    def need(self, name: str) -> Column:
        return self.find(name) or self.refuse_missing(name)

    def at(self, position: int, name: str) -> Column:
        if position >= self.cells.width:
            self.refuse_missing(name)
        return Column(self, position, name, self.cells.to_series(position).alias(name), COUNTS.get(name, 0))

    def without(self, rows: pl.Series) -> Grid:
        """The same table less the rows at these positions."""
        kept = pl.repeat(True, self.cells.height, eager=True).scatter(rows, False)
        return replace(self, cells=self.cells.filter(kept), place=lambda row: self.place(kept.arg_true()[row]))

    def refuse_missing(self, name: str) -> NoReturn:
        wanted = shown(self.layout.columns[name]) if name in self.layout.columns else f"`{name}`"
        listed = ", ".join(shown(heading) for heading in self.headings[:12] if heading)
        more = f" and {len(self.headings) - 12} more" if len(self.headings) > 12 else ""
        raise HushcountError(
            f"{self.source} has no {wanted} column; its headings are {listed}{more}. Add it, or {how_to_map(name)}"
        )


@dataclass(frozen=True)
class Column:
    grid: Grid
    position: int
    name: str
    cells: pl.Series
    counts_up_to: int = 0

    @property
    def heading(self) -> str:
        return self.grid.headings[self.position]

    def unit_size(self, ours: str) -> float | None:
        """The unit that the heading or a row of units states, in `ours`. None if they state none."""
        below = self.grid.units[self.position] if self.grid.units else None
        heading = self.heading if below in (None, "-") else f"{self.heading} ({below})"
        try:
            return stated_size(heading, ours)
        except UnreadableUnit:
            raise HushcountError(
                f"{self.grid.source}: the unit of column {shown(heading)} cannot be told; "
                f"head it with just one of {', '.join(spellings_of(ours))} in brackets"
            ) from None

    @property
    def codes(self) -> dict[str, str]:
        """What the user says that values stand for. An empty meaning is "missing"."""
        layout = self.grid.layout
        missing = () if self.name == "person" else layout.missing
        return dict.fromkeys(missing, "") | layout.values.get(self.name, {})

    def distinct(self) -> Distinct:
        """Each different cell once, as trimmed text. Most columns have few, so slow parsing of them is cheap."""
        if not has_text_form(self.cells.dtype):
            raise HushcountError(
                f"{self.grid.source}: column {shown(self.heading)} holds {self.cells.dtype}; store numbers or text"
            )
        cells = self.cells
        if len(cells) > 100_000 and len(cells.head(1000).rle()) < 100:  # Long runs, as of one person's rows.
            cells = cells.rle().struct.field("value")
        raw = cells.unique(maintain_order=True).drop_nulls()
        text = raw.cast(pl.String)
        if raw.dtype.is_float():
            text = text.str.strip_suffix(".0").replace("NaN", "")
        if self.grid.is_csv:
            text = formulas.restore(text)
        text = text.str.strip_chars()
        if self.codes:
            text = text.replace(self.codes)
        return Distinct(self, raw, text.replace("", None))

    def refuse(self, bad: pl.Series, problem: str) -> None:
        """Stop at the cells marked `bad`, if there are any. Mark all that have the fault."""
        if bad.any():
            raise BadCells(self, bad, problem)

    def ask(self, doubtful: pl.Series, question: str) -> None:
        """Stop at cells which show that the file as a whole is in doubt. Leaving them out would not settle it."""
        if doubtful.any():
            raise HushcountError(str(BadCells(self, doubtful, question)))


@dataclass(frozen=True)
class Distinct:
    column: Column
    raw: pl.Series
    text: pl.Series

    def rows(self, marked: pl.Series) -> pl.Series:
        """Mark the column's rows that hold one of the marked values."""
        return self.column.cells.is_in(self.raw.filter(marked).implode())

    def refuse(self, bad: pl.Series, problem: str) -> None:
        if bad.any():
            self.column.refuse(self.rows(bad), problem)

    def ask(self, doubtful: pl.Series, question: str) -> None:
        if doubtful.any():
            self.column.ask(self.rows(doubtful), question)

    def spread(self, meanings: pl.Series) -> pl.Series:
        """The whole column, with each value replaced by its meaning."""
        cells = self.column.cells
        if meanings.dtype == cells.dtype and meanings.equals(self.raw):
            return cells
        if self.raw.is_empty():
            return pl.Series(cells.name, dtype=meanings.dtype).extend_constant(None, len(cells))
        if cells.dtype == pl.String and len(self.raw) < 1 << 17:  # Twice as fast, while the table of values is small.
            return meanings.gather(cells.cast(pl.Enum(self.raw)).to_physical()).alias(cells.name)
        return cells.replace_strict(self.raw, meanings, default=None, return_dtype=meanings.dtype)
