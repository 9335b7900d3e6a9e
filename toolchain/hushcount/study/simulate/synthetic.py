"""Invented people who suit a study's measures. They describe nobody."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hushcount.core.kinds.kind import Locked
from hushcount.core.kinds.ranking import SEX_CODES
from hushcount.core.lock import Lock
from hushcount.device.codegen.rows import MISSING, Rows
from hushcount.study.simulate.people import People, Population, study_days

_ROWS_AT_ONCE = 1 << 21
_MINUTES_A_DAY = 1440
_AGES = (18, 76)


def invented(lock: Lock, size: int, random: np.random.Generator) -> Population:
    """Everyone wears their device throughout. Readings are made as they are needed, so any number of people fit."""
    # Curves come last, so that no other measure of the same column spoils them.
    measures = sorted((m for m in lock.measures.values() if m.release), key=lambda m: len(m.traits.minutes))
    moments = [_moments(lock, measure) for measure in measures]
    timetable = np.unique(np.concatenate(moments, axis=None))
    days, minutes = np.divmod(timetable, _MINUTES_A_DAY)
    rows_each = len(timetable)

    def take(chosen: NDArray[np.int64]) -> People:
        count = len(chosen)
        values = np.full((count, rows_each, len(lock.columns)), MISSING, np.int32)
        for measure, its_moments in zip(measures, moments, strict=True):
            readings = measure.readings(measure.typical_days(count, len(its_moments), random), random)
            for column, own in zip(measure.columns, readings, strict=True):
                values[:, timetable.searchsorted(its_moments.ravel()), lock.columns.index(column)] = own.reshape(
                    count, -1
                )
        rows = Rows(np.tile(days.astype(np.int32), count), np.tile(minutes.astype(np.uint16), count), values)
        first_rows = np.arange(count) * rows_each
        sexes = random.choice([SEX_CODES["F"], SEX_CODES["M"]], count)
        wearers = np.stack([sexes, random.integers(*_AGES, count)], axis=1).astype(np.uint8)
        groups = random.integers(len(lock.groups) or 1, size=count, dtype=np.uint32)
        return People(rows, wearers.repeat(rows_each, axis=0), first_rows, first_rows + rows_each, groups)

    return Population(size, take, max(1, _ROWS_AT_ONCE // rows_each))


def _moments(lock: Lock, measure: Locked) -> NDArray[np.int64]:
    """When it has readings, as minutes since 1970 with a row for each day."""
    assert measure.release is not None
    daily = measure.release.min_days > 1 or measure.traits.needs_every_day
    days = np.array(study_days(lock)[:: 1 if daily else measure.release.every_days])
    return days[:, None] * _MINUTES_A_DAY + measure.traits.minutes
