"""A board in Renode, which is installed on first use, behind a pseudo-terminal that any serial code can open."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hushcount.base import files, resources
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.device.link.session import Link, open_port

if TYPE_CHECKING:
    from hushcount.device.image import Binary, Image

VERSION = "1.16.1"
VARIABLE = "HUSHCOUNT_RENODE"
_COMMAND_SECONDS = 90
# Renode synchronises its threads after each quantum of virtual time, even while the core sleeps.
_QUANTUM_SECONDS = 0.05
HEADER_SIZE = 64
_NAME, _FORMAT = "hushcount-memory", 1


def require_support(remedy: str = "run this on Linux, or under WSL") -> None:
    """Call it before any long work. A copy that the user names is tried on any system with pseudo-terminals."""
    if sys.platform == "win32" or (sys.platform != "linux" and not os.environ.get(VARIABLE)):
        raise HushcountError(f"emulated boards run in Renode, which hushcount can start only on Linux; {remedy}")


def command() -> tuple[str, dict[str, str]]:
    """The program that starts Renode, and its environment."""
    require_support()
    if named := os.environ.get(VARIABLE):
        if not shutil.which(named):
            raise HushcountError(f"{VARIABLE} is {named}, which is not a program; name Renode's launcher or unset it")
        return named, dict(os.environ)
    return str(prefix() / "bin" / "renode"), environment()


def environment() -> dict[str, str]:
    """What the installed copy needs in place of an activated conda environment."""
    dotnet = prefix() / "lib" / "dotnet"
    return os.environ | {
        "CONDA_PREFIX": str(prefix()),
        "DOTNET_ROOT": str(dotnet),
        "DOTNET_LTTNG": "0",
        "DOTNET_TieredPGO": "0",  # Profiling its own code costs Renode more than it gains.
        "DOTNET_EnableDiagnostics": "0",
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "PATH": os.pathsep.join([str(dotnet), *os.get_exec_path()]),
    }


def prefix() -> Path:
    """The folder that holds conda-forge's Renode."""
    folder = resources.CACHE / f"renode-{VERSION}"
    complete = folder / ".complete"
    if not complete.exists():
        with files.locked(folder):
            if not complete.exists():
                notice(f"Installing Renode {VERSION} (1 GB) from conda-forge into {folder} ...")
                import asyncio

                asyncio.run(_install(folder))
                files.write(complete, "")
    return folder


async def _install(folder: Path) -> None:
    from rattler import VirtualPackage, install, solve

    try:
        records = await solve(["conda-forge"], [f"renode-cli={VERSION}"], virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=folder, show_progress=False)
    except Exception as error:  # rattler's exceptions have no common base.
        raise HushcountError(
            f"Renode could not be installed ({error}); check the network, "
            f"or install it from https://renode.io and set {VARIABLE} to its launcher"
        ) from error


class Emulator:
    """Use it in a `with` block. Starting takes seconds, whereas `load` and `reset` are quick.

    `memory` keeps the EEPROM or the flash above the image. Each write reaches that file before the firmware goes on.
    """

    port: str  # the serial port's name

    def __init__(self, image: Binary, memory: Path | None = None) -> None:
        self.image = image
        self._memory = memory.resolve() if memory else None
        self._link: Link | None = None
        self._cleanup = ExitStack()
        self._cleanup.callback(self.release_port)

    def __enter__(self) -> Self:
        try:
            self._start()
            self.load(self.image)
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def link(self) -> Link:
        if self._link is None:
            self._link = Link(open_port(self.port), restart=self.reset)
            self._link.patience *= 3  # A busy computer can starve the emulator.
        return self._link

    def release_port(self) -> None:
        """Close `link`, so that another program can open `port`."""
        if self._link:
            self._link.port.close()
            self._link = None

    def reset(self) -> None:
        """Press the reset button. Unlike `link.reset()`, this takes the link by surprise."""
        self.command("pause; machine Reset; start")

    def load(self, image: Binary, *, erase: bool = False) -> None:
        """Boot `image`. A different image erases the stored state if it does so on the real board.

        With `erase`, the board's memory is as it left the factory.
        """
        if image.board != self.image.board:
            raise HushcountError(f"an image for the {image.board.name} cannot run on the {self.image.board.name}")
        self.image = image
        self.command("pause")
        memory = self._memory or self._folder / "memory"
        if erase:
            memory.unlink()
        prepare_memory(memory, image)
        # The monitor has no way to quote every path, so it is given only plain names in its own folder.
        shutil.copyfile(image.bin, self._folder / "image.bin")
        (self._folder / "kept").unlink(missing_ok=True)
        (self._folder / "kept").symlink_to(memory)
        self.command('load_image "image.bin"')
        start = image.board.storage.emulated_start
        self.command(f'keep_memory "kept" {HEADER_SIZE} {start} {int(self._memory is not None)}')
        self.command("flush_log")
        self._log_start = len(self._log())
        self.command("start")
        if self._link:
            self._link.close_session()

    def command(self, line: str) -> str:
        """Run a command of Renode's monitor, and return its output on one line."""
        try:
            self._control.write(f"{line}\n")
            self._control.flush()
            answer = self._control.readline()
        except OSError:
            answer = ""
        if not answer:
            raise HushcountError(f"Renode has stopped; hushcount needs {VERSION}. {self._log()[-2000:]}".strip())
        if not answer.startswith("+"):
            raise HushcountError(f"Renode failed at `{line}`: {answer[1:].strip()}")
        return answer[1:].strip()

    def complaints(self) -> list[str]:
        """What Renode has logged since `load` about unmapped addresses, unknown registers and misused flash."""
        self.command("flush_log")
        complaint = "(WARNING|ERROR)(?!.*nvic: Unhandled read from offset 0xDF0)"  # DHCSR, which rightly reads as 0
        return [line for line in self._log()[self._log_start :].splitlines() if re.search(complaint, line)]

    def _log(self) -> str:
        return (self._folder / "log").read_text("utf-8", "replace")

    def _start(self) -> None:
        program, variables = command()
        import tty  # Windows has none.

        self._claim_memory()
        self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hushcount-")))
        (self._folder / "boards").symlink_to(resources.BOARDS)
        board_end, host_end = os.openpty()
        self._cleanup.callback(os.close, host_end)
        tty.setraw(host_end)
        self.port = os.ttyname(host_end)
        ours, theirs = socket.socketpair()
        ours.settimeout(_COMMAND_SECONDS)
        with ours, theirs, os.fdopen(board_end, "rb"), (self._folder / "log").open("wb") as log:
            self._control = self._cleanup.enter_context(ours.makefile("rw", encoding="utf-8"))
            script = f"include @boards/renode/bridge.py; obey {theirs.fileno()}"
            # With --console the monitor is standard input, not a TCP port.
            process = subprocess.Popen(
                [program, "--disable-gui", "--console", "--plain", "--config", "config", "-e", script],
                cwd=self._folder,
                env=variables | {"TMPDIR": str(self._folder), "XDG_CONFIG_HOME": str(self._folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=(board_end, theirs.fileno()),
            )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        board = self.image.board
        self.command(f"logLevel 2; $platform=@boards/{board.family}/{board.chip}/board.repl")
        self.command(f"include @boards/{board.family}/board.resc")
        self.command(f'emulation SetGlobalQuantum "{_QUANTUM_SECONDS}"; connect_uart {board_end}')

    def _claim_memory(self) -> None:
        """Two boards that shared one memory could each spend the same budget."""
        if self._memory:
            from filelock import FileLock, Timeout

            self._memory.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._cleanup.enter_context(FileLock(f"{self._memory}.lock", timeout=0, thread_local=False))
            except Timeout:
                raise HushcountError(f"another emulated board is using {self._memory}; wait for it to end") from None


def prepare_memory(path: Path, image: Binary) -> None:
    """Make `path` hold a line of text, and then what the board's non-volatile memory would once `image` is on it."""
    storage = image.board.storage
    kind = f"{_NAME} {_FORMAT} {image.board.name} "
    owner = hashlib.sha256(image.bin.read_bytes()).hexdigest()[:16] if storage.erased_by_new_image else ""
    header = f"{kind}{owner}".ljust(HEADER_SIZE - 1).encode() + b"\n"
    if path.exists():
        with path.open("rb") as file:
            found = file.read(HEADER_SIZE)
        if (stated := re.match(rf"{_NAME} ([0-9]+) ".encode(), found)) and (version := int(stated[1])) > _FORMAT:
            raise HushcountError(f"{path} has format {version}, and this release reads {_FORMAT}; upgrade hushcount")
        if not found.startswith(kind.encode()) or path.stat().st_size != HEADER_SIZE + storage.emulated_bytes:
            raise HushcountError(f"{path} is not the memory of an emulated {image.board.name}; name another file")
        if found == header:
            return
    files.write(path, header + bytes([storage.blank]) * storage.emulated_bytes, mode=0o600)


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
