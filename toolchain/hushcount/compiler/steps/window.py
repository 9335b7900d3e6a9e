"""How a convolution or pooling slides over an image. A sequence is an image of one row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from hushcount.base.csource import Value
from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.compiler.tflite.node import Node

Pair = tuple[int, int]  # down, across
_SAME, _VALID = 0, 1
_MAX_REACH = 1 << 20


@dataclass(frozen=True)
class Window:
    """Tap (i, j) of output pixel (y, x) reads the input pixel `(y, x) × stride + (i, j) × dilation - before`."""

    height: int  # of the input
    width: int
    kernel: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    out: Pair

    @classmethod
    def pointwise(cls, pixels: int) -> Window:
        return cls(1, pixels, (1, 1), (1, 1), (1, 1), (0, 0), (1, pixels))

    @property
    def pixels(self) -> int:
        return self.out[0] * self.out[1]

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def padded(self) -> bool:
        """Whether any tap lies outside the image."""
        return tuple(map(len, self.inner)) != self.out

    @property
    def inner(self) -> list[range]:
        """The rows and the columns of the output whose taps all lie inside the image."""
        axes = zip(
            (self.height, self.width), self.kernel, self.stride, self.dilation, self.before, self.out, strict=True
        )
        return [
            range(-(-before // step), min(out, (size + before - (taps - 1) * gap - 1) // step + 1))
            for size, taps, step, gap, before, out in axes
        ]

    def inside(self, before: Pair, size: Pair) -> Self:
        """The window on a smaller image, which lies that far inside the one that it reads now."""
        return replace(
            self, height=size[0], width=size[1], before=(self.before[0] + before[0], self.before[1] + before[1])
        )

    def fields(self, channels: int) -> dict[str, Value]:
        """An `hc_mlp_window`."""
        pairs = {field: getattr(self, field) for field in ("kernel", "stride", "dilation", "before", "out")}
        return {"size": (self.height, self.width), **pairs, "channels": channels}


def read_window(node: Node, options: str, kernel: Pair, channels: int, dilated: bool = True) -> Window:
    """`channels` are those of the result, whose shape is checked."""
    if len(node.source.shape) != 4:
        raise damaged(f"{node.name} reads a tensor of shape {node.source.shape}")
    batch, *size, _ = node.source.shape
    padding = node.option(options, "Padding")
    stride = [node.option(options, f"Stride{axis}") for axis in "HW"]
    dilation = [node.option(options, f"Dilation{axis}Factor") if dilated else 1 for axis in "HW"]
    if padding not in (_SAME, _VALID) or min(*kernel, *stride, *dilation) < 1:
        raise damaged(f"{node.name} has the kernel {kernel}, strides {stride}, dilation {dilation} or another padding")
    if node.block:
        if stride != [1, 1] or (padding == _SAME and kernel != (1, 1)):
            raise ModelError(f"{node.name} has strides or padding after SPACE_TO_BATCH_ND, which is not supported")
        dilation = [dilation[0] * node.block[0], dilation[1] * node.block[-1]]

    axes = []
    for length, taps, step, gap in zip(size, kernel, stride, dilation, strict=True):
        reach = (taps - 1) * gap + 1
        out = -(-(length if padding == _SAME else length - reach + 1) // step)
        if out < 1 or reach > _MAX_REACH:
            raise damaged(f"{node.name} has a window of {reach} for a length of {length}")
        before = max((out - 1) * step + reach - length, 0) // 2
        axes.append((length, taps, step if out > 1 else 1, gap if taps > 1 else 1, before, out))
    if not node.block or node.result.size != axes[0][-1] * axes[1][-1] * channels:
        node.require_shape((batch, axes[0][-1], axes[1][-1], channels))

    if axes[1][:2] == (1, 1):
        axes.reverse()  # A column has the bytes of a row.
    if batch > 1:
        if axes[0][:2] != (1, 1):
            raise ModelError(f"{node.name} works on a batch of {batch}, as in TimeDistributed; only 1 is supported")
        axes[0] = (batch, 1, 1, 1, 0, batch)
    (height, width), *pairs = zip(*axes, strict=True)
    return Window(height, width, *pairs)
