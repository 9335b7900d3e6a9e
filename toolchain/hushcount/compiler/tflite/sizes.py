"""The true shapes around a Dense layer over time, in a model with a free batch size.

A file stores 1 for each size that is left free. That is right for the batch, but the converter also leaves free the
rows into which it reshapes a sequence for FULLY_CONNECTED.
"""

from __future__ import annotations

import math
from dataclasses import replace

from hushcount.base.tflite.flatbuffer import Operator, Tensor
from hushcount.base.tflite.graph import RESHAPES, check_tensor, data_inputs


def with_true_sizes(operator: Operator, resized: dict[Tensor, Tensor]) -> Operator:
    """`resized` has the true form of each tensor that needed one, and gains the result's."""
    stored, result = next(iter(data_inputs(operator)), None), operator.outputs[0]
    source = resized.get(stored, stored) if stored else None
    if source and result.free and (source is not stored or operator.name in RESHAPES):
        size = source.size
        if operator.name == "FULLY_CONNECTED" and len(operator.inputs) > 1 and (weights := operator.inputs[1]):
            size = size * result.shape[-1] // max((*weights.shape[-1:], 1))
        rows, spare = divmod(size, math.prod(result.shape[1:]))
        if rows > result.shape[0] and not spare:
            resized[result] = replace(result, shape=(rows, *result.shape[1:]))
            check_tensor(operator.name, resized[result], unsigned=True)
    inputs = [tensor and resized.get(tensor, tensor) for tensor in operator.inputs]
    return replace(operator, inputs=inputs, outputs=[resized.get(result, result)])
