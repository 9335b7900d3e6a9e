"""MAX_POOL_2D, AVERAGE_POOL_2D, and REDUCE_MAX, which global max pooling becomes."""

from __future__ import annotations

from dataclasses import dataclass

from hushcount.base.csource import Value, constant
from hushcount.base.tflite.graph import clamp_limits
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Kernel, Stage, word_count
from hushcount.compiler.steps.mean import read_axes
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.steps.window import Window, read_window
from hushcount.compiler.tflite.node import Node


@dataclass(frozen=True, eq=False)
class Pool(Step):
    """Of the taps inside the image: the largest, or the mean with ties rounded away from 0. Scales play no part."""

    window: Window
    average: bool
    low: int
    high: int

    channelwise = True

    @property
    def title(self) -> str:
        return "AveragePool" if self.average else "MaxPool"

    @property
    def work(self) -> int:
        return self.outputs * self.window.taps

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        seen = inputs[0].per_channel(self.channels)
        low, high = seen.low.clip(self.low, self.high), seen.high.clip(self.low, self.high)
        return Bounds(low, high, min(max(seen.floor, self.low), self.high), seen.rectified)

    def portable_stage(self) -> Stage:
        return PoolStage(self)


def read(node: Node) -> Pool:
    kernel = node.option("Pool2DOptions", "FilterHeight"), node.option("Pool2DOptions", "FilterWidth")
    channels = node.source.shape[-1] if node.source.shape else 1
    window = read_window(node, "Pool2DOptions", kernel, channels, dilated=False)
    limits = clamp_limits(node.activation("Pool2DOptions"), node.result)
    return Pool(node.sources, node.result.shape, window, node.name == "AVERAGE_POOL_2D", *limits)


def read_reduction(node: Node) -> Pool:
    node.require_same_scale()
    rows, count, channels = read_axes(node)
    window = Window(rows, count, (1, count), (1, 1), (1, 1), (0, 0), (rows, 1))
    return Pool(node.sources, (rows, channels), window, False, -128, 127)


class PoolStage(Stage):
    kernel = Kernel("hc_mlp_pool.h", 1600)
    frame_bytes = 200

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.result_words = word_count(pool.outputs)
        self.flash_bytes = 64 + C_CALL_BYTES
        self.cycles = 6 * pool.work + (15 + 15 * pool.average + 3 * pool.window.kernel[0]) * pool.outputs

    def code(self, name: str, at: Buffers) -> Code:
        pool = self.pool
        fields: dict[str, Value] = {
            "window": pool.window.fields(pool.channels),
            "average": pool.average,
            "low": pool.low,
            "high": pool.high,
        }
        return Code([constant("hc_mlp_pooling", name, fields)], [f"hc_mlp1_pool({at.source}, {at.result}, &{name});"])
