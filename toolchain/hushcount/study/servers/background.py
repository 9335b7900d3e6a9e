"""A collector on loopback in a process of its own, for rehearsals."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Self

from hushcount.base.errors import HushcountError
from hushcount.study.servers.server import LISTENING


class BackgroundCollector:
    def __init__(self, study: Path, *options: object, command: str = "serve") -> None:
        """With the command "helper", `study` is the helper's folder."""
        self.study, self._options, self._command = study, options, command
        self.port, self.url = 0, ""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.returncode is None:
            self.kill()

    def start(self) -> None:
        """On the same port as before, if it has run."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "hushcount",
            self._command,
            self.study,
            "--port",
            self.port,
            *self._options,
        ]
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, encoding="utf-8")
        said = ""
        for line in self.process.stderr or ():
            if line.startswith(LISTENING):
                self.url = line.split()[-1]
                self.port = int(self.url.rpartition(":")[2])
                return
            said += line
        raise HushcountError(f"the collector did not start: {said.strip()}")

    def kill(self) -> str:
        """Returns what it logged. Nothing that it acknowledged is lost."""
        self.process.kill()
        return self.process.communicate()[1]
