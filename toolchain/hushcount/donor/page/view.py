"""All that the page shows a donor who has joined."""

from __future__ import annotations

import datetime as dt
import re
from dataclasses import dataclass

import polars as pl

from hushcount.core.columns import column
from hushcount.core.kinds.kind import Daily
from hushcount.core.lock import INDEX_SUFFIX, SUMMED_DAYS, Lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.quoting import quoted
from hushcount.core.statement import statement
from hushcount.core.units import MILLI, day_number
from hushcount.donor import readings as own
from hushcount.donor import steps
from hushcount.donor.closing import Closing, device_day
from hushcount.donor.dates import in_words, runs, span
from hushcount.donor.due import Due, sent_without_data
from hushcount.donor.folder import DonorFolder, Entry, State
from hushcount.donor.overview import Day, Overview, overview
from hushcount.donor.page.charts import Chart, chart, number
from hushcount.donor.replay import preview
from hushcount.donor.slots import open_slots
from hushcount.study.rows import Rows, column_days, device_rows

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
class Report:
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
    reports: list[Report]
    next_date: str | None
    last_date: str | None  # for that period, with a helper


def look(folder: DonorFolder, fresh: pl.DataFrame | None, rehearsed: dt.date | None) -> View:
    """With `fresh` rows as if they had been fed."""
    settings, today = folder.settings, device_day(rehearsed)
    lock = folder.lock(settings.running)
    table, previewed = own.load(folder.readings, lock), []
    if fresh is not None:
        table = own.merged(table, fresh)
        previewed = preview(folder, lock, table, 0, today)
    seen, days = overview(folder, previewed), _days_shown(lock, table, steps.first_day(folder), today)
    rows = device_rows(lock, table)
    own_days = [_own_days(lock, name, rule, rows, days, today) for name, rule in _rules(lock).items()]
    results = {name: [day for day in seen.days if day.measure == name] for name in lock.measures}
    due = [] if settings.left else steps.due(folder, fresh, rehearsed)
    next_end = Closing.on(lock, today, grace=0).open
    return View(
        name=lock.name,
        statement=statement(folder.lock(settings.agreed)),
        is_member=not settings.left,
        overview=seen,
        days=own_days,
        results=[_results(lock, name, found, days) for name, found in results.items() if found],
        due=[each for each in due if each.counts],
        too_late=[each for each in due if not each.counts],
        has_to_send=steps.can_send_today(folder),
        sent_nothing=[] if settings.left else [quoted(name) for name in sent_without_data(folder, table)],
        can_correct=not settings.left and any(entry.posted for entry in open_slots(folder, lock)),
        reports=[_report(lock, entry) for entry in folder.outbox()],
        next_date=in_words(next_end) if next_end else None,
        last_date=in_words(next_end + SUMMED_DAYS - 1) if next_end and lock.shared else None,
    )


def _days_shown(lock: Lock, table: pl.DataFrame, first: int, today: int) -> range:
    if lock.end:
        return range(min(first, day_number(lock.end) - 1), day_number(lock.end))
    last = table.select(own.DAY.max()).item() or today - 1
    return range(max(last + 1 - _DAYS_WITHOUT_DATES, min(first, last)), last + 1)


def _rules(lock: Lock) -> dict[str, Daily]:
    """For each column of numbers that the donor's export supplies, which days count."""
    measures = [measure for measure in lock.measures.values() if not measure.reads_text]
    rules = {name: Daily.of(column(name).plausible, column(name).combine) for m in measures for name in m.columns}
    rules |= {measure.columns[0]: measure.traits.daily for measure in measures}
    return {name: rule for name, rule in rules.items() if name not in own.fixed_columns(lock)}


def _own_days(lock: Lock, name: str, rule: Daily, rows: Rows, days: range, today: int) -> Chart:
    found, over = column_days(rows, lock.columns.index(name), rule), range(days.start, min(days.stop, today))
    values = {day: v / MILLI for day, v in zip(found.valid.tolist(), found.values.tolist(), strict=True) if day in over}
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


def _report(lock: Lock, entry: Entry) -> Report:
    report, days = entry.report, f"up to {in_words(entry.ends - 1)}"
    name = report.measure if report.measure in lock.measures else report.measure.removesuffix(INDEX_SUFFIX)
    if name in lock.every_days and report.digest == lock.digests[name]:  # A revision may have changed the periods.
        days = span(day_number(lock.calendar.start(name, report.period)), entry.ends - 1)
    cost = format_epsilon(0 if entry.state == "late" and not entry.posted else entry.charge)
    return Report(report.measure, days, cost, _STATES[entry.state], report.model_dump_json())
