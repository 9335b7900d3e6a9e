"""CONCATENATION, and PACK, with which TimeDistributed stacks its steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import accumulate

import numpy as np

from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.stage import Stage
from hushcount.compiler.steps.copies import Copy, CopyStage
from hushcount.compiler.steps.dense import Dense
from hushcount.compiler.steps.loops import nest
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.steps.view import View
from hushcount.compiler.tflite.node import Node


@dataclass(frozen=True, eq=False)
class Concatenate(Step):
    widths: tuple[int, ...]  # Each row of the result has that many values from each source in turn.

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        if sum(self.widths) == self.channels:
            parts = [each.per_channel(width) for each, width in zip(inputs, self.widths, strict=True)]
            low, high = np.concatenate([each.low for each in parts]), np.concatenate([each.high for each in parts])
        else:
            low, high = np.array([[min(each.low.min() for each in inputs)], [max(each.high.max() for each in inputs)]])
        floors = {each.floor for each in inputs}
        return Bounds(low, high, min(floors), len(floors) == 1 and all(each.rectified for each in inputs))

    def replacing(self, steps: Sequence[Step]) -> Step:
        """The converter unrolls TimeDistributed(Dense) into a slice and a copy of the layer for each step of time."""
        copies = [steps[source - 1] if source else None for source in self.sources]
        first = copies[0]
        if sum(self.widths) != self.outputs or not isinstance(first, Dense) or not first.sources[0]:
            return self
        whole = steps[first.sources[0] - 1].sources
        for time, copy in enumerate(copies):
            if not isinstance(copy, Dense) or not copy.sources[0] or not _same_layer(first, copy):
                return self
            view = steps[copy.sources[0] - 1]
            if not isinstance(view, View) or view.sources != whole or not view.is_row(time, len(copies)):
                return self
        return first.over_rows(whole, len(copies))

    def portable_stage(self) -> Stage:
        *starts, row = accumulate(self.widths, initial=0)
        copies = [
            Copy(position, 0, start, nest((self.outputs // row, width), (width, 1), (row, 1)))
            for position, (start, width) in enumerate(zip(starts, self.widths, strict=True))
        ]
        return CopyStage(self.outputs, copies)


def _same_layer(first: Dense, other: Dense) -> bool:
    names = (field.name for field in fields(first) if field.name != "sources")
    return all(np.array_equal(getattr(first, name), getattr(other, name)) for name in names)


def read(node: Node) -> Concatenate:
    if len(node.variables) < len(node.inputs) or node.activation("ConcatenationOptions") != "NONE":
        raise ModelError("CONCATENATION is supported only without constants or an activation")
    node.require_same_scale()
    shape, axis = node.result.shape, node.option("ConcatenationOptions", "Axis")
    shapes = [tensor.shape for tensor in node.variables]
    axis += len(shape) * (axis < 0)
    fitting = 0 <= axis < len(shape) and all(len(each) == len(shape) for each in shapes)
    if not fitting or len({(each[:axis], each[axis + 1 :]) for each in shapes}) > 1:
        raise damaged(f"CONCATENATION joins the shapes {shapes} along axis {axis}")
    node.require_shape((*shapes[0][:axis], sum(each[axis] for each in shapes), *shapes[0][axis + 1 :]))
    return Concatenate(node.sources, shape, tuple(math.prod(each[axis:]) for each in shapes))


def read_stack(node: Node) -> Concatenate:
    if len(node.variables) < len(node.inputs):
        raise ModelError("PACK is supported only without constants")
    shape, axis = node.source.shape, node.option("PackOptions", "Axis")
    axis += (len(shape) + 1) * (axis < 0)
    if not 0 <= axis <= len(shape) or any(tensor.shape != shape for tensor in node.variables):
        raise damaged(f"PACK stacks tensors of different shapes, or along axis {axis} of {shape}")
    node.require_shape((*shape[:axis], len(node.variables), *shape[axis:]))
    return Concatenate(node.sources, node.result.shape, (math.prod(shape[axis:]),) * len(node.variables))


def end_to_end(sources: Sequence[int], sizes: Sequence[int]) -> Concatenate:
    """The outputs of a model, in one buffer."""
    return Concatenate(tuple(sources), (sum(sizes),), tuple(sizes))
