"""Bands of donors that are hidden inside a report, so that the study gets a figure for each."""

from __future__ import annotations

from itertools import pairwise, zip_longest
from typing import Literal, Self

from pydantic import Field, model_validator

from hushcount.core.privacy.scale import Reading
from hushcount.core.section import Section
from hushcount.core.units import MILLI


class Bands(Section):
    """An `hc_bands`. The edges are first ages, or values of a measure's second column in thousandths."""

    by: Literal["age", "column"]
    edges: tuple[Reading, ...] = Field(min_length=1, max_length=20)

    @property
    def labels(self) -> list[str]:
        if self.by == "age":
            ends = list(zip_longest(self.edges, self.edges[1:]))
            return [f"{sex} {first}" + (f"-{end - 1}" if end else "+") for sex in "FM" for first, end in ends]
        edges = [f"{edge / MILLI:,.10g}" for edge in self.edges]
        return [f"under {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"{edges[-1]} or more"]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(lower >= higher for lower, higher in pairwise(self.edges)):
            raise ValueError("the edges of bands must rise")
        return self
