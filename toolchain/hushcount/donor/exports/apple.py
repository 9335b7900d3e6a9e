"""Apple Health: export.xml, whose name follows the phone's language.

Most of an export is heart rate and energy, and its DTD and workouts are at times not valid XML. So a scan of the
bytes picks the tags that may matter, and only those go to the XML parser. The scan is exact because XML allows
`<` nowhere inside a tag. The parser never sees the DTD, so it has no entities to expand or fetch.
"""

import datetime as dt
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from operator import itemgetter, mul, sub
from typing import Any
from xml.parsers import expat
from zoneinfo import ZoneInfo

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice, progress
from hushcount.core.calendar import date_of, day_number
from hushcount.donor.exports import daily
from hushcount.donor.exports.daily import StepTally
from hushcount.donor.exports.members import OUTSIDE_WINDOW, ImportJob, Member, Records, records_of
from hushcount.donor.tables import limits
from hushcount.donor.tables.grid import shown
from hushcount.donor.tables.layout import KILOGRAMS
from hushcount.donor.tables.stamps import DAY, DAYS, HOUR, MINUTE, SECOND, to_zone

NAME = "Apple Health"
STEPS = "HKQuantityTypeIdentifierStepCount"
WEIGHT = "HKQuantityTypeIdentifierBodyMass"
RESTING = "HKQuantityTypeIdentifierRestingHeartRate"
SLEEP = "HKCategoryTypeIdentifierSleepAnalysis"

# Every Record but those that plainly begin with another type, with the metadata inside it.
_CANDIDATE = re.compile(
    rf'<Record\s(?!type="(?!(?:{STEPS}|{WEIGHT}|{SLEEP}|{RESTING})"))[^<]*(?:<MetadataEntry\s[^<]*)*'.encode()
)
_METADATA = b"<MetadataEntry"
_ZONE = re.compile(rb"""<MetadataEntry(?=[^<]*\skey=["']HKTimeZone["'])[^<]*\svalue=["']([\w/+-]{1,64})["']""")
# Over half of a record's length, and slow to parse for the device's escapes.
_UNUSED = re.compile(rb'sourceVersion="[^"]*"(?: device="[^"]*")?(?: unit="count")?(?: creationDate="[^"]*")?')
_COMMENT_OR_CDATA = re.compile(rb"<!--.*?(-->|\Z)|<!\[CDATA\[.*?(\]\]>|\Z)", re.DOTALL)
_ROOT = re.compile(rb"<HealthData[\s>]")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_CONTROL_REFERENCE = re.compile(rb"&#(x0*1?[0-9a-fA-F]|0*([12]?\d|3[01]));")
_MAX_TAG = 16 * limits.MB
_PIECE = 4 * limits.MB
_EXPORT_DATE = re.compile(rb"<ExportDate\s+value=.(\d{4})-?(\d\d)-?(\d\d)[ T]?(\d\d):?(\d\d)")

Tag = dict[str, str]


def recognises(member: Member) -> bool:
    return member.name.endswith(".xml") and bool(re.search(rb"<(!DOCTYPE\s+)?HealthData\b", member.head))


def read(members: list[Member], job: ImportJob) -> Records:
    return daily.newest_of_each([(_dated(member), _read_one(member, job)) for member in members], job)


def _dated(member: Member) -> Member:
    """An export states when it was made, by the phone's clock."""
    stated = _EXPORT_DATE.search(next(member.pieces()))
    return replace(member, modified=tuple(map(int, stated.groups())) if stated else ())


def _read_one(member: Member, job: ImportJob) -> list[Records]:
    account, calendar = job.account, _LocalDays()
    steps = StepTally(account, corrects=False)
    others: dict[str, list[Tag]] = defaultdict(list)
    for tags in _batches(member, job, calendar):
        walks = defaultdict(list)
        for tag in tags:
            if (kind := tag.get("type", "")) == STEPS:
                walks[_source(tag), tag.get("HKTimeZone"), tag.get("startDate", "")[-6:]].append(tag)
            elif kind in (SLEEP, WEIGHT, RESTING):
                others[kind].append(tag)
        for (source, *_), own in walks.items():
            starts, ends = _times(member, own)
            # An instant takes a second, so that it can overlap.
            lengths = [span if 0 < span <= DAY else DAY if span > 0 else SECOND for span in map(sub, ends, starts)]
            steps.add(source, calendar.note(own[0], len(own)), [starts, lengths, _field(member, own, "value", _number)])

    account.read["sleep records"] += len(others[SLEEP])
    asleep = [tag for tag in others[SLEEP] if tag.get("value", "").startswith("HKCategoryValueSleepAnalysisAsleep")]
    account.dropped["records of time in bed or awake"] += len(others[SLEEP]) - len(asleep)
    weighed, rested = others[WEIGHT], others[RESTING]
    account.read.update({"weights": len(weighed), "resting heart rates": len(rested)})
    for tag in (*asleep, *weighed, *rested):
        _times(member, [tag])
        calendar.note(tag, 1)
    calendar.settle(job)

    def records(tags: list[Tag], share: float, **fields: Iterable[Any]) -> Records:
        """Each falls on the day of the moment that is this share of the way through it."""
        starts, ends = _times(member, tags)
        times = [start + share * (end - start) for start, end in zip(starts, ends, strict=True)]
        days = map(calendar.day, (_zone(tag, "endDate" if share == 1 else "startDate") for tag in tags), times)
        return records_of(days, time=times, start=starts, end=ends, **fields)

    weights, rates = (_field(member, tags, "value", lambda text: _number(text or "0")) for tags in (weighed, rested))
    kilograms = map(mul, weights, _field(member, weighed, "unit", lambda unit: KILOGRAMS[unit.lower()]))
    return [
        steps.days(calendar.day),
        daily.sleep_from_stages(records(asleep, 1, source=map(_source, asleep)), account),
        daily.day_means(records(weighed, 0, weight_kg=kilograms), "weight_kg", account),
        # A resting rate spans most of a day, and may start before its midnight or end after the next.
        daily.day_means(records(rested, 0.5, source=map(_source, rested), resting_hr=rates), "resting_hr", account),
    ]


class _LocalDays:
    """Every stamp has the offset that the phone had on the day of the export, so a zone must place the days."""

    def __init__(self) -> None:
        self.named: Counter[str] = Counter()
        self.offsets: set[dt.timedelta] = set()
        self._usual: str | None = None

    def note(self, tag: Tag, count: int) -> str | int:
        """Count so many records like this one, and return their zone."""
        if isinstance(zone := _zone(tag), str):
            self.named[zone] += count
        else:
            self.offsets.add(dt.timedelta(microseconds=zone))
        return zone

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
        remedy = "; --time-zone gives the wearer's" * (job.window is None)  # A donor may have no terminal.
        job.account.notes.append(f"records with no time zone are placed by {guide}{remedy}")

    def _is_home(self, zone: str) -> bool:
        """A zone that the export's own offset rules out is that of a journey."""
        seasons = (dt.datetime(year, month, 1) for year in range(2014, dt.date.today().year + 1) for month in (1, 7))
        return any(ZoneInfo(zone).utcoffset(moment) in self.offsets for moment in seasons)

    def day(self, own: str | int, utc: float) -> int:
        zone = self._usual if self._usual and isinstance(own, int) else own
        return (to_zone(int(utc), zone) if isinstance(zone, str) else int(utc) + zone) // DAY


def _zone(tag: Tag, stamp: str = "startDate") -> str | int:
    """The zone that a record names, or else the offset that it was written with."""
    named = tag.get("HKTimeZone")
    return named if named and _is_zone(named) else _offset(tag.get(stamp, tag["startDate"])[-6:])


@cache
def _is_zone(name: str) -> bool:
    with suppress(KeyError, ValueError, OSError):
        return bool(ZoneInfo(name))
    return False


def _source(tag: Tag) -> str:
    """Never `device`, which holds a memory address that keeps changing. The earliest exports say `source`."""
    return tag["sourceName"] if "sourceName" in tag else tag.get("source", "")


def _times(member: Member, tags: list[Tag]) -> tuple[list[float], list[float]]:
    return _field(member, tags, "startDate", _utc), _field(member, tags, "endDate", _utc, otherwise="startDate")


def _utc(stamp: str) -> float:
    """From `2024-02-05 08:00:00 -0800`, or `20240205080000-0800` as in the earliest exports."""
    at = 10 if stamp[4] == "-" else 8
    return _midnight(stamp[:at]) + _clock(stamp[at:])


@cache
def _midnight(date: str) -> float:
    return float(day_number(dt.date.fromisoformat(date)) * DAY)


@cache  # An export has one offset, and a day only so many seconds.
def _clock(ending: str) -> float:
    [(hour, minute, second)] = re.findall(r"^[T ]?([01]\d|2[0-3]):?([0-5]\d):?([0-5]\d|60)", ending)
    return float(int(hour) * HOUR + int(minute) * MINUTE + int(second) * SECOND - _offset(ending[-6:]))


@cache
def _offset(ending: str) -> int:
    [(sign, hours, minutes)] = re.findall(r"([+-])([01]\d):?([0-5]\d)$", ending)
    return int(sign + hours) * HOUR + int(sign + minutes) * MINUTE


@lru_cache(4096)
def _number(text: str) -> float:
    if not 0 <= (number := float(text)) <= 1e9:
        raise ValueError(text)
    return number


def _field(
    member: Member, tags: list[Tag], name: str, parse: Callable[[str], float], otherwise: str = ""
) -> list[float]:
    """Each record's attribute, or where it has none, the one named `otherwise`."""
    with suppress(ValueError, LookupError):  # All at once, where none needs a closer look.
        return list(map(parse, map(itemgetter(name), tags)))
    values = []
    for tag in tags:
        text = tag[name] if name in tag else tag.get(otherwise, "")
        try:
            values.append(parse(text))
        except (ValueError, LookupError):
            if not member.lenient or name.endswith("Date"):
                raise HushcountError(
                    f"{member.label}: the {tag['type']} record that starts at {shown(tag.get('startDate'))} has "
                    f"{name}={shown(text)}, which cannot be read; delete it in the Health app and export again"
                ) from None
            values.append(math.nan)
    if not math.isnan(sum(values)):
        return values
    notice(f"{member.label}: records whose {name} cannot be read count as missing")
    return [0 if math.isnan(value) else value for value in values]


def _batches(member: Member, job: ImportJob, calendar: _LocalDays) -> Iterator[list[Tag]]:
    pending, started, ended = b"", False, False
    with progress(f"Reading {member.label}", member.size) as advance:
        for piece in member.pieces(_PIECE):
            whole, pending = _split(pending + piece)
            if len(pending) > _MAX_TAG:
                raise HushcountError(f"{member.label} has a tag of over 16 MB, which no export does; export it again")
            if not started:
                root = _ROOT.search(whole)
                started, whole = root is not None, whole[root.start() :] if root else b""
            ended = ended or b"</HealthData" in whole[-4096:]
            yield _parse(member, _within(_CANDIDATE.findall(whole), job, calendar))
            advance(len(piece))
    if not ended and b"</HealthData" not in pending:
        raise HushcountError(f"{member.label} is cut short, so days are missing; export it again")


def _within(records: list[bytes], job: ImportJob, calendar: _LocalDays) -> list[bytes]:
    """Less the steps and sleep that are plainly days away from the window. The zones that they name still count."""
    if job.window is None:
        return records
    edges = (min(max(day, DAYS[0]), DAYS[-1]) for day in (job.window.start - 4, job.window.stop + 4))
    first, last = (str(date_of(day)).encode() for day in edges)

    kinds, kept = tuple(f'<Record type="{kind}"'.encode() for kind in (STEPS, SLEEP)), []
    zones: Counter[bytes] = Counter()
    for record in records:
        date = record.partition(b' startDate="')[2][:10]
        if not record.startswith(kinds) or date[4:5] != b"-" or first <= date <= last:
            kept.append(record)
        elif _METADATA in record and (record.startswith(kinds[0]) or b"SleepAnalysisAsleep" in record):
            zones.update(_ZONE.findall(record)[:1])
    calendar.named.update({zone.decode(): count for zone, count in zones.items() if _is_zone(zone.decode())})
    job.account.dropped[OUTSIDE_WINDOW] += len(records) - len(kept)
    return kept


def _split(text: bytes) -> tuple[bytes, bytes]:
    """The whole tags, less comments, and the rest, which the next piece completes."""
    if b"!" in text:
        kept, position = [], 0
        for skipped in _COMMENT_OR_CDATA.finditer(text):
            kept.append(text[position : skipped.start()])
            if not (skipped[1] or skipped[2]):
                return b"".join(kept), skipped[0]
            position = skipped.end()
        text = b"".join([*kept, text[position:]])
    last = max(text.rfind(b"<"), 0)
    while last and text.startswith(_METADATA[: len(text) - last], last):  # A record stays with its metadata.
        last = max(text.rfind(b"<", 0, last), 0)
    return text[:last], text[last:]


def _with_zone(record: bytes) -> bytes:
    """The record's own tag, with the time zone from its metadata as a further attribute."""
    tag, zone = record.partition(_METADATA)[0], _ZONE.search(record)
    return b'<Record HKTimeZone="%b"%b' % (zone[1], tag.removeprefix(b"<Record")) if zone else tag


def _parse(member: Member, records: list[bytes]) -> list[Tag]:
    tags = [_with_zone(record) if record.find(_METADATA) > 0 else record for record in records]
    text = _UNUSED.sub(b"", b"".join([b"<Batch>", *tags, b"<End/>"]))
    try:
        return _attributes(text, len(tags))
    except expat.ExpatError:
        # Names and notes may hold control characters, which XML forbids.
        text = _CONTROL_REFERENCE.sub(b"", text.translate(None, _CONTROLS))
    try:
        return _attributes(text, len(tags))
    except expat.ExpatError as error:
        cause = re.sub(r": line.*", "", str(error))
        raise HushcountError(f"{member.label} has a record that is not valid XML ({cause}); export it again") from None


def _attributes(text: bytes, count: int) -> list[Tag]:
    """The tags are never closed: the parser reports each as it opens."""
    found: list[Tag] = []
    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler = lambda _, attributes: found.append(attributes)
    parser.Parse(text)
    if len(found) < count + 2:
        parser.Parse(b"", True)
    return found[1:-1]
