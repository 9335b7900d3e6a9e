"""What a donor does: join, sync, send and leave."""

from __future__ import annotations

import datetime as dt
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.units import date_of, day_number
from hushcount.device.link.donor import Budget
from hushcount.donor import devices, outbox
from hushcount.donor import readings as own
from hushcount.donor.closing import Closing, periods_ended
from hushcount.donor.folder import DonorFolder, KeyHolder, Settings, folder_of
from hushcount.donor.offer import make_offer
from hushcount.donor.preview import preview
from hushcount.donor.sending_time import SendingTime
from hushcount.donor.session import Session
from hushcount.donor.source import fetch_keys, fetch_models, open_source
from hushcount.study.consent import asks_more
from hushcount.study.lock import Lock
from hushcount.study.lock.format import GRACE_DAYS

_FIRST_DAY, _LAST_DAY = 1, 2**16 - 2  # of the device's calendar
_ABSURD_DAYS = 3650  # after a study's end


def join(home: Path, given: Settings, today: dt.date, agrees: Callable[[Lock, list[str]], bool]) -> Path:
    """Enrol, or agree to a revision. `agrees` is shown the lock, and what it asks beyond what the donor has now."""
    day, source = _device_day(today), open_source(given.source, given.ca_file)
    lock = source.lock()
    with DonorFolder.open(folder_of(home, lock.name)) as folder:
        offer = make_offer(folder, given, source, lock)
        settings = offer.settings
        if settings.group is None and (lock.groups or given.group):
            raise HushcountError(f"choose your group with --group: {', '.join(lock.groups) or 'this study has none'}")
        for remark in offer.remarks:
            notice(remark)
        if lacking := own.fixed_columns(lock) - set(settings.wearer.fixed):
            notice(f'No value was given for {", ".join(sorted(lacking))}, which is reported as "no data".')
        if not agrees(lock, offer.asks):
            raise HushcountError("you did not agree, so nothing has changed")

        fetch_models(source, lock, folder.models)
        devices.prepare(folder, settings, lock)
        if offer.earlier:
            settings = _hand_over(folder, offer.earlier, settings, day, bool(offer.asks))
        joined = {"agreed": lock.id, "running": lock.id, "left": False, "last_day": day}
        folder.save(settings.model_copy(update=joined), lock)
        with devices.reach(folder, settings, lock) as donor:
            Session(folder, lock, donor, day).join(afresh=offer.afresh)
        for holder in devices.erase_earlier(folder, lock):
            notice(f"Your earlier board was not erased: {_still_holds(holder)}, and join again.")
        return folder.path


def _hand_over(folder: DonorFolder, earlier: Settings, settings: Settings, day: int, more_asked: bool) -> Settings:
    """End the earlier enrolment. Agreeing today does not cover the time before."""
    if not earlier.left:
        _finish_enrolment(folder, day, closing_now=more_asked)
    if (earlier.token, earlier.to_file) != (settings.token, settings.to_file):
        folder.give_up_on_unacknowledged()
    if earlier.left or more_asked:
        folder.raise_mirror(Budget(settled=day))
    settings = settings.model_copy(update={"key_holders": folder.settings.key_holders})
    return settings.model_copy(update={"readings_from": day}) if earlier.left else settings


def _device_day(today: dt.date) -> int:
    if not _FIRST_DAY <= day_number(today) <= _LAST_DAY:
        raise HushcountError(f"the device's calendar runs from {date_of(_FIRST_DAY)} to {date_of(_LAST_DAY)}")
    return day_number(today)


def _finish_enrolment(folder: DonorFolder, day: int, closing_now: bool) -> None:
    """A new image loses the reports that an interrupted sync left on the device. And with `closing_now` the new
    enrolment skips the periods that have ended, so those that the last sync left open are reported here."""
    settings = folder.settings
    lock = folder.lock(settings.running)
    closing = Closing.on(lock, settings.last_day if closing_now else 0, grace=0)
    if settings.device_emptied and closing.closed <= folder.settled:
        return
    try:
        with devices.reach(folder, settings, lock) as donor:
            table = own.load(folder.readings, lock).filter(closing.closed > own.DAY)
            Session(folder, lock, donor, day).sync(table, closing)
    except HushcountError as error:
        notice(f"Any reports that are still on the earlier device are lost: {error}")


def sync(
    folder: DonorFolder, readings: own.Source | None, today: dt.date, how: own.Reading | None = None
) -> SendingTime:
    """All that the study can see happens first, so that none of it waits on the readings.

    Returns when the new reports may leave, if they are not to wait for a later day.
    """
    contact(folder, today)
    sending = SendingTime.from_now(folder, day_number(today))
    fresh = None if readings is None else read(folder, readings, today, how or own.Reading())
    feed(folder, fresh, today)
    return sending


def contact(folder: DonorFolder, today: dt.date) -> None:
    """Send what has waited since an earlier day, and follow a revision."""
    _require_member(folder)
    _check_date(folder, _device_day(today))
    for step in (lambda: send(folder, today), lambda: _follow_revision(folder)):
        try:
            step()
        except HushcountError as error:
            notice(f"Going on without the study for now: {error}")


def read(folder: DonorFolder, readings: own.Source, today: dt.date, how: own.Reading) -> pl.DataFrame:
    """The rows that the donor's agreement covers, of days that are over. It changes nothing."""
    day, first = day_number(today), first_day(folder)
    fresh = own.read_own(folder.lock(folder.settings.running), readings, how)
    if early := len(fresh.filter(first > own.DAY)):
        notice(f"Left out {early:,} rows from before {date_of(first)}, which your agreement does not cover.")
    if later := len(fresh.filter(day <= own.DAY)):
        notice(f"{later:,} rows from {today} on wait until their day is over.")
    return fresh.filter(own.DAY.is_between(first, day - 1))


def first_day(folder: DonorFolder) -> int:
    start = folder.lock(folder.settings.agreed).start
    return max(folder.settings.readings_from, day_number(start) if start else 0)


def feed(folder: DonorFolder, fresh: pl.DataFrame | None, today: dt.date, grace: int = GRACE_DAYS) -> None:
    """Keep what `read` gave, feed the device, and close the periods that ended `grace` days ago. It contacts nobody."""
    _require_member(folder)
    settings, settled, day = folder.settings, folder.settled, _device_day(today)
    lock = folder.lock(settings.running)
    if lock.sends_anything and settled > day:
        notice(f"An earlier sync reached {date_of(settled)}, and the periods up to then are not reported again.")
    first, closing = first_day(folder), Closing.on(lock, day, grace)

    table = own.load(folder.readings, lock)
    earlier = own.Coverage(lock, table) if folder.readings.exists() else None
    if fresh is not None:
        table = own.merged(table, fresh)
    own.save(table, folder.readings)

    coverage = own.Coverage(lock, table)
    until = coverage.complete_until(closing, first)
    with devices.reach(folder, settings, lock) as donor:
        Session(folder, lock, donor, day).sync(table.filter(until > own.DAY), closing)
    if settings.to_file:
        send(folder, today)
    folder.note(preview(folder, lock, table.filter(day > own.DAY), until, day))
    for remark in coverage.remarks(earlier, closing, first, settled, grace):
        notice(remark)


def _check_date(folder: DonorFolder, day: int) -> None:
    """A computer whose clock is years ahead would spend the rest of the budget on "no data"."""
    settings = folder.settings
    lock = folder.lock(settings.running)
    if lock.sends_anything and lock.end and 0 < settings.last_day < day_number(lock.end) < day - _ABSURD_DAYS:
        raise HushcountError(
            f"today is said to be {date_of(day)}, years after the study; check this computer's date. "
            "If it is right, run `hushcount collect join` again first"
        )
    folder.change(last_day=day)


def send(folder: DonorFolder, today: dt.date, *, at_once: bool = False) -> None:
    _require_member(folder)
    if count := outbox.pass_on(folder, None if at_once else day_number(today)):
        notice(f"Passed on {count} report{'s' * (count > 1)} to {folder.settings.to_file or folder.settings.source}.")


def send_on_time(folder: DonorFolder, today: dt.date, sending: SendingTime) -> None:
    send_at = sending.next(made=True)
    notice(
        f"Your reports leave in {send_at - time.monotonic():.0f} s. The wait is fixed, so that their time tells the "
        "study nothing. If you press Ctrl-C, they leave with the first sync of a later day."
    )
    time.sleep(max(send_at - time.monotonic(), 0))
    send(folder, today, at_once=True)


def can_send_today(folder: DonorFolder, due_by: int = 0) -> bool:
    """Whether reports wait, or are due by that day. Feeding a board can take any time, so its reports wait a day."""
    settings = folder.settings
    due = periods_ended(folder.lock(settings.running), folder.settled, due_by)
    is_waiting = not all(entry.sent for entry in folder.outbox())
    return settings.board == devices.HOST and not settings.to_file and bool(due or is_waiting)


def leave(folder: DonorFolder) -> None:
    """This computer forgets first, so that nothing more is sent even if the device is out of reach."""
    folder.forget_the_wearer()
    settings = folder.settings
    lock = folder.lock(settings.running)
    unreached = devices.erase_earlier(folder, lock)
    # A board that was erased by an earlier try need not be plugged in again.
    if not settings.port or len(folder.settings.key_holders) > len(unreached):
        try:
            with devices.reach(folder, settings, lock) as donor:
                Session(folder, lock, donor, 0).leave()
        except HushcountError as error:
            raise HushcountError(
                f"nothing more will be sent, but the device is not erased yet, so leave again: {error}"
            ) from None
    if holders := folder.settings.key_holders:
        raise HushcountError(f"nothing more will be sent, but {_still_holds(holders[0])}, and leave again")


def _still_holds(holder: KeyHolder) -> str:
    return f"the {holder.board} that was on {holder.port} may still hold a key and readings; plug it in"


def _require_member(folder: DonorFolder) -> None:
    if folder.settings.left:
        raise HushcountError("you have left this study; `hushcount collect join` enrols you again")


def _follow_revision(folder: DonorFolder) -> None:
    settings = folder.settings
    agreed = folder.lock(settings.agreed)
    # Release 0.1 followed revisions that now need agreement.
    if settings.running != agreed.id and asks_more(agreed, folder.lock(settings.running), settings.group):
        folder.change(running=agreed.id)
        settings = folder.settings
    source = open_source(settings.source, settings.ca_file)
    revised = source.lock()
    folder.change(server_keys=fetch_keys(source, agreed, settings.ca_file))  # A server may have had to change its key.
    settings = folder.settings
    if revised.id == settings.running or not settings.device_emptied:
        return
    if revised.name != agreed.name:
        raise HushcountError(f"{settings.source} now holds another study, {revised.name!r}")
    if asks := asks_more(agreed, revised, settings.group):
        notice(
            f"The study was revised, and asks for {'; '.join(asks)}. You stay on the version that you agreed to "
            f"until you run `hushcount collect join {settings.source}`."
        )
        return
    fetch_models(source, revised, folder.models)
    devices.prepare(folder, settings, revised)
    folder.save(settings.model_copy(update={"running": revised.id}), revised)
    notice("The study was revised within what you agreed to. Your spent budget carries over.")
