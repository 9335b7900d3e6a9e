"""One way to reach a board, whether it is on a cable or in Renode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hushcount.base.errors import HushcountError
from hushcount.device.link.emulator import Emulator
from hushcount.device.link.session import Link, open_port

if TYPE_CHECKING:
    from hushcount.device.image import Image


@contextmanager
def connect(image: Image, port: str | None = None, memory: Path | None = None) -> Iterator[Link]:
    """A link to the board on `port`, which must be running `image`; or, with no port, to `image` booted in Renode.

    `memory` is the file in which the emulated board keeps its EEPROM or flash between runs.
    """
    if port is None:
        with Emulator(image, memory) as emulator:
            yield emulator.link
        return
    with open_port(port) as line:
        link = Link(line)
        hello = link.hello()
        if (hello.board, hello.build_id) != (image.board.name, image.build_id):
            raise HushcountError(
                f"the {hello.board} on {port} runs build {hello.build_id}, not {image.board.name} build "
                f"{image.build_id}; check --board, or load that image with `hushcount flash`"
            )
        yield link


def board_on(port: str) -> str:
    """The name of the board that answers on `port`."""
    with open_port(port) as line:
        return Link(line).hello().board
