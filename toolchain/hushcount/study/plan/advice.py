"""Saying when a design cannot answer anything, and what would."""

from __future__ import annotations

import math

from hushcount.core.privacy.mechanisms import MICRO
from hushcount.study.estimate.tables import decimals
from hushcount.study.locking import draft
from hushcount.study.plan.margins import MAX_DONORS, Design, Forecast
from hushcount.study.schema import Study
from hushcount.study.typical import Typical

# In SDs between people. With a wider margin even a large effect, in Cohen's terms, would be missed more often than not.
_USELESS_MARGIN = 0.8
_USEFUL_MARGIN = 0.35  # A medium effect, of 0.5, is then found four times in five.
_MIN_POWER = 0.5


def objection(forecast: Forecast, donors: int, effect: float | None) -> str | None:
    question, typical = forecast.question, forecast.assumed
    if not question.has_mean:
        return None if forecast.margins(donors).share else f"With {donors:,} donors {question.name!r} gives no figures."
    margin, spread = forecast.answer_margin(donors), forecast.spread
    what = "a difference between groups" if forecast.compares_groups else "its mean"
    if effect and forecast.power(donors, effect) < _MIN_POWER:
        text = f"With {donors:,} donors {question.name!r} would miss an effect of {effect:,g} more often than not."
        wanted = forecast.after_clipping(effect) / 2.8
    elif not effect and spread and (margin is None or margin > _USELESS_MARGIN * spread):
        known = f"is known to {_margin(margin)}" if margin else "cannot be estimated"
        text = (
            f"With {donors:,} donors {question.name!r} cannot answer anything: {what} {known}, and people differ by "
            f"an SD of {spread:,.{decimals(spread)}f}."
        )
        wanted = _USEFUL_MARGIN * spread / 1.96
    else:
        return None

    remedies = []
    if typical and question.value == "reading":
        remedies += _other_designs(forecast, donors, typical, margin or math.inf)
    needed = forecast.donors_for(forecast.answer_margin, 1.96 * wanted)
    if needed <= MAX_DONORS:
        remedies.append(f"As it stands, {needed:,} donors would give {_margin(1.96 * wanted)}.")
    return " ".join([text, *remedies])


def _other_designs(forecast: Forecast, donors: int, typical: Typical, margin: float) -> list[str]:
    """One report that spends all of this measure's budget, of the value or of its change."""
    lock, name = forecast.question.lock, forecast.question.name
    epsilon = min(max(lock.epsilon_total_millionths / len(lock.releases) // 10_000 * 10_000 / MICRO, 0.01), 100)
    options: list[tuple[str, Typical, dict[str, int]]] = [('kind = "mean"', typical, {})]
    if forecast.compares_groups and not forecast.question.is_change:
        change = Typical.of_change(lock.measures[name].columns[0], typical)
        options.append(("its change with `baseline_days`", change, {"baseline_days": 1}))
    found = []
    for words, expected, keys in options:
        digits = 1 - math.floor(math.log10(max(3 * expected.spread, 1)))
        low, high = (round(expected.mean + side * max(3 * expected.spread, 1), min(digits, 0)) for side in (-1, 1))
        low = low if keys or forecast.question.is_change else max(low, min(forecast.low, 0))
        low, high = max(low, -2e6), min(high, 2e6)
        measure = {"kind": "mean", "column": "x", "range": [low, high], "every_days": 1, "epsilon": epsilon} | keys
        outline = {"format": 1, "name": "x", "start": lock.start, "days": 1 + len(keys), "epsilon_total": epsilon}
        outline["helper"] = lock.helper and {"url": lock.helper}
        other = draft(Study.model_validate(outline | {"groups": lock.groups, "measure": {"x": measure}}))
        design = Design(forecast.design.with_data, forecast.design.allocation)
        better = Forecast(other, "x", design, expected).answer_margin(donors)
        if better and better < 0.8 * margin:
            found.append(
                f"One report of {words}, with range = [{low:.0f}, {high:.0f}] and epsilon = {epsilon:g}, "
                f"would give {_margin(better)}."
            )
            margin = better
    return found


def _margin(margin: float) -> str:
    return f"±{margin:,.{decimals(margin)}f}"
