"""Fitbit through Google Takeout: JSON files, which newer archives repeat as CSV in a second tree."""

from __future__ import annotations

import datetime as dt
import re
from collections import defaultdict
from contextlib import suppress
from operator import attrgetter
from zoneinfo import ZoneInfo

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import daily
from hushcount.donor.exports.job import KILOGRAMS, ImportJob, amounts, clock_times
from hushcount.donor.exports.json_lists import json_grid
from hushcount.donor.exports.members import Member
from hushcount.donor.exports.steps import StepTally
from hushcount.study.tables.headings import Wanted
from hushcount.study.tables.stamps import read_stamps, to_zone

NAME = "Fitbit (Google Takeout)"
_JSON = re.compile(r"(steps|sleep|weight|resting_heart_rate)-\d{4}-\d\d-\d\d ?(\(\d+\))?\.json")
_CSV = re.compile(r"(steps|weight|usersleeps|daily_resting_heart_rate)(_\d{4}-\d\d-\d\d)? ?(\(\d+\))?\.csv")
_OWN_FOLDER = re.compile(
    r"(?i)takeout ?\d?|fitbit|google health|global export data|.*googledata|physical activity|personal & account"
    r"|steps|(user)?sleeps?|weight|(daily.)?resting.heart.rate"
)
_DAY = dt.timedelta(days=1)
_NO_RATES = pl.DataFrame(schema={"date": pl.Date, "source": pl.String, "resting_hr": pl.Float64})
_HEIGHTS = (1.37, 2.3)  # Metres. Kilograms taken for pounds make a wearer of 2 m seem 1.35 m tall.


def recognises(member: Member) -> bool:
    if _CSV.fullmatch(member.name):
        return bool(re.search(rb"(?i)data source|weight grams|minutes_asleep|timestamp\W+(steps|beats)", member.head))
    return bool(_JSON.fullmatch(member.name))


def wearer(member: Member) -> str:
    """The folders above those that Takeout sorts one wearer's files into."""
    above = re.sub(r"(?i)(_googledata/).*", r"\1", member.place)
    return "/".join(part for part in above.split("/")[:-1] if not _OWN_FOLDER.fullmatch(part))


def read(members: list[Member], job: ImportJob) -> list[pl.DataFrame]:
    """The parts of one download are read as one, since a day may lie in two of them."""
    downloads = defaultdict(list)
    for member in members:
        downloads[member.made and member.made.date()].append(member)
    editions = [
        (max(own, key=attrgetter("date_in_name", "modified")), _read_one(own, job)) for own in downloads.values()
    ]
    *days, rates = daily.newest_of_each(editions, job)
    return [*days, daily.one_source(rates, job.account)]


def _read_one(members: list[Member], job: ImportJob) -> list[pl.DataFrame]:
    def files(kind: str, suffix: str) -> list[Member]:
        found = [member for member in members if member.name.startswith(kind) and member.name.endswith(suffix)]
        return sorted(found, key=lambda member: (member.date_in_name, member.copy_number, member.modified))

    # The JSON steps are Fitbit's own merger of all devices, so they come first.
    steps = _steps(files("steps", ".json"), job), _steps(files("steps", ".csv"), job)
    sleeps = _json_sleeps(files("sleep", ".json"), job), _csv_sleeps(files("usersleeps", ".csv"), job)
    # The CSV weights state their unit, so they come first.
    weights = _csv_weights(files("weight", ".csv"), job)
    weights = daily.fill_in(weights, _json_weights(files("weight", ".json"), weights, job), job.account)
    resting = _json_resting(files("resting", ".json"), job), _csv_resting(files("daily_resting", ".csv"), job)
    return [weights, *(daily.fill_in(*trees, job.account) for trees in (steps, sleeps, resting))]


def _without_cut_days(days: pl.DataFrame, members: list[Member], zone: str, job: ImportJob) -> pl.DataFrame:
    """Leave out each day that may go on in a file that is not here, as when one part of a download is given alone.

    A file is named for its first day, and holds 30 days as JSON or the month as CSV. It is cut at midnight, which may
    be the wearer's, that of where they were, or UTC's.
    """
    starts, cut = set(filter(None, map(_start, members))), set()

    def has_neighbour(start: dt.datetime, side: int) -> bool:
        """A file before (-1) or after (1) that one, or else its days, where someone has joined files."""
        middle = (start + (15 + 30 * side) * _DAY).date()
        has_days = days["date"].is_between(middle - 12 * _DAY, middle + 12 * _DAY).any()
        return has_days or any(0 < (other - start).days * side <= 31 for other in starts)

    for start in starts:
        next_month = (start.replace(day=1) + 31 * _DAY).replace(day=1)
        end = start + 30 * _DAY if members[0].name.endswith(".json") else next_month
        if not has_neighbour(start, -1):
            cut.add(start - dt.timedelta(seconds=1))
        if not has_neighbour(start, 1):
            cut.add(end)
    dates = {moment.astimezone(ZoneInfo(name)).date() for moment in cut for name in ("UTC", zone)}
    for day in sorted(dates.intersection(days["date"])):
        job.account.notes.append(f"{day} is left out: its rest may be in another part, so give all parts together")
    return days.filter(~pl.col("date").is_in(list(dates)))


def _start(member: Member) -> dt.datetime | None:
    with suppress(ValueError):
        return dt.datetime.fromisoformat("".join(re.findall(r"20\d\d-\d\d-\d\d", member.name)) + "T00:00Z")
    return None


def _steps(members: list[Member], job: ImportJob) -> pl.DataFrame:
    """From records of a minute each."""
    tally, zone = StepTally(job.account, corrects=True), "UTC"
    for member in members:
        if member.name.endswith(".json"):
            grid = json_grid(member, ("dateTime", "value"))
            time, steps, source = grid.at(0, "time"), grid.at(1, "steps"), None
        else:
            grid = member.grid(Wanted(("time", "steps", "data source"), job.layout))
            time, steps, source = grid.need("time"), grid.need("steps"), grid.find("data source")
        if grid.cells.height:
            zone = job.zone(member.label)
            records = pl.DataFrame({"start": read_stamps(time).instants(), "steps": amounts(steps)})
            end = pl.col("start") + pl.duration(minutes=1)
            tally.add(records.with_columns(end=end, source=source.cells.cast(pl.String) if source else pl.lit("")))
    days = tally.days(lambda records: to_zone(records["start"], zone).dt.date())
    return _without_cut_days(days, members, zone, job)


def _json_sleeps(members: list[Member], job: ImportJob) -> pl.DataFrame:
    logs = []
    for member in members:
        grid = json_grid(member, ("logId", "startTime", "endTime", "minutesAsleep"), job.layout)
        start, end = clock_times(grid.need("startTime")), clock_times(grid.need("endTime"))
        log, minutes = grid.need("logId").cells.fill_null(start.cast(pl.String)), amounts(grid.need("sleep_min"))
        logs.append(pl.DataFrame({"log": log, "date": end.dt.date(), "start": start, "end": end, "sleep_min": minutes}))
        job.account.read["sleeps"] += grid.cells.height
    if not logs:
        return daily.no_days("sleep_min")
    records = job.account.keep(pl.concat(logs), pl.col("log").is_last_distinct(), daily.REPEATS)
    # These stamps are local already.
    return _without_cut_days(daily.sleep_from_summaries(records, job.account), members, "UTC", job)


def _csv_sleeps(members: list[Member], job: ImportJob) -> pl.DataFrame:
    sleeps = []
    for member in members:
        grid = job.grid(member, "sleeps", "sleep_start", "sleep_end", "sleep_min")
        start, end = (read_stamps(grid.need(name)).instants() for name in ("sleep_start", "sleep_end"))
        date, minutes = to_zone(end, job.zone(member.label)).dt.date(), amounts(grid.need("sleep_min"))
        sleeps.append(pl.DataFrame({"date": date, "start": start, "end": end, "sleep_min": minutes}))
    return daily.sleep_from_summaries(pl.concat(sleeps), job.account) if sleeps else daily.no_days("sleep_min")


def _json_weights(members: list[Member], in_grams: pl.DataFrame, job: ImportJob) -> pl.DataFrame:
    """`in_grams` has the days of the CSV tree."""
    logs = []
    for member in members:
        grid = json_grid(member, ("date", "time", "weight", "bmi"))
        date, bmi = clock_times(grid.need("date")).dt.date(), grid.cells["bmi"].cast(pl.Float64, strict=False)
        logs.append(
            pl.DataFrame({"date": date, "time": grid.cells["time"], "weight": amounts(grid.need("weight")), "bmi": bmi})
        )
        job.account.read["weights"] += grid.cells.height
    if not logs or not job.needs_weights:
        return daily.no_days("weight_kg")
    records, unit = pl.concat(logs), "lb"
    if records.join(in_grams, on="date", how="anti")["weight"].sum():
        unit = _json_unit(members[0].label, records.filter(pl.col("weight") > 0), in_grams, job)
    return daily.mean_weights(records.select("date", "time", weight_kg=pl.col("weight") * KILOGRAMS[unit]), job.account)


def _json_unit(source: str, records: pl.DataFrame, in_grams: pl.DataFrame, job: ImportJob) -> str:
    """Pounds, whatever the wearer uses, unless the BMI or the CSV tree says otherwise."""
    records = records.sort("date").join_asof(in_grams.sort("date"), on="date", strategy="nearest", tolerance="30d")

    def fits(unit: str) -> bool:
        kilograms = pl.col("weight") * KILOGRAMS[unit]
        height = (kilograms / pl.col("bmi")).filter(pl.col("bmi") > 0).median().sqrt()
        ratio = (kilograms / pl.col("weight_kg")).median()
        return (
            records.select(pl.coalesce(ratio.is_between(0.8, 1.25), height.is_between(*_HEIGHTS), True)).item() is True
        )

    if fits("lb"):
        job.account.notes.append("Takeout's JSON weights are in pounds, whatever the app shows, and were converted")
        return "lb"
    if job.weight_unit and fits(job.weight_unit):
        return job.weight_unit
    raise HushcountError(
        f"{source}: Takeout's JSON weights are usually in pounds, but the BMI or weight.csv contradicts that here; "
        "give their true unit with --weight-unit, or leave those files out"
    )


def _csv_weights(members: list[Member], job: ImportJob) -> pl.DataFrame:
    weights = []
    for member in members:
        grid = job.grid(member, "weights", "time", "weight grams")
        if not grid.cells.height:
            continue
        utc = read_stamps(grid.need("time")).instants()
        # A weight typed in for a day is stamped with that day's last second, in no zone.
        time = utc.zip_with(utc.dt.strftime("%T") == "23:59:59", to_zone(utc, job.zone(member.label)))
        kilograms = amounts(grid.need("weight grams"), whole=True) * KILOGRAMS["g"]
        weights.append(pl.DataFrame({"date": time.dt.date(), "time": time, "weight_kg": kilograms}))
    return daily.mean_weights(pl.concat(weights), job.account) if weights else daily.no_days("weight_kg")


def _json_resting(members: list[Member], job: ImportJob) -> pl.DataFrame:
    """Unlike those of steps, these stamps label the wearer's own days."""
    editions = []
    for member in members:
        grid = json_grid(member, ("dateTime", "value.value"))
        job.account.read["resting heart rates"] += grid.cells.height
        date, rate = clock_times(grid.at(0, "date")).dt.date(), amounts(grid.at(1, "resting_hr"))
        # A file is filled out to a year with zeros, which must not displace another file's days.
        rates = daily.mean_resting_rates(pl.DataFrame({"date": date, "source": NAME, "resting_hr": rate}), job.account)
        editions.append((member, rates))
    return daily.newest(editions, job) if editions else _NO_RATES


def _csv_resting(members: list[Member], job: ImportJob) -> pl.DataFrame:
    """Fitbit labels its own days with midnight UTC. Other apps' rates have a true time."""
    editions = []
    for member in members:
        grid = job.grid(member, "resting heart rates", "time", "beats per minute")
        time = read_stamps(grid.need("time")).instants()
        is_label = time == time.dt.truncate("1d")
        if not is_label.all():
            time = time.zip_with(is_label, to_zone(time, job.zone(member.label)))
        rates = pl.DataFrame({"date": time.dt.date(), "resting_hr": amounts(grid.need("beats per minute"))})
        source = pl.when(is_label).then(pl.lit(NAME)).otherwise(pl.lit("other apps"))
        editions.append((member, daily.mean_resting_rates(rates.with_columns(source=source), job.account)))
    return daily.newest(editions, job) if editions else _NO_RATES
