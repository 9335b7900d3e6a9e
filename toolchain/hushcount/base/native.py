"""The device's C on this computer, called through ctypes, which a browser's Python has too.

A wheel carries it as one library, with a description of its headers. A checkout makes both on first use. A study's
tables are handed to it as data.
"""

import array
import ctypes
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import starmap
from pathlib import Path
from typing import Any

from hushcount.base import building, files, resources
from hushcount.base.csource import Table

_NUMBERS: dict[str, Any] = {
    **{f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"int": ctypes.c_int, "size_t": ctypes.c_size_t, "_Bool": ctypes.c_bool, "*": ctypes.c_void_p, "void": None},
}


class Headers:
    """What the headers declare. Their constants are attributes."""

    def __init__(self, describe: Callable[[], dict[str, Any]]) -> None:
        self._describe = describe
        self._types = dict(_NUMBERS)

    @cached_property
    def described(self) -> dict[str, Any]:
        return self._describe()

    def __getattr__(self, name: str) -> int:
        if not name.isupper():
            raise AttributeError(name)
        return self.described["constants"][name]

    def name_of(self, enum: str, value: int) -> str:
        return self.described["enums"][enum].get(str(value), str(value))

    def type(self, name: str | list[Any]) -> Any:
        """A list is an array's item and length."""
        if isinstance(name, list):
            return self.type(name[0]) * name[1]
        if name not in self._types:
            fields = [(field, self.type(each)) for field, each in self.described["structs"][name]]
            self._types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        return self._types[name]

    def sizeof(self, name: str) -> int:
        return ctypes.sizeof(self.type(name))

    def unpack(self, name: str, content: bytes) -> Any:
        """Bytes that are missing count as zeros."""
        return self.type(name).from_buffer_copy(content.ljust(self.sizeof(name), b"\0"))

    def new(self, name: str, value: Any = (), functions: ctypes.CDLL | None = None) -> Any:
        """A struct from a mapping, or from its members in order, as in C. For a `Table` it is made as that would be.

        A pointer takes any contiguous buffer or a `Table`, and keeps it alive. A string names a constant or one of
        `functions`. A number that does not fit raises OverflowError.
        """
        kept: list[Any] = []

        def made(ctype: Any, value: Any) -> Any:
            if isinstance(value, str):
                is_pointer = ctype is ctypes.c_void_p
                return ctypes.cast(getattr(functions, value), ctype) if is_pointer else getattr(self, value)
            if isinstance(value, Table):
                assert value.value is not None
                item = self.type(value.ctype)
                value = made(item * len(value.value) if isinstance(value.value, list | tuple) else item, value.value)
            if ctype is ctypes.c_void_p:
                kept.append(value)
                return address(value)
            if issubclass(ctype, ctypes.Structure):
                fields = dict(ctype._fields_)
                given = value.items() if isinstance(value, Mapping) else zip(fields, value, strict=False)
                return ctype(**{field: made(fields[field], each) for field, each in given})
            if not issubclass(ctype, ctypes.Array):
                return array.array(ctype._type_.replace("?", "B"), [value])[0]  # ctypes would wrap it round.
            if isinstance(code := getattr(ctype._type_, "_type_", None), str) and code in array.typecodes:
                padding = [0] * (ctype._length_ - len(value))
                return ctype.from_buffer(array.array(code, [*value, *padding]))
            return ctype(*(made(ctype._type_, each) for each in value))

        is_array = name.endswith("[]")
        result = made(self.type([name[:-2], len(value)] if is_array else name), value)
        result.kept = kept
        return result


def address(value: Any) -> int | None:
    """Of a buffer, an array or a struct."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, bytes):
        return ctypes.cast(ctypes.c_char_p(value), ctypes.c_void_p).value
    if interface := getattr(value, "__array_interface__", None):  # NumPy's, which may be read-only
        assert interface["strides"] is None, "C takes only contiguous arrays"
        return interface["data"][0]
    return ctypes.addressof((ctypes.c_char * 0).from_buffer(value))


class Library:
    """Loaded C, whose functions are attributes. Those that no header describes take only pointers."""

    def __init__(self, path: Path, headers: Headers) -> None:
        self.functions, self._headers = ctypes.CDLL(str(path)), headers

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = self.functions[name]
        result, *taken = self._headers.described["functions"].get(name, ["int"])
        function.restype = self._headers.type(result)

        def call(*arguments: Any) -> Any:
            return function(*starmap(converted, zip(taken or ["*"] * len(arguments), arguments, strict=True)))

        def converted(ctype: str, value: Any) -> Any:
            if ctype == "*":
                return value if isinstance(value, bytes) else ctypes.c_void_p(address(value))
            return value if isinstance(value, ctypes.Structure) else self._headers.type(ctype)(value)

        setattr(self, name, call)
        return call

    def address_of(self, function: str) -> int | None:
        return ctypes.cast(self.functions[function], ctypes.c_void_p).value

    def table(self, table: Table) -> Any:
        """What `csource.definition` would define."""
        return self._headers.new(table.ctype + "[]" * table.is_array, table.value, self.functions)


def library(changed: Mapping[str, str] | None = None, level: int | None = None) -> Library:
    """The quickest build that this processor runs, or that of `building.LEVELS[level]`.

    `changed` adds or replaces source files, by name, which takes a compiler.
    """
    if changed:
        sources = _sources() | dict(changed)
        return Library(compiled(sources), Headers(lambda: _described(sources)))
    return _library(best_level() if level is None else level)


@cache
def best_level() -> int:
    return _library(0).processor_level()


@cache
def _library(level: int) -> Library:
    if resources.LIBRARIES.is_dir():
        return Library(resources.LIBRARIES / building.file_name(level), C)
    return Library(compiled(_sources(), building.LEVELS[level]), C)


def load(sources: Mapping[str, str]) -> Library:
    """Compile the `.c` files among `sources` (file name to text), for where generated C is itself to be checked."""
    return Library(compiled(resources.sources(resources.RUNTIME, "*.h") | dict(sources)), C)


def compiled(sources: Mapping[str, str], tuning: Sequence[str] = ()) -> Path:
    command = building.compiler()
    path = _cached([command, tuning, building.PLATFORM, sources], building.file_name("{}"))
    if not path.exists():
        with files.replacing(path) as draft:
            building.build(command, sources, draft, tuning)
    return path


@cache
def _sources() -> dict[str, str]:
    return building.library_sources(resources.FIRMWARE)


def _described(sources: Mapping[str, str]) -> dict[str, Any]:
    path = _cached([Path(building.__file__).read_text("utf-8"), sources], "{}.json")
    if not path.exists():
        files.write(path, building.describe(sources))
    return json.loads(path.read_bytes())


def _cached(inputs: object, pattern: str) -> Path:
    key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    return resources.CACHE / "native" / pattern.format(key[:32])


_BUNDLED = resources.LIBRARIES / "headers.json"
C = Headers(lambda: json.loads(_BUNDLED.read_bytes()) if _BUNDLED.exists() else _described(_sources()))
