"""The one reader of ELF files: sections, symbols, functions and their instructions, and whose addresses are taken."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_ARM
from elftools.elf.relocation import RelocationSection

from hushcount.base.errors import HushcountError
from hushcount.cortex.timing import DISASSEMBLER, EmulationError

_WIDE_NOP = bytes.fromhex("aff30080")
_BRANCH_RELOCATIONS = {
    ENUM_RELOC_TYPE_ARM[f"R_ARM_THM_{kind}"] for kind in ("CALL", "JUMP24", "JUMP19", "JUMP11", "JUMP8")
}


@dataclass(frozen=True, eq=False)
class Function:
    name: str  # without the suffix that GCC gives to its copies
    start: int
    instructions: dict[int, Any]  # capstone's, by address


@dataclass(frozen=True)
class ElfSection:
    start: int
    size: int
    writable: bool
    content: bytes  # empty if it starts as zeros


class Elf:
    def __init__(self, content: bytes) -> None:
        try:
            self._file = ELFFile(io.BytesIO(content))
            self._symbols = [each for table in self._file.iter_sections("SHT_SYMTAB") for each in table.iter_symbols()]
            self.sections = {  # those that are loaded, by their number
                index: ElfSection(
                    each["sh_addr"],
                    each["sh_size"],
                    writable=bool(each["sh_flags"] & SH_FLAGS.SHF_WRITE),
                    content=b"" if each["sh_type"] == "SHT_NOBITS" else each.data(),
                )
                for index, each in enumerate(self._file.iter_sections())
                if each["sh_flags"] & SH_FLAGS.SHF_ALLOC
            }
        except ELFError as error:
            raise EmulationError(f"this is not a readable ELF file: {error}") from error
        self.addresses: dict[str, int] = {symbol.name: symbol["st_value"] for symbol in self._symbols if symbol.name}

    @property
    def flash_bytes(self) -> int:
        segments = [segment for segment in self._file.iter_segments("PT_LOAD") if segment["p_filesz"]]
        return max(segment["p_paddr"] + segment["p_filesz"] for segment in segments)

    def extent(self, name: str) -> range:
        """The addresses of a symbol; empty if it was optimised away."""
        for symbol in self._symbols:
            if symbol.name.partition(".")[0] == name and symbol["st_info"]["type"] != "STT_FILE":
                return range(symbol["st_value"], symbol["st_value"] + symbol["st_size"])
        return range(0)

    def largest(self, within: range) -> list[tuple[str, int]]:
        """The names and sizes of the symbols at those addresses, biggest first."""
        placed = [s for s in self._symbols if s["st_size"] and s["st_value"] in within]
        return sorted(((s.name, s["st_size"]) for s in placed), key=lambda entry: -entry[1])

    def read(self, address: int, size: int) -> bytes:
        for section in self.sections.values():
            if 0 <= (offset := address - section.start) < section.size:
                return section.content[offset : offset + size]
        return b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def function_at(self, address: int) -> Function:
        address &= ~1
        function = self.functions[bisect_right(self.functions, address, key=lambda function: function.start) - 1]
        if address not in function.instructions:
            raise HushcountError(f"the image jumps to {address:#x}, where there is no function")
        return function

    def pointers(self) -> list[tuple[int, Function]]:
        """Each place that holds the address of a function, other than a direct call or a vector."""
        found = []
        for section in self._file.iter_sections():
            if isinstance(section, RelocationSection) and section["sh_info"] in self.sections:
                for relocation in section.iter_relocations():
                    symbol = self._symbols[relocation["r_info_sym"]]
                    if symbol["st_info"]["type"] == "STT_FUNC" and relocation["r_info_type"] not in _BRANCH_RELOCATIONS:
                        found.append((relocation["r_offset"], self.function_at(symbol["st_value"])))
        return found

    @cached_property
    def function_names(self) -> dict[int, str]:
        """By the address at which each starts."""
        placed = [symbol for symbol in self._symbols if symbol["st_shndx"] in self.sections]
        return {s["st_value"] & ~1: s.name.partition(".")[0] for s in placed if s["st_info"]["type"] == "STT_FUNC"}

    @cached_property
    def functions(self) -> list[Function]:
        placed = [symbol for symbol in self._symbols if symbol["st_shndx"] in self.sections]
        names = self.function_names
        functions = [Function(names[start], start, {}) for start in sorted(names)]

        # The assembler marks where Thumb code ($t) and data ($d) begin.
        is_code = {section.start + section.size: False for section in self.sections.values()}
        is_code |= {symbol["st_value"]: False for symbol in placed if symbol.name.startswith("$d")}
        is_code |= {symbol["st_value"] & ~1: True for symbol in placed if symbol.name.startswith("$t")}
        is_code |= dict.fromkeys(names, True)

        for start, end in pairwise(sorted(is_code)):
            if is_code[start]:
                owner = functions[bisect_right(functions, start, key=lambda function: function.start) - 1]
                for instruction in _disassembled(self.read(start, end - start), start):
                    owner.instructions[instruction.address] = instruction
        return functions


def _disassembled(code: bytes, address: int) -> Iterator[Any]:
    """Capstone lacks Armv8.1-M's loops and selections. They neither call nor move the stack, so they pass as NOPs."""
    done = 0
    while done < len(code):
        for instruction in list(DISASSEMBLER.disasm(code[done:], address + done)) or DISASSEMBLER.disasm(
            _WIDE_NOP, address + done
        ):
            done += instruction.size
            yield instruction
