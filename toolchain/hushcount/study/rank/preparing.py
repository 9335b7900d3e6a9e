"""All that is drawn from a cohort before any network trains: cut points, training sets and test sets."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from hushcount.core.kinds.ranking import WEEK, Ranking, Scenario
from hushcount.study.context import Context
from hushcount.study.rank import cuts
from hushcount.study.rank.cells import Cell, divide, stream
from hushcount.study.rank.cohort import Cohort, Indices, blank_ranking, read_cohort
from hushcount.study.rank.generated import edge_weeks, generated_weeks
from hushcount.study.rank.histograms import Histogram
from hushcount.study.rank.host import HostRanker, Weeks
from hushcount.study.rank.layers import TrainingSet
from hushcount.study.rank.learning import learn_cuts
from hushcount.study.rank.models import true_bins
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.results import Test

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
