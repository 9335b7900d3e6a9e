"""The detector of a study's anomaly measure."""

from __future__ import annotations

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.core.kinds.detector import Detector
from hushcount.study.anomaly.curves import MISSING, Curves, CurveTable
from hushcount.study.anomaly.options import AnomalyOptions
from hushcount.study.anomaly.publishing import CROWD, published, usual_times
from hushcount.study.anomaly.summarising import summary_for
from hushcount.study.context import Context


def detector_for(context: Context, measure: AnomalyOptions) -> tuple[tuple[str, ...], Detector]:
    """The columns that it reads, and the detector."""
    reference = CurveTable(context.folder / measure.reference, context.table, measure.columns, calendar=True)
    curves = reference.device_curves(columns=context.column)
    _check_crowd(curves, reference.name)
    summary = summary_for(curves, np.random.default_rng(0))  # only to carry the times and the plausible ranges
    if (usual := summary.model_copy(update=usual_times(curves))) != summary:
        curves = reference.device_curves(usual)
    detector = published(curves, false_alarms=measure.false_alarms, seed=context.seed)
    columns = measure.columns or curves.sensors
    return columns, detector if measure.release_index else detector.model_copy(update={"index": None})


def _check_crowd(curves: Curves, name: str) -> None:
    for sensor, has_readings in zip(curves.sensors, (curves.readings != MISSING).any(axis=1).T, strict=True):
        if (people := curves.days["person"].filter(has_readings).n_unique()) < CROWD:
            raise HushcountError(
                f"{name} has {sensor!r} from too few people ({people}), and the lock, which is published, would show "
                f"who they are; give at least {CROWD}, however many days each has"
            )
