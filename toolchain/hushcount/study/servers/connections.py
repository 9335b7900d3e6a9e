"""Limits on what a client can hold of the server: time, connections and memory. uvicorn sets none of these."""

import asyncio
import heapq
import socket
import sys
import time
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS = 10  # for the TLS handshake and a request's headers
EXCHANGE_SECONDS = 30  # for its body, and again for taking the answer
MAX_HEAD_BYTES = 16 * 1024
MAX_CONNECTIONS = 2000
UNHURRIED = "unhurried"  # Set in a request's state, this lifts the deadline until its answer is complete.

_MAX_PIPELINED = 16
_SPARE_FILES = 64  # for the store and exports
_GRACE_SECONDS = 1  # No connection gives way to another sooner.
_HEAD_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class _Connection(HttpToolsProtocol):
    def __init__(self, accepted: socket.socket, server: uvicorn.Server) -> None:
        super().__init__(server.config, server.server_state, {})
        self.socket = accepted
        self._head_bytes = 0  # since the last that were not headers; trailers count too
        self._allow(HEAD_SECONDS)

    @property
    def unhurried(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete and UNHURRIED in self.cycle.scope["state"])

    def drop(self) -> None:
        """Through the socket, since there is no transport during a TLS handshake. asyncio then closes it."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes == MAX_HEAD_BYTES:
                self.transport.write(_HEAD_TOO_LARGE)
                self.transport.close()
            elif len(self.pipeline) > _MAX_PIPELINED:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._allow(EXCHANGE_SECONDS)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._allow(EXCHANGE_SECONDS)
        super().on_response_complete()

    def _allow(self, seconds: float) -> None:
        self.waiting_since = time.monotonic()
        self.dropped_at = self.waiting_since + seconds


class LimitedServer(uvicorn.Server):
    """It accepts connections itself, so that those still in a TLS handshake count too."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._most = _room_for_connections()
        self._open: list[_Connection] = []
        self._starting: set[asyncio.Task[Any]] = set()  # The loop itself holds tasks only weakly.

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])

    async def main_loop(self) -> None:
        self._listener.setblocking(False)
        with self._listener:
            async with asyncio.TaskGroup() as group:
                chores = group.create_task(self._accept()), group.create_task(self._drop_overdue())
                await super().main_loop()
                for chore in chores:
                    chore.cancel()

    async def _accept(self) -> None:
        while True:
            while len(self._open) >= self._most:
                await self._make_room()
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # The client has gone already, or the system is short of files.
                await asyncio.sleep(0.01)
                continue
            self._open.append(_Connection(accepted, self))
            task = asyncio.create_task(self._start(self._open[-1]))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def _start(self, connection: _Connection) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # a failed handshake
            await loop.connect_accepted_socket(lambda: connection, connection.socket, ssl=self.config.ssl)

    async def _make_room(self) -> None:
        """Those that have kept us waiting longest give way. New ones queue in the system's backlog meanwhile."""
        self._forget_closed()
        if len(self._open) >= self._most:
            recently = time.monotonic() - _GRACE_SECONDS
            slow = [each for each in self._open if each.waiting_since < recently and not each.unhurried]
            for connection in heapq.nsmallest(1 + self._most // 16, slow, key=lambda each: each.waiting_since):
                connection.drop()
            await asyncio.sleep(0.01)

    async def _drop_overdue(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._forget_closed()
            now = time.monotonic()
            for connection in self._open:
                if connection.dropped_at < now and not connection.unhurried:
                    connection.drop()

    def _forget_closed(self) -> None:
        self._open = [each for each in self._open if each.socket.fileno() >= 0]


def _room_for_connections() -> int:
    """Raises this process's limit on open files as far as it needs and may."""
    if sys.platform == "win32":  # Sockets are not files there.
        return MAX_CONNECTIONS
    import resource

    wanted = MAX_CONNECTIONS + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return max(allowed - _SPARE_FILES, allowed // 2)
