"""Study files and devices for tests."""

import datetime as dt
import os
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

from hushcount.base.models import stored_in
from hushcount.core.calendar import day_number
from hushcount.core.device import Donor, HostedFirmware, blank_memory
from hushcount.study import locking as locks
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.rank.training import train_study
from hushcount.study.schema import load_study
from hushcount.study.synthetic import synthetic_cohort, synthetic_curves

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


def write_study(folder, measures=PULSE, *, days=28, total=8, name="spring", start=START, extra=""):
    folder.mkdir(parents=True, exist_ok=True)
    head = f'format = 1\nname = "{name}"\nstart = {start}\ndays = {days}\nepsilon_total = {total}\n{extra}\n'
    (folder / "study.toml").write_text(head + textwrap.dedent(measures))
    return folder / "study.toml"


def make_lock(folder, measures=PULSE, **options):
    return locks.update(load_study(write_study(folder, measures, **options)))


def lock_with(study, rankings):
    """With these in place of training."""
    return locks.update(study, replace(study.context(), _done={train_study: SimpleNamespace(rankings=rankings)}))


@contextmanager
def booted(lock, memory=None, models=None):
    with HostedFirmware(lock, stored_in(models)).boot(blank_memory() if memory is None else memory) as link:
        yield Donor(link, lock)


def enrol(donor, key=None, mirror=None, fixed=()):
    return donor.enrol(key or os.urandom(32), mirror, (0, 0), fixed)


def feed(donor, day, *rows):
    """Each row is a minute and then a value, or None, for each column."""
    donor.advance(day)
    values = [[-(2**31) if value is None else to_milli(value) for value in row[1:]] for row in rows]
    donor.add_readings([[row[0], *own] for row, own in zip(rows, values, strict=True)])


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


EVERY_KIND = """
[measure.activity]
kind = "rank"
column = "steps"
cohort = "cohort.parquet"
method = "cuts"
age_bands = [18]
epsilon = 1

[measure.weight]
kind = "rank"
column = "weight_kg"
cohort = "cohort.parquet"
method = "cuts"
aggregate = "variability"
pooled = true

[measure.pulse]
kind = "distribution"
column = "heart_rate"
epsilon = 2

[measure.sleep]
kind = "counts"
column = "sleep_min"
bins = 48
epsilon = 1

[measure.watch]
kind = "counts"
column = "watch"
text = true
fixed = true
epsilon = 3

[measure.resting]
kind = "resting_rate"
baseline_days = 3
epsilon = 1

[measure.unwell]
kind = "anomaly"
reference = "reference.parquet"
columns = ["heart_rate", "temperature"]
release_index = true
epsilon = 1
"""
EVERYTHING = f"""
[measure.activity]
kind = "rank"
column = "steps"
cohort = "cohort.parquet"
pooled = true
compress = false

[measure.unwell]
kind = "anomaly"
reference = "reference.parquet"
epsilon = 1
{PULSE}"""


def every_kind(folder):
    """A study with each kind and mechanism, which needs no training."""
    _write_tables(folder, samples=24)
    return make_lock(folder, EVERY_KIND, days=56, total=30, extra='groups = ["north", "south"]')


def write_everything(folder, more=""):
    """The most that one LPC11U24 image is promised to hold."""
    path = write_study(folder, EVERYTHING + more, total=12)
    _write_tables(folder, samples=96)
    return path


def _write_tables(folder, samples):
    synthetic_cohort(200, 8).write_parquet(folder / "cohort.parquet")
    synthetic_curves(200, samples=samples)[0].write_parquet(folder / "reference.parquet")
