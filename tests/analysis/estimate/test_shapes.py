import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import wasserstein_distance

from hushcount.api import estimate
from hushcount.study.estimate.shapes import onto_simplex
from hushcount.study.privacy import counting
from support.donating import COUNTS, PULSE, lock_for, reports_of

RATES = np.arange(220)


def heart_rates(random, donors):
    return (50 + random.gamma(4, 7, donors)).clip(0, 219).astype(int)


def estimated(measure, levels, random):
    lock = lock_for(measure)
    return estimate(lock, reports_of(lock, levels, random)).estimates[0]


def test_the_projection_is_the_nearest_distribution():
    noisy = np.random.default_rng(0).normal(0.1, 0.3, 8)
    sums_to_one = {"type": "eq", "fun": lambda x: x.sum() - 1}
    nearest = minimize(lambda x: ((x - noisy) ** 2).sum(), np.ones(8) / 8, bounds=[(0, 1)] * 8, constraints=sums_to_one)
    assert onto_simplex(noisy) == pytest.approx(nearest.x, abs=1e-3)


def test_a_distribution_and_its_quantiles_are_recovered_when_half_have_no_data():
    random = np.random.default_rng(1)
    rates = heart_rates(random, 100_000)
    result = estimated(PULSE, np.append(rates, [-1] * len(rates)), random)
    assert wasserstein_distance(RATES, rates, result.shares) < 1
    assert list(result.quantiles.values()) == pytest.approx(np.quantile(rates, list(result.quantiles)), abs=2)
    assert result.with_data.value == pytest.approx(0.5, abs=0.01)


def test_with_little_noise_a_distribution_keeps_its_spikes():
    random = np.random.default_rng(2)
    result = estimated(PULSE | {"epsilon": 6}, random.choice([0, 100, 140], 100_000), random)
    assert [result.shares[max(0, at - 1) : at + 2].sum() for at in (0, 100, 140)] == pytest.approx(
        [1 / 3] * 3, abs=0.03
    )


@pytest.mark.parametrize(("shape", "most"), [("smooth", 0.3), ("spiky", 1), ("sparse", 1), ("ragged", 1.15)])
def test_smoothed_counts_err_no_more_than_projected_ones(shape, most):
    random, ours, projected = np.random.default_rng(3), 0, 0
    for _ in range(6):
        rates = heart_rates(random, 30_000)
        rates = {
            "smooth": rates,
            "spiky": np.where(rates % 2, rates, rates // 10 * 10),
            "sparse": rates // 40 * 40,
            "ragged": random.permutation(220)[rates],
        }[shape]
        result, truth = estimated(COUNTS, rates, random), np.bincount(rates, minlength=220) / len(rates)
        ours += ((result.shares - truth) ** 2).sum()
        projected += ((onto_simplex(np.array([s.value for s in result.unbiased_shares])) - truth) ** 2).sum()
    assert ours < most * projected


def shapes_and_truth(keys, draw, donors, runs):
    """Shares from reports of drawn values, a fifth of them "no data", and the true histogram."""
    lock, random = (
        lock_for({"kind": "distribution", "column": "x", "range": [40, 140]} | keys),
        np.random.default_rng(4),
    )
    scale, found = lock.releases["x"].scale, []
    for _ in range(runs):
        places = (draw(random, donors).clip(40, 140) - 40) / 100 * scale.steps
        levels = (places + random.random(donors) * (scale.rounding == "random")).astype(int).clip(max=scale.levels - 1)
        reports = reports_of(lock, np.append(levels, [-1] * (donors // 4)), random)
        found.append(estimate(lock, reports).estimates[0].shares)
    return np.array(found), np.histogram(draw(random, 400_000).clip(40, 140), counting.bin_edges(scale))[0] / 400_000


EVERY_MECHANISM = [
    {"epsilon": 1},
    {"epsilon": 2},
    {"epsilon": 1, "bins": 50},
    {"epsilon": 3, "bins": 40, "mechanism": "grr"},
    {"epsilon": 3, "bins": 10, "mechanism": "grr"},
    {"epsilon": 2, "bins": 40, "mechanism": "unary"},
    {"epsilon": 3, "bins": 40, "mechanism": "rappor"},
]


@pytest.mark.parametrize("keys", EVERY_MECHANISM, ids=str)
@pytest.mark.parametrize("middle", [72, 108])
def test_an_empty_end_shows_no_spike(keys, middle):
    shares, truth = shapes_and_truth(keys, lambda random, count: random.normal(middle, 7, count), 4000, 15)
    assert shares[:, [0, -1]].max() < 0.1 * truth.max()


@pytest.mark.parametrize("bins", [{}, {"bins": 100}, {"bins": 5000}], ids=str)
def test_a_flat_shape_stays_flat_at_its_ends(bins):
    shares, truth = shapes_and_truth(
        {"epsilon": 2} | bins, lambda random, count: random.uniform(40, 140, count), 20_000, 6
    )
    expected = truth.mean() if bins else truth[[0, -1]]  # The first and last whole numbers have half a bin.
    assert shares[:, [0, -1]].mean(axis=0) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("keys", EVERY_MECHANISM, ids=str)
@pytest.mark.parametrize(("middle", "end"), [(60, 0), (120, -1)])
def test_clipped_values_show_as_a_spike_of_the_right_size(keys, middle, end):
    shares, truth = shapes_and_truth(keys, lambda random, count: random.normal(middle, 24, count), 30_000, 3)
    assert shares[:, end] == pytest.approx(truth[end], abs=0.06)
