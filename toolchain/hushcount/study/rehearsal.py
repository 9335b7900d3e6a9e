"""A donor for a script to play, through the same steps as `collect` and the page."""

import datetime as dt
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

import polars as pl

from hushcount.core.member import joining, steps
from hushcount.core.member.overview import Overview, overview
from hushcount.core.member.record import Settings, Wearer
from hushcount.core.wire import parse_link
from hushcount.donor import sitting
from hushcount.donor.computer import OwnComputer
from hushcount.donor.own_files import Reading
from hushcount.study.tables.series import as_polars
from hushcount.study.tables.write import write_table


class Participant:
    """Every step names its day, which only a study on loopback accepts."""

    def __init__(self, link: str, home: Path, today: dt.date, sex: str | None, age: int | None) -> None:
        source, token = parse_link(link)
        given, self._home = Settings(source=source, token=token, wearer=Wearer.given(sex, age, {})), home.absolute()
        self._folder = sitting.join(OwnComputer(self._home, today), given, lambda _: True)

    def visit(self, today: dt.date, readings: pl.DataFrame | Path | str | None = None) -> Overview:
        """Learn any news, and send at once what is due from a table or an export."""
        with self._opened(today) as computer, tempfile.TemporaryDirectory(prefix="hushcount-") as folder:
            if not isinstance(readings, Path | str | None):
                write_table(as_polars(readings), readings := Path(folder, "readings.csv"))
            sitting.sync(computer, [Path(readings)] if readings else [], Reading(), patient=False, wait=False)
            steps.send(computer, at_once=True)
            return overview(computer.record)

    def leave(self, today: dt.date) -> None:
        with self._opened(today) as computer:
            joining.leave(computer)

    def _opened(self, today: dt.date) -> AbstractContextManager[OwnComputer]:
        return OwnComputer(self._home, today).open(self._folder)
