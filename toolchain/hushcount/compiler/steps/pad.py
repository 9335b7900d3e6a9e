"""PAD, which ZeroPadding and causal convolutions become."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hushcount.base.tflite.flatbuffer import damaged
from hushcount.compiler.fixedpoint import Integers
from hushcount.compiler.stage import Stage
from hushcount.compiler.steps.copies import Copy, CopyStage
from hushcount.compiler.steps.loops import nest, strides
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.tflite.node import Node


@dataclass(frozen=True, eq=False)
class Pad(Step):
    inner: tuple[int, ...]  # the shape of its source
    before: tuple[int, ...]
    value: int

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        same_channels = self.inner[-1:] == self.shape[-1:]
        return inputs[0].per_channel(self.channels if same_channels else 1).including(self.value)

    def portable_stage(self) -> Stage:
        steps = strides(self.shape)
        start = sum(before * step for before, step in zip(self.before, steps, strict=True))
        fill = Copy(None, 0, 0, [(self.outputs, 0, 1)])
        return CopyStage(
            self.outputs, [fill, Copy(0, 0, start, nest(self.inner, strides(self.inner), steps))], self.value
        )


def read(node: Node) -> Pad | None:
    _, _, given, *_ = [*node.inputs, None, None]
    value = node.result.quantization[1] if given is None else int(node.constant(given, "int8", "values").flat[0])
    return _pad(node, node.integers(1, "paddings"), value)


def read_space_to_batch(node: Node) -> Pad | None:
    return _pad(node, np.pad(node.integers(2, "paddings").reshape(-1), 2), node.result.quantization[1])


def _pad(node: Node, paddings: Integers, value: int) -> Pad | None:
    inner = node.source.shape
    if paddings.size != 2 * len(inner) or (paddings < 0).any():
        raise damaged(f"{node.name} pads the shape {inner} by {paddings.tolist()}")
    pairs = paddings.reshape(-1, 2).tolist()
    node.require_shape([length + sum(pair) for length, pair in zip(inner, pairs, strict=True)])
    before = tuple(pair[0] for pair in pairs)
    return Pad(node.sources, node.result.shape, inner, before, value) if paddings.any() else None
