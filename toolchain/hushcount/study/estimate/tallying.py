"""Reading reports from files, folders, stores or frames into counters, and leaving out those that must not count."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from hushcount.base.errors import HushcountError
from hushcount.core.lock import INDEX_SUFFIX, Lock
from hushcount.donor.report_file import BATCH_ROWS, Uncounted, conform, read_reports
from hushcount.study.flow import Flow, is_trial
from hushcount.study.privacy import counting
from hushcount.study.privacy.counting import Counts, Reports, partition, pick
from hushcount.study.reports import flow_in, origin_of, uncounted_in
from hushcount.study.servers import store
from hushcount.study.servers.status import trial_flow

Given = Path | str | pl.DataFrame
MAX_PANEL_REPORTS = 1 << 18
_SCRAMBLE = np.uint64(0x9E37_79B9_7F4A_7C15)  # odd, so distinct pseudonyms stay distinct
Reason = Literal[
    "other digest",
    "unknown measure",
    "outside the study",
    "damaged",
    "repeat",
    "several pseudonyms",
    "unprotected index",
]
Slot = tuple[str, int]  # a measure and a period, for which each donor has at most one report
Donors = NDArray[np.uint64]
Flags = NDArray[np.bool_]
_MAX_NAMED = 50
_FILES_AT_ONCE = 256
_IN_FOLDERS = {".parquet", ".pq", ".db", ".sqlite", ".sqlite3"}
_MIN_DONORS_FILES = 2
_SMALL_BYTES, _SMALL_ROWS = 1 << 16, 4096
SEVERAL_PSEUDONYMS = (
    "a donor's file holds one pseudonym, and this holds several. If it is an export or a simulation, keep it out of "
    "the folder of donors' files and name it separately"
)


@dataclass(frozen=True)
class ReportSource:
    name: str
    origin: str
    batches: Callable[[], Iterator[pl.DataFrame]]  # It may be called again.
    path: Path | None = None
    is_store: bool = False
    impersonates: bool = False  # It is taken for one donor's file, yet has several pseudonyms. It must not count.
    whole: pl.DataFrame | None = None  # of a small file, such as a donor's, which is read only once

    def uncounted(self) -> list[Uncounted]:
        """Only a collector knows of any, so a donor's file has no say."""
        if self.path is None or self.origin != "devices" or self.impersonates:
            return []
        return store.uncounted(self.path) if self.is_store else uncounted_in(self.path)

    def flow(self) -> list[Flow]:
        if self.path is None or self.origin == "donor" or self.impersonates:
            return []
        return trial_flow(self.path) if self.is_store else flow_in(self.path)


def open_sources(given: Given | Sequence[Given]) -> list[ReportSource]:
    """Every file is opened here, so that a wrong name is refused before the work starts."""
    items = [given] if isinstance(given, Path | str | pl.DataFrame) else given
    sources: list[ReportSource] = []
    together: defaultdict[object, list[int]] = defaultdict(list)  # a folder's files, or those that `*.parquet` names
    for position, item in enumerate(items, 1):
        if isinstance(item, pl.DataFrame):
            frame = conform(item.lazy(), name := f"frame {position}").collect()
            sources.append(ReportSource(name, "devices", partial(frame.iter_slices, BATCH_ROWS)))
            continue
        named = Path(item)
        for path in _paths(named):
            together[(path.absolute().parent, path.suffix) if path == named else named].append(len(sources))
            sources.append(_file(path))
    for places in together.values():
        for place, impersonates in zip(places, _impersonating([sources[place] for place in places]), strict=True):
            sources[place] = replace(sources[place], impersonates=impersonates)
    return sources


def _impersonating(files: list[ReportSource]) -> list[bool]:
    """A donor can write anything in their own file, but not in the files beside it. So those say what it is."""
    if len(files) <= _MIN_DONORS_FILES:
        return [file.origin == "donor" and _pseudonyms(file) > 1 for file in files]
    counts = [_pseudonyms(file) for file in files]
    several = [count > 1 for count in counts]
    from_donors = counts.count(1) >= max(_MIN_DONORS_FILES, sum(several))
    return [many and (from_donors or file.origin == "donor") for file, many in zip(files, several, strict=True)]


def _pseudonyms(source: ReportSource) -> int:
    """0, 1, or 2 for several."""
    seen = set()
    for batch in source.batches():
        seen |= {batch["donor"].min(), batch["donor"].max()} - {None}
        if len(seen) > 1:
            return 2
    return len(seen)


def _paths(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise HushcountError(f"there are no reports at {path}; name a file or folder from `simulate` or `serve`")
    # A hidden file is one that is still being written.
    found = [file for file in path.rglob("[!.]*") if file.suffix.lower() in _IN_FOLDERS and file.is_file()]
    if not found:
        raise HushcountError(f"{path} holds no .parquet or .db file; name the reports themselves")
    return sorted(found)


def _file(path: Path) -> ReportSource:
    if store.is_store(path):
        return ReportSource(str(path), "devices", lambda: store.batches(path), path, is_store=True)
    source = ReportSource(str(path), origin_of(path), lambda: read_reports(path), path)
    if path.stat().st_size <= _SMALL_BYTES:
        first = next(source.batches(), None)
        if first is not None and len(first) <= _SMALL_ROWS and first.estimated_size() <= _SMALL_BYTES:
            return replace(source, batches=lambda: iter([first]), whole=first)
    return source


class Sample(NamedTuple):
    keys: NDArray[np.uint64]  # scrambled pseudonyms
    periods: NDArray[np.uint16]
    groups: NDArray[np.uint16]
    reports: Reports

    def take(self, rows: NDArray[np.intp]) -> Sample:
        return Sample(*(column.take(rows, axis=0) for column in self))  # type: ignore[arg-type]


@dataclass
class Panel:
    """The reports of a sample of donors, which show how alike one donor's reports are.

    A mean or a change over several periods needs that for its interval. The sample is everyone while they fit, and then
    those whose scrambled pseudonym starts with enough zeros, so it does not depend on the reports' split or order.
    """

    highest: int = (1 << 64) - 1
    parts: list[Sample] = field(default_factory=list)
    size: int = 0

    def add(self, donors: NDArray[np.uint64], period: int, groups: NDArray[np.uint32] | None, reports: Reports) -> None:
        keys = donors * _SCRAMBLE
        chosen = np.flatnonzero(keys <= self.highest)
        own = np.zeros(len(chosen), np.uint16) if groups is None else groups[chosen].astype(np.uint16)
        self._keep(Sample(keys[chosen], np.full(len(chosen), period, np.uint16), own, reports.take(chosen, axis=0)))

    def __add__(self, other: Panel) -> Panel:
        merged = Panel(min(self.highest, other.highest))
        for part in self.parts + other.parts:
            merged._keep(part.take(np.flatnonzero(part.keys <= merged.highest)))
        return merged

    def whole(self) -> Sample:
        return Sample(*map(np.concatenate, zip(*self.parts, strict=True)))

    def _keep(self, part: Sample) -> None:
        if len(part.keys) or not self.parts:
            self.parts.append(part)
        self.size += len(part.keys)
        if self.size > MAX_PANEL_REPORTS:
            whole = self.whole()
            while self.highest and np.count_nonzero(whole.keys <= self.highest) > MAX_PANEL_REPORTS:
                self.highest >>= 1
            chosen = np.flatnonzero(whole.keys <= self.highest)[:MAX_PANEL_REPORTS]  # Only repeats can be more.
            self.parts, self.size = [whole.take(chosen)], len(chosen)


@dataclass(frozen=True)
class LeftOut:
    reason: Reason
    measure: str | None
    digest: str | None  # where that is the reason
    reports: int
    first: str  # the file and row


@dataclass
class Tally:
    """Tallies of separate donors add up, with `+`, to exactly the tally of them all."""

    lock: Lock
    counts: dict[Slot, Counts] = field(default_factory=dict)  # a row for each group, and a last for no group
    panels: dict[str, Panel] = field(default_factory=dict)
    left_out: dict[tuple[Reason, str | None, str | None], LeftOut] = field(default_factory=dict)
    origins: Counter[str] = field(default_factory=Counter)
    donors: Counter[Path] = field(default_factory=Counter)  # that each file gave to its fullest period
    uncounted: Counter[tuple[str, str]] = field(default_factory=Counter)  # by the collector: by measure and reason
    flows: set[tuple[Flow, ...]] = field(default_factory=set)  # A store and its export have the same one.
    stores: set[Path] = field(default_factory=set)
    folder: Path | None = None  # the study's. Earlier locks are there and in the stores

    @property
    def flow(self) -> list[Flow]:
        """Of a trial. Nothing if the sources disagree, since they may tell of the same people or of others."""
        return list(next(iter(self.flows))) if len(self.flows) == 1 else []

    def __add__(self, other: Tally) -> Tally:
        if self.lock.id != other.lock.id:
            raise HushcountError("these tallies were made under different locks; make both under one")
        merged = Tally(
            self.lock,
            origins=self.origins + other.origins,
            donors=self.donors + other.donors,
            uncounted=self.uncounted | other.uncounted,  # A store and its export tell of the same ones.
            flows=self.flows | other.flows,
            stores=self.stores | other.stores,
            folder=self.folder or other.folder,
        )
        for part in (self, other):
            for slot, counts in part.counts.items():
                merged.counts[slot] = merged.counts.get(slot, 0) + counts
            for name, panel in part.panels.items():
                merged.panels[name] = merged.panels.get(name, Panel()) + panel
            for entry in part.left_out.values():
                merged.leave_out(entry)
        return merged

    def leave_out(self, entry: LeftOut) -> None:
        key = (entry.reason, entry.measure, entry.first if entry.reason == "several pseudonyms" else entry.digest)
        if key not in self.left_out and len(self.left_out) >= _MAX_NAMED:
            entry, key = replace(entry, measure=None, digest=None), (entry.reason, None, None)
        earlier = self.left_out.get(key)
        self.left_out[key] = replace(earlier, reports=earlier.reports + entry.reports) if earlier else entry


def tally(lock: Lock, reports: Given | Sequence[Given]) -> Tally:
    """Memory grows by 8 bytes a report, for finding repeats. If there are any, a second reading leaves them out."""
    sources = open_sources(reports)
    seen: defaultdict[Slot, bytearray] = defaultdict(bytearray)

    def remember(slot: Slot, donors: Donors) -> None:
        seen[slot] += donors.data

    result = _Pass(lock, remember).read(sources)
    repeated = {slot: _repeated(np.frombuffer(seen.pop(slot), np.uint64)) for slot in list(seen)}
    if not any(map(len, repeated.values())):
        return result
    known = {slot: (donors, np.zeros(len(donors), bool)) for slot, donors in repeated.items() if len(donors)}
    return _Pass(lock, lambda slot, donors: _repeats(donors, *known[slot]) if slot in known else None).read(sources)


def _repeated(donors: Donors) -> Donors:
    """Those that occur more than once, each once and in order."""
    if (donors[1:] > donors[:-1]).all():
        return donors[:0].copy()
    donors.sort()
    second = donors[1:] == donors[:-1]
    second[1:] &= ~second[:-1]
    return donors[1:][second]


def _repeats(donors: Donors, repeated: Donors, counted: Flags) -> Flags:
    """Which of these rows follow an earlier one of the same donor. `counted` marks those of `repeated` seen so far."""
    order = donors.argsort()  # several times quicker than the stable sort of `np.unique`
    rising = donors[order]
    starts = np.flatnonzero(np.append(True, rising[1:] != rising[:-1]))
    distinct, firsts = rising[starts], np.minimum.reduceat(order, starts)
    places = repeated.searchsorted(distinct).clip(max=len(repeated) - 1)
    known = repeated[places] == distinct
    repeats = np.ones(len(donors), bool)
    repeats[firsts] = known & counted[places]
    counted[places[known]] = True
    return repeats


def _bundles(sources: list[ReportSource]) -> Iterator[list[ReportSource]]:
    """Small files are read together, since each table has a cost of its own, however few its rows."""
    by_sort = groupby(sources, lambda each: (each.origin, each.whole is not None and not each.impersonates))
    for (_, are_small), alike in by_sort:
        listed, size = list(alike), _FILES_AT_ONCE if are_small else 1
        yield from (listed[first : first + size] for first in range(0, len(listed), size))


class _Pass:
    """One pass through the sources."""

    def __init__(self, lock: Lock, find_repeats: Callable[[Slot, Donors], Flags | None]) -> None:
        self._lock, self._find_repeats = lock, find_repeats
        self._tally = Tally(lock)
        # The sources that are being read as one table. Its rows count from 1.
        self._bundle: list[ReportSource] = []
        self._first_rows = np.ones(1, np.int64)
        self._counted: dict[Slot, NDArray[np.int64]] = {}  # for each of them

    def read(self, sources: list[ReportSource]) -> Tally:
        for bundle in _bundles(sources):
            wholes, first, row = [source.whole for source in bundle if source.whole is not None], bundle[0], 1
            self._bundle, self._counted = bundle, {}
            self._first_rows = np.cumsum([1, *map(len, wholes[:-1])])
            if first.impersonates:
                self._leave_out("several pseudonyms", None, None, sum(map(len, first.batches())), row)
                continue
            for batch in [pl.concat(wholes, rechunk=True)] if wholes else first.batches():
                self._read_batch(batch.with_row_index("row", row))
                row += len(batch)
            self._tally.origins[first.origin] += row - 1
            for source, counts in zip(bundle, zip(*self._counted.values(), strict=True), strict=False):
                if source.path and max(counts):
                    self._tally.donors[source.path] += int(max(counts))
            self._tally.uncounted |= Counter({(name, why): count for name, why, count in first.uncounted()})
            self._tally.flows |= {tuple(source.flow()) for source in bundle if is_trial(self._lock)} - {()}
            if first.path and first.is_store:
                self._tally.stores.add(first.path)
        return self._tally

    def _read_batch(self, batch: pl.DataFrame) -> None:
        for name in self._lock.releases:
            ours = batch["measure"].eq_missing(name) & batch["digest"].eq_missing(self._lock.digests[name])
            if ours.any():
                self._read_measure(name, batch.drop("measure", "digest").filter(ours))
                batch = batch.filter(~ours)
        if len(batch):
            self._leave_out_strangers(batch)

    def _leave_out_strangers(self, rows: pl.DataFrame) -> None:
        measure, digest = pl.col("measure"), pl.col("digest")
        known = measure.is_in(list(self._lock.releases))
        reason = (
            pl.when(measure.str.ends_with(INDEX_SUFFIX) & ~known)
            .then(pl.lit("unprotected index"))
            .when(measure.is_null() | digest.is_null())
            .then(pl.lit("damaged"))
            .when(known)
            .then(pl.lit("other digest"))
            .otherwise(pl.lit("unknown measure"))
        )
        kinds = rows.group_by(reason.alias("reason"), measure, pl.when(known).then(digest), maintain_order=True)
        for why, name, other, reports, row in kinds.agg(pl.len(), pl.col("row").first()).iter_rows():
            self._leave_out(why, name and name[:90], other and other[:32], reports, row)

    def _read_measure(self, name: str, rows: pl.DataFrame) -> None:
        mechanism = self._lock.releases[name].mechanism
        # A report of another size becomes null here.
        rows = rows.with_columns(rows["report"].bin.reinterpret(dtype=pl.Array(pl.UInt8, mechanism.stored_size)))
        if any(rows[column].has_nulls() for column in ("donor", "period", "report")):
            whole = rows["donor"].is_not_null() & rows["period"].is_not_null() & rows["report"].is_not_null()
            rows = self._keep(rows, whole.to_numpy(), "damaged", name)
        periods = self._lock.periods(name)
        in_study = rows["period"].is_between(periods.start, periods.stop - 1).to_numpy()
        rows = self._keep(rows, in_study, "outside the study", name)
        all_reports = rows["report"].to_numpy()
        if not (sound := counting.is_valid(mechanism, all_reports)).all():
            rows, all_reports = self._keep(rows, sound, "damaged", name), all_reports[sound]

        all_donors, all_groups = rows["donor"].to_numpy(), None
        if names := self._lock.groups:  # A group that a revision has dropped, or none, still counts towards the whole.
            numbers = rows["group"].cast(pl.Enum(names), strict=False).to_physical()
            all_groups = numbers.cast(pl.UInt32).fill_null(len(names)).to_numpy()
        for period, chosen in partition(rows["period"].to_numpy()):
            slot = (name, period)
            repeats = self._find_repeats(slot, all_donors[chosen])
            if repeats is not None and repeats.any():
                positions = np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen
                self._leave_out("repeat", name, None, int(repeats.sum()), rows["row"][int(positions[repeats][0])])
                chosen = positions[~repeats]
            reports, groups = pick(all_reports, chosen), None if all_groups is None else all_groups[chosen]
            counts = counting.count(mechanism, reports, groups, len(self._lock.groups) + 1)
            self._tally.counts[slot] = self._tally.counts.get(slot, 0) + counts
            if name in self._lock.shared:  # A row is a pool, which stands for all its reports.
                self._tally.origins[self._bundle[0].origin] += int(counts[:, 0].sum()) - len(reports)
                continue
            by_source = np.array([len(reports)])
            if len(self._bundle) > 1:
                by_source = np.bincount(self._source_of(rows["row"].to_numpy()[chosen]), minlength=len(self._bundle))
            self._counted[slot] = self._counted.get(slot, 0) + by_source
            if len(periods) > 1:
                self._tally.panels.setdefault(name, Panel()).add(all_donors[chosen], period, groups, reports)

    def _keep(self, rows: pl.DataFrame, sound: Flags, reason: Reason, name: str) -> pl.DataFrame:
        if sound.all():
            return rows
        self._leave_out(reason, name, None, int((~sound).sum()), rows["row"][int(sound.argmin())])
        return rows.filter(sound)

    def _leave_out(self, reason: Reason, measure: str | None, digest: str | None, reports: int, row: int) -> None:
        at = int(self._source_of(row))
        place = f"row {row - self._first_rows[at] + 1:,} of {self._bundle[at].name}"
        self._tally.leave_out(LeftOut(reason, measure, digest, reports, place))

    def _source_of(self, rows: ArrayLike) -> NDArray[np.intp]:
        return np.searchsorted(self._first_rows, np.asarray(rows), "right") - 1
