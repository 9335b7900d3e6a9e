"""The deepest that the stack can go, proved by following the linked machine code along every branch.

A call through a pointer may reach any function whose address is taken, with two exceptions that the firmware
guarantees: only `run_kernel` calls through the kernel table, and the board's ROM caller calls only the ROM. The one
assumption is that no function is re-entered through a pointer. Recursion is refused, and so is any instruction whose
use of the stack is not counted here.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from capstone import arm_const as arm

from hushcount.base.errors import HushcountError
from hushcount.boards import Board, Rom
from hushcount.cortex.elf import Elf, Function

_MORE_THAN_ANY_RAM = 1 << 17
_ALWAYS = (arm.ARM_CC_AL, arm.ARM_CC_INVALID)
_DIRECT = (arm.ARM_INS_B, arm.ARM_INS_BL, arm.ARM_INS_CBZ, arm.ARM_INS_CBNZ)
_TABLE_JUMPS = (arm.ARM_INS_TBB, arm.ARM_INS_TBH)
# Capstone is slow to give operands, so other instructions are passed by their text. A plain `[sp, #8]` moves nothing.
_MAY_JUMP_OR_MOVE_SP = re.compile(r"^(b|cb|tb|push|pop|v|svc|msr)|pc|sp(?!(, #\w+)?\]$)")
_RESET, _NMI, _HARD_FAULT = 4, 8, 12


@dataclass(frozen=True, order=True)
class Depth:
    size: int
    path: tuple[str, ...]


def worst_stack(elf: Elf, board: Board) -> Depth:
    graph = CallGraph(elf, board.rom)
    main, *handlers = (graph.deepest(elf.function_at(elf.word(vector))) for vector in (_RESET, _HARD_FAULT, _NMI))
    # Interrupts are masked, but a fault can come at any point, and an NMI on top of that.
    return Depth(main.size + sum(board.core.exception_frame_bytes + handler.size for handler in handlers), main.path)


def deepest_call(elf: Elf, names: Iterable[str]) -> int:
    """For a library, in which any of these functions may be called."""
    graph = CallGraph(elf)
    return max(graph.deepest(elf.function_at(elf.addresses[name])).size for name in names)


class CallGraph:
    def __init__(self, elf: Elf, rom: Rom | None = None) -> None:
        self._elf, self._rom = elf, rom or Rom()
        kernel_table, pointers = elf.extent("image_kernels"), elf.pointers()
        self._address_taken = {function for _, function in pointers}
        self._taken_elsewhere = {function for place, function in pointers if place not in kernel_table}
        self._frames: dict[Function, Frame] = {}
        self._depths: dict[tuple[Function, frozenset[Function]], Depth] = {}

    def deepest(
        self, function: Function, active: frozenset[Function] = frozenset(), callers: tuple[Function, ...] = ()
    ) -> Depth:
        """`active` were entered through pointers, and `callers` have made direct calls since the last of them."""
        if function in callers:
            raise HushcountError(f"the stack cannot be proved to fit: {function.name} is recursive; use a loop")
        if known := self._depths.get((function, active)):
            return known
        if function not in self._frames:
            self._frames[function] = _frame_of(function, self._elf)
        frame = self._frames[function]

        below = [(depth, self.deepest(callee, active, (*callers, function))) for callee, depth in frame.calls.items()]
        if frame.pointer_call is not None:
            below += [(frame.pointer_call, rest) for rest in self._through_pointer(function, active)]
        worst = max([Depth(frame.deepest, ()), *(Depth(depth + rest.size, rest.path) for depth, rest in below)])
        self._depths[function, active] = Depth(worst.size, (function.name, *worst.path))
        return self._depths[function, active]

    def _through_pointer(self, caller: Function, active: frozenset[Function]) -> list[Depth]:
        if caller.name == self._rom.caller:
            return [Depth(self._rom.stack_bytes, ("the ROM",))]
        targets = self._address_taken if caller.name == "run_kernel" else self._taken_elsewhere
        return [self.deepest(target, active | {target}) for target in targets - active]


@dataclass
class Frame:
    """One function's use of the stack. Depths are in bytes below the stack pointer at entry."""

    deepest: int = 0
    calls: dict[Function, int] = field(default_factory=dict)  # the greatest depth at which each is called
    pointer_call: int | None = None  # the same, for calls through a pointer
    computed_jump: int | None = None  # and for a switch, which may land on any instruction not otherwise reached


def _frame_of(function: Function, elf: Elf) -> Frame:
    frame = Frame()
    depths: dict[int, int] = {}

    def follow(start: int, start_depth: int) -> None:
        pending = [(start, start_depth)]
        while pending:
            address, depth = pending.pop()
            if address not in function.instructions or depths.get(address, -1) >= depth:
                continue
            depths[address] = depth
            instruction = function.instructions[address]
            following, text = address + instruction.size, f"{instruction.mnemonic} {instruction.op_str}"
            if following in function.instructions and not _MAY_JUMP_OR_MOVE_SP.search(text):
                pending.append((following, depth))
                continue
            after = depth + _growth(instruction, function, elf)
            if after > _MORE_THAN_ANY_RAM:
                raise _unprovable(function, instruction, "grows the stack in a loop or past any RAM")
            frame.deepest = max(frame.deepest, after)
            if instruction.cc not in _ALWAYS:
                pending.append((following, depth))
            pending += [(successor, after) for successor in _successors(instruction, after, function, elf, frame)]

    follow(function.start, 0)
    # What is left is the cases of a switch, or an entry in the middle of a routine written in assembly.
    entry_depth = frame.computed_jump or 0
    for address, instruction in function.instructions.items():
        if address not in depths and not _is_padding(instruction):
            follow(address, entry_depth)
    return frame


def _successors(instruction: Any, depth: int, function: Function, elf: Elf, frame: Frame) -> list[int]:
    """Where this function continues. Calls that leave it are noted in `frame`."""

    def call(address: int) -> Function:
        callee = elf.function_at(address)
        frame.calls[callee] = max(depth, frame.calls.get(callee, 0))
        return callee

    following = instruction.address + instruction.size
    if instruction.id in _DIRECT:
        target = instruction.operands[-1].imm
        onward = [] if instruction.id == arm.ARM_INS_B else [following]
        if target in function.instructions and not (instruction.id == arm.ARM_INS_BL and target == function.start):
            return [target, *onward]
        if call(target).name.startswith("__gnu_thumb1_case"):
            frame.computed_jump = max(depth, frame.computed_jump or 0)
        return onward
    if instruction.id == arm.ARM_INS_BLX:
        frame.pointer_call = max(depth, frame.pointer_call or 0)
        return [following]
    if instruction.id in _TABLE_JUMPS or instruction.id == arm.ARM_INS_BX or _writes(instruction, arm.ARM_REG_PC):
        if not _is_return(instruction):
            frame.computed_jump = max(depth, frame.computed_jump or 0)
            if instruction.id not in _TABLE_JUMPS and depth <= 0:  # With no frame left, it may be a tail call.
                frame.pointer_call = max(depth, frame.pointer_call or 0)
        return []
    if following not in function.instructions and not _is_padding(instruction) and instruction.id != arm.ARM_INS_UDF:
        call(following)  # Assembly may run on into the next routine.
    return [following]


def _growth(instruction: Any, function: Function, elf: Elf) -> int:
    """How many bytes the instruction takes from the stack; negative if it gives them back."""
    operands = instruction.operands
    if instruction.id == arm.ARM_INS_PUSH:
        return 4 * len(operands)
    if instruction.id == arm.ARM_INS_POP:
        return -4 * len(operands)
    if instruction.id == arm.ARM_INS_MSR and instruction.op_str.startswith(("msp", "psp", "control")):
        raise _unprovable(function, instruction, "switches stacks")
    memory = next((operand.mem for operand in operands if operand.type == arm.ARM_OP_MEM), None)
    if memory and memory.base == arm.ARM_REG_SP and instruction.writeback:
        return -int(operands[-1].imm if operands[-1].type == arm.ARM_OP_IMM else memory.disp)
    # Capstone does not list SP as written by all of these. Floating point also enlarges the exception frame.
    if instruction.mnemonic.startswith(("v", "svc")) or "sp!" in instruction.op_str:
        raise _unprovable(function, instruction, "has an instruction whose use of the stack is not counted")
    if not _writes(instruction, arm.ARM_REG_SP):
        return 0
    sign = {"add": -1, "sub": 1}.get(instruction.mnemonic[:3])
    if sign and all(operand.reg == arm.ARM_REG_SP for operand in operands[:-1]):
        amount = operands[-1]
        if amount.type == arm.ARM_OP_IMM:
            return sign * int(amount.imm)
        if (constant := _constant(amount.reg, instruction.address, function, elf)) is not None:
            return sign * constant
    raise _unprovable(function, instruction, "moves the stack pointer by an amount that is not a constant")


def _constant(register: int, address: int, function: Function, elf: Elf) -> int | None:
    """The value given to `register` just before `address`. This is how Cortex-M0 code makes a large frame."""
    for earlier in reversed([each for each in function.instructions.values() if each.address < address]):
        if earlier.id in _DIRECT or _writes(earlier, arm.ARM_REG_PC):
            break
        if not _writes(earlier, register):
            continue
        source = earlier.operands[-1]
        if earlier.id == arm.ARM_INS_LDR and source.mem.base == arm.ARM_REG_PC:
            literal = ((earlier.address + 4) & ~3) + source.mem.disp
            return int.from_bytes(elf.read(literal, 4), "little", signed=True)
        if earlier.mnemonic == "movs" and source.type == arm.ARM_OP_IMM:
            return int(source.imm)
        if earlier.mnemonic == "lsls" and source.type == arm.ARM_OP_IMM:
            shifted = _constant(earlier.operands[-2].reg, earlier.address, function, elf)
            return None if shifted is None else shifted << source.imm
        break
    return None


def _writes(instruction: Any, register: int) -> bool:
    return register in instruction.regs_access()[1]


def _is_return(instruction: Any) -> bool:
    return instruction.id == arm.ARM_INS_POP or instruction.op_str in ("lr", "pc, lr", "pc, [sp], #4")


def _is_padding(instruction: Any) -> bool:
    return instruction.mnemonic.startswith("nop") or bytes(instruction.bytes) in (b"\0\0", b"\xc0\x46")


def _unprovable(function: Function, instruction: Any, reason: str) -> HushcountError:
    text = f"{instruction.mnemonic} {instruction.op_str}"
    return HushcountError(
        f"the stack cannot be proved to fit: {function.name} {reason} ({text}); give it a fixed frame and no floats"
    )
