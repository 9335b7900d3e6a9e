"""One sitting with the device: restoring its budget, feeding it whole days, and emptying it into the outbox."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice, progress
from hushcount.core.device import KEY_BYTES, Budget, Donor, Report, Status, new_key
from hushcount.core.lock import INDEX_SUFFIX, Lock, fingerprint
from hushcount.core.units import day_number, to_milli
from hushcount.device.codegen.rows import MISSING
from hushcount.device.link import BoardReset
from hushcount.donor.closing import Closing
from hushcount.donor.devices import advance, outcomes
from hushcount.donor.folder import DonorFolder, KeyHolder
from hushcount.donor.readings import DAY, by_day, wearer_codes
from hushcount.donor.slots import entry_of
from hushcount.study.privacy.encoding import text_reading

_MAX_RESETS = 5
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
                raise HushcountError(f"your {column} is {given[column]!r}; give a number, with a decimal point")
    return row


class Session:
    def __init__(self, folder: DonorFolder, lock: Lock, donor: Donor, today: int) -> None:
        self._folder, self._lock, self._donor, self._today = folder, lock, donor, today
        self._wearer: list[int] = []  # sex and age, as the device has them

    def join(self, afresh: bool) -> None:
        """Take on whichever device is there, even a damaged one. With `afresh`, it gets a new key in any case."""

        def enrol() -> None:
            if afresh and (status := self._donor.resume()).ok:
                self._erase(status)
            self._enrol(self._donor.resume())

        self._despite_resets(enrol)

    def sync(self, table: pl.DataFrame, closing: Closing) -> None:
        """`table` has the days that the device can have now, in order."""
        self._folder.change(device_emptied=False)
        self._despite_resets(lambda: self._sync(table, closing))
        self._folder.change(device_emptied=True)

    def leave(self) -> None:
        def erase() -> None:
            status = self._donor.resume()
            self._check_identity(status)
            if status.damaged:  # Otherwise it would count the whole budget as spent.
                status = self._enrol(status)
            if status.budget:
                self._folder.raise_mirror(status.budget)
            elif status.code == "HC_ERR_OTHER_STUDY":
                self._folder.note_erased(self._folder.settings.enrolment)  # Enrolling in that study erased ours.
                return
            self._erase(status)

        self._despite_resets(erase)

    def _erase(self, status: Status) -> None:
        self._donor.leave()
        self._note_erased(status)

    def _note_erased(self, status: Status) -> None:
        """A damaged device cannot say which key it held, and is taken to be the one that was enrolled."""
        self._folder.note_erased(self._folder.settings.enrolment if status.damaged else status.enrolment)

    @staticmethod
    def _despite_resets(work: Callable[[], object]) -> None:
        for attempt in range(_MAX_RESETS + 1):
            try:
                work()
                return
            except BoardReset:
                if attempt == _MAX_RESETS:
                    raise
                notice("The device restarted; going on from what it had stored.")

    def _check_identity(self, status: Status) -> None:
        if status.ok and self._folder.settings.enrolment not in (None, status.enrolment):
            raise HushcountError("this is not the device that you enrolled; plug that one in, or join again with this")

    def _enrol(self, status: Status, wearer: list[int] | None = None) -> Status:
        if status.damaged and self._folder.mirror is None:
            notice("The device's budget is damaged and this computer has no mirror of it, so it counts as spent.")
            self._folder.raise_mirror(Budget(spent=self._lock.epsilon_total_millionths))
        mirror = self._folder.raise_mirror(status.budget or Budget())
        if not status.ok:
            self._note_erased(status)
            self._folder.forget_outcomes()
            # All of a donor's computers take the same turns, or together they could pass the budget.
            token = self._folder.settings.token
            phase = int(fingerprint("hushcount turns 1", token)[:8], 16) | 1 if token else 0
            # The device has yet to name the new enrolment.
            self._folder.change(enrolment=None, enrolled_from=mirror.settled, phase=phase)
        own, phase = self._folder.settings.wearer, self._folder.settings.phase
        self._wearer = wearer or wearer_codes(pl.DataFrame({"person": [""]}), own)[0].tolist()
        key = bytes(KEY_BYTES) if status.ok else new_key()
        status = _sound(self._donor.enrol(key, mirror, self._wearer, fixed_row(self._lock, own.fixed), phase))
        settings = self._folder.settings
        holders = [each for each in settings.key_holders if each.enrolment != status.enrolment]
        if settings.port:
            holders.append(KeyHolder(board=settings.board, port=settings.port, enrolment=status.enrolment))
        if (status.enrolment, tuple(holders)) != (settings.enrolment, settings.key_holders):
            self._folder.change(enrolment=status.enrolment, key_holders=tuple(holders))
        return status

    def _sync(self, table: pl.DataFrame, closing: Closing) -> None:
        status = self._donor.resume()
        self._check_identity(status)
        if status.damaged:
            _sound(status)
        status = self._enrol(status)
        self._note_outcomes()
        if len(unfed := table.filter(status.day <= DAY)):
            status = self._feed(unfed, status)
        self._empty(self._advance(status, max(status.day, closing.closed)))
        for name in self._lock.indexes:
            self._take_indexes(name, closing.closed)
        # Which periods a revised study skips must follow from the calendar, and not from how far the readings went.
        self._folder.raise_mirror(Budget(settled=closing.latest_clock))

    def _feed(self, table: pl.DataFrame, status: Status) -> Status:
        """A day is stored only once it is whole, so after any interruption it is fed again from its start."""
        with progress("Feeding the device", table["date"].n_unique()) as done:
            for worn in by_day(self._lock, table, self._folder.settings.wearer):
                if worn.day > status.day:
                    status = self._advance(status, worn.day)
                if worn.wearer != self._wearer:
                    status = self._enrol(status, worn.wearer)
                self._donor.add_readings(worn.minutes, worn.values)
                status = self._advance(status, worn.day + 1)
                self._note_outcomes()
                done(1)
        return status

    def _note_outcomes(self) -> None:
        if seen := outcomes(self._lock, self._donor):
            self._folder.note(seen)

    def _advance(self, status: Status, day: int) -> Status:
        return _sound(advance(self._lock, self._donor, status, day, self._empty))

    def _empty(self, status: Status) -> None:
        """The mirror and the outbox are on the disk before the device is told to let a report go."""
        assert status.budget is not None
        self._folder.raise_mirror(status.budget)
        while report := self._donor.next_report():
            name, release = report.measure, self._lock.releases[report.measure]
            entry = entry_of(self._lock, self._folder.settings, report, self._today)
            paid_once_by = status.enrolment if release.memoised else None
            if not self._folder.take(entry, self._lock.epsilon_total_millionths, paid_once_by):
                notice(f"Dropped a report of {name!r}: with those of your other device, it would pass your budget.")
            self._donor.acknowledge(report)
        self._donor.advance(status.day)  # to store the acknowledgements

    def _take_indexes(self, name: str, closed: int) -> None:
        """For each period, the index of its last scored day. They are outside the budget."""
        scored = {outcome.day: outcome.shown for outcome in self._folder.outcomes(name) if not outcome.reason}
        enrolled_from = self._folder.settings.enrolled_from
        for period in self._lock.periods(name):
            if enrolled_from < (end := self._lock.calendar.end(name, period)) <= closed:
                days = reversed(range(day_number(self._lock.calendar.start(name, period)), end))
                index = next(
                    (scored[day] for day in days if day in scored), bytes(self._lock.indexes[name].report_size)
                )
                report = Report(name, period, index)
                self._folder.take(entry_of(self._lock, self._folder.settings, report, self._today, INDEX_SUFFIX), 0)


def _sound(status: Status) -> Status:
    if not status.ok:
        raise HushcountError(f"the device cannot go on: {_REMEDIES.get(status.code, status.code)}")
    return status
