"""Checks of a collector and a helper that run on loopback for the purpose. The auditor plays donors and a bad study."""

import datetime as dt
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI
from scipy import special

from hushcount.core import wire
from hushcount.core.calendar import date_of
from hushcount.core.client import Rejected, Server
from hushcount.core.lock import MAX_EPSILON, SUMMED_DAYS, Lock
from hushcount.core.privacy.mechanisms import MICRO, format_epsilon
from hushcount.core.privacy.prio3 import elements, signed
from hushcount.core.privacy.shared import NORM, Shared, Sums, Symbols
from hushcount.core.sealing import LEADER, Keys, Pool, for_the_helper, slot_of
from hushcount.donor import hpke
from hushcount.donor.https import HttpsServer
from hushcount.study.audit.noise import FALSE_ALARM, Finding
from hushcount.study.audit.sums import largest_norm
from hushcount.study.servers import leader
from hushcount.study.servers.app import make_app
from hushcount.study.servers.helper import Accepted, make_helper, token_file
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.store import Store

_DRAWS = 360  # of each server's noise: enough to tell half the noise from the whole
_MIN_POOLS = 4
_SPARE = "spare"  # a group whose pool stays open


def findings(lock: Lock, name: str) -> list[Finding]:
    mechanism = lock.releases[name].shared
    assert mechanism is not None
    groups = tuple(f"pool {number}" for number in range(max(_MIN_POOLS, -(-_DRAWS // len(mechanism.limits)))))
    today = date_of(lock.calendar.end(name, lock.periods(name)[0]) + SUMMED_DAYS)
    with tempfile.TemporaryDirectory(prefix="hushcount-") as folder, closing(Store(Path(folder, "s.sqlite"))) as store:
        keyring = Keyring(Path(folder, "helper"))
        with running(make_helper(keyring, "the audit"), today) as helper:
            keys = {"groups": (*groups, _SPARE), "helper": helper.url, "spent": None}
            keys |= {"enrol_days": None, "randomisation": None}
            trial = lock.changed(measures={name: lock.measures[name]}, instructions={}, **keys)
            with closing(Store(store.path)) as served, running(make_app(trial, None, served), today) as collector:
                found = _Trial(trial, name, store, collector, helper, keyring)
                return [Finding(name, *check) for check in found.checks(next(store.invite(len(groups) + 1)))]


def _furthest(mechanism: Shared) -> int:
    """The sensitivity, worked out afresh, since the servers' own figure is among the things checked."""
    if isinstance(mechanism, Sums):
        return (
            2 * largest_norm(mechanism, 10_000, np.random.default_rng()) * mechanism.outcomes // mechanism.joint_blocks
        )
    assert isinstance(mechanism, Symbols)
    columns = np.array(mechanism.matrix).T
    return max(np.abs(columns - column).sum(axis=1).max() for column in columns)


def is_likely(total: int, draws: int, mean: float) -> bool:
    """Whether that many draws of noise, of that mean size, can have this total size.

    A size lies between a geometric count and one more, and is close to the first when they are large. So the total is
    tested as a negative binomial, in both tails.
    """
    at_most = special.betainc(draws, total + 1.0, 1 / (1 + mean))
    at_least = special.betainc(float(total), draws, mean / (1 + mean)) if total else 1
    return bool(min(at_most, at_least) >= FALSE_ALARM / 2)


@contextmanager
def running(app: FastAPI, today: dt.date) -> Iterator[Server]:
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield HttpsServer(f"http://127.0.0.1:{listener.getsockname()[1]}", rehearsed=today)
        finally:
            server.should_exit = True
            thread.join()


class _Trial:
    """One report goes into each of many pools, so that each answer shows its noise."""

    def __init__(self, lock: Lock, name: str, store: Store, collector: Server, helper: Server, theirs: Keyring) -> None:
        self._lock, self._store, self._collector, self._helper = lock, store, collector, helper
        self._token, self._accepted = token_file(theirs).read_text().strip(), Accepted(theirs.folder)
        *self._pools, self._spare = (Pool.of(lock, name, lock.periods(name)[0], group) for group in lock.groups)
        self._mechanism: Shared = self._spare.mechanism
        # For sums, a symbol here stands for a report that has it in its first number.
        self._symbols = self._mechanism.symbols if isinstance(self._mechanism, Symbols) else 2 * NORM + 1
        self._keyring = leader.keyring_of(store)
        self._keys = Keys(*(bytes.fromhex(server.key().key) for server in (collector, helper)))
        self._private_key, self._verify_key = self._keyring.private_key, self._keyring.verify_key(self._keys.helper)

    def checks(self, tokens: list[str]) -> Iterator[tuple[str, bool, str]]:
        pools, first, spare, donor = self._pools, self._pools[0], self._spare, tokens[0]
        symbols = np.linspace(0, self._symbols - 1, len(pools)).round().astype(int).tolist()
        reports = [self._sealed(*each) for each in zip(pools, symbols, tokens, strict=False)]
        part = self._for_the_helper(first, reports[0])
        yield "the helper serves only a lock that it accepted", not self._ask(first, part), "asked before it had"
        self._accepted.add(self._lock)
        yield "a bare symbol is refused", not self._is_taken(first, bytes(2), tokens[-1]), "sent to the collector"
        earlier = self._sealed(first, 1, donor)
        for pool, report, token in zip([first, *pools], [earlier, *reports], [donor, *tokens], strict=False):
            self._is_taken(pool, report, token)

        twice = self._accepts(first, part + part)
        yield "the helper refuses a repeated report", twice == "0100", "sent twice in one pool"
        versions = self._accepts(first, b"".join(sorted([part, self._for_the_helper(first, earlier)])))
        moved = [self._accepts(other, part) for other in (self._with_another_epsilon(first), pools[1])]
        yield "a share fits only its own pool and ε", moved == ["00", "00"], "tried under another ε and another group"
        double = self._for_the_helper(first, self._sealed(first, self._symbols, donor))
        yield "a report that is out of range is refused", self._accepts(first, double) == "00", "by its proof"

        closed = {each.pool.id: each for each in leader.close_pools(self._store, self._helper, self._token)}
        late = self._is_taken(first, self._sealed(first, 0, tokens[-1]), tokens[-1])
        yield "a closed pool takes no report", not late, "sent to the collector"
        moved_on, tried = self._sealed(spare, 0, donor), "tried with two versions in one pool, and a third in another"
        is_one = versions == "0100" and self._accepts(spare, self._for_the_helper(spare, moved_on)) == "00"
        yield "the helper counts one report for a slot", is_one, tried
        is_one = closed[first.id] == leader.Closed(first, 1) and not self._is_taken(spare, moved_on, donor)
        yield "the collector counts one report for a slot", is_one, tried
        again = [self._answer(first, content) for content in (part, b"", part)]
        yield "the helper answers a pool once", again[0] == again[1] == again[2], "asked again, and for other reports"
        yield from self._noise(symbols, reports)

    def _with_another_epsilon(self, pool: Pool) -> Pool:
        """Of a lock that the helper has accepted too."""
        keys, charge = self._lock.model_dump(), self._mechanism.charge
        keys["epsilon_total_millionths"] = MAX_EPSILON * MICRO
        mechanism = keys["measures"][pool.measure]["release"]["mechanism"]
        mechanism["epsilon_millionths"] = charge + (1 if charge < MICRO else -1)
        self._accepted.add(other := Lock.model_validate(keys))
        return Pool.of(other, pool.measure, pool.period, pool.group)

    def _noise(self, symbols: list[int], reports: list[bytes]) -> Iterator[tuple[str, bool, str]]:
        mechanism, totals = self._mechanism, {answer.pool.id: answer.sums for answer in self._keyring.totals()}
        draws: dict[str, list[list[int]]] = {"helper": [], "collector": []}
        for pool, symbol, report in zip(self._pools, symbols, reports, strict=True):
            theirs, opened = self._answer(pool, b""), self._opened(pool, report)
            if theirs is None or pool.id not in totals:
                yield "every pool is summed", False, f"{pool.group} was not"
                return
            pool.vdaf.add([opened], b"\1", share := pool.vdaf.new_sums())
            sent, own = self._measurement(symbol), mechanism.sums_of(elements(share))
            true = mechanism.sums_of(sent if isinstance(sent, list) else [at == sent for at in range(self._symbols)])
            draws["helper"].append([signed(h + own - t) for h, own, t in zip(theirs.sums, own, true, strict=True)])
            draws["collector"].append(
                [signed(t - h - own) for h, own, t in zip(theirs.sums, own, totals[pool.id], strict=True)]
            )
        ratio = np.exp(-mechanism.charge / MICRO / _furthest(mechanism))
        for server, drawn in draws.items():
            promise, noise = (
                f"the {server} alone adds the noise for ε = {format_epsilon(mechanism.charge)}",
                np.ravel(drawn),
            )
            # The largest block of joint noise is as large as all the blocks of independent noise would be.
            by_block = np.abs(noise).reshape(len(drawn), mechanism.joint_blocks, -1).sum(axis=2, dtype=float)
            sizes, expected = round(by_block.max(axis=1).sum()), 2 * ratio / (1 - ratio**2)
            evidence = (
                f"its mean size was {sizes / len(noise):.4g} in {len(noise):,} draws, and should be {expected:.4g}"
            )
            yield promise, is_likely(sizes, len(noise), expected), evidence

    def _is_taken(self, pool: Pool, report: bytes, token: str) -> bool:
        names = pool.model_dump(include={"measure", "digest", "period", "group"})
        batch = wire.Batch(format=1, study=pool.study, reports=[wire.SentReport(**names, report=report.hex())])
        try:
            return bool(self._collector.post(wire.REPORTS_PATH, batch, wire.Receipt, token).stored)
        except Rejected:
            return False

    def _measurement(self, symbol: int) -> int | list[int]:
        if isinstance(self._mechanism, Symbols):
            return symbol
        return [symbol if symbol < self._symbols else 4 * NORM, *[NORM] * (self._mechanism.report_size - 1)]

    def _sealed(self, pool: Pool, symbol: int, token: str) -> bytes:
        return pool.seal(
            self._measurement(symbol), slot_of(token, self._lock, pool.measure, pool.period), self._keys, hpke.encrypt
        )

    def _opened(self, pool: Pool, report: bytes) -> bytes:
        return pool.unseal(LEADER, partial(hpke.decrypt, self._private_key), self._keys, report) or b""

    def _for_the_helper(self, pool: Pool, report: bytes) -> bytes:
        (opening,) = pool.vdaf.open(self._verify_key, [self._opened(pool, report)])
        return for_the_helper(report) + (opening or os.urandom(pool.vdaf.opening_bytes))

    def _accepts(self, pool: Pool, reports: bytes) -> str | None:
        return verdict.accepted if (verdict := self._ask(pool, reports)) else None

    def _answer(self, pool: Pool, reports: bytes) -> wire.Answer | None:
        return verdict.answer if (verdict := self._ask(pool, reports, last=True)) else None

    def _ask(self, pool: Pool, reports: bytes, last: bool = False) -> wire.Verdict | None:
        key = self._keys.leader.hex()
        part = wire.Part(pool=pool, run=key, leader_key=key, reports=reports.hex(), first=True, last=last)
        try:
            return self._helper.post(wire.SUMS_PATH, part, wire.Verdict, self._token)
        except Rejected:
            return None
