"""Which columns of a Power Profiler's or a Joulescope's CSV hold what, and in which units."""

from __future__ import annotations

import csv
import re
import unicodedata
from dataclasses import dataclass

from hushcount.base.errors import HushcountError
from hushcount.base.spellings import SEPARATORS

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "n": 1e-9}
# A Joulescope puts its own name first, as in JS220-000001.current.
_TIME, _CURRENT, _VOLTAGE = r"time ?(stamp)?|t", r"(.*\.)?(current|i)", r"(.*\.)?(voltage|v)"
_ALL_CHANNELS = r"d0 ?- ?d7"
_FIRST_CHANNEL = r"d0|(.*\.)?(gpi ?_?\[?0\]?|in0|current_lsb)|.*\.0"


@dataclass(frozen=True)
class Quantity:
    position: int
    unit: float  # in seconds, amperes or volts


@dataclass(frozen=True)
class Columns:
    separator: str
    headings: list[str]
    lines_above: int  # the first row of data
    time: Quantity
    current: Quantity
    voltage: Quantity | None
    marker: int
    eight_channels: bool  # The marker is then the first character of eight.
    from_pyjls: bool


def find_columns(source: str, lines: list[str]) -> Columns:
    """From the first lines of a file, in which a title may stand above the headings."""
    for number, line in enumerate(lines, 1):
        for separator in (each for each in SEPARATORS if each in line):
            headings = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            names = [unicodedata.normalize("NFKC", each).strip("# \t'").lower().replace('"', "") for each in headings]
            if _matches(names, _CURRENT) and any(_matches(names, each) for each in (_TIME, _ALL_CHANNELS, "d0")):
                return _columns(source, separator, headings, names, number)
    raise HushcountError(
        f"{source} has no headings for time and current; export a CSV with both from the Power Profiler app, "
        "or with `pyjls csv` from a Joulescope's recording"
    )


def _matches(names: list[str], pattern: str) -> dict[int, str | None]:
    """By position, each matching heading's unit."""
    found = (re.fullmatch(rf"(?:{pattern})(?:[ _]*[(\[ _] *(?P<unit>[^\W\d_]+) *[)\]]?)?", name) for name in names)
    return {position: match["unit"] for position, match in enumerate(found) if match}


def _columns(source: str, separator: str, headings: list[str], names: list[str], lines_above: int) -> Columns:
    def only(pattern: str, what: str) -> tuple[int, str | None] | None:
        found = _matches(names, pattern)
        if len(found) > 1:
            listed = " and ".join(repr(headings[position]) for position in found)
            raise HushcountError(f"{source} has several columns for {what}, {listed}; export one")
        return next(iter(found.items()), None)

    def quantity(pattern: str, what: str, symbol: str) -> Quantity | None:
        if (found := only(pattern, what)) is None:
            return None
        position, unit = found
        sizes = {prefix + symbol.lower(): size for prefix, size in _PREFIXES.items()}
        # A Joulescope names no units and means SI ones. A Power Profiler always names them, and they are not SI.
        if unit is None and not power_profiler:
            return Quantity(position, 1.0)
        if unit not in sizes:
            raise HushcountError(
                f"{source}: the unit of {headings[position]!r} is not known; end that heading in "
                f"({symbol}), (m{symbol}), (u{symbol}) or (n{symbol})"
            )
        return Quantity(position, sizes[unit])

    power_profiler = bool(_matches(names, f"{_ALL_CHANNELS}|d0"))
    first = only(_FIRST_CHANNEL, "the first digital channel")
    marker = first or only(_ALL_CHANNELS, "the digital channels")
    time, current = quantity(_TIME, "time", "s"), quantity(_CURRENT, "current", "A")
    if time is None or current is None:
        raise HushcountError(f"{source} has no column of times; export it again with timestamps")
    if marker is None:
        raise HushcountError(
            f"{source} has no column for the marker (D0-D7, D0 or gpi[0]); export it again with the digital channels"
        )
    voltage = quantity(_VOLTAGE, "voltage", "V")
    from_pyjls = names[time.position] == "timestamp"  # A Power Profiler adds a unit. Joulescope's app writes `time`.
    return Columns(separator, headings, lines_above, time, current, voltage, marker[0], first is None, from_pyjls)
