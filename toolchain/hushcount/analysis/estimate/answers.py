"""What the study found, in a sentence or two for each measure."""

from __future__ import annotations

from collections.abc import Sequence

from hushcount.analysis.estimate.alarms import Look
from hushcount.analysis.estimate.comparisons import Comparison
from hushcount.analysis.estimate.estimates import Estimates
from hushcount.analysis.estimate.ratio import Interval
from hushcount.analysis.estimate.results import Question
from hushcount.analysis.estimate.tables import figure_cells, figure_format

_MAX_SENTENCES, _MAX_ALARMS = 3, 6


def answers(results: Estimates) -> list[str]:
    """About each measure's latest period that has figures. The tables have the rest."""
    alarmed, sentences = {alarm.measure for alarm in results.alarms}, []
    for name in results.questions:
        about, watch = _about(results, name), _alarms(results, name)
        sentences += [f"{name}: {each}" for each in (watch + about if name in alarmed else about + watch)]
    return sentences


def _alarms(results: Estimates, name: str) -> list[str]:
    looks = [look for periods in results.looks.get(name, ()) for look in periods if look.excess]
    rate = f"The chance of any false alarm in the whole study is at most {100 * results.false_alarms:g}%."
    raised = sorted((look for look in looks if look.alarm), key=lambda look: look.start, reverse=True)
    if not raised:
        return [f"no alarm. {rate}"] if looks else []
    listed = "; ".join(_alarm(look, results.questions[name]) for look in raised[:_MAX_ALARMS])
    more = f"; and {len(raised) - _MAX_ALARMS:,} earlier" * (len(raised) > _MAX_ALARMS)
    return [f"ALARM, against what is usual: {listed}{more}. {rate}"]


def _alarm(look: Look, question: Question) -> str:
    assert look.excess is not None
    form = figure_format(look.excess, question.value == "flag")
    levels = f" ({look.value:{form}} against {look.usual:{form}})" * (not question.is_change)
    return f"{look.group or 'everyone'} from {look.start}, {look.excess.value:+{form}}{levels}"


def _about(results: Estimates, name: str) -> list[str]:
    question, compared = results.questions[name], results.comparisons[name]
    answered = [estimate for estimate in results.by_measure[name] if estimate.mean]
    if not answered:
        return ["there are too few donors for a figure."] if question.has_mean else []
    last = answered[-1]

    def figure(interval: Interval | None, signed: bool = True) -> str:
        assert interval is not None
        return "{} (95% interval {})".format(*figure_cells(interval, question.value == "flag", signed))

    def verdict(comparison: Comparison) -> str:
        """Allowing for all the other comparisons that were made."""
        assert comparison.interval is not None
        if _excludes_zero(comparison.simultaneous):
            return "which is beyond chance"
        allowing = ", given how many were compared" * _excludes_zero(comparison.interval)
        return f"which could be chance{allowing}"

    def latest(comparisons: Sequence[Comparison]) -> list[Comparison]:
        """A change that the settling of wearers' normals can explain is no finding."""
        found = (each for each in comparisons if each.start == last.start and each.interval)
        return [
            each for each in found if not each.settling or (each.simultaneous and each.simultaneous.low > each.settling)
        ]

    is_short = last.days < question.release.every_days
    when = f"in the {f'{last.days}-day ' * is_short}period from {last.start}"
    sentences = []
    if len(differences := latest(compared.differences)) > _MAX_SENTENCES:
        clear = [str(each.group) for each in differences if _excludes_zero(each.simultaneous)]
        named = f": {', '.join(clear[:10])}{' and more' * (len(clear) > 10)}" if clear else ""
        count = f"{len(clear)} of {len(differences)} groups"
        sentences.append(f"{when}, {count} differ from {differences[0].against} beyond chance{named}.")
    else:
        sentences += [f"{when}, {d.group} less {d.against} is {figure(d.interval)}, {verdict(d)}." for d in differences]
    if len(double := latest(compared.differences_of_changes)) <= _MAX_SENTENCES:
        sentences += [
            f"the change since {d.since} in {d.group} less that in {d.against} is {figure(d.interval)}, {verdict(d)}."
            for d in double
        ]
    sentences += [
        f"{when}, donors with {results.lock.measures[name].columns[1]} {d.group} less those {d.against} is "
        f"{figure(d.interval)}, {verdict(d)}."
        for d in latest(compared.associations)
    ]
    overall = f"{question.quantity} is {figure(last.mean, question.is_change)} for all donors who sent data {when}"
    for change in latest(compared.changes)[:1]:
        if change.group is None:
            overall += f". Since {change.since} that is {figure(change.interval)}, {verdict(change)}"
    weighted = [each for each in latest(results.weighted) if each.measure == name]
    as_population = [f"weighted to the population, it is {figure(w.interval, question.is_change)}." for w in weighted]
    return [*sentences, f"the {'mean ' * (question.value != 'flag')}{overall}.", *as_population]


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and not interval.low <= 0 <= interval.high
