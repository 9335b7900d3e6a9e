"""What the donor's computer keeps about one study: settings, readings, the budget's mirror and the outbox."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel, model_validator

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.calendar import Calendar
from hushcount.core.device import Budget, Outcome
from hushcount.core.lock import Lock, fingerprint, parse_lock
from hushcount.core.readings import Readings, WornDay, worn_days
from hushcount.core.sealing import Keys
from hushcount.core.wire import Holdings, SentReport, report_id

_LONGEST_UNSEALED = 300  # hex digits of a report; shares take over a thousand


class Storage(Protocol):
    def read(self, prefix: str) -> dict[str, str]:
        """Everything whose key starts so, by the rest of its key."""

    def write(self, changes: Mapping[str, str | None]) -> None:
        """All or none, and durably. None erases a key, without a trace."""


class Wearer(BaseModel):
    """It never leaves this computer and the device, and is erased on leaving."""

    sex: str | None = None
    age: int | None = None
    fixed: dict[str, str] = {}  # by column

    @classmethod
    def given(cls, sex: str | None, age: int | None, fixed: dict[str, str]) -> Wearer:
        if sex and sex.lower() not in ("f", "m", "female", "male"):
            raise HushcountError(f"the sex is {sex!r}; ranks know F and M, so give one of them or leave it out")
        if age is not None and not 0 <= age <= C.HC_OLDEST_AGE:
            raise HushcountError(f"the age is {age}; give years, from 0 to {C.HC_OLDEST_AGE}")
        return cls(sex=sex[0].upper() if sex else None, age=age, fixed=fixed)


class KeyHolder(BaseModel, frozen=True):
    """A physical board that has been given a key, and has not been seen to lose it."""

    board: str
    port: str
    enrolment: int


class ServerKeys(BaseModel):
    """Public keys in hex, for a study with a helper."""

    leader: str
    helper: str
    helper_name: str

    @property
    def both(self) -> Keys:
        return Keys(bytes.fromhex(self.leader), bytes.fromhex(self.helper))

    @property
    def joined(self) -> str:
        return self.leader + self.helper


class Settings(BaseModel):
    source: str  # a collector's URL, or the path of a lock
    to_file: Path | None = None
    token: str | None = None
    link: str = ""  # a hash of the token, which stays after leaving
    ca_file: Path | None = None
    group: str | None = None  # In a randomised study it is None until the baseline has ended.
    consented: int = 0  # the day of the first consent
    ticket: str = ""  # the study's own record of that
    board: str = ""
    port: str | None = None
    drive: Path | None = None
    wearer: Wearer = Wearer()
    pseudonym: int = 0  # for a file; a collector knows the donor by their token
    agreed: str = ""  # the id of the lock that the donor last agreed to
    running: str = ""  # the id of the lock on the device
    enrolment: int | None = None  # what the device last called its enrolment
    enrolled_from: int = 0  # periods that were over by this day belong to an earlier enrolment
    phase: int = 0  # that the device was given for its turns, or 0 for its key's own
    away: tuple[tuple[int, int], ...] = ()  # the days on which the donor left and came back
    device_emptied: bool = True  # the last sync finished, so a new image would lose no report
    left: bool = False
    left_on: int = 0
    last_day: int = 0  # of the latest join or sync
    study_day: int = 0  # by the collector's clock, when it last answered
    fed_on: int = 0  # the day on which readings were last taken
    key_holders: tuple[KeyHolder, ...] = ()
    server_keys: ServerKeys | None = None

    @property
    def earlier_holders(self) -> list[KeyHolder]:
        return [each for each in self.key_holders if each.enrolment != self.enrolment]

    @property
    def turns_phase(self) -> int:
        return self.phase or self.enrolment or 0

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, keys: Any) -> Any:
        """With what follows from the other keys, in the records of earlier releases too."""
        added = {"link": fingerprint("hushcount link 1", keys["token"])} if keys.get("token") else {}
        earlier: dict[str, Any] = {"fed_on": keys.get("last_day", 0)}
        if keys.get("port") and keys.get("enrolment") is not None:
            earlier["key_holders"] = [{key: keys[key] for key in KeyHolder.model_fields}]
        if keys.get("readings_from", 1) > 1:
            earlier["away"] = [(0, keys["readings_from"])]
        return earlier | keys | added


# A report is "sending" until there is a receipt. "erased" is one that waited when its donor left.
State = Literal["waiting", "sending", "sent", "filed", "late", "repeated", "dropped", "doubtful", "erased"]


class Entry(BaseModel, frozen=True):
    ends: int  # by the lock's own calendar, as the study names the period
    made: int  # the day on which it came off the device
    charge: int
    state: State
    report: SentReport
    paid_once_by: int | None = None  # the enrolment of a memoised value, whose first report pays for the rest
    erased_id: str | None = None  # what `id` was, before the report was erased
    keys: str | None = None  # that it is sealed to
    slot: str | None = None
    correctable: bool = False
    early: bool = False  # it began as an update, and the device has yet to charge for its period
    posted: bool = False  # it, or an earlier version, may have left this computer
    retired: bool = False  # it left under another link or helper, or to a file, so sending it again would count twice

    @property
    def id(self) -> str:
        """By which the study lists it."""
        text = self.report.report
        return self.erased_id or report_id(bytes.fromhex(text), is_sealed=len(text) > _LONGEST_UNSEALED)

    @property
    def key(self) -> tuple[str, int]:
        return self.report.measure, self.ends

    @property
    def pool(self) -> tuple[str, int]:
        """As `Holdings` names it."""
        return self.report.digest, self.ends

    @property
    def is_waiting(self) -> bool:
        return self.state in ("waiting", "sending")

    @property
    def cost(self) -> int:
        """As the donor is told it: nothing for one that was too late, and never left."""
        return 0 if self.state == "late" and not self.posted else self.charge

    @property
    def is_counted(self) -> bool:
        return self.state in ("sent", "filed")


class Record:
    """It never holds the device's key. Each change is stored before its method returns."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._locks: dict[str, Lock] = {}
        self.joined = next(map(Settings.model_validate_json, storage.read("settings").values()), None)

    @property
    def settings(self) -> Settings:
        if self.joined is None:
            raise HushcountError("joining did not finish", "run `hushcount collect join` again")
        return self.joined

    def save(self, settings: Settings, *locks: Lock) -> None:
        pseudonym = self.joined.pseudonym if self.joined else secrets.randbits(63)
        saved = settings.model_copy(update={"pseudonym": pseudonym})
        self._storage.write({"settings": saved.model_dump_json()} | {f"lock/{x.id}": x.to_json() for x in locks})
        self.joined = saved

    def change(self, **changes: object) -> None:
        self.save(self.settings.model_copy(update=changes))

    def note_erased(self, enrolment: int | None) -> None:
        self.change(key_holders=tuple(each for each in self.settings.key_holders if each.enrolment != enrolment))

    def lock(self, lock_id: str) -> Lock:
        if lock_id not in self._locks:
            self._locks[lock_id] = parse_lock(self._storage.read(f"lock/{lock_id}")[""].encode(), "the stored lock")
        return self._locks[lock_id]

    @property
    def agreed(self) -> Lock:
        return self.lock(self.settings.agreed)

    @property
    def running(self) -> Lock:
        return self.lock(self.settings.running)

    @property
    def calendar(self) -> Calendar:
        """This donor's."""
        return self.running.calendar_of(self.settings.consented)

    def end_of(self, entry: Entry) -> int:
        """The day after its period, by this donor's calendar."""
        return entry.ends + self.calendar.day_0 - self.running.calendar.day_0

    @property
    def awaits_arm(self) -> bool:
        return bool(self.running.randomisation) and self.settings.group is None

    @property
    def first_day(self) -> int:
        """That the agreement covers."""
        return max(self.agreed.calendar_of(self.settings.consented).day_0, 1)

    @property
    def mirror(self) -> Budget | None:
        return next((Budget(*json.loads(each)) for each in self._storage.read("mirror").values()), None)

    @property
    def settled(self) -> int:
        return (self.mirror or Budget()).settled

    def raise_mirror(self, budget: Budget) -> Budget:
        old = self.mirror or Budget()
        higher = max(old.spent, budget.spent, self._taken() - self.spent_early), max(old.settled, budget.settled)
        self._storage.write({"mirror": json.dumps(higher)})
        return Budget(*higher)

    @cached_property
    def _entries(self) -> dict[tuple[str, int], Entry]:
        return {entry.key: entry for entry in map(Entry.model_validate_json, self._storage.read("report/").values())}

    def _taken(self) -> int:
        return sum(entry.charge for entry in self._entries.values())

    @property
    def spent_early(self) -> int:
        """On updates. The mirror leaves that out, or the device would pay for their periods twice."""
        return sum(entry.charge for entry in self._entries.values() if entry.early)

    def outbox(self, *, erased: bool = False) -> list[Entry]:
        listed = (entry for entry in self._entries.values() if erased or entry.state != "erased")
        return sorted(listed, key=lambda entry: entry.key[::-1])

    def take(self, entry: Entry, total: int) -> bool:
        """Put a report in the outbox, unless its period has one already.

        The outbox keeps its own sum, and refuses to pass `total` even if two devices each had budget left.
        """
        if earlier := self._entries.get(entry.key):
            if earlier.early and not entry.early:
                self._store([earlier.model_copy(update={"early": False})])
            return True
        payers = (each.paid_once_by for each in self._entries.values() if each.key[0] == entry.key[0])
        charge = 0 if entry.paid_once_by is not None and entry.paid_once_by in payers else entry.charge
        if affordable := not charge or self._taken() + charge <= total:
            self._store([entry.model_copy(update={"charge": charge})])
        return affordable

    def put(self, versions: Iterable[Entry]) -> None:
        """New versions of entries, which are not charged."""
        kept = {"charge", "early", "posted", "retired"}
        self._store([each.model_copy(update=self._entries[each.key].model_dump(include=kept)) for each in versions])

    def mark(self, entries: Sequence[Entry], state: State, *, posted: bool = False) -> None:
        changes = {"state": state} | ({"posted": True} if posted else {})
        versions = {f"version/{entry.id}": "" for entry in entries if posted and entry.correctable}
        self._store([self._entries[entry.key].model_copy(update=changes) for entry in entries], versions)

    def retire_posted(self) -> None:
        posted = (entry for entry in self._entries.values() if entry.posted)
        states = ((entry, "doubtful" if entry.is_waiting else entry.state) for entry in posted)
        self._store([entry.model_copy(update={"state": state, "retired": True}) for entry, state in states])

    def _store(self, entries: list[Entry], others: Mapping[str, str | None] = {}) -> None:
        self._storage.write(
            {f"report/{e.ends}/{e.report.measure}": e.model_dump_json() for e in entries} | dict(others)
        )
        self._entries |= {entry.key: entry for entry in entries}

    @property
    def versions(self) -> set[str]:
        """The ids of those that were sent from the readings that are kept here."""
        return set(self._storage.read("version/"))

    @property
    def holdings(self) -> Holdings:
        """As the study last listed them."""
        return Holdings.model_validate_json(self._storage.read("holdings").get("", "{}"))

    def keep_holdings(self, holdings: Holdings) -> None:
        self._storage.write({"holdings": holdings.model_dump_json()})

    @cached_property
    def readings(self) -> Readings:
        found = ((key.split("/", 1), json.loads(text)) for key, text in self._storage.read("readings/").items())
        return {(column, int(day)): list(map(tuple, values)) for (day, column), values in found}

    def keep_readings(self, fresh: Readings) -> set[tuple[str, int]]:
        """Returns the columns and days that changed."""
        changed = {key: values for key, values in fresh.items() if self.readings.get(key) != values}
        self._storage.write({f"readings/{day}/{column}": json.dumps(each) for (column, day), each in changed.items()})
        self.readings = self.readings | changed
        return set(changed)

    def worn_days(self, readings: Readings) -> list[WornDay]:
        return worn_days(self.running, readings, self.settings.wearer.sex, self.settings.wearer.age)

    def note(self, outcomes: Sequence[tuple[str, Outcome]]) -> None:
        self._storage.write(
            {f"outcome/{o.day}/{name}": json.dumps([o.value, o.reason, o.alert, o.shown.hex()]) for name, o in outcomes}
        )

    def outcomes(self, measure: str) -> list[Outcome]:
        found = []
        for key, text in self._storage.read("outcome/").items():
            (day, name), (value, reason, alert, shown) = key.split("/", 1), json.loads(text)
            if name == measure:
                found.append(Outcome(int(day), value, reason, bool(alert), bytes.fromhex(shown)))
        return sorted(found, key=lambda outcome: outcome.day)

    def forget(self, *kinds: str) -> None:
        self._storage.write({f"{kind}/{key}": None for kind in kinds for key in self._storage.read(f"{kind}/")})

    def forget_the_wearer(self, today: int) -> None:
        """Keep only the mirror, and the record of what was or may have been sent."""
        settings = self.settings
        left_on = settings.left_on if settings.left else max(today, settings.last_day)
        self.change(wearer=Wearer(), token=None, left=True, left_on=left_on)
        self.forget("outcome", "readings", "version")
        self.readings = {}

        def erased(entry: Entry) -> Entry:
            state = entry.state if not entry.is_waiting else "doubtful" if entry.posted else "erased"
            blank = entry.report.model_copy(update={"report": ""})
            return entry.model_copy(update={"report": blank, "erased_id": entry.id, "state": state})

        self._store([erased(entry) for entry in self._entries.values() if entry.is_waiting or not entry.posted])
