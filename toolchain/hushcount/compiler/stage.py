"""What every kernel has in common, and the helpers that write its tables as C."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hushcount.compiler.network import Integers


@dataclass(frozen=True)
class Code:
    tables: list[str]
    calls: list[str]


class Stage(ABC):
    """Some steps of a network, and the kernel that runs them. It takes and gives int8 values, or else int32 sums."""

    file: str  # the kernel's source in the runtime
    takes_sums = False
    gives_sums = False
    scratch_words = 0
    result_words: int
    flash_bytes: int  # its tables and calls, but not the kernel
    cycles = 0.0  # a guess at the mean, good enough to choose between kernels

    @abstractmethod
    def code(self, name: str, source: str, result: str) -> Code:
        """Tables whose names begin with `name`, and the calls that turn `source` into `result`."""


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def padded(array: Integers, *multiples: int) -> Integers:
    """The array with zeros added, so that each dimension is a multiple of its number."""
    return np.pad(array, [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)])


def pack_bytes(values: Integers) -> Integers:
    """Four bytes to a word along the last axis, the first in the lowest bits."""
    return np.ascontiguousarray(values, np.uint8).view("<u4").astype(np.int64)


def decimals(values: Integers, per_line: int = 12) -> list[str]:
    # -2147483648 is not an int32 constant in C.
    return _lines(["INT32_MIN" if value == -1 << 31 else str(value) for value in values.ravel().tolist()], per_line)


def words(values: Integers | Sequence[int], per_line: int = 8) -> list[str]:
    return _lines([f"0x{value & 0xFFFF_FFFF:08x}" for value in np.ravel(values).tolist()], per_line)


def table(declaration: str, comment: str, lines: Iterable[str]) -> str:
    body = "".join(f"    {line}\n" for line in lines)
    return f"/* {comment} */\nstatic const {declaration} = {{\n{body}}};\n"


def _lines(items: list[str], per_line: int) -> list[str]:
    return [", ".join(items[start : start + per_line]) + "," for start in range(0, len(items), per_line)]
