"""A donor's computer that can also use boards and study files, which only the full package has."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount.core.device import Donor
from hushcount.core.lock import Lock
from hushcount.core.member.computer import HOST
from hushcount.core.member.record import KeyHolder, Settings
from hushcount.donor.computer import OwnComputer

if TYPE_CHECKING:
    from hushcount.device.image import Image


class ComputerWithBoards(OwnComputer):
    def read_lock(self, path: Path) -> Lock:
        if path.suffix == ".lock":
            return super().read_lock(path)
        from hushcount.study.locking import open_lock

        return open_lock(path)

    def prepare(self, settings: Settings, lock: Lock, fetch: Callable[[str], bytes]) -> None:
        super().prepare(settings, lock, fetch)
        if settings.board != HOST:
            self._image(settings, lock)

    def device(self, settings: Settings, lock: Lock) -> AbstractContextManager[Donor]:  # type: ignore[override]
        if settings.board == HOST:
            return super().device(settings, lock)
        from hushcount.device import wearing

        return wearing.reach(self.record, settings, lock, self._image(settings, lock), self.memory(settings))

    def erase_earlier(self, lock: Lock) -> list[KeyHolder]:
        if self.record.settings.earlier_holders:
            from hushcount.device import wearing

            wearing.erase_earlier(self.record, lock)
        return super().erase_earlier(lock)

    def _image(self, settings: Settings, lock: Lock) -> Image:
        """Built in the donor's own folder, from the lock's integers."""
        from hushcount import boards
        from hushcount.device.image import build_image
        from hushcount.device.link import renode
        from hushcount.study.firmware import study_program

        board = boards.board(settings.board)
        if not settings.port:
            renode.require_support("leave out --board, or name a real board's --port")
        return build_image(study_program(lock, self.models, board), board, self.path / "images")
