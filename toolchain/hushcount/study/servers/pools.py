"""The part of the collector's store for a study with a helper: sealed reports, and the sums of closed pools."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from hushcount.base import database
from hushcount.core.privacy.prio3 import NONCE_BYTES, signed
from hushcount.core.sealing import Pool
from hushcount.core.wire import Answer, Held

SCHEMA = """
    CREATE TABLE pools (id BLOB PRIMARY KEY, pool TEXT NOT NULL, helper TEXT, ends INTEGER NOT NULL,
        closed INTEGER NOT NULL, sums BLOB) WITHOUT ROWID;
    CREATE TABLE sealed (pool BLOB, nonce BLOB, donor INTEGER, measure TEXT, ends INTEGER, report BLOB,
        PRIMARY KEY (pool, nonce), UNIQUE (donor, measure, ends)) WITHOUT ROWID
"""
WITH_DROPS = """
    CREATE TABLE dropped (pool BLOB, nonce BLOB, PRIMARY KEY (pool, nonce)) WITHOUT ROWID;
    CREATE TABLE public_key (key BLOB NOT NULL)
"""
IS_DROPPED = "EXISTS (SELECT 1 FROM dropped WHERE dropped.pool = sealed.pool AND dropped.nonce = sealed.nonce)"
_ERASED_AT_ONCE = 2000
_PAUSE_SECONDS = 0.005  # long enough for a server that waits to take its turn


class PoolStatus(IntEnum):
    """In the column `closed`."""

    OPEN = 0
    CLOSED = 1
    RECOVERED = 2  # It has its sums back after a restore, and which of the stored reports are in them is unknown.
    GIVEN_UP = 3


class Sealed(NamedTuple):
    donor: int
    pool: Pool
    report: bytes
    is_update: bool = False


class Pools:
    def __init__(self, db: database.Database) -> None:
        self._db = db

    def is_late(self, row: Sealed) -> bool:
        """Whether it is new, and either its pool is closed or the report that it would replace is in a closed one."""
        donor, pool, report, _ = row
        query = "SELECT nonce, closed FROM sealed JOIN pools ON id = sealed.pool WHERE donor = ? AND measure = ?"
        earlier = self._db.execute(f"{query} AND sealed.ends = ?", (donor, pool.measure, pool.ends)).fetchone()
        if earlier and earlier[0] == report[:NONCE_BYTES]:
            return False
        closed = self._db.execute("SELECT 1 FROM pools WHERE id = ? AND closed", (pool.id,)).fetchone()
        return bool(closed or (earlier and earlier[1]))

    def add(self, rows: Sequence[Sealed]) -> int:
        """Within the caller's transaction. Returns how many were new.

        Each replaces its donor's earlier version, but no update replaces a final report.
        """
        new, final = 0, "SELECT 1 FROM sealed WHERE donor = ? AND measure = ? AND ends = ? AND NOT is_update"
        for donor, pool, report, is_update in rows:
            key, slot = (pool.id, report[:NONCE_BYTES]), (donor, pool.measure, pool.ends)
            if is_update and self._db.execute(final, slot).fetchone():
                continue
            if not self._db.execute("SELECT 1 FROM sealed WHERE pool = ? AND nonce = ?", key).fetchone():
                self._open(pool)
                values = (*key, *slot, report, is_update)
                new += self._db.execute("INSERT OR REPLACE INTO sealed VALUES (?, ?, ?, ?, ?, ?, ?)", values).rowcount
        return new

    def held(self, donor: int) -> Iterator[Held]:
        query = f"""SELECT measure, sealed.ends, nonce, is_update, closed, closed AND {IS_DROPPED}
            FROM sealed JOIN pools ON id = sealed.pool WHERE donor = ?"""
        for measure, ends, nonce, is_update, status, dropped in self._db.execute(query, (donor,)):
            lost = dropped or status == PoolStatus.GIVEN_UP
            fate = "doubtful" if status == PoolStatus.RECOVERED else "dropped" if lost else "sent"
            keys = {"measure": measure, "ends": ends, "id": nonce.hex(), "is_update": bool(is_update)}
            yield Held.model_validate(keys | {"state": fate})

    def closed(self, group: str | None) -> dict[tuple[str, int], int]:
        """The status of each of that group's closed pools, by digest and end."""
        query = """SELECT json_extract(pool, '$.digest'), ends, closed FROM pools
            WHERE closed AND json_extract(pool, '$.group') IS ?"""
        return {(digest, ends): status for digest, ends, status in self._db.execute(query, (group,))}

    def unsummed(self) -> list[tuple[Pool, int]]:
        """Each with its number of reports."""
        query = """SELECT pool, (SELECT count(*) FROM sealed WHERE sealed.pool = id) FROM pools
            WHERE sums IS NULL AND closed != ? ORDER BY ends, pool"""
        found = self._db.execute(query, (PoolStatus.GIVEN_UP,))
        return [(Pool.model_validate_json(pool), count) for pool, count in found if count]

    def count(self, pool: Pool) -> int:
        return self._db.execute("SELECT count(*) FROM sealed WHERE pool = ?", (pool.id,)).fetchone()[0]

    def summed(self) -> set[bytes]:
        return {each for (each,) in self._db.execute("SELECT id FROM pools WHERE sums NOT NULL")}

    def set_status(self, pool: Pool, status: PoolStatus) -> None:
        with database.transaction(self._db):
            self._db.execute("UPDATE pools SET closed = ? WHERE id = ?", (status, pool.id))

    def reports(self, pool: Pool, at_once: int) -> Iterator[list[bytes]]:
        """In order of their nonces."""
        query, after = "SELECT report FROM sealed WHERE pool = ? AND nonce > ? ORDER BY nonce LIMIT ?", b""
        while found := [report for (report,) in self._db.execute(query, (pool.id, after, at_once))]:
            yield [report.ljust(pool.report_size, b"\0") for report in found]  # Those of version 1 lack a slot.
            after = found[-1][:NONCE_BYTES]

    def note_dropped(self, pool: Pool, nonces: Iterable[bytes]) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM dropped WHERE pool = ?", (pool.id,))
            self._db.executemany("INSERT INTO dropped VALUES (?, ?)", ((pool.id, nonce) for nonce in nonces))

    def keep_answer(self, answer: Answer) -> None:
        pool, nonces = answer.pool, hashlib.sha256()
        with database.transaction(self._db):  # From here on its reports stay as they are.
            self._open(pool)
            self._db.execute("UPDATE pools SET closed = ? WHERE id = ?", (PoolStatus.CLOSED, pool.id))
        query = f"SELECT nonce FROM sealed WHERE pool = ? AND NOT {IS_DROPPED} ORDER BY nonce"
        for (nonce,) in self._db.execute(query, (pool.id,)):
            nonces.update(nonce)
        status = PoolStatus.CLOSED if nonces.hexdigest() == answer.checksum else PoolStatus.RECOVERED
        sums = pool.mechanism.stored(answer.reports, [signed(each) for each in answer.sums])
        with database.transaction(self._db):
            self._db.execute("UPDATE pools SET closed = ?, sums = ? WHERE id = ?", (status, sums, pool.id))
        self._erase(pool.id)

    def erase_summed(self) -> None:
        for pool in self.summed():
            self._erase(pool)

    def _erase(self, pool: bytes) -> None:
        """Both servers' keys together would open the shares, so those that are known to be in the sums are erased.

        It goes a little at a time, so that the log stays short and donors' reports are stored in between.
        """
        counted = f"pool = :pool AND report NOT NULL AND NOT {IS_DROPPED} AND nonce > :after"
        is_closed = "SELECT 1 FROM pools WHERE id = :pool AND closed = :closed"
        query = (
            f"SELECT max(nonce) FROM (SELECT nonce FROM sealed WHERE {counted} ORDER BY nonce LIMIT {_ERASED_AT_ONCE})"
        )
        keys = {"pool": pool, "after": b"", "closed": PoolStatus.CLOSED}
        while self._db.execute(is_closed, keys).fetchone() and (last := self._db.execute(query, keys).fetchone()[0]):
            with database.transaction(self._db):
                self._db.execute(
                    f"UPDATE sealed SET report = NULL WHERE {counted} AND nonce <= :last", keys | {"last": last}
                )
            keys["after"] = last
            with suppress(database.NotStored):
                database.empty_log(self._db, _PAUSE_SECONDS)
            time.sleep(_PAUSE_SECONDS)

    def rows(self) -> list[tuple[object, ...]]:
        """The closed pools as rows of the report table. In place of a donor, each has a number from its id."""
        found = self._db.execute("SELECT pool, sums FROM pools WHERE sums NOT NULL ORDER BY ends, pool")
        pools = ((Pool.model_validate_json(pool), sums) for pool, sums in found)
        return [(int.from_bytes(p.id[:8]) >> 1, p.measure, p.digest, p.period, p.group, sums) for p, sums in pools]

    def dropped(self) -> dict[str, int]:
        """By measure, the reports of closed pools that are not in their sums."""
        query = """SELECT pool, sums, (SELECT count(*) FROM sealed WHERE sealed.pool = id) FROM pools
            WHERE sums NOT NULL OR closed = ?"""
        found: dict[str, int] = {}
        for pool, sums, count in self._db.execute(query, (PoolStatus.GIVEN_UP,)):
            measure, summed = Pool.model_validate_json(pool).measure, int.from_bytes((sums or b"")[:8], "little")
            found[measure] = found.get(measure, 0) + max(count - summed, 0)
        return found

    @property
    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM pools").fetchone()

    @property
    def public_key(self) -> bytes | None:
        """The study's, which donors have been given."""
        return next((key for (key,) in self._db.execute("SELECT key FROM public_key")), None)

    def note_public_key(self, key: bytes) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM public_key")
            self._db.execute("INSERT INTO public_key VALUES (?)", (key,))

    def _open(self, pool: Pool) -> None:
        if not self._db.execute("SELECT 1 FROM pools WHERE id = ?", (pool.id,)).fetchone():
            values = (pool.id, pool.model_dump_json(), pool.ends, PoolStatus.OPEN)
            self._db.execute("INSERT INTO pools (id, pool, ends, closed) VALUES (?, ?, ?, ?)", values)
