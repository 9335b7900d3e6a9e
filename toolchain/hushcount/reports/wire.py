"""What a donor's computer and the servers say to each other over HTTP."""

from __future__ import annotations

import ipaddress
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from hushcount.base.section import Label
from hushcount.reports.sealing import Pool

LOCK_PATH, MODELS_PATH, REPORTS_PATH, TOKEN_PATH = "/v1/lock", "/v1/models", "/v1/reports", "/v1/token"
KEY_PATH, SUMS_PATH, JOIN_PATH = "/v1/key", "/v1/sums", "/join"
MAX_REPORTS = 256
MAX_BATCH_BYTES = 256 * 1024
MAX_PART_BYTES = 4 << 20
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
        pattern="^([0-9a-f]{2})+$", max_length=12_000, description="The device's bytes or their sealed shares, in hex."
    )


class Batch(Message):
    format: Literal[1]
    study: str = Field(max_length=80)
    reports: list[SentReport] = Field(min_length=1, max_length=MAX_REPORTS)


class Receipt(BaseModel):
    """Every report of the batch is on the disk."""

    stored: int
    repeated: int = Field(description="Reports for a measure and period that this donor had already reported.")


class Invitation(BaseModel):
    group: str | None = Field(None, max_length=80, description="The group that the study assigned to this token.")


class ServerKey(BaseModel):
    name: Label
    key: Key = Field(description="An X25519 public key.")


class Part(BaseModel):
    """Of a pool, from the study's server to the helper."""

    pool: Pool
    verify_key: Key
    first: bool
    last: bool
    reports: Hex = Field(description="By rising nonce: the nonce, public share, sealed share and leader's opening.")


class Answer(BaseModel):
    """A server's noisy share of a pool's sums. The study's server has added the helper's to its own."""

    format: Literal[1]
    pool: Pool
    reports: int
    checksum: Key
    sums: list[int]


class Verdict(BaseModel):
    accepted: Hex = Field(description="A byte for each report: 1 if it was added.")
    answer: Answer | None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
