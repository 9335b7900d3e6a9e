"""Estimates as short tables of text, for the terminal and the HTML report alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hushcount.analysis.estimate import Estimate, Estimates, Interval
from hushcount.analysis.estimate.comparisons import Comparison
from hushcount.analysis.estimate.results import Question
from hushcount.base.printing import Table

TOO_FEW = "too few"
MAX_LISTED_BINS = 30
_MAX_BRIEF_ROWS, _MAX_BRIEF_GROUPS = 14, 30


def measure_tables(results: Estimates, name: str) -> list[Table]:
    """Everything about a measure."""
    question, periods, compared = results.questions[name], results.by_measure[name], results.comparisons[name]
    grouped = [estimate for estimate in results.by_group if estimate.measure == name]
    tables = [_whole(results, name)]
    if _lists_shares(question):
        tables.append(_shares(f"{name}: shares", periods if question.scale else periods + grouped))
    tables += _bands(name, periods)
    if grouped:
        tables.append(_means(f"{name} by group", grouped, with_spread=False))
    families = {
        "differences between groups": compared.differences,
        "changes from the first period": compared.changes,
        "differences between groups' changes": compared.differences_of_changes,
        "highest band less lowest": compared.associations,
        "weighted to the population": [each for each in results.weighted if each.measure == name],
    }
    return tables + [_comparisons(f"{name}: {title}", question, rows) for title, rows in families.items() if rows]


def brief_tables(results: Estimates, name: str) -> list[Table]:
    """For a terminal: everyone's periods, and then the latest period alone, with a row for each group."""
    question, periods, compared = results.questions[name], results.by_measure[name], results.comparisons[name]
    at = max((at for at, estimate in enumerate(periods) if estimate.with_data), default=len(periods) - 1)
    last, percent = periods[at], question.value == "flag"
    whole = _whole(results, name)
    if len(whole.rows) > _MAX_BRIEF_ROWS:
        rows = whole.rows[max(at + 1 - _MAX_BRIEF_ROWS, 0) : at + 1] + whole.rows[len(periods) :]
        whole = Table(whole.headings, rows, f"{whole.title}, in the latest periods")
    tables = [whole]
    if _lists_shares(question):
        few = len(periods) * len(question.labels) <= MAX_LISTED_BINS
        tables.append(_shares(f"{name}: shares", periods if few else [last]))
    tables += _bands(name, [last])
    groups = results.lock.groups[:_MAX_BRIEF_GROUPS]
    if not groups or not question.has_mean:
        return tables
    families = {f"Less {groups[0]}": compared.differences, f"Change since {periods[0].start}": compared.changes}
    latest = {title: [c for c in own if c.start == last.start and not c.settling] for title, own in families.items()}
    found = {title: {c.group: c.interval for c in own} for title, own in latest.items() if own}
    rows = []
    for group in groups:
        estimate = results.of_group(name, group)[at]
        others = [_in_one_cell(own[group], percent) if group in own else "" for own in found.values()]
        rows.append([group, f"{estimate.reports:,}", *figure_cells(estimate.mean, percent), *others])
    which = "by group" if groups == results.lock.groups else f"in the first {len(groups)} groups"
    title = f"{name} {which}, in the period from {last.start}"
    return [*tables, Table(["Group", "Reports", "Mean", "95% interval", *found], rows, title)]


def _bands(name: str, periods: Sequence[Estimate]) -> list[Table]:
    rows = [
        [
            str(band.band),
            str(band.start),
            f"{band.with_data.value:.0%}" if band.with_data else TOO_FEW,
            *figure_cells(band.mean, band.question.value == "flag"),
        ]
        for estimate in periods
        for band in estimate.bands
    ]
    return (
        [Table(["Band", "Period", "Of the reports", "Mean", "95% interval"], rows, f"{name} by band")] if rows else []
    )


def _lists_shares(question: Question) -> bool:
    listed = question.scale is None or len(question.labels) <= MAX_LISTED_BINS
    return question.counts_bins and question.value != "flag" and listed


def _whole(results: Estimates, name: str) -> Table:
    question, periods = results.questions[name], results.by_measure[name]
    whole = _means(f"{name}: {question.quantity}", periods, with_spread=True)
    if len(periods) > 1 and question.has_mean:
        overall = results.overall[name]
        cells = ["all periods", f"{overall.reports:,}", "", *figure_cells(overall.mean, question.value == "flag")]
        whole.rows.append(cells + [""] * (len(whole.headings) - len(cells)))
    return whole


def _comparisons(title: str, question: Question, comparisons: Sequence[Comparison]) -> Table:
    percent, rows = question.value == "flag", []
    for each in comparisons:
        who = f"{each.group} less {each.against}" if each.against else each.group or "everyone"
        signed = bool(each.against or each.since)
        together = figure_cells(each.simultaneous, percent, signed)[1]
        settling = [f"a fall, or +{each.settling:.1%}"] if each.settling else []
        rows.append([who, str(each.start), *figure_cells(each.interval, percent, signed), together, *settling])
    headings = ["Group", "Period", "Estimate", "95% interval", "95% for all rows together", "Settling alone can give"]
    return Table(headings[: len(rows[0])], rows, title)


def decimals(margin: float) -> int:
    """Enough to show two digits of a margin."""
    return min(4, max(0, 1 - math.floor(math.log10(max(margin, 1e-9)))))


def figure_format(interval: Interval, percent: bool) -> str:
    return f"z,.{decimals(interval.margin * (100 if percent else 1))}{'%' if percent else 'f'}"


def figure_cells(interval: Interval | None, percent: bool, signed: bool = False) -> list[str]:
    """The value, and its interval."""
    if interval is None:
        return [TOO_FEW, ""]
    form = "+" * signed + figure_format(interval, percent)
    value, low, high = (format(point, form) for point in vars(interval).values())
    return [value, f"{low} to {high}"]


def _in_one_cell(interval: Interval | None, percent: bool, signed: bool = True) -> str:
    return "{} ({})".format(*figure_cells(interval, percent, signed)) if interval else TOO_FEW


def _when(estimate: Estimate) -> str:
    when = f"{estimate.start}" + f" ({estimate.days} d)" * (estimate.days < estimate.question.release.every_days)
    return when if estimate.group is None else f"{estimate.group}, {when}"


def _means(title: str, estimates: Sequence[Estimate], with_spread: bool) -> Table:
    question = estimates[0].question
    headings = ["Period", "Reports"] + ([] if question.obstacle else ["Of those, with data"])
    headings += ["Mean", "95% interval"] if question.has_mean else []
    if with_spread and question.has_mean:
        headings += (
            ["Smoothed median (95%)", "10% to 90%"]
            if question.has_shape
            else ["SD (95%)"] * any(e.sd for e in estimates)
        )
    rows = []
    for estimate in estimates:
        with_data = f"{estimate.with_data.value:.0%}" if estimate.with_data else TOO_FEW
        row = [
            _when(estimate),
            f"{estimate.reports:,}",
            with_data,
            *figure_cells(estimate.mean, question.value == "flag"),
        ]
        if with_spread and estimate.mean and (quantiles := estimate.quantile_intervals):
            whole = question.scale is not None and question.scale.rounding == "nearest"
            digits = 0 if whole else max(0, decimals(estimate.mean.margin) - 1)
            median = "{:z,.{d}f} ({:z,.{d}f} to {:z,.{d}f})".format(*vars(quantiles[0.5]).values(), d=digits)
            row += [median, f"{quantiles[0.1].value:z,.{digits}f} to {quantiles[0.9].value:z,.{digits}f}"]
        elif with_spread and not question.has_shape and estimate.sd:
            row.append(_in_one_cell(estimate.sd, percent=False, signed=False))
        rows.append([*row, "", ""][: len(headings)])
    return Table(headings, rows, title)


def _shares(title: str, estimates: Sequence[Estimate]) -> Table:
    """Of a long list of strings, only the commonest."""
    labels = estimates[0].question.labels
    rows = []
    for estimate in estimates:
        shares = list(zip(labels, estimate.unbiased_shares or (), strict=False))
        if len(shares) > MAX_LISTED_BINS:
            shares = sorted(shares, key=lambda pair: -pair[1].low)[:MAX_LISTED_BINS]
        for position, (label, share) in enumerate(shares):
            error = f"{share.standard_error:.{decimals(100 * share.margin)}%}"
            shown = label if label.isprintable() else repr(label)
            rows.append(["" if position else _when(estimate), shown, *figure_cells(share.within(0, 1), True), error])
        if not shares:
            rows.append([_when(estimate), "", TOO_FEW, "", ""])
    if len(labels) > MAX_LISTED_BINS:
        title += f", the {MAX_LISTED_BINS} commonest"
    return Table(["Period", "Value", "Share", "95% interval", "Standard error"], rows, title)
