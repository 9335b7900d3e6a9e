"""A donor's day 0 and arm: what they will be, what the donor is told of them, and what the study is told."""

from collections.abc import Iterator

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core import wire
from hushcount.core.calendar import in_words, span
from hushcount.core.client import Server, TokenRefused
from hushcount.core.lock import Lock
from hushcount.core.member.computer import Computer
from hushcount.core.member.record import Settings
from hushcount.core.quoting import quoted

_TIME_ZONE_DAYS = 2  # by which a server's date can be ahead of a donor's


def day_of_consent(lock: Lock, invitation: wire.Invitation, today: int, study_day: int) -> int:
    """For a donor with no record here. Their link may have agreed on another computer."""
    if lock.enrol_days and not invitation.consented:
        if today < study_day - _TIME_ZONE_DAYS:
            raise HushcountError(
                f"this computer says that it is {in_words(today)}, and the study that it is {in_words(study_day)}; "
                "correct this computer's date, since it becomes your day 0"
            )
        if today > (last := lock.calendar.day_0 + lock.most_delay):
            raise HushcountError(f"this study took new participants only until {in_words(last)}, so you cannot join")
    return min(invitation.consented or today, today)


def arm_day(lock: Lock, settings: Settings) -> int:
    """On which a randomised donor learns their arm."""
    return lock.calendar_of(settings.consented).day_0 + lock.baseline_days if lock.baseline_days else 0


def about_arm(lock: Lock, group: str) -> str:
    told = f" It tells you: {quoted(lock.instructions[group])}" if group in lock.instructions else ""
    return f"The study has assigned you to the group {quoted(group)}.{told}"


def about_days(lock: Lock, settings: Settings, holdings: wire.Holdings, today: int) -> Iterator[str]:
    """For the donor to read before they agree."""
    calendar = lock.calendar_of(settings.consented)
    day_0 = calendar.day_0
    if lock.enrol_days and lock.days:
        yield f"Your day 0 is {in_words(day_0)}, so your days are {span(day_0, day_0 + lock.days - 1)}."
    if lock.randomisation and settings.group is None and lock.baseline_days:
        yield f"Come back on {in_words(arm_day(lock, settings))} to learn your group."
    pools = {(lock.digests[name], ends) for name in lock.every_days for ends in lock.calendar.ends(name).values()}
    if pools and pools <= holdings.closed:
        yield "You cannot contribute: the study has closed all its periods, so nothing that you send would count."
        return
    if lock.sends_anything and day_0 < today:
        away = [span(max(left, day_0), back - 1) for left, back in settings.away if left < back]
        yield (
            f"Agreeing also covers days that have passed: reports can use your readings from {in_words(day_0)} on"
            + (f", but not from {' or '.join(away)}, when you had left." if away else ".")
        )
    needs = {
        name: r.baseline_days or lock.periods_of[name].end(lock.periods(name)[-1]) for name, r in lock.releases.items()
    }
    passed = [name for name, days in needs.items() if day_0 + days <= today and not lock.releases[name].memoised]
    if passed and not holdings.reports:
        which = "" if len(passed) == len(needs) else f" to {' or '.join(map(quoted, passed))}"
        days = span(day_0, day_0 + min(needs[name] for name in passed) - 1)
        yield f"You cannot contribute{which} unless you already have readings from {days}."


def consent_of(settings: Settings, lock: Lock, *, withdrawn: bool = False) -> wire.Consent:
    chosen, day = None if lock.randomisation else settings.group, settings.consented or lock.calendar.day_0
    return wire.Consent(day=day, group=chosen, ticket=settings.ticket, withdrawn=withdrawn)


def announce(computer: Computer, collector: Server) -> None:
    """Tell the study that this donor takes part, and learn the arm when that is due."""
    record = computer.record
    settings, lock = record.settings, record.running
    try:
        answer = collector.tell(consent_of(settings, lock), settings.token or "")
    except TokenRefused:
        raise
    except HushcountError as error:
        notice(f"The study has not recorded that you take part, and is told again at your next visit: {error}")
        return
    if answer.ticket != settings.ticket:
        record.change(ticket=answer.ticket)
    if record.awaits_arm and arm_day(lock, settings) <= computer.today and (group := lock.group_named(answer.group)):
        record.change(group=group)
        notice(about_arm(lock, group))
