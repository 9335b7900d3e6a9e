"""What the keys of any measure in a study file supply, and what a measure may know of its study."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hushcount.core.columns import Combine, column
from hushcount.core.kinds.kind import Daily, Locked, OfAKind
from hushcount.core.privacy.release import Release
from hushcount.core.section import Range, Section
from hushcount.donor.tables.layout import Layout
from hushcount.study.privacy.choose import ReleaseOptions

Result = TypeVar("Result")


class ColumnOptions(Section):
    plausible: Range | None = None  # a day; a reading or a day outside it is missing
    combine: Combine | None = None  # what a day's rows come to

    def daily(self, name: str) -> Daily:
        """For that column, whose built-in meaning holds where these keys say nothing."""
        return Daily.of(self.plausible or column(name).plausible, self.combine or column(name).combine)


class Options(OfAKind, ReleaseOptions):
    """The keys under `[measure.NAME]` in a study file."""

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that a measure with these takes from the study's `[column]` tables. Both are as yet unchecked."""
        return {}

    @property
    @abstractmethod
    def columns_named(self) -> Sequence[str] | None:
        """None if the data decides."""

    @property
    def companions(self) -> dict[str, Options]:
        """Further measures that this one needs, by what their names add to its own."""
        return {}

    def as_one_level(self) -> Locked | None:
        """If its reports are sums: as it was locked before there were those, if it could be."""
        return None

    @abstractmethod
    def release(self) -> Release | None: ...

    @abstractmethod
    def lock(self, name: str, context: Context, draft: bool) -> Locked:
        """A `draft` is for planning, and reads no data."""


@dataclass(frozen=True)
class Context:
    name: str
    path: Path  # of the study file
    build: Path
    models: Path
    seed: int
    table: Layout
    column: Mapping[str, ColumnOptions]
    measure: Mapping[str, Options]
    _done: dict[object, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path.parent

    def once(self, work: Callable[[Context], Result]) -> Result:
        """For work that several measures share, such as training."""
        if work not in self._done:
            self._done[work] = work(self)
        return self._done[work]
