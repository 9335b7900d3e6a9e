"""One sitting with the device: restoring its budget, feeding it whole days, and emptying it into the outbox."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.anomaly import INDEX_BYTES
from hushcount.build.rows import MISSING, device_rows
from hushcount.collect.folder import DonorFolder, Entry
from hushcount.device import BoardReset
from hushcount.device.donor import KEY_BYTES, Budget, Donor, Report, Status, new_key
from hushcount.errors import HushcountError
from hushcount.lock import Lock
from hushcount.lock.format import INDEX_SUFFIX
from hushcount.notices import notice, progress
from hushcount.privacy.encoding import text_reading
from hushcount.ranking.readings import wearers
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
        self._wearer: list[int] = []  # sex and age, as the device has them

    def join(self, afresh: bool) -> None:
        """Take on whichever device is there, even a damaged one. With `afresh`, it gets a new key in any case."""

        def enrol() -> None:
            if afresh and self._donor.resume().ok:
                self._donor.leave()
            self._enrol(self._donor.resume())

        self._despite_resets(enrol)

    def sync(self, table: pl.DataFrame | None) -> None:
        self._folder.change(device_emptied=False)
        self._despite_resets(lambda: self._sync(table))
        self._folder.change(device_emptied=True)

    def leave(self) -> None:
        def erase() -> None:
            status = self._donor.resume()
            self._check_identity(status)
            if status.code == "HC_ERR_DAMAGED":  # Otherwise it would count the whole budget as spent.
                status = self._enrol(status)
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
        if status.ok and self._folder.settings.enrolment not in (None, status.enrolment):
            raise HushcountError("this is not the device that you enrolled; plug that one in, or join again with this")

    def _enrol(self, status: Status, wearer: list[int] | None = None) -> Status:
        if status.code == "HC_ERR_DAMAGED" and self._folder.mirror is None:
            notice("The device's budget is damaged and this computer has no mirror of it, so it counts as spent.")
            self._folder.raise_mirror(Budget(spent=self._lock.epsilon_total_millionths))
        mirror = self._folder.raise_mirror(status.budget or Budget())
        if not status.ok:
            self._folder.forget_outcomes()
            self._folder.change(enrolment=None, enrolled_from=mirror.settled)  # The device has yet to name the new one.
        own = self._folder.settings.wearer
        self._wearer = wearer or self._wearers(pl.DataFrame({"person": [""]}))[0].tolist()
        key = bytes(KEY_BYTES) if status.ok else new_key()
        status = _sound(self._donor.enrol(key, mirror, self._wearer, fixed_row(self._lock, own.fixed)))
        if status.enrolment != self._folder.settings.enrolment:
            self._folder.change(enrolment=status.enrolment)
        return status

    def _sync(self, table: pl.DataFrame | None) -> None:
        status = self._donor.resume()
        self._check_identity(status)
        if status.code == "HC_ERR_DAMAGED":
            _sound(status)
        status = self._enrol(status)
        self._note_outcomes()
        if table is not None:
            first = max(status.day, self._folder.settings.readings_from)
            unfed = pl.col("date").cast(pl.Int32).is_between(first, self._today - 1)
            status = self._feed(table.filter(unfed), status)
        # The clock goes no further than reports need, so that readings which reach this computer late still count.
        ends = [end for name in self._lock.every_days for end in self._ended(name)]
        self._empty(self._advance(max([status.day, *ends])))
        for name in self._lock.indexes:
            self._take_indexes(name)
        # Which periods a revised study skips must follow from the calendar, and not from how far the readings went.
        self._folder.raise_mirror(Budget(settled=self._today))

    def _ended(self, measure: str) -> list[int]:
        """The day after each period that is over."""
        ends = (self._lock.period_end(measure, period) for period in range(self._lock.periods(measure)))
        return [end for end in ends if end <= self._today]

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
                self._note_outcomes()
                advance(1)
        return status

    def _wearers(self, table: pl.DataFrame) -> NDArray[np.uint8]:
        """What the donor gave on joining counts before what the table says."""
        given = self._folder.settings.wearer.model_dump(include={"sex", "age"}, exclude_none=True)
        return wearers(table.with_columns(pl.lit(value).alias(name) for name, value in given.items()))

    def _note_outcomes(self) -> None:
        shown = [name for name, measure in self._lock.measures.items() if measure.kind in ("rank", "anomaly")]
        if outcomes := [(name, outcome) for name in shown if (outcome := self._donor.outcome(name)).day]:
            self._folder.note(outcomes)

    def _advance(self, day: int) -> Status:
        while (status := self._donor.advance(day)).code == "HC_ERR_QUEUE_FULL":
            self._empty(status)
        return _sound(status)

    def _empty(self, status: Status) -> None:
        """The mirror and the outbox are on the disk before the device is told to let a report go."""
        assert status.budget is not None
        self._folder.raise_mirror(status.budget)
        while report := self._donor.next_report():
            name, release = report.measure, self._lock.releases[report.measure]
            entry = self._entry(report, release.mechanism.charge)
            paid_once_by = status.enrolment if release.memoised else None
            if not self._folder.take(entry, self._lock.epsilon_total_millionths, paid_once_by):
                notice(f"Dropped a report of {name!r}: with those of your other device, it would pass your budget.")
            self._donor.acknowledge(report)
        self._donor.advance(status.day)  # to store the acknowledgements

    def _take_indexes(self, name: str) -> None:
        """For each period, the index of its last scored day. They are outside the budget."""
        scored = {outcome.day: outcome.shown for outcome in self._folder.outcomes(name) if not outcome.reason}
        enrolled_from = self._folder.settings.enrolled_from
        for period, end in enumerate(self._ended(name)):
            if end > enrolled_from:
                days = reversed(range(end - self._lock.indexes[name], end))
                index = next((scored[day] for day in days if day in scored), bytes(INDEX_BYTES))
                self._folder.take(self._entry(Report(name, period, index), 0, INDEX_SUFFIX), 0)

    def _entry(self, report: Report, charge: int, suffix: str = "") -> Entry:
        sent = SentReport(
            measure=report.measure + suffix,
            digest=self._lock.digests[report.measure],
            period=report.period,
            group=self._folder.settings.group if self._lock.groups else None,
            report=report.payload.hex(),
        )
        return Entry(self._lock.period_end(report.measure, report.period), self._today, charge, "waiting", sent)


def _sound(status: Status) -> Status:
    if not status.ok:
        raise HushcountError(f"the device cannot go on: {_REMEDIES.get(status.code, status.code)}")
    return status
