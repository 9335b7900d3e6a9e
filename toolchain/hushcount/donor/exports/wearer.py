"""One wearer's days, from whichever vendors' files their export holds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, starmap
from types import ModuleType

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.donor.exports import apple, daily, fitabase, fitbit, takeout, withings
from hushcount.donor.exports.described import Vendor
from hushcount.donor.exports.garmin import GARMIN
from hushcount.donor.exports.google_fit import GOOGLE_FIT
from hushcount.donor.exports.job import Account, ImportJob
from hushcount.donor.exports.members import Member
from hushcount.donor.exports.oura import OURA
from hushcount.donor.exports.samsung import SAMSUNG
from hushcount.donor.exports.whoop import WHOOP

Reader = ModuleType | Vendor
# Each has NAME and recognises(member). Those of one wearer have read(members, job): days for each measure.
VENDORS: tuple[Reader, ...] = (apple, takeout, fitabase, GARMIN, SAMSUNG, GOOGLE_FIT, OURA, WHOOP, fitbit, withings)
Files = dict[Reader, list[Member]]


def sort_by_vendor(members: list[Member]) -> Files:
    files: Files = defaultdict(list)
    for member in members:
        if vendor := next((vendor for vendor in VENDORS if vendor.recognises(member)), None):
            files[vendor].append(member)
    return dict(files)


def read_days(files: Files, job: ImportJob) -> pl.DataFrame:
    """Devices of different vendors see the same day, so their steps and sleep are never added."""
    found = (
        daily.side_by_side(vendor.read(members, job) or [daily.no_days("steps")]).with_columns(
            source=pl.lit(vendor.NAME)
        )
        for vendor, members in files.items()
    )
    days = pl.concat(found)
    rates = daily.one_source(days.select("date", "source", "resting_hr").drop_nulls(), job.account)
    others = days.group_by("date").agg(pl.max("steps", "sleep_min"), pl.mean("weight_kg"))
    return daily.side_by_side([others, rates]).filter(pl.any_horizontal(pl.col(daily.MEASURES).is_not_null()))


def check_one_wearer(files: Files, job: ImportJob) -> None:
    """A folder of several people's exports must not pass for one person's."""
    downloads: dict[tuple[Reader, str], Files] = defaultdict(lambda: defaultdict(list))
    for vendor, members in files.items():
        for member, download in zip(members, _downloads(vendor, members), strict=True):
            downloads[download][vendor].append(member)
    if len(downloads) == 1:
        return
    source, unrecorded = job.account.source, replace(job, account=Account(""))
    steps = (read_days(download, unrecorded)["date", "steps"] for download in downloads.values())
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


def _agree(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    """Two people do not take exactly the same number of steps on half of their days."""
    shared = one.drop_nulls().join(other.drop_nulls(), on="date")
    return 0 < shared.height <= 2 * (shared["steps"] == shared["steps_right"]).sum()
