"""One line of an audit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    subject: str  # a measure, a board or the whole device
    promise: str
    holds: bool
    evidence: str
