"""Reaching the donor's device with the right image on it, and moving its clock."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount import boards
from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.device import MAX_LEAP_DAYS, Donor, Outcome, Status
from hushcount.core.hosted import HostedFirmware, blank_memory
from hushcount.core.lock import Lock, parse_lock
from hushcount.core.units import day_number
from hushcount.device.codegen import study_program
from hushcount.device.link import Link, NoAnswer, connect, renode
from hushcount.device.link.session import open_port
from hushcount.donor.folder import DonorFolder, KeyHolder, Settings

if TYPE_CHECKING:
    from hushcount.device.image import Image

HOST = "host"  # in place of a board: the same C, run on this computer


def hosted(folder: DonorFolder, lock: Lock) -> HostedFirmware:
    """Loaded once, so that no later step takes longer for needing it."""
    return _hosted(lock.to_json(), folder.models)


@lru_cache(maxsize=2)
def _hosted(lock: str, models: Path) -> HostedFirmware:
    return HostedFirmware(parse_lock(lock.encode(), "the lock"), models)


def prepare(folder: DonorFolder, settings: Settings, lock: Lock) -> Image | HostedFirmware:
    """Build on this computer, from the lock's integers. It fails before anything on the device has changed."""
    if settings.board == HOST:
        return hosted(folder, lock)
    from hushcount.device.image import build_image  # A donor's install has no boards.

    board = boards.board(settings.board)
    if not settings.port:
        renode.require_support("leave out --board, or name a real board's --port")
    return build_image(study_program(lock, folder.models, board), board, folder.path / "images")


@contextmanager
def reach(folder: DonorFolder, settings: Settings, lock: Lock) -> Iterator[Donor]:
    firmware, memory = prepare(folder, settings, lock), folder.path / f"{settings.board}.memory"
    if isinstance(firmware, HostedFirmware):
        if not memory.exists():
            files.write(memory, bytes(blank_memory()), mode=0o600)
        if memory.stat().st_size != len(blank_memory()):
            raise HushcountError(f"{memory} is cut short or too long; remove it, and the mirror restores the budget")
        with memory.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped, firmware.boot(mapped) as booted:
            yield Donor(booted, lock)
        return
    if settings.port:
        _load(firmware, folder, settings, lock)
    with connect(firmware, settings.port, memory) as link:
        yield Donor(link, lock)


def advance(lock: Lock, donor: Donor, status: Status, day: int, take_reports: Callable[[Status], None]) -> Status:
    """Move its clock, in as many leaps as it will believe, and empty its queue whenever that is full."""
    while True:
        leap = min(day, max(status.day, day_number(lock.end) if lock.end else day) + MAX_LEAP_DAYS)
        status = donor.advance(leap)
        if status.code == "HC_ERR_QUEUE_FULL":
            take_reports(status)
        elif leap == day or not status.ok:
            return status


def outcomes(lock: Lock, donor: Donor) -> list[tuple[str, Outcome]]:
    """The latest of each measure that the wearer is shown."""
    shown = (name for name, measure in lock.measures.items() if measure.traits.outcome_text)
    return [(name, outcome) for name in shown if (outcome := donor.outcome(name)).day]


def _load(image: Image, folder: DonorFolder, settings: Settings, lock: Lock) -> None:
    from hushcount.device.link.flash import flash

    assert settings.port is not None
    enrolment = None
    with open_port(settings.port) as line, suppress(NoAnswer):
        link = Link(line)
        if link.hello().build_id == image.build_id:
            return
        donor = Donor(link, lock)
        if donor.belongs_elsewhere():
            raise HushcountError(f"the board on {settings.port} is enrolled in another study; leave that one first")
        enrolment = donor.enrolment()
    notice(f"Loading the study's image on the {settings.board} ...")
    flash(image, settings.drive, settings.port)
    with connect(image, settings.port) as link:
        if Donor(link, lock).enrolment() != enrolment:  # On some boards a new image erases the storage.
            folder.note_erased(enrolment)


def erase_earlier(folder: DonorFolder, lock: Lock) -> list[KeyHolder]:
    """Erase every device that the donor used before this one. Returns the boards that are out of reach."""
    settings = folder.settings
    for memory in folder.path.glob("*.memory"):
        if memory.stem != settings.board or settings.port:
            memory.unlink()

    def earlier() -> dict[int | None, KeyHolder]:
        return {each.enrolment: each for each in folder.settings.key_holders if each.enrolment != settings.enrolment}

    # A board that is plugged in again may well get the port of the one that took its place.
    ports = {port for each in earlier().values() for port in (each.port, settings.port) if port}
    for port in sorted(ports):
        with suppress(HushcountError), open_port(port) as line:
            donor = Donor(Link(line), lock)
            if (enrolment := donor.enrolment()) in earlier():
                donor.leave()
                folder.note_erased(enrolment)
    return list(earlier().values())
