"""An invitation as one link. Its token follows the `#`, so a browser that opens it does not send the token."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from hushcount.base.errors import HushcountError
from hushcount.core.wire import JOIN_PATH

# Nothing that a shell would act on, in case somebody pastes a link into one after all.
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w.~%/-]*)?", re.IGNORECASE)


def is_url(source: str) -> bool:
    return "://" in source


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text))


def address_of(source: str) -> str:
    """One spelling for each collector. A lock that came as a file has none."""
    if not is_url(source):
        return ""
    parts = urlsplit(source)
    return parts.netloc.lower().removesuffix(":443").removesuffix(".") + parts.path.rstrip("/")


def link_to(collector: str, token: str) -> str:
    return f"{collector.rstrip('/')}{JOIN_PATH}#{token}"


def is_link(text: str) -> bool:
    return is_url(text) and _bare(text).partition("#")[0].endswith(JOIN_PATH)


def parse_link(text: str) -> tuple[str, str]:
    """The collector's address and the token."""
    address, _, token = _bare(text).partition("#")
    if not is_link(text) or not token.isalnum():
        raise HushcountError("this is not a whole link; copy all of it, from https:// to the end of the code after #")
    if not is_address(address):
        raise HushcountError("this link has characters that no study's address needs; do not use it")
    return address.removesuffix(JOIN_PATH), token


def _bare(text: str) -> str:
    """Without what tends to be copied along from a message."""
    return "".join(text.split()).strip("<>()\"'.,")
