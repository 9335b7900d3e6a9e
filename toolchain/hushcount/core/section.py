"""What every part of a study file or a lock has in common."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainSerializer

from hushcount.core.units import MAX_VALUE, MILLI

_SPACES_AND_JOINERS = re.compile("[\u00a0\u200c\u200d\u202f\u3000]")  # ordinary text that Python calls unprintable
# With forward slashes on every system, so that a lock that was made on one is current on another.
FileName = Annotated[Path, PlainSerializer(lambda path: path.as_posix(), when_used="json")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _check_ends(ends: tuple[float, float]) -> tuple[float, float]:
    low, high = ends
    if low > high:
        raise ValueError(f"the range is reversed; write [{high:g}, {low:g}]")
    if max(-low, high) > MAX_VALUE:
        raise ValueError(f"the range goes past ±{MAX_VALUE:,}; give the column in a larger unit")
    return ends


def _check_width(ends: tuple[float, float]) -> tuple[float, float]:
    if (ends[1] - ends[0]) * MILLI < 10:
        raise ValueError("the range is under 0.01 wide; widen it, or give the column in a smaller unit")
    return ends


def _check_text(text: str) -> str:
    text = " ".join(text.split())
    if not text or len(text) > 600 or not _SPACES_AND_JOINERS.sub("", text).isprintable():
        raise ValueError("give 1 to 600 printable characters")
    return text


def _check_label(text: str) -> str:
    # Names from a study are shown on donors' terminals, where a control character could rewrite the statement.
    if not text.strip() or len(text) > 80 or not _SPACES_AND_JOINERS.sub("", text).isprintable():
        raise ValueError("a name must be 1 to 80 printable characters on one line")
    return unicodedata.normalize("NFC", text)


Ends = Annotated[tuple[float, float], AfterValidator(_check_ends)]
Range = Annotated[Ends, AfterValidator(_check_width)]
Text = Annotated[str, AfterValidator(_check_text)]
Label = Annotated[str, AfterValidator(_check_label)]
