"""A board in Renode, behind a pseudo-terminal that any serial code can open."""

from __future__ import annotations

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.device.link import memory as memory_file
from hushcount.device.link import renode
from hushcount.device.link.session import Link, open_port

if TYPE_CHECKING:
    from hushcount.device.image import Binary

_COMMAND_SECONDS = 90
# Renode synchronises its threads after each quantum of virtual time, even while the core sleeps.
_QUANTUM_SECONDS = 0.05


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
        memory_file.prepare(memory, image)
        # The monitor has no way to quote every path, so it is given only plain names in its own folder.
        shutil.copyfile(image.bin, self._folder / "image.bin")
        (self._folder / "kept").unlink(missing_ok=True)
        (self._folder / "kept").symlink_to(memory)
        self.command('load_image "image.bin"')
        start = image.board.storage.emulated_start
        self.command(f'keep_memory "kept" {memory_file.HEADER_SIZE} {start} {int(self._memory is not None)}')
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
            raise HushcountError(f"Renode has stopped; hushcount needs {renode.VERSION}. {self._log()[-2000:]}".strip())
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
        program, environment = renode.command()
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
                env=environment | {"TMPDIR": str(self._folder), "XDG_CONFIG_HOME": str(self._folder)},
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
