"""Training, pruning and converting the networks of many scenarios together.

The tuned recipe trains them all at once, in one compiled loop.
While it trains, a network has one output for each cut point ("is the week above it?") and one that offsets all
scores. `as_scores` folds these into the usual score for each bin, which changes only the last layer's numbers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from hushcount.base.notices import notice, progress
from hushcount.compiler import read_model
from hushcount.core.kinds.ranking import TOP_LEVEL, WEEK, Aggregate, Ranking, Scenario
from hushcount.device.codegen.program import equals_cuts
from hushcount.study.rank.layers import (
    BATCH,
    CEILING,
    HIDDEN,
    ROOMY,
    TIGHT,
    FloatLayer,
    TrainingSet,
    convert_plainly,
    convert_tuned,
    he_layers,
    prune,
    silenced,
    tensorflow,
)
from hushcount.study.rank.options import RankOptions

_SOFTNESS = 3.0  # Labels pass from 0 to 1 over a few levels around a cut point.
_GAIN = 8.0  # It multiplies the logits, so that confident outputs need no large weights.
_OFFSET_COST = 0.1  # of the best score's distance from zero
_MOMENTUM, _VARIANCE_DECAY = 0.9, 0.99
_WARM_UP = 0.05
_STEPS_PER_CALL = 100
_PAPER_STEPS = 4096  # The paper does not say how long it trained.
_DROPOUT = 0.25
_PRUNING_WEEKS = 1024
_MAX_ATTEMPTS = 4


@dataclass(frozen=True)
class Descent:
    steps: int
    rate: float  # Adam's, at its peak; it falls to zero
    sparsity: float  # the cost of activations; silent neurons are skipped on the chip, and easier to prune
    rounding: bool  # add noise to the activations, as int8 will
    days_alike: bool  # make each first-layer neuron's seven weights equal, since a mean ignores the days' order


def initial_network(bins: int, aggregate: Aggregate, random: np.random.Generator) -> list[FloatLayer]:
    first, *middle, last = he_layers([WEEK, *HIDDEN, bins], random)
    sign, slope = random.choice([-1, 1], HIDDEN[0]), random.uniform(0.7, 2, HIDDEN[0])
    if aggregate == "mean":  # Start from ramps that are spread over the range of weekly means,
        weights, bias = sign * slope / WEEK, CEILING / 2 - sign * slope * random.uniform(-2, 2, HIDDEN[0])
    else:  # or from each day's distance above or below the mean.
        weights, bias = np.resize(np.eye(WEEK), (HIDDEN[0], WEEK)).T * sign * slope, np.zeros(HIDDEN[0])
    first = FloatLayer((weights + first.weights / 10).astype(np.float32), bias.astype(np.float32))
    return [first, *middle, FloatLayer(last.weights / np.float32(10), last.bias)]


def as_scores(network: list[FloatLayer]) -> list[FloatLayer]:
    """A bin's score adds half the output of each cut point below it, and subtracts half of each above it."""
    *hidden, last = network
    bins = np.arange(last.bias.size)
    fold = np.vstack([np.ones(len(bins)), np.where(bins > bins[:-1, None], 0.5, -0.5)]).astype(np.float32)
    return [*hidden, FloatLayer(last.weights @ fold, last.bias @ fold)]


def fit(
    networks: Sequence[list[FloatLayer]],
    training_sets: Sequence[TrainingSet],
    schedule: Descent,
    advance: Callable[[int], None],
) -> list[list[FloatLayer]]:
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
    return [[FloatLayer(weights[index], bias[index]) for weights, bias in layers] for index in range(len(networks))]


@cache
def _compiled(schedule: Descent) -> Any:
    tf = tensorflow()

    def run(state: Any, data: Any, first: Any, stop: Any) -> Any:
        def body(step: Any, state: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(state[0])
                loss = _loss(state[0], data, step, schedule)
            return step + 1, _adam(state, tape.gradient(loss, state[0]), step, schedule)

        return tf.while_loop(lambda step, _: step < stop, body, (first, state))[1]

    return tf.function(run, jit_compile=True, autograph=False)


def _loss(values: Any, data: Any, step: Any, schedule: Descent) -> Any:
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


def _adam(state: Any, gradients: Any, step: Any, schedule: Descent) -> Any:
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


def fit_as_in_paper(training_set: TrainingSet, random: np.random.Generator) -> list[FloatLayer]:
    """For comparison: He initialisation, batch norm, dropout, and Adam on batches of 128, in one Keras `fit`.

    Standardisation and batch norm are folded into the dense layers that follow them.
    """
    keras = tensorflow().keras
    features = training_set.features
    mean, deviation = features.mean(axis=0), np.maximum(features.std(axis=0), 1e-3)
    rows = np.arange(_PAPER_STEPS * BATCH) % len(features)
    with silenced():
        model = _paper_model(len(training_set.cuts) + 1, random)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(), loss, steps_per_execution=256)
        model.fit((features[rows] - mean) / deviation, training_set.bins[rows], BATCH, shuffle=False, verbose=0)

    network, scale, shift = [], 1 / deviation, -mean / deviation
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dense):
            weights, bias = layer.get_weights()
            network.append(FloatLayer(scale[:, None] * weights, bias + shift @ weights))
        elif isinstance(layer, keras.layers.BatchNormalization):
            gamma, beta, centre, variance = layer.get_weights()
            scale = gamma / np.sqrt(variance + layer.epsilon)
            shift = beta - scale * centre
    return network


def _paper_model(bins: int, random: np.random.Generator) -> Any:
    keras = tensorflow().keras

    def dense(width: int, activation: str | None) -> Any:
        initializer = keras.initializers.HeNormal(int(random.integers(1 << 30)))
        return keras.layers.Dense(width, activation, kernel_initializer=initializer)

    layers = [keras.Input((WEEK,))]
    for width in HIDDEN:
        dropout = keras.layers.Dropout(_DROPOUT, seed=int(random.integers(1 << 30)))
        layers += [dense(width, "relu"), keras.layers.BatchNormalization(), dropout]
    return keras.Sequential([*layers, dense(bins, None)])


@dataclass(frozen=True)
class Recipe:
    """Scenarios with equal recipes train in one batch."""

    bins: int
    horizon_days: int
    full: Descent
    pruned: Descent
    widths: tuple[int, ...] | None  # of the hidden layers after pruning


@dataclass(frozen=True)
class Job:
    options: RankOptions
    ranking: Ranking
    scenario: Scenario
    training_set: TrainingSet
    random: np.random.Generator

    @property
    def can_be_exact(self) -> bool:
        return (self.options.aggregate, self.options.horizon_days) == ("mean", WEEK)


@dataclass(frozen=True)
class ModelFiles:
    full: bytes
    pruned: bytes | None


def recipe_for(options: RankOptions) -> Recipe:
    is_mean = options.aggregate == "mean"
    full = Descent(600 if is_mean else 2000, 0.005, sparsity=0.005, rounding=False, days_alike=is_mean)
    pruned = Descent(3000 if is_mean else 6000, 0.02, sparsity=0, rounding=True, days_alike=is_mean)
    # Variability needs a first-layer neuron or more for each day, and more bins need more bends.
    widths = (4 if is_mean else 14, 4, 6 if options.bins <= 10 else 10)
    return Recipe(options.bins, options.horizon_days, full, pruned, widths if options.prunes else None)


def train_networks(jobs: list[Job]) -> list[ModelFiles]:
    if jobs:
        tensorflow()
    models: dict[int, ModelFiles] = {}
    batches: dict[Recipe | None, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        batches[recipe_for(job.options) if job.options.recipe == "tuned" else None].append(index)
    for recipe, indices in batches.items():
        batch = [jobs[index] for index in indices]
        models.update(zip(indices, _until_exact(batch, recipe) if recipe else _as_in_paper(batch), strict=True))
    return [models[index] for index in range(len(jobs))]


def _as_in_paper(jobs: list[Job]) -> list[ModelFiles]:
    models = []
    with progress(f"Training {_counted(jobs)} by the paper's recipe", len(jobs)) as advance:
        for job in jobs:
            network = fit_as_in_paper(job.training_set, job.random)
            models.append(ModelFiles(convert_plainly(network, job.training_set.features), None))
            advance(1)
    return models


def _until_exact(jobs: list[Job], recipe: Recipe, attempt: int = 1) -> list[ModelFiles]:
    """A weekly mean can be learnt without error. Where it was not, start again and train twice as long."""
    models = _tuned(jobs, recipe)
    again = {index: job for index, job in enumerate(jobs) if job.can_be_exact and not _is_exact(job, models[index])}
    if again and attempt < _MAX_ATTEMPTS:
        full, pruned = (replace(schedule, steps=2 * schedule.steps) for schedule in (recipe.full, recipe.pruned))
        retried = _until_exact(list(again.values()), replace(recipe, full=full, pruned=pruned), attempt + 1)
        for index, model in zip(again, retried, strict=True):
            models[index] = model
    elif again:
        notice(f"{_counted(again)} did not become exact; the report gives their accuracy")
    return models


def _is_exact(job: Job, models: ModelFiles) -> bool:
    return all(equals_cuts(job.ranking, job.scenario, read_model(one)) for one in (models.full, models.pruned) if one)


def _tuned(jobs: list[Job], recipe: Recipe) -> list[ModelFiles]:
    training_sets = [job.training_set for job in jobs]
    networks = [initial_network(recipe.bins, job.options.aggregate, job.random) for job in jobs]
    with progress(f"Training {_counted(jobs)}", len(jobs) * recipe.full.steps) as advance:
        networks = fit(networks, training_sets, recipe.full, advance)
    full = _converted(networks, jobs)
    if recipe.widths is None:
        return [ModelFiles(model, None) for model in full]

    with progress(f"Pruning {_counted(jobs)}", len(jobs) * recipe.pruned.steps) as advance:
        pairs = zip(networks, training_sets, strict=True)
        networks = [prune(network, one.features[:_PRUNING_WEEKS], recipe.widths) for network, one in pairs]
        networks = fit(networks, training_sets, recipe.pruned, advance)
    return [ModelFiles(*pair) for pair in zip(full, _converted(networks, jobs), strict=True)]


def _converted(networks: list[list[FloatLayer]], jobs: list[Job]) -> list[bytes]:
    return [
        convert_tuned(as_scores(network), job.training_set, TIGHT if job.can_be_exact else ROOMY)
        for network, job in zip(networks, jobs, strict=True)
    ]


def _counted(jobs: Sized) -> str:
    return "1 network" if len(jobs) == 1 else f"{len(jobs)} networks"
