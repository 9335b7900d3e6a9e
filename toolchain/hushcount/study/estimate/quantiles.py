"""Intervals for quantiles: all values whose share of donors below might be the quantile's own (Woodruff, 1952)."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from hushcount.core.privacy.scale import Scale
from hushcount.study.estimate.linear import Decoder, Floats
from hushcount.study.estimate.ratio import Interval
from hushcount.study.privacy import counting


def quantile_intervals(
    decoder: Decoder, scale: Scale, counts: Floats, quantiles: Mapping[float, float]
) -> dict[float, Interval] | None:
    """Around the smoothed `quantiles`."""
    values = counting.level_values(scale)
    step = values[1] - values[0]
    spread = (quantiles[0.75] - quantiles[0.25]) / 1.35 / step
    places, below = decoder.cumulative(counts, spread)
    if below is None:
        return None
    lows, highs = np.array([(share.low, share.high) for share in below]).T
    # An edge lies between two levels. Where the levels are the only possible values, it stands for the one beyond.
    edges, inwards = values[0] + places * step, step / 2 * (scale.rounding == "nearest")
    ends = (values[0], values[-1]) if scale.rounding != "down" else (values[0] - step / 2, values[-1] + step / 2)
    found = {}
    for level, value in quantiles.items():
        too_low, too_high = edges[(highs < level) & (edges <= value)], edges[(lows > level) & (edges >= value)]
        low, high = too_low.max(initial=ends[0] - inwards), too_high.min(initial=ends[1] + inwards)
        found[level] = Interval(value, min(float(low + inwards), value), max(float(high - inwards), value))
    return found
