"""What is drawn from a cohort before any network trains, and what is then found of the compiled code.

Findings are kept between runs, so they hold no reading of any member of the cohort.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.models import store_model
from hushcount.core.columns import MILLI
from hushcount.core.kinds.ranking import WEEK, Ranking, Scenario
from hushcount.core.section import Section
from hushcount.device.codegen.program import equals_cuts, load_model, true_bins
from hushcount.study.context import Context
from hushcount.study.rank import cuts
from hushcount.study.rank.cuts import Cell, Cohort, Indices, divide, read_cohort, stream
from hushcount.study.rank.histograms import Histogram
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.layers import TrainingSet
from hushcount.study.rank.networks import ModelFiles
from hushcount.study.rank.options import RankOptions
from hushcount.study.typical import Weeks, edge_weeks, generated_weeks

Method = Literal["pruned", "full", "cuts"]
Test = Literal["held_out", "real", "generated", "edges"]
GENERATED_WEEKS = 5000
EDGE_WEEKS = 1000
MAX_REAL_WEEKS = 50_000  # tested in one scenario; of more, a sample
_TRAINING_WEEKS = 8192  # whole batches
_NOTABLE_ROUNDING = 2  # percentile points
_TRAINING_STREAM, _TEST_STREAM = "lessons", "exams"  # These seed the weeks: other words would change every model.


class Score(Section):
    """One method on one set of weeks."""

    weeks: int
    confusion: list[list[float]]  # shares, by true bin and then by given bin; each real person counts once

    @property
    def accuracy(self) -> float:
        return round(float(np.trace(self.confusion) / np.sum(self.confusion)), 6)

    @property
    def most_off(self) -> int:
        true, given = np.array(self.confusion).nonzero()
        return int(np.abs(true - given).max())


class Findings(Section):
    """About one scenario."""

    people: int
    held_out_people: int
    intervals: list[tuple[int, int]]
    scores: dict[Method, dict[Test, Score]]
    exact: dict[Method, bool]  # proved equal to the cut points on every possible week
    widths: dict[Method, list[int]]
    full_model: str | None

    def unseen(self, method: Method) -> Score:
        """On held-out weeks, or on generated ones where there is no cohort."""
        return self.scores[method].get("held_out") or self.scores[method]["generated"]


class Trained(Section):
    """About one measure."""

    key: str  # a hash of everything that the result depends on
    ranking: Ranking
    ships: Method
    findings: list[Findings]
    counts: dict[str, int]
    notes: list[str]

    @property
    def scenarios(self) -> list[tuple[Scenario, Findings]]:
        return list(zip(self.ranking.scenarios, self.findings, strict=True))

    @property
    def full_ranking(self) -> Ranking:
        """With the networks as they were before pruning, which are in the models folder too."""
        return self.ranking.with_models([findings.full_model for findings in self.findings])

    def describe(self, name: str) -> list[dict[str, Any]]:
        """The rows of `train --json`."""
        return [
            {
                "measure": name,
                "sex": scenario.sex,
                "age_min": scenario.age_min,
                "age_max": scenario.age_max,
                "cuts": [cut / MILLI for cut in scenario.cuts],
                "accuracy": found.unseen(self.ships).accuracy,
                "cut_intervals": [[low / MILLI, high / MILLI] for low, high in found.intervals],
                "people": found.people,
                "held_out_people": found.held_out_people,
                "ships": self.ships,
                "model": scenario.model,
                "full_model": found.full_model,
                "methods": {method: _describe(found, method) for method in found.scores},
            }
            for scenario, found in self.scenarios
        ]


class TrainingRecord(Section):
    format: Literal[1] = 1
    measures: dict[str, Trained]


def summary(counts: dict[str, int], notes: list[str]) -> list[str]:
    """What was dropped from a cohort, merged or left out."""
    if not counts:
        return notes
    return [
        "{weeks:,} weeks from {days:,} days of {people:,} people; dropped {implausible_days:,} implausible days, "
        "{jumps:,} jumps and {repeated_rows:,} repeated rows".format(**counts),
        *notes,
    ]


def _describe(found: Findings, method: Method) -> dict[str, Any]:
    tests: dict[str, Any] = {
        test: {"weeks": score.weeks, "accuracy": score.accuracy, "most_off": score.most_off}
        for test, score in found.scores[method].items()
    }
    return {"widths": found.widths.get(method), "exact": found.exact[method], **tests}


@dataclass(frozen=True)
class TestSet:
    weeks: Weeks
    bins: NDArray[np.int64]  # the right answers, from 0
    weights: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class PreparedScenario:
    fitted: cuts.FittedCuts
    held_out_people: int
    training_set: TrainingSet | None
    test_sets: dict[Test, TestSet]


@dataclass(frozen=True)
class Prepared:
    options: RankOptions
    ranking: Ranking  # by cut points alone
    scenarios: list[PreparedScenario]
    counts: dict[str, int]
    notes: list[str]


def prepare(context: Context, options: RankOptions, histogram: Histogram | None = None) -> Prepared:
    """From the measure's cohort, or else from the `histogram` that its ranks are learnt from."""
    cohort = None if histogram else read_cohort(context, options)
    if cohort:
        cells, notes = divide(cohort, options, context.seed)
        fits, notes = [cuts.fit_cuts(cohort, cell, options) for cell in cells], cohort.notes + notes
    elif histogram:
        fits, origin = cuts.learn_cuts(histogram, options), "simulated" if histogram.rehearsed else "private"
        notes = [
            f"the cut points were learnt from {histogram.reports:,} {origin} reports. The numbers of people are "
            "estimates, and accuracy is on synthetic weeks, against those cut points"
        ]
    ranking = options.ranking([fitted.scenario for fitted in fits], cuts.input_encoding(options))
    ranker = HostRanker(ranking)

    prepared = []
    for index, fitted in enumerate(fits):
        training_set = _training_set(ranker, ranking, index, context.seed) if options.method == "network" else None
        random = stream(context.seed, _TEST_STREAM, fitted.scenario)
        test_sets = _real_sets(cohort, cells[index], fitted.scenario, random) if cohort else {}
        if options.horizon_days == WEEK:
            synthetic: dict[Test, Weeks] = {
                "generated": generated_weeks(ranking, fitted.scenario, GENERATED_WEEKS, random),
                "edges": edge_weeks(ranking, fitted.scenario, EDGE_WEEKS, random),
            }
            for test, weeks in synthetic.items():
                test_sets[test] = TestSet(weeks, true_bins(fitted.scenario, _aggregates(ranker, weeks)))
        held_out_people = cells[index].held_out_people if cohort else 0
        prepared.append(PreparedScenario(fitted, held_out_people, training_set, test_sets))
        if fitted.rounding > _NOTABLE_ROUNDING:
            remedy = "fewer bins" if options.method == "cuts" else 'fewer bins or method = "cuts"'
            notes.append(
                f"{fitted.scenario.label} is so skewed or tied that rounding moved a cut point by "
                f"{fitted.rounding:.0f} percentile points; {remedy} would lessen that"
            )
    return Prepared(options, ranking, prepared, cohort.counts if cohort else {}, notes)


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
            people=sets.fitted.people,
            held_out_people=sets.held_out_people,
            intervals=sets.fitted.intervals,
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
