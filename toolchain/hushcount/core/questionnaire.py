"""A questionnaire: items whose choices have scores. Its score is a reading of the column that has its name."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hushcount.core.section import MAX_DAYS, Days, Section, Text

MAX_QUESTIONNAIRES, _MAX_ITEMS, _MAX_CHOICES = 16, 100, 30


def _from_text(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


def _numbered(choices: Any) -> Any:
    """A choice with no score has its place in the list, from 0."""
    if not isinstance(choices, list | tuple):
        return choices
    spelt_out = enumerate(map(_from_text, choices))
    return [{"score": place} | each if isinstance(each, dict) else each for place, each in spelt_out]


class ScoredChoice(Section):
    text: Text
    score: float = Field(ge=-10_000, le=10_000, strict=True)
    message: Text | None = None  # for whoever chooses it, such as a helpline


Choices = Annotated[tuple[ScoredChoice, ...], Field(max_length=_MAX_CHOICES), BeforeValidator(_numbered)]


class Item(Section):
    text: Text
    choices: Choices = ()  # in place of the questionnaire's


class Questionnaire(Section):
    title: Text | None = None
    introduction: Text | None = None
    items: tuple[Annotated[Item, BeforeValidator(_from_text)], ...] = Field(min_length=1, max_length=_MAX_ITEMS)
    choices: Choices = ()
    score: Literal["sum", "mean"] = "sum"
    # From the donor's day 0. With none, it is asked on joining, for a `fixed` value.
    days: tuple[Annotated[int, Field(ge=0, lt=MAX_DAYS, strict=True)], ...] = Field((), max_length=MAX_DAYS)
    open_days: Days = 7  # for which each of those can be answered

    def choices_of(self, item: Item) -> tuple[ScoredChoice, ...]:
        return item.choices or self.choices

    def scored(self, scores: Sequence[float]) -> float:
        """From one for each item."""
        return round(sum(scores) / (len(scores) if self.score == "mean" else 1), 3)

    @property
    def ends(self) -> tuple[float, float]:
        scores = [[choice.score for choice in self.choices_of(item)] for item in self.items]
        return self.scored(list(map(min, scores))), self.scored(list(map(max, scores)))

    def open_on(self, day: int) -> int | None:
        """The one of its `days` that can be answered on that day, and for which the score then counts."""
        return max((asked for asked in self.days if asked <= day < asked + self.open_days), default=None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bare := [item.text for item in self.items if len(self.choices_of(item)) < 2]:
            raise ValueError(f"{bare[0]!r:.60} needs two `choices` or more; give them to it, or to the questionnaire")
        if self.ends[1] - self.ends[0] < 0.01:
            raise ValueError("every answer gives the same score; give the choices different ones")
        if any(earlier >= later for earlier, later in pairwise(self.days)):
            raise ValueError("`days` must rise, such as [0, 83]")
        return self
