"""A quick way through long columns of stamps, in which neighbours differ only in the digits of their time of day.

Only the first stamp of each such run has to be parsed. The others are that one, moved by what their digits say.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.study.tables.days import SECOND

_ENDING = r"[T ]\d\d?:\d\d(:\d\d(\.\d{1,6})?)?(?P<half> ?[AaPp][Mm])?(?P<zone>Z| UTC| ?[+-]\d\d:?\d\d)?$"
_LONGEST = 48
_BLOCK_ROWS = 1 << 15  # within the processor's cache
_FEWEST_ROWS, _SHORTEST_MEAN_RUN = 50_000, 3
_INVALID = -(1 << 50)


@dataclass(frozen=True)
class Runs:
    firsts: NDArray[np.intp]  # Each block of rows begins a run.
    clocks: NDArray[np.int64]  # What each row's digits say.

    def spread(self, values: pl.Series) -> pl.Series:
        """From a number for each run to one for each row."""
        if values.n_unique() == 1:
            return values.new_from_index(0, len(self.clocks))
        return pl.Series(values.to_numpy().repeat(np.diff(self.firsts, append=len(self.clocks))))

    def into_moments(self, microseconds: pl.Series) -> pl.Series:
        """Each row's moment, from those of the first rows. They take the place of `clocks`, to spare memory."""
        midnights = microseconds.to_numpy() - self.clocks[self.firsts]
        lengths = np.diff(self.firsts, append=len(self.clocks))
        for first in range(0, len(self.clocks), _BLOCK_ROWS):
            runs = slice(*self.firsts.searchsorted([first, first + _BLOCK_ROWS]))
            self.clocks[first : first + _BLOCK_ROWS] += midnights[runs].repeat(lengths[runs])
        return pl.Series(self.clocks)


def find_runs(cells: pl.Series, usual: str) -> Runs | None:
    """None unless the runs are long, and every cell ends as `usual` does, with a time of day that is in range."""
    ending = re.search(_ENDING, usual, re.ASCII)
    if len(cells) < _FEWEST_ROWS or not ending:
        return None
    by_block, clocks = [], np.zeros(len(cells), np.int64)
    for first in range(0, len(cells), _BLOCK_ROWS):
        block = cells[first : first + _BLOCK_ROWS]
        found = _read_block(block, ending, clocks[first : first + _BLOCK_ROWS])
        if found is None or (not first and len(found) * _SHORTEST_MEAN_RUN > len(block)):
            return None
        by_block.append(first + found)
    firsts = np.concatenate(by_block)
    return Runs(firsts, clocks) if cells.gather(firsts).str.contains(_pattern(ending)).all() else None


def _read_block(cells: pl.Series, ending: re.Match[str], clocks: NDArray[np.int64]) -> NDArray[np.intp] | None:
    """Fill in `clocks`, and return where runs begin."""
    lengths = cells.str.len_bytes().to_numpy()
    if lengths.max() > _LONGEST or lengths.min() < len(ending[0]):
        return None
    rows, differs = _right_aligned(cells, lengths), lengths[1:] != lengths[:-1]
    mask = np.full(rows.shape[1], 0xFF, np.uint8)
    for place, table in _pairs(ending).items():
        clocks += table.take(rows[:, place:][:, :2].view("<u2")[:, 0])
        mask[place:][:2] = 0xF0  # Enough is left to tell a digit from a space.
    for column, kept in zip(rows.view(np.uint64).T, mask.view(np.uint64), strict=True):
        words = column & kept
        differs |= words[1:] != words[:-1]
    return np.append(0, np.flatnonzero(differs) + 1) if clocks.min() >= 0 else None


def _right_aligned(cells: pl.Series, lengths: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """The bytes of each cell as a row of whole words, with zeros in front."""
    width = int(lengths.max() + 7) // 8 * 8
    padding = width - int(lengths.min())
    joined = pl.Series([""]).append(cells).str.join("\0" * padding).cast(pl.Binary).item()
    if len(joined) == len(cells) * width:
        return np.frombuffer(joined, np.uint8).reshape(-1, width)
    windows = np.ndarray(len(joined) - width + 1, f"V{width}", joined, strides=1)
    return windows[(lengths + padding).cumsum(dtype=np.intp) - width].view(np.uint8).reshape(-1, width)


def _pairs(ending: re.Match[str]) -> dict[int, NDArray[np.int64]]:
    """Where each two characters of the time are, from a cell's end, and the microseconds that they can stand for."""
    hour = ending[0].index(":") - 2 - len(ending[0])
    pairs = {hour: _hours(bool(ending["half"])), hour + 3: _digits(60, 60 * SECOND)}
    if ending[1]:
        pairs[hour + 6] = _digits(60, SECOND)
    for last in range(len(ending[2] or ".") - 1, 0, -2):
        unit = SECOND // 10**last
        pairs[hour + 7 + last] = _digits(100, unit) if last > 1 else _digits(10, unit, ".{}")
    return pairs


def _pattern(ending: re.Match[str]) -> str:
    """Of the cells whose time lies in the same places."""
    seconds = re.sub(r"\d", "[0-9]", re.escape(ending[1] or ""))
    half = re.sub("(?i)[ap]m", "(?i:[ap]m)", ending["half"] or "")
    zone = re.sub("[+-]", "[+-]", ending["zone"] or "")
    return rf"^[^:]*[T ][0-9][0-9]?:[0-9][0-9]{seconds}{half}{re.sub('[0-9]', '[0-9]', zone)}$"


@cache
def _hours(has_half: bool) -> NDArray[np.int64]:
    hours = {hour: hour % 12 for hour in range(1, 13)} if has_half else {hour: hour for hour in range(24)}
    return _table({f"{shown:{form}}": hour * 3600 * SECOND for shown, hour in hours.items() for form in ("02", "2")})


@cache
def _digits(count: int, unit: int, form: str = "{:02}") -> NDArray[np.int64]:
    return _table({form.format(number): number * unit for number in range(count)})


def _table(meanings: dict[str, int]) -> NDArray[np.int64]:
    table = np.full(1 << 16, _INVALID)
    table[np.frombuffer("".join(meanings).encode(), "<u2")] = list(meanings.values())
    return table
