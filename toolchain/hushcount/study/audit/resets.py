"""Checks of the whole device, run on this computer and reset at every step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.core.device import Budget, Donor, Report
from hushcount.core.hosted import HostedFirmware, blank_memory
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.study.audit.finding import Finding
from hushcount.study.privacy.encoding import NO_DATA, encode, new_keys, questions

_DONORS = 20


def findings(lock: Lock, firmware: HostedFirmware, encoders: native.Library, rng: np.random.Generator) -> list[Finding]:
    reports = changed = unexpected = most_spent = 0
    for key in new_keys(_DONORS, rng):
        counts: Counter[str] = Counter()
        with firmware.boot(blank_memory()) as link:
            for report, resent in _live_through_the_study(lock, Donor(link, lock), key.tobytes()):
                unexpected += report.payload != expected_payload(lock, report, key, NO_DATA, encoders)
                changed += resent != report
                counts[report.measure] += 1
        reports += counts.total()
        paid = ((lock.releases[name], count) for name, count in counts.items())
        most_spent = max(most_spent, sum(r.mechanism.charge * (1 if r.memoised else count) for r, count in paid))

    total, among = lock.epsilon_total_millionths, f"of {reports:,} reports by {_DONORS} donors"
    swayed = sum(_swayed_by_the_clock(lock, firmware, key.tobytes()) for key in new_keys(_DONORS, rng))
    return [
        Finding(
            "device",
            "gaps in the readings change no report's period",
            not swayed,
            f"{swayed} of {_DONORS} donors differed, with half the budget spent",
        ),
        Finding("device", "a report is resent as the same bytes", not changed, f"{changed} {among} changed"),
        Finding(
            "device",
            "a reset never brings old noise back",
            not unexpected,
            f"{unexpected} {among} were not their period's",
        ),
        Finding(
            "device",
            f"no donor spends over ε = {format_epsilon(total)}",
            most_spent <= total,
            f"the most was {format_epsilon(most_spent)}, with the clock turned back after the end",
        ),
    ]


def expected_payload(
    lock: Lock, report: Report, key: NDArray[np.uint32], answer: int, encoders: native.Library
) -> bytes:
    asked = questions([answer], key, report.period)
    asked["measure"] = list(lock.measures).index(report.measure)
    asked["digest"] = int(lock.digests[report.measure][:8], 16)
    return encode(lock.releases[report.measure].mechanism, asked, encoders).tobytes()


def _period_ends(lock: Lock) -> list[int]:
    return sorted({lock.calendar.end(name, period) for name, turns in lock.turns.items() for period in turns.periods})


def _swayed_by_the_clock(lock: Lock, firmware: HostedFirmware, key: bytes) -> bool:
    """Readings move the clock in small steps, and a gap in one jump."""
    reported = []
    for days in _period_ends(lock), _period_ends(lock)[-1:]:
        with firmware.boot(blank_memory()) as link:
            donor = Donor(link, lock)
            donor.enrol(key, Budget(spent=lock.epsilon_total_millionths - lock.schedule.most_spent // 2), (0, 0))
            reported.append({(report.measure, report.period) for day in days for report in due(donor, day)})
    return reported[0] != reported[1]


def due(donor: Donor, day: int) -> Iterator[Report]:
    """Each report is acknowledged when the next is asked for."""
    donor.advance(day)
    while report := donor.next_report():
        yield report
        donor.acknowledge(report)
        donor.advance(day)


def _live_through_the_study(lock: Lock, donor: Donor, key: bytes) -> Iterator[tuple[Report, Report | None]]:
    """Each report, and what the device sends in its place after a reset."""
    for _ in range(2):  # The second time round is a donor who leaves, enrols again and replays the calendar.
        donor.enrol(key, None, (0, 0))
        for end in _period_ends(lock):
            for report in due(donor, end):
                donor.resume()
                yield report, donor.next_report()
            donor.resume()
        donor.leave()
