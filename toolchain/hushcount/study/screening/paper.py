"""Ano-Det exactly as published, with the paper's equation numbers. It is here to compare with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.study.screening import search

MAX_INDEXES, MAX_TABLES = 1024, 64


@dataclass(frozen=True)
class Paper:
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


def clusters(indexes: NDArray[np.uint32], threshold: int) -> NDArray[np.int32]:
    """Equations 10 and 12: people are similar if at `threshold` or more places their indexes agree in some table."""
    people, tables, places = indexes.shape
    planes, lanes = max(int(indexes.max(initial=0)).bit_length(), 1), (places + 63) // 64
    packed = np.zeros((people, tables, planes, 8 * lanes), np.uint8)
    for plane in range(planes):
        packed[:, :, plane, : (places + 7) // 8] = np.packbits(indexes >> plane & 1, axis=2)
    return search.clusters(packed.view(np.uint64).transpose(0, 3, 1, 2), places - threshold)
