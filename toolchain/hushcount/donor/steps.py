"""What a member does: contact the study, read their files, see what is due, feed the device, and send.

Each step takes `today` only in a rehearsal, and otherwise None.
"""

from __future__ import annotations

import datetime as dt
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.padding import Padding
from hushcount.core.client import is_url
from hushcount.core.consent import asks_more
from hushcount.core.lock import GRACE_DAYS, Lock
from hushcount.core.units import date_of, day_number
from hushcount.donor import devices, outbox, own_files, slots
from hushcount.donor import readings as own
from hushcount.donor.closing import Closing, device_day, periods_ended
from hushcount.donor.due import Due, due_by
from hushcount.donor.folder import DonorFolder
from hushcount.donor.replay import preview
from hushcount.donor.session import Session
from hushcount.donor.source import Collector, confirm_keys, fetch_keys, fetch_models, open_source

READING_SECONDS = 20  # several times what an export of 1 GB takes
_REHEARSAL_SECONDS = 2
_ABSURD_DAYS = 300  # after a study's end


def sync(
    folder: DonorFolder,
    readings: own_files.Source | None,
    today: dt.date | None,
    how: own_files.Reading | None = None,
    *,
    choose: Callable[[list[Due], bool], None] = lambda *_: None,
    patient: bool = True,
    wait: bool = True,
) -> None:
    """`choose` is shown what is due and whether any rows were given, and raises to call it off.

    If `patient`, a period that cannot be corrected waits a few days for a fresher export. Without `wait`, the new
    reports leave on a later day. The study hears nothing while the readings are worked on.
    """
    _require_member(folder)
    try:
        contact(folder, today)
        send(folder, today)
        reached = True
    except HushcountError as error:
        if isinstance(error, WrongDate):
            raise
        notice(f"Going on without the study for now: {error}")
        reached = False
    hidden = padding(folder, today)
    with hidden.hiding():
        given = None if readings is None else own_files.read_own(_running(folder), readings, how or own_files.Reading())
        fresh = None if given is None else agreed_days(folder, given, today)
        found = due(folder, fresh, today, patient)
    choose(found, given is not None and not given.is_empty())
    with hidden.hiding():
        show_results = feed(folder, fresh, today, patient)
    try:
        if reached and wait and can_send_today(folder):
            notice(f"Your reports leave in {hidden.rest:.0f} s, so that their time tells nothing about your files.")
            time.sleep(hidden.rest)
            send(folder, today, at_once=True)
    except HushcountError as error:
        notice(f"Your reports wait for the next sync: {error}")
    finally:
        show_results(folder)


class WrongDate(HushcountError):
    pass


def contact(folder: DonorFolder, today: dt.date | None) -> None:
    """Follow a revision, check the keys, and learn the study's date and what it has. No report leaves."""
    _require_member(folder)
    _note_date(folder, device_day(today))
    settings = folder.settings
    agreed = folder.lock(settings.agreed)
    if settings.running != agreed.id and asks_more(agreed, _running(folder), settings.group):
        folder.change(running=agreed.id)  # Earlier releases followed revisions that now need agreement.
    try:
        source = open_source(settings.source, settings.ca_file, today)
    except HushcountError as error:
        raise WrongDate(str(error)) from None
    revised = source.lock()
    if revised.name != agreed.name:
        raise HushcountError(f"{settings.source} now holds another study, {revised.name!a}")
    if isinstance(source, Collector):
        if _running(folder).shared and settings.server_keys:
            folder.change(server_keys=confirm_keys(source, _running(folder), settings.server_keys))
        folder.change(study_day=source.today)
        if source.today < device_day(today):
            notice(f"By the study's clock it is only {date_of(source.today)}, so no later day counts as over.")
        if agreed.sends_anything and not settings.to_file:
            outbox.reconcile(folder, source)
    if revised.id == folder.settings.running or not settings.device_emptied:
        return
    if asks := asks_more(agreed, revised, settings.group):
        notice(
            f"The study was revised, and asks for {'; '.join(asks)}. You stay on the version that you agreed to "
            "until you run `hushcount collect join` again."
        )
        return
    try:
        fetch_keys(source, revised)  # The helper must have accepted it.
        fetch_models(source, revised, folder.models)
        devices.prepare(folder, settings, revised)
    except HushcountError as error:
        notice(f"The study was revised, and you stay on the earlier version for now: {error}")
        return
    folder.save(folder.settings.model_copy(update={"running": revised.id}), revised)
    notice("The study was revised within what you agreed to. Your spent budget carries over.")


def _note_date(folder: DonorFolder, day: int) -> None:
    """A study with no collector has no clock, so there the last visit is the only check on this computer's."""
    settings, lock = folder.settings, _running(folder)
    end = day_number(lock.end) if lock.sends_anything and lock.end and not is_url(settings.source) else 0
    if 0 < settings.last_day < end < day - _ABSURD_DAYS:
        raise WrongDate(
            f"today is said to be {date_of(day)}, long after the study; check this computer's date. "
            "If it is right, run `hushcount collect join` again first"
        )
    folder.change(last_day=day)


def padding(folder: DonorFolder, today: dt.date | None, seconds: float | None = None) -> Padding:
    """For all the work on readings between one contact with the study and the next.

    It grows with the lock, and the models are loaded before it starts, so no study can write a lock that overruns it.
    """
    lock, day = _running(folder), device_day(today)
    devices.hosted(folder, lock)
    days = max(min(day, day_number(lock.end)) - day_number(lock.start), 0) if lock.start and lock.end else 0
    reports = sum(map(len, periods_ended(lock, 0, day).values()))
    seconds = seconds or (_REHEARSAL_SECONDS if today else READING_SECONDS)
    return Padding(seconds + (days * (5 + len(lock.measures)) + 2 * reports) / 1000)


def read(
    folder: DonorFolder,
    paths: Sequence[Path],
    today: dt.date | None,
    how: own_files.Reading,
    parts: Sequence[Path] = (),
) -> pl.DataFrame:
    """`parts` are exports that were added before, and may belong with these."""
    return agreed_days(folder, own_files.read_own(_running(folder), paths, how, parts), today)


def agreed_days(folder: DonorFolder, table: pl.DataFrame, today: dt.date | None) -> pl.DataFrame:
    """The rows that the donor's agreement covers, of days that are over."""
    day, first = device_day(today), first_day(folder)
    if early := len(table.filter(first > own.DAY)):
        notice(f"Left out {early:,} rows from before {date_of(first)}, which your agreement does not cover.")
    if later := len(table.filter(day <= own.DAY)):
        notice(f"{later:,} rows from {date_of(day)} on wait until their day is over.")
    away = (own.DAY.is_between(left, back - 1) for left, back in folder.settings.away)
    return table.filter(own.DAY.is_between(first, day - 1), *(~days for days in away))


def first_day(folder: DonorFolder) -> int:
    start = folder.lock(folder.settings.agreed).start
    return day_number(start) if start else 1


def _closing(folder: DonorFolder, today: dt.date | None, patient: bool) -> Closing:
    """A period is over when this computer's clock and the study's both say so."""
    settings, lock, day = folder.settings, _running(folder), device_day(today)
    if lock.sends_anything and is_url(settings.source) and not today:
        day = min(day, settings.study_day)
    is_final = not all(slots.correctable(lock, name) for name in lock.every_days)
    return Closing.on(lock, day, GRACE_DAYS if patient and is_final else 0)


def due(folder: DonorFolder, fresh: pl.DataFrame | None, today: dt.date | None, patient: bool = False) -> list[Due]:
    """What `feed` would report. It changes nothing."""
    table = own.merged(own.load(folder.readings, _running(folder)), fresh)
    return due_by(folder, table, _closing(folder, today, patient).closed, again=fresh is not None)


def feed(
    folder: DonorFolder, fresh: pl.DataFrame | None, today: dt.date | None, patient: bool = False
) -> Callable[[DonorFolder], None]:
    """Keep the rows, and make the reports that are due. It contacts nobody.

    Returns the work that is only for the wearer, to be done once the reports have left.
    """
    _require_member(folder)
    settings, settled, day, lock = folder.settings, folder.settled, device_day(today), _running(folder)
    if lock.sends_anything and settled > day:
        notice(f"An earlier sync reached {date_of(settled)}, and the periods up to then are not reported again.")
    closing, had_readings = _closing(folder, today, patient), folder.readings.exists()
    kept = own.load(folder.readings, lock)
    own.save(table := own.merged(kept, fresh), folder.readings)
    folder.change(fed_on=closing.today)

    # The device takes each day for good, so it gets none that a fresher export could still correct.
    until = closing.today if closing.open is None else closing.closed
    with devices.reach(folder, settings, lock) as donor:
        Session(folder, lock, donor, day).sync(table.filter(until > own.DAY), closing)
    slots.renew(folder, lock, table, day, again=fresh is not None)
    if settings.to_file:
        send(folder, today)

    def show_results(folder: DonorFolder) -> None:
        fed = Closing.on(lock, settled, grace=0).closed if lock.sends_anything else settled
        is_corrected = not table.filter(fed > own.DAY).equals(kept.filter(fed > own.DAY))
        folder.note(preview(folder, lock, table, 0 if is_corrected else until, day))
        earlier = own.Coverage(lock, kept) if had_readings else None
        for remark in own.Coverage(lock, table).remarks(earlier, closing, first_day(folder), settled):
            notice(remark)

    return show_results


def send(folder: DonorFolder, today: dt.date | None, *, at_once: bool = False) -> None:
    """Unless `at_once`, a collector gets no report that was made today, whose time shows how long that took."""
    _require_member(folder)
    settings, day = folder.settings, device_day(today)
    if settings.to_file:
        count = outbox.to_file(folder, settings.to_file)
    elif entries := [entry for entry in outbox.waiting(folder) if entry.ends <= day and (at_once or entry.made != day)]:
        count = outbox.to_collector(folder, Collector(settings.source, settings.ca_file, today), entries)
    else:
        return
    if count:
        notice(f"Passed on {count} report{'s' * (count > 1)} to {settings.to_file or settings.source}.")


def can_send_today(folder: DonorFolder) -> bool:
    """Feeding a board can take any time, so its reports wait for a later day."""
    settings = folder.settings
    return settings.board == devices.HOST and not settings.to_file and bool(outbox.waiting(folder))


def _running(folder: DonorFolder) -> Lock:
    return folder.lock(folder.settings.running)


def _require_member(folder: DonorFolder) -> None:
    if folder.settings.left:
        raise HushcountError("you have left this study; `hushcount collect join` enrols you again")
