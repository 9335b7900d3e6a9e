"""A donor's steps, on days counted from the study's start."""

import datetime as dt

import polars as pl

from hushcount.donor import steps
from hushcount.donor.folder import DonorFolder, Settings, joined_folder
from hushcount.study.lock.format import GRACE_DAYS
from support.studies import START

READINGS = pl.DataFrame(
    {"person": "me", "date": [START + dt.timedelta(day) for day in range(56)], "heart_rate": range(60, 116)}
)


def join(home, source, day=0, **settings):
    settings = Settings(source=str(source), board="host", **settings)
    return steps.join(home, settings, START + dt.timedelta(day), lambda lock, asks: True)


def sync(home, day, readings=READINGS, wait=GRACE_DAYS):
    """By default, as late as it takes to close the periods that end by `day`."""
    with DonorFolder.open(joined_folder(home, None)) as folder:
        steps.sync(folder, readings, START + dt.timedelta(day + wait))
        return folder.mirror, folder.outbox()


def answers(reports):
    return [int.from_bytes(report, "little") for report in reports.sort("period")["report"]]
