"""Firmware images: a program and the serial firmware, built by PlatformIO, and checked to fit and boot."""

from __future__ import annotations

import hashlib
import json
import os
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hushcount.base import files, resources
from hushcount.base.csource import Value, constant
from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.boards import Board, Chip
from hushcount.core.device import TooBig
from hushcount.cortex import find_gcc
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import worst_stack
from hushcount.cortex.timing import lacks
from hushcount.device.codegen.program import Kernel, Program

# Without these PlatformIO sends telemetry and looks for upgrades.
_OFFLINE = {"PLATFORMIO_SETTING_ENABLE_TELEMETRY": "false", "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true"}


@dataclass(frozen=True)
class Binary:
    """Any firmware for a board."""

    board: Board
    bin: Path
    build_id: str
    study_name: int  # as in a Program; 0 if it has no study that we know of

    @staticmethod
    def read(path: Path, board: Board) -> Binary:
        if path.stat().st_size > board.flash_bytes:
            raise HushcountError(f"{path} is larger than the {board.flash_bytes:,} bytes that the {board.name} has")
        content = path.read_bytes()
        check_vectors(content, board)
        check_boot_words(content, board)
        return Binary(board, path, hashlib.sha256(content).hexdigest()[:16], 0)


@dataclass(frozen=True)
class Image(Binary):
    """The serial firmware with a program."""

    kernels: tuple[Kernel, ...]  # in the order of the image's table
    elf: Path
    flash_bytes: int
    ram_bytes: int  # variables, without the stack
    stack_bytes: int  # the proven worst case


def build_image(program: Program, board: Board, folder: Path) -> Image:
    """Write BOARD.bin and BOARD.elf into `folder`, unless they are there already and nothing has changed."""
    project = Project.of(program, board)
    binary, elf, record = (folder.absolute() / f"{board.name}{suffix}" for suffix in (".bin", ".elf", ".sizes"))
    with files.locked(folder):
        lines = record.read_text("ascii", "replace").splitlines() if record.exists() else []
        if lines[:1] == [_fingerprint(project, binary, elf)]:
            sizes = json.loads(lines[1])
        else:
            sizes = _build(project, binary, elf)
            files.write(record, f"{_fingerprint(project, binary, elf)}\n{json.dumps(sizes)}\n")
    return Image(board, binary, project.build_id, program.study_name, program.kernels, elf, **sizes)


def _fingerprint(project: Project, *outputs: Path) -> str:
    content = b"".join(path.read_bytes() for path in outputs if path.exists())
    return f"{project.build_id} {hashlib.sha256(content).hexdigest()}"


def _build(project: Project, binary: Path, elf_path: Path) -> dict[str, int]:
    board = project.board
    # SCons gives $, # and quotes in a path meanings of their own, so the user's folder is kept away from it.
    with tempfile.TemporaryDirectory(prefix="hushcount-") as scratch:
        linked, copied = project.link(Path(scratch))
        elf = Elf(linked.read_bytes())
        check_instructions(elf, board)
        if elf.flash_bytes > board.flash_bytes:
            raise _too_big(board, "flash", elf.flash_bytes, board.flash_bytes, elf.largest(range(board.ram_start)))
        variables = elf.extent("stack_limit").start - board.ram_start
        stack = worst_stack(elf, board)
        needed = variables + stack.size + board.rom.ram_bytes
        if needed > board.ram_bytes:
            deepest = f"the stack through {' > '.join(stack.path)}", stack.size
            users = [deepest, *elf.largest(range(board.ram_start, 2**32))]
            raise _too_big(board, "RAM", needed, board.ram_bytes, users)
        if not copied.exists() or copied.stat().st_size != elf.flash_bytes:
            raise HushcountError(f"arm-none-eabi-objcopy did not make a binary of {elf.flash_bytes:,} bytes")
        check_boot_words(copied.read_bytes(), board)
        files.write(elf_path, linked.read_bytes())
        files.write(binary, copied.read_bytes())
    return {"flash_bytes": elf.flash_bytes, "ram_bytes": variables, "stack_bytes": stack.size}


def _too_big(board: Board, memory: str, needed: int, available: int, users: list[tuple[str, int]]) -> HushcountError:
    largest = ", ".join(f"{name} {size:,}" for name, size in users[:5])
    return TooBig(
        f"the image needs {needed:,} bytes of {memory} and the {board.name} has {available:,} (largest: {largest}); "
        "use a smaller model, fewer measures or a larger board"
    )


def check_vectors(binary: bytes, board: Board) -> None:
    """This and the next two are what a real chip demands of an image, and Renode would not notice."""
    stack, reset = struct.unpack_from("<2I", binary) if len(binary) >= 64 else (0, 0)
    if not (board.ram_start < stack <= board.ram_start + board.ram_bytes and reset % 2 and reset < len(binary)):
        raise HushcountError(
            f"the file does not begin with vectors for the {board.name}; link it for that board at address 0, "
            "and make it with `objcopy -O binary`"
        )


def check_boot_words(binary: bytes, board: Board) -> None:
    count, word = board.rom.summed_vectors, board.rom.protection_word
    if sum(struct.unpack_from(f"<{count}I", binary)) % 2**32:
        raise HushcountError(f"the first {count} vectors do not sum to zero, so the boot ROM would not start it")
    if word is not None and binary[word : word + 4] != b"\xff" * 4:
        raise HushcountError("the image's code read protection word is not blank, which could lock the chip for good")


def check_instructions(elf: Elf, board: Chip) -> None:
    for function in elf.functions:
        for instruction in function.instructions.values():
            if lacks(board.core, instruction):
                raise HushcountError(
                    f"{function.name} uses {instruction.mnemonic}, which a {board.core.title} lacks; "
                    f"generate the code for {board.name}"
                )


@dataclass(frozen=True)
class Project:
    """The PlatformIO project for one program on one board."""

    board: Board
    files: dict[str, str]  # relative path to text, laid out as in the repository
    build_id: str  # a hash of those files and the compiler's version

    @classmethod
    def of(cls, program: Program, board: Board) -> Project:
        files = _board_files(board) | _firmware_files(program) | {"platformio.ini": _settings(program, board)}
        files["firmware/app/image.c"] = _kernel_table(program.kernels)
        content = json.dumps([board.name, compiler_version(), files], sort_keys=True)
        build_id = hashlib.sha256(content.encode()).digest()[:8]
        identity: Value = {"build_id": list(build_id), "board": f'"{board.name}"'}
        files["firmware/app/image.c"] += constant("image_name", "image_identity", identity, static=False)
        return cls(board, files, build_id.hex())

    def link(self, folder: Path) -> tuple[Path, Path]:
        """Build in the empty `folder`. Returns the ELF, and the binary, which is missing if it would be too big."""
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
        # The user's own PlatformIO settings would change the image without changing its build id.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PLATFORMIO_")}
        command = [sys.executable, "-m", "platformio", "run", "--silent", "--environment", self.board.name]
        result = subprocess.run(command, cwd=folder, env=environment | _OFFLINE, capture_output=True, text=True)
        elf = folder / ".pio" / "build" / self.board.name / "firmware.elf"
        if not elf.exists():
            output = (result.stdout + result.stderr).strip()
            raise HushcountError(f"PlatformIO could not build the {self.board.name} image:\n{output[-4000:]}")
        return elf, elf.with_suffix(".bin")


@cache
def compiler_version() -> str:
    return subprocess.run([find_gcc(), "--version"], capture_output=True, text=True).stdout.partition("\n")[0]


def _board_files(board: Board) -> dict[str, str]:
    """Only its own, so that a change to another board leaves its build id alone."""
    patterns = [f"{board.name}.json", "platformio.ini", "platform/*.json", "platform/builder/*.py", "scons/*.*"]
    patterns += ["cortex/*.[ch]"]
    patterns += [f"{board.family}/{name}" for name in ("*.[ch]", "*.ld", f"{board.chip}/*.[ch]")]
    paths = [path for pattern in patterns for path in resources.BOARDS.glob(pattern)]
    return {f"boards/{path.relative_to(resources.BOARDS)}": path.read_text("utf-8") for path in paths}


def _firmware_files(program: Program) -> dict[str, str]:
    app = resources.sources(resources.APP, "*.[ch]")
    donor = {name: app.pop(name) for name in list(app) if name.startswith("donor.")}
    runtime = resources.sources(resources.RUNTIME, "hc_crc.[ch]", "hc_status.h", "hc_storage.h")
    runtime |= (donor if program.has_study else {}) | dict(program.files)
    parts = {"app": app, "runtime": runtime}
    return {f"firmware/{part}/{name}": text for part, files in parts.items() for name, text in files.items()}


def _settings(program: Program, board: Board) -> str:
    request = max([C.MAX_REQUEST, *(C.RUN_REQUEST_HEAD + kernel.in_size for kernel in program.kernels)])
    reply = max([C.MAX_REPLY, *(C.RUN_REPLY_HEAD + kernel.out_size for kernel in program.kernels)])
    flags = f"-DREQUEST_ROOM={request + -request % 4} -DREPLY_ROOM={reply + -reply % 4}"
    return (
        "[platformio]\nextra_configs = boards/platformio.ini\n"
        "[sources]\nruntime = +<runtime/>\n"
        f"[env:{board.name}]\nboard = {board.name}\nbuild_flags = {flags}{' -DHAS_STUDY' * program.has_study}\n"
    )


def _kernel_table(kernels: tuple[Kernel, ...]) -> str:
    declarations = "".join(f"void {kernel.symbol}(const uint8_t *in, uint8_t *out);\n" for kernel in kernels)
    rows: list[Value] = [(kernel.symbol, kernel.in_size, kernel.out_size) for kernel in kernels]
    return (
        f'#include "image.h"\n{declarations}'
        + constant("uint32_t", "image_kernel_count", len(kernels), static=False)
        + constant("image_kernel", "image_kernels", rows or [(0, 0, 0)], static=False)
    )
