"""Estimates as sentences and short tables, for the terminal and the page alike."""

import math
from collections.abc import Sequence

from hushcount.base.printing import TextTable
from hushcount.study.estimate.analysis import Analysis, Comparison, Look
from hushcount.study.estimate.ratio import Interval
from hushcount.study.estimate.results import Estimand, Estimate

TOO_FEW = "too few"
MAX_LISTED_BINS = 30
_MAX_SENTENCES, _MAX_ALARMS = 3, 6
_MAX_BRIEF_ROWS, _MAX_BRIEF_GROUPS = 14, 30


def measure_tables(results: Analysis, name: str) -> list[TextTable]:
    """Everything about a measure."""
    estimand, periods = results.estimands[name], results.by_measure[name]
    grouped = [estimate for estimate in results.by_group if estimate.measure == name]
    tables = [_whole(results, name)]
    if _lists_shares(estimand):
        tables.append(_shares(f"{name}: shares", periods if estimand.scale else periods + grouped))
    tables += _bands(name, periods)
    if grouped:
        tables.append(_means(f"{name} by group", grouped, with_spread=False))
    families = {
        "differences between groups": results.differences,
        "changes from the first period": results.changes,
        "differences between groups' changes": results.differences_of_changes,
        "highest band less lowest": results.associations,
        "weighted to the population": results.weighted,
    }
    own = {title: [each for each in family if each.measure == name] for title, family in families.items()}
    return tables + [_comparisons(f"{name}: {title}", estimand, rows) for title, rows in own.items() if rows]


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
    groups = results.lock.groups[:_MAX_BRIEF_GROUPS]
    if not groups or not estimand.has_mean:
        return tables
    families = {f"Less {groups[0]}": results.differences, f"Change since {periods[0].start}": results.changes}
    latest = {title: [c for c in _latest(own, last) if not c.settling] for title, own in families.items()}
    found = {title: {c.group: c.interval for c in own} for title, own in latest.items() if own}
    rows = []
    for group in groups:
        estimate = results.of_group(name, group)[at]
        others = [_in_one_cell(own[group], percent) if group in own else "" for own in found.values()]
        rows.append([group, f"{estimate.reports:,}", *figure_cells(estimate.mean, percent), *others])
    which = "by group" if groups == results.lock.groups else f"in the first {len(groups)} groups"
    title = f"{name} {which}, in the period from {last.start}"
    return [*tables, TextTable(["Group", "Reports", "Mean", "95% interval", *found], rows, title)]


def _latest(comparisons: Sequence[Comparison], last: Estimate) -> list[Comparison]:
    return [each for each in comparisons if (each.measure, each.start) == (last.measure, last.start)]


def _bands(name: str, periods: Sequence[Estimate]) -> list[TextTable]:
    rows = [[str(band.band), str(band.start), *_mean_cells(band)] for estimate in periods for band in estimate.bands]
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
    whole = _means(f"{name}: {estimand.quantity}", periods, with_spread=True)
    if len(periods) > 1 and estimand.has_mean:
        overall = results.overall[name]
        cells = ["all periods", f"{overall.reports:,}", "", *figure_cells(overall.mean, estimand.is_share)]
        whole.rows.append(cells + [""] * (len(whole.headings) - len(cells)))
    return whole


def _comparisons(title: str, estimand: Estimand, comparisons: Sequence[Comparison]) -> TextTable:
    percent, rows = estimand.is_share, []
    for each in comparisons:
        who = f"{each.group} less {each.against}" if each.against else each.group or "everyone"
        signed = bool(each.against or each.since)
        together = figure_cells(each.simultaneous, percent, signed)[1]
        settling = [f"a fall, or +{each.settling:.1%}"] if each.settling else []
        rows.append([who, str(each.start), *figure_cells(each.interval, percent, signed), together, *settling])
    headings = ["Group", "Period", "Estimate", "95% interval", "95% for all rows together", "Settling alone can give"]
    return TextTable(headings[: len(rows[0])], rows, title)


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
    value, low, high = (format(point, form) for point in interval)
    return [value, f"{low} to {high}"]


def _in_one_cell(interval: Interval | None, percent: bool, signed: bool = True) -> str:
    return "{} ({})".format(*figure_cells(interval, percent, signed)) if interval else TOO_FEW


def _when(estimate: Estimate) -> str:
    when = f"{estimate.start}" + f" ({estimate.days} d)" * (estimate.days < estimate.estimand.release.every_days)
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


def answers(results: Analysis) -> list[str]:
    """About each measure's latest period that has figures. The tables have the rest."""
    alarmed, sentences = {alarm.measure for alarm in results.alarms}, []
    for name in results.estimands:
        about, watch = _about(results, name), _alarms(results, name)
        sentences += [f"{name}: {each}" for each in (watch + about if name in alarmed else about + watch)]
    return sentences


def _alarms(results: Analysis, name: str) -> list[str]:
    looks = [look for periods in results.looks.get(name, ()) for look in periods if look.excess]
    rate = f"The chance of any false alarm in the whole study is at most {100 * results.false_alarms:g}%."
    raised = sorted((look for look in looks if look.alarm), key=lambda look: look.start, reverse=True)
    if not raised:
        return [f"no alarm. {rate}"] if looks else []
    listed = "; ".join(_alarm(look, results.estimands[name]) for look in raised[:_MAX_ALARMS])
    more = f"; and {len(raised) - _MAX_ALARMS:,} earlier" * (len(raised) > _MAX_ALARMS)
    return [f"ALARM, against what is usual: {listed}{more}. {rate}"]


def _alarm(look: Look, estimand: Estimand) -> str:
    assert look.excess is not None
    form = figure_format(look.excess, estimand.is_share)
    levels = f" ({look.value:{form}} against {look.usual:{form}})" * (not estimand.is_change)
    return f"{look.group or 'everyone'} from {look.start}, {look.excess.value:+{form}}{levels}"


def _about(results: Analysis, name: str) -> list[str]:
    estimand = results.estimands[name]
    answered = [estimate for estimate in results.by_measure[name] if estimate.mean]
    if not answered:
        return ["there are too few donors for a figure."] if estimand.has_mean else []
    last = answered[-1]

    def figure(interval: Interval | None, signed: bool = True) -> str:
        return "{} (95% interval {})".format(*figure_cells(interval, estimand.is_share, signed))

    def verdict(comparison: Comparison) -> str:
        """Allowing for all the other comparisons that were made."""
        if _excludes_zero(comparison.simultaneous):
            return "which is beyond chance"
        allowing = ", given how many were compared" * _excludes_zero(comparison.interval)
        return f"which could be chance{allowing}"

    def latest(comparisons: Sequence[Comparison]) -> list[Comparison]:
        """A change that the settling of wearers' normals can explain is no finding."""
        found = (each for each in _latest(comparisons, last) if each.interval)
        return [c for c in found if not c.settling or (c.simultaneous and c.simultaneous.low > c.settling)]

    is_short = last.days < estimand.release.every_days
    when = f"in the {f'{last.days}-day ' * is_short}period from {last.start}"
    sentences = []
    if len(differences := latest(results.differences)) > _MAX_SENTENCES:
        clear = [str(each.group) for each in differences if _excludes_zero(each.simultaneous)]
        named = f": {', '.join(clear[:10])}{' and more' * (len(clear) > 10)}" if clear else ""
        count = f"{len(clear)} of {len(differences)} groups"
        sentences.append(f"{when}, {count} differ from {differences[0].against} beyond chance{named}.")
    else:
        sentences += [f"{when}, {d.group} less {d.against} is {figure(d.interval)}, {verdict(d)}." for d in differences]
    if len(double := latest(results.differences_of_changes)) <= _MAX_SENTENCES:
        sentences += [
            f"the change since {d.since} in {d.group} less that in {d.against} is {figure(d.interval)}, {verdict(d)}."
            for d in double
        ]
    sentences += [
        f"{when}, donors with {results.lock.measures[name].columns[1]} {d.group} less those {d.against} is "
        f"{figure(d.interval)}, {verdict(d)}."
        for d in latest(results.associations)
    ]
    overall = f"{estimand.quantity} is {figure(last.mean, estimand.is_change)} for all donors who sent data {when}"
    for change in latest(results.changes)[:1]:
        if change.group is None:
            overall += f". Since {change.since} that is {figure(change.interval)}, {verdict(change)}"
    weighted = latest(results.weighted)
    as_population = [f"weighted to the population, it is {figure(w.interval, estimand.is_change)}." for w in weighted]
    return [*sentences, f"the {'mean ' * (not estimand.is_share)}{overall}.", *as_population]


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and not interval.low <= 0 <= interval.high
