"""Columns of text: who a row is about, their sex, and free answers."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from hushcount.tables.grid import Column, Distinct
from hushcount.tables.layout import how_to_set
from hushcount.tables.numbers import MISSING

SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman", "women", "weiblich", "femme", "mujer"], "F"),
    **dict.fromkeys(["m", "male", "man", "men", "männlich", "homme", "hombre"], "M"),
}
_NEITHER = r"^(x|d|o|u|nb|others?|diverse?|intersex|non.?binary|unknown|unspecified|not .*|prefer not .*|declined)$"


def _labels(column: Column) -> Distinct:
    """An accent may be part of its letter or follow it, and the two look the same."""
    values = column.distinct()
    is_ascii = values.text.str.len_bytes().sum() == values.text.str.len_chars().sum()
    return values if is_ascii else replace(values, text=values.text.str.normalize("NFC"))


def read_text(column: Column) -> pl.Series:
    """Only an empty cell is missing: "NA" may be a region and "None" an answer."""
    values = _labels(column)
    return values.spread(values.text)


def read_person(column: Column) -> pl.Series:
    values = _labels(column)
    people = values.spread(_without_exponents(values))
    column.refuse(people.is_null(), "does not say whose row this is; fill it in or delete the row")
    return people


def _without_exponents(values: Distinct) -> pl.Series:
    """Spreadsheets show a long id as 1.50396E+09 and save it so, which can make two people one."""
    parts = values.text.str.extract_groups(r"^(\d)(?:[.,](\d+))?[Ee]\+(\d\d?)$").struct.unnest()
    lead, fraction, exponent = parts[:, 0], parts[:, 1].fill_null(""), parts[:, 2].cast(pl.Int64)
    if lead.null_count() == len(lead):
        return values.text
    if not (fraction.str.len_chars() >= exponent).any():
        values.ask(lead.is_not_null(), "is an id that a spreadsheet has rounded; save that column as text")
    digits = (lead + fraction).str.pad_end(100, "0").str.head(exponent + 1)
    return digits.fill_null(values.text).alias(values.text.name)


def read_sex(column: Column) -> pl.Series:
    values = _labels(column)
    words = values.text.str.to_lowercase()
    sexes = words.replace_strict(SEXES, default=None, return_dtype=pl.String)
    neither = words.str.contains(_NEITHER)
    values.refuse(
        sexes.is_null() & ~neither & ~words.is_in(MISSING),
        f"is not F or M; correct it, or to say what it stands for, {how_to_set('values', 'sex:CODE=F')}",
    )
    if neither.any():
        column.grid.say(f": sex is neither F nor M in {values.rows(neither).sum():,} rows, so it is missing")
    return values.spread(sexes)
