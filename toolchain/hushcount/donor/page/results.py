"""What is only for the wearer: their own days, ranks and alerts, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from hushcount.core.calendar import day_number, in_words, runs
from hushcount.core.columns import MILLI, column
from hushcount.core.kinds.departure import departures
from hushcount.core.kinds.kind import Daily
from hushcount.core.kinds.ranking import SEX_CODES, Ranking, rankings
from hushcount.core.lock import Lock
from hushcount.core.member.overview import Day
from hushcount.core.quoting import column_in_words
from hushcount.core.readings import WornDay, valid_days, worn_columns
from hushcount.donor.page.charts import DayChart, chart, number

_RECENT_DAYS = 7  # An alert of these stands at the top.
_USUAL_DAYS = 28


@dataclass(frozen=True)
class Results:
    days: list[DayChart]  # of each column
    charts: list[DayChart]  # of each rank or alert
    alerts: list[str]  # the recent ones


def results(lock: Lock, worn: list[WornDay], outcomes: list[Day], shown: range, today: int) -> Results:
    values = {
        name: {day: value / MILLI for day, value in valid_days(lock, worn, name, rule).values.items()}
        for name, rule in _rules(lock).items()
    }
    charts, alerts = [], []
    for name in lock.measures:
        found = {day_number(each.date): each for each in outcomes if each.measure == name}
        if found and (ranking := rankings(lock.measures).get(name)):
            charts.append(_ranks(lock, name, ranking, found, shown, worn[-1].wearer if worn else (0, 0)))
        elif found:
            charts.append(_scores(lock, name, found, shown))
            recent = [day for day in found if found[day].alert and day >= today - _RECENT_DAYS]
            alerts += [" ".join(_alert(lock, name, day, values)) for day in recent[-1:]]
    return Results([_own_days(name, own, shown, today) for name, own in values.items()], charts, alerts)


def _rules(lock: Lock) -> dict[str, Daily]:
    """For each column of numbers that the donor's export supplies, which days count."""
    measures = [measure for measure in lock.measures.values() if not measure.reads_text]
    rules = {name: Daily.of(column(name).plausible, column(name).combine) for m in measures for name in m.columns}
    rules |= {name: rule for measure in measures for name, rule in measure.reported.items()}
    return {name: rule for name, rule in rules.items() if name in worn_columns(lock)}


def _own_days(name: str, values: dict[int, float], shown: range, today: int) -> DayChart:
    over = range(shown.start, min(shown.stop, today))
    values = {day: value for day, value in values.items() if day in over}
    gaps = [day for day in over if day not in values]
    summary = f"You have {len(values):,} of the {len(over):,} days so far." if over else "No day of the study is over."
    if values and gaps:
        summary += f" Missing: {runs(gaps)}."
    texts = {day: number(values[day]) if day in values else "missing" for day in over}
    title = f"Your {column_in_words(name)}"
    return chart(title, summary, shown, values, texts, bars=column(name).combine == "sum", gaps=gaps)


def _ranks(
    lock: Lock, name: str, ranking: Ranking, found: dict[int, Day], shown: range, wearer: tuple[int, int]
) -> DayChart:
    values = {day: each.value for day, each in found.items() if each.value is not None}
    subject = column_in_words(lock.measures[name].columns[0])
    title = f"How much your {subject} varied" if ranking.aggregate == "variability" else f"Your {subject}"
    own = (
        each
        for each in ranking.scenarios
        if not each.sex or (SEX_CODES[each.sex] == wearer[0] and wearer[1] in each.ages)
    )
    peers = next(own, None)
    if not ranking.scenarios:
        summary = "There is no rank yet, since the study has still to learn them from its donors."
    elif peers is None:
        summary = "There is no rank, since you have not given your sex and age, or the study has no peers for them."
    elif not values:
        summary = "There is no rank yet, since it takes seven days of readings in a row."
    else:
        who = "everyone"
        if peers.sex:
            ages = f"{peers.age_min} or over" if peers.age_max is None else f"{peers.age_min} to {peers.age_max}"
            who = f"{'women' if peers.sex == 'F' else 'men'} aged {ages}"
        summary = (
            f"In the week to {in_words(max(values))} you ranked {values[max(values)]} of {ranking.bins}, where 1 is "
            f"the lowest and {ranking.bins} the highest. You are compared with {who} in the study's data."
        )
    texts = {day: f"{values[day]} of {ranking.bins}" if day in values else "no rank" for day in found}
    return chart(f"{title}, among your peers", summary, shown, values, texts, bars=True, top=ranking.bins)


def _scores(lock: Lock, name: str, found: dict[int, Day], shown: range) -> DayChart:
    values = {day: each.value / MILLI for day, each in found.items() if each.value is not None}
    alerts = [day for day in found if found[day].alert]
    summary, top = "The higher a day's score, the more unusual it was. A usual day scores about 1.", 0.0
    if departure := departures(lock.measures).get(name):
        top = departure.threshold / MILLI
        summary = f"A day like your own normal scores about 0, and one over {number(top)} is an alert."
    summary += f" Alerts, in red: {runs(alerts)}." if alerts else " You have had no alert."
    title = f"Unusual days in your {' and '.join(map(column_in_words, lock.measures[name].columns))}"
    texts = {day: each.text for day, each in found.items()}
    return chart(title, summary, shown, values, texts, bars=True, alerts=set(alerts), top=top)


def _alert(lock: Lock, name: str, day: int, values: dict[str, dict[int, float]]) -> Iterator[str]:
    yield f"{in_words(day)} was an unusual day for you."
    for each in lock.measures[name].columns:
        own = values.get(each, {})
        if day in own and (before := [own[earlier] for earlier in range(day - _USUAL_DAYS, day) if earlier in own]):
            yield f"Your {column_in_words(each)}: {number(own[day])}, against your usual {number(median(before))}."
    yield "This is no diagnosis. If you feel unwell, ask a doctor."
