"""The privacy statement, in plain language, worked out from a lock's integers alone.

Donors and ethics boards read the same paragraphs. Every text of the study's goes through `quoted`, and our own words
have no quotation marks.
"""

import datetime as dt
import math
from collections.abc import Collection, Iterator
from fractions import Fraction

from hushcount.core.calendar import date_of
from hushcount.core.columns import BUILT_IN, MAX_MILLI, MILLI, column
from hushcount.core.kinds.kind import Daily, Locked
from hushcount.core.kinds.sums import LockedSums, summed
from hushcount.core.lock import SUMMED_DAYS, Lock
from hushcount.core.privacy.mechanisms import MICRO, format_epsilon
from hushcount.core.quoting import column_in_words, listed, quoted

ABOUT = ("purpose", "contact", "retention")
_MAX_LISTED_GROUPS = 12
_TELLING_EPSILON = 7 * MICRO  # At odds of over 1,000 to 1, one report is as good as its value.


def statement(lock: Lock, is_draft: bool = False) -> list[str]:
    """One paragraph for each point. A draft has no id, since training may change it."""
    return [paragraph for paragraphs in sections(lock, is_draft).values() for paragraph in paragraphs]


def sections(lock: Lock, is_draft: bool = False) -> dict[str, list[str]]:
    """The statement's paragraphs, under headings."""
    found = {
        "The study": _introduction(lock, is_draft),
        "What is measured": [*(" ".join(_describe(lock, name)) for name in lock.measures), *_questionnaires(lock)],
        "Who sees what": _who_sees_what(lock),
        "How much the noise protects": _protection(lock),
        "Sending, changes and leaving": _choices(lock),
    }
    return {heading: own for heading, paragraphs in found.items() if (own := list(paragraphs))}


def epsilon_in_words(micro: int) -> str:
    """Rounded against the study."""
    if micro > 20 * MICRO:
        return "At that limit the noise promises next to nothing."
    odds = math.exp(micro / MICRO)
    sure = math.ceil(1000 * odds / (1 + odds)) / 10
    can = f"can become at most {sure:g}% sure" if sure < 100 else "can become all but certain"
    return f"At that limit, someone who rated a guess about the readings at 50% {can}."


def _introduction(lock: Lock, is_draft: bool) -> Iterator[str]:
    text = f"Study {quoted(lock.name)}, {'a draft' if is_draft else f'id {lock.id[:16]}'}"
    if lock.start and lock.enrol_days:
        last = lock.start + dt.timedelta(lock.most_delay)
        text += (
            f", covers {lock.days} days from your day 0. That is the day on which you first agree, from {lock.start} "
            f"to {last}"
        )
    elif lock.start and lock.end:
        text += f", covers {lock.start} to {lock.end - dt.timedelta(1)}, including days that have already passed"
    yield f"{text}. Words in quotation marks are its own."
    yield from (f"The study gives its {topic} as: {quoted(own)}" for topic in ABOUT if (own := getattr(lock, topic)))
    if lock.randomisation:
        when = f"after your first {lock.baseline_days} days" if lock.baseline_days else "then"
        yield f"Once you agree, the study draws your group by lot, and it tells you {when}."


def _describe(lock: Lock, name: str) -> Iterator[str]:
    # A kind puts its columns' names into its own words, so it is given them as they may be shown.
    measure = lock.measures[name]
    measure = measure.model_copy(update={"columns": tuple(map(column_in_words, measure.columns))})
    yield f"{quoted(name)} is {measure.traits.subject}."
    if name not in lock.every_days:
        yield "It is shown only to you."
    if release := measure.release:
        yield from _limits(measure, lock.measures[name].columns)
        turns, cost = lock.turns[name], _epsilon(release.mechanism.charge)
        count = "at most " * (turns.share < 1) + _counted(turns.most_reports, "report")
        if release.memoised:
            cost = f"Together they cost {cost}, and that again if you rejoin or the study is revised"
        else:
            cost = f"{'It' if turns.most_reports == 1 else 'Each'} costs {cost}"
        yield f"You send {count}, for {_periods(lock, name)}. {cost}."
        if release.update_days:
            yield (
                f"Before it is due, you send an update every {release.update_days} days, at no further cost. Each "
                "replaces the one before, and the last one counts even if you stop or leave."
            )
    if name in lock.indexes:
        yield (
            f"You send an index of one day in {'each of ' * (len(lock.periods(name)) > 1)}{_periods(lock, name)}, "
            "without noise. The index has no privacy guarantee, and is outside any ε stated here. It can give away "
            f"much of that day's curve of {listed(measure.columns)}, and whether the day was unusual, and can help "
            "to recognise you."
        )


def _questionnaires(lock: Lock) -> Iterator[str]:
    for name, asked in lock.questionnaires.items():
        days = [f"your day {day}" if lock.enrol_days else str(date_of(lock.calendar.day_0 + day)) for day in asked.days]
        when = listed(days or ["joining"]) if len(days) < 4 else f"{len(days)} days from {days[0]} to {days[-1]}"
        low, high = asked.ends
        yield (
            f"{quoted(name)} is your score, from {low:g} to {high:g}, on {_counted(len(asked.items), 'question')} that "
            f"you are asked on {when}. Only the score is used, like any other reading. Nobody sees your answers, so "
            "nobody can act on them."
        )


def _limits(measure: Locked, columns: tuple[str, ...]) -> Iterator[str]:
    """A narrow range or rule turns a mean into a question of yes or no, so the donor is told them."""
    traits, release = measure.traits, measure.release
    assert release is not None
    if traits.joined:
        yield f"Your {listed(traits.joined)} tell which minutes count."
    if traits.trained:
        yield f"The study sets the rule that decides it{', for each sex and age' * bool(traits.peer)}."
    if (scale := release.scale) and (traits.value, scale.low, scale.high) != ("flag", 0, MILLI):
        yield f"It is kept between {_number(scale.low)} and {_number(scale.high)}."
    if sums := summed(measure):
        yield from _terms(sums)
    for name, rule in dict.fromkeys(zip(columns, measure.day_rules, strict=False)):
        yield from _day_rule(name, rule)
    if release.min_days > 1:
        yield f"With fewer than {release.min_days} days that count, the report says there is no data."
    if bands := release.bands:
        of = "sex and age" if bands.by == "age" else measure.columns[-1]
        yield f"Your band of {of} ({'; '.join(bands.labels)}) is part of the report, and hidden like the rest."


def _terms(measure: LockedSums) -> Iterator[str]:
    has_baseline = bool(measure.release.baseline_days)
    for name, term in zip(measure.columns, measure.outcomes, strict=False):
        subject = "It" if len(measure.outcomes) == 1 else f"For {name} it"
        kept = f"kept between {_number(term.low)} and {_number(term.high)}"
        if term.slope == MILLI * has_baseline and (has_baseline or not term.usual):
            yield f"{subject} is {kept}."
        else:
            pull = f"{_number(term.slope)} times your baseline plus " * has_baseline
            level = _number(round(term.usual * (1 - term.slope / MILLI)))
            yield f"{subject} is measured from {pull}{level}, and {kept}."
    names = [*measure.columns[len(measure.outcomes) :][: len(measure.covariates)], *measure.of_wearer]
    if names:
        yield f"The report also holds your {listed(names)}, hidden like the rest, and says there is no data without."


def _day_rule(name: str, rule: Daily) -> Iterator[str]:
    usual, name = column(name).combine, column_in_words(name)
    if rule.combine != usual:
        yield f"A day's {name} is the {rule.combine} of its readings."
    ends = [f"at least {_number(rule.low)}"] * (rule.low > -MAX_MILLI)
    ends += [f"at most {_number(rule.high)}"] * (rule.high < MAX_MILLI)
    if len(ends) == 2:
        yield f"Only days with {name} from {_number(rule.low)} to {_number(rule.high)} count."
    elif ends:
        yield f"Only days with {name} of {ends[0]} count."


def _periods(lock: Lock, name: str) -> str:
    periods = lock.periods(name)
    start, last_start = (lock.calendar.start(name, period) for period in (periods[0], periods[-1]))
    first_end, end = (date_of(lock.calendar.end(name, period)) for period in (periods[0], periods[-1]))
    dates = f"{start} to {end - dt.timedelta(1)}"
    if lock.start and lock.enrol_days:
        dates = f"your day {(start - lock.start).days} to day {(end - lock.start).days - 1}"
    if len(periods) == 1:
        return dates
    whole, last = (first_end - start).days, (end - last_start).days
    return f"the periods of {_counted(whole, 'day')} from {dates}" + f" (the last has {last})" * (last != whole)


def _who_sees_what(lock: Lock) -> Iterator[str]:
    if lock.sends_anything:
        yield " ".join(_what_leaves(lock))
        yield _what_else_is_seen(lock)
    else:
        yield (
            "Your readings, your sex and your age are never sent, and no report leaves your device. The study can see "
            "when and from which address you fetch its settings."
        )
    if lock.page:
        yield (
            f"Your link opens a page from {quoted(lock.page)}. Whoever serves that page could change it to read all "
            "that you give it. So use it only if you trust them, and know that they run no server of the study's. "
            "The installed program does not rely on them."
        )
    if lock.helper and not lock.shared:
        yield f"The study names a helper at {quoted(lock.helper)}, which is sent nothing."
    elif lock.helper:
        yield (
            f"{_for(lock, lock.shared, 'each report')} is split in two: one part for the study, and one for a helper "
            f"at {quoted(lock.helper)}. Neither part shows anything by itself. Each server adds noise to the totals. "
            "The study can ask for the total of any number of donors, even you alone, and gets it with that noise. "
            "The helper sees when and from which address you connect, and each report's period"
            f"{' and group' * bool(lock.groups)}. It destroys its key after the last period is summed."
        )


def _what_else_is_seen(lock: Lock) -> str:
    seen = (
        "The study sees which reports are yours, when you join and leave, whether and when you send, and from which "
        "address."
    )
    if lock.releases:
        seen += " A report with no readings says there is no data, which is hidden like any value."
    if lock.indexes:
        seen += " The index shows when you had no readings."
    if lock.groups:
        more = len(lock.groups) - _MAX_LISTED_GROUPS
        groups = listed([*map(quoted, lock.groups[:_MAX_LISTED_GROUPS]), *[f"{more} more"] * (more > 0)], "or")
        seen += f" Your group ({groups}) is sent as it is, with no noise, and shows all that its name says about you."
    return seen


def _what_leaves(lock: Lock) -> Iterator[str]:
    """A study names its own columns and groups, so only a built-in column is known to say nothing of sex or age."""
    sent = [lock.measures[name] for name in lock.every_days]
    columns = dict.fromkeys(name for measure in sent for name in measure.columns)
    text = f"What is sent is worked out from your {listed(map(column_in_words, columns))}"
    if any(measure.peer for measure in sent):
        text += ", and from your sex and age"
    elif not lock.groups and set(columns) <= set(BUILT_IN):
        text += ", and not from your sex or age"
    yield f"{text}."
    if own := [name for name in lock.releases if name not in lock.shared]:
        text = f"{_for(lock, own, 'your device')} adds random noise to each report"
        if any(lock.releases[name].mechanism.charge > _TELLING_EPSILON for name in own):
            text += ", but so little that one may give its value away"
        elif not lock.shared and not lock.indexes:
            text += ", and your readings themselves are never sent"
        yield f"{text}."
    if lock.indexes:
        yield "An index leaves with no noise, and much of your readings can be worked out from it."


def _protection(lock: Lock) -> Iterator[str]:
    if not lock.releases:
        return
    total = lock.epsilon_total_millionths
    yield (
        f"Each report costs some privacy, counted as ε. Your link has a budget of {_epsilon(total)} in all, where "
        f"your device stops. {epsilon_in_words(total)}"
        + " That holds for the noisy reports alone, and not once the index is seen with them."
        * bool(lock.indexes)
    )
    if not lock.shared:
        return
    text = (
        "That rests on one of the two servers being honest. hushcount cannot check who runs the helper, so agree only "
        "if you know it to be independent of the study. Working together, they could read"
    )
    bare = _resendable(lock)
    if bare:
        which = f" of {listed(map(quoted, bare))}" * (len(bare) < len(lock.releases))
        text += f" every version of your reports{which}, with no noise."
    if own := [mechanism.on_device.charge for mechanism in lock.shared.values() if mechanism.on_device]:
        total = _total_on_device(lock, bare)
        text += (
            f"{' They could read your other' if bare else ' your'} reports with only the noise that your device adds: "
            f"up to {_epsilon(max(own))} for a split report, and {_epsilon(total)} for all reports over the study. "
            + epsilon_in_words(total)
        )
    yield text


def _total_on_device(lock: Lock, bare: Collection[str]) -> int:
    """The ε of the device's noise alone. A donor who rejoins gets other turns, so this relies only on the budget."""
    budget, each_at_most, dearest = lock.epsilon_total_millionths, 0, Fraction(0)
    for name, release in lock.releases.items():
        if name not in bare:
            charge = release.mechanism.charge
            own = ((release.shared and release.shared.on_device) or release.mechanism).charge
            each_at_most += own * min(len(lock.periods(name)), budget // charge)
            dearest = max(dearest, Fraction(own, charge))
    return min(each_at_most, math.ceil(budget * dearest))


def _resendable(lock: Lock) -> list[str]:
    """The measures whose only noise is the servers'."""
    return [name for name, mechanism in lock.shared.items() if not mechanism.on_device]


def _choices(lock: Lock) -> Iterator[str]:
    if lock.sends_anything:
        yield " ".join(_sending(lock))
    kept = any(measure.traits.trained for name, measure in lock.measures.items() if name not in lock.every_days)
    unasked = ["removes things", "changes the contact", *["changes the models of a measure that sends nothing"] * kept]
    yield (
        "You agree only to these terms"
        + " and this helper, whose operator has accepted them" * bool(lock.shared)
        + f". A revision needs your agreement, unless it only {listed(unasked, 'or')}. You can leave at any time, "
        "which erases your readings here and on the device."
        + " Reports that were sent stay sent."
        * lock.sends_anything
    )


def _sending(lock: Lock) -> Iterator[str]:
    yield "You see which due days your files cover, and then choose whether to send."
    resendable = _resendable(lock)
    if resendable:
        yield (
            f"{_for(lock, resendable, 'you')} may send a period again until it is closed, at no further ε, also from "
            "another computer with the same link. Each server counts one report for it."
        )
    if lock.shared:
        yield (
            f"{_for(lock, lock.shared, 'the study')} closes a period {SUMMED_DAYS} days after its end at the earliest, "
            "and then takes no reports for it."
        )
    if once := [name for name in lock.releases if name not in resendable]:
        yield (
            f"{_for(lock, once, 'each period')} is reported once, and cannot be corrected. Using your link on a "
            "second computer could spend that ε again."
        )


def _for(lock: Lock, names: Collection[str], subject: str) -> str:
    """The start of a sentence that is true of these measures' reports."""
    if len(names) < len(lock.releases):
        return f"For {listed(map(quoted, names))}, {subject}"
    return subject.capitalize()


def _counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"


def _number(milli: int) -> str:
    return f"{milli / MILLI:,.10g}"


def _epsilon(micro: int) -> str:
    return f"ε = {format_epsilon(micro)}"
