"""From a batch to the disk: checking each report against its lock, and committing many requests at once."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Sequence

from fastapi import HTTPException

from hushcount.core.lock import INDEX_SUFFIX, Lock
from hushcount.core.sealing import NO_SLOT, SLOT_BYTES, Pool, slot_of
from hushcount.core.wire import Batch, SentReport
from hushcount.study.reports import period_end
from hushcount.study.servers.enrolment import knows_group
from hushcount.study.servers.pools import Sealed
from hushcount.study.servers.store import Invited, Row, Store, Withheld

_MAX_AT_ONCE = 256


class Intake:
    def __init__(self, store: Store, locks: Sequence[Lock]) -> None:
        self._store, self._latest, self._name = store, locks[-1], locks[-1].name
        self._locks: dict[tuple[str, str], list[Lock]] = defaultdict(list)  # by measure and digest, newest first
        for lock in reversed(locks):
            for measure in lock.releases:
                self._locks[measure, lock.digests[measure]].append(lock)
            for measure in lock.indexes:
                self._locks[measure + INDEX_SUFFIX, lock.digests[measure]].append(lock)
        self._waiting: list[tuple[list[Row | Sealed | Withheld], int, asyncio.Future[int | None]]] = []
        self._pools: dict[tuple[str, str, int, str | None], Pool] = {}

    async def take(self, invited: Invited, token: str, batch: Batch, today: int, is_untimed: bool = False) -> int:
        """Returns, once all are on the disk, how many reports were new. If `is_untimed`, every period is over."""
        latest = sys.maxsize if is_untimed else today
        if batch.study != self._name:
            raise HTTPException(409, f"this collector serves the study {self._name!r}, not {batch.study!r}")
        if not knows_group(self._latest, invited, latest):  # First, since the next refusal would give the arm away.
            raise HTTPException(422, "this token has no group until it has agreed and its baseline has ended")
        if invited.group is not None and any(report.group != invited.group for report in batch.reports):
            raise HTTPException(422, f"this token belongs to the group {invited.group!r}; join again without --group")
        rows = [self._row(invited, token, position, report, latest) for position, report in enumerate(batch.reports)]
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._commit_when_quiet, 0)
        stored: asyncio.Future[int | None] = loop.create_future()
        self._waiting.append((rows, today, stored))
        if (count := await stored) is None:
            raise HTTPException(410, "a report is for a period that has been closed")
        return count

    def _commit_when_quiet(self, were_waiting: int) -> None:
        """Gather requests for as long as each turn of the loop brings more."""
        if were_waiting < len(self._waiting) < _MAX_AT_ONCE:
            asyncio.get_running_loop().call_soon(self._commit_when_quiet, len(self._waiting))
        else:
            self._commit()

    def _commit(self) -> None:
        """This blocks the loop on purpose: requests that come meanwhile share the next write to the disk."""
        waiting, self._waiting = self._waiting, []
        try:
            counts = self._store.add([rows for rows, _, _ in waiting], [day for _, day, _ in waiting])
        except Exception as error:
            for *_, stored in waiting:
                if not stored.done():
                    stored.set_exception(error)
            return
        for (*_, stored), count in zip(waiting, counts, strict=True):
            if not stored.done():
                stored.set_result(count)

    def _row(
        self, invited: Invited, token: str, position: int, report: SentReport, today: int
    ) -> Row | Sealed | Withheld:
        locks = self._locks.get((report.measure, report.digest))
        if not locks:
            raise HTTPException(
                409, f"report {position}: this study has never had {report.measure!r} with digest {report.digest}"
            )
        locks = [lock for lock in locks if report.group in (lock.groups or (None,))]
        if not locks:
            raise HTTPException(422, f"report {position}: {report.group!r} is not one of the study's groups")
        donor, name = invited.donor, locks[0].measure_of(report.measure)
        payload, lock = bytes.fromhex(report.report), next((x for x in locks if report.period in x.periods(name)), None)
        if lock is not None:
            ends, own = lock.calendar.end(name, report.period), lock.calendar_of(invited.consented)
            if (own.report_days(name, report.period)[0] if report.is_update else own.end(name, report.period)) > today:
                raise HTTPException(422, f"report {position}: its period is not over; check your computer's date")
            if not payload:
                return Withheld(donor, report.measure, ends, "late" if report.measure in lock.shared else "repeated")
            if report.measure in lock.shared:
                pool = self._pool(lock, report)
                payload += NO_SLOT * (len(payload) == pool.report_size - SLOT_BYTES)  # sealed in version 1
                slots = NO_SLOT, slot_of(token, lock, name, report.period)
                if len(payload) == pool.report_size and payload.endswith(slots):
                    return Sealed(donor, pool, payload, report.is_update)
            elif period_end(lock, report.measure, report.period, payload):
                return Row(donor, report.measure, ends, report.digest, report.period, report.group, payload)
        raise HTTPException(422, f"report {position}: no device sends these bytes for period {report.period}")

    def _pool(self, lock: Lock, report: SentReport) -> Pool:
        key = (report.measure, report.digest, report.period, report.group)
        if key not in self._pools:
            self._pools[key] = Pool.of(lock, report.measure, report.period, report.group)
        return self._pools[key]
