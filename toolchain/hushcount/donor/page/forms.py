"""What the donor is asked, and what their answers come to. The study's text names no field."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.columns import MILLI
from hushcount.core.lock import Lock
from hushcount.core.member.joining import Offer
from hushcount.core.member.record import Wearer
from hushcount.core.questionnaire import Item, Questionnaire, ScoredChoice
from hushcount.core.quoting import quoted
from hushcount.donor.own_files import Reading
from hushcount.donor.tables.layout import Layout


class Option(NamedTuple):
    value: str
    text: str
    message: str | None = None  # the study's, to whoever chooses it


@dataclass(frozen=True)
class Question:
    """One of `options`, or else a number within `ends`, or else any text."""

    field: str
    text: str
    options: Sequence[Option] = ()
    ends: tuple[float, float] | None = None
    is_whole: bool = False
    is_required: bool = False
    hint: str = ""

    def answer(self, answers: Mapping[str, str]) -> str | None:
        if not (given := answers.get(self.field, "").strip()):
            if self.is_required:
                raise HushcountError(f"{self.text} Choose one answer")
            return None
        if self.options and given not in (option.value for option in self.options):
            raise HushcountError(f"{self.text} Choose one answer")
        if self.ends:
            low, high = self.ends
            digits = given.removeprefix("-").replace(".", "", not self.is_whole)
            if not digits.isdecimal() or not low <= float(given) <= high:
                raise HushcountError(f"{self.text} Give a {'whole ' * self.is_whole}number from {low:g} to {high:g}")
        return given


SKIP = Option("", "I would rather not say")
_SEX = Question("sex", "What is your sex?", [Option("F", "Female"), Option("M", "Male"), SKIP])
_AGE = Question("age", "How old are you, in years?", ends=(0, C.HC_OLDEST_AGE), is_whole=True)


def about_peers(lock: Lock, wearer: Wearer) -> list[Question]:
    """Those of sex and age that the study needs, and that have not been given."""
    needed = set()
    for measure in (each for each in lock.measures.values() if each.peer):
        needed |= {"sex", "age"} if measure.release and measure.release.bands else set(measure.traits.of_wearer)
    return [each for each in (_SEX, _AGE) if each.field in needed and getattr(wearer, each.field) is None]


def items_of(asked: Questionnaire, prefix: str = "item", is_required: bool = True) -> list[Question]:
    def options(item: Item) -> list[Option]:
        return [Option(str(at), quoted(each.text), each.message) for at, each in enumerate(asked.choices_of(item))]

    return [
        Question(
            f"{prefix}{at}", quoted(item.text), options(item) + [SKIP] * (not is_required), is_required=is_required
        )
        for at, item in enumerate(asked.items)
    ]


def chosen(asked: Questionnaire, questions: list[Question], answers: Mapping[str, str]) -> list[ScoredChoice]:
    """For each item that was answered."""
    given = zip(asked.items, (question.answer(answers) for question in questions), strict=True)
    return [asked.choices_of(item)[int(answer)] for item, answer in given if answer]


def with_peers(wearer: Wearer, answers: Mapping[str, str]) -> Wearer:
    age = _AGE.answer(answers)
    return Wearer.given(_SEX.answer(answers) or wearer.sex, wearer.age if age is None else int(age), wearer.fixed)


def on_joining(offer: Offer) -> list[Question]:
    return [*_group(offer), *about_peers(offer.lock, offer.settings.wearer), *chain(*_fixed(offer).values())]


def about_the_donor(offer: Offer, answers: Mapping[str, str]) -> dict[str, object]:
    """As changes to `Settings`."""
    group = None  # Any that the study has assigned, or that was chosen before, stays.
    for question in _group(offer):
        group = offer.lock.groups[int(question.answer(answers) or 0)]
    fixed: dict[str, str] = {}
    for column, questions in _fixed(offer).items():
        if asked := offer.lock.questionnaires.get(column):
            scores = [choice.score for choice in chosen(asked, questions, answers)]
            fixed |= {column: f"{asked.scored(scores):.3f}"} if len(scores) == len(questions) else {}
        elif given := questions[0].answer(answers):
            fixed[column] = given
    kept = {column: value for column, value in offer.settings.wearer.fixed.items() if column in offer.lock.columns}
    return {"group": group, "wearer": with_peers(Wearer(fixed=kept | fixed if fixed else {}), answers)}


def _group(offer: Offer) -> Iterator[Question]:
    if offer.lock.groups and not offer.settings.group and not offer.lock.randomisation:
        options = [Option(str(number), quoted(group)) for number, group in enumerate(offer.lock.groups)]
        yield Question("group", "Which group are you in?", options, is_required=True, hint="The study sees this.")


def _fixed(offer: Offer) -> dict[str, list[Question]]:
    """By column, for the values that are asked once and have not been given."""
    found = {}
    for number, (name, release) in enumerate(offer.lock.releases.items()):
        column, field = offer.lock.measures[name].columns[0], f"fixed{number}"
        if not release.memoised or column in offer.settings.wearer.fixed:
            continue
        text = f"What is your answer for {quoted(column)}?"
        ends = (release.scale.low / MILLI, release.scale.high / MILLI) if release.scale else None
        if asked := offer.lock.questionnaires.get(column):
            found[column] = items_of(asked, f"{field}-", is_required=False)
            found[column][0] = replace(found[column][0], hint=quoted(asked.introduction) if asked.introduction else "")
        elif ends == (0, 1):
            found[column] = [Question(field, text, [Option("1", "Yes"), Option("0", "No"), SKIP])]
        else:
            found[column] = [Question(field, text, ends=ends, hint="You can leave this empty.")]
    return found


# By the setting that a file leaves in doubt.
ABOUT_A_FILE = {
    question.field: question
    for question in (
        Question(
            "weight_unit",
            "In which unit does your app show your weight?",
            [Option("kg", "Kilograms"), Option("lb", "Pounds"), Option("st", "Stones")],
            is_required=True,
        ),
        Question(
            "date_order",
            "How does your file write the last day of 2027?",
            [Option("dmy", "31/12/2027"), Option("mdy", "12/31/2027"), Option("ymd", "2027/12/31")],
            is_required=True,
        ),
        Question(
            "decimal",
            "How does your file write seventy-two and a half?",
            [Option(".", "72.5"), Option(",", "72,5")],
            is_required=True,
        ),
        Question("time_zone", "Which time zone do you live in?", is_required=True, hint="Such as Europe/Berlin."),
    )
}


def how_to_read(answers: Mapping[str, str]) -> Reading:
    try:
        layout = Layout.model_validate({key: answers.get(key) for key in ("date_order", "decimal", "time_zone")})
    except ValidationError as error:
        raise HushcountError(error.errors()[0]["msg"].removeprefix("Value error, "), setting="time_zone") from None
    return Reading(layout, weight_unit=answers.get("weight_unit"))
