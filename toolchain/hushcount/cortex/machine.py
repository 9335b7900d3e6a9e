"""Calling one function of an ELF on an emulated core."""

import ctypes
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import unicorn
from unicorn import arm_const as arm
from unicorn.unicorn_py3.unicorn import uclib

from hushcount.base import building, native, resources
from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.boards import Board, Chip, FlashTiming
from hushcount.cortex.elf import Elf, ElfSection
from hushcount.cortex.timing import SYSTEMS, Block, Edges, EmulationError, Flash, Read, count_cycles, decode_block

_PAGE = 0x400
# The harness keeps clear of the chips' memory maps.
_RETURN, _INPUT, _OUTPUT, _STACK = 0x0FFF_0000, 0x6000_0000, 0x6020_0000, 0x6040_0000
_AREA = 0x10_0000
_PAINTED = 0x1_0000  # of each area
_STACK_TOP = _STACK + _AREA
_PAINT = b"\xa5"
_CALLEE_SAVED = [getattr(arm, f"UC_ARM_REG_R{number}") for number in range(4, 12)]
_MAX_TRACE = 10_000_000  # basic blocks
_IT_STATE = 0x0600_FC00  # in the status register
_MAX_BLOCKS = 500_000_000


@dataclass(frozen=True)
class Result:
    """What one call produced and what it cost."""

    output: bytes
    r0: int
    instructions: int
    cycles: int  # at zero wait states
    stack_bytes: int
    by_function: dict[str, int] = field(repr=False, compare=False)  # cycles, without those of its callees
    _board: Chip = field(repr=False, compare=False)
    _trace: Sequence[Block] = field(repr=False, compare=False)
    _reads: Sequence[Read] = field(repr=False, compare=False)
    _waits: int | None = field(repr=False, compare=False)  # if they were counted without a trace

    @cached_property
    def cycles_with_waits(self) -> int:
        """With the board's flash."""
        assert isinstance(self._board, Board), "a bare core has no flash to wait for"
        if self._waits is not None:
            return self.cycles + self._waits
        return self.cycles_with(SYSTEMS[self._board.flash.system](self._board))

    def cycles_with(self, flash: Flash) -> int:
        assert self._trace, "the machine was made without waits"
        return flash.cycles(self._trace, self._reads)


class Machine:
    """An ELF, from `link` or a whole firmware image, loaded into a board's core.

    No start-up code runs: `.data` and `.bss` are set from the ELF once and persist between calls. Access outside
    the ELF's pages and writes to flash fault, and so do instructions and misaligned access that the core lacks.
    Counting a board's `waits` for flash takes a trace of the whole call, which is far slower, unless it has a cache.
    """

    INPUT, OUTPUT = _INPUT, _OUTPUT  # where `call` puts its two buffers

    def __init__(self, elf: bytes | Path | Elf, board: Chip, *, waits: bool = True) -> None:
        if not board.core.emulated_as:
            raise EmulationError(f"there is no model of the {board.core.title}'s cycles")
        self.board = board
        image = elf if isinstance(elf, Elf) else Elf(elf if isinstance(elf, bytes) else elf.read_bytes())
        self.symbols = image.addresses
        self.flash_bytes = sum(len(each.content) for each in image.sections.values())  # with .data's initial values
        self.ram_bytes = sum(each.size for each in image.sections.values() if each.writable)  # without the stack
        self._functions = sorted(({0: "?"} | image.function_names).items())
        self._blocks: dict[tuple[int, int], Block] = {}
        self._trace: list[Block] = []
        self._flash_reads: list[Read] = []
        self._lowest_sp = _STACK_TOP
        self._core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self._core.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_{board.core.emulated_as}"))
        for base in (_RETURN, _INPUT, _OUTPUT, _STACK):
            self._core.mem_map(base, _PAGE if base == _RETURN else _AREA)
        self._load(image.sections.values())
        self._counter: _BlockCounter | None = None
        flash = board.flash if waits and isinstance(board, Board) else None
        if not flash or flash.cache_bytes:
            with suppress(HushcountError):  # With no C compiler for this computer, a trace gives the same counts.
                self._counter = _BlockCounter(self._core, flash, board.ram_start)
        if not self._counter:
            self._core.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block)
            if flash:
                unit = 4 if flash.cache_bytes else flash.line_bytes
                self._core.hook_add(unicorn.UC_HOOK_MEM_READ, self._on_flash_read, unit, 0, board.ram_start - 1)

    @property
    def traces(self) -> bool:
        return not self._counter

    def call(self, function: str, data: bytes = b"", out_size: int = 0, *, extra_args: Sequence[int] = ()) -> Result:
        """Run `function(in, out, *extra_args)`, with at most two extra arguments of one word each."""
        if function not in self.symbols:
            raise EmulationError(f"the ELF has no function {function!r}")
        if len(data) > _AREA or not 0 <= out_size <= _AREA or len(extra_args) > 2:
            raise ValueError(f"buffers hold {_AREA} bytes, and only r2 and r3 take extra arguments")
        core = self._core
        core.mem_write(_INPUT, data.ljust(_PAINTED, _PAINT))
        core.mem_write(_OUTPUT, _PAINT * max(out_size, _PAINTED))
        core.mem_write(_STACK_TOP - _PAINTED, _PAINT * _PAINTED)
        for number, value in enumerate([_INPUT, _OUTPUT, *extra_args]):
            core.reg_write(arm.UC_ARM_REG_R0 + number, value & 0xFFFF_FFFF)
        preserved = {register: 0xC0DE_0000 + register for register in _CALLEE_SAVED} | {arm.UC_ARM_REG_SP: _STACK_TOP}
        for register, value in preserved.items():
            core.reg_write(register, value)
        core.reg_write(arm.UC_ARM_REG_LR, _RETURN | 1)
        self._trace, self._flash_reads, self._lowest_sp = [], [], _STACK_TOP
        if self._counter:
            self._counter.reset()
        try:
            core.emu_start(self.symbols[function] | 1, _RETURN)
        except unicorn.UcError as error:
            raise EmulationError(f"{function} faulted near {core.reg_read(arm.UC_ARM_REG_PC):#x}: {error}") from error
        if core.reg_read(arm.UC_ARM_REG_PC) != _RETURN:
            raise EmulationError(f"{function} stopped without returning")
        if any(core.reg_read(register) != value for register, value in preserved.items()):
            raise EmulationError(f"{function} did not preserve r4-r11 and sp")

        # SP is sampled between blocks; the paint catches frames that live within one.
        painted = len(self.read(_STACK_TOP - _PAINTED, _PAINTED).lstrip(_PAINT))
        lowest_sp = self._counter.state.lowest_sp if self._counter else self._lowest_sp
        edges, by_function = self._edges(), Counter[str]()
        for address, cycles in count_cycles(edges, self.board.core).items():
            _, name = self._functions[bisect_right(self._functions, address, key=lambda entry: entry[0]) - 1]
            by_function[name] += cycles
        return Result(
            output=self.read(_OUTPUT, out_size),
            r0=core.reg_read(arm.UC_ARM_REG_R0),
            instructions=sum(count * len(block.steps) for (block, _), count in edges.items()),
            cycles=by_function.total(),
            stack_bytes=max(_STACK_TOP - lowest_sp, (painted + 3) & ~3),
            by_function=dict(by_function),
            _board=self.board,
            _trace=self._trace,
            _reads=self._flash_reads,
            _waits=self._counter.waits if self._counter else None,
        )

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._core.mem_read(address, size)) if size else b""

    def write(self, address: int, data: bytes) -> None:
        self._core.mem_write(address, data)

    def _load(self, sections: Collection[ElfSection]) -> None:
        pages: dict[int, int] = {}
        for section in (section for section in sections if section.size):
            access = unicorn.UC_PROT_ALL if section.writable else unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
            for page in range(section.start & -_PAGE, section.start + section.size, _PAGE):
                pages[page] = pages.get(page, 0) | access
        # Unicorn allows few regions, so each run of like pages is mapped at once.
        for start, access in pages.items():
            if pages.get(start - _PAGE) != access:
                end = start
                while pages.get(end) == access:
                    end += _PAGE
                self._core.mem_map(start, end - start, access)
        for section in (section for section in sections if section.content):
            self.write(section.start, section.content)

    def _edges(self) -> Edges:
        if not self._counter:
            return Counter(zip(self._trace, [*self._trace[1:], None], strict=True))

        def block(key: int) -> Block:
            return self._block(*divmod(key, 1 << 32))

        state = self._counter.state  # Its first edge comes from the caller.
        edges: Edges = {(block(edge.source), block(edge.target)): edge.count for edge in state.edges[1 : state.used]}
        return {**edges, (block(state.last), None): 1}

    def _block(self, address: int, size: int) -> Block:
        block = self._blocks.get((address, size))
        if block is None:
            block = self._blocks[address, size] = decode_block(self.read(address, size), address, self.board.core)
        return block

    def _on_block(self, core: unicorn.Uc, address: int, size: int, _: object) -> None:
        trace = self._trace
        if trace and trace[-1].moves_sp:
            self._lowest_sp = min(self._lowest_sp, core.reg_read(arm.UC_ARM_REG_SP))
        trace.append(self._block(address, size))
        if len(trace) > _MAX_TRACE:
            raise EmulationError(f"no return after {_MAX_TRACE} basic blocks")

    def _on_flash_read(self, core: unicorn.Uc, access: int, address: int, size: int, _: int, line_bytes: int) -> None:
        # To call this hook inside an IT block, Unicorn stores the block's state, and it never clears it again.
        # The instructions after the next branch would then run under those conditions.
        if (status := core.reg_read(arm.UC_ARM_REG_CPSR)) & _IT_STATE:
            core.reg_write(arm.UC_ARM_REG_CPSR, status & ~_IT_STATE)
        place, reader = len(self._trace) - 1, core.reg_read(arm.UC_ARM_REG_PC)
        self._flash_reads.append((place, reader, address // line_bytes))
        if address % line_bytes + size > line_bytes:
            self._flash_reads.append((place, reader, address // line_bytes + 1))


class _BlockCounter:
    """How often each basic block follows another. The hook is in C, as one in Python is too slow for a large model."""

    def __init__(self, core: unicorn.Uc, flash: FlashTiming | None, flash_end: int) -> None:
        built = resources.LIBRARIES / building.file_name("tally")  # A wheel has it, and a checkout compiles it.
        library = built if built.exists() else native.compiled(resources.sources(resources.HOST, "block_tally.*"))
        self._c = native.Library(library, C)
        self._flash = flash
        functions = {
            "read_register": uclib.uc_reg_read,
            "write_register": uclib.uc_reg_write,
            "stop": uclib.uc_emu_stop,
        }
        fields = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in functions.items()}
        fields |= {"sp_register": arm.UC_ARM_REG_SP, "status_register": arm.UC_ARM_REG_CPSR, "it_state": _IT_STATE}
        hooks = [(unicorn.UC_HOOK_BLOCK, "block_tally_count", 1, 0)]  # which means everywhere
        if flash:
            lines = flash.cache_bytes // flash.line_bytes
            fields |= {"flash_end": flash_end, "line_bytes": flash.line_bytes, "lines": lines}
            hooks.append((unicorn.UC_HOOK_MEM_READ, "block_tally_read", 0, flash_end - 1))
        self.state = C.new("block_tally", fields)
        for kind, name, *span in hooks:
            # Unicorn's binding would wrap the hook in Python, so this goes to the library that it loaded.
            hook, data = ctypes.c_void_p(self._c.address_of(name)), ctypes.byref(self.state)
            handle = ctypes.byref(ctypes.c_size_t())
            if status := uclib.uc_hook_add(core._uch, handle, kind, hook, data, *map(ctypes.c_uint64, span)):
                raise unicorn.UcError(status)

    @property
    def waits(self) -> int | None:
        flash, state = self._flash, self.state
        return state.misses * flash.miss_cycles + state.words_read * flash.wait_states if flash else None

    def reset(self) -> None:
        self._c.block_tally_reset(self.state, _MAX_BLOCKS)
