"""Moments: a date with or without a time of day and an offset from UTC."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.core.units import EPOCH
from hushcount.study.tables.days import FIRST_YEAR, LAST_YEAR, NOT_A_DATE, SECOND, read_days
from hushcount.study.tables.grid import Column
from hushcount.study.tables.layout import how_to_set
from hushcount.study.tables.numbers import read_numbers
from hushcount.study.tables.stamp_runs import find_runs

DAY = 86_400 * SECOND
_CLOCK = (
    r"(?i)^(?:[t\s,]|at\s)*(?<hour>\d{1,2})(?::(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?)?\s*(?:(?<half>[ap])\.?m\.?)?\s*"
    r"(?<utc>z|utc|gmt)?(?:(?<sign>[+-])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?$"
)
_CLOCK_AT_END = r"(?i)(?:^|[t\s,]+|\sat\s)\d{1,2}(?::\d\d|\s*[ap]m).*$"
_NOT_A_COUNT = "is not a time or a sample number; correct it"
_SPREADSHEET_1970 = 25_569
_FIRST_UNIX_TIME = 5e8  # In 1985.


@dataclass(frozen=True)
class Stamps:
    column: Column
    written: pl.Series  # The Date, or the naive Datetime, that the file shows.
    offset: pl.Series | None = None  # Microseconds ahead of UTC, where the file says.

    def instants(self) -> pl.Series:
        """Moments that can be compared across a clock change."""
        written = self.written.cast(pl.Datetime("us"))
        return written if self.offset is None else _moments(written.to_physical() - self.offset.fill_null(0))

    def local(self) -> pl.Series:
        """What the wearer's clock showed."""
        if self.offset is None:
            return self.written
        in_utc = (self.offset == 0).all()  # Among other offsets, +00:00 is more likely London in winter.
        if in_utc and (self.written.to_physical() % DAY == 0).all():
            return self.written.dt.date()  # Dates, which some programs can only write as midnight UTC.
        if zone := self.column.grid.layout.time_zone:
            return to_zone(self.instants(), zone).zip_with(self.offset.eq_missing(0), self.written)
        self.column.ask(
            (self.offset == 0) & bool(in_utc),
            f"is in UTC, which does not tell the local day; {how_to_set('time_zone', 'Europe/Berlin or the like')}",
        )
        return self.written


def to_zone(utc: pl.Series, zone: str) -> pl.Series:
    return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)


def read_stamps(column: Column) -> Stamps:
    _refuse_blanks(column)
    if column.cells.is_empty():
        return Stamps(column, pl.Series(dtype=pl.Date))
    if column.cells.dtype in (pl.Date, pl.Datetime):
        stamps = _from_typed(column)
    elif is_counter(column) and not re.fullmatch(r"\d{8}", _typical(column)):
        stamps = _from_numbers(column)
    else:
        return _from_text(column)
    if not _all_usual(stamps.written):
        # As plain numbers, since Python cannot show a year past 9999.
        replace(column, cells=column.cells.to_physical()).refuse(~_usual_years(stamps.written), NOT_A_DATE)
    return stamps


def is_clock(column: Column) -> bool:
    """Whether the column holds times of day with no date."""
    return bool(re.match(r"(?i)\d{1,2}(:\d\d|\s*[ap]m)", _typical(column)))


def is_counter(column: Column) -> bool:
    return bool(re.fullmatch(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", _typical(column)))


def read_clock(column: Column, date: Column | None) -> pl.Series:
    """Local moments from times of day and a column of dates."""
    _refuse_blanks(column)
    return _join(column, _days_or_zero(column, date), column).local().cast(pl.Datetime("us"))


def count_seconds(column: Column, date: Column | None) -> pl.Series:
    """Moments from sample numbers, each counted as a second after the day's start, unless they are stamps."""
    _refuse_blanks(column)
    [counts] = read_numbers([replace(column, grid=replace(column.grid, point_is_decimal=True))])
    column.refuse(counts.is_null(), _NOT_A_COUNT)
    near_now = counts.is_between(40_000, 55_000) & ((counts - counts[0]).abs() < 31)
    is_spreadsheet_time = date is None and near_now.all() and (counts % 1 != 0).any()
    if is_spreadsheet_time or (counts >= _FIRST_UNIX_TIME).all():
        return read_stamps(column).written
    column.refuse(counts.abs() >= _FIRST_UNIX_TIME, _NOT_A_COUNT)
    return _moments(_midnights(_days_or_zero(column, date)) + (counts * SECOND).round().cast(pl.Int64))


def _days_or_zero(column: Column, date: Column | None) -> pl.Series:
    return read_stamps(date).local().cast(pl.Date) if date else pl.repeat(EPOCH, len(column.cells), eager=True)


def _midnights(days: pl.Series) -> pl.Series:
    return days.to_physical().cast(pl.Int64) * DAY


def _typical(column: Column) -> str:
    """An early cell of the commonest form, so that one odd cell does not decide how the rest are read."""
    cells = [str(cell).strip() for cell in column.cells.head(25).drop_nulls()] or [""]
    forms = [re.sub(r"\d{1,7}", "0", cell) for cell in cells]
    counts = Counter(form for form in forms if "0" in form)
    return cells[forms.index(counts.most_common(1)[0][0]) if counts else 0]


def _refuse_blanks(column: Column) -> None:
    if column.cells.has_nulls():
        column.refuse(column.cells.is_null(), f"gives no {column.name}; fill it in or delete the row")


def _moments(microseconds: pl.Series) -> pl.Series:
    return microseconds.cast(pl.Int64).cast(pl.Datetime("us"))


def _all_usual(written: pl.Series) -> bool:
    return (
        not written.has_nulls() and _usual_years(written.gather([written.arg_min() or 0, written.arg_max() or 0])).all()
    )


def _usual_years(written: pl.Series) -> pl.Series:
    return written.cast(pl.Date).is_between(dt.date(FIRST_YEAR, 1, 1), dt.date(LAST_YEAR, 12, 31)).fill_null(False)


def _from_typed(column: Column) -> Stamps:
    cells = column.cells
    if not isinstance(cells.dtype, pl.Datetime):
        return Stamps(column, cells)
    cells = cells.dt.cast_time_unit("us")
    if cells.dtype == pl.Datetime("us", None):
        return Stamps(column, cells)
    written = cells.dt.replace_time_zone(None)
    return Stamps(column, written, written.to_physical() - cells.to_physical())


def _from_numbers(column: Column) -> Stamps:
    """Spreadsheet day numbers, or Unix time in seconds or milliseconds. In our times their ranges are far apart."""
    numbers = column.cells.cast(pl.String).str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    for per_second in (1, 1000):
        fits = numbers.is_between(_FIRST_UNIX_TIME * per_second, 5e9 * per_second).fill_null(False)
        if fits.sum() * 2 > len(fits):
            column.refuse(~fits, NOT_A_DATE)
            written = _moments((numbers * (SECOND / per_second)).round())
            return Stamps(column, written, pl.zeros(len(written), pl.Int64, eager=True))
    column.refuse(~numbers.is_between(30_000, 80_000).fill_null(False), NOT_A_DATE)
    return Stamps(column, _moments(((numbers - _SPREADSHEET_1970) * 86_400).round() * SECOND))


def _from_text(column: Column) -> Stamps:
    usual = _typical(column)
    if ":" not in usual:
        values = column.distinct()
        if not values.text.str.contains(_CLOCK_AT_END).any():
            return Stamps(column, values.spread(read_days(values)))
    if not column.codes and (runs := find_runs(column.cells.cast(pl.String), usual)):
        with suppress(HushcountError):  # A fault is reported from the whole column, with all of its rows.
            firsts = _from_cells(replace(column, cells=column.cells.gather(runs.firsts)), usual)
            offset = None if firsts.offset is None else runs.spread(firsts.offset)
            return Stamps(column, _moments(runs.into_moments(firsts.written.to_physical())), offset)
    return _from_cells(column, usual)


def _from_cells(column: Column, usual: str) -> Stamps:
    cells = column.cells.cast(pl.String)
    # Two fast paths for the usual spellings. A row that fits neither falls through.
    if stamps := _from_iso(column, cells, usual):
        return stamps
    if divider := re.match(r"[\d/.-]+([T ])\d+:", usual):
        with suppress(HushcountError):
            return _from_parts(column, *cells.str.splitn(divider[1], 2).struct.unnest())
    days = cells.str.replace(_CLOCK_AT_END, "")
    return _from_parts(column, days, cells.str.slice(days.str.len_chars()))


def _from_iso(column: Column, cells: pl.Series, usual: str) -> Stamps | None:
    iso = re.fullmatch(r"(\d{4}-\d\d-\d\d([T ])\d\d:\d\d(:\d\d)?(\.\d+)?)(Z| ?[+-][\d:]+)?", usual)
    if not iso:
        return None
    moment, divider, seconds, fraction, zone = iso.groups()
    offset = None
    if zone:
        zones = replace(column, cells=cells.str.slice(len(moment))).distinct()
        read = _read_clocks("00:00" + zones.text)
        if not (read["valid"] & (read["clock"] == 0)).all(ignore_nulls=False):
            return None
        cells, offset = cells.str.head(len(moment)), zones.spread(read["offset"])
    pattern = f"%Y-%m-%d{divider}%H:%M{':%S' if seconds else ''}{'%.f' if fraction else ''}"
    written = cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return Stamps(column, written, offset) if _all_usual(written) else None


def _from_parts(column: Column, days: pl.Series, clocks: pl.Series) -> Stamps:
    values = replace(column, cells=days).distinct()
    return _join(column, values.spread(read_days(values)), replace(column, cells=clocks.fill_null("")), True)


def _join(column: Column, days: pl.Series, clocks: Column, blank_is_midnight: bool = False) -> Stamps:
    values = clocks.distinct()
    text = values.text
    if blank_is_midnight:
        text = text.fill_null("0:00")
    read = _read_clocks(text)
    if not read["valid"].all():
        column.refuse(values.rows(~read["valid"]), "has no valid time of day; write it as 13:05 or 13:05:00+01:00")
    written = _moments(_midnights(days) + values.spread(read["clock"]))
    return Stamps(column, written, values.spread(read["offset"]) if read["offset"].count() else None)


def _read_clocks(text: pl.Series) -> pl.DataFrame:
    """`clock` and `offset` in microseconds, and whether the text is `valid`."""
    parts = text.str.normalize("NFKC").str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half").str.to_lowercase()
    hour_of_day = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    seconds = hour_of_day * 3600 + minute * 60 + second
    ahead = (zone_hour * 3600 + zone_minute * 60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return parts.select(
        clock=(seconds * SECOND).round().cast(pl.Int64),
        offset=pl.when(pl.coalesce("utc", "sign").is_not_null()).then(ahead * SECOND).cast(pl.Int64),
        valid=pl.coalesce("minute", "half").is_not_null()
        & (seconds <= 86_400)
        & (minute < 60)
        & (second < 61)
        & (zone_hour <= 14)
        & (half.is_null() | (hour <= 12)),
    )
