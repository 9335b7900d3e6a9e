"""What makes a report well formed, and what a file of reports says about itself."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from hushcount.base.outputs import ORIGIN_KEY
from hushcount.core.lock import Lock
from hushcount.donor.report_file import FLOW_KEY, UNCOUNTED_KEY, Uncounted, checked_footer
from hushcount.study.flow import Flow
from hushcount.study.privacy import counting


def period_end(lock: Lock, measure: str, period: int, report: bytes) -> int | None:
    """The day after the period, or None unless a device could have sent these bytes for it."""
    name = lock.measure_of(measure)
    index = lock.indexes.get(name) if name != measure else None
    form = lock.releases[name].mechanism if measure in lock.releases else index
    if form is None or measure in lock.shared or period not in lock.periods(name) or len(report) != form.report_size:
        return None
    return lock.calendar.end(name, period) if counting.is_valid(form, np.frombuffer(report, np.uint8)) else None


def as_binary(reports: NDArray[np.uint8]) -> pl.Series:
    """The `report` column for an array with one report a row."""
    return pl.Series("report", reports).cast(pl.List(pl.UInt8)).cast(pl.Binary)


def origin_of(path: Path) -> str:
    """Where a file's reports came from. Other tools drop that, and the format's version, when they copy it."""
    return checked_footer(path).metadata.get(ORIGIN_KEY, "devices")


def uncounted_in(path: Path) -> list[Uncounted]:
    """What the store that a file was exported from had not counted."""
    return _listed_in(path, UNCOUNTED_KEY, list[Uncounted])


def flow_in(path: Path) -> list[Flow]:
    return _listed_in(path, FLOW_KEY, list[Flow])


def _listed_in(path: Path, key: str, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_json(checked_footer(path).metadata.get(key, "[]"))
    except ValidationError:
        return []
