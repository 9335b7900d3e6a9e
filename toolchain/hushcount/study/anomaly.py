"""The keys of a measure of kind `anomaly`."""

from __future__ import annotations

from pathlib import Path

from hushcount.study.section import Section


class AnomalyOptions(Section):
    reference: Path  # relative to the study file
