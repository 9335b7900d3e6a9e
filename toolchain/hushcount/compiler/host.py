"""Code for the computer that runs the toolchain, where whole tables are inferred at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hushcount.compiler import source
from hushcount.compiler.analysis import Input, bias_above, is_tame
from hushcount.compiler.network import Dense, Step
from hushcount.compiler.plan import Program
from hushcount.compiler.portable import portable_stage
from hushcount.compiler.stage import Code, Stage, decimals, pack_bytes, padded, round_up, table, words

_LANES = 16
_ALIGNED = "__attribute__((aligned(64)))"
_WIDEST_TILED = 1024  # A tile of that width takes 128 KB of stack.

_ROWS = """
void {name}_infer_rows(const int8_t *in, int8_t *out, uint32_t rows)
{{
{start}
    for (; row < rows; row++) {name}_infer(in + row * {macro}_INPUT_SIZE, out + row * {macro}_OUTPUT_SIZE);
}}
"""
_WHOLE_TILES = """\
    const hc_mlp_vectors layers[] = {{{layers}}};
    hc_tile tiles[2 * {groups}];
    uint64_t row = hc_mlp_vector_rows(in, out, rows, layers, {count}, tiles, {groups});"""


def program(steps: Sequence[tuple[Step, Input]]) -> Program:
    tame = {index: step for index, (step, _) in enumerate(steps) if isinstance(step, Dense) and is_tame(step)}
    stages: list[Stage] = []
    for index, (step, _) in enumerate(steps):
        if index in tame:
            stages.append(VectorLayer(tame[index], index - 1 not in tame, index + 1 not in tame))
        else:
            stages.append(portable_stage(step))
    return Program(tuple(stages))


def definition(name: str, program: Program) -> str:
    """`NAME_infer`, and `NAME_infer_rows`."""
    layers = [stage.layer for stage in program.stages if isinstance(stage, VectorLayer)]
    widest = max((max(layer.weights.shape) for layer in layers), default=0)
    start = "    uint64_t row = 0;"
    if len(layers) == len(program.stages) and widest <= _WIDEST_TILED:
        names = ", ".join(source.stage_name(name, number) for number in range(1, len(layers) + 1))
        start = _WHOLE_TILES.format(layers=names, count=len(layers), groups=round_up(widest, 4) // 4)
    return source.definition(name, program) + _ROWS.format(name=name, macro=name.upper(), start=start)


class VectorLayer(Stage):
    file = "hc_mlp_tiles.h"

    def __init__(self, layer: Dense, signed_inputs: bool, signed_outputs: bool) -> None:
        self.layer, self.signed_inputs, self.signed_outputs = layer, signed_inputs, signed_outputs
        self.result_words = round_up(layer.outputs, _LANES) // 4

    def code(self, name: str, source: str, result: str) -> Code:
        layer = self.layer
        weights = pack_bytes(padded(layer.weights, _LANES, 4)).T
        neurons = padded(np.array([bias_above(layer, -128), layer.multiplier, -layer.shift]), 1, _LANES)
        numbers = [layer.inputs, layer.outputs, layer.zero_point, layer.low, layer.high]
        fields = decimals(np.array([*numbers, self.signed_inputs, self.signed_outputs]))[0]
        tables = [
            table(f"uint32_t {name}_weights[] {_ALIGNED}", f"{layer.inputs} -> {layer.outputs}", words(weights)),
            table(f"int32_t {name}_neurons[] {_ALIGNED}", "biases, multipliers, right shifts", decimals(neurons, 8)),
            table(f"hc_mlp_vectors {name}", "See hc_mlp_vector.h.", [f"{name}_weights, {name}_neurons, {fields}"]),
        ]
        return Code(tables, [f"hc_mlp_vector({source}, {result}, {name});"])
