"""The kind `anomaly`: whether a day's curves lie far from those of a reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from hushcount.base import resources
from hushcount.core.kinds import detector_tables as emitting
from hushcount.core.kinds.column import Daily
from hushcount.core.kinds.detector import INDEX_BYTES, Detector
from hushcount.core.kinds.kind import Benchmark, Index, Kind, Locked, Options, Traits, Wiring
from hushcount.core.privacy.options import Days
from hushcount.core.privacy.release import NumericRelease, Release, release_for
from hushcount.core.privacy.scale import Scale
from hushcount.core.units import MILLI
from hushcount.study.anomaly.options import AnomalyOptions
from hushcount.study.typical import Typical

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from hushcount.boards import Chip
    from hushcount.core.kinds.kind import Readings
    from hushcount.study.context import Context

_TYPICAL_SHARE = 0.05
_BENCHMARK_BYTES, _INDEX_CODE_BYTES = 160, 480


class AnomalyMeasure(AnomalyOptions, Options):
    kind: Literal["anomaly"]

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return {}  # Fitting finds its columns' ranges in the context.

    @property
    def columns_named(self) -> Sequence[str] | None:
        return self.columns

    def release(self) -> Release | None:
        return release_for(self, self.mechanism_or(None), Scale.of_bins((0, 1), None))

    def lock(self, name: str, context: Context, draft: bool) -> LockedAnomaly:
        if draft:
            columns = self.columns or ("readings",)
            detector = Detector.blank(len(columns), self.release_index)
        else:
            from hushcount.study.anomaly.studies import detector_for

            columns, detector = detector_for(context, self)
        every_days = self.every_days if self.release_index else None
        return LockedAnomaly(
            kind=self.kind, columns=columns, release=self.release(), detector=detector, index_every_days=every_days
        )


class LockedAnomaly(Locked):
    kind: Literal["anomaly"]
    release: NumericRelease | None = None
    detector: Detector = Field(description="another anomaly detector")
    index_every_days: Days | None = Field(None, description="periods of another length")  # if the index leaves

    @property
    def traits(self) -> Traits:
        detector, first = self.detector, self.detector.sensors[0]
        return Traits(
            subject=f"whether a day of your {' and '.join(self.columns)} was unusual",
            quantity="share with an anomaly",
            value="flag",
            daily=Daily(low=first.least, high=first.most, combine="mean"),
            joined=(),
            peer=None,
            outcome_text=_outcome_text,
            trained=("detector",),
            models=(),
            index=Index(self.index_every_days, INDEX_BYTES) if self.index_every_days else None,
            flaw=None,
            minutes=[detector.first_minute + sample * detector.step_minutes for sample in range(detector.samples)],
            needs_every_day=False,
        )

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return ()  # The detector takes single readings.

    def wiring(self, symbol: str) -> Wiring:
        detector, indexed = self.detector, self.detector.index is not None
        return Wiring(
            files=resources.runtime_files("hc_anomaly", *["hc_anomaly_index"] * indexed),
            add_row="hc_anomaly_add_row",
            end_day="hc_index_end_day" if indexed else "hc_anomaly_end_day",
            settings=emitting.table(detector, f"{symbol}_detector"),
            state_bytes=4 * emitting.state_words(detector),
            shown_bytes=emitting.shown_bytes(detector),
            code_bytes=1300,
            table_bytes=emitting.table_bytes(detector) + _BENCHMARK_BYTES + _INDEX_CODE_BYTES * indexed,
        )

    @classmethod
    def compile_models(
        cls, measures: Mapping[str, Self], models: Path, board: Chip | None, flash_bytes: int | None
    ) -> dict[str, str]:
        return {}

    def benchmarks(self, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
        from hushcount.study.anomaly import invented

        days = invented.days(self.detector, [row.index(column) for column in self.columns], len(row), random)
        bodies = invented.bodies(self.detector, len(row))
        return [Benchmark(f"a day's {part}", part, body, size, days) for part, (body, size) in bodies.items()]

    def typical_shares(self, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
        import numpy as np

        share = min(max(expected.mean, 0), 1) if expected else _TYPICAL_SHARE
        return Typical(share, (share * (1 - share)) ** 0.5), np.array([1 - share, share])

    def typical_days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        return (random.random((people, days)) < _TYPICAL_SHARE).astype("int32")

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        return round(place), None

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        from hushcount.study.anomaly import invented

        return invented.invented_curves(self.detector, days > 0, random)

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


ANOMALY = Kind(AnomalyMeasure, LockedAnomaly)
