"""Closing pools: the study's server verifies their reports with the helper, and both add noise to the sums."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.client import Rejected, Server, TokenRefused, TooLate
from hushcount.core.lock import SUMMED_DAYS
from hushcount.core.privacy.prio3 import NONCE_BYTES, PRIME, signed
from hushcount.core.sealing import LEADER, Pool, for_the_helper
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.pools import PoolStatus
from hushcount.study.servers.store import Store
from hushcount.study.servers.summing import Summing

_PART_BYTES = 400_000  # of sealed reports. In hex, a part stays under the 1 MB that nginx takes by default.
_IV_BYTES = 12
_MOST_SCALES = 100  # Two servers' noise passes this many times its scale with a chance below 10^-40.


class NotClosed(HushcountError):
    """One pool's trouble, which need not hold up the others."""


class KeyLost(HushcountError):
    pass


class _NoSums(NotClosed):
    """The helper has no usable answer for the pool, and may never have."""


@dataclass(frozen=True)
class DuePool:
    pool: Pool
    reports: int
    missing: int  # invited donors, of any group, who have no report for its measure and period


@dataclass(frozen=True)
class Closed:
    pool: Pool
    reports: int = 0
    dropped: int = 0  # They did not open, their proofs were wrong, or their slots had been counted.
    trouble: str | None = None


def keyring_of(store: Store) -> Keyring:
    """The one that belongs to the store, which gets back any sums that it has lost through a restore."""
    folder, pools = store.path.with_suffix(".keys"), store.pools
    given, is_there = pools.public_key, (folder / "key.json").exists()
    keyring = Keyring(folder) if is_there or (given is None and pools.is_empty) else None
    if keyring is None or given not in (None, keyring.public_key):
        raise KeyLost(
            f"{folder} lacks the key that the reports in {store.path} are sealed to; put the right folder back. "
            "If it is lost for good, run `hushcount close` with --new-key"
        )
    if given is None:
        pools.note_public_key(keyring.public_key)
    summed = pools.summed()
    for total in keyring.totals():
        if total.pool.id not in summed:
            pools.keep_answer(total)
    return keyring


def replace_key(store: Store) -> None:
    """Donors who come back seal their open periods again. The earlier shares stay, in case the old key turns up."""
    folder = store.path.with_suffix(".keys")
    if folder.exists():  # It may be another study's.
        folder.rename(folder.with_name(f"{folder.name}-{secrets.token_hex(4)}"))
    keyring = Keyring(folder)
    store.pools.note_public_key(keyring.public_key)


class HelperClient:
    def __init__(self, server: Server, token: str) -> None:
        self.server, self._token = server, token

    def answered(self) -> list[bytes]:
        """It also checks the token, and reads the helper's clock."""
        try:
            found = self.server.get(wire.SUMS_PATH, wire.Answered, self._token)
        except TokenRefused:
            raise HushcountError(f"{self.server.url} refuses this token; ask whoever runs the helper for it") from None
        return [bytes.fromhex(pool) for pool in found.pools]

    def answer(self, pool: bytes) -> wire.Answer:
        return self.server.get(f"{wire.SUMS_PATH}/{pool.hex()}", wire.Answer, self._token)

    def send(self, part: wire.Part) -> wire.Verdict:
        return self.server.post(wire.SUMS_PATH, part, wire.Verdict, self._token)


@contextmanager
def alone(store: Store) -> Iterator[None]:
    busy = HushcountError(f"another `close` is working on {store.path}; wait until it has finished")
    with files.exclusive(store.path.with_name(f".{store.path.name}-closing"), busy):
        yield


class Closer:
    """Use it within `alone`. After any interruption it can be run again."""

    def __init__(self, store: Store, keyring: Keyring, helper: HelperClient) -> None:
        self._store, self._pools, self._keyring, self._helper = store, store.pools, keyring, helper

    def recover(self) -> list[Closed]:
        """The sums that the helper has given and the store lacks, after a lost reply or a restore."""
        self._pools.erase_summed()  # An earlier run may have been stopped in that.
        summed, recovered = self._pools.summed(), []
        for pool in [each for each in self._helper.answered() if each not in summed]:
            theirs = self._helper.answer(pool)
            with suppress(NotClosed):  # `close` names the trouble, if the store has reports of that pool.
                own = self._from_deposit(pool, theirs.deposit)
                self._keyring.forget_claims()
                recovered.append(self._keep(self._keyring.answer_once(pool, own.model_copy), theirs))
        return recovered

    def due(self, today: int) -> list[DuePool]:
        """The pools whose periods ended long enough ago, by the helper's clock too. Call `recover` first."""
        unsummed, invited = self._pools.unsummed(), self._store.count_invited()
        reported: Counter[tuple[str, int]] = Counter()
        for pool, reports in unsummed:
            reported[pool.measure, pool.ends] += reports
        return [
            DuePool(pool, reports, max(invited - reported[pool.measure, pool.ends], 0))
            for pool, reports in unsummed
            if pool.ends + self.wait_days <= min(today, self._helper.server.today)
        ]

    @cached_property
    def wait_days(self) -> int:
        """From a pool's `ends` until it can be closed. It waits for the donor who joins last."""
        return self._store.most_delay() + SUMMED_DAYS

    def close(self, pool: Pool, may_drop: Callable[[Pool, int, int], bool], *, anyway: bool = False) -> Closed:
        """`may_drop` is asked about a few reports that do not verify, and given their number and the pool's."""
        try:
            return self._close(pool, may_drop, anyway)
        except _NoSums as error:
            if not anyway:
                return Closed(pool, trouble=f"{error}. Its shares are kept; add --anyway to give the period up")
            self._pools.set_status(pool, PoolStatus.GIVEN_UP)
            return Closed(pool, 0, self._pools.count(pool))
        except (NotClosed, Rejected) as error:
            return Closed(pool, trouble=str(error))

    def _close(self, pool: Pool, may_drop: Callable[[Pool, int, int], bool], anyway: bool) -> Closed:
        part = wire.Part(pool=pool, run=secrets.token_hex(32), leader_key=self._keyring.public_key.hex())
        try:  # Whatever is wrong with the helper shows here, before the pool stops taking reports.
            summing = Summing(pool, self._keyring, LEADER, bytes.fromhex(self._helper.server.key(pool.study).key))
            self._helper.send(part.model_copy(update={"first": True}))
        except TooLate as error:
            raise _NoSums(str(error)) from None
        self._pools.set_status(pool, PoolStatus.CLOSED)
        try:
            dropped = self._verify(summing, part)
            given = summing.reports + len(dropped)
            if dropped and not anyway:
                _check_drops(pool, len(dropped), given, may_drop)
            self._pools.note_dropped(pool, dropped)
            own = self._keyring.answer_once(pool.id, summing.answer)
        finally:
            if self._keyring.answer(pool.id) is None:  # Until one is drawn, nothing is final.
                self._pools.set_status(pool, PoolStatus.OPEN)
        if own.checksum != summing.checksum:
            raise _NoSums("this server has drawn its noise for other reports of it, and draws no second time")
        theirs = self._helper.send(part.model_copy(update={"last": True, "deposit": self._deposit(own)})).answer
        return self._keep(own, theirs)

    def _verify(self, summing: Summing, part: wire.Part) -> list[bytes]:
        """Returns the nonces of the reports that were dropped."""
        pool, dropped = summing.pool, []
        for sealed in self._pools.reports(pool, _PART_BYTES // pool.report_size):
            unsealed = [(report, own) for report, own in zip(sealed, summing.unseal(sealed), strict=True) if own]
            openings = pool.vdaf.open(summing.verify_key, [own for _, own in unsealed])
            sound = [(*pair, opening) for pair, opening in zip(unsealed, openings, strict=True) if opening]
            content = b"".join(for_the_helper(report) + opening for report, _, opening in sound)
            accepted = bytes.fromhex(self._helper.send(part.model_copy(update={"reports": content.hex()})).accepted)
            if len(accepted) != len(sound):
                raise HushcountError(f"{self._helper.server.url} does not answer as a helper does; check the address")
            shares = [own for _, own, _ in sound]
            pool.vdaf.add(shares, accepted, summing.shares)
            summing.count(shares, accepted)
            counted = {own[:NONCE_BYTES] for own, good in zip(shares, accepted, strict=True) if good}
            dropped += [report[:NONCE_BYTES] for report in sealed if report[:NONCE_BYTES] not in counted]
        return dropped

    def _keep(self, own: wire.Answer, theirs: wire.Answer | None) -> Closed:
        """Add the two answers, and store the total if honest reports could have given it."""
        mechanism = own.pool.mechanism
        if theirs is None or theirs.checksum != own.checksum or len(theirs.sums) != len(own.sums):
            raise _NoSums("the helper has answered it already for other reports, and gives no second answer")
        sums = [(mine + other) % PRIME for mine, other in zip(own.sums, theirs.sums, strict=True)]
        for total, (least, most) in zip(map(signed, sums), mechanism.limits, strict=True):
            beyond = max(own.reports * least - total, total - own.reports * most)
            if beyond > _MOST_SCALES * mechanism.noise_scale:
                raise _NoSums("the helper's sums are impossible for these reports; tell whoever runs it")
        total_answer = own.model_copy(update={"sums": sums})
        self._keyring.keep_total(total_answer)
        self._pools.keep_answer(total_answer)
        return Closed(own.pool, own.reports, max(self._pools.count(own.pool) - own.reports, 0))

    def _deposit(self, own: wire.Answer) -> str:
        """The helper keeps our answer, which it cannot read, beside its own. So no restore of ours loses a period."""
        iv, cipher = secrets.token_bytes(_IV_BYTES), ChaCha20Poly1305(self._keyring.derived(b"deposit"))
        return (iv + cipher.encrypt(iv, own.model_dump_json().encode(), own.pool.id)).hex()

    def _from_deposit(self, pool: bytes, deposit: str) -> wire.Answer:
        content, cipher = bytes.fromhex(deposit), ChaCha20Poly1305(self._keyring.derived(b"deposit"))
        try:
            return wire.Answer.model_validate_json(cipher.decrypt(content[:_IV_BYTES], content[_IV_BYTES:], pool))
        except (InvalidTag, ValueError):
            raise NotClosed("the helper holds no answer of ours") from None


def _check_drops(pool: Pool, dropped: int, given: int, may_drop: Callable[[Pool, int, int], bool]) -> None:
    """A few may be a donor's own doing. More point to a fault at a server, which can still be mended."""
    if dropped > min(2 + given // 50, given // 2):
        raise NotClosed(
            f"only {given - dropped:,} of its {given:,} reports verify, as if a server had another key than donors "
            "were given. Put the right key back, or add --anyway to sum only those"
        )
    if not may_drop(pool, dropped, given):
        raise NotClosed(f"{dropped:,} of its {given:,} reports do not verify; add --yes to sum the others")


def close_pools(store: Store, helper: Server, token: str) -> list[Closed]:
    """All that are due on the helper's day, for a rehearsal in which nothing is asked."""
    with alone(store):
        closer = Closer(store, keyring_of(store), HelperClient(helper, token))
        return closer.recover() + [closer.close(due.pool, lambda *_: True) for due in closer.due(helper.today)]
