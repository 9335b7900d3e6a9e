"""From a cohort's table to whole, plausible weeks, divided by sex and age, and from those to cut points.

With no cohort they come from a noisy histogram. They lie on the grid on which a network sees days.
"""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, zip_longest

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import optimize, special

from hushcount.base.errors import HushcountError
from hushcount.core.columns import MAX_MILLI, MILLI
from hushcount.core.kinds.ranking import MAX_STEP, SEX_CODES, TOP_LEVEL, WEEK, Inputs, Peers, Scenario
from hushcount.study.context import Context
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.rank.histograms import Histogram
from hushcount.study.rank.host import DeviceRows, HostRanker, combined_rows, compact
from hushcount.study.rank.options import MIN_PEOPLE, RankOptions
from hushcount.study.tables.read import read_table
from hushcount.study.typical import Typical, Weeks

Indices = NDArray[np.intp]
_CHUNK = 1 << 18
HELD_OUT = 0.25
SPAN = 240  # levels from the first cut point to the last
_MARGIN = (TOP_LEVEL - SPAN) // 2
_FINER = 100  # Without a network, the grid's only use is to keep cut points off the cohort's own values.
_SLICES = 4096
_PEOPLE_PER_KNOT = 38  # Each published quantile helps an attacker to tell who is in the cohort, so few are used.
Floats = NDArray[np.float64]
# The SDs of the priors, for the terms 1, sex, age, age², and sex times age. Middles count in the usual SD.
_MIDDLE = np.array([3, 0.2, 0.25, 0.15, 0.07])
_LOG_WIDTH = np.array([0.5, 0.07, 0.07, 0.04, 0.02])
_OWN_MIDDLE, _LOG_SIZE = 0.08, 0.4  # of each band
_USUAL_SKEW, _SKEW = 0.1, 0.2
_DEVIATES = special.ndtri((np.arange(400) + 0.5) / 400)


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


def read_cohort(context: Context, options: RankOptions) -> Cohort:
    assert options.cohort is not None
    columns = [options.column] if options.pooled else ["sex", "age", options.column]
    readings = DeviceRows.of(
        *compact(read_table(context.folder / options.cohort, columns, context.table), options.column)
    )
    ranker = HostRanker(options.ranking([]))  # It only makes days and figures of the readings.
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


@dataclass(frozen=True)
class FittedCuts:
    scenario: Scenario  # with no model yet
    intervals: list[tuple[int, int]]  # 95%, for each cut point
    rounding: float  # the furthest that the grid moved a cut point, in percentile points
    people: int  # estimated, if the cut points were learnt


def input_encoding(options: RankOptions) -> Inputs:
    if options.recipe == "paper":
        return "plain"
    return "carried" if options.aggregate == "mean" else "centred"


def fit_cuts(cohort: Cohort, cell: Cell, options: RankOptions) -> FittedCuts:
    people = cell.people - cell.held_out_people
    curve = _quantile_curve(cohort.aggregates(cell.training), cohort.shares(cell.training))
    shares, parts = np.arange(1, options.bins) / options.bins, shares_to_fit(options)
    fitted = _through_knots(curve, _knots(cell.people, len(parts) + 1), people, parts, options)
    # The shares of the population that lie below a sample quantile follow a beta law.
    a, b = (people + 1) * shares, (people + 1) * (1 - shares)
    lows, highs = (_harrell_davis(curve, special.betaincinv(a, b, tail), people) for tail in (0.025, 0.975))
    return _on_a_grid(cell.peers, cell.people, fitted, (lows, highs), options)


def shares_to_fit(options: RankOptions) -> Floats:
    """With two bins there is one cut point, so the quartiles give the scale."""
    parts = options.bins if options.bins > 2 else 4
    return np.arange(1, parts) / parts


def _on_a_grid(
    peers: Peers, people: int, fitted: Floats, bounds: tuple[Floats, ...], options: RankOptions
) -> FittedCuts:
    """`fitted` has the quantiles at `shares_to_fit`, and `bounds` the low and high end of each cut point's interval."""
    shares, (lows, highs) = np.arange(1, options.bins) / options.bins, bounds
    smooth, (first, last) = fitted if options.bins > 2 else fitted[1:2], fitted[[0, -1]]
    fineness = _FINER if options.method == "cuts" else 1

    # An odd origin and an even step keep every cut point off the means of readings with up to two decimals.
    step = 2 * max(1, math.ceil((last - first) / (2 * SPAN * fineness)))
    origin = (round(first) - _MARGIN * step) | 1
    order = np.arange(len(smooth))
    levels = np.maximum.accumulate(np.rint((smooth - origin) / step).astype(np.int64) - order)
    cuts = origin + step * (np.minimum(levels, (TOP_LEVEL - _MARGIN) * fineness - order[-1]) + order)

    lows = np.minimum(cuts, origin + step * np.floor((lows - origin) / step).astype(np.int64))
    highs = np.maximum(cuts, origin + step * np.ceil((highs - origin) / step).astype(np.int64))
    rounding = 100 * float(np.max(np.abs(np.interp(cuts, smooth, shares) - shares)))

    if input_encoding(options) != "carried":
        origin, step = _day_grid(options, first, last, int(cuts[-1]))
    scenario = Scenario(**dict(peers), cuts=tuple(cuts.tolist()), origin=origin, step=step)
    return FittedCuts(scenario, list(zip(lows.tolist(), highs.tolist(), strict=True)), rounding, people)


def _quantile_curve(values: NDArray[np.int64], weights: Floats) -> NDArray[np.int64]:
    """The inverse of the weighted ECDF, at the middle of each of many equal slices."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return values[order[np.searchsorted(cumulative, (np.arange(_SLICES) + 0.5) / _SLICES * cumulative[-1])]]


def _knots(people: int, parts: int) -> Floats:
    """Which quantiles of a cell are used. Evenly spaced, they give extreme people no more influence than others."""
    count = min(max(people // _PEOPLE_PER_KNOT, 2), parts - 1)
    # With too few people even for two knots, both move towards the median.
    return 0.5 + (np.arange(1, count + 1) / (count + 1) - 0.5) * min(people / (2 * _PEOPLE_PER_KNOT), 1) ** 2


def _through_knots(
    curve: NDArray[np.int64], knots: Floats, people: int, shares: Floats, options: RankOptions
) -> Floats:
    """The quantiles at `shares`, from only those at `knots`.

    Between and beyond those, the cube root is taken to be normal, as it nearly is for any gamma distribution.
    """
    low, high = to_milli(options.ends).tolist()
    if options.aggregate == "variability":
        low, high = 0, high - low
    roots = np.cbrt(_harrell_davis(curve, knots, people) - low)
    known, wanted = special.ndtri(knots), special.ndtri(shares)
    beyond = (wanted - wanted.clip(known[0], known[-1])) * (roots[-1] - roots[0]) / (known[-1] - known[0])
    return (low + (np.interp(wanted, known, roots) + beyond) ** 3).clip(low, high)


def _harrell_davis(curve: NDArray[np.int64], shares: Floats, people: int) -> Floats:
    """Quantiles as weighted means of all the ordered values (Harrell and Davis, 1982)."""
    return _weights(tuple(shares), people) @ curve


@lru_cache(maxsize=8)
def _weights(shares: tuple[float, ...], people: int) -> Floats:
    a = (people + 1) * np.array(shares)[:, None]
    return np.diff(special.betainc(a, people + 1 - a, np.linspace(0, 1, _SLICES + 1)))


def _day_grid(options: RankOptions, first: float, last: float, last_cut: int) -> tuple[int, int]:
    """The origin and step for inputs that are not carried: 128 levels on either side of a middle."""
    middle, half_width = 0.0, (2.5 if options.bins > 2 else 5) * last_cut
    if options.recipe == "paper":
        middle, half_width = (first + last) / 2, (2 if options.bins > 2 else 4) * (last - first)
    step = min(max(1, math.ceil(half_width / 128)), MAX_STEP)
    return max(round(middle / step) * step - 128 * step + step // 2, -MAX_MILLI), step


class _AgeCurves:
    """Its parameters are standard normal under the prior."""

    def __init__(self, bands: list[Peers], usual: Typical, donors: float) -> None:
        sex = np.array([{"F": -1, "M": 1, None: 0}[band.sex] for band in bands])
        ages = np.array([(b.age_min + min(b.age_max or b.age_min + 20, 90)) / 2 if b.sex else 48 for b in bands])
        age = (ages - 48) / 16
        self._terms = np.stack([np.ones(len(bands)), sex, age, age**2 - 1, sex * age], axis=1)
        self._usual, self._donors = usual, donors
        self._ends = np.cumsum([len(_MIDDLE), len(_LOG_WIDTH), 1, 1, len(bands)])
        self.size = self._ends[-1] + len(bands)

    def quantiles(self, parameters: Floats, deviates: Floats) -> Floats:
        middle, width, skew, _, own, _ = np.split(parameters, self._ends)
        middles = self._terms @ (_MIDDLE * middle) + _OWN_MIDDLE * own
        curve = deviates * special.exprel((_USUAL_SKEW + _SKEW * skew) * deviates)
        widths = np.exp(self._terms @ (_LOG_WIDTH * width))
        return self._usual.mean + self._usual.spread * (middles[:, None] + np.outer(widths, curve))

    def people(self, parameters: Floats) -> Floats:
        *_, overall, _, own = np.split(parameters, self._ends)
        return self._donors * np.exp(overall + _LOG_SIZE * own) / len(own)

    def counts(self, parameters: Floats, levels: Floats) -> Floats:
        places = np.interp(self.quantiles(parameters, _DEVIATES), levels, np.arange(len(levels)))
        shares = (1 - np.abs(places[:, :, None] - np.arange(len(levels)))).clip(0).mean(axis=1)
        return self.people(parameters)[:, None] * shares


def learn_cuts(histogram: Histogram, options: RankOptions) -> list[FittedCuts]:
    """Cut points from a noisy histogram of a few levels for each sex and age band.

    One skewed normal curve is fitted to all bands at once. Its middle and width change smoothly with sex and age, and
    priors hold it near the column's usual figures, so that a band that is mostly noise borrows from the others.
    """
    scale, seen, bands = histogram.release.scale, np.array(histogram.counts), peers_of(options)
    assert scale is not None
    donors = min(seen.sum(), histogram.reports)
    if donors < max(MIN_PEOPLE, 2 * (histogram.variance * seen.size) ** 0.5):
        raise HushcountError(
            f"of {histogram.reports:,} reports, too few have a week of {options.column} to show through the noise; "
            "ranks need more donors, fewer `age_bands` or `pooled = true`, or a higher `learn_epsilon`"
        )
    model, levels = (
        _AgeCurves(bands, Typical.within(scale.low, scale.high, options.column), donors),
        counting.level_values(scale),
    )

    def misses(parameters: Floats, errors: Floats) -> Floats:
        return np.append((model.counts(parameters, levels) - seen) / errors, parameters)

    best, expected = np.zeros(model.size), np.full(seen.shape, donors / seen.size)
    for _ in range(2):  # The sampling error of a count follows from the fit.
        fit = optimize.least_squares(misses, best, args=(np.sqrt(histogram.variance + 0.7 * expected + 0.5),))
        best, expected = fit.x, model.counts(fit.x, levels)

    # Each column of this matrix is one standard deviation of what the histogram leaves unknown.
    doubts = np.linalg.cholesky(np.linalg.inv(fit.jac.T @ fit.jac))
    at_cuts = special.ndtri(np.arange(1, options.bins) / options.bins)
    centres = model.quantiles(best, at_cuts)
    margins = 1.96 * np.linalg.norm([model.quantiles(best + doubt, at_cuts) - centres for doubt in doubts.T], axis=0)
    fitted = MILLI * model.quantiles(best, special.ndtri(shares_to_fit(options))).clip(*options.ends)
    lows, highs = MILLI * np.clip([centres - margins, centres + margins], *options.ends)
    return [
        _on_a_grid(band, round(model.people(best)[at]), fitted[at], (lows[at], highs[at]), options)
        for at, band in enumerate(bands)
        if band in chosen(bands, options)
    ]
