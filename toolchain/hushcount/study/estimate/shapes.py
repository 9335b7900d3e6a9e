"""Smoothed shapes. They lie nearer the truth than the linear estimates, but are biased and have no intervals."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hushcount.core.privacy.mechanisms import COIN_SIDES, Window
from hushcount.study import blas
from hushcount.study.estimate.ratio import Floats

_MAX_SPLINES = 34
_PENALTY_WEIGHTS = (300, 100, 30, 10, 3, 1, 0.3)
_MIN_FOR_A_CURVE = 24
_FINE_STEPS = 120
# The costs of bending upwards near an end and of rising towards it, and the shares of the range over which they fade.
_BEND, _BEND_SPAN = 300, 0.3
_RISE, _RISE_SPAN = 30, 0.12
_Z_OF_A_SPIKE, _Z_ON_A_PEAK = 3.5, 1.5  # standard errors
_MULTIPLES = 2.0 ** np.arange(-3, 5.1, 0.5)


def onto_simplex(shares: Floats) -> Floats:
    """The nearest shares that are not negative and sum to 1."""
    falling = np.sort(shares)[::-1]
    return (shares - np.max((falling.cumsum() - 1) / np.arange(1, len(shares) + 1))).clip(0)


def shape_from_wave(mechanism: Window, counts: Floats, with_data: float, half_ends: bool) -> Floats:
    """A smooth curve through square wave's outputs, sharpened only as far as they demand.

    `half_ends` says that the first and last levels draw on half as much of the range as the others.
    """
    window, keep = mechanism.window, mechanism.keep / COIN_SIDES
    background = counts.sum() * (1 - keep) / mechanism.outputs
    seen = counts[:-window]

    def blur(shares: Floats) -> Floats:
        return _window_sums(shares, window) * (with_data * keep / window)

    variances = _local_mean(seen, int(20 * len(seen) / max(seen.sum(), 1)) | 1).clip(max(background, 0.02))
    widths = np.ones(mechanism.levels)
    widths[[0, -1]] = 0.5 if half_ends else 1
    shares = _fit_curve(seen - background, variances, blur, widths)

    # Spikes and edges are beyond the curve. Expectation maximisation finds them, and stops before it fits noise.
    allowed = len(seen) + 3 * np.sqrt(2 * len(seen))
    for _ in range(2000):
        fitted = blur(shares) + background
        if ((seen - fitted) ** 2 / np.maximum(fitted, 1)).sum() < allowed:
            break
        pull = _window_sums(seen / fitted, window)[window - 1 : 1 - window] / window
        shares = shares.clip(1e-7) * pull
        shares /= shares.sum()
    return shares


def shape_from_shares(shares: Floats, floor: Floats, slope: float, donors: float) -> Floats:
    """From unbiased shares whose noise has variance `floor` + `slope` × the true share."""
    levels = len(shares)
    rough = onto_simplex(shares)
    if levels < _MIN_FOR_A_CURVE:
        return onto_simplex(_towards_a_line(shares, floor + slope * rough))
    sampling = (_local_mean(rough, 5) + 1 / donors) / donors
    curve = _fit_curve(shares, floor + (slope * donors + 1) * sampling, lambda same: same, np.ones(levels))
    return _posterior_means(shares, curve, floor, max(slope, 0), donors)


def shape_from_rounded(shares: Floats, variances: Floats) -> Floats:
    """A smooth curve on many levels, from the noisy shares of a few that values were rounded to at random."""
    steps = len(shares) - 1
    places = np.linspace(0, steps, steps * -(-_FINE_STEPS // steps) + 1)
    rounding = (1 - np.abs(places - np.arange(len(shares))[:, None])).clip(0)
    widths = np.ones(len(places))
    widths[[0, -1]] = 0.5
    return _fit_curve(shares, variances, lambda fine: rounding @ fine, widths)


def _towards_a_line(shares: Floats, variances: Floats) -> Floats:
    """James and Stein's estimator, which errs less than the shares themselves whatever the truth."""
    spare = len(shares) - 4
    if spare < 1:
        return shares
    places = np.linspace(-1, 1, len(shares))
    line = shares.mean() + places * (places @ shares) / (places @ places)
    squares = ((shares - line) ** 2).sum()
    return line + (shares - line) * (1 - min(1, spare * variances.mean() / squares)) if squares else shares


def _posterior_means(shares: Floats, curve: Floats, floor: Floats, slope: float, donors: float) -> Floats:
    """Empirical Bayes. A level is on the curve, empty, a multiple of the curve, or of any size regardless of it.

    The mixture's weights come from the shares, so a smooth shape is smoothed and a spiky one keeps its spikes.
    """
    sizes = 2.0 ** -np.arange(0, np.log2(len(shares)) + 3, 0.5)
    loose = np.hstack([np.outer(curve, _MULTIPLES), np.tile(sizes, (len(shares), 1))])
    centres = np.hstack([curve[:, None], np.zeros((len(shares), 1)), loose])
    widths = centres / donors + np.hstack([np.zeros((len(shares), 2)), (loose / 4) ** 2])
    noise = floor[:, None] + slope * centres + 1e-18
    distances = shares[:, None] - centres
    fit = -(distances**2 / (widths + noise) + np.log(widths + noise)) / 2
    likelihoods = np.exp(fit - fit.max(axis=1, keepdims=True))

    prior = np.append([0.5, 0.1], np.full(loose.shape[1], 0.4 / loose.shape[1]))
    for _ in range(100):
        prior *= (1 / (likelihoods @ prior)) @ likelihoods / len(shares)
    chances = likelihoods * prior / (likelihoods @ prior)[:, None]
    means = centres + distances * widths / (widths + noise)
    result = (chances * means).sum(axis=1)
    # The shares must sum to 1. Each takes a part of the correction in proportion to its posterior variance.
    variances = (chances * ((means - result[:, None]) ** 2 + widths * noise / (widths + noise))).sum(axis=1) + 1e-30
    return onto_simplex(result + (1 - result.sum()) * variances / variances.sum())


@blas.one_thread()
def _fit_curve(
    seen: Floats, variances: Floats, observe: Callable[[Floats], Floats], widths: Floats, spiked: tuple[int, ...] = ()
) -> Floats:
    """Shares whose logarithm is a cubic spline, averaged over penalty weights by their marginal likelihoods.

    Left free, the spline turns up at an empty end to explain noise there. So upturns are penalised, and clipped
    values get a point mass at the ends in `spiked`, once a score test finds one.
    """
    basis, roughness, upturns = _splines(len(widths))
    scale = 1 / np.sqrt(variances)[:, None]
    size, extra = basis.shape[1], len(spiked)
    ends = np.zeros((len(widths), 2))
    ends[0, 0] = ends[-1, 1] = 1
    spikes = ends[:, list(spiked)]

    def assess(values: Floats, smoothness: Floats) -> tuple[float, Floats, Floats, Floats, Floats]:
        """`values` are the spline's heights, and then the shares of the spikes."""
        heights, clipped = values[:size], values[size:]
        logs = basis @ heights
        curve = widths * np.exp(logs - logs.max())
        curve /= curve.sum()
        shares = curve * (1 - clipped.sum()) + spikes @ clipped
        residuals = (seen - observe(shares)) * scale[:, 0]
        upwards = upturns[upturns @ heights > 0]
        penalty = smoothness.copy()
        penalty[:size, :size] += upwards.T @ upwards
        return float(residuals @ residuals + values @ penalty @ values), curve, shares, residuals, penalty

    values = np.zeros(size + extra)
    fits, evidence, z_scores = [], [], []
    for weight in _PENALTY_WEIGHTS:
        smoothness = np.eye(size + extra)
        smoothness[:size, :size] = weight * roughness + 1e-6 * np.eye(size)
        cost, curve, shares, residuals, penalty = assess(values, smoothness)
        for _ in range(30):  # Gauss-Newton
            of_heights = (1 - values[size:].sum()) * curve[:, None] * (basis - curve @ basis)
            jacobian = observe(np.hstack([of_heights, spikes - curve[:, None]])) * scale
            curvature = jacobian.T @ jacobian + penalty
            step = np.linalg.solve(curvature, jacobian.T @ residuals - penalty @ values)
            step /= max(1, np.abs(step).max() / 10)
            while (tried := assess(values + step, smoothness))[0] > cost and np.abs(step).max() > 1e-4:
                step /= 2
            gain, values = cost - tried[0], values + step
            cost, curve, shares, residuals, penalty = tried
            if gain < 0.01 + 1e-5 * cost:
                break
        fits.append(shares)
        evidence.append((np.linalg.slogdet(penalty)[1] - np.linalg.slogdet(curvature)[1] - cost) / 2)
        # The score test: the residuals' z score along a spike, once the spline's own directions are projected out.
        signs = observe(ends - shares[:, None]) * scale
        projected = signs - jacobian @ np.linalg.solve(curvature, jacobian.T @ signs)
        z_scores.append(residuals @ signs / np.sqrt((signs * projected).sum(axis=0).clip(1e-12)))
    weights = np.exp(np.array(evidence) - max(evidence))
    shares = (weights @ np.array(fits)).clip(0)
    shares /= shares.sum()
    enough = [_Z_ON_A_PEAK if _starts_on_a_peak((shares / widths)[::way]) else _Z_OF_A_SPIKE for way in (1, -1)]
    found = [end for end in (0, 1) if end not in spiked and np.max(z_scores, axis=0)[end] > enough[end]]
    return _fit_curve(seen, variances, observe, widths, (*spiked, *found)) if found else shares


def _starts_on_a_peak(curve: Floats) -> bool:
    """Whether it starts high, with a valley before the rest. Clipped values are then the likeliest cause."""
    rims = np.minimum(curve[0], np.maximum.accumulate(curve[::-1])[::-1])
    return bool(((rims > 1.3 * curve) & (rims > curve.mean())).any())


@cache
def _splines(levels: int) -> tuple[Floats, Floats, Floats]:
    """Evenly spaced cubic B-splines, a penalty that leaves a normal curve almost free, and the upturns at its ends."""
    size = min(_MAX_SPLINES, levels // 2)
    distances = np.abs(np.linspace(1, size - 2, levels)[:, None] - np.arange(size))
    basis = ((2 - distances).clip(0) ** 3 - 4 * (1 - distances).clip(0) ** 3) / 6
    first, second, third = (np.diff(np.eye(size), order, axis=0) for order in (1, 2, 3))

    def outwards(rows: int, span: float) -> Floats:
        """From -1 at the low end, through 0 in all the middle, to 1 at the high end."""
        return np.interp(np.linspace(0, 1, rows), [0, span, 1 - span, 1], [-1, 0, 0, 1])[:, None]

    bends = _BEND**0.5 * np.abs(outwards(size - 2, _BEND_SPAN)) * second
    rises = _RISE**0.5 * outwards(size - 1, _RISE_SPAN) * first
    return basis, third.T @ third + 0.003 * second.T @ second, np.vstack([bends, rises])


def _window_sums(values: Floats, window: int) -> Floats:
    """Along the first axis, the sum under each position of a window that overlaps `values`."""
    sums = np.zeros((len(values) + window - 1, *values.shape[1:]))
    sums[: len(values)] = values
    sums[window:] -= values[:-1]
    return sums.cumsum(axis=0)


def _local_mean(values: Floats, width: int) -> Floats:
    inside = slice(width // 2, width // 2 + len(values))
    return _window_sums(values, width)[inside] / _window_sums(np.ones(len(values)), width)[inside]
