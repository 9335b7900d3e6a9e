"""From an export to its rows, whichever vendors' files it holds."""

import gc
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise, starmap
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import tzlocal

from hushcount.base.errors import HushcountError
from hushcount.core.columns import column
from hushcount.donor.exports import apple, daily, fitabase, fitbit, languages, takeout, withings
from hushcount.donor.exports.described import GARMIN, GOOGLE_FIT, OURA, SAMSUNG, WHOOP, Vendor
from hushcount.donor.exports.members import Account, ImportJob, Member, Records, is_archive, list_members
from hushcount.donor.tables.cells import Cells
from hushcount.donor.tables.grid import shown
from hushcount.donor.tables.layout import KILOGRAMS, Layout

Reader = ModuleType | Vendor
# Each has NAME and recognises(member). Those of one wearer have read(members, job): a record for each day and measure.
VENDORS: tuple[Reader, ...] = (apple, takeout, fitabase, GARMIN, SAMSUNG, GOOGLE_FIT, OURA, WHOOP, fitbit, withings)
Files = dict[Reader, list[Member]]
Rows = dict[str, list[Any]]  # By column: `person`, then `date` in days or `time` in microseconds, then measures.


def is_export(path: Path) -> bool:
    """Or else it is for the table reader, which also takes a lone Fitabase file and a wearer's own `weight.csv`."""
    if not path.is_file():
        return path.is_dir()
    with ExitStack() as still_open:
        members = list_members(path, still_open)
        if is_archive(path):
            return not any(member.path.parts[0] == "xl" for member in members)  # A workbook is a zip too.
        vendors = sort_by_vendor(members)
        is_own_weight = withings in vendors and b"weightkg" in members[0].words
        return bool(vendors) and fitabase not in vendors and not is_own_weight


def import_own(
    exports: Sequence[Path], layout: Layout, weight_unit: str | None, needs_weights: bool, window: range | None = None
) -> tuple[Rows, Account]:
    """A donor's own exports, on their own computer. A value that cannot be read counts as missing.

    Outside the `window`, steps and sleep may be absent or wrong.
    """
    job = ImportJob(layout, checked_unit(weight_unit), Account(""), _home_zone(), needs_weights, window)
    with ExitStack() as still_open:
        files, account = open_exports(exports, still_open, lenient=True)
        if fitabase in files and len(files) > 1:
            raise HushcountError(f"{account.source} mix Fitabase files and other exports; give one kind at a time")
        if fitabase in files:
            return read_research(exports, ImportJob(layout, None, account), None)
        return as_rows(read_days(files, replace(job, account=account))), account


def _home_zone() -> str | None:
    with suppress(LookupError, ValueError):  # Most exports do not need it.
        return tzlocal.get_localzone_name()
    return None


def checked_unit(name: str | None) -> str | None:
    if name is not None and name.lower() not in KILOGRAMS:
        raise HushcountError(f"{shown(name)} is not a unit of weight; give kg, lb or st")
    return name and name.lower()


def open_exports(paths: Sequence[Path], still_open: ExitStack, lenient: bool = False) -> tuple[Files, Account]:
    members = [member for path in dict.fromkeys(paths) for member in list_members(path, still_open)]
    members = [replace(member, lenient=True) for member in members] if lenient else members
    files = sort_by_vendor(members)
    account = Account(", ".join(map(str, paths)), [vendor.NAME for vendor in files])
    archives = sum(member.name.endswith(".zip") for member in members)
    if not files and any(map(languages.is_google_fit_in_another_language, members)):
        raise HushcountError(
            f"{account.source} is from Google Fit, in a language that hushcount cannot read. It reads "
            f"{languages.FIT_LANGUAGES}; set the Google account to one of those, and export again"
        )
    if not files and _is_takeout(members):
        raise HushcountError(
            f"{account.source} is from Google Takeout, but has no steps, sleep, weight or resting heart rate; "
            "give all the parts of the download together, with Fitbit or Google Fit chosen"
        )
    if not files and archives:
        raise HushcountError(
            f"{account.source} holds zip files, which are read only if they are given themselves",
            "name those instead, as in FOLDER/*.zip",
        )
    if not files:
        raise HushcountError(
            f"{account.source} is not an export that hushcount reads: it has no steps, sleep, weight or resting heart "
            "rate in the form of Apple Health, Fitabase, Fitbit, Garmin, Google Fit, Oura, Samsung Health, Whoop or "
            "Withings",
            "give the download as it came. A plain table needs no import",
        )
    account.dropped["zip files inside it (name them to have them read)"] = archives
    account.dropped["files of other kinds"] = len(members) - archives - sum(map(len, files.values()))
    return files, account


def _is_takeout(members: list[Member]) -> bool:
    """One part of a download may hold only its index, or only photos."""
    return any(member.path.parent.parts[:1] == ("Takeout",) for member in members)


def sort_by_vendor(members: list[Member]) -> Files:
    files: Files = defaultdict(list)
    for member in members:
        probe = replace(member)  # A member keeps its first bytes, and a Takeout has tens of thousands of other files.
        if vendor := next((vendor for vendor in VENDORS if vendor.recognises(probe)), None):
            files[vendor].append(member)
    return dict(files)


@contextmanager
def _without_gc() -> Iterator[None]:
    """Records hold no cycles, and looking for some among millions takes a tenth of the time or more."""
    restore = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        restore()


@_without_gc()
def read_days(files: Files, job: ImportJob) -> Records:
    """Devices of different vendors see the same day, so their steps and sleep are never added."""
    found = [day._replace(source=vendor.NAME) for vendor, members in files.items() for day in vendor.read(members, job)]
    days = daily.one_source([day for day in found if day.resting_hr], job.account)
    days += daily.combined(found, "steps", max) + daily.combined(found, "sleep_min", max)
    days += daily.combined(found, "weight_kg", daily.mean)
    return [day for day in daily.side_by_side(days) if any(getattr(day, name) for name in daily.MEASURES)]


def check_one_wearer(files: Files, job: ImportJob) -> None:
    """A folder of several people's exports must not pass for one person's."""
    downloads: dict[tuple[Reader, str], Files] = defaultdict(lambda: defaultdict(list))
    for vendor, members in files.items():
        for member, download in zip(members, _downloads(vendor, members), strict=True):
            downloads[download][vendor].append(member)
    if len(downloads) == 1:
        return
    source, unrecorded = job.account.source, replace(job, account=Account(""))
    steps = ({day.day: day.steps for day in read_days(own, unrecorded) if day.steps} for own in downloads.values())
    if not all(starmap(_agree, pairwise(steps))):
        raise HushcountError(
            f"{source} holds {len(downloads)} exports. If they are different people's, name each one "
            f"({source}/*); if they are one person's, say so with --person ID"
        )


def _downloads(vendor: Reader, members: list[Member]) -> list[tuple[Reader, str]]:
    if isinstance(vendor, Vendor):
        # One Takeout may hold both Google Fit and Fitbit.
        return [(takeout if vendor is GOOGLE_FIT else vendor, name) for name in vendor.downloads(members)]
    if vendor is takeout:
        return [(vendor, takeout.wearer(member)) for member in members]
    return [(vendor, member.place.rpartition("/")[0] if vendor is withings else member.place) for member in members]


def _agree(one: dict[int, float], other: dict[int, float]) -> bool:
    """Two people do not take exactly the same number of steps on half of their days."""
    shared = one.keys() & other.keys()
    return 0 < len(shared) <= 2 * sum(one[day] == other[day] for day in shared)


@_without_gc()
def read_research(paths: Sequence[Path], job: ImportJob, per: str | None) -> tuple[Rows, Account]:
    with ExitStack() as still_open:
        files, account = open_exports(paths, still_open)
        per = per or fitabase.natural_rows(files[fitabase])
        records, measures = fitabase.read(files[fitabase], replace(job, account=account), per)
    if not measures:
        raise HushcountError(f"{account.source} has no file that gives a row per {per}; choose another --per")
    rows = as_rows(records, measures, per)
    account.notes.append(f"kept a row per {per}: {len(records):,}; people: {len(set(rows['person'])):,}")
    return rows, account


def as_rows(records: Records, measures: Sequence[str] = daily.MEASURES, per: str = "day") -> Rows:
    """In order of person and time, and rounded: sums to whole numbers, and means to hundredths."""
    heading, when = ("date", "day") if per == "day" else ("time", "time")
    records = sorted(records, key=attrgetter("person", when))
    rows = {"person": [record.person for record in records], heading: list(map(attrgetter(when), records))}
    for name in measures:
        values = Cells(list(map(attrgetter(name), records)))
        if column(name).combine == "sum":
            values = values.map(lambda total: None if total is None else math.floor(total + 0.5))
        elif per != "reading":
            values = values.map(lambda mean: mean and round(mean * 100) / 100)
        if name != "resting_hr" or any(values):
            rows[name] = list(values)
    return rows
