"""A float network between training steps, and its training set."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

HIDDEN = (64, 128, 64)
BATCH = 128
INPUT_SCALE = 1 / 64  # of one level
CEILING = 2.0  # The tuned recipe's activations are clipped here, as int8 will clip them.


class Layer(NamedTuple):
    weights: Floats  # a column for each output
    bias: Floats


@dataclass(frozen=True)
class TrainingSet:
    """One scenario's training weeks."""

    inputs: NDArray[np.int8]  # a row of seven days for each week
    aggregates: Floats  # in levels, like the cuts
    cuts: Floats

    @property
    def features(self) -> Floats:
        return (self.inputs * INPUT_SCALE).astype(np.float32)

    @property
    def bins(self) -> NDArray[np.int64]:
        return np.searchsorted(self.cuts, self.aggregates, side="left")


def activations(layers: list[Layer], features: Floats, ceiling: float = CEILING) -> list[Floats]:
    """The output of each layer."""
    outputs = []
    for layer in layers[:-1]:
        features = np.clip(features @ layer.weights + layer.bias, 0, ceiling)
        outputs.append(features)
    return [*outputs, features @ layers[-1].weights + layers[-1].bias]


def he_layers(widths: list[int], random: np.random.Generator) -> list[Layer]:
    return [
        Layer(random.normal(0, np.sqrt(2 / inputs), (inputs, outputs)).astype(np.float32), np.zeros(outputs, "f"))
        for inputs, outputs in pairwise(widths)
    ]
