"""Slices, splits, TILE, TRANSPOSE and CONCATENATION: what only moves values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate

import numpy as np

from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.ops.convolution import SlidingLayer, rectangle
from hushcount.compiler.ops.copies import Copy, Copying, nest, strides
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.lstm import Lstm
from hushcount.compiler.ops.node import Node
from hushcount.compiler.ops.step import Bounds, Reach, Sliding, Step, outer_length, with_outer_length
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

    @property
    def sliding(self) -> Sliding:
        """If each of its positions lies within one of its source's, and they go forwards."""
        length, whole = outer_length(self.shape), outer_length(self.whole)
        width, (stride, *inner) = math.prod(self.whole) // whole, self._position_steps
        ends = [(size - 1) * step for size, step in zip(self.shape, inner, strict=True)]
        first, last = (self.offset % width + sum(end(0, each) for each in ends) for end in (min, max))
        if first < 0 or last >= width or stride % width or stride < 1:
            return super().sliding
        return Sliding(length, (Reach(whole, stride=stride // width, before=-(self.offset // width)),))

    @property
    def _position_steps(self) -> list[int]:
        """The step from one position to the next, and then along each axis within one."""
        length, width = outer_length(self.shape), math.prod(self.whole) // outer_length(self.whole)
        axis = self.shape.index(length) if length > 1 else None
        return [width if axis is None else self.steps[axis], *(step * (n != axis) for n, step in enumerate(self.steps))]

    def resized(self, sliding: Sliding) -> Step:
        width, (reach,) = math.prod(self.whole) // outer_length(self.whole), sliding.reaches
        view = replace(self, whole=(reach.length, width), offset=self.offset % width)
        if (length := outer_length(self.shape)) == 1:
            return view
        steps = list(self.steps)
        steps[self.shape.index(length)] = reach.stride * width
        return replace(view, shape=with_outer_length(self.shape, sliding.length), steps=tuple(steps))

    @property
    def moves_nothing(self) -> bool:
        return self.is_row(0, 1)

    def is_row(self, row: int, rows: int) -> bool:
        """Whether it is that one of so many equal parts of its source."""
        contiguous = nest(self.shape, self.steps) == [(self.outputs, 1)]
        return contiguous and self.offset == row * self.outputs and math.prod(self.whole) == rows * self.outputs

    def after(self, before: Step) -> Step | None:
        """An LSTM need not store outputs that are dropped, nor a convolution compute the end that is cropped."""
        if (
            isinstance(before, Lstm)
            and before.outputs > before.channels
            and self.is_row(before.times - 1, before.times)
        ):
            return replace(before, shape=(1, before.channels))
        if not isinstance(before, SlidingLayer) or self.offset or list(self.steps) != strides(self.whole):
            return None
        kept = rectangle(before.window.out, before.channels, self.whole, (0,) * len(self.whole), self.shape)
        return replace(before, shape=self.shape, window=replace(before.window, out=kept[1])) if kept else None

    def portable_stage(self) -> Stage:
        return Copying(self.outputs, [Copy(0, self.offset, 0, nest(self.shape, self.steps, strides(self.shape)))])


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


def read_box(node: Node) -> StridedView | None:
    """SLICE, in which a size of -1 takes the rest."""
    whole, (begins, sizes) = node.source.shape, (node.integers(each, "limits").ravel().tolist() for each in (1, 2))
    if not len(begins) == len(sizes) == len(whole) or min(begins, default=0) < 0:
        raise damaged(f"SLICE takes {sizes} from {begins} of the shape {whole}")
    limits = zip(whole, begins, sizes, strict=True)
    return _sliced(node, [range(length)[begin:][: size if size >= 0 else None] for length, begin, size in limits])


def read_part(node: Node) -> StridedView | None:
    """One result of SPLIT, SPLIT_V or UNPACK, whose shapes give the sizes."""
    whole = node.source.shape
    if node.name == "UNPACK":
        axis, sizes = node.axis(node.option("UnpackOptions", "Axis")), [1] * len(node.outputs)
    else:
        axis = node.axis(int(node.integers(0 if node.name == "SPLIT" else 2, "an axis").flat[0]))
        sizes = [each.size * whole[axis] // node.source.size for each in node.outputs]
    if sum(sizes) != whole[axis]:
        raise damaged(f"{node.name} cuts axis {axis} of the shape {whole} into {len(sizes)} parts that do not fill it")
    number, ranges = node.outputs.index(node.result), [range(length) for length in whole]
    ranges[axis] = range(sum(sizes[:number]), sum(sizes[: number + 1]))
    return _sliced(node, ranges)


def read_reverse(node: Node) -> StridedView | None:
    axes = [node.axis(each) for each in node.integers(1, "axes").ravel().tolist()]
    return _sliced(node, [range(length)[:: -1 if axis in axes else 1] for axis, length in enumerate(node.source.shape)])


def read_tile(node: Node) -> StridedView | None:
    whole, shape = node.source.shape, node.result.shape
    multiples = node.integers(1, "multiples").ravel().tolist()
    if len(multiples) != len(whole):
        raise damaged(f"TILE repeats the shape {whole} by {multiples}")
    node.require_shape([times * length for times, length in zip(multiples, whole, strict=True)])
    sizes = [size for pair in zip(multiples, whole, strict=True) for size in pair]
    steps = [step for stride in strides(whole) for step in (0, stride)]
    return None if shape == whole else StridedView(node.sources, tuple(sizes), whole, 0, tuple(steps))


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

    @property
    def sliding(self) -> Sliding:
        length = outer_length(self.shape) if sum(self.widths) < self.outputs else 1
        return Sliding(length, (Reach(length),) * len(self.sources))

    def resized(self, sliding: Sliding) -> Step:
        return replace(self, shape=with_outer_length(self.shape, sliding.length))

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
        return Copying(self.outputs, copies)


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
