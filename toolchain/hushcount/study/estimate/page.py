"""The page of `estimate --html`, with its plots."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps, dates, ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hushcount.base import pages
from hushcount.base.printing import Block, Chart, Document, Text, TextTable
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.statement import statement
from hushcount.study.estimate import paper
from hushcount.study.estimate.alarms import Look
from hushcount.study.estimate.analysis import Analysis
from hushcount.study.estimate.answers import answers
from hushcount.study.estimate.ratio import Floats
from hushcount.study.estimate.results import Estimate
from hushcount.study.estimate.text import MAX_LISTED_BINS, measure_tables, with_unit
from hushcount.study.flow import is_trial

_INK, _PALE = "#1f5fa8", "#8b96a3"
_ARMS = ("#55616e", _INK, "#c4571b", "#2e8b57")
_MAX_OVERLAID, _MAX_PANELS = len(_ARMS), 24
_MAX_CURVES, _MAX_POINTS = 12, 1000
_METHOD = (
    "Means and intervals come from unbiased linear estimators, cut to what the range allows. They are over the reports "
    "that had data: donors who sent no report for a period are in none of its figures, not even the share with data. "
    "An interval covers both the noise and the chance of who took part; it does not cover donors being unlike the "
    "people you want to describe. Shapes and quantiles are smoothed."
)


def as_html(results: Analysis) -> str:
    lock = results.lock
    noise = "Two servers each added noise to the sums" if lock.shared else "Each donor's device made its reports noisy"
    blocks: list[Block] = [Text("warning", note) for note in results.notes]
    plots = {name: _plots(results, name) for name in results.estimands}
    if is_trial(lock):
        blocks += [*paper.blocks(results, plots), Text("h2", "All the figures")]
    else:
        blocks += [Text("item", answer) for answer in answers(results)]
    blocks.append(Text("note", f"{noise}. {_METHOD}"))
    for name, estimand in results.estimands.items():
        every, last = estimand.release.every_days, results.by_measure[name][-1].days
        periods = f"Periods of {every} days" + f", and a last one of {last}" * (last < every)
        epsilon = format_epsilon(estimand.release.mechanism.charge)
        about = f"{periods}, at ε = {epsilon}. Digest {lock.digests[estimand.name]}."
        blocks += [Text("h3" if is_trial(lock) else "h2", name), Text("note", about), *plots[name]]
        for at, (headings, rows, title) in enumerate(measure_tables(results, name)):
            blocks.append(
                Document([TextTable(headings, rows)], title, is_open=at == 0 and len(rows) < 30 and not is_trial(lock))
            )
    blocks += [Text("h2", "What donors were promised"), *statement(lock)]
    return Document(blocks, f"Results of the study “{lock.name}”").html()


def _plots(results: Analysis, name: str) -> list[Chart]:
    estimand, periods = results.estimands[name], results.by_measure[name]
    answered = [estimate for estimate in periods if estimate.with_data]
    plots = []
    groups = {group: results.of_group(name, group) for group in results.lock.groups[:_MAX_PANELS]}
    if any(estimate.mean for estimate in periods):
        if len(periods) == 1:
            plots += [_plot_one_period(results, name)] if groups else []
        elif len(groups) > _MAX_OVERLAID:
            plots += [_plot_means({"everyone": periods}), _plot_groups(periods, groups)]
        else:
            plots.append(_plot_means(groups or {"everyone": periods}))
    if answered and estimand.has_shape and len(estimand.labels) > MAX_LISTED_BINS:
        plots.append(_plot_shapes(answered))
    elif answered and not estimand.is_share and len(estimand.labels) > 1:
        plots.append(_plot_bars(answered[-1]))
    if answered and name in results.looks:
        alarmed = any(alarm.measure == name for alarm in results.alarms)
        plots.insert(0 if alarmed else len(plots), _plot_alarms(results.looks[name]))
    return plots


def draw_means(axes: Axes, periods: Sequence[Estimate], colour: str = _INK, band: bool = True) -> None:
    """The mean by period, with a gap where there are too few donors."""
    days, lock = dates.date2num([estimate.start for estimate in periods]), periods[0].estimand.lock
    values, lows, highs = np.array([list(e.mean) if e.mean else [np.nan] * 3 for e in periods]).T
    axes.plot(days, values, color=colour, marker="o" if band and len(days) < 60 else "", markersize=4)
    if band:
        axes.fill_between(days, lows, highs, color=colour, alpha=0.2, linewidth=0)
        axes.vlines(days, lows, highs, color=colour, alpha=0.3)
    axes.set_xticks(days[:: -(-len(days) // (8 if axes.get_position().width > 0.5 else 3))])
    axes.xaxis.set_major_formatter(dates.DateFormatter("%d %b" if days[-1] - days[0] < 360 else "%d %b %Y"))
    if lock.enrol_days:
        axes.xaxis.set_major_formatter(lambda day, _: f"day {day - dates.date2num(lock.start):.0f}")
    if periods[0].estimand.is_change:
        axes.axhline(0, color="black", linewidth=0.8)
    _tidy(axes, percent=periods[0].estimand.is_share)


def _tidy(axes: Axes, percent: bool = False) -> None:
    if percent:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def _plot_alarms(looks: Sequence[Sequence[Look]]) -> Chart:
    """With very many groups, those that came nearest to an alarm."""
    nearest = sorted(range(len(looks)), key=lambda at: -max(abs(look.height or 0) for look in looks[at]))
    shown = [looks[at] for at in sorted(nearest[: 2 * _MAX_PANELS])]
    heights = np.array([[look.height for look in periods] for periods in shown], np.float64)
    figure = pages.figure(9, 1.3 + 0.28 * len(shown))
    axes = figure.subplots(subplot_kw={"facecolor": "#cccccc"})
    cells = axes.imshow(heights, cmap="RdBu_r", vmin=-1.5, vmax=1.5, aspect="auto", interpolation="nearest")
    rows, columns = np.nonzero([[look.alarm for look in periods] for periods in shown])
    axes.scatter(columns, rows, marker="X", color="white", edgecolors="black", s=70)
    ticks = range(0, heights.shape[1], -(-heights.shape[1] // 8))
    axes.set_xticks(ticks, [f"{shown[0][at].start:%d %b}" for at in ticks])
    axes.set_yticks(range(len(shown)), [pages.label(periods[0].group or "everyone") for periods in shown])
    figure.colorbar(cells, aspect=8).set_ticks([-1, 0, 1], labels=["far below", "usual", "far above"])
    beyond = ", beyond the settling of wearers' normals" * any(look.settling for periods in shown for look in periods)
    caption = f"How far each period is from what is usual{beyond}. A cross is an alarm, and grey has no figure."
    return Chart(figure, caption)


def _plot_means(groups: Mapping[str, Sequence[Estimate]]) -> Chart:
    axes = (figure := pages.figure(9, 3)).subplots()
    colours = _ARMS if len(groups) > 1 else [_INK]
    for periods, colour in zip(groups.values(), colours, strict=False):
        draw_means(axes, periods, colour)
    axes.set(ylabel=with_unit(periods[0].estimand), xlabel="start of the period")
    if len(groups) > 1:
        lines = [Line2D([], [], color=colour, marker="o") for colour in colours[: len(groups)]]
        figure.legend(lines, list(map(pages.label, groups)), loc="outside right upper", frameon=False)
    return Chart(figure, f"The mean of each period, with its 95% interval.{_settling(periods)}")


def _settling(periods: Sequence[Estimate]) -> str:
    why = " It drifts for some months while devices learn their wearers' normals, which is no outbreak."
    return why if periods[-1].settled(periods[0]) else ""


def _plot_one_period(results: Analysis, name: str) -> Chart:
    """The groups' means, and beside them each one's difference from the first."""
    estimand, groups = results.estimands[name], results.lock.groups[:_MAX_PANELS]
    means = [results.of_group(name, group)[0].mean for group in groups]
    differences = [None, *(each.interval for each in results.differences if each.label == name)]
    names = list(map(pages.label, groups))
    figure = pages.figure(9, 1 + len(groups) * (0.4 + 0.17 * max(each.count("\n") for each in names)))
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, intervals, label in (left, means, with_unit(estimand)), (right, differences, f"less {names[0]}"):
        for row, interval in enumerate(intervals[: len(groups)]):
            if interval:
                axes.plot([interval.low, interval.high], [row, row], color=_INK)
                axes.plot(interval.value, row, "o", color=_INK)
        if axes is right or estimand.is_change:
            axes.axvline(0, color="black", linewidth=0.8)
        if estimand.is_share:
            axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        axes.set_xlabel(label)
        _tidy(axes)
    left.set(yticks=range(len(groups)), yticklabels=names, ylim=(len(groups) - 0.5, -0.5))
    return Chart(figure, "Each group's mean, and its difference from the first, with 95% intervals.")


def _plot_groups(whole: Sequence[Estimate], groups: dict[str, list[Estimate]]) -> Chart:
    columns = min(4, len(groups))
    rows = -(-len(groups) // columns)
    figure = pages.figure(9, 0.4 + 1.9 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (group, periods) in zip(panels, groups.items(), strict=False):
        draw_means(axes, whole, _PALE, band=False)
        draw_means(axes, periods)
        axes.set_title(pages.label(group), fontsize=10)
    for axes in panels[len(groups) :]:
        axes.remove()
    figure.supylabel(with_unit(whole[0].estimand), fontsize=10)
    which = "each group" if len(groups) == len(whole[0].estimand.lock.groups) else f"the first {len(groups)} groups"
    return Chart(figure, f"The mean of {which}, with its 95% interval. Grey is all donors.{_settling(whole)}")


def _plot_shapes(periods: Sequence[Estimate]) -> Chart:
    estimand, last = periods[0].estimand, periods[-1]
    shown = periods[::-1][:: -(-len(periods) // _MAX_CURVES)][::-1]
    assert last.bin_edges is not None
    centres = (last.bin_edges[1:] + last.bin_edges[:-1]) / 2
    starts = np.arange(0, len(centres), -(-len(centres) // _MAX_POINTS))

    def thinned(values: Floats) -> Floats:
        """Means of runs of bins. Skipping bins instead would miss a spike, or draw one bin as many."""
        return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))

    axes = (figure := pages.figure(9, 3.2)).subplots()
    caption = "The smoothed shape of each period shown. Smoothing is biased, so these curves have no intervals."
    if last.unbiased_shares:
        _, lows, highs = np.array([list(share.within(0, 1)) for share in last.unbiased_shares]).T
        axes.fill_between(centres, lows, highs, step="mid", color=_PALE, alpha=0.3, linewidth=0)
        caption += f" Grey is the 95% interval of each bin's own share in the period from {last.start}."
    for estimate, colour in zip(shown, colormaps["viridis"](np.linspace(0.85, 0.1, len(shown))), strict=True):
        assert estimate.shares is not None
        axes.plot(thinned(centres), thinned(estimate.shares), color=colour, label=estimate.when)
    axes.set(xlabel=with_unit(estimand), ylabel="share in each bin, smoothed")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    _tidy(axes, percent=True)
    return Chart(figure, caption)


def _plot_bars(estimate: Estimate) -> Chart:
    estimand, unbiased = estimate.estimand, estimate.unbiased_shares
    assert estimate.shares is not None
    bins = np.sort(np.argsort(-estimate.shares, kind="stable")[:MAX_LISTED_BINS])
    axes = (figure := pages.figure(9, 3.2)).subplots()
    places = np.arange(len(bins))
    axes.bar(places, estimate.shares[bins], color=_INK, alpha=0.35)
    caption = f"The period from {estimate.start}. Bars are smoothed shares, which have no intervals."
    if unbiased:
        values, lows, highs = np.array([list(unbiased[at].within(0, 1)) for at in bins]).T
        axes.errorbar(places, values, [values - lows, highs - values], fmt="o", color=_INK, markersize=4)
        caption += " Points are the shares before smoothing, with 95% intervals."
    if estimand.value == "rank":
        axes.axhline(1 / len(estimand.labels), color=_PALE, linestyle="--")
        caption += " The dashed line is the training cohort."
    labels = [pages.label(estimand.labels[at][:80]) for at in bins]
    slanted = sum(map(len, labels)) > 80
    axes.set_xticks(places, labels, rotation=40 if slanted else 0, ha="right" if slanted else "center")
    axes.set(xlabel=with_unit(estimand), ylabel="share of donors with data")
    _tidy(axes, percent=True)
    return Chart(figure, caption)
