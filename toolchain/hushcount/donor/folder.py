"""What the donor's computer keeps about one study: settings, the budget's mirror and the outbox, never the key."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, model_validator

from hushcount.base import database
from hushcount.base.errors import HushcountError
from hushcount.base.files import locked
from hushcount.base.native import C
from hushcount.core.device import Budget, Outcome
from hushcount.core.lock import Lock, fingerprint, parse_lock
from hushcount.core.sealing import Keys
from hushcount.core.wire import Holdings, SentReport, report_id

RECORD = "donor.sqlite"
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
    migrations=(
        """
        ALTER TABLE outbox ADD COLUMN id TEXT;
        ALTER TABLE outbox ADD COLUMN keys TEXT;
        ALTER TABLE outbox ADD COLUMN slot TEXT;
        ALTER TABLE outbox ADD COLUMN correctable INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE outbox ADD COLUMN posted INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE outbox ADD COLUMN retired INTEGER NOT NULL DEFAULT 0;
        UPDATE outbox SET posted = state != 'waiting', retired = state IN ('doubtful', 'filed');
        CREATE TABLE versions (id TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE holdings (json TEXT NOT NULL)
        """,
    ),
)
_LONGEST_UNSEALED = 300  # hex digits of a report; shares take over a thousand


class Wearer(BaseModel):
    """It never leaves this computer and the device, and is erased on leaving."""

    sex: str | None = None
    age: int | None = None
    fixed: dict[str, str] = {}  # by column

    @classmethod
    def given(cls, sex: str | None, age: int | None, fixed: dict[str, str]) -> Wearer:
        if sex and sex.lower() not in ("f", "m", "female", "male"):
            raise HushcountError(f"the sex is {sex!r}; ranks know F and M, so give one of them or leave it out")
        if age is not None and not 0 <= age <= C.HC_OLDEST_AGE:
            raise HushcountError(f"the age is {age}; give years, from 0 to {C.HC_OLDEST_AGE}")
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

    @property
    def both(self) -> Keys:
        return Keys(bytes.fromhex(self.leader), bytes.fromhex(self.helper))

    @property
    def joined(self) -> str:
        return self.leader + self.helper


class Settings(BaseModel):
    source: str  # a collector's URL, or the path of a lock
    to_file: Path | None = None
    token: str | None = None
    link: str = ""  # a hash of the token, which stays after leaving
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
    phase: int = 0  # that the device was given for its turns, or 0 for its key's own
    away: tuple[tuple[int, int], ...] = ()  # the days on which the donor left and came back
    device_emptied: bool = True  # the last sync finished, so a new image would lose no report
    left: bool = False
    left_on: int = 0
    last_day: int = 0  # of the latest join or sync
    study_day: int = 0  # by the collector's clock, when it last answered
    fed_on: int = 0  # the day on which readings were last taken
    key_holders: tuple[KeyHolder, ...] = ()
    server_keys: ServerKeys | None = None

    @property
    def turns_phase(self) -> int:
        return self.phase or self.enrolment or 0

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, keys: Any) -> Any:
        """With what follows from the other keys, in the records of earlier releases too."""
        added = {"link": fingerprint("hushcount link 1", keys["token"])} if keys.get("token") else {}
        earlier: dict[str, Any] = {"fed_on": keys.get("last_day", 0)}
        if keys.get("port") and keys.get("enrolment") is not None:
            earlier["key_holders"] = [{key: keys[key] for key in KeyHolder.model_fields}]
        if keys.get("readings_from", 1) > 1:
            earlier["away"] = [(0, keys["readings_from"])]
        return earlier | keys | added


# A report is "sending" until there is a receipt. "erased" is one that waited when its donor left.
State = Literal["waiting", "sending", "sent", "filed", "late", "repeated", "dropped", "doubtful", "erased"]


class Entry(NamedTuple):
    ends: int
    made: int  # the day on which it came off the device
    charge: int
    state: State
    report: SentReport
    id: str  # by which the study lists it
    keys: str | None = None  # that it is sealed to
    slot: str | None = None
    correctable: bool = False
    posted: bool = False  # it, or an earlier version, may have left this computer
    retired: bool = False  # it left under another link or helper, or to a file, so sending it again would count twice

    @property
    def key(self) -> tuple[str, int]:
        return self.report.measure, self.ends

    @property
    def pool(self) -> tuple[str, int]:
        """As `Holdings` names it."""
        return self.report.digest, self.ends

    @property
    def is_waiting(self) -> bool:
        return self.state in ("waiting", "sending")

    @property
    def is_counted(self) -> bool:
        return self.state in ("sent", "filed")


def peek(path: Path) -> tuple[Settings, str] | None:
    """A record's settings and its study's name, without waiting for a program that has it open."""
    if not path.stat().st_size:
        return None
    query = """SELECT json, json_extract(CAST(content AS TEXT), '$.name') FROM settings
        JOIN locks ON id = json_extract(json, '$.agreed')"""
    with closing(database.open_database(path, _KIND)) as db:
        found = db.execute(query).fetchone()
    return (Settings.model_validate_json(found[0]), found[1]) if found else None


class DonorFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.models, self.readings = path, path / "models", path / "readings.parquet"
        self.dropped = path / "dropped"
        self._db = database.open_database(path / RECORD, _KIND)
        self._db.execute("PRAGMA secure_delete = ON")
        self._locks: dict[str, Lock] = {}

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
                    (path / RECORD).unlink()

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
        if lock_id not in self._locks:
            (content,) = self._db.execute("SELECT content FROM locks WHERE id = ?", (lock_id,)).fetchone()
            self._locks[lock_id] = parse_lock(content, self.path / RECORD)
        return self._locks[lock_id]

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
                insert = "INSERT INTO outbox (measure, ends, made, charge, enrolment, state) VALUES (?, ?, 0, ?, ?, '')"
                self._db.execute(insert, (*entry.key, charge, paid_once_by))
                self._fill(entry)
            self._raise_mirror(Budget())
        return bool(seen) or affordable

    def replace(self, entries: Sequence[Entry]) -> None:
        """With new versions, which are not charged."""
        with database.transaction(self._db):
            for entry in entries:
                self._fill(entry)

    def _fill(self, entry: Entry) -> None:
        update = """UPDATE outbox SET state = 'waiting', made = ?, report = ?, id = ?, keys = ?, slot = ?,
            correctable = ? WHERE measure = ? AND ends = ?"""
        values = entry.made, entry.report.model_dump_json(), entry.id, entry.keys, entry.slot, entry.correctable
        self._db.execute(update, (*values, *entry.key))

    def outbox(self, *, erased: bool = False) -> list[Entry]:
        query = f"""SELECT {", ".join(Entry._fields)} FROM outbox WHERE report NOT NULL AND (? OR state != 'erased')
            ORDER BY ends, measure"""
        entries = []
        for ends, made, charge, state, text, listed_as, *rest in self._db.execute(query, (erased,)):
            report = SentReport.model_validate_json(text)
            listed_as = listed_as or report_id(bytes.fromhex(report.report), len(report.report) > _LONGEST_UNSEALED)
            entries.append(Entry(ends, made, charge, state, report, listed_as, *rest))
        return entries

    def retire_posted(self) -> None:
        with database.transaction(self._db):
            self._db.execute("UPDATE outbox SET state = 'doubtful' WHERE posted AND state IN ('waiting', 'sending')")
            self._db.execute("UPDATE outbox SET retired = 1 WHERE posted")

    def mark(self, entries: Sequence[Entry], state: State, *, posted: bool = False) -> None:
        with database.transaction(self._db):
            update = "UPDATE outbox SET state = ?, posted = posted OR ? WHERE measure = ? AND ends = ?"
            self._db.executemany(update, [(state, posted, *entry.key) for entry in entries])
            versions = [(entry.id,) for entry in entries if posted and entry.correctable]
            self._db.executemany("INSERT OR IGNORE INTO versions VALUES (?)", versions)

    @property
    def versions(self) -> set[str]:
        """The ids of those that were sent from the readings that are kept here."""
        return {each for (each,) in self._db.execute("SELECT id FROM versions")}

    @property
    def holdings(self) -> Holdings:
        """As the study last listed them."""
        found = self._db.execute("SELECT json FROM holdings").fetchone()
        return Holdings.model_validate_json(found[0]) if found else Holdings()

    def keep_holdings(self, holdings: Holdings) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM holdings")
            self._db.execute("INSERT INTO holdings VALUES (?)", (holdings.model_dump_json(),))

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

    def forget_the_wearer(self, today: int) -> None:
        """Keep only the mirror, and the record of what was or may have been sent."""
        settings = self.settings
        left_on = settings.left_on if settings.left else max(today, settings.last_day)
        self.change(wearer=Wearer(), token=None, left=True, left_on=left_on)
        self.forget_outcomes()
        self.readings.unlink(missing_ok=True)
        self.remove_dropped()
        with database.transaction(self._db):
            self._db.execute("DELETE FROM versions")
            waiting = "state IN ('waiting', 'sending')"
            self._db.execute(
                f"UPDATE outbox SET report = json_set(report, '$.report', '') WHERE {waiting} OR NOT posted"
            )
            self._db.execute(f"UPDATE outbox SET state = iif(posted, 'doubtful', 'erased') WHERE {waiting}")
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
