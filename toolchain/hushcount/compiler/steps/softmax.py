"""SOFTMAX."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.flatbuffer import ModelError
from hushcount.base.tflite.graph import quantize_multiplier
from hushcount.compiler import fixedpoint
from hushcount.compiler.fixedpoint import Integers, rescale
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Kernel, Stage, word_count
from hushcount.compiler.steps.loops import LOOP_BYTES, repeated
from hushcount.compiler.steps.step import Bounds, Step
from hushcount.compiler.tflite.node import Node

_MAX_INPUTS = 4095  # Past this, the sum of exponentials can overflow.


@dataclass(frozen=True, eq=False)
class Softmax(Step):
    exponentials: Integers  # Q0.31, by distance below the largest input

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        return Bounds.any_int8()

    def portable_stage(self) -> Stage:
        return SoftmaxStage(self)


def read(node: Node) -> Softmax:
    node.require_same_size()
    node.require_probabilities()
    source, beta = node.source, node.option("SoftmaxOptions", "Beta")
    if not source.shape or source.shape[-1] > _MAX_INPUTS:
        raise ModelError(f"SOFTMAX takes rows of at most {_MAX_INPUTS} values, not {source.shape}")
    real = min(beta * source.quantization[0] * (1 << 26), fixedpoint.ONE)
    if not real > 1:
        raise ModelError(f"SOFTMAX has a beta ({beta:g}) or an input scale too small for int8")
    multiplier, shift = quantize_multiplier(real)
    distances = np.arange(min(255, (31 << 26) >> shift) + 1)
    return Softmax(node.sources, source.shape, fixedpoint.exp_of_negative(rescale(-distances, multiplier, shift), 5))


class SoftmaxStage(Stage):
    kernel = Kernel("hc_mlp_softmax.c", 700)

    def __init__(self, softmax: Softmax) -> None:
        self.width, self.rows = softmax.channels, softmax.outputs // softmax.channels
        # The total drops 12 bits of each term, so one under 2^11 adds nothing, and its own output rounds to zero.
        self.exponentials = softmax.exponentials[: np.flatnonzero(softmax.exponentials >= 1 << 11)[-1] + 1]
        self.result_words = word_count(softmax.outputs)
        self.flash_bytes = 4 * len(self.exponentials) + C_CALL_BYTES + LOOP_BYTES * (self.rows > 1)
        self.cycles = 200 * self.rows + 80 * softmax.outputs

    def code(self, name: str, at: Buffers) -> Code:
        comment = "e^x in Q0.31, by distance below the largest input"
        table = constant("int32_t", f"{name}_exponentials", self.exponentials.tolist(), comment=comment)
        heads, pointers = repeated([(self.rows, self.width, self.width)], [at.source, at.result])
        arguments = f"{pointers[0]}, {pointers[1]}, {self.width}, {name}_exponentials, {len(self.exponentials)}"
        return Code([table], [f"{heads}hc_mlp1_softmax({arguments});"])
