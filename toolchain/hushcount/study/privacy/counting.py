"""Checking reports and adding them into counters, and what a mechanism's outputs and a scale's levels stand for."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hushcount.core.columns import MILLI
from hushcount.core.kinds.kind import Index
from hushcount.core.privacy.mechanisms import COIN_SIDES, DRAWS, Bits, Mechanism, Subset, Window
from hushcount.core.privacy.release import Scale
from hushcount.core.privacy.shared import LARGEST_SUM, Shared, Symbols
from hushcount.study import blas

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]
Reports = NDArray[np.uint8]  # one a row

_BLOCK_BYTES = 1 << 18  # within the processor's cache


def is_valid(form: Mechanism | Index, reports: Reports) -> NDArray[np.bool_]:
    """Which reports it can give. The last axis holds the bytes of one, and has the right size."""
    if isinstance(form, Index):  # Each byte is a run of low bits.
        return (reports & (reports + 1) == 0).all(axis=-1)
    if isinstance(form, Window):
        return reports.view("<u2")[..., 0] < form.outputs
    if isinstance(form, Bits):
        valid = reports[..., form.bit_bytes - 1] < 2 << form.levels % 8  # The spare bits are clear.
        if isinstance(form, Subset):
            valid &= sum(np.bitwise_count(reports[..., byte]) for byte in range(form.report_size)) == form.members
        return valid & (reports[..., -1] < form.cohort_count) if form.cohort_count > 1 else valid
    numbers = reports.view("<i8")
    return ((numbers > -LARGEST_SUM) & (numbers < LARGEST_SUM)).all(axis=-1) & (numbers[..., 0] >= 0)


def count(mechanism: Mechanism, reports: Reports, groups: NDArray[np.uint32] | None = None, rows: int = 1) -> Counts:
    """The counters of valid reports: a row for each of `rows` groups."""
    if isinstance(mechanism, Window):
        outputs = reports.view("<u2")[:, 0]
        places = outputs if groups is None else outputs + groups * mechanism.outputs
        return np.bincount(places, minlength=rows * mechanism.outputs).reshape(rows, -1)
    if isinstance(mechanism, Bits):
        return _count_bits(reports, mechanism.levels + 1, mechanism.cohort_count, groups, rows)
    counts = np.zeros((rows, mechanism.counters), np.int64)
    np.add.at(counts, np.zeros(len(reports), int) if groups is None else groups, _pool_counters(reports))
    return counts


def aggregate(mechanism: Shared, reports: Reports) -> Counts:
    """What two servers' shares of these reports would add up to."""
    if isinstance(mechanism, Symbols):
        return np.bincount(reports.view("<u2").ravel(), minlength=mechanism.symbols)
    return reports.sum(axis=0, dtype=np.int64)


def scores(mechanism: Mechanism, reports: Reports, weights: Floats) -> Floats:
    """For each report by itself, what `weights @ counters` would be."""
    if isinstance(mechanism, Window):
        return weights[:, reports.view("<u2")[:, 0]]
    if isinstance(mechanism, Bits):
        return _score_bits(reports, mechanism.levels + 1, mechanism.cohort_count, weights)
    return weights @ _pool_counters(reports).T


def reports_in(mechanism: Mechanism, counts: NDArray[np.number]) -> int:
    if isinstance(mechanism, Bits):
        return round(counts.reshape(-1, mechanism.levels + 2)[:, -1].sum())
    return round(float(counts[0] if isinstance(mechanism, Shared) else counts.sum()))


def channel(mechanism: Window) -> Floats:
    """The chance of each output (columns) given each level and then "no data" (rows)."""

    def uniform(count: int) -> Floats:
        return np.diff(-(-np.arange(count + 1) * DRAWS // count)) / DRAWS

    keep, levels, window = mechanism.keep / COIN_SIDES, mechanism.levels, mechanism.window
    chances = np.tile((1 - keep) * uniform(mechanism.outputs), (levels + 1, 1))
    firsts = np.append(np.arange(levels), mechanism.outputs - window)
    chances[np.arange(levels + 1)[:, None], firsts[:, None] + np.arange(window)] += keep * uniform(window)
    return chances


@blas.one_thread()
def unbiased_weights(mechanism: Window, values: Floats) -> Floats:
    """For each row of a value by level, weights on the outputs that expect it, and expect 0 for "no data".

    Many weights are unbiased. These have the least variance for donors who are spread over the levels.
    """
    chances = channel(mechanism)
    spread = chances / chances[:-1].mean(axis=0)
    return np.linalg.solve(spread @ chances.T, np.pad(values, [(0, 0), (0, 1)]).T).T @ spread


def level_values(scale: Scale) -> Floats:
    """The value that each level stands for, in the column's unit."""
    points = np.linspace(scale.low / MILLI, scale.high / MILLI, scale.steps + 1)
    return (points[:-1] + points[1:]) / 2 if scale.rounding == "down" else points


def bin_edges(scale: Scale) -> Floats:
    low, high = scale.low / MILLI, scale.high / MILLI
    return np.linspace(low, high, scale.bin_count + 1) if scale.bin_count else np.arange(low - 0.5, high + 1)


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


def _pool_counters(reports: Reports) -> Counts:
    return np.insert(reports.view("<i8"), 1, 1, axis=1)


def _count_bits(reports: Reports, bits: int, cohorts: int, groups: NDArray[np.uint32] | None, rows: int) -> Counts:
    """For each of `rows` groups and each cohort, a counter for each bit and then one for the reports."""
    cells = None if groups is None else groups * cohorts
    if cohorts > 1:
        cells = np.add(reports[:, -1], 0 if cells is None else cells, dtype=np.uint32)
    counts = np.zeros((rows * cohorts, bits + 1), np.int64)
    step = _BLOCK_BYTES // bits
    for cell, chosen in [(0, slice(None))] if cells is None else partition(cells):
        own = pick(reports, chosen)
        for first in range(0, len(own), step):
            unpacked = np.unpackbits(own[first : first + step], axis=1, bitorder="little")
            # Eight bits are added at once, a byte each, and a byte can count 255 reports.
            sums = np.add.reduceat(unpacked.view(np.uint64), range(0, len(unpacked), 255))
            counts[cell, :bits] += sums.view(np.uint8)[:, :bits].sum(axis=0, dtype=np.int64)
        counts[cell, bits] = len(own)
    return counts.reshape(rows, -1)


def _score_bits(reports: Reports, bits: int, cohorts: int, weights: Floats) -> Floats:
    result = np.empty((len(weights), len(reports)))
    step = _BLOCK_BYTES // bits
    for cohort, chosen in partition(reports[:, -1]) if cohorts > 1 else [(0, slice(None))]:
        own, rows = weights.reshape(len(weights), cohorts, -1)[:, cohort], np.arange(len(reports))[chosen]
        for part in np.split(rows, range(step, len(rows), step)):
            unpacked = np.unpackbits(reports[part], axis=1, count=bits, bitorder="little")
            result[:, part] = own[:, :bits] @ unpacked.T.astype(np.float64) + own[:, bits:]
    return result
