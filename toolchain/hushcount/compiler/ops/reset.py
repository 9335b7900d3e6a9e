"""The step that makes a state fresh."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from hushcount.base.csource import constant
from hushcount.compiler.ops.copies import LOOP_BYTES, repeated
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import Buffers, Code, KernelCode, Portable, Stage, in_state

_MEMSET_BYTES = 64  # A compiler may call it, or memcpy, for these loops.


@dataclass(frozen=True, eq=False)
class Reset(Step):
    parts: tuple[bytes, ...]

    @classmethod
    def of(cls, parts: tuple[bytes, ...]) -> "Reset":
        return cls((0,), (sum(map(len, parts)),), parts)

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        return Bounds.any_int8()

    def portable_stage(self) -> Stage:
        patterns = [part[: (part + part).index(part, 1)] for part in self.parts]  # the shortest that each repeats

        def code(name: str, at: Buffers) -> Code:
            calls, offsets, starts = (
                [],
                accumulate(map(len, self.parts), initial=0),
                accumulate(map(len, patterns), initial=0),
            )
            for part, pattern, offset, start in zip(self.parts, patterns, offsets, starts, strict=False):
                axes = [(len(part) // len(pattern), 0, len(pattern)), (len(pattern), 1, 1)]
                heads, (source, result) = repeated(axes, [f"{name}_fresh + {start}", in_state(offset)])
                calls.append(f"{heads}*({result}) = *({source});")
            return Code(
                [constant("int8_t", f"{name}_fresh", np.frombuffer(b"".join(patterns), np.int8).tolist())], calls
            )

        flash = sum(len(pattern) + 2 * LOOP_BYTES for pattern in patterns) + _MEMSET_BYTES
        return Portable(KernelCode("hc_mlp.h"), 0, code, flash, cycles=0)  # A step does not run it.
