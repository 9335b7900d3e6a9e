"""From float layers to a full-int8 `.tflite`, by TensorFlow's own converter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushcount.compiler import Network, read_model
from hushcount.compiler.ops.dense import Dense, forward
from hushcount.core.kinds.ranking import WEEK
from hushcount.study.rank.framework import silenced, tensorflow
from hushcount.study.rank.layers import CEILING, INPUT_SCALE, Floats, Layer, TrainingSet, activations

# Room on either side of the best scores' range: TIGHT if the training set holds every case.
TIGHT, ROOMY = 0.15, 1.0
_MIN_RANGE = 0.1


def convert_plainly(network: list[Layer], features: Floats) -> bytes:
    """Post-training quantization, with each layer's range taken from what `features` cause in it."""
    *hidden, scores = activations(network, features, np.inf)
    last, top = _with_output_range(network[-1], scores, ROOMY)
    return _convert([*network[:-1], last], [*(max(float(layer.max()), _MIN_RANGE) for layer in hidden), top])


def convert_tuned(network: list[Layer], training_set: TrainingSet, spare: float) -> bytes:
    """Convert, see how far rounding the weights has moved each boundary, correct the biases, and convert again."""
    ceilings = [CEILING] * len(network)
    scores = _unrounded_scores(read_model(_convert(network, ceilings)), training_set.inputs)
    drift = _drift(scores, training_set)
    last, top = _with_output_range(Layer(network[-1].weights, network[-1].bias - drift), scores - drift, spare)
    return _convert([*network[:-1], last], [*ceilings[:-1], top])


def _with_output_range(last: Layer, scores: Floats, spare: float) -> tuple[Layer, float]:
    """Shift the scores and give their range's top. The range covers each week's best score; lower ones may saturate."""
    best = scores.max(axis=1)
    spread = max(float(np.ptp(best)), _MIN_RANGE)
    return Layer(last.weights, last.bias - np.float32(best.min() - spare * spread)), spread * (1 + 2 * spare)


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


def _convert(network: list[Layer], tops: list[float]) -> bytes:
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
