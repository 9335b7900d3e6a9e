"""The donor's own computer, as the state machine needs it. It has no boards, and cannot lock a study file."""

import datetime as dt
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.models import read_stored, store_model
from hushcount.core.calendar import date_of, day_number
from hushcount.core.client import Server, Unreachable
from hushcount.core.device import Donor, HostedFirmware, blank_memory
from hushcount.core.lock import Lock, parse_lock
from hushcount.core.member.computer import Source
from hushcount.core.member.record import KeyHolder, Record, Settings
from hushcount.core.wire import SentReport, is_url
from hushcount.donor import folder

_FIRST_DAY, _LAST_DAY = 1, 2**16 - 2  # of the device's calendar


class LockFile:
    """A lock with `build/models` beside it."""

    def __init__(self, path: Path, read: Callable[[Path], Lock]) -> None:
        self._path, self._read = path, read

    def lock(self) -> Lock:
        if not self._path.is_file():
            raise Unreachable(f"there is no {self._path}; name a collector's URL, a lock or a study file")
        return self._read(self._path)

    def model(self, digest: str) -> bytes:
        return read_stored(self._path.parent / "build" / "models", digest)


class OwnComputer:
    path: Path  # of the donor's folder for one study, while that is open
    record: Record
    may_forget = False  # all that it has stored

    def __init__(self, home: Path, rehearsed: dt.date | None = None) -> None:
        self.home, self.rehearsed, self.is_rehearsal = home, rehearsed, rehearsed is not None

    @contextmanager
    def open(self, path: Path) -> Iterator[Self]:
        with folder.opened(path) as self.record:
            self.path = path
            yield self

    @property
    def today(self) -> int:
        if not _FIRST_DAY <= (day := day_number(self.rehearsed or dt.date.today())) <= _LAST_DAY:
            raise HushcountError(f"the device's calendar runs from {date_of(_FIRST_DAY)} to {date_of(_LAST_DAY)}")
        return day

    @property
    def models(self) -> Path:
        return self.path / "models"

    def source(self, settings: Settings) -> Source:
        if is_url(settings.source):
            return self.server(settings.source, settings.ca_file)
        return LockFile(Path(settings.source), self.read_lock)

    def read_lock(self, path: Path) -> Lock:
        return parse_lock(path.read_bytes(), path)

    def server(self, url: str, ca_file: Path | None) -> Server:
        from hushcount.donor.https import HttpsServer  # A browser has neither its library nor `hpke`'s.

        return HttpsServer(url, ca_file, self.rehearsed)

    def encrypt(self, message: bytes, key: bytes, info: bytes) -> bytes:
        from hushcount.donor import hpke

        return hpke.encrypt(message, key, info)

    def unfit_for(self, lock: Lock) -> str | None:
        """Why a donor cannot safely take part on this computer."""
        return None

    def prepare(self, settings: Settings, lock: Lock, fetch: Callable[[str], bytes]) -> None:
        # Every scenario's, in a fixed order, so that the requests show neither sex nor age.
        for digest in sorted(lock.model_hashes):
            if not (self.models / f"{digest}.tflite").exists():
                store_model(self.models, fetch(digest))
        self.firmware(lock)

    def firmware(self, lock: Lock) -> HostedFirmware:
        """Loaded once, so that no later step takes longer for needing it."""
        return _firmware(lock.to_json(), self.models)

    @contextmanager
    def device(self, settings: Settings, lock: Lock) -> Iterator[Donor]:
        firmware, memory = self.firmware(lock), self.memory(settings)
        if not memory.exists():
            files.write(memory, bytes(blank_memory()), mode=0o600)
        if memory.stat().st_size != len(blank_memory()):
            raise HushcountError(f"{memory} is cut short or too long; remove it, and the mirror restores the budget")
        with memory.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped, firmware.boot(mapped) as booted:
            yield Donor(booted, lock)

    def memory(self, settings: Settings) -> Path:
        return self.path / f"{settings.board}.memory"

    @contextmanager
    def spare_device(self, lock: Lock) -> Iterator[Donor]:
        with self.firmware(lock).boot(blank_memory()) as booted:
            yield Donor(booted, lock)

    def erase_earlier(self, lock: Lock) -> list[KeyHolder]:
        settings = self.record.settings
        for memory in self.path.glob("*.memory"):
            if memory != self.memory(settings) or settings.port:
                memory.unlink()
        return settings.earlier_holders

    def write_reports(self, path: Path, pseudonym: int, reports: list[SentReport] | None) -> None:
        import polars as pl

        from hushcount.base import outputs
        from hushcount.donor.report_file import SCHEMA, read_reports, write_reports

        outputs.check((path, outputs.REPORTS))
        if path.exists() and path.stat().st_size and any((x["donor"] != pseudonym).any() for x in read_reports(path)):
            raise HushcountError(f"{path} holds other donors' reports; give each donor a file of their own")
        if reports is not None:
            rows = [{**each.model_dump(), "donor": pseudonym, "report": bytes.fromhex(each.report)} for each in reports]
            write_reports([pl.DataFrame(rows, SCHEMA)], path, "donor")


@lru_cache(maxsize=2)
def _firmware(lock: str, models: Path) -> HostedFirmware:
    return HostedFirmware(parse_lock(lock.encode(), "the lock"), partial(read_stored, models))
