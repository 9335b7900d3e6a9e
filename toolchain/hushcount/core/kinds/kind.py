"""What a kind of measure supplies once it is locked. It is the Python side of `hc_measure`.

Its keys in a study file are in study/kinds.py, and its invented wearers in study/typical.py.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, GetPydanticSchema, model_validator

from hushcount.base.csource import Table
from hushcount.base.native import C
from hushcount.core.columns import MAX_MILLI, MILLI, Combine
from hushcount.core.privacy.release import Release
from hushcount.core.section import Label, Section

Models = Callable[[str], bytes]  # gives a .tflite file by its SHA-256


class Daily(Section):
    """An `hc_column`. The ends are in thousandths."""

    low: int = Field(-MAX_MILLI, ge=-MAX_MILLI, le=MAX_MILLI)
    high: int = Field(MAX_MILLI, ge=-MAX_MILLI, le=MAX_MILLI)
    combine: Combine

    @classmethod
    def of(cls, plausible: tuple[float, float] | None, combine: Combine) -> Daily:
        ends = zip(("low", "high"), plausible or (), strict=False)
        return cls(combine=combine, **{end: round(value * MILLI) for end, value in ends})

    @property
    def c_fields(self) -> dict[str, int | str]:
        return {"low": self.low, "high": self.high, "combine": f"HC_COMBINE_{self.combine.upper()}"}


@dataclass(frozen=True)
class Index:
    """Bytes that leave the device with no noise, and so with no privacy guarantee."""

    every_days: int
    report_size: int


@dataclass(frozen=True)
class Traits:
    """What the rest of hushcount needs to know of a measure."""

    subject: str  # in the statement, such as "your mean steps"
    quantity: str  # in results: what the mean is of
    value: Literal["reading", "rank", "flag"]  # what a period's value is. Ranks should be even, and a flag is 0 or 1
    daily: Daily  # which days of its first column are valid
    joined: tuple[str, ...] = ()  # the columns that are matched with the first minute by minute
    peer: tuple[int, int] | None = None  # if the result depends on sex and age, an hc_wearer who gets one
    of_wearer: tuple[str, ...] = ("sex", "age")  # what it then needs to know
    outcome_text: Callable[[int, int, bool], str] | None = None  # of a day's value, reason and alert, if shown
    trained: tuple[str, ...] = ()  # the fields that come from other people's data
    models: tuple[str, ...] = ()  # SHA-256s in the model store
    index: Index | None = None
    flaw: str | None = None  # what is wrong with it, if an earlier release locked it


@dataclass(frozen=True)
class Wiring:
    """The members of an `hc_measure`, and the C behind them."""

    files: Sequence[Path]  # besides the runtime's core; a header among them declares the functions
    add_row: str
    end_day: str | None
    settings: Table | None  # with no value if it is generated with the models
    state_bytes: int  # after its hc_progress
    code_bytes: int  # flash on the M0, once for all measures of the kind
    table_bytes: int = 0  # flash for this one, without models
    shown_bytes: int = 0  # how much of its state the wearer may read


class OfAKind(Section):
    """A measure in a lock or in a study file. Each kind narrows `kind` to its own name."""

    kind: str

    @classmethod
    def __pydantic_init_subclass__(cls, **keys: Any) -> None:
        if cls.model_fields["kind"].annotation is not str and cls.__abstractmethods__:
            raise TypeError(f"{cls.__name__} lacks {', '.join(sorted(cls.__abstractmethods__))}")


def by_kind(models: Sequence[type[OfAKind]]) -> GetPydanticSchema:
    """Validates as whichever of them has the kind. The list is read on first use, so a kind can be added until then."""
    choice = Field(discriminator="kind")
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(Annotated[reduce(or_, models), choice]))


class Locked(OfAKind):
    """A measure in a lock. It comes from a study that donors need not trust, so bound every field.

    A field's description says, for donors and study leads, what it means for it to change.
    """

    columns: tuple[Label, ...] = Field(min_length=1)
    release: Release | None = None

    @property
    def reads_text(self) -> bool:
        return self.release is not None and self.release.scale is None and not self.release.sums

    @property
    def reported(self) -> dict[str, Daily]:
        """The columns whose days make a report, with the rule for a valid day."""
        return {self.columns[0]: self.traits.daily}

    @property
    def bands_by(self) -> tuple[str | None, ...]:
        """What its reports may be banded by. Bands of a column need that column's state."""
        return None, "age"

    @property
    def peer(self) -> tuple[int, int] | None:
        """If the result depends on sex and age, an hc_wearer who gets one."""
        bands = self.release.bands if self.release else None
        if bands is None or bands.by != "age":
            return self.traits.peer
        sex, age = self.traits.peer or (C.HC_SEX_FEMALE, 0)
        return sex, min(max(age, bands.edges[0]), C.HC_OLDEST_AGE)

    def settled_by(self, days: float) -> float:
        """The most that its mean can rise with no cause, in the first so many days that it is reported.

        If that is above 0 it can also fall, and by more.
        """
        return 0

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if self.release and (self.release.bands and self.release.bands.by) not in self.bands_by:
            raise ValueError("this kind of measure cannot have such bands")
        if bool(self.release and self.release.sums) != (self.kind == "sums"):
            raise ValueError("this kind of measure cannot have such a mechanism")
        return self

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    @abstractmethod
    def day_rules(self) -> tuple[Daily, ...]:
        """For the statement: those of its first columns, as far as the device applies any."""

    @abstractmethod
    def wiring(self, symbol: str) -> Wiring:
        """`symbol` starts the C names that belong to this measure."""

    def settings_on_host(self, symbol: str, models: Models) -> Table | None:
        """A kind whose settings are generated with its models gives them here, with those as tables."""
        return self.wiring(symbol).settings
