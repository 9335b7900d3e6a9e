"""A float network between training steps: pruning it, and converting it to a full-int8 `.tflite` with TensorFlow."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.compiler import Network, read_model
from hushcount.compiler.ops.dense import Dense, forward
from hushcount.core.kinds.ranking import WEEK

Floats = NDArray[np.float32]
HIDDEN = (64, 128, 64)
BATCH = 128
INPUT_SCALE = 1 / 64  # of one level
CEILING = 2.0  # The tuned recipe's activations are clipped here, as int8 will clip them.
_RIDGE = 1e-3  # Large opposed weights would rebuild well in float, and magnify int8's rounding.
# Room on either side of the best scores' range: TIGHT if the training set holds every case.
TIGHT, ROOMY = 0.15, 1.0
_MIN_RANGE = 0.1


class FloatLayer(NamedTuple):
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


def activations(layers: list[FloatLayer], features: Floats, ceiling: float = CEILING) -> list[Floats]:
    """The output of each layer."""
    outputs = []
    for layer in layers[:-1]:
        features = np.clip(features @ layer.weights + layer.bias, 0, ceiling)
        outputs.append(features)
    return [*outputs, features @ layers[-1].weights + layers[-1].bias]


def he_layers(widths: list[int], random: np.random.Generator) -> list[FloatLayer]:
    return [
        FloatLayer(random.normal(0, np.sqrt(2 / inputs), (inputs, outputs)).astype(np.float32), np.zeros(outputs, "f"))
        for inputs, outputs in pairwise(widths)
    ]


def prune(network: list[FloatLayer], features: Floats, widths: tuple[int, ...]) -> list[FloatLayer]:
    """Structured pruning: keep the neurons from which the next layer can best be rebuilt.

    Layer by layer, choose `widths` neurons and refit the following weights to the full network's own sums.
    """
    pruned, layer = [], network[0]
    for width, original, following in zip(widths, activations(network, features), network[1:], strict=False):
        signal = np.clip(features @ layer.weights + layer.bias, 0, CEILING)
        wanted = original @ following.weights + following.bias
        centred = (signal - signal.mean(axis=0)).astype(np.float64)
        gram = centred.T @ centred + _RIDGE * len(signal) * np.eye(signal.shape[1])
        overlap = centred.T @ wanted
        kept = _best_neurons(gram, overlap, width)
        pruned.append(FloatLayer(layer.weights[:, kept], layer.bias[kept]))

        features = signal[:, kept]
        weights = np.linalg.solve(gram[np.ix_(kept, kept)], overlap[kept]).astype(np.float32)
        layer = FloatLayer(weights, wanted.mean(axis=0) - features.mean(axis=0) @ weights)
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


@contextmanager
def silenced() -> Iterator[None]:
    """Discard all output. TensorFlow's C++ writes straight to the descriptors, whatever its log level."""
    streams = {1: sys.stdout, 2: sys.stderr}
    saved = {descriptor: os.dup(descriptor) for descriptor in streams}

    def redirect(targets: dict[int, int]) -> None:
        for descriptor, target in targets.items():
            streams[descriptor].flush()
            os.dup2(target, descriptor)

    nowhere = os.open(os.devnull, os.O_WRONLY)
    redirect(dict.fromkeys(streams, nowhere))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        redirect(saved)
        for descriptor in (nowhere, *saved.values()):
            os.close(descriptor)


@cache
def tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with silenced():
            import tensorflow as tf
    except ImportError:
        raise HushcountError(
            "training a network needs TensorFlow; install the `train` extra (in the checkout: pip install '.[train]'), "
            'or set method = "cuts"'
        ) from None
    import absl.logging

    absl.logging.set_verbosity(absl.logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    return tf


def convert_plainly(network: list[FloatLayer], features: Floats) -> bytes:
    """Post-training quantization, with each layer's range taken from what `features` cause in it."""
    *hidden, scores = activations(network, features, np.inf)
    last, top = _with_output_range(network[-1], scores, ROOMY)
    return _convert([*network[:-1], last], [*(max(float(layer.max()), _MIN_RANGE) for layer in hidden), top])


def convert_tuned(network: list[FloatLayer], training_set: TrainingSet, spare: float) -> bytes:
    """Convert, see how far rounding the weights has moved each boundary, correct the biases, and convert again."""
    ceilings = [CEILING] * len(network)
    scores = _unrounded_scores(read_model(_convert(network, ceilings)), training_set.inputs)
    drift = _drift(scores, training_set)
    last, top = _with_output_range(FloatLayer(network[-1].weights, network[-1].bias - drift), scores - drift, spare)
    return _convert([*network[:-1], last], [*ceilings[:-1], top])


def _with_output_range(last: FloatLayer, scores: Floats, spare: float) -> tuple[FloatLayer, float]:
    """Shift the scores and give their range's top. The range covers each week's best score; lower ones may saturate."""
    best = scores.max(axis=1)
    spread = max(float(np.ptp(best)), _MIN_RANGE)
    return FloatLayer(last.weights, last.bias - np.float32(best.min() - spare * spread)), spread * (1 + 2 * spare)


def _unrounded_scores(model: Network, inputs: NDArray[np.int8]) -> Floats:
    """The int8 model's scores before its last rounding."""
    *hidden, last = (step for step in model.steps if isinstance(step, Dense))
    # Weeks that differ only in how their total is spread over the days are one case to the later layers.
    first = np.ascontiguousarray(forward(hidden[:1], inputs.astype(np.int64)), np.int8)
    _, rows, cases = np.unique(first.view(f"V{first.shape[1]}").ravel(), return_index=True, return_inverse=True)
    sums = forward(hidden[1:], first[rows].astype(np.int64)) @ last.weights.T + last.bias
    return (sums * (last.multiplier * 2.0 ** (last.shift - 31)) * model.outputs[0].scale).astype(np.float32)[cases]


def _drift(scores: Floats, training_set: TrainingSet) -> Floats:
    """The bias error of each score: without it, the right number of training weeks falls below each boundary."""
    leads = np.sort(np.diff(scores, axis=1), axis=0)
    cuts = np.arange(len(training_set.cuts))
    below = np.count_nonzero(training_set.bins[:, None] <= cuts, axis=0).clip(1, len(leads) - 1)
    drift = np.append(0, np.cumsum((leads[below - 1, cuts] + leads[below, cuts]) / 2))
    return (drift - drift.mean()).astype(np.float32)


def _convert(network: list[FloatLayer], tops: list[float]) -> bytes:
    tf = tensorflow()

    def infer(days: Any) -> Any:
        signal = tf.quantization.fake_quant_with_min_max_args(days, -128 * INPUT_SCALE, 127 * INPUT_SCALE)
        for layer, top in zip(network, tops, strict=True):
            signal = tf.nn.relu(tf.nn.bias_add(signal @ layer.weights, layer.bias))
            signal = tf.quantization.fake_quant_with_min_max_args(signal, 0, top)
        return signal

    with silenced():
        graph = tf.function(infer, autograph=False).get_concrete_function(tf.TensorSpec([1, WEEK]))
        converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        return bytes(converter.convert())
