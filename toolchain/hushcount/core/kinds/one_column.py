"""The kinds that release one column's days, in the column's own unit."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field

from hushcount.base import csource, resources
from hushcount.base.native import C
from hushcount.core.columns import MAX_MILLI, MILLI
from hushcount.core.kinds.kind import Daily, Locked, Traits, Wiring
from hushcount.core.privacy.release import NumericRelease, Release
from hushcount.core.section import Days, Label, Section

Activity = Literal["none", "low", "medium", "high"]


class LockedColumn(Locked):
    columns: tuple[Label, ...] = Field(min_length=1, max_length=1)
    release: NumericRelease | None = None
    daily: Daily | None = Field(None, description="another rule for valid days")  # Format 1 takes rows as they are.

    @property
    @abstractmethod
    def subject(self) -> str: ...

    @property
    def traits(self) -> Traits:
        days = self.baseline_days
        by_rows = "it takes rows and not days, with unworn days and implausible readings among them"
        return Traits(
            subject=f"the change in {self.subject} from your own first {days} days" if days else self.subject,
            quantity="change in " * bool(days) + self.columns[0],
            value="reading",
            daily=self.daily or Daily(combine="mean"),
            joined=self.joined,
            flaw=None if self.daily or self.reads_text else by_rows,
        )

    @property
    def joined(self) -> tuple[str, ...]:
        return self.columns[1:]

    @property
    def baseline_days(self) -> int | None:
        """As the device applies it, whatever a lock says: rows that are taken as they are have none."""
        return self.release.baseline_days if self.release and self.daily else None

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return (self.daily,) if self.daily else ()


class _LockedAverage(LockedColumn):
    @property
    def subject(self) -> str:
        return f"your mean {self.columns[0]}"

    def wiring(self, symbol: str) -> Wiring:
        return _wiring(self, symbol, "hc_mean_end_day", "hc_add_to_mean")


class LockedMean(_LockedAverage):
    kind: Literal["mean"]
    daily: Daily = Field(description="another rule for valid days")


class LockedDistribution(_LockedAverage):
    kind: Literal["distribution"]


class LockedCounts(LockedColumn):
    kind: Literal["counts"]
    release: Release | None = None

    @property
    def baseline_days(self) -> None:
        return None  # The device reports the last day itself, whatever a lock says.

    @property
    def subject(self) -> str:
        fixed = self.release and self.release.memoised
        return f"your {self.columns[0]} as given at enrolment" if fixed else f"your last {self.columns[0]}"

    def wiring(self, symbol: str) -> Wiring:
        return _wiring(self, symbol, "hc_last_end_day", "hc_keep_last")


def _wiring(measure: LockedColumn, symbol: str, end_day: str, add_row_of_format_1: str) -> Wiring:
    daily = measure.daily
    return Wiring(
        files=[],
        add_row="hc_summary_add_row" if daily else add_row_of_format_1,
        end_day=end_day if daily else None,
        settings=csource.Table("hc_column", f"{symbol}_column", daily.c_fields) if daily else None,
        state_bytes=C.sizeof("hc_summary_state") if daily else 0,
        code_bytes=260,
    )


# Words for the statement, and the fewest and most steps a minute, in thousandths (Appenzeller et al., 2022).
_ACTIVITIES = {
    "none": ("at rest", 0, 0),
    "low": ("in light activity", 1, 70 * MILLI),
    "medium": ("in brisk activity", 70 * MILLI + 1, 140 * MILLI),
    "high": ("in hard activity", 140 * MILLI + 1, MAX_MILLI),
}


class Resting(Section):
    activity: Activity
    baseline_days: Days | None = None  # only in format 1; since then the release has it


class LockedRestingRate(LockedColumn):
    """A `mean` of the heart rate in the minutes of one class of activity."""

    kind: Literal["resting_rate"]
    columns: tuple[Label, ...] = Field(min_length=1, max_length=2)
    resting: Resting = Field(description="another baseline")

    @property
    def baseline_days(self) -> int | None:
        return super().baseline_days if self.daily else self.resting.baseline_days

    @property
    def subject(self) -> str:
        return f"your mean {self.columns[0]}" + f" {_ACTIVITIES[self.resting.activity][0]}" * bool(self.joined)

    def wiring(self, symbol: str) -> Wiring:
        _, fewest, most = _ACTIVITIES[self.resting.activity]
        settings: csource.Value = {
            "rates": self.traits.daily.c_fields,
            "fewest_steps": fewest,
            "most_steps": most,
            "baseline_days": self.resting.baseline_days or 0,
            "joined": len(self.columns) - 1,
            "by_minute": int(self.daily is None),
        }
        return Wiring(
            files=resources.runtime_files("hc_resting"),
            add_row="hc_resting_add_row",
            end_day="hc_resting_end_day",
            settings=csource.Table("hc_resting_settings", f"{symbol}_settings", settings),
            state_bytes=C.sizeof("hc_resting_state") if self.daily else C.type("hc_resting_state").today.offset,
            code_bytes=520,
        )


class LockedAssociation(_LockedAverage):
    """The mean of one column, in bands of a second that are hidden inside the report."""

    kind: Literal["association"]
    columns: tuple[Label, ...] = Field(min_length=2, max_length=2)
    release: NumericRelease
    daily: Daily = Field(description="another rule for valid days")
    second: Daily = Field(description="another rule for valid days")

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
            code_bytes=360,
        )

    @property
    def bands_by(self) -> tuple[str | None, ...]:
        return ("column",)
