"""What a member does: contact the study, see what is due, feed the device, and send."""

from collections.abc import Callable

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.calendar import date_of, day_number
from hushcount.core.client import Server
from hushcount.core.consent import asks_more
from hushcount.core.lock import GRACE_DAYS
from hushcount.core.member import outbox
from hushcount.core.member.computer import HOST, Computer
from hushcount.core.member.due import Closing, Due, due_by, periods_ended, remarks
from hushcount.core.member.enrolment import announce
from hushcount.core.member.joining import confirm_keys, fetch_keys, prepare
from hushcount.core.member.record import Record
from hushcount.core.member.session import Session, preview, replay
from hushcount.core.readings import Readings, WornDay
from hushcount.core.wire import is_url

READING_SECONDS = 20  # several times what an export of 1 GB takes
_REHEARSAL_SECONDS = 2
_ABSURD_DAYS = 300  # after a study's end


class CannotGoOn(HushcountError):
    """Not even without the study."""


def contact(computer: Computer) -> None:
    """Follow a revision, check the keys, and learn the study's date and what it has. No report leaves."""
    record = _of_member(computer)
    _note_date(record, computer.today)
    settings, agreed = record.settings, record.agreed
    if settings.running != agreed.id and asks_more(agreed, record.running, settings.group):
        record.change(running=agreed.id)  # Earlier releases followed revisions that now need agreement.
    try:
        source = computer.source(settings)
    except HushcountError as error:
        raise CannotGoOn(str(error)) from None
    revised = source.lock()
    if revised.name != agreed.name:
        raise HushcountError(f"{settings.source} now holds another study, {revised.name!a}")
    if isinstance(source, Server):
        if record.running.shared and settings.server_keys:
            record.change(server_keys=confirm_keys(computer, source, settings.server_keys))
        record.change(study_day=source.today)
        if source.today < computer.today:
            notice(f"By the study's clock it is only {date_of(source.today)}, so no later day counts as over.")
        if agreed.sends_anything and not settings.to_file:
            announce(computer, source)
            outbox.reconcile(record, source)
    if revised.id == record.settings.running or not settings.device_emptied:
        return
    if asks := asks_more(agreed, revised, settings.group):
        notice(
            f"The study was revised, and asks for {'; '.join(asks)}. You stay on the version that you agreed to",
            "to agree, run `hushcount collect join` again.",
        )
        return
    try:
        fetch_keys(computer, source, revised, settings.ca_file)  # The helper must have accepted it.
        prepare(computer, source, settings, revised)
    except HushcountError as error:
        notice(f"The study was revised, and you stay on the earlier version for now: {error}")
        return
    record.save(record.settings.model_copy(update={"running": revised.id}), revised)
    notice("The study was revised within what you agreed to. Your spent budget carries over.")


def _note_date(record: Record, day: int) -> None:
    """A study with no collector has no clock, so there the last visit is the only check on this computer's."""
    settings, lock = record.settings, record.running
    end = day_number(lock.end) if lock.sends_anything and lock.end and not is_url(settings.source) else 0
    if 0 < settings.last_day < end < day - _ABSURD_DAYS:
        raise CannotGoOn(
            f"today is said to be {date_of(day)}, long after the study; check this computer's date",
            "if it is right, run `hushcount collect join` again first",
        )
    record.change(last_day=day)


def seconds_allowed(computer: Computer, for_reading: float | None = None) -> float:
    """For the work on readings. It grows with the lock, so that no study can write one that overruns it."""
    record, today = computer.record, computer.today
    days = min(max(today - record.calendar.day_0, 0), record.running.days or 0)
    reports = sum(map(len, periods_ended(record.calendar, 0, today).values()))
    for_reading = for_reading or (_REHEARSAL_SECONDS if computer.is_rehearsal else READING_SECONDS)
    return for_reading + (days * (5 + len(record.running.measures)) + 2 * reports) / 1000


def _closing(computer: Computer, patient: bool) -> Closing:
    """A period is over when this computer's clock and the study's both say so.

    If `patient`, one that cannot be corrected then waits a few days for a fresher export.
    """
    record, day = computer.record, computer.today
    lock = record.running
    if lock.sends_anything and is_url(record.settings.source) and not computer.is_rehearsal:
        day = min(day, record.settings.study_day)
    if record.awaits_arm:  # Every report names it.
        day = min(day, record.calendar.day_0)
    is_final = not all(outbox.correctable(lock, name) for name in lock.every_days)
    return Closing.on(record.calendar, day, GRACE_DAYS if patient and is_final else 0)


def due(computer: Computer, fresh: Readings | None, patient: bool = False) -> list[Due]:
    """What `feed` would report. It changes nothing."""
    record = computer.record
    return due_by(record, record.readings | (fresh or {}), _closing(computer, patient), again=fresh is not None)


def feed(computer: Computer, fresh: Readings | None, patient: bool = False) -> Callable[[], None]:
    """Keep the readings, and make the reports that are due. It contacts nobody.

    Returns the work that is only for the wearer, to be done once the reports have left.
    """
    record, today = _of_member(computer), computer.today
    settings, settled, lock, kept = record.settings, record.settled, record.running, record.readings
    if lock.sends_anything and settled > today:
        notice(f"An earlier sync reached {date_of(settled)}, and the periods up to then are not reported again.")
    closing, changed = _closing(computer, patient), record.keep_readings(fresh or {})
    record.change(fed_on=closing.today)
    days = record.worn_days(record.readings)

    # The device takes each day for good, so it gets none that a fresher export could still correct.
    until = closing.today if closing.open is None else closing.closed
    with computer.device(settings, lock) as donor:
        Session(computer, lock, donor).sync([each for each in days if each.day < until], closing)
    _make_versions(computer, days, closing.today, again=fresh is not None)
    if settings.to_file:
        send(computer)

    def show_results() -> None:
        record = computer.record
        fed = Closing.on(record.calendar, settled, grace=0).closed if lock.sends_anything else settled
        late = {(column, day) for column, day in changed if day < fed}
        record.note(preview(computer, days, 0 if late else until))
        for remark in remarks(record, days, late - kept.keys() if settings.fed_on else set(), closing, settled):
            notice(remark)

    return show_results


def _make_versions(computer: Computer, days: list[WornDay], today: int, again: bool) -> None:
    """Updates and open slots are made afresh from all the readings. A version goes out whether or not it differs."""
    record, lock = computer.record, computer.record.running
    renewed = outbox.slots_to_renew(record, today, again=again, has_readings=bool(days))
    first = outbox.first_updates(record, today)
    wanted = [*first, *((entry.report.measure, entry.report.period) for entry in renewed)]
    if not (ends := {each: record.calendar.end(*each) for each in wanted}):
        return
    made = {
        key: outbox.entry_of(computer, lock, report, is_update=ends[key] > today)
        for report in replay(computer, days, max(ends.values())).reports
        if (key := (report.measure, report.period)) in ends
    }
    for key in first:
        if key in made and not record.take(made[key], lock.epsilon_total_millionths):
            notice(f"No update of {key[0]!r} was made, since it would pass your budget.")
    record.put(entry for key, entry in made.items() if key not in first)


def send(computer: Computer, *, at_once: bool = False) -> None:
    """Unless `at_once`, a collector gets no report that was made today, whose time shows how long that took."""
    record, today = _of_member(computer), computer.today
    settings, waiting = record.settings, outbox.waiting(record)
    if settings.to_file:
        if count := len(waiting):
            filed = [entry.report for entry in record.outbox() if entry.state == "filed" or entry.is_waiting]
            computer.write_reports(settings.to_file, settings.pseudonym, filed)
            record.mark(waiting, "filed", posted=True)
    elif entries := [
        e for e in waiting if (e.report.is_update or record.end_of(e) <= today) and (at_once or e.made != today)
    ]:
        count = outbox.post(record, computer.server(settings.source, settings.ca_file), entries)
    else:
        return
    if count:
        notice(f"Passed on {count} report{'s' * (count > 1)} to {settings.to_file or settings.source}.")


def can_send_today(record: Record) -> bool:
    """Feeding a board can take any time, so its reports wait for a later day."""
    return record.settings.board == HOST and not record.settings.to_file and bool(outbox.waiting(record))


def _of_member(computer: Computer) -> Record:
    if computer.record.settings.left:
        raise CannotGoOn("you have left this study", "`hushcount collect join` enrols you again")
    return computer.record
