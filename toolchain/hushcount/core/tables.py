"""The lock as the tables of hc_study.h, for generated source and for the library on this computer alike."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate

from hushcount.base import resources
from hushcount.base.csource import Table, Value
from hushcount.base.native import C
from hushcount.core.calendar import day_number
from hushcount.core.kinds.kind import Locked, Wiring
from hushcount.core.lock import LATEST_START, Lock, fingerprint

_BANDS_BYTES = 140  # with the code that places a wearer


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """For each name a distinct run of lower-case letters, digits and underscores, as like it as can be.

    Users' text reaches the C only through these.
    """
    chosen: dict[str, str] = {}
    for position, name in enumerate(names):
        identifier = "_".join(re.findall("[a-z0-9]+", name.lower()))[:32].strip("_") or "unnamed"
        while identifier in chosen.values():
            identifier += f"_{position}"
        chosen[name] = identifier
    return chosen


def symbols(lock: Lock) -> dict[str, str]:
    """By measure, what its C names start with."""
    return {name: f"study_{identifier}" for name, identifier in identifiers(lock.measures).items()}


def wirings(lock: Lock) -> dict[str, Wiring]:
    return {name: _wiring(lock.measures[name], symbol) for name, symbol in symbols(lock).items()}


def _wiring(measure: Locked, symbol: str) -> Wiring:
    own = measure.wiring(symbol)
    if not (measure.release and measure.release.bands):
        return own
    files = [*own.files, *resources.runtime_files("hc_bands", "hc_rank")]
    return replace(own, files=files, table_bytes=own.table_bytes + _BANDS_BYTES + 4 * len(measure.release.bands.edges))


def name_hash(lock: Lock) -> int:
    """What the device files the budget under. 0 is kept for a device that has never been enrolled."""
    return int(fingerprint(lock.name)[:8], 16) or 1


def lock_words(lock: Lock) -> list[int]:
    return [int(lock.id[8 * word :][:8], 16) for word in range(C.HC_LOCK_WORDS)]


def state_size(lock: Lock) -> int:
    """Of the record that the device stores."""
    return _offsets(lock)[-1] + padding(lock)


def padding(lock: Lock) -> int:
    return -_offsets(lock)[-1] % C.HC_STORAGE_LINE


def block_bytes(lock: Lock) -> int:
    """The smallest block of storage that holds the study's record."""
    return state_size(lock) + C.HC_STORE_OVERHEAD


def _offsets(lock: Lock) -> list[int]:
    """Where each measure's state starts, and where the last ends."""
    sizes = (C.sizeof("hc_progress") + state_words(each) * 4 for each in wirings(lock).values())
    return list(accumulate(sizes, initial=C.sizeof("hc_state")))


def state_words(wiring: Wiring) -> int:
    return -(-wiring.state_bytes // 8) * 2


def study_table(lock: Lock, settings: Mapping[str, Table | None]) -> Table:
    """The hc_study, given each measure's settings."""
    measures = []
    for (name, wiring), offset in zip(wirings(lock).items(), _offsets(lock), strict=False):
        symbol = symbols(lock)[name]
        places = [lock.columns.index(column) for column in lock.measures[name].columns]
        measure: Value = {
            "add_row": wiring.add_row,
            "end_day": wiring.end_day,
            "settings": settings[name],
            "columns": Table("uint8_t", f"{symbol}_columns", places),
            "release": _release(lock, name, symbol),
            "state_offset": offset,
            "shown_size": wiring.shown_bytes,
        }
        measures.append(measure)
    study: Value = {
        "measures": Table("hc_measure", "measures", measures),
        "name": name_hash(lock),
        "lock": lock_words(lock),
        "epsilon_total": lock.epsilon_total_millionths,
        "start": lock.calendar.day_0,
        "end": lock.calendar.day_0 + lock.days if lock.end and lock.days else day_number(LATEST_START),
        "state_size": state_size(lock),
        "measure_count": len(measures),
        "column_count": len(lock.columns),
        "has_own_days": int(bool(lock.enrol_days)),
    }
    return Table("hc_study", "hc_this_study", study)


def _release(lock: Lock, name: str, symbol: str) -> Table | None:
    release = lock.measures[name].release
    if release is None:
        return None
    mechanism, scale, turns = release.mechanism, release.scale, lock.turns[name]
    ends: dict[str, Value] = {"low": scale.low, "high": scale.high, "steps": scale.steps} if scale else {}
    fields: dict[str, Value] = {
        "encode": mechanism.encoder,
        "mechanism": mechanism.c_fields,
        "scale": ends | {"rounding": f"HC_ROUND_{scale.rounding.upper() if scale else 'NONE'}"},
    }
    if release.sums:
        fields = {
            "vector": Table("hc_vector", f"{symbol}_vector", {"keep": "hc_sums_keep", "encode": mechanism.encoder})
        }
    fields |= {
        "digest": int(lock.digests[name][:8], 16),
        "charge": mechanism.charge,
        "rate": turns.rate,
        "first_slot": turns.first_slot,
        "start": day_number(lock.calendar.start(name, 0)),
        "end": lock.calendar.day_0 + lock.periods_of[name].end_day,
        "every_days": release.every_days,
        "min_days": release.min_days,
        "periods": turns.periods.stop,
        "report_size": mechanism.report_size,
    }
    if release.baseline_days:
        fields["first_period"] = turns.periods.start
        fields["baseline_end"] = lock.calendar.day_0 + release.baseline_days
        fields["min_baseline_days"] = min(release.min_days, release.baseline_days)
    if bands := release.bands:
        own: Value = {
            "place": f"hc_place_by_{bands.by}",
            "edges": Table("int32_t", f"{symbol}_edges", bands.edges),
            "levels": scale.levels if scale else 1,
            "edge_count": len(bands.edges),
        }
        fields["bands"] = Table("hc_bands", f"{symbol}_bands", own)
    return Table("hc_release", f"{symbol}_release", fields)
