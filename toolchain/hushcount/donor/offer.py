"""What joining would mean for this donor: the study as it is now, beside what they have agreed to before."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.consent import asks_more, charged_again, check_columns
from hushcount.core.lock import Lock
from hushcount.core.quoting import quoted
from hushcount.core.units import date_of, day_number
from hushcount.core.wire import Holdings
from hushcount.donor import outbox
from hushcount.donor.closing import device_day, periods_ended
from hushcount.donor.dates import in_words, span
from hushcount.donor.devices import HOST
from hushcount.donor.folder import DonorFolder, Settings
from hushcount.donor.home import folder_for, records_of
from hushcount.donor.readings import fixed_columns
from hushcount.donor.session import fixed_row
from hushcount.donor.source import Collector, LocalStudy, fetch_keys, open_source

_USED_LINK = (
    "This link has been used before, and the study has reports from it. Each period counts only once. If it was not "
    "you who used it, do not agree, and ask the study for a link of your own."
)
_SECOND_LINK = (
    "Somebody took part on this computer with another link, and left. This link starts a new record with a new "
    "privacy budget. If that was you, use your first link instead."
)


@dataclass(frozen=True)
class Offer:
    lock: Lock
    source: Collector | LocalStudy
    settings: Settings  # as given now, or else as before. The donor may have yet to choose a group
    earlier: Settings | None
    holdings: Holdings
    asks: list[str]  # beyond what the donor has now
    skips_ended_periods: bool  # A member's agreement to more covers only the periods that end after it.
    remarks: list[str]  # for the donor to read beside the statement

    @property
    def is_another_link(self) -> bool:
        before = self.earlier
        return before is not None and not before.left and before.token != self.settings.token

    @property
    def is_new(self) -> bool:
        """Whether there is anything to agree to."""
        before = self.earlier
        moved = before is None or before.left or before.source != self.settings.source
        return moved or self.is_another_link or bool(self.asks)

    @property
    def afresh(self) -> bool:
        """Whether the device needs a new key, even under the same lock."""
        return _afresh(self.earlier, self.settings)


@contextmanager
def offered(home: Path, given: Settings, today: dt.date | None) -> Iterator[tuple[DonorFolder, Offer]]:
    """The study as it is now, and the folder that joining it would use. It changes nothing."""
    source = open_source(given.source, given.ca_file, today)
    lock, day = source.lock(), device_day(today)
    check_columns(lock)
    if isinstance(source, Collector) and lock.sends_anything and day > source.today:
        raise HushcountError(
            f"this computer says that it is {date_of(day)}, and the study that it is only {date_of(source.today)}; "
            "correct this computer's date, or tell the study"
        )
    with DonorFolder.open(folder_for(home, given, lock.name)) as folder:
        has_others = any(each.path != folder.path for each in records_of(home, given.source, lock.name))
        yield folder, _offer(folder, given, source, lock, day, has_others)


def _offer(
    folder: DonorFolder, given: Settings, source: Collector | LocalStudy, lock: Lock, day: int, has_others: bool
) -> Offer:
    earlier = folder.settings if folder.has_settings else None
    keys = fetch_keys(source, lock)
    settings = _completed(given, earlier)
    assigned = _check_destination(settings, earlier, lock, source)
    group = lock.group_named(assigned or settings.group)
    if assigned and given.group and lock.group_named(given.group) != group:
        raise HushcountError(f"the study has assigned you to the group {assigned!r}; leave out --group")

    wanted = fixed_columns(lock)
    if strays := set(given.wearer.fixed) - wanted:
        raise HushcountError(
            f"this study has no fixed value {min(strays)!r}; it has {', '.join(sorted(wanted)) or 'none'}"
        )
    fixed_row(lock, settings.wearer.fixed)

    settings = settings.model_copy(update={"group": group, "server_keys": keys})
    holdings = Holdings()
    if isinstance(source, Collector):
        settings = settings.model_copy(update={"study_day": source.today})
        if lock.sends_anything and not settings.to_file:
            holdings = source.holdings(settings.token or "", group)
    if earlier and earlier.left:
        left_on = earlier.left_on if earlier.left_on <= day else min(earlier.last_day, day)
        settings = settings.model_copy(update={"away": (*earlier.away, (left_on, day))})

    asks, skips = [], False
    if earlier and lock.id != earlier.running:
        agreed = folder.lock(earlier.agreed)
        asks = asks_more(agreed, lock, group)
        skips = any(not ask.startswith("another helper") for ask in asks)
    elif _afresh(earlier, settings):
        asks = [charged_again(lock, name) for name, release in lock.releases.items() if release.memoised]
    before = earlier and earlier.server_keys
    if keys and before and (keys.helper, keys.helper_name) != (before.helper, before.helper_name):
        asks.append(f"a helper with another key or name than {quoted(before.helper_name)} had")

    remarks = list(_remarks(lock, settings, day))
    if assigned and group:
        remarks.append(f"The study has assigned you to the group {quoted(group)}.")
    member = earlier if skips and earlier and not earlier.left else None
    if member and periods_ended(folder.lock(member.running), max(folder.settled, member.fed_on), day):
        remarks.append("Agreeing now gives up the reports that are due. To keep them, send them first.")
    if holdings.reports and not (earlier and earlier.link == settings.link):
        remarks.append(_USED_LINK)
    if has_others and not earlier:
        remarks.append(_SECOND_LINK)
    return Offer(lock, source, settings, earlier, holdings, asks, skips, remarks)


def _remarks(lock: Lock, settings: Settings, day: int) -> Iterator[str]:
    if settings.server_keys:
        yield (
            f"The helper calls itself {quoted(settings.server_keys.helper_name)}. Anyone can choose that "
            "name, so judge it by its address."
        )
    if lock.sends_anything and lock.start and lock.end and day_number(lock.start) < day:
        away = [span(max(left, day_number(lock.start)), back - 1) for left, back in settings.away if left < back]
        yield (
            f"Agreeing also covers days that have passed: reports can use your readings from {in_words(lock.start)} on"
            + (f", but not from {' or '.join(away)}, when you had left." if away else ".")
        )


def _afresh(earlier: Settings | None, settings: Settings) -> bool:
    return earlier is not None and (earlier.left or settings.wearer.fixed != earlier.wearer.fixed)


def _completed(given: Settings, earlier: Settings | None) -> Settings:
    """What was not given again stays as it was. A token is never carried over to another address."""
    if given.port and not given.board and not (earlier and earlier.board != HOST):
        raise HushcountError(f"say which board is on {given.port}, with --board")
    if earlier is None:
        return given.model_copy(update={"board": given.board or HOST})
    kept = earlier.model_dump(exclude=set() if earlier.source == given.source else {"token", "ca_file", "to_file"})
    changes = given.model_dump(exclude_defaults=True)
    if given.board:
        changes |= {"port": given.port, "drive": given.drive}
    return Settings.model_validate(kept | changes | {"wearer": kept["wearer"] | changes.get("wearer", {})})


def _check_destination(
    settings: Settings, earlier: Settings | None, lock: Lock, source: Collector | LocalStudy
) -> str | None:
    """Returns any group that the token is bound to."""
    if settings.to_file and lock.shared:
        raise HushcountError("this study has a helper, so its reports go only to its collector; leave out --to")
    if settings.to_file:
        outbox.check_file(settings.to_file, earlier.pseudonym if earlier else None)
    if settings.to_file or not lock.sends_anything:
        return None
    if not isinstance(source, Collector):
        raise HushcountError("this study has reports, and no collector was named; give a file for them with --to")
    if not settings.token or not settings.token.isalnum():
        raise HushcountError("the link that the study sent you is needed; give it, or its token with --token")
    return source.check_token(settings.token)
