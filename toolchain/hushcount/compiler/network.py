"""A model as the integers that TensorFlow Lite Micro computes with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Dense:
    """`out = clamp(zero_point + rescale(weights @ in + bias), low, high)`, with the input's zero point in `bias`."""

    weights: Integers  # a row for each output
    bias: Integers
    multiplier: Integers  # for each output; the real factor is multiplier × 2^(shift - 31)
    shift: Integers
    zero_point: int
    low: int
    high: int

    @property
    def inputs(self) -> int:
        return self.weights.shape[1]

    @property
    def outputs(self) -> int:
        return self.weights.shape[0]


@dataclass(frozen=True, eq=False)
class Lookup:
    """Any operator on single values, such as half of a batch norm: `out[c] = table[c, in[c] + 128]`."""

    table: Integers
    zero_point: int  # of the output, around which rounding changes direction

    @property
    def outputs(self) -> int:
        return self.table.shape[0]


@dataclass(frozen=True, eq=False)
class Softmax:
    outputs: int
    exponentials: Integers  # Q0.31, by distance below the largest input


Step = Dense | Lookup | Softmax


@dataclass(frozen=True, eq=False)
class Network:
    """A chain of steps from int8 to int8. At either end, `real = scale × (int8 - zero_point)`."""

    steps: tuple[Step, ...]
    input_size: int
    input_scale: float
    input_zero_point: int
    output_scale: float
    output_zero_point: int

    @property
    def output_size(self) -> int:
        return self.steps[-1].outputs

    @property
    def widths(self) -> list[int]:
        """The sizes of the input and of each dense layer."""
        return [self.input_size, *(step.outputs for step in self.steps if isinstance(step, Dense))]
