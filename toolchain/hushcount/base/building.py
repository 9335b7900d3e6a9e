"""Compiling C into a library for a computer, and describing its headers. A wheel's build runs this too.

Headers are the one source of types and constants. So that cffi can read them, they keep constants in enums and hold
no inline functions.
"""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hushcount.base.errors import HushcountError

PLATFORM = sysconfig.get_platform()
FLAGS = ["-std=c99", "-O3", "-ffp-contract=off"]
_AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
_VNNI = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"]
# x86-64 has all these builds, of which processor.c picks one. Other processors have the first.
LEVELS = [[], _AVX2, _VNNI, [*_VNNI, "-mavx512vpopcntdq"]]
_NOT_DESCRIBED = ("hc_mlp", "board.h", "frame.h", "image.h")  # Only a board uses these, unless another includes them.


def library_sources(firmware: Path) -> dict[str, str]:
    """By file name: the runtime, the donor's commands, and the loops that run only on a computer."""
    paths = [*firmware.glob("runtime/*/*.[ch]"), *firmware.glob("host/*.[ch]"), *firmware.glob("app/*.h")]
    # The kernels run only on a board, and the emulator's hook is a library of its own.
    paths = [each for each in paths if each.suffix == ".h" or not (each.match("kernels/*") or each.match("block_*"))]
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
    # Linked without the tuning, for each of which Zig would build its own C library.
    library.write_bytes(_linked([*command, *tuning], [*command, "-shared"], sources, f"host{library.suffix}"))


def webassembly(sources: Mapping[str, str]) -> bytes:
    """A side module for Pyodide, which lends it the C library. WASI's headers declare the same functions."""
    if not importlib.util.find_spec("ziglang"):
        raise HushcountError("building the page needs Zig; in hushcount's source, run `pip install '.[page]'`")
    zig = [sys.executable, "-m", "ziglang"]
    target = ["-target", "wasm32-wasi", "-mcpu=mvp+mutable_globals", "-D__thread="]  # A page has one thread.
    compiling = [*zig, "cc", *target, *FLAGS, "-fPIC", "-fvisibility=default", "-g0"]
    linking = [*zig, "wasm-ld", "--shared", "--experimental-pic", "-Bsymbolic", "--export-dynamic", "--strip-debug"]
    return _linked(compiling, [*linking, "--unresolved-symbols=import-dynamic"], sources, "host.wasm")


def _linked(compiling: Sequence[str], linking: Sequence[str], sources: Mapping[str, str], name: str) -> bytes:
    """Compile each `.c` file among `sources` that no other includes."""
    from concurrent.futures import ThreadPoolExecutor

    included = set(re.findall(r'^#include "(.+\.c)"', "\n".join(sources.values()), re.M))
    units = [name for name in sources if name.endswith(".c") and name not in included]
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str) -> None:
            result = subprocess.run(command, cwd=folder, capture_output=True)
            if result.returncode:
                complaint = result.stderr.decode(errors="replace").strip()
                raise HushcountError(f"the runtime could not be compiled:\n{complaint}")

        for source, text in sources.items():
            Path(folder, source).write_bytes(text.encode())
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda unit: run(*compiling, "-c", unit, "-o", f"{unit}.o"), units))
        run(*linking, *(f"{unit}.o" for unit in units), "-o", name)
        return Path(folder, name).read_bytes()


def declarations(sources: Mapping[str, str], headers: Sequence[str]) -> str:
    """Those headers and what they include, as cffi takes them."""
    texts: dict[str, str] = {}

    def visit(name: str) -> None:
        if name not in texts:
            for included in re.findall(r'^#include "(.+)"', sources[name], re.M):
                visit(included)
            texts[name] = re.sub(r"^#ifdef __cplusplus\n.*\n#endif|^#.*|(?s:/\*.*?\*/)", "", sources[name], flags=re.M)

    for header in headers:
        visit(header)
    return "\n".join(texts.values())


def describe(sources: Mapping[str, str]) -> str:
    """The constants, enums, structs and functions of the library's headers, as JSON. Every pointer is a `*`."""
    import cffi

    headers = [name for name, text in sources.items() if name.endswith(".h") and "inline" not in text]
    text, ffi = declarations(sources, [name for name in headers if not name.startswith(_NOT_DESCRIBED)]), cffi.FFI()
    # cffi gives a function's type only from a library that it can load, so each becomes a type of pointer.
    ffi.cdef(re.sub(r"^(?!typedef)(\w[\w *]*?)(\w+)(\([^;{]*\));", r"typedef \1(*\2)\3;", text, flags=re.M))

    def plain(ctype: Any) -> Any:
        if ctype.kind == "array":
            return [plain(ctype.item), ctype.length]
        return {"pointer": "*", "function": "*", "enum": "int"}.get(ctype.kind, ctype.cname.removeprefix("struct "))

    names = [name for name in ffi.list_types()[0] if not re.search(rf"^typedef [^;(]*\b{name}\(", text, re.M)]
    types: dict[str, Any] = {name: ffi.typeof(name) for name in names}
    by_kind = {kind: {n: t for n, t in types.items() if t.kind == kind} for kind in ("enum", "struct", "function")}
    opened: Any = ffi.dlopen("kernel32" if sys.platform == "win32" else None)  # Constants come from any library.
    return json.dumps(
        {
            "constants": {name: getattr(opened, name) for name in dir(opened) if name.isupper()},
            "enums": {name: each.elements for name, each in by_kind["enum"].items()},
            "structs": {n: [(name, plain(f.type)) for name, f in t.fields] for n, t in by_kind["struct"].items()},
            "functions": {name: list(map(plain, (t.result, *t.args))) for name, t in by_kind["function"].items()},
        }
    )
