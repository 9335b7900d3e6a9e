"""A meter's CSV as samples, a few megabytes at a time."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.spellings import MISSING, SEPARATORS

BLOCK_BYTES = 4 << 20
_HEAD_BYTES, _HEAD_LINES = 1 << 16, 100
# A Power Profiler writes X for a sample in which the pin changed.
_LEVELS = {"0": 0.0, "1": 1.0, "x": 0.5, "false": 0.0, "true": 1.0}
_PROVES = {mark: rf"^[+-]?(0|\d{{4,}})[{mark}]\d+$|[{mark}](\d\d?|\d{{4,}}|\d+e.*)$" for mark in ".,"}
_EVERY_SAMPLE = 10**12
_PERIODS = [0.5, *(digit * 10**power for digit in (1, 2, 5) for power in range(6))]  # A Joulescope's, in microseconds.

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Samples:
    """Each lasts until the next begins, so one that the meter dropped counts as the one before it."""

    starts: Floats  # in seconds, on the meter's clock
    seconds: Floats
    watts: Floats
    high: Floats  # the share of the sample for which the marker was high


def read_samples(path: Path, volts: float | None) -> Iterator[Samples]:
    """`volts` takes the place of any voltage in the trace."""
    held, last_seconds = np.empty((3, 0)), 0.0
    for rows in _Reader(path, volts).rows():
        starts, watts, high = rows = np.concatenate([held, rows], axis=1)
        held = rows[:, -1:]
        if len(starts) > 1:
            seconds = np.diff(starts)
            last_seconds = seconds[-1]
            yield Samples(starts[:-1], seconds, watts[:-1], high[:-1])
    if held.size:
        yield Samples(held[0], np.array([last_seconds]), held[1], held[2])


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, each ending in a line feed."""
    try:
        with path.open(encoding="utf-8-sig") as stream:
            while block := stream.read(BLOCK_BYTES):
                block += (rest := stream.readline(_HEAD_BYTES))
                if len(rest) == _HEAD_BYTES or "\0" in block:
                    raise UnicodeError
                yield block.removesuffix("\n").encode() + b"\n"
    except UnicodeError:
        raise HushcountError(
            f"{path} is not lines of UTF-8 text; export the recording as CSV, or save the table as CSV UTF-8"
        ) from None


def _check_count(path: Path, seconds: float, rows: int) -> None:
    """`pyjls csv` averages a whole number of samples into each row and drops the rest, but spreads the timestamps over
    the whole recording. That stretches time by up to twice. The file does not state its rate, which is 1 MHz unless
    it was lowered, or 2 MHz on a JS110.
    """
    remedy = f"export it again with `pyjls csv --count {_EVERY_SAMPLE}`, which keeps every sample"
    microseconds = round(seconds * 1e6)
    if microseconds % (rows - 1) == 0:
        return
    each = microseconds / rows  # Samples at 1 MHz.
    # A full export has a sample's period but for the meter's clock. A round number of rows is one that was asked for.
    if rows % 1000 and any(abs(each / period - 1) < 1e-3 for period in _PERIODS):
        return
    if (stretch := each / max(int(each), 0.5)) > 1.015:
        raise HushcountError(
            f"{path}: at 1 MHz, its --count makes times and energies {stretch - 1:.0%} too high; {remedy}"
        )
    notice(f"{path}: its rows are averages, and may be too long if it was recorded below 1 MHz; if so, {remedy}")


class _Reader:
    def __init__(self, path: Path, volts: float | None) -> None:
        self._path, self._volts = path, volts
        blocks = _blocks(path)
        first = next(blocks, b"")
        head = first[:_HEAD_BYTES].decode(errors="ignore").split("\n")[:_HEAD_LINES]
        self._columns: Columns = find_columns(str(path), head)
        if volts is None and self._columns.voltage is None:
            raise HushcountError(f"{path} has no voltage; give the supply's with --volts")
        self._blocks = chain([first.split(b"\n", self._columns.lines_above)[-1]], blocks)
        self._line = self._columns.lines_above + 1  # of the block's first row
        self._decimal_mark: str | None = None

    def rows(self) -> Iterator[Floats]:
        """Three rows of numbers for each block: times, watts and the marker."""
        columns = self._columns
        voltage = columns.voltage if self._volts is None else None
        quantities = [columns.time, columns.current, *([voltage] if voltage else [])]
        latest, level, dropped, most_volts = -np.inf, 0.0, 0, self._volts or 0.0
        earliest, count = np.inf, 0
        for block in filter(None, self._blocks):
            cells = self._cells(block, [each.position for each in quantities])
            numbers = [cells[:, each.position].to_numpy() * each.unit for each in quantities]
            high = self._marker(cells[:, columns.marker]).fill_null(strategy="forward").fill_null(level).to_numpy()
            level = high[-1]
            rows = np.stack([numbers[0], numbers[1] * (numbers[2] if voltage else self._volts or 0), high])
            kept = np.flatnonzero(np.isfinite(rows[0] + rows[1]))
            if len(kept) < len(high):
                dropped += int(np.count_nonzero(np.isfinite(rows[0]) | np.isfinite(rows[1]))) - len(kept)
                rows = rows[:, kept]
            if len(kept):
                if len(back := np.flatnonzero(np.diff(rows[0], prepend=latest) < 0)):
                    raise self._refusal(kept[back[0]], "the time goes back; give one recording, in the order of time")
                earliest, latest, count = min(earliest, rows[0, 0]), rows[0, -1], count + len(kept)
                most_volts = max(most_volts, numbers[2][kept].max()) if voltage else most_volts
                yield rows
            self._line += block.count(b"\n")
        if voltage and np.isfinite(latest) and most_volts < 0.5:
            raise HushcountError(f"{self._path} shows no supply voltage, as if it was not wired; give it with --volts")
        if columns.from_pyjls and count > 1:
            _check_count(self._path, latest - earliest, count + dropped)
        if dropped:
            notice(f"{self._path}: {dropped:,} samples have no value, and count as the sample before.")

    def _cells(self, block: bytes, numeric: list[int]) -> pl.DataFrame:
        """A row for each line, with numbers at the `numeric` positions and text elsewhere."""
        width = len(self._columns.headings)
        if self._decimal_mark != ",":
            try:
                schema = {str(at): pl.Float64 if at in numeric else pl.String for at in range(width)}
                cells = pl.read_csv(block, has_header=False, separator=self._columns.separator, schema=schema)
                if len(cells) == block.count(b"\n"):
                    return cells
            except pl.exceptions.PolarsError:
                pass
        cells = self._text(block, width)
        if not self._decimal_mark:
            proven = [
                m for m, proof in _PROVES.items() if any(cells[:, at].str.contains(proof).any() for at in numeric)
            ]
            self._decimal_mark = proven[0] if len(proven) == 1 else None
        return cells.with_columns(self._numbers(cells[:, at]) for at in numeric)

    def _text(self, block: bytes, width: int) -> pl.DataFrame:
        """The slow way, for a file that has been through a spreadsheet or an editor."""
        headings, rows = [each.strip() for each in self._columns.headings], []
        for number, line in enumerate(block.decode().split("\n")[:-1]):
            if '"' not in line:
                row = line.split(self._columns.separator)
            else:
                row = next(csv.reader([line[:_HEAD_BYTES]], delimiter=self._columns.separator, skipinitialspace=True))
            row = [cell.strip() for cell in row]
            if line.startswith("#") or row == headings:
                row = []
            if any(row[width:]):
                raise self._refusal(number, f"{len(row)} cells under {width} headings; export the trace again")
            rows.append(row[:width] + [""] * (width - len(row)))
        cells = pl.DataFrame(rows, {str(at): pl.String for at in range(width)}, orient="row")
        return cells.select(pl.all().str.to_lowercase().str.replace("−", "-").replace(["", *MISSING], None))

    def _numbers(self, text: pl.Series) -> pl.Series:
        plain = text
        if mark := self._decimal_mark:
            thousands = rf"[{'.' if mark == ',' else ','}\s'’]"
            grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{mark}]\d*)?$").fill_null(False)
            plain = text.str.replace_all(thousands, "").zip_with(grouped, text)
            if mark == ",":
                plain = plain.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        numbers = plain.cast(pl.Float64, strict=False)
        self._refuse(text, numbers.is_null(), "is not a number; correct it, with a point as the decimal mark")
        return numbers

    def _marker(self, cells: pl.Series) -> pl.Series:
        """Null where the meter does not know. There are few different values, so each is read once."""
        levels = {text: self._level(text.strip().lower()) for text in cells.drop_nulls().unique()}
        high = cells.replace_strict(levels, default=None, return_dtype=pl.Float64)
        self._refuse(cells, ~high.is_between(0, 1), "is not the state of a digital channel; export the trace again")
        return high

    def _level(self, text: str) -> float | None:
        eight = self._columns.eight_channels
        if eight and re.fullmatch(r"[01x-]{8}", text):
            text, eight = text[0], False
        if not text or text in MISSING:
            return None
        if not eight and text in _LEVELS:
            return _LEVELS[text]
        try:
            number = float(text.replace(",", "" if eight and text.count(",") > 1 else "."))
        except ValueError:
            return -1
        # A spreadsheet takes eight channels for a number, and drops its leading zeros.
        return number // 10**7 if eight else number

    def _refuse(self, cells: pl.Series, wrong: pl.Series, problem: str) -> None:
        if len(rows := (wrong & cells.is_not_null()).arg_true()):
            heading = self._columns.headings[int(cells.name)].strip()
            raise self._refusal(rows[0], f"{cells[rows[0]][:40]!r} under {heading!r} {problem}")

    def _refusal(self, row: int, problem: str) -> HushcountError:
        return HushcountError(f"{self._path}, line {self._line + row}: {problem}")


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
