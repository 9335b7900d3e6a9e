"""The recipe of the paper, for comparison: He initialisation, batch norm, dropout, and Adam on batches of 128."""

from __future__ import annotations

from typing import Any

import numpy as np

from hushcount.core.kinds.ranking import WEEK
from hushcount.study.rank.framework import silenced, tensorflow
from hushcount.study.rank.layers import BATCH, HIDDEN, Layer, TrainingSet

STEPS = 4096  # The paper does not say how long it trained.
_DROPOUT = 0.25


def fit_as_in_paper(training_set: TrainingSet, random: np.random.Generator) -> list[Layer]:
    """One Keras `fit`. Standardisation and batch norm are folded into the dense layers that follow them."""
    keras = tensorflow().keras
    features = training_set.features
    mean, deviation = features.mean(axis=0), np.maximum(features.std(axis=0), 1e-3)
    rows = np.arange(STEPS * BATCH) % len(features)
    with silenced():
        model = _model(len(training_set.cuts) + 1, random)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(), loss, steps_per_execution=256)
        model.fit((features[rows] - mean) / deviation, training_set.bins[rows], BATCH, shuffle=False, verbose=0)

    network, scale, shift = [], 1 / deviation, -mean / deviation
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dense):
            weights, bias = layer.get_weights()
            network.append(Layer(scale[:, None] * weights, bias + shift @ weights))
        elif isinstance(layer, keras.layers.BatchNormalization):
            gamma, beta, centre, variance = layer.get_weights()
            scale = gamma / np.sqrt(variance + layer.epsilon)
            shift = beta - scale * centre
    return network


def _model(bins: int, random: np.random.Generator) -> Any:
    keras = tensorflow().keras

    def dense(width: int, activation: str | None) -> Any:
        initializer = keras.initializers.HeNormal(int(random.integers(1 << 30)))
        return keras.layers.Dense(width, activation, kernel_initializer=initializer)

    layers = [keras.Input((WEEK,))]
    for width in HIDDEN:
        dropout = keras.layers.Dropout(_DROPOUT, seed=int(random.integers(1 << 30)))
        layers += [dense(width, "relu"), keras.layers.BatchNormalization(), dropout]
    return keras.Sequential([*layers, dense(bins, None)])
