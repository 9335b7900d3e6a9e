"""The HTML report of `hushcount anomalies --own`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib import dates

from hushcount.base import pages
from hushcount.base.printing import Table
from hushcount.device.codegen.rows import MISSING
from hushcount.study.screening.own import Departures
from hushcount.study.typical import in_units

_DRAWN, _LISTED, _DAYS_DRAWN = 8, 25, 180
_ALERT, _LINE, _PLAIN = "#c62828", "#1f5fa8", "#8d99a6"


def render(found: Departures) -> str:
    days = found.table.with_row_index("row")
    highest = days.drop_nulls("score").sort("score", descending=True, maintain_order=True)
    alerts = highest.filter(pl.col("anomaly") == 1)
    each = max(1, _LISTED // max(1, alerts["person"].n_unique()))  # so that one long illness does not fill the list
    alerts = alerts.filter(pl.int_range(pl.len()).over("person") < each).head(_LISTED)
    rows = [[person, str(date), f"{score:.2f}", _moved(found, row)] for row, person, date, score, _ in alerts.rows()]
    worst = highest.unique("person", keep="first", maintain_order=True).head(_DRAWN)
    near = [
        days.filter(pl.col("person") == person, (pl.col("date") - date).dt.total_days().abs() <= _DAYS_DRAWN // 2)
        for person, date in worst.select("person", "date").rows()
    ]
    return pages.render(
        Path(__file__).with_name("own_report.html"),
        remarks=found.remarks(),
        table=Table(["Person", "Day", "Score", "What moved"], rows, ""),
        each=each,
        people=[(own["person"][0], _plot(found, own)) for own in near],
    )


def _moved(found: Departures, row: int) -> str:
    """The columns that gave at least half as much as the one that gave most."""
    parts, measure = found.parts[row]["part"], found.measure
    return ", ".join(
        f"{measure.columns[at]} {'up' if measure.watched[at].weight > 0 else 'down'}"
        for at in np.argsort(parts)[::-1]
        if parts[at] > parts.max() // 2
    )


def _plot(found: Departures, days: pl.DataFrame) -> str:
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
        axes.scatter(when, in_units(watched, level), s=np.where(alert, 22, 7), color=np.where(alert, _ALERT, _PLAIN))
        axes.set_ylabel(name[:24])
        axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    return pages.image(figure)
