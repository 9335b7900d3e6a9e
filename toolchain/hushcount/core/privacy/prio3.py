"""Prio3Histogram and Prio3SumVec, through the runtime's C.

A report is a nonce, the public share and one server's share.
"""

import os
from array import array
from collections.abc import Sequence
from functools import cache

from hushcount.base import native
from hushcount.base.native import C

PRIME = 2**128 - 28 * 2**64 + 1
ELEMENT_BYTES: int = C.HC_PRIO3_ELEMENT
NONCE_BYTES: int = C.HC_PRIO3_NONCE
HEAD_BYTES: int = NONCE_BYTES + C.HC_PRIO3_PUBLIC_SHARE
HELPER_SHARE_BYTES: int = C.HC_PRIO3_HELPER_SHARE


@cache
def chunk_length(length: int, most: int = 0) -> int:
    """The shortest that gives the shortest proof. It is part of the format of a report."""

    def size(chunk: int) -> float:
        vdaf = C.new("hc_prio3", [None, 0, length, chunk, 2, most])
        return native.library().hc_prio3_leader_size(vdaf) or float("inf")

    return min(range(1, length * max(most.bit_length(), 1) + 1), key=size)


def signed(element: int) -> int:
    """Noise can take a sum below zero."""
    return (element + PRIME // 2) % PRIME - PRIME // 2


class Prio3:
    def __init__(self, length: int, context: bytes, most: int = 0) -> None:
        """Of `length` buckets, or of as many numbers up to `most`."""
        self._c, self.length = native.library(), length
        self.parameters = C.new("hc_prio3", [context, len(context), length, chunk_length(length, most), 2, most])
        self.leader_share_bytes: int = self._c.hc_prio3_leader_size(self.parameters)
        self.opening_bytes: int = self._c.hc_prio3_verifier_size(self.parameters) + C.HC_PRIO3_SEED

    def shard(
        self, measurement: int | list[int], nonce: bytes | None = None, random: bytes | None = None
    ) -> tuple[bytes, bytes, bytes]:
        """The nonce with the public share, the leader's share, and the helper's."""
        nonce, random = nonce or os.urandom(NONCE_BYTES), random or os.urandom(C.HC_PRIO3_RANDOM)
        parts = [bytearray(size) for size in (HEAD_BYTES - NONCE_BYTES, self.leader_share_bytes, HELPER_SHARE_BYTES)]
        if isinstance(measurement, int):
            self._c.hc_prio3_shard(self.parameters, measurement, nonce, random, *parts)
        else:
            assert len(measurement) == self.length
            self._c.hc_prio3_shard_vector(self.parameters, array("H", measurement), nonce, random, *parts)
        return nonce + parts[0], bytes(parts[1]), bytes(parts[2])

    def open(self, key: bytes, reports: Sequence[bytes]) -> list[bytes | None]:
        """What the leader tells the helper of each report, or None for one that is malformed."""
        size, count = self.opening_bytes, len(reports)
        openings, sound = bytearray(size * count), bytearray(count)
        joined = _joined(reports, HEAD_BYTES + self.leader_share_bytes)
        self._c.prio3_open(self.parameters, key, count, joined, openings, sound)
        whole = bytes(openings)
        return [whole[size * at : size * (at + 1)] if good else None for at, good in enumerate(sound)]

    def verify(self, key: bytes, reports: Sequence[bytes | None], openings: Sequence[bytes], sums: bytearray) -> bytes:
        """The helper adds the valid reports to `sums`. Returns a 1 for each of those, and a 0 for the others."""
        size, sound = HEAD_BYTES + HELPER_SHARE_BYTES, bytearray(report is not None for report in reports)
        assert len(reports) == len(openings)
        given = _joined([report or bytes(size) for report in reports], size), _joined(openings, self.opening_bytes)
        room = bytearray(self.leader_share_bytes + self.opening_bytes)
        self._c.prio3_verify(self.parameters, key, len(reports), *given, sound, sums, room)
        return bytes(sound)

    def add(self, reports: Sequence[bytes], accepted: bytes, sums: bytearray) -> None:
        """The leader adds those that the helper did."""
        assert len(reports) == len(accepted)
        joined = _joined(reports, HEAD_BYTES + self.leader_share_bytes)
        self._c.prio3_add(self.parameters, len(reports), joined, accepted, sums)

    def new_sums(self) -> bytearray:
        return bytearray(ELEMENT_BYTES * self.length)


def elements(vector: bytes | bytearray) -> list[int]:
    return [int.from_bytes(vector[at : at + ELEMENT_BYTES], "little") for at in range(0, len(vector), ELEMENT_BYTES)]


def _joined(parts: Sequence[bytes], size: int) -> bytes:
    joined = b"".join(parts)
    assert len(joined) == size * len(parts)  # The C reads that much.
    return joined
