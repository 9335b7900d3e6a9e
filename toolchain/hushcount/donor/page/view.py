"""All that the page shows a donor who has joined."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hushcount.core.calendar import in_words, runs, span
from hushcount.core.columns import column
from hushcount.core.kinds.kind import Daily
from hushcount.core.lock import INDEX_SUFFIX, SUMMED_DAYS, Lock
from hushcount.core.member import steps
from hushcount.core.member.computer import Computer
from hushcount.core.member.due import Closing, Due, sent_without_data
from hushcount.core.member.outbox import open_slots
from hushcount.core.member.overview import Day, Overview, overview
from hushcount.core.member.record import Entry, State
from hushcount.core.member.session import preview
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.quoting import quoted
from hushcount.core.readings import Readings, WornDay, fixed_columns, valid_days
from hushcount.core.statement import statement
from hushcount.core.units import MILLI, day_number
from hushcount.donor.page.charts import Chart, chart, number

_DAYS_WITHOUT_DATES = 90  # are shown, if the study has no start
_TITLES = {
    "steps": "Steps",
    "sleep_min": "Sleep, in minutes",
    "weight_kg": "Weight, in kg",
    "heart_rate": "Heart rate",
    "resting_hr": "Resting heart rate",
}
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
    name: str
    statement: list[str]
    is_member: bool
    overview: Overview
    days: list[Chart]
    results: list[Chart]
    due: list[Due]  # the reports that sending would make
    too_late: list[Due]  # those that could not count
    has_to_send: bool  # today
    sent_nothing: list[str]  # the measures of which all that was sent says "no data"
    can_correct: bool  # some report that was sent
    reports: list[ListedReport]
    next_date: str | None
    last_date: str | None  # for that period, with a helper


def look(computer: Computer, fresh: Readings | None) -> View:
    """With `fresh` readings as if they had been fed."""
    record, today = computer.record, computer.today
    settings, lock, readings = record.settings, record.running, record.readings | (fresh or {})
    worn = record.worn_days(readings)
    seen = overview(record, preview(computer, worn, 0) if fresh else ())
    days = _days_shown(lock, worn, record.first_day, today)
    own_days = [_own_days(lock, name, rule, worn, days, today) for name, rule in _rules(lock).items()]
    results = {name: [day for day in seen.days if day.measure == name] for name in lock.measures}
    due = [] if settings.left else steps.due(computer, fresh)
    next_end = Closing.on(record.calendar, today, grace=0).open
    return View(
        name=lock.name,
        statement=statement(record.agreed),
        is_member=not settings.left,
        overview=seen,
        days=own_days,
        results=[_results(lock, name, found, days) for name, found in results.items() if found],
        due=[each for each in due if each.counts],
        too_late=[each for each in due if not each.counts],
        has_to_send=steps.can_send_today(record),
        sent_nothing=[] if settings.left else [quoted(name) for name in sent_without_data(record, readings)],
        can_correct=not settings.left and any(entry.posted for entry in open_slots(record)),
        reports=[_report(lock, entry) for entry in record.outbox()],
        next_date=in_words(next_end) if next_end else None,
        last_date=in_words(next_end + SUMMED_DAYS - 1) if next_end and lock.shared else None,
    )


def _days_shown(lock: Lock, worn: list[WornDay], first: int, today: int) -> range:
    if lock.end:
        return range(min(first, day_number(lock.end) - 1), day_number(lock.end))
    last = worn[-1].day if worn else today - 1
    return range(max(last + 1 - _DAYS_WITHOUT_DATES, min(first, last)), last + 1)


def _rules(lock: Lock) -> dict[str, Daily]:
    """For each column of numbers that the donor's export supplies, which days count."""
    measures = [measure for measure in lock.measures.values() if not measure.reads_text]
    rules = {name: Daily.of(column(name).plausible, column(name).combine) for m in measures for name in m.columns}
    rules |= {measure.columns[0]: measure.traits.daily for measure in measures}
    return {name: rule for name, rule in rules.items() if name not in fixed_columns(lock)}


def _own_days(lock: Lock, name: str, rule: Daily, worn: list[WornDay], days: range, today: int) -> Chart:
    found, over = valid_days(lock, worn, name, rule), range(days.start, min(days.stop, today))
    values = {day: v / MILLI for day, v in found.values.items() if day in over}
    gaps = [day for day in over if day not in values]
    summary = f"Received {len(values):,} of the {len(over):,} days so far." if over else "No day of the study is over."
    if values and gaps:
        summary += f" Missing, and shaded in the plot: {runs(gaps)}."
    texts = {day: number(values[day]) if day in values else "missing" for day in over}
    return chart(_TITLES.get(name, name), summary, days, values, texts, bars=rule.combine == "sum", gaps=gaps)


def _results(lock: Lock, name: str, found: list[Day], days: range) -> Chart:
    unit = 1 if lock.measures[name].traits.value == "rank" else MILLI
    values = {day_number(day.date): day.value / unit for day in found if day.value is not None}
    alerts = [day_number(day.date) for day in found if day.alert]
    summary = f"On {in_words(found[-1].date)}: {found[-1].text}."
    if alerts:
        summary += f" Alerts, in red: {runs(alerts)}."
    subject = re.sub("^.", lambda first: first[0].upper(), lock.measures[name].traits.subject)
    texts = {day_number(day.date): day.text for day in found}
    return chart(f"{subject} ({name})", summary, days, values, texts, bars=True, alerts=set(alerts))


def _report(lock: Lock, entry: Entry) -> ListedReport:
    report, days = entry.report, f"up to {in_words(entry.ends - 1)}"
    name = report.measure if report.measure in lock.measures else report.measure.removesuffix(INDEX_SUFFIX)
    if name in lock.every_days and report.digest == lock.digests[name]:  # A revision may have changed the periods.
        days = span(lock.calendar.days(name, report.period).start, entry.ends - 1)
    cost = format_epsilon(0 if entry.state == "late" and not entry.posted else entry.charge)
    return ListedReport(report.measure, days, cost, _STATES[entry.state], report.model_dump_json())
