"""Statistical checks of a compiled encoder against the ε and the chances that the lock states."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from hushcount.base import native
from hushcount.core.privacy.mechanisms import CHANCE_SIDES, MICRO, Bits, Mechanism, Window, format_epsilon
from hushcount.core.privacy.release import Release
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, bloom_bits, encode, new_keys, questions

FALSE_ALARM = 1e-7  # the chance that one check fails on a sound encoder
_CHUNK_BITS = 1 << 24
_PAIR_REPORTS = 20_000


@dataclass(frozen=True)
class Finding:
    subject: str  # a measure, a board or the whole device
    promise: str
    holds: bool
    evidence: str


def limits(hits: ArrayLike, tries: ArrayLike, alpha: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Two-sided Clopper-Pearson limits."""
    k, n = np.asarray(hits, float), np.asarray(tries, float)
    low = special.betaincinv(np.maximum(k, 1), n - k + 1, alpha / 2)
    high = special.betaincinv(k + 1, np.maximum(n - k, 1), 1 - alpha / 2)
    return np.where(k == 0, 0, low), np.where(k == n, 1, high)


def _misfits(hits: ArrayLike, tries: ArrayLike, stated: ArrayLike) -> int:
    """How many counts have their stated chance outside their `limits`. The tails are quicker to find than those."""
    k, n, chance = np.asarray(hits, float), np.asarray(tries, float), np.asarray(stated, float)
    at_least = np.where(k == 0, 1, special.betainc(np.maximum(k, 1), n - k + 1, chance))
    at_most = np.where(k == n, 1, special.betainc(np.maximum(n - k, 1), k + 1, 1 - chance))
    return int(np.count_nonzero(np.minimum(at_least, at_most) < FALSE_ALARM / max(k.size, 1) / 2))


class NoiseAudit:
    def __init__(self, name: str, release: Release, encoders: native.Library, rng: np.random.Generator) -> None:
        self._name, self._release, self._encoders, self._rng = name, release, encoders, rng
        self._answers = np.append(np.arange(release.answer_levels or 1000) * LEVEL, NO_DATA)

    def findings(self, samples: int) -> list[Finding]:
        mechanism = self._release.mechanism
        assert isinstance(mechanism, Window | Bits)
        rates = (
            self._bit_rates(mechanism, samples)
            if isinstance(mechanism, Bits)
            else self._output_rates(mechanism, samples)
        )
        return [self._epsilon(samples), rates, self._repeats(min(samples, _PAIR_REPORTS))]

    def _charged_stage(self) -> Mechanism:
        """For a memoised value, the permanent response as an observer of endless reports would see it."""
        mechanism = self._release.mechanism
        return mechanism.model_copy(update={"p": 0, "q": CHANCE_SIDES}) if self._release.memoised else mechanism

    def _reports(
        self, mechanism: Mechanism, answers: NDArray[np.int64]
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.uint8]]]:
        """In chunks, the answers and their reports, each under a fresh key."""
        for chunk in np.array_split(answers, 1 + len(answers) * mechanism.report_size * 8 // _CHUNK_BITS):
            yield chunk, encode(mechanism, questions(chunk, new_keys(len(chunk), self._rng)), self._encoders)

    def _epsilon(self, samples: int) -> Finding:
        """How much likelier the most telling event is under one answer than under another."""
        mechanism = self._charged_stage()
        first, last = self._answers[0], self._answers[-2]
        if self._release.hashed:  # Two answers that share a Bloom bit tell less.
            candidates = combinations_with_replacement(self._answers[:-1][:30], 2)
            first, last = max(candidates, key=lambda pair: max(map(len, _differences(mechanism, *pair))))
        pairs = [(NO_DATA, first), (last, NO_DATA)] + ([(first, last)] if first != last else [])
        # The pairs share each answer's reports. Their chances of a false alarm add up no worse for that.
        hits: Counter[tuple[tuple[int, int], int]] = Counter()
        for answer in dict.fromkeys([NO_DATA, first, last]):
            for _, reports in self._reports(mechanism, np.full(samples, answer)):
                hits.update({(pair, answer): _telling(mechanism, reports, *pair) for pair in pairs if answer in pair})
        intervals = []
        for pair in pairs:
            low, high = limits([hits[pair, answer] for answer in pair], samples, FALSE_ALARM / (2 * len(pairs)))
            intervals.append((_log_ratio(low[0], high[1]), _log_ratio(high[0], low[1])))
        least, most = (max(0.0, *ends) for ends in zip(*intervals, strict=True))
        evidence = f"measured {least:.3f} to {most:.3f}, from {samples:,} reports of each answer"
        return Finding(
            self._name, f"ε is at most {format_epsilon(mechanism.charge)}", least <= mechanism.charge / MICRO, evidence
        )

    def _output_rates(self, mechanism: Window, samples: int) -> Finding:
        each = -(-samples // len(self._answers))
        stated = counting.channel(mechanism)
        counts = np.zeros(stated.size, np.int64)
        strays = 0
        for answers, reports in self._reports(mechanism, np.tile(self._answers, each)):
            outputs = reports.view("<u2").ravel()
            strays += int(np.count_nonzero(outputs >= mechanism.outputs))
            rows = np.where(answers == NO_DATA, mechanism.levels, answers // LEVEL)
            counts += np.bincount(rows * mechanism.outputs + outputs % mechanism.outputs, minlength=stated.size)
        table, total = counts.reshape(stated.shape), each * len(stated)
        favoured = stated > (stated.max() + stated.min()) / 2
        # Pooled counts show a small error that is shared by all answers; single cells show a local one.
        misfits = strays + _misfits(table, each, stated) + _misfits(table.sum(0), total, stated.mean(0))
        misfits += _misfits(table[favoured].sum(), total, stated[favoured].sum() / len(stated))
        return self._rates_finding(misfits, total)

    def _bit_rates(self, mechanism: Bits, samples: int) -> Finding:
        width = mechanism.levels + 1
        stated = np.array(mechanism.chances, float)
        ones, tries = np.zeros((2, width), np.int64), np.zeros((2, width), np.int64)
        for answers, reports in self._reports(mechanism, np.resize(self._answers, samples)):
            sent, truth = _bits(mechanism, reports), _true_bits(mechanism, reports, answers)
            ones += [np.count_nonzero(sent & ~truth, 0), np.count_nonzero(sent & truth, 0)]
            tries += [np.count_nonzero(~truth, 0), np.count_nonzero(truth, 0)]
        misfits = _misfits(ones, tries, stated[:, None]) + _misfits(ones.sum(1), tries.sum(1), stated)

        # Bits that share their noise would each look right, and together give the answer away.
        _, reports = next(self._reports(mechanism, np.full(min(samples, _PAIR_REPORTS), NO_DATA)))
        sent_numbers = _bits(mechanism, reports).astype(np.float32)
        pairs = np.triu_indices(width, 1)
        together = np.array(mechanism.pair_chances, float)[pairs[1] // mechanism.levels]
        misfits += _misfits((sent_numbers.T @ sent_numbers)[pairs], len(reports), together)
        return self._rates_finding(misfits, samples)

    def _rates_finding(self, misfits: int, samples: int) -> Finding:
        evidence = f"{misfits:,} rates off, in {samples:,} reports"
        return Finding(self._name, "noise has the chances that the decoder assumes", not misfits, evidence)

    def _repeats(self, samples: int) -> Finding:
        """Compare two periods of one donor with two different donors."""
        mechanism, keys = self._charged_stage(), new_keys(samples, self._rng)
        answers = np.full(samples, self._answers[0])
        first, later = (encode(mechanism, questions(answers, keys, period), self._encoders) for period in (0, 1))
        own, others = (int((first == second).all(1).sum()) for second in (later, np.roll(later, 1, 0)))
        evidence = f"{own:,} of {samples:,} repeat; {others:,} match another donor's"
        if self._release.memoised:
            return Finding(self._name, "the permanent response never changes", own == samples, evidence)
        low, high = limits([own, others], samples, FALSE_ALARM / 2)
        return Finding(self._name, "each period has fresh noise", bool(low[0] <= high[1]), evidence)


def _log_ratio(numerator: float, denominator: float) -> float:
    return -math.inf if numerator == 0 else math.inf if denominator == 0 else math.log(numerator / denominator)


def _bits(mechanism: Bits, reports: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.unpackbits(reports, axis=1, count=mechanism.levels + 1, bitorder="little").view(bool)


def _cohorts(mechanism: Bits, reports: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return reports[:, -1] if mechanism.report_size > mechanism.bit_bytes else np.zeros(len(reports), np.uint8)


def _true_bits(mechanism: Bits, reports: NDArray[np.uint8], answers: NDArray[np.int64]) -> NDArray[np.bool_]:
    distinct, which = np.unique(answers, return_inverse=True)
    places = bloom_bits(mechanism, distinct)
    truth = np.zeros((len(reports), mechanism.levels + 1), bool)
    np.put_along_axis(truth, places[which, _cohorts(mechanism, reports) % places.shape[1]], True, axis=1)
    return truth


def _telling(mechanism: Mechanism, reports: NDArray[np.uint8], answer: int, other: int) -> int:
    """How many reports point to `answer` and away from `other` as strongly as any can."""
    if isinstance(mechanism, Window):
        ours, theirs = counting.channel(mechanism)[
            [-1 if each == NO_DATA else each // LEVEL for each in (answer, other)]
        ]
        telling = np.flatnonzero(ours / theirs > 0.999 * (ours / theirs).max())
        return int(np.isin(reports.view("<u2").ravel(), telling).sum())
    assert isinstance(mechanism, Bits)
    differences = _differences(mechanism, answer, other)
    cohorts, most, hits = _cohorts(mechanism, reports), max(map(len, differences)), 0
    for cohort, bits in enumerate(differences):
        members = reports[cohorts == cohort]
        agrees = np.full(len(members), len(bits) == most)
        for bit, is_set in bits.items():
            agrees &= (members[:, bit // 8] >> bit % 8 & 1) == is_set
        hits += int(agrees.sum())
    return hits


def _differences(mechanism: Mechanism, answer: int, other: int) -> list[dict[int, bool]]:
    """By cohort, the bits in which two answers differ, and whether the first sets them."""
    ours, theirs = bloom_bits(mechanism, [answer, other]).tolist()
    return [{bit: bit in mine for bit in set(mine) ^ set(its)} for mine, its in zip(ours, theirs, strict=True)]
