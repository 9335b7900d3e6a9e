"""A donor's steps, on days counted from the study's start."""

import datetime as dt

import polars as pl

from hushcount.core.lock import GRACE_DAYS
from hushcount.core.member import steps
from hushcount.core.member.overview import overview
from hushcount.core.member.record import DonorFolder, Settings
from hushcount.donor import joining
from hushcount.donor.home import joined_folder
from hushcount.donor.own_files import Reading
from support.studies import START

READINGS = pl.DataFrame(
    {"person": "me", "date": [START + dt.timedelta(day) for day in range(56)], "heart_rate": range(60, 116)}
)


def join(home, source, day=0, **settings):
    settings = Settings(source=str(source), board="host", **settings)
    return joining.join(home, settings, START + dt.timedelta(day), lambda offer: True)


def sync(home, day, readings=READINGS, wait=GRACE_DAYS, **how):
    """By default, as late as it takes to close the periods that end by `day`. New reports wait for a later day."""
    with DonorFolder.open(joined_folder(home, None)) as folder:
        steps.sync(folder, readings, START + dt.timedelta(day + wait), Reading(**how), wait=False)
        return folder.mirror, folder.outbox()


def donate(home, day, readings=READINGS, send=True):
    """As a person does, who sends at once all that has ended. Returns the states of their reports."""
    with DonorFolder.open(joined_folder(home, None)) as folder:
        steps.sync(folder, readings, START + dt.timedelta(day), patient=False, wait=False)
        if send:
            steps.send(folder, START + dt.timedelta(day), at_once=True)
        return [entry.state for entry in folder.outbox()]


def leave(home, day):
    with DonorFolder.open(joined_folder(home, None)) as folder:
        joining.leave(folder, START + dt.timedelta(day))
        return folder.outbox()


def seen(home):
    with DonorFolder.open(joined_folder(home, None)) as folder:
        return overview(folder)


def answers(reports):
    return [int.from_bytes(report, "little") for report in reports.sort("period")["report"]]
