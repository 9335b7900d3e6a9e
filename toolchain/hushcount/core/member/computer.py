"""What the state machine is handed: a clock, a record, ways to reach the study and the device, and sealing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from hushcount.core.client import Server
from hushcount.core.device import Donor
from hushcount.core.lock import Lock
from hushcount.core.member.record import KeyHolder, Record, Settings
from hushcount.core.wire import SentReport

HOST = "host"  # in place of a board: the same C, run on this computer


class Source(Protocol):
    """Where a study comes from: its collector, or a file."""

    def lock(self) -> Lock: ...

    def model(self, digest: str) -> bytes: ...


class Computer(Protocol):
    record: Record

    @property
    def today(self) -> int: ...

    @property
    def is_rehearsal(self) -> bool:
        """Whether `today` was given, and stands in for the study's clock too."""

    def source(self, settings: Settings) -> Source: ...

    def server(self, url: str, ca_file: Path | None) -> Server: ...

    def encrypt(self, message: bytes, key: bytes, info: bytes) -> bytes:
        """HPKE, as `core.sealing` describes it."""

    def prepare(self, settings: Settings, lock: Lock, fetch: Callable[[str], bytes]) -> None:
        """Keep the lock's models, and build its firmware. It fails before anything on the device has changed."""

    def device(self, settings: Settings, lock: Lock) -> AbstractContextManager[Donor]: ...

    def spare_device(self, lock: Lock) -> AbstractContextManager[Donor]:
        """A blank one on this computer, which is forgotten afterwards."""

    def erase_earlier(self, lock: Lock) -> list[KeyHolder]:
        """Erase every device that the donor used before this one. Returns the boards that are out of reach."""

    def write_reports(self, path: Path, pseudonym: int, reports: list[SentReport] | None) -> None:
        """It refuses a file of anybody else's reports. With None it only checks that."""
