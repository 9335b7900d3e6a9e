"""Python values as C initialisers and constants. Every generated table is written here; Jinja is for whole files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

# A string is a C expression and is written as it is, so it must never be a user's text.
Value: TypeAlias = "int | str | Sequence[Value] | Mapping[str, Value] | Table | None"

_WIDTH = 116
_INDENT = "    "
_FULL_LINE = re.compile(rf"\S(?:.{{0,{_WIDTH - 2}}}|.*?),(?=\t|$)", re.M)  # of items that are separated by tabs


@dataclass(frozen=True)
class Table:
    """A constant that others point to. `definition` writes it as C, and `native.Library.table` makes it in memory.

    A string in it is the name of a function or of an enum's constant.
    """

    ctype: str
    name: str
    value: Value  # None if another C file defines it

    @property
    def is_array(self) -> bool:
        return isinstance(self.value, list | tuple)


def definition(table: Table, *, static: bool = True) -> str:
    """C for a table, after those that it points to."""
    if table.value is None:
        return f"extern const {table.ctype} {table.name};\n"
    return "".join(map(definition, _tables_in(table.value))) + constant(
        table.ctype, table.name, table.value, static=static
    )


def _tables_in(value: Value) -> list[Table]:
    if isinstance(value, Table):
        return [value]
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [table for part in parts for table in _tables_in(part)]


def initialiser(value: Value) -> str:
    """A sequence gives `{1, 2}`, a mapping `{.low = 1}` and None a null pointer. Long lists are wrapped."""
    if value is None:
        return "0"
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return _integer(value)
    if isinstance(value, Table):
        return value.name if value.is_array else f"&{value.name}"
    if isinstance(value, Mapping):
        items = [f".{field} = {initialiser(each)}" for field, each in value.items()]
    else:
        # Tables of weights are long, so their text and small integers skip the call.
        items = [str(n) if type(n) is str or (type(n) is int and abs(n) < 999) else initialiser(n) for n in value]
    line = ", ".join(items) or "0"  # C has no empty arrays.
    if len(line) <= _WIDTH // 2 or (len(line) <= _WIDTH and isinstance(value, Mapping) and "{" not in line):
        return f"{{{line}}}"
    return "{\n" + _INDENT + f"\n{_INDENT}".join(_wrap(items)) + "\n}"


def constant(ctype: str, name: str, value: Value, *, comment: str = "", static: bool = True, align: int = 0) -> str:
    """The definition of `name`, ending in a newline. A list or tuple defines an array of `ctype`."""
    heading = f"/* {comment} */\n" if comment else ""
    brackets = "[]" if isinstance(value, list | tuple) else ""
    attribute = f" __attribute__((aligned({align})))" if align else ""
    return f"{heading}{'static ' * static}const {ctype} {name}{brackets}{attribute} = {initialiser(value)};\n"


def _integer(value: int) -> str:
    # C reads -2147483648 as the negation of a number that is too large for an int.
    if value == -(1 << 31):
        return "INT32_MIN"
    return f"{value:d}u" if value >= 1 << 31 else f"{value:d}"


def _wrap(items: list[str]) -> list[str]:
    """Nested values get a line each. Others fill lines, and one that starts with a comment starts a new line."""
    if "{" in "".join(items):
        return (",\n".join(items) + ",").split("\n")
    return [line.replace("\t", " ") for line in _FULL_LINE.findall(",\t".join(items).replace("\t/*", "\n/*") + ",")]
