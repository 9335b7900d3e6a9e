"""Loading a stored rank network, and checking it against the cut points."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.base.models import REMEDY, read_stored
from hushcount.compiler import Network, read_model
from hushcount.compiler.fixedpoint import Integers
from hushcount.compiler.kernels.host import is_dense_chain
from hushcount.compiler.ops.dense import Dense, forward
from hushcount.core.kinds.ranking import TOP_LEVEL, WEEK, Ranking, Scenario

MAX_WEIGHTS = 50_000  # The papers' network has 17,472.


def load_model(folder: Path, digest: str, bins: int) -> Network:
    network = read_model(read_stored(folder, digest))
    if (network.input_size, network.output_size) != (WEEK, bins):
        raise HushcountError(
            f"the model {digest} maps {network.input_size} values to {network.output_size}, "
            f"not {WEEK} days to {bins} bins; {REMEDY}"
        )
    if not is_dense_chain(network):
        raise HushcountError(f"the model {digest} is not a chain of dense layers, as a rank's must be; {REMEDY}")
    # A donor's reports wait a fixed time for the day's ranks, so no study may make those take long.
    if sum(step.weights.size for step in network.steps if isinstance(step, Dense)) > MAX_WEIGHTS:
        raise HushcountError(f"the model {digest} has over {MAX_WEIGHTS:,} weights, which no rank needs; {REMEDY}")
    return network


def true_bins(scenario: Scenario, aggregates: Integers) -> Integers:
    """The right answers, which networks and compiled code are checked against: how many cuts lie strictly below."""
    return np.searchsorted(scenario.cuts, aggregates, side="left")


def equals_cuts(ranking: Ranking, scenario: Scenario, network: Network) -> bool:
    """Whether the network gives the same bin as the cut points on every possible week.

    Carried days sum to seven times the level of their mean. If the cuts lie on that grid and each first-layer
    neuron weighs all days alike, the 256 levels are all the cases that there are.
    """
    layers = [step for step in network.steps if isinstance(step, Dense)]
    if (ranking.aggregate, ranking.inputs) != ("mean", "carried"):
        return False
    levels = np.arange(TOP_LEVEL + 1)
    grid = scenario.origin + scenario.step * levels
    if np.ptp(layers[0].weights, axis=1).any() or not np.isin(scenario.cuts, grid[:-1]).all():
        return False
    scores = forward(layers, np.repeat(levels[:, None] - 128, WEEK, axis=1))
    return np.array_equal(scores.argmax(axis=1), true_bins(scenario, grid))
