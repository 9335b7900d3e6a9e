"""The commands of `donor.h`, from the donor's computer, and the same firmware running on that computer."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any, Protocol

from hushcount.base import native, resources
from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core import tables
from hushcount.core.kinds.kind import Models
from hushcount.core.lock import Lock
from hushcount.core.tables import lock_words, name_hash

MAX_LEAP_DAYS: int = C.HC_MAX_LEAP_DAYS
MISSING: int = C.HC_MISSING  # in place of a reading
_HOLDS_A_KEY = C.HC_OK, C.HC_ERR_OTHER_STUDY
KEY_BYTES: int = 4 * C.HC_KEY_WORDS


class TooBig(HushcountError):
    """The study or the model does not fit the board."""


class Refused(HushcountError):
    """The device answered with an `hc_status` other than HC_OK."""

    def __init__(self, opcode: int, status: int) -> None:
        self.opcode, self.status = opcode, status
        self.name: str = C.name_of("hc_status", status)
        super().__init__(f"the device refused command {opcode:#04x} with {self.name}")


class BoardReset(HushcountError):
    """The board restarted since its last answer. The request may or may not have been executed.

    The link stays usable, so a caller for whom repeating is safe can just ask again.
    """


class Requester(Protocol):
    """Whatever answers commands: a `Link`, or the device's C running on this computer."""

    def request(self, opcode: int, payload: bytes = b"") -> bytes: ...


def text_reading(text: str) -> int:
    """The reading, and also the answer, that stands for a string."""
    encoded = text.encode()
    return native.library().hc_text_reading(encoded, len(encoded))


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


@dataclass(frozen=True)
class Budget:
    spent: int = 0  # millionths of ε
    settled: int = 0  # a day; no period that was over when it began is answered again


@dataclass(frozen=True)
class Status:
    code: str  # the name of an hc_status
    budget: Budget | None  # None unless the device holds one for this study
    day: int
    enrolment: int  # differs from one key to the next

    @property
    def ok(self) -> bool:
        return self.code == "HC_OK"

    @property
    def damaged(self) -> bool:
        return self.code == "HC_ERR_DAMAGED"


@dataclass(frozen=True)
class Report:
    measure: str
    period: int
    payload: bytes


@dataclass(frozen=True)
class Outcome:
    day: int
    value: int
    reason: int
    alert: bool
    shown: bytes


class Donor:
    """A device whose image was built from `lock`."""

    def __init__(self, link: Requester, lock: Lock) -> None:
        self._link, self._lock = link, lock
        self._measures = list(lock.measures)

    def resume(self) -> Status:
        """Go back to what is stored, so that a day that was fed in part can be fed again."""
        return self._status(self._link.request(C.OP_RESUME))

    def belongs_elsewhere(self) -> bool:
        """Whether it is enrolled in another study. This can be asked of any hushcount image."""
        status = _stored_status(self._link)
        return status.status in _HOLDS_A_KEY and status.name != name_hash(self._lock)

    def enrolment(self) -> int | None:
        """What it calls the key that it holds for this study, if any. This can be asked of any hushcount image."""
        status = _stored_status(self._link)
        return status.enrolment if status.status in _HOLDS_A_KEY and status.name == name_hash(self._lock) else None

    def enrol(
        self,
        key: bytes,
        mirror: Budget | None,
        wearer: Sequence[int],
        fixed: Sequence[int] = (),
        phase: int = 0,
        day_0: int = 1,
    ) -> Status:
        """`wearer` is a sex code and an age. Columns that `fixed` lacks are missing.

        A `day_0` before the study's start counts as the start.
        """
        return self._status(self._link.request(C.OP_ENROL, _enrolment(key, mirror, wearer, fixed, phase, day_0)))

    def advance(self, day: int) -> Status:
        """Move the clock and store the state."""
        return self._status(self._link.request(C.OP_ADVANCE, struct.pack("<I", day)))

    def add_readings(self, rows: Sequence[Sequence[int]]) -> None:
        """Rows of the day that the clock is at: the minute, and then a value in thousandths for each column."""
        row = struct.Struct(f"<{1 + len(self._lock.columns)}i")
        at_once = C.MAX_REQUEST // row.size
        for first in range(0, len(rows), at_once):
            self._link.request(C.OP_READINGS, b"".join(starmap(row.pack, rows[first : first + at_once])))

    def outcome(self, measure: str) -> Outcome:
        reply = self._link.request(C.OP_OUTCOME, struct.pack("<I", self._measures.index(measure)))
        outcome = C.unpack("hc_outcome", reply)
        shown = reply[C.sizeof("hc_outcome") :]
        return Outcome(outcome.day, outcome.value, outcome.reason, bool(outcome.alert), shown)

    def next_report(self) -> Report | None:
        try:
            report = C.unpack("hc_report", self._link.request(C.OP_NEXT_REPORT))
        except Refused as refusal:
            if refusal.status == C.HC_ERR_NOTHING_DUE:
                return None
            raise
        return Report(self._measures[report.measure], report.period, bytes(report.bytes[0 : report.size]))

    def acknowledge(self, report: Report) -> None:
        self._link.request(C.OP_ACKNOWLEDGE, struct.pack("<II", self._measures.index(report.measure), report.period))

    def leave(self) -> None:
        self._link.request(C.OP_LEAVE)

    def _status(self, reply: bytes) -> Status:
        status = C.unpack("donor_status", reply)
        if list(status.lock) != lock_words(self._lock):
            raise HushcountError("the device runs an image of another lock; load this study's with `hushcount flash`")
        budget = Budget(status.mirror.spent, status.mirror.settled) if status.name == name_hash(self._lock) else None
        return Status(C.name_of("hc_status", status.status), budget, status.day, status.enrolment)


def _stored_status(link: Requester) -> Any:
    try:
        return C.unpack("donor_status", link.request(C.OP_RESUME))
    except Refused:  # as by an image with no study
        return C.new("donor_status", {"status": C.HC_ERR_NO_KEY})


def stored_budget(link: Requester) -> tuple[int, Budget] | None:
    """The name that a budget is filed under, and the budget, if any is spent. This can be asked of any image."""
    status = _stored_status(link)
    return (status.name, Budget(status.mirror.spent, status.mirror.settled)) if status.mirror.spent else None


def restore_budget(link: Requester, budget: Budget) -> None:
    """On a device whose storage was erased. It enrols under a throwaway key and leaves, which keeps only the spend."""
    if C.unpack("donor_status", link.request(C.OP_ENROL, _enrolment(new_key(), budget, (0, 0), ()))).status:
        raise HushcountError("the board could not store its budget; run `hushcount collect sync`, which has a copy")
    link.request(C.OP_LEAVE)


def _enrolment(
    key: bytes, mirror: Budget | None, wearer: Sequence[int], fixed: Sequence[int], phase: int = 0, day_0: int = 1
) -> bytes:
    fields = {
        "key": struct.unpack(f"<{C.HC_KEY_WORDS}I", key),
        "has_mirror": mirror is not None,
        "mirror": (mirror.spent, mirror.settled) if mirror else (0, 0),
        "wearer": wearer,
        "fixed": [*fixed, *[C.HC_MISSING] * (C.HC_MOST_COLUMNS - len(fixed))],
        "phase": phase,
        "day_0": day_0,
    }
    return bytes(C.new("hc_enrolment", fields))


def blank_memory() -> bytearray:
    return bytearray(b"\xff") * C.HOSTED_BLOCK_SIZE * C.HC_STORAGE_MIN_BLOCKS


def load_on_host(lock: Lock, models: Models, sources: Mapping[str, str] | None = None) -> tuple[native.Library, Any]:
    """The library, and the lock's `hc_study *`. `sources` replace files of the same name."""
    files = (file for wiring in tables.wirings(lock).values() for file in wiring.files)
    added = resources.texts(file for file in files if resources.RUNTIME not in file.parents)
    c = native.library(added | dict(sources or {}))
    symbols = tables.symbols(lock)
    settings = {name: measure.settings_on_host(symbols[name], models) for name, measure in lock.measures.items()}
    return c, c.table(tables.study_table(lock, settings))


class HostedFirmware:
    def __init__(self, lock: Lock, models: Models, sources: Mapping[str, str] | None = None) -> None:
        if (size := tables.block_bytes(lock)) > C.HOSTED_BLOCK_SIZE:
            raise TooBig(
                f"the study stores {size:,} bytes, and a device on this computer has room for "
                f"{C.HOSTED_BLOCK_SIZE:,}; use fewer measures"
            )
        self._c, self._study = load_on_host(lock, models, sources)

    @contextmanager
    def boot(self, memory: Sized) -> Iterator[HostedDevice]:
        """The device whose flash this writable buffer is. Each has its own variables, so any number can run at once."""
        assert len(memory) == len(blank_memory())
        variables = C.new("hosted_device")
        self._c.hosted_start(variables, self._study, memory)
        # The C keeps pointers to the memory and the tables, so both must outlast the block.
        yield HostedDevice(partial(self._c.hosted_command, variables))


@dataclass
class HostedDevice:
    command: Callable[..., int]  # takes what `donor_command` does

    def request(self, opcode: int, payload: bytes = b"") -> bytes:
        aligned, reply, size = bytearray(payload), bytearray(C.MAX_REPLY), C.new("uint32_t[]", [0])
        if status := self.command(opcode, aligned, len(payload), reply, size):
            raise Refused(opcode, status)
        return bytes(reply[: size[0]])
