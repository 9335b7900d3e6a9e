"""Asking a collector or a helper, neither of which is trusted."""

import datetime as dt
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from pydantic import BaseModel, ValidationError

from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.calendar import day_number
from hushcount.core.lock import Lock, parse_lock
from hushcount.core.wire import is_address

Reply = TypeVar("Reply", bound=BaseModel)


class Unreachable(HushcountError):
    """The study cannot be reached now. Nothing is lost by trying later."""


class NotTaken(HushcountError):
    """The collector certainly stored nothing."""


class NeverConnected(Unreachable, NotTaken):
    pass


class Rejected(NotTaken):
    """The collector objects to something in a batch."""


class TooLate(Rejected):
    """Its period has been summed."""


class TokenRefused(NotTaken):
    def __init__(self, url: str) -> None:
        super().__init__(
            f"this enrolment token is not one of the study's at {url}; "
            "compare it with the link that the study sent you, and give that to `collect join`"
        )


class Server(ABC):
    def __init__(self, url: str, rehearsed: dt.date | None = None) -> None:
        """`rehearsed` is a date that stands in for both our clock and the server's."""
        if not is_address(url):
            raise HushcountError(f"{url!r} is not a server's address, such as https://study.example")
        self.host, self.url, self._rehearsed = urlsplit(url).hostname or "", url.rstrip("/"), rehearsed
        if not url.lower().startswith("https:") and not wire.is_loopback(self.host):
            raise HushcountError(f"{url} is neither HTTPS nor on this computer; ask the study for an https:// address")
        if rehearsed and not wire.is_loopback(self.host):
            raise HushcountError(f"--today is for rehearsals on this computer, and {url} is not", "leave it out")
        self.today = day_number(rehearsed) if rehearsed else 0  # by the server's clock, once it has answered

    @abstractmethod
    def exchange(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, str, bytes]:
        """The answer's status, `Date` header and content. It raises `Unreachable`, and follows no redirect."""

    def key(self, study: str | None = None) -> wire.ServerKey:
        """A helper has one for each study."""
        return self.get(wire.KEY_PATH + (f"?{urlencode({'study': study})}" if study else ""), wire.ServerKey)

    def lock(self) -> Lock:
        return parse_lock(self._ask("GET", wire.LOCK_PATH), self.url + wire.LOCK_PATH)

    def model(self, digest: str) -> bytes:
        return self._ask("GET", f"{wire.MODELS_PATH}/{digest}")

    def check_token(self, token: str) -> wire.Invitation:
        return self.get(wire.TOKEN_PATH, wire.Invitation, token)

    def tell(self, consent: wire.Consent, token: str) -> wire.Invitation:
        return self.post(wire.CONSENT_PATH, consent, wire.Invitation, token)

    def holdings(self, token: str, group: str | None) -> wire.Holdings:
        query = f"?{urlencode({'group': group})}" if group else ""
        return self.get(wire.REPORTS_PATH + query, wire.Holdings, token)

    def send(self, batch: wire.Batch, token: str) -> wire.Receipt:
        receipt = self.post(wire.REPORTS_PATH, batch, wire.Receipt, token)
        if receipt.stored + receipt.repeated != len(batch.reports):
            raise Unreachable(f"{self.url} answered without a receipt for the reports; check the address")
        return receipt

    def get(self, path: str, reply: type[Reply], token: str | None = None) -> Reply:
        return self._parsed(self._ask("GET", path, headers=None if token is None else self._bearer(token)), reply)

    def post(self, path: str, message: BaseModel, reply: type[Reply], token: str) -> Reply:
        headers = self._bearer(token) | {"content-type": "application/json"}
        return self._parsed(
            self._ask("POST", path, message.model_dump_json(exclude_defaults=True).encode(), headers), reply
        )

    def _parsed(self, content: bytes, reply: type[Reply]) -> Reply:
        try:
            return reply.model_validate_json(content)
        except ValidationError:
            raise Unreachable(f"{self.url} does not answer as a hushcount server does; check the address") from None

    def _bearer(self, token: str) -> dict[str, str]:
        if not (token.isascii() and token.isalnum()):
            raise TokenRefused(self.url)
        return {"authorization": f"Bearer {token}"}

    def _ask(self, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
        headers = (headers or {}) | ({wire.TODAY_HEADER: str(self._rehearsed)} if self._rehearsed else {})
        status, date, content = self.exchange(method, self.url + path, body, headers)
        if status == HTTPStatus.OK:
            with suppress(ValueError, OverflowError):
                if not self._rehearsed:
                    self.today = wire.today_somewhere(dt.datetime.strptime(date, "%a, %d %b %Y %H:%M:%S GMT"))
            return content
        if status == HTTPStatus.UNAUTHORIZED and "authorization" in headers:
            raise TokenRefused(self.url)
        refusal = {409: Rejected, 410: TooLate, 422: Rejected}.get(status, Unreachable)
        raise refusal(f"{self.url} answered {status}: {_detail(content)!r:.300}")


def _detail(content: bytes) -> object:
    try:
        return json.loads(content)["detail"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return content.decode(errors="replace")
