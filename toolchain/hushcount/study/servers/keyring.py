"""A server's key, the one answer that it has given for each pool, and the slots that it has counted, in a folder.

A second answer would let its noise be averaged away. A folder that is put back from a backup has forgotten answers,
so that must be noticed. No program can set the time at which a file's status last changed. Two files are therefore
touched in turn at every answer, and the folder is trusted only while one of them has the time that was noted, and it
has as many answers as were noted.
"""

import datetime as dt
import hashlib
import json
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import BaseModel, Field, ValidationError

from hushcount.base import database, files
from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.sealing import NO_SLOT
from hushcount.core.wire import Answer

Stored = TypeVar("Stored", bound=BaseModel)
_FORMAT = database.Format(
    "a server's answers",
    application_id=0x48434B52,  # "HCKR"
    schema="""
        CREATE TABLE answers (pool BLOB PRIMARY KEY, day INTEGER NOT NULL, own TEXT NOT NULL, total TEXT);
        CREATE TABLE slots (slot BLOB PRIMARY KEY, pool BLOB NOT NULL) WITHOUT ROWID;
        CREATE TABLE first_peer (key BLOB NOT NULL);
    """,
)


class _Key(BaseModel):
    format: Literal[1, 2] = 2  # A folder of format 1 has a file for each answer.
    secret: str | None = Field(pattern="^[0-9a-f]{64}$")  # None once it has been destroyed
    forgotten_to: int = 0  # a day; answers may have been given and forgotten for periods that had ended by then


def today() -> int:
    """By a server's clock."""
    return wire.today_somewhere(dt.datetime.now(dt.UTC))


class KeyDestroyed(HushcountError):
    pass


class Keyring:
    def __init__(self, folder: Path) -> None:
        """An empty folder gets a new key."""
        if sys.platform == "win32":
            raise HushcountError("on Windows neither of two servers could notice a restored key; run it on Linux")
        self.folder, self._key, self._times = folder, folder / "key.json", folder / "times.json"
        self._witnesses = folder / "witness", self._key
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with files.locked(folder):
            is_new = not (self._key.exists() or self._times.exists())
            is_format_1 = self._key.exists() and _read(self._key, _Key).format == 1
            earlier = [_read(path, Answer) for path in folder.glob("[!.]*.answer")]
            self._db = database.open_database(folder / "answers.sqlite", _FORMAT)
            self._db.execute("CREATE TEMP TABLE claimed (slot BLOB PRIMARY KEY) WITHOUT ROWID")
            if is_new:
                self._write_key(_Key(secret=secrets.token_hex(32)))
            elif is_format_1:
                self._migrate(earlier)

    @property
    def private_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.derived(b"sealing"))

    @property
    def public_key(self) -> bytes:
        return self.private_key.public_key().public_bytes_raw()

    @property
    def has_key(self) -> bool:
        return self._key.exists() and _read(self._key, _Key).secret is not None

    @property
    def is_destroyed(self) -> bool:
        return self._key.exists() and not self.has_key

    @property
    def forgotten_to(self) -> int:
        return _read(self._key, _Key).forgotten_to

    def derived(self, purpose: bytes) -> bytes:
        if (secret := _read(self._key, _Key).secret) is None:
            raise KeyDestroyed("the study has ended, and this server has destroyed its key")
        return hashlib.sha256(bytes.fromhex(secret) + purpose).digest()

    def verify_key(self, peer: bytes) -> bytes:
        """The VDAF's. A report is sealed to both servers' keys, so neither can have it opened under a second one."""
        shared = self.private_key.exchange(X25519PublicKey.from_public_bytes(peer))
        return hashlib.sha256(b"hushcount verify key 1" + shared).digest()

    def is_first_peer(self, peer: bytes) -> bool:
        """Whether this is the first key of the other server's that was asked about."""
        with database.transaction(self._db):
            self._db.execute("INSERT INTO first_peer SELECT ? WHERE NOT EXISTS (SELECT 1 FROM first_peer)", (peer,))
        return bool(self._db.execute("SELECT 1 FROM first_peer WHERE key = ?", (peer,)).fetchone())

    @property
    def damage(self) -> Literal["incomplete", "copied"] | None:
        """Why it may lack answers."""
        *witnessed, answers = self._noted()
        if not self._key.exists() or self._count() < answers:
            return "incomplete"
        return None if any(each and each in witnessed for each in map(_identity, self._witnesses)) else "copied"

    def copy_to(self, folder: Path) -> None:
        """As it is between two answers. The copy gives none until it is trusted."""
        folder.mkdir(0o700)
        with files.locked(self.folder):
            database.copy(self._db, folder / self._db.path.name)
            for path in (self._times, *self._witnesses):
                files.write(folder / path.name, path.read_bytes(), 0o600)

    def trust_copy(self) -> None:
        with files.locked(self.folder):
            if self._key.exists():
                self._note_times()

    def replace_key(self) -> None:
        with files.locked(self.folder):
            self._write_key(_Key(secret=secrets.token_hex(32), forgotten_to=today()))

    def destroy_key(self) -> None:
        with files.locked(self.folder):
            self._write_key(_Key(secret=None))

    def forget_claims(self) -> None:
        self._db.execute("DELETE FROM claimed")

    def claim(self, pool: bytes, slots: Iterable[bytes | None]) -> list[bool]:
        """Which of these are free: neither claimed since `forget_claims`, nor counted in another pool."""
        claim = """INSERT OR IGNORE INTO claimed SELECT :slot
            WHERE NOT EXISTS (SELECT 1 FROM slots WHERE slot = :slot AND pool != :pool)"""
        with database.transaction(self._db):
            return [
                slot == NO_SLOT or bool(slot and self._db.execute(claim, {"slot": slot, "pool": pool}).rowcount)
                for slot in slots
            ]

    def answer_once(self, pool: bytes, make: Callable[[], Answer]) -> Answer:
        """It is on the disk, with the slots that were claimed for it, before it is returned."""
        with files.locked(self.folder):
            if self.damage:
                raise HushcountError(f"{self.folder} has been restored or changed, and may lack answers")
            if (answer := self.answer(pool)) is None:
                answer = make()
                with database.transaction(self._db):
                    self._db.execute("INSERT INTO slots SELECT slot, ? FROM claimed", (pool,))
                    row = (pool, today(), answer.model_dump_json())
                    self._db.execute("INSERT INTO answers VALUES (?, ?, ?, NULL)", row)
            self._note_times()
            return answer

    def answer(self, pool: bytes) -> Answer | None:
        found = self._db.execute("SELECT own FROM answers WHERE pool = ?", (pool,)).fetchone()
        return Answer.model_validate_json(found[0]) if found else None

    def answered(self) -> dict[bytes, int]:
        """The day of each pool's answer."""
        return dict(self._db.execute("SELECT pool, day FROM answers"))

    def keep_total(self, total: Answer) -> None:
        """The leader's answer with the helper's added, from which a restored store gets its sums back."""
        with database.transaction(self._db):
            self._db.execute("UPDATE answers SET total = ? WHERE pool = ?", (total.model_dump_json(), total.pool.id))

    def totals(self) -> Iterator[Answer]:
        query = "SELECT total FROM answers WHERE total NOT NULL"
        return (Answer.model_validate_json(total) for (total,) in self._db.execute(query))

    def _migrate(self, answers: Sequence[Answer]) -> None:
        rows = [(each.pool.id, today(), each.model_dump_json()) for each in answers]
        with database.transaction(self._db):
            self._db.executemany("INSERT OR IGNORE INTO answers SELECT a, b, c, c FROM (SELECT ? a, ? b, ? c)", rows)
        was_sound = not self.damage
        files.write(self._key, _Key(secret=_read(self._key, _Key).secret).model_dump_json(), 0o600)
        if was_sound:
            self._note_times()
        for path in self.folder.glob("*.answer"):
            path.unlink()

    def _write_key(self, key: _Key) -> None:
        files.write(self._key, key.model_dump_json(), 0o600)
        self._note_times()

    def _count(self) -> int:
        return self._db.execute("SELECT count(*) FROM answers").fetchone()[0]

    def _noted(self) -> list[Any]:
        """The witnesses' identities, and then the number of answers."""
        try:
            return [*json.loads(self._times.read_text()), 0][:3]
        except (FileNotFoundError, ValueError):
            return [0]

    def _note_times(self) -> None:
        for witness in self._witnesses:
            before = _identity(witness)
            while _identity(witness) == before:  # The clock of files ticks only every few milliseconds.
                witness.touch()
            files.sync(witness)
            self._write_times()

    def _write_times(self) -> None:
        files.write(self._times, json.dumps([*map(_identity, self._witnesses), self._count()]))


def _identity(path: Path) -> list[int] | None:
    return [path.stat().st_ino, path.stat().st_ctime_ns] if path.exists() else None


def _read(path: Path, model: type[Stored]) -> Stored:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError:
        raise HushcountError(f"{path} is damaged or from a later release; restore that file, or upgrade") from None
