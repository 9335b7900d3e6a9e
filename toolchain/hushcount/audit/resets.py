"""Checks of the whole device, run on this computer and reset at every step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from hushcount import native
from hushcount.audit.finding import Finding
from hushcount.device.donor import Donor, Report
from hushcount.device.hosted import HostedFirmware, blank_memory
from hushcount.lock import Lock
from hushcount.privacy.encoding import NO_DATA, encode, new_keys, questions
from hushcount.privacy.mechanisms import format_epsilon
from hushcount.units import day_number

_DONORS = 20


def findings(
    lock: Lock, firmware: HostedFirmware, encoders: native.Library, rng: np.random.Generator | None
) -> list[Finding]:
    reports = changed = unexpected = most_spent = 0
    for key in new_keys(_DONORS, rng):
        counts: Counter[str] = Counter()
        with firmware.boot(blank_memory()) as link:
            for report, resent in _live_through_the_study(lock, Donor(link, lock), key.tobytes()):
                asked = questions([NO_DATA], key, report.period)
                asked["measure"] = list(lock.measures).index(report.measure)
                asked["digest"] = int(lock.digests[report.measure][:8], 16)
                unexpected += (
                    report.payload != encode(lock.releases[report.measure].mechanism, asked, encoders).tobytes()
                )
                changed += resent != report
                counts[report.measure] += 1
        reports += counts.total()
        paid = ((lock.releases[name], count) for name, count in counts.items())
        most_spent = max(most_spent, sum(r.mechanism.charge * (1 if r.memoised else count) for r, count in paid))

    total, among = lock.epsilon_total_millionths, f"of {reports:,} reports by {_DONORS} donors"
    return [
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


def _live_through_the_study(lock: Lock, donor: Donor, key: bytes) -> Iterator[tuple[Report, Report | None]]:
    """Each report, and what the device sends in its place after a reset."""
    assert lock.start is not None and lock.days is not None
    ends = {
        r.every_days * (period + 1) for name, r in lock.releases.items() for period in range(lock.turns[name].periods)
    }
    for _ in range(2):  # The second time round is a donor who leaves, enrols again and replays the calendar.
        donor.enrol(key, None, (0, 0))
        for end in sorted(ends):
            while True:
                donor.advance(day_number(lock.start) + end)
                if (report := donor.next_report()) is None:
                    break
                donor.resume()
                yield report, donor.next_report()
                donor.acknowledge(report)
            donor.resume()
        donor.leave()
