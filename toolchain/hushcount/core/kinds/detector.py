"""The integers that ship for one anomaly measure. firmware/runtime/measures/hc_anomaly.h says what each one means.

Donors get them from a study that they need not trust, so nothing that passes these checks can make the C overflow or
leave its arrays.
"""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, model_validator

from hushcount.base.native import C
from hushcount.core.section import Section
from hushcount.core.units import MAX_MILLI
from hushcount.study.anomaly.options import MAX_SENSORS

MINUTES_A_DAY = 1440
INDEX_BYTES: int = C.HC_INDEX_BYTES
MAX_READING = MAX_MILLI

Reading = Annotated[int, Field(ge=-MAX_READING, le=MAX_READING)]
Score = Annotated[int, Field(ge=0, le=2**31 - 1)]
Word = Annotated[int, Field(ge=0, le=2**16 - 1)]
Row = tuple[Annotated[int, Field(ge=-127, le=127)], ...]


class Sensor(Section):
    least: Reading
    most: Reading
    origin: Reading
    roughness: int = Field(ge=0, le=C.HC_ANOMALY_TOP_LEVEL)
    changes: int = Field(ge=0, le=MINUTES_A_DAY)
    shift: int = Field(ge=0, le=C.HC_ANOMALY_ROOT)
    reach: int = Field(ge=1, le=255)


class Index(Section):
    seed: int = Field(ge=0, lt=2**32)
    gain: int = Field(ge=1, le=C.HC_INDEX_MAX_GAIN)
    threshold: Score  # for scores that are worked out from an index alone


class Summary(Section):
    """How a day's readings become features."""

    first_minute: int = Field(ge=0, lt=MINUTES_A_DAY)
    step_minutes: int = Field(ge=1, le=MINUTES_A_DAY)
    samples: int = Field(ge=1, le=MINUTES_A_DAY)
    blocks: int = Field(ge=1)
    fewest_samples: int = Field(ge=1, le=MINUTES_A_DAY)
    sensors: tuple[Sensor, ...] = Field(min_length=1, max_length=MAX_SENSORS)

    @property
    def features(self) -> int:
        return len(self.sensors) * (self.blocks + 1)

    @property
    def day_bytes(self) -> int:
        """The size of the current day's state."""
        track = C.sizeof("hc_anomaly_track")
        return len(self.sensors) * track + 2 * (self.features + 1)

    @model_validator(mode="after")
    def _check_summary(self) -> Self:
        if self.first_minute + (self.samples - 1) * self.step_minutes >= MINUTES_A_DAY:
            raise ValueError("its samples do not fit in a day")
        if self.blocks > self.samples or self.features > C.HC_ANOMALY_MOST_FEATURES:
            raise ValueError("it has too many blocks")
        return self


class Detector(Summary):
    middles: tuple[Word, ...]
    gains: tuple[Annotated[int, Field(ge=0, le=C.HC_ANOMALY_MAX_GAIN)], ...]
    directions: tuple[Row, ...] = Field(max_length=C.HC_ANOMALY_MAX_DIRECTIONS)
    centres: tuple[Row, ...] = Field(min_length=1, max_length=C.HC_ANOMALY_MAX_CENTRES)
    handicaps: tuple[Annotated[int, Field(ge=0, le=C.HC_ANOMALY_MAX_PENALTY)], ...]  # the C's `penalties`
    fewest_features: int = Field(ge=1)
    gap: Word
    gain: Word = Field(ge=1)
    threshold: Score
    index: Index | None = None  # In a lock, only if the study asks for the index.

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows = (self.middles, self.gains, *self.directions, *self.centres)
        if any(len(row) != self.features for row in rows) or self.fewest_features > self.features:
            raise ValueError("its tables do not have one entry for each feature")
        if len(self.handicaps) != len(self.centres):
            raise ValueError("it does not have one penalty for each centre")
        one = 1 << C.HC_ANOMALY_DIRECTION_BITS
        if any(sum(entry**2 for entry in row) > one**2 for row in self.directions):
            raise ValueError("one of its directions is longer than 1")
        return self

    @classmethod
    def unfitted(cls, summary: Summary, **known: object) -> Detector:
        """One that finds nothing, to be filled in stage by stage."""
        zeros = (0,) * summary.features
        tables = {"middles": zeros, "gains": zeros, "directions": (), "centres": (zeros,), "handicaps": (0,)}
        numbers = {"fewest_features": 1, "gap": 0, "gain": 1, "threshold": 0}
        return cls.model_validate(dict(summary) | tables | numbers | known)

    @classmethod
    def blank(cls, sensors: int, indexed: bool) -> Detector:
        """One to plan with before there is a reference."""
        each = (Sensor(least=0, most=0, origin=0, roughness=0, changes=0, shift=0, reach=1),) * sensors
        blocks = blocks_for(sensors, MINUTES_A_DAY)
        day = Summary(
            first_minute=0, step_minutes=1, samples=MINUTES_A_DAY, blocks=blocks, fewest_samples=1, sensors=each
        )
        return cls.unfitted(day, index=Index(seed=0, gain=1, threshold=0) if indexed else None)


def blocks_for(sensors: int, samples: int) -> int:
    """About as many features as the index has bytes, but 7 for each sensor if they fit, so that curves keep a shape."""
    each = max(INDEX_BYTES // sensors, min(7, C.HC_ANOMALY_MOST_FEATURES // sensors))
    return min(each - 1, samples, 24)
