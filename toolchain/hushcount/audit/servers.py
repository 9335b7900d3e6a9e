"""Checks of a collector and a helper that run on loopback for the purpose. The auditor plays donors and a bad study."""

from __future__ import annotations

import datetime as dt
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI
from scipy import special

from hushcount.audit.finding import Finding
from hushcount.audit.noise import FALSE_ALARM
from hushcount.base.units import date_of
from hushcount.collector import leader
from hushcount.collector.app import make_app
from hushcount.collector.helper import make_helper, token_file
from hushcount.collector.keyring import Keyring
from hushcount.privacy.mechanisms import MICRO, format_epsilon
from hushcount.privacy.prio3 import HEAD_BYTES, elements, signed
from hushcount.privacy.shared import Shared
from hushcount.reports import wire
from hushcount.reports.client import Rejected, Server
from hushcount.reports.sealing import Pool, for_the_helper
from hushcount.reports.store import Store
from hushcount.study.lock import Lock

_DRAWS = 360  # of each server's noise: enough to tell half the noise from the whole
_MIN_POOLS = 4


def findings(lock: Lock, name: str) -> list[Finding]:
    mechanism = lock.releases[name].shared
    assert mechanism is not None
    groups = tuple(f"pool {number}" for number in range(max(_MIN_POOLS, -(-_DRAWS // len(mechanism.matrix)))))
    with tempfile.TemporaryDirectory(prefix="hushcount-") as folder, closing(Store(Path(folder, "s.sqlite"))) as store:
        keyring = Keyring(Path(folder, "helper"))
        with _running(make_helper(keyring, "the audit")) as helper:
            trial = lock.changed(groups=groups, helper=helper.url, measures={name: lock.measures[name]}, spent=None)
            tokens = next(store.invite(len(groups) + 1))
            with closing(Store(store.path)) as served, _running(make_app(trial, None, served)) as collector:
                found = _Trial(trial, name, store, collector, helper, token_file(keyring).read_text().strip())
                return [Finding(name, *check) for check in found.checks(tokens)]


def is_likely(total: int, draws: int, mean: float) -> bool:
    """Whether that many draws of noise, of that mean size, can have this total size.

    A size lies between a geometric count and one more, and is close to the first when they are large. So the total is
    tested as a negative binomial, in both tails.
    """
    at_most = special.betainc(draws, total + 1.0, 1 / (1 + mean))
    at_least = special.betainc(float(total), draws, mean / (1 + mean)) if total else 1
    return bool(min(at_most, at_least) >= FALSE_ALARM / 2)


@contextmanager
def _running(app: FastAPI) -> Iterator[Server]:
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Server(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()


class _Trial:
    """One report goes into each of many pools, so that each answer shows its noise."""

    def __init__(self, lock: Lock, name: str, store: Store, collector: Server, helper: Server, token: str) -> None:
        self._store, self._collector, self._helper, self._token = store, collector, helper, token
        self._pools = [Pool.of(lock, name, lock.periods(name)[0], group) for group in lock.groups]
        self._mechanism: Shared = self._pools[0].mechanism
        self._keyring = leader.keyring_of(store)
        self._private_key, self._verify_key = self._keyring.private_key, self._keyring.verify_key
        self._keys = [bytes.fromhex(server.key().key) for server in (collector, helper)]

    def checks(self, tokens: list[str]) -> Iterator[tuple[str, bool, str]]:
        pools, first = self._pools, self._pools[0]
        symbols = np.linspace(0, self._mechanism.symbols - 1, len(pools)).round().astype(int).tolist()
        reports = [pool.seal(symbol, *self._keys) for pool, symbol in zip(pools, symbols, strict=True)]
        yield "a bare symbol is refused", not self._is_taken(first, bytes(2), tokens[-1]), "sent to the collector"
        for pool, report, token in zip(pools, reports, tokens, strict=False):
            self._is_taken(pool, report, token)

        part = self._for_the_helper(first, reports[0])
        twice = self._ask(first, part + part).accepted
        yield "the helper refuses a repeated report", twice == "0100", "sent twice in one pool"
        charge = self._mechanism.charge
        nearby = self._mechanism.model_copy(update={"epsilon_millionths": charge + (1 if charge < MICRO else -1)})
        others = [Pool(**dict(first.model_dump(), **change)) for change in ({"mechanism": nearby}, {"group": "x"})]
        moved = [self._ask(other, part).accepted for other in others]
        yield "a share fits only its own pool and ε", moved == ["00", "00"], "tried under another ε and another group"
        double = self._for_the_helper(first, first.seal(self._mechanism.symbols, *self._keys))
        yield "a report that is no symbol is refused", self._ask(first, double).accepted == "00", "by its proof"

        list(leader.close_pools(self._store, self._keyring, self._token, date_of(first.ends) + dt.timedelta(30)))
        late = self._is_taken(first, first.seal(0, *self._keys), tokens[-1])
        yield "a closed pool takes no report", not late, "sent to the collector"
        again = [self._ask(first, content, last=True).answer for content in (part, b"", part)]
        yield "the helper answers a pool once", again[0] == again[1] == again[2], "asked again, and for other reports"
        yield from self._noise(symbols, reports)

    def _noise(self, symbols: list[int], reports: list[bytes]) -> Iterator[tuple[str, bool, str]]:
        mechanism, totals = self._mechanism, {answer.pool.id: answer.sums for answer in self._keyring.answers()}
        draws: dict[str, list[int]] = {"helper": [], "collector": []}
        for pool, symbol, report in zip(self._pools, symbols, reports, strict=True):
            theirs, opened = self._ask(pool, b"", last=True).answer, self._opened(pool, report)
            if theirs is None or pool.id not in totals:
                yield "every pool is summed", False, f"{pool.group} was not"
                return
            share = elements(opened[HEAD_BYTES:])[: mechanism.symbols]
            for row, helpers, total in zip(mechanism.matrix, theirs.sums, totals[pool.id], strict=True):
                leaders = sum(weight * element for weight, element in zip(row, share, strict=True))
                draws["helper"].append(signed(helpers + leaders - row[symbol]))
                draws["collector"].append(signed(total - helpers - leaders))
        # The sensitivity is worked out afresh, since the servers' own figure is among the things checked.
        columns = np.array(mechanism.matrix).T
        furthest = max(np.abs(columns - column).sum(axis=1).max() for column in columns)
        ratio = np.exp(-mechanism.charge / MICRO / furthest)
        for server, noise in draws.items():
            promise = f"the {server} alone adds the noise for ε = {format_epsilon(mechanism.charge)}"
            sizes, expected = sum(map(abs, noise)), 2 * ratio / (1 - ratio**2)
            evidence = (
                f"its mean size was {sizes / len(noise):.4g} in {len(noise):,} draws, and should be {expected:.4g}"
            )
            yield promise, is_likely(sizes, len(noise), expected), evidence

    def _is_taken(self, pool: Pool, report: bytes, token: str) -> bool:
        names = pool.model_dump(include={"measure", "digest", "period", "group"})
        batch = wire.Batch(format=1, study=pool.study, reports=[wire.SentReport(**names, report=report.hex())])
        try:
            return bool(self._collector.post(wire.REPORTS_PATH, batch, token))
        except Rejected:
            return False

    def _opened(self, pool: Pool, report: bytes) -> bytes:
        return pool.leaders_share(self._private_key, report) or b""

    def _for_the_helper(self, pool: Pool, report: bytes) -> bytes:
        (opening,) = pool.vdaf.open(self._verify_key, [self._opened(pool, report)])
        return for_the_helper(report, opening or os.urandom(pool.vdaf.opening_bytes))

    def _ask(self, pool: Pool, reports: bytes, last: bool = False) -> wire.Verdict:
        part = wire.Part(pool=pool, verify_key=self._verify_key.hex(), reports=reports.hex(), first=True, last=last)
        return wire.Verdict.model_validate_json(self._helper.post(wire.SUMS_PATH, part, self._token))
