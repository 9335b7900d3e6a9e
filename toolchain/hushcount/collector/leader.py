"""Closing pools: the study's server verifies their reports with the helper, and both add noise to the sums."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.units import date_of, day_number
from hushcount.collector.keyring import Keyring
from hushcount.collector.summing import Summing
from hushcount.reports import wire
from hushcount.reports.client import Server, TokenRefused
from hushcount.reports.pools import Pools
from hushcount.reports.sealing import Pool, for_the_helper
from hushcount.reports.store import Store
from hushcount.study.lock.format import SUMMED_DAYS

_PART_BYTES = 1 << 20  # of sealed reports


class NotClosed(HushcountError):
    """One pool's trouble, which need not hold up the others."""


@dataclass(frozen=True)
class Closed:
    pool: Pool
    reports: int = 0
    dropped: int = 0  # They did not open, or their proofs were wrong.
    trouble: str | None = None


def keyring_of(store: Store) -> Keyring:
    """The store is brought up to date with it, in case that was restored from a backup."""
    keyring, pools = Keyring(store.path.with_suffix(".keys")), store.pools
    pools.keep_answers(keyring.answers())
    return keyring


def close_pools(
    store: Store, keyring: Keyring, token: str, today: dt.date, *, anyway: bool = False
) -> Iterator[Closed]:
    """Those whose periods ended long enough ago. After any interruption it can be run again."""
    for pool, url in store.pools.unanswered(day_number(today) - SUMMED_DAYS):
        try:
            yield _close(pool, store.pools, keyring, _Helper(Server(url), token, pool, keyring.verify_key), anyway)
        except NotClosed as error:
            yield Closed(pool, trouble=str(error))


def next_closing(store: Store) -> dt.date | None:
    return min((date_of(pool.ends + SUMMED_DAYS) for pool, _ in store.pools.unanswered(2**16)), default=None)


class _Helper:
    def __init__(self, server: Server, token: str, pool: Pool, verify_key: bytes) -> None:
        self._server, self._token, self._pool, self._verify_key = server, token, pool, verify_key
        self._first = True

    def send(self, reports: list[bytes], last: bool = False) -> tuple[bytes, wire.Answer | None]:
        content, key = b"".join(reports).hex(), self._verify_key.hex()
        part = wire.Part(pool=self._pool, verify_key=key, reports=content, first=self._first, last=last)
        self._first = False
        try:
            verdict = wire.Verdict.model_validate_json(self._server.post(wire.SUMS_PATH, part, self._token))
        except TokenRefused:
            raise HushcountError(f"{self._server.url} refuses this token; ask whoever runs the helper for it") from None
        except ValidationError:
            verdict = None
        if verdict is None or len(verdict.accepted) != 2 * len(reports):
            raise HushcountError(f"{self._server.url} does not answer as a helper does; check the address")
        return bytes.fromhex(verdict.accepted), verdict.answer


def _close(pool: Pool, pools: Pools, keyring: Keyring, helper: _Helper, anyway: bool) -> Closed:
    summing, key, given = Summing(pool), keyring.private_key, 0
    helper.send([])  # A wrong token or an absent helper shows here, before the pool stops taking reports.
    pools.stop_taking(pool)
    for sealed in pools.reports(pool, _PART_BYTES // pool.report_size):
        given += len(sealed)
        unsealed = [(report, own) for report in sealed if (own := pool.leaders_share(key, report))]
        openings = pool.vdaf.open(keyring.verify_key, [own for _, own in unsealed])
        sound = [(*pair, opening) for pair, opening in zip(unsealed, openings, strict=True) if opening]
        accepted, _ = helper.send([for_the_helper(each, opening) for each, _, opening in sound])
        shares = [own for _, own, _ in sound]
        pool.vdaf.add(shares, accepted, summing.shares)
        summing.count(shares, accepted)
    if 2 * summing.reports < given and not anyway:
        raise NotClosed(
            f"only {summing.reports:,} of its {given:,} reports verify, as if a server had another key than donors "
            "were given. Put the right key back, or add --anyway to sum those few"
        )
    _, theirs = helper.send([], last=True)
    if theirs is None or theirs.checksum != summing.checksum or len(theirs.sums) != len(pool.mechanism.matrix):
        raise NotClosed("the helper has answered it already for other reports, and gives no second answer")
    answer = keyring.answer_once(pool.id, lambda: summing.answer(theirs))
    pools.keep_answers([answer])
    return Closed(pool, answer.reports, given - answer.reports)
