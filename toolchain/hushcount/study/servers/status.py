"""Where a running study stands: its flow, its recruitment, and which links have gone quiet."""

import bisect
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.printing import Document, Shown, Text, TextTable
from hushcount.core.lock import GRACE_DAYS, Lock
from hushcount.donor.report_file import write_reports
from hushcount.study.allocation import Seed
from hushcount.study.flow import Flow, is_trial, primary_measure
from hushcount.study.servers import store
from hushcount.study.servers.pools import IS_DROPPED, PoolStatus

_LOST = f"(closed = {PoolStatus.GIVEN_UP:d} OR (closed AND {IS_DROPPED}))"
_PLAIN, _SEALED = (
    "FROM reports WHERE donor = d.donor",
    "FROM sealed JOIN pools ON id = sealed.pool WHERE donor = d.donor",
)
_DAYS = ("consented", "withdrew", "sent")
_LINKS = {
    "link": "'#' || code",
    "group": f"""coalesce(d."group", chosen, (SELECT reports."group" {_PLAIN}),
        (SELECT json_extract(pools.pool, '$.group') {_SEALED}))""",
    **{name: name for name in (*_DAYS, "place")},
    "reports": f"(SELECT count(*) {_PLAIN}) + (SELECT count(*) {_SEALED} AND NOT {_LOST})",
    "finished": f"""EXISTS (SELECT 1 {_PLAIN} AND measure = :measure AND ends = :ends) OR
        EXISTS (SELECT 1 {_SEALED} AND measure = :measure AND sealed.ends = :ends AND NOT is_update AND NOT {_LOST})""",
    "late": """EXISTS (SELECT 1 FROM uncounted AS u WHERE donor = d.donor AND reason = 'late' AND NOT EXISTS
        (SELECT 1 FROM sealed WHERE (donor, measure, ends) = (u.donor, u.measure, u.ends)))""",
    "dropped": f"EXISTS (SELECT 1 {_SEALED} AND {_LOST})",
}
_SCHEMA = pl.Schema({name: pl.String if name in ("link", "group") else pl.Int32 for name in _LINKS})
# Earlier releases sent reports and did not announce their consent.
_HAS_AGREED = pl.col("consented").is_not_null() | (pl.sum_horizontal("reports", "late", "dropped") > 0)
_AT_ONCE = 100_000
_MOST_WEEKS = 16


def _links(lock: Lock, path: Path) -> pl.DataFrame | None:
    """A row for each link, or None if the store is too old to know."""
    name = primary_measure(lock)
    final = {"measure": name, "ends": lock.calendar.end(name, lock.periods(name)[-1]) if name else 0}
    with store.reading(path) as db:
        if store.format_of(db) < store.FIRST_WITH_CONSENT:
            return None
        rows, parts = db.execute(f"SELECT {', '.join(_LINKS.values())} FROM donors AS d", final), [_SCHEMA.to_frame()]
        while some := rows.fetchmany(_AT_ONCE):
            parts.append(pl.DataFrame(some, _SCHEMA, orient="row"))
    return pl.concat(parts)


def _flow(lock: Lock, links: pl.DataFrame) -> list[Flow]:
    counted = links.group_by("group").agg(
        pl.col("finished", "late", "dropped").sum(),
        invited=pl.len(),
        consented=_HAS_AGREED.sum(),
        randomised=pl.col("place").count(),
        withdrew=pl.col("withdrew").count(),
        reported=(pl.col("reports") > 0).sum(),
    )
    found = {group: Flow(group=group) for group in lock.groups or [None]}
    return list((found | {row["group"]: Flow(**row) for row in counted.sort("group").iter_rows(named=True)}).values())


def trial_flow(path: Path) -> list[Flow]:
    """Nothing for any other study, which may have millions of links."""
    lock = next(reversed(store.locks(path)), None)
    return _flow(lock, links) if lock and is_trial(lock) and (links := _links(lock, path)) is not None else []


def export(path: Path, to: Path) -> None:
    write_reports(store.batches(path), to, uncounted=store.uncounted(path), flow=trial_flow(path))


@dataclass(frozen=True, repr=False)
class StudyStatus(Shown):
    lock: Lock
    flow: list[Flow]
    recruitment: pl.DataFrame  # by week: its Monday, those who agreed in it, and all so far
    links: pl.DataFrame
    misallocated: int | None  # donors whose arm is not the seed's. None if the study is not randomised

    @property
    def quiet(self) -> int:
        return int((self.links["state"] == "quiet").sum())

    def to_frame(self) -> pl.DataFrame:
        return self.links

    def to_json(self) -> dict[str, object]:
        return {
            "flow": [each.model_dump() for each in self.flow],
            "recruitment": self.recruitment.to_dicts(),
            "quiet": self.quiet,
            "misallocated": self.misallocated,
        }

    def summary(self) -> Document:
        keys = [key for key in Flow.model_fields if key not in ("group", "randomised")]
        named = "no group yet" if self.lock.groups else "everyone"
        rows = [[each.group or named, *(f"{getattr(each, key):,}" for key in keys)] for each in self.flow]
        if len(rows) > 1:
            rows.append(["all", *(f"{sum(getattr(each, key) for each in self.flow):,}" for key in keys)])
        blocks: list[str | Text | TextTable] = [TextTable(["Group", *map(str.capitalize, keys)], rows, "People")]
        if weeks := [[str(cell) for cell in row] for row in self.recruitment.tail(_MOST_WEEKS).rows()]:
            blocks.append(TextTable(["Week from", "Consented", "In all"], weeks, "Recruitment"))
        blocks.append(f"Links that have gone quiet, with a report over {GRACE_DAYS} days overdue: {self.quiet:,}.")
        drawn = sum(each.randomised for each in self.flow)
        if self.misallocated:
            blocks.append(
                Text("warning", f"{self.misallocated:,} of {drawn:,} arms are not the ones that the seed gives.")
            )
        elif self.misallocated == 0 and drawn:
            blocks.append(f"All {drawn:,} drawn arms are the ones that the lock's seed gives.")
        return Document(blocks)


def status(lock: Lock, path: Path, seed: Seed | None, today: int) -> StudyStatus:
    if not path.is_file():
        raise HushcountError(f"there is no {path}; `hushcount invite` makes it")
    if others := {each.name for each in store.locks(path)} - {lock.name}:
        raise HushcountError(f"{path} belongs to the study {min(others)!r}; name another with --store")
    if (links := _links(lock, path)) is None:
        raise HushcountError(f"{path} is an earlier release's, which noted no consent; start `serve` again first")
    weeks = links.select(week=pl.col("consented").cast(pl.Date).dt.truncate("1w")).drop_nulls()
    recruitment = weeks.group_by("week").len("consented").sort("week")
    recruitment = recruitment.with_columns(total=pl.col("consented").cum_sum())
    misallocated = _misallocated(links, seed, {each.groups for each in (lock, *store.locks(path))}) if seed else None
    return StudyStatus(lock, _flow(lock, links), recruitment, _described(lock, links, today), misallocated)


def _misallocated(links: pl.DataFrame, seed: Seed, versions: set[tuple[str, ...]]) -> int:
    """A revision may have changed the list of arms."""
    drawn = links.select("place", "group").drop_nulls().rows()
    count = max((place + 1 for place, _ in drawn), default=0)
    sequences = [list(islice(seed.arms(groups), count)) for groups in versions if groups]
    return sum(all(arms[place] != group for arms in sequences) for place, group in drawn)


def _described(lock: Lock, links: pl.DataFrame, today: int) -> pl.DataFrame:
    """For reminders and payment. An arm is left out until its donor may know it."""
    start = lock.calendar.day_0
    # A donor who takes turns need not send anything in a given period.
    every = (name for name, turns in lock.turns.items() if turns.share == 1)
    days = sorted(
        {day for name in every for period in lock.periods(name) for day in lock.periods_of[name].report_days(period)}
    )
    day_0 = pl.col("consented").clip(start).fill_null(start) if lock.enrol_days else pl.lit(start)
    links = links.with_columns(day_0=pl.when(_HAS_AGREED).then(day_0))
    since = (links["sent"] - links["day_0"]).fill_null(-1)
    following = {each: days[at] for each in since.unique() if (at := bisect.bisect_right(days, each)) < len(days)}
    unfinished = pl.when(pl.col("finished") == 0).then(max(days, default=None))
    due = pl.col("day_0") + pl.coalesce(
        since.replace_strict(following, default=None, return_dtype=pl.Int32), unfinished
    )
    is_finished = (pl.col("finished") > 0) & due.is_null()
    state = (
        pl.when(~_HAS_AGREED).then(pl.lit("invited"))
        .when(pl.col("withdrew").is_not_null()).then(pl.lit("withdrew"))
        .when(is_finished).then(pl.lit("finished"))
        .when(due + GRACE_DAYS < today).then(pl.lit("quiet"))
        .otherwise(pl.lit("active"))
    )  # fmt: skip
    is_told = pl.col("day_0") + lock.baseline_days <= today if lock.randomisation else pl.lit(True)
    return links.select(
        "link",
        state=state,
        group=pl.when(is_told).then("group"),
        place=pl.col("place") + 1,
        day_0=pl.col("day_0").cast(pl.Date),
        last_sent=pl.col("sent").cast(pl.Date),
        next_due=pl.when(pl.col("withdrew").is_null()).then(due).cast(pl.Date),
        reports="reports",
        withdrew=pl.col("withdrew").cast(pl.Date),
    ).sort("day_0", "place", "link", nulls_last=True)
