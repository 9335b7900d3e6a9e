"""Unpacking a `.tflite` file into plain tensors and operators. Damage is found here."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError

MAX_BYTES = 16 << 20
MAX_OPERATORS = 1024
_MAX_DIMENSIONS = 8
_MAX_OPERANDS = 512
_BUILTIN_CODE_SLOT = 10


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


_OPERATORS = _names(tflite.BuiltinOperator)
_TYPES = _names(tflite.TensorType)
ACTIVATIONS = _names(tflite.ActivationFunctionType)


class ModelError(HushcountError):
    """The file is damaged, or holds something that cannot be compiled."""


class Damaged(ModelError):
    """The file contradicts itself."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str  # in the model's signature, if it is an end there
    type: str
    shape: tuple[int, ...]
    free: tuple[int, ...]  # the axes whose sizes are not fixed, if the first is one
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    quantized_dimension: int
    sparse: bool
    data: memoryview  # empty unless the tensor is a constant
    reals: NDArray[np.float32] | None = None  # what each int8 stands for, if it holds a float tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def quantization(self) -> tuple[float, int]:
        """The one scale and zero point of an int8 or uint8 tensor."""
        if len(self.scales) != 1 or len(self.zero_points) != 1:
            raise damaged("an int8 tensor lacks its one scale and zero point")
        scale, zero_point = float(self.scales[0]), int(self.zero_points[0])
        lowest = 0 if self.type == "uint8" else -128
        if not 0 < scale < math.inf or not lowest <= zero_point <= lowest + 255:
            raise damaged(f"an int8 tensor has the scale {scale:g} and the zero point {zero_point}")
        return scale, zero_point


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    packed: Any

    def option(self, table: str, field: str) -> Any:
        """A field of its options, by the schema's names. It is 0 if the operator has no such table."""
        with _unpacking():
            found = self.packed.BuiltinOptions()
            if not found or self.packed.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, table):
                return 0
            options = getattr(tflite, table)()
            options.Init(found.Bytes, found.Pos)
            return getattr(options, field)()


@dataclass
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    setup: list[Operator]  # those that CALL_ONCE runs, before the first call


def unpack(data: bytes) -> Graph:
    if len(data) > MAX_BYTES:
        raise ModelError(f"the model is larger than {MAX_BYTES >> 20} MB, which no microcontroller here could hold")
    if data[4:8] != b"TFL3":
        raise ModelError("this is not a .tflite model (it lacks the mark TFL3); convert it with TFLiteConverter")
    with _unpacking():
        graph = _Unpacker(data, 0).graph()
        for call in [operator for operator in graph.operators if operator.name == "CALL_ONCE"][:1]:
            graph.operators.remove(call)
            graph.setup = _Unpacker(data, call.option("CallOnceOptions", "InitSubgraphIndex")).graph().operators
        return graph


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, ValueError, TypeError, AttributeError, OverflowError) as error:
        # The generated accessors check nothing, so a wild offset surfaces as any of these.
        raise damaged("it is cut short, or points outside itself") from error


def damaged(fault: str) -> Damaged:
    return Damaged(f"the model is damaged: {fault}; convert or copy it again")


class _Unpacker:
    def __init__(self, data: bytes, subgraph: int) -> None:
        self._model = tflite.Model.GetRootAs(data, 0)
        if self._model.Version() != 3:
            raise ModelError(f"the model has schema version {self._model.Version()}; only version 3 is supported")
        if not 0 <= subgraph < self._model.SubgraphsLength():
            raise damaged("it lacks a graph")
        self._graph = self._model.Subgraphs(subgraph)
        self._tensors: dict[int, Tensor] = {}
        self._names: dict[int, bytes] = {}
        if self._model.SignatureDefsLength():
            signature = self._model.SignatureDefs(0)
            ends = [signature.Inputs(index) for index in range(min(signature.InputsLength(), _MAX_OPERANDS))]
            ends += [signature.Outputs(index) for index in range(min(signature.OutputsLength(), _MAX_OPERANDS))]
            self._names = {end.TensorIndex(): (end.Name() or b"")[:60] for end in ends}

    def graph(self) -> Graph:
        graph = self._graph
        if graph.OperatorsLength() > MAX_OPERATORS:
            raise ModelError(f"the model has {graph.OperatorsLength()} operators; the limit is {MAX_OPERATORS}")
        return Graph(
            inputs=[self._tensor(index) for index in _list(graph.InputsAsNumpy(), _MAX_OPERANDS)],
            outputs=[self._tensor(index) for index in _list(graph.OutputsAsNumpy(), _MAX_OPERANDS)],
            operators=[self._operator(graph.Operators(index)) for index in range(graph.OperatorsLength())],
            setup=[],
        )

    def _operator(self, packed: Any) -> Operator:
        if packed.OpcodeIndex() >= self._model.OperatorCodesLength():
            raise damaged("an operator has no code")
        code = self._model.OperatorCodes(packed.OpcodeIndex())
        # Some writers fill only the newer field, which BuiltinCode() passes over if its number is small.
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
        name = _OPERATORS.get(number, f"number {number}")
        if name == "CUSTOM":
            name = f"CUSTOM {(code.CustomCode() or b'')[:60].decode(errors='replace')!r}"
        inputs = _list(packed.InputsAsNumpy(), _MAX_OPERANDS)
        return Operator(
            name,
            inputs=[None if index == -1 else self._tensor(index) for index in inputs],
            outputs=[self._tensor(index) for index in _list(packed.OutputsAsNumpy(), _MAX_OPERANDS)],
            packed=packed,
        )

    def _tensor(self, index: int) -> Tensor:
        if index in self._tensors:
            return self._tensors[index]
        if not 0 <= index < self._graph.TensorsLength():
            raise damaged(f"tensor {index} does not exist")
        packed = self._graph.Tensors(index)
        if packed.Buffer() >= self._model.BuffersLength():
            raise damaged(f"tensor {index} has no buffer")
        quantization = packed.Quantization()
        signature = _list(packed.ShapeSignatureAsNumpy(), _MAX_DIMENSIONS)[: packed.ShapeLength()]
        tensor = self._tensors[index] = Tensor(
            name=self._names.get(index, b"").decode(errors="replace"),
            type=_TYPES.get(packed.Type(), "unknown").lower(),
            shape=tuple(_list(packed.ShapeAsNumpy(), _MAX_DIMENSIONS)),
            free=tuple(axis for axis, size in enumerate(signature) if size == signature[0] == -1),
            scales=_array(quantization and quantization.ScaleAsNumpy()),
            zero_points=_array(quantization and quantization.ZeroPointAsNumpy()),
            quantized_dimension=quantization.QuantizedDimension() if quantization else 0,
            sparse=packed.Sparsity() is not None,
            data=_array(self._model.Buffers(packed.Buffer()).DataAsNumpy()).data,
        )
        return tensor


def _array(vector: object) -> NDArray[Any]:
    """The accessors give 0 for a vector that is absent."""
    return vector if isinstance(vector, np.ndarray) else np.zeros(0, np.uint8)


def _list(vector: object, most: int) -> list[int]:
    if len(_array(vector)) > most:
        raise damaged(f"a list of dimensions or operands has {len(_array(vector))} entries")
    return _array(vector).tolist()
