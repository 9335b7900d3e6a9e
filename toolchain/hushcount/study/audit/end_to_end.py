"""Following readings through a device to their estimate."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.core.calendar import day_number
from hushcount.core.columns import MILLI
from hushcount.core.device import MISSING, Donor, HostedFirmware, Report, blank_memory, text_reading
from hushcount.core.kinds.ranking import WEEK
from hushcount.core.lock import Lock
from hushcount.study.audit.noise import FALSE_ALARM, Finding
from hushcount.study.estimate.results import Estimand, Estimate
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, encode, new_keys, questions
from hushcount.study.simulate import study_days
from hushcount.study.typical import STRINGS, invented

PLACES = (0, 0.37, 1)  # in the range
SURE = NormalDist().inv_cdf(1 - FALSE_ALARM / 10)  # standard errors
_MAX_KEYS = 10_000


def expected_payload(
    lock: Lock, report: Report, key: NDArray[np.uint32], answer: int, encoders: native.Library
) -> bytes:
    asked = questions([answer], key, report.period)
    asked["measure"] = list(lock.measures).index(report.measure)
    asked["digest"] = int(lock.digests[report.measure][:8], 16)
    return encode(lock.releases[report.measure].mechanism, asked, encoders).tobytes()


def due(donor: Donor, day: int) -> Iterator[Report]:
    """Each report is acknowledged when the next is asked for."""
    donor.advance(day)
    while report := donor.next_report():
        yield report
        donor.acknowledge(report)
        donor.advance(day)


class EndToEnd:
    """The device must encode what the decoder takes it to."""

    def __init__(
        self, lock: Lock, name: str, firmware: HostedFirmware, encoders: native.Library, rng: np.random.Generator
    ) -> None:
        self._lock, self._name, self._measure, self._release = lock, name, lock.measures[name], lock.releases[name]
        self._firmware, self._encoders, self._rng = firmware, encoders, rng
        self._wearers = invented(self._measure)
        self._estimand = Estimand(lock, name, list(STRINGS) if self._measure.reads_text else ())

    def findings(self, samples: int) -> list[Finding]:
        promise = "readings are estimated as what they are"
        turn = self._find_turn()
        if self._estimand.undecodable or turn is None:
            return [Finding(self._name, promise, False, self._estimand.undecodable or "no donor ever reports it")]
        key, period = turn
        faults = []
        for place in PLACES:
            value, report = self._live(key, period, place)
            answer = self._answer(value)
            answers = (answer if answer == NO_DATA else answer + offset for offset in self._bands())
            if report.payload not in (expected_payload(self._lock, report, key, a, self._encoders) for a in answers):
                faults.append(f"{place:.0%} up the range is encoded as another value")
            elif value != MISSING and not self._is_recovered(value, answer, samples):
                faults.append(f"{place:.0%} up the range is estimated as another value")
        evidence = "; ".join(faults) or f"both ends and the middle, from a device's rows and {samples:,} reports each"
        return [Finding(self._name, promise, not faults, evidence)]

    def _bands(self) -> range:
        """Where the answers of each start."""
        shared, levels = self._release.shared, self._release.answer_levels * LEVEL
        return range(0, shared.bands * levels, levels) if shared else range(1)

    def _find_turn(self) -> tuple[NDArray[np.uint32], int] | None:
        """A key, and the last period that it reports."""
        for key in new_keys(_MAX_KEYS if self._lock.turns[self._name].rate else 0, self._rng):
            with self._firmware.boot(blank_memory()) as link:
                donor = Donor(link, self._lock)
                donor.enrol(key.tobytes(), None, (0, 0))
                if reports := self._reports(donor, self._lock.periods(self._name)[-1]):
                    return key, reports[-1].period
        return None

    def _reports(self, donor: Donor, period: int) -> list[Report]:
        return [r for r in due(donor, self._lock.calendar.end(self._name, period)) if r.measure == self._name]

    def _live(self, key: NDArray[np.uint32], period: int, place: float) -> tuple[int, Report]:
        """Wear a device to the end of a period. Returns the value that it should report, and the report."""
        lock, traits, release = self._lock, self._measure.traits, self._release
        start, end = study_days(lock).start, lock.calendar.end(self._name, period)
        values = []
        with self._firmware.boot(blank_memory()) as link:
            donor = Donor(link, lock)
            fixed = self._rows(self._wearers.probe(place, 0)[0])[0].tolist()
            donor.enrol(key.tobytes(), None, self._measure.peer or (0, 0), fixed)
            # The first days make any baseline, and the last ones are enough for a week and for `min_days`.
            last = range(max(start, end - release.min_days - WEEK), end)
            for day in sorted({*range(start, start + release.min_days), *last}):
                given, value = self._wearers.probe(place, day - start)
                list(due(donor, day))
                donor.add_readings(np.column_stack([self._wearers.minutes, self._rows(given)]).tolist())
                donor.advance(day + 1)
                if (outcome := donor.outcome(self._name)).day and not outcome.reason:
                    value = MILLI * (outcome.alert if traits.value == "flag" else outcome.value)
                if value is not None and day >= day_number(lock.calendar.start(self._name, period)):
                    values.append(value)
            report = self._reports(donor, period)[-1]
        return values[-1] if len(values) >= release.min_days else MISSING, report

    def _rows(self, value: int) -> NDArray[np.int32]:
        """The same for every day of that value."""
        readings = self._wearers.readings(np.array([[value]], np.int32), np.random.default_rng(0))
        rows = np.full((readings[0].size, len(self._lock.columns)), MISSING, np.int32)
        for column, own in zip(self._measure.columns, readings, strict=True):
            rows[:, self._lock.columns.index(column)] = own.ravel()
        return rows

    def _answer(self, value: int) -> int:
        """Worked out here, and not by the device's code, which is what is being checked."""
        scale = self._release.scale
        if value == MISSING or scale is None:
            return NO_DATA if value == MISSING else value
        above = min(max(value, scale.low), scale.high) - scale.low
        exact = above * scale.steps * LEVEL // max(scale.high - scale.low, 1)
        if scale.rounding == "random":
            return exact
        return min((exact + LEVEL // 2 * (scale.rounding == "nearest")) // LEVEL, scale.levels - 1) * LEVEL

    def _is_recovered(self, value: int, answer: int, samples: int) -> bool:
        """Whether that many donors with this value are estimated to have it, as far as the noise can tell."""
        mechanism, scale = self._release.mechanism, self._release.scale
        reports = encode(mechanism, questions(np.full(samples, answer), new_keys(samples, self._rng)), self._encoders)
        if shared := self._release.shared:
            sums = shared.sums_of(counting.aggregate(shared, reports).tolist())
            reports = np.frombuffer(shared.stored(samples, sums), np.uint8)[None]
        estimate = Estimate(self._estimand, 0, None, counting.count(mechanism, reports)[0].astype(np.float64))
        if scale is None:
            shares = estimate.unbiased_shares
            found, truth, rounding = shares[list(map(text_reading, STRINGS)).index(value)] if shares else None, 1.0, 0.0
        else:
            found, truth = estimate.unbiased_mean, min(max(value, scale.low), scale.high) / MILLI
            step = (scale.high - scale.low) / MILLI / max(scale.steps, 1)
            rounding = step / LEVEL if scale.rounding == "random" else step / 2
        # With no interval, ε is too small for these many reports to say anything.
        return found is None or abs(found.value - truth) <= rounding + SURE * found.standard_error + 1e-6
