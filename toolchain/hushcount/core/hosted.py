"""The donor's firmware running on this computer, behind the same commands as a board."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from mmap import mmap
from pathlib import Path

from hushcount.base.native import C
from hushcount.core.device import Refused
from hushcount.core.lock import Lock
from hushcount.device.codegen.fit import TooBig, block_bytes
from hushcount.device.codegen.host import load_on_host

_in_use = threading.Lock()  # The firmware has one device's variables.


def blank_memory() -> bytearray:
    return bytearray(b"\xff") * C.HOSTED_BLOCK_SIZE * C.HC_STORAGE_MIN_BLOCKS


class HostedFirmware:
    def __init__(self, lock: Lock, models: Path, sources: Mapping[str, str] | None = None) -> None:
        """`sources` replace files of the same name."""
        if block_bytes(lock) > C.HOSTED_BLOCK_SIZE:
            raise TooBig(
                f"the study stores {block_bytes(lock):,} bytes, and a device on this computer has room for "
                f"{C.HOSTED_BLOCK_SIZE:,}; use fewer measures"
            )
        self._c, self._study = load_on_host(lock, models, changed=sources)

    @contextmanager
    def boot(self, memory: bytearray | mmap) -> Iterator[HostedFirmware]:
        """Be the device whose non-volatile memory this is."""
        assert len(memory) == len(blank_memory())
        with _in_use:
            self._c.hosted_start(self._study, memory)
            yield self

    def request(self, opcode: int, payload: bytes = b"") -> bytes:
        aligned, reply, size = bytearray(payload), bytearray(C.MAX_REPLY), C.new("uint32_t[]", [0])
        if status := self._c.donor_command(opcode, aligned, len(payload), reply, size):
            raise Refused(opcode, status)
        return bytes(reply[: size[0]])
