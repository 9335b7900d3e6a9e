"""Reaching a server over the network."""

import datetime as dt
import ssl
import time
from functools import cache
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx
import truststore

from hushcount.core.client import NeverConnected, Server, Unreachable
from hushcount.core.lock import MAX_LOCK_BYTES
from hushcount.core.wire import is_url

_PATIENCE_SECONDS = 60


class HttpsServer(Server):
    def __init__(self, url: str, ca_file: Path | None = None, rehearsed: dt.date | None = None) -> None:
        super().__init__(url, rehearsed)
        self._ca_file = ca_file

    def exchange(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, str, bytes]:
        headers = {"user-agent": "hushcount", "accept-encoding": "identity", **headers}
        content, give_up = bytearray(), time.monotonic() + _PATIENCE_SECONDS
        try:
            with self._client() as client, client.stream(method, url, content=body, headers=headers) as response:
                for chunk in response.iter_raw():
                    content += chunk
                    if len(content) > MAX_LOCK_BYTES or time.monotonic() > give_up:
                        raise Unreachable(f"{self.url} sends too much or too slowly for a hushcount collector")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError | httpx.InvalidURL)
            failure = NeverConnected if unsent else Unreachable
            raise failure(f"{self.url} cannot be reached ({error or type(error).__name__})") from None
        return response.status_code, response.headers.get("date", ""), bytes(content)

    def _client(self) -> httpx.Client:
        # Redirects are not followed, and plain HTTP never goes through a proxy: either could leave loopback.
        proxy = _proxy_for(self.url) if self.url.lower().startswith("https:") else None
        tls = _tls(self._ca_file)
        try:
            return httpx.Client(verify=tls, proxy=proxy, trust_env=False, timeout=20)
        except (ImportError, ValueError, httpx.InvalidURL):
            # Not round it, since the donor may mean to hide their address. Not named, since it may hold a password.
            raise NeverConnected(
                f"{self.url} cannot be reached through the proxy in HTTPS_PROXY or ALL_PROXY; give an http:// proxy, "
                "or a socks5:// one after `pip install socksio`, or name the study's host in NO_PROXY"
            ) from None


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
