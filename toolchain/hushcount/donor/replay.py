"""All the kept readings through a new device on this computer, which runs the same C as the donor's own.

That gives ranks and alerts for the days that the real one cannot have yet, and reports from corrected readings.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl

from hushcount.core.device import Budget, Donor, Outcome, Report, Status, new_key
from hushcount.core.hosted import blank_memory
from hushcount.core.lock import Lock
from hushcount.core.units import day_number
from hushcount.donor.devices import advance, hosted, outcomes
from hushcount.donor.folder import DonorFolder
from hushcount.donor.readings import DAY, by_day, wearer_codes


@dataclass
class Replayed:
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)  # Nothing has been charged for them.


def replay(folder: DonorFolder, lock: Lock, table: pl.DataFrame, until: int) -> Replayed:
    """Of the days before `until`."""
    settings, key, found = folder.settings, new_key(), Replayed()
    with hosted(folder, lock).boot(blank_memory()) as link:
        donor = Donor(link, lock)

        def take_reports(_: Status) -> None:
            while report := donor.next_report():
                found.reports.append(report)
                donor.acknowledge(report)

        wearer = wearer_codes(pl.DataFrame({"person": [""]}), settings.wearer)[0].tolist()
        status = donor.enrol(key, Budget(), wearer, phase=settings.turns_phase)
        for worn in by_day(lock, table.filter(until > DAY), settings.wearer):
            status = advance(lock, donor, status, worn.day, take_reports)
            status = donor.enrol(key, Budget(), worn.wearer)
            donor.add_readings(worn.minutes, worn.values)
            status = advance(lock, donor, status, worn.day + 1, take_reports)
            found.outcomes += outcomes(lock, donor)
        if lock.end:
            take_reports(advance(lock, donor, status, max(status.day, min(until, day_number(lock.end))), take_reports))
    return found


def preview(
    folder: DonorFolder, lock: Lock, table: pl.DataFrame, first_day: int, today: int
) -> list[tuple[str, Outcome]]:
    """From `first_day` on. All the earlier days are fed too, since an alert depends on the wearer's whole past."""
    if not any(m.traits.outcome_text for m in lock.measures.values()) or table.filter(first_day <= DAY).is_empty():
        return []
    return [(name, seen) for name, seen in replay(folder, lock, table, today).outcomes if seen.day >= first_day]
