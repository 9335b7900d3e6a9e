"""A plan in words."""

from __future__ import annotations

import math
import textwrap

from hushcount.base.printing import Table
from hushcount.study.estimate.tables import TOO_FEW, decimals
from hushcount.study.plan.forecast import SHUFFLE_DELTA, MeasurePlan, Plan
from hushcount.study.plan.margins import MAX_DONORS, Margins

_WIDTH = 100


def margins_table(plan: Plan) -> Table:
    headings = ["Measure", "ε of a report", "Periods", "Reports a period", "Margin of the mean", "Margin of a share"]
    rows = []
    for measure in plan.measures:
        needed = "out of reach" if measure.out_of_reach else f"{measure.donors_needed or ''}"
        power = "" if measure.power is None else f"{math.floor(100 * measure.power)}%"
        figures = [*_cells(measure, measure.margins), power, f"{int(needed):,}" if needed.isdigit() else needed]
        rows.append([measure.measure, f"{measure.epsilon:g}", f"{measure.periods:,}", *figures])
        if measure.group_margins:
            which = "one group" if len(set(plan.allocation)) == 1 else "the smallest group"
            rows.append([f"  in {which}", "", "", *_cells(measure, measure.group_margins), "", ""])
        if measure.has_mean and len(plan.allocation) > 1:
            rows.append(["  between groups", "", "", "", _margin(measure.difference_margin), "", "", ""])
        if measure.band_donors:
            enough = "out of reach" if measure.band_donors > MAX_DONORS else f"{measure.band_donors:,}"
            rows.append(["  in one band", "", "", "", _margin(measure.band_margin), "", "", enough])
    columns = [column for column in zip([*headings, "Power", "Donors needed"], *rows, strict=True) if any(column[1:])]
    shown, *rows = map(list, zip(*columns, strict=True)) if columns else [headings]
    return Table(shown, rows, f"95% margins with {plan.donors:,} donors")


def _margin(margin: float | None) -> str:
    return TOO_FEW if margin is None else f"±{margin:,.{decimals(margin)}f}"


def _cells(measure: MeasurePlan, margins: Margins) -> list[str]:
    mean = _margin(margins.mean)
    share = f"±{margins.share:.{decimals(100 * margins.share)}%}" if margins.share is not None else TOO_FEW
    return [f"{margins.reports:,}", mean if measure.has_mean else "", share if measure.has_shares else ""]


def forecast_paragraphs(plan: Plan) -> list[str]:
    return (
        [*plan.objections, *_effects(plan), *_outbreaks(plan), *_servers(plan), _assumptions(plan), _spending(plan)]
        if plan.measures
        else []
    )


def paragraphs(plan: Plan) -> list[str]:
    wrapped = [textwrap.fill(point, _WIDTH) for point in (*forecast_paragraphs(plan), *_shuffling(plan))]
    promised = (textwrap.fill(point, _WIDTH, initial_indent="  ", subsequent_indent="  ") for point in plan.statement)
    return [*wrapped, "What donors are told:", *promised]


def _effects(plan: Plan) -> list[str]:
    what = "a difference between two groups" if len(plan.allocation) > 1 else "the mean's distance from a known value"
    sizes = [f"{measure.effect:,g} in {measure.measure}" for measure in plan.measures if measure.effect]
    text = (
        f"The power is the chance of finding {' or '.join(sizes)}, as {what} in one period, at the 5% level. The "
        f"donors needed are for a power of {plan.wanted_power:.0%}."
    )
    return [text] if sizes else []


def _outbreaks(plan: Plan) -> list[str]:
    sizes = [
        f"{100 * size:.3g} more donors in 100 with a flag in {m.measure}, from {m.alarm_from} on"
        if m.is_share
        else f"a shift of {size:,.{decimals(size)}f} in {m.measure}, from {m.alarm_from} on"
        for m in plan.measures
        if (size := m.alarm_size)
    ]
    where = "one group and period" if plan.allocation else "one period"
    seen = f"An outbreak in {where} raises an alarm four times in five if it brings {', or '.join(sizes)}."
    blind = [m.measure for m in plan.measures if m.is_share and m.alarm_from and not m.alarm_size]
    unseen = f"With so few donors no outbreak can be counted on to raise an alarm in {' or '.join(blind)}."
    return [seen] * bool(sizes) + [unseen] * bool(blind)


def _servers(plan: Plan) -> list[str]:
    sentences = []
    for shared, way in (False, "With a helper, a second server that shares the noise"), (True, "Without the helper"):
        own = [m for m in plan.measures if m.other_way and (m.mechanism == "two_servers") == shared]
        if margins := ", ".join(f"{_margin(measure.other_way)} for {measure.measure}" for measure in own):
            between = " between groups" * (len(plan.allocation) > 1)
            sentences.append(f"{way}, the margin{between} at the same ε would be {margins}.")
    if any(measure.band_donors for measure in plan.measures):
        sentences.append(
            "The donors needed for a band are for --margin, or else for a quarter of the SD between people."
        )
    return [" ".join(sentences)] if sentences else []


def _assumptions(plan: Plan) -> str:
    parts = [f"{plan.with_data:.0%} of donors have readings in a period (--with-data)"]
    parts += [
        f"{measure.measure} has mean {measure.assumed.mean:,.6g} and SD {measure.assumed.spread:,.4g} (--expect)"
        for measure in plan.measures
        if measure.assumed
    ]
    if len(set(plan.allocation)) > 1:
        parts.append(f"the groups hold {', '.join(f'{share:.0%}' for share in plan.allocation)} of donors")
    elif plan.allocation:
        parts.append("the groups are of equal size (--allocation)")
    return f"These margins are modelled. They assume that {'; '.join(parts)}."


def _spending(plan: Plan) -> str:
    text = f"Each donor spends at most ε = {plan.epsilon_spent:g} of {plan.epsilon_total:g} over the whole study."
    if plan.epsilon_spent_before:
        text += f" The study is under way, and up to {plan.epsilon_spent_before:g} of that is spent already."
    if any(measure.margins.reports < plan.donors for measure in plan.measures):
        text += " The budget cannot pay for every period, so each donor reports in only some of them."
        if any(measure.mechanism == "two_servers" for measure in plan.measures):
            text += " With a helper that saves no noise: lower each epsilon instead, until everyone reports."
    return text


def _shuffling(plan: Plan) -> list[str]:
    bounds = [
        f"ε = {measure.shuffled_epsilon:g} for {measure.measure} (local ε = {measure.epsilon:g})"
        for measure in plan.measures
        if measure.shuffled_epsilon
    ]
    if not bounds:
        return []
    return [
        "If an independent relay removed the pseudonyms and shuffled each period's reports, which hushcount does not "
        f"do, one report would also have {', '.join(bounds)}, with δ = {SHUFFLE_DELTA:g}."
    ]
