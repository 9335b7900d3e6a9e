"""The device's C on this computer, called through cffi.

A wheel carries it as one library, and a checkout compiles that on first use. A study's tables are handed to it as data.

Headers are the one source of types and constants. So that cffi can read them, they keep constants in enums
and hold no inline functions.
"""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cffi

from hushcount.base import building, files, resources
from hushcount.base.csource import Table, Value


@dataclass(frozen=True)
class Library:
    """Loaded C: `lib` has the functions and constants of the headers, and `ffi` their types."""

    ffi: Any
    lib: Any

    def pointer(self, ctype: str, array: Any) -> Any:
        """A C view of a contiguous NumPy array or other buffer."""
        return self.ffi.from_buffer(f"{ctype}[]", array)

    def table(self, table: Table) -> Any:
        """A pointer to what `csource.definition` would define. It keeps the tables that it leads to alive.

        A number that does not fit its field raises OverflowError.
        """
        kept: list[Any] = []

        def made(table: Table) -> Any:
            assert table.value is not None
            kept.append(self.ffi.new(table.ctype + ("[]" if table.is_array else " *"), converted(table.value)))
            return kept[-1]

        def converted(value: Value) -> Any:
            if isinstance(value, int):
                return value
            if value is None:
                return self.ffi.NULL
            if isinstance(value, str):
                return getattr(self.lib, value)
            if isinstance(value, Table):
                return self.ffi.cast("void *", made(value))
            if isinstance(value, Mapping):
                return {field: converted(each) for field, each in value.items()}
            return [each if type(each) is int else converted(each) for each in value]

        return self.ffi.gc(made(table), lambda _: kept.clear())


def library(*headers: str, changed: Mapping[str, str] | None = None, level: int | None = None) -> Library:
    """What `headers` declare, in the quickest build that this processor runs, or in that of `building.LEVELS[level]`.

    `changed` adds or replaces source files, by name, which takes a compiler.
    """
    if changed:
        return load(_sources() | dict(changed), *headers)
    return _library(headers, best_level() if level is None else level)


@cache
def _library(headers: tuple[str, ...], level: int) -> Library:
    path = resources.LIBRARIES / building.file_name(level)
    if not resources.LIBRARIES.is_dir():
        path = _compiled(_sources(), building.LEVELS[level])
    return _opened(str(path), _sources(), headers)


@cache
def best_level() -> int:
    return int(library("processor.h", level=0).lib.processor_level())


@cache
def declared(*headers: str) -> Library:
    """Only the constants and types of the library's headers. Nothing is compiled, even in a checkout."""
    # cffi gives constants only through some open library.
    return _opened("kernel32" if sys.platform == "win32" else None, _sources(), headers)


def load(sources: Mapping[str, str], *headers: str) -> Library:
    """Compile the `.c` files among `sources` (file name to text), for where generated C is itself to be checked.

    Every runtime header can be included. The result is cached on disk.
    """
    sources = resources.sources(resources.RUNTIME, "*.h") | dict(sources)
    return _opened(str(_compiled(sources)), sources, headers)


@cache
def _sources() -> dict[str, str]:
    return building.library_sources(resources.FIRMWARE)


def _opened(path: str | None, sources: Mapping[str, str], headers: tuple[str, ...]) -> Library:
    ffi = _parse(_declarations(sources, headers))
    return Library(ffi, ffi.dlopen(path))


@cache
def _parse(declarations: str) -> Any:
    ffi = cffi.FFI()
    ffi.cdef(declarations)
    return ffi


def _declarations(sources: Mapping[str, str], headers: tuple[str, ...]) -> str:
    texts: dict[str, str] = {}

    def visit(name: str) -> None:
        if name not in texts:
            for included in re.findall(r'^#include "(.+)"', sources[name], re.M):
                visit(included)
            texts[name] = re.sub(r"^#ifdef __cplusplus\n.*\n#endif|^#.*", "", sources[name], flags=re.M)

    for header in headers:
        visit(header)
    return "\n".join(texts.values())


def _compiled(sources: Mapping[str, str], tuning: Sequence[str] = ()) -> Path:
    command = building.compiler()
    key = hashlib.sha256(json.dumps([command, tuning, building.PLATFORM, sources], sort_keys=True).encode()).hexdigest()
    path = resources.CACHE / "native" / building.file_name(key[:32])
    if not path.exists():
        with files.replacing(path) as draft:
            building.build(command, sources, draft, tuning)
    return path
