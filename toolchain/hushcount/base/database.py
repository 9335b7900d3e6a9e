"""SQLite files that say what they are, and whose commits outlive a power cut."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hushcount.base import files
from hushcount.base.errors import HushcountError

_PATIENCE_SECONDS = 10  # with another program's lock


@dataclass(frozen=True)
class Format:
    description: str
    application_id: int
    schema: str  # of version 1
    migrations: tuple[str, ...] = ()  # to each later version

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)


class NotStored(HushcountError):
    """A write failed, and the database holds what it held before."""


class Database(sqlite3.Connection):
    path: Path

    def turn(self, wait_seconds: float = _PATIENCE_SECONDS) -> AbstractContextManager[None]:
        """SQLite before 3.51.3 can corrupt a file if one connection writes while another checkpoints its log."""
        lock = self.path.with_name(f".{self.path.name}-turn")
        return files.exclusive(lock, NotStored(f"{self.path} is busy: another program is using it"), wait_seconds)


def open_database(path: Path, form: Format, *, create: bool = True) -> Database:
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
    elif not path.is_file():
        raise HushcountError(f"there is no {path}; name {form.description}")
    try:
        # Polars pulls batches of rows from whichever of its threads is free, though never from two at once.
        db = sqlite3.connect(
            path, isolation_level=None, timeout=_PATIENCE_SECONDS, check_same_thread=False, factory=Database
        )
        db.path = path.resolve()
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync leaves the data in the drive's cache.
        db.execute("PRAGMA secure_delete = ON")  # Readings and shares that are erased must leave no trace.
        if create:
            _make_if_empty(db, form)
        identity, version = (db.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version"))
    except sqlite3.Error as error:
        raise HushcountError(f"{path} cannot be opened as {form.description}: {error}") from None
    if identity != form.application_id:
        raise HushcountError(f"{path} is not {form.description}; name another file")
    if version > form.version:
        raise HushcountError(f"{path} has format {version}, and this release reads {form.version}; upgrade hushcount")
    if create and version < form.version:
        with transaction(db):
            for migration in form.migrations[db.execute("PRAGMA user_version").fetchone()[0] - 1 :]:
                for statement in migration.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {form.version}")
    return db


def _make_if_empty(db: Database, form: Format) -> None:
    with db.turn():
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.execute("PRAGMA page_size = 1024")  # Rows are small, and each commit rewrites the pages it touches.
            db.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {form.schema}; "
                f"PRAGMA application_id = {form.application_id}; PRAGMA user_version = 1; COMMIT;"
            )


@contextmanager
def transaction(db: Database) -> Iterator[None]:
    try:
        with db.turn(), db:
            db.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.Error as error:
        raise NotStored(f"nothing was stored ({error}); check the disk and try again") from None


def copy(db: Database, path: Path) -> None:
    """As it is at one moment, with what is in its log, and without holding up a writer."""
    path.touch(0o600, exist_ok=False)
    try:
        with closing(sqlite3.connect(path)) as target:
            db.backup(target)
    except sqlite3.Error as error:
        raise NotStored(f"{db.path} could not be copied ({error}); check the disk") from None
    files.sync(path)


def empty_log(db: Database, wait_seconds: float) -> None:
    """Move the write-ahead log into the file and cut it to nothing. Any other checkpoint leaves its frames behind."""
    db.execute(f"PRAGMA busy_timeout = {round(1000 * wait_seconds)}")
    path = db.path
    try:
        with db.turn(wait_seconds):
            busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        cause = "another program is using it; let that finish" if busy else None
    except sqlite3.Error as error:
        cause = f"{error}; check the disk"
    finally:
        db.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")
    if cause:
        raise NotStored(f"the latest writes are still in {path}-wal, so keep that with {path.name} ({cause})")
