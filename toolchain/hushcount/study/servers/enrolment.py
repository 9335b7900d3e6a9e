"""The collector's side of joining: noting a donor's day 0, drawing their arm, and telling it when that is due."""

import hmac
import re
from itertools import islice

from fastapi import HTTPException

from hushcount.core.calendar import date_of
from hushcount.core.lock import Lock
from hushcount.core.wire import Consent, Invitation
from hushcount.study.allocation import Seed
from hushcount.study.servers.store import Invited, Store


class Enrolment:
    def __init__(self, lock: Lock, store: Store, seed: Seed | None) -> None:
        self._lock, self._store, self._seed = lock, store, seed
        self._arms: list[str] = []
        self._draws = seed.arms(lock.groups) if seed else iter(())

    def invitation(self, invited: Invited, today: int) -> Invitation:
        group = invited.group if knows_group(self._lock, invited, today) else None
        return Invitation(group=group, consented=invited.consented, ticket=self._ticket(invited))

    def take(self, invited: Invited, token: str, consent: Consent, today: int) -> Invitation:
        """The first day and arm stand. They are on the disk before the answer is given."""
        lock, last = self._lock, self._lock.calendar.day_0 + self._lock.most_delay
        if consent.group not in (None, *lock.groups):
            raise HTTPException(422, f"{consent.group!r} is not one of the study's groups")
        earlier = self._from_ticket(invited, consent.ticket)
        day = invited.consented or (earlier and earlier[0]) or min(consent.day, today)
        if lock.enrol_days and day > last and not (invited.consented or earlier):
            raise HTTPException(409, f"this study took new participants only until {date_of(last)}")
        withdrew = (invited.withdrew or today) if consent.withdrawn else None
        wanted = invited._replace(consented=day, chosen=consent.group or invited.chosen, withdrew=withdrew)
        draw = self._arm if self._seed and invited.group is None and not consent.withdrawn else None
        if draw or wanted != invited:
            invited = self._store.note_consent(token, wanted, draw, earlier and earlier[1])
        return self.invitation(invited, today)

    def _arm(self, place: int) -> str:
        self._arms += islice(self._draws, max(place + 1 - len(self._arms), 0))
        return self._arms[place]

    def _ticket(self, invited: Invited) -> str:
        """A store that is restored from a backup gets the donor's place back from this. Without the seed, a place
        tells nothing of the arm."""
        if self._seed is None or invited.place is None:
            return ""
        signed = f"{invited.donor} {invited.consented} {invited.place}".encode()
        return f"{invited.consented}-{invited.place}-{hmac.digest(self._seed.seed.encode(), signed, 'sha256').hex()}"

    def _from_ticket(self, invited: Invited, ticket: str) -> tuple[int, int] | None:
        if not (found := re.fullmatch(r"(\d{1,5})-(\d{1,9})-\w+", ticket, re.ASCII)):
            return None
        day, place = map(int, found.groups())
        return (
            (day, place)
            if hmac.compare_digest(ticket, self._ticket(invited._replace(consented=day, place=place)))
            else None
        )


def knows_group(lock: Lock, invited: Invited, today: int) -> bool:
    """Under randomisation, only once the baseline has ended, so that the arm cannot change that."""
    if not lock.randomisation:
        return True
    ended = not lock.baseline_days or lock.calendar_of(invited.consented).day_0 + lock.baseline_days <= today
    return bool(invited.consented and invited.group and ended)
