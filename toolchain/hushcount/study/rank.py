"""The keys of a measure of kind `rank`."""

from __future__ import annotations

from pathlib import Path

from hushcount.study.section import Range, Section


class RankOptions(Section):
    column: str
    cohort: Path  # relative to the study file
    range: Range | None = None
    bins: int = 10
