"""Dates and moments, however they are spelled. A moment is microseconds since 1970, and a date is its midnight."""

import datetime as dt
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import add, sub
from zoneinfo import ZoneInfo

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import GridColumn

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_QUARTER = 15 * MINUTE  # Clocks change on a quarter of an hour.
DAYS = range(day_number(dt.date(1900, 1, 1)), day_number(dt.date(2200, 1, 1)))  # Any other is a mistake.
FIRST_UNIX_TIME = 5e8  # In 1985.
_SPREADSHEET_1970 = 25_569
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for length in range(3, 10)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_NOT_A_DATE = "is not a date; write it as 2024-01-31"
_CLOCK = re.compile(
    r"(?:[t\s,]|at\s)*(\d{1,2})(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?)?\s*(?:([ap])\.?m\.?)?\s*"
    r"(z|utc|gmt)?(?:([+-])(\d\d?):?(\d\d)?)?"
)
_CLOCK_AT_END = r"(?i)(?:^|[t\s,]+|\sat\s)\d{1,2}(?::\d\d|\s*[ap]m).*$"


@dataclass(frozen=True)
class Stamps:
    column: GridColumn
    written: Cells  # What the file shows.
    offset: Cells | None = None  # Ahead of UTC, where the file says.

    def instants(self) -> Cells:
        """Moments that can be compared across a clock change."""
        return self.written.compute(sub, self.offset.map(lambda ahead: ahead or 0)) if self.offset else self.written

    def local(self) -> Cells:
        """What the wearer's clock showed."""
        if not self.offset or 0 not in (offsets := set(self.offset.distinct()) - {None}):
            return self.written
        in_utc = offsets == {0}  # Among other offsets, +00:00 is more likely London in winter.
        if in_utc and are_midnights(self.written):
            return self.written  # Dates, which some programs can only write as midnight UTC.
        if zone := self.column.grid.layout.time_zone:
            ahead = self.written.compute(lambda utc: utc // _QUARTER).map(lambda at: _ahead(at, zone))
            is_utc = self.offset.map(lambda stated: int(stated == 0))
            return self.written.compute(lambda moment, shift, moves: moment + shift * moves, ahead, is_utc)
        if in_utc:
            question = "is in UTC, which does not tell the local day"
            self.column.ask_rows(self.offset.rows([0]), question, "time_zone", "Europe/Berlin or the like")
        return self.written


def to_zone(utc: int, zone: str) -> int:
    return utc + _ahead(utc // _QUARTER, zone)


def _ahead(quarter: int, zone: str) -> int:
    utc = min(max(quarter * _QUARTER, DAYS[0] * DAY), DAYS[-1] * DAY)  # Python's years have ends.
    moment = dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=utc)
    return (moment.astimezone(ZoneInfo(zone)).utcoffset() or dt.timedelta()) // dt.timedelta(microseconds=1)


def days_of(moments: Cells) -> Cells:
    return moments.compute(lambda moment: moment // DAY)


def are_midnights(moments: Cells) -> bool:
    return False not in moments.compute(lambda moment: moment % DAY == 0).distinct()


def read_stamps(column: GridColumn) -> Stamps:
    refuse_blanks(column)
    if not column.cells:
        return Stamps(column, column.cells)
    usual = _typical(column)
    if is_counter(column) and not re.fullmatch(r"\d{8}", usual):
        return _from_numbers(column)
    if not column.codes and (plain := column.cells.plain_stamps(usual)):
        written, zones = plain
        offsets = {zone: _read_clock(f"0:00{zone}") for zone in zones.distinct()} if zones else {}
        if all(read and read[0] == 0 for read in offsets.values()):
            return Stamps(column, written, zones and zones.spread({z: r and r[1] for z, r in offsets.items()}))
    if ":" not in usual and not any(re.search(_CLOCK_AT_END, text) for text in column.texts.values()):
        return Stamps(column, _read_dates(column))
    if divider := re.match(r"[\d/.-]+([T ])\d+:", usual):  # Quicker than the pattern, if every row is like that.
        with suppress(HushcountError):
            return _from_parts(column, *column.raw.split(divider[1]))
    return _from_parts(column, *column.raw.split_off(_CLOCK_AT_END))


def is_clock(column: GridColumn) -> bool:
    """Whether the column holds times of day with no date."""
    return bool(re.match(r"(?i)\d{1,2}(:\d\d|\s*[ap]m)", _typical(column)))


def is_counter(column: GridColumn) -> bool:
    return bool(re.fullmatch(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", _typical(column)))


def read_clock(column: GridColumn, date: GridColumn | None) -> Cells:
    """Local moments from times of day and a column of dates."""
    refuse_blanks(column)
    return _join(column, midnights(date), column, blank="").local()


def midnights(date: GridColumn | None) -> Cells | None:
    return read_stamps(date).local().compute(lambda moment: moment // DAY * DAY) if date else None


def refuse_blanks(column: GridColumn) -> None:
    if column.cells.blanks():
        column.refuse([None], f"gives no {column.name}; fill it in or delete the row")


def _typical(column: GridColumn) -> str:
    """An early cell of the commonest form, so that one odd cell does not decide how the rest are read."""
    cells = [cell.strip() for cell in column.cells.head(25) if cell is not None] or [""]
    forms = [re.sub(r"\d{1,7}", "0", cell) for cell in cells]
    counts = Counter(form for form in forms if "0" in form)
    return cells[forms.index(counts.most_common(1)[0][0]) if counts else 0]


def _from_numbers(column: GridColumn) -> Stamps:
    """Spreadsheet day numbers, or Unix time in seconds or milliseconds. In our times their ranges are far apart."""

    def number(text: str) -> float:
        with suppress(ValueError):
            return float(text.replace(",", "."))
        return 0.0

    def outside(low: float, high: float) -> list[int]:
        return numbers.compute(lambda each: (each >= low) & (each <= high)).rows([False, None])

    numbers = column.cells.plain_numbers(".", {}) or column.raw.map(number)
    for per_second in (1, 1000):
        if len(misfits := outside(FIRST_UNIX_TIME * per_second, 5e9 * per_second)) * 2 < len(numbers):
            column.refuse_rows(misfits, _NOT_A_DATE)
            written = numbers.scaled(SECOND / per_second).rounded()
            return Stamps(column, written, written.compute(lambda moment: moment * 0))
    column.refuse_rows(outside(30_000, 80_000), _NOT_A_DATE)
    seconds = numbers.compute(lambda days: (days - _SPREADSHEET_1970) * 86_400).rounded()
    return Stamps(column, seconds.scaled(SECOND))


def _from_parts(column: GridColumn, dates: Cells, clocks: Cells) -> Stamps:
    return _join(column, _read_dates(replace(column, cells=dates)), replace(column, cells=clocks), blank="0:00")


def _join(column: GridColumn, dates: Cells | None, clocks: GridColumn, blank: str) -> Stamps:
    """An empty clock is read as `blank`. With no dates, all fall on 1970-01-01."""
    times, offsets = None if clocks.codes else clocks.raw.plain_clocks(), None
    if times is None:
        read = {cell: _read_clock(text or blank) for cell, text in clocks.texts.items()}
        bad = clocks.raw.rows([cell for cell, clock in read.items() if not clock])
        column.refuse_rows(bad, "has no valid time of day; write it as 13:05 or 13:05:00+01:00")
        times = clocks.raw.spread({cell: clock[0] for cell, clock in read.items() if clock})
        ahead = {cell: clock[1] for cell, clock in read.items() if clock}
        offsets = clocks.raw.spread(ahead) if set(ahead.values()) != {None} else None
    return Stamps(column, times.compute(add, dates) if dates else times, offsets)


@lru_cache(4096)  # Each of an export's files has the same minutes.
def _read_clock(text: str) -> tuple[int, int | None] | None:
    """The time of day, and any offset from UTC."""
    if not (found := _CLOCK.fullmatch(unicodedata.normalize("NFKC", text).lower().rstrip())):
        return None
    hour, minute, zone_hour, zone_minute = (int(part or 0) for part in found.group(1, 2, 7, 8))
    second, (half, utc, sign) = float((found[3] or "0").replace(",", ".")), found.group(4, 5, 6)
    seconds = (hour % 12 + 12 * (half == "p") if half else hour) * 3600 + minute * 60 + second
    is_in_range = seconds <= 86_400 and minute < 60 and second < 61 and zone_hour <= 14 and not (half and hour > 12)
    ahead = (zone_hour * HOUR + zone_minute * MINUTE) * (-1 if sign == "-" else 1)
    return (round(seconds * SECOND), ahead if utc or sign else None) if is_in_range and (found[2] or half) else None


def _read_dates(column: GridColumn) -> Cells:
    """One order of day and month must fit them all, and only one."""
    stated = column.grid.layout.date_order
    orders: list[str] = [stated] if stated else list(_ORDER_NAMES)
    possible = {cell: _possible_dates(text, stated) for cell, text in column.texts.items()}
    column.refuse([cell for cell, dates in possible.items() if not any(dates.values())], _NOT_A_DATE)
    for cell, dates in possible.items():
        if not any(map(dates.get, orders)):
            problem = (
                f"is not a date with the {_ORDER_NAMES[orders[0]]}, {'as stated' if stated else 'as other rows are'}"
            )
            alike = [other for other, text in column.texts.items() if text == column.texts[cell]]
            column.ask(alike, f"{problem}; write all dates in one order")
        orders = list(filter(dates.get, orders))
    for other in orders[1:]:
        if doubtful := [cell for cell, dates in possible.items() if dates[orders[0]] != dates[other]]:
            question = "can be read as two different dates"
            column.ask_rows(column.raw.rows(doubtful), question, "date_order", " or ".join(orders))
    chosen = {cell: dates[orders[0]] for cell, dates in possible.items()}
    return column.raw.spread({cell: date and day_number(date) * DAY for cell, date in chosen.items()})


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
        date = dt.date(number, _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return date if day_number(date) in DAYS and len(day) <= 2 else None
