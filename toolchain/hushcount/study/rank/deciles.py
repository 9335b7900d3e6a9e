"""The deciles that people's devices would show, for every week of a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.printing import ShownTable
from hushcount.core.kinds.ranking import Ranking
from hushcount.donor.tables.layout import Layout
from hushcount.study.context import Context
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.options import RankOptions
from hushcount.study.rank.readings import DeviceRows, combined_rows, compact
from hushcount.study.tables.read import read_table

REASONS: dict[int, str] = {
    C.HC_NO_RANK_INCOMPLETE: "incomplete week",
    C.HC_NO_RANK_IMPOSSIBLE: "impossible value",
    C.HC_NO_RANK_NOT_COVERED: "no scenario for this sex and age",
}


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
    measures = {name: measure for name, measure in context.measure.items() if isinstance(measure, RankOptions)}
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
    table = read_table(
        source, needed, layout or context.table, optional=[one for one in columns.values() if one not in needed]
    )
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
        parts.append(
            pl.DataFrame(
                {
                    "person": readings.names.gather(readings.person[rows]),
                    "date": pl.Series(readings.day[rows]).cast(pl.Date),
                    "measure": pl.repeat(name, len(rows), eager=True),
                    "decile": days.decile[ranked].astype(np.int64),
                }
            )
        )
        counts = enumerate(np.bincount(days.reason[~ranked]).tolist())
        unranked[name] = {REASONS[reason]: count for reason, count in counts if count}
        if readings.repeated:
            notes.append(f"{name}: left out {readings.repeated:,} rows that repeat another exactly")
        if not readings.timed and (shared := len(readings.day) - len(days.value)):
            notes.append(f"{name}: {combined_rows(shared, rankings[name].adds_up)}")
        if not len(readings.day):
            notes.append(f"{name}: column {column!r} is empty")
    return Ranks(pl.concat(parts), unranked, notes)
