"""What a plan assumes of people before anyone enrols. Synthetic donors are drawn to match."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hushcount.base.native import C
from hushcount.core.columns import column
from hushcount.core.units import MILLI, to_milli

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from hushcount.core.kinds.column import Daily
    from hushcount.core.kinds.departure import Watched
    from hushcount.core.kinds.kind import Locked
    from hushcount.core.privacy.scale import Scale

STRINGS = {"alpha": 0.4, "bravo": 0.3, "charlie": 0.2, "delta": 0.1}
NOON = 720
_DAY_TO_DAY = 0.25  # A person's days differ by this share of the spread between people.


@dataclass(frozen=True)
class Typical:
    """People's values for a period follow a normal curve."""

    mean: float
    spread: float  # the standard deviation

    @classmethod
    def within(cls, low: int, high: int, name: str, known: tuple[float, float] | None = None) -> Typical:
        """The figure for a column if that lies in the range, in thousandths, and otherwise the middle of the range."""
        known = known or column(name).typical
        if known and low < known[0] * MILLI < high:
            return cls(*known)
        return cls((low + high) / 2 / MILLI, (high - low) / 6 / MILLI)

    @classmethod
    def of_change(cls, name: str, level: Typical) -> Typical:
        """From the wearer's own baseline."""
        known = column(name).change
        return cls(0, known[1] if known else level.spread / 2)

    def shares(self, scale: Scale) -> NDArray[np.float64]:
        """Of people at each level."""
        import numpy as np

        from hushcount.study.privacy import counting

        deviations = np.linspace(-4, 4, 8001)
        weights = np.exp(-(deviations**2) / 2)
        places = np.interp(self.mean + self.spread * deviations, counting.level_values(scale), np.arange(scale.levels))
        below, part = np.divmod(places if scale.rounding == "random" else places.round(), 1)
        shares = np.bincount(below.astype(int), weights * (1 - part), scale.levels + 1)
        shares += np.bincount(below.astype(int) + 1, weights * part, scale.levels + 1)
        return shares[:-1] / weights.sum()

    def days(self, people: int, days: int, daily: Daily, random: np.random.Generator) -> NDArray[np.int32]:
        deviations = (1 - _DAY_TO_DAY**2) ** 0.5 * random.standard_normal((people, 1))
        deviations = deviations + _DAY_TO_DAY * random.standard_normal((people, days), "float32")
        return to_milli(self.mean + self.spread * deviations).clip(daily.low, daily.high)


def typical_shares(measure: Locked, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
    """For `plan`: the curve that is assumed, if any, and the share of donors with data at each level."""
    return measure.typical_shares(expected)


def in_units(watched: Watched, levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """A departure's levels, in the unit of their column."""
    if watched.root:
        return (levels.clip(0) / C.HC_DEPARTURE_FINE_ROOT) ** 2 / MILLI
    return levels / C.HC_DEPARTURE_FINE / MILLI
