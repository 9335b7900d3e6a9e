"""The kind `anomaly`: whether a day's curves lie far from those of a reference.

firmware/runtime/measures/hc_anomaly.h says what each of a detector's integers means. Donors get them from a study that
they need not trust, so nothing that passes these checks can make the C overflow or leave its arrays.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hushcount.base import resources
from hushcount.base.csource import Table, Value
from hushcount.base.native import C
from hushcount.core.columns import MAX_MILLI, MILLI
from hushcount.core.kinds.kind import Daily, Index, Locked, Traits, Wiring
from hushcount.core.privacy.release import NumericRelease
from hushcount.core.section import Days, Section

MAX_SENSORS: int = C.HC_MOST_COLUMNS
MINUTES_A_DAY = 1440
INDEX_BYTES: int = C.HC_INDEX_BYTES
MAX_READING = MAX_MILLI
Reading = Annotated[int, Field(ge=-MAX_READING, le=MAX_READING)]
Score = Annotated[int, Field(ge=0, le=2**31 - 1)]
Word = Annotated[int, Field(ge=0, le=2**16 - 1)]
Row = tuple[Annotated[int, Field(ge=-127, le=127)], ...]
_BENCHMARK_BYTES, _INDEX_CODE_BYTES = 160, 480


class Sensor(Section):
    least: Reading
    most: Reading
    origin: Reading
    roughness: int = Field(ge=0, le=C.HC_ANOMALY_TOP_LEVEL)
    changes: int = Field(ge=0, le=MINUTES_A_DAY)
    shift: int = Field(ge=0, le=C.HC_ANOMALY_ROOT)
    reach: int = Field(ge=1, le=255)


class IndexSettings(Section):
    seed: int = Field(ge=0, lt=2**32)
    gain: int = Field(ge=1, le=C.HC_INDEX_MAX_GAIN)
    threshold: Score  # for scores that are worked out from an index alone


class DaySummary(Section):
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


class Detector(DaySummary):
    middles: tuple[Word, ...]
    gains: tuple[Annotated[int, Field(ge=0, le=C.HC_ANOMALY_MAX_GAIN)], ...]
    directions: tuple[Row, ...] = Field(max_length=C.HC_ANOMALY_MAX_DIRECTIONS)
    centres: tuple[Row, ...] = Field(min_length=1, max_length=C.HC_ANOMALY_MAX_CENTRES)
    handicaps: tuple[Annotated[int, Field(ge=0, le=C.HC_ANOMALY_MAX_PENALTY)], ...]  # the C's `penalties`
    fewest_features: int = Field(ge=1)
    gap: Word
    gain: Word = Field(ge=1)
    threshold: Score
    index: IndexSettings | None = None  # In a lock, only if the study asks for the index.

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
    def unfitted(cls, summary: DaySummary, **known: object) -> Detector:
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
        day = DaySummary(
            first_minute=0, step_minutes=1, samples=MINUTES_A_DAY, blocks=blocks, fewest_samples=1, sensors=each
        )
        return cls.unfitted(day, index=IndexSettings(seed=0, gain=1, threshold=0) if indexed else None)


def blocks_for(sensors: int, samples: int) -> int:
    """About as many features as the index has bytes, but 7 for each sensor if they fit, so that curves keep a shape."""
    each = max(INDEX_BYTES // sensors, min(7, C.HC_ANOMALY_MOST_FEATURES // sensors))
    return min(each - 1, samples, 24)


def detector_table(detector: Detector, name: str) -> Table:
    return indexer(detector, name) if detector.index else Table("hc_detector", name, _fields(detector, name))


def indexer(summary: DaySummary, name: str) -> Table:
    index = summary.index if isinstance(summary, Detector) else None
    own = index.model_dump(include={"seed", "gain"}) if index else {}
    return Table("hc_indexer", name, own | {"detector": _fields(summary, name)})


def _fields(summary: DaySummary, name: str) -> dict[str, Value]:
    one = 1 << C.HC_ANOMALY_RATE_BITS
    fields: dict[str, Value] = {
        "sample_rate": -(-one // summary.step_minutes),
        "block_rate": -(-one * summary.blocks // summary.samples),
        "sensor_count": len(summary.sensors),
        "features": summary.features,
    }
    fields |= summary.model_dump(include={"first_minute", "samples", "blocks", "fewest_samples"})
    arrays: dict[str, tuple[str, Value]] = {"sensors": ("hc_anomaly_sensor", [s.model_dump() for s in summary.sensors])}
    if isinstance(summary, Detector):
        fields |= summary.model_dump(include={"threshold", "gap", "gain", "fewest_features"})
        fields |= {"direction_count": len(summary.directions), "centre_count": len(summary.centres)}
        scales = [{"middle": middle, "gain": gain} for middle, gain in zip(summary.middles, summary.gains, strict=True)]
        arrays["scales"] = ("hc_anomaly_scale", scales)
        arrays["directions"] = ("int8_t", list(chain(*summary.directions)))
        arrays["centres"] = ("int8_t", list(chain(*summary.centres)))
        arrays["penalties"] = ("uint32_t", summary.handicaps)
    return fields | {field: Table(ctype, f"{name}_{field}", rows) for field, (ctype, rows) in arrays.items()}


def state_words(detector: Detector) -> int:
    """A measure's state is a multiple of 8 bytes."""
    return (INDEX_BYTES * bool(detector.index) + detector.day_bytes + 7) // 8 * 2


class LockedAnomaly(Locked):
    kind: Literal["anomaly"]
    release: NumericRelease | None = None
    detector: Detector = Field(description="another anomaly detector")
    index_every_days: Days | None = Field(None, description="periods of another length")  # if the index leaves

    @property
    def traits(self) -> Traits:
        first = self.detector.sensors[0]
        return Traits(
            subject=f"whether a day of your {' and '.join(self.columns)} was unusual",
            quantity="share with an anomaly",
            value="flag",
            daily=Daily(low=first.least, high=first.most, combine="mean"),
            outcome_text=_outcome_text,
            trained=("detector",),
            index=Index(self.index_every_days, INDEX_BYTES) if self.index_every_days else None,
        )

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return ()  # The detector takes single readings.

    def wiring(self, symbol: str) -> Wiring:
        detector, indexed = self.detector, self.detector.index is not None
        rows = 4 + len(detector.directions) + len(detector.centres)
        tables = 64 + 20 * len(detector.sensors) + rows * detector.features + 4 * len(detector.centres)  # at 32 bits
        return Wiring(
            files=resources.runtime_files("hc_anomaly", *["hc_anomaly_index"] * indexed),
            add_row="hc_anomaly_add_row",
            end_day="hc_index_end_day" if indexed else "hc_anomaly_end_day",
            settings=detector_table(detector, f"{symbol}_detector"),
            state_bytes=4 * state_words(detector),
            shown_bytes=INDEX_BYTES * indexed,
            code_bytes=1300,
            table_bytes=tables + _BENCHMARK_BYTES + _INDEX_CODE_BYTES * indexed,
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.columns) != len(self.detector.sensors):
            raise ValueError("it does not have one column for each sensor")
        if (self.index_every_days is None) != (self.detector.index is None):
            raise ValueError("an index and its period go together")
        if self.release and self.index_every_days not in (None, self.release.every_days):
            raise ValueError("its index and its reports have different periods")
        return self


def detectors(measures: Mapping[str, Locked]) -> dict[str, Detector]:
    return {name: measure.detector for name, measure in measures.items() if isinstance(measure, LockedAnomaly)}


def _outcome_text(score: int, reason: int, alert: bool) -> str:
    verdict = "ALERT, an unusual day" if alert else "a usual day"
    return "no score: too many gaps" if reason else f"{verdict} (score {score / MILLI:.1f}; typically 1)"
