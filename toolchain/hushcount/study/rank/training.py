"""Training all of a study's rank measures, and keeping what has not changed."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from hushcount.base import files, resources
from hushcount.base.errors import HushcountError
from hushcount.base.models import read_stored
from hushcount.base.notices import notice
from hushcount.base.printing import Document, Shown, TextTable
from hushcount.core.kinds.ranking import AGE_UNKNOWN, SEX_CODES, Ranking
from hushcount.core.units import MILLI
from hushcount.study.context import Context
from hushcount.study.rank import histograms
from hushcount.study.rank.cells import divide, stream
from hushcount.study.rank.cohort import read_cohort
from hushcount.study.rank.deciles import rank_measures
from hushcount.study.rank.evaluating import evaluate
from hushcount.study.rank.models import true_bins
from hushcount.study.rank.networks import Job, train_networks
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.preparing import Prepared, prepare, prepare_learnt
from hushcount.study.rank.report import percent, render_report
from hushcount.study.rank.results import Record, Trained, summary


@dataclass(frozen=True, repr=False)
class Training(Shown):
    context: Context
    measures: dict[str, Trained]
    report: Path
    retrained: tuple[str, ...]  # the other measures had not changed

    @property
    def rankings(self) -> dict[str, Ranking]:
        return {name: trained.ranking for name, trained in self.measures.items()}

    @property
    def full_rankings(self) -> dict[str, Ranking]:
        """The same with the networks as they were before pruning, which are in the models folder too."""
        return {name: trained.full_ranking for name, trained in self.measures.items()}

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
        files.write(record_path, Record(measures=trained).model_dump_json())
    return Training(context, trained, report, tuple(changed))


def _prepare(context: Context, name: str, options: RankOptions) -> Prepared:
    try:
        histogram = histograms.kept(context, name) if options.learn_epsilon else None
        prepared = prepare_learnt(context, options, histogram) if histogram else prepare(context, options)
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
    code = resources.sources(Path(__file__).parent, "*.py", "*.html")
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
        return Record.model_validate_json(_record_path(context).read_bytes()).measures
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
