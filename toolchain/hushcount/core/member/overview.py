"""What the wearer is shown: their ranks and alerts, what is left of the budget, and what waits to be sent."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from hushcount.core.calendar import date_of
from hushcount.core.device import Budget, Outcome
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


def overview(record: Record, previewed: Sequence[tuple[str, Outcome]] = ()) -> Overview:
    """`previewed` takes the place of what is stored for the same days."""
    lock = record.running
    entries = record.outbox(erased=True)
    unspent = sum(entry.charge - entry.cost for entry in entries)
    spent = float(format_epsilon((record.mirror or Budget()).spent - unspent))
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
    return Overview(lock.name, days, spent, total, round(max(total - spent, 0), 6), sent, waiting, uncounted)


def _by_day(outcomes: list[Outcome]) -> list[Outcome]:
    """The last of each day."""
    return sorted({outcome.day: outcome for outcome in outcomes}.values(), key=lambda outcome: outcome.day)
