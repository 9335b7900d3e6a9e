"""Ranks and alerts for the days that the device cannot have yet, from the same C on this computer."""

from __future__ import annotations

import polars as pl

from hushcount.device.link.donor import Budget, Donor, Outcome, new_key
from hushcount.device.link.hosted import HostedFirmware, blank_memory
from hushcount.donor.folder import DonorFolder
from hushcount.donor.readings import DAY, by_day
from hushcount.donor.session import advance, outcomes, shown_measures
from hushcount.study.lock import Lock


def preview(
    folder: DonorFolder, lock: Lock, table: pl.DataFrame, first_day: int, today: int
) -> list[tuple[str, Outcome]]:
    """From `first_day` on. All the earlier days are fed too, since an alert depends on the wearer's whole past."""
    if not shown_measures(lock) or table.filter(first_day <= DAY).is_empty():
        return []
    key, seen = new_key(), []
    with HostedFirmware(lock, folder.models).boot(blank_memory()) as link:
        donor = Donor(link, lock)
        for worn in by_day(lock, table, folder.settings.wearer):
            status = donor.enrol(key, Budget(settled=today), worn.wearer)  # settled, so that it makes no report
            status = advance(lock, donor, status, worn.day)
            donor.add_readings(worn.minutes, worn.values)
            advance(lock, donor, status, worn.day + 1)
            seen += outcomes(lock, donor) if worn.day >= first_day else []
    return seen
