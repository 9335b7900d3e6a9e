"""What instructions cost by Arm's tables, and what waiting for flash adds. Both are models, not measurements.

The numbers that differ between cores are in boards/cores/, and come from these tables.

Cortex-M0 (DDI 0432C, table 3-1, checked against quotations of it), with the one-cycle multiplier
  data processing and MULS 1; load or store 2; LDM, STM, PUSH, POP 1+N; a taken branch or any other write
  to PC +2; an untaken branch 1; BL 4; MRS, MSR and barriers 4.

Cortex-M0+ (DDI 0484C, table 3-1)
  the same, but a taken branch or any other write to PC +1; BL, MRS, MSR and barriers 3.

Cortex-M3 (DDI 0337I, table 3-1 and section 3.3.2)
  data processing and MUL 1; MLA, MLS 2; LDM, STM, PUSH, POP 1+N; LDRD, STRD 3; load 2; store 1 with an
  immediate offset and 2 with a register offset; LDR PC 5; TBB, TBH 6.
  A single load or store directly after a single load costs 1, unless its address uses the loaded register.
  An address that uses the result of the data-processing instruction just before it costs 1 more.
  Where the manual gives a range, or is silent, we assume:
    branch refill 2 (1 to 3)   UMULL, SMULL 4 (3 to 5)   UMLAL, SMLAL 5 (4 to 7)   UDIV, SDIV 7 (2 to 12)
    IT costs 1; loads with write-back pipeline like any other; literal loads and unaligned accesses cost
    nothing extra; an instruction that an IT block skips costs as if it ran, unless it is a branch.

Cortex-M4 (DDI 0439, checked against TI's reprint of its load timings and LLVM's schedule for it)
  the M3, but every multiply and every DSP instruction 1. Floating point has no price here, and is refused.

Cortex-M33
  We have found no table from Arm, so it is priced as the M4.

Cortex-M7 and Cortex-M55
  They overlap instructions in ways that no table of ours follows, so their cycles are not counted.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import capstone
from capstone import arm_const as arm

from hushcount.base.errors import HushcountError
from hushcount.boards import Board, Core

_BRANCHES = {"b", "bl", "bx", "blx", "cbz", "cbnz", "tbb", "tbh"}

DISASSEMBLER = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
DISASSEMBLER.detail = True


class EmulationError(HushcountError):
    """The code faulted, ran too long, or broke the calling convention."""


@dataclass(frozen=True)
class _Instruction:
    kind: str  # data, load, store or other
    cycles: int  # in isolation, before any refill
    results: frozenset[int]
    address_registers: frozenset[int]
    jumps: bool
    conditional: bool
    moves_sp: bool


@dataclass(frozen=True, eq=False)
class Block:
    """Instructions that run one after another, priced once."""

    start: int
    end: int
    first: _Instruction
    last: _Instruction
    steps: tuple[tuple[int, int, int], ...]  # each instruction's address, the word in which it ends, and its cycles
    cycles: int
    moves_sp: bool


Edges = Mapping[tuple[Block, Block | None], int]  # how often a block was followed by another, or by the return
_DECODED: dict[tuple[Core, str, bytes], _Instruction] = {}


def lacks(core: Core, line: capstone.CsInsn) -> bool:
    """Whether the instruction is outside the core's instruction set."""
    name = line.insn_name()
    too_wide = line.size == 4 and not re.fullmatch("|".join(core.wide_instructions), name)
    return too_wide or bool(re.fullmatch("|".join(core.missing_instructions), name))


def decode_block(code: bytes, address: int, core: Core) -> Block:
    listing = list(DISASSEMBLER.disasm(code, address))
    if not listing or sum(line.size for line in listing) != len(code):
        raise EmulationError(f"cannot decode the instructions at {address:#x}")
    decoded = []
    for line in listing:  # Unrolled kernels repeat their instructions. The mnemonic has the condition of an IT block.
        if (key := (core, line.mnemonic, bytes(line.bytes))) not in _DECODED:
            _DECODED[key] = _decode(line, core)
        decoded.append(_DECODED[key])
    overlaps = [0, *(_overlap(*pair, core) for pair in pairwise(decoded))]
    cycles = [each.cycles + overlap for each, overlap in zip(decoded, overlaps, strict=True)]
    steps = [(line.address, (line.address + line.size - 1) // 4, n) for line, n in zip(listing, cycles, strict=True)]
    moves_sp = any(each.moves_sp for each in decoded)
    return Block(address, address + len(code), decoded[0], decoded[-1], tuple(steps), sum(cycles), moves_sp)


def count_cycles(edges: Edges, core: Core) -> Counter[int]:
    """A call's cycles, by the address of each block. Its return counts; the caller's BL does not."""
    cycles = Counter[int]()
    for (block, after), count in edges.items():
        cycles[block.start] += count * (block.cycles + edge_cycles(block, after, core))
    return cycles


def jumps(block: Block, following: Block) -> bool:
    return following.start != block.end or (block.last.jumps and not block.last.conditional)


def edge_cycles(block: Block, following: Block | None, core: Core) -> int:
    """What going on to the next block, or returning, adds."""
    if following is None or jumps(block, following):
        return core.refill_cycles
    if block.last.jumps:
        return 1 - block.last.cycles  # not taken
    return _overlap(block.last, following.first, core)  # the emulator split a block


def _decode(line: capstone.CsInsn, core: Core) -> _Instruction:
    name = line.insn_name()
    if lacks(core, line):
        raise EmulationError(f"{line.mnemonic} at {line.address:#x} is not a {core.title} instruction")
    registers = [operand.reg for operand in line.operands if operand.type == arm.ARM_OP_REG]
    memory = next((operand.mem for operand in line.operands if operand.type == arm.ARM_OP_MEM), None)
    written = results = set(line.regs_access()[1])
    address = {memory.base, memory.index} - {0} if memory else set()

    if name in core.cycles or name in _BRANCHES:
        arithmetic = name not in _BRANCHES and memory is None
        kind, cycles = "data" if arithmetic else "other", core.cycles.get(name, 1)
    elif name in ("push", "pop"):
        kind, cycles = "other", 1 + len(registers)
    elif name.startswith(("ldm", "stm")):
        kind, cycles, address = "other", len(registers), {registers[0]}  # the base and N more
    elif name.startswith("ldr"):
        results = {registers[0]}
        kind, cycles = ("other", 3) if arm.ARM_REG_PC in results else ("load", 2)
    elif name.startswith("str"):
        kind, cycles = "store", core.immediate_store_cycles if memory and not memory.index else 2
    else:
        kind, cycles = "data", 1
    return _Instruction(
        kind,
        cycles,
        frozenset(results),
        frozenset(address),
        jumps=name in _BRANCHES or arm.ARM_REG_PC in results,
        conditional=name in ("cbz", "cbnz") or line.cc not in (arm.ARM_CC_AL, arm.ARM_CC_INVALID),
        moves_sp=name in ("push", "pop") or arm.ARM_REG_SP in written,
    )


def _overlap(before: _Instruction, after: _Instruction, core: Core) -> int:
    """Cycles gained (negative) or lost by running `after` directly behind `before`."""
    if not core.pipelines_loads:
        return 0
    dependent = bool(before.results & after.address_registers)
    if before.kind == "load" and after.kind in ("load", "store") and not dependent:
        return 1 - after.cycles
    return int(before.kind == "data" and dependent)


Read = tuple[
    int, int, int
]  # the block's place in the trace, the instruction's address, and the line or word that it read


class Flash(ABC):
    """A model of a flash system and the core's fetching from it, for one call, which starts with empty buffers.

    The first two are those of NXP's manuals (UM10462 rev. 5.5, pp. 392 and 404; UM10360 rev. 3, p. 72).
    """

    _AHEAD: int  # words that the core asks for past the one that it runs

    def __init__(self, board: Board) -> None:
        self._board = board
        self._wait_states, self._line_words = board.flash.wait_states, board.flash.line_bytes // 4
        self._now = 0
        self._next_word = 0  # the first that the core has not asked for

    def cycles(self, trace: Sequence[Block], reads: Sequence[Read]) -> int:
        core, flash_end = self._board.core, self._board.ram_start
        upcoming = iter([*reads, (-1, 0, 0)])
        read_place, reader, line = next(upcoming)
        self._next_word = trace[0].start // 4
        for place, (block, following) in enumerate(zip(trace, [*trace[1:], None], strict=True)):
            in_flash = block.start < flash_end
            for address, last_word, cycles in block.steps:
                if in_flash and last_word + self._AHEAD >= self._next_word:
                    self._fetch(last_word + self._AHEAD)
                while reader == address and read_place == place:
                    self._read(line)
                    read_place, reader, line = next(upcoming)
                self._now += cycles
            self._now += edge_cycles(block, following, core)
            if following and jumps(block, following):
                self._next_word = following.start // 4
        assert read_place < 0, "the emulator gave a read to an instruction that did not run"
        return self._now

    @abstractmethod
    def _fetch(self, word: int) -> None:
        """Ask for code up to this word, and wait until the next instruction can run."""

    @abstractmethod
    def _read(self, line: int) -> None:
        """Wait for data."""


class LineBuffer(Flash):
    """It holds one line, and any other costs the wait states in full.

    The core fetches a word ahead, also past a taken branch. The manual does not say whether data displaces the line
    of code. By default it does, which is the slower case.
    """

    _AHEAD = 1

    def __init__(self, board: Board, *, shared: bool = True) -> None:
        super().__init__(board)
        self._held = [-1, -1]
        self._data_buffer = 0 if shared else 1

    def _fetch(self, word: int) -> None:
        while self._next_word <= word:
            self._load(0, self._next_word // self._line_words)
            self._next_word += 1

    def _read(self, line: int) -> None:
        self._load(self._data_buffer, line)

    def _load(self, buffer: int, line: int) -> None:
        if self._held[buffer] != line:
            self._held[buffer] = line
            self._now += self._wait_states


class Accelerator(Flash):
    """Code and data share some lines, of which the least recently used gives way.

    The flash does one access at a time. Fetching from a line starts a prefetch of the next into a latch, and any miss
    abandons it. The core keeps a queue of three words of code. The number of lines is assumed.
    """

    _AHEAD = 2
    _LINES = 8

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._lines: OrderedDict[int, int] = OrderedDict()  # and when each arrived, least recently used first
        self._latched, self._latched_at = -1, 0
        self._free_at = 0  # when the flash has done all that cannot be abandoned
        self._queue: deque[int] = deque(maxlen=1 + self._AHEAD)  # when each of the words last asked for arrives
        self._fetched_at = 0

    def _fetch(self, word: int) -> None:
        while self._next_word <= word:
            line = self._next_word // self._line_words
            self._fetched_at = self._use(line, self._now if self._now > self._fetched_at else self._fetched_at)
            self._queue.append(self._fetched_at)
            self._next_word += 1
            if line + 1 != self._latched and line + 1 not in self._lines:
                self._latched = line + 1
                self._latched_at = max(self._fetched_at + 1, self._free_at) + self._wait_states
        if self._queue[0] > self._now:
            self._now = self._queue[0]

    def _read(self, line: int) -> None:
        self._now = self._use(line, self._now)

    def _use(self, line: int, asked_at: int) -> int:
        """When the line can be read."""
        if line in self._lines:
            self._lines.move_to_end(line)
            return asked_at if asked_at >= self._free_at else max(asked_at, self._lines[line])
        missed_until = max(asked_at, self._free_at) + self._wait_states
        arrives = max(asked_at, min(self._latched_at, missed_until)) if line == self._latched else missed_until
        self._lines[line], self._free_at, self._latched = arrives, max(self._free_at, arrives + 1), -1
        if len(self._lines) > self._LINES:
            self._lines.popitem(last=False)
        return arrives


class Cache(Flash):
    """Code runs through a direct-mapped cache. Data is not cached, so each word of it waits. No wait overlaps any work.

    The waits are the maxima in Nordic's nRF52840 product specification. block_tally.c counts the same, far sooner.
    """

    _AHEAD = 0

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._held = [-1] * (board.flash.cache_bytes // board.flash.line_bytes)

    def _fetch(self, word: int) -> None:
        for line in range(self._next_word // self._line_words, word // self._line_words + 1):
            self._now += self._board.flash.miss_cycles * (self._held[line % len(self._held)] != line)
            self._held[line % len(self._held)] = line
        self._next_word = word + 1

    def _read(self, line: int) -> None:
        self._now += self._wait_states


SYSTEMS: dict[str, type[Flash]] = {"line buffer": LineBuffer, "accelerator": Accelerator, "cache": Cache}
