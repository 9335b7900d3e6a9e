"""Asking a collector or a helper, neither of which is trusted."""

from __future__ import annotations

import datetime as dt
import json
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx
import truststore
from pydantic import BaseModel, ValidationError

from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.lock import MAX_LOCK_BYTES
from hushcount.core.sealing import is_usable
from hushcount.core.units import day_number

_PATIENCE_SECONDS = 60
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


def is_url(source: str) -> bool:
    return "://" in source


@cache
def _tls(ca_file: Path | None) -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Python's own lacks the roots that Windows fetches.
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def _proxy_for(url: str) -> str | None:
    """httpx would set up every proxy in the environment, and fail on one that is not even for this address."""
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or proxy_bypass(httpx.URL(url).netloc.decode()):
        return None
    return proxy if is_url(proxy) else f"http://{proxy}"


class Server:
    def __init__(self, url: str, ca_file: Path | None = None, rehearsed: dt.date | None = None) -> None:
        """`rehearsed` is a date that stands in for both our clock and the server's."""
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise HushcountError(f"{url!r} is not a URL: {error}") from None
        self._secure = parsed.scheme == "https"
        if not self._secure and not (parsed.scheme == "http" and wire.is_loopback(parsed.host)):
            raise HushcountError(f"{url} is neither HTTPS nor on this computer; ask the study for an https:// address")
        if rehearsed and not wire.is_loopback(parsed.host):
            raise HushcountError(f"--today is for rehearsals on this computer, and {url} is not; leave it out")
        self.host, self.url, self.ca_file, self._rehearsed = parsed.host, url.rstrip("/"), ca_file, rehearsed
        self.today = day_number(rehearsed) if rehearsed else 0  # by the server's clock, once it has answered

    def key(self) -> wire.ServerKey:
        found = self.get(wire.KEY_PATH, wire.ServerKey)
        if not is_usable(bytes.fromhex(found.key)):
            raise Unreachable(f"{self.url} gives no key to seal reports to; check the address")
        return found

    def get(self, path: str, reply: type[Reply], token: str | None = None) -> Reply:
        return self._parsed(self._ask("GET", path, headers=None if token is None else self._bearer(token)), reply)

    def post(self, path: str, message: BaseModel, reply: type[Reply], token: str) -> Reply:
        headers = self._bearer(token) | {"content-type": "application/json"}
        return self._parsed(self._ask("POST", path, message.model_dump_json().encode(), headers), reply)

    def _parsed(self, content: bytes, reply: type[Reply]) -> Reply:
        try:
            return reply.model_validate_json(content)
        except ValidationError:
            raise Unreachable(f"{self.url} does not answer as a hushcount server does; check the address") from None

    def _bearer(self, token: str) -> dict[str, str]:
        if not (token.isascii() and token.isalnum()):
            raise TokenRefused(self.url)
        return {"authorization": f"Bearer {token}"}

    def _client(self) -> httpx.Client:
        # Redirects are not followed, and plain HTTP never goes through a proxy: either could leave loopback.
        proxy = _proxy_for(self.url) if self._secure else None
        tls = _tls(self.ca_file)
        try:
            return httpx.Client(verify=tls, proxy=proxy, trust_env=False, timeout=20)
        except (ImportError, ValueError, httpx.InvalidURL):
            # Not round it, since the donor may mean to hide their address. Not named, since it may hold a password.
            raise NeverConnected(
                f"{self.url} cannot be reached through the proxy in HTTPS_PROXY or ALL_PROXY; give an http:// proxy, "
                "or a socks5:// one after `pip install socksio`, or name the study's host in NO_PROXY"
            ) from None

    def _ask(self, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
        headers = {"user-agent": "hushcount", "accept-encoding": "identity", **(headers or {})}
        headers |= {wire.TODAY_HEADER: str(self._rehearsed)} if self._rehearsed else {}
        content, give_up = bytearray(), time.monotonic() + _PATIENCE_SECONDS
        try:
            with (
                self._client() as client,
                client.stream(method, self.url + path, content=body, headers=headers) as response,
            ):
                for chunk in response.iter_raw():
                    content += chunk
                    if len(content) > MAX_LOCK_BYTES or time.monotonic() > give_up:
                        raise Unreachable(f"{self.url} sends too much or too slowly for a hushcount collector")
        except httpx.HTTPError as error:
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
            failure = NeverConnected if unsent else Unreachable
            raise failure(f"{self.url} cannot be reached ({error or type(error).__name__})") from None
        if response.status_code == httpx.codes.OK:
            with suppress(ValueError, OverflowError):
                if not self._rehearsed:
                    self.today = wire.today_somewhere(parsedate_to_datetime(response.headers.get("date", "")))
            return bytes(content)
        if response.status_code == httpx.codes.UNAUTHORIZED and "authorization" in headers:
            raise TokenRefused(self.url)
        refusal = {409: Rejected, 410: TooLate, 422: Rejected}.get(response.status_code, Unreachable)
        raise refusal(f"{self.url} answered {response.status_code}: {_detail(content)!r:.300}")


def _detail(content: bytearray) -> object:
    try:
        return json.loads(content)["detail"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return content.decode(errors="replace")
