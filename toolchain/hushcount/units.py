"""How readings and dates are given to the device, and which readings are plausible."""

from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

MILLI = 1000  # A reading is an int32 in thousandths of its column's unit.
LARGEST_VALUE = 2_000_000  # Ranges stay within this, so a saturated reading is outside every range.
EPOCH = dt.date(1970, 1, 1)  # Day 0, as in Polars and NumPy.

# Both ends included. A day with no steps or no sleep is a day on which the device was not worn.
PLAUSIBLE: dict[str, tuple[float, float]] = {
    "steps": (1, 100_000),
    "sleep_min": (1, 1440),
    "weight_kg": (20, 350),
    "heart_rate": (20, 250),
    "resting_hr": (25, 150),
}


def to_milli(values: ArrayLike) -> NDArray[np.int32]:
    """Round readings (none of them NaN) to the device's unit, saturating."""
    import numpy as np

    limit = np.iinfo(np.int32).max
    return np.rint(np.clip(np.asarray(values, np.float64) * MILLI, -limit, limit)).astype(np.int32)


def day_number(date: dt.date) -> int:
    return (date - EPOCH).days


def date_of(day: int) -> dt.date:
    return EPOCH + dt.timedelta(days=day)
