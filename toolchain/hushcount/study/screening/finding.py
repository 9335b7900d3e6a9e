"""Scores, flags and clusters for a table of curves or of collected indexes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import ShownTable
from hushcount.core.kinds.anomaly import detectors
from hushcount.core.kinds.detector import INDEX_BYTES, Detector
from hushcount.core.units import MILLI
from hushcount.donor.tables.layout import Layout
from hushcount.study import blas
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import MISSING, Curves, CurveTable, Table
from hushcount.study.anomaly.fitting import fit, index_for
from hushcount.study.anomaly.options import FALSE_ALARMS, MAX_FALSE_ALARMS, MIN_FALSE_ALARMS
from hushcount.study.screening import collected, panels, search
from hushcount.study.screening import paper as published
from hushcount.study.screening.paper import Paper

if TYPE_CHECKING:
    from hushcount.core.lock import Lock

Method = Literal["score", "index", "paper"]
NO_GUARANTEE = "An index has no privacy guarantee, and can give away much of a day's curve: treat it as health data."
_DAYS_AT_ONCE = 4096


@dataclass(frozen=True, repr=False)
class Anomalies(ShownTable):
    """`table` has `person`, `score`, `anomaly` (0 or 1) and `cluster` (1 is the largest; 0 has no similar peer).

    All three are null for a day with too many gaps. Where people have several days, `date` or `period` follows.
    """

    table: pl.DataFrame
    method: Method
    basis: Literal["reference", "table", "study"]  # what says which days are usual
    threshold: float  # A higher score is an anomaly.
    false_alarms: float | None = None
    radius: int | None = None  # in bits, between similar indexes
    indexes: NDArray[np.uint8] | None = None  # a row for each of the table's; zeros where there is no score
    curves: Curves | None = None  # likewise; None for collected indexes
    origin: str | None = None  # of collected indexes: "devices", "simulated" or "synthetic"

    def remarks(self) -> list[str]:
        flagged, scored = self.table["anomaly"].sum(), self.table["score"].count()
        return [f"Flagged {flagged:,} of {scored:,} days, which score above {self.threshold:g}"]


@blas.one_thread()
def find_anomalies(
    table: Table | str,
    reference: Table | str | None = None,
    *,
    lock: Lock | None = None,
    measure: str | None = None,
    method: Method = "score",
    false_alarms: float | None = None,
    radius: int | None = None,
    sensors: Sequence[str] | None = None,
    paper: Paper | None = None,
    seed: int = 0,
    layout: Layout | None = None,
) -> Anomalies:
    """Find the unusual days in `table`.

    What is usual comes from `reference`, a table of normal people; or from the anomaly `measure` of a study's `lock`;
    or else from the table itself. With a lock, `table` may hold reports with collected indexes.
    """
    table, layout = Path(table) if isinstance(table, str) else table, layout or Layout()
    reference = Path(reference) if isinstance(reference, str) else reference
    check_numbers(false_alarms, radius, seed)
    if method == "paper":
        given = {"a reference": reference, "a study": lock, "a false-alarm rate": false_alarms, "a radius": radius}
        _refuse("the paper's method", given)
    else:
        _refuse(f"the method {method!r}", {"the paper's indexes, tables and threshold": paper})
    if lock:
        _refuse(
            "a study's detector", {"a reference": reference, "a false-alarm rate": false_alarms, "sensors": sensors}
        )
        return _under_lock(table, lock, _anomaly_measure(lock, measure), method, radius, layout)
    _refuse("a table without its study", {"a measure": measure})
    if collected.holds_reports(table):
        raise HushcountError("this is not a table of curves; if it holds collected indexes, add --study")

    readings = CurveTable(table, layout, sensors)
    if method == "paper":
        return _as_published(readings.curves(readings.grid()), paper or Paper(), seed)
    if reference is None:
        curves = usual = readings.curves(readings.grid())
    else:
        usual, curves = _side_by_side(CurveTable(reference, layout, sensors), readings)
    rate, clean = false_alarms or FALSE_ALARMS, reference is not None
    detector = fit(usual, clean=clean, false_alarms=rate, seed=seed)
    finer = None
    if method == "score" and len(curves.sensors) > panels.MAX_SENSORS:
        finer = panels.panel_scores(usual, curves, clean=clean, false_alarms=rate, seed=seed)
    found = _of_curves(curves, detector, method, radius, finer)
    return replace(found, basis="table" if reference is None else "reference", false_alarms=rate)


def check_numbers(false_alarms: float | None, radius: int | None = None, seed: int = 0) -> None:
    if false_alarms is not None and not MIN_FALSE_ALARMS <= false_alarms <= MAX_FALSE_ALARMS:
        raise HushcountError(
            f"the false-alarm rate is a share from {MIN_FALSE_ALARMS} to {MAX_FALSE_ALARMS}; for 1%, write 0.01"
        )
    if radius is not None and not 0 <= radius <= 8 * INDEX_BYTES:
        raise HushcountError(f"the radius counts an index's bits; choose it from 0 to {8 * INDEX_BYTES}")
    if seed < 0:
        raise HushcountError("the seed is negative; choose 0 or more")


def _refuse(what: str, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value is not None:
            raise HushcountError(f"{what} has no use for {name}; leave one of the two out")


def _anomaly_measure(lock: Lock, wanted: str | None) -> str:
    names = list(detectors(lock.measures))
    if not names:
        raise HushcountError(f'the study {lock.name!r} has no measure of kind "anomaly"; add one, or leave it out')
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise HushcountError(f"choose one of the study's anomaly measures with --measure: {', '.join(names)}")


def _side_by_side(reference: CurveTable, readings: CurveTable) -> tuple[Curves, Curves]:
    """Both on the reference's sensors and times."""
    reference.share_sensors(readings)
    grid, own = reference.grid(), readings.grid()
    # A shorter step has a different roughness, and its sums are smaller.
    if not 0.8 < own.step / grid.step < 1.25:
        raise HushcountError(
            f"{readings.name} has a row every {own.step / 1e6:g} s and {reference.name} every {grid.step / 1e6:g} s, "
            "so their curves cannot be compared; give both at the same times"
        )
    usual = reference.curves(grid)
    return usual, readings.curves(grid, like=usual)


def _under_lock(table: Table, lock: Lock, name: str, method: Method, radius: int | None, layout: Layout) -> Anomalies:
    measure, detector = lock.measures[name], detectors(lock.measures)[name]
    if not collected.holds_reports(table):
        if method == "index" and not detector.index:
            raise HushcountError(f"the measure {name!r} has no index; use the method 'score'")
        readings = CurveTable(table, layout, measure.columns, calendar=True)
        return _of_curves(readings.device_curves(detector), detector, method, radius)

    keys, indexes, origin = collected.read_indexes(table, lock, name)
    assert detector.index
    notice(NO_GUARANTEE)
    scores = np.where(indexes.any(axis=1), host.index_scores(detector, indexes), host.NO_SCORE)
    found = _flagged(keys, scores, detector.index.threshold, indexes, radius)
    return replace(found, method="index", origin=origin)


def _of_curves(
    curves: Curves,
    detector: Detector,
    method: Method,
    radius: int | None,
    finer: tuple[NDArray[np.int32], int] | None = None,
) -> Anomalies:
    """`finer` has scores and a threshold to use in place of the detector's own."""
    scores, points = host.scores(detector, host.features(detector, curves.readings))
    indexed = (
        detector
        if detector.index
        else detector.model_copy(update={"index": index_for(points[scores != host.NO_SCORE], seed=0)})
    )
    assert indexed.index
    indexes, threshold = host.indexes(indexed, points), detector.threshold
    indexes[scores == host.NO_SCORE] = 0
    if method == "index":
        scores = np.where(scores == host.NO_SCORE, scores, host.index_scores(indexed, indexes))
        threshold = indexed.index.threshold
    elif finer:
        scores, threshold = np.where(scores == host.NO_SCORE, scores, finer[0]), finer[1]
    return replace(_flagged(curves.days, scores, threshold, indexes, radius), method=method, curves=curves)


def _flagged(
    keys: pl.DataFrame, scores: NDArray[np.int32], threshold: int, indexes: NDArray[np.uint8], radius: int | None
) -> Anomalies:
    scored = scores != host.NO_SCORE
    if not scored.any():
        raise HushcountError("every day has too many gaps to be scored; check that its times and sensors are as usual")
    if not scored.all():
        notice(f"No score for {np.count_nonzero(~scored):,} of {len(scored):,} days: too many gaps")
    radius = search.usual_radius(indexes[scored]) if radius is None else radius
    clusters = np.zeros(len(scores), np.int32)
    clusters[scored] = search.index_clusters(indexes[scored], radius)
    table = _table(keys, scores / MILLI, scores > threshold, clusters, scored)
    return Anomalies(table, "score", "study", threshold / MILLI, radius=radius, indexes=indexes)


def _as_published(curves: Curves, paper: Paper, seed: int) -> Anomalies:
    """The paper has no score or gaps. Here the score is 1 over the cluster's size, and a gap is the curve's mean."""
    vectors = paper.vectors(curves.grid.samples, seed)
    batches = []
    for first in range(0, len(curves.readings), _DAYS_AT_ONCE):
        readings = curves.readings[first : first + _DAYS_AT_ONCE]
        present = readings != MISSING
        means = (readings * present).sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True).clip(1)
        batches.append(published.health_indexes(np.where(present, readings, means), vectors))
    scored = (curves.readings != MISSING).any(axis=(1, 2))
    clusters = np.zeros(len(scored), np.int32)
    clusters[scored] = published.clusters(np.concatenate(batches)[scored], paper.least_similarity)
    isolated = clusters == search.ISOLATED
    scores = np.where(isolated, 1, 1 / np.bincount(clusters)[clusters])
    return Anomalies(_table(curves.days, scores, isolated, clusters, scored), "paper", "table", 0.5, curves=curves)


def _table(
    keys: pl.DataFrame,
    scores: NDArray[np.float64],
    flags: NDArray[np.bool_],
    clusters: NDArray[np.int32],
    scored: NDArray[np.bool_],
) -> pl.DataFrame:
    results = pl.DataFrame({"score": scores, "anomaly": flags.astype(np.int8), "cluster": clusters})
    results = results.select(pl.when(pl.Series(scored)).then(pl.all()))
    when = keys.drop("person").get_columns() if keys["person"].n_unique() < len(keys) else []
    return pl.DataFrame([keys["person"], *results, *when])
