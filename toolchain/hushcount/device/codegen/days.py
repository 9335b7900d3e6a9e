"""Which days of a table count, by the device's own rules."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.csource import Table
from hushcount.core.kinds.column import Daily
from hushcount.core.lock import Lock
from hushcount.device.codegen.rows import MISSING, Rows


@dataclass(frozen=True)
class Days:
    valid: NDArray[np.int32]  # the day numbers, person after person
    values: NDArray[np.int32]  # of those days, in thousandths
    implausible_readings: int
    missing: int  # days that had readings, and no plausible value

    @property
    def remark(self) -> str | None:
        counts = (("implausible reading", self.implausible_readings), ("day", self.missing))
        parts = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts if count]
        unworn = " with no plausible value" if self.missing else ""
        return f"counted as missing {' and '.join(parts)}{unworn}" if parts else None


def days_of(lock: Lock, name: str, rows: Rows, people: NDArray[np.integer] | None = None) -> Days:
    """Of a measure's first column."""
    measure = lock.measures[name]
    return column_days(rows, lock.columns.index(measure.columns[0]), measure.traits.daily, people)


def column_days(rows: Rows, position: int, rule: Daily, people: NDArray[np.integer] | None = None) -> Days:
    """The rows are in order of person, if there are several, and time."""
    c = native.library()
    readings = np.ascontiguousarray(rows.values[:, position])
    given = readings != MISSING
    days = rows.days
    if not given.all():
        readings, days, people = readings[given], days[given], None if people is None else people[given]
    ends_day = np.ones(len(days), bool)
    ends_day[:-1] = days[1:] != days[:-1]
    if people is not None:
        ends_day[:-1] |= people[1:] != people[:-1]

    values = np.empty(np.count_nonzero(ends_day), np.int32)
    column = c.table(Table("hc_column", "rule", rule.c_fields))
    implausible = c.combine_days(column, readings, ends_day, len(days), values)
    valid = days[ends_day][values != MISSING]
    return Days(valid, values[values != MISSING], implausible, len(values) - len(valid))
