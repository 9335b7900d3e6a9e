"""Building an image, and refusing one that would not fit or boot."""

from __future__ import annotations

import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.boards import Board
from hushcount.core.device import TooBig
from hushcount.cortex.elf import Elf
from hushcount.cortex.stack import worst_stack
from hushcount.device.codegen.program import Kernel, Program
from hushcount.device.image import checks
from hushcount.device.image.project import Project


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
        checks.check_vectors(content, board)
        checks.check_boot_words(content, board)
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
        checks.check_instructions(elf, board)
        if elf.flash_bytes > board.flash_bytes:
            raise _too_big(board, "flash", elf.flash_bytes, board.flash_bytes, elf.largest(range(board.ram_start)))
        variables = elf.extent("stack_limit").start - board.ram_start
        stack = worst_stack(elf, board)
        needed = variables + stack.size + board.rom.ram_bytes
        if needed > board.ram_bytes:
            users = [
                (f"the stack through {' > '.join(stack.path)}", stack.size),
                *elf.largest(range(board.ram_start, 2**32)),
            ]
            raise _too_big(board, "RAM", needed, board.ram_bytes, users)
        if not copied.exists() or copied.stat().st_size != elf.flash_bytes:
            raise HushcountError(f"arm-none-eabi-objcopy did not make a binary of {elf.flash_bytes:,} bytes")
        checks.check_boot_words(copied.read_bytes(), board)
        files.write(elf_path, linked.read_bytes())
        files.write(binary, copied.read_bytes())
    return {"flash_bytes": elf.flash_bytes, "ram_bytes": variables, "stack_bytes": stack.size}


def _too_big(board: Board, memory: str, needed: int, available: int, users: list[tuple[str, int]]) -> HushcountError:
    largest = ", ".join(f"{name} {size:,}" for name, size in users[:5])
    return TooBig(
        f"the image needs {needed:,} bytes of {memory} and the {board.name} has {available:,} (largest: {largest}); "
        "use a smaller model, fewer measures or a larger board"
    )
