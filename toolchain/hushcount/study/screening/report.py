"""The HTML report of `hushcount anomalies`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import pages
from hushcount.study.anomaly.curves import MINUTE, MISSING, Curves
from hushcount.study.screening.finding import NO_GUARANTEE, Anomalies
from hushcount.study.screening.search import ISOLATED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED, _DRAWN, _CLUSTERS_LISTED = 25, 4, 10
_MAX_POINTS = 5000
_FLAGGED, _PLAIN = "#c62828", "#8d99a6"
_CLUSTER_COLOURS = ("#3b78b5", "#2a9d78", "#8e63b5", "#b98a1c")
_CURVE_COLOURS = ("#c62828", "#e68a00", "#7b3fa0", "#00808a")


def render(found: Anomalies) -> str:
    scored = found.table.with_row_index("row").drop_nulls("score")
    strangest = scored.sort("score", descending=True, maintain_order=True).head(_LISTED)
    clusters = (
        scored.filter(pl.col("cluster") != ISOLATED)
        .group_by("cluster")
        .agg(days=pl.len(), flagged=pl.col("anomaly").sum(), score=pl.col("score").median())
        .sort("cluster")
    )
    return pages.render(
        Path(__file__).with_name("report.html"),
        found=found,
        warning=NO_GUARANTEE,
        scored=len(scored),
        flagged=scored["anomaly"].sum(),
        isolated=(scored["cluster"] == ISOLATED).sum(),
        cluster_count=len(clusters),
        clusters=clusters.head(_CLUSTERS_LISTED).to_dicts(),
        when=found.table.columns[4:],
        strangest=strangest.to_dicts(),
        overview=_overview(found, scored),
        curves=_curves(found.curves, scored, strangest.head(_DRAWN)) if found.curves else None,
    )


def _some(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(min(len(rows), _MAX_POINTS), seed=0)


def _overview(found: Anomalies, scored: pl.DataFrame) -> str:
    plot = pages.figure(10, 4.2)
    histogram, *others = plot.subplots(1, 1 if found.indexes is None else 2, squeeze=False)[0]
    scores, flags = scored["score"].to_numpy().clip(1e-3), scored["anomaly"].to_numpy() == 1
    edges = np.geomspace(min(scores.min(), found.threshold) / 1.1 or 1e-3, max(scores.max(), found.threshold) * 1.1, 50)
    histogram.hist([scores[~flags], scores[flags]], edges, stacked=True, color=[_PLAIN, _FLAGGED])
    histogram.axvline(found.threshold, color="black", linestyle="--", label=f"threshold {found.threshold:g}")
    histogram.set(xscale="log", xlabel="score", ylabel="days", title="Scores")
    ticks = [tick for power in range(-3, 7) for tick in (10.0**power, 3 * 10.0**power) if edges[0] <= tick <= edges[-1]]
    histogram.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    histogram.minorticks_off()
    histogram.legend(frameon=False)
    if found.indexes is not None:
        _map(others[0], found.indexes, _some(scored))
    return pages.image(plot)


def _map(axes: Axes, indexes: NDArray[np.uint8], rows: pl.DataFrame) -> None:
    steps = np.bitwise_count(indexes[rows["row"].to_numpy()]).astype(np.float64)
    steps -= steps.mean(axis=0)
    x, y = (steps @ np.linalg.eigh(steps.T @ steps)[1][:, :-3:-1]).T
    cluster, flags = rows["cluster"].to_numpy(), rows["anomaly"].to_numpy() == 1
    kinds = [(cluster == n, colour, f"cluster {n}") for n, colour in enumerate(_CLUSTER_COLOURS, 1)]
    kinds.append(((cluster == ISOLATED) | (cluster > len(_CLUSTER_COLOURS)), _PLAIN, "others"))
    for members, colour, label in kinds:
        if members.any():
            axes.scatter(x[members], y[members], s=9, color=colour, linewidths=0, label=label)
    axes.scatter(x[flags], y[flags], s=45, facecolors="none", edgecolors=_FLAGGED, linewidths=0.9, label="anomaly")
    axes.set(xticks=[], yticks=[], title="A map of the indexes")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _curves(curves: Curves, scored: pl.DataFrame, strangest: pl.DataFrame) -> str:
    def values(rows: pl.DataFrame) -> NDArray[np.float64]:
        readings = curves.readings[rows["row"].to_numpy()]
        return np.where(readings == MISSING, np.nan, readings / np.array(curves.per_unit))

    usual, strange = values(_some(scored.filter(pl.col("anomaly") == 0))), values(strangest)
    grid, count = curves.grid, len(curves.sensors)
    unit, per_unit = ("hour", 60 * MINUTE) if grid.step * grid.samples > 120 * MINUTE else ("time", MINUTE // 60)
    times = (grid.first + (np.arange(grid.samples) + 0.5) * grid.step) / per_unit
    columns = min(count, 2)
    plot = pages.figure(10, 0.6 + 2.4 * -(-count // columns))
    for position, sensor in enumerate(curves.sensors):
        axes = plot.add_subplot(-(-count // columns), columns, position + 1, title=sensor, xlabel=unit)
        seen = np.isfinite(usual[:, :, position]).any(axis=0)
        handles = []
        if seen.any():
            low, middle, high = np.nanquantile(usual[:, seen, position], [0.05, 0.5, 0.95], axis=0)
            axes.fill_between(times[seen], low, high, color=_PLAIN, alpha=0.3, linewidth=0)
            axes.plot(times[seen], middle, color="#55616e")
        for day, colour in zip(strange[:, :, position], _CURVE_COLOURS, strict=False):
            present = np.isfinite(day)
            handles += axes.plot(times[present], day[present], color=colour, linewidth=1)
    names = [f" {person[:30]}" for person in strangest["person"]]
    plot.legend(handles, names, loc="outside upper center", ncols=_DRAWN, frameon=False)
    return pages.image(plot)
