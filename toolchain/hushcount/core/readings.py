"""One wearer's readings, in plain Python, and the rows that a device makes of them."""

import bisect
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from hushcount.base.native import C, library
from hushcount.core.columns import MAX_MILLI, MILLI
from hushcount.core.device import MISSING, text_reading
from hushcount.core.kinds.kind import Daily
from hushcount.core.kinds.ranking import AGE_UNKNOWN, SEX_CODES
from hushcount.core.lock import Lock

# By column and day, each reading with its microsecond of the day, in order of time. None is ever missing, and `sex` and
# `age` are columns too. With `|`, later readings replace the days that they have of a column.
Readings = dict[tuple[str, int], list[tuple[int, float | str]]]
_MICROSECONDS_A_MINUTE = 60_000_000


def to_milli(value: float) -> int:
    return round(max(-MAX_MILLI, min(value * MILLI, MAX_MILLI)))


def fixed_columns(lock: Lock) -> set[str]:
    return {lock.measures[name].columns[0] for name, release in lock.releases.items() if release.memoised}


def worn_columns(lock: Lock) -> list[str]:
    """Those that come from a device, and not from asking."""
    return [name for name in lock.columns if name not in fixed_columns(lock) and name not in lock.questionnaires]


@dataclass(frozen=True)
class WornDay:
    day: int
    wearer: tuple[int, int]  # sex and age, as the device takes them
    rows: list[list[int]]  # the minute, and then each of the lock's columns in thousandths


def worn_days(lock: Lock, readings: Readings, sex: str | None, age: int | None) -> list[WornDay]:
    """In order. A `sex` or `age` that the donor gave counts before what the readings say."""
    days = sorted({day for column, day in readings if column in lock.columns})
    sexes = _carried(readings, "sex", days, lambda value: SEX_CODES.get(str(value)), sex, SEX_CODES[None])
    ages = _carried(readings, "age", days, _years, age, AGE_UNKNOWN)
    text = {measure.columns[0] for measure in lock.measures.values() if measure.reads_text}
    joined = {column for measure in lock.measures.values() for column in measure.traits.joined}

    def rows(day: int) -> list[list[int]]:
        """A reading that repeats another counts once. So do a minute's steps beside each of its heart rates."""
        found: dict[tuple[int, int], list[int]] = {}
        for place, column in enumerate(lock.columns, 1):
            is_text, unit = column in text, _MICROSECONDS_A_MINUTE if column in joined else 1
            seen, last, nth = set(), -1, 0
            for moment, value in readings.get((column, day), ()):
                # A revision may read a column in another way than it was kept in.
                if isinstance(value, str) != is_text or (key := (moment // unit, value)) in seen:
                    continue
                if not is_text:
                    seen.add(key)
                last, nth = moment, nth + 1 if moment == last else 0
                if (row := found.get((moment, nth))) is None:
                    row = found[moment, nth] = [moment // _MICROSECONDS_A_MINUTE, *[MISSING] * len(lock.columns)]
                row[place] = text_reading(value) if isinstance(value, str) else to_milli(value)
        return [found[key] for key in sorted(found)]

    return [WornDay(day, (sex, age), rows(day)) for day, sex, age in zip(days, sexes, ages, strict=True)]


def wearer_codes(sex: str | None, age: int | None) -> tuple[int, int]:
    return SEX_CODES[sex], AGE_UNKNOWN if age is None else age


def _years(value: float | str) -> int | None:
    with suppress(ValueError):  # A study may read it as text.
        return int(float(value)) if 0 <= float(value) < C.HC_OLDEST_AGE + 1 else None
    return None


def _carried(
    readings: Readings,
    column: str,
    days: list[int],
    code: Callable[[float | str], int | None],
    given: str | int | None,
    unknown: int,
) -> list[int]:
    """For each day the latest value, or else the first. Sheets often give sex and age on one row only."""
    stated = {day: values[-1][1] for (name, day), values in readings.items() if name == column}
    coded = {day: code(value) for day, value in sorted((stated if given is None else {0: given}).items())}
    known = [(day, value) for day, value in coded.items() if value is not None] or [(0, unknown)]
    return [known[max(bisect.bisect_right(known, day, key=lambda each: each[0]) - 1, 0)][1] for day in days]


@dataclass(frozen=True)
class ValidDays:
    values: dict[int, int]  # by day, in thousandths
    implausible_readings: int
    missing: int  # days that had readings, and no plausible value


def valid_days(lock: Lock, days: list[WornDay], column: str, rule: Daily) -> ValidDays:
    """By the device's own rules."""
    place, readings, ends_day, dates = 1 + lock.columns.index(column), array("i"), bytearray(), []
    for worn in days:
        if own := [row[place] for row in worn.rows if row[place] != MISSING]:
            readings.extend(own)
            ends_day += bytes(len(own) - 1) + b"\1"
            dates.append(worn.day)
    values = array("i", [0]) * len(dates)
    implausible = library().combine_days(C.new("hc_column", rule.c_fields), readings, ends_day, len(readings), values)
    valid = {day: value for day, value in zip(dates, values, strict=True) if value != MISSING}
    return ValidDays(valid, implausible, len(dates) - len(valid))


def about_missing(implausible_readings: int, days: int) -> str | None:
    counts = (("implausible reading", implausible_readings), ("day", days))
    parts = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts if count]
    return f"counted as missing {' and '.join(parts)}{' with no plausible value' * bool(days)}" if parts else None
