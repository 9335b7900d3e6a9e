"""What a converter leaves in float between int8 layers, as it does ELU.

If each value depends on only one int8, it can be held as that int8, with a table of the 256 reals that it stands for.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hushcount.base.tflite.flatbuffer import Graph, Operator, Tensor
from hushcount.base.tflite.graph import RESHAPES, data_inputs
from hushcount.compiler.fixedpoint import EVERY_INT8

Reals = NDArray[np.float32]
_MOVES = (*RESHAPES, "SPLIT", "SPLIT_V", "UNPACK", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "TILE")
_FUNCTIONS: dict[str, Callable[[Reals, Operator], Reals]] = {
    "NEG": lambda reals, _: -reals,
    # Rounded from a double, so that every computer agrees
    "ELU": lambda reals, _: np.where(reals < 0, np.expm1(reals.astype(float)).astype(np.float32), reals),
    "LEAKY_RELU": lambda reals, operator: np.where(
        reals > 0, reals, reals * np.float32(operator.option("LeakyReluOptions", "Alpha"))
    ),
}


def without_inner_floats(graph: Graph) -> Graph:
    """Each such tensor becomes an int8 one with `reals`, which the QUANTIZE after it reads."""
    held: dict[Tensor, Tensor] = {}
    operators = []
    for operator in graph.operators:
        source, others = next(iter(data_inputs(operator)), None), data_inputs(operator)[1:]
        with np.errstate(all="ignore"):
            if source and source.type == "int8" and operator.name == "DEQUANTIZE":
                scale, zero_point = source.quantization
                like = replace(source, reals=(scale * (EVERY_INT8 - zero_point)).astype(np.float32))
            elif source and source in held and not others and operator.name in (*_MOVES, *_FUNCTIONS, "QUANTIZE"):
                like = held[source]
                if operator.name in _FUNCTIONS and like.reals is not None:
                    like = replace(like, reals=_FUNCTIONS[operator.name](like.reals, operator))
            else:
                operators.append(operator)
                continue
        inputs = [tensor and held.get(tensor, tensor) for tensor in operator.inputs]
        if operator.name == "QUANTIZE":
            operators.append(replace(operator, inputs=inputs))
            continue
        held |= {each: replace(like, shape=each.shape, free=each.free) for each in operator.outputs}
        name = operator.name if operator.name in _MOVES else "RESHAPE"
        operators.append(replace(operator, name=name, inputs=inputs, outputs=[held[each] for each in operator.outputs]))
    return replace(graph, operators=operators)
