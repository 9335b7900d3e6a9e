"""Quick ways to count and sort reports, which the mechanisms and the tally share."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Reports = NDArray[np.uint8]  # one a row

_NIBBLE_ROWS = 15  # as many bits as a nibble can count
_LOW_BIT_OF_NIBBLES = np.uint64(0x1111_1111_1111_1111)
_BLOCK_BYTES = 1 << 18  # within the processor's cache


def count_bits(reports: Reports, bits: int, cohorts: int, groups: NDArray[np.uint32] | None, rows: int) -> Counts:
    """For each of `rows` groups and each cohort, a counter for each bit and then one for the reports."""
    cells = None if groups is None else groups * cohorts
    if cohorts > 1:
        cells = np.add(reports[:, -1], 0 if cells is None else cells, dtype=np.uint32)
    counts = np.zeros((rows * cohorts, bits + 1), np.int64)
    for cell, chosen in [(0, slice(None))] if cells is None else partition(cells):
        own = pick(reports, chosen)
        counts[cell, :bits] = _set_bits(own)[:bits]
        counts[cell, bits] = len(own)
    return counts.reshape(rows, -1)


def score_bits(reports: Reports, bits: int, cohorts: int, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    result = np.empty((len(weights), len(reports)))
    step = _BLOCK_BYTES // bits
    for cohort, chosen in partition(reports[:, -1]) if cohorts > 1 else [(0, slice(None))]:
        own, rows = weights.reshape(len(weights), cohorts, -1)[:, cohort], np.arange(len(reports))[chosen]
        for part in np.split(rows, range(step, len(rows), step)):
            unpacked = np.unpackbits(reports[part], axis=1, count=bits, bitorder="little")
            result[:, part] = own[:, :bits] @ unpacked.T.astype(np.float64) + own[:, bits:]
    return result


def partition(labels: NDArray[np.unsignedinteger]) -> Iterator[tuple[int, slice | NDArray[np.intp]]]:
    """Each label that occurs, with its positions in their order."""
    if not len(labels):
        return
    order = None
    if (labels[1:] < labels[:-1]).any():
        order = labels.astype(np.min_scalar_type(labels.max())).argsort(kind="stable")  # by radix, when narrow
        labels = labels[order]
    edges = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1), len(labels)]
    for first, end in pairwise(edges):
        yield int(labels[first]), slice(first, end) if order is None else order[first:end]


def pick(array: np.ndarray, rows: slice | NDArray[np.intp]) -> np.ndarray:
    return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)  # `take` is the quicker for rows


def _set_bits(reports: Reports) -> Counts:
    """How often each bit is set. Each nibble of a 64-bit word counts one bit of 15 reports at once."""
    size = reports.shape[1]
    totals = np.zeros((size, 8), np.int64)
    unit = _NIBBLE_ROWS * 8 * 16
    whole, step = len(reports) // unit * unit, max(1, _BLOCK_BYTES // (unit * size)) * unit
    for first in range(0, whole, step):
        words = reports[first : min(first + step, whole)].reshape(_NIBBLE_ROWS, -1).view(np.uint64)
        nibbles = np.stack([((words >> bit) & _LOW_BIT_OF_NIBBLES).sum(axis=0) for bit in range(4)]).view(np.uint8)
        halves = np.concatenate([nibbles & 15, nibbles >> 4]).reshape(8, 16, -1).sum(axis=1, dtype=np.uint8)
        totals += halves.reshape(8, -1, 8 * size).sum(axis=1, dtype=np.uint16).reshape(8, 8, size).sum(1, np.int64).T
    return totals.ravel() + np.unpackbits(reports[whole:], axis=1, bitorder="little").sum(axis=0, dtype=np.uint16)
