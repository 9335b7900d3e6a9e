"""Exact clusters and isolated codes, of our indexes and of Ano-Det's as published, which is here to compare with.

Codes are similar within a radius, and a chain of similar codes is a cluster.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.native import C

ISOLATED = 0
MAX_INDEXES, MAX_TABLES = 1024, 64
_SAMPLE, _PEERS = 500, 20_000
_WITH_A_PEER = (0.75, 0.95)
_LARGE_SHARE, _LARGE_COUNT = 0.05, 5


def index_clusters(indexes: NDArray[np.uint8], radius: int) -> NDArray[np.int32]:
    """`clusters` for rows of bytes, a multiple of 8 each, that differ in at most `radius` bits."""
    words = np.ascontiguousarray(indexes).view(np.uint64)
    keys = np.bitwise_count(words ^ _pivot(indexes)).sum(axis=1, dtype=np.uint16)
    return clusters(words[:, :, None, None], radius, keys)


def clusters(codes: NDArray[np.uint64], radius: int, keys: NDArray[np.uint16] | None = None) -> NDArray[np.int32]:
    """Each code's cluster: 1 for the largest, 2 for the next, and `ISOLATED` for a code with no similar one.

    `codes` is count × lanes × tables × planes; search.h gives the distance, and what `keys` must satisfy.
    """
    c, (count, lanes, tables, planes) = native.library(), codes.shape
    keys = np.zeros(count, np.uint16) if keys is None else keys
    names = np.argsort(keys, kind="stable").astype(np.uint32)
    words = np.ascontiguousarray(codes.reshape(count, lanes * tables * planes)[names].T)
    sizes = np.bincount(keys, minlength=1)
    ends = sizes.cumsum().astype(np.uint32)
    starts, labels = (ends - sizes).astype(np.uint32), np.empty(count, np.uint32)
    table = C.new("search_codes", [words, count, lanes, tables, planes])
    buckets = C.new("search_buckets", [starts, ends, names, len(ends)])
    if not c.search_clusters(table, buckets, radius, labels):
        raise MemoryError

    _, firsts, members = np.unique(labels, return_index=True, return_counts=True)
    numbers = np.empty(len(members), np.int32)
    numbers[np.lexsort((firsts, -members))] = np.arange(1, len(members) + 1)
    return np.where(members > 1, numbers, np.int32(ISOLATED))[labels]


def usual_radius(indexes: NDArray[np.uint8]) -> int:
    """The radius within which 19 people in 20 have a peer, or a little less if that keeps large clusters apart.

    Beyond 20,000 people it stays put, which keeps the search quick.
    """
    words = np.ascontiguousarray(indexes).view(np.uint64)
    # Chosen by content, so that the order of the rows changes nothing.
    scrambled = (words * np.array([3, 5, 7, 9], np.uint64) ** 19).sum(axis=1)
    peers = words[np.argsort(scrambled)[:_PEERS]]
    if len(peers) < 2:
        return 0
    columns = np.ascontiguousarray(peers.T)
    nearest = [
        np.partition(np.bitwise_count(columns ^ code[:, None]).sum(axis=0, dtype=np.uint16), 1)[1]
        for code in peers[:_SAMPLE]
    ]
    least, most = map(int, np.quantile(nearest, _WITH_A_PEER, method="lower"))
    if len(words) > _PEERS:
        return most

    def large_clusters(radius: int) -> int:
        sizes = np.bincount(index_clusters(indexes, radius))[1:]
        return max(int(np.count_nonzero(sizes >= max(_LARGE_SHARE * len(words), _LARGE_COUNT))), 1)

    return max(range(most, least - 1, -1), key=large_clusters)


def _pivot(indexes: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """A code at one end of the direction in which the codes differ most, so that distances from it are well spread."""
    bits = np.unpackbits(indexes[:: len(indexes) // 2000 + 1], axis=1).astype(np.float32)
    bits -= bits.sum(axis=0) / max(len(bits), 1)
    return np.packbits(np.linalg.eigh(bits.T @ bits)[1][:, -1] > 0).view(np.uint64)


@dataclass(frozen=True)
class Paper:
    """Ano-Det's parameters. Equations have the paper's numbers."""

    indexes: int = 16  # q
    tables: int = 4  # p
    threshold: int | None = None  # T, which is q unless it is given

    def __post_init__(self) -> None:
        if not (1 <= self.indexes <= MAX_INDEXES and 1 <= self.tables <= MAX_TABLES):
            raise HushcountError(f"the paper's method takes 1 to {MAX_INDEXES} indexes and 1 to {MAX_TABLES} tables")
        if not 1 <= self.least_similarity <= self.indexes:
            raise HushcountError(f"the threshold counts equal indexes; choose it from 1 to {self.indexes}")

    @property
    def least_similarity(self) -> int:
        return self.indexes if self.threshold is None else self.threshold

    def vectors(self, samples: int, seed: int) -> NDArray[np.float64]:
        """Equations 3 and 4: a vector B for each table and index, which all sensors share."""
        return np.random.default_rng(seed).uniform(-1, 1, (self.tables, self.indexes, samples))


def health_indexes(values: NDArray[np.float64], vectors: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Equations 5 to 9: π for each person, table and index, from people × samples × sensors."""
    found = np.zeros((len(values), *vectors.shape[:2]), np.uint32)
    for sensor in range(values.shape[2]):
        found <<= 1
        found |= np.tensordot(values[:, :, sensor], vectors, (1, 2)) > 0
    return found


def paper_clusters(indexes: NDArray[np.uint32], threshold: int) -> NDArray[np.int32]:
    """Equations 10 and 12: people are similar if at `threshold` or more places their indexes agree in some table."""
    people, tables, places = indexes.shape
    planes, lanes = max(int(indexes.max(initial=0)).bit_length(), 1), (places + 63) // 64
    packed = np.zeros((people, tables, planes, 8 * lanes), np.uint8)
    for plane in range(planes):
        packed[:, :, plane, : (places + 7) // 8] = np.packbits(indexes >> plane & 1, axis=2)
    return clusters(packed.view(np.uint64).transpose(0, 3, 1, 2), places - threshold)
