"""From any number of exports to one table."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import tzlocal
from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.printing import ShownTable
from hushcount.core.columns import column
from hushcount.donor.exports import fitabase, wearer, withings
from hushcount.donor.exports.job import KILOGRAMS, Account, ImportJob
from hushcount.donor.exports.members import Member, list_members
from hushcount.donor.exports.people import People, name_wearers
from hushcount.study.tables.grid import shown
from hushcount.study.tables.labels import SEXES
from hushcount.study.tables.layout import Layout


@dataclass(frozen=True, repr=False)
class Imported(ShownTable):
    table: pl.DataFrame
    accounts: list[Account]  # What was read and dropped. `str()` of each is ready to show.

    def remarks(self) -> list[str]:
        return list(map(str, self.accounts))


def import_exports(
    exports: Sequence[Path] | Path,
    layout: Layout | None = None,
    *,
    weight_unit: str | None = None,
    person: Sequence[str] | str = (),
    sex: str | None = None,
    age: int | None = None,
    people: Path | pl.DataFrame | None = None,
    per: str | None = None,
) -> Imported:
    """Read exports (files, folders or zips) into `person, date, steps, sleep_min, weight_kg`, and `resting_hr` if any.

    `layout` gives the time zone and whatever else a file cannot tell. `person` is one id for all exports or one for
    each. `sex` and `age`, or a table of `people`, add those columns. With `per` "minute" or "reading", Fitabase
    files give `person, time, heart_rate` instead, and by the minute `steps` too.
    """
    paths = [Path(exports)] if isinstance(exports, str | Path) else [Path(export) for export in exports]
    if not paths:
        raise HushcountError("there is nothing to import; name an export")
    if per not in (None, "day", "minute", "reading"):
        raise HushcountError(f"--per is {shown(per)}; choose day, minute or reading")
    given, layout = [person] if isinstance(person, str) else list(person), layout or Layout()
    known = None if people is None else People(people, layout)
    layout = layout.model_copy(update={"columns": {}, "values": {}})  # Those describe the people table.
    fallback = ImportJob(layout, _unit(weight_unit), Account(""))

    # Exports are opened again to be read, so that a cohort does not hold a thousand archives open.
    research = [path for path in paths if _is_research(path)]
    personal = [path for path in paths if path not in research]
    if given and not personal:
        raise HushcountError("Fitabase files have their own ids; leave out --person")
    if personal and per not in (None, "day"):
        raise HushcountError(f"--per {per} reads Fitabase files, and {personal[0]} is not one; leave out --per")
    owned: dict[str, list[Path]] = {}
    for name, path in zip(name_wearers(personal, given, known), personal, strict=True):
        owned.setdefault(name, []).append(path)

    parts = [_read_wearer(name, own, fallback, known, declared=bool(given or known)) for name, own in owned.items()]
    if research:
        parts.append(_read_research(research, fallback, "day" if personal else per))
    table = pl.concat([table for table, _ in parts])
    accounts = [account for _, account in parts]
    if table.is_empty():
        raise HushcountError("\n".join(["no readings were found; export again with more data", *map(str, accounts)]))
    return Imported(_with_traits(_finish(table), sex, age, known, accounts[-1]), accounts)


def is_export(path: Path) -> bool:
    """Or else it is for the table reader, which also takes a lone Fitabase file and a wearer's own `weight.csv`."""
    if not path.is_file():
        return path.is_dir()
    with ExitStack() as still_open:
        members = list_members(path, still_open)
        if len(members) != 1:
            return not any(member.path.parts[0] == "xl" for member in members)  # A workbook is a zip too.
        if _is_takeout(members):
            return True
        vendors = wearer.sort_by_vendor(members)
        is_own_weight = withings in vendors and b"weightkg" in members[0].words
        return bool(vendors) and fitabase not in vendors and not is_own_weight


def import_own(exports: Sequence[Path], layout: Layout, weight_unit: str | None, needs_weights: bool) -> Imported:
    """A donor's own exports, on their own computer. A value that cannot be read counts as missing."""
    job = ImportJob(layout, _unit(weight_unit), Account(""), _home_zone(), needs_weights)
    with ExitStack() as still_open:
        files, account = _open(exports, still_open, lenient=True)
        if fitabase in files and len(files) > 1:
            raise HushcountError(f"{account.source} mix Fitabase files and other exports; give one kind at a time")
        if fitabase in files:
            table, account = _read_research(list(exports), job, None)
        else:
            table = wearer.read_days(files, replace(job, account=account)).select(
                pl.lit("me").alias("person"), pl.all()
            )
    return Imported(_finish(table), [account])


def _home_zone() -> str | None:
    with suppress(LookupError, ValueError):  # Most exports do not need it.
        return tzlocal.get_localzone_name()
    return None


def _unit(name: str | None) -> str | None:
    if name is not None and name.lower() not in KILOGRAMS:
        raise HushcountError(f"{shown(name)} is not a unit of weight; give kg, lb or st")
    return name and name.lower()


def _open(paths: Sequence[Path], still_open: ExitStack, lenient: bool = False) -> tuple[wearer.Files, Account]:
    members = [member for path in dict.fromkeys(paths) for member in list_members(path, still_open)]
    members = [replace(member, lenient=True) for member in members] if lenient else members
    files = wearer.sort_by_vendor(members)
    account = Account(", ".join(map(str, paths)), [vendor.NAME for vendor in files])
    archives = sum(member.name.endswith(".zip") for member in members)
    if not files and _is_takeout(members):
        raise HushcountError(
            f"{account.source} is from Google Takeout, but has no steps, sleep, weight or resting heart rate; "
            "give all the parts of the download together, with Fitbit or Google Fit chosen"
        )
    if not files and archives:
        raise HushcountError(f"{account.source} holds zip files; name those instead, as in FOLDER/*.zip")
    if not files:
        raise HushcountError(
            f"{account.source} is not an export that hushcount reads: it has no steps, sleep, weight or resting heart "
            "rate in the form of Apple Health, Fitabase, Fitbit, Garmin, Google Fit, Oura, Samsung Health, Whoop or "
            "Withings; give the download as it came. A plain table needs no import"
        )
    account.dropped["zip files inside it (name them to have them read)"] = archives
    account.dropped["files of other kinds"] = len(members) - archives - sum(map(len, files.values()))
    return files, account


def _is_takeout(members: list[Member]) -> bool:
    """One part of a download may hold only its index, or only photos."""
    return any(member.path.parent.parts[:1] == ("Takeout",) for member in members)


def _is_research(path: Path) -> bool:
    with ExitStack() as still_open:
        vendors = wearer.sort_by_vendor(list_members(path, still_open))
    if fitabase in vendors and len(vendors) > 1:
        raise HushcountError(f"{path} holds Fitabase files and other exports; name each one ({path}/*)")
    return fitabase in vendors


def _read_wearer(
    name: str, paths: list[Path], fallback: ImportJob, people: People | None, declared: bool
) -> tuple[pl.DataFrame, Account]:
    about = people.about(name) if people else {}
    layout = fallback.layout
    if zone := about.get("time_zone"):
        try:
            layout = Layout.model_validate(layout.model_dump() | {"time_zone": zone})
        except ValidationError:
            raise HushcountError(f"{name}'s {shown(zone)} is not a time zone; give one such as Europe/Berlin") from None
    with ExitStack() as still_open:
        files, account = _open(paths, still_open)
        job = ImportJob(layout, _unit(about.get("weight_unit")) or fallback.weight_unit, account)
        if not declared:
            wearer.check_one_wearer(files, job)
        days = wearer.read_days(files, job)
    span = f", {days['date'].min()!s} to {days['date'].max()!s}" if days.height else ""
    account.notes.append(f"kept as {shown(name)}: {days.height:,} days{span}")
    return days.select(pl.lit(name).alias("person"), pl.all()), account


def _read_research(paths: list[Path], fallback: ImportJob, per: str | None) -> tuple[pl.DataFrame, Account]:
    with ExitStack() as still_open:
        files, account = _open(paths, still_open)
        members, job = files[fitabase], ImportJob(fallback.layout, None, account)
        per = per or fitabase.natural_rows(members)
        if per == "day":
            table = fitabase.read_days(members, job)
        else:
            table = (fitabase.read_minutes if per == "minute" else fitabase.read_heart_rates)(members, job)
    if table is None:
        raise HushcountError(f"{account.source} has no file that gives a row per {per}; choose another --per")
    account.notes.append(f"kept a row per {per}: {table.height:,}; people: {table['person'].n_unique():,}")
    return table, account


def _finish(table: pl.DataFrame) -> pl.DataFrame:
    if "resting_hr" in table.columns and not table["resting_hr"].count():
        table = table.drop("resting_hr")
    whole = [name for name in table.columns if column(name).combine == "sum"]
    return table.with_columns(
        pl.col(whole).round(mode="half_away_from_zero").cast(pl.Int64), pl.col("^(weight_kg|resting_hr)$").round(2)
    ).sort(table.columns[:2], maintain_order=True)


def _with_traits(
    table: pl.DataFrame, sex: str | None, age: int | None, people: People | None, account: Account
) -> pl.DataFrame:
    """Add `sex` and `age`. The options fill in for what the people table leaves out."""
    if sex is not None and sex.lower() not in SEXES:
        raise HushcountError(f"--sex is {shown(sex)}; give F or M")
    if age is not None and not 0 <= age <= C.HC_OLDEST_AGE:
        raise HushcountError(f"--age is {age}; give years, from 0 to {C.HC_OLDEST_AGE}")
    if people:
        strangers = table.select("person").unique().join(people.traits, on="person", how="anti")["person"]
        if len(strangers):
            account.notes.append(f"{people.name} lacks {len(strangers):,} people, such as {shown(strangers.min())}")
        traits = people.traits.select("person", pl.col("^(sex|age)$"))
        table = table.join(traits, on="person", how="left", maintain_order="left")
    for name, value in (("sex", sex and SEXES[sex.lower()]), ("age", age)):
        if value is not None:
            filled = pl.col(name).fill_null(value) if name in table.columns else pl.lit(value)
            table = table.with_columns(filled.alias(name))
    if "age" in table.columns and (table["age"] % 1 == 0).all():
        table = table.with_columns(pl.col("age").cast(pl.Int64, strict=False))
    return table
