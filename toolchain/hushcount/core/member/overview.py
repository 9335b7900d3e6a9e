"""What the wearer is shown: their ranks and alerts, what is left of the budget, and what waits to be sent."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from hushcount.core.calendar import date_of
from hushcount.core.device import Budget, Outcome
from hushcount.core.member.enrolment import arm_day
from hushcount.core.member.record import Record
from hushcount.core.privacy.mechanisms import MICRO, format_epsilon


@dataclass(frozen=True)
class Day:
    measure: str
    date: dt.date
    value: int | None  # a decile, or an anomaly score in thousandths
    alert: bool
    text: str


@dataclass(frozen=True)
class Overview:
    study: str
    days: list[Day]
    epsilon_spent: float
    epsilon_total: float
    epsilon_left: float
    sent: int  # and counted, as far as the study says
    waiting: int
    uncounted: int  # late, repeated, dropped or doubtful
    group: str | None
    instructions: str | None  # the study's own words for that group
    day_0: dt.date | None
    visits: list[dt.date]  # the days still to come on which the arm is told or a report falls due


def overview(record: Record, previewed: Sequence[tuple[str, Outcome]] = ()) -> Overview:
    """`previewed` takes the place of what is stored for the same days."""
    lock = record.running
    entries = record.outbox(erased=True)
    unspent = sum(entry.charge - entry.cost for entry in entries)
    spent = float(format_epsilon((record.mirror or Budget()).spent + record.spent_early - unspent))
    total = lock.epsilon_total_millionths / MICRO
    days = [
        Day(
            name,
            date_of(seen.day),
            None if seen.reason else seen.value,
            seen.alert,
            text(seen.value, seen.reason, seen.alert),
        )
        for name, measure in lock.measures.items()
        if (text := measure.traits.outcome_text)
        for seen in _by_day([*record.outcomes(name), *(outcome for of, outcome in previewed if of == name)])
    ]
    sent, waiting = sum(entry.is_counted for entry in entries), sum(entry.is_waiting for entry in entries)
    uncounted = sum(entry.state != "erased" for entry in entries) - sent - waiting
    budget, group = (spent, total, round(max(total - spent, 0), 6)), record.settings.group
    day_0 = date_of(record.calendar.day_0) if lock.start else None
    visits = [date_of(day) for day in visit_days(record) if day > record.settings.last_day and not record.settings.left]
    return Overview(
        lock.name, days, *budget, sent, waiting, uncounted, group, lock.instructions.get(group or ""), day_0, visits
    )


def report_days(record: Record) -> set[int]:
    """On which a report or an update of this donor's falls due."""
    lock, phase = record.running, record.settings.turns_phase
    return {
        day
        for name in lock.every_days
        for period in lock.periods(name)
        if name not in lock.turns or lock.turns[name].taken(phase, range(period, period + 1))
        for day in record.calendar.report_days(name, period)
    }


def visit_days(record: Record) -> list[int]:
    lock = record.running
    asked = {record.calendar.day_0 + day for each in lock.questionnaires.values() for day in each.days}
    told = {arm_day(lock, record.settings)} if lock.randomisation and lock.baseline_days else set()
    return sorted(report_days(record) | asked | told)


def _by_day(outcomes: list[Outcome]) -> list[Outcome]:
    """The last of each day."""
    return sorted({outcome.day: outcome for outcome in outcomes}.values(), key=lambda outcome: outcome.day)
