"""A donor's folders, one for each study. A study is its address and its name, and a link is one budget."""

import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import platformdirs

from hushcount.base import database
from hushcount.base.errors import HushcountError
from hushcount.base.files import locked
from hushcount.base.notices import notice
from hushcount.core.lock import fingerprint
from hushcount.core.member.record import Record, Settings
from hushcount.core.readings import Readings
from hushcount.core.tables import identifiers
from hushcount.core.wire import address_of

_FILE = "donor.sqlite"
_FORMAT = database.Format(
    "a donor's record",
    application_id=0x48434452,  # "HCDR"
    schema="""
        CREATE TABLE settings (json TEXT NOT NULL);
        CREATE TABLE locks (id TEXT PRIMARY KEY, content BLOB NOT NULL);
        CREATE TABLE mirror (spent INTEGER NOT NULL, settled INTEGER NOT NULL);
        CREATE TABLE outbox (
            measure TEXT, ends INTEGER, made INTEGER NOT NULL, charge INTEGER NOT NULL, enrolment INTEGER,
            state TEXT NOT NULL, report TEXT, PRIMARY KEY (measure, ends)
        );
        CREATE TABLE outcomes (
            measure TEXT, day INTEGER, value INTEGER, reason INTEGER, alert INTEGER, shown BLOB,
            PRIMARY KEY (measure, day)
        );
    """,
    migrations=(
        """
        CREATE TABLE record (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
        INSERT INTO record SELECT 'settings', json FROM settings;
        INSERT INTO record SELECT 'lock/' || id, CAST(content AS TEXT) FROM locks;
        INSERT INTO record SELECT 'mirror', json_array(spent, settled) FROM mirror;
        INSERT INTO record SELECT 'outcome/' || day || '/' || measure, json_array(value, reason, alert, hex(shown))
            FROM outcomes;
        INSERT INTO record SELECT 'report/' || ends || '/' || measure, json_object(
            'ends', ends, 'made', made, 'charge', charge, 'paid_once_by', enrolment,
            'state', iif(report IS NULL, 'erased', state),
            'posted', state != 'waiting', 'retired', state IN ('doubtful', 'filed'),
            'report', json(ifnull(
                report, json_object('measure', measure, 'digest', hex(zeroblob(8)), 'period', 0, 'report', '')))
        ) FROM outbox;
        DROP TABLE settings; DROP TABLE locks; DROP TABLE mirror; DROP TABLE outcomes; DROP TABLE outbox
        """,
    ),
)


class _SqliteStorage:
    def __init__(self, folder: Path) -> None:
        self._db = database.open_database(folder / _FILE, _FORMAT)

    def read(self, prefix: str) -> dict[str, str]:
        found = self._db.execute(
            "SELECT key, value FROM record WHERE key BETWEEN ?1 AND ?1 || char(0x10FFFF)", (prefix,)
        )
        return {key.removeprefix(prefix): value for key, value in found}

    def write(self, changes: Mapping[str, str | None]) -> None:
        erased = [(key,) for key, value in changes.items() if value is None]
        with database.transaction(self._db):
            self._db.executemany("INSERT OR REPLACE INTO record SELECT ?1, ?2 WHERE ?2 NOT NULL", changes.items())
            self._db.executemany("DELETE FROM record WHERE key = ?", erased)

    def close(self) -> None:
        self._db.close()  # That empties the log, which has what was erased.


@contextmanager
def opened(path: Path) -> Iterator[Record]:
    """One process at a time. A donor who never agreed is left with no record."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    with locked(path), closing(_SqliteStorage(path)) as storage:
        record = Record(storage)
        if (earlier := path / "readings.parquet").exists():
            record.keep_readings(_readings_of_format_1(earlier))
            earlier.unlink()
        try:
            yield record
        finally:
            if record.joined is None:
                storage.close()
                (path / _FILE).unlink()


def _readings_of_format_1(path: Path) -> Readings:
    import polars as pl

    try:
        if (version := pl.read_parquet_metadata(path.read_bytes()).get("hushcount-readings", "1")) != "1":
            raise HushcountError(f"{path} has format {version}, and this release reads 1; upgrade hushcount")
        table = pl.read_parquet(path.read_bytes())
    except pl.exceptions.PolarsError as error:
        notice(f"{path} is damaged ({error}), so give your whole table again.")
        return {}
    found: Readings = {}
    when = pl.col("date").cast(pl.Int32), pl.col("time").dt.time().cast(pl.Int64) // 1000
    for column in table.drop("date", "time"):
        for (day, moment), value in zip(table.select(when).rows(), column, strict=True):
            if value is not None:
                found.setdefault((column.name, day), []).append((moment, value))
    return found


class Joined(NamedTuple):
    path: Path
    settings: Settings
    name: str  # of the study


def default_home() -> Path:
    return platformdirs.user_data_path("hushcount")


def records(home: Path) -> list[Joined]:
    """Those of members first, and then the most recent."""
    found = []
    for path in sorted(home.glob(f"*/{_FILE}")):
        with closing(_SqliteStorage(path.parent)) as storage:  # without waiting for a program that has it open
            if (record := Record(storage)).joined:
                found.append(Joined(path.parent, record.settings, record.agreed.name))
    return sorted(found, key=lambda record: (record.settings.left, -record.settings.last_day))


def records_of(home: Path, source: str, name: str) -> list[Joined]:
    """With names that a reader could not tell from this one."""
    study = address_of(source), _as_seen(name)
    return [each for each in records(home) if (address_of(each.settings.source), _as_seen(each.name)) == study]


def with_link(home: Path, given: Settings) -> Joined | None:
    return next((each for each in records(home) if given.link and each.settings.link == given.link), None)


def folder_for(home: Path, given: Settings, name: str) -> Path:
    """Where joining goes. Somebody who has left passes their record on only to their own link."""
    inherited = (
        each
        for each in records_of(home, given.source, name)
        if not (each.settings.left and each.settings.link and given.link)
    )
    record = with_link(home, given) or next(inherited, None)
    if record is None:
        return home / f"{identifiers([name])[name]}-{fingerprint(address_of(given.source), name, given.link)[:8]}"
    if record.name != name:
        raise HushcountError(
            f"you joined this study as {record.name!a}, and it now calls itself {name!a}. A study cannot change its "
            "name, since that would give it your privacy budget a second time; tell the study"
        )
    return record.path


def joined_folder(home: Path, study: str | None) -> Path:
    """`study` is a name or an address."""
    found = [each for each in records(home) if study in (None, each.name, each.settings.source)]
    if not found:
        raise HushcountError(
            f"{home} holds no study{f' {study!r}' if study else ''}; start with the link that the study sent you"
        )
    members = [each for each in found if not each.settings.left] or found[:1]
    if len(members) > 1:
        listed = ", ".join(f"{each.name!r} at {each.settings.source}" for each in members)
        raise HushcountError(f"{home} holds {len(members)} studies, {listed}; give one's name or address with --study")
    return members[0].path


def _as_seen(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(character for character in plain if unicodedata.category(character)[0] not in "CZ")
