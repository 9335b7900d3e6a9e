"""A toy kind, `peak`: a period's value is its highest day. Run as a script, it is hushcount with that kind added.

A real kind has its locked class in core/kinds/, listed in core/lock.py, and its keys in study/kinds.py, listed there.
As a kind of one column, this one gets its invented wearers from study/typical.py. Any other registers its own there.
"""

from pathlib import Path
from typing import Literal

from hushcount.base import csource
from hushcount.core.kinds.kind import Wiring
from hushcount.core.kinds.one_column import LockedColumn
from hushcount.core.lock import LOCKED_KINDS
from hushcount.core.privacy.release import Scale
from hushcount.study.column_kinds import ColumnMeasure
from hushcount.study.kinds import KINDS
from hushcount.study.privacy.choose import release_for


class LockedPeak(LockedColumn):
    kind: Literal["peak"]

    @property
    def subject(self):
        return f"your highest day of {self.columns[0]}"

    def wiring(self, symbol):
        return Wiring(
            files=[Path(__file__).with_suffix(suffix) for suffix in (".c", ".h")],
            add_row="peak_add_row",
            end_day="peak_end_day",
            settings=csource.Table("hc_column", f"{symbol}_column", self.traits.daily.c_fields),
            state_bytes=12,
            code_bytes=120,
        )


class PeakMeasure(ColumnMeasure):
    locked_as = LockedPeak
    kind: Literal["peak"]

    def release(self):
        mechanism = self.mechanism_or("square_wave")
        return release_for(self, mechanism, Scale.for_shape(self.ends, self.bins, mechanism))


LOCKED_KINDS.append(LockedPeak)
KINDS.append(PeakMeasure)

if __name__ == "__main__":
    from hushcount.cli import main

    main()
