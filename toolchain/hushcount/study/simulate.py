"""The reports that people's devices would send, made by the devices' own C."""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from random import Random, SystemRandom

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import outputs
from hushcount.base.errors import HushcountError
from hushcount.base.models import stored_in
from hushcount.base.native import C
from hushcount.base.notices import progress
from hushcount.core.calendar import date_of, day_number
from hushcount.core.device import MISSING, load_on_host
from hushcount.core.kinds.anomaly import MINUTES_A_DAY
from hushcount.core.kinds.ranking import SEX_CODES
from hushcount.core.lock import Lock
from hushcount.donor.report_file import SCHEMA, write_reports
from hushcount.donor.tables.layout import Layout
from hushcount.study import locking as locks
from hushcount.study.allocation import Seed
from hushcount.study.flow import Flow, is_trial, primary_measure
from hushcount.study.privacy import laplace
from hushcount.study.privacy.counting import aggregate
from hushcount.study.privacy.encoding import new_keys
from hushcount.study.rank.host import wearers
from hushcount.study.reports import as_binary
from hushcount.study.rows import Rows, count_missing, device_rows, in_parts, positions, read_readings
from hushcount.study.schema import Study
from hushcount.study.tables.read import as_dates
from hushcount.study.typical import Invented, invented

_ROWS_AT_ONCE = 1 << 21
_AGES = (18, 76)
_REPORTS_AT_ONCE = 1 << 20
USUAL_DONORS = 10_000
MAX_DONORS = 100_000_000
_NEVER = 1 << 20  # a day


@dataclass(frozen=True)
class Wearers:
    rows: Rows
    wearers: NDArray[np.uint8]  # rows × (sex, age)
    # For each person:
    first_rows: NDArray[np.int64]
    end_rows: NDArray[np.int64]
    groups: NDArray[np.uint32]  # positions in the lock's list
    days_0: NDArray[np.int32]
    left: NDArray[np.int32]  # the day from which they never come again

    def before(self, days: NDArray[np.integer]) -> "Wearers":
        """Without each person's rows from that day on."""
        cut = self.end_rows.copy()
        for at in np.flatnonzero(days < _NEVER):
            cut[at] = self.first_rows[at] + self.rows.days[self.first_rows[at] : cut[at]].searchsorted(days[at])
        return replace(self, end_rows=cut)


@dataclass(frozen=True)
class Population:
    size: int
    take: Callable[[NDArray[np.int64]], Wearers]  # the people with these numbers
    most_at_once: int
    names: str = ""  # all of them, in order
    rows_outside: int = 0
    missing: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # readings and days, by released measure
    is_drawn: bool = False  # Their groups are by lot.


def study_days(lock: Lock) -> range:
    assert lock.start is not None and lock.days is not None  # A lock with a release has them.
    return range(day_number(lock.start), day_number(lock.start) + lock.days)


def from_table(lock: Lock, source: Path | pl.DataFrame, layout: Layout, random: np.random.Generator) -> Population:
    """Everyone in the table is a donor, even if none of their rows lies in the study."""
    name = source if isinstance(source, Path) else "the table"
    sent = [lock.measures[each] for each in lock.releases]
    needed = {key: "its reports depend on sex and age" for each in sent if each.peer for key in each.traits.of_wearer}
    needed |= {"group": "the study has groups"} if lock.groups and not lock.randomisation else {}
    needed |= {"joined": "the study has `enrol_days`, so each person needs their day 0"} if lock.enrol_days else {}
    texts = [key for key in ("group", "joined", "left") if key not in lock.columns]
    texts = [
        key
        for key in texts
        if {"group": lock.groups, "joined": lock.enrol_days}.get(key, lock.enrol_days or is_trial(lock))
    ]
    unreported = set(lock.columns).difference(*(each.columns for each in sent))
    table = read_readings(lock, source, layout, optional=[*needed, *texts, *sorted(unreported)], text=texts)
    for column, reason in needed.items():
        if column not in table.columns:
            raise HushcountError(f"{name} has no `{column}` column, and {reason}; add one")

    names = table["person"].unique().sort()
    table = table.with_columns(positions(table["person"], names))
    table = table.sort("person", "time" if "time" in table.columns else "date", maintain_order=True)
    days = study_days(lock)
    joined, left = (
        _dates(table, key, names, name, layout) if key in texts else np.full(len(names), _NEVER, np.int32)
        for key in ("joined", "left")
    )
    if lock.enrol_days and (late := np.flatnonzero(joined > days.start + lock.most_delay)).size:
        when = (
            "on no day"
            if joined[late[0]] == _NEVER
            else f"after {date_of(days.start + lock.most_delay)}, when enrolment ends"
        )
        raise HushcountError(f"{name} has {names[int(late[0])]!r:.80} join {when}; correct `joined` or `enrol_days`")
    days_0 = joined.clip(days.start) if lock.enrol_days else np.full(len(names), days.start, np.int32)
    is_inside = (table["date"].cast(pl.Int32) - days_0[table["person"].to_numpy()]).is_between(
        0, len(days), closed="left"
    )
    inside = table.filter(is_inside)
    if inside.is_empty():
        raise HushcountError(
            f"the dates in {name} run from {table['date'].min()!s} to {table['date'].max()!s}, and the study from "
            f"{lock.start} to {date_of(days[-1])}, so no row lies in it; change the study's `start` or `days`"
        )
    rows = device_rows(lock, inside)
    row_counts = np.bincount(inside["person"].to_numpy(), minlength=len(names))
    end_rows = row_counts.cumsum()
    first_rows = end_rows - row_counts
    codes = np.ascontiguousarray(wearers(table).compress(is_inside.to_numpy(), axis=0))
    groups, is_drawn = np.zeros(len(names), np.uint32), bool(lock.randomisation) and "group" not in table.columns
    if is_drawn:
        groups[np.lexsort((random.random(len(names)), days_0))] = list(islice(_arms(lock, random), len(names)))
    elif lock.groups:
        groups = _groups(lock, table, names, name)

    def take(chosen: NDArray[np.int64]) -> Wearers:
        return Wearers(rows, codes, first_rows[chosen], end_rows[chosen], groups[chosen], days_0[chosen], left[chosen])

    counted = {each: count_missing(lock, each, rows, inside["person"].to_numpy()) for each in lock.releases}
    return Population(
        len(names), take, len(names), names.str.join("\n").item(), len(table) - len(inside), counted, is_drawn
    )


def _dates(table: pl.DataFrame, column: str, names: pl.Series, source: object, layout: Layout) -> NDArray[np.int32]:
    """Each person's one day in that column."""
    found = np.full(len(names), _NEVER, np.int32)
    if column in table.columns:
        given = table.select("person", column).drop_nulls().unique()
        pairs = given.with_columns(as_dates(given[column], source, layout)).unique()
        for person in pairs.filter(pl.col("person").is_duplicated())["person"].head(1):
            raise HushcountError(f"{source} gives {names[person]!r:.80} several days in `{column}`; give one")
        found[pairs["person"].to_numpy()] = pairs[column].cast(pl.Int32).to_numpy()
    return found


def _arms(lock: Lock, random: np.random.Generator) -> Iterator[int]:
    """From a seed of its own, since the study's would give its real sequence away."""
    return map(lock.groups.index, Seed(format=1, seed=random.bytes(32).hex()).arms(lock.groups))


def _groups(lock: Lock, table: pl.DataFrame, names: pl.Series, source: object) -> NDArray[np.uint32]:
    pairs = table.select("person", "group").drop_nulls().unique()
    written = {}
    for group in pairs["group"].unique().sort():
        if (named := lock.group_named(group)) is None:
            raise HushcountError(
                f"{source} has the group {group!r:.80}, which the study lacks; correct it, or add it to `groups`"
            )
        written[group] = lock.groups.index(named)
    pairs = pairs.with_columns(pl.col("group").replace_strict(written, return_dtype=pl.UInt32)).unique().sort("person")
    groups_given = np.bincount(pairs["person"].to_numpy(), minlength=len(names))
    for person in np.flatnonzero(groups_given != 1)[:1]:
        problem = "several groups" if groups_given[person] else "no group"
        raise HushcountError(f"{source} gives {names[int(person)]!r:.80} {problem}; a donor chooses exactly one")
    return pairs["group"].to_numpy()


def synthetic_population(lock: Lock, size: int, random: np.random.Generator) -> Population:
    """Everyone wears their device throughout. Readings are made as they are needed, so any number of people fit."""
    # Curves come last, so that no other measure of the same column spoils them.
    kinds = sorted((invented(m) for m in lock.measures.values() if m.release), key=lambda each: len(each.minutes))
    moments = [_moments(lock, kind) for kind in kinds]
    timetable = np.unique(np.concatenate(moments, axis=None))
    days, minutes = np.divmod(timetable, MINUTES_A_DAY)
    rows_each, arms = len(timetable), _arms(lock, random) if lock.randomisation else None

    def take(chosen: NDArray[np.int64]) -> Wearers:
        count = len(chosen)
        values = np.full((count, rows_each, len(lock.columns)), MISSING, np.int32)
        for kind, its_moments in zip(kinds, moments, strict=True):
            readings = kind.readings(kind.days(count, len(its_moments), random), random)
            places = timetable.searchsorted(its_moments.ravel())
            for column, own in zip(kind.measure.columns, readings, strict=True):
                values[:, places, lock.columns.index(column)] = own.reshape(count, -1)
        rows = Rows(np.tile(days.astype(np.int32), count), np.tile(minutes.astype(np.uint16), count), values)
        first_rows = np.arange(count) * rows_each
        sexes = random.choice([SEX_CODES["F"], SEX_CODES["M"]], count)
        wearers = np.stack([sexes, random.integers(*_AGES, count)], axis=1).astype(np.uint8)
        groups = random.integers(len(lock.groups) or 1, size=count, dtype=np.uint32)
        groups = np.fromiter(arms, np.uint32, count) if arms else groups
        stays = (np.full(count, day, np.int32) for day in (lock.calendar.day_0, _NEVER))
        return Wearers(rows, wearers.repeat(rows_each, axis=0), first_rows, first_rows + rows_each, groups, *stays)

    return Population(size, take, max(1, _ROWS_AT_ONCE // rows_each), is_drawn=bool(arms))


def _moments(lock: Lock, kind: Invented) -> NDArray[np.int64]:
    """When it has readings, as minutes since 1970 with a row for each day."""
    release = kind.measure.release
    daily = release.min_days > 1 or release.window or kind.needs_every_day
    days = np.array(study_days(lock)[:: 1 if daily else release.every_days])
    return days[:, None] * MINUTES_A_DAY + kind.minutes


class Fleet:
    """Many devices at once, through `fleet.c`."""

    def __init__(self, lock: Lock, models: Path) -> None:
        self._lock = lock
        self._c, self._study = load_on_host(lock, stored_in(models))
        self.most_donors = max(1, _REPORTS_AT_ONCE // sum(turns.periods.stop for turns in lock.turns.values()))
        self.people = np.zeros((3, len(lock.groups) or 1))  # by group: who ran, who reported, and who finished

    def run(
        self, people: Wearers, pseudonyms: NDArray[np.uint64], random: np.random.Generator | None
    ) -> Iterator[pl.DataFrame]:
        """Each measure's reports, by period and then in the order of `people`. Keys come from `random`, if given.

        Whoever leaves has sent all that fell due before that day, the last update among it.
        """
        lock, count, keys = self._lock, len(pseudonyms), new_keys(len(pseudonyms), random)
        ran, reported = {}, np.zeros(count, bool)
        for name in lock.releases:
            own = lock.periods_of[name]
            due = np.array([0, *(day for period in own.reported for day in own.report_days(period))])
            visits = due[(due.searchsorted(people.left - people.days_0) - 1).clip(0)]  # from day 0, or 0 for none
            # A final report has no later days in any case, so only an update needs its own run.
            cuts = np.where((visits < due[-1]) & bool(own.update_days), people.days_0 + visits, _NEVER)
            if (key := cuts.tobytes()) not in ran:
                ran[key] = self._outboxes(people.before(cuts), keys)
            sent, reports = ran[key][name]
            sent = sent.view(np.bool_) & (
                np.array([own.start(period) for period in range(len(sent))])[:, None] < visits
            )
            reported |= sent.any(axis=0)
            if name == primary_measure(lock):
                finished = sent[-1] & (visits == due[-1])
            places = np.flatnonzero(sent)
            periods, donors = np.divmod(places.astype(np.uint32), count)
            yield pl.select(
                donor=pl.Series(pseudonyms[donors]),
                measure=pl.lit(name),
                digest=pl.lit(lock.digests[name]),
                period=pl.Series(periods),
                group=pl.Series(lock.groups).gather(people.groups[donors]) if lock.groups else None,
                report=as_binary(reports.take(places, axis=0)),
            )
        self.people += [np.bincount(people.groups, each, self.people.shape[1]) for each in (None, reported, finished)]

    def _outboxes(self, people: Wearers, keys: NDArray[np.uint32]) -> Mapping[str, tuple[NDArray[np.uint8], ...]]:
        lock, count, rows = self._lock, len(keys), people.rows
        outboxes = {
            name: (
                np.zeros((lock.turns[name].periods.stop, count), np.uint8),
                np.empty((lock.turns[name].periods.stop * count, release.mechanism.report_size), np.uint8),
            )
            for name, release in lock.releases.items()
        }
        of_rows = people.wearers, rows.days, rows.minutes, rows.values
        fleet = C.new("fleet_donors", (keys, people.days_0, people.first_rows, people.end_rows, *of_rows))
        boxes = C.new("fleet_outbox[]", [outboxes.get(name, ()) for name in lock.measures])
        if status := max(in_parts(lambda *part: self._c.fleet_run(self._study, fleet, *part, count, boxes), count)):
            raise HushcountError(f"a simulated device answered {C.name_of('hc_status', status)}")
        return outboxes


class Servers:
    """Both servers of a study with a helper. Shares always add up to the plain sums, so none are made."""

    def __init__(self, lock: Lock, seed: int | None) -> None:
        self._lock, self._random = lock, SystemRandom() if seed is None else Random(seed)
        self.reports = 0  # that devices sent

    def held(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """What the study ends up with. Each frame has one measure. No report without noise is passed on."""
        pools: dict[tuple[str, int, str | None], NDArray[np.int64]] = {}  # the reports, and then their aggregate
        for frame in frames:
            self.reports += len(frame)
            if frame.is_empty() or not (mechanism := self._lock.releases[name := frame["measure"][0]].shared):
                yield frame
                continue
            frame = frame.with_columns(frame["report"].bin.reinterpret(dtype=pl.Array(pl.UInt8, mechanism.report_size)))
            for (period, group), own in frame.group_by("period", "group"):
                totals = np.append(len(own), aggregate(mechanism, own["report"].to_numpy()))
                pools[name, period, group] = pools.get((name, period, group), 0) + totals
        rows = []
        for (name, period, group), totals in sorted(pools.items()):
            mechanism, random = self._lock.shared[name], self._random
            leaders = laplace.with_noise(mechanism, mechanism.sums_of(totals[1:].tolist()), random)
            stored = mechanism.stored(int(totals[0]), laplace.with_noise(mechanism, leaders, random))
            rows.append((random.getrandbits(63), name, self._lock.digests[name], period, group, stored))
        if rows:
            yield pl.DataFrame(rows, SCHEMA, orient="row")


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
    if all(measure.epsilon is None for measure in study.measures.values()):
        raise HushcountError(f"no measure in {study.path} has an `epsilon`, so nothing is reported; add one")
    if table is not None and donors is not None:
        raise HushcountError("each person in the table is one donor; leave out the table or the number of donors")
    if donors is not None and not 1 <= donors <= MAX_DONORS:
        raise HushcountError(f"a synthetic population has from 1 to {MAX_DONORS:,} donors; ask for that many")
    outputs.check((output, outputs.SIMULATED_REPORTS), inputs=[table])
    lock = locks.current(study)
    entropy = secrets.randbits(256) if seed is None else seed
    if table is None:
        population = synthetic_population(lock, donors or USUAL_DONORS, np.random.default_rng([entropy, 0]))
    else:
        population = from_table(lock, table, layout or study.table, np.random.default_rng([entropy, 1]))
    # Other people get other pseudonyms and keys from the same seed, so that their files can be pooled.
    names = int.from_bytes(hashlib.sha256(population.names.encode()).digest())
    fleet, flow = Fleet(lock, study.models), list[Flow]()

    def frames() -> Iterator[pl.DataFrame]:
        yield from _frames(fleet, population, np.random.default_rng([entropy, names]), fresh_keys=seed is None)
        for group, (size, reported, finished) in zip(
            lock.groups * is_trial(lock), fleet.people.T.astype(int).tolist(), strict=False
        ):
            drawn = size * population.is_drawn
            flow.append(
                Flow(group=group, invited=size, consented=size, randomised=drawn, reported=reported, finished=finished)
            )

    synthetic = synthetic or table is None
    servers = Servers(lock, None if seed is None else entropy ^ names)
    write_reports(servers.held(frames()), output, "synthetic" if synthetic else "simulated", flow=flow)
    readings, missing = ({name: counts[at] for name, counts in population.missing.items()} for at in (0, 1))
    return Simulated(population.size, servers.reports, population.rows_outside, synthetic, readings, missing)


def _frames(
    fleet: Fleet, population: Population, random: np.random.Generator, fresh_keys: bool
) -> Iterator[pl.DataFrame]:
    """Wearers are shuffled and then given rising pseudonyms, so neither these nor the rows' order tell who is who."""
    order = random.permutation(population.size)
    pseudonyms = random.integers((1 << 63) - population.size, size=population.size, dtype=np.uint64)
    pseudonyms.sort()
    pseudonyms += np.arange(population.size, dtype=np.uint64)  # so that no two are alike
    at_once = min(fleet.most_donors, population.most_at_once)
    with progress(f"Running {population.size:,} devices", population.size) as advance:
        for first in range(0, population.size, at_once):
            chosen = slice(first, first + at_once)
            yield from fleet.run(population.take(order[chosen]), pseudonyms[chosen], None if fresh_keys else random)
            advance(len(order[chosen]))
