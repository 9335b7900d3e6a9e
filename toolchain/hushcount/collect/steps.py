"""What a donor does: join, sync, send and leave."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from pathlib import Path

import polars as pl

from hushcount.build.rows import read_readings
from hushcount.collect import devices, outbox
from hushcount.collect.consent import asks_more, charged_again
from hushcount.collect.folder import DonorFolder, Settings, folder_of
from hushcount.collect.session import Session, fixed_row
from hushcount.collect.source import fetch_models, is_url, open_source
from hushcount.device.donor import Budget
from hushcount.errors import HushcountError
from hushcount.lock import Lock
from hushcount.notices import notice
from hushcount.tables.layout import Layout
from hushcount.tables.read import NoRows
from hushcount.units import date_of, day_number

_FIRST_DAY, _LAST_DAY = 1, 2**16 - 2  # of the device's calendar


def join(home: Path, settings: Settings, today: dt.date, agrees: Callable[[Lock, list[str]], bool]) -> Path:
    """Enrol, or agree to a revision. `agrees` is shown the lock, and what it asks beyond what the donor has now."""
    day, source = _device_day(today), open_source(settings.source, settings.ca_file)
    lock = source.lock()
    with DonorFolder.open(folder_of(home, lock.name)) as folder:
        earlier = folder.settings if folder.has_settings else None
        settings = _completed(settings, earlier, lock)
        refixed = earlier is not None and settings.wearer.fixed != earlier.wearer.fixed
        asks = []
        if earlier and lock.id != earlier.running:
            asks = asks_more(folder.lock(earlier.agreed), lock, settings.group)
        elif earlier and (refixed or earlier.left):
            asks = [charged_again(lock, name) for name, release in lock.releases.items() if release.memoised]
        if not agrees(lock, asks):
            raise HushcountError("you did not agree, so nothing has changed")

        fetch_models(source, lock, folder.models)
        devices.prepare(folder, settings, lock)
        if earlier:
            settings = _hand_over(folder, earlier, settings, day, bool(asks))
        folder.save(settings.model_copy(update={"agreed": lock.id, "running": lock.id, "left": False}), lock)
        with devices.reach(folder, settings, lock) as donor:
            Session(folder, lock, donor, day).join(afresh=refixed or (earlier is not None and earlier.left))
        return folder.path


def _hand_over(folder: DonorFolder, earlier: Settings, settings: Settings, day: int, more_asked: bool) -> Settings:
    """End the earlier enrolment. Agreeing today does not cover the time before."""
    if not earlier.device_emptied and not earlier.left:
        _rescue_reports(folder)
    if (earlier.token, earlier.to_file) != (settings.token, settings.to_file):
        folder.give_up_on_unacknowledged()
    if earlier.left or more_asked:
        folder.raise_mirror(Budget(settled=day))
    return settings.model_copy(update={"readings_from": day}) if earlier.left else settings


def _device_day(today: dt.date) -> int:
    if not _FIRST_DAY <= day_number(today) <= _LAST_DAY:
        raise HushcountError(f"the device's calendar runs from {date_of(_FIRST_DAY)} to {date_of(_LAST_DAY)}")
    return day_number(today)


def _completed(given: Settings, earlier: Settings | None, lock: Lock) -> Settings:
    """What was not given again stays as it was. A token is never carried over to another address."""
    settings = given
    if earlier:
        kept = earlier.model_dump(exclude=set() if earlier.source == given.source else {"token", "ca_file", "to_file"})
        changes = given.model_dump(exclude_defaults=True)
        if given.board:
            changes |= {"port": given.port, "drive": given.drive}
        wearer = kept["wearer"] | changes.get("wearer", {})
        settings = Settings.model_validate(kept | changes | {"wearer": wearer})
    if not settings.board:
        raise HushcountError("say which device to enrol: --board lpc11u24, lpc1768 or host")

    groups = {group.casefold(): group for group in lock.groups}
    group = groups.get((settings.group or "").strip().casefold())
    if group is None and (groups or given.group):
        raise HushcountError(f"choose your group with --group: {', '.join(lock.groups) or 'this study has none'}")
    if settings.to_file:
        outbox.check_file(settings.to_file, earlier.pseudonym if earlier else None)
    elif lock.sends_anything and not is_url(settings.source):
        raise HushcountError("this study has reports, and no collector was named; give a file for them with --to")
    elif lock.sends_anything and not (settings.token or "").isalnum():
        raise HushcountError("give the enrolment token that the study sent you, with --token or HUSHCOUNT_TOKEN")

    wanted = _fixed_columns(lock)
    if strays := set(given.wearer.fixed) - wanted:
        raise HushcountError(
            f"this study has no fixed value {min(strays)!r}; it has {', '.join(sorted(wanted)) or 'none'}"
        )
    if lacking := wanted - set(settings.wearer.fixed):
        notice(f'No --fixed value was given for {", ".join(sorted(lacking))}, which is reported as "no data".')
    fixed_row(lock, settings.wearer.fixed)
    return settings.model_copy(update={"group": group})


def _fixed_columns(lock: Lock) -> set[str]:
    return {lock.measures[name].columns[0] for name, release in lock.releases.items() if release.memoised}


def _rescue_reports(folder: DonorFolder) -> None:
    """The last sync was cut short, and a new image would lose the reports that the device still holds."""
    settings = folder.settings
    lock = folder.lock(settings.running)
    try:
        with devices.reach(folder, settings, lock) as donor:
            Session(folder, lock, donor, 0).sync(None)
    except HushcountError as error:
        notice(f"Any reports that are still on the earlier device are lost: {error}")


def sync(
    folder: DonorFolder, readings: Path | pl.DataFrame | None, today: dt.date, layout: Layout, person: str | None = None
) -> None:
    """All that the study can see happens first, so that none of it waits on the readings."""
    _require_member(folder)
    day = _device_day(today)
    for step in (lambda: send(folder, today), lambda: _follow_revision(folder)):
        try:
            step()
        except HushcountError as error:
            notice(f"Going on without the study for now: {error}")

    settings = folder.settings
    lock = folder.lock(settings.running)
    if lock.sends_anything and (settled := (folder.mirror or Budget()).settled) > day:
        notice(f"An earlier sync was dated {date_of(settled)}, and the periods up to then are not reported again.")
    table = None if readings is None else _own_readings(lock, readings, today, layout, person)
    with devices.reach(folder, settings, lock) as donor:
        Session(folder, lock, donor, day).sync(table)
    if settings.to_file:
        send(folder, today)


def send(folder: DonorFolder, today: dt.date, *, at_once: bool = False) -> None:
    _require_member(folder)
    if count := outbox.pass_on(folder, None if at_once else day_number(today)):
        notice(f"Passed on {count} report{'s' * (count > 1)} to {folder.settings.to_file or folder.settings.source}.")


def leave(folder: DonorFolder) -> None:
    """This computer forgets first, so that nothing more is sent even if the device is out of reach."""
    folder.forget_the_wearer()
    settings = folder.settings
    lock = folder.lock(settings.running)
    for memory in folder.path.glob("*.memory"):  # of emulated devices that the donor used before
        if memory.stem != settings.board or settings.port:
            memory.unlink()
    try:
        with devices.reach(folder, settings, lock) as donor:
            Session(folder, lock, donor, 0).leave()
    except HushcountError as error:
        raise HushcountError(
            f"nothing more will be sent, but the device is not erased yet, so leave again: {error}"
        ) from None


def _require_member(folder: DonorFolder) -> None:
    if folder.settings.left:
        raise HushcountError("you have left this study; `hushcount collect join` enrols you again")


def _follow_revision(folder: DonorFolder) -> None:
    settings = folder.settings
    source = open_source(settings.source, settings.ca_file)
    revised, agreed = source.lock(), folder.lock(settings.agreed)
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


def _own_readings(
    lock: Lock, source: Path | pl.DataFrame, today: dt.date, layout: Layout, person: str | None
) -> pl.DataFrame | None:
    try:
        table = read_readings(lock, source, layout, optional=["sex", "age", *lock.columns])
    except NoRows:  # Having no readings must not show as a missing report.
        notice("The table has no rows, so the device gets no readings.")
        return None
    absent = [column for column in lock.columns if column not in table.columns]
    if len(absent) == len(lock.columns):
        raise HushcountError(f"the table has none of the study's columns ({', '.join(absent)}); check its headings")
    if unread := set(absent) - _fixed_columns(lock):
        notice(f"The table has no {' and no '.join(sorted(unread))}, so the device gets none.")
    if person is not None:
        table = table.filter(pl.col("person") == person)
        if table.is_empty():
            raise HushcountError(f"the table has no rows of {person!r}; check --person")
    elif (people := table["person"].n_unique()) > 1:
        raise HushcountError(f"the table holds {people:,} people; say who wears this device with --person")
    if later := (table["date"] >= today).sum():
        notice(f"{later:,} rows from {today} on wait until their day is over.")
    return table.sort("time" if "time" in table.columns else "date", maintain_order=True)
