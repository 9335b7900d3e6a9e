"""Loading a board, making sure that the image runs, and keeping the spent budget through it."""

from __future__ import annotations

import re
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from hushcount import boards
from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.boards import Board
from hushcount.core.device import restore_budget, stored_budget
from hushcount.device.image import Binary, Image
from hushcount.device.link.session import PATIENCE_SECONDS, Link, NoAnswer, open_port

BOOT_SECONDS = 30.0  # An interface chip programs the flash before it lets the target run.
MOUNT_POINTS = ("/media/*", "/media/*/*", "/run/media/*/*", "/mnt/*", "/Volumes/*")
_PREFIX = "hushcount-"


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


class Loader(ABC):
    """Making one checks what the user named, and changes nothing."""

    might_erase = False  # the storage, although the board's usual way of loading does not

    def __init__(self, binary: Binary, drive: Path | None, unlock: bool) -> None:
        self.binary, self.board = binary, binary.board
        self.check_drive(self.board, drive)

    @staticmethod
    @abstractmethod
    def check_drive(board: Board, drive: Path | None) -> None:
        """It needs no image, so a wrong drive can be refused before the training."""

    def only_port(self) -> str:
        """A board may have several ports, of which the first is its UART."""
        owned = sorted(filter(self._owns, list_ports.comports()), key=lambda port: port.device, reverse=True)
        ports = sorted({port.serial_number: port.device for port in owned}.values())
        if len(ports) != 1:
            found = f"several serial ports ({', '.join(ports)})" if ports else "no serial port"
            raise HushcountError(
                f"found {found} for the {self.board.name}; plug in one {self.board.title}, or name its port with "
                f"--port (PORT= for make). The image is {self.binary.bin}"
            )
        return ports[0]

    @abstractmethod
    def _owns(self, port: ListPortInfo) -> bool: ...

    @abstractmethod
    def load(self, link: Link) -> None:
        """Write the binary, and restart the board."""

    @abstractmethod
    def failure(self, problem: str) -> str:
        """The message for a board that does not run the binary afterwards."""


class Mbed(Loader):
    """Through an mbed board's USB drive."""

    def __init__(self, binary: Binary, drive: Path | None, unlock: bool) -> None:
        super().__init__(binary, drive, unlock)
        if unlock:
            raise HushcountError(f"the {self.board.name} is loaded through its drive, and needs no --unlock")
        self._drive = _find_drive(binary) if drive is None else drive
        self.check_drive(self.board, self._drive)

    @staticmethod
    def check_drive(board: Board, drive: Path | None) -> None:
        if drive:
            _check_drive(drive, board)

    def _owns(self, port: ListPortInfo) -> bool:
        return (port.serial_number or "").startswith(self.board.usb_id)

    def load(self, link: Link) -> None:
        _copy(self.binary, self._drive)
        try:
            link.reset()
        except NoAnswer as error:
            notice(str(error))

    def failure(self, problem: str) -> str:
        if (newest := _newest(self._drive)) and not newest.name.startswith(_PREFIX):
            problem = f"the board loads its newest file, which is {newest}; remove that"
        return f"build {self.binary.build_id} was copied to {self._drive}, but {problem}, or press the reset button"


def _board_code(drive: Path) -> str | None:
    """The USB id in MBED.HTM. None if this is not an mbed drive, and empty if the page has no id."""
    with suppress(OSError):
        for page in drive.iterdir():
            if page.name.upper() == "MBED.HTM":
                found = re.search(rb"(?:auth|code)=(\w{4})", page.read_bytes())
                return found[1].decode() if found else ""
    return None


def _find_drive(image: Binary) -> Path:
    mounted = [folder for pattern in MOUNT_POINTS for folder in Path("/").glob(pattern.lstrip("/"))]
    codes = {folder: code for folder in mounted if (code := _board_code(folder)) is not None}
    matching = [folder for folder, code in codes.items() if code == image.board.usb_id]
    if len(matching) > 1:
        listed = ", ".join(map(str, matching))
        raise HushcountError(f"several boards are plugged in ({listed}); choose one with --drive (DRIVE= for make)")
    if not codes:
        raise HushcountError(
            f"no MBED drive was found; plug in an mbed {image.board.name.upper()} by its mini-USB socket and let "
            f"the drive mount, or name the drive with --drive (DRIVE= for make). The image is {image.bin}"
        )
    return (matching or list(codes))[0]


def _check_drive(drive: Path, board: Board) -> None:
    code = _board_code(drive)
    if code is None:
        raise HushcountError(f"{drive} has no MBED.HTM, so it is not an mbed board's drive; check the path")
    if code != board.usb_id:
        found = next((name for name in boards.NAMES if boards.board(name).usb_id == code), None)
        remedy = f"plug in that board, or use --board {found} (BOARD= for make)" if found else "plug in that board"
        raise HushcountError(
            f"{drive} belongs to {f'an {found}' if found else f'an unknown board (id {code or None})'}, "
            f"and the image is for the {board.name}; {remedy}"
        )


def _copy(image: Binary, drive: Path) -> None:
    target = drive / f"{_PREFIX}{image.build_id}.bin"
    content = image.bin.read_bytes()
    # A fresh copy of the image that is already loaded could erase the stored state for nothing.
    if _newest(drive) != target or target.read_bytes() != content:
        files.write(target, content)
    for earlier in drive.glob(f"{_PREFIX}{'[0-9a-f]' * len(image.build_id)}.bin"):
        if earlier != target:
            earlier.unlink()
    files.sync(drive)


def _newest(drive: Path) -> Path | None:
    """The file that the interface chip will load."""
    return max(drive.glob("*.[bB][iI][nN]"), key=lambda path: path.stat().st_mtime, default=None)


class JLink(Loader):
    """Through a board's own J-Link: with pyOCD, which erases only the pages that it writes, or by its drive."""

    def __init__(self, binary: Binary, drive: Path | None, unlock: bool) -> None:
        super().__init__(binary, drive, unlock)
        self._drive, self._unlock = drive, unlock
        self.might_erase = unlock or drive is not None  # What the drive erases is not documented.

    @staticmethod
    def check_drive(board: Board, drive: Path | None) -> None:
        if drive and not any(page.name.lower().startswith("segger.") for page in drive.iterdir()):
            raise HushcountError(f"{drive} has no Segger.html, so it is not a JLINK drive; check the path")
        if not drive and not find_spec("pyocd"):
            raise HushcountError("pyOCD is not installed; `pip install pyocd`, or name the JLINK drive with --drive")

    def _owns(self, port: ListPortInfo) -> bool:
        return port.vid == int(self.board.usb_id, 16)

    def load(self, link: Link) -> None:
        link.close_session()
        if self._drive:
            self._copy(self._drive / "hushcount.hex")
            return
        # Left to itself, or to a settings file, pyOCD erases a locked chip without asking.
        options = ["--no-config", "--no-wait", "--erase", "sector", "-O", f"auto_unlock={str(self._unlock).lower()}"]
        for port in filter(self._owns, list_ports.comports()):
            if port.serial_number and Path(port.device).resolve() == Path(link.port.name or "").resolve():
                options += ["--uid", port.serial_number.lstrip("0")]
        options += ["--format", "bin"]
        result = pyocd("load", "--target", self.board.chip, *options, str(self.binary.bin.absolute()))
        output = (result.stdout + result.stderr).strip()
        if "APPROTECT enabled" in output and not self._unlock:
            raise HushcountError(
                f"the {self.board.name}'s debug port is locked, and unlocking erases the whole chip. To do that, and "
                "have any spent budget put back, use `hushcount flash --unlock` (UNLOCK=1 for make)"
            )
        if result.returncode:
            raise HushcountError(
                f"pyOCD could not load the {self.board.name}; check the cable and that SEGGER's J-Link software is "
                f"installed, or name the JLINK drive with --drive (DRIVE= for make). It said: {output[-1000:]}"
            )

    def _copy(self, target: Path) -> None:
        """Straight to its name: the drive programs whatever is written, and then mounts itself anew."""
        target.write_text(intel_hex(self.binary.bin.read_bytes()), "ascii")
        if target.exists():
            files.sync(target)

    def failure(self, problem: str) -> str:
        return f"build {self.binary.build_id} was loaded, but {problem}, or switch the board off and on"


def pyocd(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pyocd", *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def intel_hex(content: bytes) -> str:
    """From address 0."""
    records = []
    for address in range(0, len(content), 16):
        if address % 0x10000 == 0:
            records.append((0, 4, (address >> 16).to_bytes(2)))
        records.append((address % 0x10000, 0, content[address : address + 16]))
    lines = (bytes([len(data), *at.to_bytes(2), kind, *data]) for at, kind, data in [*records, (0, 1, b"")])
    return "".join(f":{line.hex().upper()}{-sum(line) % 256:02X}\n" for line in lines)


LOADERS: dict[str, type[Loader]] = {"mbed": Mbed, "jlink": JLink}
