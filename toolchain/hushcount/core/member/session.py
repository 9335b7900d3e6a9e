"""Running a device: restoring its budget, feeding it whole days, and taking its reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice, progress
from hushcount.core.device import (
    KEY_BYTES,
    MAX_LEAP_DAYS,
    MISSING,
    BoardReset,
    Budget,
    Donor,
    Outcome,
    Report,
    Status,
    new_key,
    text_reading,
)
from hushcount.core.lock import INDEX_SUFFIX, Lock, fingerprint
from hushcount.core.member.computer import Computer
from hushcount.core.member.due import Closing
from hushcount.core.member.outbox import entry_of
from hushcount.core.member.record import KeyHolder
from hushcount.core.readings import WornDay, to_milli, wearer_codes

_MAX_RESETS = 5
_REMEDIES = {
    "HC_ERR_DAMAGED": (
        "its stored state is damaged, so it has stopped reporting",
        "`hushcount collect join` restores it",
    ),
    "HC_ERR_OTHER_STUDY": ("it is enrolled in another study", "leave that one first with `hushcount collect leave`"),
    "HC_ERR_STORAGE": ("its storage failed", "reset it and try again"),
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
                row[lock.columns.index(column)] = to_milli(float(given[column]))
            else:
                raise HushcountError(f"your {column} is {given[column]!r}; give a number, with a decimal point")
    return row


def advance(lock: Lock, donor: Donor, status: Status, day: int, take_reports: Callable[[Status], None]) -> Status:
    """Move its clock, in as many leaps as it will believe, and empty its queue whenever that is full."""
    while True:
        leap = min(day, max(status.day, lock.calendar.day_0 + (lock.days or 0) if lock.end else day) + MAX_LEAP_DAYS)
        status = donor.advance(leap)
        if status.code == "HC_ERR_QUEUE_FULL":
            take_reports(status)
        elif leap == day or not status.ok:
            return status


def outcomes(lock: Lock, donor: Donor) -> list[tuple[str, Outcome]]:
    """The latest of each measure that the wearer is shown."""
    shown = (name for name, measure in lock.measures.items() if measure.traits.outcome_text)
    return [(name, outcome) for name in shown if (outcome := donor.outcome(name)).day]


class Session:
    def __init__(self, computer: Computer, lock: Lock, donor: Donor) -> None:
        self._computer, self._record, self._lock, self._donor = computer, computer.record, lock, donor
        self._wearer = (0, 0)  # sex and age, as the device has them

    def join(self, afresh: bool) -> None:
        """Take on whichever device is there, even a damaged one. With `afresh`, it gets a new key in any case."""

        def enrol() -> None:
            if afresh and (status := self._donor.resume()).ok:
                self._erase(status)
            self._enrol(self._donor.resume())

        self._despite_resets(enrol)

    def sync(self, days: list[WornDay], closing: Closing) -> None:
        """Of the days that the device can have now."""
        self._record.change(device_emptied=False)
        self._despite_resets(lambda: self._sync(days, closing))
        self._record.change(device_emptied=True)

    def leave(self) -> None:
        def erase() -> None:
            status = self._donor.resume()
            self._check_identity(status)
            if status.damaged:  # Otherwise it would count the whole budget as spent.
                status = self._enrol(status)
            if status.budget:
                self._record.raise_mirror(status.budget)
            elif status.code == "HC_ERR_OTHER_STUDY":
                self._record.note_erased(self._record.settings.enrolment)  # Enrolling in that study erased ours.
                return
            self._erase(status)

        self._despite_resets(erase)

    def _erase(self, status: Status) -> None:
        self._donor.leave()
        self._note_erased(status)

    def _note_erased(self, status: Status) -> None:
        """A damaged device cannot say which key it held, and is taken to be the one that was enrolled."""
        self._record.note_erased(self._record.settings.enrolment if status.damaged else status.enrolment)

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
        if status.ok and self._record.settings.enrolment not in (None, status.enrolment):
            raise HushcountError("this is not the device that you enrolled; plug that one in, or join again with this")

    def _enrol(self, status: Status, wearer: tuple[int, int] | None = None) -> Status:
        if status.damaged and self._record.mirror is None:
            notice("The device's budget is damaged and this computer has no mirror of it, so it counts as spent.")
            self._record.raise_mirror(Budget(spent=self._lock.epsilon_total_millionths))
        mirror = self._record.raise_mirror(status.budget or Budget())
        if not status.ok:
            self._note_erased(status)
            self._record.forget("outcome")
            # All of a donor's computers take the same turns, or together they could pass the budget.
            token = self._record.settings.token
            phase = int(fingerprint("hushcount turns 1", token)[:8], 16) | 1 if token else 0
            # The device has yet to name the new enrolment.
            self._record.change(enrolment=None, enrolled_from=mirror.settled, phase=phase)
        own, phase = self._record.settings.wearer, self._record.settings.phase
        self._wearer = wearer or wearer_codes(own.sex, own.age)
        key, fixed = bytes(KEY_BYTES) if status.ok else new_key(), fixed_row(self._lock, own.fixed)
        day_0 = self._record.calendar.day_0
        status = _sound(self._donor.enrol(key, mirror, self._wearer, fixed, phase, day_0))
        settings = self._record.settings
        holders = [each for each in settings.key_holders if each.enrolment != status.enrolment]
        if settings.port:
            holders.append(KeyHolder(board=settings.board, port=settings.port, enrolment=status.enrolment))
        if (status.enrolment, tuple(holders)) != (settings.enrolment, settings.key_holders):
            self._record.change(enrolment=status.enrolment, key_holders=tuple(holders))
        return status

    def _sync(self, days: list[WornDay], closing: Closing) -> None:
        status = self._donor.resume()
        self._check_identity(status)
        if status.damaged:
            _sound(status)
        status = self._enrol(status)
        self._note_outcomes()
        if unfed := [each for each in days if each.day >= status.day]:
            status = self._feed(unfed, status)
        self._empty(self._advance(status, max(status.day, closing.closed)))
        for name in self._lock.indexes:
            self._take_indexes(name, closing.closed)
        # Which periods a revised study skips must follow from the calendar, and not from how far the readings went.
        self._record.raise_mirror(Budget(settled=closing.latest_clock))

    def _feed(self, days: list[WornDay], status: Status) -> Status:
        """A day is stored only once it is whole, so after any interruption it is fed again from its start."""
        with progress("Feeding the device", len(days)) as done:
            for worn in days:
                if worn.day > status.day:
                    status = self._advance(status, worn.day)
                if worn.wearer != self._wearer:
                    status = self._enrol(status, worn.wearer)
                self._donor.add_readings(worn.rows)
                status = self._advance(status, worn.day + 1)
                self._note_outcomes()
                done(1)
        return status

    def _note_outcomes(self) -> None:
        if seen := outcomes(self._lock, self._donor):
            self._record.note(seen)

    def _advance(self, status: Status, day: int) -> Status:
        return _sound(advance(self._lock, self._donor, status, day, self._empty))

    def _empty(self, status: Status) -> None:
        """The mirror and the outbox are on the disk before the device is told to let a report go."""
        assert status.budget is not None
        self._record.raise_mirror(status.budget)
        while report := self._donor.next_report():
            name, release = report.measure, self._lock.releases[report.measure]
            entry = entry_of(self._computer, self._lock, report)
            entry = entry.model_copy(update={"paid_once_by": status.enrolment if release.memoised else None})
            if not self._record.take(entry, self._lock.epsilon_total_millionths):
                notice(f"Dropped a report of {name!r}: with those of your other device, it would pass your budget.")
            self._donor.acknowledge(report)
        self._donor.advance(status.day)  # to store the acknowledgements

    def _take_indexes(self, name: str, closed: int) -> None:
        """For each period, the index of its last scored day. They are outside the budget."""
        scored = {outcome.day: outcome.shown for outcome in self._record.outcomes(name) if not outcome.reason}
        enrolled_from, calendar = self._record.settings.enrolled_from, self._record.calendar
        for period, end in calendar.ends(name).items():
            if enrolled_from < end <= closed:
                days = [day for day in calendar.days(name, period) if day in scored]
                report = Report(name, period, scored[days[-1]] if days else bytes(self._lock.indexes[name].report_size))
                self._record.take(entry_of(self._computer, self._lock, report, INDEX_SUFFIX), 0)


def _sound(status: Status) -> Status:
    if not status.ok:
        cause, remedy = _REMEDIES.get(status.code, (status.code, ""))
        raise HushcountError(f"the device cannot go on: {cause}", remedy)
    return status


@dataclass
class Replayed:
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)  # Nothing has been charged for them.


def replay(computer: Computer, days: list[WornDay], until: int) -> Replayed:
    """The days before `until` through a spare device, since the real one takes each day only once."""
    settings, lock, key, found = computer.record.settings, computer.record.running, new_key(), Replayed()
    with computer.spare_device(lock) as donor:

        def take_reports(_: Status) -> None:
            while report := donor.next_report():
                found.reports.append(report)
                donor.acknowledge(report)

        wearer = wearer_codes(settings.wearer.sex, settings.wearer.age)
        day_0 = computer.record.calendar.day_0
        status = donor.enrol(key, Budget(), wearer, phase=settings.turns_phase, day_0=day_0)
        for worn in (each for each in days if each.day < until):
            status = advance(lock, donor, status, worn.day, take_reports)
            if worn.wearer != wearer:
                donor.enrol(key, Budget(), wearer := worn.wearer)
            donor.add_readings(worn.rows)
            status = advance(lock, donor, status, worn.day + 1, take_reports)
            found.outcomes += outcomes(lock, donor)
        if lock.end and lock.days:
            take_reports(advance(lock, donor, status, max(status.day, min(until, day_0 + lock.days)), take_reports))
    return found


def preview(computer: Computer, days: list[WornDay], first_day: int) -> list[tuple[str, Outcome]]:
    """Ranks and alerts from `first_day` on. The earlier days are fed too, since an alert depends on the whole past."""
    is_shown = any(measure.traits.outcome_text for measure in computer.record.running.measures.values())
    if not (is_shown and days and days[-1].day >= first_day):
        return []
    return [(name, seen) for name, seen in replay(computer, days, computer.today).outcomes if seen.day >= first_day]
