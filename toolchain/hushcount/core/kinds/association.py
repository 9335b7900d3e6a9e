"""The kind `association`: the mean of one column, in bands of a second that are hidden inside the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from hushcount.base import csource
from hushcount.base.native import C
from hushcount.core.columns import column
from hushcount.core.kinds.column import ColumnOptions, Daily
from hushcount.core.kinds.kind import Kind, Wiring
from hushcount.core.kinds.one_column import AveragedMeasure, LockedColumn
from hushcount.core.privacy.bands import Bands
from hushcount.core.privacy.release import NumericRelease, Release
from hushcount.core.section import Label
from hushcount.core.units import MAX_VALUE, MILLI
from hushcount.study.typical import Typical

if TYPE_CHECKING:
    import numpy as np

    from hushcount.core.kinds.kind import Readings
    from hushcount.study.context import Context

_THIRD = 0.43  # standard deviations from the mean to a tertile


class AssociationMeasure(AveragedMeasure):
    kind: Literal["association"]
    by: Label  # the second column
    cuts: tuple[float, ...] | None = Field(None, min_length=1, max_length=10)
    by_column: ColumnOptions = Field(default_factory=ColumnOptions)

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return super().inherited(keys, columns) | {"by_column": columns.get(keys["by"], {})}

    @property
    def columns_named(self) -> Sequence[str]:
        return self.column, self.by

    @property
    def bands(self) -> Bands:
        mean, spread = column(self.by).typical or (0, 0)
        cuts = self.cuts or [float(f"{mean + side * _THIRD * spread:.2g}") for side in (-1, 1)]
        return Bands(by="column", edges=tuple(round(cut * MILLI) for cut in cuts))

    def release(self) -> Release | None:
        return self.release_of_mean()

    def lock(self, name: str, context: Context, draft: bool) -> LockedAssociation:
        known = column(self.by)
        second = Daily.of(self.by_column.plausible or known.plausible, self.by_column.combine or known.combine)
        return LockedAssociation(**self.locked_fields(), second=second)

    @model_validator(mode="after")
    def _check_second(self) -> Self:
        if self.by == self.column or self.by_age:
            raise ValueError("an association has the bands of another column; name one in `by`, and no `by_age`")
        if not self.cuts and not column(self.by).typical:
            raise ValueError(f"add `cuts`, the values that divide {self.by!r} into bands, such as [60, 70]")
        if self.cuts and (sorted(set(self.cuts)) != list(self.cuts) or max(map(abs, self.cuts)) > MAX_VALUE):
            raise ValueError(f"`cuts` must rise, within ±{MAX_VALUE:,}")
        return self


class LockedAssociation(LockedColumn):
    kind: Literal["association"]
    columns: tuple[Label, ...] = Field(min_length=2, max_length=2)
    release: NumericRelease
    daily: Daily = Field(description="another rule for valid days")
    second: Daily = Field(description="another rule for valid days")

    @property
    def subject(self) -> str:
        return f"your mean {self.columns[0]}"

    @property
    def joined(self) -> tuple[str, ...]:
        return ()

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return self.daily, self.second

    def wiring(self, symbol: str) -> Wiring:
        name, settings = f"{symbol}_columns_rules", {"own": self.daily.c_fields, "second": self.second.c_fields}
        return Wiring(
            files=[],  # They come with the bands.
            add_row="hc_association_add_row",
            end_day="hc_association_end_day",
            settings=csource.Table("hc_association_settings", name, settings),
            state_bytes=C.sizeof("hc_association_state"),
            shown_bytes=0,
            code_bytes=360,
            table_bytes=0,
        )

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        """Invented donors have no association."""
        assert self.release.bands is not None
        edges = self.release.bands.edges
        reach = max(3 * (edges[-1] - edges[0]), MILLI)
        typical = Typical.within(edges[0] - reach, edges[-1] + reach, self.columns[1])
        return [days[:, :, None], typical.days(len(days), days.shape[1], self.second, random)[:, :, None]]

    @property
    def bands_by(self) -> tuple[str | None, ...]:
        return ("column",)


ASSOCIATION = Kind(AssociationMeasure, LockedAssociation)
