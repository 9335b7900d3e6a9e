"""Checks of a report of sums: its sensitivity, and that it holds what its formulas say, worked out here in floats."""

import numpy as np
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.core.columns import MILLI
from hushcount.core.device import MISSING, Donor, blank_memory
from hushcount.core.kinds.ranking import SEX_CODES
from hushcount.core.kinds.sums import LockedSums
from hushcount.core.privacy.shared import NORM, Sums
from hushcount.study.audit.end_to_end import PLACES, SURE, EndToEnd, due
from hushcount.study.audit.noise import Finding
from hushcount.study.estimate.ratio import Floats
from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import blocks

_WILD = [np.nan, 0, *(side * size for side in (-1, 1) for size in (1e-4, 0.5, 1, 1.0001, 2, 31.9, 33, 4e4))]


def largest_norm(mechanism: Sums, samples: int, rng: np.random.Generator, library: native.Library | None = None) -> int:
    """Of a block, over ordinary and extreme values, missing ones and bands that do not exist."""
    terms = rng.choice(_WILD, (samples, 1 + mechanism.covariates))
    terms = np.where(rng.random(terms.shape) < 0.5, terms, rng.standard_normal(terms.shape))
    made = blocks(mechanism, terms, rng.integers(-1, mechanism.bands + 1, samples), rng, library)
    return int(np.abs(made.astype(np.int16) - NORM).sum(axis=1).max())


def exact_block(mechanism: Sums, p: float, z: Floats, band: int) -> Floats:
    count, zz = len(z), np.outer(z, z)[np.triu_indices(len(z))]
    at_one_sd = 4 * count / 3 + count * (count + 1) / 6
    most = min(max(7, 0.8 * at_one_sd), 1.2 * at_one_sd)
    w = most / load if (load := 4 * np.abs(z).sum() / 3 + np.abs(zz).sum() / 3) > most else 1
    block, is_banded = np.zeros((mechanism.bands, mechanism.band_size)), mechanism.bands > 1
    block[band] = [w * p, w / 3 if is_banded else w - 1, w * (1 - p * p) / 2, *(w * p * z), *(w * z / 3), *(w * zz / 3)]
    return NORM + block.ravel() * NORM / (1 + most + is_banded / 3)


class SumsAudit(EndToEnd):
    _measure: LockedSums

    def findings(self, samples: int) -> list[Finding]:
        mechanism, turn = self._measure.mechanism, self._find_turn()
        furthest = 2 * largest_norm(mechanism, samples, self._rng, self._encoders)
        evidence = f"two of {samples:,} blocks, extreme ones among them, lie at most {furthest} apart"
        allowed = mechanism.sensitivity // mechanism.outcomes
        faults = (
            [fault for place in PLACES for fault in self._faults(*turn, place, samples)]
            if turn
            else ["no donor ever reports it"]
        )
        sound = f"both ends and the middle, from a device's rows and {samples:,} reports each"
        return [
            Finding(
                self._name, f"one donor moves an outcome's sums by at most {allowed}", furthest <= allowed, evidence
            ),
            Finding(self._name, "readings are estimated as what they are", not faults, "; ".join(faults) or sound),
        ]

    def _faults(self, key: NDArray[np.uint32], period: int, place: float, samples: int) -> list[str]:
        measure, bands, has_baseline = self._measure, self._release.bands, bool(self._release.baseline_days)
        age = max(bands.edges[-1] if bands and not measure.by else 0, 50)
        rules = dict(zip(measure.columns, measure.day_rules, strict=True))
        # The days of the baseline, and those after it.
        first: dict[str, float] = {name: term.high for name, term in measure.named_covariates.items()}
        first |= {"age": age * MILLI, "sex": MILLI} | (
            {measure.columns[-1]: bands.edges[-1]} if measure.by and bands else {}
        )
        later = dict(first)
        for name, term in measure.named_outcomes.items():
            low, high = term.daily.low, term.daily.high
            first[name] = np.clip(1.1 * term.usual or (low + high) / 2, low, high)
            adjustment = term.usual + term.slope * (first[name] - term.usual) / MILLI
            later[name] = adjustment + term.low + place * (term.high - term.low)
        for values in first, later:
            values |= {name: round(np.clip(values[name], rule.low, rule.high)) for name, rule in rules.items()}

        made = np.frombuffer(self._wear(key, period, age, first, later), np.uint8).reshape(len(measure.outcomes), -1)
        z = np.array(
            [
                ((first if has_baseline else later)[name] / MILLI - term.middle) / term.reach
                for name, term in measure.named_covariates.items()
            ]
        ).clip(-32, 32)
        band = (
            sum(edge <= later[measure.columns[-1]] for edge in bands.edges)
            if bands and measure.by
            else measure.mechanism.bands - 1
        )
        faults = []
        for (name, term), block in zip(measure.named_outcomes.items(), made, strict=True):
            value = later[name] - term.usual - term.slope * (first[name] - term.usual) / MILLI
            p = float(np.clip((value / MILLI - term.middle) / term.reach, -1, 1))
            # The device keeps values to a thousandth, and rounds each number up or down.
            if np.abs(block - exact_block(measure.mechanism, p, z, band)).max() > 1.01 + 2 * NORM / MILLI / term.reach:
                faults.append(f"{name} at {place:.0%} up the range is encoded as another value")
            elif not self._is_estimated(name, p, z, band, samples):
                faults.append(f"{name} at {place:.0%} up the range is estimated as another value")
        return faults

    def _wear(
        self, key: NDArray[np.uint32], period: int, age: int, first: dict[str, float], later: dict[str, float]
    ) -> bytes:
        lock, release = self._lock, self._release
        day_0, days = lock.calendar.day_0, lock.calendar.days(self._name, period)
        baseline = range(day_0, day_0 + (release.baseline_days or 0))
        with self._firmware.boot(blank_memory()) as link:
            donor = Donor(link, lock)
            donor.enrol(key.tobytes(), None, (SEX_CODES["M"], age))
            for own, values in (baseline, first), (days, later):
                for day in own[-release.min_days :]:
                    list(due(donor, day))
                    donor.add_readings([[0, *(int(values.get(column, MISSING)) for column in lock.columns)]])
            return self._reports(donor, period)[-1].payload

    def _is_estimated(self, name: str, p: float, z: Floats, band: int, samples: int) -> bool:
        mechanism, term = self._measure.mechanism, self._measure.named_outcomes[name]
        made = blocks(mechanism, np.tile([p, *z], (samples, 1)), band, self._rng, self._encoders)
        sums = np.tile(counting.aggregate(mechanism, made), mechanism.outcomes)
        found = Estimate(
            Estimand(self._lock, self._name, outcome=name), 0, None, np.append([samples, 0.0], sums)
        ).unbiased_mean
        return (
            found is None
            or abs(found.value - term.middle - p * term.reach) <= SURE * found.standard_error + term.reach / 1000
        )
