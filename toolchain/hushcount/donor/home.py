"""Finding a donor's record of a study. A study is its address and its name, and a link is one budget."""

from __future__ import annotations

import unicodedata
from pathlib import Path
from typing import NamedTuple

import platformdirs

from hushcount.base.errors import HushcountError
from hushcount.core.links import address_of
from hushcount.core.lock import fingerprint
from hushcount.core.tables import identifiers
from hushcount.donor.folder import RECORD, Settings, peek


class Record(NamedTuple):
    path: Path
    settings: Settings
    name: str  # of the study


def default_home() -> Path:
    return platformdirs.user_data_path("hushcount")


def records(home: Path) -> list[Record]:
    """Those of members first, and then the most recent."""
    found = [Record(path.parent, *seen) for path in sorted(home.glob(f"*/{RECORD}")) if (seen := peek(path))]
    return sorted(found, key=lambda record: (record.settings.left, -record.settings.last_day))


def records_of(home: Path, source: str, name: str) -> list[Record]:
    """With names that a reader could not tell from this one."""
    study = address_of(source), _as_seen(name)
    return [each for each in records(home) if (address_of(each.settings.source), _as_seen(each.name)) == study]


def with_link(home: Path, given: Settings) -> Record | None:
    return next((each for each in records(home) if given.link and each.settings.link == given.link), None)


def folder_for(home: Path, given: Settings, name: str) -> Path:
    """Where joining goes. Somebody who has left passes their record on only to their own link."""
    inherited = (
        each
        for each in records_of(home, given.source, name)
        if not (each.settings.left and each.settings.link and given.link)
    )
    record = with_link(home, given) or next(inherited, None)
    if record is None:
        return home / f"{identifiers([name])[name]}-{fingerprint(address_of(given.source), name, given.link)[:8]}"
    if record.name != name:
        raise HushcountError(
            f"you joined this study as {record.name!a}, and it now calls itself {name!a}. A study cannot change its "
            "name, since that would give it your privacy budget a second time; tell the study"
        )
    return record.path


def joined_folder(home: Path, study: str | None) -> Path:
    """`study` is a name or an address."""
    found = [each for each in records(home) if study in (None, each.name, each.settings.source)]
    if not found:
        raise HushcountError(
            f"{home} holds no study{f' {study!r}' if study else ''}; start with the link that the study sent you"
        )
    members = [each for each in found if not each.settings.left] or found[:1]
    if len(members) > 1:
        listed = ", ".join(f"{each.name!r} at {each.settings.source}" for each in members)
        raise HushcountError(f"{home} holds {len(members)} studies, {listed}; give one's name or address with --study")
    return members[0].path


def _as_seen(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(character for character in plain if unicodedata.category(character)[0] not in "CZ")
