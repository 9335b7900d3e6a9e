"""Scoring the compiled code: the pruned networks, the full ones and the bare cut points."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.base.models import store_model
from hushcount.core.kinds.ranking import WEEK, Ranking
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.models import equals_cuts, load_model
from hushcount.study.rank.networks import Models
from hushcount.study.rank.preparing import Prepared, TestSet
from hushcount.study.rank.results import Findings, Method, Score, Test, Trained


def evaluate(prepared: Prepared, models: list[Models], folder: Path, key: str) -> Trained:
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
