"""When reports leave on the day that they are made: at a moment that is fixed before any reading is touched.

Reading an export and feeding the device take longer with more readings. Reports that left straight afterwards would
show that in their time of arrival.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from hushcount.base.units import day_number
from hushcount.donor.closing import periods_ended
from hushcount.donor.folder import DonorFolder

READING_SECONDS = 100  # several times what the largest exports take


@dataclass(frozen=True)
class SendingTime:
    """Start it after the last request to the study, which could otherwise use up the allowance by answering slowly."""

    started: float  # on the monotonic clock, as all times here
    reading: float  # seconds allowed for the export
    making: float  # and for the device. It grows with the lock, so that a study cannot write one that overruns it

    @classmethod
    def from_now(cls, folder: DonorFolder, today: int, reading: float = READING_SECONDS) -> SendingTime:
        lock = folder.lock(folder.settings.running)
        first, end = (day_number(date) if date else today for date in (lock.start, lock.end))
        days = max(min(today, end) - max(first, folder.settled), 0)
        reports = sum(map(len, periods_ended(lock, folder.settled, today).values()))
        return cls(time.monotonic(), reading, reading * (0.1 + (days + reports) / 1000))

    def next(self, *, made: bool) -> float:
        """If the work overruns, the reports wait a whole further turn, so their time tells no more than that."""
        turn, ready = self.reading + self.making, time.monotonic() + (0 if made else self.making)
        return self.started + turn * max(math.ceil((ready - self.started) / turn), 1)
