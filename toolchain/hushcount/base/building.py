"""Compiling C into a library for a computer. A wheel's build runs this too, so it needs only the standard library."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hushcount.base.errors import HushcountError

PLATFORM = sysconfig.get_platform()
FLAGS = ["-std=c99", "-O3", "-ffp-contract=off"]
_AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
_VNNI = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"]
# x86-64 has all these builds, of which processor.c picks one. Other processors have the first.
LEVELS = [[], _AVX2, _VNNI, [*_VNNI, "-mavx512vpopcntdq"]]


def library_sources(firmware: Path) -> dict[str, str]:
    """By file name: the runtime, the donor's commands, and the loops that run only on a computer."""
    paths = [*firmware.glob("runtime/*/*.[ch]"), *firmware.glob("host/*.[ch]"), *firmware.glob("app/*.h")]
    paths = [path for path in paths if path.parent.name != "kernels" or path.suffix == ".h"]
    return {path.name: path.read_text("utf-8") for path in sorted([*paths, firmware / "app" / "donor.c"])}


def file_name(stem: object, platform: str = PLATFORM) -> str:
    return f"host-{stem}.{'dll' if platform.startswith('win') else 'so'}"


def own_compiler() -> list[str] | None:
    """Windows' compilers are passed over: one lacks C99's arrays, and the other misaligns vectors on the stack."""
    command = shlex.split(os.environ.get("CC", "cc"))
    if sys.platform == "win32" or not command or not shutil.which(command[0]):
        return None
    # Without Apple's tools, a Mac's `cc` only offers to install them.
    if sys.platform == "darwin" and subprocess.run(["/usr/bin/xcode-select", "-p"], capture_output=True).returncode:
        return None if command == ["cc"] else command
    return command


def compiler(target: str | None = None, platform: str = PLATFORM) -> list[str]:
    """The start of a command for this computer, or for one of Zig's targets on that platform."""
    command = None if target else own_compiler()
    if command is None:
        if not importlib.util.find_spec("ziglang"):
            raise HushcountError("this needs a C compiler, and none was found; install one: pip install ziglang")
        command = [sys.executable, "-m", "ziglang", "cc", "-target", target or "native", "-mcpu=baseline", "-s"]
    if platform.startswith("win"):
        return [*command, *FLAGS]
    return [*command, *FLAGS, "-fPIC", *["-fno-semantic-interposition", "-Wl,-Bsymbolic"] * ("linux" in platform)]


def build(command: Sequence[str], sources: Mapping[str, str], library: Path, tuning: Sequence[str] = ()) -> None:
    """Compile each `.c` file among `sources` that no other includes."""
    included = set(re.findall(r'^#include "(.+\.c)"', "\n".join(sources.values()), re.M))
    units = [name for name in sources if name.endswith(".c") and name not in included]
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str) -> None:
            result = subprocess.run([*command, *arguments], cwd=folder, capture_output=True)
            if result.returncode:
                complaint = result.stderr.decode(errors="replace").strip()
                raise HushcountError(f"the runtime could not be compiled:\n{complaint}")

        for name, text in sources.items():
            Path(folder, name).write_bytes(text.encode())
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda unit: run(*tuning, "-c", unit, "-o", f"{unit}.o"), units))
        # Linked without the tuning, for each of which Zig would build its own C library.
        run("-shared", *(f"{unit}.o" for unit in units), "-o", made := f"host{library.suffix}")
        shutil.copyfile(Path(folder, made), library)
