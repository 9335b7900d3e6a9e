"""What a kind of measure supplies. It is the Python side of `hc_measure`.

Nothing here has a default that could be wrong for a new kind. Reading a lock imports every kind, so a kind loads NumPy
and anything heavier only inside the methods that need it.
"""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from hushcount.base import native
from hushcount.base.columns import oldest_age
from hushcount.base.csource import Table
from hushcount.base.errors import HushcountError
from hushcount.base.section import Label, Section
from hushcount.measures.column import Daily
from hushcount.privacy.options import ReleaseOptions
from hushcount.privacy.release import Release

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from hushcount.boards import Chip
    from hushcount.measures.context import Context
    from hushcount.measures.typical import Typical

    Readings = NDArray[np.int32]  # in thousandths


@dataclass(frozen=True)
class Index:
    """Bytes that leave the device with no noise, and so with no privacy guarantee."""

    every_days: int
    report_size: int
    is_valid: Callable[[NDArray[np.uint8]], NDArray[np.bool_]]  # as a mechanism's


@dataclass(frozen=True)
class Traits:
    """What the rest of hushcount needs to know of a measure."""

    subject: str  # in the statement, such as "your mean steps"
    quantity: str  # in results: what the mean is of
    value: Literal["reading", "rank", "flag"]  # what a period's value is. Ranks should be even, and a flag is 0 or 1
    daily: Daily  # which days of its first column are valid
    joined: tuple[str, ...]  # the columns that are matched with the first minute by minute
    peer: tuple[int, int] | None  # if the result depends on sex and age, an hc_wearer who gets one
    outcome_text: Callable[[int, int, bool], str] | None  # for a day's value, reason and alert, if the wearer sees them
    trained: tuple[str, ...]  # the fields that come from other people's data
    models: tuple[str, ...]  # SHA-256s in the model store
    index: Index | None
    flaw: str | None  # what is wrong with it, if an earlier release locked it
    minutes: Sequence[int]  # of the day, at which invented donors have readings
    needs_every_day: bool  # or else one invented day a period is enough


@dataclass(frozen=True)
class Wiring:
    """The members of an `hc_measure`, and the C behind them."""

    files: Sequence[Path]  # besides the runtime's core; a header among them declares the functions
    add_row: str
    end_day: str | None
    settings: Table | None  # with no value if `compile_models` defines it
    state_bytes: int  # after its hc_progress
    shown_bytes: int  # how many of those the wearer may read
    code_bytes: int  # flash on the M0, once for all measures of the kind
    table_bytes: int  # flash for this one, without models


@dataclass(frozen=True)
class Benchmark:
    """A pure function that a board can time and compare with the host."""

    title: str
    suffix: str  # of its C name
    body: str  # C statements, with `measure`, `in` and `out` in scope
    out_size: int
    inputs: tuple[bytes, ...]


class NoRoom(HushcountError):
    """A kind's models do not fit. The message is the remedy."""


class Locked(Section):
    """A measure in a lock. It comes from a study that donors need not trust, so bound every field.

    A field's description says, for donors and study leads, what it means for it to change.
    """

    kind: str
    columns: tuple[Label, ...] = Field(min_length=1)
    release: Release | None = None

    @property
    def reads_text(self) -> bool:
        return self.release is not None and self.release.scale is None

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
        sex, age = self.traits.peer or (native.declared("hc_rank.h").lib.HC_SEX_FEMALE, 0)
        return sex, min(max(age, bands.edges[0]), oldest_age())

    def settled_by(self, days: float) -> float:
        """The most that its mean can rise with no cause, in the first so many days that it is reported.

        If that is above 0 it can also fall, and by more.
        """
        return 0

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if self.release and (self.release.bands and self.release.bands.by) not in self.bands_by:
            raise ValueError("this kind of measure cannot have such bands")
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

    def settings_on_host(self, symbol: str, models: Path) -> Table | None:
        """A kind whose settings come from `compile_models` gives them here, with its models as tables."""
        return self.wiring(symbol).settings

    @classmethod
    @abstractmethod
    def compile_models(
        cls, measures: Mapping[str, Self], models: Path, board: Chip | None, flash_bytes: int | None
    ) -> dict[str, str]:
        """Generated files for all of a study's measures of this kind, by symbol. Raises `NoRoom`."""

    @abstractmethod
    def benchmarks(self, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
        """`row` has all the study's columns."""

    @abstractmethod
    def typical_shares(self, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
        """For `plan`: the curve that is assumed, if any, and the share of donors with data at each level."""

    @abstractmethod
    def typical_days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        """For `simulate`: a value for each person (rows) and day, to match `typical_shares`."""

    @abstractmethod
    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        """For `audit`: a value for that day of the study, which leads to a report from 0 to 1 of the way up the scale.

        The second number is what the day then counts as, or None if it does not. An outcome takes its place.
        """

    @abstractmethod
    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """For each column, readings at `traits.minutes` that make days of these values: people × days × minutes."""


class Options(ReleaseOptions):
    """The keys under `[measure.NAME]` in a study file."""

    kind: str

    @classmethod
    @abstractmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that a measure with these takes from the study's `[column]` tables. Both are as yet unchecked."""

    @property
    @abstractmethod
    def columns_named(self) -> Sequence[str] | None:
        """None if the data decides."""

    @property
    def companions(self) -> dict[str, Options]:
        """Further measures that this one needs, by what their names add to its own."""
        return {}

    @abstractmethod
    def release(self) -> Release | None: ...

    @abstractmethod
    def lock(self, name: str, context: Context, draft: bool) -> Locked:
        """A `draft` is for planning, and reads no data."""


@dataclass(frozen=True)
class Kind:
    options: type[Options]
    locked: type[Locked]

    def __post_init__(self) -> None:
        for model in self.options, self.locked:
            if inspect.isabstract(model):
                raise TypeError(f"{model.__name__} lacks {', '.join(sorted(model.__abstractmethods__))}")
