"""Numbers, with either decimal mark and any common thousands separator."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from hushcount.base.spellings import MISSING
from hushcount.core.columns import BUILT_IN
from hushcount.donor.tables.cells import NUMBERS, Cells
from hushcount.donor.tables.grid import GridColumn, shown
from hushcount.donor.tables.layout import SIZES, how_to_set

_AGE_BAND = r"[<>≤≥]=?\s*\d+|\d+\s*(\+|(-|–|to)\s*\d+)"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d+|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)?([{mark}]\d*)?([eE][+-]?\d+)?", re.ASCII
    )
    for mark, other in _OTHER_MARK.items()
}
_AS_PYTHON = {mark: str.maketrans(mark, ".", f"{other} '’") for mark, other in _OTHER_MARK.items()}

ByMark = dict[str, float]  # What a text is with each decimal mark that makes sense of it.


def read_numbers(columns: Sequence[GridColumn]) -> list[Cells]:
    """Floats, or None for missing. Columns go together, since one may show the decimal mark of another."""

    @cache
    def parsed(at: int) -> dict[Any, ByMark]:
        return {cell: _both_ways(text) for cell, text in _bare_texts(columns[at]).items()}

    def marks_in_table() -> set[str]:
        written = (at for at, column in enumerate(columns) if column.cells.kind != NUMBERS)
        return {mark for at in written for mark in _marks_seen(parsed(at).values())}

    read = (_plain(column) or _choose(column, parsed(at), marks_in_table) for at, column in enumerate(columns))
    return list(map(_in_our_unit, columns, read))


def holds_numbers(column: GridColumn) -> bool:
    """Whether a column is numeric, allowing for some bad cells, which reading it then reports."""
    if not column.cells.has_text_form:
        return False
    if plain := column.cells if column.cells.kind == NUMBERS else _plain(column):
        return plain.blanks() < len(plain)
    texts = _bare_texts(column)
    numeric = [cell for cell, text in texts.items() if _both_ways(text) or re.match(r"-?[\d.,]+( \D{1,6}|%)$", text)]
    return len(column.raw.rows(numeric)) * 2 > len(column.raw.rows(texts))


def _plain(column: GridColumn) -> Cells | None:
    """By a shortcut, with the decimal mark if the user or the first rows leave no doubt of it."""
    if column.cells.kind == NUMBERS:
        return column.cells.plain_numbers(".", column.codes)
    marks = _marks_seen([_both_ways(cell) for cell in set(column.cells.head(200)) if cell])
    if not marks and column.grid.point_is_decimal and not column.counts_up_to:
        marks = {"."}
    mark = column.grid.layout.decimal or (min(marks) if len(marks) == 1 else None)
    return column.cells.plain_numbers(mark, column.codes)


def _unit_size(column: GridColumn) -> float:
    known = BUILT_IN.get(column.name)
    return (column.unit_size(known.unit) if known else None) or 1


def _in_our_unit(column: GridColumn, numbers: Cells) -> Cells:
    size = _unit_size(column)
    if size == 1:
        return numbers
    unit = BUILT_IN[column.name].unit
    column.grid.say(f": column {shown(column.heading)} is converted to {unit}, at {size:.5g} {unit} each")
    return numbers.scaled(size)


def _bare_texts(column: GridColumn) -> dict[Any, str]:
    """Of the cells that are not missing, without the column's unit."""
    texts = {cell: unicodedata.normalize("NFKC", text).replace("−", "-") for cell, text in column.texts.items()}
    texts = {cell: text for cell, text in texts.items() if text and text.lower() not in MISSING}
    for cell in [cell for cell, text in texts.items() if not text[-1].isdigit()]:
        texts[cell] = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", texts[cell])  # Accountants' negatives.
        if known := BUILT_IN.get(column.name):
            size = _unit_size(column)
            words = [word for word, each in SIZES.get(known.unit, {known.unit: 1}).items() if each == size]
            texts[cell] = re.sub(rf"(?i)(\d)\s*({'|'.join(words)})$", r"\1", texts[cell])
    if column.name == "age" and (bands := [cell for cell, text in texts.items() if re.fullmatch(_AGE_BAND, text)]):
        example = min(map(texts.pop, bands))
        column.grid.say(
            f": {len(column.raw.rows(bands)):,} ages are bands such as {shown(example)} and count as missing",
            f"to put each at an age, {how_to_set('values', shown(f'age:{example}=AGE'))}",
        )
    return texts


def _both_ways(text: str) -> ByMark:
    read = {mark: float(text.translate(_AS_PYTHON[mark])) for mark, form in _NUMBER.items() if form.fullmatch(text)}
    return {mark: number for mark, number in read.items() if math.isfinite(number)}


def _marks_seen(parsed: Collection[ByMark]) -> set[str]:
    return {mark for by_mark in parsed if len(by_mark) == 1 for mark in by_mark}


def _choose(column: GridColumn, parsed: dict[Any, ByMark], marks_in_table: Callable[[], set[str]]) -> Cells:
    is_typed, stated = column.cells.kind == NUMBERS, column.grid.layout.decimal
    marks: Sequence[str]
    if stated and not is_typed:
        marks, problem = [stated], f"is not a number with {stated!r} as its decimal mark"
    else:
        mark = "." if is_typed else _decimal_mark(column, parsed, marks_in_table)
        marks, problem = [mark, _OTHER_MARK[mark]], "is not a number"
    numbers = {cell: by_mark.get(marks[0], by_mark.get(marks[-1])) for cell, by_mark in parsed.items()}
    column.refuse(
        [cell for cell, number in numbers.items() if number is None],
        problem,
        f"correct it, leave it empty, or {how_to_set('missing', 'VALUE')}",
    )
    return column.raw.spread({cell: numbers.get(cell) for cell in column.texts})


def _decimal_mark(column: GridColumn, parsed: dict[Any, ByMark], marks_in_table: Callable[[], set[str]]) -> str:
    """Settle what 1,234 or 1.234 means, or ask."""
    doubtful = [cell for cell, by_mark in parsed.items() if len(set(by_mark.values())) == 2]
    if not doubtful:
        return "."
    # As the decimal mark, the sign in a doubtful value makes it the smaller.
    used = {"." if abs(parsed[cell]["."]) < abs(parsed[cell][","]) else "," for cell in doubtful}
    if len(seen := _marks_seen(parsed.values())) == 1:
        return min(seen)
    if not seen and len(used) == 1:
        as_thousands, most = _OTHER_MARK[min(used)], column.counts_up_to / _unit_size(column)
        if all(abs(parsed[cell][as_thousands]) <= most for cell in doubtful):
            return as_thousands
        if len(elsewhere := marks_in_table()) == 1:
            return min(elsewhere)
        if used == {"."} and column.grid.point_is_decimal:
            return "."
    column.ask_rows(column.raw.rows(doubtful), "may have decimals or thousands", "decimal", "'.' or ','")
