"""The donor's firmware running on this computer, behind the same commands as a board."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from hushcount.base import native, resources
from hushcount.base.native import C
from hushcount.core import tables
from hushcount.core.device import Refused, TooBig
from hushcount.core.kinds.kind import Models
from hushcount.core.lock import Lock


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
