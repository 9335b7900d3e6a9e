import numpy as np
import pytest

from hushcount import boards, compiler, cortex
from hushcount.base import native
from hushcount.core.kinds.ranking import dense_layers, network_table
from support import ffi
from support.tflite_micro_oracle import tflite_micro_outputs


@pytest.fixture(params=["lpc11u24", "lpc1768"])
def board(request):
    return boards.board(request.param)


@pytest.fixture(scope="session")
def paper(shared):
    """The reference model's bytes and its inputs."""
    folder = shared / "reference"
    return (folder / "paper_mlp.tflite").read_bytes(), np.load(folder / "paper_mlp_inputs.npy")


@pytest.fixture(scope="session")
def smallest_budget():
    def find(networks, board):
        with pytest.raises(compiler.OverBudget) as refusal:
            compiler.generate(networks, board, 0)
        return refusal.value.smallest_bytes

    return find


class Suite:
    """Models that are compiled together, with inputs and what TensorFlow Lite Micro makes of them."""

    def __init__(self, cases):
        self.models = {f"m{index}": model for index, (model, _) in enumerate(cases)}
        self.networks = {name: compiler.read_model(model) for name, model in self.models.items()}
        self.inputs = {f"m{index}": np.asarray(rows, np.int8) for index, (_, rows) in enumerate(cases)}
        self.expected = {f"m{index}": tflite_micro_outputs(*case) for index, case in enumerate(cases)}

    def check_on_board(self, board, budget=None, flags=("-Os",), rows=slice(None)):
        """Return the machine and every call's result."""
        folder = compiler.generate(self.networks, board, budget)
        elf = cortex.link(folder.files, board, [f"{name}_infer" for name in self.networks], flags)
        machine, results = cortex.Machine(elf, board, waits=False), []
        for name, inputs in self.inputs.items():
            for row, expected in zip(inputs[rows], self.expected[name][rows], strict=True):
                results.append(machine.call(f"{name}_infer", row.tobytes(), len(expected) + 4))
                assert results[-1].output == expected.tobytes() + b"\xa5" * 4, (name, row)
        if "-Wl,--no-gc-sections" not in flags:  # which keeps NAME_infer_in too
            assert machine.flash_bytes <= folder.flash_bytes <= (budget or folder.flash_bytes)
        tuned_stack = max(pipeline.stack_bytes for _, pipeline in folder.plans.values())
        assert max(result.stack_bytes for result in results) <= tuned_stack <= folder.stack_bytes
        return machine, results

    def check_on_host(self, board=None):
        loaded = ffi.load(compiler.generate(self.networks, board).files, *(f"{name}.h" for name in self.networks))
        for name, inputs in self.inputs.items():
            outputs = np.zeros_like(self.expected[name])
            for row, output in zip(inputs, outputs, strict=True):
                getattr(loaded.lib, f"{name}_infer")(loaded.pointer("int8_t", row), loaded.pointer("int8_t", output))
            np.testing.assert_array_equal(outputs, self.expected[name], name)
            only_dense = all(step.title == "Dense" for step in self.networks[name].steps)
            if board is None and only_dense and dense_layers(self.models[name]):
                self._check_as_tables(name)

    def _check_as_tables(self, name):
        """In each build of the library that this processor runs, and with enough rows for a tile."""
        inputs, expected = (
            np.resize(rows, (len(rows) + 70, rows[0].size)) for rows in (self.inputs[name], self.expected[name])
        )
        for level in range(native.best_level() + 1):
            c = native.library(level=level)
            network, spare = c.table(network_table(dense_layers(self.models[name]))), bytes(native.C.NETWORK_SPARE)
            outputs = bytearray(bytes(expected.size) + spare)
            given = inputs.tobytes() + spare
            c.network_infer_rows(network, given, outputs, len(inputs))
            assert outputs[: expected.size] == expected.tobytes(), (name, level)


@pytest.fixture(scope="session")
def suite():
    return Suite
