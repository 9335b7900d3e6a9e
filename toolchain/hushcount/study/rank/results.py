"""What training finds. It is kept between runs, so it holds no reading of any member of the cohort."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from hushcount.core.kinds.ranking import Ranking, Scenario
from hushcount.core.section import Section
from hushcount.core.units import MILLI

Method = Literal["pruned", "full", "cuts"]
Test = Literal["held_out", "real", "generated", "edges"]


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
