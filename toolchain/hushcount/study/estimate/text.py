"""Estimates as tables, for the terminal and the page alike."""

import math
from collections.abc import Sequence

from hushcount.base.printing import TextTable
from hushcount.study.estimate.analysis import Analysis, Comparison
from hushcount.study.estimate.ratio import Interval
from hushcount.study.estimate.results import Estimand, Estimate

TOO_FEW = "too few"
MAX_LISTED_BINS = 30
_MAX_BRIEF_ROWS, _MAX_BRIEF_GROUPS = 14, 30


def measure_tables(results: Analysis, name: str) -> list[TextTable]:
    """Everything about one outcome. Here and below, `name` is its label."""
    estimand, periods = results.estimands[name], results.by_measure[name]
    grouped = [estimate for estimate in results.by_group if estimate.estimand is estimand]
    tables = [_whole(results, name)]
    if _lists_shares(estimand):
        tables.append(_shares(f"{name}: shares", periods if estimand.scale else periods + grouped))
    tables += _bands(name, periods + grouped)
    if grouped:
        tables.append(_means(f"{name} by group", grouped, with_spread=False))
    families = {
        "differences between groups": results.differences,
        "contrasts over all periods": results.contrasts,
        "differences between groups, by band": results.differences_by_band,
        "regression": results.coefficients,
        "changes from the first period": results.changes,
        "differences between groups' changes": results.differences_of_changes,
        "highest band less lowest": results.associations,
        "weighted to the population": results.weighted,
        "weighted to the population's sex and age": results.standardised,
    }
    own = {title: [each for each in family if each.label == name] for title, family in families.items()}
    if len(periods) == 1:  # The contrasts begin with the differences.
        own["differences between groups"] = own.pop("contrasts over all periods")
    tables += [comparisons_table(f"{name}: {title}", rows) for title, rows in own.items() if rows]
    if alarms := [each for each in results.alarms if each.measure == name]:
        rows = [
            [each.group or "everyone", str(each.start), *figure_cells(each.excess, estimand.is_share, True)]
            for each in alarms
        ]
        tables.append(
            TextTable(
                ["Group", "Period", "Above the usual", "Interval"],
                sorted(rows, key=lambda row: row[1]),
                f"{name}: alarms",
            )
        )
    return tables


def brief_tables(results: Analysis, name: str) -> list[TextTable]:
    """For a terminal: everyone's periods, and then the latest period alone, with a row for each group."""
    estimand, periods = results.estimands[name], results.by_measure[name]
    at = max((at for at, estimate in enumerate(periods) if estimate.with_data), default=len(periods) - 1)
    last, percent = periods[at], estimand.is_share
    whole = _whole(results, name)
    if len(whole.rows) > _MAX_BRIEF_ROWS:
        rows = whole.rows[max(at + 1 - _MAX_BRIEF_ROWS, 0) : at + 1] + whole.rows[len(periods) :]
        whole = TextTable(whole.headings, rows, f"{whole.title}, in the latest periods")
    tables = [whole]
    if _lists_shares(estimand):
        few = len(periods) * len(estimand.labels) <= MAX_LISTED_BINS
        tables.append(_shares(f"{name}: shares", periods if few else [last]))
    tables += _bands(name, [last])
    if fitted := [each for each in latest_of(results.coefficients, last) if each.interval]:
        tables.append(comparisons_table(f"{name}: regression", fitted))
    groups = results.lock.groups[:_MAX_BRIEF_GROUPS]
    if not groups or not estimand.has_mean:
        return tables
    families = {f"Less {groups[0]}": results.differences, f"Change since {periods[0].when}": results.changes}
    latest = {title: [c for c in latest_of(own, last) if not c.settling] for title, own in families.items()}
    found = {title: {c.group: c.interval for c in own} for title, own in latest.items() if own}
    rows = []
    for group in groups:
        estimate = results.of_group(name, group)[at]
        others = [_in_one_cell(own[group], percent) if group in own else "" for own in found.values()]
        rows.append([group, f"{estimate.reports:,}", *figure_cells(estimate.mean, percent), *others])
    which = "by group" if groups == results.lock.groups else f"in the first {len(groups)} groups"
    title = f"{name} {which}, {during(last)}"
    return [*tables, TextTable(["Group", "Reports", "Mean", "95% interval", *found], rows, title)]


def latest_of(comparisons: Sequence[Comparison], last: Estimate) -> list[Comparison]:
    return [each for each in comparisons if (each.label, each.start) == (last.estimand.label, last.start)]


def _bands(name: str, periods: Sequence[Estimate]) -> list[TextTable]:
    rows = [[str(band.band), _when(band), *_mean_cells(band)] for estimate in periods for band in estimate.bands]
    headings = ["Band", "Period", "Of the reports", "Mean", "95% interval"]
    return [TextTable(headings, rows, f"{name} by band")] if rows else []


def _mean_cells(estimate: Estimate) -> list[str]:
    with_data = f"{estimate.with_data.value:.0%}" if estimate.with_data else TOO_FEW
    return [with_data, *figure_cells(estimate.mean, estimate.estimand.is_share)]


def _lists_shares(estimand: Estimand) -> bool:
    listed = estimand.scale is None or len(estimand.labels) <= MAX_LISTED_BINS
    return estimand.counts_bins and not estimand.is_share and listed


def _whole(results: Analysis, name: str) -> TextTable:
    estimand, periods = results.estimands[name], results.by_measure[name]
    whole = _means(f"{name}: {with_unit(estimand)}", periods, with_spread=True)
    if len(periods) > 1 and estimand.has_mean:
        overall = results.overall[name]
        cells = ["all periods", f"{overall.reports:,}", "", *figure_cells(overall.mean, estimand.is_share)]
        whole.rows.append(cells + [""] * (len(whole.headings) - len(cells)))
    return whole


def comparisons_table(title: str, comparisons: Sequence[Comparison]) -> TextTable:
    """Of one outcome. A column that would be empty, or the same in every row, is left out."""
    estimand, rows = comparisons[0].estimate.estimand, []
    for each in comparisons:
        percent, signed = estimand.is_share, bool(each.against or each.since or each.term)
        error = format(each.se, figure_format(each.interval, percent)) if each.interval else ""
        tests = [error, "" if each.p is None else p_text(each.p), figure_cells(each.simultaneous, percent, signed)[1]]
        settling = f"a fall, or +{each.settling:.1%}" * bool(each.settling)
        rows.append(
            [compared(each), each.estimate.when, *figure_cells(each.interval, percent, signed), *tests, settling]
        )
    first = "For one more of" if comparisons[0].term in estimand.covariates else "Group"
    unit = f" ({estimand.unit})" * bool(estimand.unit)
    headings = [
        first,
        "Period",
        f"Estimate{unit}",
        "95% interval",
        "Standard error",
        "p",
        "Simultaneous 95%",
        "Settling alone can give",
    ]
    kept = [at for at in range(len(headings)) if len({row[at] for row in rows} - {""}) > (at == 1)]
    return TextTable([headings[at] for at in kept], [[row[at] for at in kept] for row in rows], title)


def with_unit(estimand: Estimand) -> str:
    return estimand.quantity + f" ({estimand.unit})" * (estimand.unit not in ("", estimand.outcome))


def p_text(p: float) -> str:
    """Three decimals where two could hide which side of 0.05 it is on."""
    return "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def compared(each: Comparison) -> str:
    who = f"{each.group} less {each.against}" if each.against else each.group or "everyone"
    is_sex = each.term == "sex" and "sex" in each.estimate.estimand.covariates
    return "men less women" if is_sex else each.term or who + f", {each.band}" * bool(each.band)


def decimals(margin: float) -> int:
    """Enough to show two digits of a margin."""
    return min(6, max(0, 1 - math.floor(math.log10(max(margin, 1e-9)))))


def figure_format(interval: Interval, percent: bool) -> str:
    return f"z,.{decimals(interval.margin * (100 if percent else 1))}{'%' if percent else 'f'}"


def figure_cells(interval: Interval | None, percent: bool, signed: bool = False) -> list[str]:
    """The value, and its interval."""
    if interval is None:
        return [TOO_FEW, ""]
    form = "+" * signed + figure_format(interval, percent)
    value, low, high = (format(point, form) for point in interval)
    return [value, f"{low} to {high}"]


def _in_one_cell(interval: Interval | None, percent: bool, signed: bool = True) -> str:
    return "{} ({})".format(*figure_cells(interval, percent, signed)) if interval else TOO_FEW


def _when(estimate: Estimate) -> str:
    is_short = estimate.days < estimate.estimand.release.every_days and not estimate.estimand.lock.enrol_days
    when = estimate.when + f" ({estimate.days} d)" * is_short
    return when if estimate.group is None else f"{estimate.group}, {when}"


def _means(title: str, estimates: Sequence[Estimate], with_spread: bool) -> TextTable:
    estimand = estimates[0].estimand
    headings = ["Period", "Reports"] + ([] if estimand.undecodable else ["Of those, with data"])
    headings += ["Mean", "95% interval"] if estimand.has_mean else []
    if with_spread and estimand.has_mean and estimand.has_shape:
        headings += ["Smoothed median (95%)", "10% to 90%"]
    elif with_spread and any(estimate.sd for estimate in estimates):
        headings.append("SD (95%)")
    rows = []
    for estimate in estimates:
        row = [_when(estimate), f"{estimate.reports:,}", *_mean_cells(estimate)]
        if with_spread and estimate.mean and (quantiles := estimate.quantile_intervals):
            whole = estimand.scale is not None and estimand.scale.rounding == "nearest"
            digits = 0 if whole else max(0, decimals(estimate.mean.margin) - 1)
            median = "{:z,.{d}f} ({:z,.{d}f} to {:z,.{d}f})".format(*quantiles[0.5], d=digits)
            row += [median, f"{quantiles[0.1].value:z,.{digits}f} to {quantiles[0.9].value:z,.{digits}f}"]
        elif with_spread and not estimand.has_shape and estimate.sd:
            row.append(_in_one_cell(estimate.sd, percent=False, signed=False))
        rows.append([*row, "", ""][: len(headings)])
    return TextTable(headings, rows, title)


def _shares(title: str, estimates: Sequence[Estimate]) -> TextTable:
    """Of a long list of strings, only the commonest."""
    labels = estimates[0].estimand.labels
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
    return TextTable(["Period", "Value", "Share", "95% interval", "Standard error"], rows, title)


def during(estimate: Estimate) -> str:
    if estimate.estimand.lock.enrol_days:
        return f"over {estimate.when}"
    is_short = estimate.days < estimate.estimand.release.every_days
    return f"in the {f'{estimate.days}-day ' * is_short}period from {estimate.start}"
