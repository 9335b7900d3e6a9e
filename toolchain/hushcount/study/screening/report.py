"""The pages of `hushcount anomalies`, with and without `--own`."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib import dates
from matplotlib.axes import Axes
from numpy.typing import NDArray

from hushcount.base import pages
from hushcount.base.printing import Block, Chart, Document, Text, TextTable
from hushcount.core.device import MISSING
from hushcount.study.anomaly.curves import MINUTE, Curves
from hushcount.study.screening.finding import NO_GUARANTEE, Anomalies, Departures
from hushcount.study.screening.search import ISOLATED
from hushcount.study.typical import in_units

_LISTED, _DRAWN, _CLUSTERS_LISTED = 25, 4, 10
_MAX_POINTS, _PEOPLE_DRAWN, _DAYS_DRAWN = 5000, 8, 180
_FLAGGED, _LINE, _PLAIN = "#c62828", "#1f5fa8", "#8d99a6"
_CLUSTER_COLOURS = ("#3b78b5", "#2a9d78", "#8e63b5", "#b98a1c")
_CURVE_COLOURS = ("#c62828", "#e68a00", "#7b3fa0", "#00808a")
_OWN_LEGEND = (
    "Dots are days, and red ones raised an alert. The blue line follows the last few days. Grey is the band in which "
    "that line usually stays, from the person's earlier days alone."
)


def as_html(found: Anomalies | Departures) -> str:
    warning = "This page shows individual people's readings. Treat it as health data."
    if isinstance(found, Departures):
        blocks = [Text("warning", warning), *found.remarks(), *_own_days(found)]
        return Document(blocks, "Unusual days, by each person's own normal").html()
    if found.origin:
        origin = f" The reports are {found.origin}." * (found.origin != "devices")
        warning = f"These results come from collected indexes. {NO_GUARANTEE}{origin}"
    return Document([Text("warning", warning), *_days(found)], "Unusual days").html()


def _days(found: Anomalies) -> Iterator[Block]:
    scored, when = found.table.with_row_index("row").drop_nulls("score"), found.table.columns[4:]
    flagged, gaps = int(scored["anomaly"].sum()), len(found.table) - len(scored)
    unscored = f" Another {gaps:,} have too many gaps to be scored." * (gaps > 0)
    yield Text("strong", f"{flagged:,} of {len(scored):,} days ({flagged / len(scored):.1%}) are flagged.{unscored}")
    yield f"{_method(found)} A flag says that a day is unusual, not that the person is ill."
    yield _overview(found, scored)
    yield Text("h2", "The strangest days")
    strangest = scored.sort("score", descending=True, maintain_order=True).head(_LISTED)
    if found.curves:
        yield _curves(found.curves, scored, strangest.head(_DRAWN))
    rows = [
        [person, *map(str, day), f"{score:.2f}", "yes" if flag else "no", str(cluster or "none")]
        for _, person, score, flag, cluster, *day in strangest.rows()
    ]
    yield TextTable(
        ["Person", *map(str.capitalize, when), "Score", "Flagged", "Cluster"],
        rows,
        f"The {len(rows)} highest of {len(scored):,} days",
    )
    yield Text("h2", "Clusters")
    peers = scored.filter(pl.col("cluster") != ISOLATED)
    clusters = peers.group_by("cluster").agg(pl.len(), pl.sum("anomaly"), pl.median("score")).sort("cluster")
    similar = f"Two days are similar if their indexes differ in at most {found.radius} of 256 bits. "
    counts = f"Clusters: {len(clusters):,}. Days with no similar day: {len(scored) - len(peers):,}."
    yield f"{similar * (found.radius is not None)}A chain of similar days is a cluster. {counts}"
    if rows := [[str(n), f"{days:,}", f"{flags:,}", f"{score:.2f}"] for n, days, flags, score in clusters.rows()]:
        yield TextTable(["Cluster", "Days", "Flagged", "Median score"], rows[:_CLUSTERS_LISTED])


def _method(found: Anomalies) -> str:
    rate = f"{100 * (found.false_alarms or 0):g}% of normal days"
    basis = {
        "reference": f"The threshold is set so that {rate}, like those of the reference, are flagged.",
        "study": "The reference and the threshold are those of the study's lock.",
        "table": "There is no reference, so the table's own majority says what is usual. The threshold aims to flag "
        f"{rate}, but only a clean reference can hold it to that.",
    }[found.basis]
    indexes = " Scores are worked out from the 256-bit indexes alone." * (found.method == "index")
    ours = f"A typical day scores about 1, and a day above {found.threshold:g} is flagged.{indexes} {basis}"
    paper = "a day with no similar day is flagged, and its score is 1 over the size of its cluster."
    return f"The method is Ano-Det as published: {paper}" if found.method == "paper" else ours


def _some(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sample(min(len(rows), _MAX_POINTS), seed=0)


def _overview(found: Anomalies, scored: pl.DataFrame) -> Chart:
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
    return Chart(plot, "An index is a short summary of a day. On the map each dot is a day, and like days lie close.")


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


def _curves(curves: Curves, scored: pl.DataFrame, strangest: pl.DataFrame) -> Chart:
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
    names = [f" {', '.join(map(str, [person[:30], *day]))}" for _, person, _, _, _, *day in strangest.rows()]
    plot.legend(handles, names, loc="outside upper center", ncols=2, frameon=False)
    return Chart(plot, "Grey shows the median, and the middle 90%, of the days that are not flagged.")


def _own_days(found: Departures) -> Iterator[Block]:
    days = found.table.with_row_index("row")
    highest = days.drop_nulls("score").sort("score", descending=True, maintain_order=True)
    alerts = highest.filter(pl.col("anomaly") == 1)
    each = max(1, _LISTED // max(1, alerts["person"].n_unique()))  # so that one long illness does not fill the list
    whole = f"{len(alerts):,} alerts of {alerts['person'].n_unique():,} people"
    alerts = alerts.filter(pl.int_range(pl.len()).over("person") < each).head(_LISTED)
    rows = [[person, str(date), f"{score:.2f}", _moved(found, row)] for row, person, date, score, _ in alerts.rows()]
    if rows:
        yield from (
            Text("h2", "The highest alerts"),
            Text("note", f"These are {len(alerts)} of {whole}, and at most {each} for each person."),
        )
        yield TextTable(["Person", "Day", "Score", "What moved"], rows)
    if len(highest):
        people = highest["person"].n_unique()
        shown = f"These are {min(people, _PEOPLE_DRAWN)} of {people:,} people. {_OWN_LEGEND}"
        yield from (Text("h2", "The people with the highest scores"), Text("note", shown))
    for _, person, date, *_ in highest.unique("person", keep="first", maintain_order=True).head(_PEOPLE_DRAWN).rows():
        near = (pl.col("date") - date).dt.total_days().abs() <= _DAYS_DRAWN // 2
        yield from (Text("h3", f"Person {person}"), _plot(found, days.filter(near, person=person)))


def _moved(found: Departures, row: int) -> str:
    """The columns that gave at least half as much as the one that gave most."""
    parts, measure = found.parts[row]["part"], found.measure
    return ", ".join(
        f"{measure.columns[at]} {'up' if measure.watched[at].weight > 0 else 'down'}"
        for at in np.argsort(parts)[::-1]
        if parts[at] > parts.max() // 2
    )


def _plot(found: Departures, days: pl.DataFrame) -> Chart:
    measure, parts = found.measure, found.parts[days["row"].to_numpy()]
    when, alert = days["date"].to_numpy(), days["anomaly"].fill_null(0).to_numpy() == 1
    figure = pages.figure(10, 0.5 + 1.5 * len(measure.columns))
    panels = figure.subplots(len(measure.columns), sharex=True, squeeze=False)[:, 0]
    for axes, name, watched, own in zip(panels, measure.columns, measure.watched, parts.T, strict=True):
        level = np.where(own["level"] == MISSING, np.nan, own["level"])
        normal = np.where(own["part"] == MISSING, np.nan, own["normal"])
        low, high = (in_units(watched, normal + side * 2 * own["spread"]) for side in (-1, 1))
        axes.fill_between(when, low, high, color=_PLAIN, alpha=0.3, linewidth=0)
        axes.plot(when, in_units(watched, normal + own["recent"]), color=_LINE, linewidth=1.2)
        axes.scatter(when, in_units(watched, level), s=np.where(alert, 22, 7), color=np.where(alert, _FLAGGED, _PLAIN))
        axes.set_ylabel(name[:24])
        axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    return Chart(figure, f"The days of {days['person'][0]} against their normal.")
