"""A real `hushcount serve` on loopback, and a relay that watches or breaks the traffic to it."""

import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

import polars as pl

from hushcount.donor.report_file import SCHEMA
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store, batches


class Collector(BackgroundCollector):
    @property
    def store(self):
        return self.study.with_suffix(".sqlite")

    def invite(self, count):
        with closing(Store(self.store)) as store:
            return [token for lot in store.invite(count) for token in lot]

    def reports(self):
        return pl.concat([pl.DataFrame(schema=SCHEMA), *batches(self.store)])


class _Relay(socketserver.BaseRequestHandler):
    method = b""

    def handle(self):
        """One request for each connection, which is what the donor's side makes."""
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream, suppress(OSError):
            threading.Thread(target=self._up, args=(upstream,), daemon=True).start()
            while (data := upstream.recv(65536)) and self.method != self.server.drop_replies_to:
                self.request.sendall(data)

    def _up(self, upstream):
        with suppress(OSError):
            while data := self.request.recv(65536):
                self.method = self.method or data.split()[0]
                self.server.heard.append(data)
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_WR)


@contextmanager
def relay(collector):
    """`heard` collects what donors send, and `drop_replies_to` is a method whose replies are cut off."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.daemon_threads, server.target, server.heard, server.drop_replies_to = True, collector.port, [], None
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
