"""A dilated convolution that the converter left between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND.

The first pads an image and deals its pixels out to a batch of smaller ones, and the second gathers them and crops.
We leave the pixels in place and dilate what lies between, so that only the padding and the cropping remain.
"""

from __future__ import annotations

import math
from dataclasses import replace

from hushcount.base.tflite.flatbuffer import ModelError, Tensor
from hushcount.base.tflite.graph import RESHAPES, check_tensor
from hushcount.compiler.tflite.node import Node

_BETWEEN = {"CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_TO_SPACE_ND", *RESHAPES}


def undealt(node: Node, blocks: dict[Tensor, tuple[int, ...]]) -> Node:
    """The node on whole images. `blocks` has the dilation of each tensor that is dealt out, and gains the result's."""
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
