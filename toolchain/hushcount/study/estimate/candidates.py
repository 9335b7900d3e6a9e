"""Lists of the strings to look for in RAPPOR reports."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.lock import Lock

_MAX_BYTES = 1 << 20


def read_candidates(lock: Lock, given: Sequence[str]) -> dict[str, list[str]]:
    """Each item is a file for every measure of strings, or MEASURE=FILE for one."""
    of_strings = [name for name in lock.releases if lock.measures[name].reads_text]
    if given and not of_strings:
        raise HushcountError("no measure of this study holds strings; leave out --candidates")
    candidates: dict[str, list[str]] = {}
    for item in given:
        named = [name for name in of_strings if item.startswith(f"{name}=")][:1]
        strings = _read_list(Path(item.removeprefix(f"{named[0]}=") if named else item))
        for name in named or of_strings:
            candidates.setdefault(name, []).extend(strings)
    return candidates


def _read_list(path: Path) -> list[str]:
    if path.stat().st_size > _MAX_BYTES:
        raise HushcountError(f"{path} is over 1 MB, so it is not a list of candidates; give one string a line")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise HushcountError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    strings = [line.strip() for line in lines if line.strip()]
    if not strings or any("\0" in string for string in strings):
        raise HushcountError(f"{path} lists no candidates as UTF-8 text; give one string a line")
    return strings
