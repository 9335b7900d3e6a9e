"""The tuned recipe's gradient descent: every scenario's network at once, in one compiled loop.

While it trains, a network has one output for each cut point ("is the week above it?") and one that offsets all
scores. `as_scores` folds these into the usual score for each bin, which changes only the last layer's numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hushcount.core.kinds.ranking import TOP_LEVEL, WEEK
from hushcount.study.rank.framework import tensorflow
from hushcount.study.rank.layers import BATCH, CEILING, HIDDEN, Layer, TrainingSet, he_layers
from hushcount.study.rank.options import Aggregate

_SOFTNESS = 3.0  # Labels pass from 0 to 1 over a few levels around a cut point.
_GAIN = 8.0  # It multiplies the logits, so that confident outputs need no large weights.
_OFFSET_COST = 0.1  # of the best score's distance from zero
_MOMENTUM, _VARIANCE_DECAY = 0.9, 0.99
_WARM_UP = 0.05
_STEPS_PER_CALL = 100


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float  # Adam's, at its peak; it falls to zero
    sparsity: float  # the cost of activations; silent neurons are skipped on the chip, and easier to prune
    rounding: bool  # add noise to the activations, as int8 will
    days_alike: bool  # make each first-layer neuron's seven weights equal, since a mean ignores the days' order


def initial_network(bins: int, aggregate: Aggregate, random: np.random.Generator) -> list[Layer]:
    first, *middle, last = he_layers([WEEK, *HIDDEN, bins], random)
    sign, slope = random.choice([-1, 1], HIDDEN[0]), random.uniform(0.7, 2, HIDDEN[0])
    if aggregate == "mean":  # Start from ramps that are spread over the range of weekly means,
        weights, bias = sign * slope / WEEK, CEILING / 2 - sign * slope * random.uniform(-2, 2, HIDDEN[0])
    else:  # or from each day's distance above or below the mean.
        weights, bias = np.resize(np.eye(WEEK), (HIDDEN[0], WEEK)).T * sign * slope, np.zeros(HIDDEN[0])
    first = Layer((weights + first.weights / 10).astype(np.float32), bias.astype(np.float32))
    return [first, *middle, Layer(last.weights / np.float32(10), last.bias)]


def as_scores(network: list[Layer]) -> list[Layer]:
    """A bin's score adds half the output of each cut point below it, and subtracts half of each above it."""
    *hidden, last = network
    bins = np.arange(last.bias.size)
    fold = np.vstack([np.ones(len(bins)), np.where(bins > bins[:-1, None], 0.5, -0.5)]).astype(np.float32)
    return [*hidden, Layer(last.weights @ fold, last.bias @ fold)]


def fit(
    networks: Sequence[list[Layer]],
    training_sets: Sequence[TrainingSet],
    schedule: Schedule,
    advance: Callable[[int], None],
) -> list[list[Layer]]:
    """Train networks of one shape, each on its own set. `advance` is told of finished steps."""
    tf = tensorflow()
    values = [
        tf.constant(np.stack(part)) for layers in zip(*networks, strict=True) for part in zip(*layers, strict=True)
    ]
    state = (values, [tf.zeros_like(value) for value in values], [tf.zeros_like(value) for value in values])
    data = [
        tf.constant(np.stack([getattr(one, part) for one in training_sets]))
        for part in ("features", "aggregates", "cuts")
    ]
    for first in range(0, schedule.steps, _STEPS_PER_CALL):
        stop = min(first + _STEPS_PER_CALL, schedule.steps)
        state = _compiled(schedule)(state, data, tf.constant(first), tf.constant(stop))
        advance((stop - first) * len(networks))
    arrays = [value.numpy() for value in state[0]]
    layers = list(zip(arrays[::2], arrays[1::2], strict=True))
    return [[Layer(weights[index], bias[index]) for weights, bias in layers] for index in range(len(networks))]


@cache
def _compiled(schedule: Schedule) -> Any:
    tf = tensorflow()

    def run(state: Any, data: Any, first: Any, stop: Any) -> Any:
        def body(step: Any, state: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(state[0])
                loss = _loss(state[0], data, step, schedule)
            return step + 1, _adam(state, tape.gradient(loss, state[0]), step, schedule)

        return tf.while_loop(lambda step, _: step < stop, body, (first, state))[1]

    return tf.function(run, jit_compile=True, autograph=False)


def _loss(values: Any, data: Any, step: Any, schedule: Schedule) -> Any:
    """The sum over scenarios, which leaves each with its own gradient."""
    tf = tensorflow()
    features, aggregates, cuts = data
    scenarios, weeks = aggregates.shape
    start = step * BATCH % weeks
    signal = tf.slice(features, [0, start, 0], [scenarios, BATCH, WEEK])
    penalty = 0.0
    for index, (weights, bias) in enumerate(zip(values[:-2:2], values[1:-2:2], strict=True)):
        signal = signal @ weights + bias[:, None]
        if schedule.rounding:
            signal += tf.random.stateless_uniform(signal.shape[1:], [step, index], -1, 1) * (CEILING / TOP_LEVEL)
        signal = tf.nn.relu6(signal * (6 / CEILING)) * (CEILING / 6)
        penalty += schedule.sparsity * tf.reduce_sum(signal)
    outputs = signal @ values[-2] + values[-1][:, None]

    answers = outputs[..., 1:]
    distances = tf.slice(aggregates, [0, start], [scenarios, BATCH])[..., None] - cuts[:, None]
    errors = tf.nn.sigmoid_cross_entropy_with_logits(tf.sigmoid(distances / _SOFTNESS), _GAIN * answers)
    # If the best score is always near zero, int8 can spend its 256 steps on telling it from the second best.
    best_score = outputs[..., 0] + tf.reduce_sum(tf.abs(answers), axis=-1) / 2
    penalty += _OFFSET_COST * tf.reduce_sum(tf.square(best_score))
    return (tf.reduce_sum(errors) + penalty) / BATCH


def _adam(state: Any, gradients: Any, step: Any, schedule: Schedule) -> Any:
    tf = tensorflow()
    values, means, variances = state
    count = tf.cast(step + 1, tf.float32)
    done = count / schedule.steps
    rate = schedule.rate * tf.minimum(done / _WARM_UP, 1) * (1 - done)
    rate *= tf.sqrt(1 - _VARIANCE_DECAY**count) / (1 - _MOMENTUM**count)
    means = [mean + (1 - _MOMENTUM) * (new - mean) for mean, new in zip(means, gradients, strict=True)]
    variances = [old + (1 - _VARIANCE_DECAY) * (new * new - old) for old, new in zip(variances, gradients, strict=True)]
    values = [
        value - rate * mean * tf.math.rsqrt(variance + 1e-12)
        for value, mean, variance in zip(values, means, variances, strict=True)
    ]
    if schedule.days_alike:  # gently at first, and all the way on the last step
        values[0] -= done**4 * (values[0] - tf.reduce_mean(values[0], axis=1, keepdims=True))
    return values, means, variances
