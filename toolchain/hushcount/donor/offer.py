"""What joining would mean for this donor: the study as it is now, beside what they have agreed to before."""

from __future__ import annotations

from dataclasses import dataclass

from hushcount.base.errors import HushcountError
from hushcount.donor import outbox
from hushcount.donor.devices import HOST
from hushcount.donor.folder import DonorFolder, Settings
from hushcount.donor.readings import fixed_columns
from hushcount.donor.session import fixed_row
from hushcount.donor.source import Collector, LocalStudy, fetch_keys
from hushcount.study.consent import asks_more, charged_again
from hushcount.study.lock import Lock


@dataclass(frozen=True)
class Offer:
    lock: Lock
    settings: Settings  # as given now, or else as before. The donor may have yet to choose a group
    earlier: Settings | None
    assigned: bool  # the study chose the group
    asks: list[str]  # beyond what the donor has now

    @property
    def remarks(self) -> list[str]:
        """For the donor to read beside the statement."""
        keys, group = self.settings.server_keys, self.settings.group
        said = [f'The helper at {self.lock.helper} calls itself "{keys.helper_name}".'] if keys else []
        return said + [f"The study has assigned you to the group {group!r}."] * self.assigned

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


def make_offer(folder: DonorFolder, given: Settings, source: Collector | LocalStudy, lock: Lock) -> Offer:
    """It changes nothing."""
    earlier = folder.settings if folder.has_settings else None
    keys = fetch_keys(source, lock, given.ca_file)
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

    asks = []
    if earlier and lock.id != earlier.running:
        asks = asks_more(folder.lock(earlier.agreed), lock, group)
    elif _afresh(earlier, settings):
        asks = [charged_again(lock, name) for name, release in lock.releases.items() if release.memoised]
    settings = settings.model_copy(update={"group": group, "server_keys": keys})
    return Offer(lock, settings, earlier, bool(assigned and group), asks)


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
