"""Invitations to print or to paste into a message: each link with its QR code."""

from collections.abc import Sequence
from pathlib import Path

import segno

from hushcount.base import pages
from hushcount.base.notices import progress
from hushcount.core.lock import Lock

MAX_CARDS = 20_000


def cards_page(lock: Lock, links: Sequence[str]) -> str:
    """No card shows its group, so that whoever hands them out need not know it."""
    cards = []
    with progress("Drawing QR codes", len(links)) as advance:
        for link in links:
            # Tokens are random, so any mask will do, and trying all eight takes most of the time.
            cards.append((link, segno.make_qr(link, error="m", mask=2).png_data_uri(scale=4)))
            advance(1)
    return pages.render(Path(__file__).with_name("cards.html"), lock=lock, cards=cards)
