"""The table of supported operators, and a `.tflite` model read through it."""

from __future__ import annotations

from collections.abc import Callable

from hushcount.base.tflite.flatbuffer import ModelError, Tensor, damaged, unpack
from hushcount.base.tflite.graph import RESHAPES, check_tensor, data_inputs, int8_graph
from hushcount.compiler.network import End, Network
from hushcount.compiler.steps import (
    activations,
    arithmetic,
    concatenate,
    convolution,
    dense,
    depthwise,
    mean,
    pad,
    pool,
    softmax,
    view,
)
from hushcount.compiler.steps.step import Step
from hushcount.compiler.tflite.dilation import undealt
from hushcount.compiler.tflite.node import MAX_WEIGHTS, Node
from hushcount.compiler.tflite.sizes import with_true_sizes

MAX_WORK = 200_000_000

# Each gives a step, or None if the operator leaves the values as they are.
OPERATORS: dict[str, Callable[[Node], Step | None]] = {
    "FULLY_CONNECTED": dense.read,
    "CONV_2D": convolution.read,
    "DEPTHWISE_CONV_2D": depthwise.read,
    "MAX_POOL_2D": pool.read,
    "AVERAGE_POOL_2D": pool.read,
    "REDUCE_MAX": pool.read_reduction,
    "MEAN": mean.read,
    "MUL": arithmetic.read_multiply,
    "ADD": arithmetic.read_add,
    "SUB": arithmetic.read_add,
    "CONCATENATION": concatenate.read,
    "PACK": concatenate.read_stack,
    "PAD": pad.read,
    "PADV2": pad.read,
    "SPACE_TO_BATCH_ND": pad.read_space_to_batch,
    "BATCH_TO_SPACE_ND": view.read_batch_to_space,
    "STRIDED_SLICE": view.read_slice,
    "TRANSPOSE": view.read_transpose,
    "QUANTIZE": activations.requantize,
    "RELU": activations.requantize,
    "RELU6": activations.relu6,
    "LEAKY_RELU": activations.leaky_relu,
    "LOGISTIC": activations.logistic,
    "TANH": activations.tanh,
    "HARD_SWISH": activations.hard_swish,
    "SOFTMAX": softmax.read,
    **dict.fromkeys(RESHAPES, Node.require_same_size),
}


def read_model(data: bytes) -> Network:
    """The network in the bytes of a `.tflite` file. Float ends are dropped, leaving the int8 inside them."""
    file = unpack(data)
    graph = int8_graph(file, OPERATORS)
    steps: list[Step] = [*view.split([end.size for end in graph.inputs])] if len(graph.inputs) > 1 else []
    numbers = {end: number for number, end in enumerate(graph.inputs, bool(steps))}
    blocks: dict[Tensor, tuple[int, ...]] = {}
    weights = work = 0
    resized: dict[Tensor, Tensor] = {}
    for stored in graph.operators:
        operator = with_true_sizes(stored, resized)
        variables, result = data_inputs(operator), operator.outputs[0]
        if not variables or result.data or result in numbers:
            raise damaged(f"{operator.name} works on constants alone, or overwrites a tensor")
        if missing := [tensor for tensor in variables if tensor not in numbers]:
            raise damaged(f"{operator.name} reads a tensor of shape {missing[0].shape} that nothing has written")
        for tensor in variables:
            check_tensor(operator.name, tensor, unsigned=operator.name == "QUANTIZE")
        sources = tuple(numbers[tensor] for tensor in variables)
        node = undealt(Node(**vars(operator), variables=variables, result=result, sources=sources), blocks)
        numbers[result] = sources[0]
        if step := OPERATORS[node.name](node):
            steps.append(step)
            numbers[result], weights, work = len(steps), weights + step.weight_count, work + step.work
        if weights > MAX_WEIGHTS:
            raise ModelError(f"the model has more than {MAX_WEIGHTS:,} weights, which is the limit")
        if work > MAX_WORK:
            raise ModelError(f"the model takes more than {MAX_WORK:,} multiplications, which is the limit")

    graph.outputs = [resized.get(end, end) for end in graph.outputs]
    if any(end not in numbers or end in blocks for end in graph.outputs):
        raise damaged("nothing writes one of its outputs")
    if len(graph.outputs) > 1:
        steps.append(
            concatenate.end_to_end([numbers[end] for end in graph.outputs], [end.size for end in graph.outputs])
        )
    elif not steps or numbers[graph.outputs[0]] != len(steps):
        raise ModelError("the model has no layers: its output is its input")
    inputs, outputs = _ends(graph.inputs, file.inputs), _ends(graph.outputs, file.outputs)
    return Network(tuple(steps), inputs, outputs, runs_on_micro=not blocks and not resized)


def _ends(inner: list[Tensor], outer: list[Tensor]) -> tuple[End, ...]:
    pairs = zip(inner, outer, strict=True)
    return tuple(End(end.shape, *end.quantization, end.type == "uint8", named.name) for end, named in pairs)
