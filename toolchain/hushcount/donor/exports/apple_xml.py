"""Streaming the records that we need out of Apple's export.xml.

Most of an export is heart rate and energy, and its DTD and workouts are at times not valid XML. So a scan of the
bytes picks the tags that may matter, and only those go to the XML parser. The scan is exact because XML allows
`<` nowhere inside a tag. The parser never sees the DTD, so it has no entities to expand or fetch.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.parsers import expat

from hushcount.base.errors import HushcountError
from hushcount.donor.exports.members import Member
from hushcount.study.tables import limits

STEPS = "HKQuantityTypeIdentifierStepCount"
WEIGHT = "HKQuantityTypeIdentifierBodyMass"
RESTING = "HKQuantityTypeIdentifierRestingHeartRate"
SLEEP = "HKCategoryTypeIdentifierSleepAnalysis"

# Every Record but those that plainly begin with another type, with the metadata inside it.
_CANDIDATE = re.compile(
    rf'<Record\s(?!type="(?!(?:{STEPS}|{WEIGHT}|{SLEEP}|{RESTING})"))[^<]*(?:<MetadataEntry\s[^<]*)*'.encode()
)
_METADATA = b"<MetadataEntry"
_ZONE = re.compile(rb"""<MetadataEntry(?=[^<]*\skey=["']HKTimeZone["'])[^<]*\svalue=["']([\w/+-]{1,64})["']""")
_UNUSED = re.compile(rb'device="&lt;[^"]*"')  # Half of a record's length, and slow to parse for its escapes.
_COMMENT_OR_CDATA = re.compile(rb"<!--.*?(-->|\Z)|<!\[CDATA\[.*?(\]\]>|\Z)", re.DOTALL)
_ROOT = re.compile(rb"<HealthData[\s>]")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_CONTROL_REFERENCE = re.compile(rb"&#(x0*1?[0-9a-fA-F]|0*([12]?\d|3[01]));")
_MAX_TAG = 16 * limits.MB
_PIECE = 4 * limits.MB


@dataclass(frozen=True)
class Batch:
    records: list[dict[str, str]]
    bytes_read: int


def batches(member: Member) -> Iterator[Batch]:
    pending, started, ended = b"", False, False
    for piece in member.pieces(_PIECE):
        whole, pending = _split(pending + piece)
        if len(pending) > _MAX_TAG:
            raise HushcountError(f"{member.label} has a tag of over 16 MB, which no export does; export it again")
        if not started:
            root = _ROOT.search(whole)
            started, whole = root is not None, whole[root.start() :] if root else b""
        ended = ended or b"</HealthData" in whole[-4096:]
        yield Batch(_parse(member, _CANDIDATE.findall(whole)), len(piece))
    if not ended and b"</HealthData" not in pending:
        raise HushcountError(f"{member.label} is cut short, so days are missing; export it again")


def _split(text: bytes) -> tuple[bytes, bytes]:
    """The whole tags, less comments, and the rest, which the next piece completes."""
    if b"!" in text:
        kept, position = [], 0
        for skipped in _COMMENT_OR_CDATA.finditer(text):
            kept.append(text[position : skipped.start()])
            if not (skipped[1] or skipped[2]):
                return b"".join(kept), skipped[0]
            position = skipped.end()
        text = b"".join([*kept, text[position:]])
    last = max(text.rfind(b"<"), 0)
    while last and text.startswith(_METADATA[: len(text) - last], last):  # A record stays with its metadata.
        last = max(text.rfind(b"<", 0, last), 0)
    return text[:last], text[last:]


def _with_zone(record: bytes) -> bytes:
    """The record's own tag, with the time zone from its metadata as a further attribute."""
    tag, zone = record.partition(_METADATA)[0], _ZONE.search(record)
    return b'<Record HKTimeZone="%b"%b' % (zone[1], tag.removeprefix(b"<Record")) if zone else tag


def _parse(member: Member, records: list[bytes]) -> list[dict[str, str]]:
    tags = [_with_zone(record) if _METADATA in record else record for record in records]
    text = _UNUSED.sub(b"", b"".join([b"<Batch>", *tags, b"<End/>"]))
    try:
        return _attributes(text, len(tags))
    except expat.ExpatError:
        # Names and notes may hold control characters, which XML forbids.
        text = _CONTROL_REFERENCE.sub(b"", text.translate(None, _CONTROLS))
    try:
        return _attributes(text, len(tags))
    except expat.ExpatError as error:
        cause = re.sub(r": line.*", "", str(error))
        raise HushcountError(f"{member.label} has a record that is not valid XML ({cause}); export it again") from None


def _attributes(text: bytes, count: int) -> list[dict[str, str]]:
    """The tags are never closed: the parser reports each as it opens."""
    found: list[dict[str, str]] = []
    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler = lambda _, attributes: found.append(attributes)
    parser.Parse(text)
    if len(found) < count + 2:
        parser.Parse(b"", True)
    return found[1:-1]
