"""What can be proved of a network for every input, by carrying intervals through it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hushcount.compiler.fixedpoint import rescale, wrap
from hushcount.compiler.network import Dense, Integers, Lookup, Network, Step

_SAFE_SUM = 1 << 30


@dataclass(frozen=True, eq=False)
class Input:
    """What is known of a step's input."""

    lowest: int
    rectified: bool  # the lowest value stands for a real zero, so it is likely to be common


def simplify(network: Network) -> list[tuple[Step, Input]]:
    """Steps that give the same outputs, without the neurons that are constant or unheard."""
    steps: list[Step] = []
    low, high = np.full(network.input_size, -128), np.full(network.input_size, 127)
    for step in network.steps:
        if isinstance(step, Dense):
            if steps and isinstance(steps[-1], Dense):
                steps[-1], step, low, high = _drop_idle_neurons(steps[-1], step, low, high)
            step, low, high = _settle_constants(step, low, high)
        elif isinstance(step, Lookup):
            low, high = step.table.min(axis=1), step.table.max(axis=1)
        steps.append(step)
    inputs = [Input(-128, network.input_zero_point == -128), *map(_as_input, steps)]
    return list(zip(steps, inputs, strict=False))


def is_tame(layer: Dense) -> bool:
    """Whether the fast kernels' rescaling is exact: every factor is under 1/2, and every sum under 2^30 in size."""
    largest_sums = np.abs(layer.bias) + 128 * np.abs(layer.weights).sum(axis=1)
    return bool((layer.shift < 0).all() and (largest_sums < _SAFE_SUM).all())


def bias_above(layer: Dense, lowest: int) -> Integers:
    """The biases for inputs that are counted up from `lowest`."""
    return layer.bias + lowest * layer.weights.sum(axis=1)


def _as_input(step: Step) -> Input:
    if isinstance(step, Dense):
        return Input(step.low, step.low == step.zero_point)
    if isinstance(step, Lookup):
        return Input(int(step.table.min()), step.table.min() == step.zero_point)
    return Input(-128, False)


def _settle_constants(layer: Dense, low: Integers, high: Integers) -> tuple[Dense, Integers, Integers]:
    """Bound each output, and give tame numbers to those that never change: dead neurons often have wild ones."""
    positive, negative = layer.weights.clip(min=0), layer.weights.clip(max=0)
    sums = layer.bias + np.array([positive @ low + negative @ high, positive @ high + negative @ low])
    scaled = rescale(sums, layer.multiplier, layer.shift) + layer.zero_point
    shifted = sums << np.maximum(layer.shift, 0)
    # Without overflow, the output never falls as the sum rises.
    monotonic = ((shifted == wrap(shifted)) & (scaled == wrap(scaled))).all(axis=0)
    low, high = np.where(monotonic, scaled.clip(layer.low, layer.high), [[layer.low], [layer.high]])
    constant = low == high
    settled = replace(
        layer,
        weights=np.where(constant[:, None], 0, layer.weights),
        bias=np.where(constant, 4 * (low - layer.zero_point), layer.bias),
        multiplier=np.where(constant, 1 << 30, layer.multiplier),
        shift=np.where(constant, -1, layer.shift),
    )
    return settled, low, high


def _drop_idle_neurons(
    layer: Dense, following: Dense, low: Integers, high: Integers
) -> tuple[Dense, Dense, Integers, Integers]:
    keep = (low != high) & following.weights.any(axis=0)
    keep[0] |= not keep.any()
    layer = replace(
        layer,
        weights=layer.weights[keep],
        bias=layer.bias[keep],
        multiplier=layer.multiplier[keep],
        shift=layer.shift[keep],
    )
    bias = wrap(following.bias + following.weights[:, ~keep] @ low[~keep])
    return layer, replace(following, weights=following.weights[:, keep], bias=bias), low[keep], high[keep]
