"""The reports that people's devices would send, made by the devices' own C."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from hushcount.base import outputs
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice, progress
from hushcount.core.lock import Lock
from hushcount.donor.report_file import write_reports
from hushcount.donor.tables.layout import Layout
from hushcount.study import locking as locks
from hushcount.study.schema import Study
from hushcount.study.simulate.fleet import Fleet
from hushcount.study.simulate.people import Population, from_table
from hushcount.study.simulate.servers import Servers
from hushcount.study.simulate.synthetic import invented

USUAL_DONORS = 10_000
MAX_DONORS = 100_000_000


@dataclass(frozen=True)
class Simulated:
    donors: int
    reports: int
    rows_outside: int  # rows of the table that lie outside the study, and were dropped
    synthetic: bool
    implausible_readings: dict[str, int]  # by measure, like the next
    missing_days: dict[str, int]  # days that had readings, and no plausible value


def simulate(
    study: Study,
    table: Path | pl.DataFrame | None,
    output: Path,
    *,
    donors: int | None = None,
    seed: int | None = None,
    layout: Layout | None = None,
    synthetic: bool = False,
) -> Simulated:
    """Write the reports of the people in `table`, or of as many invented `donors`.

    `synthetic` says that the table's people are invented too, which the estimates will then say.
    Whoever knows `seed` can work out every key, so give one only for readings that are not secret.
    """
    _check(study, table, donors)
    outputs.check((output, outputs.SIMULATED_REPORTS), inputs=[table])
    lock = locks.current(study)
    if lock.indexes:
        notice("An anomaly index is no noisy report and is not simulated; `hushcount anomalies` reads the table itself")
    entropy = secrets.randbits(256) if seed is None else seed
    if table is None:
        population = invented(lock, donors or USUAL_DONORS, np.random.default_rng([entropy, 0]))
    else:
        population = from_table(lock, table, layout or study.table)
    # Other people get other pseudonyms and keys from the same seed, so that their files can be pooled.
    names = int.from_bytes(hashlib.sha256(population.names.encode()).digest())
    frames = _frames(lock, study.models, population, np.random.default_rng([entropy, names]), fresh_keys=seed is None)
    synthetic = synthetic or table is None
    servers = Servers(lock, None if seed is None else entropy ^ names)
    write_reports(servers.held(frames), output, "synthetic" if synthetic else "simulated")
    for name, days in population.days.items():
        if days.remark:
            notice(f"{name}: {days.remark}")
    readings = {name: days.implausible_readings for name, days in population.days.items()}
    missing = {name: days.missing for name, days in population.days.items()}
    return Simulated(population.size, servers.reports, population.rows_outside, synthetic, readings, missing)


def _check(study: Study, table: Path | pl.DataFrame | None, donors: int | None) -> None:
    if all(measure.epsilon is None for measure in study.measures.values()):
        raise HushcountError(f"no measure in {study.path} has an `epsilon`, so nothing is reported; add one")
    if table is not None and donors is not None:
        raise HushcountError("each person in the table is one donor; leave out the table or the number of donors")
    if donors is not None and not 1 <= donors <= MAX_DONORS:
        raise HushcountError(f"a synthetic population has from 1 to {MAX_DONORS:,} donors; ask for that many")


def _frames(
    lock: Lock, models: Path, population: Population, random: np.random.Generator, fresh_keys: bool
) -> Iterator[pl.DataFrame]:
    """People are shuffled and then given rising pseudonyms, so neither these nor the rows' order tell who is who."""
    fleet = Fleet(lock, models)
    order = random.permutation(population.size)
    pseudonyms = _pseudonyms(population.size, random)
    at_once = min(fleet.most_donors, population.most_at_once)
    with progress(f"Running {population.size:,} devices", population.size) as advance:
        for first in range(0, population.size, at_once):
            chosen = slice(first, first + at_once)
            yield from fleet.run(population.take(order[chosen]), pseudonyms[chosen], None if fresh_keys else random)
            advance(len(order[chosen]))


def _pseudonyms(count: int, random: np.random.Generator) -> np.ndarray:
    drawn = random.integers((1 << 63) - count, size=count, dtype=np.uint64)
    drawn.sort()
    drawn += np.arange(count, dtype=np.uint64)  # so that no two are alike
    return drawn
