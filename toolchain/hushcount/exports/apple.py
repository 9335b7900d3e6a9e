"""Apple Health: export.xml, whose name follows the phone's language."""

from __future__ import annotations

import re

import polars as pl

from hushcount.errors import HushcountError
from hushcount.exports import daily
from hushcount.exports.apple_xml import SLEEP, STEPS, WEIGHT, batches
from hushcount.exports.members import Member
from hushcount.exports.reading import KILOGRAMS, Account, Reading
from hushcount.notices import progress
from hushcount.tables.grid import shown

NAME = "Apple Health"
_FIELDS = dict.fromkeys(("type", "sourceName", "unit", "value", "startDate", "endDate"), pl.String)
_STAMP = "%Y-%m-%d %H:%M:%S %z"


def recognises(member: Member) -> bool:
    return member.name.endswith(".xml") and bool(re.search(rb"<(!DOCTYPE\s+)?HealthData\b", member.head))


def read(members: list[Member], reading: Reading) -> list[pl.DataFrame]:
    editions = [(member, _read_one(member, reading.account)) for member in members]
    by_measure = ([(member, days[at]) for member, days in editions] for at in range(len(daily.MEASURES)))
    return [daily.newest(days, reading.account) for days in by_measure]


def _read_one(member: Member, account: Account) -> list[pl.DataFrame]:
    steps, stages, weights = daily.StepTally(account), [], []
    with progress(f"Reading {member.label}", member.size) as advance:
        for batch in batches(member):
            records = pl.DataFrame({name: [tag.get(name) for tag in batch.records] for name in _FIELDS}, _FIELDS)
            steps.add(_steps(member, records.filter(type=STEPS)), identity=["source", "start", "end", "steps"])
            stages.append(_stages(member, records.filter(type=SLEEP), account))
            weights.append(_weights(member, records.filter(type=WEIGHT), account))
            advance(batch.bytes_read)
    return [
        steps.days(),
        daily.sleep_from_stages(pl.concat(stages), account),
        daily.mean_weights(pl.concat(weights), account),
    ]


def _steps(member: Member, records: pl.DataFrame) -> pl.DataFrame:
    return records.select(
        date=_local_date(member, records, "startDate"),
        source="sourceName",  # Never `device`, which holds a memory address that keeps changing.
        start="startDate",
        end="endDate",
        steps=_value(member, records),
    )


def _stages(member: Member, records: pl.DataFrame, account: Account) -> pl.DataFrame:
    account.read["sleep records"] += records.height
    asleep = pl.col("value").str.starts_with("HKCategoryValueSleepAnalysisAsleep")
    records = account.keep(records, asleep, "records of time in bed or awake")
    start, end = (
        _checked(member, records, name, records[name].str.to_datetime(_STAMP, strict=False, time_unit="us"))
        for name in ("startDate", "endDate")
    )
    return pl.DataFrame({"date": _local_date(member, records, "endDate"), "start": start, "end": end})


def _weights(member: Member, records: pl.DataFrame, account: Account) -> pl.DataFrame:
    account.read["weights"] += records.height
    unit = records["unit"].str.to_lowercase().replace_strict(KILOGRAMS, default=None, return_dtype=pl.Float64)
    records = records.with_columns(pl.col("value").replace("", None).fill_null("0"))
    kilograms = _value(member, records) * _checked(member, records, "unit", unit)
    date = _local_date(member, records, "startDate")
    return pl.DataFrame({"date": date, "time": records["startDate"], "weight_kg": kilograms})


def _local_date(member: Member, records: pl.DataFrame, name: str) -> pl.Series:
    days = records[name].str.extract(r"^(\d{4}-\d\d-\d\d)[ T]").str.to_date("%Y-%m-%d", strict=False)
    return _checked(member, records, name, days)


def _value(member: Member, records: pl.DataFrame) -> pl.Series:
    numbers = records["value"].cast(pl.Float64, strict=False)
    return _checked(member, records, "value", numbers.set(~numbers.is_between(0, 1e9).fill_null(False), None))


def _checked(member: Member, records: pl.DataFrame, name: str, read: pl.Series) -> pl.Series:
    if read.has_nulls():
        record = records.filter(read.is_null()).row(0, named=True)
        raise HushcountError(
            f"{member.label}: the {record['type']} record that starts at {shown(record['startDate'])} has "
            f"{name}={shown(record[name] or '')}, which cannot be read; delete it in the Health app and export again"
        )
    return read
