"""Numbers, with either decimal mark and any common thousands separator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from hushcount.core.columns import BUILT_IN
from hushcount.study.tables.grid import Column, Distinct, shown
from hushcount.study.tables.layout import how_to_set
from hushcount.study.tables.stated_units import SIZES

MISSING = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "\\n", "-", "--", "–", "—", ".", "?"]
_AGE_BAND = r"^([<>≤≥]=?\s*\d+|\d+\s*(\+|(-|–|to)\s*\d+))$"


@dataclass(frozen=True)
class _Parsed:
    """A column's different values, read once with each decimal mark. Null where that mark makes no sense."""

    values: Distinct
    text: pl.Series
    by_mark: dict[str, pl.Series]

    @property
    def doubtful(self) -> pl.Series:
        return (self.by_mark["."] != self.by_mark[","]).fill_null(False)

    @property
    def marks_seen(self) -> set[str]:
        point, comma = self.by_mark["."].is_not_null(), self.by_mark[","].is_not_null()
        return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}


def read_numbers(columns: Sequence[Column]) -> list[pl.Series]:
    """Float64 with null for missing. Columns go together, since one may show the decimal mark of another."""
    unsure = {at: _read_both_ways(column) for at, column in enumerate(columns) if not _is_plain(column)}
    marks_seen = {mark for parsed in unsure.values() for mark in parsed.marks_seen}
    read = (_choose(unsure[at], marks_seen) if at in unsure else _finite(column) for at, column in enumerate(columns))
    return list(map(_in_our_unit, columns, read))


def _unit_size(column: Column) -> float:
    known = BUILT_IN.get(column.name)
    return (column.unit_size(known.unit) if known else None) or 1


def _in_our_unit(column: Column, numbers: pl.Series) -> pl.Series:
    size = _unit_size(column)
    if size == 1:
        return numbers
    unit = BUILT_IN[column.name].unit
    column.grid.say(f": column {shown(column.heading)} is converted to {unit}, at {size:.5g} {unit} each")
    return numbers * size


def holds_numbers(column: Column) -> bool:
    """Whether a column is numeric, allowing for some bad cells, which reading it then reports."""
    if column.cells.dtype not in (pl.String, pl.Categorical):
        return column.cells.dtype.is_numeric() and column.cells.null_count() < len(column.cells)
    parsed = _read_both_ways(column)
    with_unit = parsed.text.str.contains(r"^-?[\d.,]+( \D{1,6}|%)$")
    numeric = parsed.values.rows(with_unit | parsed.by_mark["."].fill_null(parsed.by_mark[","]).is_not_null())
    return numeric.sum() * 2 > parsed.values.rows(parsed.text.is_not_null()).sum()


def _is_plain(column: Column) -> bool:
    return column.cells.dtype.is_numeric() and not column.codes


def _finite(column: Column) -> pl.Series:
    numbers = column.cells.cast(pl.Float64)
    if column.cells.dtype.is_integer() or numbers.is_finite().all():
        return numbers
    column.refuse(numbers.is_infinite(), "is not a number; correct it or leave it empty")
    return numbers.fill_nan(None)


def _read_both_ways(column: Column) -> _Parsed:
    values = column.distinct()
    text = values.text.str.normalize("NFKC").str.replace_all("−", "-", literal=True)
    text = text.set(text.str.to_lowercase().is_in(MISSING).fill_null(False), None)
    if text.str.contains(r"[^0-9]$").any():
        text = text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-${1}${2}")  # Accountants' negatives.
        if known := BUILT_IN.get(column.name):
            size = _unit_size(column)
            words = [word for word, each in SIZES.get(known.unit, {known.unit: 1}).items() if each == size]
            text = text.str.replace(rf"(?i)(\d)\s*({'|'.join(words)})$", "${1}")
    if column.name == "age":
        text = _without_age_bands(values, text)
    point = _parse(text, ".", ",")
    return _Parsed(
        values, text, {".": point, ",": point if column.cells.dtype.is_numeric() else _parse(text, ",", ".")}
    )


def _parse(text: pl.Series, mark: str, other: str) -> pl.Series:
    thousands = f"[{other} '’]"
    whole = rf"\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+"
    valid = text.str.contains(rf"^[+-]?({whole})?([{mark}]\d*)?([eE][+-]?\d+)?$")
    numbers = text.str.replace_all(thousands, "").str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~(valid & numbers.is_finite()).fill_null(False), None)


def _without_age_bands(values: Distinct, text: pl.Series) -> pl.Series:
    bands = text.str.contains(_AGE_BAND).fill_null(False)
    if bands.any():
        example = text.filter(bands).min()
        values.column.grid.say(
            f": {values.rows(bands).sum():,} ages are bands such as {shown(example)} and "
            f"count as missing; to put each at an age, {how_to_set('values', shown(f'age:{example!s}=AGE'))}"
        )
    return text.set(bands, None)


def _choose(parsed: _Parsed, marks_in_table: set[str]) -> pl.Series:
    values, by_mark = parsed.values, parsed.by_mark
    stated = values.column.grid.layout.decimal
    if stated and not values.column.cells.dtype.is_numeric():
        numbers, problem = by_mark[stated], f"is not a number with {stated!r} as its decimal mark"
    else:
        mark = _decimal_mark(parsed, marks_in_table) if parsed.doubtful.any() else "."
        numbers, problem = by_mark[mark].fill_null(by_mark["," if mark == "." else "."]), "is not a number"
    values.refuse(
        numbers.is_null() & parsed.text.is_not_null(),
        f"{problem}; correct it, leave it empty, or {how_to_set('missing', 'VALUE')}",
    )
    return values.spread(numbers)


def _decimal_mark(parsed: _Parsed, marks_in_table: set[str]) -> str:
    """Settle what 1,234 or 1.234 means, or ask."""
    column, doubtful = parsed.values.column, parsed.text.filter(parsed.doubtful)
    used = {mark for mark in ".," if doubtful.str.contains(mark, literal=True).any()}
    if len(parsed.marks_seen) == 1:
        return min(parsed.marks_seen)
    if not parsed.marks_seen and len(used) == 1:
        as_thousands = "," if used == {"."} else "."
        most = column.counts_up_to / _unit_size(column)
        if (parsed.by_mark[as_thousands].filter(parsed.doubtful).abs() <= most).all():
            return as_thousands
        if len(marks_in_table) == 1:
            return min(marks_in_table)
        if used == {"."} and column.grid.point_is_decimal:
            return "."
    either = how_to_set("decimal", "'.' or ','")
    parsed.values.ask(parsed.doubtful, f"may have decimals or thousands; to name the decimal mark, {either}")
    raise AssertionError("ask() stops at a doubtful value")
