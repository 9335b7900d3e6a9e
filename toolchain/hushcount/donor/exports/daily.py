"""The rules that turn any vendor's records into one value a day."""

import math
from array import array
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, compress
from operator import add, attrgetter, itemgetter
from typing import Any
from zoneinfo import ZoneInfo

from hushcount.core.calendar import date_of
from hushcount.core.columns import column
from hushcount.donor.exports.members import Account, ImportJob, Measurement, Member, Records
from hushcount.donor.tables.stamps import DAY, HOUR, MINUTE

MEASURES = ("steps", "sleep_min", "weight_kg", "resting_hr")
REPEATS = "repeated records"
_SAME_SLEEP = HOUR
_DAYS_OF_A_NEW_DEVICE = 14  # Fewer may be those of a spare, worn while the usual one was left off.
_FAR_WEST = "Pacific/Honolulu"  # For a wearer whose zone is not known: a day that is over there is over for them.
_PLURALS = {"weight_kg": "weights", "resting_hr": "resting heart rates"}
_whose_day = attrgetter("day", "person")
_values = attrgetter(*MEASURES, "heart_rate")


def grouped(records: Iterable[Measurement], *fields: str) -> dict[Any, Records]:
    groups, key = defaultdict(list), attrgetter(*fields)
    for record in records:
        groups[key(record)].append(record)
    return groups


def combined(records: Records, measure: str, combine: Callable[[list[float]], float], *by: str) -> Records:
    """One record for each day and person, and for each value of the fields in `by`."""
    found, fields = [], ("day", "person", *by)
    for key, own in grouped(records, *fields).items():
        values = [value for record in own if (value := getattr(record, measure)) is not None]
        about: dict[str, Any] = dict(zip(fields, key, strict=True))
        about[measure] = combine(values) if values else None
        found.append(Measurement(**about))
    return found


def mean(values: list[float]) -> float:
    return math.fsum(values) / len(values)


def side_by_side(records: Records, *by: str) -> Records:
    """One record with every measure, from records that each have some."""
    return [
        Measurement._make(
            next((field for field in fields if field is not None), None) for fields in zip(*own, strict=True)
        )
        for own in grouped(records, "day", "person", *by).values()
    ]


def newest(
    editions: Iterable[tuple[Member, Records]], job: ImportJob, per: Callable[[Measurement], Hashable] = _whose_day
) -> Records:
    """Pool the whole days of several downloads of one table. Where they share a day (or `per`), the newer has it."""
    editions = list(editions)
    signs = [
        (member.made and member.made.timestamp(), member.date_in_name, max((r.day for r in records), default=-math.inf))
        for member, records in editions
    ]
    # A download that was renamed has no date in its name, and is not the older for that.
    told = [sign for sign in zip(*signs, strict=True) if all(sign)]
    copies = [(member.copy_number, member.modified) for member, _ in editions]
    order = sorted(zip(*told, copies, range(len(editions)), strict=True))
    ordered = [_whole_days(editions[at][0], editions[at][1], job) for *_, at in order]
    if len(ordered) == 1:
        return ordered[0]
    latest = {per(record): at for at, records in enumerate(ordered) for record in records}
    kept = [record for at, records in enumerate(ordered) for record in records if latest[per(record)] == at]
    job.account.dropped["records that a newer download also has"] += sum(map(len, ordered)) - len(kept)
    return kept


def newest_of_each(downloads: list[tuple[Member, list[Records]]], job: ImportJob) -> Records:
    """For downloads that each give the same measures in the same order, with resting heart rates last."""
    members, days = zip(*downloads, strict=True)
    *others, rates = (newest(zip(members, measure, strict=True), job) for measure in zip(*days, strict=True))
    return [record for records in (*others, one_source(rates, job.account)) for record in records]


def _whole_days(member: Member, records: Records, job: ImportJob) -> Records:
    """Less the last day with a reading, if the export was made or the file was written before that day was over."""
    latest_first = sorted(records, key=attrgetter("day"), reverse=True)
    last = next((record.day for record in latest_first if any((value or 0) > 0 for value in _values(record))), None)
    if last is None:
        return records
    made = member.made
    if made and made.tzinfo:
        made = made.astimezone(ZoneInfo(job.layout.time_zone or job.home_zone or _FAR_WEST))
    written = {member.modified[:3], made and made.timetuple()[:3]}
    # The clock may be of a zone a day behind the wearer's. One that is further behind the readings tells nothing.
    if written.isdisjoint(date_of(day).timetuple()[:3] for day in (last, last - 1)):
        return records
    job.account.notes.append(f"{date_of(last)} is left out, since the export was made before that day was over")
    return [record for record in records if record.day < last]


def one_source(rates: Records, account: Account) -> Records:
    """From days with a `source`. Devices differ by several beats, so taking turns would look like a fever.

    The source with the most days counts. Another counts only before or after those, where it has taken its place.
    """
    sources = grouped(rates, "source")
    kept, *others = sorted((sources[name] for name in sorted(sources)), key=len, reverse=True) or [[]]
    for own in others:
        first, last = min(rate.day for rate in kept), max(rate.day for rate in kept)
        for side in [rate for rate in own if rate.day < first], [rate for rate in own if rate.day > last]:
            kept += side if len(side) >= _DAYS_OF_A_NEW_DEVICE else []
    account.dropped["resting heart rates of a second device"] += len(rates) - len(kept)
    return kept


def fill_in(preferred: Records, other: Records, account: Account) -> Records:
    """Days from `other` only where `preferred` has none: both describe the same readings."""
    known = {record.day for record in preferred}
    return preferred + account.keep(other, lambda r: r.day not in known, "days that another file of the export repeats")


def day_totals(records: Records, measure: str, account: Account) -> Records:
    """From totals for a day. Of several (two devices, or a download at noon) the largest counts."""
    days = combined(records, measure, max)
    account.dropped["further totals for one day (the largest counts)"] += len(records) - len(days)
    return worn(days, measure, account)


def worn(days: Records, measure: str, account: Account) -> Records:
    what = "steps" if measure == "steps" else "sleep"
    least, _ = column(measure).plausible or (0, 0)
    return account.keep(
        days, lambda day: (getattr(day, measure) or 0) >= least, f"days with no {what} (device not worn)"
    )


def once(records: Records, account: Account, *fields: str) -> Records:
    """Of records that are alike in these fields, the first."""
    kept = [own[0] for own in grouped(records, *fields).values()] if fields else list(dict.fromkeys(records))
    account.dropped[REPEATS] += len(records) - len(kept)
    return kept


def day_means(records: Records, measure: str, account: Account) -> Records:
    """Of weights or resting heart rates, for each source."""
    records = account.keep(records, attrgetter(measure), f"{_PLURALS[measure]} that are 0 or blank")
    return combined(once(records, account, "day", "person", "time", "source", measure), measure, mean, "source")


def with_sleep(records: Records, account: Account) -> Records:
    return account.keep(records, lambda sleep: (sleep.sleep_min or 0) > 0, "sleeps with no minutes asleep")


def sleep_from_summaries(records: Records, account: Account) -> Records:
    """From one record a sleep: `start`, `end`, `sleep_min` and the `day` on which it ended."""
    records = _forwards(with_sleep(records, account), account)
    return _without_overlaps(sorted(records, key=attrgetter("sleep_min", "start", "end"), reverse=True), account)


def _without_overlaps(records: Records, account: Account) -> Records:
    """Each day's total of the sleeps that overlap no earlier one in the list."""
    taken: list[tuple[int, int]] = []

    def take(sleep: Measurement) -> bool:
        at = bisect(taken, (sleep.start, sleep.end))
        if any((a < sleep.end and sleep.start < b) or a == sleep.start for a, b in taken[max(at - 1, 0) : at + 1]):
            return False
        taken.insert(at, (sleep.start, sleep.end))
        return True

    return combined(account.keep(records, take, "sleeps logged twice (the longer counts)"), "sleep_min", math.fsum)


def sleep_from_stages(records: Records, account: Account) -> Records:
    """From stretches of sleep that may overlap: `source`, `start`, `end` and the `day` of `end`.

    Sources wake at different times, so joining their stretches would erase the waking. The one with the most sleep has
    the night, and another adds only sleeps that overlap none of those.
    """
    in_turn = []
    for night in _unbroken(sorted(_forwards(records, account), key=attrgetter("start", "end"))):
        day = max(night, key=attrgetter("end")).day
        for source, own in grouped(night, "source").items():
            sleeps = [sleep for stages in _unbroken(own) if (sleep := _joined(day, stages, account))]
            in_turn.append((sum(sleep.sleep_min for sleep in sleeps), source, sleeps))
    in_turn.sort(key=lambda turn: turn[:2], reverse=True)
    return worn(_without_overlaps([sleep for *_, own in in_turn for sleep in own], account), "sleep_min", account)


def _unbroken(stages: Records) -> list[Records]:
    """Stages in order of their start, parted at each long waking."""
    runs: list[Records] = []
    until = -math.inf
    for stage in stages:
        if stage.start - until >= _SAME_SLEEP:
            runs.append([])
        runs[-1].append(stage)
        until = max(until, stage.end)
    return runs


def _joined(day: int, stages: Records, account: Account) -> Measurement | None:
    """One sleep, in which time that two stages cover counts once."""
    asleep, until, adding = 0, stages[0].start, []
    for stage in stages:
        if (fresh := stage.end - max(stage.start, until)) > 0:
            asleep, until = asleep + fresh, stage.end
            adding.append(stage)
    account.dropped["sleep records that others cover"] += len(stages) - len(adding)
    return Measurement(day, sleep_min=asleep / MINUTE, start=adding[0].start, end=until) if adding else None


def _forwards(records: Records, account: Account) -> Records:
    # A short sleep on the night that clocks go back may seem to end up to an hour before it began.
    return account.keep(
        records, lambda sleep: sleep.end > sleep.start - _SAME_SLEEP, "sleeps that end before they start"
    )


Walks = list[Any]  # Three columns: the records' starts in UTC, their lengths and their steps.
Placing = Callable[[Any, float], int]  # From a record's zone and its start to its local day.


class StepTally:
    """Millions of short step records from several devices, added up by day in little memory.

    The source with most steps on a day counts, and so does any other record that overlaps none already counted.
    """

    def __init__(self, account: Account, *, corrects: bool) -> None:
        """`corrects` says that a later record for the same source and start replaces an earlier one."""
        self._account, self._corrects = account, corrects
        self._by_utc_day: dict[float, dict[tuple[str, Any], Walks]] = defaultdict(lambda: defaultdict(_no_walks))

    def add(self, source: str, zone: Any, walks: Walks) -> None:
        self._account.read["step records"] += len(walks[0])
        for day, own in _by_day(walks, lambda start: int(start // DAY)):
            _extend(self._by_utc_day[day][source, zone], own)

    def days(self, place: Placing) -> list[Measurement]:
        local: dict[int, dict[str, Walks]] = defaultdict(lambda: defaultdict(_no_walks))
        for utc_day in sorted(self._by_utc_day):
            for (source, zone), walks in self._by_utc_day.pop(utc_day).items():
                for day, own in _by_day(walks, partial(place, zone)):
                    _extend(local[day][source], own)
        ranked = {
            day: sorted((self._once(sources[name]) for name in sorted(sources)), key=lambda walks: -sum(walks[2]))
            for day, sources in local.items()
        }
        for turn in range(1, max(map(len, ranked.values()), default=0)):
            for day in (day for day in ranked if turn < len(ranked[day])):
                # A record may reach past midnight.
                counted = [walks for at in (day - 1, day, day + 1) for walks in ranked.get(at, [])[:turn]]
                ranked[day][turn] = self._not_overlapping(ranked[day][turn], counted)
        totals = [Measurement(day, steps=sum(sum(walks[2]) for walks in sources)) for day, sources in ranked.items()]
        return worn(totals, "steps", self._account)

    def _once(self, walks: Walks) -> Walks:
        kept = walks
        if len(set(walks[0])) < len(walks[0]):
            identities = walks[0] if self._corrects else zip(*walks, strict=True)
            kept = rows_of(walks, list({identity: row for row, identity in enumerate(identities)}.values()))
        self._account.dropped[REPEATS] += len(walks[0]) - len(kept[0])
        return kept

    def _not_overlapping(self, own: Walks, counted: list[Walks]) -> Walks:
        """A record of no steps hides nothing: its device may have been lying on a table."""
        earliest, latest = min(own[0]), max(own[0]) + max(own[1])
        near = (
            each for each in counted if each[0] and earliest - max(each[1]) < max(each[0]) and min(each[0]) < latest
        )
        spans = (compress(zip(at, map(add, at, lengths), strict=True), steps) for at, lengths, steps in near)
        taken = sorted(chain.from_iterable(spans))
        starts, until = list(map(itemgetter(0), taken)), [-math.inf, *accumulate(map(itemgetter(1), taken), max)]
        free = [row for row, start in enumerate(own[0]) if until[bisect_left(starts, start + own[1][row])] <= start]
        self._account.dropped["step records that overlap another device's"] += len(own[0]) - len(free)
        return rows_of(own, free)


def _no_walks() -> Walks:
    return [array("d") for _ in range(3)]


def _extend(walks: Walks, more: Walks) -> None:
    for kept, further in zip(walks, more, strict=True):
        kept += array("d", further)


def rows_of(walks: Walks, rows: Sequence[int]) -> Walks:
    return [array("d", [column[row] for row in rows]) for column in walks]


def _by_day(walks: Walks, day_of: Callable[[float], int]) -> Iterator[tuple[int, Walks]]:
    if (starts := list(walks[0])) != sorted(starts):
        walks = rows_of(walks, sorted(range(len(starts)), key=starts.__getitem__))
    first = 0
    while first < len(starts):
        day = day_of(walks[0][first])
        stop = bisect(walks[0], day, first + 1, key=day_of)
        yield day, [column[first:stop] for column in walks]
        first = stop
