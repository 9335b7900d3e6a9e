"""The days to come back, as a calendar file (RFC 5545)."""

import re
from collections.abc import Iterator, Mapping

from hushcount.core.calendar import date_of
from hushcount.core.lock import fingerprint

_MOST_EVENTS = 200
_LINE_BYTES = 75


def calendar_file(study: str, how: str, visits: Mapping[int, str], today: int) -> str:
    """`visits` says what to do on each day, and `how` where."""
    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//hushcount//page//EN"]
    for day, task in sorted(visits.items())[:_MOST_EVENTS]:
        lines += [
            "BEGIN:VEVENT",
            f"UID:{fingerprint(study, how, day)[:32]}",  # so that adding the file again repeats nothing
            f"DTSTAMP:{date_of(today):%Y%m%d}T000000Z",
            f"DTSTART;VALUE=DATE:{date_of(day):%Y%m%d}",
            f"SUMMARY:{_text(f'Study {study}')}",
            f"DESCRIPTION:{_text(f'{task} {how}')}",
            "TRANSP:TRANSPARENT",
            *("BEGIN:VALARM", "ACTION:DISPLAY", f"DESCRIPTION:{_text(task)}", "TRIGGER:PT9H", "END:VALARM"),
            "END:VEVENT",
        ]
    return "".join("\r\n ".join(_folded(line)) + "\r\n" for line in [*lines, "END:VCALENDAR"])


def _text(text: str) -> str:
    return re.sub(r"([\\;,])", r"\\\1", " ".join(text.split()))


def _folded(line: str) -> Iterator[str]:
    while line:
        yield (piece := line.encode()[: _LINE_BYTES - 1].decode(errors="ignore"))
        line = line[len(piece) :]
