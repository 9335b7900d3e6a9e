"""Reaching the donor's device with the right image on it."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hushcount import boards, files
from hushcount.build import study_program
from hushcount.collect.folder import DonorFolder, Settings
from hushcount.device import Link, NoAnswer, connect
from hushcount.device.donor import Donor
from hushcount.device.flash import flash
from hushcount.device.hosted import HostedFirmware, blank_memory
from hushcount.device.link import open_port
from hushcount.errors import HushcountError
from hushcount.firmware import Image, build_image
from hushcount.lock import Lock
from hushcount.notices import notice

HOST = "host"  # in place of a board: the same C, run on this computer


def prepare(folder: DonorFolder, settings: Settings, lock: Lock) -> Image | HostedFirmware:
    """Build on this computer, from the lock's integers. It fails before anything on the device has changed."""
    if settings.board == HOST:
        return HostedFirmware(lock, folder.models)
    board = boards.board(settings.board)
    return build_image(study_program(lock, folder.models, board), board, folder.path / "images")


@contextmanager
def reach(folder: DonorFolder, settings: Settings, lock: Lock) -> Iterator[Donor]:
    firmware, memory = prepare(folder, settings, lock), folder.path / f"{settings.board}.memory"
    if isinstance(firmware, HostedFirmware):
        if not memory.exists():
            files.write(memory, bytes(blank_memory()), mode=0o600)
        if memory.stat().st_size != len(blank_memory()):
            raise HushcountError(f"{memory} is cut short or too long; remove it, and the mirror restores the budget")
        with memory.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped, firmware.boot(mapped) as hosted:
            yield Donor(hosted, lock)
        return
    if settings.port and not _runs(firmware, settings.port, lock):
        notice(f"Loading the study's image on the {settings.board} ...")
        flash(firmware, settings.drive, settings.port)
    with connect(firmware, settings.port, memory) as link:
        yield Donor(link, lock)


def _runs(image: Image, port: str, lock: Lock) -> bool:
    with open_port(port) as line, suppress(NoAnswer):
        link = Link(line)
        if link.hello().build_id == image.build_id:
            return True
        if Donor(link, lock).belongs_elsewhere():
            raise HushcountError(f"the board on {port} is enrolled in another study; leave that one first")
    return False
