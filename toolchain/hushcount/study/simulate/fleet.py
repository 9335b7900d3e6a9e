"""Many devices at once, through `fleet.c`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.lock import Lock
from hushcount.device.codegen.host import load_on_host
from hushcount.study.privacy.encoding import new_keys
from hushcount.study.reports import as_binary
from hushcount.study.simulate.people import People, study_days

_REPORTS_AT_ONCE = 1 << 20


class Fleet:
    def __init__(self, lock: Lock, models: Path) -> None:
        self._lock = lock
        self._c, self._study = load_on_host(lock, models)
        self.most_donors = max(1, _REPORTS_AT_ONCE // sum(turns.periods.stop for turns in lock.turns.values()))

    def run(
        self, people: People, pseudonyms: NDArray[np.uint64], random: np.random.Generator | None
    ) -> Iterator[pl.DataFrame]:
        """Each measure's reports, by period and then in the order of `people`. Keys come from `random`, if given."""
        lock, count = self._lock, len(pseudonyms)
        outboxes = {
            name: (
                np.zeros((lock.turns[name].periods.stop, count), np.uint8),
                np.empty((lock.turns[name].periods.stop * count, release.mechanism.report_size), np.uint8),
            )
            for name, release in lock.releases.items()
        }
        self._run_devices(people, new_keys(count, random), outboxes)
        for name, (sent, reports) in outboxes.items():
            places = np.flatnonzero(sent.view(np.bool_))
            periods, donors = np.divmod(places.astype(np.uint32), count)
            yield pl.select(
                donor=pl.Series(pseudonyms[donors]),
                measure=pl.lit(name),
                digest=pl.lit(lock.digests[name]),
                period=pl.Series(periods),
                group=pl.Series(lock.groups).gather(people.groups[donors]) if lock.groups else None,
                report=as_binary(reports.take(places, axis=0)),
            )

    def _run_devices(
        self, people: People, keys: NDArray[np.uint32], outboxes: dict[str, tuple[NDArray[np.uint8], NDArray[np.uint8]]]
    ) -> None:
        c, count = self._c, len(keys)
        rows = people.rows
        arrays = keys, people.first_rows, people.end_rows, people.wearers, rows.days, rows.minutes, rows.values
        donors = C.new("fleet_donors", arrays)
        boxes = C.new("fleet_outbox[]", [outboxes.get(name, ()) for name in self._lock.measures])
        last_day = study_days(self._lock).stop

        def run_part(part: tuple[int, int]) -> int:
            return c.fleet_run(self._study, donors, *part, count, last_day, boxes)

        cores = os.cpu_count() or 1
        with ThreadPoolExecutor(cores) as pool:
            status = max(pool.map(run_part, pairwise(count * core // cores for core in range(cores + 1))))
        if status:
            raise HushcountError(f"a simulated device answered {C.name_of('hc_status', status)}")
