"""STRIDED_SLICE and TRANSPOSE, which Cropping, indexing and Permute become."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.stage import Stage
from hushcount.compiler.steps.copies import Copy, CopyStage
from hushcount.compiler.steps.loops import nest, strides
from hushcount.compiler.steps.sliding import Sliding, rectangle
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.tflite.node import Node


@dataclass(frozen=True, eq=False)
class View(Step):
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
        if not isinstance(before, Sliding) or self.offset or list(self.steps) != strides(self.whole):
            return None
        kept = rectangle(before.window.out, before.channels, self.whole, (0,) * len(self.whole), self.shape)
        return replace(before, shape=self.shape, window=replace(before.window, out=kept[1])) if kept else None

    def portable_stage(self) -> Stage:
        return CopyStage(self.outputs, [Copy(0, self.offset, 0, nest(self.shape, self.steps, strides(self.shape)))])


def split(sizes: Sequence[int]) -> list[View]:
    """The inputs of a model, out of one buffer."""
    *starts, total = accumulate(sizes, initial=0)
    return [View((0,), (size,), (total,), start, (1,)) for start, size in zip(starts, sizes, strict=True)]


def read_slice(node: Node) -> View | None:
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


def read_batch_to_space(node: Node) -> View | None:
    whole, crops = node.source.shape, np.pad(node.integers(2, "crops").reshape(-1), 2)
    if crops.size != 2 * len(whole) or (crops < 0).any():
        raise damaged(f"BATCH_TO_SPACE_ND crops the shape {whole} by {crops.tolist()}")
    pairs = crops.reshape(-1, 2).tolist()
    return _sliced(node, [range(first, length - last) for length, (first, last) in zip(whole, pairs, strict=True)])


def read_transpose(node: Node) -> View | None:
    whole, order = node.source.shape, node.integers(1, "axes").ravel().tolist()
    if sorted(order) != list(range(len(whole))):
        raise damaged(f"TRANSPOSE takes the axes {order} of the shape {whole}")
    node.require_shape([whole[axis] for axis in order])
    steps = [strides(whole)[axis] for axis in order]
    return (
        None if steps == strides(node.result.shape) else View(node.sources, node.result.shape, whole, 0, tuple(steps))
    )


def _sliced(node: Node, ranges: Sequence[range]) -> View | None:
    whole, shape = node.source.shape, tuple(map(len, ranges))
    if math.prod(shape) != node.result.size:
        raise damaged(f"{node.name} gives the shape {shape}, but its result has {node.result.shape}")
    if list(ranges) == [range(length) for length in whole]:
        return None
    axes = list(zip(ranges, strides(whole), strict=True))
    offset = sum(taken.start * stride for taken, stride in axes)
    return View(
        node.sources,
        shape,
        whole,
        offset,
        tuple((taken.step if len(taken) > 1 else 1) * stride for taken, stride in axes),
    )
