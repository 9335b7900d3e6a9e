"""Compiling and linking bare sources with the Arm GCC."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.boards import Chip

# The regions are longer than any board's, so that code too big for one can be measured.
_SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64M  RAM (rw) : ORIGIN = RAM_START, LENGTH = 16M }
SECTIONS {
  .text : { *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : { *(.data*) } > RAM AT > FLASH
  .bss (NOLOAD) : { *(.bss*) *(COMMON) } > RAM
}
"""
_FLAGS = ["-mthumb", "-std=c99", "-ffunction-sections", "-fdata-sections", "-nostartfiles", "--specs=nano.specs"]


class MissingCompiler(HushcountError):
    """The Arm GCC is not installed."""


def find_gcc() -> Path:
    found = shutil.which("arm-none-eabi-gcc")
    if not found:
        install = "sudo apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi"
        if sys.platform == "darwin":
            install = "brew install --cask gcc-arm-embedded"
        elif sys.platform == "win32":
            install = "winget install Arm.GnuArmEmbeddedToolchain"
        raise MissingCompiler(f"arm-none-eabi-gcc was not found; install it: {install}")
    return Path(found)


def link(sources: Mapping[str, str], board: Chip, roots: Sequence[str], flags: Sequence[str] = ("-Os",)) -> bytes:
    """An ELF of the functions `roots` and what they reach, with no start-up code.

    `sources` maps file names to text. Its `.c` and `.S` files are compiled, and may include any runtime header.
    """
    sources = resources.sources(resources.RUNTIME, "*.h") | dict(sources)
    command = [str(find_gcc()), f"-mcpu={board.core.name}", *_FLAGS, "-Tbare.ld"]
    command += [f"-Wl,--gc-sections,--entry={roots[0]}", *(f"-Wl,--require-defined={root}" for root in roots)]
    command += [*flags, *(name for name in sources if name.endswith((".c", ".S"))), "-o", "bare.elf"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (sources | {"bare.ld": _SCRIPT.replace("RAM_START", hex(board.ram_start))}).items():
            Path(folder, name).write_bytes(text.encode())
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise HushcountError(f"arm-none-eabi-gcc could not build the code:\n{result.stderr.strip()}")
        return Path(folder, "bare.elf").read_bytes()
