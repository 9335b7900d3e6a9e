"""Loading a board, making sure that the image runs, and keeping the spent budget through it."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.device import restore_budget, stored_budget
from hushcount.device.image import Binary, Image
from hushcount.device.link.jlink import JLink
from hushcount.device.link.loader import Loader
from hushcount.device.link.mbed import Mbed
from hushcount.device.link.session import PATIENCE_SECONDS, Link, NoAnswer, open_port

LOADERS: dict[str, type[Loader]] = {"mbed": Mbed, "jlink": JLink}
BOOT_SECONDS = 30.0  # An interface chip programs the flash before it lets the target run.


def flash(binary: Binary, drive: Path | None = None, port: str | None = None, *, unlock: bool = False) -> str:
    """Returns the board's port. An `Image` has then confirmed its build id there."""
    loader = LOADERS[binary.board.loader](binary, drive, unlock)
    port = port or loader.only_port()
    with open_port(port) as line:  # First, so that a wrong port leaves the board as it was.
        link, held = Link(line), None
        link.patience = 1.0
        with suppress(HushcountError):  # It may run any firmware, or none.
            running = link.hello().build_id
            held = stored_budget(link)
            if held and running == binary.build_id and loader.might_erase and not unlock:
                return port  # The build id could not tell us when the erasing was over.
        if held and held[0] != binary.study_name:
            if loader.might_erase:
                raise HushcountError(
                    f"the board on {port} holds the spent budget of another study, which this could erase; "
                    "load that study's image this way first, and then this one without --unlock or --drive"
                )
            if binary.board.storage.erased_by_new_image:
                notice("This erases another study's spent budget. `collect` puts it back from the donor's folder.")
        loader.load(link)
        if isinstance(binary, Image):
            _await_build(link, binary, loader)
            link.patience = PATIENCE_SECONDS
            if held and held[0] == binary.study_name and not stored_budget(link):
                restore_budget(link, held[1])
                notice("Loading erased the board's storage. The spent budget has been put back.")
    return port


def _await_build(link: Link, image: Image, loader: Loader) -> None:
    problem = f"nothing answers on {link.port.name}; check the port"
    give_up = time.monotonic() + BOOT_SECONDS
    while time.monotonic() < give_up:
        with suppress(NoAnswer):
            hello = link.hello()
            if hello.build_id == image.build_id:
                return
            problem = f"the {hello.board} on {link.port.name} still runs build {hello.build_id}; check the port"
        time.sleep(0.1)
    raise HushcountError(loader.failure(problem))
