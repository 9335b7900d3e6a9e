"""Reaching a donor's board, with the right image on it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.device import Donor
from hushcount.core.lock import Lock
from hushcount.core.member.record import Record, Settings
from hushcount.device.image import Image
from hushcount.device.link import Link, NoAnswer, connect
from hushcount.device.link.flash import flash
from hushcount.device.link.session import open_port


@contextmanager
def reach(record: Record, settings: Settings, lock: Lock, image: Image, memory: Path) -> Iterator[Donor]:
    """`memory` is that of an emulated board."""
    if settings.port:
        _load(record, settings, settings.port, lock, image)
    with connect(image, settings.port, memory) as link:
        yield Donor(link, lock)


def _load(record: Record, settings: Settings, port: str, lock: Lock, image: Image) -> None:
    enrolment = None
    with open_port(port) as line, suppress(NoAnswer):
        link = Link(line)
        if link.hello().build_id == image.build_id:
            return
        donor = Donor(link, lock)
        if donor.belongs_elsewhere():
            raise HushcountError(f"the board on {port} is enrolled in another study; leave that one first")
        enrolment = donor.enrolment()
    notice(f"Loading the study's image on the {settings.board} ...")
    flash(image, settings.drive, port)
    with connect(image, port) as link:
        if Donor(link, lock).enrolment() != enrolment:  # On some boards a new image erases the storage.
            record.note_erased(enrolment)


def erase_earlier(record: Record, lock: Lock) -> None:
    """Those of the donor's earlier boards that are plugged in."""
    # A board that is plugged in again may well get the port of the one that took its place.
    ports = {port for each in record.settings.earlier_holders for port in (each.port, record.settings.port) if port}
    for port in sorted(ports):
        with suppress(HushcountError), open_port(port) as line:
            donor = Donor(Link(line), lock)
            if (enrolment := donor.enrolment()) in {each.enrolment for each in record.settings.earlier_holders}:
                donor.leave()
                record.note_erased(enrolment)
