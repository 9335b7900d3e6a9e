"""What a measure may know of its study."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hushcount.core.kinds.column import ColumnOptions
from hushcount.core.section import Section
from hushcount.donor.tables.layout import Layout

Result = TypeVar("Result")


@dataclass(frozen=True)
class Context:
    name: str
    path: Path  # of the study file
    build: Path
    models: Path
    seed: int
    table: Layout
    column: Mapping[str, ColumnOptions]
    measure: Mapping[str, Section]  # every measure's options
    _done: dict[object, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path.parent

    def once(self, work: Callable[[Context], Result]) -> Result:
        """For work that several measures share, such as training."""
        if work not in self._done:
            self._done[work] = work(self)
        return self._done[work]
