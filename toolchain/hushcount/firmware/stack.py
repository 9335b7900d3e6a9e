"""The deepest that the stack can go, proved from the linked image.

A call through a pointer may reach any function whose address is taken, with two exceptions that the firmware
guarantees: only `run_kernel` calls through the kernel table, and `iap` calls only the ROM. The one assumption is that
no function is re-entered through a pointer; direct recursion is refused.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from hushcount.errors import HushcountError
from hushcount.firmware.elf import Elf, Function
from hushcount.firmware.frames import Frame, frame_of

IAP_STACK = 128  # UM10360 and UM10462
EXCEPTION_FRAME = 8 * 4 + 4  # eight registers, and a word that keeps the stack aligned
_RESET, _NMI, _HARD_FAULT = 4, 8, 12


@dataclass(frozen=True, order=True)
class Depth:
    size: int
    path: tuple[str, ...]


def worst_stack(elf: Elf) -> Depth:
    kernel_table = elf.extent("image_kernels")
    pointers = elf.pointers()
    any_pointer = {function for _, function in pointers}
    other_pointers = {function for place, function in pointers if place not in kernel_table}

    @cache
    def frame(function: Function) -> Frame:
        return frame_of(function, elf)

    @cache
    def deepest(function: Function, active: frozenset[Function], callers: frozenset[Function]) -> Depth:
        """`active` were entered through pointers, and `callers` have made direct calls since the last of them."""
        if function in callers:
            raise HushcountError(f"the stack cannot be proved to fit: {function.name} is recursive; use a loop")
        own = frame(function)
        below = [(depth, deepest(callee, active, callers | {function})) for callee, depth in own.calls.items()]
        if own.pointer_call is not None and function.name == "iap":
            below.append((own.pointer_call, Depth(IAP_STACK, ("the ROM",))))
        elif own.pointer_call is not None:
            targets = (any_pointer if function.name == "run_kernel" else other_pointers) - active
            below += [(own.pointer_call, deepest(each, active | {each}, frozenset())) for each in targets]
        worst = max([Depth(own.deepest, ()), *(Depth(depth + rest.size, rest.path) for depth, rest in below)])
        return Depth(worst.size, (function.name, *worst.path))

    def from_vector(offset: int) -> Depth:
        return deepest(elf.function_at(elf.word(offset)), frozenset(), frozenset())

    # Interrupts are masked, but a fault can come at any point, and an NMI on top of that.
    exceptions = sum(EXCEPTION_FRAME + from_vector(offset).size for offset in (_HARD_FAULT, _NMI))
    main = from_vector(_RESET)
    return Depth(main.size + exceptions, main.path)
