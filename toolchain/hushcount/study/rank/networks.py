"""Training, pruning and converting the networks of many scenarios together."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from hushcount.base.notices import notice, progress
from hushcount.compiler import read_model
from hushcount.core.kinds.ranking import WEEK, Ranking, Scenario
from hushcount.study.rank import paper
from hushcount.study.rank.converting import ROOMY, TIGHT, convert_plainly, convert_tuned
from hushcount.study.rank.fitting import Schedule, as_scores, fit, initial_network
from hushcount.study.rank.framework import tensorflow
from hushcount.study.rank.layers import Layer, TrainingSet
from hushcount.study.rank.models import equals_cuts
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.pruning import prune

_PRUNING_WEEKS = 1024
_MAX_ATTEMPTS = 4


@dataclass(frozen=True)
class Recipe:
    """Scenarios with equal recipes train in one batch."""

    bins: int
    horizon_days: int
    full: Schedule
    pruned: Schedule
    widths: tuple[int, ...] | None  # of the hidden layers after pruning


@dataclass(frozen=True)
class Job:
    options: RankOptions
    ranking: Ranking
    scenario: Scenario
    training_set: TrainingSet
    random: np.random.Generator

    @property
    def can_be_exact(self) -> bool:
        return (self.options.aggregate, self.options.horizon_days) == ("mean", WEEK)


@dataclass(frozen=True)
class Models:
    full: bytes
    pruned: bytes | None


def recipe_for(options: RankOptions) -> Recipe:
    is_mean = options.aggregate == "mean"
    full = Schedule(600 if is_mean else 2000, 0.005, sparsity=0.005, rounding=False, days_alike=is_mean)
    pruned = Schedule(3000 if is_mean else 6000, 0.02, sparsity=0, rounding=True, days_alike=is_mean)
    # Variability needs a first-layer neuron or more for each day, and more bins need more bends.
    widths = (4 if is_mean else 14, 4, 6 if options.bins <= 10 else 10)
    return Recipe(options.bins, options.horizon_days, full, pruned, widths if options.prunes else None)


def train_networks(jobs: list[Job]) -> list[Models]:
    if jobs:
        tensorflow()
    models: dict[int, Models] = {}
    batches: dict[Recipe | None, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        batches[recipe_for(job.options) if job.options.recipe == "tuned" else None].append(index)
    for recipe, indices in batches.items():
        batch = [jobs[index] for index in indices]
        models.update(zip(indices, _until_exact(batch, recipe) if recipe else _as_in_paper(batch), strict=True))
    return [models[index] for index in range(len(jobs))]


def _as_in_paper(jobs: list[Job]) -> list[Models]:
    models = []
    with progress(f"Training {_counted(jobs)} by the paper's recipe", len(jobs)) as advance:
        for job in jobs:
            network = paper.fit_as_in_paper(job.training_set, job.random)
            models.append(Models(convert_plainly(network, job.training_set.features), None))
            advance(1)
    return models


def _until_exact(jobs: list[Job], recipe: Recipe, attempt: int = 1) -> list[Models]:
    """A weekly mean can be learnt without error. Where it was not, start again and train twice as long."""
    models = _tuned(jobs, recipe)
    again = [index for index, job in enumerate(jobs) if _is_inexact(job, models[index])]
    if again and attempt < _MAX_ATTEMPTS:
        full, pruned = (replace(schedule, steps=2 * schedule.steps) for schedule in (recipe.full, recipe.pruned))
        retried = _until_exact([jobs[index] for index in again], replace(recipe, full=full, pruned=pruned), attempt + 1)
        for index, model in zip(again, retried, strict=True):
            models[index] = model
    elif again:
        notice(f"{_counted([jobs[index] for index in again])} did not become exact; the report gives their accuracy")
    return models


def _is_inexact(job: Job, models: Models) -> bool:
    if not job.can_be_exact:
        return False
    networks = [read_model(model) for model in (models.full, models.pruned) if model]
    return not all(equals_cuts(job.ranking, job.scenario, network) for network in networks)


def _tuned(jobs: list[Job], recipe: Recipe) -> list[Models]:
    training_sets = [job.training_set for job in jobs]
    networks = [initial_network(recipe.bins, job.options.aggregate, job.random) for job in jobs]
    with progress(f"Training {_counted(jobs)}", len(jobs) * recipe.full.steps) as advance:
        networks = fit(networks, training_sets, recipe.full, advance)
    full = _converted(networks, jobs)
    if recipe.widths is None:
        return [Models(model, None) for model in full]

    with progress(f"Pruning {_counted(jobs)}", len(jobs) * recipe.pruned.steps) as advance:
        pairs = zip(networks, training_sets, strict=True)
        networks = [prune(network, one.features[:_PRUNING_WEEKS], recipe.widths) for network, one in pairs]
        networks = fit(networks, training_sets, recipe.pruned, advance)
    return [Models(*pair) for pair in zip(full, _converted(networks, jobs), strict=True)]


def _converted(networks: list[list[Layer]], jobs: list[Job]) -> list[bytes]:
    return [
        convert_tuned(as_scores(network), job.training_set, TIGHT if job.can_be_exact else ROOMY)
        for network, job in zip(networks, jobs, strict=True)
    ]


def _counted(jobs: list[Job]) -> str:
    return "1 network" if len(jobs) == 1 else f"{len(jobs)} networks"
