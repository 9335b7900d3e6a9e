"""Ranking a week among peers: from a cohort to cut points and networks, and from those to C and to deciles.

Everything but `Ranking` loads on first use, so that reading a lock stays quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushcount.ranking.shipped import Ranking, Scenario

if TYPE_CHECKING:
    from hushcount.ranking.emitting import Emitted, emit
    from hushcount.ranking.synthetic import synthetic_cohort

__all__ = ["Emitted", "Ranking", "Scenario", "emit", "synthetic_cohort"]
_HOMES = {"Emitted": "emitting", "emit": "emitting", "synthetic_cohort": "synthetic"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
