"""A table of readings as curves: one for each person and day, on a common grid of times."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.columns import MILLI, column
from hushcount.core.device import MISSING
from hushcount.core.kinds.anomaly import MAX_READING, MAX_SENSORS, MINUTES_A_DAY, DaySummary
from hushcount.donor.tables.layout import Layout, simplify
from hushcount.donor.tables.read import KEYS
from hushcount.donor.tables.stamps import DAY, SECOND
from hushcount.study.context import ColumnOptions
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.tables.read import read_table

MINUTE = 60 * SECOND
_LONGEST_DAY = DAY + 120 * MINUTE  # Recordings run over a little.
_MAX_CELLS_A_READING = 50
_ENOUGH_ROWS = 200_000
_MIN_VOTERS = 10

Table = Path | pl.DataFrame


@dataclass(frozen=True)
class SampleTimes:
    """Sample i covers `step` from `first + i × step`, in microseconds since midnight."""

    first: int
    step: int
    samples: int


@dataclass(frozen=True)
class Curves:
    days: pl.DataFrame  # `person` and `date`, in the order in which the table first names them
    sensors: tuple[str, ...]
    grid: SampleTimes
    readings: NDArray[np.int32]  # days × samples × sensors, with MISSING for a gap
    per_unit: tuple[float, ...]  # by sensor, the reading that stands for 1
    ranges: tuple[tuple[float, float], ...]  # by sensor, the plausible values


class CurveTable:
    """A table's rows, each given to a day. Without `calendar`, a recording of about a day may cross midnight."""

    def __init__(self, source: Table, layout: Layout, sensors: Sequence[str] | None, calendar: bool = False) -> None:
        self.name = "the table" if isinstance(source, pl.DataFrame) else str(source)
        if not calendar:  # Curves need only line up with each other, which they do in UTC too.
            layout = layout.model_copy(update={"time_zone": layout.time_zone or "UTC"})
        table = read_table(source, None, layout)
        if "time" not in table.columns:
            raise HushcountError(
                f"{self.name} has only days; curves need a `time` column and several rows a day. "
                "To compare each person's days with their own, add --own"
            )
        self._offered = [name for name in table.columns if name not in KEYS and table[name].count()]
        self._values = table.select(self._offered)
        self.sensors = self._choose(list(dict.fromkeys(sensors or self._offered)))

        person = _numbered(table["person"])
        moments = table["time"].dt.epoch("us").to_numpy()
        dates, self._times = np.divmod(moments, DAY)
        self._day = person
        if dates.min() < dates.max():
            spans = pl.DataFrame({"person": person, "at": moments}).select(
                (pl.col("at").max() - pl.col("at").min()).over("person")
            )
            dates = np.where(calendar | (spans["at"].to_numpy() >= _LONGEST_DAY), dates - dates.min(), 0)
            self._day = _numbered(pl.Series(person * (dates.max() + 1) + dates))
        # Days are numbered as they first appear, so a day's first row is where the highest number so far rises.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(self._day), prepend=-1))
        self.days = table.select("person", "date")[firsts]
        self._person_of_day = person[firsts]

    def _find(self, name: str) -> str | None:
        alike = [own for own in self._offered if simplify(own) == simplify(name)]
        return name if name in self._offered else alike[0] if len(alike) == 1 else None

    def _choose(self, wanted: Sequence[str]) -> tuple[str, ...]:
        for name in wanted:
            if self._find(name) is None:
                raise HushcountError(
                    f"{self.name} has no readings of {name!r}; it has {', '.join(self._offered) or 'none'}. "
                    "Rename the column, or name the sensors to use"
                )
        if not 0 < len(wanted) <= MAX_SENSORS:
            raise HushcountError(
                f"{self.name} has readings of {len(wanted)} sensors; give 1 to {MAX_SENSORS}, or name those to use"
            )
        return tuple(self._find(name) or name for name in wanted)

    def share_sensors(self, other: CurveTable) -> None:
        """Keep in both the sensors that both have, in this one's order."""
        shared = [name for name in self.sensors if other._find(name)] or self.sensors
        for table in (self, other):
            kept = table._choose(shared)
            if alone := [name for name in table.sensors if name not in kept]:
                notice(f"Left out {', '.join(alone)}, which only {table.name} has")
            table.sensors = kept

    def grid(self) -> SampleTimes:
        """The usual step between a day's rows, with each usual time in the middle of its sample."""
        first, last = int(self._times.min()), int(self._times.max())
        step = max(self._usual_step(), math.ceil((last - first) / (MINUTES_A_DAY - 1)), 1)
        return SampleTimes(first - step // 2, step, (last - first + step // 2) // step + 1)

    def _device_grid(self) -> SampleTimes:
        """As `grid`, in the whole minutes that a device counts."""
        first, last = int(self._times.min()) // MINUTE, int(self._times.max()) // MINUTE
        if last - first < 60:
            raise HushcountError(
                f"the times of {self.name} span under an hour, and a device scores days; give times of day, like 13:05"
            )
        step = max(round(self._usual_step() / MINUTE), 1)
        return SampleTimes(first * MINUTE, step * MINUTE, (last - first) // step + 1)

    def _usual_step(self) -> int:
        """Each person has one vote, however many rows and days are theirs."""
        # A sample of days: everyone's first, then everyone's second, and so on.
        turn = self.days.select(pl.int_range(pl.len()).over("person")).to_series().to_numpy()
        count = max(int(_ENOUGH_ROWS / np.median(np.bincount(self._day)[turn == 0])), _MIN_VOTERS)
        sampled = np.zeros(len(turn), bool)
        sampled[np.argsort(turn, kind="stable")[:count]] = True
        rows = sampled[self._day]
        days, times = np.divmod(np.sort(self._day[rows] * DAY + self._times[rows]), DAY)
        later = (np.diff(days) == 0) & (np.diff(times) > 0)
        steps, people = np.diff(times)[later], self._person_of_day[days[1:][later]]
        if not len(steps):
            raise HushcountError(f"{self.name} has one row for each person and day; a curve needs several")
        votes = 1 / np.bincount(people)[people]
        # The lower quartile is still one step when most samples are missing; the median near it evens out jitter.
        near = steps <= 1.5 * np.quantile(steps, 0.25, weights=votes, method="inverted_cdf")
        return int(np.quantile(steps[near], 0.5, weights=votes[near], method="inverted_cdf"))

    def _plausible(self, name: str) -> tuple[float, float]:
        """The built-in range, unless most people's readings are evidently in another unit."""
        summed = column(name).combine == "sum"  # Its range is that of a whole day; a part of one may be 0.
        low, high = (0, math.inf) if summed else column(name).plausible or (-math.inf, math.inf)
        values = self._values[name].to_numpy()
        outside = ((values < low) | (values > high)) & (values != 0)
        if not outside.any():
            return low, high
        by_day = (np.bincount(self._day[rows], minlength=len(self.days)) for rows in (outside, np.isfinite(values)))
        odd, total = (np.bincount(self._person_of_day, counts) for counts in by_day)
        fits = (odd < (0.01 if summed else 0.5) * total)[total > 0]
        return (low, high) if fits.mean() > 0.5 else (-math.inf, math.inf)

    def curves(self, grid: SampleTimes, like: Curves | None = None) -> Curves:
        """In the units and ranges of `like`, or in those that suit the data."""
        if like:
            return self._curves(grid, like.per_unit, like.ranges)
        per_unit = [_per_unit(self._values[name].to_numpy()) for name in self.sensors]
        return self._curves(grid, per_unit, list(map(self._plausible, self.sensors)))

    def device_curves(
        self, summary: DaySummary | None = None, columns: Mapping[str, ColumnOptions] | None = None
    ) -> Curves:
        """As a device reads them. With no `summary`, times and ranges fit the data."""
        if summary is None:
            grid = self._device_grid()
            stated = {simplify(name): _stated(name, keys) for name, keys in (columns or {}).items()}
            ranges = [stated.get(simplify(name)) or self._plausible(name) for name in self.sensors]
        else:
            grid = SampleTimes(summary.first_minute * MINUTE, summary.step_minutes * MINUTE, summary.samples)
            ranges = [(_unsaturated(sensor.least), _unsaturated(sensor.most)) for sensor in summary.sensors]
        return self._curves(grid, [MILLI] * len(self.sensors), ranges)

    def _curves(self, grid: SampleTimes, per_unit: Sequence[float], ranges: Sequence[tuple[float, float]]) -> Curves:
        """As on a device, a sample's first reading counts."""
        cells = len(self.days) * grid.samples
        if cells > max(_MAX_CELLS_A_READING * len(self._day), 1 << 22):
            raise HushcountError(
                f"the curves of {self.name} cover different times of day, so they cannot be compared; "
                "give `time` as the time since each recording began"
            )
        sample = (self._times - grid.first) // grid.step
        inside = (sample >= 0) & (sample < grid.samples)
        if outside := len(inside) - np.count_nonzero(inside):
            notice(f"{self.name}: left out {outside:,} rows at times of day that the reference does not cover")
        cell = np.where(inside, self._day * grid.samples + sample, cells)  # One spare cell takes what is left out.
        shared = np.bincount(cell)[:cells].max(initial=0) > 1

        readings = np.full((cells + 1, len(self.sensors)), MISSING, np.int32)
        for position, name in enumerate(self.sensors):
            values = self._values[name].to_numpy()
            low, high = ranges[position]
            good = (values >= low) & (values <= high)
            if dropped := self._values[name].count() - np.count_nonzero(good):
                notice(f"{self.name}: {dropped:,} implausible readings of {name!r} count as gaps")
            where, values = (cell, values) if good.all() else (cell[good], values[good])
            if shared:
                where, values = _first(where, values, self._times[good])
            readings[where, position] = to_milli(values * (per_unit[position] / MILLI))
        shaped = readings[:cells].reshape(len(self.days), grid.samples, -1)
        return Curves(self.days, self.sensors, grid, shaped, tuple(per_unit), tuple(ranges))


def _numbered(column: pl.Series) -> NDArray[np.int64]:
    """Each value's place among the distinct ones. Rows usually come in runs, which are looked up once each."""
    runs = column.rle().struct.unnest()
    distinct = runs["value"].unique(maintain_order=True)
    numbers = runs["value"].replace_strict(distinct, pl.int_range(len(distinct), eager=True))
    return np.repeat(numbers.to_numpy(), runs["len"].to_numpy())


def _unsaturated(end: int) -> float:
    return end / MILLI if abs(end) < MAX_READING else end * math.inf


def _stated(name: str, keys: ColumnOptions) -> tuple[float, float] | None:
    if keys.plausible and (keys.combine or column(name).combine) == "sum":
        return min(keys.plausible[0], 0), keys.plausible[1]
    return keys.plausible


def _per_unit(values: NDArray[np.float64]) -> float:
    """Thousandths, as on a device, unless they would be too coarse or too fine for 32 bits."""
    present = values[np.isfinite(values)]
    sizes = np.abs(present[:: len(present) // _ENOUGH_ROWS + 1])
    large = float(np.quantile(sizes[sizes > 0], 0.9)) if sizes.any() else 1.0
    return MILLI if 1 <= large <= 1e5 else 10.0 ** min(6 - math.floor(math.log10(large)), 300)


def _first(
    cells: NDArray[np.int64], values: NDArray[np.float64], times: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    order = np.argsort(times, kind="stable")
    filled, firsts = np.unique(cells[order], return_index=True)
    return filled, values[order[firsts]]
