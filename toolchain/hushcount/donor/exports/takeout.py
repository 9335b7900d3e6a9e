"""Fitbit through Google Takeout: JSON files, which newer archives repeat as CSV in a second tree."""

import datetime as dt
import math
import re
from array import array
from collections import defaultdict
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from statistics import median
from zoneinfo import ZoneInfo

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import date_of, day_number
from hushcount.donor.exports import daily
from hushcount.donor.exports.daily import StepTally, rows_of
from hushcount.donor.exports.members import (
    OUTSIDE_WINDOW,
    ImportJob,
    Member,
    Records,
    amounts,
    clock_times,
    dates,
    days_at,
    records_of,
)
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.layout import KILOGRAMS, Wanted
from hushcount.donor.tables.stamps import DAY, MINUTE, SECOND, read_stamps, to_zone

NAME = "Fitbit (Google Takeout)"
_JSON = re.compile(r"(steps|sleep|weight|resting_heart_rate)-\d{4}-\d\d-\d\d ?(\(\d+\))?\.json")
_CSV = re.compile(r"(steps|weight|usersleeps|daily_resting_heart_rate)(_\d{4}-\d\d-\d\d)? ?(\(\d+\))?\.csv")
_OWN_FOLDER = re.compile(
    r"(?i)takeout ?\d?|fitbit|google health|global export data|.*googledata|physical activity|personal & account"
    r"|steps|(user)?sleeps?|weight|(daily.)?resting.heart.rate"
)
_DAY = dt.timedelta(days=1)
_HEIGHTS = (1.37, 2.3)  # Metres. Kilograms taken for pounds make a wearer of 2 m seem 1.35 m tall.


def recognises(member: Member) -> bool:
    if _CSV.fullmatch(member.name):
        return bool(re.search(rb"(?i)data source|weight grams|minutes_asleep|timestamp\W+(steps|beats)", member.head))
    return bool(_JSON.fullmatch(member.name))


def wearer(member: Member) -> str:
    """The folders above those that Takeout sorts one wearer's files into."""
    above = re.sub(r"(?i)(_googledata/).*", r"\1", member.place)
    return "/".join(part for part in above.split("/")[:-1] if not _OWN_FOLDER.fullmatch(part))


def read(members: list[Member], job: ImportJob) -> Records:
    """The parts of one download are read as one, since a day may lie in two of them."""
    downloads = defaultdict(list)
    for member in members:
        downloads[member.made and member.made.date()].append(member)
    editions = [
        (max(own, key=attrgetter("date_in_name", "modified")), _read_one(own, job)) for own in downloads.values()
    ]
    return daily.newest_of_each(editions, job)


def _read_one(members: list[Member], job: ImportJob) -> list[Records]:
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


def _without_cut_days(days: Records, members: list[Member], zone: str, job: ImportJob) -> Records:
    """Leave out each day that may go on in a file that is not here, as when one part of a download is given alone.

    A file is named for its first day, and holds 30 days as JSON or the month as CSV. It is cut at midnight, which may
    be the wearer's, that of where they were, or UTC's.
    """
    starts, cut = set(filter(None, map(_start, members))), set()

    def has_neighbour(start: dt.datetime, side: int) -> bool:
        """A file before (-1) or after (1) that one, or else its days, where someone has joined files."""
        middle = day_number(start.date()) + 15 + 30 * side
        has_days = any(abs(record.day - middle) <= 12 for record in days)
        return has_days or any(0 < (other - start).days * side <= 31 for other in starts)

    for start in starts:
        next_month = (start.replace(day=1) + 31 * _DAY).replace(day=1)
        end = start + 30 * _DAY if members[0].name.endswith(".json") else next_month
        if not has_neighbour(start, -1):
            cut.add(start - dt.timedelta(seconds=1))
        if not has_neighbour(start, 1):
            cut.add(end)
    cut_days = {day_number(moment.astimezone(ZoneInfo(name)).date()) for moment in cut for name in ("UTC", zone)}
    for day in map(date_of, sorted(cut_days.intersection(record.day for record in days))):
        job.account.notes.append(f"{day} is left out: its rest may be in another part, so give all parts together")
    return [record for record in days if record.day not in cut_days]


def _start(member: Member) -> dt.datetime | None:
    with suppress(ValueError):
        return dt.datetime.fromisoformat("".join(re.findall(r"20\d\d-\d\d-\d\d", member.name)) + "T00:00Z")
    return None


def _within(members: list[Member], window: range | None) -> list[Member]:
    """A file is not needed if it starts well after the window, or a later one starts well before it."""
    if window is None:
        return members
    starts = {member: day_number(start.date()) for member in members if (start := _start(member))}
    first = max((day for day in starts.values() if day < window.start - 31), default=-math.inf)
    return [member for member in members if first <= starts.get(member, first) <= window.stop + 31]


def _steps(members: list[Member], job: ImportJob) -> Records:
    """From records of a minute each."""
    tally, zone, needed = StepTally(job.account, corrects=True), "UTC", _within(members, job.window)
    job.account.dropped[OUTSIDE_WINDOW] += len(members) - len(needed)
    for member in needed:
        if member.name.endswith(".json"):
            grid = member.json_grid(("dateTime", "value"), cells=job.cells)
            time, value, source = grid.at(0, "time"), grid.at(1, "steps"), None
        else:
            grid = member.grid(Wanted(("time", "steps", "data source"), job.layout, job.cells))
            time, value, source = grid.need("time"), grid.need("steps"), grid.find("data source")
        if grid.height:
            zone, steps = job.zone(member.label), [count or 0.0 for count in amounts(value)]
            walks = [list(read_stamps(time).instants()), array("d", [MINUTE]) * grid.height, steps]
            for name in source.raw.distinct() if source else [None]:
                tally.add(name or "", zone, rows_of(walks, source.raw.rows([name])) if source else walks)
    return _without_cut_days(tally.days(lambda zone, utc: to_zone(int(utc), zone) // DAY), members, zone, job)


def _json_sleeps(members: list[Member], job: ImportJob) -> Records:
    logs = []
    for member in members:
        grid = member.json_grid(("logId", "startTime", "endTime", "minutesAsleep"), job.layout)
        # These stamps are local already.
        starts, ends = clock_times(grid.need("startTime")), clock_times(grid.need("endTime"))
        ids = (log or start for log, start in zip(grid.need("logId").cells, starts, strict=True))
        logs += records_of(days_at(ends), sleep=ids, start=starts, end=ends, sleep_min=amounts(grid.need("sleep_min")))
        job.account.read["sleeps"] += grid.height
    if not members:
        return []
    latest = daily.once(logs[::-1], job.account, "sleep")
    return _without_cut_days(daily.sleep_from_summaries(latest, job.account), members, "UTC", job)


def _csv_sleeps(members: list[Member], job: ImportJob) -> Records:
    sleeps = []
    for member in members:
        grid = job.grid(member, "sleeps", "sleep_start", "sleep_end", "sleep_min")
        starts, ends = (read_stamps(grid.need(name)).instants() for name in ("sleep_start", "sleep_end"))
        days = days_at(map(to_zone, ends, repeat(job.zone(member.label))))
        sleeps += records_of(days, start=starts, end=ends, sleep_min=amounts(grid.need("sleep_min")))
    return daily.sleep_from_summaries(sleeps, job.account) if members else []


def _json_weights(members: list[Member], in_grams: Records, job: ImportJob) -> Records:
    """`in_grams` has the days of the CSV tree."""
    logs, bmis = [], []
    for member in members:
        grid = member.json_grid(("date", "time", "weight", "bmi"))
        logs += records_of(dates(grid.need("date")), time=grid.columns[1], weight_kg=amounts(grid.need("weight")))
        bmis += [float(bmi) if re.fullmatch(r"[0-9]+\.?[0-9]*", bmi or "") else 0 for bmi in grid.columns[3]]
        job.account.read["weights"] += grid.height
    if not members or not job.needs_weights:
        return []
    known = {record.day: record.weight_kg for record in in_grams}
    is_needed = any(log.weight_kg for log in logs if log.day not in known)
    size = KILOGRAMS[_json_unit(members[0].label, logs, bmis, known, job) if is_needed else "lb"]
    converted = [log._replace(weight_kg=log.weight_kg and log.weight_kg * size) for log in logs]
    return daily.day_means(converted, "weight_kg", job.account)


def _json_unit(source: str, logs: Records, bmis: list[float], known: dict[int, float], job: ImportJob) -> str:
    """Pounds, whatever the wearer uses, unless the BMI or the CSV tree's `known` kilograms say otherwise."""
    ratios = []
    for log in logs:
        nearby = (log.day + side * gap for gap in range(31) for side in (1, -1))
        if log.weight_kg and (kilograms := next(filter(None, map(known.get, nearby)), None)):
            ratios.append(log.weight_kg / kilograms)
    per_bmi = [log.weight_kg / bmi for log, bmi in zip(logs, bmis, strict=True) if log.weight_kg and bmi]

    def fits(unit: str) -> bool:
        if ratios:
            return bool(0.8 <= median(ratios) * KILOGRAMS[unit] <= 1.25)
        return not per_bmi or _HEIGHTS[0] <= math.sqrt(median(per_bmi) * KILOGRAMS[unit]) <= _HEIGHTS[1]

    if fits("lb"):
        job.account.notes.append("Takeout's JSON weights are in pounds, whatever the app shows, and were converted")
        return "lb"
    if job.weight_unit and fits(job.weight_unit):
        return job.weight_unit
    raise HushcountError(
        f"{source}: Takeout's JSON weights are usually in pounds, but the BMI or weight.csv contradicts that here",
        "give their true unit with --weight-unit, or leave those files out",
        "weight_unit",
    )


def _csv_weights(members: list[Member], job: ImportJob) -> Records:
    weights = []
    for member in members:
        grid = job.grid(member, "weights", "time", "weight grams")
        if grid.height:
            stamps, zone = read_stamps(grid.need("time")).instants(), job.zone(member.label)
            # A weight typed in for a day is stamped with that day's last second, in no zone.
            times = [utc if utc % DAY >= DAY - SECOND else to_zone(utc, zone) for utc in stamps]
            kilograms = Cells(amounts(grid.need("weight grams"), whole=True)).scaled(KILOGRAMS["g"])
            weights += records_of(days_at(times), time=times, weight_kg=kilograms)
    return daily.day_means(weights, "weight_kg", job.account) if weights else []


def _json_resting(members: list[Member], job: ImportJob) -> Records:
    """Unlike those of steps, these stamps label the wearer's own days."""
    editions = []
    for member in members:
        grid = member.json_grid(("dateTime", "value.value"))
        job.account.read["resting heart rates"] += grid.height
        rates = records_of(dates(grid.at(0, "date")), source=repeat(NAME), resting_hr=amounts(grid.at(1, "resting_hr")))
        # A file is filled out to a year with zeros, which must not displace another file's days.
        editions.append((member, daily.day_means(rates, "resting_hr", job.account)))
    return daily.newest(editions, job) if editions else []


def _csv_resting(members: list[Member], job: ImportJob) -> Records:
    """Fitbit labels its own days with midnight UTC. Other apps' rates have a true time."""
    editions = []
    for member in members:
        grid = job.grid(member, "resting heart rates", "time", "beats per minute")
        stamps = read_stamps(grid.need("time")).instants()
        days = days_at(to_zone(utc, job.zone(member.label)) if utc % DAY else utc for utc in stamps)
        sources = ("other apps" if utc % DAY else NAME for utc in stamps)
        rates = records_of(days, source=sources, resting_hr=amounts(grid.need("beats per minute")))
        editions.append((member, daily.day_means(rates, "resting_hr", job.account)))
    return daily.newest(editions, job) if editions else []
