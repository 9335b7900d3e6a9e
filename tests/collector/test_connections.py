"""Clients that are idle, slow or wordy, against a collector that the test starts on loopback."""

import asyncio
import resource
import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

import httpx
import pytest
import uvicorn

from hushcount.core.client import NeverConnected
from hushcount.donor.https import HttpsServer
from hushcount.study.servers import connections
from support.serving import batch, eventually, post, self_signed, start

GET = b"GET /v1/lock HTTP/1.1\r\nhost: x\r\n"
POST = b"POST /v1/reports HTTP/1.1\r\nhost: x\r\n"


def connect(port, sent=b""):
    client = socket.create_connection(("127.0.0.1", port), timeout=30)
    with suppress(ConnectionError):
        client.sendall(sent)
    return client


def all_that_comes(client):
    received = b""
    with client, suppress(ConnectionError):
        while data := client.recv(65536):
            received += data
    return received


@pytest.mark.parametrize("tls", [False, True])
def test_more_idle_and_slow_connections_than_files_keep_no_donor_out(tmp_path, monkeypatch, tls):
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    monkeypatch.setattr(subprocess, "Popen", partial(subprocess.Popen, preexec_fn=few_files))
    pem = self_signed(tmp_path)
    beginnings = [b"", b"\x16\x03"] if tls else [b"", GET, POST + b"content-length: 99\r\n\r\n{"]
    with start(tmp_path, *["--certificate", pem, "--key", pem] * tls) as collector, ExitStack() as stack:
        held = [stack.enter_context(connect(collector.port, beginnings[n % len(beginnings)])) for n in range(150)]
        with httpx.Client(trust_env=False, timeout=30, verify=ssl.create_default_context(cafile=pem)) as http:
            assert post(http, collector, *collector.invite(1), json=batch(collector.lock)).json()["stored"] == 1
        assert not select.select([held[144]], [], [], 0)[0], "the donor must not have waited for it to time out"
        assert collector.kill() == ""


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with start(tmp_path_factory.mktemp("study")) as running:
        yield running
        assert running.kill() == ""


@pytest.mark.parametrize(
    "request_",
    [
        GET + b"x: " + b"a" * 17_000 + b"\r\n\r\n",
        GET + b"x: " + b"a" * 20_000_000 + b"\r\n\r\n",
        GET + b"x: a\r\n" * 5000 + b"\r\n",
        b"GET /v1/lock?" + b"a" * 17_000 + b" HTTP/1.1\r\n\r\n",
    ],
    ids=["long", "huge", "many", "address"],
)
def test_headers_past_the_limit_are_refused(collector, request_):
    assert all_that_comes(connect(collector.port, request_)).startswith(b"HTTP/1.1 431")


def test_trailers_count_as_headers(collector):
    head = POST + f"authorization: Bearer {collector.invite(1)[0]}\r\ntransfer-encoding: chunked\r\n\r\n".encode()
    request = head + b"1\r\n{\r\n0\r\nx: " + b"a" * 40_000 + b"\r\n\r\n"
    assert all_that_comes(connect(collector.port, request)).startswith(b"HTTP/1.1 431")


def test_the_limit_is_for_each_request_and_not_for_bodies(collector, http):
    (token,) = collector.invite(1)
    for _ in range(3):
        assert http.get(collector.url + "/v1/lock", headers={"x": "a" * 15_000}).status_code == 200
        assert post(http, collector, token, json=batch(collector.lock, range(200))).status_code == 200


def test_requests_sent_ahead_cannot_pile_up(collector):
    last = GET + b"connection: close\r\n\r\n"
    assert all_that_comes(connect(collector.port, (GET + b"\r\n") * 4 + last)).count(b"200 OK") == 5
    assert all_that_comes(connect(collector.port, (GET + b"\r\n") * 999 + last)).count(b"200 OK") < 100


async def sluggish(scope, receive, send):
    """Answers at once without reading the body, or after the deadlines with or without leave to."""
    if scope["path"] == "/unhurried":
        scope["state"][connections.UNHURRIED] = True
    if not scope["path"].startswith("/v1"):
        await asyncio.sleep(2.5)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


def test_a_trickle_does_not_put_off_the_deadline(monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.5)
    monkeypatch.setattr(connections, "EXCHANGE_SECONDS", 0.5)
    listener = socket.create_server(("127.0.0.1", 0))
    port, config = listener.getsockname()[1], uvicorn.Config(sluggish, lifespan="off", ws="none", log_config=None)
    server = connections.LimitedServer(config, listener)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        request = b"GET /%s HTTP/1.1\r\nconnection: close\r\n\r\n"
        idle, hurried, unhurried = (connect(port, sent) for sent in (b"", request % b"x", request % b"unhurried"))

        def refuses_more(client):
            with suppress(ConnectionError):
                return not client.send(b"a")
            return True

        for beginning in GET + b"x: ", POST + b"content-length: 99999\r\n\r\n":
            with connect(port, beginning) as client:
                eventually(partial(refuses_more, client))
        assert all_that_comes(idle) == all_that_comes(hurried) == b""
        assert all_that_comes(unhurried).startswith(b"HTTP/1.1 200")
    finally:
        server.should_exit = True
        thread.join()


def test_a_proxy_that_cannot_be_used_is_explained_and_never_gone_round(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    for name in "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    pem = self_signed(tmp_path)
    with start(tmp_path, "--certificate", pem, "--key", pem) as collector, closing(socket.socket()) as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy, donor = f"me:secret@127.0.0.1:{deaf.getsockname()[1]}", HttpsServer(collector.url, pem)
        for scheme in "socks5://", "socks4://", "socks://", "ftp://":
            monkeypatch.setenv("ALL_PROXY", scheme + proxy)
            with pytest.raises(NeverConnected, match="through the proxy") as refusal:
                donor.lock()
            assert "secret" not in str(refusal.value)
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy}")
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        with pytest.raises(NeverConnected, match="refused"):
            donor.lock()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert donor.lock().id == collector.lock.id
