"""Joining a study, agreeing to a revision, and leaving."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core import wire
from hushcount.core.calendar import Calendar, date_of
from hushcount.core.client import Server, Unreachable
from hushcount.core.consent import asks_more, charged_again, check_columns
from hushcount.core.device import Budget
from hushcount.core.lock import Lock
from hushcount.core.member import enrolment
from hushcount.core.member.computer import HOST, Computer, Source
from hushcount.core.member.due import Closing, periods_ended
from hushcount.core.member.record import KeyHolder, ServerKeys, Settings
from hushcount.core.member.session import Session, fixed_row
from hushcount.core.quoting import quoted
from hushcount.core.readings import fixed_columns
from hushcount.core.sealing import is_usable
from hushcount.core.wire import Holdings

_USED_LINK = (
    "This link has been used before, and the study has reports from it. If that was you, agree again to go on: each "
    "period counts only once. If it was not, do not agree, and ask the study for a link of your own."
)
_SECOND_LINK = (
    "Somebody took part on this computer with another link, and left. This link starts a new record with a new "
    "privacy budget. If that was you, use your first link instead."
)


class HelperChanged(HushcountError):
    pass


@dataclass(frozen=True)
class Offer:
    """What joining would mean for this donor: the study as it is now, beside what they have agreed to before."""

    lock: Lock
    source: Source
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


def make_offer(computer: Computer, given: Settings, source: Source, lock: Lock, has_others: bool = False) -> Offer:
    """It changes nothing. `has_others` says that this computer has another link's record of the study."""
    record, day, earlier = computer.record, computer.today, computer.record.joined
    check_columns(lock)
    if isinstance(source, Server) and lock.sends_anything and day > source.today:
        raise HushcountError(
            f"this computer says that it is {date_of(day)}, and the study that it is only {date_of(source.today)}; "
            "correct this computer's date, or tell the study"
        )
    settings = _completed(given, earlier)
    keys = fetch_keys(computer, source, lock, settings.ca_file)
    invitation = _check_destination(computer, settings, lock, source)
    if earlier is None:
        consented = enrolment.day_of_consent(lock, invitation, day, source.today if isinstance(source, Server) else day)
        settings = settings.model_copy(update={"consented": consented, "ticket": invitation.ticket})
    assigned = invitation.group
    if lock.randomisation:
        if given.group:
            raise HushcountError("this study draws your group by lot", "leave out --group")
        same_link = earlier and earlier.link == settings.link
        is_told = enrolment.arm_day(lock, settings) <= day
        assigned = (same_link and settings.group) or (assigned if is_told else None)
        settings = settings.model_copy(update={"group": None})
    group = lock.group_named(assigned or settings.group)
    if assigned and given.group and lock.group_named(given.group) != group:
        raise HushcountError(f"the study has assigned you to the group {assigned!r}", "leave out --group")

    wanted = fixed_columns(lock)
    if strays := set(given.wearer.fixed) - wanted:
        raise HushcountError(
            f"this study has no fixed value {min(strays)!r}; it has {', '.join(sorted(wanted)) or 'none'}"
        )
    fixed_row(lock, settings.wearer.fixed)

    settings = settings.model_copy(update={"group": group, "server_keys": keys})
    holdings = Holdings()
    if isinstance(source, Server):
        settings = settings.model_copy(update={"study_day": source.today})
        if lock.sends_anything and not settings.to_file:
            holdings = source.holdings(settings.token or "", group)
    if earlier and earlier.left:
        left_on = earlier.left_on if earlier.left_on <= day else min(earlier.last_day, day)
        settings = settings.model_copy(update={"away": (*earlier.away, (left_on, day))})

    asks, skips = [], False
    if earlier and lock.id != earlier.running:
        agreed = record.agreed
        asks = asks_more(agreed, lock, group)
        skips = any(not ask.startswith("another helper") for ask in asks)
    elif _afresh(earlier, settings):
        asks = [charged_again(lock, name) for name, release in lock.releases.items() if release.memoised]
    before = earlier and earlier.server_keys
    if keys and before and (keys.helper, keys.helper_name) != (before.helper, before.helper_name):
        asks.append(f"a helper with another key or name than {quoted(before.helper_name)} had")

    remarks = [*_about_helper(settings), *enrolment.about_days(lock, settings, holdings, day)]
    if assigned and group:
        remarks.append(enrolment.about_arm(lock, group))
    member = earlier if skips and earlier and not earlier.left else None
    if member and periods_ended(record.calendar, max(record.settled, member.fed_on), day):
        remarks.append("Agreeing now gives up the reports that are due. To keep them, send them first.")
    if holdings.reports and not (earlier and earlier.link == settings.link):
        remarks.append(_USED_LINK)
    if has_others and not earlier:
        remarks.append(_SECOND_LINK)
    return Offer(lock, source, settings, earlier, holdings, asks, skips, remarks)


def _about_helper(settings: Settings) -> Iterator[str]:
    if settings.server_keys:
        yield (
            f"The helper calls itself {quoted(settings.server_keys.helper_name)}. Anyone can choose that "
            "name, so judge it by its address."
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


def _check_destination(computer: Computer, settings: Settings, lock: Lock, source: Source) -> wire.Invitation:
    if settings.to_file and lock.randomisation:
        raise HushcountError("this study's collector draws your group, so your reports go to it", "leave out --to")
    if settings.to_file and lock.shared:
        raise HushcountError("this study has a helper, so its reports go only to its collector", "leave out --to")
    if settings.to_file:
        computer.write_reports(settings.to_file, settings.pseudonym, None)
    if settings.to_file or not lock.sends_anything:
        return wire.Invitation()
    if not isinstance(source, Server):
        raise HushcountError("this study has reports, and no collector was named", "give a file for them with --to")
    if not settings.token or not settings.token.isalnum():
        raise HushcountError("the link that the study sent you is needed", "give it, or its token with --token")
    return source.check_token(settings.token)


def fetch_keys(computer: Computer, source: Source, lock: Lock, ca_file: Path | None) -> ServerKeys | None:
    """Each server's from its own address. Both must name this lock and the same key of the helper's."""
    if not lock.shared:
        return None
    if not isinstance(source, Server) or lock.helper is None:
        raise HushcountError("this study has a helper, so its reports go only to its collector; join at its address")
    helper = computer.server(lock.helper, ca_file)
    rehearsal = wire.is_loopback(source.host)
    if not rehearsal and (helper.host == source.host or wire.is_loopback(helper.host)):
        raise HushcountError(f"the study's helper, {helper.url}, is no independent server; tell the study")
    studys, helpers = _key(computer, source), _key(computer, helper, lock.name)
    if studys.key == helpers.key:
        raise HushcountError(f"the study's helper, {helper.url}, has the study's own key; tell the study")
    if lock.id not in helpers.locks:
        raise HushcountError(
            f"the study's helper, {helper.url}, has not accepted this version of the study, lock {lock.id[:16]}; "
            "tell the study"
        )
    if studys.helper_key != helpers.key:
        raise HushcountError(f"the study does not confirm the key that its helper, {helper.url}, gives; tell the study")
    return ServerKeys(leader=studys.key, helper=helpers.key, helper_name=helpers.name)


def confirm_keys(computer: Computer, source: Server, agreed: ServerKeys) -> ServerKeys:
    """The study may replace its own key. The helper's is the one that the donor agreed to, or nothing is sent."""
    studys, record = _key(computer, source), computer.record
    is_same = studys.helper_key in (None, agreed.helper) and studys.key != agreed.helper
    with suppress(HushcountError):  # Its key is known, so it need not be up.
        helpers = computer.server(record.running.helper or "", record.settings.ca_file).key(record.running.name)
        is_same &= (helpers.key, helpers.name) == (agreed.helper, agreed.helper_name)
    if not is_same:
        raise HelperChanged(
            "the helper is not the one that you agreed to, so nothing is sent. To see the change and decide, run "
            "`hushcount collect join` again"
        )
    return agreed.model_copy(update={"leader": studys.key})


def _key(computer: Computer, server: Server, study: str | None = None) -> wire.ServerKey:
    if not is_usable(bytes.fromhex((found := server.key(study)).key), computer.encrypt):
        raise Unreachable(f"{server.url} gives no key to seal reports to; check the address")
    return found


def prepare(computer: Computer, source: Source, settings: Settings, lock: Lock) -> None:
    def fetch(digest: str) -> bytes:
        if hashlib.sha256(content := source.model(digest)).hexdigest() != digest:
            raise HushcountError(f"the study's model {digest[:16]} is not the one that its lock names; tell the study")
        return content

    computer.prepare(settings, lock, fetch)


def join(computer: Computer, offer: Offer, given: Settings, agrees: Callable[[Offer], bool]) -> None:
    record, lock, settings, day = computer.record, offer.lock, offer.settings, computer.today
    if settings.group is None and not lock.randomisation and (lock.groups or given.group):
        raise HushcountError(f"choose your group with --group: {', '.join(lock.groups) or 'this study has none'}")
    if lacking := fixed_columns(lock) - set(settings.wearer.fixed):
        notice(f'No value was given for {", ".join(sorted(lacking))}, which is reported as "no data".')
    if not agrees(offer):
        raise HushcountError("you did not agree, so nothing has changed")

    prepare(computer, offer.source, settings, lock)
    if offer.earlier:
        settings = _hand_over(computer, offer.earlier, offer)
    joined = {"agreed": lock.id, "running": lock.id, "left": False, "last_day": day}
    record.save(settings.model_copy(update=joined), lock)
    record.keep_holdings(offer.holdings)
    with computer.device(settings, lock) as donor:
        Session(computer, lock, donor).join(afresh=offer.afresh)
    if isinstance(offer.source, Server) and lock.sends_anything and not settings.to_file:
        enrolment.announce(computer, offer.source)
    for holder in computer.erase_earlier(lock):
        notice(f"Your earlier board was not erased: {_still_holds(holder)}, and join again.")


def _hand_over(computer: Computer, earlier: Settings, offer: Offer) -> Settings:
    """End the earlier enrolment."""
    record, settings = computer.record, offer.settings
    if not earlier.left:
        _finish_enrolment(computer, closing_now=offer.skips_ended_periods)
    if _destination(earlier) != _destination(settings):
        record.retire_posted()
    if offer.skips_ended_periods:
        record.raise_mirror(Budget(settled=computer.today))
    if earlier.left:
        calendar = offer.lock.calendar_of(settings.consented)
        record.raise_mirror(Budget(settled=_last_end_within(calendar, *settings.away[-1])))
    return settings.model_copy(update={"key_holders": record.settings.key_holders})


def _destination(settings: Settings) -> tuple[object, ...]:
    """Whoever would know a report again."""
    return settings.link, settings.to_file, settings.server_keys and settings.server_keys.helper


def _last_end_within(calendar: Calendar, first: int, end: int) -> int:
    """Of the periods that lie wholly in those days, or 0."""
    periods = (calendar.days(name, period) for name, each in calendar.periods.items() for period in each.reported)
    return max((days.stop for days in periods if first <= days.start and days.stop <= end), default=0)


def _finish_enrolment(computer: Computer, closing_now: bool) -> None:
    """A new image loses the reports that an interrupted sync left on the device. And with `closing_now` the new
    enrolment skips the periods that have ended, so those that the last sync left open are reported here."""
    record = computer.record
    settings, lock = record.settings, record.running
    closing = Closing.on(record.calendar, settings.fed_on if closing_now else 0, grace=0)
    if settings.device_emptied and closing.closed <= record.settled:
        return
    try:
        with computer.device(settings, lock) as donor:
            days = [each for each in record.worn_days(record.readings) if each.day < closing.closed]
            Session(computer, lock, donor).sync(days, closing)
    except HushcountError as error:
        notice(f"Any reports that are still on the earlier device are lost: {error}")


def leave(computer: Computer) -> None:
    """This computer forgets first, so that nothing more is sent even if the device is out of reach."""
    record, token = computer.record, computer.record.settings.token
    record.forget_the_wearer(computer.today)
    settings, lock = record.settings, record.running
    if token and lock.sends_anything and not settings.to_file:
        try:
            computer.server(settings.source, settings.ca_file).tell(
                enrolment.consent_of(settings, lock, withdrawn=True), token
            )
        except HushcountError as error:
            notice(f"The study could not be told that you left, so it may still remind you: {error}")
    unreached = computer.erase_earlier(lock)
    # A board that was erased by an earlier try need not be plugged in again.
    if not settings.port or len(record.settings.key_holders) > len(unreached):
        try:
            with computer.device(settings, lock) as donor:
                Session(computer, lock, donor).leave()
        except HushcountError as error:
            raise HushcountError(
                f"nothing more will be sent, but the device is not erased yet, so leave again: {error}"
            ) from None
    if holders := record.settings.key_holders:
        raise HushcountError(f"nothing more will be sent, but {_still_holds(holders[0])}, and leave again")


def _still_holds(holder: KeyHolder) -> str:
    return f"the {holder.board} that was on {holder.port} may still hold a key and readings; plug it in"
