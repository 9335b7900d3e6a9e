"""The stages whose kernels are plain C."""

from __future__ import annotations

import numpy as np

from hushcount.compiler.lines import fit_lines
from hushcount.compiler.network import Dense, Integers, Lookup, Softmax, Step
from hushcount.compiler.stage import Code, Stage, decimals, round_up, table

_CALL_BYTES = 40


def portable_stage(step: Step) -> Stage:
    if isinstance(step, Dense):
        return PlainLayer(step)
    return LookupStage(step) if isinstance(step, Lookup) else SoftmaxStage(step)


class PlainFinish(Stage):
    """A layer's sums, rescaled to int8 whatever its factors."""

    file = "hc_mlp_plain.h"
    takes_sums = True
    _INLINED_BYTES = 400

    def __init__(self, layer: Dense) -> None:
        self.layer = layer
        self.result_words = round_up(layer.outputs, 4) // 4
        self.flash_bytes = 12 * layer.outputs + 16 + self._INLINED_BYTES
        self.cycles = 130 * layer.outputs

    def code(self, name: str, source: str, result: str) -> Code:
        tables = self._tables(name, "0", np.zeros_like(self.layer.bias))
        return Code(tables, [f"hc_mlp_plain_finish({source}, {result}, &{name});"])

    def _tables(self, name: str, weights: str, bias: Integers) -> list[str]:
        layer = self.layer
        fields = np.column_stack([bias, layer.multiplier, layer.shift])
        neurons = [f"{{{line[:-1]}}}," for line in decimals(fields, 3)]
        sizes = f"{layer.inputs}, {layer.outputs}, {layer.zero_point}, {layer.low}, {layer.high},"
        return [
            table(f"hc_mlp_neuron {name}_neurons[]", "bias, multiplier, shift", neurons),
            table(
                f"hc_mlp_layer {name}",
                "weights, neurons, inputs, outputs, zero point, low, high",
                [f"{weights}, {name}_neurons, {sizes}"],
            ),
        ]


class PlainLayer(PlainFinish):
    """The sums as well."""

    takes_sums = False

    def __init__(self, layer: Dense) -> None:
        super().__init__(layer)
        self.flash_bytes += round_up(layer.weights.size, 4)
        self.cycles += 11 * layer.weights.size

    def code(self, name: str, source: str, result: str) -> Code:
        layer = self.layer
        rows = [line for row in layer.weights for line in decimals(row, 16)]
        weights = table(f"int8_t {name}_weights[]", f"{layer.inputs} -> {layer.outputs}: a row for each output", rows)
        tables = [weights, *self._tables(name, f"{name}_weights", layer.bias)]
        return Code(tables, [f"hc_mlp_plain({source}, {result}, &{name});"])


class LookupStage(Stage):
    file = "hc_mlp_lookup.c"

    def __init__(self, lookup: Lookup) -> None:
        self.lines, self.tables = fit_lines(lookup)
        self.result_words = round_up(lookup.outputs, 4) // 4
        self.flash_bytes = 16 * len(self.lines) + self.tables.size + _CALL_BYTES

    def code(self, name: str, source: str, result: str) -> Code:
        lines = ["{{{}, {{{}, {}}}, {}, {}, {}, {}}},".format(*line) for line in self.lines.tolist()]
        tables = [table(f"hc_mlp_line {name}_lines[]", "slope, intercepts, split, low, high, shift", lines)]
        if self.tables.size:
            tables.append(table(f"int8_t {name}_tables[]", "256 outputs for each curve", decimals(self.tables, 16)))
        curves = f"{name}_tables" if self.tables.size else "0"
        return Code(tables, [f"hc_mlp1_lookup({source}, {result}, {len(lines)}, {name}_lines, {curves});"])


class SoftmaxStage(Stage):
    file = "hc_mlp_softmax.c"

    def __init__(self, softmax: Softmax) -> None:
        self.outputs = softmax.outputs
        # Anything smaller adds nothing to the total, which has 12 bits less, and its share rounds to zero.
        self.exponentials = softmax.exponentials[: np.flatnonzero(softmax.exponentials >= 1 << 11)[-1] + 1]
        self.result_words = round_up(softmax.outputs, 4) // 4
        self.flash_bytes = 4 * len(self.exponentials) + _CALL_BYTES

    def code(self, name: str, source: str, result: str) -> Code:
        comment = "e^x in Q0.31, by distance below the largest input"
        return Code(
            [table(f"int32_t {name}_exponentials[]", comment, decimals(self.exponentials, 8))],
            [f"hc_mlp1_softmax({source}, {result}, {self.outputs}, {name}_exponentials, {len(self.exponentials)});"],
        )
