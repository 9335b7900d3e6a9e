"""Calendar dates, however they are spelled."""

from __future__ import annotations

import datetime as dt
import re
import unicodedata

import polars as pl

from hushcount.study.tables.grid import Distinct
from hushcount.study.tables.layout import how_to_set

FIRST_YEAR, LAST_YEAR = 1900, 2199
SECOND = 1_000_000  # Times are counted in microseconds.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for length in range(3, 10)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
NOT_A_DATE = "is not a date; write it as 2024-01-31"


def read_days(values: Distinct) -> pl.Series:
    """One Date for each of `values`. One order of day and month must fit them all, and only one."""
    stated = values.column.grid.layout.date_order
    readings: dict[str, list[dt.date | None]] = {order: [] for order in ([stated] if stated else _ORDER_NAMES)}
    possible = [_possible_dates(text or "", stated) for text in values.text]
    values.refuse(pl.Series([not any(dates.values()) for dates in possible], dtype=pl.Boolean), NOT_A_DATE)
    for text, dates in zip(values.text, possible, strict=True):
        if not any(dates.get(order) for order in readings):
            why = "as stated" if stated else "as other rows are"
            problem = f"is not a date with the {_ORDER_NAMES[next(iter(readings))]}, {why}"
            values.ask(values.text.eq_missing(text), f"{problem}; write all dates in one order")
        readings = {order: found for order, found in readings.items() if dates.get(order)}
        for order, found in readings.items():
            found.append(dates[order])
    first, *others = (pl.Series(found, dtype=pl.Date) for found in readings.values())
    for other in others:
        choices = " or ".join(readings)
        values.ask(first != other, f"can be read as two different dates; {how_to_set('date_order', choices)}")
    return first


def _possible_dates(text: str, stated: str | None) -> dict[str, dt.date | None]:
    """What `text` means under each order. Most spellings mean the same under all."""
    text = _WEEKDAY.sub("", unicodedata.normalize("NFKC", text[:60]).lower())
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", "", text)
    if re.fullmatch(r"[0-9]{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = re.findall(r"[0-9]+|[^\s0-9/.,\-年月日]+", text)
    if len(parts) != 3:
        return {}
    first, second, third = parts
    if first in _MONTHS:
        return dict.fromkeys(_ORDER_NAMES, _date(third, first, second))
    if len(first) == 4:
        return dict.fromkeys(_ORDER_NAMES, _date(first, second, third))
    if second in _MONTHS and stated != "ymd":
        return dict.fromkeys(_ORDER_NAMES, _date(third, second, first))
    dates = {"dmy": _date(third, second, first), "mdy": _date(third, first, second)}
    if stated == "ymd" or "." not in text:
        dates["ymd"] = _date(first, second, third)
    return dates


def _date(year: str, month: str, day: str) -> dt.date | None:
    try:
        number = int(year)
        if len(year) == 2:
            number += 2000 if number < 69 else 1900
        if not FIRST_YEAR <= number <= LAST_YEAR or len(day) > 2:
            return None
        return dt.date(number, _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return None
