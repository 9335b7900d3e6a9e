"""An operator in its place in the graph, with what steps need to read it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushcount.base.tflite.flatbuffer import ACTIVATIONS, ModelError, Operator, Tensor, damaged
from hushcount.base.tflite.graph import quantize_multiplier
from hushcount.compiler.fixedpoint import Integers

_MAX_SHIFT = 30  # Past this, TensorFlow Lite Micro's result is undefined.
_MAX_SIZES = 16
MAX_WEIGHTS = 4_000_000


@dataclass(frozen=True)
class Node(Operator):
    variables: list[Tensor]  # the inputs that are not constants
    result: Tensor
    sources: tuple[int, ...]  # as in Step, for each variable
    block: tuple[int, ...] = ()  # the dilation that a SPACE_TO_BATCH_ND stands for

    @property
    def source(self) -> Tensor:
        return self.variables[0]

    def integers(self, position: int, role: str) -> Integers:
        """An operand that holds sizes or axes."""
        tensor = self.inputs[position] if position < len(self.inputs) else None
        if tensor is None or tensor.size > _MAX_SIZES:
            raise damaged(f"{self.name} lacks {role}")
        return self.constant(tensor, "int64" if tensor.type == "int64" else "int32", role)

    def require_shape(self, shape: Sequence[int]) -> None:
        if self.result.shape != tuple(shape):
            raise damaged(f"{self.name} gives the shape {tuple(shape)}, but its result has {self.result.shape}")

    def require_same_scale(self) -> None:
        if any(tensor.quantization != self.result.quantization for tensor in self.variables):
            raise ModelError(f"{self.name} changes the scale or zero point, which TensorFlow Lite Micro does not allow")

    def constant(self, tensor: Tensor, type_name: str, role: str) -> Integers:
        if tensor.type != type_name or tensor.sparse:
            found = "sparse" if tensor.sparse else tensor.type
            raise ModelError(f"{self.name} has {found} {role}; only plain {type_name} is supported")
        if not tensor.data:
            raise ModelError(f"{self.name} has {role} that are not constants stored in the model")
        dtype = np.dtype(type_name).newbyteorder("<")
        if min(tensor.shape, default=1) < 1 or len(tensor.data) != tensor.size * dtype.itemsize:
            raise damaged(f"{role} of shape {tensor.shape} take {len(tensor.data)} bytes")
        return np.frombuffer(tensor.data, dtype).astype(np.int64).reshape(tensor.shape)

    def activation(self, table: str) -> str:
        return ACTIVATIONS.get(self.option(table, "FusedActivationFunction"), "unknown")

    def multiplier(self, real: float, max_shift: int = _MAX_SHIFT) -> tuple[int, int]:
        if not math.isfinite(real) or quantize_multiplier(real)[1] > max_shift:
            raise ModelError(f"the scales of {self.name} give a factor of {real:g}, too large for int8 arithmetic")
        return quantize_multiplier(real)

    def require_same_size(self) -> None:
        before, after = self.source, self.result
        if before.size != after.size:
            raise ModelError(f"{self.name} turns the shape {before.shape} into {after.shape}, of another size")

    def require_probabilities(self) -> None:
        if self.result.quantization != (1 / 256, -128):
            raise ModelError(f"the output of {self.name} must have the scale 1/256 and the zero point -128")
