"""An invitation as one link. Its token follows the `#`, so a browser that opens it does not send the token."""

from __future__ import annotations

from hushcount.base.errors import HushcountError
from hushcount.reports.wire import JOIN_PATH


def link_to(collector: str, token: str) -> str:
    return f"{collector.rstrip('/')}{JOIN_PATH}#{token}"


def is_link(text: str) -> bool:
    return "://" in text and _bare(text).partition("#")[0].endswith(JOIN_PATH)


def parse_link(text: str) -> tuple[str, str]:
    """The collector's address and the token."""
    address, _, token = _bare(text).partition("#")
    if not is_link(text) or not token.isalnum():
        raise HushcountError("this is not a whole link; copy all of it, from https:// to the end of the code after #")
    return address.removesuffix(JOIN_PATH), token


def _bare(text: str) -> str:
    """Without what tends to be copied along from a message."""
    return "".join(text.split()).strip("<>()\"'.,")
