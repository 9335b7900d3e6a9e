"""Whole runs of calls to NAME_step, against TensorFlow Lite Micro."""

import numpy as np

from hushcount import compiler, cortex
from support import ffi
from support.tflite_micro_oracle import tflite_micro_outputs

_GUARD = b"\x5a" * 8


def check_streams(cases, chip=None, hop=None, flags=("-Os",), **budgets):
    """Each case is a model and rows of its inputs, which with a hop are one signal. With no chip it runs on the host.

    It checks NAME_infer on the rows too, and gives the folder and the mean cycles of each model's infer and step.
    """
    networks = {f"m{number}": compiler.read_model(model) for number, (model, _) in enumerate(cases)}
    folder = compiler.generate(networks, chip, hop=hop, **budgets)
    runner = (_Emulated if chip else _Host)(folder, chip, flags)
    cycles = []
    for (name, network), (model, rows) in zip(networks.items(), cases, strict=True):
        size, stepped, signal = network.input_size, folder.stepped[name], rows.ravel()
        ends = range(stepped.input_size, signal.size + 1, stepped.input_size)
        windows = [signal[end - size : end] for end in ends if end >= size]
        runner.reset(name, stepped.state_size)
        steps = [runner.step(name, signal[end - ends.step : end], network.output_size) for end in ends][-len(windows) :]
        expected = tflite_micro_outputs(model, windows, remember=not hop)
        assert [output for output, _ in steps] == [row.tobytes() for row in expected], name
        fresh = [runner.infer(name, row, network.output_size) for row in rows]
        assert [output for output, _ in fresh] == [row.tobytes() for row in tflite_micro_outputs(model, rows)], name
        cycles.append([np.mean([count for _, count in calls]) for calls in (fresh, steps)])
    return folder, cycles


class _Host:
    def __init__(self, folder, chip, flags):
        self._loaded = ffi.load(folder.files, *(f"{name}.h" for name in folder.stepped))

    def reset(self, name, size):
        self._state = np.frombuffer(b"\xa5" * size + _GUARD, np.int8).copy()
        getattr(self._loaded.lib, f"{name}_reset")(self._loaded.pointer("int8_t", self._state))

    def step(self, name, row, size):
        result = self._call(f"{name}_step", row, size, self._state)
        assert self._state.tobytes().endswith(_GUARD)
        return result

    def infer(self, name, row, size):
        return self._call(f"{name}_infer", row, size)

    def _call(self, function, row, size, *more):
        output = np.zeros(size, np.int8)
        getattr(self._loaded.lib, function)(*(self._loaded.pointer("int8_t", each) for each in (row, output, *more)))
        return output.tobytes(), 0


class _Emulated:
    _STATE = cortex.Machine.OUTPUT + (1 << 19)

    def __init__(self, folder, chip, flags):
        roots = [f"{name}_{function}" for name in folder.stepped for function in ("infer", "step", "reset")]
        self._folder, tuned = folder, "-DHC_MLP_PORTABLE" not in flags
        self._machine = cortex.Machine(cortex.link(folder.files, chip, roots, flags), chip, waits=False)
        assert self._machine.flash_bytes <= folder.flash_bytes or not tuned

    def reset(self, name, size):
        """A call's first argument is the emulator's input, so the state is made there and then moved."""
        self._machine.call(f"{name}_reset", b"\xa5" * size + _GUARD)
        self._machine.write(self._STATE, self._machine.read(self._machine.INPUT, size + len(_GUARD)))
        self._end = self._STATE + size

    def step(self, name, row, size):
        result = self._call(f"{name}_step", row, size, self._STATE)
        assert self._machine.read(self._end, len(_GUARD)) == _GUARD
        return result

    def infer(self, name, row, size):
        return self._call(f"{name}_infer", row, size)

    def _call(self, function, row, size, *more):
        result = self._machine.call(function, row.tobytes(), size + 4, extra_args=more)
        assert result.output.endswith(b"\xa5" * 4)
        assert result.stack_bytes <= self._folder.stack_bytes
        return result.output[:size], result.cycles
