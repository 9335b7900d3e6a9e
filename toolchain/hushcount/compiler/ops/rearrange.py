"""Slices, TRANSPOSE and CONCATENATION, which Cropping, Permute and TimeDistributed become."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate

import numpy as np

from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.ops.convolution import SlidingLayer, rectangle
from hushcount.compiler.ops.copies import Copy, copy_stage, nest, strides
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.node import Node
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import Stage


@dataclass(frozen=True, eq=False)
class StridedView(Step):
    """`out[index] = in[offset + index · steps]`."""

    whole: tuple[int, ...]  # the shape of its source
    offset: int
    steps: tuple[int, ...]

    title = "Rearrange"

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        return inputs[0].per_channel(1)

    def is_row(self, row: int, rows: int) -> bool:
        """Whether it is that one of so many equal parts of its source."""
        contiguous = nest(self.shape, self.steps) == [(self.outputs, 1)]
        return contiguous and self.offset == row * self.outputs and math.prod(self.whole) == rows * self.outputs

    def after(self, before: Step) -> Step | None:
        """A convolution need not compute the end that is then cropped."""
        if not isinstance(before, SlidingLayer) or self.offset or list(self.steps) != strides(self.whole):
            return None
        kept = rectangle(before.window.out, before.channels, self.whole, (0,) * len(self.whole), self.shape)
        return replace(before, shape=self.shape, window=replace(before.window, out=kept[1])) if kept else None

    def portable_stage(self) -> Stage:
        return copy_stage(self.outputs, [Copy(0, self.offset, 0, nest(self.shape, self.steps, strides(self.shape)))])


def split(sizes: Sequence[int]) -> list[StridedView]:
    """The inputs of a model, out of one buffer."""
    *starts, total = accumulate(sizes, initial=0)
    return [StridedView((0,), (size,), (total,), start, (1,)) for start, size in zip(starts, sizes, strict=True)]


def read_slice(node: Node) -> StridedView | None:
    whole = node.source.shape
    begins, ends, steps = (node.integers(position, "limits").ravel().tolist() for position in (1, 2, 3))
    masks = ("BeginMask", "EndMask", "ShrinkAxisMask", "EllipsisMask", "NewAxisMask", "Offset")
    open_begin, open_end, single, *others = (node.option("StridedSliceOptions", mask) for mask in masks)
    if any(others) or not len(begins) == len(ends) == len(steps) == len(whole) or 0 in steps:
        raise ModelError("STRIDED_SLICE is supported only with a range or an index for every axis")
    ranges = []
    for axis, (length, begin, end, step) in enumerate(zip(whole, begins, ends, steps, strict=True)):
        taken = range(length)[None if open_begin >> axis & 1 else begin : None if open_end >> axis & 1 else end : step]
        ranges.append(range(length)[taken.start :][:1] if single >> axis & 1 else taken)
    return _sliced(node, ranges)


def read_batch_to_space(node: Node) -> StridedView | None:
    whole, crops = node.source.shape, np.pad(node.integers(2, "crops").reshape(-1), 2)
    if crops.size != 2 * len(whole) or (crops < 0).any():
        raise damaged(f"BATCH_TO_SPACE_ND crops the shape {whole} by {crops.tolist()}")
    pairs = crops.reshape(-1, 2).tolist()
    return _sliced(node, [range(first, length - last) for length, (first, last) in zip(whole, pairs, strict=True)])


def read_transpose(node: Node) -> StridedView | None:
    whole, order = node.source.shape, node.integers(1, "axes").ravel().tolist()
    if sorted(order) != list(range(len(whole))):
        raise damaged(f"TRANSPOSE takes the axes {order} of the shape {whole}")
    node.require_shape([whole[axis] for axis in order])
    steps = [strides(whole)[axis] for axis in order]
    shape = node.result.shape
    return None if steps == strides(shape) else StridedView(node.sources, shape, whole, 0, tuple(steps))


def _sliced(node: Node, ranges: Sequence[range]) -> StridedView | None:
    whole, shape = node.source.shape, tuple(map(len, ranges))
    if math.prod(shape) != node.result.size:
        raise damaged(f"{node.name} gives the shape {shape}, but its result has {node.result.shape}")
    if list(ranges) == [range(length) for length in whole]:
        return None
    axes = list(zip(ranges, strides(whole), strict=True))
    offset = sum(taken.start * stride for taken, stride in axes)
    steps = tuple((taken.step if len(taken) > 1 else 1) * stride for taken, stride in axes)
    return StridedView(node.sources, shape, whole, offset, steps)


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
            if not isinstance(view, StridedView) or view.sources != whole or not view.is_row(time, len(copies)):
                return self
        return first.over_rows(whole, len(copies))

    def portable_stage(self) -> Stage:
        *starts, row = accumulate(self.widths, initial=0)
        copies = [
            Copy(position, 0, start, nest((self.outputs // row, width), (width, 1), (row, 1)))
            for position, (start, width) in enumerate(zip(starts, self.widths, strict=True))
        ]
        return copy_stage(self.outputs, copies)


def _same_layer(first: Dense, other: Dense) -> bool:
    names = (field.name for field in fields(first) if field.name != "sources")
    return all(np.array_equal(getattr(first, name), getattr(other, name)) for name in names)


def read_concatenation(node: Node) -> Concatenate:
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
