"""The training report: one HTML file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hushcount.base import pages
from hushcount.core.units import MILLI
from hushcount.study.context import Context
from hushcount.study.rank import preparing
from hushcount.study.rank.results import Trained, summary

_COLUMNS = 5
_TRUE, _GIVEN = "#3b9a63", "#2f6db5"


def render_report(context: Context, measures: Mapping[str, Trained]) -> str:
    return pages.render(
        Path(__file__).with_name("report.html"),
        context=context,
        measures=measures,
        preparing=preparing,
        summary=summary,
        plots=_plots,
        percent=percent,
        reading=_reading,
    )


def percent(share: float) -> str:
    """Rounded down, so that 100% means no error at all."""
    return f"{math.floor(round(share * 1000, 6)) / 10:.1f}%"


def _reading(milli: int) -> str:
    value = milli / MILLI
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _plots(trained: Trained) -> str:
    """For each scenario, the confusion matrix above the two histograms."""
    columns = min(_COLUMNS, len(trained.findings))
    rows = math.ceil(len(trained.findings) / columns)
    width, height = 0.6 + 1.85 * columns, 3.15 * rows
    figure = pages.figure(width, height)
    figure.set_layout_engine("none")  # Solving a layout for so many plots takes seconds.
    bins = np.arange(1, trained.ranking.bins + 1)
    ticks = [1, (len(bins) + 1) // 2, len(bins)]
    for index, (scenario, found) in enumerate(trained.scenarios):
        row, column = divmod(index, columns)
        left, bottom = (0.65 + 1.85 * column) / width, 3.15 * (rows - 1 - row)
        matrix = figure.add_axes((left, (bottom + 1.35) / height, 1.45 / width, 1.45 / height))
        bars = figure.add_axes((left, (bottom + 0.45) / height, 1.45 / width, 0.8 / height))

        confusion = 100 * np.array(found.unseen(trained.ships).confusion)
        edges = np.append(bins, len(bins) + 1) - 0.5
        matrix.pcolorfast(edges, edges, confusion, cmap="Blues", vmin=0)
        matrix.set(xticks=[], yticks=ticks)
        matrix.set_title(scenario.label, fontsize=10, y=1)
        bars.bar(bins - 0.2, confusion.sum(axis=1), 0.4, color=_TRUE)
        bars.bar(bins + 0.2, confusion.sum(axis=0), 0.4, color=_GIVEN)
        bars.set(xlim=edges[[0, -1]], xticks=ticks, yticks=[0, round(100 / len(bins))])
        bars.set_xlabel("bin given", fontsize=8, labelpad=1)
        if column == 0:
            matrix.set_ylabel("true bin", fontsize=8)
            bars.set_ylabel("% of weeks", fontsize=8)
        for axes in (matrix, bars):
            axes.tick_params(labelsize=8, length=2)
    return pages.image(figure)
