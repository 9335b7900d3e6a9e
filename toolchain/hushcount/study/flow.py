"""How many people got how far in a study. These counts are exact: they say who came, and nothing of any reading."""

from pydantic import BaseModel, NonNegativeInt

from hushcount.core.lock import Lock
from hushcount.core.section import Label


class Flow(BaseModel, frozen=True):
    """Of one group, or with None of those who have none. Each number counts people."""

    group: Label | None
    invited: NonNegativeInt = 0
    consented: NonNegativeInt = 0
    randomised: NonNegativeInt = 0  # got the group by lot
    withdrew: NonNegativeInt = 0
    reported: NonNegativeInt = 0  # have a report or an update that counts, or will when it is summed
    finished: NonNegativeInt = 0  # have the final report of the primary measure's last period
    late: NonNegativeInt = 0  # came after a period had closed, with no earlier version of it
    dropped: NonNegativeInt = 0  # had a report that did not verify


def primary_measure(lock: Lock) -> str:
    """The one of that name, or else the first that is reported."""
    return "primary" if "primary" in lock.releases else next(iter(lock.releases), "")


def is_trial(lock: Lock) -> bool:
    """Whether the study is there to compare its groups, and not to watch each."""
    name = primary_measure(lock)
    is_change = name and lock.releases[name].baseline_days and lock.measures[name].traits.value == "reading"
    return len(lock.groups) > 1 and bool(lock.randomisation or is_change)
