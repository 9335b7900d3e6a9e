"""What TensorFlow Lite Micro itself computes."""

import math

import numpy as np
import tflite
from tflite_micro.python.tflite_micro import runtime


def tflite_micro_outputs(model, rows, remember=False):
    """The outputs of the `.tflite` bytes `model`, a row for each row of inputs.

    Several inputs or outputs lie one after another, and a uint8 is the int8 with the same bits. Each call starts from
    a fresh state, unless it is to `remember` those before.
    """
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 21)
    has_setup = tflite.Model.GetRootAs(model, 0).SubgraphsLength() > 1
    graph = tflite.Model.GetRootAs(model, 0).Subgraphs(0)
    inputs = [interpreter.get_input_details(index) for index in range(graph.InputsLength())]
    ends = np.cumsum([math.prod(each["shape"]) for each in inputs])
    outputs = []
    for row in np.asarray(rows, np.int8):
        for index, (each, part) in enumerate(zip(inputs, np.split(row.ravel(), ends[:-1]), strict=True)):
            interpreter.set_input(part.view(each["dtype"]).reshape(each["shape"]), index)
        interpreter.invoke()
        parts = [interpreter.get_output(index).ravel().view(np.int8) for index in range(graph.OutputsLength())]
        outputs.append(np.concatenate(parts))
        if not remember and has_setup:  # which reset() does not run again
            interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 21)
        elif not remember:
            interpreter.reset()
    return np.array(outputs)
