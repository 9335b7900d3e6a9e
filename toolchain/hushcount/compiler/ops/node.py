"""An operator in its place in the graph, with what steps need to read it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hushcount.base.tflite.flatbuffer import ACTIVATIONS, ModelError, Operator, Tensor, damaged
from hushcount.base.tflite.graph import MAX_VALUES, RESHAPES, check_tensor, data_inputs, quantize_multiplier
from hushcount.compiler.fixedpoint import Integers, round_up

_MAX_SHIFT = 30  # Past this, TensorFlow Lite Micro's result is undefined.
_MAX_SIZES = 16
MAX_WEIGHTS = 4_000_000
_BETWEEN = {"CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_TO_SPACE_ND", *RESHAPES}


PREVIOUS = -1  # as a source: the step before, where an operator becomes several


@dataclass
class State:
    """What a model keeps between calls, laid out as its operators ask for room."""

    parts: list[bytes] = field(default_factory=list)  # as they are when fresh, each a whole number of words
    offsets: dict[object, int] = field(default_factory=dict)

    def add(self, key: object, fresh: bytes) -> int:
        self.offsets[key] = sum(map(len, self.parts))
        self.parts.append((4 * fresh)[: round_up(len(fresh), 4)])
        if self.offsets[key] + len(fresh) > MAX_VALUES:
            raise ModelError(f"the model's state takes more than {MAX_VALUES:,} bytes, which is the limit")
        return self.offsets[key]


@dataclass(frozen=True)
class Node(Operator):
    variables: list[Tensor]  # the inputs that are not constants
    result: Tensor
    sources: tuple[int, ...]  # as in Step, for each variable
    state: State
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

    def axis(self, given: int) -> int:
        """Of the source."""
        if not -len(self.source.shape) <= given < len(self.source.shape):
            raise damaged(f"{self.name} takes axis {given} of the shape {self.source.shape}")
        return given % len(self.source.shape)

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


def fold_space_to_batch(node: Node, blocks: dict[Tensor, tuple[int, ...]]) -> Node:
    """Turn a convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND back into a dilated one.

    The first pads an image and splits its pixels among a batch of smaller ones, and the second joins them and crops.
    We leave the pixels in place, so only the padding and cropping remain. `blocks` has the dilation of each tensor
    between the two, and gains the result's.
    """
    block = next((blocks[tensor] for tensor in node.variables if tensor in blocks), ())
    if block and node.name not in _BETWEEN:
        raise _refusal(node)
    if node.name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"):
        own = tuple(node.integers(1, "a block shape").ravel().tolist())
        if len(own) not in (1, 2) or min(own) < 1 or block != (own if node.name == "BATCH_TO_SPACE_ND" else ()):
            raise _refusal(node)
        block = own
    if not block:
        return node
    source, result = node.source, node.result
    if node.name in RESHAPES and [n for n in source.shape if n > 1] != [n for n in result.shape if n > 1]:
        raise _refusal(node)
    if node.name != "SPACE_TO_BATCH_ND":
        source = _whole(node, source, block)
    if node.name != "BATCH_TO_SPACE_ND":
        blocks[result] = block
        result = _whole(node, result, block)
    return replace(node, inputs=[source, *node.inputs[1:]], variables=[source], result=result, block=block)


def _whole(node: Node, tensor: Tensor, block: tuple[int, ...]) -> Tensor:
    if len(tensor.shape) not in (len(block) + 2, 4) or tensor.shape[0] != (1 if tensor.free else math.prod(block)):
        raise _refusal(node)
    _, *sizes, channels = tensor.shape
    if len(sizes) > len(block):  # A sequence, with a dimension of 1 added for CONV_2D
        if min(sizes) > 1:
            raise _refusal(node)
        block = (1, *block) if sizes[0] == 1 else (*block, 1)
    whole = replace(tensor, shape=(1, *(size * step for size, step in zip(sizes, block, strict=True)), channels))
    check_tensor(node.name, whole, unsigned=False)
    return whole


def _refusal(node: Node) -> ModelError:
    return ModelError(
        f"SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND are supported only around a convolution with a dilation_rate and a "
        f"batch of 1, and this {node.name} does not fit that"
    )


def with_true_sizes(operator: Operator, resized: dict[Tensor, Tensor]) -> Operator:
    """A file stores 1 for each free size. That is right for the batch, but not for the rows of a Dense over time.

    `resized` has the true form of each tensor that needed one, and gains the result's.
    """
    stored, result = next(iter(data_inputs(operator)), None), next(iter(operator.outputs), None)
    source = resized.get(stored, stored) if stored else None
    if source and result and result.free and (source is not stored or operator.name in RESHAPES):
        size = source.size
        if operator.name == "FULLY_CONNECTED" and len(operator.inputs) > 1 and (weights := operator.inputs[1]):
            size = size * result.shape[-1] // max((*weights.shape[-1:], 1))
        before, after = result.shape[: (axis := result.free[-1])], result.shape[axis + 1 :]
        rows, spare = divmod(size, max(1, math.prod(before + after)))
        if rows > result.shape[axis] and not spare:
            resized[result] = replace(result, shape=(*before, rows, *after))
            check_tensor(operator.name, resized[result], unsigned=True)
    inputs = [tensor and resized.get(tensor, tensor) for tensor in operator.inputs]
    return replace(operator, inputs=inputs, outputs=[resized.get(each, each) for each in operator.outputs])
