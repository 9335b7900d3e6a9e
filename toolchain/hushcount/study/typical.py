"""What a plan assumes of people before anyone enrols, and invented wearers to match. They describe nobody."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushcount.base.native import C
from hushcount.core.columns import MILLI, column
from hushcount.core.device import text_reading
from hushcount.core.kinds.anomaly import LockedAnomaly, Sensor
from hushcount.core.kinds.departure import LockedDeparture, Watched
from hushcount.core.kinds.kind import Daily, Locked
from hushcount.core.kinds.one_column import LockedAssociation, LockedColumn, LockedCounts, LockedRestingRate
from hushcount.core.kinds.ranking import WEEK, LockedRank, Ranking, Scenario
from hushcount.core.kinds.sums import LockedSums, Term, summed
from hushcount.core.privacy.release import Scale
from hushcount.study.privacy import counting
from hushcount.study.privacy.encoding import to_milli

Floats = NDArray[np.float64]
Readings = NDArray[np.int32]  # in thousandths
STRINGS = {"alpha": 0.4, "bravo": 0.3, "charlie": 0.2, "delta": 0.1}
NOON = 720
_DAY_TO_DAY = 0.25  # A person's days differ by this share of the spread between people.
# Steps a minute, and the mean and SD of the heart rate.
_ACTIVITIES = {"none": (0, (66, 8)), "low": (35, (86, 12)), "medium": (105, (108, 15)), "high": (160, (140, 18))}
_TYPICAL_SHARE = 0.05
_ILL_SPREADS = 8  # how far an invented illness moves each column
_USUAL_SPREAD, _UNUSUAL_RISE = 0.5, 12  # in standard deviations of the reference
Weeks = NDArray[np.int32]  # a row of plausible days, in thousandths, for each week


@dataclass(frozen=True)
class Typical:
    """People's values for a period follow a normal curve."""

    mean: float
    spread: float  # the standard deviation

    @classmethod
    def within(cls, low: int, high: int, name: str, known: tuple[float, float] | None = None) -> Typical:
        """The figure for a column if that lies in the range, in thousandths, and otherwise the middle of the range."""
        known = known or column(name).typical
        if known and low < known[0] * MILLI < high:
            return cls(*known)
        return cls((low + high) / 2 / MILLI, (high - low) / 6 / MILLI)

    @classmethod
    def of_change(cls, name: str, level: Typical) -> Typical:
        """From the wearer's own baseline."""
        known = column(name).change
        return cls(0, known[1] if known else level.spread / 2)

    @classmethod
    def of_outcome(cls, name: str, term: Term, has_baseline: bool) -> Typical:
        known = column(name)
        if not has_baseline:
            return cls.within(
                term.low, term.high, "", known.typical and (known.typical[0] - term.usual / MILLI, known.typical[1])
            )
        spreads = (known.adjusted if term.slope != MILLI else None) or known.change
        return cls.within(term.low, term.high, "", spreads and (0, spreads[-1]))

    def shares(self, scale: Scale) -> Floats:
        """Of people at each level."""
        deviations = np.linspace(-4, 4, 8001)
        weights = np.exp(-(deviations**2) / 2)
        places = np.interp(self.mean + self.spread * deviations, counting.level_values(scale), np.arange(scale.levels))
        below, part = np.divmod(places if scale.rounding == "random" else places.round(), 1)
        shares = np.bincount(below.astype(int), weights * (1 - part), scale.levels + 1)
        shares += np.bincount(below.astype(int) + 1, weights * part, scale.levels + 1)
        return shares[:-1] / weights.sum()

    def days(self, people: int, days: int, daily: Daily, random: np.random.Generator) -> NDArray[np.int32]:
        deviations = (1 - _DAY_TO_DAY**2) ** 0.5 * random.standard_normal((people, 1))
        deviations = deviations + _DAY_TO_DAY * random.standard_normal((people, days), "float32")
        return to_milli(self.mean + self.spread * deviations).clip(daily.low, daily.high)


class Invented(ABC):
    """Wearers who suit one locked measure. Each kind registers its subclass with `invented`."""

    minutes: Sequence[int] = (NOON,)  # of the day, at which they have readings
    needs_every_day = True  # or else one day a period is enough

    def __init__(self, measure: Any) -> None:
        self.measure = measure

    @property
    def scale(self) -> Scale:
        return self.measure.release.scale

    @abstractmethod
    def shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        """For `plan`: the curve that is assumed, if any, and the share of donors with data at each level."""

    @abstractmethod
    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        """For `simulate`: a value for each person (rows) and day, to match `shares`."""

    @abstractmethod
    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        """For `audit`: a value for that day of the study, which leads to a report from 0 to 1 of the way up the scale.

        The second number is what the day then counts as, or None if it does not. An outcome takes its place.
        """

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """For each column, readings at `minutes` that make days of these values: people × days × minutes."""
        return [days[:, :, None]]


@singledispatch
def invented(measure: Locked) -> Invented:
    raise TypeError(f"no subclass of Invented is registered for {type(measure).__name__}")


def typical_shares(
    measure: Locked, expected: Typical | None, outcome: str | None = None
) -> tuple[Typical | None, Floats]:
    return _Summed(measure).shares(expected, outcome) if summed(measure) else invented(measure).shares(expected)


@invented.register(LockedColumn)
class _OneColumn(Invented):
    def __init__(self, measure: LockedColumn) -> None:
        self.measure, self.baseline_days, self.daily = measure, measure.baseline_days or 0, measure.traits.daily
        self.needs_every_day = bool(self.baseline_days)

    @property
    def typical_day(self) -> Typical:
        if not self.baseline_days:
            return Typical.within(self.scale.low, self.scale.high, self.measure.columns[0])
        return _within_rule(self.daily, self.measure.columns[0])

    @property
    def typical_value(self) -> Typical:
        """Of a period."""
        if not self.baseline_days:
            return self.typical_day
        known = column(self.measure.columns[0]).change
        return Typical.within(self.scale.low, self.scale.high, "", known and (0, known[1]))

    def shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        typical = expected or self.typical_value
        return typical, typical.shares(self.scale)

    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        if not self.baseline_days:
            return self.typical_day.days(people, days, self.daily, random)
        values = self.typical_day.days(people, 1, self.daily, random).repeat(days, axis=1)
        change = random.normal(self.typical_value.mean, self.typical_value.spread, (people, 1)) * MILLI
        values[:, self.baseline_days :] = (values[:, :1] + change).clip(self.daily.low, self.daily.high)
        return values

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        low, high, scale = self.daily.low, self.daily.high, self.scale
        baseline = round((low + high) / 2) if self.baseline_days else 0
        value = min(max(round(baseline + (scale.low + place * (scale.high - scale.low))), low), high)
        return (baseline, None) if day < self.baseline_days else (value, value - baseline)


@invented.register(LockedCounts)
class _Counts(_OneColumn):
    def shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        return (None, np.array([*STRINGS.values(), 0])) if self.measure.reads_text else super().shares(expected)

    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        if not self.measure.reads_text:
            return super().days(people, days, random)
        readings = list(map(text_reading, STRINGS))
        return random.choice(readings, (people, 1), p=list(STRINGS.values())).repeat(days, axis=1)

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        if not self.measure.reads_text:
            return super().probe(place, day)
        reading = text_reading(list(STRINGS)[round(place * (len(STRINGS) - 1))])
        return reading, reading


@invented.register(LockedRestingRate)
class _RestingRate(_OneColumn):
    def __init__(self, measure: LockedRestingRate) -> None:
        super().__init__(measure)
        position = list(_ACTIVITIES).index(measure.resting.activity)
        self.minutes = [NOON + 1 + position]  # of its own, for the steps of its class
        self.steps, self.rate = _ACTIVITIES[measure.resting.activity]

    @property
    def typical_day(self) -> Typical:
        in_range = Typical.within(self.scale.low, self.scale.high, "", self.rate)
        return Typical(*self.rate) if self.baseline_days else in_range

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        return [days[:, :, None], np.full_like(days, self.steps * MILLI)[:, :, None]][: len(self.measure.columns)]


@invented.register(LockedAssociation)
class _Association(_OneColumn):
    measure: LockedAssociation

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """Invented donors have no association."""
        assert self.measure.release.bands is not None
        typical = _across(self.measure.release.bands.edges, self.measure.columns[1])
        return [days[:, :, None], typical.days(len(days), days.shape[1], self.measure.second, random)[:, :, None]]


@invented.register(LockedSums)
class _Summed(Invented):
    """Their outcomes, covariates and bands are unrelated."""

    measure: LockedSums

    def shares(self, expected: Typical | None, outcome: str | None = None) -> tuple[Typical | None, Floats]:
        outcome = outcome or self.measure.columns[0]
        term = self.measure.named_outcomes[outcome]
        typical = expected or Typical.of_outcome(outcome, term, bool(self.measure.release.baseline_days))
        return typical, typical.shares(term.scale)

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        raise TypeError("a report of sums has several values, so audit/sums.py makes its own readings")

    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        return np.zeros((people, days), np.int32)

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        measure, (people, count), baseline = self.measure, days.shape, self.measure.release.baseline_days
        levels = {name: Typical(term.middle, term.reach) for name, term in measure.named_covariates.items()}
        if measure.by and measure.release.bands:
            levels[measure.columns[-1]] = _across(measure.release.bands.edges, measure.columns[-1])
        rules = dict(zip(measure.columns, measure.day_rules, strict=True))
        found = {name: levels[name].days(people, count, rule, random) for name, rule in rules.items() if name in levels}
        for name, term in measure.named_outcomes.items():
            rule, usual, typical = term.daily, term.usual / MILLI, Typical.of_outcome(name, term, bool(baseline))
            if not baseline:
                found[name] = Typical(usual + typical.mean, typical.spread).days(people, count, rule, random)
                continue
            own = _within_rule(rule, name) if column(name).typical or not usual else Typical(usual, term.reach)
            values = found[name] = own.days(people, 1, rule, random).repeat(count, axis=1)
            later = term.usual + (values[:, :1] - term.usual) * (term.slope / MILLI)
            values[:, baseline:] = (later + MILLI * random.normal(typical.mean, typical.spread, (people, 1))).clip(
                rule.low, rule.high
            )
        return [found[name][:, :, None] for name in measure.columns]


def _within_rule(rule: Daily, name: str) -> Typical:
    return Typical.within(max(rule.low, -(10**9)), min(rule.high, 10**9), name)


def _across(edges: Sequence[int], name: str) -> Typical:
    """People in all the bands of a column."""
    reach = max(3 * (edges[-1] - edges[0]), MILLI)
    return Typical.within(edges[0] - reach, edges[-1] + reach, name)


@invented.register(LockedRank)
class _Rank(Invented):
    measure: LockedRank

    def shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        return expected, expected.shares(self.scale) if expected else np.full(self.scale.levels, 1 / self.scale.levels)

    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        typical = Typical.within(self.measure.ranking.low, self.measure.ranking.high, self.measure.columns[0])
        return typical.days(people, days, self.measure.traits.daily, random)

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        ranking = self.measure.ranking
        is_low = ranking.aggregate == "variability" and day % 2
        return ranking.low if is_low else round(ranking.low + place * (ranking.high - ranking.low)), None


@invented.register(LockedAnomaly)
class _Anomaly(Invented):
    def __init__(self, measure: LockedAnomaly) -> None:
        self.measure, self.needs_every_day, detector = measure, False, measure.detector
        self.minutes = [detector.first_minute + sample * detector.step_minutes for sample in range(detector.samples)]

    def shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        return _flag_shares(expected.mean if expected else _TYPICAL_SHARE)

    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        return (random.random((people, days)) < _TYPICAL_SHARE).astype("int32")

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        return round(place), None

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """Curves that are worked back from the detector. Unusual days lie far above it."""
        detector = self.measure.detector
        samples = np.arange(detector.samples)
        rise = np.where(days[:, :, None] > 0, _UNUSUAL_RISE, random.normal(0, _USUAL_SPREAD, (len(days), 1, 1)))
        blocks = samples * detector.blocks // detector.samples
        middles, gains = (np.reshape(row, (len(detector.sensors), -1)) for row in (detector.middles, detector.gains))
        curves = []
        for sensor, middle, gain in zip(detector.sensors, middles, gains, strict=True):
            deviations = C.HC_ANOMALY_DEVIATION * 256 / gain.clip(1)
            levels = middle[blocks] + sensor.roughness * (samples % 2 - 0.5) + rise * deviations[blocks]
            curves.append(sensor_reading(sensor, levels).clip(sensor.least, sensor.most).astype(np.int32))
        return curves


@invented.register(LockedDeparture)
class _Departure(Invented):
    measure: LockedDeparture

    def shares(self, expected: Typical | None) -> tuple[Typical | None, Floats]:
        return _flag_shares(expected.mean if expected else self.measure.well_share)

    def days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        return np.zeros((people, days), np.int32)  # Nobody is ill, so their alerts are false alarms.

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        return round(place) * (day % 7 >= 5), None

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """A day's value is 1 if its wearer is ill."""
        found = []
        for name, each in zip(self.measure.columns, self.measure.watched, strict=True):
            usual = Typical.within(max(each.column.low, -(10**6)), min(each.column.high, 10**6), name).mean * MILLI
            level = max(usual, 0) ** 0.5 * C.HC_DEPARTURE_FINE_ROOT if each.root else usual * C.HC_DEPARTURE_FINE
            spreads = 2 * random.standard_normal(days.shape) + _ILL_SPREADS * days * (1 if each.weight > 0 else -1)
            values = to_milli(in_units(each, level + each.usual_spread * spreads))
            found.append(values.clip(each.column.low, each.column.high)[:, :, None])
        return found


def _flag_shares(share: float) -> tuple[Typical, Floats]:
    share = min(max(share, 0), 1)
    return Typical(share, (share * (1 - share)) ** 0.5), np.array([1 - share, share])


def sensor_reading(sensor: Sensor, levels: Floats) -> Floats:
    levels = levels.clip(0)
    rooted = sensor.shift == C.HC_ANOMALY_ROOT
    return sensor.origin + ((levels / 128) ** 4 if rooted else levels * 2.0**sensor.shift)


def in_units(watched: Watched, levels: Floats) -> Floats:
    """A departure's levels, in the unit of their column."""
    if watched.root:
        return (levels.clip(0) / C.HC_DEPARTURE_FINE_ROOT) ** 2 / MILLI
    return levels / C.HC_DEPARTURE_FINE / MILLI


def generated_weeks(ranking: Ranking, scenario: Scenario, count: int, random: np.random.Generator) -> Weeks:
    """About as many in each bin, from steady to wildly uneven. They follow from the scenario's cut points alone."""
    swings = random.standard_t(4, (count, WEEK))
    return _weeks(ranking, scenario, swings - swings.mean(axis=1, keepdims=True), (0.01, 1), random)


def edge_weeks(ranking: Ranking, scenario: Scenario, count: int, random: np.random.Generator) -> Weeks:
    """Half with one huge day in a quiet week, and half steady at any level from the lowest to the highest."""
    spikes = np.eye(WEEK)[random.integers(WEEK, size=count // 2)] * WEEK - 1
    steady = ranking.low + np.geomspace(1, ranking.high - ranking.low + 1, count - len(spikes)) - 1
    weeks = [_weeks(ranking, scenario, spikes, (0.3, 3), random), np.repeat(np.rint(steady)[:, None], WEEK, axis=1)]
    return np.concatenate(weeks).astype(np.int32)


def _weeks(
    ranking: Ranking, scenario: Scenario, swings: Floats, sizes: tuple[float, float], random: np.random.Generator
) -> Weeks:
    """Weeks shaped like the rows of `swings`, each of which sums to zero."""
    cuts = scenario.cuts
    span = max(cuts[-1] - cuts[0], 64 * scenario.step)
    # The top bin has a long tail.
    places = [*range(ranking.bins), ranking.bins - 0.4, ranking.bins - 0.15, ranking.bins]
    figures = [cuts[0] - span / 4, *cuts, *(cuts[-1] + spans * span for spans in (0.25, 2, 10))]
    target = np.interp(random.uniform(0, ranking.bins, (len(swings), 1)), places, figures)
    if ranking.aggregate == "mean":
        mean = target.clip(ranking.low, ranking.high)
        size = span * sizes[0] * (sizes[1] / sizes[0]) ** random.random(target.shape)
    else:
        size = np.abs(target) / np.abs(swings).mean(axis=1, keepdims=True)
        depth = -(size * swings).min(axis=1, keepdims=True)
        mean = np.minimum(ranking.low + depth + random.uniform(0, 4 * span, target.shape), ranking.high - depth)
    room = np.where(swings > 0, ranking.high - mean, mean - ranking.low) / (np.abs(swings) + 1e-9)
    days = mean + swings * np.minimum(size, room.min(axis=1, keepdims=True))
    return np.rint(days).clip(ranking.low, ranking.high).astype(np.int32)
