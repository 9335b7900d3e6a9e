"""Where a column's cells are kept. The rules see only its different values, and so serve any way of keeping them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import repeat
from operator import contains
from pathlib import Path
from typing import Any

TEXT, NUMBERS, TYPED = "text", "numbers", "typed"


class Cells:
    """In a list, with None for an empty cell. A study's large tables have a subclass on Polars.

    `kind` is how the file stored them: as TEXT, NUMBERS, otherwise TYPED, or as a named type that has no text form.
    """

    def __init__(self, values: Any, kind: str = TEXT) -> None:
        self.values, self.kind = values, kind

    @classmethod
    def of_texts(cls, texts: list[str | None]) -> Cells:
        if not set(map(type, texts)) <= {str, type(None)}:
            raise TypeError("a cell is not text")
        return cls(texts)

    @staticmethod
    def count_lines(piece: bytes) -> int:
        return piece.count(b"\n")

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    @property
    def has_text_form(self) -> bool:
        return self.kind in (TEXT, NUMBERS, TYPED)

    def as_text(self) -> Cells:
        return self

    def texts(self, rows: Sequence[int]) -> list[Any]:
        return [self.values[row] for row in rows]

    def head(self, count: int) -> list[Any]:
        return self.texts(range(min(count, len(self))))

    def blanks(self) -> int:
        return int(self.values.count(None))

    def distinct(self) -> list[Any]:
        """In the order of their first rows."""
        return list(dict.fromkeys(self.values))

    def distinct_rows(self, *others: Cells) -> int:
        return len(set(zip(self, *others, strict=True)))

    def rows(self, values: Collection[Any]) -> list[int]:
        wanted = set(values)
        return [row for row, value in enumerate(self.values) if value in wanted] if wanted else []

    def rows_like(self, pattern: str, found: bool = True) -> list[int]:
        """Those in which the pattern is found, or those in which it is not."""
        search = re.compile(pattern).search
        return self.rows([text for text in self.distinct() if bool(search(text or "")) == found])

    def rows_without_digits(self) -> list[int]:
        return self.rows_like("[0-9]", found=False)

    def without(self, rows: Iterable[int]) -> Cells:
        dropped = set(rows)
        return Cells([value for row, value in enumerate(self.values) if row not in dropped], self.kind)

    def spread(self, meanings: dict[Any, Any]) -> Cells:
        """With each value replaced by its meaning. The keys are `distinct()`, in that order."""
        return Cells(list(map(meanings.__getitem__, self.values)))

    def map(self, meaning: Callable[[Any], Any]) -> Cells:
        return self.spread({value: meaning(value) for value in self.distinct()})

    def compute(self, formula: Callable[..., Any], *others: Cells) -> Cells:
        """Row by row. The formula may use only operators, since a subclass hands it whole columns."""
        return Cells(list(map(formula, self.values, *others)))

    def scaled(self, factor: float) -> Cells:
        return Cells([None if value is None else value * factor for value in self.values])

    def rounded(self) -> Cells:
        return Cells(list(map(round, self.values)))

    def split(self, divider: str) -> tuple[Cells, Cells]:
        """What is before the first divider, and what is after it."""
        parts = divider.join(self.values).split(divider)  # The quickest way, where each cell has it just once.
        if len(parts) != 2 * len(self) or not all(map(contains, self.values, repeat(divider))):
            parts = [part for text in self.values for part in text.partition(divider)[::2]]
        return Cells(parts[::2]), Cells(parts[1::2])

    def split_off(self, ending: str) -> tuple[Cells, Cells]:
        """What is before a pattern, and the rest."""
        starts = [re.sub(ending, "", text) for text in self.values]
        return Cells(starts), Cells([text[len(start) :] for text, start in zip(self.values, starts, strict=True)])

    # A subclass may have shortcuts for plain spellings. None leaves the work, and every refusal, to the rules.

    @classmethod
    def parse_csv(cls, content: bytes | Path, separator: str, skipped: int, width: int) -> list[Cells] | None:
        return None

    def plain_numbers(self, mark: str | None, codes: dict[str, str]) -> Cells | None:
        """Numbers with no thousands separator, and whole ones if there is no decimal `mark`."""
        return None

    def plain_stamps(self, usual: str) -> tuple[Cells, Cells | None] | None:
        """Microseconds as written, and the text of any offsets from UTC. `usual` is a typical cell."""
        return None

    def plain_clocks(self) -> Cells | None:
        """Microseconds since midnight."""
        return None
