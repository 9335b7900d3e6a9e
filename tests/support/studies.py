"""Study files and devices for tests."""

import datetime as dt
import os
import textwrap
from contextlib import contextmanager

import numpy as np

from hushcount import lock as locks
from hushcount.device.donor import Donor
from hushcount.device.hosted import HostedFirmware, blank_memory
from hushcount.study.schema import load_study
from hushcount.units import day_number, to_milli

START = dt.date(2027, 3, 1)
DAY0 = day_number(START)
PULSE = """
[measure.pulse]
kind = "distribution"
column = "heart_rate"
range = [0, 219]
every_days = 7
epsilon = 2
"""


def write_study(folder, measures=PULSE, *, days=28, total=8, name="spring", extra=""):
    folder.mkdir(parents=True, exist_ok=True)
    head = f'format = 1\nname = "{name}"\nstart = {START}\ndays = {days}\nepsilon_total = {total}\n{extra}\n'
    (folder / "study.toml").write_text(head + textwrap.dedent(measures))
    return folder / "study.toml"


def make_lock(folder, measures=PULSE, **options):
    return locks.update(load_study(write_study(folder, measures, **options)))


@contextmanager
def booted(lock, memory=None, models=None):
    with HostedFirmware(lock, models).boot(blank_memory() if memory is None else memory) as link:
        yield Donor(link, lock)


def enrol(donor, key=None, mirror=None, fixed=()):
    return donor.enrol(key or os.urandom(32), mirror, (0, 0), fixed)


def feed(donor, day, *rows):
    """Each row is a minute and then a value, or None, for each column."""
    donor.advance(day)
    values = [[-(2**31) if value is None else to_milli(value) for value in row[1:]] for row in rows]
    donor.add_readings(np.array([row[0] for row in rows], np.uint16), np.array(values, np.int32))


def drain(donor, day):
    """Advance to `day`, and take every report."""
    reports = []
    while True:
        donor.advance(day)
        report = donor.next_report()
        if report is None:
            return reports
        reports.append(report)
        donor.acknowledge(report)
