"""The detector of a study's anomaly measure."""

from __future__ import annotations

from hushcount.anomaly.curves import Readings
from hushcount.anomaly.detector import Detector
from hushcount.anomaly.fitting import fit
from hushcount.errors import HushcountError
from hushcount.study.anomaly import AnomalyOptions
from hushcount.study.schema import Study

FEWEST_PEOPLE = 30  # The lock is published, so it must describe a crowd.


def detector_for(study: Study, measure: AnomalyOptions) -> tuple[tuple[str, ...], Detector]:
    """The columns that it reads, and the detector."""
    reference = Readings(study.folder / measure.reference, study.table, measure.columns, calendar=True)
    if (people := reference.days["person"].n_unique()) < FEWEST_PEOPLE:
        raise HushcountError(
            f"{reference.name} has the curves of {people} people. The lock is published and would say too much about "
            f"each of them; give at least {FEWEST_PEOPLE}"
        )
    curves = reference.device_curves()
    detector = fit(curves, clean=True, false_alarms=measure.false_alarms, seed=study.seed, on_device=True)
    columns = measure.columns or curves.sensors
    return columns, detector if measure.release_index else detector.model_copy(update={"index": None})
