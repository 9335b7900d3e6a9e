"""One sitting with the device: restoring its budget, feeding it whole days, and emptying it into the outbox."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.build.rows import MISSING, device_rows, wearers
from hushcount.collect.folder import DonorFolder, Entry
from hushcount.device import BoardReset
from hushcount.device.donor import KEY_BYTES, Budget, Donor, Outcome, Status
from hushcount.errors import HushcountError
from hushcount.lock import Lock
from hushcount.notices import notice, progress
from hushcount.privacy.encoding import text_reading
from hushcount.reports.wire import SentReport
from hushcount.units import to_milli

_MOST_RESETS = 5
_REMEDIES = {
    "HC_ERR_DAMAGED": "its stored state is damaged, so it has stopped reporting; `hushcount collect join` restores it",
    "HC_ERR_OTHER_STUDY": "it is enrolled in another study; leave that one first with `hushcount collect leave`",
    "HC_ERR_STORAGE": "its storage failed; reset it and try again",
}


def fixed_row(lock: Lock, given: dict[str, str]) -> list[int]:
    """The values that are fixed at enrolment, by column."""
    row = [MISSING] * len(lock.columns)
    for measure in lock.measures.values():
        column = measure.columns[0]
        if measure.release and measure.release.memoised and column in given:
            if measure.reads_text:
                row[lock.columns.index(column)] = text_reading(given[column])
            elif given[column].removeprefix("-").replace(".", "", 1).isdecimal():
                row[lock.columns.index(column)] = int(to_milli(float(given[column])))
            else:
                raise HushcountError(f"--fixed {column} is {given[column]!r}; give a number, with a decimal point")
    return row


class Session:
    def __init__(self, folder: DonorFolder, lock: Lock, donor: Donor, today: int) -> None:
        self._folder, self._lock, self._donor, self._today = folder, lock, donor, today
        self._settings = folder.settings
        self._wearer: list[int] = []  # sex and age, as the device has them

    def join(self) -> None:
        """Take on whichever device is there, even a damaged one."""
        self._despite_resets(lambda: self._enrol(self._donor.resume()))

    def sync(self, table: pl.DataFrame | None) -> None:
        self._folder.change(device_emptied=False)
        self._despite_resets(lambda: self._sync(table))
        self._folder.change(device_emptied=True)

    def leave(self) -> None:
        def erase() -> None:
            status = self._donor.resume()
            self._check_identity(status)
            if status.budget:
                self._folder.raise_mirror(status.budget)
            elif status.code == "HC_ERR_OTHER_STUDY":
                return  # Enrolling in that study erased ours.
            self._donor.leave()

        self._despite_resets(erase)

    @staticmethod
    def _despite_resets(work: Callable[[], object]) -> None:
        for attempt in range(_MOST_RESETS + 1):
            try:
                work()
                return
            except BoardReset:
                if attempt == _MOST_RESETS:
                    raise
                notice("The device restarted; going on from what it had stored.")

    def _check_identity(self, status: Status) -> None:
        if status.ok and self._settings.enrolment not in (None, status.enrolment):
            raise HushcountError("this is not the device that you enrolled; plug that one in, or join again with this")

    def _enrol(self, status: Status, wearer: list[int] | None = None) -> Status:
        if status.code == "HC_ERR_DAMAGED" and self._folder.mirror is None:
            notice("The device's budget is damaged and this computer has no mirror of it, so it counts as spent.")
            self._folder.raise_mirror(Budget(spent=self._lock.epsilon_total_millionths))
        self._folder.raise_mirror(status.budget or Budget())
        if not status.ok:
            self._folder.change(enrolment=None)  # The new key's is unknown until the device answers.
            self._settings = self._folder.settings
        own = self._settings.wearer
        self._wearer = wearer or self._wearers(pl.DataFrame({"person": [""]}))[0].tolist()
        key = bytes(KEY_BYTES) if status.ok else os.urandom(KEY_BYTES)
        status = _sound(self._donor.enrol(key, self._folder.mirror, self._wearer, fixed_row(self._lock, own.fixed)))
        if status.enrolment != self._settings.enrolment:
            self._folder.change(enrolment=status.enrolment)
            self._settings = self._folder.settings
        return status

    def _sync(self, table: pl.DataFrame | None) -> None:
        status = self._donor.resume()
        self._check_identity(status)
        if status.code == "HC_ERR_DAMAGED":
            _sound(status)
        status = self._enrol(status)
        self._note(self._look())
        if table is not None:
            status = self._feed(
                table.filter(pl.col("date").cast(pl.Int32).is_between(status.day, self._today - 1)), status
            )
        # The clock goes no further than reports need, so that readings which reach this computer late still count.
        ends = (
            self._lock.period_end(name, period)
            for name, turns in self._lock.turns.items()
            for period in range(turns.periods)
        )
        self._empty(self._advance(max([status.day, *(end for end in ends if end <= self._today)])))

    def _feed(self, table: pl.DataFrame, status: Status) -> Status:
        """A day is stored only once it is whole, so after any interruption it is fed again from its start."""
        rows, codes = device_rows(self._lock, table), self._wearers(table)
        days, firsts = np.unique(rows.days, return_index=True)
        with progress("Feeding the device", len(days)) as advance:
            for day, first, stop in zip(days.tolist(), firsts, [*firsts[1:], len(table)], strict=False):
                if day > status.day:
                    status = self._advance(day)
                if (wearer := codes[stop - 1].tolist()) != self._wearer:
                    status = self._enrol(status, wearer)
                self._donor.add_readings(rows.minutes[first:stop], rows.values[first:stop])
                status = self._advance(day + 1)
                self._note(self._look())
                advance(1)
        return status

    def _wearers(self, table: pl.DataFrame) -> NDArray[np.uint8]:
        """What the donor gave on joining counts before what the table says."""
        given = self._settings.wearer.model_dump(include={"sex", "age"}, exclude_none=True)
        return wearers(table.with_columns(pl.lit(value).alias(name) for name, value in given.items()))

    def _look(self) -> list[tuple[str, Outcome]]:
        shown = [name for name, measure in self._lock.measures.items() if measure.kind in ("rank", "anomaly")]
        return [(name, outcome) for name in shown if (outcome := self._donor.outcome(name)).day]

    def _note(self, outcomes: list[tuple[str, Outcome]]) -> None:
        if outcomes:
            self._folder.note(outcomes)

    def _advance(self, day: int) -> Status:
        while (status := self._donor.advance(day)).code == "HC_ERR_QUEUE_FULL":
            self._empty(status)
        return _sound(status)

    def _empty(self, status: Status) -> None:
        """The mirror and the outbox are on the disk before the device is told to let a report go."""
        assert status.budget is not None
        lock, group = self._lock, self._settings.group if self._lock.groups else None
        self._folder.raise_mirror(status.budget)
        while report := self._donor.next_report():
            name, release = report.measure, lock.releases[report.measure]
            sent = SentReport(
                measure=name, digest=lock.digests[name], period=report.period, group=group, report=report.payload.hex()
            )
            entry = Entry(lock.period_end(name, report.period), self._today, release.mechanism.charge, False, sent)
            paid_once_by = status.enrolment if release.memoised else None
            if not self._folder.take(entry, lock.epsilon_total_millionths, paid_once_by):
                notice(f"Dropped a report of {name!r}: with those of your other device, it would pass your budget.")
            self._donor.acknowledge(report)
        self._donor.advance(status.day)  # to store the acknowledgements


def _sound(status: Status) -> Status:
    if not status.ok:
        raise HushcountError(f"the device cannot go on: {_REMEDIES.get(status.code, status.code)}")
    return status
