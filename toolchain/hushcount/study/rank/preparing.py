"""What is drawn from a cohort before any network trains, and then scoring the compiled code on its test sets."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.models import store_model
from hushcount.core.kinds.ranking import WEEK, Ranking, Scenario
from hushcount.device.codegen.rankers import equals_cuts, load_model, true_bins
from hushcount.study.context import Context
from hushcount.study.rank import cuts
from hushcount.study.rank.cohort import Cell, Cohort, Indices, blank_ranking, divide, read_cohort, stream
from hushcount.study.rank.cuts import learn_cuts
from hushcount.study.rank.generated import Weeks, edge_weeks, generated_weeks
from hushcount.study.rank.histograms import Histogram
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.layers import TrainingSet
from hushcount.study.rank.networks import ModelFiles
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.results import Findings, Method, Score, Test, Trained

GENERATED_WEEKS = 5000
EDGE_WEEKS = 1000
MAX_REAL_WEEKS = 50_000  # tested in one scenario; of more, a sample
_TRAINING_WEEKS = 8192  # whole batches
_NOTABLE_ROUNDING = 2  # percentile points
_TRAINING_STREAM, _TEST_STREAM = "lessons", "exams"  # These seed the weeks: other words would change every model.


@dataclass(frozen=True)
class TestSet:
    weeks: Weeks
    bins: NDArray[np.int64]  # the right answers, from 0
    weights: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class PreparedScenario:
    people: int
    held_out_people: int
    intervals: list[tuple[int, int]]
    training_set: TrainingSet | None = None
    test_sets: dict[Test, TestSet] = field(default_factory=dict)


@dataclass(frozen=True)
class Prepared:
    options: RankOptions
    ranking: Ranking  # by cut points alone
    scenarios: list[PreparedScenario]
    counts: dict[str, int]
    notes: list[str]


def prepare(context: Context, options: RankOptions) -> Prepared:
    cohort = read_cohort(context, options)
    cells, notes = divide(cohort, options, context.seed)
    fits = [cuts.fit_cuts(cohort, cell, options) for cell in cells]
    real = [
        PreparedScenario(cell.people, cell.held_out_people, fit.intervals)
        for cell, fit in zip(cells, fits, strict=True)
    ]
    return _prepared(context, options, fits, real, cohort.counts, cohort.notes + notes, (cohort, cells))


def prepare_learnt(context: Context, options: RankOptions, histogram: Histogram) -> Prepared:
    learnt = learn_cuts(histogram, options)
    note = (
        f"the cut points were learnt from {histogram.reports:,} {'simulated' if histogram.rehearsed else 'private'} "
        "reports. The numbers of people are estimates, and accuracy is on synthetic weeks, against those cut points"
    )
    sizes = [PreparedScenario(each.people, 0, each.cuts.intervals) for each in learnt]
    return _prepared(context, options, [each.cuts for each in learnt], sizes, {}, [note], None)


def _prepared(
    context: Context,
    options: RankOptions,
    fits: list[cuts.FittedCuts],
    outlines: list[PreparedScenario],
    counts: dict[str, int],
    notes: list[str],
    people: tuple[Cohort, list[Cell]] | None,
) -> Prepared:
    settings = {"bins": options.bins, "inputs": cuts.input_encoding(options), "scenarios": [f.scenario for f in fits]}
    ranking = Ranking.model_validate(dict(blank_ranking(options)) | settings)
    ranker = HostRanker(ranking)

    prepared = []
    for index, (outline, fitted) in enumerate(zip(outlines, fits, strict=True)):
        training_set = _training_set(ranker, ranking, index, context.seed) if options.method == "network" else None
        random = stream(context.seed, _TEST_STREAM, fitted.scenario)
        test_sets = _real_sets(people[0], people[1][index], fitted.scenario, random) if people else {}
        if options.horizon_days == WEEK:
            test_sets |= _synthetic_sets(ranker, ranking, fitted.scenario, random)
        prepared.append(replace(outline, training_set=training_set, test_sets=test_sets))
        if fitted.rounding > _NOTABLE_ROUNDING:
            remedy = "fewer bins" if options.method == "cuts" else 'fewer bins or method = "cuts"'
            notes.append(
                f"{fitted.scenario.label} is so skewed or tied that rounding moved a cut point by "
                f"{fitted.rounding:.0f} percentile points; {remedy} would lessen that"
            )
    return Prepared(options, ranking, prepared, counts, notes)


def _training_set(ranker: HostRanker, ranking: Ranking, index: int, seed: int) -> TrainingSet:
    """Synthetic weeks, never the cohort's own: a network is published, and would memorise them."""
    scenario = ranking.scenarios[index]
    random = stream(seed, _TRAINING_STREAM, scenario)
    edges = edge_weeks(ranking, scenario, _TRAINING_WEEKS // 16, random)
    usual = generated_weeks(ranking, scenario, _TRAINING_WEEKS - len(edges), random)
    weeks = random.permutation(np.concatenate([usual, edges]))

    # Labels are counted in levels from the first cut point, which makes all scenarios alike.
    first = scenario.cuts[0]
    span = scenario.cuts[-1] - first or abs(first)
    level = scenario.step if ranking.inputs == "carried" else span / cuts.SPAN
    labels, boundaries = (_aggregates(ranker, weeks) - first) / level, (np.array(scenario.cuts) - first) / level
    if ranking.inputs == "carried":  # The network cannot see where in its level a mean lies.
        labels = np.ceil(labels) - 0.5
    return TrainingSet(ranker.inputs(index, weeks), labels.astype(np.float32), boundaries.astype(np.float32))


def _real_sets(cohort: Cohort, cell: Cell, scenario: Scenario, random: np.random.Generator) -> dict[Test, TestSet]:
    def real(weeks: Indices) -> TestSet:
        shares = cohort.shares(weeks)
        if len(weeks) > MAX_REAL_WEEKS:
            sample = random.choice(len(weeks), MAX_REAL_WEEKS, replace=False)
            weeks, shares = weeks[sample], shares[sample]
        return TestSet(cohort.days(weeks), true_bins(scenario, cohort.aggregates(weeks)), shares)

    return {"held_out": real(cell.held_out), "real": real(np.concatenate([cell.training, cell.held_out]))}


def _synthetic_sets(
    ranker: HostRanker, ranking: Ranking, scenario: Scenario, random: np.random.Generator
) -> dict[Test, TestSet]:
    sets: dict[Test, Weeks] = {"generated": generated_weeks(ranking, scenario, GENERATED_WEEKS, random)}
    sets["edges"] = edge_weeks(ranking, scenario, EDGE_WEEKS, random)
    return {test: TestSet(weeks, true_bins(scenario, _aggregates(ranker, weeks))) for test, weeks in sets.items()}


def _aggregates(ranker: HostRanker, weeks: Weeks) -> NDArray[np.int64]:
    return ranker.aggregates(weeks.ravel(), np.arange(0, weeks.size, WEEK, dtype=np.int32), WEEK)


def evaluate(prepared: Prepared, models: list[ModelFiles], folder: Path, key: str) -> Trained:
    """Store one measure's models in `folder`, and find how well they rank."""
    rankings: dict[Method, Ranking] = {}  # the one that ships comes first
    if pruned := [pair.pruned for pair in models if pair.pruned]:
        rankings["pruned"] = prepared.ranking.with_models([store_model(folder, model) for model in pruned])
    if models:
        rankings["full"] = prepared.ranking.with_models([store_model(folder, pair.full) for pair in models])
    rankings["cuts"] = prepared.ranking
    rankers = {method: HostRanker(ranking, folder) for method, ranking in rankings.items()}

    findings, bins, this_week = [], prepared.ranking.bins, prepared.options.horizon_days == WEEK
    for index, (scenario, sets) in enumerate(zip(prepared.ranking.scenarios, prepared.scenarios, strict=True)):
        digests = {method: ranking.scenarios[index].model for method, ranking in rankings.items()}
        networks = {method: load_model(folder, sha, bins) for method, sha in digests.items() if sha}
        exact = {method: equals_cuts(prepared.ranking, scenario, network) for method, network in networks.items()}
        scores = {method: _scores(ranker, index, sets.test_sets, bins) for method, ranker in rankers.items()}
        found = Findings(
            people=sets.people,
            held_out_people=sets.held_out_people,
            intervals=sets.intervals,
            scores=scores,
            exact={method: this_week and exact.get(method, True) for method in rankings},
            widths={method: network.widths for method, network in networks.items()},
            full_model=digests.get("full"),
        )
        # A model that is proved exact but wrong when run has been miscompiled, and `rank` would be wrong too.
        if any(score.most_off for method in scores if found.exact[method] for score in scores[method].values()):
            raise HushcountError("compiled for this computer, a model gives wrong ranks; try another compiler in CC")
        findings.append(found)
    ships = next(iter(rankings))
    return Trained(
        key=key, ranking=rankings[ships], ships=ships, findings=findings, counts=prepared.counts, notes=prepared.notes
    )


def _scores(ranker: HostRanker, scenario: int, test_sets: dict[Test, TestSet], bins: int) -> dict[Test, Score]:
    scores = {}
    for test, known in test_sets.items():
        given = ranker.deciles(scenario, known.weeks) - 1
        confusion = np.bincount(known.bins * bins + given, known.weights, bins * bins).reshape(bins, bins)
        scores[test] = Score(weeks=len(given), confusion=(confusion / confusion.sum()).tolist())
    return scores
