"""All that the screens show a donor who has joined."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from hushcount.core.calendar import date_of, in_words, span
from hushcount.core.lock import Lock
from hushcount.core.member import steps
from hushcount.core.member.computer import Computer
from hushcount.core.member.due import Closing, sent_without_data
from hushcount.core.member.enrolment import arm_day
from hushcount.core.member.outbox import correctable, open_slots
from hushcount.core.member.overview import Overview, overview, report_days
from hushcount.core.member.record import Entry, Record, State
from hushcount.core.member.session import preview
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.quoting import quoted
from hushcount.core.readings import Readings, WornDay, worn_columns
from hushcount.donor.page import forms
from hushcount.donor.page.results import Results, results
from hushcount.donor.page.sending import SendingPlan, sending_plan
from hushcount.donor.tables.grid import FORMULA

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
    updates: int  # those of them that a later one is to replace
    uncounted: Counter[str]  # by what became of them
    plan: SendingPlan
    has_to_send: bool  # today
    sent_nothing: list[str]  # the measures of which all that was sent says "no data"
    can_correct: bool  # some report that was sent
    reports: list[ListedReport]
    visits: dict[int, str]  # what to come back for, by day
    about_peers: list[forms.Question]  # that the donor skipped
    sent_without_peers: bool
    open_today: dict[str, int]  # the questionnaires, each with the day that it is about
    unanswered: list[str]  # of those
    scores: str  # as a table, if there are any
    is_arm_late: bool

    @property
    def needs_export(self) -> bool:
        return bool(worn_columns(self.lock))


def look(computer: Computer, fresh: Readings | None, is_correcting: bool = False) -> View:
    """With `fresh` readings as if they had been fed."""
    record, today = computer.record, computer.today
    settings, lock, readings = record.settings, record.running, record.readings | (fresh or {})
    worn, entries = record.worn_days(readings), record.outbox()
    seen = overview(record, () if fresh is None else preview(computer, worn, 0))
    plan, open_today = sending_plan(computer, fresh, is_correcting), _open_questionnaires(record, today)
    is_update = {entry.key: entry.report.is_update for entry in entries if entry.is_counted}
    held = {(each.measure, each.ends): bool(each.is_update) for each in record.holdings.reports if each.state == "sent"}
    columns, sent = {name for name, _ in readings}, {name for name, _ in is_update}
    about_peers = [each for each in forms.about_peers(lock, settings.wearer) if each.field not in columns]
    lost = (each for each in entries if not (each.is_counted or each.is_waiting or each.key in held))
    return View(
        lock=lock,
        agreed=record.agreed,
        is_member=not settings.left,
        overview=seen,
        results=results(lock, worn, seen.days, _days_shown(record, worn, today), today),
        counted=len(held | is_update),
        updates=sum((held | is_update).values()),
        uncounted=Counter(_STATES[entry.state] for entry in lost),
        plan=plan,
        has_to_send=steps.can_send_today(record),
        sent_nothing=[] if settings.left else [quoted(name) for name in sent_without_data(record, readings)],
        can_correct=bool(plan.kept) or any(entry.posted for entry in open_slots(record)),
        reports=[_report(record, entry) for entry in entries],
        visits={day: " ".join(tasks) for day, tasks in sorted(_visits(record).items()) if day > today},
        about_peers=about_peers,
        sent_without_peers=bool(about_peers) and any(m.peer for name, m in lock.measures.items() if name in sent),
        open_today=open_today,
        unanswered=[name for name, day in open_today.items() if (name, day) not in readings],
        scores=_scores(lock, readings),
        is_arm_late=record.awaits_arm and arm_day(lock, settings) <= today,
    )


def _open_questionnaires(record: Record, today: int) -> dict[str, int]:
    """Without any whose score could no longer count."""
    lock, day_0 = record.running, record.calendar.day_0
    final = {entry.key for entry in record.outbox()} - {entry.key for entry in open_slots(record)}
    fed = Closing.on(record.calendar, record.settled, grace=0).closed  # The device takes each day only once.

    def can_report(name: str, day: int) -> bool:
        if not correctable(lock, name):
            return name not in lock.releases or day_0 + day >= fed
        later = [end for end in lock.calendar.ends(name).values() if end > lock.calendar.day_0 + day]
        return bool(later) and (name, later[0]) not in final

    def can_count(column: str, day: int) -> bool:
        return any(can_report(name, day) for name, measure in lock.measures.items() if column in measure.columns)

    days = {name: asked.open_on(today - day_0) for name, asked in lock.questionnaires.items()}
    return {name: day_0 + day for name, day in days.items() if day is not None and can_count(name, day)}


def _scores(lock: Lock, readings: Readings) -> str:
    """It can be added again like any table of the donor's own."""
    names, table = [name for name, asked in lock.questionnaires.items() if asked.days], io.StringIO()
    days = sorted({day for name, day in readings if name in names})
    headings = [re.sub(f"^{FORMULA}", r"'\1", name) for name in names]
    rows = ([date_of(day), *(readings.get((name, day), [(0, "")])[-1][1] for name in names)] for day in days)
    csv.writer(table).writerows([["date", *headings], *rows])
    return table.getvalue() if days else ""


def _visits(record: Record) -> dict[int, list[str]]:
    lock, calendar, tasks = record.running, record.calendar, defaultdict[int, list[str]](list)
    if lock.randomisation and lock.baseline_days:
        tasks[arm_day(lock, record.settings)].append("Learn which group you are in.")
    for day in {day for asked in lock.questionnaires.values() for day in asked.days}:
        tasks[calendar.day_0 + day].append("Answer some questions.")
    for day in report_days(record):
        tasks[day].append("Add a fresh export, and send." if worn_columns(lock) else "Send your reports.")
    return tasks


def _days_shown(record: Record, worn: list[WornDay], today: int) -> range:
    lock, first = record.running, record.first_day
    if lock.start and lock.days:
        end = record.calendar.day_0 + lock.days
        return range(min(first, end - 1), end)
    last = worn[-1].day if worn else today - 1
    return range(max(last + 1 - _DAYS_WITHOUT_DATES, min(first, last)), last + 1)


def _report(record: Record, entry: Entry) -> ListedReport:
    lock, report = record.running, entry.report
    last = (entry.made if report.is_update else record.end_of(entry)) - 1
    name, days = lock.measure_of(report.measure), f"up to {in_words(last)}"
    if name in lock.every_days and report.digest == lock.digests[name]:  # A revision may have changed the periods.
        days = span(record.calendar.days(name, report.period).start, last)
    return ListedReport(
        quoted(report.measure), days, format_epsilon(entry.cost), _STATES[entry.state], report.model_dump_json()
    )
