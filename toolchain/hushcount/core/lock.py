"""What a lock holds, and what follows from it.

Donors get their lock from a study that they need not trust. So every field is bounded, and nothing that can be
worked out (ε, digests, the schedule) is read from the file.
"""

from __future__ import annotations

import datetime as dt
import hashlib
import json
import re
import unicodedata
from functools import cached_property
from typing import Annotated, Final, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.calendar import Calendar, Periods, day_number
from hushcount.core.columns import BUILT_IN
from hushcount.core.kinds import one_column
from hushcount.core.kinds.anomaly import LockedAnomaly
from hushcount.core.kinds.departure import LockedDeparture
from hushcount.core.kinds.kind import Index, Locked, by_kind
from hushcount.core.kinds.ranking import LockedRank
from hushcount.core.kinds.sums import LockedSums
from hushcount.core.privacy.mechanisms import MICRO
from hushcount.core.privacy.release import Release, Schedule, Turns, schedule
from hushcount.core.privacy.shared import Shared
from hushcount.core.questionnaire import MAX_QUESTIONNAIRES, Questionnaire
from hushcount.core.section import Days, Label, Section, Text, explain

LOCKED_KINDS: list[type[Locked]] = [
    LockedRank,
    one_column.LockedMean,
    one_column.LockedDistribution,
    one_column.LockedCounts,
    one_column.LockedRestingRate,
    LockedAnomaly,
    LockedDeparture,
    one_column.LockedAssociation,
    LockedSums,
]
LockedMeasure = Annotated[Locked, by_kind(LOCKED_KINDS)]
MAX_MEASURES = 16
MAX_GROUPS = 1000
MAX_EPSILON = 4000  # The device counts millionths in 32 bits.
LATEST_START = dt.date(2130, 1, 1)  # The device counts days in 16 bits.
# Plain ASCII and no user name, so that the host that donors are shown is the one that is contacted.
_URL = r"(https://[a-z0-9.-]+|https?://(localhost|127(\.\d+){3}|\[::1\]))(:\d{1,5})?(/[\w.~/-]*)?"
LATEST_FORMAT: Final = 4
MAX_LOCK_BYTES = 8 << 20
GRACE_DAYS = 3  # `collect` closes a period this long after its end, so that a fresh export can arrive
SUMMED_DAYS = GRACE_DAYS + 4  # two servers sum it this long after its end, since not all donors send daily
INDEX_SUFFIX = ".index"  # of the measure, on reports that hold an anomaly index, which has no privacy guarantee


def _check_url(url: str) -> str:
    if len(url) > 200 or not re.fullmatch(_URL, url, re.ASCII | re.IGNORECASE):
        raise ValueError("give an address such as https://host.example; only on loopback may it be http")
    return url.rstrip("/")


def _no_numbers(value: object) -> object:
    if isinstance(value, int | float):  # pydantic would read it as seconds since 1970
        raise ValueError("a date is written like 2027-03-01")
    return value


def _check_groups(groups: tuple[str, ...]) -> tuple[str, ...]:
    plain = {group.strip().casefold() for group in groups}
    if len(plain) < len(groups):
        raise ValueError("a group is listed twice; remove one")
    if plain & {"female", "male", "women", "men"} or plain == {"f", "m"}:
        raise ValueError("a group is sent in the clear, so it must not be a sex; use regions or sites")
    return groups


Groups = Annotated[tuple[Label, ...], Field(max_length=MAX_GROUPS), AfterValidator(_check_groups)]
Start = Annotated[dt.date, BeforeValidator(_no_numbers), Field(ge=dt.date(1971, 1, 1), le=LATEST_START)]
HelperUrl = Annotated[str, AfterValidator(_check_url)]


def fingerprint(*parts: object) -> str:
    """A SHA-256 that leaves default values out, so that a field added in a later release changes no old one."""
    plain = [p.model_dump(mode="json", exclude_defaults=True) if isinstance(p, Section) else p for p in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=str).encode()).hexdigest()


class Spent(Section):
    """The most that a donor can have spent under earlier locks."""

    by: dt.date
    epsilon_millionths: int = Field(ge=0, le=MAX_EPSILON * MICRO)


class Lock(Section):
    format: Literal[1, 2, 3, 4]  # 3 has other periods: see `Periods`. 4 has the keys of trials and the page
    name: Label
    settings: str = Field(pattern="^[0-9a-f]{64}$")  # the fingerprint of the study file that it was made from
    purpose: Text | None = None
    contact: Text | None = None
    retention: Text | None = None
    start: Start | None = None
    days: Days | None = None  # from a donor's day 0
    enrol_days: Days | None = None  # With these, day 0 is the day of consent, and not `start`.
    epsilon_total_millionths: int = Field(0, ge=0, le=MAX_EPSILON * MICRO)
    spent: Spent | None = None  # set by a revision of a study that is under way
    groups: Groups = ()
    randomisation: str | None = Field(None, pattern="^[0-9a-f]{64}$")  # the SHA-256 of the seed that allocates arms
    instructions: dict[Label, Text] = Field({}, max_length=MAX_GROUPS)  # by group
    helper: HelperUrl | None = None
    page: HelperUrl | None = None  # the static site that links open
    questionnaires: dict[Label, Questionnaire] = Field({}, max_length=MAX_QUESTIONNAIRES)  # by column
    measures: dict[Label, LockedMeasure] = Field(min_length=1, max_length=MAX_MEASURES)

    @cached_property
    def id(self) -> str:
        # A study file that is worded anew, and ships the same integers, keeps its donors' enrolments.
        return fingerprint(self.model_copy(update={"settings": ""}), list(self.measures))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns of a row of readings, in the device's order."""
        return tuple(dict.fromkeys(column for measure in self.measures.values() for column in measure.columns))

    @cached_property
    def releases(self) -> dict[str, Release]:
        """The measures that are reported with noise."""
        return {name: measure.release for name, measure in self.measures.items() if measure.release}

    @cached_property
    def shared(self) -> dict[str, Shared]:
        """Those whose noise two servers add."""
        return {name: release.shared for name, release in self.releases.items() if release.shared}

    @cached_property
    def indexes(self) -> dict[str, Index]:
        """The measures whose index leaves the device, with no privacy guarantee."""
        return {name: index for name, measure in self.measures.items() if (index := measure.traits.index)}

    @property
    def flaws(self) -> dict[str, str]:
        """By measure, what is wrong with it because an earlier release locked it."""
        undecodable = "its devices encoded the top of the range wrongly, so its reports cannot be estimated"
        found = {name: f"its last {days} days are in no report" for name, days in self._days_dropped.items() if days}
        found |= {name: flaw for name, measure in self.measures.items() if (flaw := measure.traits.flaw)}
        return found | {name: undecodable for name, release in self.releases.items() if release.undecodable}

    @property
    def _days_dropped(self) -> dict[str, int]:
        now = self._periods_in(LATEST_FORMAT)
        return {
            name: now[name].end(now[name].reported[-1]) - then.end(then.reported[-1])
            for name, then in self.periods_of.items()
        }

    @cached_property
    def every_days(self) -> dict[str, int]:
        """The length of a whole period, for each measure that sends anything. The last may be shorter."""
        return {name: sent.every_days for name, sent in (self.releases | self.indexes).items()}

    @cached_property
    def periods_of(self) -> dict[str, Periods]:
        """For each measure that sends anything."""
        return self._periods_in(self.format)

    def _periods_in(self, lock_format: int) -> dict[str, Periods]:
        days = self.days or 0
        found = {name: Periods.of(lock_format, days, every) for name, every in self.every_days.items()}
        return found | {name: release.periods(lock_format, days) for name, release in self.releases.items()}

    @cached_property
    def digests(self) -> dict[str, str]:
        """By measure, 16 hex digits. Reports can be pooled only if theirs are equal."""
        offsets = {name: [periods.offset] for name, periods in self.periods_of.items() if periods.offset}
        return {
            name: fingerprint(self.name, self.start, name, measure, *offsets.get(name, ()))[:16]
            for name, measure in self.measures.items()
        }

    @cached_property
    def schedule(self) -> Schedule:
        before = (self.spent.epsilon_millionths, self._elapsed(self.spent.by)) if self.spent else ()
        periods = [self.periods_of[name] for name in self.releases]
        return schedule(list(self.releases.values()), periods, self.epsilon_total_millionths, *before)

    @property
    def end(self) -> dt.date | None:
        """The day after the study, for whoever joins last."""
        return self.start + dt.timedelta(days=self.days + self.most_delay) if self.start and self.days else None

    @property
    def most_delay(self) -> int:
        """From the start to a donor's day 0."""
        return (self.enrol_days or 1) - 1

    @property
    def baseline_days(self) -> int:
        """Of the longest. A randomised donor learns their arm when it ends."""
        return max((release.baseline_days or 0 for release in self.releases.values()), default=0)

    def spent_by(self, date: dt.date) -> int:
        """The most that a donor who followed every revision has spent when that day begins."""
        before, since = (self.spent.epsilon_millionths, self._elapsed(self.spent.by)) if self.spent else (0, 0)
        followed = before + self.schedule.most_spent_between(since, self._elapsed(date))
        joined_late = self.schedule.most_spent_between(0, self._elapsed(date))
        return min(max(followed, joined_late), max(self.epsilon_total_millionths, before))

    def _elapsed(self, date: dt.date) -> int:
        return (date - self.start).days if self.start else 0

    @cached_property
    def turns(self) -> dict[str, Turns]:
        return dict(zip(self.releases, self.schedule.turns, strict=True))

    @property
    def sends_anything(self) -> bool:
        return bool(self.every_days)

    @property
    def model_hashes(self) -> set[str]:
        return {sha for measure in self.measures.values() for sha in measure.traits.models}

    def group_named(self, text: str | None) -> str | None:
        """The group as the lock spells it."""
        plain = unicodedata.normalize("NFC", (text or "").strip().casefold())
        return next(
            (group for group in self.groups if unicodedata.normalize("NFC", group.strip().casefold()) == plain), None
        )

    def measure_of(self, sent_as: str) -> str:
        """The measure whose reports, or whose indexes, are sent under that name."""
        return sent_as if sent_as in self.measures else sent_as.removesuffix(INDEX_SUFFIX)

    def periods(self, measure: str) -> range:
        """Those that may be reported."""
        return self.periods_of[measure].reported

    @cached_property
    def calendar(self) -> Calendar:
        """Of a donor whose day 0 is the study's start. Its dates name the periods of all donors alike.

        A study with no start has no periods.
        """
        return Calendar(day_number(self.start) if self.start else 0, self.periods_of)

    def calendar_of(self, consented: int | None) -> Calendar:
        """Of a donor who first agreed on that day."""
        own = min(consented or 0, self.calendar.day_0 + C.HC_MAX_DELAY_DAYS) if self.enrol_days else 0
        return Calendar(max(self.calendar.day_0, own), self.periods_of)

    def changed(self, **fields: object) -> Lock:
        """A checked copy, without what this one has worked out."""
        return Lock.model_validate({name: getattr(self, name) for name in Lock.model_fields} | fields)

    def to_json(self) -> str:
        return self.model_dump_json(indent=1, exclude_defaults=True) + "\n"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.columns) > C.HC_MOST_COLUMNS:
            raise ValueError(
                f"the measures read {len(self.columns)} columns; a device takes at most {C.HC_MOST_COLUMNS}"
            )
        readers = {(column, m.reads_text) for m in self.measures.values() for column in m.columns}
        if len(readers) > len(self.columns):
            raise ValueError("one column is read both as strings and as numbers; give it two names")
        if any(name + INDEX_SUFFIX in self.measures for name in self.indexes):
            raise ValueError("a measure has the name that another's index is sent under; rename it")
        if self.shared and not self.helper:
            raise ValueError("a measure has the noise of two servers, and there is no helper")
        self._check_questionnaires()
        if strays := set(self.instructions) - set(self.groups):
            raise ValueError(f"`instructions` names {min(strays)!r}, which is not one of `groups`")
        if self.randomisation and len(self.groups) < 2:
            raise ValueError("`randomise` needs two or more arms; list them in `groups`")
        if not self.sends_anything:
            if self.enrol_days or self.randomisation:
                raise ValueError(
                    "`enrol_days` and `randomise` are for a study with reports; give a measure an `epsilon`"
                )
            return self
        if self.start is None or self.days is None or not all(map(self.periods, self.every_days)):
            raise ValueError("reports need a `start`, and `days` enough for one period after any baseline")
        if day_number(self.start) + self.most_delay + self.days >= 2**16 - 2:
            raise ValueError("the study ends after the device's calendar does")
        once = sum(release.mechanism.charge for release in self.releases.values() if release.memoised)
        costliest = max((r.mechanism.charge for r in self.releases.values() if not r.memoised), default=0)
        if once + costliest > self.epsilon_total_millionths:
            raise ValueError("the budget cannot pay for the fixed values and one other report; raise epsilon_total")
        return self

    def _check_questionnaires(self) -> None:
        for name, questionnaire in self.questionnaires.items():
            readers = [measure for measure in self.measures.values() if name in measure.columns]
            if name in (*BUILT_IN, "person", "date", "time", "sex", "age"):
                raise ValueError(f"the questionnaire {name!r} has the name of a built-in column; rename it")
            if not readers or any(measure.reads_text for measure in readers):
                raise ValueError(f"no measure reads the score of the questionnaire {name!r}; name it as a `column`")
            if any(bool(m.release and m.release.memoised) == bool(questionnaire.days) for m in readers):
                raise ValueError(f"the questionnaire {name!r} needs `days`, or else to be read only as a `fixed` value")
            if questionnaire.days and (not self.start or questionnaire.days[-1] >= (self.days or 0)):
                raise ValueError(
                    f"the questionnaire {name!r} is asked outside the study's `start` and `days`; the first day is 0"
                )


def parse_lock(content: bytes, origin: object) -> Lock:
    """Check a lock. `origin` names it in messages."""
    if len(content) > MAX_LOCK_BYTES:
        raise HushcountError(f"{origin} is over {MAX_LOCK_BYTES >> 20} MB, so it is not a lock")
    try:
        return Lock.model_validate_json(content)
    except ValidationError as error:
        raise HushcountError(f"{origin} is not a sound lock: {explain(error, Lock)}") from None
