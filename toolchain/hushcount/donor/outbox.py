"""Passing reports on, to a collector or a file, and following what became of them."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from hushcount.base import outputs
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core import wire
from hushcount.core.client import NotTaken, Rejected, TooLate
from hushcount.donor.folder import DonorFolder, Entry, State
from hushcount.donor.report_file import SCHEMA, read_reports, write_reports
from hushcount.donor.source import Collector

_FATES: dict[State, str] = {
    "late": "did not count, because the study had closed its period",
    "repeated": "did not count, because the study has another report of yours for its period",
    "dropped": "did not count, because the servers could not verify or sum it",
    "doubtful": "may not have counted, because the study has lost track of it",
}


def waiting(folder: DonorFolder) -> list[Entry]:
    """Without any that is sealed to a key that a server has since replaced."""
    keys = folder.settings.server_keys
    return [entry for entry in folder.outbox() if entry.is_waiting and entry.keys in (None, keys and keys.joined)]


def to_file(folder: DonorFolder, path: Path) -> int:
    """Returns how many reports are new in it."""
    if new := waiting(folder):
        check_file(path, pseudonym := folder.settings.pseudonym)
        reports = [entry.report for entry in folder.outbox() if entry.state == "filed" or entry in new]
        rows = [{**each.model_dump(), "donor": pseudonym, "report": bytes.fromhex(each.report)} for each in reports]
        write_reports([pl.DataFrame(rows, SCHEMA)], path, "donor")
        folder.mark(new, "filed", posted=True)
    return len(new)


def check_file(path: Path, pseudonym: int | None) -> None:
    """The file is written anew each time, so it must hold nobody else's reports."""
    outputs.check((path, outputs.REPORTS))
    if (
        path.exists()
        and path.stat().st_size
        and any((frame["donor"] != (pseudonym or 0)).any() for frame in read_reports(path))
    ):
        raise HushcountError(f"{path} holds other donors' reports; give each donor a file of their own")


def to_collector(folder: DonorFolder, collector: Collector, entries: list[Entry]) -> int:
    """Returns how many the study took. Of one that could not count, it is told only that."""
    if not entries:
        return 0
    holdings = folder.holdings
    futile = [entry for entry in entries if _is_futile(entry, holdings)]
    useful = [entry for entry in entries if not _is_futile(entry, holdings)]
    largest = max(len(entry.report.model_dump_json().encode()) for entry in entries)
    at_once = min(wire.MAX_REPORTS, wire.MAX_BATCH_BYTES // largest - 1)
    for first in range(0, len(useful), at_once):
        _send(folder, collector, useful[first : first + at_once])
    for first in range(0, len(futile), at_once):
        some = futile[first : first + at_once]
        _post(folder, collector, [entry.report.model_copy(update={"report": ""}) for entry in some])
        folder.mark(some, "sending")
    reconcile(folder, collector)
    tried = {entry.key for entry in useful}
    return sum(entry.state == "sent" for entry in folder.outbox() if entry.key in tried)


def _is_futile(entry: Entry, holdings: wire.Holdings) -> bool:
    held = holdings.of(*entry.key)
    return entry.pool in holdings.closed or (held is not None and held.id != entry.id and not entry.correctable)


def _post(folder: DonorFolder, collector: Collector, reports: list[wire.SentReport]) -> wire.Receipt:
    settings = folder.settings
    batch = wire.Batch(format=1, study=folder.lock(settings.agreed).name, reports=reports)
    return collector.send(batch, settings.token or "")


def _send(folder: DonorFolder, collector: Collector, entries: list[Entry]) -> None:
    # Once it may have left, a report is never made again with other noise, whatever the study answers.
    folder.mark(entries, "sending", posted=True)
    try:
        if _post(folder, collector, [entry.report for entry in entries]).stored == len(entries):
            folder.mark(entries, "sent")
    except NotTaken as error:
        folder.mark([entry for entry in entries if entry.state == "waiting"], "waiting")
        if not isinstance(error, Rejected):
            raise
        if len(entries) > 1:  # One report that the collector will not have must not hold up the rest.
            for entry in entries:
                _send(folder, collector, [entry])
        elif not isinstance(error, TooLate):
            notice(f"A report stays in the outbox: {error}")


def reconcile(folder: DonorFolder, collector: Collector) -> None:
    """Ask the study what it has. A report that it lacks waits to be sent again."""
    settings = folder.settings
    holdings = collector.holdings(settings.token or "", settings.group)
    folder.keep_holdings(holdings)
    versions, changed = folder.versions, dict[tuple[str, State], list[Entry]]()
    for entry in folder.outbox():
        is_new = entry.state == "waiting" and not entry.posted
        if not is_new and (state := _state(entry, holdings, versions)) != entry.state:
            changed.setdefault((entry.report.measure, state), []).append(entry)
    for (measure, state), entries in changed.items():
        folder.mark(entries, state)
        if state in _FATES:
            count = "A report" if len(entries) == 1 else f"Each of {len(entries)} reports"
            notice(f"{count} of {measure!r} {_FATES[state]}.")


def _state(entry: Entry, holdings: wire.Holdings, versions: set[str]) -> State:
    held, is_closed = holdings.of(*entry.key), entry.pool in holdings.closed
    if held and held.id == entry.id:
        return held.state
    if entry.retired or not entry.report.report:  # The second was erased on leaving.
        return entry.state
    if entry.pool in holdings.recovered and entry.posted:
        return "doubtful"
    if is_closed:
        return "repeated" if held and held.state == "sent" else "late"
    if held and not (entry.correctable and (entry.is_waiting or held.id in versions)):
        return "repeated"
    return "waiting"
