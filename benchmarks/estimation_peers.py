"""The peers' estimates for a sample, given as the number of people in each bin.

Their clients would take hours, so counts are drawn from each client's distribution and decoded by the library's code.
"""

import math
from itertools import combinations

import numpy as np
from multi_freq_ldpy.estimators.Histogram_estimator import IBU, MI
from pure_ldp.frequency_oracles.direct_encoding import DEServer
from pure_ldp.frequency_oracles.unary_encoding import UEServer

NORMALISATIONS = ("raw", "additive", "simplex", "cut")
MAX_SUBSETS = 1000


def _bits(people, p, q, random):
    return random.binomial(people, p) + random.binomial(people.sum() - people, q)


def _subsets(people, size, epsilon, random):
    """Counts, p and q of subset selection. With too many subsets to list, bins are drawn independently."""
    bins, odds = len(people), math.exp(epsilon)
    p = size * odds / (size * odds + bins - size)
    q = (size - p) / (bins - 1)
    if math.comb(bins, size) > MAX_SUBSETS:
        return _bits(people, p, q, random), p, q
    members = np.array([np.isin(range(bins), subset) for subset in combinations(range(bins), size)])
    chances = np.where(members.T, odds, 1)
    return random.multinomial(people, chances / chances.sum(axis=1, keepdims=True)).sum(axis=0) @ members, p, q


def peer_estimates(people, epsilon, random, iterate):
    """Shares by method. `iterate` adds the iterative Bayesian update, which is slow."""
    bins, n, odds = len(people), int(people.sum()), math.exp(epsilon)
    drawn = {
        "OUE": (_bits(people, 0.5, 1 / (odds + 1), random), 0.5, 1 / (odds + 1)),
        "GRR": _subsets(people, 1, epsilon, random),
        "SS": _subsets(people, max(1, round(bins / (odds + 1))), epsilon, random),
    }
    estimates = {}
    for name, server in (("OUE", UEServer(epsilon, bins, use_oue=True)), ("GRR", DEServer(epsilon, bins))):
        server.aggregated_data, server.n = drawn[name][0].astype(float), n
        for code, normalisation in enumerate(NORMALISATIONS):
            counts = server.estimate_all(range(1, bins + 1), suppress_warnings=True, normalization=code)
            estimates[f"pure-ldp {name} {normalisation}"] = counts / n
    for name, (counts, p, q) in drawn.items():
        estimates[f"multi-freq {name} MI"] = MI(counts, n, p, q)
        if iterate and (name != "GRR" or bins < 100):  # GRR is far behind on many bins.
            channel = np.where(np.eye(bins, dtype=bool), p, q)
            estimates[f"multi-freq {name} IBU"] = IBU(bins, channel, counts / counts.sum(), 10_000, 1e-12, "max_abs")
    return estimates


def hiding_estimates(people, epsilon, random, iterate):
    """The same with one more bin, for "no data", and shares among those who have data."""
    found = peer_estimates(np.append(people, 0), epsilon, random, iterate)
    return {name: shares[:-1] / shares[:-1].sum() for name, shares in found.items()}


def coarse_estimates(people, epsilon, random, iterate):
    """The same on wider bins, with each bin's share then spread evenly over it."""
    estimates = {}
    for width in (5, 10, 20):
        wide = peer_estimates(people.reshape(-1, width).sum(axis=1), epsilon, random, iterate)
        estimates |= {f"{name}, bins of {width}": shares.repeat(width) / width for name, shares in wide.items()}
    return estimates


def square_wave_with_ems(people, epsilon, random):
    """Square wave and expectation maximisation with smoothing, written from Li et al. (2020)."""
    bins, odds = len(people), math.exp(epsilon)
    reach = int(bins * (epsilon * odds - odds + 1) / (2 * odds * (odds - 1 - epsilon)))
    near = np.abs(np.arange(bins)[:, None] - np.arange(-reach, bins + reach)) <= reach
    channel = np.where(near, odds, 1) / ((2 * reach + 1) * odds + bins - 1)
    counts = random.multinomial(people, channel).sum(axis=0)
    shares, likelihood = np.full(bins, 1 / bins), -math.inf
    for _ in range(10_000):
        outputs = shares @ channel
        previous, likelihood = likelihood, counts @ np.log(outputs)
        if abs(likelihood - previous) < 1e-3:
            break
        shares = np.convolve(np.pad(shares * (channel @ (counts / outputs)), 1, "edge"), [1, 2, 1], "valid")
        shares /= shares.sum()
    return shares
