"""Ranking a week among peers: from a cohort to cut points and networks, and from those to C and to deciles.

Everything but `Ranking` loads on first use, so that reading a lock stays quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushcount.ranking.shipped import Ranking, Scenario

if TYPE_CHECKING:
    from hushcount.ranking.deciles import Ranks, rank_table
    from hushcount.ranking.emitting import Emitted, emit
    from hushcount.ranking.synthetic import synthetic_cohort
    from hushcount.ranking.training import Training, train_study

__all__ = [
    "Emitted",
    "Ranking",
    "Ranks",
    "Scenario",
    "Training",
    "emit",
    "rank_table",
    "synthetic_cohort",
    "train_study",
]
_HOMES = {
    "Ranks": "deciles",
    "rank_table": "deciles",
    "Emitted": "emitting",
    "emit": "emitting",
    "synthetic_cohort": "synthetic",
    "Training": "training",
    "train_study": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
