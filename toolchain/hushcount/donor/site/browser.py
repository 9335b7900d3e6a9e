"""The donor's computer when it is a browser. This runs in Pyodide, with what `worker.js` lends it."""

import datetime as dt
import hmac
import importlib
import importlib.util
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urljoin, urlsplit

from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.client import Server, Unreachable
from hushcount.core.device import HostedFirmware
from hushcount.core.lock import MAX_LOCK_BYTES, Lock
from hushcount.core.member.outbox import correctable
from hushcount.core.member.record import Settings
from hushcount.donor.computer import OwnComputer
from hushcount.donor.page.drawing import Site, draw, render
from hushcount.donor.page.visit import Visit

_PATIENCE_SECONDS, _DOWNLOAD_SECONDS = 60, 600
_OWN_HOST = "This page comes from one of the study's own servers, and whoever serves it could read your export."
_KEM, _SUITE = b"KEM\x00\x20", b"HPKE\x00\x20\x00\x01\x00\x01"  # X25519, HKDF-SHA256 and AES-128-GCM


class BrowserServer(Server):
    def __init__(self, lent: Any, url: str, rehearsed: dt.date | None) -> None:
        super().__init__(url, rehearsed)
        self._lent = lent

    def exchange(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, str, bytes]:
        answer = self._lent.request(method, url, body, list(headers.items()), _PATIENCE_SECONDS)
        if answer is None or len(answer[2]) > MAX_LOCK_BYTES:
            raise Unreachable(f"{self.url} cannot be reached")
        return answer[0], answer[1], answer[2].to_bytes()


class Browser(OwnComputer):
    may_forget = True

    def __init__(self, lent: Any, home: Path, rehearsed: dt.date | None, page: str, study: str) -> None:
        """`page` and `study` are addresses."""
        super().__init__(home, rehearsed)
        self._lent, self._page, self._study = lent, page, study

    def server(self, url: str, ca_file: Path | None) -> Server:
        return BrowserServer(self._lent, url, self.rehearsed)

    def encrypt(self, message: bytes, key: bytes, info: bytes) -> bytes:
        """RFC 9180's base mode. The browser's own ciphers do not answer at once, and Python's are not built for it."""
        secret = os.urandom(32)
        try:
            agreed = self._lent.agree(secret, key).to_bytes()
        except Exception:
            raise ValueError("this is no X25519 key") from None
        public = self._lent.publicKey(secret).to_bytes()
        shared = _expand(_KEM, _extract(_KEM, b"", b"eae_prk", agreed), b"shared_secret", public + key, 32)
        context = b"\0" + _extract(_SUITE, b"", b"psk_id_hash", b"") + _extract(_SUITE, b"", b"info_hash", info)
        schedule = _extract(_SUITE, shared, b"secret", b"")
        cipher = _expand(_SUITE, schedule, b"key", context, 16), _expand(_SUITE, schedule, b"base_nonce", context, 12)
        return public + self._lent.encrypt(*cipher, message).to_bytes()

    def unfit_for(self, lock: Lock) -> str | None:
        if any(wire.is_hosted_by(self._page, server) for server in filter(None, (self._study, lock.helper))):
            return _OWN_HOST
        if lock.indexes or not all(correctable(lock, name) for name in lock.releases):
            return (
                "Some of its reports are protected only if each is made once. A browser can forget what it has sent, "
                "and a second report would then give away more than you agreed to."
            )
        # Only for a lock that names a page does the helper add up a forgetful donor's budget over the revisions.
        return None if lock.page else "Its terms do not provide for taking part in a browser."

    def firmware(self, lock: Lock) -> HostedFirmware:
        """Every lock passes through here before it runs."""
        if cause := self.unfit_for(lock):
            raise HushcountError(cause)
        if lock.model_hashes and not importlib.util.find_spec("numpy"):
            answer = self._lent.request("GET", self._lent.beside("networks.zip.txt"), None, [], _DOWNLOAD_SECONDS)
            if answer is None or answer[0] != 200:
                raise Unreachable("the page's own address cannot be reached")
            zipfile.ZipFile(io.BytesIO(answer[2].to_bytes())).extractall()
            importlib.invalidate_caches()
        return super().firmware(lock)


def _extract(suite: bytes, salt: bytes, label: bytes, material: bytes) -> bytes:
    return hmac.digest(salt, b"HPKE-v1" + suite + label + material, "sha256")


def _expand(suite: bytes, key: bytes, label: bytes, info: bytes, size: int) -> bytes:
    return hmac.digest(key, size.to_bytes(2) + b"HPKE-v1" + suite + label + info + b"\1", "sha256")[:size]


class Tab:
    """The page at one address. On loopback, `?today=2027-03-15` makes it a rehearsal."""

    def __init__(self, lent: Any, address: str, home: str) -> None:
        parts = urlsplit(address)
        wheels = json.loads(Path("wheels.json").read_bytes())
        wheels = {system: urljoin(address, path) for system, path in wheels.items()}
        self._site = Site(host=parts.netloc, link=address, wheels=wheels)
        self._visit: Visit | None = None
        self._trouble = None
        try:
            source, token = wire.parse_link(address)
        except HushcountError as error:
            self._trouble = f"We cannot open that: {error.cause}." if parts.fragment else None
            return
        dates = parse_qs(parts.query).get("today") if wire.is_loopback(parts.hostname or "") else None
        browser = Browser(lent, Path(home), dt.date.fromisoformat(dates[0]) if dates else None, address, source)
        self._visit = Visit(browser, Settings(source=source, token=token))
        self._visit.tell = lent.tell

    def take(self, step: str, answers: str, folder: str | None) -> str:
        """From JSON to JSON. `folder` has any files that were added."""
        if self._visit is None:
            return json.dumps({"screen": "link", "html": render("link", trouble=self._trouble)})
        self._visit.take(step, json.loads(answers), lambda: sorted(Path(folder).iterdir()) if folder else [])
        if self._visit.unfit == _OWN_HOST:  # Nor is a program from there to be trusted.
            self._site["wheels"] = {}
        return json.dumps(draw(self._visit, self._site))
