"""All that the page shows a donor who has joined."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hushcount.core.calendar import day_number, in_words, runs, span
from hushcount.core.columns import MILLI, column
from hushcount.core.kinds.kind import Daily
from hushcount.core.lock import SUMMED_DAYS, Lock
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

_DAYS_WITHOUT_DATES = 90  # are shown, if the study has no start
_SHORTEST = 3  # so that the lowest value can be told from none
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
    days: list[DayChart]
    results: list[DayChart]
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


def _own_days(lock: Lock, name: str, rule: Daily, worn: list[WornDay], days: range, today: int) -> DayChart:
    found, over = valid_days(lock, worn, name, rule), range(days.start, min(days.stop, today))
    values = {day: v / MILLI for day, v in found.values.items() if day in over}
    gaps = [day for day in over if day not in values]
    summary = f"Received {len(values):,} of the {len(over):,} days so far." if over else "No day of the study is over."
    if values and gaps:
        summary += f" Missing, and shaded in the plot: {runs(gaps)}."
    texts = {day: number(values[day]) if day in values else "missing" for day in over}
    return chart(_TITLES.get(name, name), summary, days, values, texts, bars=rule.combine == "sum", gaps=gaps)


def _results(lock: Lock, name: str, found: list[Day], days: range) -> DayChart:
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
    name = lock.measure_of(report.measure)
    if name in lock.every_days and report.digest == lock.digests[name]:  # A revision may have changed the periods.
        days = span(lock.calendar.days(name, report.period).start, entry.ends - 1)
    return ListedReport(
        report.measure, days, format_epsilon(entry.cost), _STATES[entry.state], report.model_dump_json()
    )


@dataclass(frozen=True)
class DayChart:
    """A value for each day, as SVG paths on a grid that is one unit wide for each day and 100 high."""

    title: str
    summary: str
    days: range
    low: str
    high: str
    marks: str
    alerts: str
    gaps: str
    rows: list[tuple[str, str]]  # the same in words

    @property
    def ends(self) -> tuple[str, str]:
        return in_words(self.days[0]), in_words(self.days[-1])


def chart(
    title: str,
    summary: str,
    days: range,
    values: Mapping[int, float],
    texts: Mapping[int, str],
    *,
    bars: bool,
    alerts: Collection[int] = (),
    gaps: Collection[int] = (),
) -> DayChart:
    """Bars stand on zero. Otherwise each day is a dash, between the lowest value and the highest."""
    values = {day: value for day, value in values.items() if day in days}
    low, high = min([*values.values(), *[0] * bars], default=0), max(values.values(), default=0)

    def mark(day: int) -> str:
        height = _SHORTEST + (100 - _SHORTEST) * ((values[day] - low) / (high - low) if high > low else 0.5)
        return f"M{day - days[0]}.1 {100 - height:.1f}h.8v{height if bars else _SHORTEST:.1f}h-.8z"

    return DayChart(
        title,
        summary,
        days,
        number(low),
        number(high),
        marks="".join(mark(day) for day in values if day not in alerts),
        alerts="".join(mark(day) for day in values if day in alerts),
        gaps="".join(f"M{day - days[0]} 0h1v100h-1z" for day in gaps if day in days),
        rows=[(in_words(day), text) for day, text in sorted(texts.items())],
    )


def number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")
