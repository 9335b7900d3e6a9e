"""One server's work on a pool: unsealing one report for each slot, and its running sums."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from functools import partial

from hushcount.base.padding import Padding
from hushcount.core.privacy.prio3 import NONCE_BYTES, PRIME, elements
from hushcount.core.sealing import LEADER, NO_SLOT, SLOT_BYTES, Keys, Pool
from hushcount.core.wire import Answer
from hushcount.donor.hpke import decrypt
from hushcount.study.privacy import laplace
from hushcount.study.servers.keyring import Keyring

_NOISE_SECONDS, _SECONDS_A_SUM = 0.004, 0.0003  # about ten times what drawing takes
_JOINT_TRIES = 8  # the most that joint noise takes, on average


class Summing:
    """A keyring serves one at a time."""

    def __init__(self, pool: Pool, keyring: Keyring, role: bytes, peer: bytes) -> None:
        """`peer` is the other server's public key."""
        self.pool, self.shares, self.reports = pool, pool.vdaf.new_sums(), 0
        self.verify_key = keyring.verify_key(peer)
        self._keyring, self._role, self._decrypt = keyring, role, partial(decrypt, keyring.private_key)
        self._keys = Keys(keyring.public_key, peer) if role == LEADER else Keys(peer, keyring.public_key)
        # A report with no slot is not bound to the other server's key, so it opens with only one such key.
        self._takes_no_slot = keyring.is_first_peer(peer)
        self._nonces, self._last_nonce = hashlib.sha256(), b""
        keyring.forget_claims()

    @property
    def checksum(self) -> str:
        """Equal on both servers if they have added the same reports."""
        return self._nonces.hexdigest()

    def unseal(self, reports: Sequence[bytes]) -> list[bytes | None]:
        """None for one that does not open, whose nonce does not rise, or whose slot has had its report."""
        shares = []
        for report in reports:
            nonce = report[:NONCE_BYTES]
            wanted = nonce > self._last_nonce and (self._takes_no_slot or not report.endswith(NO_SLOT))
            self._last_nonce = max(self._last_nonce, nonce)
            shares.append(self.pool.unseal(self._role, self._decrypt, self._keys, report) if wanted else None)
        slots = (share and report[-SLOT_BYTES:] for share, report in zip(shares, reports, strict=True))
        free = self._keyring.claim(self.pool.id, slots)
        return [share if is_free else None for share, is_free in zip(shares, free, strict=True)]

    def count(self, reports: Iterable[bytes], accepted: bytes) -> None:
        nonces = [report[:NONCE_BYTES] for report, good in zip(reports, accepted, strict=True) if good]
        self._nonces.update(b"".join(nonces))
        self.reports += len(nonces)

    def answer(self, deposit: str = "") -> Answer:
        """With the whole noise, since the other server can take its own away."""
        mechanism = self.pool.mechanism
        tries = _JOINT_TRIES if mechanism.joint_blocks > 1 else 1
        padding = Padding(_NOISE_SECONDS + _SECONDS_A_SUM * len(mechanism.limits) * tries)
        exact = mechanism.sums_of(elements(self.shares))
        with padding.hiding():  # Larger noise takes longer to draw.
            sums = [each % PRIME for each in laplace.with_noise(mechanism, exact)]
        time.sleep(padding.rest)
        return Answer(
            format=1, pool=self.pool, reports=self.reports, checksum=self.checksum, sums=sums, deposit=deposit
        )
