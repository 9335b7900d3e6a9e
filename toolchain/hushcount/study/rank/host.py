"""The device's ranking code, run on this computer: the deciles that people's devices would show for a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base import native
from hushcount.base.errors import HushcountError
from hushcount.base.models import stored_in
from hushcount.base.native import C
from hushcount.base.printing import ShownTable
from hushcount.core.kinds.ranking import AGE_UNKNOWN, REASONS, SEX_CODES, Ranking, host_ranker
from hushcount.study.context import Context
from hushcount.study.rank.options import RankOptions
from hushcount.study.rows import in_milli, in_parts, positions
from hushcount.study.tables.layout import Layout
from hushcount.study.tables.read import read_table
from hushcount.study.typical import Weeks

_MIN_ROWS_PER_THREAD = 20_000


@dataclass(frozen=True)
class DeviceRows:
    """One column of a readings table, in the order and the integers in which devices would get it."""

    names: pl.Series  # of the people; `person` indexes it
    person: NDArray[np.uint32]
    day: NDArray[np.int32]
    value: NDArray[np.int32]
    sex: NDArray[np.uint8]
    age: NDArray[np.uint8]
    repeated: int  # rows left out because they copy another
    timed: bool

    @classmethod
    def of(cls, names: pl.Series, rows: pl.DataFrame) -> DeviceRows:
        """Put in order what `compact` gives."""
        when = "time" if "time" in rows.columns else "day"
        if not (is_sorted := _is_sorted(rows, when)):
            rows = rows[rows["person"].arg_sort()]  # enough for a table in order of date, and much the cheaper sort
            if not (is_sorted := _is_sorted(rows, when)):
                rows = rows.sort("person", when, "value")
        rows = _filled(rows).drop_nulls("value")
        count = len(rows)
        if not is_sorted:
            differs = (pl.col(key).ne_missing(pl.col(key).shift()) for key in ("person", when, "value"))
            rows = rows.filter(pl.any_horizontal(differs))
        person, day, value, sex, age = (rows[key].to_numpy() for key in ("person", "day", "value", "sex", "age"))
        return cls(names, person, day, value, sex, age, count - len(rows), when == "time")


def compact(table: pl.DataFrame, column: str) -> tuple[pl.Series, pl.DataFrame]:
    """People's names, and the rows as small integers. The caller can free a large table before sorting these."""
    names = table["person"].unique(maintain_order=True)
    columns = {
        "person": positions(table["person"], names),
        "day": table["date"].to_physical(),
        "value": in_milli(table[column]),
        "sex": _sex(table),
        "age": _age(table),
    }
    return names, pl.DataFrame(columns | ({"time": table["time"]} if "time" in table.columns else {}))


def combined_rows(count: int, added: bool) -> str:
    """A note for tables without times, where two values for one day may come from overlapping exports."""
    combined = "added" if added else "averaged"
    return f"{count:,} rows give another value for the same person and date, and were {combined}"


def wearers(table: pl.DataFrame) -> NDArray[np.uint8]:
    """For each row of a table in order of time, the sex code and the age that the device is given."""
    return _filled(table.select("person", sex=_sex(table), age=_age(table))).select("sex", "age").to_numpy()


def _is_sorted(rows: pl.DataFrame, when: str) -> bool:
    person, moment = pl.col("person"), pl.col(when)
    later = (person > person.shift()) | (person == person.shift()) & (moment > moment.shift())
    return bool(rows.select(later.all()).item())


def _sex(table: pl.DataFrame) -> pl.Series:
    if "sex" not in table.columns:
        return pl.repeat(SEX_CODES[None], len(table), dtype=pl.UInt8, eager=True)
    return pl.Series([SEX_CODES["F"], SEX_CODES["M"]], dtype=pl.UInt8).gather((table["sex"] == "M").cast(pl.UInt32))


def _age(table: pl.DataFrame) -> pl.Series:
    if "age" not in table.columns:
        return pl.repeat(AGE_UNKNOWN, len(table), dtype=pl.UInt8, eager=True)
    years = pl.col("age").cast(pl.UInt8, strict=False)
    return table.select(pl.when(pl.col("age") >= 0, years <= C.HC_OLDEST_AGE).then(years)).to_series()


def _filled(rows: pl.DataFrame) -> pl.DataFrame:
    """Sheets often give sex and age on a person's first row only."""
    for key, unknown in (("sex", SEX_CODES[None]), ("age", AGE_UNKNOWN)):
        if rows[key].has_nulls():
            rows = rows.with_columns(pl.col(key).forward_fill().backward_fill().over("person").fill_null(unknown))
    return rows


@dataclass(frozen=True)
class RankedDays:
    """What the devices hold at the end of each day that has a reading."""

    row: NDArray[np.bool_]  # which of the readings end a day
    value: NDArray[np.int32]
    plausible: NDArray[np.bool_]
    reason: NDArray[np.uint8]  # an hc_rank_reason
    decile: NDArray[np.uint8]


class HostRanker:
    def __init__(self, ranking: Ranking, models: Path = Path()) -> None:
        self._c = native.library()
        self._ranker = self._c.table(host_ranker(ranking, stored_in(models)))

    def rank_rows(self, readings: DeviceRows) -> RankedDays:
        """Give each person's readings to a device of their own."""
        person, count = readings.person, len(readings.day)
        value, reason, decile = np.empty(count, np.int32), np.empty(count, np.uint8), np.empty(count, np.uint8)
        columns = (person, readings.day, readings.value, readings.sex, readings.age, value, reason, decile)

        def run(start: int, stop: int) -> None:
            # A part begins with a person's first row.
            start, stop = (int(np.searchsorted(person, person[at])) if at < count else at for at in (start, stop))
            views = [column[start:stop] for column in columns]
            self._c.hc_host_rank_rows(self._ranker, C.new("hc_host_rows", views), stop - start)

        in_parts(run, count, _MIN_ROWS_PER_THREAD)
        row = reason != C.HC_HOST_NOT_LAST
        if not row.all():
            value, reason, decile = value[row], reason[row], decile[row]
        return RankedDays(row, value, value != C.HC_HOST_IMPOSSIBLE, reason, decile)

    def aggregates(self, days: NDArray[np.int32], starts: NDArray[np.int32], length: int) -> NDArray[np.int64]:
        """The figure that is ranked, for the `length` plausible days from each of `starts`."""
        figures = np.empty(len(starts), np.int64)
        self._c.hc_host_aggregates(self._ranker, days, starts, len(starts), length, figures)
        return figures

    def deciles(self, scenario: int, weeks: Weeks) -> NDArray[np.uint8]:
        weeks, deciles = np.ascontiguousarray(weeks, np.int32), np.empty(len(weeks), np.uint8)

        def run(start: int, stop: int) -> None:
            self._c.hc_host_rank(self._ranker, scenario, weeks[start:], stop - start, deciles[start:])

        in_parts(run, len(weeks), _MIN_ROWS_PER_THREAD)
        return deciles

    def inputs(self, scenario: int, weeks: Weeks) -> NDArray[np.int8]:
        """What the scenario's network is given."""
        weeks, inputs = np.ascontiguousarray(weeks, np.int32), np.empty(weeks.shape, np.int8)
        self._c.hc_host_inputs(self._ranker, scenario, weeks, len(weeks), inputs)
        return inputs

    def infer(self, scenario: int, inputs: NDArray[np.int8]) -> NDArray[np.uint8]:
        """The deciles that the scenario's network gives for contiguous rows of `inputs`."""
        deciles = np.empty(len(inputs), np.uint8)
        self._c.hc_host_infer(self._ranker, scenario, inputs, len(inputs), deciles)
        return deciles


@dataclass(frozen=True, repr=False)
class Ranks(ShownTable):
    table: pl.DataFrame  # person, date (the week's last day), measure, decile
    unranked: dict[str, dict[str, int]]  # weeks, by measure and reason
    notes: list[str]

    def remarks(self) -> list[str]:
        return self.notes + [
            f"{name}: no rank for {count:,} {'week' if count == 1 else 'weeks'}: {reason}"
            for name, reasons in self.unranked.items()
            for reason, count in reasons.items()
        ]


def rank_measures(context: Context) -> dict[str, RankOptions]:
    options: Mapping[str, object] = context.measure
    measures = {name: each for name, each in options.items() if isinstance(each, RankOptions)}
    if not measures:
        raise HushcountError(f'{context.path} has no measure of kind "rank"; add one')
    return measures


def rank_table(
    context: Context, rankings: Mapping[str, Ranking], source: Path | pl.DataFrame, layout: Layout | None = None
) -> Ranks:
    """Rank the week that ends on each day with a reading, for every rank measure whose column the table has."""
    columns = {name: measure.column for name, measure in rank_measures(context).items()}
    if unlearnt := [name for name in columns if not rankings[name].scenarios]:
        raise HushcountError(f"the ranks of {unlearnt[0]!r} have not been learnt yet; run `hushcount train --reports`")
    by_sex_and_age = any(scenario.sex for name in columns for scenario in rankings[name].scenarios)
    needed = ["sex", "age"] if by_sex_and_age else []
    if len(set(columns.values())) == 1:
        needed += columns.values()
    optional = [column for column in columns.values() if column not in needed]
    table = read_table(source, needed, layout or context.table, optional=optional)
    if not set(columns.values()) & set(table.columns):
        raise HushcountError(f"the table has none of the columns {', '.join(columns.values())}; add one of them")

    parts, unranked, notes = [], {}, []
    for name, column in columns.items():
        if column not in table.columns:
            notes.append(f"{name}: not ranked, because the table has no column {column!r}")
            continue
        readings = DeviceRows.of(*compact(table, column))
        days = HostRanker(rankings[name], context.models).rank_rows(readings)
        ranked = days.reason == C.HC_RANKED
        rows = np.flatnonzero(days.row)[ranked]
        ranks = {
            "person": readings.names.gather(readings.person[rows]),
            "date": pl.Series(readings.day[rows]).cast(pl.Date),
            "measure": pl.repeat(name, len(rows), eager=True),
            "decile": days.decile[ranked].astype(np.int64),
        }
        parts.append(pl.DataFrame(ranks))
        counts = enumerate(np.bincount(days.reason[~ranked]).tolist())
        unranked[name] = {REASONS[reason]: count for reason, count in counts if count}
        if readings.repeated:
            notes.append(f"{name}: left out {readings.repeated:,} rows that repeat another exactly")
        if not readings.timed and (shared := len(readings.day) - len(days.value)):
            notes.append(f"{name}: {combined_rows(shared, rankings[name].adds_up)}")
        if not len(readings.day):
            notes.append(f"{name}: column {column!r} is empty")
    return Ranks(pl.concat(parts), unranked, notes)
