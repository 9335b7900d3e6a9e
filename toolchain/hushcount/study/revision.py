"""Revising a study that is under way: its donors have spent part of their budget already."""

from __future__ import annotations

import datetime as dt

from hushcount.base.errors import HushcountError
from hushcount.core.lock import Lock, Spent
from hushcount.core.privacy.mechanisms import format_epsilon


def after(earlier: Lock, revised: Lock, reported_to: dt.date | None) -> Lock:
    """`revised`, scheduled so that what donors have left pays for its remaining periods.

    `reported_to` is the day after the latest period that the collector has a report of.
    """
    if earlier.name != revised.name or not earlier.releases or not revised.releases:
        return revised
    assert earlier.start is not None and revised.end is not None
    # Any revision means a new key, and so a new charge for a fixed value.
    recharged = earlier.settings != revised.settings or earlier.format != revised.format
    if _costs(earlier) == _costs(revised) and not (recharged and any(r.memoised for r in revised.releases.values())):
        return revised.changed(spent=earlier.spent)

    today = dt.date.today()
    reached = today if earlier.start <= today < revised.end else reported_to
    spent = earlier.spent_by(reached) if reached else 0
    if not reached or not spent:
        return revised
    lock = revised.changed(spent=Spent(by=reached, epsilon_millionths=spent))
    if not lock.schedule.pays_for_a_report:
        raise HushcountError(
            f"by {reached} a donor may have spent ε = {format_epsilon(spent)} of the revised total of "
            f"{format_epsilon(lock.epsilon_total_millionths)}, and the rest cannot pay for a report in the periods "
            "that remain; raise epsilon_total or lower an epsilon. If nobody has enrolled, remove the lock"
        )
    return lock


def _costs(lock: Lock) -> tuple[object, ...]:
    releases = [(lock.periods_of[name], r.mechanism.charge, r.memoised) for name, r in lock.releases.items()]
    return lock.start, lock.days, lock.epsilon_total_millionths, releases
