"""The device's encoders, run on this computer for many donors at once."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushcount.base import native
from hushcount.privacy.mechanisms import Mechanism

_C = native.declared("hc_encode.h").lib
NO_DATA: int = _C.HC_NO_DATA
LEVEL: int = 1 << _C.HC_LEVEL_BITS  # An answer is a level times this.
QUESTION = np.dtype(
    [("key", "<u4", _C.HC_KEY_WORDS), ("digest", "<u4"), ("measure", "<u2"), ("period", "<u2"), ("answer", "<i4")]
)


def encoders(changed: Mapping[str, str] | None = None) -> native.Library:
    return native.library("encode_batch.h", changed=changed)


def new_keys(count: int, rng: np.random.Generator | None = None) -> NDArray[np.uint32]:
    """Keys from the operating system, or from `rng` for a simulation that must repeat."""
    size = count * _C.HC_KEY_WORDS * 4
    return np.frombuffer(rng.bytes(size) if rng else os.urandom(size), "<u4").reshape(count, _C.HC_KEY_WORDS)


def questions(answers: ArrayLike, keys: ArrayLike, periods: ArrayLike = 0) -> NDArray[np.void]:
    """One `hc_question` for each answer."""
    asked = np.zeros(np.size(answers), QUESTION)
    asked["answer"], asked["key"], asked["period"] = answers, keys, periods
    return asked


def encode(mechanism: Mechanism, asked: NDArray[np.void], library: native.Library | None = None) -> NDArray[np.uint8]:
    """The reports, one a row."""
    c = library or encoders()
    reports = np.empty((len(asked), mechanism.report_size), np.uint8)
    c.lib.encode_batch(
        getattr(c.lib, mechanism.encoder),
        c.ffi.new("hc_mechanism *", mechanism.c_fields),
        c.pointer("hc_question", np.ascontiguousarray(asked)),
        len(asked),
        c.pointer("uint8_t", reports),
        mechanism.report_size,
    )
    return reports


def text_reading(text: str) -> int:
    """The reading, and also the answer, that stands for a string."""
    encoded = text.encode()
    return encoders().lib.hc_text_reading(encoded, len(encoded))


def bloom_bits(mechanism: Mechanism, answers: ArrayLike) -> NDArray[np.int64]:
    """The bits that each answer truly sets, by cohort: an array of answers × cohorts × hashes."""
    fields = mechanism.c_fields
    flat = np.ascontiguousarray(answers, np.int32).ravel()
    if fields.get("hashes"):
        c = encoders()
        bits = np.empty((len(flat), fields["cohorts"], fields["hashes"]), np.int64)
        described = c.ffi.new("hc_mechanism *", fields)
        c.lib.bloom_batch(described, c.pointer("int32_t", flat), len(flat), c.pointer("int64_t", bits))
    else:
        bits = (flat // LEVEL).astype(np.int64).reshape(-1, 1, 1)
    bits[flat == NO_DATA] = mechanism.levels
    return bits
