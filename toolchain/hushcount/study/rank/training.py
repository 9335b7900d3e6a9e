"""Training all of a study's rank measures, keeping what has not changed, and the report on it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from hushcount.base import files, pages, resources
from hushcount.base.errors import HushcountError
from hushcount.base.models import read_stored
from hushcount.base.notices import notice
from hushcount.base.printing import Document, Shown, TextTable
from hushcount.core.columns import MILLI
from hushcount.core.kinds.ranking import AGE_UNKNOWN, SEX_CODES, Ranking
from hushcount.device.codegen.program import true_bins
from hushcount.study import typical
from hushcount.study.context import Context
from hushcount.study.rank import histograms, preparing
from hushcount.study.rank.cuts import divide, read_cohort, stream
from hushcount.study.rank.host import rank_measures
from hushcount.study.rank.networks import Job, train_networks
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.preparing import Prepared, Trained, TrainingRecord, evaluate, prepare, summary

_COLUMNS = 5
_TRUE, _GIVEN = "#3b9a63", "#2f6db5"


@dataclass(frozen=True, repr=False)
class Training(Shown):
    context: Context
    measures: dict[str, Trained]
    report: Path
    retrained: tuple[str, ...]  # the other measures had not changed

    @property
    def rankings(self) -> dict[str, Ranking]:
        return {name: trained.ranking for name, trained in self.measures.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "scenarios": [row for name, trained in self.measures.items() for row in trained.describe(name)],
            "cohorts": {name: trained.counts | {"notes": trained.notes} for name, trained in self.measures.items()},
            "report": str(self.report),
        }

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.to_json()["scenarios"]).drop("methods")

    def summary(self) -> Document:
        weeks = "held-out weeks" if all(each.counts for each in self.measures.values()) else "unseen weeks"
        headings = ["measure", "scenario", "people", "ships", weeks, "accuracy", "cut points alone", "exact"]
        rows = [
            [
                name,
                scenario.label,
                f"{found.people:,}",
                "→".join(map(str, found.widths.get(trained.ships, ()))) or "cut points",
                f"{found.unseen(trained.ships).weeks:,}",
                percent(found.unseen(trained.ships).accuracy),
                percent(found.unseen("cuts").accuracy),
                "yes" if found.exact[trained.ships] else "no",
            ]
            for name, trained in self.measures.items()
            for scenario, found in trained.scenarios
        ]
        title = "Accuracy of the compiled code. Exact: right for every possible week."
        return Document([TextTable(headings, rows, title)])

    def held_out(self, name: str, per_scenario: int = 20) -> pl.DataFrame:
        """One week each of people who had no part in the cut points or networks, read afresh from the cohort.

        The columns are `person`, `date` (the last day), `sex`, `age`, `days` (seven readings) and the true `decile`.
        """
        options = rank_measures(self.context)[name]
        cohort = read_cohort(self.context, options)
        cells, _ = divide(cohort, options, self.context.seed)
        parts = []
        for cell, scenario in zip(cells, self.rankings[name].scenarios, strict=True):
            weeks = cell.held_out[np.unique(cohort.person[cell.held_out], return_index=True)[1][:per_scenario]]
            columns = {
                "person": cohort.names.gather(cohort.person[weeks]),
                "date": pl.Series(cohort.last_day[weeks]).cast(pl.Date),
                "sex": pl.Series(cohort.sex[weeks]).replace_strict(list(SEX_CODES.values()), list(SEX_CODES)),
                "age": pl.Series(cohort.age[weeks], dtype=pl.Int64).replace(AGE_UNKNOWN, None),
                "days": cohort.days(weeks) / MILLI,
                "decile": true_bins(scenario, cohort.aggregates(weeks)) + 1,
            }
            parts.append(pl.DataFrame(columns))
        return pl.concat(parts)


def train_study(context: Context) -> Training:
    """Make the cut points, models and report of every rank measure, in the study's build folder."""
    measures = rank_measures(context)
    for name in [name for name, each in measures.items() if each.learn_epsilon and not histograms.kept(context, name)]:
        notice(f"{name}: there are no ranks until `hushcount train --reports` has learnt them")
        del measures[name]
    record_path = _record_path(context)
    report = record_path.with_suffix(".html")
    keys = {name: _key(context, name, options) for name, options in measures.items()}
    earlier = last_training(context)
    kept = {name: earlier[name] for name in measures if _is_current(earlier.get(name), keys[name], context.models)}

    changed = {name: _prepare(context, name, options) for name, options in measures.items() if name not in kept}
    jobs = {name: _jobs(prepared, context.seed) for name, prepared in changed.items()}
    models = iter(train_networks([job for own in jobs.values() for job in own]))
    for name, prepared in changed.items():
        kept[name] = evaluate(prepared, [next(models) for _ in jobs[name]], context.models, keys[name])

    trained = {name: kept[name] for name in measures}
    if changed or list(earlier) != list(trained) or not report.exists():
        files.write(report, render_report(context, trained))
        files.write(record_path, TrainingRecord(measures=trained).model_dump_json())
    return Training(context, trained, report, tuple(changed))


def _prepare(context: Context, name: str, options: RankOptions) -> Prepared:
    try:
        prepared = prepare(context, options, histograms.kept(context, name) if options.learn_epsilon else None)
    except HushcountError as error:
        raise HushcountError(f"measure {name!r}: {error}") from None
    for line in summary(prepared.counts, prepared.notes):
        notice(f"{name}: {line}")
    return prepared


def _jobs(prepared: Prepared, seed: int) -> list[Job]:
    return [
        Job(prepared.options, prepared.ranking, scenario, sets.training_set, stream(seed, "network", scenario))
        for scenario, sets in zip(prepared.ranking.scenarios, prepared.scenarios, strict=True)
        if sets.training_set
    ]


def _key(context: Context, name: str, options: RankOptions) -> str:
    """A hash of the cohort's bytes, of the keys that bear on training, and of the code that trains."""
    if options.cohort is None:
        digest = hashlib.sha256(repr(histograms.kept(context, name)).encode())
    elif (cohort := context.folder / options.cohort).is_file():
        with cohort.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
    else:
        raise HushcountError(f"there is no cohort table at {cohort}; `cohort` is a path from the study file's folder")
    settings = options.model_dump(mode="json", include=set(RankOptions.model_fields))
    code = resources.sources(Path(__file__).parent, "*.py", "*.html") | resources.texts([Path(typical.__file__)])
    code |= resources.sources(resources.RUNTIME, "hc_rank.[ch]", "hc_column.[ch]")
    code |= resources.sources(resources.HOST, "hc_rank_host.[ch]")
    layout = context.table.model_dump(mode="json")
    digest.update(json.dumps([settings, context.name, context.seed, layout, code]).encode())
    return digest.hexdigest()


def _record_path(context: Context) -> Path:
    return context.build / f"{context.path.stem}-training.json"


def last_training(context: Context) -> dict[str, Trained]:
    """By measure, what was found when the study was last trained here."""
    try:
        return TrainingRecord.model_validate_json(_record_path(context).read_bytes()).measures
    except (FileNotFoundError, ValidationError):
        return {}


def _is_current(trained: Trained | None, key: str, models: Path) -> bool:
    if trained is None or trained.key != key:
        return False
    try:
        for digest in (*trained.ranking.model_hashes, *trained.full_ranking.model_hashes):
            read_stored(models, digest)
    except HushcountError:
        return False
    return True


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
