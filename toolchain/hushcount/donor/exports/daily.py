"""The rules that turn any vendor's records into one value a day.

Records are frames with a `date`, and with a `person` where an export holds several people.
"""

from __future__ import annotations

import datetime as dt
from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import reduce
from zoneinfo import ZoneInfo

import polars as pl

from hushcount.core.columns import column
from hushcount.donor.exports.job import Account, ImportJob
from hushcount.donor.exports.members import Member

MEASURES = ("steps", "sleep_min", "weight_kg", "resting_hr")
REPEATS = "repeated records"
_SAME_SLEEP = dt.timedelta(hours=1)
_DAYS_OF_A_NEW_DEVICE = 14  # Fewer may be those of a spare, worn while the usual one was left off.
_FAR_WEST = "Pacific/Honolulu"  # For a wearer whose zone is not known: a day that is over there is over for them.


def keys(frame: pl.DataFrame) -> list[str]:
    return ["person", "date"] if "person" in frame.columns else ["date"]


def no_days(measure: str) -> pl.DataFrame:
    return pl.DataFrame(schema={"date": pl.Date, measure: pl.Float64})


def side_by_side(measures: list[pl.DataFrame]) -> pl.DataFrame:
    """One row a day, with every measure."""
    days = reduce(lambda left, right: left.join(right, on=keys(left), how="full", coalesce=True), measures)
    absent = [pl.lit(None, pl.Float64).alias(name) for name in MEASURES if name not in days.columns]
    return days.with_columns(absent).select(*keys(days), *MEASURES)


def newest(editions: Iterable[tuple[Member, pl.DataFrame]], job: ImportJob, per: Sequence[str] = ()) -> pl.DataFrame:
    """Pool the whole days of several downloads of one table. Where they share a day (or `per`), the newer has it."""
    editions = list(editions)
    signs = [
        (member.made and member.made.timestamp(), member.date_in_name, records["date"].max() or dt.date.min)
        for member, records in editions
    ]
    # A download that was renamed has no date in its name, and is not the older for that.
    told = [sign for sign in zip(*signs, strict=True) if all(sign)]
    copies = [(member.copy_number, member.modified) for member, _ in editions]
    order = sorted(zip(*told, copies, range(len(editions)), strict=True))
    ordered = [_whole_days(editions[at][0], editions[at][1], job) for *_, at in order]
    if len(ordered) == 1:
        return ordered[0]
    pooled = pl.concat(records.with_columns(edition=at) for at, records in enumerate(ordered))
    is_newest = pl.col("edition") == pl.col("edition").max().over(per or keys(pooled))
    return job.account.keep(pooled, is_newest, "records that a newer download also has").drop("edition")


def newest_of_each(downloads: list[tuple[Member, list[pl.DataFrame]]], job: ImportJob) -> list[pl.DataFrame]:
    """For downloads that each give the same measures, in the same order."""
    members, days = zip(*downloads, strict=True)
    return [newest(zip(members, measure, strict=True), job) for measure in zip(*days, strict=True)]


def _whole_days(member: Member, records: pl.DataFrame, job: ImportJob) -> pl.DataFrame:
    """Less the last day with a reading, if the export was made or the file was written before that day was over."""
    last = records.select(pl.col("date").filter(pl.any_horizontal(pl.selectors.float() > 0)).max()).item()
    if last is None:
        return records
    made = member.made
    if made and made.tzinfo:
        made = made.astimezone(ZoneInfo(job.layout.time_zone or job.home_zone or _FAR_WEST))
    written = {member.modified[:3], made and made.timetuple()[:3]}
    # The clock may be of a zone a day behind the wearer's. One that is further behind the readings tells nothing.
    if written.isdisjoint(day.timetuple()[:3] for day in (last, last - dt.timedelta(days=1))):
        return records
    job.account.notes.append(f"{last} is left out, since the export was made before that day was over")
    return records.filter(pl.col("date") < last)


def one_source(rates: pl.DataFrame, account: Account) -> pl.DataFrame:
    """From days with a `source`. Devices differ by several beats, so taking turns would look like a fever.

    The source with the most days counts. Another counts only before or after those, where it has taken its place.
    """
    kept = rates.clear()
    for own in sorted(rates.sort("source").partition_by("source"), key=len, reverse=True):
        if kept.is_empty():
            kept = own
        else:
            sides = own.filter(pl.col("date") < kept["date"].min()), own.filter(pl.col("date") > kept["date"].max())
            kept = pl.concat([kept, *(side for side in sides if side.height >= _DAYS_OF_A_NEW_DEVICE)])
    account.dropped["resting heart rates of a second device"] += rates.height - kept.height
    return kept.drop("source")


def fill_in(preferred: pl.DataFrame, other: pl.DataFrame, account: Account) -> pl.DataFrame:
    """Days from `other` only where `preferred` has none: both describe the same readings."""
    extra = other.join(preferred, on=keys(other), how="anti")
    account.dropped["days that another file of the export repeats"] += other.height - extra.height
    return pl.concat([preferred, extra])


def day_totals(records: pl.DataFrame, measure: str, account: Account) -> pl.DataFrame:
    """From totals for a day. Of several (two devices, or a download at noon) the largest counts."""
    days = records.group_by(keys(records)).agg(pl.col(measure).max())
    account.dropped["further totals for one day (the largest counts)"] += records.height - days.height
    return worn(days, measure, account)


def worn(days: pl.DataFrame, measure: str, account: Account) -> pl.DataFrame:
    what = "steps" if measure == "steps" else "sleep"
    least, _ = column(measure).plausible or (0, 0)
    return account.keep(days, pl.col(measure) >= least, f"days with no {what} (device not worn)")


def mean_weights(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    """From `time` and `weight_kg`."""
    return _means(records, "weight_kg", "weights", account)


def mean_resting_rates(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    return _means(records, "resting_hr", "resting heart rates", account)


def _means(records: pl.DataFrame, measure: str, what: str, account: Account) -> pl.DataFrame:
    records = account.keep(records, pl.col(measure) > 0, f"{what} that are 0 or blank")
    records = account.keep(records, pl.struct(pl.all()).is_first_distinct(), REPEATS)
    return records.group_by(*keys(records), pl.col("^source$")).agg(pl.col(measure).mean())


def sleep_from_summaries(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    """From one record a sleep: `start`, `end`, `sleep_min` and the `date` on which it ended."""
    records = account.keep(records, pl.col("sleep_min") > 0, "sleeps with no minutes asleep")
    records = _forwards(records, account).sort("sleep_min", "start", "end", descending=True)
    return _without_overlaps(records, account)


def _without_overlaps(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    """Each day's total of the sleeps that overlap none in an earlier row."""
    taken: list[tuple[dt.datetime, dt.datetime]] = []
    kept = []
    for start, end in records.select("start", "end").iter_rows():
        at = bisect(taken, (start, end))
        clashes = any((a < end and start < b) or a == start for a, b in taken[max(at - 1, 0) : at + 1])
        kept.append(not clashes)
        if not clashes:
            taken.insert(at, (start, end))
    records = account.keep(
        records, pl.lit(pl.Series(kept, dtype=pl.Boolean)), "sleeps logged twice (the longer counts)"
    )
    return records.group_by("date").agg(pl.col("sleep_min").sum())


def sleep_from_stages(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    """From stretches of sleep that may overlap: `source`, `start`, `end` and the `date` of `end`.

    Sources wake at different times, so joining their stretches would erase the waking. The one with the most sleep has
    the night, and another adds only sleeps that overlap none of those.
    """
    covered_until = pl.col("end").cum_max().shift()
    fresh = pl.col("end") - pl.max_horizontal("start", covered_until)
    number = (pl.col("start") - covered_until >= _SAME_SLEEP).fill_null(True).cum_sum()
    minutes = (fresh.dt.total_seconds() / 60).clip(lower_bound=0)
    stages = (
        _forwards(records, account)
        .sort("start", "end")
        .with_columns(night=number, sleep=number.over("source"), sleep_min=minutes.over("source"))
        .with_columns(pl.col("date").get(pl.col("end").arg_max()).over("night"))
    )
    stages = account.keep(stages, pl.col("sleep_min") > 0, "sleep records that others cover")
    sleeps = stages.group_by("date", "night", "source", "sleep").agg(
        pl.min("start"), pl.max("end"), pl.sum("sleep_min")
    )
    in_turn = sleeps.sort(pl.sum("sleep_min").over("night", "source"), "source", descending=True)
    return worn(_without_overlaps(in_turn, account), "sleep_min", account)


def _forwards(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    # A short sleep on the night that clocks go back may seem to end up to an hour before it began.
    return account.keep(records, pl.col("end") > pl.col("start") - _SAME_SLEEP, "sleeps that end before they start")
