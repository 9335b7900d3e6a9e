"""A table's cells before they are given a meaning, and where in the file each came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NoReturn

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.columns import BUILT_IN
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.layout import (
    Layout,
    UnreadableUnit,
    how_to_map,
    how_to_set,
    locate,
    simplify,
    spellings_of,
    stated_size,
)

# What a spreadsheet would run. Our CSV puts an apostrophe before it, and one more before any that it has already.
FORMULA = r"('*(?:\s*[=+\-@＝＋－＠]|[\t\r]))"
# Columns of whole numbers, and the most that they reach. Below that, 9.412 has thousands and not decimals.
COUNTS = {name: 2 * int(c.plausible[1]) for name, c in BUILT_IN.items() if c.plausible and c.combine == "sum"}


class NoRows(HushcountError):
    """The table has its headings and nothing else that can be read."""


class NoTable(HushcountError):
    """The file is something else, such as a photo."""


class BadCells(HushcountError):
    """Cells of one column that cannot be read, all for one reason."""

    def __init__(self, column: GridColumn, rows: list[int], problem: str, remedy: str = "") -> None:
        self.position, self.rows = column.position, rows
        [value] = column.cells.texts(rows[:1])
        cell = shown(value) if value and value.strip() else "an empty cell"
        self.place = column.grid.place(self.rows[0])
        self.detail = f"column {shown(column.heading)}: {cell} {problem}"
        others = f" ({len(self.rows):,} rows are like this)" if len(self.rows) > 1 else ""
        super().__init__(f"{column.grid.source}, {self.place}, {self.detail}{others}", remedy)

    def __reduce__(self) -> tuple[type[HushcountError], tuple[str]]:
        return HushcountError, (str(self),)  # Only the message crosses to another process.


def without_apostrophe(text: str) -> str:
    return text[1:] if text.startswith("'") and re.match(FORMULA, text[1:]) else text


def shown(value: object) -> str:
    """A cell as a message quotes it: short, and with no control characters."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "…")


@dataclass(frozen=True)
class Grid:
    source: str
    headings: list[str]
    columns: list[Cells]
    layout: Layout
    place: Callable[[int], str]  # From a row to "line 12".
    point_is_decimal: bool = True  # Whether 1.234 can be trusted not to mean 1234.
    is_csv: bool = False
    units: tuple[str | None, ...] = ()  # The row of units under the headings, if there was one.
    lenient: bool = False  # In a donor's own export, an amount that cannot be read is missing.
    said: set[str] = field(default_factory=set)

    @property
    def height(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def say(self, remark: str, remedy: str = "") -> None:
        """Give a notice once, however often the table is read."""
        if remark not in self.said:
            self.said.add(remark)
            notice(f"{self.source}{remark}", remedy)

    def find(self, name: str) -> GridColumn | None:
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

    def need(self, name: str) -> GridColumn:
        return self.find(name) or self.refuse_missing(name)

    def at(self, position: int, name: str) -> GridColumn:
        if position >= len(self.columns):
            self.refuse_missing(name)
        return GridColumn(self, position, name, self.columns[position], COUNTS.get(name, 0))

    def without(self, rows: Sequence[int]) -> Grid:
        """The same table less the rows at these positions, which are in order."""

        def place(row: int) -> str:
            for dropped in rows:
                row += dropped <= row
            return self.place(row)

        return replace(self, columns=[cells.without(rows) for cells in self.columns], place=place) if rows else self

    def refuse_missing(self, name: str) -> NoReturn:
        wanted = shown(self.layout.columns[name]) if name in self.layout.columns else f"`{name}`"
        listed = ", ".join(shown(heading) for heading in self.headings[:12] if heading)
        more = f" and {len(self.headings) - 12} more" if len(self.headings) > 12 else ""
        raise HushcountError(
            f"{self.source} has no {wanted} column; its headings are {listed}{more}", f"add it, or {how_to_map(name)}"
        )


@dataclass(frozen=True)
class GridColumn:
    grid: Grid
    position: int
    name: str
    cells: Cells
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

    @cached_property
    def raw(self) -> Cells:
        if not self.cells.has_text_form:
            raise HushcountError(
                f"{self.grid.source}: column {shown(self.heading)} holds {self.cells.kind}; store numbers or text"
            )
        return self.cells.as_text()

    @cached_property
    def texts(self) -> dict[Any, str]:
        """Each different cell once, and its trimmed text. Most columns have few, so slow parsing of them is cheap."""
        codes, restore = self.codes, without_apostrophe if self.grid.is_csv else str
        texts = {cell: restore(cell).strip() if cell else "" for cell in self.raw.distinct()}
        return {cell: codes.get(text, text) for cell, text in texts.items()} if codes else texts

    def refuse(self, bad: Collection[Any], problem: str, remedy: str = "") -> None:
        """Stop at the cells with these values, if there are any. Give all that have the fault."""
        if bad and (rows := self.raw.rows(bad)):
            raise BadCells(self, rows, problem, remedy)

    def refuse_rows(self, rows: list[int], problem: str) -> None:
        if rows:
            raise BadCells(self, rows, problem)

    def ask(self, doubtful: Collection[Any], question: str) -> None:
        """Stop at values which show that the file as a whole is in doubt. Leaving them out would not settle it."""
        if doubtful:
            self.ask_rows(self.raw.rows(doubtful), question)

    def ask_rows(self, rows: list[int], question: str, setting: str = "", values: str = "") -> NoReturn:
        """`setting` is the key that would answer it, with one of those `values`."""
        raise HushcountError(BadCells(self, rows, question).cause, setting and how_to_set(setting, values), setting)

    def blanked(self, rows: list[int]) -> Cells:
        values = list(self.raw)
        for row in rows:
            values[row] = None
        return Cells(values, self.cells.kind)
