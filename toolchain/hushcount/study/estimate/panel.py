"""The reports of a sample of donors, which show how alike one donor's reports are.

A mean or a change over several periods needs that for its interval. The sample is everyone while they fit, and then
the donors whose scrambled pseudonym starts with enough zeros, so it does not depend on how the reports were split or
ordered.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushcount.study.privacy.counting import Reports

MAX_PANEL_REPORTS = 1 << 18
_SCRAMBLE = np.uint64(0x9E37_79B9_7F4A_7C15)  # odd, so distinct pseudonyms stay distinct


class Sample(NamedTuple):
    keys: NDArray[np.uint64]  # scrambled pseudonyms
    periods: NDArray[np.uint16]
    groups: NDArray[np.uint16]
    reports: Reports

    def take(self, rows: NDArray[np.intp]) -> Sample:
        return Sample(*(column.take(rows, axis=0) for column in self))  # type: ignore[arg-type]


@dataclass
class Panel:
    highest: int = (1 << 64) - 1
    parts: list[Sample] = field(default_factory=list)
    size: int = 0

    def add(self, donors: NDArray[np.uint64], period: int, groups: NDArray[np.uint32] | None, reports: Reports) -> None:
        keys = donors * _SCRAMBLE
        chosen = np.flatnonzero(keys <= self.highest)
        own = np.zeros(len(chosen), np.uint16) if groups is None else groups[chosen].astype(np.uint16)
        self._keep(Sample(keys[chosen], np.full(len(chosen), period, np.uint16), own, reports.take(chosen, axis=0)))

    def __add__(self, other: Panel) -> Panel:
        merged = Panel(min(self.highest, other.highest))
        for part in self.parts + other.parts:
            merged._keep(part.take(np.flatnonzero(part.keys <= merged.highest)))
        return merged

    def whole(self) -> Sample:
        return Sample(*map(np.concatenate, zip(*self.parts, strict=True)))

    def _keep(self, part: Sample) -> None:
        if len(part.keys) or not self.parts:
            self.parts.append(part)
        self.size += len(part.keys)
        if self.size > MAX_PANEL_REPORTS:
            whole = self.whole()
            while self.highest and np.count_nonzero(whole.keys <= self.highest) > MAX_PANEL_REPORTS:
                self.highest >>= 1
            chosen = np.flatnonzero(whole.keys <= self.highest)[:MAX_PANEL_REPORTS]  # Only repeats can be more.
            self.parts, self.size = [whole.take(chosen)], len(chosen)
