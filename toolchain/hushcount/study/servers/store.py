"""The collector's SQLite store: hashed tokens, every lock that it has served, and reports.

No table has an address or a time of day. Of a donor it has the days on which they agreed, last sent and left.
"""

from __future__ import annotations

import datetime as dt
import hashlib
import hmac
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from hushcount.base import database
from hushcount.base.errors import HushcountError
from hushcount.core.calendar import date_of
from hushcount.core.lock import Lock, parse_lock
from hushcount.core.wire import Held, Holdings, report_id
from hushcount.study.servers import pools
from hushcount.study.servers.pools import Pools, PoolStatus, Sealed

if TYPE_CHECKING:
    import polars as pl

    from hushcount.donor.report_file import Uncounted

_FORMAT = database.Format(
    "a store of reports",
    application_id=0x48435253,  # "HCRS"
    schema="""
        CREATE TABLE donors (donor INTEGER PRIMARY KEY, token_hash BLOB NOT NULL);
        CREATE TABLE study_tokens (token_hash BLOB PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE locks (id TEXT PRIMARY KEY, content BLOB NOT NULL);
        CREATE TABLE reports (
            donor INTEGER, measure TEXT, ends INTEGER, digest TEXT NOT NULL, period INTEGER NOT NULL, "group" TEXT,
            report BLOB NOT NULL, PRIMARY KEY (donor, measure, ends)
        ) WITHOUT ROWID;
    """,
    migrations=(
        'ALTER TABLE donors ADD COLUMN "group" TEXT',
        pools.SCHEMA,
        f"""{pools.WITH_DROPS};
        CREATE TABLE uncounted (donor INTEGER, measure TEXT, ends INTEGER, reason TEXT NOT NULL,
            PRIMARY KEY (donor, measure, ends)) WITHOUT ROWID""",
        """ALTER TABLE donors ADD COLUMN code TEXT; ALTER TABLE donors ADD COLUMN consented INTEGER;
        ALTER TABLE donors ADD COLUMN place INTEGER; ALTER TABLE donors ADD COLUMN chosen TEXT;
        ALTER TABLE donors ADD COLUMN withdrew INTEGER; ALTER TABLE donors ADD COLUMN sent INTEGER;
        CREATE INDEX places ON donors (place) WHERE place NOT NULL;
        ALTER TABLE sealed ADD COLUMN is_update INTEGER NOT NULL DEFAULT 0""",
        "CREATE TABLE token_key (key BLOB NOT NULL)",
    ),
)
_FIRST_WITH_POOLS, _FIRST_WITH_UNCOUNTED, FIRST_WITH_CONSENT = 3, 4, 5  # of the formats
_RANDOM_DIGITS = 32  # of a token. Its signature follows
_CODE_LENGTH = 8  # of the start of a token, which names it in lists
_BATCH_ROWS = 100_000
_READ_ROWS = 20_000  # in one transaction, during which the write-ahead log cannot be emptied


class Invited(NamedTuple):
    donor: int
    group: str | None  # if one was assigned
    consented: int | None = None  # a day, like `withdrew`
    place: int | None = None  # in the sequence of arms, if the group was drawn
    chosen: str | None = None  # the group that the donor named
    withdrew: int | None = None


class Row(NamedTuple):
    donor: int
    measure: str
    ends: int  # the day after the period, which names it even if a revision changes `every_days`
    digest: str
    period: int
    group: str | None
    report: bytes


class Withheld(NamedTuple):
    """A report that could not count."""

    donor: int
    measure: str
    ends: int
    reason: Literal["late", "repeated"]


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()  # Tokens have 128 random bits or more, so they need no slow hash.


def _pseudonym(token_hash: bytes) -> int:
    return int.from_bytes(token_hash[:8]) >> 1


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = database.open_database(path, _FORMAT)
        self.pools = Pools(self._db)
        self._db.execute("PRAGMA wal_autocheckpoint = 50000")  # pages; reports land all over, so checkpoints are dear
        query = "SELECT key FROM token_key"
        if not self._db.execute(query).fetchone():
            with database.transaction(self._db):
                self._db.execute(
                    f"INSERT INTO token_key SELECT ? WHERE NOT EXISTS ({query})", (secrets.token_bytes(32),)
                )
        self._token_key: bytes = self._db.execute(query).fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def copy_to(self, path: Path) -> None:
        database.copy(self._db, path)

    def empty_log(self, wait_seconds: float) -> None:
        """Afterwards the file by itself holds every report."""
        database.empty_log(self._db, wait_seconds)

    def invite(self, count: int, group: str | None = None) -> Iterator[list[str]]:
        """New enrolment tokens, for any `group`, in lots that are each stored before they are given out."""
        for done in range(0, count, _BATCH_ROWS):
            tokens = [
                self._signed(secrets.token_hex(_RANDOM_DIGITS // 2), group)
                for _ in range(min(_BATCH_ROWS, count - done))
            ]
            self._admit(tokens, group)
            yield tokens

    def _signed(self, random: str, group: str | None) -> str:
        return random + hmac.digest(self._token_key, f"{random} {group or ''}".encode(), "sha256")[:8].hex()

    def _admit(self, tokens: list[str], group: str | None) -> None:
        rows = sorted((_pseudonym(hashed := _hash(token)), hashed, group, token[:_CODE_LENGTH]) for token in tokens)
        with database.transaction(self._db):
            self._db.executemany('INSERT INTO donors (donor, token_hash, "group", code) VALUES (?, ?, ?, ?)', rows)

    def readmit(self, token: str, groups: Sequence[str]) -> Invited | None:
        """A token that was made after the backup that this store was restored from. It is known by its signature."""
        for group in (None, *groups) if token.isascii() else ():
            if hmac.compare_digest(token, self._signed(token[:_RANDOM_DIGITS], group)):
                self._admit([token], group)
                return self.invited(token)
        return None

    def new_study_token(self) -> str:
        """It replaces any earlier one."""
        token = secrets.token_hex(24)
        with database.transaction(self._db):
            self._db.execute("DELETE FROM study_tokens")
            self._db.execute("INSERT INTO study_tokens VALUES (?)", (_hash(token),))
        return token

    def invited(self, token: str) -> Invited | None:
        hashed = _hash(token)
        query = (
            'SELECT donor, "group", consented, place, chosen, withdrew FROM donors WHERE donor = ? AND token_hash = ?'
        )
        found = self._db.execute(query, (_pseudonym(hashed), hashed)).fetchone()
        return Invited(*found) if found else None

    def note_consent(self, token: str, given: Invited, draw: Callable[[int], str] | None, place: int | None) -> Invited:
        """`draw` gives the arm at a place, which is the next free one unless it is given."""
        with database.transaction(self._db):
            self._db.execute(
                "UPDATE donors SET code = ?, consented = ifnull(consented, ?), chosen = ?, withdrew = ? WHERE donor "
                "= ?",
                (token[:_CODE_LENGTH], given.consented, given.chosen, given.withdrew, given.donor),
            )
            if draw:
                last = self._db.execute("SELECT ifnull(max(place), -1) FROM donors WHERE place NOT NULL").fetchone()[0]
                place = last + 1 if place is None else place
                query = 'UPDATE donors SET "group" = ?, place = ? WHERE donor = ? AND "group" IS NULL'
                self._db.execute(query, (draw(place), place, given.donor))
        return self.invited(token) or given

    def most_delay(self) -> int:
        """From the study's start to the latest day 0 that a donor has, or can still get."""
        lock = next(reversed(_locks(self._db, self.path)), None)
        if lock is None or not lock.enrol_days:
            return 0
        latest = self._db.execute("SELECT max(consented) FROM donors").fetchone()[0]
        return max(lock.most_delay, lock.calendar_of(latest).day_0 - lock.calendar.day_0)

    def count_invited(self) -> int:
        return self._db.execute("SELECT count(*) FROM donors").fetchone()[0]

    def holdings(self, donor: int, group: str | None) -> Holdings:
        plain = self._db.execute("SELECT measure, ends, report FROM reports WHERE donor = ?", (donor,))
        held = [Held(measure=measure, ends=ends, id=report_id(report, False)) for measure, ends, report in plain]
        closed = self.pools.closed(group)
        return Holdings(
            reports=[*held, *self.pools.held(donor)],
            closed=set(closed),
            recovered={pool for pool, status in closed.items() if status == PoolStatus.RECOVERED},
        )

    def is_study_token(self, token: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM study_tokens WHERE token_hash = ?", (_hash(token),)).fetchone())

    def remember(self, lock: Lock) -> list[Lock]:
        """Returns every lock served so far, since donors who were offline still hold reports under earlier ones."""
        earlier = _locks(self._db, self.path)
        if earlier and earlier[0].name != lock.name:
            raise HushcountError(f"{self.path} belongs to the study {earlier[0].name!r}; name another with --store")
        with database.transaction(self._db):
            self._db.execute("INSERT OR REPLACE INTO locks VALUES (?, ?)", (lock.id, lock.to_json().encode()))
        return [*(each for each in earlier if each.id != lock.id), lock]

    def add(self, batches: Sequence[Sequence[Row | Sealed | Withheld]], days: Sequence[int] = ()) -> list[int | None]:
        """Store all or none, durably. Returns how many rows of each batch were new, or None if it came too late.

        A batch is one donor's, and `days` has the day on which each came.
        """
        with database.transaction(self._db):
            counts = [self._add(rows) for rows in batches]
            sent = [(day, rows[0].donor) for day, rows, count in zip(days, batches, counts, strict=False) if count]
            self._db.executemany("UPDATE donors SET sent = ?1 WHERE donor = ?2 AND sent IS NOT ?1", sent)
            return counts

    def _add(self, rows: Sequence[Row | Sealed | Withheld]) -> int | None:
        sealed, plain = [row for row in rows if isinstance(row, Sealed)], [row for row in rows if isinstance(row, Row)]
        if late := list(filter(self.pools.is_late, sealed)):
            self._note(Withheld(donor, pool.measure, pool.ends, "late") for donor, pool, *_ in late)
            return None
        new = max(self._db.executemany("INSERT OR IGNORE INTO reports VALUES (?, ?, ?, ?, ?, ?, ?)", plain).rowcount, 0)
        if new < len(plain):
            other = "SELECT 1 FROM reports WHERE donor = ? AND measure = ? AND ends = ? AND report != ?"
            repeated = [row for row in plain if self._db.execute(other, (*row[:3], row.report)).fetchone()]
            self._note(Withheld(*row[:3], "repeated") for row in repeated)
        if len(sealed) + len(plain) < len(rows):
            self._note(row for row in rows if isinstance(row, Withheld))
        return new + self.pools.add(sealed)

    def _note(self, rows: Iterable[Withheld]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO uncounted VALUES (?, ?, ?, ?)", list(rows))


def _locks(db: sqlite3.Connection, path: Path) -> list[Lock]:
    return [parse_lock(content, path) for (content,) in db.execute("SELECT content FROM locks ORDER BY rowid")]


@contextmanager
def reading(path: Path) -> Iterator[database.Database]:
    """In the format that it has, without changing it."""
    with closing(database.open_database(path, _FORMAT, create=False)) as db:
        try:
            yield db
        except sqlite3.Error as error:
            raise HushcountError(f"{path} cannot be read: {error}") from None


def locks(path: Path) -> list[Lock]:
    """Every lock that the store has served, the latest last."""
    with reading(path) as db:
        return _locks(db, path)


def reported_to(path: Path) -> dt.date | None:
    """The day after the latest period that has a report, if there is a store with any."""
    if not path.is_file():
        return None
    with reading(path) as db:
        tables = ["reports", "pools"] if has_pools(db) else ["reports"]
        latest = max(db.execute(f"SELECT ifnull(max(ends), 0) FROM {table}").fetchone()[0] for table in tables)
    return date_of(latest) if latest else None


def uncounted(path: Path) -> list[Uncounted]:
    # One that was late for a pool that was then opened again, or that had an earlier version, is no loss.
    query = """SELECT measure, reason, count(*) FROM uncounted AS u WHERE reason != 'late' OR NOT EXISTS
        (SELECT 1 FROM sealed WHERE (donor, measure, ends) = (u.donor, u.measure, u.ends)) GROUP BY measure, reason"""
    with reading(path) as db:
        rows = db.execute(query).fetchall() if format_of(db) >= _FIRST_WITH_UNCOUNTED else []
        dropped = Pools(db).dropped() if has_pools(db) else {}
    return [*rows, *((name, "dropped", count) for name, count in dropped.items() if count)]


def format_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def has_pools(db: sqlite3.Connection) -> bool:
    return format_of(db) >= _FIRST_WITH_POOLS


def is_store(path: Path) -> bool:
    """Asked through SQLite: closing any other handle on the file would drop the locks that this process holds."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)
    return path.stat().st_size > 0


def batches(path: Path) -> Iterator[pl.DataFrame]:
    """Every report stored before reading began, once, and perhaps later ones. A donor's are all read together."""
    import polars as pl

    from hushcount.donor.report_file import SCHEMA

    columns = ", ".join(f'"{name}"' for name in SCHEMA)
    last_donor = f"SELECT donor FROM reports WHERE donor > :after ORDER BY donor LIMIT 1 OFFSET {_READ_ROWS}"
    query = f"SELECT {columns} FROM reports WHERE donor > :after AND donor <= ifnull(({last_donor}), {2**63 - 1})"
    after = -1
    with reading(path) as db:
        if has_pools(db) and (sums := Pools(db).rows()):
            yield pl.DataFrame(sums, SCHEMA, orient="row")
        while rows := db.execute(f"{query} ORDER BY donor", {"after": after}).fetchall():
            after = rows[-1][0]
            yield pl.DataFrame(list(zip(*rows, strict=True)), SCHEMA, orient="col")
