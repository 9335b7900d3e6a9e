"""What takes the room in an image, worked out before anything is linked.

The sizes are those of the M0 at -Os with link-time optimisation, rounded up. A test compares them with real images.
"""

from __future__ import annotations

from dataclasses import dataclass

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.boards import Board, Chip
from hushcount.core.lock import Lock
from hushcount.device.codegen.tables import state_size, wirings

_LEDGER = 4080  # with the schedule, the days and ChaCha20
_EACH_MEASURE, _EACH_RELEASE = 48, 100


class TooBig(HushcountError):
    """The study or the model does not fit the board."""


@dataclass(frozen=True)
class Room:
    board: Chip
    flash_bytes: int
    taken: dict[str, int]  # by all but the models

    @classmethod
    def of(cls, lock: Lock, board: Chip, flash_budget: int | None) -> Room:
        taken = {"serial firmware": board.firmware_bytes} if isinstance(board, Board) and not flash_budget else {}
        taken["budget ledger"] = _LEDGER
        taken["encoders"] = sum({r.mechanism.encoder: r.mechanism.code_bytes for r in lock.releases.values()}.values())
        wired = wirings(lock)
        taken |= {f"{lock.measures[name].kind} code": wiring.code_bytes for name, wiring in wired.items()}
        taken["tables"] = sum(_EACH_MEASURE + w.table_bytes for w in wired.values()) + _EACH_RELEASE * len(
            lock.releases
        )
        room = cls(board, flash_budget or board.flash_bytes, {part: size for part, size in taken.items() if size})

        if isinstance(board, Board):
            _check_storage(lock, board)
        if room.for_models < 0:
            raise room.refusal("Use fewer measures or mechanisms")
        return room

    @property
    def for_models(self) -> int:
        return self.flash_bytes - sum(self.taken.values())

    def refusal(self, remedy: str) -> TooBig:
        parts = ", ".join(f"{part} {size:,}" for part, size in sorted(self.taken.items(), key=lambda item: -item[1]))
        return TooBig(
            f"the study does not fit {self.flash_bytes:,} bytes of flash on the {self.board.name} ({parts}): {remedy}"
        )


def block_bytes(lock: Lock) -> int:
    """The smallest block of storage that holds the study's record."""
    return state_size(lock) + C.HC_STORE_OVERHEAD


def _check_storage(lock: Lock, board: Board) -> None:
    if (excess := block_bytes(lock) - board.storage.block_bytes) > 0:
        raise TooBig(
            f"the study stores {state_size(lock):,} bytes of state and the {board.name}'s "
            f"{board.storage.medium} has room for {state_size(lock) - excess}; use fewer measures, or a larger board"
        )


def beside_the_firmware(board: Board) -> int:
    """The flash that the serial firmware leaves."""
    return board.flash_bytes - board.firmware_bytes
