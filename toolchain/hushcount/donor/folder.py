"""What the donor's computer keeps about one study: settings, the budget's mirror and the outbox, never the key."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import platformdirs
from pydantic import BaseModel, model_validator

from hushcount.base import database
from hushcount.base.columns import oldest_age
from hushcount.base.errors import HushcountError
from hushcount.base.files import locked
from hushcount.device.codegen.names import identifiers
from hushcount.device.link.donor import Budget, Outcome
from hushcount.reports.wire import SentReport
from hushcount.study.lock import Lock, parse_lock
from hushcount.study.lock.format import fingerprint

_FILE = "donor.sqlite"
_KIND = database.Kind(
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
)


class Wearer(BaseModel):
    """It never leaves this computer and the device, and is erased on leaving."""

    sex: str | None = None
    age: int | None = None
    fixed: dict[str, str] = {}  # by column

    @classmethod
    def given(cls, sex: str | None, age: int | None, fixed: dict[str, str]) -> Wearer:
        if sex and sex.lower() not in ("f", "m", "female", "male"):
            raise HushcountError(f"the sex is {sex!r}; ranks know F and M, so give one of them or leave it out")
        if age is not None and not 0 <= age <= oldest_age():
            raise HushcountError(f"the age is {age}; give years, from 0 to {oldest_age()}")
        return cls(sex=sex[0].upper() if sex else None, age=age, fixed=fixed)


class KeyHolder(BaseModel, frozen=True):
    """A physical board that has been given a key, and has not been seen to lose it."""

    board: str
    port: str
    enrolment: int


class ServerKeys(BaseModel):
    """Public keys in hex, for a study with a helper."""

    leader: str
    helper: str
    helper_name: str


class Settings(BaseModel):
    source: str  # a collector's URL, or the path of a lock
    to_file: Path | None = None
    token: str | None = None
    ca_file: Path | None = None
    group: str | None = None
    board: str = ""
    port: str | None = None
    drive: Path | None = None
    wearer: Wearer = Wearer()
    pseudonym: int = 0  # for a file; a collector knows the donor by their token
    agreed: str = ""  # the id of the lock that the donor last agreed to
    running: str = ""  # the id of the lock on the device
    enrolment: int | None = None  # what the device last called its enrolment
    enrolled_from: int = 0  # periods that were over by this day belong to an earlier enrolment
    readings_from: int = 1  # a day; later than that for a donor who left and came back
    device_emptied: bool = True  # the last sync finished, so a new image would lose no report
    left: bool = False
    last_day: int = 0  # of the latest join or sync
    key_holders: tuple[KeyHolder, ...] = ()
    server_keys: ServerKeys | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_release_0_1(cls, keys: Any) -> Any:
        if "key_holders" not in keys and keys.get("port") and keys.get("enrolment") is not None:
            return keys | {"key_holders": [{key: keys[key] for key in KeyHolder.model_fields}]}
        return keys


# A report is "sending" once the collector may have it, and stays "doubtful" if its token is then given up.
State = Literal["waiting", "sending", "sent", "doubtful", "filed", "late"]


class Entry(NamedTuple):
    ends: int
    made: int  # the day on which it came off the device
    charge: int
    state: State
    report: SentReport

    @property
    def sent(self) -> bool:
        """Or perhaps sent, and never to be sent again."""
        return self.state not in ("waiting", "sending")


def default_home() -> Path:
    return platformdirs.user_data_path("hushcount")


def folder_of(home: Path, study: str) -> Path:
    return home / f"{identifiers([study])[study]}-{fingerprint(study)[:8]}"


def joined_folders(home: Path) -> list[Path]:
    return sorted(path.parent for path in home.glob(f"*/{_FILE}"))


def joined_folder(home: Path, study: str | None) -> Path:
    found = [folder_of(home, study)] if study else joined_folders(home)
    if len(found) > 1:
        raise HushcountError(f"{home} holds {len(found)} studies; give the name of one with --study")
    if not found or not (found[0] / _FILE).exists():
        raise HushcountError(
            f"{home} holds no study{f' {study!r}' if study else ''}; start with the link that the study sent you"
        )
    return found[0]


class DonorFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.models, self.readings = path, path / "models", path / "readings.parquet"
        self.dropped = path / "dropped"
        self._db = database.open_database(path / _FILE, _KIND)
        self._db.execute("PRAGMA secure_delete = ON")

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[DonorFolder]:
        """One process at a time. A donor who never agreed is left with no record."""
        path.mkdir(0o700, parents=True, exist_ok=True)
        with locked(path):
            folder = cls(path)
            try:
                yield folder
            finally:
                joined = folder.has_settings
                folder._db.close()
                if not joined:
                    (path / _FILE).unlink()

    @property
    def has_settings(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM settings").fetchone())

    @property
    def settings(self) -> Settings:
        if not self.has_settings:
            raise HushcountError(f"joining did not finish in {self.path}; run `hushcount collect join` again")
        return Settings.model_validate_json(self._db.execute("SELECT json FROM settings").fetchone()[0])

    def save(self, settings: Settings, *locks: Lock) -> None:
        pseudonym = self.settings.pseudonym if self.has_settings else secrets.randbits(63)
        with database.transaction(self._db):
            self._db.executemany(
                "INSERT OR IGNORE INTO locks VALUES (?, ?)", [(x.id, x.to_json().encode()) for x in locks]
            )
            self._db.execute("DELETE FROM settings")
            saved = settings.model_copy(update={"pseudonym": pseudonym})
            self._db.execute("INSERT INTO settings VALUES (?)", (saved.model_dump_json(),))

    def change(self, **changes: object) -> None:
        self.save(self.settings.model_copy(update=changes))

    def note_erased(self, enrolment: int | None) -> None:
        self.change(key_holders=tuple(each for each in self.settings.key_holders if each.enrolment != enrolment))

    def lock(self, lock_id: str) -> Lock:
        (content,) = self._db.execute("SELECT content FROM locks WHERE id = ?", (lock_id,)).fetchone()
        return parse_lock(content, self.path / _FILE)

    @property
    def mirror(self) -> Budget | None:
        found = self._db.execute("SELECT spent, settled FROM mirror").fetchone()
        return Budget(*found) if found else None

    @property
    def settled(self) -> int:
        return (self.mirror or Budget()).settled

    def raise_mirror(self, budget: Budget) -> Budget:
        with database.transaction(self._db):
            return self._raise_mirror(budget)

    def _raise_mirror(self, budget: Budget) -> Budget:
        old = self.mirror or Budget()
        self._db.execute("DELETE FROM mirror")
        higher = (max(old.spent, budget.spent, self._taken()), max(old.settled, budget.settled))
        self._db.execute("INSERT INTO mirror VALUES (?, ?)", higher)
        return Budget(*higher)

    def _taken(self) -> int:
        return self._db.execute("SELECT coalesce(sum(charge), 0) FROM outbox").fetchone()[0]

    def take(self, entry: Entry, total: int, paid_once_by: int | None = None) -> bool:
        """Put a report in the outbox, unless its period has one already.

        The outbox keeps its own sum, and refuses to pass `total` even if two devices each had budget left.
        `paid_once_by` is the enrolment of a memoised value, whose first report pays for the rest.
        """
        measure = entry.report.measure
        with database.transaction(self._db):
            seen = self._db.execute(
                "SELECT 1 FROM outbox WHERE measure = ? AND ends = ?", (measure, entry.ends)
            ).fetchone()
            paid = self._db.execute("SELECT 1 FROM outbox WHERE measure = ? AND enrolment = ?", (measure, paid_once_by))
            charge = 0 if paid.fetchone() else entry.charge
            affordable = not charge or self._taken() + charge <= total
            if affordable and not seen:
                row = (measure, entry.ends, entry.made, charge, paid_once_by, entry.report.model_dump_json())
                self._db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, 'waiting', ?)", row)
            self._raise_mirror(Budget())
        return bool(seen) or affordable

    def outbox(self) -> list[Entry]:
        query = "SELECT ends, made, charge, state, report FROM outbox WHERE report NOT NULL ORDER BY ends, measure"
        return [
            Entry(ends, made, charge, state, SentReport.model_validate_json(report))
            for ends, made, charge, state, report in self._db.execute(query)
        ]

    def give_up_on_unacknowledged(self) -> None:
        """Under another token or in a file, a report that the collector may have would be counted twice."""
        self.mark([entry for entry in self.outbox() if entry.state == "sending"], "doubtful")

    def mark(self, entries: Sequence[Entry], state: State) -> None:
        with database.transaction(self._db):
            update = "UPDATE outbox SET state = ? WHERE measure = ? AND ends = ?"
            self._db.executemany(update, [(state, entry.report.measure, entry.ends) for entry in entries])

    def note(self, outcomes: Sequence[tuple[str, Outcome]]) -> None:
        rows = [(measure, o.day, o.value, o.reason, o.alert, o.shown) for measure, o in outcomes]
        with database.transaction(self._db):
            self._db.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?, ?)", rows)

    def outcomes(self, measure: str) -> list[Outcome]:
        query = "SELECT day, value, reason, alert, shown FROM outcomes WHERE measure = ? ORDER BY day"
        return [
            Outcome(day, value, reason, bool(alert), shown)
            for day, value, reason, alert, shown in self._db.execute(query, (measure,))
        ]

    def forget_outcomes(self) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM outcomes")

    def remove_dropped(self) -> None:
        """The copy of an export that was dropped on the page."""
        shutil.rmtree(self.dropped, ignore_errors=True)

    def forget_the_wearer(self) -> None:
        """Keep only the mirror, and the record of what was or may have been sent."""
        self.change(wearer=Wearer(), token=None, left=True)
        self.forget_outcomes()
        self.readings.unlink(missing_ok=True)
        self.remove_dropped()
        self.give_up_on_unacknowledged()
        with database.transaction(self._db):
            self._db.execute("UPDATE outbox SET report = NULL WHERE state = 'waiting'")
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
