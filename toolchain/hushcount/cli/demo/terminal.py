"""Plain lines of a fixed width, the same in a terminal and in a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from hushcount.base import notices

WIDTH = 100
_INDENT = "   "
_PROGRESS_LINES = 3  # for each part of the story


class _Hearing:
    def __init__(self, shows_progress: bool) -> None:
        self.notices: list[str] = []
        self.bar, self._pace = ExitStack(), notices.Pace(_PROGRESS_LINES) if shows_progress else None

    def notice(self, message: str) -> None:
        self.notices.append(message)

    def progress(self, description: str, total: int) -> Callable[[int], None]:
        self.bar.close()
        if self._pace is None:
            return lambda _: None
        return self.bar.enter_context(notices.shown_progress(description, total, self._pace))


@contextmanager
def held(shows_progress: bool = True) -> Iterator[list[str]]:
    """This thread's notices go to the caller, unless the work fails, which they may explain."""
    hearing = _Hearing(shows_progress)
    try:
        with notices.told_to(hearing), hearing.bar:
            yield hearing.notices
    except Exception:
        for message in hearing.notices:
            notices.notice(message)
        raise


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def say(*sentences: str, indent: str = _INDENT) -> None:
    """Each starts a line."""
    for line in Text("\n".join(sentences)).wrap(Console(), WIDTH - len(indent)):
        print(indent + line.plain.rstrip(), flush=True)


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    """The columns in `right` are aligned to the right."""
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        cells = [
            " " * (width - cell_len(cell)) + cell if at in right else set_cell_size(cell, width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print((_INDENT + "  " + "  ".join(cells)).rstrip(), flush=True)


def shortened(text: str, width: int) -> str:
    """Users' text, on one line and with nothing that a terminal would obey."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
