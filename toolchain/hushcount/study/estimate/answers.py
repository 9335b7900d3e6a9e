"""A study's findings in sentences, for the terminal and the page alike."""

from collections.abc import Sequence

from hushcount.study.estimate.alarms import Look
from hushcount.study.estimate.analysis import Analysis, Comparison
from hushcount.study.estimate.ratio import Interval
from hushcount.study.estimate.results import Estimand
from hushcount.study.estimate.text import compared, during, figure_cells, figure_format, latest_of, p_text
from hushcount.study.flow import is_trial

_MAX_SENTENCES, _MAX_ALARMS = 3, 6


def answers(results: Analysis) -> list[str]:
    return [f"{label}: {each}" for label in results.estimands for each in about_outcome(results, label)]


def about_outcome(results: Analysis, label: str) -> list[str]:
    """Of a trial as a whole, and otherwise of the latest period that has figures. The tables have the rest."""
    about, watch = _about(results, label), _alarms(results, label)
    is_alarmed = any(alarm.measure == label for alarm in results.alarms)
    return watch + about if is_alarmed and not is_trial(results.lock) else about + watch


def _alarms(results: Analysis, label: str) -> list[str]:
    looks = [look for periods in results.looks.get(label, ()) for look in periods if look.excess]
    rate = f"The chance of any false alarm in the whole study is at most {100 * results.false_alarms:g}%."
    raised = sorted((look for look in looks if look.alarm), key=lambda look: look.start)
    if not raised:
        return [f"no alarm. {rate}"] if looks and not is_trial(results.lock) else []
    listed = [_alarm(look, results.estimands[label]) for look in raised]
    if len(listed) > _MAX_ALARMS:  # The first show the onset, and the last how things stand.
        listed[_MAX_ALARMS // 2 : -_MAX_ALARMS // 2] = [f"{len(listed) - _MAX_ALARMS:,} more"]
    opening = "these periods are far from the baseline" if is_trial(results.lock) else "ALARM, against what is usual"
    return [f"{opening}: {'; '.join(listed)}. {rate}"]


def _alarm(look: Look, estimand: Estimand) -> str:
    assert look.excess is not None
    form = figure_format(look.excess, estimand.is_share)
    levels = f" ({look.value:{form}} against {look.usual:{form}})" * (not estimand.is_change)
    return f"{look.group or 'everyone'} from {look.start}, {look.excess.value:+{form}}{levels}"


def _figure(estimand: Estimand, interval: Interval | None, signed: bool = True, p: float | None = None) -> str:
    value, ends = figure_cells(interval, estimand.is_share, signed)
    tested = "" if p is None else f"; p {'= ' * (p >= 0.001)}{p_text(p)}"
    return f"{value}{f' {estimand.unit}' * bool(estimand.unit)} (95% interval {ends}{tested})"


def _finding(each: Comparison) -> str:
    """Its verdict allows for all the other comparisons that were made."""
    allowing = ", given how many were compared" * _excludes_zero(each.interval)
    verdict = "is beyond chance" if _excludes_zero(each.simultaneous) else f"could be chance{allowing}"
    return f"{_figure(each.estimate.estimand, each.interval, p=each.p)}, which {verdict}"


def _between_groups(when: str, differences: Sequence[Comparison]) -> list[str]:
    if len(differences) <= _MAX_SENTENCES:
        return [f"{when}, {compared(each)} is {_finding(each)}." for each in differences]
    clear = [str(each.group) for each in differences if _excludes_zero(each.simultaneous)]
    named = f": {', '.join(clear[:10])}{' and more' * (len(clear) > 10)}" if clear else ""
    return [
        f"{when}, {len(clear)} of {len(differences)} groups differ from {differences[0].against} beyond chance{named}."
    ]


def _about(results: Analysis, label: str) -> list[str]:
    estimand, periods = results.estimands[label], results.by_measure[label]
    answered = [estimate for estimate in periods if estimate.mean]
    if not answered:
        return ["there are too few donors for a figure."] if estimand.has_mean else []
    last, when = answered[-1], during(answered[-1])

    def latest(comparisons: Sequence[Comparison]) -> list[Comparison]:
        """A change that the settling of wearers' normals can explain is no finding."""
        found = (each for each in latest_of(comparisons, last) if each.interval)
        return [c for c in found if not c.settling or (c.simultaneous and c.simultaneous.low > c.settling)]

    if is_trial(results.lock):
        own = [each for each in results.contrasts if each.label == label and each.interval]
        whole = when if len(periods) == 1 else f"over {estimand.when(periods[0].period, last.period)}"
        sentences = _between_groups(whole, [each for each in own if each.against == results.lock.groups[0]])
        sentences = sentences or ["there are too few donors to compare the groups."]
        sentences += [f"{whole}, the contrast {each.term} is {_finding(each)}." for each in own if each.term]
    else:
        sentences = _between_groups(when, latest(results.differences))
        if len(double := latest(results.differences_of_changes)) <= _MAX_SENTENCES:
            sentences += [
                f"the change since {d.since} in {d.group} less that in {d.against} is {_finding(d)}." for d in double
            ]
    sentences += [
        f"{when}, donors with {results.lock.measures[estimand.name].columns[-1]} {d.group} less those {d.against} is "
        f"{_figure(estimand, d.interval)}. That is not adjusted for anything, so age or sex, say, may explain it."
        for d in latest(results.associations)
    ]
    for each in latest(results.coefficients):
        step = "men less women" if each.term == "sex" else f"the change for one more of {each.term}"
        held = ", with the other covariates held" * (len(estimand.covariates) > 1)
        sentences.append(f"{when}{held}, {step} is {_figure(estimand, each.interval, p=each.p)}.")
    if is_trial(results.lock):
        return sentences
    overall = (
        f"{estimand.quantity} is {_figure(estimand, last.mean, estimand.is_change)} for all donors who sent data {when}"
    )
    for change in latest(results.changes)[:1]:
        if change.group is None:
            overall += f". Since {periods[0].when} that is {_finding(change)}"
    to = {"": results.weighted, "'s sex and age": [each for each in results.standardised if each.group is None]}
    weighted = [
        f"weighted to the population{words}, it is {_figure(estimand, each.interval, estimand.is_change)}."
        for words, own in to.items()
        for each in latest(own)
    ]
    return [
        *sentences,
        f"the {'weighted ' * bool(estimand.covariates)}{'mean ' * (not estimand.is_share)}{overall}.",
        *weighted,
    ]


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and not interval.low <= 0 <= interval.high
