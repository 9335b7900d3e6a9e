"""A donor's computer that can also use boards and study files, which only the full package has."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from hushcount.core.device import Donor
from hushcount.core.lock import Lock
from hushcount.core.member.computer import HOST
from hushcount.core.member.record import KeyHolder, Settings
from hushcount.donor.computer import OwnComputer


class ComputerWithBoards(OwnComputer):
    def read_lock(self, path: Path) -> Lock:
        if path.suffix == ".lock":
            return super().read_lock(path)
        from hushcount.study.locking import open_lock

        return open_lock(path)

    def prepare(self, settings: Settings, lock: Lock, fetch: Callable[[str], bytes]) -> None:
        super().prepare(settings, lock, fetch)
        if settings.board != HOST:
            from hushcount.device import wearing

            wearing.image_for(settings, lock, self.path)

    def device(self, settings: Settings, lock: Lock) -> AbstractContextManager[Donor]:  # type: ignore[override]
        if settings.board == HOST:
            return super().device(settings, lock)
        from hushcount.device import wearing

        image = wearing.image_for(settings, lock, self.path)
        return wearing.reach(self.record, settings, lock, image, self.memory(settings))

    def erase_earlier(self, lock: Lock) -> list[KeyHolder]:
        if self.record.settings.earlier_holders:
            from hushcount.device import wearing

            wearing.erase_earlier(self.record, lock)
        return super().erase_earlier(lock)
