"""A study's tables, handed as data to the library on this computer."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hushcount.base import native, resources
from hushcount.core.lock import Lock
from hushcount.device.codegen import tables


def load_on_host(lock: Lock, models: Path, changed: Mapping[str, str] | None = None) -> tuple[native.Library, Any]:
    """The library, and the lock's `hc_study *`. `changed` is as for `native.library`."""
    files = (file for wiring in tables.wirings(lock).values() for file in wiring.files)
    added = {file.name: file.read_text("utf-8") for file in files if resources.RUNTIME not in file.parents}
    c = native.library(added | dict(changed or {}))
    symbols = tables.symbols(lock)
    settings = {name: measure.settings_on_host(symbols[name], models) for name, measure in lock.measures.items()}
    return c, c.table(tables.study_table(lock, settings))
