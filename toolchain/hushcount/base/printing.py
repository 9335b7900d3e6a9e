"""Results: one `Document` prints, shows in a notebook and makes an HTML page."""

from __future__ import annotations

import json
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


class Text(NamedTuple):
    """A paragraph with a style. A plain one is a `str`."""

    style: Literal["h2", "h3", "strong", "note", "warning", "item", "term", "quote", "code"]
    text: str


class TextTable(NamedTuple):
    headings: Sequence[str]
    rows: list[list[str]]
    title: str = ""


class Chart(NamedTuple):
    figure: Figure
    caption: str


class Diagram(NamedTuple):
    """Rows of boxes, each leading to the next. A box has lines of text."""

    boxes: Sequence[Sequence[Sequence[str]]]


class Document(NamedTuple):
    """Within another document, it is folded under its title unless `is_open`. Only HTML shows those, and pictures."""

    blocks: Sequence[Block]
    title: str = ""
    is_open: bool = False

    def html(self) -> str:
        """A self-contained page, or with no title a part of one."""
        from hushcount.base import pages

        template = Path(__file__).with_name("document.html" if self.title else "blocks.html")
        return pages.render(template, blocks=self.blocks, title=self.title, image=pages.image)

    def __str__(self) -> str:
        return "".join(map(_printed, self.blocks)).rstrip("\n")


Block = str | Text | TextTable | Chart | Diagram | Document


def _printed(block: Block) -> str:
    match block:
        case Text("warning", text):  # It may name a file, so it stays on one line.
            return f"{text}\n"
        case Text("code", text):
            return f"{text}\n\n"
        case Text("quote", text):
            return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ") + "\n\n"
        case str(text) | Text(_, text):
            return textwrap.fill(text, 100) + "\n\n"
        case TextTable(headings, rows, title):
            return _drawn(headings, rows, title) + "\n"
    return ""


class Shown(ABC):
    """A result that shows itself."""

    @abstractmethod
    def summary(self) -> Document: ...

    def _repr_html_(self) -> str:
        return self.summary().html()

    def __repr__(self) -> str:
        return str(self.summary())


class ShownTable(Shown):
    """A result that is one table and remarks on it."""

    table: pl.DataFrame

    @abstractmethod
    def remarks(self) -> list[str]: ...

    def to_frame(self) -> pl.DataFrame:
        return self.table

    def summary(self) -> Document:
        cells = [["" if cell is None else str(cell) for cell in row] for row in self.table.head(10).rows()]
        return Document(
            [*self.remarks(), TextTable(self.table.columns, cells, f"{len(cells)} of {len(self.table):,} rows")]
        )


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False, default=str))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    print(_drawn(headings, rows, title))


def _drawn(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text as Plain

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(Plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Plain(str(cell)) for cell in row))  # so that users' brackets are not markup
    console = Console(force_jupyter=False)
    if not console.is_terminal:
        console.width = 200
    with console.capture() as drawn:
        console.print(table)
    lines = [line.rstrip() for line in drawn.get().splitlines() if line.strip()]
    return "\n".join([*([title] if title else []), *lines, ""])


def print_paragraphs(paragraphs: Iterable[str]) -> None:
    for paragraph in paragraphs:
        print(textwrap.fill(paragraph, 100), end="\n\n", flush=True)
