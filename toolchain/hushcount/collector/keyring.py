"""A server's key, and the one answer that it has given for each pool, in a folder.

A second answer would let its noise be averaged away. A folder that is put back from a backup has forgotten answers,
so that must be noticed. No program can set the time at which a file's status last changed. Two files are therefore
touched in turn at every answer, and the folder is trusted only while one of them has the time that was noted.
"""

from __future__ import annotations

import hashlib
import json
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import BaseModel, Field, ValidationError

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.reports.wire import Answer

Recovery = Literal["moved", "new key"]
Stored = TypeVar("Stored", bound=BaseModel)


class _Key(BaseModel):
    format: Literal[1]
    secret: str = Field(pattern="^[0-9a-f]{64}$")


class Keyring:
    def __init__(self, folder: Path) -> None:
        """A new folder gets a new key."""
        if sys.platform == "win32":
            raise HushcountError("on Windows neither of two servers could notice a restored key; run it on Linux")
        self.folder, self._key, self._times = folder, folder / "key.json", folder / "times.json"
        self._witnesses = folder / "witness", self._key
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with files.locked(folder):
            if not self._key.exists():
                self._replace_key()

    @property
    def private_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self._derived(b"sealing"))

    @property
    def public_key(self) -> bytes:
        return self.private_key.public_key().public_bytes_raw()

    @property
    def verify_key(self) -> bytes:
        """The leader's. It lives as long as the shares do, since two openings of one report would show its symbol."""
        return self._derived(b"verifying")

    def check(self, recovery: Recovery | None = None) -> None:
        with files.locked(self.folder):
            if recovery == "new key":
                self._replace_key()
            elif recovery != "moved":
                self._require_unbroken()
            self._note_times()

    def answer_once(self, pool: bytes, make: Callable[[], Answer]) -> Answer:
        """It is on the disk before it is returned."""
        path = self.folder / f"{pool.hex()}.answer"
        with files.locked(self.folder):
            self._require_unbroken()
            if not path.exists():
                files.write(path, make().model_dump_json(), 0o600)
            self._note_times()
            return _read(path, Answer)

    def answers(self) -> Iterator[Answer]:
        return (_read(path, Answer) for path in sorted(self.folder.glob("[!.]*.answer")))

    def _derived(self, purpose: bytes) -> bytes:
        return hashlib.sha256(bytes.fromhex(_read(self._key, _Key).secret) + purpose).digest()

    def _replace_key(self) -> None:
        self._witnesses[0].touch()
        self._write_times()
        files.write(self._key, _Key(format=1, secret=secrets.token_hex(32)).model_dump_json(), 0o600)
        self._note_times()

    def _require_unbroken(self) -> None:
        noted = self._times.read_text() if self._times.exists() else ""
        if not any(identity and json.dumps(identity) in noted for identity in map(_identity, self._witnesses)):
            raise HushcountError(
                f"{self.folder} has been restored, copied or given a new owner, so it may lack answers that were "
                "given, and a second answer would break the donors' privacy. If none was given since the copy was "
                "made, add --moved. Otherwise add --new-key, which gives up the reports of the periods still open"
            )

    def _note_times(self) -> None:
        for witness in self._witnesses:
            before = _identity(witness)
            while _identity(witness) == before:  # The clock of files ticks only every few milliseconds.
                witness.touch()
            files.sync(witness)
            self._write_times()

    def _write_times(self) -> None:
        files.write(self._times, json.dumps([_identity(witness) for witness in self._witnesses]))


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_ctime_ns) if path.exists() else None


def _read(path: Path, model: type[Stored]) -> Stored:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError:
        raise HushcountError(f"{path} is damaged or from a later release; restore that file, or upgrade") from None
