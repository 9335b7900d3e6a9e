"""The step of every operator on single values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hushcount.base.csource import constant
from hushcount.base.tflite.graph import clamp_limits
from hushcount.compiler.fixedpoint import EVERY_INT8, Integers, wrap
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, Kernel, Stage, word_count
from hushcount.compiler.steps.layer import Layer
from hushcount.compiler.steps.lines import fit_lines
from hushcount.compiler.steps.step import Bounds, Mask, Step
from hushcount.compiler.tflite.node import Node

_TABLE_REPAYS = 8  # With no budget to go by, a table takes the place of a line if it serves this many values,
_MAX_TABLES = 16  # and if the channels are this few.


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """`out[i] = table[i % len(table), in[i] + 128]`."""

    table: Integers
    zero_point: int  # of the output, around which rounding changes direction
    parts: tuple[Lookup, ...] = ()  # those that it was merged from, if it has a table for each channel

    title = "Elementwise"

    @classmethod
    def of(cls, node: Node, table: Integers, zero_point: int) -> Lookup:
        node.require_same_size()
        return cls(node.sources, node.result.shape, table.reshape(-1, 256), zero_point)

    @classmethod
    def of_scaled(cls, node: Node, scaled: Integers, activation: str = "NONE") -> Lookup:
        """From values to which the result's zero point is still to be added."""
        _, zero_point = node.result.quantization
        return cls.of(node, np.clip(wrap(scaled + zero_point), *clamp_limits(activation, node.result)), zero_point)

    @property
    def weight_count(self) -> int:
        return self.table.size

    @property
    def channelwise(self) -> bool:
        return len(self.table) in (1, self.channels)

    def bounds(self, inputs: list[Bounds]) -> Bounds:
        # One table serves each channel of the source, if they are few enough to try.
        channels = len(inputs[0].low) if len(self.table) == 1 and len(inputs[0].low) <= 1024 else len(self.table)
        seen, floor = inputs[0].per_channel(channels), int(self.table.min())
        possible = (seen.low[:, None] <= EVERY_INT8) & (seen.high[:, None] >= EVERY_INT8)
        low, high = np.where(possible, self.table, 127).min(axis=1), np.where(possible, self.table, -128).max(axis=1)
        return Bounds(low, high, floor, rectified=floor == self.zero_point)

    def after(self, before: Step) -> Step | None:
        low, high = int(self.table.min()), int(self.table.max())
        only_clamps = (self.table == EVERY_INT8.clip(low, high)).all()
        if isinstance(before, Layer) and only_clamps and low <= before.zero_point <= high:
            return replace(before, low=max(before.low, low), high=min(before.high, high))
        if not isinstance(before, Lookup) or len({1, len(before.table), len(self.table)}) > 2:
            return None
        first, second = np.broadcast_arrays(before.table, self.table)
        table = np.take_along_axis(second, first + 128, axis=1)
        parts = (*(before.parts or [before]), *(self.parts or [self])) if len(table) > 1 else ()
        return Lookup(before.sources, self.shape, table, self.zero_point, parts)

    def keeping(self, channels: Mask) -> Self:
        table = self.table[channels] if len(self.table) > 1 else self.table
        parts = tuple(part.keeping(channels) for part in self.parts)
        return replace(super().keeping(channels), table=table, parts=parts)

    def portable_stage(self) -> Stage:
        rows = len(self.table)
        return TableStage(self) if rows <= _MAX_TABLES and self.outputs >= _TABLE_REPAYS * rows else LineStage(self)

    def portable_stages(self) -> list[Stage]:
        return [TableStage(self), LineStage(self)] if self.outputs > len(self.table) else [self.portable_stage()]


class TableStage(Stage):
    kernel = Kernel("hc_mlp_table.h", 200)
    in_place = True

    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self.result_words = word_count(lookup.outputs)
        self.flash_bytes = lookup.table.size + C_CALL_BYTES
        self.cycles = 8 * lookup.outputs

    def code(self, name: str, at: Buffers) -> Code:
        table, channels = self.lookup.table, len(self.lookup.table)
        return Code(
            [constant("int8_t", f"{name}_tables", table.ravel().tolist(), comment="256 outputs to a channel")],
            [f"hc_mlp1_table({at.source}, {at.result}, {self.lookup.outputs // channels}, {channels}, {name}_tables);"],
        )


class LineStage(Stage):
    """A batch norm's MUL and ADD are each a line, though together they are not. So each part has its own call."""

    kernel = Kernel("hc_mlp_lines.h", 240)
    in_place = True

    def __init__(self, lookup: Lookup) -> None:
        self.outputs = lookup.outputs
        self.parts = [fit_lines(part.table, part.zero_point) for part in lookup.parts or [lookup]]
        self.result_words = word_count(lookup.outputs)
        self.flash_bytes = sum(16 * len(lines) + curves.size + C_CALL_BYTES + 8 for lines, curves in self.parts)
        self.cycles = sum(20 * lookup.outputs + 25 * len(lines) for lines, _ in self.parts)

    def code(self, name: str, at: Buffers) -> Code:
        tables, calls = [], []
        for number, (fields, curves) in enumerate(self.parts):
            lines = [(slope, (below, above), *rest) for slope, below, above, *rest in fields.tolist()]
            lines_name, curves_name = f"{name}_lines{number}", f"{name}_curves{number}" if curves.size else "0"
            tables.append(
                constant("hc_mlp_line", lines_name, lines, comment="slope, intercepts, split, low, high, shift")
            )
            if curves.size:
                tables.append(
                    constant("int8_t", curves_name, curves.ravel().tolist(), comment="256 outputs to a curve")
                )
            source, sizes = at.result if number else at.source, f"{self.outputs // len(lines)}, {len(lines)}"
            calls.append(f"hc_mlp1_lines({source}, {at.result}, {sizes}, {lines_name}, {curves_name});")
        return Code(tables, calls)
