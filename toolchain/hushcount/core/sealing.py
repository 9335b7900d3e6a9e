"""A report as two sealed shares, which fit one pool, one slot and one pair of servers.

They are sealed by HPKE with X25519, HKDF-SHA256 and AES-128-GCM, which is handed in.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from hushcount.core.lock import Lock, fingerprint
from hushcount.core.privacy.prio3 import HEAD_BYTES, HELPER_SHARE_BYTES, Prio3
from hushcount.core.privacy.shared import Sums, Symbols
from hushcount.core.section import Label, Section

Encrypt = Callable[[bytes, bytes, bytes], bytes]  # a message, a public key and the info
Decrypt = Callable[[bytes, bytes], bytes | None]  # what was sealed, and the info
_SEAL_BYTES = 32 + 16  # the encapsulated key, and the authentication tag
SLOT_BYTES = 16
NO_SLOT = bytes(SLOT_BYTES)  # stands in for it in a sealed report of version 1
_TAIL_BYTES = HELPER_SHARE_BYTES + _SEAL_BYTES + SLOT_BYTES
HELPERS_BYTES = HEAD_BYTES + _TAIL_BYTES  # of a report as the helper gets it
LEADER, HELPER = b"leader", b"helper"


class Keys(NamedTuple):
    """The two servers' public keys."""

    leader: bytes
    helper: bytes


def slot_of(token: str, lock: Lock, measure: str, period: int) -> bytes:
    """The same on each of a donor's computers. It leaves out all that a study could vary to get a second slot."""
    days_in = lock.periods_of[measure].end(period)
    return bytes.fromhex(fingerprint("hushcount slot 1", token, measure, days_in))[:SLOT_BYTES]


class Pool(Section):
    """The reports that are summed together, which the VDAF draft calls a batch.

    The lock's mechanism is part of it. So a study that tells the helper of less noise than it told the donors has
    named another pool, in which no share opens.
    """

    study: Label
    measure: Label
    digest: str = Field(pattern="^[0-9a-f]{16}$")
    period: int = Field(ge=0, lt=2**16)
    ends: int = Field(ge=0, lt=2**16)  # the day after the period, by the lock's own calendar
    group: Label | None
    mechanism: Symbols | Sums = Field(discriminator="name")

    @classmethod
    def of(cls, lock: Lock, measure: str, period: int, group: str | None) -> Pool:
        mechanism = lock.releases[measure].mechanism
        assert isinstance(mechanism, Symbols | Sums)
        when = {"period": period, "ends": lock.calendar.end(measure, period)}
        return cls(
            study=lock.name, measure=measure, digest=lock.digests[measure], group=group, mechanism=mechanism, **when
        )

    def is_of(self, lock: Lock) -> bool:
        exists = self.measure in lock.shared and self.period in lock.periods(self.measure)
        in_group = self.group in (lock.groups or (None,))
        return exists and in_group and Pool.of(lock, self.measure, self.period, self.group).id == self.id

    @cached_property
    def id(self) -> bytes:
        return bytes.fromhex(fingerprint("hushcount pool 1", self))

    @cached_property
    def vdaf(self) -> Prio3:
        return self.mechanism.vdaf(self.id)

    @property
    def report_size(self) -> int:
        return HEAD_BYTES + self.vdaf.leader_share_bytes + _SEAL_BYTES + _TAIL_BYTES

    def seal(self, measurement: int | list[int], slot: bytes, keys: Keys, encrypt: Encrypt) -> bytes:
        """The nonce, the public share, each server's sealed share, and the slot."""
        head, *shares = self.vdaf.shard(measurement)
        infos = (self._info(role, head, slot, keys) for role in (LEADER, HELPER))
        return head + b"".join(map(encrypt, shares, keys, infos)) + slot

    def unseal(self, role: bytes, decrypt: Decrypt, keys: Keys, report: bytes) -> bytes | None:
        """The nonce, the public share and that server's share. The helper's `report` is from `for_the_helper`."""
        head, slot = report[:HEAD_BYTES], report[-SLOT_BYTES:]
        sealed = report[HEAD_BYTES:-_TAIL_BYTES] if role == LEADER else report[-_TAIL_BYTES:-SLOT_BYTES]
        share = decrypt(sealed, self._info(role, head, slot, keys))
        return share and head + share

    def _info(self, role: bytes, head: bytes, slot: bytes, keys: Keys) -> bytes:
        return self.id + role + head + (b"" if slot == NO_SLOT else slot + keys.leader + keys.helper)


def for_the_helper(report: bytes) -> bytes:
    """Without the leader's share."""
    return report[:HEAD_BYTES] + report[-_TAIL_BYTES:]


def is_usable(key: bytes, encrypt: Encrypt) -> bool:
    try:
        return bool(encrypt(b"", key, b""))
    except ValueError:
        return False
