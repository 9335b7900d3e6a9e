"""The demo's one page. It holds nobody's readings."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from hushcount.base import pages
from hushcount.base.printing import Table
from hushcount.cli.demo import findings
from hushcount.cli.demo.donors import own_change_sd
from hushcount.cli.demo.on_boards import Run
from hushcount.cli.demo.rehearsal import Wearer
from hushcount.cli.demo.study import CHANGE, RANK, Setting
from hushcount.core.statement import statement
from hushcount.device.link import bench
from hushcount.study.estimate import Estimates
from hushcount.study.estimate.tables import figure_cells
from hushcount.study.rank.preparing import Trained, summary
from hushcount.study.rank.training import Training, percent

_METHODS = {"full": "Full network", "pruned": "Pruned network", "cuts": "Cut points alone"}


def as_html(
    setting: Setting,
    training: Training,
    runs: Sequence[Run],
    weeks: pl.DataFrame,
    wearers: Sequence[Wearer],
    results: Estimates,
    answer: findings.Answer,
    donors: int,
    notes: Sequence[str],
) -> str:
    trained = training.measures[RANK]
    return pages.render(
        Path(__file__).with_name("report.html"),
        findings=findings,
        setting=setting,
        trained=trained,
        accuracy=_accuracy(trained),
        weeks=weeks,
        boards=[(run, _costs(run), _kernels(run), bench.sizes(run.figures[-1])) for run in runs],
        wearers=wearers,
        arms=_arms(results),
        results=results,
        statement=statement(results.lock),
        answer=answer,
        own_change_sd=own_change_sd(setting),
        donors=donors,
        notes=notes,
        cohort_notes=summary(trained.counts, trained.notes),
    )


def _accuracy(trained: Trained) -> Table:
    methods = [method for method in ("full", "pruned", "cuts") if method in trained.findings[0].scores]
    rows = [
        [scenario.label, f"{found.people:,}", f"{found.held_out_people:,}"]
        + [percent(found.unseen(method).accuracy) for method in methods]
        for scenario, found in trained.scenarios
    ]
    return Table(["Peers", "People", "Held out", *map(_METHODS.__getitem__, methods)], rows, "")


def _costs(run: Run) -> Table:
    return Table(["Job", "Cycles", "ms", "µJ"], [[job, *cells] for job, cells in findings.costs(run).items()], "")


def _kernels(run: Run) -> Table:
    return Table(list(bench.HEADINGS), [row for each in run.figures for row in bench.rows(each)], "")


def _arms(results: Estimates) -> Table:
    arms = (results.of_group(CHANGE, group)[-1] for group in results.lock.groups)
    rows = [[str(arm.group), f"{arm.reports:,}", *figure_cells(arm.mean, False, signed=True)] for arm in arms]
    return Table(["Arm", "Reports", "Mean change", "95% interval"], rows, "")
