"""What a column of readings means, in every command and on the device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Combine = Literal["mean", "sum", "last"]
MILLI = 1000  # A reading is an int32 in thousandths of its column's unit.
MAX_VALUE = 2_000_000  # Ranges stay within this, so a saturated reading is outside every range.
MAX_MILLI = 2**31 - 1


class Adjustment(NamedTuple):
    """Figures for twelve weeks after a baseline of two, rounded from LifeSnaps (Yfantidou et al., 2022)."""

    slope: float
    usual: float
    spread: float  # the SD that is left


@dataclass(frozen=True)
class Column:
    unit: str = ""
    plausible: tuple[float, float] | None = None  # a day, both ends included; any other day is missing
    combine: Combine = "mean"  # what a day's rows come to
    synonyms: str = ""  # only headings that leave no doubt about the unit: "weight" may be in pounds
    typical: tuple[float, float] | None = None  # a mean and SD that are plausible for adults, from no survey
    usual: tuple[float, float] | None = None  # what the mean of a period is clipped to, unless the study says
    change: tuple[float, float] | None = None  # likewise ± for a change from a baseline, and then its typical SD
    largest_jump: float | None = None  # from one day to the next
    in_other_units: str = ""  # headings to convert from, where none has our own unit
    adjusted: Adjustment | None = None
    words: str = ""  # for donors


# A day with no steps or no sleep is a day on which the device was not worn.
BUILT_IN = {
    "steps": Column(
        "steps",
        (1, 100_000),
        "sum",
        "totalsteps steptotal stepcount stepscount dailysteps",
        (8500, 3200),
        (0, 20_000),
        (5000, 2000),
        adjusted=Adjustment(0.75, 8500, 1600),
        words="steps",
    ),
    "sleep_min": Column(
        "min",
        (1, 1440),
        "sum",
        "sleepminutes minutesasleep totalminutesasleep",
        (440, 50),
        (180, 720),
        (120, 35),
        adjusted=Adjustment(0.75, 400, 33),
        words="minutes of sleep",
    ),
    "weight_kg": Column(
        "kg",
        (20, 350),
        "mean",
        "",
        (78, 16),
        (35, 165),
        (10, 1.5),
        3,
        "weightlb weightlbs weightpounds",
        words="weight in kg",
    ),
    "heart_rate": Column(
        "bpm",
        (20, 250),
        "mean",
        "heartratebpm hr",
        (76, 11),
        (40, 130),
        (15, 3),
        adjusted=Adjustment(0.9, 80, 3),
        words="heart rate",
    ),
    "resting_hr": Column(
        "bpm",
        (25, 150),
        "mean",
        "restinghrbpm restingheartrate restingpulse",
        (66, 8),
        (40, 110),
        (15, 2),
        adjusted=Adjustment(0.9, 65, 2),
        words="resting heart rate",
    ),
}


def column(name: str) -> Column:
    return BUILT_IN.get(name, Column())
