"""The servers' part of commands.py: starting them, each of their routes, and `close`. All stays on loopback."""

import http.client
import json
import os
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from commands_inputs import SLEEP, apple_export, day, write_study
from fastapi import FastAPI
from figures import HUSHCOUNT, Usage, peak_megabytes, run_hushcount

from hushcount import api
from hushcount.core import wire
from hushcount.core.member.record import Settings
from hushcount.core.sealing import LEADER, Keys, Pool, for_the_helper, slot_of
from hushcount.core.wire import link_to
from hushcount.donor import hpke
from hushcount.donor.computer import OwnComputer
from hushcount.donor.page import server as page
from hushcount.donor.page.visit import Visit
from hushcount.study.locking import open_lock
from hushcount.study.servers import leader
from hushcount.study.servers.app import make_app
from hushcount.study.servers.helper import Accepted, make_helper, token_file
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.pools import Sealed
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store

REPEATS, SLOW_REPEATS = 21, 3
STORED = "40,000 reports stored"
# Of a study with a helper, whose collector has every route.
SHARED_STUDY = '[helper]\nurl = "{}"\n[measure.x]\nkind = "mean"\ncolumn = "steps"\nepsilon = 0.5\n'
COMMANDS = {
    "serve": f"{STORED}; until it listens",
    "helper": "until it listens",
    "close": "2,000 sealed reports",
    "donate": "52 periods; until it listens",
}
CALLS = {"rehearse": "4 periods; joining and one visit"}
ROUTES = {
    ("collector", "POST /v1/consent"): STORED,
    ("collector", "GET /join"): STORED,
    ("collector", "GET /v1/lock"): STORED,
    ("collector", "GET /v1/models/{sha256}"): STORED,
    ("collector", "GET /v1/token"): STORED,
    ("collector", "GET /v1/reports"): "4 reports of the donor's",
    ("collector", "GET /v1/key"): "2,000 sealed reports stored",
    ("collector", "GET /v1/estimates"): STORED,
    ("collector", "GET /v1/reports.parquet"): STORED,
    ("collector", "GET /openapi.json"): STORED,
    ("collector", "POST /v1/reports"): "4 reports in the batch",
    ("collector", "POST /v1/reports, sealed"): "4 reports in the batch",
    ("collector", "GET /health"): STORED,
    ("helper", "GET /health"): "",
    ("helper", "GET /v1/key"): "",
    ("helper", "GET /openapi.json"): "",
    ("helper", "POST /v1/sums"): "200 reports in the part",
    ("helper", "GET /v1/sums"): "1 answer",
    ("helper", "GET /v1/sums/{pool}"): "",
    ("donate", "POST /{step}"): "`add`: 364 days of Apple Health, at 96 records a day",
    **{("donate", f"GET /{path}"): "364 days" for path in ("", "status", "page.css", "page.js", "engine.js")},
    **{("donate", f"POST /{{step}}, {step}"): "52 periods" for step in ("agree", "open", "send", "stop", "leave")},
}
Timings = Iterator[tuple[object, Usage]]


def all_routes(folder: Path) -> set[tuple[str, str]]:
    """As the servers themselves list them."""
    write_study(folder / "listed.toml", SHARED_STUDY.format("https://helper.example"))
    with closing(Store(folder / "listed.sqlite")) as store:
        apps: dict[str, FastAPI] = {
            "collector": make_app(api.lock(folder / "listed.toml"), None, store),
            "helper": make_helper(Keyring(folder / "listed"), "helper"),
            "donate": page.make_app(Visit(OwnComputer(folder), Settings(source="")), "", "secret", "", print),
        }
    return {
        (name, f"{method.upper()} {path.removeprefix('/secret')}")
        for name, app in apps.items()
        for path, methods in (app.openapi()["paths"] | {app.openapi_url: ["get"]}).items()
        for method in methods
        if path
    }


class Timed:
    """A running server, which is asked over one connection."""

    def __init__(self, name: str, url: str, pid: int) -> None:
        self._name, self._pid, self._address = name, pid, urlsplit(url)
        self._origin, self.answer = f"http://{self._address.netloc}", b""

    def ask(
        self, route: str, requests: Iterable[tuple[str, bytes | None]], status: int = 200, **parts: str
    ) -> tuple[tuple[str, str], Usage]:
        """The median time of the requests, which are each a token and a body, and the server's peak during them."""
        method, path = route.partition(",")[0].format(**parts).split()
        Path(f"/proc/{self._pid}/clear_refs").write_text("5")  # This starts its peak afresh.
        times = []
        with closing(http.client.HTTPConnection(self._address.netloc)) as connection:
            for token, body in requests:
                headers = {"Authorization": f"Bearer {token}", "Origin": self._origin, wire.TODAY_HEADER: "2100-01-01"}
                began = time.perf_counter()
                connection.request(method, self._address.path.rstrip("/") + path, body, headers)
                response = connection.getresponse()
                self.answer = response.read()
                times.append(time.perf_counter() - began)
                assert response.status == status, f"{route}: {response.status} {self.answer[:300]!r}"
        return (self._name, route), Usage(median(times), 0, peak_megabytes(self._pid))

    def get(self, path: str, token: str = "", repeats: int = REPEATS, **parts: str) -> tuple[tuple[str, str], Usage]:
        return self.ask(f"GET {path}", [(token, None)] * repeats, **parts)


def _start(running: ExitStack, path: Path, command: str = "serve") -> tuple[Timed, str, Usage]:
    began = time.perf_counter()
    server = running.enter_context(BackgroundCollector(path, command=command))
    usage = Usage(time.perf_counter() - began, 0, peak_megabytes(server.process.pid))
    return Timed("collector" if command == "serve" else command, server.url, server.process.pid), server.url, usage


def _batch(study: str, reports: Iterable[dict[str, object]]) -> bytes:
    return wire.Batch(format=1, study=study, reports=[wire.SentReport(**r) for r in reports]).model_dump_json().encode()


def _tokens(path: Path) -> tuple[list[str], str]:
    with closing(Store(path)) as store:
        return next(store.invite(REPEATS)), store.new_study_token()


def one_server(folder: Path, scale: int) -> Timings:
    study = api.load_study(folder / "study.toml")
    tokens, own = _tokens(study.store)
    with ExitStack() as running:
        collector, _, start = _start(running, study.path)
        yield "serve", start
        yield collector.get("/join")
        yield collector.get("/v1/lock")
        yield collector.get("/health")
        yield collector.get("/v1/models/{sha256}", sha256=min(open_lock(study).model_hashes))
        yield collector.get("/v1/token", tokens[0])
        yield collector.ask("POST /v1/consent", [(token, b'{"day": 20000}') for token in tokens])
        yield collector.get("/openapi.json")
        yield collector.get("/v1/reports.parquet", own, SLOW_REPEATS)
        yield collector.get("/v1/estimates", own, SLOW_REPEATS)

        write_study(folder / "taking.toml", SLEEP, 28 * scale, 8 * scale)
        study = api.load_study(folder / "taking.toml")
        sent = {"measure": "sleep", "digest": api.lock(study).digests["sleep"], "report": "5000"}
        batch = _batch(study.name, (sent | {"period": period} for period in range(4 * scale)))
        tokens, _ = _tokens(study.store)
        collector = _start(running, study.path)[0]
        yield collector.ask("POST /v1/reports", [(token, batch) for token in tokens])
        yield collector.get("/v1/reports", tokens[0])


def two_servers(folder: Path, scale: int) -> Timings:
    with ExitStack() as running:
        helper, url, start = _start(running, folder / "helper", "helper")
        yield "helper", start
        yield helper.get("/v1/key")
        yield helper.get("/health")
        yield helper.get("/openapi.json")

        write_study(folder / "two.toml", SHARED_STUDY.format(url), 35 * scale, 3 * scale)
        study, theirs = api.load_study(folder / "two.toml"), Keyring(folder / "helper")
        lock, token = api.lock(study), token_file(theirs).read_text().strip()
        first, *later = (Pool.of(lock, "x", period, None) for period in range(1 + 4 * scale))
        Accepted(theirs.folder).add(lock)
        with closing(Store(study.store)) as store:
            ours = leader.keyring_of(store)
            keys = Keys(ours.public_key, theirs.public_key)
            sealed = [
                first.seal([at % 128, 127, 127], os.urandom(16), keys, hpke.encrypt) for at in range(2000 * scale)
            ]
            store.add([[Sealed(donor, first, report) for donor, report in enumerate(sealed)]])

        some, key, public = sorted(sealed[: 200 * scale]), ours.private_key, keys.leader.hex()
        openings = first.vdaf.open(
            ours.verify_key(keys.helper),
            [first.unseal(LEADER, partial(hpke.decrypt, key), keys, each) for each in some],
        )
        content = b"".join(for_the_helper(each) + opening for each, opening in zip(some, openings, strict=True)).hex()
        part = wire.Part(pool=first, run=public, leader_key=public, first=True, reports=content)
        yield helper.ask("POST /v1/sums", [(token, part.model_dump_json().encode())] * SLOW_REPEATS)

        def batch(donor: str) -> bytes:
            reports = (
                (pool, pool.seal([127] * 3, slot_of(donor, lock, "x", pool.period), keys, hpke.encrypt).hex())
                for pool in later
            )
            names = {"measure", "digest", "period"}
            return _batch(lock.name, (pool.model_dump(include=names) | {"report": each} for pool, each in reports))

        collector, address, _ = _start(running, study.path)
        yield collector.get("/v1/key")
        yield collector.ask("POST /v1/reports, sealed", [(each, batch(each)) for each in _tokens(study.store)[0]])
        yield "close", run_hushcount("close", study.path, "--token", token, "--today", day(14), "--yes")
        with closing(Store(study.store)) as store:
            assert len(store.pools.rows()) == 1
        (folder / "steps.csv").write_text("date,steps\n" + "".join(f"{day(at)},5000\n" for at in range(28 * scale)))
        link, began = link_to(address, _tokens(study.store)[0][0]), time.perf_counter()
        api.rehearse(link, folder / "rehearsed", day(0)).visit(day(28 * scale), folder / "steps.csv")
        yield "rehearse", Usage(time.perf_counter() - began, 0, peak_megabytes())
        yield helper.get("/v1/sums", token)
        yield helper.get("/v1/sums/{pool}", token, pool=first.id.hex())


def donating(folder: Path, scale: int) -> Timings:
    """A donor who comes on the study's last day. They leave before the reports do."""
    days = 364 * scale
    write_study(folder / "walk.toml", '[measure.x]\nkind = "mean"\ncolumn = "steps"\nepsilon = 1\n', days, days)
    study, export = api.load_study(folder / "walk.toml"), apple_export(days)
    listed = json.dumps([{"path": "export.xml", "size": len(export), "modified": 0}]).encode()
    with ExitStack() as running:
        link = link_to(_start(running, study.path)[1], _tokens(study.store)[0][0])
        command = [HUSHCOUNT, "donate", link, "--no-browser", "--home", folder / "donor", "--today", str(day(days - 1))]
        command += ["--wait", "600"]
        began = time.perf_counter()
        process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        running.callback(process.kill)
        donate = Timed("donate", process.stdout.readline().strip(), process.pid)
        yield "donate", Usage(time.perf_counter() - began, 0, peak_megabytes(process.pid))

        def press(route: str, step: str, body: bytes = b"") -> tuple[tuple[str, str], Usage]:
            timed = donate.ask(route, [("", body)], step=step)
            assert 'id="trouble"' not in (html := json.loads(donate.answer)["html"]), html
            return timed

        yield press("POST /{step}, agree", "agree")
        yield press("POST /{step}", "add", listed + b"\n" + export)
        yield from map(donate.get, ("/", "/status", "/page.css", "/page.js", "/engine.js"))
        yield from (press(f"POST /{{step}}, {step}", step) for step in ("open", "send", "stop", "leave"))
