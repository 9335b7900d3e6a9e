"""Days in words."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from itertools import groupby

from hushcount.core.units import date_of

_MOST_RUNS = 8


def in_words(day: int | dt.date) -> str:
    date = date_of(day) if isinstance(day, int) else day
    return f"{date.day} {date:%B %Y}"


def span(first: int, last: int) -> str:
    return in_words(first) if first == last else f"{in_words(first)} to {in_words(last)}"


def runs(days: Sequence[int]) -> str:
    """Of days in order."""
    found = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: pair[1] - pair[0])]
    more = len(found) - _MOST_RUNS
    return "; ".join([span(run[0], run[-1]) for run in found[:_MOST_RUNS]] + [f"and {more} more"] * (more > 0))
