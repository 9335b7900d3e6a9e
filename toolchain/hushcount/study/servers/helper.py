"""The second server. It trusts nothing that the study says, and answers only for locks that its operator accepted."""

import asyncio
import hmac
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core import wire
from hushcount.core.calendar import day_number
from hushcount.core.lock import Lock, fingerprint, parse_lock
from hushcount.core.privacy.mechanisms import format_epsilon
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
    """The locks of one study that the helper's operator has agreed to serve."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "accepted"
        self._parsed: dict[Path, Lock] = {}

    @property
    def locks(self) -> list[Lock]:
        paths = sorted(self._folder.glob("[!.]*.lock"))
        self._parsed = {path: self._parsed.get(path) or parse_lock(path.read_bytes(), path) for path in paths}
        return list(self._parsed.values())

    def add(self, lock: Lock) -> None:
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


class Served:
    """One study's key, token and locks. It works on one pool at a time, in flat memory."""

    def __init__(self, keyring: Keyring) -> None:
        self.keyring, self.accepted, self.token_file = keyring, Accepted(keyring.folder), token_file(keyring)
        self.token = self.token_file.read_bytes().strip()
        self._summing: Summing | None = None
        self._run = ""

    @property
    def name(self) -> str | None:
        return next((lock.name for lock in self.accepted.locks), None)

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
        answer = self.keyring.answer_once(part.pool.id, lambda: summing.answer(part.deposit)) if part.last else None
        return wire.Verdict(accepted=accepted.hex(), answer=answer)

    def _begin(self, part: wire.Part) -> Summing:
        pool, leader = part.pool, bytes.fromhex(part.leader_key)
        if not (lock := next(filter(pool.is_of, self.accepted.locks), None)):
            raise HTTPException(409, "the helper's operator has not accepted the lock of this pool; send it to them")
        if lock.calendar.report_days(pool.measure, pool.period)[0] <= self.keyring.forgotten_to:
            raise HTTPException(
                410,
                "the helper had to replace its key after this period's first report fell due, and can give no answer",
            )
        if not is_usable(leader, encrypt):
            raise HTTPException(422, "the study's key is not a sound X25519 key")
        return Summing(pool, self.keyring, HELPER, leader)


class Studies:
    """All that a helper serves. The first has the helper's folder itself, and each other one a folder within it."""

    def __init__(self, keyring: Keyring) -> None:
        self.first, self._others = Served(keyring), keyring.folder / "studies"
        self._opened = {keyring.folder: self.first}

    @property
    def all(self) -> list[Served]:
        """With any that were accepted while the server ran."""
        for folder in sorted(
            {lock.parents[1] for lock in self._others.glob("*/accepted/[!.]*.lock")} - set(self._opened)
        ):
            self._opened[folder] = Served(Keyring(folder))
        return list(self._opened.values())

    def named(self, name: str) -> Served | None:
        """Until a study has been accepted, the first folder stands for any."""
        return next((each for each in self.all if each.name in (name, None)), None)

    def accept(self, lock: Lock) -> Served:
        if not lock.shared:
            raise HushcountError(f"no measure of the study {lock.name!r} uses a helper; ask the study for its lock")
        with files.locked(self._others):
            if (served := self.named(lock.name)) is None:
                folder = self._others / "-".join(
                    [*re.findall("[a-z0-9]+", lock.name.lower()[:32]), fingerprint(lock.name)[:8]]
                )
                served = self._opened[folder] = Served(Keyring(folder))
            if served.keyring.is_destroyed and lock.id not in (each.id for each in served.accepted.locks):
                raise HushcountError(
                    f"the study {lock.name!r} has ended here, and its key is destroyed; a new study needs another name"
                )
            _check_totals([*served.accepted.locks, lock])
            served.accepted.add(lock)
        return served


def _check_totals(locks: list[Lock]) -> None:
    """A browser may forget what it has sent, so the page's donors rely on the helper to add up all revisions."""
    paged = [lock for lock in locks if lock.page]
    for total in sorted({lock.epsilon_total_millionths for lock in paged}):
        if (most := _most_spent([lock for lock in paged if lock.epsilon_total_millionths <= total])) > total:
            raise HushcountError(
                f"with the locks that are accepted already, a donor of the page could give away ε = "
                f"{format_epsilon(most)} and be told {format_epsilon(total)}; ask the study to raise `epsilon_total` "
                "to that, or to take a new name if nobody has joined"
            )


def _most_spent(locks: list[Lock]) -> int:
    """By a donor who sends all that any of them asks. A slot counts once, at its highest cost."""
    slots, thinned = dict[tuple[str, int], int](), dict[object, int]()
    for lock in locks:
        own = {
            (name, lock.periods_of[name].end(period)): mechanism.charge
            for name, mechanism in lock.shared.items()
            for period in lock.periods(name)
        }
        if all(turns.share == 1 for turns in lock.turns.values()):
            slots |= {slot: max(cost, slots.get(slot, 0)) for slot, cost in own.items()}
        else:  # Under another schedule, a donor may take quite other turns.
            thinned[lock.schedule.turns, *own.items()] = lock.schedule.most_spent
    return sum(slots.values()) + sum(thinned.values())


def make_helper(keyring: Keyring, name: str) -> FastAPI:
    studies, alarm = Studies(keyring), Alarm()

    async def destroy_keys_when_finished() -> None:
        while True:
            for each in studies.all:
                if each.keyring.has_key and is_finished(each.keyring, each.accepted.locks, today()):
                    each.keyring.destroy_key()
                    notice(
                        f"{each.name!r} has ended, so its key is destroyed. Delete any backups of "
                        f"{each.keyring.folder}."
                    )
            await asyncio.sleep(_CHECK_SECONDS)

    @asynccontextmanager
    async def upkeep(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(destroy_keys_when_finished())
        yield
        task.cancel()

    app = new_app(
        "hushcount helper", upkeep, lambda: not any(each.keyring.damage for each in studies.all), keyring.folder
    )

    async def of_token(request: Request) -> Served:
        for each in studies.all:
            if each.token and hmac.compare_digest(token_of(request).encode(), each.token):
                return each
        raise unauthorised("closing a pool needs the study's token from the helper's folder")

    @app.exception_handler(OSError)
    @app.exception_handler(HushcountError)
    async def unavailable(_: Request, error: Exception) -> Response:
        if isinstance(error, KeyDestroyed):
            return JSONResponse({"detail": str(error)}, 410)
        alarm.sound(f"no answer was given: {error}")
        return JSONResponse({"detail": "the helper cannot use its folder; tell whoever runs it"}, 503)

    @app.get(wire.KEY_PATH)
    async def get_key(study: str | None = None) -> wire.ServerKey:
        """The key that a study's donors seal this server's shares to, and its locks. By default, the first study's."""
        if (served := studies.first if study is None else studies.named(study)) is None:
            raise HTTPException(404, "the helper's operator has not accepted this study; send them its lock")
        locks = [lock.id for lock in served.accepted.locks]
        return wire.ServerKey(name=name, key=served.keyring.public_key.hex(), locks=locks)

    @app.post(wire.SUMS_PATH, response_model=wire.Verdict)
    async def take_part(request: Request, served: Annotated[Served, Depends(of_token)]) -> Response:
        """Verify and add up a part of a pool. After the last, give the pool's one answer."""
        verdict = served.take(await read_body(request, wire.Part, wire.MAX_PART_BYTES))
        return Response(verdict.model_dump_json(), media_type="application/json")

    @app.get(wire.SUMS_PATH)
    async def list_answers(served: Annotated[Served, Depends(of_token)]) -> wire.Answered:
        """The study's pools that have had their answer."""
        return wire.Answered(pools=[pool.hex() for pool in served.keyring.answered()])

    @app.get(wire.SUMS_PATH + "/{pool}")
    async def get_answer(pool: wire.Key, served: Annotated[Served, Depends(of_token)]) -> wire.Answer:
        """The answer that was given, for a study that has lost it."""
        if (answer := served.keyring.answer(bytes.fromhex(pool))) is None:
            raise HTTPException(404, "this pool has had no answer")
        return answer

    return app
