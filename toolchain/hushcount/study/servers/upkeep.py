"""Looking after the store while the server runs, and telling the operator of its troubles."""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress

from hushcount.base.database import NotStored
from hushcount.base.notices import notice
from hushcount.study.servers.store import Store

LOG_SECONDS = 2  # between emptyings of the write-ahead log
_WAIT_SECONDS = 0.1  # for readers; no request is served meanwhile
_RETRY_SECONDS = 0.2
_LATE_SECONDS = 5
_QUIET_SECONDS = 60


class Alarm:
    """Speaks at most once a minute: a line for each request would be a record of arrival times."""

    def __init__(self) -> None:
        self._last = -math.inf

    def sound(self, message: str) -> None:
        if time.monotonic() - self._last > _QUIET_SECONDS:
            self._last = time.monotonic()
            with suppress(OSError):  # Standard error may go to the same full disk.
                notice(f"hushcount: {message}")


async def keep_log_empty(store: Store) -> None:
    """The log holds reports in their order of arrival."""
    alarm, emptied = Alarm(), time.monotonic()
    while True:
        try:
            store.empty_log(_WAIT_SECONDS)
        except NotStored as error:
            if time.monotonic() - emptied > _LATE_SECONDS:
                alarm.sound(str(error))
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            emptied = time.monotonic()
            await asyncio.sleep(LOG_SECONDS)
