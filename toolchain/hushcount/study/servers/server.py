"""Running either server, in this process or, for a rehearsal, on loopback in another."""

from __future__ import annotations

import gc
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Self

import uvicorn
from fastapi import FastAPI

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.lock import Lock
from hushcount.core.wire import is_loopback
from hushcount.study.servers.app import make_app
from hushcount.study.servers.connections import LimitedServer
from hushcount.study.servers.store import Store

LISTENING = "Listening on"
_CLOSING_SECONDS = 5


def serve(
    lock: Lock,
    models: Path,
    store_path: Path,
    host: str,
    port: int,
    *,
    certificate: Path | None = None,
    key: Path | None = None,
    behind_proxy: bool = False,
    ca_file: Path | None = None,
) -> None:
    """Run until interrupted or terminated."""
    check_exposure(host, encrypted=behind_proxy or certificate is not None)
    with closing(Store(store_path)) as store:
        app = make_app(lock, models, store, ca_file, is_local=is_loopback(host) and not behind_proxy)
        run(app, host, port, certificate, key)
        store.empty_log(_CLOSING_SECONDS)  # Closing does that only if nobody else has the store open.


def check_exposure(host: str, encrypted: bool) -> None:
    if not is_loopback(host) and not encrypted:
        raise HushcountError(
            f"beyond loopback, tokens and reports travel only over HTTPS; to listen on {host}, give --certificate "
            "and --key, or --behind-proxy if a proxy in front does the TLS"
        )


def run(app: FastAPI, host: str, port: int, certificate: Path | None = None, key: Path | None = None) -> None:
    # No access log: it would hold the addresses and arrival times that the store leaves out.
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        access_log=False,
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        raise HushcountError(f"cannot load {certificate} and its key ({error}); give both as PEM files") from None
    ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET, backlog=2048)
    except OSError as error:
        raise HushcountError(f"cannot listen on {host}, port {port} ({error.strerror}); try another --port") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        server = LimitedServer(config, listener)
        # uvicorn raises the signal again once it has stopped, which by default would end us with the store open.
        for stop in signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGBREAK" if sys.platform == "win32" else "SIGHUP"):
            if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
                signal.signal(stop, server.handle_exit)
        scheme, shown = "https" if certificate else "http", f"[{host}]" if ipv6 else host
        notice(f"{LISTENING} {scheme}://{shown}:{listener.getsockname()[1]}")
        # Requests that wait for a commit outlive the default collections, which then take a fifth of the time.
        gc.freeze()
        gc.set_threshold(50_000)
        server.run()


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
