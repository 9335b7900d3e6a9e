"""A donor's steps, on days counted from the study's start."""

import datetime as dt
import tempfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from hushcount.cli._computer import ComputerWithBoards
from hushcount.core.lock import GRACE_DAYS
from hushcount.core.member import joining, steps
from hushcount.core.member.overview import overview
from hushcount.core.member.record import Settings
from hushcount.donor import sitting
from hushcount.donor.folder import joined_folder
from hushcount.donor.own_files import Reading
from support.studies import START

READINGS = pl.DataFrame(
    {"person": "me", "date": [START + dt.timedelta(day) for day in range(56)], "heart_rate": range(60, 116)}
)


def computer(home, day=0):
    """With no `day`, it goes by the real clock."""
    return ComputerWithBoards(home, None if day is None else START + dt.timedelta(day))


def opened(home, day=0, study=None):
    return computer(home, day).open(joined_folder(home, study))


@contextmanager
def as_files(readings):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(readings, pl.DataFrame):
            readings.write_csv(readings := Path(folder, "days.csv"))
        yield [readings] if isinstance(readings, Path) else readings or []


def join(home, source, day=0, agrees=bool, **settings):
    return sitting.join(computer(home, day), Settings(source=str(source), **{"board": "host"} | settings), agrees)


def sync(home, day, readings=READINGS, wait=GRACE_DAYS, **how):
    """By default, as late as it takes to close the periods that end by `day`. New reports wait for a later day."""
    with opened(home, day + wait) as own, as_files(readings) as paths:
        sitting.sync(own, paths, Reading(**how), wait=False)
        return own.record.mirror, own.record.outbox()


def donate(home, day, readings=READINGS, send=True):
    """As a person does, who sends at once all that has ended. Returns the states of their reports."""
    with opened(home, day) as own, as_files(readings) as paths:
        sitting.sync(own, paths, Reading(), patient=False, wait=False)
        if send:
            steps.send(own, at_once=True)
        return [entry.state for entry in own.record.outbox()]


def leave(home, day):
    with opened(home, day) as own:
        joining.leave(own)
        return own.record.outbox()


def seen(home):
    with opened(home) as own:
        return overview(own.record)


def answers(reports):
    return [int.from_bytes(report, "little") for report in reports.sort("period")["report"]]
