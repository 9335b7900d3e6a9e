"""The device's encoders, run on this computer for many donors at once."""

import os

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushcount.base import native
from hushcount.base.native import C
from hushcount.core.columns import MAX_MILLI, MILLI
from hushcount.core.privacy.mechanisms import Mechanism
from hushcount.core.privacy.shared import Sums

NO_DATA: int = C.HC_NO_DATA
LEVEL: int = 1 << C.HC_LEVEL_BITS  # An answer is a level times this.
QUESTION = np.dtype(
    [("key", "<u4", C.HC_KEY_WORDS), ("digest", "<u4"), ("measure", "<u2"), ("period", "<u2"), ("answer", "<i4")]
)


def to_milli(values: ArrayLike) -> NDArray[np.int32]:
    """Round readings (none of them NaN) to the device's unit, saturating."""
    return np.rint(np.clip(np.asarray(values, np.float64) * MILLI, -MAX_MILLI, MAX_MILLI)).astype(np.int32)


def new_keys(count: int, rng: np.random.Generator | None = None) -> NDArray[np.uint32]:
    """Keys from the operating system, or from `rng` for a simulation that must repeat."""
    size = count * C.HC_KEY_WORDS * 4
    return np.frombuffer(rng.bytes(size) if rng else os.urandom(size), "<u4").reshape(count, C.HC_KEY_WORDS)


def questions(answers: ArrayLike, keys: ArrayLike, periods: ArrayLike = 0) -> NDArray[np.void]:
    """One `hc_question` for each answer."""
    asked = np.zeros(np.size(answers), QUESTION)
    asked["answer"], asked["key"], asked["period"] = answers, keys, periods
    return asked


def encode(mechanism: Mechanism, asked: NDArray[np.void], library: native.Library | None = None) -> NDArray[np.uint8]:
    """The reports, one a row."""
    c = library or native.library()
    reports = np.empty((len(asked), mechanism.report_size), np.uint8)
    c.encode_batch(
        c.address_of(mechanism.encoder),
        C.new("hc_mechanism", mechanism.c_fields),
        np.ascontiguousarray(asked),
        len(asked),
        reports,
        mechanism.report_size,
    )
    return reports


def block_rows(terms: ArrayLike, bands: ArrayLike, rng: np.random.Generator) -> NDArray[np.int32]:
    """For `block_batch`. A row of `terms` has an outcome from -1 to 1, and the covariates in SDs. NaN is missing."""
    fixed = np.nan_to_num((np.asarray(terms) * C.HC_BLOCK_ONE).clip(-MAX_MILLI, MAX_MILLI), nan=C.HC_MISSING)
    words = rng.integers(-(2**31), 2**31, len(fixed))
    return np.ascontiguousarray(np.column_stack([words, np.broadcast_to(bands, len(fixed)), fixed]), np.int32)


def blocks(
    mechanism: Sums, terms: ArrayLike, bands: ArrayLike, rng: np.random.Generator, library: native.Library | None = None
) -> NDArray[np.uint8]:
    """One outcome's block for each row of `terms`."""
    rows = block_rows(terms, bands, rng)
    numbers = np.empty((len(rows), mechanism.bands * mechanism.band_size), np.uint8)
    (library or native.library()).block_batch(C.new("hc_block_shape", mechanism.shape), rows, len(rows), numbers)
    return numbers


def bloom_bits(mechanism: Mechanism, answers: ArrayLike) -> NDArray[np.int64]:
    """The bits that each answer truly sets, by cohort: an array of answers × cohorts × hashes."""
    fields = mechanism.c_fields
    flat = np.ascontiguousarray(answers, np.int32).ravel()
    if fields.get("hashes"):
        c = native.library()
        bits = np.empty((len(flat), fields["cohorts"], fields["hashes"]), np.int64)
        described = C.new("hc_mechanism", fields)
        c.bloom_batch(described, flat, len(flat), bits)
    else:
        bits = (flat // LEVEL).astype(np.int64).reshape(-1, 1, 1)
    bits[flat == NO_DATA] = mechanism.levels
    return bits
