"""Where a donor gets a study from: a collector, or a lock on this computer. Neither is trusted."""

from __future__ import annotations

import datetime as dt
import hashlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from hushcount.base.errors import HushcountError
from hushcount.base.models import read_stored, store_model
from hushcount.core import wire
from hushcount.core.client import Server, Unreachable, is_url
from hushcount.core.lock import Lock, parse_lock
from hushcount.donor.folder import ServerKeys
from hushcount.study import locking as locks


class HelperChanged(HushcountError):
    pass


class Collector(Server):
    def lock(self) -> Lock:
        return parse_lock(self._ask("GET", wire.LOCK_PATH), self.url + wire.LOCK_PATH)

    def model(self, digest: str) -> bytes:
        return self._ask("GET", f"{wire.MODELS_PATH}/{digest}")

    def check_token(self, token: str) -> str | None:
        """Returns any group that the token is bound to."""
        return self.get(wire.TOKEN_PATH, wire.Invitation, token).group

    def holdings(self, token: str, group: str | None) -> wire.Holdings:
        query = f"?{urlencode({'group': group})}" if group else ""
        return self.get(wire.REPORTS_PATH + query, wire.Holdings, token)

    def send(self, batch: wire.Batch, token: str) -> wire.Receipt:
        receipt = self.post(wire.REPORTS_PATH, batch, wire.Receipt, token)
        if receipt.stored + receipt.repeated != len(batch.reports):
            raise Unreachable(f"{self.url} answered without a receipt for the reports; check the address")
        return receipt


class LocalStudy:
    """A lock with `build/models` beside it, or the study file that it is made from."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def lock(self) -> Lock:
        if not self._path.is_file():
            raise Unreachable(f"there is no {self._path}; name a collector's URL, a lock or a study file")
        return locks.open_lock(self._path)

    def model(self, digest: str) -> bytes:
        return read_stored(self._path.parent / "build" / "models", digest)


def open_source(source: str, ca_file: Path | None, rehearsed: dt.date | None) -> Collector | LocalStudy:
    return Collector(source, ca_file, rehearsed) if is_url(source) else LocalStudy(Path(source))


def fetch_models(source: Collector | LocalStudy, lock: Lock, folder: Path) -> None:
    """Every scenario's, in a fixed order, so that the requests show neither sex nor age."""
    for digest in sorted(lock.model_hashes):
        if not (folder / f"{digest}.tflite").exists():
            content = source.model(digest)
            if hashlib.sha256(content).hexdigest() != digest:
                raise HushcountError(
                    f"the study's model {digest[:16]} is not the one that its lock names; tell the study"
                )
            store_model(folder, content)


def fetch_keys(source: Collector | LocalStudy, lock: Lock) -> ServerKeys | None:
    """Each server's from its own address. Both must name this lock and the same key of the helper's."""
    if not lock.shared:
        return None
    if not isinstance(source, Collector) or lock.helper is None:
        raise HushcountError("this study has a helper, so its reports go only to its collector; join at its address")
    helper = Server(lock.helper, source.ca_file)
    rehearsal = wire.is_loopback(source.host)
    if not rehearsal and (helper.host == source.host or wire.is_loopback(helper.host)):
        raise HushcountError(f"the study's helper, {helper.url}, is no independent server; tell the study")
    studys, helpers = source.key(), helper.key()
    if studys.key == helpers.key:
        raise HushcountError(f"the study's helper, {helper.url}, has the study's own key; tell the study")
    if lock.id not in helpers.locks:
        raise HushcountError(
            f"the study's helper, {helper.url}, has not accepted this version of the study, lock {lock.id[:16]}; "
            "tell the study"
        )
    if studys.helper_key != helpers.key:
        raise HushcountError(f"the study does not confirm the key that its helper, {helper.url}, gives; tell the study")
    return ServerKeys(leader=studys.key, helper=helpers.key, helper_name=helpers.name)


def confirm_keys(source: Collector, lock: Lock, agreed: ServerKeys) -> ServerKeys:
    """The study may replace its own key. The helper's is the one that the donor agreed to, or nothing is sent."""
    studys = source.key()
    is_same = studys.helper_key in (None, agreed.helper) and studys.key != agreed.helper
    with suppress(Unreachable):  # Its key is known, so it need not be up.
        helpers = Server(lock.helper or "", source.ca_file).key()
        is_same &= (helpers.key, helpers.name) == (agreed.helper, agreed.helper_name)
    if not is_same:
        raise HelperChanged(
            "the helper is not the one that you agreed to, so nothing is sent. To see the change and decide, run "
            "`hushcount collect join` again"
        )
    return agreed.model_copy(update={"leader": studys.key})
