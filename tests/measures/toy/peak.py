"""A toy kind, `peak`: a period's value is its highest day. Run as a script, it is hushcount with that kind added."""

from pathlib import Path
from typing import Literal

from hushcount.base import csource
from hushcount.core.kinds.kind import Kind, Wiring
from hushcount.core.kinds.kinds import KINDS
from hushcount.core.kinds.one_column import ColumnMeasure, LockedColumn
from hushcount.core.privacy.release import release_for
from hushcount.core.privacy.scale import Scale


class PeakMeasure(ColumnMeasure):
    kind: Literal["peak"]

    def release(self):
        mechanism = self.mechanism_or("square_wave")
        return release_for(self, mechanism, Scale.for_shape(self.ends, self.bins, mechanism))

    def lock(self, name, context, draft):
        return LockedPeak(**self.locked_fields())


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
            shown_bytes=0,
            code_bytes=120,
            table_bytes=0,
        )


KINDS.append(Kind(PeakMeasure, LockedPeak))

if __name__ == "__main__":
    from hushcount.cli import main

    main()
