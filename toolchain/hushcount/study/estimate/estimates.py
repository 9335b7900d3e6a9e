"""What `estimate` returns, and its forms: printed, as JSON, as one long table, and as histograms for ranks."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.printing import Document, Shown, Text
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.study.context import Context
from hushcount.study.estimate.analysis import Analysis, Comparison
from hushcount.study.estimate.answers import answers
from hushcount.study.estimate.linear import HistogramDecoder
from hushcount.study.estimate.missing import sensitivities
from hushcount.study.estimate.ratio import Interval
from hushcount.study.estimate.results import Estimand, Estimate, by_period
from hushcount.study.estimate.tallying import Tally
from hushcount.study.estimate.text import brief_tables
from hushcount.study.rank import histograms
from hushcount.study.rank.host import rank_measures

FORMAT = 1
# By JSON key, the `statistic` in the table.
_COMPARISONS = {
    "differences": "difference",
    "changes": "change",
    "differences_of_changes": "difference_of_changes",
    "weighted": "weighted_mean",
    "associations": "association",
    "contrasts": "contrast",
    "differences_by_band": "band_difference",
    "standardised": "standardised_mean",
    "coefficients": "coefficient",
}
_KEYS = {"measure": pl.String, "group": pl.String, "start": pl.Date, "reports": pl.Int64, "statistic": pl.String}
_FIGURES = {"label": pl.String, "value": pl.Float64, "low": pl.Float64, "high": pl.Float64}
_COLUMNS = pl.Schema(_KEYS | _FIGURES | {"outcome": pl.String, "band": pl.String, "se": pl.Float64, "p": pl.Float64})


class Estimates(Analysis, Shown):
    def summary(self) -> Document:
        tables = [table for name in self.estimands for table in brief_tables(self, name)]
        return Document([*answers(self), *tables, *(Text("warning", note) for note in self.notes)])

    def to_frame(self) -> pl.DataFrame:
        """A row for each figure. One that has too few donors is there with no value, and notes come last."""
        rows = [(*row, each.outcome) for each in (*self.estimates, *self.by_group) for row in _rows(each)]
        rows += [
            (overall.measure, None, None, overall.reports, "overall_mean", None, *_ends(overall.mean), overall.outcome)
            for overall in self.overall.values()
        ]
        for key, statistic in _COMPARISONS.items():
            for each in getattr(self, key):
                about, label, of = (
                    (each.measure, each.group, each.start, None),
                    each.against or each.term,
                    (each.outcome, each.band),
                )
                rows.append((*about, statistic, label, *_ends(each.interval), *of, each.se, each.p))
                rows.append((*about, f"simultaneous_{statistic}", label, *_ends(each.simultaneous), *of))
        rows += [(a.measure, a.group, a.start, None, "alarm", None, *_ends(a.excess)) for a in self.alarms]
        rows += [(None, None, None, None, "note", note, *_ends(None)) for note in self.notes]
        return pl.DataFrame([(*row, *[None] * (len(_COLUMNS) - len(row))) for row in rows], _COLUMNS, orient="row")


def as_json(results: Analysis) -> dict[str, Any]:
    lock, uncounted = results.lock, results.tally.uncounted.items()
    return {
        "format": FORMAT,
        "study": lock.name,
        "lock": lock.id,
        "answers": answers(results),
        "notes": results.notes,
        "epsilon_spent": float(format_epsilon(lock.schedule.most_spent)),
        "measures": [_describe(estimand) for estimand in results.estimands.values()],
        "estimates": [_estimate(estimate) for estimate in results.estimates],
        "by_group": [{"group": estimate.group} | _estimate(estimate) for estimate in results.by_group],
        "by_band": [{"band": estimate.band} | _estimate(estimate) for estimate in results.by_band],
        "by_group_and_band": [{"group": e.group, "band": e.band} | _estimate(e) for e in results.by_group_and_band],
        "flow": [each.model_dump() for each in results.flow],
        "missing": [asdict(each) for each in sensitivities(results)],
        **{key: [_comparison(each) for each in getattr(results, key)] for key in _COMPARISONS},
        "false_alarms": results.false_alarms,
        "alarms": [
            {"measure": each.measure, "group": each.group, "start": each.start.isoformat(), "usual": each.usual}
            | (_interval(each.excess) or {})
            for each in results.alarms
        ],
        "overall": [asdict(overall) for overall in results.overall.values()],
        "left_out": [asdict(entry) for entry in results.left_out],
        "uncounted": [{"measure": name, "reason": why, "reports": count} for (name, why), count in uncounted],
        "unprotected": [asdict(entry) for entry in results.unprotected],
    }


def _describe(estimand: Estimand) -> dict[str, Any]:
    return {
        "measure": estimand.name,
        "outcome": estimand.outcome,
        "unit": estimand.unit or None,
        "kind": estimand.kind,
        "quantity": estimand.quantity,
        "digest": estimand.lock.digests[estimand.name],
        "mechanism": estimand.release.mechanism.name,
        "epsilon": float(format_epsilon(estimand.release.mechanism.charge)),
        "every_days": estimand.release.every_days,
        "bins": estimand.labels,
    }


def _interval(interval: Interval | None) -> dict[str, float] | None:
    return dict(vars(interval)) if interval else None


def _comparison(each: Comparison) -> dict[str, Any]:
    keys = ("measure", "outcome", "group", "against", "band", "term", "settling", "value", "low", "high", "se", "p")
    days = {"start": each.start.isoformat(), "since": each.since and each.since.isoformat()}
    return {key: getattr(each, key) for key in keys} | days | {"simultaneous": _interval(each.simultaneous)}


def _estimate(estimate: Estimate) -> dict[str, Any]:
    around = estimate.quantile_intervals or {}
    unbiased = [vars(share) | {"standard_error": share.standard_error} for share in estimate.unbiased_shares or ()]
    return {
        "measure": estimate.measure,
        "outcome": estimate.outcome,
        "period": estimate.period,
        "start": estimate.start.isoformat(),
        "days": estimate.days,
        "reports": estimate.reports,
        "too_few": estimate.with_data is None and not estimate.estimand.undecodable,
        "with_data": _interval(estimate.with_data),
        "mean": _interval(estimate.mean),
        "unbiased_mean": _interval(estimate.unbiased_mean),
        "sd": _interval(estimate.sd),
        "smoothed": ["shares", "quantiles"],
        "shares": None if estimate.shares is None else estimate.shares.tolist(),
        "quantiles": {str(level): value for level, value in estimate.quantiles.items()} if estimate.quantiles else None,
        "quantile_intervals": {str(level): _interval(each) for level, each in around.items()} or None,
        "unbiased_shares": unbiased or None,
        "drift": asdict(estimate.drift) if estimate.drift else None,
    }


def _ends(interval: Interval | None) -> tuple[float | None, ...]:
    return tuple(interval) if interval else (None, None, None)


def _rows(estimate: Estimate) -> Iterator[tuple[object, ...]]:
    key = (estimate.measure, estimate.group, estimate.start, estimate.reports)
    labels = estimate.estimand.labels
    yield (*key, "mean", None, *_ends(estimate.mean))
    for band in estimate.bands:
        yield (*key, "band_mean", band.band, *_ends(band.mean))
    yield (*key, "with_data", None, *_ends(estimate.with_data))
    for level, value in (estimate.quantiles or {}).items():
        around = (estimate.quantile_intervals or {}).get(level)
        yield (*key, "smoothed_quantile", str(level), value, *_ends(around)[1:])
    if estimate.sd:
        yield (*key, "sd", None, *_ends(estimate.sd))
    if estimate.unbiased_shares:
        for label, share in zip(labels, estimate.unbiased_shares, strict=True):
            yield (*key, "share", label, *_ends(share))
    if estimate.shares is not None and len(labels) > 1:
        for label, value in zip(labels, estimate.shares.tolist(), strict=True):
            yield (*key, "smoothed_share", label, value, None, None)


def keep_histograms(context: Context, tally: Tally) -> None:
    """Take from a study's reports the histograms that its ranks are learnt from."""
    found = {}
    for name in (name for name, options in rank_measures(context).items() if options.learn_epsilon):
        estimand = Estimand(tally.lock, name + histograms.SUFFIX)
        (whole,) = by_period(estimand, tally)
        if not whole.reports:
            raise HushcountError(
                f"the reports hold no sums of {estimand.name!r}; give those of this study, once `hushcount close` "
                "has summed its first week"
            )
        decoders = [each.decoder for each in estimand.bands or [estimand] if isinstance(each.decoder, HistogramDecoder)]
        found[name] = histograms.Histogram(
            release=estimand.release,
            reports=whole.reports,
            counts=[(decoder.unbiased @ whole.counts).tolist() for decoder in decoders],
            variance=float(np.mean(decoders[0].noise_in_counts(whole.counts))),
            rehearsed=bool(tally.origins["synthetic"] + tally.origins["simulated"]),
        )
    if not found:
        raise HushcountError("no rank of this study has `learn_epsilon`, so it learns nothing from reports")
    histograms.keep(context, found)
