"""Proposing the ranges, the slopes and the split of ε for a study whose means go to two servers."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushcount.core.columns import column
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import MICRO
from hushcount.study.column_kinds import MeanMeasure, summed_means
from hushcount.study.flow import primary_measure
from hushcount.study.plan.forecast import Design, Forecast, planned
from hushcount.study.schema import Study

_PRIMARY_SHARES = (0.5, 0.6, 0.7, 0.8)  # of ε. The least that gives the power is taken
# By ε times an arm's donors, the SDs either way at which to clip. Fewer mean less noise, but take more off an effect.
_SIZES, _WIDTHS = (150, 400), (2, 3)


@dataclass(frozen=True)
class Proposal:
    keys: dict[str, dict[str, Any]]  # by measure, to put in place of its own
    margins: dict[str, float | None]  # by outcome: between groups, or with none of the mean
    power: float | None  # for the primary outcome's effect
    is_kept: bool  # The study file has these keys already.
    unknown: list[str]  # the outcomes whose spread is not known, and which keep their range

    @property
    def toml(self) -> str:
        return "\n".join(line for name, keys in self.keys.items() for line in _lines(name, keys))


def propose(study: Study, lock: Lock, design: Design) -> Proposal | None:
    """None if no measure is such a mean, or others leave it no budget. `design` has been checked."""
    means = {name: each for name, each in summed_means(study.measures).items() if lock.releases[name].sums}
    others = sum(
        r.mechanism.charge * (1 if r.memoised else len(lock.periods(n)))
        for n, r in lock.releases.items()
        if n not in means
    )
    budget, primary = (lock.epsilon_total_millionths - others) / MICRO, primary_measure(lock)
    proposal, is_split = None, primary in means and len(means) > 1
    for share in _PRIMARY_SHARES if is_split else (1,):
        shares = {name: (1 - share) / (len(means) - 1) for name in means} | {primary: share} if is_split else {}
        each = {name: budget * shares.get(name, 1 / len(means)) / len(lock.periods(name)) for name in means}
        if min(each.values(), default=0) < 0.01:
            break
        proposal = _with_epsilons(
            study, lock, design, means, {n: min(math.floor(1000 * e + 1e-6) / 1000, 100) for n, e in each.items()}
        )
        if proposal.power is None or proposal.power >= design.power:
            break
    return proposal


def _with_epsilons(
    study: Study, lock: Lock, design: Design, means: dict[str, MeanMeasure], epsilons: dict[str, float]
) -> Proposal:
    labels, unknown = {(each.name, each.outcome): label for label, each in planned(lock).items()}, []
    keys, measures = {}, dict(lock.measures)
    for name, options in means.items():
        size = epsilons[name] * design.donors * min(design.allocation or [1]) * design.with_data
        width, outcomes = _WIDTHS[-1] if options.covariates else float(np.interp(size, _SIZES, _WIDTHS)), {}
        for each in options.each_outcome:
            label = labels[name, each.column]
            outcomes[each.column], is_known = _outcome(each, bool(lock.randomisation), design, label, width)
            unknown += [label] * (not is_known)
        keys[name] = {"epsilon": epsilons[name]} | (
            {"outcomes": outcomes} if options.outcomes else outcomes[options.column]
        )
        revised = MeanMeasure.model_validate(options.model_dump(exclude_defaults=True) | keys[name])
        measures[name] = revised.with_helper(study.helper).lock(name, study.context(), draft=True)
    forecasts = {label: Forecast(each, design) for label, each in planned(lock.changed(measures=measures)).items()}
    first = next(iter(forecasts))
    power = forecasts[first].power(design.donors, design.effects[first]) if first in design.effects else None
    margins = {
        label: own.answer_margin(design.donors) for label, own in forecasts.items() if own.estimand.name in means
    }
    return Proposal(keys, margins, power, measures == lock.measures, unknown)


def _outcome(
    given: MeanMeasure, is_randomised: bool, design: Design, label: str, width: float
) -> tuple[dict[str, Any], bool]:
    """Its keys, and whether its spread is known. Only under randomisation does every slope estimate the same thing."""
    keys = given.model_dump(include={"slope", "usual", "range", "plausible", "combine"}, exclude_none=True)
    known, expected = column(given.column), design.expected.get(label)
    if not given.baseline_days:
        expected = expected or (known.typical and (known.typical[0] - (given.usual or 0), known.typical[1]))
    elif known.adjusted and (is_randomised or given.slope is not None):
        keys = {"usual": known.adjusted.usual} | keys | {"slope": known.adjusted.slope}
        expected = expected or (0, known.adjusted.spread)
    else:
        expected = expected or (known.change and (0, known.change[1]))
    if not (expected and expected[1]):
        return keys, False
    middle, reach = expected[0] + design.effects.get(label, 0) / 2, max(width * expected[1], 0.01)
    ends = [round(middle + side * reach, 1 - math.floor(math.log10(reach))) for side in (-1, 1)]
    return keys | {"range": [min(max(end, -2e6), 2e6) for end in ends]}, True


def _lines(name: str, keys: dict[str, Any]) -> Iterator[str]:
    def key(text: str) -> str:
        return text if re.fullmatch(r"[\w-]+", text, re.ASCII) else json.dumps(text, ensure_ascii=False)

    def pairs(own: dict[str, Any]) -> list[str]:
        return [
            f"{each} = " + re.sub(r"\.0\b", "", json.dumps(value)) for each, value in own.items() if each != "outcomes"
        ]

    yield from (f"[measure.{key(name)}]", *pairs(keys))
    yield from (
        f"outcomes.{key(outcome)} = {{{', '.join(pairs(own))}}}" for outcome, own in keys.get("outcomes", {}).items()
    )
