"""Counting how often each basic block follows another, in C, as a hook in Python is too slow for a large model."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

import unicorn
from unicorn import arm_const as arm
from unicorn.unicorn_py3.unicorn import uclib

from hushcount.base import native
from hushcount.base.native import C

Span = tuple[int, int]  # a block's address and size
_MAX_BLOCKS = 500_000_000


class Tally:
    def __init__(self, core: unicorn.Uc) -> None:
        self._c = native.library()
        functions = {"read_register": uclib.uc_reg_read, "stop": uclib.uc_emu_stop}
        pointers = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in functions.items()}
        self._state = C.new("block_tally", pointers | {"sp_register": arm.UC_ARM_REG_SP})
        # Unicorn's binding would wrap the hook in Python, so this goes to the library that it loaded.
        hook, data = ctypes.c_void_p(self._c.address_of("block_tally_count")), ctypes.byref(self._state)
        everywhere = ctypes.c_uint64(1), ctypes.c_uint64(0)
        handle = ctypes.byref(ctypes.c_size_t())
        if status := uclib.uc_hook_add(core._uch, handle, unicorn.UC_HOOK_BLOCK, hook, data, *everywhere):
            raise unicorn.UcError(status)

    def reset(self) -> None:
        self._c.block_tally_reset(self._state, _MAX_BLOCKS)

    @property
    def lowest_sp(self) -> int:
        return int(self._state.lowest_sp)

    def edges(self) -> Iterator[tuple[Span, Span | None, int]]:
        """A block, the next or None for the return, and how often."""
        state = self._state
        for edge in state.edges[1 : state.used]:  # The first comes from the caller.
            yield divmod(edge.source, 1 << 32), divmod(edge.target, 1 << 32), edge.count
        yield divmod(state.last, 1 << 32), None, 1
