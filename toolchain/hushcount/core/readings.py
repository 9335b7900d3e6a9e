"""One wearer's readings, in plain Python."""

from __future__ import annotations

# By column and day, each reading with its microsecond of the day, in order of time. None is ever missing, and `sex` and
# `age` are columns too. With `|`, later readings replace the days that they have of a column.
Readings = dict[tuple[str, int], list[tuple[int, float | str]]]
