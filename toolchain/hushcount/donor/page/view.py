"""All that the screens show a donor who has joined."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from hushcount.core.calendar import day_number, in_words, span
from hushcount.core.lock import Lock
from hushcount.core.member import steps
from hushcount.core.member.computer import Computer
from hushcount.core.member.due import Due, sent_without_data
from hushcount.core.member.outbox import open_slots
from hushcount.core.member.overview import Overview, overview
from hushcount.core.member.record import Entry, Record, State
from hushcount.core.member.session import preview
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.quoting import quoted
from hushcount.core.readings import Readings, WornDay, fixed_columns
from hushcount.donor.page import forms
from hushcount.donor.page.results import Results, results

_DAYS_WITHOUT_DATES = 90  # are shown, if the study has no start
_STATES: dict[State, str] = {
    "waiting": "Not sent yet",
    "sending": "No receipt yet",
    "sent": "Received by the study",
    "doubtful": "Perhaps not counted: the study does not confirm it",
    "filed": "Written to your file",
    "late": "Not counted: the study had closed these days",
    "repeated": "Not counted: the study has another report of yours for these days",
    "dropped": "Not counted: the servers could not verify or sum it",
}


@dataclass(frozen=True)
class ListedReport:
    measure: str
    days: str
    cost: str
    state: str
    content: str


@dataclass(frozen=True)
class View:
    lock: Lock
    agreed: Lock
    is_member: bool
    overview: Overview
    results: Results
    counted: int  # reports that the study has, from here or from elsewhere
    uncounted: Counter[str]  # by what became of them
    due: list[Due]  # the reports that sending would make
    too_late: list[Due]  # those that could not count, of days for which the study has none
    has_to_send: bool  # today
    sent_nothing: list[str]  # the measures of which all that was sent says "no data"
    can_correct: bool  # some report that was sent
    reports: list[ListedReport]
    visits: dict[int, str]  # what to come back for, by day
    about_peers: list[forms.Question]  # that the donor skipped

    @property
    def is_due(self) -> bool:
        """A report that the study has from another device, or from before this one forgot, is not asked for again."""
        return any(each.case != "replacing" for each in self.due)

    @property
    def needs_export(self) -> bool:
        return bool(set(self.lock.columns) - fixed_columns(self.lock))


def look(computer: Computer, fresh: Readings | None) -> View:
    """With `fresh` readings as if they had been fed."""
    record, today = computer.record, computer.today
    settings, lock, readings = record.settings, record.running, record.readings | (fresh or {})
    worn = record.worn_days(readings)
    seen = overview(record, () if fresh is None else preview(computer, worn, 0))
    due, entries = [] if settings.left else steps.due(computer, fresh), record.outbox()
    held = {(each.measure, each.ends) for each in record.holdings.reports if each.state == "sent"}
    missed = (replace(each, periods=[p for p in each.periods if (each.measure, p.stop) not in held]) for each in due)
    lost = (each for each in entries if not (each.is_counted or each.is_waiting or each.key in held))
    return View(
        lock=lock,
        agreed=record.agreed,
        is_member=not settings.left,
        overview=seen,
        results=results(lock, worn, seen.days, _days_shown(lock, worn, record.first_day, today), today),
        counted=len(held | {entry.key for entry in entries if entry.is_counted}),
        uncounted=Counter(_STATES[entry.state] for entry in lost),
        due=[each for each in due if each.counts],
        too_late=[each for each in missed if each.periods and not each.counts],
        has_to_send=steps.can_send_today(record),
        sent_nothing=[] if settings.left else [quoted(name) for name in sent_without_data(record, readings)],
        can_correct=not settings.left and any(entry.posted for entry in open_slots(record)),
        reports=[_report(lock, entry) for entry in entries],
        visits={} if settings.left else _visits(record, today),
        about_peers=forms.about_peers(lock, settings.wearer),
    )


def _visits(record: Record, today: int) -> dict[int, str]:
    lock, phase = record.running, record.settings.turns_phase
    ends = (
        end
        for name in lock.every_days
        for period, end in record.calendar.ends(name).items()
        if name not in lock.turns or lock.turns[name].taken(phase, range(period, period + 1))
    )
    return {end: "Send your reports." for end in sorted(ends) if end > today}


def _days_shown(lock: Lock, worn: list[WornDay], first: int, today: int) -> range:
    if lock.end:
        return range(min(first, day_number(lock.end) - 1), day_number(lock.end))
    last = worn[-1].day if worn else today - 1
    return range(max(last + 1 - _DAYS_WITHOUT_DATES, min(first, last)), last + 1)


def _report(lock: Lock, entry: Entry) -> ListedReport:
    report, days = entry.report, f"up to {in_words(entry.ends - 1)}"
    name = lock.measure_of(report.measure)
    if name in lock.every_days and report.digest == lock.digests[name]:  # A revision may have changed the periods.
        days = span(lock.calendar.days(name, report.period).start, entry.ends - 1)
    return ListedReport(
        quoted(report.measure), days, format_epsilon(entry.cost), _STATES[entry.state], report.model_dump_json()
    )
