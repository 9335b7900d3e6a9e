"""Structured pruning: keep the neurons from which the next layer can best be rebuilt."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hushcount.study.rank.layers import CEILING, Floats, Layer, activations

_RIDGE = 1e-3  # Large opposed weights would rebuild well in float, and magnify int8's rounding.


def prune(network: list[Layer], features: Floats, widths: tuple[int, ...]) -> list[Layer]:
    """Layer by layer, choose `widths` neurons and refit the following weights to the full network's own sums."""
    pruned, layer = [], network[0]
    for width, original, following in zip(widths, activations(network, features), network[1:], strict=False):
        signal = np.clip(features @ layer.weights + layer.bias, 0, CEILING)
        wanted = original @ following.weights + following.bias
        centred = (signal - signal.mean(axis=0)).astype(np.float64)
        gram = centred.T @ centred + _RIDGE * len(signal) * np.eye(signal.shape[1])
        overlap = centred.T @ wanted
        kept = _best_neurons(gram, overlap, width)
        pruned.append(Layer(layer.weights[:, kept], layer.bias[kept]))

        features = signal[:, kept]
        weights = np.linalg.solve(gram[np.ix_(kept, kept)], overlap[kept]).astype(np.float32)
        layer = Layer(weights, wanted.mean(axis=0) - features.mean(axis=0) @ weights)
    return [*pruned, layer]


def _best_neurons(gram: NDArray[np.float64], overlap: NDArray[np.float64], count: int) -> list[int]:
    """Greedy least squares: each pick is the neuron that explains most of what the earlier picks leave."""
    kept: list[int] = []
    for _ in range(count):
        explained = np.square(overlap).sum(axis=1) / np.maximum(gram.diagonal(), 1e-9)
        explained[kept] = -1
        best = int(explained.argmax())
        kept.append(best)
        shared = gram[:, best] / gram[best, best]
        gram, overlap = gram - np.outer(shared, gram[best]), overlap - np.outer(shared, overlap[best])
    return kept
