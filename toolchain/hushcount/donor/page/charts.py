"""A value for each day, drawn and in words."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hushcount.core.calendar import in_words

_SHORTEST = 3  # so that the lowest value can be told from none


@dataclass(frozen=True)
class DayChart:
    """A value for each day, as SVG paths on a grid that is one unit wide for each day and 100 high."""

    title: str
    summary: str
    days: range
    low: str
    high: str
    marks: str
    alerts: str
    gaps: str
    rows: list[tuple[str, str]]  # the same in words

    @property
    def ends(self) -> tuple[str, str]:
        return in_words(self.days[0]), in_words(self.days[-1])


def chart(
    title: str,
    summary: str,
    days: range,
    values: Mapping[int, float],
    texts: Mapping[int, str],
    *,
    bars: bool,
    alerts: Collection[int] = (),
    gaps: Collection[int] = (),
    top: float = 0,
) -> DayChart:
    """Bars stand on zero, on a scale that reaches `top`. Otherwise each day is a dash, on a scale that just fits."""
    values = {day: value for day, value in values.items() if day in days}
    low, high = min([*values.values(), *[0] * bars], default=0), max([*values.values(), *[top] * bars], default=0)

    def mark(day: int) -> str:
        height = _SHORTEST + (100 - _SHORTEST) * ((values[day] - low) / (high - low) if high > low else 0.5)
        return f"M{day - days[0]}.1 {100 - height:.1f}h.8v{height if bars else _SHORTEST:.1f}h-.8z"

    return DayChart(
        title,
        summary,
        days,
        number(low),
        number(high),
        marks="".join(mark(day) for day in values if day not in alerts),
        alerts="".join(mark(day) for day in values if day in alerts),
        gaps="".join(f"M{day - days[0]} 0h1v100h-1z" for day in gaps if day in days),
        rows=[(in_words(day), text) for day, text in sorted(texts.items())],
    )


def number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")
