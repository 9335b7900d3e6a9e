"""Apple Health: export.xml, whose name follows the phone's language."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from zoneinfo import ZoneInfo

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice, progress
from hushcount.donor.exports import daily
from hushcount.donor.exports.apple_xml import RESTING, SLEEP, STEPS, WEIGHT, batches
from hushcount.donor.exports.job import KILOGRAMS, Account, ImportJob
from hushcount.donor.exports.members import Member
from hushcount.donor.exports.steps import StepTally
from hushcount.study.tables.grid import shown
from hushcount.study.tables.stamps import to_zone

NAME = "Apple Health"
_FIELDS = dict.fromkeys(("type", "sourceName", "unit", "value", "startDate", "endDate", "HKTimeZone"), pl.String)
_EXPORT_DATE = re.compile(rb"<ExportDate\s+value=.(\d{4})-?(\d\d)-?(\d\d)[ T]?(\d\d):?(\d\d)")


def recognises(member: Member) -> bool:
    return member.name.endswith(".xml") and bool(re.search(rb"<(!DOCTYPE\s+)?HealthData\b", member.head))


def read(members: list[Member], job: ImportJob) -> list[pl.DataFrame]:
    *days, rates = daily.newest_of_each([(_dated(member), _read_one(member, job)) for member in members], job)
    return [*days, daily.one_source(rates, job.account)]


def _dated(member: Member) -> Member:
    """An export states when it was made, by the phone's clock."""
    stated = _EXPORT_DATE.search(next(member.pieces()))
    return replace(member, modified=tuple(map(int, stated.groups())) if stated else ())


def _read_one(member: Member, job: ImportJob) -> list[pl.DataFrame]:
    account, calendar = job.account, _Calendar()
    steps, others = StepTally(account, corrects=False), []
    with progress(f"Reading {member.label}", member.size) as advance:
        for batch in batches(member):
            records = _frame(batch.records)
            walks = records.filter(type=STEPS)
            steps.add(_times(member, walks, calendar).with_columns(steps=_value(member, walks)))
            others.append(records.filter(pl.col("type").is_in([SLEEP, WEIGHT, RESTING])))
            advance(batch.bytes_read)
    stages, weights, rates = (pl.concat(others).filter(type=kind) for kind in (SLEEP, WEIGHT, RESTING))
    slept = _times(member, _asleep(stages, account), calendar)
    weighed = _times(member, weights, calendar).with_columns(weight_kg=_kilograms(member, weights, account))
    account.read["resting heart rates"] += rates.height
    # A resting rate spans most of a day, and may start before its midnight or end after the next.
    middle = pl.col("start") + (pl.col("end") - pl.col("start")) / 2
    rested = _times(member, rates, calendar).with_columns(start=middle, resting_hr=_value_or_zero(member, rates))
    calendar.settle(job)
    return [
        steps.days(calendar.dates),
        daily.sleep_from_stages(slept.with_columns(date=calendar.dates(slept, "end")), account),
        daily.mean_weights(weighed.select("start", "weight_kg", date=calendar.dates(weighed)), account),
        daily.mean_resting_rates(rested.select("source", "start", "resting_hr", date=calendar.dates(rested)), account),
    ]


class _Calendar:
    """Every stamp has the offset that the phone had on the day of the export, so a zone must place the days."""

    def __init__(self) -> None:
        self.named: Counter[str] = Counter()
        self.offsets: set[dt.timedelta] = set()
        self._usual: str | None = None

    def settle(self, job: ImportJob) -> None:
        """Choose the zone of the records that name none."""
        self._usual = job.layout.time_zone
        if self._usual or not self.offsets:
            return
        zones = [*(zone for zone, _ in self.named.most_common()), *filter(None, [job.home_zone])]
        self._usual = next(filter(self._is_home, zones), None)
        guide = (
            f"{self._usual}, " + ("which other records name" if self._usual in self.named else "this computer's zone")
            if self._usual
            else "the offset from UTC on the day of the export, which is an hour out across a clock change"
        )
        job.account.notes.append(f"records with no time zone are placed by {guide}; --time-zone gives the wearer's")

    def _is_home(self, zone: str) -> bool:
        """A zone that the export's own offset rules out is that of a journey."""
        seasons = (dt.datetime(year, month, 1) for year in range(2014, dt.date.today().year + 1) for month in (1, 7))
        return any(ZoneInfo(zone).utcoffset(moment) in self.offsets for moment in seasons)

    def dates(self, records: pl.DataFrame, moment: str = "start") -> pl.Series:
        utc = records[moment]
        local = to_zone(utc, self._usual) if self._usual else utc + records[f"{moment}_offset"]
        for zone in records["zone"].drop_nulls().unique():
            local = to_zone(utc, zone).zip_with(records["zone"].eq_missing(zone), local)
        return local.dt.date()


@cache
def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
        to_zone(pl.Series(dtype=pl.Datetime), name)
    except (KeyError, ValueError, OSError, pl.exceptions.PolarsError):
        return False
    return True


def _frame(tags: list[dict[str, str]]) -> pl.DataFrame:
    records = pl.DataFrame({name: [tag.get(name) for tag in tags] for name in _FIELDS}, _FIELDS)
    if records["sourceName"].has_nulls():  # The earliest exports call it `source`.
        older = pl.Series([tag.get("source") for tag in tags], dtype=pl.String)
        records = records.with_columns(pl.col("sourceName").fill_null(older))
    return records


def _times(member: Member, records: pl.DataFrame, calendar: _Calendar) -> pl.DataFrame:
    """`start` and `end` in UTC, the offset that each was written with, the record's own `zone` if any, and `source`."""
    times = {}
    records = records.with_columns(pl.col("endDate").fill_null(pl.col("startDate")))
    for name in ("start", "end"):
        written, offset = _stamps(records[f"{name}Date"])
        times[name], times[f"{name}_offset"] = _checked(member, records, f"{name}Date", written - offset), offset
    named = records["HKTimeZone"]
    zones = named.set(~named.is_in([*filter(_is_zone, named.drop_nulls().unique())]).fill_null(False), None)
    calendar.named.update(zones.drop_nulls())
    calendar.offsets.update(times["start_offset"].filter(zones.is_null()).unique())
    # Never by `device`, which holds a memory address that keeps changing.
    return pl.DataFrame({**times, "zone": zones, "source": records["sourceName"].fill_null("")})


def _stamps(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """From `2024-02-05 08:00:00 -0800`, or `20240205080000-0800` as in the earliest exports."""
    written = text.str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False, time_unit="us", cache=False)
    if written.has_nulls():
        digits = text.str.replace_all(r"[-:T ]", "").str.head(14)
        written = digits.str.to_datetime("%Y%m%d%H%M%S", strict=False, time_unit="us")
    ends = text.str.tail(6)
    offsets = {end: _offset(end) for end in ends.drop_nulls().unique()}
    return written, ends.replace_strict(offsets, default=None, return_dtype=pl.Duration("us")).cast(pl.Duration("us"))


def _offset(ending: str) -> dt.timedelta | None:
    found = re.search(r"([+-])([01]\d):?([0-5]\d)$", ending)
    return int(f"{found[1]}1") * dt.timedelta(hours=int(found[2]), minutes=int(found[3])) if found else None


def _asleep(records: pl.DataFrame, account: Account) -> pl.DataFrame:
    account.read["sleep records"] += records.height
    asleep = pl.col("value").str.starts_with("HKCategoryValueSleepAnalysisAsleep")
    return account.keep(records, asleep, "records of time in bed or awake")


def _kilograms(member: Member, records: pl.DataFrame, account: Account) -> pl.Series:
    account.read["weights"] += records.height
    unit = records["unit"].str.to_lowercase().replace_strict(KILOGRAMS, default=None, return_dtype=pl.Float64)
    return _value_or_zero(member, records) * _checked(member, records, "unit", unit)


def _value_or_zero(member: Member, records: pl.DataFrame) -> pl.Series:
    return _value(member, records.with_columns(pl.col("value").replace("", None).fill_null("0")))


def _value(member: Member, records: pl.DataFrame) -> pl.Series:
    numbers = records["value"].cast(pl.Float64, strict=False)
    return _checked(member, records, "value", numbers.set(~numbers.is_between(0, 1e9).fill_null(False), None))


def _checked(member: Member, records: pl.DataFrame, name: str, read: pl.Series) -> pl.Series:
    if read.has_nulls() and member.lenient and read.dtype.is_numeric():
        notice(f"{member.label}: records whose {name} cannot be read count as missing")
        return read.fill_null(0)
    if read.has_nulls():
        record = records.filter(read.is_null()).row(0, named=True)
        raise HushcountError(
            f"{member.label}: the {record['type']} record that starts at {shown(record['startDate'])} has "
            f"{name}={shown(record[name] or '')}, which cannot be read; delete it in the Health app and export again"
        )
    return read
