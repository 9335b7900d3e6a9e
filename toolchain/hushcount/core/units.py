"""How readings and dates are given to the device."""

from __future__ import annotations

import datetime as dt

MILLI = 1000  # A reading is an int32 in thousandths of its column's unit.
MAX_VALUE = 2_000_000  # Ranges stay within this, so a saturated reading is outside every range.
MAX_MILLI = 2**31 - 1
EPOCH = dt.date(1970, 1, 1)  # Day 0, as in Polars and NumPy.


def day_number(date: dt.date) -> int:
    return (date - EPOCH).days


def date_of(day: int) -> dt.date:
    return EPOCH + dt.timedelta(days=day)
