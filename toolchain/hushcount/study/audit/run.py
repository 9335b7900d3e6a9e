"""Checking the privacy promises of a lock against the code that ships."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np

from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.models import stored_in
from hushcount.base.notices import progress
from hushcount.core.device import Budget, Donor, HostedFirmware, Report, blank_memory
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.privacy.release import Release, Scale
from hushcount.study.audit.end_to_end import EndToEnd, due, expected_payload
from hushcount.study.audit.noise import Finding, NoiseAudit
from hushcount.study.audit.sums import SumsAudit
from hushcount.study.privacy.encoding import NO_DATA, new_keys

_AT_ONCE = 6
_DONORS = 20


def audit(
    lock: Lock,
    models: Path,
    images: Path | None = None,
    *,
    samples: int = 500_000,
    seed: int | None = None,
    sources: Mapping[str, str] | None = None,
) -> list[Finding]:
    """With a folder for their `images`, the boards are checked too.

    `sources` replace runtime files of the same name in the checks that run on this computer.
    """
    if not lock.releases:
        return []
    rng = np.random.default_rng(seed)  # These keys guard nothing, so they need not come from the system.
    # The boards and the servers mostly wait, for other programs and for the disk, so they run beside the rest.
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(_AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)  # After an error or Ctrl-C, no further check is begun.
        on_boards = []
        if images:
            from hushcount.study.audit import boards  # The emulators take long to load.

            on_boards = boards.start(lock, models, images, pool)
        on_servers = {name: pool.submit(_check_servers, lock, name) for name in lock.shared}
        with progress("Auditing", len(lock.releases) + 1 + len(on_servers) + len(on_boards)) as advance:
            for started in (*on_boards, *on_servers.values()):
                started.add_done_callback(lambda _: advance(1))
            encoders = native.library(sources)
            firmware, by_measure = HostedFirmware(lock, stored_in(models), sources), {}
            for name, release in lock.releases.items():
                on_device = _on_device(release)
                noise = NoiseAudit(name, on_device, encoders, rng).findings(samples) if on_device else []
                audited = SumsAudit if release.sums else EndToEnd
                by_measure[name] = noise + audited(lock, name, firmware, encoders, rng).findings(samples // 5)
                advance(1)
            of_device = _resets(lock, firmware, encoders, rng)
            advance(1)
            for name, started in on_servers.items():
                by_measure[name][:0] = started.result()
            of_boards = [finding for started in on_boards for finding in started.result()]
    if images and not of_boards:
        raise HushcountError("the study fits none of the boards; make it smaller, or audit it with --no-boards")
    return [*chain.from_iterable(by_measure.values()), *of_device, *of_boards]


def _check_servers(lock: Lock, name: str) -> list[Finding]:
    from hushcount.study.audit import servers  # The web framework takes long to load.

    return servers.findings(lock, name)


def _on_device(release: Release) -> Release | None:
    """The noise that the device itself adds."""
    if release.shared is None:
        return release
    if (light := release.shared.on_device) is None:
        return None
    return Release(every_days=1, scale=Scale.of_bins((1, light.levels), None), mechanism=light)


def _resets(lock: Lock, firmware: HostedFirmware, encoders: native.Library, rng: np.random.Generator) -> list[Finding]:
    """Of the whole device, run on this computer and reset at every step."""
    reports = changed = unexpected = most_spent = 0
    for key in new_keys(_DONORS, rng):
        counts: Counter[str] = Counter()
        with firmware.boot(blank_memory()) as link:
            for report, resent in _live_through_the_study(lock, Donor(link, lock), key.tobytes()):
                if not lock.releases[report.measure].sums:  # Those have no noise of the device's.
                    unexpected += report.payload != expected_payload(lock, report, key, NO_DATA, encoders)
                changed += resent != report
                counts[report.measure] += 1
        reports += counts.total()
        paid = ((lock.releases[name], count) for name, count in counts.items())
        most_spent = max(most_spent, sum(r.mechanism.charge * (1 if r.memoised else count) for r, count in paid))

    total, among = lock.epsilon_total_millionths, f"of {reports:,} reports by {_DONORS} donors"
    stale, has_noise = f"{unexpected} {among} were not their period's", not all(r.sums for r in lock.releases.values())
    swayed = sum(_swayed_by_the_clock(lock, firmware, key.tobytes()) for key in new_keys(_DONORS, rng))
    return [
        Finding(
            "device",
            "gaps in the readings change no report's period",
            not swayed,
            f"{swayed} of {_DONORS} donors differed, with half the budget spent",
        ),
        Finding("device", "a report is resent as the same bytes", not changed, f"{changed} {among} changed"),
        *[Finding("device", "a reset never brings old noise back", not unexpected, stale)] * has_noise,
        Finding(
            "device",
            f"no donor spends over ε = {format_epsilon(total)}",
            most_spent <= total,
            f"the most was {format_epsilon(most_spent)}, with the clock turned back after the end",
        ),
    ]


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
