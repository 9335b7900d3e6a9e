"""Resource variables, in which a streaming model keeps what it has seen."""

from collections.abc import Sequence

from hushcount.base.tflite.flatbuffer import ModelError, Operator, Tensor, damaged
from hushcount.base.tflite.graph import check_tensor
from hushcount.compiler.ops.copies import STATE, Copy, Splice
from hushcount.compiler.ops.node import State
from hushcount.compiler.ops.step import Bounds

NAMES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


class Variables:
    """Each starts as the constant that the model's setup assigns to it, or else as real zeros."""

    def __init__(self, state: State, setup: Sequence[Operator], operators: Sequence[Operator]) -> None:
        self._state = state
        self._names = {
            handle: tuple(each.option("VarHandleOptions", field) or b"" for field in ("Container", "SharedName"))
            for each in (*setup, *operators)
            for handle in each.outputs * (each.name == "VAR_HANDLE")
        }
        if others := [each.name for each in setup if each.name not in ("VAR_HANDLE", "ASSIGN_VARIABLE")]:
            raise ModelError(f"the model's variables start from the result of {others[0]}, and not from constants")
        assigned = [self._operands(each) for each in (*setup, *operators) if each.name == "ASSIGN_VARIABLE"]
        self._first = dict(reversed(assigned))

    def read(self, operator: Operator) -> Splice:
        offset, tensor = self._place(operator)
        known = Bounds.any_int8(rectified=tensor.zero_points.tolist() == [-128])
        return Splice((0,), tensor.shape, (Copy(STATE, offset, 0, [(tensor.size, 1, 1)]),), known)

    def assign(self, operator: Operator, numbers: dict[Tensor, int]) -> Splice:
        offset, tensor = self._place(operator)
        if tensor not in numbers:
            raise ModelError("ASSIGN_VARIABLE stores a constant on every call, which is not supported")
        return Splice.whole(numbers[tensor], tensor.size, Bounds.any_int8(), offset)

    def _operands(self, operator: Operator) -> tuple[object, Tensor]:
        """The variable's name, and the tensor that is read from it or assigned to it."""
        handle, tensor = [*operator.inputs, *operator.outputs, None, None][:2]
        if handle is None or handle not in self._names or tensor is None:
            raise damaged(f"{operator.name} lacks a variable or a value")
        return self._names[handle], tensor

    def _place(self, operator: Operator) -> tuple[int, Tensor]:
        name, tensor = self._operands(operator)
        first = self._first.get(name)
        for each in tensor, first or tensor:
            check_tensor(operator.name, each, unsigned=False)
        if first is None or first.size != tensor.size or len(first.data) not in (0, first.size):
            raise damaged(f"{operator.name} has a variable that is never assigned, or changes its size")
        if name not in self._state.offsets:
            self._state.add(name, bytes(first.data) or bytes([first.quantization[1] % 256]) * first.size)
        return self._state.offsets[name], tensor
