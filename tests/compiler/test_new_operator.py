"""An operator with no state takes one module and one line in a table. This file is such a module, for REVERSE_V2."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from hushcount.compiler.operators import OPERATORS
from hushcount.compiler.ops.step import Step
from hushcount.compiler.stage import Code, KernelCode, Portable
from support.models import random_chain, random_inputs


@dataclass(frozen=True, eq=False)
class Reverse(Step):
    weight_count = 0

    def bounds(self, inputs):
        return replace(inputs[0], low=inputs[0].low[::-1], high=inputs[0].high[::-1])

    def portable_stage(self):
        def code(name, at):
            last = self.outputs - 1
            return Code([], [f"for (int i = 0; i <= {last}; i++) ({at.result})[i] = ({at.source})[{last} - i];"])

        return Portable(KernelCode("hc_mlp.h"), self.outputs, code, flash_bytes=40, cycles=6 * self.outputs)


def test_a_new_operator_runs_between_tuned_layers_on_every_target(suite, board, monkeypatch):
    monkeypatch.setitem(OPERATORS, "REVERSE_V2", lambda node: Reverse(node.sources, node.result.shape))
    chain = random_chain([5, 9], last_activation="RELU")
    axis = chain.tensor([1], 1, dtype="int32", values=[1])
    chain.apply("REVERSE_V2", chain.scale, -128, operands=[chain.last, axis])
    chain.dense(np.arange(27).reshape(3, 9) - 13, 0.01, None, chain.scale, 0)
    models = suite([(chain.tflite(), random_inputs(5, 8))])
    models.check_on_board(board)
    models.check_on_host()


def test_a_step_that_leaves_something_out_cannot_be_made():
    class Unfinished(Step):
        weight_count = 0

    with pytest.raises(TypeError, match="portable_stage"):
        Unfinished((0,), (1,))
