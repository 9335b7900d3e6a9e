"""The table of supported operators, and a `.tflite` model read through it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hushcount.base.tflite.flatbuffer import Damaged, Graph, ModelError, Operator, Tensor, damaged, unpack
from hushcount.base.tflite.graph import RESHAPES, check_tensor, data_inputs, obstacles, refuse, without_float_ends
from hushcount.compiler.floats import without_inner_floats
from hushcount.compiler.network import End, Network
from hushcount.compiler.ops import convolution, copies, dense, elementwise, lstm, pool, rearrange, transposed, variables
from hushcount.compiler.ops.node import MAX_WEIGHTS, PREVIOUS, Node, State, fold_space_to_batch, with_true_sizes
from hushcount.compiler.ops.step import Bounds, Step

MAX_WORK = 200_000_000
MAX_STEPS = 2048
MAX_LSTMS = 32
_SPLITS = ("SPLIT", "SPLIT_V", "UNPACK")

# Each gives the steps for one of its results, or None if it leaves the values as they are.
OPERATORS: dict[str, Callable[[Node], Step | Sequence[Step] | None]] = {
    "FULLY_CONNECTED": dense.read,
    "CONV_2D": convolution.read,
    "DEPTHWISE_CONV_2D": convolution.read_depthwise,
    "TRANSPOSE_CONV": transposed.read,
    lstm.NAME: lstm.read,
    "MAX_POOL_2D": pool.read,
    "AVERAGE_POOL_2D": pool.read,
    "REDUCE_MAX": pool.read_reduction,
    "MEAN": pool.read_mean,
    "MUL": elementwise.read_multiply,
    "ADD": elementwise.read_add,
    "SUB": elementwise.read_add,
    "MAXIMUM": elementwise.read_extreme,
    "MINIMUM": elementwise.read_extreme,
    "CONCATENATION": rearrange.read_concatenation,
    "PACK": rearrange.read_stack,
    "PAD": copies.read_pad,
    "PADV2": copies.read_pad,
    "SPACE_TO_BATCH_ND": copies.read_space_to_batch,
    "BATCH_TO_SPACE_ND": rearrange.read_batch_to_space,
    "STRIDED_SLICE": rearrange.read_slice,
    "SLICE": rearrange.read_box,
    **dict.fromkeys(_SPLITS, rearrange.read_part),
    "REVERSE_V2": rearrange.read_reverse,
    "TILE": rearrange.read_tile,
    "TRANSPOSE": rearrange.read_transpose,
    "QUANTIZE": elementwise.requantize,
    "RELU": elementwise.requantize,
    "RELU6": elementwise.relu6,
    "LEAKY_RELU": elementwise.leaky_relu,
    "PRELU": elementwise.prelu,
    "ELU": elementwise.elu,
    "LOGISTIC": elementwise.logistic,
    "TANH": elementwise.tanh,
    "HARD_SWISH": elementwise.hard_swish,
    "SOFTMAX": elementwise.read_softmax,
    **dict.fromkeys(RESHAPES, Node.require_same_size),
}


def read_model(data: bytes) -> Network:
    """The network in the bytes of a `.tflite` file. Float ends are dropped, leaving the int8 inside them."""
    file = unpack(data)
    graph = without_inner_floats(without_float_ends(file))
    found = obstacles(graph, {*OPERATORS, *variables.NAMES})
    try:
        reader = _OperatorReader(graph, found)
        for operator in graph.operators:
            reader.read(operator)
    except ModelError as error:  # Damage stops the reading, and after another obstacle it may only seem so.
        found += [str(error)] * (not found)
    refuse(found)
    return reader.network(file)


class _OperatorReader:
    """It reads on past an operator that cannot be compiled, so that every obstacle is found."""

    def __init__(self, graph: Graph, found: list[str]) -> None:
        self._graph, self._found, self._state = graph, found, State()
        for end in graph.inputs + graph.outputs:
            if _is_bytes(end):
                check_tensor("an end of the model", end, unsigned=True)
        self._steps: list[Step] = [*rearrange.split([end.size for end in graph.inputs])] * (len(graph.inputs) > 1)
        self._numbers = {end: number for number, end in enumerate(graph.inputs, bool(self._steps))}
        self._variables = variables.Variables(self._state, graph.setup, graph.operators)
        self._blocks: dict[Tensor, tuple[int, ...]] = {}
        self._resized: dict[Tensor, Tensor] = {}
        self._weights = self._work = self._lstms = 0

    def read(self, stored: Operator) -> None:
        operator, before = with_true_sizes(stored, self._resized), len(self._steps)
        tensors = [*data_inputs(operator)[: 1 if operator.name == lstm.NAME else None], *operator.outputs]
        if not self._found or all(_is_bytes(each) or each.type == "resource" for each in tensors):
            try:
                self._operator(operator)
            except Damaged:
                raise
            except ModelError as error:
                self._found.append(str(error))
        for result in operator.outputs:
            self._numbers.setdefault(result, 0)
        self._weights += sum(step.weight_count for step in self._steps[before:])
        self._work += sum(step.work for step in self._steps[before:])
        self._lstms += operator.name == lstm.NAME
        for count, most, what in [
            (self._weights, MAX_WEIGHTS, "weights"),
            (self._work, MAX_WORK, "multiplications"),
            (len(self._steps), MAX_STEPS, "layers and parts of splits"),
            (self._lstms, MAX_LSTMS, "LSTM layers"),
        ]:
            if count > most:
                self._found.append(f"the model has more than {most:,} {what}, which is the limit")
                raise ModelError(self._found[-1])

    def _operator(self, operator: Operator) -> None:
        if operator.name == "ASSIGN_VARIABLE":
            self._steps.append(self._variables.assign(operator, self._numbers))
            return
        if operator.name not in (*OPERATORS, "READ_VARIABLE"):
            return
        if len(operator.outputs) != 1 and not (operator.name in _SPLITS and operator.outputs):
            raise damaged(f"{operator.name} has {len(operator.outputs)} outputs")
        if operator.name == "READ_VARIABLE":
            self._steps.append(self._variables.read(operator))
            self._numbers[operator.outputs[0]] = len(self._steps)
            return
        for result in operator.outputs:
            self._result(operator, result)

    def _result(self, operator: Operator, result: Tensor) -> None:
        steps, numbers, read = self._steps, self._numbers, data_inputs(operator)
        if operator.name == lstm.NAME:  # Its state is among its inputs.
            if any(tensor in numbers for tensor in read[1:]):
                raise ModelError(f"{lstm.NAME} is supported only with constant weights and a state of its own")
            read = read[:1]
        if not read or result.data or result in numbers:
            raise damaged(f"{operator.name} works on constants alone, or overwrites a tensor")
        if missing := [tensor for tensor in read if tensor not in numbers]:
            raise damaged(f"{operator.name} reads a tensor of shape {missing[0].shape} that nothing has written")
        for tensor in *read, result:
            check_tensor(operator.name, tensor, unsigned=operator.name == "QUANTIZE")
        sources = tuple(numbers[tensor] for tensor in read)
        node = Node(**vars(operator), variables=read, result=result, sources=sources, state=self._state)
        numbers[result] = sources[0]
        made = OPERATORS[node.name](fold_space_to_batch(node, self._blocks)) or ()
        for step in [made] if isinstance(made, Step) else made:
            steps.append(replace(step, sources=(len(steps),)) if step.sources == (PREVIOUS,) else step)
            numbers[result] = len(steps)

    def network(self, file: Graph) -> Network:
        steps, ends = self._steps, [self._resized.get(end, end) for end in self._graph.outputs]
        if any(end not in self._numbers or end in self._blocks for end in ends):
            raise damaged("nothing writes one of its outputs")
        sources, sizes = zip(*((self._numbers[end], end.size) for end in ends), strict=True)
        if len(ends) > 1:
            steps.append(rearrange.Concatenate(sources, (sum(sizes),), sizes))  # They share one buffer.
        elif not sources[0]:
            raise ModelError("the model has no layers: its output is its input")
        elif sources[0] != len(steps):  # The last step is the one that writes the output.
            steps.append(copies.Splice.whole(sources[0], sizes[0], Bounds.any_int8()))
        inputs, outputs = _ends(self._graph.inputs, file.inputs), _ends(ends, file.outputs)
        return Network(tuple(steps), inputs, outputs, not self._blocks and not self._resized, tuple(self._state.parts))


def _is_bytes(tensor: Tensor) -> bool:
    return tensor.type in ("int8", "uint8")


def _ends(inner: list[Tensor], outer: list[Tensor]) -> tuple[End, ...]:
    pairs = zip(inner, outer, strict=True)
    return tuple(End(end.shape, *end.quantization, end.type == "uint8", named.name) for end, named in pairs)
