"""Running either server, what both do with a request, and how they tell their operator of trouble."""

import asyncio
import gc
import math
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Lifespan

from hushcount.base.database import NotStored
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.release import VERSION
from hushcount.core.wire import NO_TELEMETRY, TODAY_HEADER, is_loopback
from hushcount.study.servers.connections import LimitedServer
from hushcount.study.servers.store import Store

LISTENING = "Listening on"
HEALTH_PATH = "/health"
_LEAST_FREE_BYTES = 16 << 20
CLOSING_SECONDS = 5
LOG_SECONDS = 2  # between emptyings of the write-ahead log
_WAIT_SECONDS = 0.1  # for readers; no request is served meanwhile
_RETRY_SECONDS = 0.2
_LATE_SECONDS = 5
_QUIET_SECONDS = 60
Body = TypeVar("Body", bound=BaseModel)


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
        timeout_graceful_shutdown=CLOSING_SECONDS,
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
        hushcount = sys.executable, "-P", "-m", "hushcount"
        command = [*hushcount, self._command, self.study, "--port", self.port, *self._options]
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


def new_app(title: str, lifespan: Lifespan[FastAPI], is_sound: Callable[[], bool], folder: Path) -> FastAPI:
    """Without the interactive pages, which load a third party's scripts, or tracing, which records arrival times."""
    app = FastAPI(title=title, version="1", docs_url=None, redoc_url=None, lifespan=lifespan, telemetry=NO_TELEMETRY)
    # For the donors' page. Any origin will do, since a request has no authority but the token that it carries.
    app.add_middleware(
        CORSMiddleware,
        allow_origins=["*"],
        allow_methods=["GET", "POST"],
        allow_headers=["authorization", TODAY_HEADER],
        expose_headers=["date"],
    )

    @app.get(HEALTH_PATH, responses={503: {"description": "It cannot store, or its files have been tampered with."}})
    async def get_health() -> dict[str, str]:
        """For a monitor. It says nothing of any study."""
        if not is_sound():
            raise HTTPException(503, "the server's files are missing or have been replaced; see its log")
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise HTTPException(503, "the server's disk is full")
        return {"status": "ok", "version": VERSION}

    return app


def token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def unauthorised(reason: str) -> HTTPException:
    return HTTPException(401, f"{reason}; send it as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})


async def read_body(request: Request, model: type[Body], most_bytes: int) -> Body:
    """By hand, so that it is read after the token is checked and no further than its limit."""

    def check_size(size: int) -> None:
        if size > most_bytes:
            raise HTTPException(413, f"a batch is at most {most_bytes:,} bytes; split it", {"Connection": "close"})

    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            check_size(len(body))
        return model.model_validate_json(body)
    except ClientDisconnect:
        raise HTTPException(408, "the batch did not arrive whole; send it again") from None
    except ValidationError as error:
        mistake = error.errors(include_input=False)[0]
        place = ".".join(map(str, mistake["loc"]))[:100]
        raise HTTPException(422, f"the batch is malformed{f' at {place}' if place else ''}: {mistake['msg']}") from None


class Alarm:
    """Speaks at most once a minute: a line for each request would be a record of arrival times."""

    def __init__(self) -> None:
        self._last = -math.inf

    def sound(self, message: str) -> None:
        if time.monotonic() - self._last > _QUIET_SECONDS:
            self._last = time.monotonic()
            with suppress(OSError):  # Standard error may go to the same full disk.
                notice(f"hushcount: {message}")


async def keep_log_empty(store: Store) -> None:
    """The log holds reports in their order of arrival."""
    alarm, emptied = Alarm(), time.monotonic()
    while True:
        try:
            store.empty_log(_WAIT_SECONDS)
        except NotStored as error:
            if time.monotonic() - emptied > _LATE_SECONDS:
                alarm.sound(str(error))
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            emptied = time.monotonic()
            await asyncio.sleep(LOG_SECONDS)
