"""The donor's firmware running on this computer, behind the same commands as a board."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from mmap import mmap
from pathlib import Path

import numpy as np

from hushcount.base import native
from hushcount.device.codegen.fit import TooBig, block_bytes
from hushcount.device.codegen.host import load_on_host
from hushcount.device.link.session import Refused
from hushcount.study.lock import Lock

_C = native.declared("hosted.h").lib
_in_use = threading.Lock()  # The firmware has one device's variables.


def blank_memory() -> bytearray:
    return bytearray(b"\xff") * _C.HOSTED_BLOCK_SIZE * _C.HC_STORAGE_MIN_BLOCKS


class HostedFirmware:
    def __init__(self, lock: Lock, models: Path, sources: Mapping[str, str] | None = None) -> None:
        """`sources` replace files of the same name."""
        if block_bytes(lock) > _C.HOSTED_BLOCK_SIZE:
            raise TooBig(
                f"the study stores {block_bytes(lock):,} bytes, and a device on this computer has room for "
                f"{_C.HOSTED_BLOCK_SIZE:,}; use fewer measures"
            )
        self._c, self._study = load_on_host(lock, models, "hosted.h", changed=sources)

    @contextmanager
    def boot(self, memory: bytearray | mmap) -> Iterator[HostedFirmware]:
        """Be the device whose non-volatile memory this is."""
        assert len(memory) == len(blank_memory())
        with _in_use, self._c.pointer("uint8_t", memory) as view:
            self._c.lib.hosted_start(self._study, view)
            yield self

    def request(self, opcode: int, payload: bytes = b"") -> bytes:
        c = self._c
        aligned, reply = np.frombuffer(payload, np.uint8).copy(), np.zeros(c.lib.MAX_REPLY, np.uint8)
        size = c.ffi.new("uint32_t *")
        status = c.lib.donor_command(
            opcode, c.pointer("uint8_t", aligned), len(payload), c.pointer("uint8_t", reply), size
        )
        if status:
            raise Refused(opcode, status)
        return reply[: size[0]].tobytes()
