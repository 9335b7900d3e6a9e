"""A real `hushcount serve` on loopback, and a relay that watches or breaks the traffic to it."""

import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import polars as pl

from hushcount.reports.format import SCHEMA
from hushcount.reports.store import Store, batches


class Collector:
    def __init__(self, study, *options):
        self.study, self.options, self.port = study, options, 0
        self.store = study.with_suffix(".sqlite")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """On the same port as before, if it has run."""
        command = [Path(sys.executable).with_name("hushcount"), "serve", self.study, "--port", self.port, *self.options]
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
        said = []
        for line in self.process.stderr:
            said.append(line)
            if line.startswith("Listening on"):
                self.url = line.split()[-1]
                self.port = int(self.url.rpartition(":")[2])
                return
        raise AssertionError("".join(said))

    def kill(self):
        """Returns what it logged."""
        self.process.kill()
        return self.process.communicate()[1]

    def invite(self, count):
        with closing(Store(self.store)) as store:
            return [token for lot in store.invite(count) for token in lot]

    def reports(self):
        return pl.concat([pl.DataFrame(schema=SCHEMA), *batches(self.store)])


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        """One request for each connection, which is what the donor's side makes."""
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream, suppress(OSError):
            threading.Thread(target=self._up, args=(upstream,), daemon=True).start()
            while (data := upstream.recv(65536)) and not self.server.drop_replies:
                self.request.sendall(data)

    def _up(self, upstream):
        with suppress(OSError):
            while data := self.request.recv(65536):
                self.server.heard.append(data)
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_WR)


@contextmanager
def relay(collector):
    """`heard` collects what donors send, and `drop_replies` cuts each connection as its reply comes."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.daemon_threads, server.target, server.heard, server.drop_replies = True, collector.port, [], False
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
