"""Invented people who suit a study's measures. They describe nobody."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hushcount.build.rows import MISSING, Rows
from hushcount.lock import Lock, LockedMeasure
from hushcount.plan.typical import STRINGS, typical_reading
from hushcount.privacy.encoding import text_reading
from hushcount.simulate.people import SEXES, People, Population, study_days
from hushcount.units import PLAUSIBLE, to_milli

_ROWS_AT_ONCE = 1 << 21
_STEPS_A_MINUTE = {"none": 0, "low": 35, "medium": 105, "high": 160}
_DAY_TO_DAY = 0.25  # A person's days differ by this share of the spread between people.
_NOON = 720
_AGES = (18, 76)


def invented(lock: Lock, size: int, random: np.random.Generator) -> Population:
    """Everyone wears their device throughout. Readings are made as they are needed, so any number of people fit."""
    days = _days_with_readings(lock)
    # Each resting rate has a minute of its own, with the steps of its activity. All else shares the first.
    restings = [measure for measure in lock.measures.values() if measure.resting]
    others = [measure for measure in lock.measures.values() if not measure.resting]
    minutes = [*([others] if others else []), *([measure] for measure in restings)]
    rows_each = len(days) * len(minutes)

    def take(chosen: NDArray[np.int64]) -> People:
        count = len(chosen)
        values = np.full((count, len(days), len(minutes), len(lock.columns)), MISSING, np.int32)
        for minute, measures in enumerate(minutes):
            for measure in measures:
                for column, readings in _readings(measure, count, len(days), random).items():
                    values[:, :, minute, lock.columns.index(column)] = readings
        rows = Rows(
            np.tile(days.repeat(len(minutes)), count),
            np.tile(np.arange(len(minutes), dtype=np.uint16) + _NOON, count * len(days)),
            values,
        )
        first_rows = np.arange(count) * rows_each
        sexes = random.choice([SEXES["F"], SEXES["M"]], count)
        wearers = np.stack([sexes, random.integers(*_AGES, count)], axis=1).astype(np.uint8)
        groups = random.integers(len(lock.groups) or 1, size=count, dtype=np.uint32)
        return People(rows, first_rows, first_rows + rows_each, wearers, groups)

    return Population(size, take, max(1, _ROWS_AT_ONCE // rows_each))


def _days_with_readings(lock: Lock) -> NDArray[np.int32]:
    """Every day where a measure follows the days, and otherwise just the first of each period."""
    days = study_days(lock)
    released = [measure for measure in lock.measures.values() if measure.release]
    if any(m.kind in ("rank", "anomaly") or (m.resting and m.resting.baseline_days) for m in released):
        return np.array(days, np.int32)
    firsts = {day for release in lock.releases.values() for day in days[:: release.every_days]}
    return np.array(sorted(firsts), np.int32)


def _readings(
    measure: LockedMeasure, people: int, days: int, random: np.random.Generator
) -> dict[str, NDArray[np.int32]]:
    column = measure.columns[0]
    if measure.reads_text:
        strings = [text_reading(text) for text in STRINGS]
        return {column: random.choice(strings, (people, 1), p=list(STRINGS.values()))}
    typical = typical_reading(measure)
    deviations = np.sqrt(1 - _DAY_TO_DAY**2) * random.standard_normal((people, 1))
    deviations = deviations + _DAY_TO_DAY * random.standard_normal((people, days), np.float32)
    values = typical.mean + typical.spread * deviations
    if measure.ranking and column in PLAUSIBLE:
        values = values.clip(*PLAUSIBLE[column])
    readings = {column: to_milli(values)}
    if measure.resting and len(measure.columns) > 1:
        readings[measure.columns[1]] = to_milli(_STEPS_A_MINUTE[measure.resting.activity])
    return readings
