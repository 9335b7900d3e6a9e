"""What a donor's computer and the servers say to each other over HTTP, and the link that invites a donor."""

import datetime as dt
import hashlib
import ipaddress
import re
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.core.privacy.prio3 import NONCE_BYTES
from hushcount.core.sealing import Pool
from hushcount.core.section import Label

LOCK_PATH, MODELS_PATH, REPORTS_PATH, TOKEN_PATH = "/v1/lock", "/v1/models", "/v1/reports", "/v1/token"
KEY_PATH, SUMS_PATH, JOIN_PATH = "/v1/key", "/v1/sums", "/join"
CONSENT_PATH = "/v1/consent"
TODAY_HEADER = "hushcount-today"  # the date of a rehearsal
MAX_REPORTS = 256
MAX_BATCH_BYTES = 256 * 1024
MAX_PART_BYTES = 4 << 20
NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)  # for FastAPI
Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]
Key = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class SentReport(Message):
    measure: str = Field(max_length=100)
    digest: str = Field(pattern="^[0-9a-f]{16}$")
    period: int = Field(ge=0, lt=2**16)
    group: str | None = Field(None, max_length=80)
    report: str = Field(
        pattern="^([0-9a-f]{2})*$",
        max_length=40_000,
        description="The device's bytes or their sealed shares, in hex. Empty if it is withheld as late or repeated.",
    )
    is_update: bool = Field(False, description="It was made before its period ended.")


class Batch(Message):
    format: Literal[1]
    study: str = Field(max_length=80)
    reports: list[SentReport] = Field(min_length=1, max_length=MAX_REPORTS)


class Receipt(BaseModel):
    """Every report of the batch is on the disk."""

    stored: int
    repeated: int = Field(description="Reports that were not stored, as the study has this one or an earlier one.")


class Held(BaseModel):
    measure: str = Field(max_length=100)
    ends: int = Field(description="The day after the period by the lock's own calendar, counted from 1970.")
    id: Hex = Field(description="A sealed report's nonce, or the first 16 bytes of any other's SHA-256.")
    state: Literal["sent", "dropped", "doubtful"] = "sent"
    is_update: bool | None = Field(None, description="Of a sealed report: whether it was made before its period ended.")


class Holdings(BaseModel):
    """What the study has from one donor."""

    reports: list[Held] = []
    closed: set[tuple[str, int]] = Field(set(), description="The digest and `ends` of each closed pool of the group.")
    recovered: set[tuple[str, int]] = Field(set(), description="Those whose reports the study lost in a restore.")

    @cached_property
    def _by_period(self) -> dict[tuple[str, int], Held]:
        return {(held.measure, held.ends): held for held in self.reports}

    def of(self, measure: str, ends: int) -> Held | None:
        return self._by_period.get((measure, ends))


def report_id(report: bytes, is_sealed: bool) -> str:
    return (report if is_sealed else hashlib.sha256(report).digest())[:NONCE_BYTES].hex()


class Consent(Message):
    """Every visit repeats it, so that a study that was restored from a backup has it again."""

    day: int = Field(ge=1, lt=2**16, description="On which the donor first agreed, counted from 1970.")
    group: str | None = Field(None, max_length=80, description="The donor's own choice, where they have one.")
    ticket: str = Field("", max_length=100, description="As the study last gave it.")
    withdrawn: bool = False


class Invitation(BaseModel):
    group: str | None = Field(None, max_length=80, description="That the study assigned, once the donor may know it.")
    consented: int | None = Field(None, ge=1, lt=2**16, description="The day on which this token first agreed.")
    ticket: str = Field("", max_length=100, description="The study's own record of that, and of the donor's lot.")


class ServerKey(BaseModel):
    name: Label
    key: Key = Field(description="An X25519 public key.")
    locks: list[Key] = Field([], description="From the helper: the ids of the locks that it answers for.")
    helper_key: Key | None = Field(None, description="From the study: the key that the helper gave it.")


class Part(BaseModel):
    """Of a pool, from the study's server to the helper."""

    pool: Pool
    run: Key = Field(description="Random, and the same for all parts of one attempt.")
    leader_key: Key
    first: bool = False
    last: bool = False
    reports: Hex = Field("", description="By rising nonce: the nonce, public share, sealed share, slot and opening.")
    deposit: Hex = Field("", max_length=1 << 16, description="With the last part: bytes to keep with the answer.")


class Answer(BaseModel):
    """A server's noisy share of a pool's sums, or the total of both shares."""

    format: Literal[1]
    pool: Pool
    reports: int
    checksum: Key
    sums: list[int]
    deposit: Hex = ""


class Answered(BaseModel):
    pools: list[Key]


class Verdict(BaseModel):
    accepted: Hex = Field(description="A byte for each report: 1 if it was added.")
    answer: Answer | None


def today_somewhere(now: dt.datetime) -> int:
    """The latest date anywhere on Earth at that time in UTC. A server does not know its donors' time zones."""
    return day_number((now + dt.timedelta(hours=14)).date())


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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


def is_hosted_by(page: str, server: str) -> bool:
    """Whether the two addresses have one host, or one lies under the other. A rehearsal has everything on loopback."""
    own, other = (f".{urlsplit(url).hostname or ''}".rstrip(".") for url in (page, server))
    return not is_loopback(own[1:]) and (own.endswith(other) or other.endswith(own))


def link_to(collector: str, token: str, page: str | None = None) -> str:
    """What follows the `#` is not sent by a browser that opens the link, so a `page` learns nothing of the study."""
    joining = collector.rstrip("/") + JOIN_PATH
    return f"{page}{'' if page.endswith('.html') else '/'}#{joining}/{token}" if page else f"{joining}#{token}"


def is_link(text: str) -> bool:
    return is_url(text) and bool(_link_in(text))


def parse_link(text: str) -> tuple[str, str]:
    """The collector's address and the token."""
    link = _link_in(text)
    if not (link and is_url(link["address"]) and (link["token"] or "").isalnum()):
        raise HushcountError("this is not a whole link; copy all of it, from https:// to the end of its code")
    if not is_address(link["address"]):
        raise HushcountError("this link has characters that no study's address needs; do not use it")
    return link["address"], link["token"]


def _link_in(text: str) -> re.Match[str] | None:
    """Without any page's address, or what tends to be copied along from a message or added by a mail program."""
    bare = re.sub("(?i)%(23|2f|3a)", lambda code: unquote(code[0]), "".join(text.split())).strip("<>()\"'.,")
    inner = re.split("(?i)#(?=https?://)", bare)[-1]
    return re.fullmatch(rf"(?P<address>[^#]*){JOIN_PATH}(?:/?(?:\?[^#]*)?[#/](?P<token>[^?&#/]*))?/?(?:[?&].*)?", inner)
