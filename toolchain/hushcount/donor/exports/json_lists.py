"""A JSON list of entries, as a grid."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.exports.members import Member
from hushcount.study.tables import limits
from hushcount.study.tables.grid import Grid
from hushcount.study.tables.layout import Layout

_MONTH_FIRST = Layout(date_order="mdy")
_MAX_JSON = 256 * limits.MB  # A month of minutes is 3 MB.


def json_grid(member: Member, fields: Sequence[str], layout: Layout = _MONTH_FIRST) -> Grid:
    """A field such as `weight.grams` lies inside another."""
    content = member.read(_MAX_JSON)
    # As a Python object, a value takes the memory of several cells.
    limits.check_density(member.label, 4 * content.count(b","), limits.MAX_CELLS_PER_BYTE * member.packed)
    try:
        entries = json.loads(content, parse_int=str, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise HushcountError(f"{member.label} is not valid JSON ({error}); download the export again") from None
    try:
        cells = pl.DataFrame([pl.Series(name, _values(entries, name), pl.String) for name in fields])
    except (AttributeError, TypeError, pl.exceptions.PolarsError):
        raise HushcountError(
            f"{member.label} is not a list of entries with {', '.join(fields)}; download the export again"
        ) from None
    return Grid(member.label, list(fields), cells, layout, lambda row: f"entry {row + 1}", lenient=member.lenient)


def _values(entries: list[Any], field: str) -> list[Any]:
    outer, _, name = field.rpartition(".")
    if outer:
        entries = [inner or {} for inner in _values(entries, outer)]
    return [entry.get(name) for entry in entries]
