"""The detector of a study's anomaly measure."""

from __future__ import annotations

from hushcount.anomaly.curves import MISSING, Curves, Readings
from hushcount.anomaly.detector import Detector
from hushcount.anomaly.fitting import fit
from hushcount.errors import HushcountError
from hushcount.study.anomaly import AnomalyOptions
from hushcount.study.schema import Study

# The lock is published, so it must describe a crowd.
_CROWD = 30
_LARGEST_PART = 0.1


def detector_for(study: Study, measure: AnomalyOptions) -> tuple[tuple[str, ...], Detector]:
    """The columns that it reads, and the detector."""
    reference = Readings(study.folder / measure.reference, study.table, measure.columns, calendar=True)
    curves = reference.device_curves()
    _check_crowd(curves, reference.name)
    detector = fit(curves, clean=True, false_alarms=measure.false_alarms, seed=study.seed, on_device=True)
    columns = measure.columns or curves.sensors
    return columns, detector if measure.release_index else detector.model_copy(update={"index": None})


def _check_crowd(curves: Curves, name: str) -> None:
    for sensor, has_readings in zip(curves.sensors, (curves.readings != MISSING).any(axis=1).T, strict=True):
        days_each = curves.days["person"].filter(has_readings).unique_counts().to_numpy()
        if len(days_each) < _CROWD or days_each.max() > _LARGEST_PART * days_each.sum():
            raise HushcountError(
                f"{name} has {sensor!r} from too few people, and the lock, which is published, would say too much "
                f"about them; give at least {_CROWD}, none of whom has over a tenth of the days"
            )
