"""When periods close. The calendar alone decides, since the study sees which reports exist and when they come."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from hushcount.base.errors import HushcountError
from hushcount.core.lock import GRACE_DAYS, Lock
from hushcount.core.units import date_of, day_number

_FIRST_DAY, _LAST_DAY = 1, 2**16 - 2  # of the device's calendar


def device_day(rehearsed: dt.date | None) -> int:
    """Today, by this computer's clock unless a date is rehearsed."""
    if not _FIRST_DAY <= (day := day_number(rehearsed or dt.date.today())) <= _LAST_DAY:
        raise HushcountError(f"the device's calendar runs from {date_of(_FIRST_DAY)} to {date_of(_LAST_DAY)}")
    return day


@dataclass(frozen=True)
class Closing:
    """Where a study stands on one day. An end is the number of the day after a period."""

    today: int
    closed: int  # the latest end of a closed period, or 0
    open: int | None  # the earliest end of the others
    grace: int  # the days that a period waits after its end

    @classmethod
    def on(cls, lock: Lock, today: int, grace: int = GRACE_DAYS) -> Closing:
        ends = [lock.calendar.end(name, period) for name in lock.every_days for period in lock.periods(name)]
        closed = max((end for end in ends if end + grace <= today), default=0)
        return cls(today, closed, min((end for end in ends if end > closed), default=None), grace)

    @property
    def latest_clock(self) -> int:
        """A device reports a period as soon as its clock reaches the end, so the clock stays before that."""
        return self.today if self.open is None else min(self.today, self.open - 1)


def periods_ended(lock: Lock, settled: int, today: int) -> dict[str, list[int]]:
    """By measure, the periods that have ended and are yet to be closed."""
    found = {n: [p for p in lock.periods(n) if settled < lock.calendar.end(n, p) <= today] for n in lock.every_days}
    return {name: periods for name, periods in found.items() if periods}
