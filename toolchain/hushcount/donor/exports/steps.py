"""Millions of short step records from several devices, added up by day in little memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.donor.exports import daily
from hushcount.donor.exports.job import Account

_RECORDS_AT_ONCE = 50_000
_DAY = 86_400


class StepTally:
    """The source with most steps on a day counts, and so does any other record that overlaps none already counted."""

    def __init__(self, account: Account, *, corrects: bool) -> None:
        """`corrects` says that a later record for the same source and time replaces an earlier one."""
        self._account = account
        self._identity = ["source", "start", "end", *([] if corrects else ["steps"])]
        self._batches: list[pl.DataFrame] = []

    def add(self, records: pl.DataFrame) -> None:
        """Take `start` and `end` in UTC, `steps`, `source`, and any columns of few values that place the day."""
        self._account.read["step records"] += records.height
        start, end = pl.col("start").dt.epoch("s"), pl.col("end").dt.epoch("s")
        packed = records.with_columns(
            pl.col("source").fill_null(""),
            utc_day=start // _DAY,
            start=(start % _DAY).cast(pl.UInt32),
            end=(end - start).clip(1, _DAY).cast(pl.UInt32),  # An instant takes a second, so that it can overlap.
            steps=pl.col("steps").cast(pl.Float32),
        )
        self._batches.append(packed.group_by(pl.exclude("start", "end", "steps")).agg("start", "end", "steps"))

    def days(self, place: Callable[[pl.DataFrame], pl.Series]) -> pl.DataFrame:
        """`place` gives the local date of each record's `start`."""
        totals = [daily.no_days("steps")]
        if self._batches:
            packed = pl.concat(self._batches, rechunk=False)
            sizes = packed.group_by("utc_day").agg(size=pl.col("steps").list.len().sum()).sort("utc_day")
            runs = sizes.group_by(pl.col("size").cum_sum() // _RECORDS_AT_ONCE).agg(
                first=pl.min("utc_day") - 1, last=pl.max("utc_day") + 1
            )
            runs = runs.sort("first").with_columns(first=pl.max_horizontal("first", pl.col("last").shift() + 1))
            totals += [
                self._run_of_days(packed, first, last, place) for first, last in runs.select("first", "last").rows()
            ]
        return daily.worn(pl.concat(totals), "steps", self._account)

    def _run_of_days(
        self, packed: pl.DataFrame, first: int, last: int, place: Callable[[pl.DataFrame], pl.Series]
    ) -> pl.DataFrame:
        """The days on either side are worked out too, since a record may reach past midnight."""
        start = pl.col("utc_day") * _DAY + pl.col("start")
        records = (
            packed.filter(pl.col("utc_day").is_between(first - 2, last + 2))
            .with_columns(pl.col("source").rank("dense"))
            .explode("start", "end", "steps")
            .with_columns(start=start, end=start + pl.col("end"), steps=pl.col("steps").cast(pl.Float64).fill_null(0))
        )
        records = records.with_columns(date=place(records.with_columns(pl.from_epoch("start", "s"))))
        is_ours = pl.col("date").to_physical().is_between(first, last)
        once = records.filter(pl.struct(self._identity).is_last_distinct())
        self._account.dropped[daily.REPEATS] += records.filter(is_ours).height - once.filter(is_ours).height

        sources = once.group_by("date", "source").agg(pl.sum("steps")).sort("steps", "source", descending=[True, False])
        turns = sources.select("date", "source", turn=pl.int_range(pl.len()).over("date"))
        once = once.join(turns, on=["date", "source"]).sort("start")
        counted = _counted(*(once[name].to_numpy() for name in ("start", "end", "turn", "steps")))
        ours = once.with_columns(counted=counted).filter(is_ours)
        ours = self._account.keep(ours, pl.col("counted"), "step records that overlap another device's")
        return ours.group_by("date").agg(pl.sum("steps"))


def _counted(
    start: NDArray[np.int64], end: NDArray[np.int64], turn: NDArray[np.int64], steps: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Records are in order of `start`. One of no steps hides nothing: its device may have been lying on a table."""
    counted = turn == 0
    for now in range(1, turn.max(initial=0) + 1):
        taken, own = counted & (steps > 0), turn == now
        covered_until = np.maximum.accumulate(np.append(np.iinfo(np.int64).min, end[taken]))
        counted[own] = covered_until[np.searchsorted(start[taken], end[own])] <= start[own]
    return counted
