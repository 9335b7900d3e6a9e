"""What TensorFlow Lite Micro itself computes."""

import numpy as np
from tflite_micro.python.tflite_micro import runtime


def tflite_micro_outputs(model, rows):
    """The int8 outputs of the `.tflite` bytes `model`, a row for each row of int8 inputs."""
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 20)
    shape = interpreter.get_input_details(0)["shape"]
    outputs = []
    for row in np.asarray(rows, np.int8):
        interpreter.set_input(row.reshape(shape), 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).ravel().copy())
    return np.array(outputs)
