"""Turning the device's reports into entries of the outbox, and making new versions of those that have a slot.

Two servers count one report for each slot, so until its pool closes a period can be sent again at no further ε.
"""

from __future__ import annotations

import polars as pl

from hushcount.core import wire
from hushcount.core.device import Report
from hushcount.core.lock import Lock
from hushcount.core.sealing import Pool, slot_of
from hushcount.donor.folder import DonorFolder, Entry, Settings
from hushcount.donor.replay import replay


def correctable(lock: Lock, name: str) -> bool:
    """Not with noise on the device too: servers that work together would see a fresh draw of it in each version."""
    return name in lock.shared and not lock.shared[name].on_device


def entry_of(lock: Lock, settings: Settings, report: Report, today: int, suffix: str = "") -> Entry:
    """`suffix` marks an index, which is outside the budget."""
    name, period, payload = report.measure, report.period, report.payload
    group, keys = (
        settings.group if lock.groups else None,
        settings.server_keys if name + suffix in lock.shared else None,
    )
    if keys:  # The symbol has no noise, so only its shares are kept.
        slot = slot_of(settings.token or "", lock, name, period)
        payload = Pool.of(lock, name, period, group).seal(int.from_bytes(payload, "little"), slot, keys.both)
    assert keys or name + suffix not in lock.shared
    return Entry(
        ends=lock.calendar.end(name, period),
        made=today,
        charge=0 if suffix else lock.releases[name].mechanism.charge,
        state="waiting",
        report=wire.SentReport(
            measure=name + suffix, digest=lock.digests[name], period=period, group=group, report=payload.hex()
        ),
        id=wire.report_id(payload, is_sealed=keys is not None),
        keys=keys.joined if keys else None,
        slot=slot.hex() if keys else None,
        correctable=correctable(lock, name + suffix),
    )


def open_slots(folder: DonorFolder, lock: Lock) -> list[Entry]:
    """The entries that can be made again at no further ε."""
    settings, holdings = folder.settings, folder.holdings

    def is_free(entry: Entry) -> bool:
        """A helper knows a slot again only by its tag, and only while it has the key that it had."""
        assert settings.server_keys is not None
        slot = slot_of(settings.token or "", lock, entry.report.measure, entry.report.period).hex()
        same_helper = (entry.keys or "").endswith(settings.server_keys.helper)
        return not entry.posted or (entry.correctable and entry.slot == slot and same_helper and not entry.retired)

    pools = {
        (lock.digests[name], lock.calendar.end(name, period)) for name in lock.shared for period in lock.periods(name)
    }
    pools -= holdings.closed
    return [e for e in folder.outbox(erased=True) if e.pool in pools and e.report.measure in lock.shared and is_free(e)]


def renew(folder: DonorFolder, lock: Lock, table: pl.DataFrame, today: int, *, again: bool) -> None:
    """Make slots afresh from all the readings that are kept, since the device took each day only once.

    With `again`, that is every open slot, and otherwise those that would have to be sent anyway. A version goes out
    whether or not it differs, so the study does not learn which did.
    """
    settings = folder.settings
    if not lock.shared or settings.server_keys is None:
        return
    keys = settings.server_keys.joined

    def is_wanted(entry: Entry) -> bool:
        slot = slot_of(settings.token or "", lock, entry.report.measure, entry.report.period).hex()
        is_stale = entry.keys is not None and (entry.keys, entry.slot) != (keys, slot)
        return again or is_stale or (entry.state == "waiting" and not entry.posted and not table.is_empty())

    if wanted := {(e.report.measure, e.report.period): e.ends for e in open_slots(folder, lock) if is_wanted(e)}:
        reports = replay(folder, lock, table, max(wanted.values())).reports
        folder.replace([entry_of(lock, settings, r, today) for r in reports if (r.measure, r.period) in wanted])
