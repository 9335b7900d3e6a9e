"""The second server. It trusts nothing that the study says, and answers only for locks that its operator accepted."""

import asyncio
import hmac
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core import wire
from hushcount.core.calendar import day_number
from hushcount.core.lock import Lock, parse_lock
from hushcount.core.sealing import HELPER, HELPERS_BYTES, Pool, is_usable
from hushcount.donor.hpke import encrypt
from hushcount.study.servers.keyring import KeyDestroyed, Keyring, today
from hushcount.study.servers.server import Alarm, new_app, read_body, token_of, unauthorised
from hushcount.study.servers.summing import Summing

KEPT_DAYS = 30  # The key outlives the last answer by this much, so that the study can finish closing.
_CHECK_SECONDS = 3600


def token_file(keyring: Keyring) -> Path:
    """The token keeps strangers from closing the study's pools. Privacy does not rest on it."""
    path = keyring.folder / "study-token.txt"
    if not path.exists():
        files.write(path, secrets.token_hex(24) + "\n", 0o600)
    return path


class Accepted:
    """The locks that the helper's operator has agreed to serve."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "accepted"
        self._parsed: dict[Path, Lock] = {}

    @property
    def locks(self) -> list[Lock]:
        paths = sorted(self._folder.glob("[!.]*.lock"))
        self._parsed = {path: self._parsed.get(path) or parse_lock(path.read_bytes(), path) for path in paths}
        return list(self._parsed.values())

    def add(self, lock: Lock) -> None:
        if not lock.shared:
            raise HushcountError(f"no measure of the study {lock.name!r} uses a helper; ask the study for its lock")
        if others := {each.name for each in self.locks} - {lock.name}:
            raise HushcountError(f"this helper serves the study {min(others)!r}; give {lock.name!r} its own folder")
        files.write(self._folder / f"{lock.id}.lock", lock.to_json())


def is_finished(keyring: Keyring, locks: list[Lock], day: int) -> bool:
    """Whether the study is over by this server's clock, and also by the study's, which has summed its last periods."""
    answered = keyring.answered()
    if not locks or not answered or day < max(answered.values()) + KEPT_DAYS:
        return False
    end = max(lock.end for lock in locks if lock.end)

    def is_summed(lock: Lock, name: str) -> bool:
        pools = (Pool.of(lock, name, lock.periods(name)[-1], group) for group in lock.groups or [None])
        return any(pool.id in answered for pool in pools)

    longest = [lock for lock in locks if lock.end == end]
    return day_number(end) <= day and any(all(is_summed(lock, name) for name in lock.shared) for lock in longest)


class _Verifier:
    """It works on one pool at a time, in flat memory."""

    def __init__(self, keyring: Keyring, accepted: Accepted) -> None:
        self._keyring, self._accepted = keyring, accepted
        self._summing: Summing | None = None
        self._run = ""

    def take(self, part: wire.Part) -> wire.Verdict:
        if part.first:
            self._summing, self._run = self._begin(part), part.run
        summing = self._summing
        if summing is None or (self._run, summing.pool.id) != (part.run, part.pool.id):
            raise HTTPException(409, "the helper has restarted or begun another pool; close this one again")
        vdaf, content = summing.pool.vdaf, bytes.fromhex(part.reports)
        size = HELPERS_BYTES + vdaf.opening_bytes
        if len(content) % size:
            raise HTTPException(422, f"a report of this pool has {size} bytes")
        starts = range(0, len(content), size)
        reports = [content[at : at + HELPERS_BYTES] for at in starts]
        openings = [content[at + HELPERS_BYTES : at + size] for at in starts]
        accepted = vdaf.verify(summing.verify_key, summing.unseal(reports), openings, summing.shares)
        summing.count(reports, accepted)
        answer = self._keyring.answer_once(part.pool.id, lambda: summing.answer(part.deposit)) if part.last else None
        return wire.Verdict(accepted=accepted.hex(), answer=answer)

    def _begin(self, part: wire.Part) -> Summing:
        pool, leader = part.pool, bytes.fromhex(part.leader_key)
        if not (lock := next(filter(pool.is_of, self._accepted.locks), None)):
            raise HTTPException(409, "the helper's operator has not accepted the lock of this pool; send it to them")
        if lock.calendar.report_days(pool.measure, pool.period)[0] <= self._keyring.forgotten_to:
            raise HTTPException(
                410,
                "the helper had to replace its key after this period's first report fell due, and can give no answer",
            )
        if not is_usable(leader, encrypt):
            raise HTTPException(422, "the study's key is not a sound X25519 key")
        return Summing(pool, self._keyring, HELPER, leader)


def make_helper(keyring: Keyring, name: str) -> FastAPI:
    token, accepted, alarm = token_file(keyring).read_bytes().strip(), Accepted(keyring.folder), Alarm()
    verifier = _Verifier(keyring, accepted)

    async def destroy_key_when_finished() -> None:
        while keyring.has_key:
            if is_finished(keyring, accepted.locks, today()):
                keyring.destroy_key()
                notice("The study has ended, so its key is destroyed. Delete any backups of this folder.")
            await asyncio.sleep(_CHECK_SECONDS)

    @asynccontextmanager
    async def upkeep(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(destroy_key_when_finished())
        yield
        task.cancel()

    app = new_app("hushcount helper", upkeep)

    async def require_token(request: Request) -> None:
        if not token or not hmac.compare_digest(token_of(request).encode(), token):
            raise unauthorised("closing a pool needs the token from the helper's folder")

    @app.exception_handler(OSError)
    @app.exception_handler(HushcountError)
    async def unavailable(_: Request, error: Exception) -> Response:
        if isinstance(error, KeyDestroyed):
            return JSONResponse({"detail": str(error)}, 410)
        alarm.sound(f"no answer was given: {error}")
        return JSONResponse({"detail": "the helper cannot use its folder; tell whoever runs it"}, 503)

    @app.get(wire.KEY_PATH)
    async def get_key() -> wire.ServerKey:
        """The key that donors seal this server's shares to, and the locks that it answers for."""
        return wire.ServerKey(name=name, key=keyring.public_key.hex(), locks=[lock.id for lock in accepted.locks])

    @app.post(wire.SUMS_PATH, response_model=wire.Verdict, dependencies=[Depends(require_token)])
    async def take_part(request: Request) -> Response:
        """Verify and add up a part of a pool. After the last, give the pool's one answer."""
        verdict = verifier.take(await read_body(request, wire.Part, wire.MAX_PART_BYTES))
        return Response(verdict.model_dump_json(), media_type="application/json")

    @app.get(wire.SUMS_PATH, dependencies=[Depends(require_token)])
    async def list_answers() -> wire.Answered:
        """The pools that have had their answer."""
        return wire.Answered(pools=[pool.hex() for pool in keyring.answered()])

    @app.get(wire.SUMS_PATH + "/{pool}", dependencies=[Depends(require_token)])
    async def get_answer(pool: wire.Key) -> wire.Answer:
        """The answer that was given, for a study that has lost it."""
        if (answer := keyring.answer(bytes.fromhex(pool))) is None:
            raise HTTPException(404, "this pool has had no answer")
        return answer

    return app
