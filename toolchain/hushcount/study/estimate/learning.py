"""Taking from a study's reports the histograms that its ranks are learnt from."""

from __future__ import annotations

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.study.context import Context
from hushcount.study.estimate.results import Estimand, by_period
from hushcount.study.estimate.sums import HistogramDecoder
from hushcount.study.estimate.tallying import Tally
from hushcount.study.rank import histograms
from hushcount.study.rank.deciles import rank_measures


def keep_histograms(context: Context, tally: Tally) -> None:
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
