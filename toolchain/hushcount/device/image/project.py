"""The PlatformIO project for one program on one board."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hushcount.base import resources
from hushcount.base.csource import Value, constant
from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.boards import Board
from hushcount.cortex import find_gcc
from hushcount.device.codegen.program import Kernel, Program

# Without these PlatformIO sends telemetry and looks for upgrades.
_OFFLINE = {"PLATFORMIO_SETTING_ENABLE_TELEMETRY": "false", "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true"}


@dataclass(frozen=True)
class Project:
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
    return {
        f"firmware/{part}/{name}": text
        for part, files in (("app", app), ("runtime", runtime))
        for name, text in files.items()
    }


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
