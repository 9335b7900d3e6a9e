"""From a cohort's table to whole, plausible weeks, divided by sex and age and into training and held-out people."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from itertools import groupby, zip_longest

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.core.kinds.ranking import SEX_CODES, WEEK, Peers, Ranking, Scenario
from hushcount.core.units import MILLI
from hushcount.study.context import Context
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.rank.generated import Weeks
from hushcount.study.rank.host import DeviceRows, HostRanker, combined_rows, compact
from hushcount.study.rank.options import RankOptions
from hushcount.study.tables.read import read_table

Indices = NDArray[np.intp]
_CHUNK = 1 << 18
HELD_OUT = 0.25


@dataclass(frozen=True)
class Cohort:
    """Every run of `horizon` plausible days of one person. Its first seven are a week."""

    names: pl.Series
    ranker: HostRanker
    values: NDArray[np.int32]  # of all days that were kept
    horizon: int
    counts: dict[str, int]  # what was read, and what was dropped
    notes: list[str]
    # For each week:
    start: NDArray[np.int32]  # in `values`
    last_day: NDArray[np.int32]
    person: NDArray[np.uint32]
    sex: NDArray[np.uint8]
    age: NDArray[np.uint8]

    def days(self, weeks: Indices) -> Weeks:
        return np.lib.stride_tricks.sliding_window_view(self.values, WEEK)[self.start[weeks]]

    def aggregates(self, weeks: Indices) -> NDArray[np.int64]:
        """The figure that each week is to be ranked by."""
        return self.ranker.aggregates(self.values, self.start[weeks], self.horizon)

    def shares(self, weeks: Indices) -> NDArray[np.float64]:
        """Weights that give each person one vote, however many of `weeks` are theirs."""
        people = self.person[weeks]
        return 1 / np.bincount(people)[people]


def blank_ranking(options: RankOptions) -> Ranking:
    """How the measure's readings become days and figures, before anything is known of the cohort."""
    low, high = to_milli(options.ends).tolist()
    anyone = (Scenario(cuts=(0,)),)
    return Ranking(low=low, high=high, adds_up=options.adds_up, aggregate=options.aggregate, bins=2, scenarios=anyone)


def read_cohort(context: Context, options: RankOptions) -> Cohort:
    assert options.cohort is not None
    columns = [options.column] if options.pooled else ["sex", "age", options.column]
    readings = DeviceRows.of(
        *compact(read_table(context.folder / options.cohort, columns, context.table), options.column)
    )
    ranker = HostRanker(blank_ranking(options))
    days = ranker.rank_rows(readings)
    rows = np.flatnonzero(days.row).astype(np.int32)[days.plausible]
    values = days.value[days.plausible]
    jumps = _jumps(readings.person[rows], readings.day[rows], values, options.largest_jump)
    rows, values = rows[~jumps], values[~jumps]

    person, day, later = readings.person[rows], readings.day[rows], options.horizon_days - 1
    whole = (person[later:] == person[:-later]) & (day[later:] - day[:-later] == later)
    start = np.flatnonzero(whole).astype(np.int32)
    last = rows[start + WEEK - 1]
    counts = {
        "people": len(readings.names),
        "days": len(days.value),
        "repeated_rows": readings.repeated,
        "implausible_days": int((~days.plausible).sum()),
        "jumps": int(jumps.sum()),
        "weeks": len(start),
    }
    shared = 0 if readings.timed else len(readings.day) - len(days.value)
    notes = [combined_rows(shared, options.adds_up)] if shared else []
    about = readings.day[last], readings.person[last], readings.sex[last], readings.age[last]
    return Cohort(readings.names, ranker, values, options.horizon_days, counts, notes, start, *about)


def _jumps(
    person: NDArray[np.uint32], day: NDArray[np.int32], values: NDArray[np.int32], largest: float | None
) -> NDArray[np.bool_]:
    """Days that changed by more than `largest` a day since the person's previous one."""
    jumps = np.zeros(len(values), bool)
    if largest is not None:
        for start in range(0, len(values) - 1, _CHUNK):
            part = slice(start, start + _CHUNK + 1)
            change = np.abs(np.diff(values[part].astype(np.int64)))
            jumps[part][1:] = (np.diff(person[part]) == 0) & (change > np.diff(day[part]) * (largest * MILLI))
    return jumps


@dataclass(frozen=True)
class Cell:
    peers: Peers
    people: int
    held_out_people: int
    training: Indices  # weeks of the cohort
    held_out: Indices


def stream(seed: int, purpose: str, peers: Peers) -> np.random.Generator:
    """Random numbers that do not depend on which other scenarios the study has."""
    return np.random.default_rng([seed, zlib.crc32(f"{purpose} {peers.label}".encode())])


def divide(cohort: Cohort, options: RankOptions, seed: int) -> tuple[list[Cell], list[str]]:
    """The cells that get a scenario, and a sentence on each that was merged or left out."""
    notes: list[str] = []
    if options.pooled:
        groups = [Peers()] if _count(cohort, Peers()) >= options.min_people else []
    else:
        groups = [peers for bands in _bands(options) for peers in _merge(cohort, bands, options.min_people, notes)]
    if not groups:
        raise HushcountError(_too_few(cohort, options))
    if not options.pooled:
        covered = np.logical_or.reduce([_covers(cohort, band) for bands in _bands(options) for band in bands])
        if outside := len(_people(cohort, ~covered)):
            notes.append(f"left out weeks of {outside:,} people with no sex or age, or under {options.age_bands[0]}")
    return [_split(cohort, peers, seed) for peers in chosen(groups, options)], notes


def peers_of(options: RankOptions) -> list[Peers]:
    """Every band, with none merged."""
    return [Peers()] if options.pooled else [band for bands in _bands(options) for band in bands]


def _bands(options: RankOptions) -> list[list[Peers]]:
    ends = list(zip_longest(options.age_bands, [age - 1 for age in options.age_bands[1:]]))
    return [[Peers(sex=sex, age_min=first, age_max=last) for first, last in ends] for sex in ("F", "M")]


def _covers(cohort: Cohort, peers: Peers) -> NDArray[np.bool_]:
    if peers.sex is None:
        return np.ones(len(cohort.start), bool)
    return (cohort.sex == SEX_CODES[peers.sex]) & (cohort.age >= peers.ages[0]) & (cohort.age <= peers.ages[-1])


def _people(cohort: Cohort, weeks: NDArray[np.bool_]) -> Indices:
    return np.flatnonzero(np.bincount(cohort.person[weeks]))


def _count(cohort: Cohort, peers: Peers) -> int:
    return len(_people(cohort, _covers(cohort, peers)))


def _merge(cohort: Cohort, bands: list[Peers], fewest: int, notes: list[str]) -> list[Peers]:
    """Join each small band to its smaller neighbour. Nobody is ranked in an empty band, or merged across one."""
    size = {band: _count(cohort, band) for band in bands}
    kept = []
    for _, neighbours in groupby(bands, key=lambda band: size[band] > 0):
        run = list(neighbours)
        while len(run) > 1 and 0 < size[small := min(run, key=size.__getitem__)] < fewest:
            at = run.index(small)
            other = min(run[max(at - 1, 0) : at] + run[at + 1 : at + 2], key=size.__getitem__)
            first = min(at, run.index(other))
            joined = Peers(sex=small.sex, age_min=run[first].age_min, age_max=run[first + 1].age_max)
            notes.append(f"merged {small.label} ({size[small]} people, under {fewest}) with {other.label}")
            run[first : first + 2], size[joined] = [joined], _count(cohort, joined)
        for peers in run:
            if size[peers] >= fewest:
                kept.append(peers)
            else:
                notes.append(f"left out {peers.label} ({size[peers]} people, under {fewest}): they get no rank")
    return kept


def _too_few(cohort: Cohort, options: RankOptions) -> str:
    people, counts = _count(cohort, Peers()), cohort.counts
    low, high = options.ends
    found = f"{people:,} people in {options.cohort} have {cohort.horizon} plausible days of {options.column} in a row"
    if people >= options.min_people:
        return (
            f"{found}, but no sex and age band has {options.min_people} of them; "
            "check the sex and age columns, or set `pooled = true`"
        )
    if counts["implausible_days"] * 2 > counts["days"]:
        return f"only {found}, as most days are outside {low:g} to {high:g}; check the unit, or set `range`"
    return f"only {found}, and a scenario needs {options.min_people}; use a larger cohort"


def chosen(groups: list[Peers], options: RankOptions) -> list[Peers]:
    wanted = set()
    for sex, age in options.chosen:
        found = {peers for peers in groups if peers.sex == sex and age in peers.ages}
        if not found:
            labels = ", ".join(peers.label for peers in groups)
            raise HushcountError(f"no scenario covers {sex} {age}; `scenarios` can choose from {labels}")
        wanted |= found
    return [peers for peers in groups if peers in wanted or not wanted]


def _split(cohort: Cohort, peers: Peers, seed: int) -> Cell:
    covered = _covers(cohort, peers)
    people = _people(cohort, covered)
    # By name, so that the order of the table's rows does not matter.
    people = people[cohort.names.gather(people).arg_sort().to_numpy()]
    held = np.zeros(len(cohort.names), bool)
    held[stream(seed, "split", peers).permutation(people)[: round(HELD_OUT * len(people))]] = True
    weeks = np.flatnonzero(covered)
    is_held = held[cohort.person[weeks]]
    return Cell(peers, len(people), int(held.sum()), weeks[~is_held], weeks[is_held])
