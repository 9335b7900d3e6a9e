"""Passing reports on, to a collector or a file."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from hushcount.collect.folder import DonorFolder, Entry
from hushcount.collect.source import Collector
from hushcount.errors import HushcountError
from hushcount.reports import wire
from hushcount.reports.format import SCHEMA, read_reports, write_reports


def pass_on(folder: DonorFolder, made_before: int) -> int:
    """Returns how many reports left.

    A collector gets only those that came off the device before the day `made_before`. Feeding the device takes
    longer with more readings, so a report sent straight afterwards would show that in its time of arrival.
    """
    settings, entries = folder.settings, folder.outbox()
    waiting = [entry for entry in entries if not entry.sent]
    if settings.to_file:
        if waiting:
            _write(entries, settings.pseudonym, settings.to_file)
            folder.mark(waiting, "sent")
        return len(waiting)

    due = [entry for entry in waiting if entry.made < made_before]
    for first in range(0, len(due), wire.MOST_REPORTS):
        entries = due[first : first + wire.MOST_REPORTS]
        batch = wire.Batch(format=1, study=folder.lock(settings.agreed).name, reports=[e.report for e in entries])
        folder.mark(entries, "sending")
        Collector(settings.source, settings.ca_file).send(batch, settings.token or "")
        folder.mark(entries, "sent")
    return len(due)


def check_file(path: Path, pseudonym: int | None) -> None:
    """The file is written anew each time, so it must hold nobody else's reports."""
    if path.exists() and any((frame["donor"] != (pseudonym or 0)).any() for frame in read_reports(path)):
        raise HushcountError(f"{path} holds other donors' reports; give each donor a file of their own")


def _write(entries: list[Entry], pseudonym: int, path: Path) -> None:
    check_file(path, pseudonym)
    rows = [{**e.report.model_dump(), "donor": pseudonym, "report": bytes.fromhex(e.report.report)} for e in entries]
    write_reports([pl.DataFrame(rows, SCHEMA)], path)
