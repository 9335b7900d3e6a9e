"""Joining a study, agreeing to a revision, and leaving."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.device import Budget
from hushcount.core.lock import Lock
from hushcount.core.units import day_number
from hushcount.donor import devices
from hushcount.donor import readings as own
from hushcount.donor.closing import Closing, device_day
from hushcount.donor.folder import DonorFolder, KeyHolder, Settings
from hushcount.donor.offer import Offer, offered
from hushcount.donor.session import Session
from hushcount.donor.source import fetch_models


def join(home: Path, given: Settings, today: dt.date | None, agrees: Callable[[Offer], bool]) -> Path:
    """Enrol, or agree to a revision. `today` is given only in a rehearsal."""
    day = device_day(today)
    with offered(home, given, today) as (folder, offer):
        lock, settings = offer.lock, offer.settings
        if settings.group is None and (lock.groups or given.group):
            raise HushcountError(f"choose your group with --group: {', '.join(lock.groups) or 'this study has none'}")
        if lacking := own.fixed_columns(lock) - set(settings.wearer.fixed):
            notice(f'No value was given for {", ".join(sorted(lacking))}, which is reported as "no data".')
        if not agrees(offer):
            raise HushcountError("you did not agree, so nothing has changed")

        fetch_models(offer.source, lock, folder.models)
        devices.prepare(folder, settings, lock)
        if offer.earlier:
            settings = _hand_over(folder, offer.earlier, offer, day)
        joined = {"agreed": lock.id, "running": lock.id, "left": False, "last_day": day}
        folder.save(settings.model_copy(update=joined), lock)
        folder.keep_holdings(offer.holdings)
        with devices.reach(folder, settings, lock) as donor:
            Session(folder, lock, donor, day).join(afresh=offer.afresh)
        for holder in devices.erase_earlier(folder, lock):
            notice(f"Your earlier board was not erased: {_still_holds(holder)}, and join again.")
        return folder.path


def _hand_over(folder: DonorFolder, earlier: Settings, offer: Offer, day: int) -> Settings:
    """End the earlier enrolment."""
    settings = offer.settings
    if not earlier.left:
        _finish_enrolment(folder, day, closing_now=offer.skips_ended_periods)
    if _destination(earlier) != _destination(settings):
        folder.retire_posted()
    if offer.skips_ended_periods:
        folder.raise_mirror(Budget(settled=day))
    if earlier.left:
        folder.raise_mirror(Budget(settled=_last_end_within(offer.lock, *settings.away[-1])))
    return settings.model_copy(update={"key_holders": folder.settings.key_holders})


def _destination(settings: Settings) -> tuple[object, ...]:
    """Whoever would know a report again."""
    return settings.link, settings.to_file, settings.server_keys and settings.server_keys.helper


def _last_end_within(lock: Lock, first: int, end: int) -> int:
    """Of the periods that lie wholly in those days, or 0."""
    periods = ((name, period) for name in lock.every_days for period in lock.periods(name))
    ends = (lock.calendar.end(*each) for each in periods if day_number(lock.calendar.start(*each)) >= first)
    return max((each for each in ends if each <= end), default=0)


def _finish_enrolment(folder: DonorFolder, day: int, closing_now: bool) -> None:
    """A new image loses the reports that an interrupted sync left on the device. And with `closing_now` the new
    enrolment skips the periods that have ended, so those that the last sync left open are reported here."""
    settings = folder.settings
    lock = folder.lock(settings.running)
    closing = Closing.on(lock, settings.fed_on if closing_now else 0, grace=0)
    if settings.device_emptied and closing.closed <= folder.settled:
        return
    try:
        with devices.reach(folder, settings, lock) as donor:
            table = own.load(folder.readings, lock).filter(closing.closed > own.DAY)
            Session(folder, lock, donor, day).sync(table, closing)
    except HushcountError as error:
        notice(f"Any reports that are still on the earlier device are lost: {error}")


def leave(folder: DonorFolder, today: dt.date | None = None) -> None:
    """This computer forgets first, so that nothing more is sent even if the device is out of reach."""
    folder.forget_the_wearer(device_day(today))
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
