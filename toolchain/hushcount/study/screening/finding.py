"""Scores and flags: of curves or collected indexes against other people's, or of days against one's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.parquet_footer import footer_of
from hushcount.base.printing import ShownTable
from hushcount.core.columns import MILLI
from hushcount.core.device import MISSING
from hushcount.core.kinds.anomaly import INDEX_BYTES, Detector, detectors
from hushcount.core.kinds.departure import LockedDeparture
from hushcount.core.lock import INDEX_SUFFIX, Lock
from hushcount.donor.tables.layout import Layout
from hushcount.study import blas
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import Curves, CurveTable, Table
from hushcount.study.anomaly.fitting import fit, index_for
from hushcount.study.estimate.tallying import SEVERAL_PSEUDONYMS, Flags, open_sources
from hushcount.study.kinds import FALSE_ALARMS, MAX_FALSE_ALARMS, MIN_FALSE_ALARMS, SIGNS, DepartureMeasure
from hushcount.study.privacy import counting
from hushcount.study.rows import device_rows, read_readings
from hushcount.study.screening import search
from hushcount.study.screening.search import Paper
from hushcount.study.servers import store

Method = Literal["score", "index", "paper"]
NO_GUARANTEE = "An index has no privacy guarantee, and can give away much of a day's curve: treat it as health data."
_MOST_SENSORS = 9  # With more, a detector's features leave each too few blocks to show a shape.
_DAYS_AT_ONCE = 4096
_DEPARTED = np.dtype([(name, np.int32) for name in ("level", "normal", "recent", "spread", "part")])
_REPORT_COLUMNS = {"donor", "digest", "report"}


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
        found = f"Flagged {flagged:,} of {scored:,} days, which score above {self.threshold:g}"
        if self.curves and self.method != "paper" and (count := len(self.curves.sensors)) > _MOST_SENSORS:
            found += f". Among {count} sensors a change of shape may go unseen; name up to {_MOST_SENSORS} at a time"
        return [found]


@blas.one_thread()
def find_anomalies(
    table: Table,
    reference: Table | None = None,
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
    layout = layout or Layout()
    _check_numbers(false_alarms, radius, seed)
    if method == "paper":
        given = {"a reference": reference, "a study": lock, "a false-alarm rate": false_alarms, "a radius": radius}
        _refuse("the paper's method", given)
    else:
        _refuse(f"the method {method!r}", {"the paper's indexes, tables and threshold": paper})
    if lock:
        fixed = {"a reference": reference, "a false-alarm rate": false_alarms, "sensors": sensors}
        _refuse("a study's detector", fixed)
        return _under_lock(table, lock, _anomaly_measure(lock, measure), method, radius, layout)
    _refuse("a table without its study", {"a measure": measure})
    if _holds_reports(table):
        raise HushcountError("this is not a table of curves; if it holds collected indexes, add --study")

    readings = CurveTable(table, layout, sensors)
    if method == "paper":
        return _as_published(readings.curves(readings.grid()), paper or Paper(), seed)
    if reference is None:
        curves = usual = readings.curves(readings.grid())
    else:
        usual, curves = _side_by_side(CurveTable(reference, layout, sensors), readings)
    rate = false_alarms or FALSE_ALARMS
    found = _of_curves(curves, fit(usual, clean=reference is not None, false_alarms=rate, seed=seed), method, radius)
    return replace(found, basis="table" if reference is None else "reference", false_alarms=rate)


def _check_numbers(false_alarms: float | None, radius: int | None = None, seed: int = 0) -> None:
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
    if not _holds_reports(table):
        if method == "index" and not detector.index:
            raise HushcountError(f"the measure {name!r} has no index; use the method 'score'")
        readings = CurveTable(table, layout, measure.columns, calendar=True)
        return _of_curves(readings.device_curves(detector), detector, method, radius)

    keys, indexes, origin = _read_indexes(table, lock, name)
    assert detector.index
    notice(NO_GUARANTEE)
    scores = np.where(indexes.any(axis=1), host.index_scores(detector, indexes), host.NO_SCORE)
    found = _flagged(keys, scores, detector.index.threshold, indexes, radius)
    return replace(found, method="index", origin=origin)


def _of_curves(curves: Curves, detector: Detector, method: Method, radius: int | None) -> Anomalies:
    scores, points = host.scores(detector, host.features(detector, curves.readings))
    index = detector.index or index_for(points[scores != host.NO_SCORE], seed=0)
    indexed = detector.model_copy(update={"index": index})
    indexes, threshold = host.indexes(indexed, points), detector.threshold
    indexes[scores == host.NO_SCORE] = 0
    if method == "index":
        scores = np.where(scores == host.NO_SCORE, scores, host.index_scores(indexed, indexes))
        threshold = index.threshold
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
        batches.append(search.health_indexes(np.where(present, readings, means), vectors))
    scored = (curves.readings != MISSING).any(axis=(1, 2))
    clusters = np.zeros(len(scored), np.int32)
    clusters[scored] = search.paper_clusters(np.concatenate(batches)[scored], paper.least_similarity)
    isolated = clusters == search.ISOLATED
    scores = np.where(isolated, 1, 1 / np.bincount(clusters)[clusters])
    return Anomalies(_table(curves.days, scores, isolated, clusters, scored), "paper", "table", 0.5, curves=curves)


def _table(keys: pl.DataFrame, scores: ArrayLike, flags: Flags, clusters: ArrayLike, scored: Flags) -> pl.DataFrame:
    results = pl.DataFrame({"score": scores, "anomaly": flags.astype(np.int8), "cluster": clusters})
    results = results.select(pl.when(pl.Series(scored)).then(pl.all()))
    when = keys.drop("person").get_columns() if keys["person"].n_unique() < len(keys) else []
    return pl.DataFrame([keys["person"], *results, *when])


def _holds_reports(source: Path | pl.DataFrame) -> bool:
    if isinstance(source, pl.DataFrame):
        return set(source.columns) >= _REPORT_COLUMNS
    if not source.is_file():
        return source.is_dir()
    footer = footer_of(source)
    return set(footer.names) >= _REPORT_COLUMNS if footer else store.is_store(source)


def _read_indexes(source: Path | pl.DataFrame, lock: Lock, measure: str) -> tuple[pl.DataFrame, NDArray[np.uint8], str]:
    """`person` and `period` for each index, the indexes, and where the reports came from."""
    name = "the table" if isinstance(source, pl.DataFrame) else source
    sources = open_sources(source)
    for each in sources:
        if each.impersonates:
            notice(f"Left out {each.name}: {SEVERAL_PSEUDONYMS}")
    sources = [each for each in sources if not each.impersonates]
    wanted = pl.col("measure") == measure + INDEX_SUFFIX
    batches = [batch.filter(wanted) for each in sources for batch in each.batches()]
    if not sum(map(len, batches)):
        remedy = "check the file" if measure in lock.indexes else "a study collects them only if `release_index = true`"
        raise HushcountError(f"{name} holds no index of the measure {measure!r}; {remedy}")
    rows = pl.concat(batches)
    if foreign := rows.filter(pl.col("digest").ne_missing(lock.digests[measure]))["digest"].to_list():
        raise HushcountError(
            f"{len(foreign):,} of the {len(rows):,} indexes in {name} were made under other parameters (digest "
            f"{foreign[0]!r:.20}, where the lock has {lock.digests[measure]!r}), and cannot be compared. Keep the rows "
            "of one digest, and give the lock that made them; earlier locks are in build/locks"
        )
    if measure not in lock.indexes:
        raise HushcountError(f"under this lock no device sends an index of {measure!r}, so {name} is not genuine")

    rows = rows.unique(["donor", "period", "report"]).sort("period", "donor")
    periods = lock.periods(measure).stop
    sound = pl.col("donor").is_not_null() & (pl.col("period") < periods) & (pl.col("report").bin.size() == INDEX_BYTES)
    kept = rows.filter(sound).filter(~pl.struct("donor", "period").is_duplicated())
    as_bytes = kept["report"].bin.reinterpret(dtype=pl.Array(pl.UInt8, INDEX_BYTES))
    indexes = as_bytes.to_numpy().reshape(-1, INDEX_BYTES)
    possible = counting.is_valid(lock.indexes[measure], indexes)
    if damaged := len(rows) - np.count_nonzero(possible):
        notice(f"{name}: left out {damaged:,} indexes that no device could have sent, or that contradict each other")
    keys = kept.select(pl.col("donor").cast(pl.String).alias("person"), "period").filter(possible)
    origin = next((each.origin for each in sources if each.origin in ("simulated", "synthetic")), "devices")
    return keys, indexes[possible], origin


@dataclass(frozen=True, repr=False)
class Departures(ShownTable):
    """`table` has `person`, `date`, `score` and `anomaly` (0 or 1). The last two are null until there is a normal."""

    table: pl.DataFrame
    measure: LockedDeparture
    parts: NDArray[np.void]  # an `hc_departed` for each row and column

    @property
    def threshold(self) -> float:
        return self.measure.threshold / MILLI

    def remarks(self) -> list[str]:
        flagged, scored = self.table["anomaly"].sum(), self.table["score"].count()
        if not scored:
            return ["No day has a score: that takes 7 earlier days of the same person."]
        return [
            f"Flagged {flagged:,} of {scored:,} days, which score above {self.threshold:g} by "
            f"{', '.join(self.measure.columns)}. An alert is not a diagnosis."
        ]


def find_departures(
    source: Path | pl.DataFrame,
    layout: Layout,
    false_alarms: float | None = None,
    columns: Sequence[str] | None = None,
    measure: LockedDeparture | None = None,
) -> Departures:
    """By the device's C, with a study's `measure`, or else those of the built-in `columns` that the table has."""
    _check_numbers(false_alarms)
    if unknown := [name for name in columns or () if name not in SIGNS]:
        raise HushcountError(f"--own knows {', '.join(SIGNS)}; for {unknown[0]!r}, give a study with a `departure`")
    wanted = measure or _built_in(list(dict.fromkeys(columns or SIGNS)), false_alarms)
    table = read_readings(_alone(wanted), source, layout, optional=() if measure or columns else wanted.columns)
    if measure is None:
        present = [name for name in wanted.columns if name in table.columns and table[name].count()]
        if not present:
            raise HushcountError(f"the table has no readings of {', '.join(wanted.columns)}; add one of those columns")
        # The mean of a day's heart rate mostly follows activity.
        spare = "heart_rate" if "resting_hr" in present and not columns else None
        measure = _built_in([name for name in present if name != spare], false_alarms)

    number = pl.col("row").min().over("person").alias("number")  # People keep their order of first appearance.
    table = table.with_row_index("row").with_columns(number)
    table = table.sort("number", "time" if "time" in table.columns else "date", maintain_order=True)
    days = table.filter(pl.struct("number", "date").is_first_distinct()).select("person", "date")
    scores, parts = _departure_scores(measure, table, len(days))
    score = pl.Series("score", scores).replace(MISSING, None)
    anomaly = (score > measure.threshold).cast(pl.Int64).alias("anomaly")
    return Departures(days.with_columns((score / MILLI).round(3), anomaly), measure, parts)


def _built_in(columns: list[str], false_alarms: float | None) -> LockedDeparture:
    rate = false_alarms or FALSE_ALARMS
    return DepartureMeasure(kind="departure", columns=tuple(columns), false_alarms=rate).locked()


def _alone(measure: LockedDeparture) -> Lock:
    """Tables become a device's rows by way of a lock."""
    return Lock(format=2, name="own", settings="0" * 64, measures={"own": measure.model_copy(update={"release": None})})


def _departure_scores(
    measure: LockedDeparture, table: pl.DataFrame, days: int
) -> tuple[NDArray[np.int32], NDArray[np.void]]:
    c, rows = native.library(), device_rows(_alone(measure), table)
    described = measure.wiring("own").settings
    assert described is not None
    settings = c.table(described)
    scores, parts = np.empty(days, np.int32), np.zeros((days, len(measure.watched)), _DEPARTED)
    people, dates = table["number"].to_numpy().astype(np.uint32), rows.days.astype(np.uint16)
    c.score_days(settings, len(table), people, dates, rows.values, scores, parts)
    return scores, parts
